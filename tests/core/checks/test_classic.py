"""Every boundary of the seven checks, classic and as a user's limits, and their values by a second route."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import silhouette_score
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import foldwise
from foldwise.core.checks import CHECKS
from foldwise.core.checks.rule_sets import CLASSIC_CHECKS
from foldwise.core.evidence.collinearity import Conditioning
from foldwise.core.evidence.residuals import Outliers
from tests.core.checks.tables import amounts, answers, blobs, checked, judged, measured
from tests.evidence import with_data, with_fit, with_unusual_rows

HAIR = 1e-9
NUMBERS = ["a", "b", "c"]
TABLES = {"logistic": answers, "tree": answers, "kmeans": blobs, "pca": blobs}


def table_for(model, n=200):
    return TABLES.get(model, amounts)(n).drop(columns="region", errors="ignore")


@cache
def evidence_of(model, n=200, **params):
    return measured(table_for(model, n), model=model, params=params)


def statuses(check, evidence, **limits):
    """Under the classic rules, and under the scaled ones with these `thresholds` for the check."""
    limited = evidence.experiment.changed(thresholds={check: limits} if limits else {})
    scaled = CHECKS[check].rule(replace(evidence, model=replace(evidence.model, experiment=limited)))
    return f"{CLASSIC_CHECKS[check].rule(evidence).status} {scaled.status}"


def scoring(evidence, metric, cv, train=None):
    metrics = evidence.metrics
    train = metrics.train | {metric: cv if train is None else train}
    return replace(evidence, metrics=replace(metrics, cv=metrics.cv | {metric: cv}, train=train))


@pytest.mark.parametrize(
    ("rows", "blank", "status"),
    [(4, 0, "PASS PASS"), (4, 2, "WARN PASS"), (4, 3, "WARN WARN"), (3, 0, "FAIL FAIL"), (2, 0, "FAIL FAIL")],
)
def test_there_must_be_more_rows_than_terms(rows, blank, status):
    evidence = with_data(evidence_of("ols"), rows_used=rows, blanks={"a": blank} if blank else {})
    assert statuses("data_validation", evidence) == status


def test_terms_are_counted_after_encoding_and_blanks_by_column():
    table = amounts(6)
    assert checked("data_validation", table).value == 6 / (3 + table.region.nunique() - 1)

    table = amounts(50)
    finding = checked("data_validation", table.assign(b=table.b.where(table.index > 2)), rules="classic")
    assert (finding.status, finding.columns, "b (3)" in finding.message) == ("WARN", ("b",), True)


def test_one_fold_that_did_not_converge_is_a_fail():
    evidence = evidence_of("ols")
    folds = (*evidence.folds[:-1], replace(evidence.folds[-1], problem="It diverged."))

    assert statuses("convergence", evidence) == "PASS PASS"
    assert statuses("convergence", replace(evidence, folds=folds)) == "FAIL FAIL"
    assert statuses("convergence", with_fit(evidence, problem="It diverged.")) == "FAIL FAIL"


@pytest.mark.parametrize(
    ("model", "metric", "warn", "fail"),
    [
        ("logistic", "accuracy", 0.80, 0.65),
        ("ols", "r2", 0.80, 0.60),
        ("kmeans", "silhouette", 0.40, 0.25),
        ("pca", "explained_variance", 0.80, 0.60),
    ],
)
def test_performance_takes_the_better_status_on_a_limit(model, metric, warn, fail):
    values = (warn, warn - HAIR, fail, fail - HAIR, np.nan)

    found = [
        statuses("performance", scoring(evidence_of(model), metric, value), warn=warn) for value in values
    ]

    assert found == ["PASS PASS", "WARN WARN", "WARN WARN", "FAIL FAIL", "FAIL FAIL"]


@pytest.mark.parametrize(
    ("model", "keys", "metric", "warn", "fail"),
    [
        ("quantile", {}, "d2_pinball", 0.55, 0.35),
        ("logistic", {"params": {"class_weight": "balanced"}}, "balanced_accuracy", 0.80, 0.65),
        ("logistic", {"cutoff": 0.4}, "balanced_accuracy", 0.80, 0.65),
    ],
)
def test_the_scaled_rules_judge_the_metric_that_the_model_aims_at(model, keys, metric, warn, fail):
    evidence = measured(table_for(model), model=model, **keys)

    found = [
        statuses("performance", scoring(evidence, metric, v), warn=warn)
        for v in (warn, warn - HAIR, fail, fail - HAIR)
    ]

    assert [each.split()[1] for each in found] == ["PASS", "WARN", "WARN", "FAIL"]
    assert len({each.split()[0] for each in found}) == 1
    assert statuses("generalization", scoring(evidence, metric, 0.5, train=0.9), warn=0.15) == "PASS FAIL"


@pytest.mark.parametrize(("model", "metric"), [("ols", "r2"), ("logistic", "accuracy")])
@pytest.mark.parametrize(
    ("gap", "status"),
    [(0.15, "PASS"), (0.15 + HAIR, "WARN"), (0.25, "WARN"), (0.25 + HAIR, "FAIL"), (-0.26, "FAIL")],
)
def test_the_gap_between_training_and_held_out_scores(model, metric, gap, status):
    evidence = scoring(evidence_of(model), metric, 0.65, train=0.65 + gap)

    assert statuses("generalization", evidence, warn=0.15) == f"{status} {status}"


def test_generalization_without_a_target():
    clusters, components = evidence_of("kmeans"), evidence_of("pca")

    assert statuses("generalization", with_fit(clusters, counts=np.array([100, 98, 2]))) == "PASS PASS"
    assert statuses("generalization", with_fit(clusters, counts=np.array([100, 99, 1]))) == "FAIL FAIL"
    found = [
        statuses("generalization", scoring(components, "explained_variance", v), warn=0.8)
        for v in (0.8, 0.8 - HAIR, 0.1)
    ]
    assert found == ["PASS PASS", "WARN WARN", "WARN WARN"]


@pytest.mark.parametrize(
    ("model", "number", "expected"),
    [
        ("ols", 30 - HAIR, "PASS PASS"),
        ("ols", 30, "WARN WARN"),
        ("ols", 100 - HAIR, "WARN WARN"),
        ("ols", 100, "FAIL FAIL"),
        ("ols", np.inf, "FAIL FAIL"),
        *((model, 100, "FAIL WARN") for model in ("ridge", "lasso", "logistic", "tree", "kmeans", "pca")),
    ],
)
def test_conditioning_takes_the_worse_status_on_a_limit(model, number, expected):
    evidence, measured = evidence_of(model), Conditioning(number, ("a", "b"))
    geometry = replace(evidence.fit.geometry, before_powers=measured, after_powers=measured)

    assert statuses("conditioning", with_fit(evidence, geometry=geometry), warn=30) == expected


def test_the_scaled_rules_measure_conditioning_before_powers():
    table = table_for("ols")[["a", "y"]]

    finding = checked("conditioning", table, model="ols", params={"degree": 9})

    assert (finding.value, finding.status, finding.classic_status) == (pytest.approx(1), "PASS", "FAIL")


@pytest.mark.parametrize(
    ("rarest", "rows", "expected"),
    [
        (50, 200, "PASS PASS"),
        (49, 200, "WARN WARN"),
        (20, 200, "WARN WARN"),
        (19, 200, "FAIL FAIL"),
        (99, 2_000, "FAIL FAIL"),
        (100, 2_000, "FAIL WARN"),
    ],
)
def test_the_share_of_the_rarest_class(rarest, rows, expected):
    evidence = with_fit(evidence_of("logistic"), counts=np.diag([rows - rarest, rarest]))

    assert statuses("distribution", evidence, warn=0.25) == expected


@pytest.mark.parametrize(
    ("rows", "statistic", "p", "expected"),
    [
        (100, 0.99, 0.05, "PASS PASS"),
        (100, 0.99, 0.05 - HAIR, "WARN WARN"),
        (101, 0.9, 0.01, "WARN PASS"),
        (101, 0.98, 1e-30, "WARN PASS"),
        (101, 0.98 - HAIR, 0.01 - HAIR, "WARN WARN"),
    ],
)
def test_the_limits_of_normality(rows, statistic, p, expected, monkeypatch):
    evidence = evidence_of("ols", rows)
    monkeypatch.setattr(stats, "shapiro", lambda residuals: (statistic, p))

    assert statuses("distribution", evidence) == expected


def test_normality_is_still_judged_at_5001_rows_and_not_without_a_target():
    table = amounts(5_001, noise=0)
    skewed = table.assign(y=table.y + np.random.default_rng(5).exponential(size=5_001))

    finding = checked("distribution", skewed, model="ols")

    assert (finding.status, finding.classic_status, "sample of 5,000" in finding.message) == (
        "WARN",
        "WARN",
        True,
    )
    assert checked("distribution", amounts(5_001)).status == "PASS"
    assert {statuses("distribution", evidence_of(model)) for model in ("kmeans", "pca")} == {"SKIP SKIP"}


@pytest.mark.parametrize(
    ("model", "rows", "classic", "robust", "share", "expected"),
    [
        ("ols", 100, 0, 9, 0.9, "PASS PASS"),
        ("ols", 100, 1, 0, 0, "WARN WARN"),
        ("ols", 100, 2, 0, 0, "WARN WARN"),
        ("ols", 100, 3, 0, 0, "FAIL FAIL"),
        ("ols", 101, 3, 0, 0, "FAIL PASS"),
        ("logistic", 100, 3, 0, 0, "FAIL PASS"),
        ("ols", 101, 3, 1, 0.01, "FAIL WARN"),
        ("ols", 101, 3, 2, 0.9, "FAIL WARN"),
        ("ols", 101, 3, 3, 0.25, "FAIL WARN"),
        ("ols", 101, 3, 3, 0.25 + HAIR, "FAIL FAIL"),
        ("huber", 100, 3, 3, 0.9, "FAIL WARN"),
        ("tree", 101, 3, 3, 0.9, "FAIL WARN"),
    ],
)
def test_the_count_and_weight_of_outliers(model, rows, classic, robust, share, expected):
    plain, sturdy = (
        Outliers(2.5, count, tuple(range(1, count + 1)), 5.0, share) for count in (classic, robust)
    )

    evidence = with_unusual_rows(evidence_of(model, rows), classic_outliers=plain, robust_outliers=sturdy)

    assert statuses("outliers", evidence, warn=0) == expected


@pytest.mark.parametrize(("beyond", "count"), [(-1e-6, 0), (1e-6, 2)])
def test_a_row_is_an_outlier_only_beyond_two_and_a_half_deviations(beyond, count):
    z = 2.5 + beyond
    sizes = np.r_[z, np.full(19, np.sqrt((20 - z**2) / 19))]
    x = np.repeat(np.arange(20.0) ** 1.1, 2)
    table = pd.DataFrame({"x": x, "y": 3 * x + np.repeat(sizes, 2) * np.tile([1, -1], 20)})

    assert checked("outliers", table, model="ols", rules="classic").value == count


def test_residuals_at_rounding_level_count_as_zero():
    findings = judged(amounts(80, noise=0), model="ols").findings

    assert {findings[name].status for name in ("outliers", "distribution", "linearity", "influence")} == {
        "PASS"
    }


def test_the_values_of_a_regression_agree_with_scikit_learn_and_scipy():
    table = table_for("ols")
    table.loc[[4, 9], "y"] += [9, -9]
    X, y = table[NUMBERS], table.y
    fit = LinearRegression().fit(X, y)
    cv = cross_val_score(fit, X, y, cv=KFold(5, shuffle=True, random_state=0)).mean()
    residuals = (y - fit.predict(X)).to_numpy()
    robust_z = np.abs(residuals - np.median(residuals)) / stats.median_abs_deviation(
        residuals, scale="normal"
    )

    classic, scaled = (judged(table, model="ols", rules=rules) for rules in ("classic", "scaled"))

    assert {name: finding.value for name, finding in classic.findings.items()} == pytest.approx(
        {
            "data_validation": 200 / 3,
            "convergence": 0,
            "performance": cv,
            "generalization": fit.score(X, y) - cv,
            "conditioning": np.linalg.cond(scale(X)),
            "distribution": stats.shapiro(residuals).pvalue,
            "outliers": np.sum(np.abs(stats.zscore(residuals)) > 2.5),
        },
        rel=1e-6,
    )
    found, cutoff = scaled.evidence.unusual_rows.robust_outliers, stats.norm.ppf(1 - 0.005 / 200)
    share = np.square(residuals[robust_z > cutoff]).sum() / np.square(residuals).sum()
    assert (found.cutoff, found.largest, found.share) == pytest.approx((cutoff, robust_z.max(), share))
    assert scaled.findings["outliers"].rows in ((5, 10), (10, 5))


def test_the_values_of_a_classifier_agree_with_scikit_learn():
    table = table_for("logistic", 400)
    X, y = table[NUMBERS], table.y == "yes"
    fit = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10)).fit(X, y)
    cv = cross_val_score(fit, X, y, cv=StratifiedKFold(5, shuffle=True, random_state=0)).mean()
    outliers = np.sum(np.abs(stats.zscore(y - fit.predict_proba(X)[:, 1])) > 2.5)

    findings = judged(table, rules="classic").findings

    assert [
        findings[name].value for name in ("performance", "generalization", "distribution", "outliers")
    ] == (pytest.approx([cv, abs(fit.score(X, y) - cv), min(y.mean(), 1 - y.mean()), outliers]))


def test_the_values_without_a_target_agree_with_scikit_learn():
    X = scale(blobs())
    means, pca = KMeans(3, n_init=10, random_state=0).fit(X), PCA(2).fit(X)
    distances = means.transform(X).min(axis=1)
    errors = np.square(X - pca.inverse_transform(pca.transform(X))).sum(axis=1)
    expected = {
        "kmeans": (silhouette_score(X, means.labels_), np.bincount(means.labels_).min(), distances),
        "pca": (pca.explained_variance_ratio_.sum(), pca.explained_variance_ratio_.sum(), errors),
    }

    for model, (score, general, residuals) in expected.items():
        findings = judged(blobs(), model=model, rules="classic").findings
        assert [findings[name].value for name in ("performance", "generalization", "outliers")] == (
            pytest.approx([score, general, np.sum(np.abs(stats.zscore(residuals)) > 2.5)])
        )


@pytest.mark.slow
def test_thresholds_move_the_limits_and_a_waiver_turns_a_fail_into_a_warning():
    table, strict = amounts(noise=8), {"performance": {"warn": 0.8}}
    assert (judged(table).verdict, judged(table, thresholds=strict).verdict) == ("PASS", "FAIL")
    assert checked("performance", table, thresholds={"performance": {"warn": 0.1}}).status == "PASS"
    waived = judged(table, thresholds=strict, waive={"performance": "prices are noisy"})
    assert (waived.verdict, waived.findings["performance"].waived) == ("WARN", "prices are noisy")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"waive": {"leakge": "why"}}, "leakage"),
        ({"thresholds": {"convergence": {"warn": 1}}}, "no limits"),
        ({"thresholds": {"performance": {"warn": 0.2, "fail": 0.4}}}, "Swap"),
        ({"thresholds": {"collinearity": {"warn": 20, "fail": 5}}}, "Swap"),
    ],
)
def test_rules_that_cannot_be_meant_are_refused(keys, words):
    with pytest.raises(foldwise.InputError, match=words):
        foldwise.evaluate(amounts(20), target="y", **keys)
