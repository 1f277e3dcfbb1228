"""The methods that `auto` blends in."""

import numpy as np
import pytest
from statsmodels.tsa.exponential_smoothing.ets import ETSModel

from foldwise.core.forecasting.smoothing import HoltWinters, holt_winters, theta


def test_the_recursion_is_that_of_statsmodels():
    y = np.random.default_rng(0).normal(size=40).cumsum() + np.tile([3, -1, 0, -2], 10)
    alpha, beta, gamma, damping = 0.4, 0.1, 0.2, 0.9
    start = {"initial_level": 1.0, "initial_trend": 0.5, "initial_seasonal": np.zeros(4)}
    peer = ETSModel(
        y,
        trend="add",
        damped_trend=True,
        seasonal="add",
        seasonal_periods=4,
        initialization_method="known",
        **start,
    ).smooth([alpha, beta, gamma, damping])

    model = HoltWinters(*np.reshape([alpha, beta, gamma, damping], (4, 1, 1)))
    level = np.array([[1.0]])
    late_start = np.r_[np.full(8, np.nan), y][None]
    squares = model.run(late_start, level, np.array([[0.5]]), np.zeros((4, 1, 1)), power=2)

    assert squares[0, 0] == pytest.approx(peer.sse)
    assert level[0, 0] == pytest.approx(peer.level[-1])


def test_holt_winters_carries_on_a_line_with_a_season():
    y = 10 + 0.5 * np.arange(56) + np.tile([3, -1, 0, -2], 14)
    np.testing.assert_allclose(holt_winters(y[None, :48], season=4, horizon=8)[0], y[48:])


def test_theta_carries_on_half_the_slope_in_the_targets_own_units():
    logs = np.log(10 + 2.0 * np.arange(48))[None]
    np.testing.assert_allclose(
        np.exp(theta(logs, np.array([[True]]), season=1, horizon=3))[0], [105, 106, 107], rtol=1e-4
    )
