"""Prediction intervals of the regressions that have no classical one."""

from dataclasses import replace

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

import foldwise
from foldwise.core.evidence.coverage import coverage
from foldwise.core.models.intervals import Conformal
from foldwise.saved_model import save_model
from tests.sweeps import quick_at
from tests.tables import cross_validated, finding_of, policies


def claims(n, seed):
    """Skewed errors that grow with the mean."""
    random = np.random.default_rng(seed)
    x = random.uniform(1, 10, n)
    return pd.DataFrame({"x": x, "z": random.normal(size=n), "y": x * random.gamma(2, 5, n)})


@pytest.mark.parametrize("model", quick_at([0], ["ridge", "huber", "gamma"]))
def test_new_rows_are_covered_in_every_fifth_and_the_reported_coverage_says_so(model):
    result, new = cross_validated(claims(3_000, 0), target="y", model=model), claims(20_000, 1)
    scores = result.evidence.model.score(new, interval=0.9)
    inside = new.y.between(scores.prediction_low, scores.prediction_high)
    reported = result.to_dict()["intervals"]

    assert inside.mean() == pytest.approx(0.9, abs=0.015)
    assert inside.groupby(pd.qcut(scores.prediction, 5)).mean().tolist() == pytest.approx(
        [0.9] * 5, abs=0.045
    )
    assert [reported["coverage"], *reported["by_fifth"]] == pytest.approx([0.9] * 6, abs=0.045)
    assert (scores.prediction_high + scores.prediction_low > 2 * scores.prediction).mean() > 0.95
    assert scores.prediction_low.min() >= 0


def held_out(kind, rows, seed):
    """Targets and their expected values, for a target whose errors change shape along the prediction."""
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    mean = np.exp(0.8 * x)
    return {
        "count": (random.poisson(0.4 * mean), 0.4 * mean),
        "rare count": (random.poisson(0.05 * mean), 0.05 * mean),
        "tweedie": (random.gamma(2 * random.poisson(mean), 50), 100 * mean),
        "zero-inflated": (random.poisson(8 * mean) * (random.random(rows) > 0.3), 5.6 * mean),
        "half stars": (np.round(6 + 2 * x + random.normal(size=rows)).clip(2, 10) / 2, 3 + 0.9 * x),
        "capped": (np.minimum(x + random.normal(0, 0.5, rows), 1), 0.85 * x - 0.1),
        "growing spread": (mean * random.normal(1, 0.3, rows), mean),
    }[kind]


@pytest.mark.parametrize("level", quick_at([1], [0.8, 0.9]))
@pytest.mark.parametrize(
    "kind",
    quick_at(
        [0, 2, 5],
        ["count", "rare count", "tweedie", "zero-inflated", "half stars", "capped", "growing spread"],
    ),
)
def test_intervals_hold_in_every_tenth_and_in_the_outer_fiftieths(kind, level):
    y, predicted = held_out(kind, 6_000, 0)
    conformal = Conformal.fit(y, predicted, proportional="count" in kind or kind == "tweedie")
    y, predicted = held_out(kind, 50_000, 1)

    low, high = conformal.bounds(predicted, level)

    bands = pd.qcut(predicted, [0, 0.02, *np.arange(1, 10) / 10, 0.98, 1])
    assert pd.Series((low <= y) & (y <= high)).groupby(bands).mean().min() > level - 0.05


def test_the_interval_of_a_count_holds_the_whole_numbers_that_poissons_quantiles_do():
    conformal = Conformal.fit(*held_out("count", 20_000, 0), proportional=True)
    means = np.array([0.2, 0.6, 1.1, 1.7])

    low, high = conformal.bounds(means, 0.9)

    np.testing.assert_array_equal([np.ceil(low), np.floor(high)], poisson.interval(0.9, means))


def test_the_riskiest_policies_may_have_no_claim():
    result = cross_validated(
        policies(1_500), target="claims", features=["age", "region"], exposure="years", model="poisson"
    )
    new = policies(10_000, seed=1)
    scores = result.evidence.model.score(new, interval=0.9)

    inside = new.claims.between(scores.prediction_low, scores.prediction_high)
    assert inside.groupby(pd.qcut(scores.prediction, 10)).mean().min() > 0.9


def test_intervals_hold_for_the_rows_that_weights_stand_for():
    random = np.random.default_rng(0)
    is_volatile = random.random(6_000) < 0.1  # A tenth of the sample stands for half of the population.
    y = random.normal(size=6_000) * np.where(is_volatile, 4, 1)
    weight = np.where(is_volatile, 9.0, 1.0)
    predicted = random.uniform(0, 1e-3, 6_000)

    low, high = Conformal.fit(y, predicted, weight, proportional=False).bounds(predicted, 0.9)

    assert np.average((low <= y) & (y <= high), weights=weight) == pytest.approx(0.9, abs=0.025)


def test_least_squares_with_hc3_errors_does_not_assume_an_even_spread():
    result = cross_validated(claims(3_000, 0), target="y", model="ols", params={"std_errors": "hc3"})
    assert result.to_dict()["intervals"]["by_fifth"] == pytest.approx([0.9] * 5, abs=0.045)


def test_the_bounds_of_19_errors_at_90_percent_are_the_least_and_the_greatest():
    errors = np.random.default_rng(0).normal(size=19)
    conformal = Conformal.fit(errors - 5, np.full(19, -5.0), proportional=False)

    assert np.ravel(conformal.bounds(np.array([2.0]), 0.9)) == pytest.approx(
        [2 + errors.min(), 2 + errors.max()]
    )
    with pytest.raises(foldwise.InputError, match=r"up to 0\.9,"):
        conformal.bounds(np.array([2.0]), 0.95)


def test_the_interval_of_a_prediction_below_0_reaches_down_to_it():
    predicted = np.linspace(-2, 10, 1_000)
    y = np.random.default_rng(0).poisson(np.maximum(predicted, 0.1))

    low, high = Conformal.fit(y, predicted, proportional=False).bounds(predicted, 0.9)

    assert ((low <= predicted) & (predicted <= high)).all()
    assert low[predicted >= 0].min() == 0


def test_the_classical_interval_is_shown_to_miss_where_the_spread_is_uneven():
    reported = cross_validated(claims(3_000, 0), target="y", model="ols").to_dict()["intervals"]
    assert (reported["method"], reported["by_fifth"][0] > 0.98, reported["by_fifth"][-1] < 0.85) == (
        "classical",
        True,
        True,
    )


def test_weighted_least_squares_covers_rows_whose_weight_is_not_known():
    table, new = (claims(3_000, seed).assign(w=lambda t: t.x**-2.0) for seed in (0, 1))
    scores = cross_validated(table, target="y", model="ols", weight="w").evidence.model.score(
        new, interval=0.9
    )
    assert new.y.between(scores.prediction_low, scores.prediction_high).mean() == pytest.approx(0.9, abs=0.02)


def deliveries(n, seed):
    """The 15% that go by sea have five times the spread of the others, and the same mean."""
    random = np.random.default_rng(seed)
    x = random.normal(size=n)
    route = random.choice(["air", "road", "sea"], n, p=[0.4, 0.45, 0.15])
    y = 3 * x + random.normal(size=n) * np.where(route == "sea", 5, 1)
    return pd.DataFrame({"x": x, "route": route, "y": y})


@pytest.fixture(scope="module")
def by_route():
    return cross_validated(deliveries(2_000, 0), target="y", model="ridge", folds=3)


def test_a_level_with_five_times_the_spread_is_covered_like_the_others(by_route):
    new = deliveries(10_000, 1)
    scores = by_route.evidence.model.score(new, interval=0.9)
    inside = new.y.between(scores.prediction_low, scores.prediction_high)
    reported = coverage(by_route.evidence)

    assert inside.groupby(new.route).mean().tolist() == pytest.approx([0.9] * 3, abs=0.035)
    assert inside.groupby(pd.qcut(scores.prediction, 5)).mean().min() > 0.86
    assert reported.mean_width == pytest.approx(2 * 1.645 * (0.85 + 0.15 * 5), rel=0.08)


def test_a_new_level_and_a_new_blank_get_a_width_between_the_known_ones(by_route):
    rows = pd.DataFrame({"x": 0.0, "route": ["air", "rail", None, "sea"]})
    scores = by_route.evidence.model.score(rows, interval=0.9)
    air, rail, blank, sea = scores.prediction_high - scores.prediction_low
    assert air < rail < sea
    assert blank == pytest.approx(rail, rel=0.01)


def test_a_version_stored_without_scales_reports_the_width_of_its_own_intervals(by_route):
    evidence = by_route.evidence
    model = replace(evidence.model, conformal=replace(evidence.model.conformal, scales=()))
    y, predicted, fold = evidence.sample.outcomes.y, evidence.sample.output, evidence.sample.fold
    bounds = [
        Conformal.fit(y[fold != k], predicted[fold != k], proportional=False).bounds(
            predicted[fold == k], 0.9
        )
        for k in np.unique(fold)
    ]
    low, high = np.hstack(bounds)
    assert coverage(replace(evidence, model=model)).mean_width == pytest.approx(np.mean(high - low))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_way_of_scoring_gives_the_same_scaled_interval(tmp_path):
    query = "SELECT x, upper(route) AS mode, y FROM source"
    result = foldwise.evaluate(deliveries(600, 0), target="y", query=query, folds=2)
    rows = pd.DataFrame({"x": 0.0, "route": ["air", "rail", None, "sea"]})
    save_model(result.evidence, tmp_path / "model")

    expected = result.predict(rows, interval=0.9)
    served = mlflow.pyfunc.load_model(tmp_path / "model").predict(rows, {"output": "scores", "interval": 0.9})

    assert expected.prediction_high[3] > 3 * expected.prediction_high[0]
    np.testing.assert_allclose(served.prediction_high, expected.prediction_high)


@pytest.mark.parametrize("kind", ["flag", "blank", "two columns"])
def test_intervals_follow_a_number_that_changes_the_spread(kind):
    def drawn(n, seed):
        random = np.random.default_rng(seed)
        predicted, z, other = random.normal(size=(3, n))
        is_wide = other > 1.3
        spread = np.where(is_wide, 5, 1) * (np.exp(0.6 * z) if kind == "two columns" else 1)
        marker = np.where(is_wide, np.nan, other) if kind == "blank" else 1.0 * ~is_wide
        y = predicted + spread * random.normal(size=n)
        return y, predicted, {"z": z, "marker": marker}, is_wide & (z > 0)

    y, predicted, columns, _ = drawn(4_000, 0)
    conformal = Conformal.fit(y, predicted, proportional=False, columns=columns)
    y, predicted, columns, is_widest = drawn(20_000, 1)
    low, high = conformal.bounds(predicted, 0.9, columns)

    assert ((low <= y) & (y <= high))[is_widest].mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("kind", ["rare count", "tweedie", "growing spread"])
def test_a_feature_that_acts_only_through_the_prediction_scales_nothing(kind):
    y, predicted = held_out(kind, 6_000, 0)
    columns = {"x": np.log(predicted), "code": np.arange(6_000) % 50}
    assert not Conformal.fit(y, predicted, proportional=kind != "growing spread", columns=columns).scales


def test_errors_that_a_group_shares_are_no_evidence_about_its_features():
    random = np.random.default_rng(0)
    group = np.arange(2_000) // 50
    y = random.normal(size=40)[group] + random.normal(0, 0.3, 2_000)
    keys = {"proportional": False, "columns": {"size": random.normal(size=40)[group]}}

    assert Conformal.fit(y, np.zeros(2_000), **keys).scales
    assert not Conformal.fit(y, np.zeros(2_000), **keys, clusters=group).scales


def test_least_squares_is_warned_of_a_level_with_another_spread():
    result = cross_validated(deliveries(1_000, 0), target="y", model="ols", folds=2)
    finding = finding_of(result, "equal_variance")

    assert (finding.status, finding.columns) == ("WARN", ("route",))
    assert finding.value == pytest.approx(5, rel=0.2)
    assert "where route is 'sea'" in finding.message


def test_a_classifier_has_no_interval():
    table = claims(200, 0)
    result = cross_validated(table.assign(y=table.y > 40), target="y", folds=2)
    assert "intervals" not in result.to_dict()
    with pytest.raises(foldwise.InputError, match="regression"):
        result.evidence.model.score(table, interval=0.9)
