"""Date parts follow the clock that a time was written in. Python's own datetimes are the second route."""

import warnings
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from foldwise.core.checks.searches.sample_table import SampleTable
from foldwise.core.data.clocks import offset_column
from foldwise.core.data.features import local_days
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.reading.snapshots import open_snapshot, write_snapshot
from foldwise.reading.sources import open_table
from foldwise.saved_model import pipeline_of
from tests.scoring.tables import fitted

NEW_YORK = "America/New_York"
# The first three are one instant, so only the row can tell their clocks apart.
MIXED = [
    "2024-01-15T09:00:00-05:00",
    "2024-01-15T23:00:00+09:00",
    "2024-01-15T14:00:00Z",
    "2024-07-15T09:00:00-04:00",
    "2024-07-16T00:30:00+05:30",
]


def hours_in(table, name="at"):
    frame = pd.concat(table.batches([name, offset_column(name)]))
    return (np.round(local_days(frame, name, None) % 1 * 24, 3) % 24).tolist()


def opened(frame, **keys):
    return open_table(Experiment(name="t", source="frame", target="y", **keys), frame)


def mixed():
    return pd.DataFrame({"at": MIXED, "y": np.arange(5.0)})


@pytest.mark.parametrize(
    ("cells", "hours", "zone"),
    [
        (MIXED, [9, 23, 14, 9, 0.5], None),
        (["2024-01-15 09:00 EST", "2024-07-15 09:00 EDT"], [9, 9], NEW_YORK),
        (["15/01/2024 09:00 Europe/Paris", "07/06/2024 22:00 Europe/Paris"], [9, 22], "Europe/Paris"),
        (["2024-01-15T09:00+05:30", "2024-07-15 10:00"], [9, 10], "+05:30"),
        (["2024-01-15T09:00Z", "2024-07-15T10:00+00:00"], [9, 10], "UTC"),
        (pd.to_datetime(["2024-01-15 09:00", "2024-07-15 09:00"]).tz_localize(NEW_YORK), [9, 9], NEW_YORK),
        ([datetime(2024, 1, 1, 9, tzinfo=ZoneInfo(z)) for z in (NEW_YORK, "Asia/Tokyo")], [9, 9], None),
    ],
)
def test_a_snapshot_keeps_each_rows_written_clock(cells, hours, zone, tmp_path):
    with opened(pd.DataFrame({"at": cells, "y": 1.0})) as table:
        assert hours_in(table) == hours
        write_snapshot(table, tmp_path / "snapshot.duckdb")
    with open_snapshot(tmp_path / "snapshot.duckdb") as snapshot:
        assert hours_in(snapshot) == hours
        assert snapshot.profile.by_name["at"].zone == zone


def test_each_parquet_file_has_its_own_zone(tmp_path):
    for name, zone in (("a", NEW_YORK), ("b", "Asia/Tokyo")):
        at = pd.to_datetime(["2024-01-15 09:00", None, "2024-07-15 10:00"]).tz_localize(zone)
        pd.DataFrame({"at": at, "y": 1.0}).to_parquet(tmp_path / f"{name}.parquet")
    with open_table(Experiment(name="t", source=str(tmp_path / "*.parquet"), target="y")) as table:
        np.testing.assert_array_equal(hours_in(table), [9, np.nan, 10] * 2)


def test_the_values_and_the_fingerprint_are_those_of_utc():
    in_utc = mixed().assign(at=pd.to_datetime(MIXED, utc=True).tz_localize(None))
    with opened(mixed()) as written, opened(in_utc) as moved:
        assert written.profile.fingerprint == moved.profile.fingerprint
        assert written.profile.content_key != moved.profile.content_key == moved.profile.fingerprint


@pytest.mark.parametrize(
    ("query", "name", "hours"),
    [
        ('SELECT * FROM source WHERE hour("at") = 14 ORDER BY y DESC', "at", [14, 23, 9]),
        ('SELECT s."at" AS seen, y FROM (SELECT "at", y FROM source) s WHERE y < 2', "seen", [9, 23]),
        ('SELECT * RENAME ("at" AS seen) FROM source WHERE y < 2', "seen", [9, 23]),
        ('SELECT "at", y FROM source GROUP BY "at", y ORDER BY y', "at", [9, 23, 14, 9, 0.5]),
    ],
)
def test_a_query_sees_utc_and_passes_the_clock_on(query, name, hours):
    with opened(mixed(), query=query) as table:
        assert hours_in(table, name) == hours


def test_a_query_that_merges_zones_says_that_their_clocks_are_lost():
    with opened(mixed(), query='SELECT "at", sum(y) AS y FROM source GROUP BY 1 ORDER BY 1') as table:
        assert hours_in(table) == [14, 13, 19]
        assert any(note.warning and "local clocks are lost" in note.message for note in table.profile.notes)


def rush_hours(zones, n=600):
    """Return rows whose target is 10 from 8:00 to 9:59 by their own clock, with the times as text."""
    random = np.random.default_rng(0)
    moments = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(random.choice(8_000, n, False), "h")
    times = [moment.tz_convert(random.choice(zones).item()) for moment in moments]
    y = [10.0 * (time.hour in (8, 9)) for time in times] + random.normal(0, 0.1, n)
    return pd.DataFrame({"at": [time.isoformat() for time in times], "y": y})


def trained_in(*zones, **keys):
    return fitted(rush_hours(zones), target="y", model="additive", folds=2, **keys)


def scored(result, cells):
    """Return the predictions and the warnings about zones, which the saved pipeline must give too."""
    rows = pd.DataFrame({"AT": cells})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        predictions = result.predict(rows)["prediction"].to_numpy()
        np.testing.assert_allclose(pipeline_of(result.evidence).predict(rows), predictions)
    said = [str(each.message) for each in caught if "has times" in str(each.message)]
    assert said[: len(said) // 2] == said[len(said) // 2 :]
    return predictions, " ".join(said)


@pytest.fixture(scope="module")
def new_york():
    return trained_in(NEW_YORK, query="SELECT * FROM source WHERE y > -5")


@pytest.mark.parametrize(
    ("cells", "warning"),
    [
        (["2024-01-15T08:00-05:00", "2024-07-15T09:00-04:00", "2024-07-15T10:00-04:00"], ""),
        (["2024-01-15T13:00Z", "2024-07-15T13:00Z", "2024-07-15T14:00Z"], "clock of America/New_York"),
        (["2024-01-15T08:00", "2024-07-15T09:00", "2024-07-15T10:00"], "without a zone"),
        (["2024-01-15T08:00-06:00", "2024-07-15T09:00-05:00", "2024-07-15T10:00-05:00"], "as written"),
        (
            pd.to_datetime(["2024-01-15 08:00", "2024-07-15 09:00", "2024-07-15 10:00"]).tz_localize(
                NEW_YORK
            ),
            "",
        ),
    ],
)
def test_a_scored_time_is_read_by_the_local_clock(new_york, cells, warning):
    predictions, said = scored(new_york, cells)
    np.testing.assert_allclose(predictions, [10, 10, 0], atol=0.5)
    assert warning in said
    assert bool(said) == bool(warning)


def test_a_model_of_utc_reads_every_zone_in_utc():
    predictions, said = scored(trained_in("UTC"), ["2024-01-15T03:00-05:00", "2024-01-15T08:00-05:00"])
    np.testing.assert_allclose(predictions, [10, 0], atol=0.5)
    assert "read in UTC" in said


def test_a_model_of_several_zones_learns_their_clocks_and_refuses_utc():
    result = trained_in(NEW_YORK, "Asia/Tokyo", time="at")
    predictions, said = scored(result, ["2024-01-15T08:00+09:00", "2024-01-14T18:00-05:00"])
    np.testing.assert_allclose(predictions, [10, 0], atol=0.5)
    assert not said
    with pytest.raises(InputError, match="local clocks of several zones"):
        result.predict(pd.DataFrame({"at": ["2024-01-15T08:00Z"]}))

    evidence = result.evidence
    some = evidence.sample.frame[["at", "y"]][::-3]
    expected = [int(cell[11:13]) for cell in rush_hours([NEW_YORK, "Asia/Tokyo"])["at"][some.index]]
    assert hours_in(SampleTable.of(evidence, some)) == expected


def test_rows_like_trainings_show_no_drift_in_their_hours():
    frame = rush_hours([NEW_YORK], n=1_500)
    frame = frame[frame["at"].str[11:13].between("06", "12")]
    result = fitted(frame, target="y", model="additive", folds=2)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        result.predict(frame)
