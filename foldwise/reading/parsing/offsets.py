"""Records the offsets from UTC that a column's times were written with, and infers their time zone."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from xxhash import xxh3_64

from foldwise.core.data.clocks import UTC, offset_columns, offset_text, offsets_in
from foldwise.core.table import Column, Profile, Table
from foldwise.reading.spool import Chunk, in_runs

RUN_LENGTH = 2**16
# There is one region for each widely used rule of summer time, so that offsets alone can show their zone.
SUMMER_TIME_REGIONS = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "America/Anchorage"),
    *("America/Halifax", "America/St_Johns", "America/Santiago", "Europe/London", "Europe/Berlin"),
    *("Europe/Athens", "Asia/Jerusalem", "Africa/Cairo", "Australia/Sydney", "Australia/Adelaide"),
    "Pacific/Auckland",
)


def with_offsets(
    column: Column, moments: Sequence[Chunk], offsets: Sequence[Chunk], named_zones: Collection[str]
) -> Column:
    """Return the column with what its rows' offsets show. `named_zones` are those that the source names."""
    found: set[int] = set()
    unzoned = 0
    digest = xxh3_64()
    for times, minutes in _runs(moments, offsets):
        is_zoned = ~np.isnan(minutes)
        found.update(np.unique(np.rint(minutes[is_zoned])).astype(int).tolist())
        unzoned += int(np.count_nonzero(~is_zoned & ~np.isnat(times)))
        digest.update(np.where(is_zoned, minutes, np.inf).tobytes())
    if not found:
        return column
    matching = (zone for zone in _candidate_zones(found, named_zones) if _zone_fits(zone, moments, offsets))
    return replace(
        column,
        offsets=tuple(sorted(found)),
        zone=next(matching, None),
        unzoned=unzoned,
        offsets_digest=digest.hexdigest(),
    )


def _runs(moments: Sequence[Chunk], offsets: Sequence[Chunk]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the times and their offsets in minutes, as pairs of arrays of at most RUN_LENGTH rows."""
    for times, minutes in zip(in_runs(moments, RUN_LENGTH), in_runs(offsets, RUN_LENGTH), strict=True):
        yield times.to_numpy(zero_copy_only=False), minutes.to_numpy()


def _candidate_zones(offsets: set[int], named_zones: Collection[str]) -> list[str]:
    """Return the zones that might give these offsets, with the likeliest first."""
    regions = sorted(zone for zone in named_zones if "/" in zone and not zone.startswith("Etc/"))
    if len(offsets) > 1:
        return [*regions, *SUMMER_TIME_REGIONS]
    (minutes,) = offsets
    return [*regions, offset_text(minutes) if minutes else UTC]


def _zone_fits(zone: str, moments: Sequence[Chunk], offsets: Sequence[Chunk]) -> bool:
    """Return whether every time that has an offset has the one that this zone gives it."""
    for times, minutes in _runs(moments, offsets):
        is_zoned = ~np.isnan(minutes)
        if not np.array_equal(offsets_in(zone, times[is_zoned]), minutes[is_zoned]):
            return False
    return True


@dataclass(frozen=True)
class OffsetsAsColumns:
    """A table whose offsets are columns of numbers in its profile, so that SQL can hold them."""

    table: Table
    others: tuple[Column, ...] = ()  # The table's own columns that come before them.

    @property
    def profile(self) -> Profile:
        offsets = [Column(name, "numeric", 0, 0) for name in offset_columns(self.table.profile.columns)]
        return replace(self.table.profile, columns=(*self.others, *offsets))

    def batches(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        return self.table.batches(columns)
