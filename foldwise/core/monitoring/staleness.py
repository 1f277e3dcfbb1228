"""Finds a table that ends well before the champion's did."""

import numpy as np
import pandas as pd

from foldwise.core.data.features import as_dates, as_numbers, spelling
from foldwise.core.data.placeholder_dates import real_times
from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.table import Table, test_rows_of

# The share of the champion's rows that lie after the candidate's end. Fewer may be an unfinished period.
WELL_BEFORE = 0.05
# So many of the latest rows are passed over, or one mistyped year would hide where the table ends.
MOST_STRAY_ROWS = 5
SIGNIFICANCE = 1e-4


def staleness(old: Evidence, new: Evidence, new_table: Table | None = None) -> Change | None:
    """Return a Change if the candidate lacks the newest part of the champion's table.

    Rows of `new_table` that another `test` has set apart are not lacking.
    """
    declared = new.experiment.time or old.experiment.time
    name = declared or _newest_date_column(old)
    if name is None or not _is_comparable(name, old, new):
        return None
    before = _sorted_times(old.sample.frame[name])
    now = _sorted_times(new.sample.frame[name])
    if not (len(before) and len(now)):
        return None
    end = _end(now)
    if new_table and old.experiment.test != new.experiment.test:
        end = _end(np.sort(np.concatenate([now, *_test_times(new_table, name)])))
    later = int(np.sum((before > end) & (before <= _end(before))))
    if later <= WELL_BEFORE * len(before):
        return None

    is_broken = True
    if not declared:
        # Any date, such as a birthday, is a sample from a range, and may end earlier by chance.
        if (len(before) / (len(before) + len(now))) ** later > SIGNIFICANCE:
            return None
        # A filter on another column, such as long-standing customers only, also moves such a date.
        query = new.experiment.query
        is_broken = query == old.experiment.query or name.casefold() in (query or "").casefold()
    is_date = new.data.profile.by_name[name].kind == "date"
    text = (
        f"{name} ends at {_written(end, is_date)}, and ended at {_written(_end(before), is_date)}, so this "
        f"table lacks the newest {later / len(before):.0%} of the champion's rows"
    )
    return Change(name, text, is_broken)


def _test_times(table: Table, name: str) -> list[np.ndarray]:
    """Return the column's times in each batch of the table's test rows."""
    test = test_rows_of(table)
    column = test.profile.by_name.get(name) if test else None
    if test is None or column is None or column.kind != table.profile.by_name[name].kind:
        return []
    return [_sorted_times(batch[name]) for batch in test.batches([name])]


def _newest_date_column(evidence: Evidence) -> str | None:
    """Return the column of dates that reaches furthest, which best shows when the table was exported."""
    frame = evidence.sample.frame
    dates = [name for name in frame if frame[name].dtype.kind == "M" and len(real_times(frame[name]))]
    return max(dates, key=lambda name: _end(_sorted_times(frame[name])), default=None)


def _is_comparable(name: str, old: Evidence, new: Evidence) -> bool:
    before = old.data.profile.by_name.get(name)
    now = new.data.profile.by_name.get(name)
    return bool(before and now and (before.kind, before.made_from) == (now.kind, now.made_from))


def _sorted_times(column: pd.Series) -> np.ndarray:
    """Return dates as days, numbers as they are, and periods such as 2026-Q3 as text, in order.

    Blanks and placeholder dates are left out.
    """
    column = real_times(column)
    return np.sort(as_numbers(column) if column.dtype.kind in "fM" else column.to_numpy(dtype=str))


def _end(times: np.ndarray) -> float | str:
    """Return the latest of these sorted times, passing over a few that may be mistyped."""
    strays = min(MOST_STRAY_ROWS, len(times) // 100)
    end: float | str = times[-1 - strays].item()
    return end


def _written(time: float | str, is_date: bool) -> str:
    return as_dates(np.array([time]))[0] if is_date else spelling(time)
