"""Prediction intervals of the regressions that have no classical one."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

import foldwise
from foldwise.core.models.intervals import Conformal
from tests.sweeps import quick_at
from tests.tables import cross_validated, policies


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


def test_a_classifier_has_no_interval():
    table = claims(200, 0)
    result = cross_validated(table.assign(y=table.y > 40), target="y", folds=2)
    assert "intervals" not in result.to_dict()
    with pytest.raises(foldwise.InputError, match="regression"):
        result.evidence.model.score(table, interval=0.9)
