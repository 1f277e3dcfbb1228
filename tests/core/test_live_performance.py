"""The alarm and the estimate, on the benchmark's simulated years."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import foldwise
from benchmarks.monitoring.years import DELAYS, World, year
from foldwise.core.families.family import Targets
from foldwise.core.monitoring.excess import Excess
from foldwise.core.monitoring.live.incomplete_outcomes import LiveOutcomes
from foldwise.core.monitoring.live.performance import judge_batches, live_performance
from foldwise.core.monitoring.live.review import Batch, Review, review
from foldwise.core.monitoring.reference import ReferencePerformance
from tests.core.outcome_worlds import customers, draw, finding, reviewed, trained
from tests.sweeps import slow


@pytest.mark.parametrize("kind", [slow("churn"), "skewed", slow("claims")])
def test_a_harmless_shift_of_the_inputs_raises_no_alarm(kind):
    assert {str(look.finding.status) for look in year(World(kind, 3, shift_from=5))} == {"SKIP", "PASS"}


@pytest.mark.slow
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
    return world, ReferencePerformance.of(world.train(-1))


def scored(world, reference, week):
    rows = world.week(week)
    return Targets((rows["y"] == "yes").to_numpy(dtype=int)), reference.model.output(rows)


@pytest.mark.slow
def test_the_band_holds_about_19_in_20_batches(churn):
    low, high = churn[1].band(500)
    scores = np.array([churn[1].metrics(*scored(*churn, week))["accuracy"] for week in range(200)])

    assert 0.9 <= ((low <= scores) & (scores <= high)).mean() < 1


def test_the_estimate_follows_a_shift_that_cross_validation_misses(churn):
    reference, weeks = churn[1], [scored(*churn, week) for week in range(210, 230)]
    actual = np.mean([reference.metrics(*week)["accuracy"] for week in weeks])
    estimated = np.mean([reference.estimate(output)["accuracy"] for _, output in weeks])

    assert abs(estimated - actual) < 0.02 < 0.05 < abs(reference.scores["accuracy"] - actual)


def test_recalibration_is_a_logistic_regression_on_the_log_odds(churn):
    reference = churn[1]
    odds = np.log(reference.output[:, 1:] / reference.output[:, :1])
    expected = LogisticRegression(C=np.inf).fit(odds, reference.targets.y).predict_proba(odds)

    np.testing.assert_allclose(reference.calibrated(reference.output), expected, atol=1e-3)


@pytest.mark.parametrize("n_series", [slow(1), 6])
def test_a_forecast_is_judged_on_a_few_outcomes(n_series):
    random = np.random.default_rng(0)
    weeks = pd.date_range("2030-01-07", periods=120, freq="7D")
    history = pd.DataFrame(
        {"shop": np.repeat(list("abcdef"[:n_series]), len(weeks)), "week": np.tile(weeks, n_series)}
    )
    history["units"] = random.normal(1_000, 40, len(history))
    result = foldwise.evaluate(history, target="units", time="week", series="shop", horizon=1, model="ridge")
    reference = ReferencePerformance.of(result.evidence)
    forecast = result.forecast()["prediction"].to_numpy()

    def status(actual):
        outcomes = LiveOutcomes.final(Targets(actual), forecast, known=np.ones(n_series, dtype=bool))
        batch = Batch("week", datetime(2033, 1, 3, tzinfo=UTC), 1, n_series)
        return live_performance(judge_batches([review(batch, reference, outcomes, tolerance=0.1)]), 1).status

    usual = reference.scores["mae"]
    assert [status(forecast + times * usual) for times in (1, -3, 20, -20)] == [
        "PASS",
        "SKIP",
        "FAIL",
        "FAIL",
    ]
    assert "FAIL" not in {status(random.normal(1_000, 40, n_series)) for _ in range(200)}


@pytest.mark.parametrize(("days_apart", "has_fallen"), [(7, False), (90, True)])
def test_batches_are_pooled_only_if_their_windows_do_not_overlap(days_apart, has_fallen):
    # Each batch's loss is 2.5 standard errors too high, so four independent ones are 5 too high.
    excess = Excess(500, np.array([2.5, 0, 0]), np.ones(3), np.zeros(3), np.ones(3))
    start = datetime(2025, 1, 1, tzinfo=UTC)
    times = [start + timedelta(days=days_apart * k) for k in range(4)]
    batches = [Batch("", start, 1, 500, as_of=time, closes_at=time + timedelta(days=90)) for time in times]
    alone = Review(batches[0], matched=500, tolerance=0.1, excess=excess, least_excess=excess)

    judged = judge_batches([replace(alone, batch=batch) for batch in batches])

    assert bool(judged[-1].fall) == has_fallen


def test_another_versions_later_batch_does_not_hide_the_champions_fall():
    random = np.random.default_rng(1)
    reference = trained("spend")[1]
    rows = customers(random, 300)
    fallen = reviewed(reference, rows, draw("spend", random, rows, effect=-1.2))
    sound = reviewed(reference, rows, draw("spend", random, rows))

    def of_version_2(first):
        return replace(first, batch=replace(first.batch, version=2))

    assert finding(fallen, of_version_2(sound)).status == "FAIL"
    assert finding(fallen, of_version_2(fallen)).status == "FAIL"
    assert finding(sound, of_version_2(fallen)).status == "WARN"
    assert finding(of_version_2(fallen), sound).status == "PASS"
