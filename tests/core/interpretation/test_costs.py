"""Lift, KS, Gini, the cutoff table, `costs` and `metric`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import precision_score, recall_score, roc_auc_score

import foldwise
from benchmarks.detection import judged
from benchmarks.detection.tables import Case
from foldwise.core.result import judge
from tests.core.checks.tables import measured
from tests.core.interpretation.results import unchecked
from tests.tables import houses, keys_for, policies

HOUSES = houses(2_000)
COSTS = {"false_positive": 1, "false_negative": 4}


@pytest.fixture(scope="module")
def costed():
    return foldwise.evaluate(HOUSES, **keys_for("logistic", costs=COSTS, cutoff="auto"))


def cost_of(rows, called):
    sold = rows.actual == "yes"
    return ((called & ~sold) + 4 * (~called & sold)).mean()


def test_lift_gains_ks_and_gini_agree_with_pandas_scipy_and_scikit_learn(costed):
    metrics, rows = costed.to_dict()["metrics"], costed.out_of_fold
    sold, lift = rows.actual == "yes", pd.DataFrame(metrics["lift"])
    tenths = sold.groupby(pd.qcut(-rows.probability, 10))

    np.testing.assert_allclose(lift.lift, tenths.mean() / sold.mean(), atol=1e-9)
    np.testing.assert_allclose(lift.gain, tenths.sum().cumsum() / sold.sum())
    np.testing.assert_allclose(lift.rows, 200)
    assert metrics["ks"] == pytest.approx(stats.ks_2samp(rows.probability[sold], rows.probability[~sold])[0])
    assert metrics["gini"] == pytest.approx(2 * roc_auc_score(sold, rows.probability) - 1)


def test_ties_and_weights_count_in_the_gini_as_in_the_roc_auc():
    frame = HOUSES.assign(w=np.random.default_rng(0).uniform(0.2, 3, len(HOUSES)))
    result = foldwise.evaluate(frame, **keys_for("tree", weight="w"))
    rows = result.out_of_fold

    area = roc_auc_score(rows.actual == "yes", rows.probability, sample_weight=frame.w)
    assert result.to_dict()["metrics"]["gini"] == pytest.approx(2 * area - 1)


def test_the_tenths_of_a_count_model_hold_equal_exposure_and_add_up():
    frame = policies(2_000)
    keys = {"target": "claims", "model": "poisson", "exposure": "years", "features": ["age", "power"]}
    lift = pd.DataFrame(unchecked(frame, **keys).to_dict()["metrics"]["lift"])

    assert lift.actual.mean() == pytest.approx(frame.claims.sum() / frame.years.sum())
    assert lift.expected.is_monotonic_decreasing
    assert lift.lift[0] > 1.5


def test_the_cutoff_table_and_its_cheapest_row_agree_with_trying_every_cutoff(costed):
    metrics, rows = costed.to_dict()["metrics"], costed.out_of_fold

    for row in metrics["cutoffs"]:
        called, sold = rows.probability >= row["cutoff"], rows.actual == "yes"
        expected = (
            called.mean(),
            precision_score(sold, called),
            recall_score(sold, called),
            cost_of(rows, called),
        )
        assert (row["flagged"], row["precision"], row["recall"], row["cost"]) == pytest.approx(expected)
    is_flagged = rows.probability.to_numpy() >= rows.probability.unique()[:, None]
    cheapest = np.where(rows.actual == "yes", 4 * ~is_flagged, is_flagged).mean(axis=1).min()
    assert metrics["least_cost"]["cost"] == pytest.approx(cheapest)


def test_auto_finds_about_the_cutoff_that_theory_gives_and_each_fold_chooses_its_own(costed):
    document, rows = costed.to_dict(), costed.out_of_fold

    assert document["cutoff"] == pytest.approx(1 / (1 + 4), abs=0.07)
    assert len({fold.model.cutoff for fold in costed.evidence.folds}) == 5
    assert document["metrics"]["cv"]["cost"] == pytest.approx(cost_of(rows, rows.prediction == "yes"))
    assert document["metrics"]["cv"]["cost"] < 0.85 * cost_of(rows, rows.probability >= 0.5)


@cache
def without_a_metric(model):
    return judge(measured(houses(), **keys_for(model)), advise=False)


@pytest.mark.parametrize(
    ("model", "metric", "limits", "status"),
    [
        ("logistic", "roc_auc", {"warn": 0.99, "fail": 0.98}, "FAIL"),
        ("logistic", "roc_auc", {"fail": 0.7}, "PASS"),
        ("logistic", "recall", {}, "PASS"),
        ("ridge", "rmse", {"warn": 5, "fail": 50}, "WARN"),
        ("ridge", "mae", {"fail": 1}, "FAIL"),
        ("ridge", "mae", {"warn": 50}, "PASS"),
    ],
)
def test_performance_judges_the_metric_whichever_way_it_runs(model, metric, limits, status):
    plain = without_a_metric(model)
    keys = keys_for(model, metric=metric, thresholds={"performance": limits})

    findings = judge(measured(houses(), **keys), advise=False).findings

    assert findings["performance"].status == status
    assert findings["performance"].value == plain.evidence.metrics.cv[metric]
    assert findings["generalization"] == plain.findings["generalization"]


@pytest.mark.slow
def test_compare_puts_the_lowest_loss_first_and_marks_what_differs():
    keys = keys_for("logistic", metric="log_loss", rules="classic", folds=3)
    ranked = foldwise.compare(houses(400), **keys).to_dict()
    scores = [each["score"] for each in ranked["candidates"]]

    assert (ranked["metric"], scores) == ("log_loss", sorted(scores))
    assert [each["differs_from_best"] for each in ranked["candidates"]][:: len(scores) - 1] == [False, True]


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)], ids=["refit", "new rows"])
@pytest.mark.parametrize(
    ("keys", "status"),
    [
        ({"metric": "recall", "cutoff": 0.9}, "FAIL"),
        ({"metric": "roc_auc", "cutoff": 0.9}, "PASS"),
        ({"metric": "cost", "costs": COSTS, "cutoff": 0.9}, "FAIL"),
        pytest.param({"metric": "cost", "costs": COSTS, "cutoff": "auto"}, "PASS", marks=pytest.mark.slow),
        pytest.param({"metric": "roc_auc", "features": ["age"]}, "FAIL", marks=pytest.mark.slow),
    ],
)
def test_the_challenger_is_judged_on_the_metric(seed, keys, status):
    old, new = (frame.drop(columns="price") for frame in (HOUSES, houses(2_000, seed=seed)))
    common = {"target": "sold", "folds": 2}

    result = judged(Case(new, common | keys, old=Case(old, common)), advise=False)

    assert result.evidence.champion_comparison.head_to_head.metric == keys["metric"]
    assert result.findings["challenger"].status == status, result.findings["challenger"].message


@pytest.mark.parametrize(
    ("model", "keys", "words"),
    [
        ("ridge", {"metric": "roc_auc"}, "has no roc_auc"),
        ("logistic", {"metric": "rocauc"}, "roc_auc"),
        ("logistic", {"metric": "cost"}, "needs `costs`"),
        ("logistic", {"costs": {"false_positive": 1}}, "false_negative"),
        ("ridge", {"costs": COSTS}, "for two classes"),
        ("kmeans", {"metric": "r2"}, "with a target"),
        ("ridge", {"metric": "mae", "thresholds": {"performance": {"warn": 9, "fail": 1}}}, "lower values"),
    ],
)
def test_a_metric_or_costs_that_cannot_be_measured_is_refused(model, keys, words):
    with pytest.raises(foldwise.InputError, match=words):
        foldwise.evaluate(houses(), **keys_for(model, **keys))
