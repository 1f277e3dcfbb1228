"""The figures by protected group, and when they raise a finding."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import foldwise
from foldwise.core.checks.fairness import LIMITS, _status
from foldwise.core.checks.searches.disparities import disparities
from foldwise.core.interpretation.fairness import GroupOutcomes, Measure
from foldwise.core.interpretation.group_means import group_means
from foldwise.report.page import render_report
from foldwise.report.review import column_in_words

KEYS = {"target": "approved", "protected": ["race"], "model": "logistic"}


def applicants(n=1_500, shift=1.0, seed=0):
    random = np.random.default_rng(seed)
    race = random.choice(["a", "b", "<c>"], n, p=[0.6, 0.25, 0.15])
    income = random.normal(size=n) - shift * (race == "b")
    debt = random.normal(size=n)
    chance = 1 / (1 + np.exp(debt - 1.5 * income))
    approved = np.where(random.random(n) < chance, "yes", "no")
    return pd.DataFrame({"race": race, "income": income, "debt": debt, "approved": approved})


def by_group(result):
    return pd.DataFrame(result.to_dict()["metrics"]["fairness"]["race"]["groups"]).set_index("group")


@pytest.fixture(scope="module")
def unequal():
    return foldwise.evaluate(applicants(), **KEYS, about={"Owner": "<b>Risk</b>"})


@pytest.mark.parametrize("is_weighted", [pytest.param(False, marks=pytest.mark.slow), True])
def test_the_figures_are_fairlearns(is_weighted):
    table = applicants()
    table.loc[:40, "race"] = None
    weight = np.random.default_rng(1).uniform(0.2, 3, len(table)) if is_weighted else None
    keys = {"weight": "w", "cutoff": "auto"} if is_weighted else {}
    result = foldwise.evaluate(table.assign(w=weight), **KEYS, **keys, rules="classic")
    y, calls = table.approved == "yes", result.out_of_fold.prediction == "yes"
    race = table.race.fillna("blank")

    ours = by_group(result)
    for name in ("selection_rate", "false_positive_rate", "false_negative_rate"):
        theirs = fairlearn.MetricFrame(
            metrics=getattr(fairlearn, name),
            y_true=y,
            y_pred=calls,
            sensitive_features=race,
            sample_params={"sample_weight": weight},
        ).by_group
        np.testing.assert_allclose(ours[name][theirs.index], theirs, rtol=1e-12)
    ratio = fairlearn.demographic_parity_ratio(y, calls, sensitive_features=race, sample_weight=weight)
    assert result.findings["fairness"].value == pytest.approx(ratio, rel=1e-12)
    rows = race == "b"
    gap = np.average((result.out_of_fold.probability - y)[rows], weights=weight[rows] if keys else None)
    assert ours.calibration_gap["b"] == pytest.approx(gap)


def test_the_intervals_of_shares_are_wilsons(unequal):
    ours = by_group(unequal)
    low, high = proportion_confint(ours.selection_rate * ours.rows, ours.rows, method="wilson")
    np.testing.assert_allclose(ours[["selection_rate_low", "selection_rate_high"]], np.c_[low, high])


def test_a_gap_warns_and_names_the_feature_that_stands_in(unequal):
    finding = unequal.findings["fairness"]
    assert finding.status == "WARN"
    assert finding.columns == ("race", "income")
    assert "race" not in unequal.evidence.model.features.columns
    page = render_report(unequal, [])
    assert f"{by_group(unequal).selection_rate['b']:.1%} (" in page
    assert "&lt;b&gt;Risk" in page
    assert "<c>" not in page


@pytest.mark.slow
def test_a_frequency_table_counts_its_cases_and_not_its_rows():
    people = applicants(6_000).assign(income=lambda rows: (2 * rows["income"]).round().clip(-3, 3))
    counts = people.groupby(["race", "income", "approved"]).size().reset_index(name="people")

    result = foldwise.evaluate(counts, **KEYS, weight="people")

    groups = by_group(result)
    sizes = people["race"].value_counts()[groups.index]
    low, high = proportion_confint(groups["selection_rate"] * sizes, sizes, method="wilson")
    np.testing.assert_allclose(groups[["selection_rate_low", "selection_rate_high"]].T, [low, high])
    assert result.checks.loc["fairness", "status"] == "WARN"
    assert result.checks.loc["fairness", "columns"] == ("race", "income")


def test_thresholds_make_a_gap_fail():
    result = foldwise.evaluate(applicants(), **KEYS, thresholds={"fairness": {"fail": 0.8}})
    assert result.findings["fairness"].status == result.verdict == "FAIL"


def test_a_protected_feature_warns_and_its_remedy_clears_that():
    table = applicants(shift=0)
    finding = foldwise.evaluate(table, **KEYS, features=["income", "debt", "race"]).findings["fairness"]
    assert (finding.status, finding.change) == ("WARN", {"features": ["income", "debt"]})
    assert foldwise.evaluate(table, **KEYS, **finding.change).findings["fairness"].status == "PASS"


def test_a_number_that_is_underpredicted_for_one_group_warns():
    table = applicants(shift=0).drop(columns="approved")
    table["pay"] = table.income + (table.race == "b") + np.random.default_rng(2).normal(size=len(table))
    result = foldwise.evaluate(table, target="pay", protected="race")
    errors = (result.out_of_fold.prediction - table.pay)[table.race == "b"]
    ours = by_group(result).loc["b"]
    assert (ours.mean_error, ours.mae) == pytest.approx((errors.mean(), errors.abs().mean()))
    interval = stats.ttest_1samp(errors, 0).confidence_interval()
    assert (ours.mean_error_low, ours.mean_error_high) == pytest.approx(tuple(interval))
    assert result.findings["fairness"].status == "WARN"


@pytest.mark.slow
def test_segments_name_only_proxies_and_a_forecast_refuses():
    table = applicants(n=400).drop(columns="approved")
    finding = foldwise.evaluate(table, model="kmeans", params={"n_clusters": 2}, protected="race").findings[
        "fairness"
    ]
    assert (finding.status, finding.columns) == ("SKIP", ("income",))
    with pytest.raises(foldwise.InputError, match="`protected` does not apply to a forecast"):
        foldwise.evaluate(table, target="income", time="debt", horizon=2, protected="race")


def warns(groups, y, calls, score, weight=None, clusters=None):
    """Return whether these calls raise the check, without the cost of fitting a model."""
    weight = np.ones(len(y)) if weight is None else weight
    among = {
        "selection_rate": (calls, 1),
        "false_positive_rate": (calls, ~y),
        "false_negative_rate": (~calls, y),
    }
    n_groups = groups.max() + 1
    selection, *errors = (
        Measure(key, key, group_means(values, weight * rows, groups, n_groups, clusters))
        for key, (values, rows) in among.items()
    )
    percentiles = group_means(stats.rankdata(score) / len(y), weight, groups, n_groups, clusters)
    measures = (replace(selection, percentiles=percentiles), *errors)
    outcomes = GroupOutcomes("race", tuple(map(str, range(n_groups))), np.bincount(groups), measures)
    return any(_status(gap, LIMITS) != "PASS" for gap in disparities([outcomes]))


@pytest.mark.parametrize(
    ("n", "shares", "repeats", "is_weighted"),
    [
        (200, [0.5, 0.5], 1, False),
        pytest.param(2_000, [0.95, 0.05], 1, False, marks=pytest.mark.slow),
        pytest.param(2_000, [0.6, 0.2, 0.1, 0.05, 0.03, 0.015, 0.005], 1, False, marks=pytest.mark.slow),
        (2_000, [0.8, 0.2], 1, True),
        pytest.param(2_000, [0.8, 0.2], 20, False, marks=pytest.mark.slow),
    ],
)
def test_groups_that_are_alike_warn_at_most_one_time_in_twenty(n, shares, repeats, is_weighted):
    random = np.random.default_rng(0)
    entities = np.arange(n) // repeats
    alarms = 0
    for _ in range(400):
        groups = random.choice(len(shares), n // repeats, p=shares)[entities]
        score = random.normal(size=n // repeats)[entities]
        y = score + random.normal(size=n) > 0.8
        weight = random.lognormal(size=n) if is_weighted else None
        alarms += warns(groups, y, score > 0.8, score, weight, entities if repeats > 1 else None)
    assert alarms <= 20


@pytest.mark.parametrize(("minority", "rate"), [(0.5, 0.2), (0.2, 0.3), (0.1, 0.5)])
def test_a_ratio_of_six_tenths_on_2000_rows_warns_nine_times_in_ten(minority, rate):
    random = np.random.default_rng(0)
    alarms = 0
    for _ in range(200):
        groups = (random.random(2_000) < minority).astype(int)
        calls = random.random(2_000) < np.where(groups, 0.6 * rate, rate)
        alarms += warns(groups, calls ^ (random.random(2_000) < 0.15), calls, score=calls)
    assert alarms >= 180


def test_the_probabilities_show_a_ratio_of_six_tenths_where_few_rows_are_selected():
    random = np.random.default_rng(0)
    alarms = 0
    for _ in range(200):
        groups = (random.random(2_000) < 0.5).astype(int)
        score = random.normal(size=2_000) + stats.norm.ppf(np.where(groups, 0.06, 0.1))
        alarms += warns(groups, score + random.normal(size=2_000) > 0, score > 0, score)
    assert alarms >= 180


def test_lower_probabilities_alone_raise_no_warning():
    groups = np.repeat([0, 1], 1_000)
    calls = np.arange(2_000) % 10 == 0

    assert not warns(groups, calls, calls, score=calls - 0.5 * groups * ~calls)


@pytest.mark.parametrize(
    ("query", "protected", "features"),
    [
        ("SELECT *, race = 'b' AS made, abs(debt) AS size FROM source", "race", {"size"}),
        ("SELECT *, avg(income) OVER (PARTITION BY race) AS made FROM source", "race", set()),
        ("WITH t AS (SELECT *, race AS a FROM source) SELECT *, a = 'b' AS made FROM t", "race", set()),
        ("SELECT * EXCLUDE (race), upper(race) AS r, r = 'B' AS made FROM source", "r", set()),
    ],
)
def test_what_a_query_makes_from_a_protected_column_is_no_feature(query, protected, features):
    table = applicants(300)
    result = foldwise.evaluate(table, **KEYS | {"protected": protected}, query=query, folds=2)

    assert {*result.evidence.model.features.columns} == {"income", "debt", *features}
    assert len(result.predict(table[["income", "debt"]])) == len(table)


def test_naming_a_column_that_is_made_from_a_protected_one_warns():
    query = "SELECT *, (race = 'b')::INT * debt AS made FROM source"
    features = ["income", "debt", "made"]
    result = foldwise.evaluate(applicants(300, shift=0), **KEYS, query=query, features=features, folds=2)
    finding = result.findings["fairness"]

    assert (finding.status, finding.change) == ("WARN", {"features": ["income", "debt"]})
    assert "The model learns from made, which the query computes from race." in column_in_words(
        result, "race"
    )


def test_what_a_query_looks_up_by_a_protected_column_is_no_feature():
    table = applicants(300).assign(branch=np.arange(300) % 3)
    tables = {
        "races": {"source": pd.DataFrame({"race": ["a", "b", "<c>"], "rate": [0.1, 0.3, 0.2]})},
        "branches": {"source": pd.DataFrame({"branch": [0, 1, 2], "staff": [5.5, 9.5, 7.5]})},
    }
    query = "FROM source LEFT JOIN races USING (race) LEFT JOIN branches USING (branch)"
    result = foldwise.evaluate(table, **KEYS, query=query, tables=tables, exclude=["branch"], folds=2)

    assert {*result.evidence.model.features.columns} == {"income", "debt", "staff"}
    assert len(result.predict(table.drop(columns="race"))) == len(table)


@pytest.mark.slow
def test_a_small_group_of_a_large_table_is_judged_on_all_its_rows():
    random = np.random.default_rng(0)
    is_small = np.arange(100_000) % 250 == 0
    x = random.normal(-0.4 * is_small)
    table = pd.DataFrame(
        {"x": x, "y": random.logistic(2 * x - 1) > 0, "kind": np.where(is_small, "small", "rest")}
    )

    result = foldwise.evaluate(table, target="y", protected="kind", folds=2)

    is_selected = result.out_of_fold.sort_values("row").probability.to_numpy() > 0.5
    assert result.findings["fairness"].status == "WARN"
    assert f"is {is_selected[is_small].mean():.1%} for kind = small" in result.findings["fairness"].message
