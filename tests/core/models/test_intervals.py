"""Prediction intervals of the regressions that have no classical one."""

import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.core.models.intervals import Conformal


def claims(n, seed):
    """Skewed errors that grow with the mean."""
    random = np.random.default_rng(seed)
    x = random.uniform(1, 10, n)
    return pd.DataFrame({"x": x, "z": random.normal(size=n), "y": x * random.gamma(2, 5, n)})


@pytest.mark.parametrize("model", ["ridge", "huber", "gamma"])
def test_new_rows_are_covered_in_every_fifth_and_the_reported_coverage_says_so(model):
    result, new = foldwise.evaluate(claims(3_000, 0), target="y", model=model), claims(20_000, 1)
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


def test_the_bounds_of_19_errors_at_90_percent_are_the_least_and_the_greatest():
    errors = np.random.default_rng(0).normal(size=19)
    conformal = Conformal.fit(errors - 5, np.full(19, -5.0), proportional=False)

    assert np.ravel(conformal.bounds(np.array([2.0]), 0.9)) == pytest.approx(
        [2 + errors.min(), 2 + errors.max()]
    )
    with pytest.raises(foldwise.InputError, match=r"up to 0\.9,"):
        conformal.bounds(np.array([2.0]), 0.95)


def test_the_classical_interval_is_shown_to_miss_where_the_spread_is_uneven():
    reported = foldwise.evaluate(claims(3_000, 0), target="y", model="ols").to_dict()["intervals"]
    assert (reported["method"], reported["by_fifth"][0] > 0.98, reported["by_fifth"][-1] < 0.85) == (
        "classical",
        True,
        True,
    )


def test_weighted_least_squares_covers_rows_whose_weight_is_not_known():
    table, new = (claims(3_000, seed).assign(w=lambda t: t.x**-2.0) for seed in (0, 1))
    scores = foldwise.evaluate(table, target="y", model="ols", weight="w").evidence.model.score(
        new, interval=0.9
    )
    assert new.y.between(scores.prediction_low, scores.prediction_high).mean() == pytest.approx(0.9, abs=0.02)


def test_a_classifier_has_no_interval():
    table = claims(200, 0)
    result = foldwise.evaluate(table.assign(y=table.y > 40), target="y")
    assert "intervals" not in result.to_dict()
    with pytest.raises(foldwise.InputError, match="regression"):
        result.evidence.model.score(table, interval=0.9)
