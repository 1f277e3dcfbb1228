"""The local clock of a time, by which its time of day, weekday and time of year are read.

A table holds its times in UTC. Beside each column that was written with zones it holds each row's offset,
under the name that `offset_column` gives. A time is read by the clock that it was written in, but for two
cases in which that is not the clock that the model learned from:

- Training was all in UTC. Then every time with a zone is read in UTC.
- Training was in one other zone, and the time is in UTC. Exports and JSON encoders move times there, so it
  is moved back to training's zone.

A time without a zone is taken to be on the local clock already.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.core.table import Column

UTC = "UTC"
MINUTES_PER_DAY = 1_440
# Reading turns every tab in a header into a space, so none of the user's columns ends in this.
OFFSET_SUFFIX = "\toffset"


def offset_column(name: str) -> str:
    """Return the name of a column's offsets: minutes ahead of UTC, with NaN for a time without a zone."""
    return name + OFFSET_SUFFIX


def offset_columns(columns: Iterable[Column]) -> list[str]:
    """Return the names of the offsets that a table holds for these columns of its profile."""
    return [offset_column(column.name) for column in columns if column.offsets]


def has_several_zones(column: Column) -> bool:
    """Return whether the column's times have offsets that no one zone explains."""
    return bool(column.offsets) and not column.zone


def is_offset_column(name: str) -> bool:
    return name.endswith(OFFSET_SUFFIX)


def offset_text(minutes: int) -> str:
    """Return an offset as ISO 8601 writes it, such as +05:30."""
    hours, rest = divmod(abs(minutes), 60)
    return f"{'-' if minutes < 0 else '+'}{hours:02}:{rest:02}"


def offsets_in(zone: str, moments: np.ndarray) -> np.ndarray:
    """Return the minutes by which the zone is ahead of UTC at each datetime64 in UTC, with NaN for NaT."""
    moments = moments.astype("datetime64[us]")
    clocks = pc.local_timestamp(pa.array(moments, from_pandas=True).cast(pa.timestamp("us", zone)))
    return (clocks.to_numpy(zero_copy_only=False) - moments) / np.timedelta64(1, "m")


def clock_offsets(moments: np.ndarray, written: np.ndarray, trained_zone: str | None) -> np.ndarray:
    """Return the minutes to add to each time in UTC, to get the clock that the model reads."""
    if trained_zone == UTC:
        return np.zeros(len(moments))
    offsets = np.nan_to_num(written)
    is_utc = written == 0
    if trained_zone and is_utc.any():
        offsets[is_utc] = offsets_in(trained_zone, moments[is_utc])
    return offsets
