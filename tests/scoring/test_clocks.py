"""The exported SQL reads a time of day by the same clock as `predict`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import foldwise
from tests.scoring.engines import ENGINES, assert_same_scores, exported
from tests.scoring.tables import fitted

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

NEW_YORK = "America/New_York"
COMPUTING = "SELECT *, hour(called) AS utc_hour FROM source"


def calls(zone):
    """Return calls across a change of the clocks, with a wait that follows their local hour."""
    moments = pd.date_range("2024-03-01", periods=300, freq="97min", tz=zone)
    wait = np.sin(moments.hour / 24 * 2 * np.pi) + np.random.default_rng(0).normal(0, 0.05, 300)
    return pd.DataFrame({"id": range(300), "called": [each.isoformat() for each in moments], "wait": wait})


@cache
def trained_in(*zones, query=None):
    frame = pd.concat(map(calls, zones)).assign(id=lambda rows: range(len(rows)))
    result = fitted(frame, target="wait", id="id", model="additive", folds=2, query=query)
    assert any(effect.names == ("called: time of day",) for effect in result.evidence.model.predictor.effects)
    return result


@pytest.fixture
def score(dialect, request, tmp_path):
    run = ENGINES.get(dialect) or request.getfixturevalue(dialect)
    return lambda result, frame: run(exported(result, tmp_path, dialect), frame, "Asia/Tokyo").sort_values(
        "id"
    )


@pytest.mark.parametrize("zone", [None, "UTC", "-03:30", NEW_YORK])
def test_a_time_is_read_on_the_same_clock_however_it_is_written(zone, dialect, score):
    result = trained_in(zone)
    written = pd.concat([calls(each)[::9] for each in (None, NEW_YORK, "+05:45")], ignore_index=True)
    written = written.assign(id=written.index, called=written.called.mask(written.index == 3))
    in_utc = calls("UTC")[::9]

    assert_same_scores(score(result, written), result.predict(written))
    if dialect == "sqlite" and zone == NEW_YORK:
        with pytest.raises(Exception, match="cannot move a time from UTC"):
            score(result, in_utc)
        return
    assert_same_scores(score(result, in_utc), result.predict(in_utc))
    typed = in_utc.assign(called=pd.to_datetime(in_utc.called))
    if dialect != "sqlite":
        assert_same_scores(score(result, typed), result.predict(in_utc))


def test_a_model_of_several_zones_stops_at_times_that_have_lost_their_offsets(dialect, score):
    result = trained_in(NEW_YORK, "+05:45")
    with_utc = trained_in(NEW_YORK, "UTC")
    in_utc = calls("UTC")[::9]
    mixed = pd.concat([in_utc, calls(NEW_YORK)[1::9], calls(None)[2::9]]).sort_values("id")
    typed = in_utc.assign(called=pd.to_datetime(in_utc.called))

    assert_same_scores(score(result, mixed), result.predict(mixed))
    assert_same_scores(score(result, calls(None)), result.predict(calls(None)))
    assert_same_scores(score(with_utc, in_utc), with_utc.predict(in_utc))
    with pytest.raises(Exception, match="needs the local clock"):
        score(result, in_utc)
    if dialect != "sqlite":
        with pytest.raises(Exception, match="needs the local clock"):
            score(with_utc, typed)


@pytest.mark.parametrize("zone", [None, "-03:30"])
def test_a_query_that_computes_with_a_time_keeps_trainings_clock_or_stops(zone, score):
    result = trained_in(zone, query=COMPUTING)

    assert_same_scores(score(result, calls(zone)), result.predict(calls(zone)))
    with pytest.raises(Exception, match="as in training"):
        score(result, calls("+05:45"))


def test_a_query_that_would_lose_the_clocks_of_several_zones_is_refused(tmp_path):
    with pytest.raises(foldwise.InputError, match="local clock of 'called'"):
        exported(trained_in(NEW_YORK, "+05:45", query=COMPUTING), tmp_path)


def test_the_comment_names_the_zone_that_is_assumed(tmp_path):
    assert f"without a zone is taken to be in {NEW_YORK}" in exported(trained_in(NEW_YORK), tmp_path)
