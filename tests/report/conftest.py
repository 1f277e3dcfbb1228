"""One result for every model in the catalogue, and for each awkward kind of table."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.core.evaluation import gather_evidence
from foldwise.core.experiment import Experiment
from foldwise.core.models.catalogue import MODELS
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.result import judge
from foldwise.core.training.fitting import fit_fold
from foldwise.core.training.study import prepare
from foldwise.reading.sources import open_table

HOSTILE = "<b>x</b> $_$ [a](b)"
LONG = "spend_on_category_{}_over_the_last_twelve_months_before_tax_and_returns"
PRICE = {"target": "price"}


def houses(n=160, seed=0):
    random = np.random.default_rng(seed)
    area, age, kind = random.normal(100, 20, n), random.uniform(0, 50, n), random.choice(["flat", "villa"], n)
    price = 200 + 3 * area - age + 25 * (kind == "villa") + random.normal(0, 15, n)
    return pd.DataFrame({"area": area, "age": age, "kind": kind, "price": price})


def banded(frame, labels):
    noisy = frame["price"] + np.random.default_rng(1).normal(0, frame["price"].std() / 3, len(frame))
    return frame.assign(price=pd.qcut(noisy, len(labels), labels=labels).astype(str))


def wide(terms, n=260):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(n, terms)), columns=[LONG.format(j) for j in range(terms)])
    frame[LONG.format(1)] = frame[LONG.format(0)] + random.normal(0, 0.05, n)
    return frame.assign(price=1e6 * (frame @ random.normal(size=terms) + random.normal(size=n)))


def hostile():
    frame = houses().rename(columns={"area": HOSTILE})
    frame["kind"] = frame["kind"].replace({"villa": "z [red]\x1b[2J</svg><script>&"})
    return frame.rename(columns={"age": "年齢と建物の状態 ÅØ 🏠"})


def of_model(spec):
    if not spec.task.has_target:
        return houses(), {"model": spec.name, "folds": 2}
    frame = banded(houses(), ["low", "top"]) if spec.task.has_classes else houses()
    return frame, PRICE | {"model": spec.name} | ({"folds": 2} if spec.name == "boosting" else {})


def claims(n=400):
    random = np.random.default_rng(0)
    age, years, van = random.uniform(20, 70, n), random.uniform(0.2, 4, n), random.random(n) < 0.4
    counts = random.poisson(years * np.exp(0.6 - 0.03 * age + 0.7 * van))
    return pd.DataFrame({"age": age, "kind": np.where(van, "van", "car"), "years": years, "claims": counts})


def with_outlier():
    frame = houses()
    frame.loc[41, "price"] += 200
    return frame


def with_weak_slice():
    frame = houses(800)
    return frame.assign(
        price=frame["price"] + (frame["kind"] == "villa") * np.random.default_rng(3).normal(0, 30, 800)
    )


TINY = pd.DataFrame({"x": [1.0, 2, 4], "price": [2, 2.5, 4]})
MANY_CLASSES = [f"a rather long name for class {k}" for k in range(9)]
CASES = {name: of_model(spec) for name, spec in MODELS.items()} | {
    "three classes": (banded(houses(), ["a", "b", "c"]), PRICE),
    "tuned cutoff": (
        banded(houses(), ["no", "yes"]),
        PRICE | {"cutoff": "auto", "params": {"C": [1, "inf"]}},
    ),
    "decided": (
        banded(houses(400), ["low", "top"]),
        PRICE
        | {"metric": "cost", "costs": {"false_positive": 1, "false_negative": 5}, "slices": ["kind", "age"]},
    ),
    "weak slice": (with_weak_slice(), PRICE | {"metric": "rmse"}),
    "profiled segments": (
        houses(),
        {
            "model": "kmeans",
            "exclude": ["kind", "price"],
            "params": {"n_clusters": "auto", "max_clusters": 8, "min_cluster_size": 20},
            "folds": 2,
        },
    ),
    "right to left": (houses().rename(columns={"area": "שטח הדירה"}), PRICE | {"model": "regression_tree"}),
    "fifteen classes": (
        banded(houses(450), list("abcdefghijklmno")),
        PRICE | {"model": "tree", "params": {"max_depth": 5}, "folds": 2},
    ),
    "two settings": (houses(), PRICE | {"params": {"alpha": "auto", "degree": [1, 2]}}),
    "log target": (houses(), PRICE | {"model": "ols", "params": {"target_transform": "log"}}),
    "outlier": (with_outlier(), PRICE | {"model": "ols"}),
    "diverged": (
        houses(),
        PRICE | {"model": "gd", "params": {"learning_rate": 5.0, "target_transform": "log"}},
    ),
    "no terms kept": (houses(), PRICE | {"model": "lasso", "params": {"alpha": 1e9}}),
    "noise": (houses().assign(price=houses(seed=1)["price"]), PRICE),
    "waived": (
        houses()[["age", "price"]],
        PRICE | {"waive": dict.fromkeys(["performance", "baseline"], HOSTILE)},
    ),
    "blanks": (houses().mask(np.random.default_rng(0).random((160, 4)) < 0.05), PRICE | {"rules": "classic"}),
    "claims": (claims(), {"target": "claims", "model": "poisson", "exposure": "years"}),
    "weighted": (claims(), {"target": "claims", "model": "ols", "weight": "years"}),
    "weighted classes": (banded(houses(), ["low", "top"]), PRICE | {"weight": "age"}),
    "time": (houses().assign(day=pd.date_range("2024-01-01", periods=160)), PRICE | {"time": "day"}),
    "huge numbers": (houses().assign(price=lambda frame: 1e100 * frame["price"]), PRICE),
    "large offset": (houses().assign(price=lambda frame: 1e9 + frame["price"] / 1e4), PRICE),
    "exact": (TINY.assign(price=2 * TINY["x"]), PRICE | {"model": "ols"}),
    "saturated": (TINY, PRICE | {"model": "ols", "params": {"degree": 2}}),
    "tiny": (TINY, PRICE | {"model": "ols"}),
    "tiny classes": (pd.DataFrame({"x": [1.0, 2, 4, 5], "price": list("aabb")}), PRICE | {"model": "tree"}),
    "tiny segments": (TINY[["x"]], {"model": "kmeans", "params": {"n_clusters": 2}}),
    "tiny components": (TINY[["x"]], {"model": "pca", "params": {"n_components": 1}}),
    "more terms than rows": (wide(12, n=8), PRICE | {"model": "ols"}),
    "200 terms": (wide(200), PRICE | {"model": "ols"}),
    "long classes": (banded(wide(4), MANY_CLASSES), PRICE),
    "deep tree": (banded(wide(4), MANY_CLASSES), PRICE | {"model": "tree", "params": {"max_depth": 12}}),
    "many segments": (wide(20), {"model": "kmeans", "params": {"n_clusters": 14}}),
    "many components": (wide(40), {"model": "pca", "params": {"n_components": 12}}),
    "hostile": (hostile(), PRICE | {"model": "ols"}),
    "hostile tree": (banded(hostile(), [HOSTILE, "other"]), PRICE | {"model": "tree", "positive": HOSTILE}),
    "hostile segments": (hostile(), {"model": "kmeans", "folds": 2}),
    "hostile components": (hostile(), {"model": "pca"}),
}


def challenger():
    """A model of larger houses, judged against the ridge model as champion."""
    old = evaluated("ridge")
    frame = houses(seed=2).assign(area=lambda frame: frame["area"] + 40)
    experiment = Experiment.parse({"name": "houses", "source": "houses.csv", **PRICE})
    with open_table(experiment, frame) as table:
        study = prepare(table, experiment)
        folds = [fit_fold(study, k) for k in range(1, 6)]
        return judge(gather_evidence(study, folds, Champion(7, old.evidence, old.findings, None)))


@cache
def evaluated(name):
    if name == "challenger":
        return challenger()
    frame, keys = CASES[name]
    return foldwise.evaluate(frame, **keys)


# Between them these reach every section of the report. A sweep over the other cases is slow.
REPRESENTATIVE = {
    *("ols", "ridge", "lasso", "logistic", "tree", "regression_tree", "additive", "kmeans", "pca"),
    *("three classes", "decided", "claims", "log target", "outlier", "noise", "tiny", "hostile"),
    "challenger",
}


def sweep(names):
    """Return the cases' names as parameters, marked slow unless they are representative."""
    return [pytest.param(name, marks=[] if name in REPRESENTATIVE else [pytest.mark.slow]) for name in names]


@pytest.fixture(params=sweep([*CASES, "challenger"]))
def result(request):
    return evaluated(request.param)


@pytest.fixture
def case():
    """The result of the case with this name."""
    return evaluated


@pytest.fixture
def table():
    return houses()
