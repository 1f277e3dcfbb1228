"""A forecast reads times by their own clock. Any other study moves them to UTC."""

import pandas as pd
import pyarrow as pa
import pytest

from foldwise.core.experiment import Experiment
from foldwise.reading.sources import open_table

DAYS = pd.date_range("2024-03-25", periods=14)  # Europe's clocks change on the 31st.
IN_BERLIN = DAYS.tz_localize("Europe/Berlin")


def read_times(source, **keys):
    frame = source if isinstance(source, pd.DataFrame) else None
    keys = {"name": "t", "source": "frame" if frame is not None else str(source), "time": "t"} | keys
    with open_table(Experiment.parse(keys), frame) as table:
        return list(pd.concat(table.batches(["t"]))["t"])


@pytest.mark.parametrize(
    "times",
    [
        IN_BERLIN,
        DAYS.tz_localize("-03:30"),
        pd.Series(IN_BERLIN.to_pydatetime(), dtype=object),
        pd.Series(IN_BERLIN, dtype=pd.ArrowDtype(pa.timestamp("us", "Europe/Berlin"))),
        IN_BERLIN.strftime("%Y-%m-%dT%H:%M:%S%z"),
        IN_BERLIN.strftime("%Y-%m-%d %H:%M %Z"),
        DAYS.strftime("%Y-%m-%d %H:%M Asia/Tokyo"),
    ],
)
def test_a_forecast_keeps_the_clock_that_times_were_written_in(times):
    table = pd.DataFrame({"t": times, "y": range(14)})
    assert read_times(table, horizon=1) == list(DAYS)
    assert read_times(table) != list(DAYS)


def test_the_zone_of_parquet_files_reaches_the_query(tmp_path):
    table = pd.DataFrame({"at": IN_BERLIN, "y": range(14)})
    table[:7].to_parquet(tmp_path / "a.parquet")
    table[7:].to_parquet(tmp_path / "b.parquet")
    query = """SELECT date_trunc('day', "at") AS t, y FROM source"""
    assert read_times(tmp_path, horizon=1, query=query) == list(DAYS)


def test_times_that_keep_step_with_utc_stay_in_utc():
    table = pd.DataFrame({"t": DAYS.tz_localize("UTC").tz_convert("Europe/Berlin"), "y": range(14)})
    assert read_times(table, horizon=1) == list(DAYS)
