"""Finds the rows that a log holds more than once, as it does where two exports overlap.

Real logs have some identical lines, such as an item that was scanned twice. Those lie scattered among the
others. Copies come in a run, in which every row is there the same number of times.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError
from foldwise.core.span import day_text
from foldwise.core.table import SOURCE, Table
from foldwise.reading.events.columns import taken_rows
from foldwise.reading.spool import Spool

if TYPE_CHECKING:  # DuckDB is slow to import, and a log without a query does not need it.
    from foldwise.reading.querying import Queried

MOST_ROWS = 300_000  # A larger log is judged on a sample of its visits.
CHANCE_OF_A_RUN = 1e-12  # That a run of a given length starts at a given visit.
SHORTEST_RUN = 20
LONGEST_RUN = 100  # A run this long is no chance, even where nearly every row repeats.
MOST_CHANCE_REPEATS = 0.75
FEWEST_DAYS = 100  # In a shorter log, or one without times, 1% of the rows stand for a day's.


@dataclass(frozen=True)
class Copies:
    """What the runs of copies in a log amount to."""

    share: float  # Of the log's rows, those that are surplus.
    days: tuple[int, int] | None  # The first and the last that have some, if the log has times.


def refuse_copies(
    table: Table, key: str | None, time: str | None, queried: "Queried | None", spool: Spool
) -> None:
    """Raise if a log holds runs of copies that reach its rows. `table` is the result of any query.

    A query may remove its source's copies, or hide them in totals, or make its own with a join.
    """
    copies = _copies_in(table, key, time) if key else None
    if not copies and (queried or not key):
        source = queried.source if queried else table
        copies = _copies_in(source, key, time)
        if copies and queried and not _depends_on_copies(queried, spool):
            return
    if copies:
        stretch = f" from {day_text(copies.days[0])} to {day_text(copies.days[1])}" if copies.days else ""
        raise InputError(
            f"{table.profile.origin}: whole runs of its rows{stretch} are there more than once, identical in "
            f"every column. The copies are {copies.share:.1%} of the rows, and would inflate counts and "
            "totals. Check for files or exports that overlap, and for a join that repeats rows. To remove "
            "the copies, start the `query` from SELECT DISTINCT * FROM source. If they are separate events, "
            "add a column that tells them apart, such as a line number."
        )


def suspect_run(table: Table, key: str, time: str) -> int:
    """Return how many visits in a row would be no chance if each had a multiple of 2 or 3 rows.

    The exported SQL reads too few columns to compare rows, so it looks for such a run. It is 0 if the table's
    own visits come in such runs.
    """
    rows = _hashed_rows(table, key, time, [key, time])
    sizes = rows.groupby(["time", "visit"]).size().to_numpy()
    is_multiple = (sizes % 2 == 0) | (sizes % 3 == 0)
    if not len(sizes) or is_multiple.mean() > MOST_CHANCE_REPEATS:
        return 0
    longest = _run_lengths(is_multiple)[is_multiple].max(initial=0)
    length = int(_unlikely_length(is_multiple.mean()))
    return length if longest < length else 0


def _copies_in(table: Table, key: str | None, time: str | None) -> Copies | None:
    """Return the table's runs of copies, if they hold at least an average day's rows."""
    columns = table.profile.by_name
    if any(column.distinct == table.profile.n_rows for column in columns.values()):
        return None
    key = next(iter(matching_names(key or "", columns)), None)
    dates = [
        name for name in (*matching_names(time or "", columns), *columns) if columns[name].kind == "date"
    ]
    time = dates[0] if dates and time else None
    rows = _hashed_rows(table, key, time, list(columns))
    if not rows.row.duplicated().any():
        return None
    days = rows.time.to_numpy().astype("datetime64[D]")
    has_exact_times = (days != rows.time).mean() > 0.5
    if not (key or has_exact_times):
        rows["visit"] = rows.row
    rows["copies"] = rows.groupby("row").row.transform("size")
    rows["is_odd"] = rows.copies % 2
    visits = rows.groupby("visit", sort=False).agg(
        time=("time", "first"),
        copies=("copies", "min"),
        is_odd=("is_odd", "max"),
        rows=("row", "size"),
        subject=("subject", "first"),
    )
    # Rows that say little, such as a name and a date, may all be there twice by design.
    has_detail = any(columns[name].distinct > MOST_LEVELS for name in columns if name not in (key, time))
    if (visits.copies > 1).mean() > MOST_CHANCE_REPEATS and not (has_exact_times or has_detail):
        return None

    # Where rows also repeat by nature, a doubled stretch shows only in that all their numbers are even.
    doubled = 2 - visits.is_odd
    is_copy = _is_in_a_run(visits.copies, visits) | _is_in_a_run(doubled, visits)
    copied = visits[is_copy]
    share = (copied.rows * (1 - 1 / copied.copies)).sum() / len(rows)
    n_days = max(len(np.unique(days)), FEWEST_DAYS)
    if share * n_days < 1:
        return None
    first, last = copied.time.agg(["min", "max"]).to_numpy().astype("datetime64[D]").astype(int).tolist()
    return Copies(share, (first, last) if time else None)


def _is_in_a_run(copies: pd.Series, visits: pd.DataFrame) -> pd.Series:
    """Return a mask of the visits in an unlikely run that all have the same number of copies, above 1."""
    needed = _unlikely_length(copies.map(copies.value_counts(normalize=True)))
    # A repeated stretch of time is a run by time.
    by_time = visits.time.sort_index().sort_values(kind="stable").index
    lengths = pd.Series(_run_lengths(copies.loc[by_time].to_numpy()), by_time).loc[copies.index]
    # A repeated file is a run in the order of the rows. So is one route that is flown twice every day, in a
    # log that is sorted by route, which is why each subject counts once.
    n_subjects = visits.subject.groupby((copies != copies.shift()).cumsum()).transform("nunique")
    return ((lengths >= needed) | (n_subjects >= needed)) & (copies > 1)


def _hashed_rows(table: Table, key: str | None, time: str | None, names: list[str]) -> pd.DataFrame:
    """Return each sampled row's `time`, its `visit`, its `subject`, and a hash of `names` as `row`.

    A visit is one key at one time, such as an order with its lines. It is sampled whole or not at all. The
    subject is the key, or else all the cells but the time.
    """
    step = math.ceil(table.profile.n_rows / MOST_ROWS)
    visit_names = [name for name in (key, time) if name]
    subject_names = [key] if key else [name for name in names if name != time] or names
    parts = []
    for batch in table.batches(names):
        batch = batch.dropna(subset=visit_names)
        visits = _hashes(batch[visit_names or names])
        is_sampled = (_hashes(batch) if step > 1 and not key else visits) % step == 0
        sample = batch[is_sampled]
        times = sample[time].to_numpy() if time else np.zeros(len(sample), "datetime64[us]")
        hashes = {
            "visit": visits[is_sampled],
            "subject": _hashes(sample[subject_names]),
            "row": _hashes(sample),
        }
        parts.append(pd.DataFrame({"time": times} | hashes))
    return pd.concat(parts, ignore_index=True)


def _hashes(rows: pd.DataFrame) -> np.ndarray:
    return pd.util.hash_pandas_object(rows, index=False).to_numpy()


def _run_lengths(values: np.ndarray) -> np.ndarray:
    """Return for each value the length of the run of equal values that it is in."""
    run = np.r_[0, np.cumsum(values[1:] != values[:-1])]
    return np.bincount(run)[run]


def _unlikely_length(share: pd.Series | float) -> np.ndarray:
    """Return the length from which a run is no chance, if this share of the visits could be in it."""
    length = np.log(CHANCE_OF_A_RUN) / np.log(np.clip(share, CHANCE_OF_A_RUN, 0.99))
    return np.ceil(length).clip(SHORTEST_RUN, LONGEST_RUN)


def _depends_on_copies(queried: "Queried", spool: Spool) -> bool:
    """Return whether the query gives other rows or totals once its source has each row only once."""
    source = queried.source
    hashes = np.concatenate([_hashes(batch) for batch in source.batches(list(source.profile.by_name))])
    first_rows = np.sort(np.unique(hashes, return_index=True)[1])
    without = queried.result_with(SOURCE, taken_rows(source, first_rows, spool), spool).profile
    result = queried.result.profile
    means = [column.mean or 0 for column in result.columns]
    means_without = [column.mean or 0 for column in without.columns]
    return result.n_rows != without.n_rows or not np.allclose(means, means_without, rtol=1e-9, atol=0)
