"""Finds a table that ends before the champion's did, in time or in the order of its rows."""

import numpy as np
import pandas as pd
from scipy.special import nbdtrc

from foldwise.core.data.features import as_dates, as_numbers, spelling
from foldwise.core.data.placeholder_dates import real_times
from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.versions.matching import row_hashes, shared_columns
from foldwise.core.table import Table, test_rows_of

# The share of the champion's rows that lie after the candidate's end. Fewer may be an unfinished period.
WELL_BEFORE = 0.05
# So many of the latest rows are passed over, or one mistyped year would hide where the table ends.
MOST_STRAY_ROWS = 5
SIGNIFICANCE = 1e-4
# Under the same settings a smaller loss counts too. It is a broken export from this share, over a month.
LEAST_BROKEN_SHARE = 0.01
SHORTEST_MONTH = 28
A_FEW_ROWS = 10  # So many may just have been deleted.
NEARLY_ALL = 0.9
LAST_ROWS_COMPARED = 30


def staleness(old: Evidence, new: Evidence, new_table: Table | None = None) -> Change | None:
    """Return a Change if the candidate lacks the newest part of the champion's table.

    Rows of `new_table` that another `test` has set apart are not lacking.
    """
    return _earlier_end(old, new, new_table) or _lost_last_rows(old, new)


def _earlier_end(old: Evidence, new: Evidence, new_table: Table | None) -> Change | None:
    """Return a Change if the candidate's times end before the champion's did."""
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
    is_date = new.data.profile.by_name[name].kind == "date"
    is_broken = True
    if later <= WELL_BEFORE * len(before):
        if not _has_lost_its_latest_times(before, now, old, new):
            return None
        is_a_month = is_date and float(_end(before)) - float(end) >= SHORTEST_MONTH
        # A date that is not the `time`, such as a contract's end, may really end earlier in other rows.
        dates_the_export = bool(declared) or _are_the_same_rows(old, new)
        is_broken = is_a_month and dates_the_export and later >= LEAST_BROKEN_SHARE * len(before)
    elif not declared:
        # Any date, such as a birthday, is a sample from a range, and may end earlier by chance.
        if (len(before) / (len(before) + len(now))) ** later > SIGNIFICANCE:
            return None
        # A filter on another column, such as long-standing customers only, also moves such a date.
        query = new.experiment.query
        is_broken = query == old.experiment.query or name.casefold() in (query or "").casefold()
    share = later / len(before)
    lost = f"{share:.0%}" if share >= LEAST_BROKEN_SHARE else f"{share:.2%}"
    text = (
        f"{name} ends at {_as_text(end, is_date)}, and ended at {_as_text(_end(before), is_date)}, so this "
        f"table lacks the newest {lost} of the champion's rows"
    )
    return Change(name, text, is_broken)


def _has_lost_its_latest_times(before: np.ndarray, now: np.ndarray, old: Evidence, new: Evidence) -> bool:
    """Return whether the sorted times `now` end early, by more than one step, a few rows and chance."""
    end = _end(now)
    later_before = before[before > end]
    later_now = now[now > end]
    # A single time may be an unfinished period, or a date that stood for "unknown".
    lost_times = len(np.unique(later_before)) - len(np.unique(later_now))
    lost_rows = len(later_before) - len(later_now)
    if lost_times < 2 or lost_rows <= A_FEW_ROWS or not _selects_the_same_rows(old, new):
        return False
    if _are_the_same_rows(old, new):
        # Rows whose time was corrected are still there, among the earlier times.
        corrected = np.sum((now >= before[0]) & (now <= end)) - np.sum(before <= end)
        return bool(lost_rows - corrected > A_FEW_ROWS)

    # Of two samples of one range, the count in one beyond the other's k-th latest is negative binomial.
    density = min(len(now) / len(before), _sampled_share(new) / _sampled_share(old))
    chance = nbdtrc(len(later_before) - 1, _n_strays(now) + 1, density / (1 + density))
    return bool(chance < SIGNIFICANCE)


def _lost_last_rows(old: Evidence, new: Evidence) -> Change | None:
    """Return a Change if the candidate is the champion's table without a run of its last rows."""
    n_before = old.data.profile.n_rows
    n_now = new.data.profile.n_rows
    if n_before - n_now <= A_FEW_ROWS or not _selects_the_same_rows(old, new):
        return None
    # Rows deleted anywhere else would have moved the last rows to other places.
    places = new.sample.frame.index.intersection(old.sample.frame.index)[-LAST_ROWS_COMPARED:]
    # A row number is the same at each place, whatever the row.
    names = [name for name in shared_columns(old, new) if not new.data.profile.by_name[name].counter]
    if not names:
        return None
    before = row_hashes(old.sample.frame.loc[places, names])
    now = row_hashes(new.sample.frame.loc[places, names])
    if len(np.unique(now)) < A_FEW_ROWS or np.mean(before == now) < NEARLY_ALL:
        return None
    return Change(
        None, f"it ends at the champion's row {n_now:,}, and lacks the last {n_before - n_now:,} rows"
    )


def _selects_the_same_rows(old: Evidence, new: Evidence) -> bool:
    return not old.experiment.differing(new.experiment, ("definition", "test", "target", "missing", "time"))


def _are_the_same_rows(old: Evidence, new: Evidence) -> bool:
    """Return whether nearly all rows of each table are in the other too, unchanged."""
    if old.is_sampled or new.is_sampled:
        return False
    names = shared_columns(old, new)
    before = row_hashes(old.sample.frame[names])
    now = row_hashes(new.sample.frame[names])
    return bool(np.isin(now, before).sum() >= NEARLY_ALL * max(len(before), len(now)))


def _sampled_share(evidence: Evidence) -> float:
    return len(evidence.sample.frame) / evidence.data.rows_used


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
    end: float | str = times[-1 - _n_strays(times)].item()
    return end


def _n_strays(times: np.ndarray) -> int:
    return min(MOST_STRAY_ROWS, len(times) // 100)


def _as_text(time: float | str, is_date: bool) -> str:
    return as_dates(np.array([time]))[0] if is_date else spelling(time)
