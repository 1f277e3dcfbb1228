"""Reads time zones given by name, such as EDT or Europe/Paris, and chooses between local time and UTC."""

from collections.abc import Collection, Sequence
from functools import cache
from zoneinfo import available_timezones

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.reading.arrays import DATE, among
from foldwise.reading.spool import Chunk

# Each zone is this many hours ahead of UTC.
OFFSETS = {
    "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7,
    "akst": -9, "akdt": -8, "hst": -10, "ast": -4, "adt": -3, "nst": -3.5, "ndt": -2.5, "brt": -3,
    "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2, "eet": 2, "eest": 3,
    "msk": 3, "wat": 1, "cat": 2, "sast": 2, "eat": 3, "pkt": 5, "ist": 5.5, "sgt": 8, "hkt": 8,
    "jst": 9, "kst": 9, "awst": 8, "acst": 9.5, "acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12,
    "nzdt": 13, "utc": 0, "gmt": 0,
}  # fmt: skip
# Each of these names has a second meaning. It is the likelier one if all of a column's other zones lie
# within these hours ahead of UTC.
OTHER_MEANINGS = {"cst": ("China", (5, 13)), "ist": ("Ireland", (0, 0)), "ast": ("Arabia", (2, 5.5))}
REGIONS = {"et": "us/eastern", "ct": "us/central", "mt": "us/mountain", "pt": "us/pacific"}
TICKS_IN_A_DAY = 86_400 * 10**6
ZONE_NAME = r"[a-z]{1,4}t|msk|mes?z|utc|[a-z]+/[a-z_/-]+"


@cache
def _regions() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def region_named(name: str) -> str | None:
    """Return the region of the tz database that a zone's name in lower case stands for, if any."""
    return _regions().get(REGIONS.get(name, name)) if name in REGIONS or "/" in name else None


def to_utc(clock: np.ndarray, zones: pa.Array) -> np.ndarray:
    """Convert each time in `clock` from its zone to UTC, in place, and return the array.

    Both arguments have one entry for each cell. A time with no zone, or an unknown one, stays as it is.
    """
    for name in zones.drop_null().unique().to_pylist():
        in_zone = among(zones, [name])
        region = region_named(name)
        if region:
            local = pa.array(clock[in_zone], DATE, from_pandas=True)
            moments = pc.assume_timezone(local, region, ambiguous="earliest", nonexistent="latest")
            clock[in_zone] = moments.cast(DATE).to_numpy(zero_copy_only=False)
        else:
            clock[in_zone] -= np.timedelta64(round(60 * OFFSETS.get(name, 0)), "m")
    return clock


def is_known(zones: pa.Array) -> np.ndarray:
    """Return which of these cells name a zone whose offset is known."""
    names = zones.drop_null().unique().to_pylist()
    return among(zones, [name for name in names if name in OFFSETS or region_named(name)])


def on_local_clock(utc: pa.Array, offsets: pa.Array) -> pa.Array:
    """Return these times as they were written, given their offsets in minutes, with NaN for none."""
    shifts = np.rint(np.nan_to_num(offsets.to_numpy()) * 60).astype("timedelta64[s]")
    return pa.array(utc.to_numpy(zero_copy_only=False) + shifts, DATE, from_pandas=True)


def is_regular_in_utc(utc: Sequence[Chunk], local: Sequence[Chunk]) -> bool:
    """Return whether the times are regular in UTC but not locally, as midnight UTC is in Paris.

    They are if UTC gives at most half as many different times of day as the local clock does.
    """

    def count_times_of_day(chunks: Sequence[Chunk]) -> int:
        ticks = (chunk().drop_null().to_numpy().view(np.int64) for chunk in chunks)
        return len(np.unique(np.concatenate([np.unique(each % TICKS_IN_A_DAY) for each in ticks])))

    return 0 < 2 * count_times_of_day(utc) <= count_times_of_day(local)


def unplaceable_zone(names: Collection[str], offsets: Collection[int]) -> str | None:
    """Return why the times of a column cannot be put on one clock, worded to follow its name, or None.

    `names` are the zones that it names, and `offsets` the minutes ahead of UTC of all its known zones.
    In a column with a single zone, a wrong offset moves every time alike, and is no error.
    """
    remedy = "Write each zone as an offset, such as +08:00, or as a region, such as Asia/Shanghai."
    hours = {minutes / 60 for minutes in offsets}
    unknown = sorted(name for name in names if name not in OFFSETS and not region_named(name))
    if unknown and len(unknown) + len(hours) > 1:
        return (
            f"has times in the unknown zone {unknown[0].upper()} beside times in another zone, "
            f"so they cannot be compared. {remedy}"
        )
    for name, (place, fitting_hours) in OTHER_MEANINGS.items():
        other_hours = hours - {OFFSETS[name]}
        # Indian times often stand beside UTC, but Ireland's winter time is called GMT.
        if name not in names or not other_hours or (name == "ist" and "gmt" not in names):
            continue
        if fitting_hours[0] <= min(other_hours) and max(other_hours) <= fitting_hours[1]:
            return (
                f"has times in {name.upper()}, which is usually UTC{OFFSETS[name]:+g}. Its other zones "
                f"suggest the {name.upper()} of {place}, so the times cannot be compared. {remedy}"
            )
    return None


def zone_remarks(names: Collection[str]) -> dict[str, bool]:
    """Return what to say about a column with these zones, each mapped to whether it is a warning."""
    remarks = {}
    for name in sorted(names):
        if name in OFFSETS:
            # A summer time beside it shows which zone is meant.
            doubtful = name in OTHER_MEANINGS and name.replace("st", "dt") not in names
            remark = f"has times in {name.upper()}, taken as UTC{OFFSETS[name]:+g} and moved to UTC."
            if doubtful:
                remark += " Other zones have that name too. If it is one of those, write its offset instead."
            remarks[remark] = doubtful
        elif region := region_named(name):
            remarks[f"has times in {region}, which are moved to UTC."] = False
        else:
            remarks[f"has times in the unknown zone {name.upper()}, which are left as written."] = True
    return remarks
