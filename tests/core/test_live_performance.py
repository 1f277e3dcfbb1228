"""The alarm and the estimate, on the benchmark's simulated years."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from benchmarks.monitoring.years import DELAYS, World, year
from foldwise.core.families.family import Targets
from foldwise.core.monitoring.promise import Promise


@pytest.mark.parametrize("kind", ["churn", "skewed", "claims"])
def test_a_harmless_shift_of_the_inputs_raises_no_alarm(kind):
    assert {str(look.finding.status) for look in year(World(kind, 3, shift_from=5))} == {"SKIP", "PASS"}


def test_a_changed_effect_is_flagged_within_two_batches_and_retraining_recovers():
    looks = list(year(World("price", 0, rows=200, change_from=30), retrain=True))

    first = next(look.week for look in looks if look.finding.fired)
    assert 0 <= first - (30 + min(DELAYS)) < 2
    assert looks[first].finding.value < 0.2
    assert looks[-1].finding.status == "PASS"
    assert looks[-1].finding.value == pytest.approx(looks[30].finding.value, abs=0.12)


@pytest.fixture(scope="module")
def churn():
    world = World("churn", 1, shift_from=200, change_from=1_000)
    return world, Promise.of(world.train(-1))


def scored(world, promise, week):
    rows = world.week(week)
    return Targets((rows["y"] == "yes").to_numpy(dtype=int)), promise.model.output(rows)


def test_the_band_holds_about_19_in_20_batches(churn):
    low, high = churn[1].band(500)
    scores = np.array([churn[1].metrics(*scored(*churn, week))["accuracy"] for week in range(200)])

    assert 0.9 <= ((low <= scores) & (scores <= high)).mean() < 1


def test_the_estimate_follows_a_shift_that_the_promise_misses(churn):
    promise, weeks = churn[1], [scored(*churn, week) for week in range(210, 230)]
    actual = np.mean([promise.metrics(*week)["accuracy"] for week in weeks])
    estimated = np.mean([promise.estimate(output)["accuracy"] for _, output in weeks])

    assert abs(estimated - actual) < 0.02 < 0.05 < abs(promise.scores["accuracy"] - actual)


def test_recalibration_is_a_logistic_regression_on_the_log_odds(churn):
    promise = churn[1]
    odds = np.log(promise.output[:, 1:] / promise.output[:, :1])
    expected = LogisticRegression(C=np.inf).fit(odds, promise.targets.y).predict_proba(odds)

    np.testing.assert_allclose(promise.calibrated(promise.output), expected, atol=1e-3)
