"""Compares two histories of a forecast by their length, their number of series and their level."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foldwise.core.evidence.backtest import mean_sizes
from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence, backtest_of
from foldwise.core.forecasting.history import OTHER_UNIT
from foldwise.core.forecasting.panel import Panel
from foldwise.core.forecasting.periods import Calendar
from foldwise.core.monitoring.drift.staleness import SHORTEST_MONTH, WELL_BEFORE
from foldwise.core.monitoring.drift.thresholds import BROKEN_ROWS, FEWER_ROWS
from foldwise.core.monitoring.units.factors import is_within
from foldwise.core.wording import amount

REVISED = 1.25  # The past counts as revised if its total has changed by this factor.


@dataclass(frozen=True)
class HistorySize:
    """The extent of a table's history, and the magnitude of its values."""

    calendar: Calendar
    n_values: int
    n_series: int
    last: int  # The number of the latest period with a value.
    sizes: np.ndarray  # The mean absolute value over the series, in each of the periods up to `last`.

    @classmethod
    def of_training(cls, evidence: Evidence) -> "HistorySize":
        backtest = backtest_of(evidence)
        return cls(
            backtest.inputs.calendar,
            evidence.data.rows_used,
            backtest.n_series,
            backtest.last,
            backtest.sizes,
        )

    @classmethod
    def of_panel(cls, panel: Panel) -> "HistorySize":
        n_values = int(np.count_nonzero(~np.isnan(panel.y)))
        last = panel.first + int(panel.ends.max())
        return cls(panel.inputs.calendar, n_values, len(panel.keys), last, mean_sizes(panel))


def count_changes(old: HistorySize, new: HistorySize, same_query: bool) -> Iterator[Change]:
    """Yield a Change if the number of values, or of series, has fallen markedly."""
    for noun, before, now in (("rows", old.n_values, new.n_values), ("series", old.n_series, new.n_series)):
        if now < FEWER_ROWS * before:
            broken = now < BROKEN_ROWS * before and same_query
            yield Change(None, f"the number of {noun} fell from {before:,} to {now:,}", broken)


def size_changes(old: HistorySize, new: HistorySize, target: str, same_query: bool) -> Iterator[Change]:
    """Yield a Change if the series end earlier, their past was revised, or their latest period leaps."""
    old_end = old.calendar.moments(np.array([old.last]))
    added = new.last - round(new.calendar.positions(old_end)[0])
    if added < 0:
        text = (
            f"the series end at {new.calendar.label(new.last)}, and ended at {old.calendar.label(old.last)}"
        )
        time_lost = old_end[0] - new.calendar.moments(np.array([new.last]))[0]
        days_lost = time_lost / np.timedelta64(1, "D") if old_end.dtype.kind == "M" else 0
        is_stale = -added > WELL_BEFORE * len(old.sizes) or days_lost >= SHORTEST_MONTH
        yield Change(None, text, broken=is_stale and -added > 1)
    n_lost = max(-added, 0)
    n_fresh = max(added, 0)
    past_before = old.sizes[: max(len(old.sizes) - n_lost, 0)]
    past_now, fresh = np.split(new.sizes, [max(len(new.sizes) - n_fresh, 0)])
    n_shared = min(len(past_now), len(past_before))
    if n_shared:
        with np.errstate(all="ignore"):
            ratio = np.nansum(past_now[-n_shared:]) / np.nansum(past_before[-n_shared:])
        if np.isfinite(ratio) and not is_within(ratio, REVISED):
            text = f"{target} is now {amount(ratio)} times what it was in the same periods"
            yield Change(target, text, broken=same_query and not is_within(ratio, OTHER_UNIT))
        yield from _level_jump(past_now[~np.isnan(past_now)], fresh[~np.isnan(fresh)], target)


def _level_jump(usual: np.ndarray, fresh: np.ndarray, target: str) -> Iterator[Change]:
    """Yield a Change if the last of the `fresh` sizes lies far outside the range of the `usual` ones.

    Any size that the series have had, in any season, counts as usual.
    """
    if np.count_nonzero(usual) <= len(usual) / 2:
        return  # Where most periods are empty, the size of the others says little.
    if not usual.all():
        # Closed periods are passed over.
        usual = usual[usual > 0]
        fresh = fresh[fresh > 0]
    low = usual.min()
    high = usual.max()
    if len(fresh) and not low / OTHER_UNIT < fresh[-1] < high * OTHER_UNIT:
        usual_range = f"{amount(low)} to {amount(high)}"
        text = f"{target} is {amount(fresh[-1])} in the latest period, and used to be {usual_range}"
        yield Change(target, text, broken=True)
