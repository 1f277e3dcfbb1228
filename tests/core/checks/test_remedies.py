"""A remedy is offered only once it has been seen to work, and says what the score becomes."""

import shlex

import numpy as np
import pandas as pd
import pytest

from foldwise.cli.request import parse_request
from foldwise.core.checks.remedy import Remedy, log_link_remedies
from foldwise.core.flags import flags_for
from foldwise.core.models.catalogue import additive
from foldwise.core.models.solvers.additive.fitting import fit_additive
from foldwise.core.remedies import Adviser
from tests.core.checks.tables import advised, amounts, blobs, judged, measured, remedied
from tests.sweeps import quick_at

TABLE = amounts()
NOISE = np.random.default_rng(7).normal(size=(4, 500))
TWINS = TABLE.assign(d=TABLE.a + NOISE[0] / 50)
BENT = TABLE.assign(y=TABLE.y + (TABLE.a - 10) ** 2 / 2)
WIDE = BENT.join(pd.DataFrame(np.random.default_rng(1).normal(size=(500, 12))).add_prefix("z"))


@pytest.mark.parametrize(
    ("table", "check", "keys"),
    quick_at(
        [0, 3, 5],
        [
            (TWINS, "collinearity", {}),
            (TWINS, "collinearity", {"features": ["a", "b", "d"], "params": {"alpha": "auto"}}),
            (TWINS, "collinearity", {"params": {"transform": {"a": "log", "d": "log"}}}),
            (BENT, "linearity", {"model": "ols", "params": {"std_errors": "hc3"}}),
            (
                WIDE.rename(columns={"a": 'a "b" -- c'}),
                "linearity",
                {"query": "SELECT * FROM source WHERE b > 6;", "model": "huber"},
            ),
            (TABLE.assign(copy=TABLE.y), "leakage", {"exclude": ["c"]}),
            (TABLE, "convergence", {"model": "gd", "params": {"learning_rate": 50.0}}),
        ],
    ),
)
def test_the_score_that_a_remedy_promises_is_the_one_that_it_gives(table, check, keys):
    finding, after = remedied(table, check, **keys)

    assert not after.findings[check].fired
    assert f" {after.evidence.metrics.cv['r2']:.3f}." in finding.message.partition("clears this")[2]


def test_the_flags_of_a_remedy_make_its_change():
    result = judged(TWINS, model="ols", features=["a", "b", "d"], params={"std_errors": "hc3"})
    experiment, finding = result.evidence.experiment, result.findings["collinearity"]
    typed = "t.csv --target y --model ols --feature a --feature b --feature d --param std_errors=hc3"

    assert finding.remedy == flags_for(experiment, finding.change)
    assert (
        list(parse_request(shlex.split(f"{typed} {finding.remedy}")).experiment().features)
        == finding.change["features"]
    )


def test_columns_are_not_dropped_when_their_difference_is_the_signal():
    finding = advised(
        "collinearity",
        TWINS.assign(y=TWINS.y + 150 * (TWINS.d - TWINS.a) + 9 * NOISE[1]),
        model="ols",
        thresholds={"collinearity": {"warn": 10}},
    )
    assert (finding.status, finding.change, finding.remedy) == ("WARN", None, None)
    assert "raises the held-out loss" in finding.message


def test_wild_rows_come_before_the_score_that_they_spoil_and_no_limit_is_loosened():
    rows = [3, 50, 100, 200, 250]
    result = judged(TABLE.assign(y=TABLE.y * np.where(TABLE.index.isin(rows), 10, 1)), model="ols")
    (name, finding, consequences), *_ = result.headlines

    assert (name, sorted(finding.rows), "performance" in consequences) == (
        "outliers",
        [r + 1 for r in rows],
        True,
    )
    assert not any({"thresholds", "waive"} & (each.change or {}).keys() for each in result.findings.values())


def test_too_few_components_are_mended_by_more():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 30))).add_prefix("x")
    finding, after = remedied(table, "performance", model="pca")
    shares = np.linalg.eigvalsh(table.corr())[::-1].cumsum() / 30

    assert finding.change == {"params": {"n_components": (shares < 0.8).sum() + 1}}
    assert after.findings["performance"].status == "PASS"


@pytest.mark.slow
def test_auto_reuses_the_fits_of_the_additive_trial_and_scores_as_it_does_alone(monkeypatch):
    table = BENT.assign(day=pd.date_range("2020-01-01", periods=500))[:200]
    evidence = measured(table, folds=2)
    alone = measured(table, folds=2, model="auto").metrics.cv
    fits = []
    monkeypatch.setattr(
        additive, "fit_additive", lambda *given, **keys: fits.append(1) or fit_additive(*given, **keys)
    )
    unshared = Adviser(evidence, {})
    unshared._tried(Remedy("", {"model": "auto"}))
    n_unshared = len(fits)
    adviser = Adviser(evidence, {})
    adviser._tried(Remedy("", {"model": "additive"}))
    fits.clear()

    trial = adviser._tried(Remedy("", {"model": "auto"}))

    assert trial.evidence.metrics.cv == pytest.approx(alone, rel=1e-12)
    assert len(fits) == n_unshared - 3


def test_a_log_link_that_extrapolates_wildly_is_not_offered():
    random = np.random.default_rng(0)
    spent = np.r_[random.lognormal(0, 1, 399), 150]
    table = pd.DataFrame({"spent": spent, "y": spent * random.gamma(2, 1, 400) * (random.random(400) < 0.4)})
    evidence = measured(table)

    trial = Adviser(evidence, {})._tried(*log_link_remedies(evidence))

    assert trial.remedy.change["model"] == "tweedie"
    assert trial.evidence.metrics.cv["r2"] < -1000
    assert trial.is_worse


@pytest.mark.slow
def test_what_is_already_set_is_not_advised():
    result = judged(blobs(120, apart=0), model="kmeans", params={"n_clusters": "auto"})
    finding = result.findings["performance"]
    assert (finding.status, finding.change, "No setting fixes" in finding.message) == ("WARN", None, True)


def test_no_other_remedy_is_tried_on_a_leaking_score():
    findings = judged(TWINS.assign(copy=TWINS.y), thresholds={"collinearity": {"warn": 10}}).findings
    assert (findings["collinearity"].change, "until `leakage`" in findings["collinearity"].message) == (
        None,
        True,
    )


@pytest.mark.slow
def test_a_large_table_is_tried_on_its_sample_which_is_said():
    table = amounts(30_000)
    finding, after = remedied(table.assign(d=2 * table.a), "collinearity", params={"alpha": "auto"})
    assert ("sample of 20,000" in finding.message, after.verdict) == (True, "PASS")


@pytest.mark.parametrize(
    ("model", "edges", "family"),
    quick_at([1], [("logistic", [0.3, 1.2], "multinomial"), ("ridge", [0.5], "gaussian")]),
)
def test_the_additive_remedy_keeps_the_task_where_the_target_suggests_another(model, edges, family):
    table = pd.DataFrame(
        {"a": NOISE[0], "b": NOISE[1], "y": np.digitize(NOISE[0] ** 2 + NOISE[2] / 4, edges)}
    )
    finding, after = remedied(table, "performance", model=model)
    assert finding.change == {"model": "additive", "params": {"family": family}}
    assert after.findings["performance"].status == "PASS"
