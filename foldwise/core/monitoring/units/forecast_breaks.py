"""Finds a forecast's column whose unit changes part of the way through a history and its plans.

In another unit, a series' values lie far from its others, with none in between, and follow each other in
time. A promotion comes and goes, and a 0 is the same in any unit. Spending and traffic can leap as far as a
unit takes them, so a leap is only beyond doubt in a price, or if its factor is one between units.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.forecasting.panel import Panel
from foldwise.core.forecasting.unfinished import SEVERAL_SERIES
from foldwise.core.monitoring.units.column_names import PRICE_NAMES, SPENDING_NAMES, TEMPERATURE_NAMES
from foldwise.core.monitoring.units.conversions import TEMPERATURES
from foldwise.core.monitoring.units.factors import BEYOND_GROWTH, LEAST_FACTOR, rescaling_clause
from foldwise.core.monitoring.units.forecast_level_shift import common_level_shift

FEWEST_USUAL_VALUES = 6
LASTING = 3  # Fewer values than this in a row may be mistyped, or be one campaign.
LEAST_GAP = 1.4  # The factor between the nearest values of the two units.
# That gap in standard deviations of the usual logarithms, for a run that lasts and for one that does not.
LASTING_GAP_DEVIATIONS = 2
BRIEF_GAP_DEVIATIONS = 5
IN_ONE_RUN = 2 / 3  # With a smaller share of the far values in one run, they are a pattern that recurs.
# A steady column, such as a price, is seldom 0, and its logarithms have at most this standard deviation.
STEADY_DEVIATION = 0.25
STEADY_NONZERO_SHARE = 0.9
DOUBTFUL_FACTOR = 2.1  # From this factor on, a jump is worth a warning.
LATEST_SHARE = 0.2  # The share of a first table's periods in which a small jump of the target is looked for.
UNIT_FACTORS = (60, *(10**power for power in range(1, 10)))
LEAST_TOLERANCE = 0.05  # How far a factor's logarithm may miss a unit's, besides the column's own deviation.
BEYOND_A_CAMPAIGN = 1000  # Spending can really leap by any smaller factor.
TEMPERATURE_STEPS = 3  # A change of scale is this many times the column's larger steps.


@dataclass(frozen=True)
class UnitBreak:
    """A stretch of periods in which a column seems to be in another unit."""

    change: Change  # It is `broken` where no promotion or growth could explain it.
    first: int  # The position in the panel at which the stretch begins.
    period: int  # The position at which the unit last changed.
    is_widespread: bool  # Most of the series have it.
    is_leap: bool = True  # It is as large and as lasting as a change of unit, whatever its factor.

    def beginning(self, panel: Panel) -> tuple[str, str]:
        """Return its column and the label of its first period, by which it is known in a later table."""
        return str(self.change.column), panel.inputs.calendar.label(panel.first + self.first)


@dataclass(frozen=True)
class _Run:
    """One series' consecutive values that lie far from its others. Periods are positions in the panel."""

    series: int
    last_usual: int  # The period of the nonzero value before the run.
    first: int
    last: int
    back: int | None  # The period in which the usual values resume, if they do.
    factor: float
    deviation: float  # That of the logarithms of the series' other values.
    is_leap: bool  # As in `UnitBreak`.
    counts_alone: bool  # Whether it is a leap even if no other series has it.

    @property
    def n_periods(self) -> int:
        return self.last + 1 - self.first

    @property
    def size(self) -> float:
        """The factor or its inverse, whichever is above 1."""
        return max(self.factor, 1 / self.factor)


def unit_breaks(panel: Panel) -> Iterator[UnitBreak]:
    """Yield the changes of unit in the panel's numeric known and lagged columns, and in single series."""
    numbers = [name for name, levels in panel.inputs.known.items() if levels is None]
    for name in (*numbers, *panel.inputs.lagged):
        if TEMPERATURE_NAMES.search(name):
            yield from _temperature_breaks(panel, name)
        yield from _factor_breaks(panel, name)
    yield from _leaps_of_single_series(panel)


def unit_breaks_of_first_table(panel: Panel) -> tuple[Change, ...]:
    """Return the changes of unit that need no earlier table to show them.

    That of a known column is `broken` only if most series have it. A small jump of the target is looked for
    in the latest periods alone, since a forecast follows an older one.
    """
    changes = [
        replace(each.change, broken=each.is_widespread and each.change.broken)
        for each in unit_breaks(panel)
        if each.is_leap and each.change.column in panel.inputs.known
    ]
    end = int(panel.ends.max())
    jump = common_level_shift(panel, end - int(LATEST_SHARE * end), DOUBTFUL_FACTOR)
    leap = _leap_of_the_target(panel)
    single_leaps = sorted(
        (each.change for each in _leaps_of_single_series(panel)), key=lambda each: not each.broken
    )
    changes += single_leaps[:1]
    if leap:
        changes.append(leap)
    elif jump and jump.broken:
        changes.append(replace(jump, broken=False))
    return tuple(changes)


def _leap_of_the_target(panel: Panel) -> Change | None:
    """Return a Change if most series leap to `BEYOND_GROWTH` times their size, or fall as far, and it lasts.

    It is `broken` if the factor is one between units and they stay there. After a closure they come back.
    """
    target = str(panel.experiment.target)
    runs, n_judged = _far_runs(panel, target, panel.y)
    leaps = [run for run in runs if run.size >= BEYOND_GROWTH and run.n_periods >= LASTING]
    together = _begun_together(leaps, panel.y.shape[1])
    if 2 * len(together) <= n_judged:
        return None
    stays = all(run.back is None for run in together)
    return _as_break(panel, target, together, is_leap=stays, is_widespread=True).change


def _leaps_of_single_series(panel: Panel) -> Iterator[UnitBreak]:
    """Yield each steady series whose latest values are `BEYOND_GROWTH` times larger or smaller than before.

    No forecast follows such a rise, even a real one. But a product that is sold off falls as far, so a fall
    is `broken` only if it settles at a factor between units.
    """
    target = str(panel.experiment.target)
    sizes = np.abs(panel.y)
    latest = sizes[np.arange(len(sizes)), panel.ends]
    # A leap parts the latest value from nearly all the earlier ones, and so from the first nonzero one.
    earliest = sizes[np.arange(len(sizes)), (sizes > 0).argmax(axis=1)]
    ratios = latest / np.where(earliest > 0, earliest, np.nan)
    is_suspect = (ratios >= LEAST_FACTOR) | (ratios <= 1 / LEAST_FACTOR)
    runs, _ = _far_runs(panel, target, np.where(is_suspect[:, None], panel.y, np.nan))
    leaps = [run for run in runs if run.size >= BEYOND_GROWTH and run.back is None and _is_steady(panel, run)]
    if 2 * len(leaps) > len(sizes):
        return  # Other tests judge what most series do.
    for run in leaps:
        found = _as_break(panel, target, [run], is_leap=_has_settled(panel, run), is_widespread=False)
        yield replace(found, change=replace(found.change, broken=found.change.broken or run.factor > 1))


def _has_settled(panel: Panel, run: _Run) -> bool:
    """Return whether the target is steady within the run too, for long enough to tell."""
    sizes = np.abs(panel.y[run.series, run.first : run.last + 1])
    logs = np.log(sizes[sizes > 0])
    return bool(len(logs) >= LASTING and logs.std() <= STEADY_DEVIATION)


def _is_steady(panel: Panel, run: _Run) -> bool:
    """Return whether the run ends its series, whose target was seldom 0 and varied little before it."""
    earlier = panel.y[run.series, : run.first]
    earlier = earlier[~np.isnan(earlier)]
    is_seldom_zero = int(np.count_nonzero(earlier)) >= STEADY_NONZERO_SHARE * len(earlier)
    return run.last == panel.ends[run.series] and run.deviation <= STEADY_DEVIATION and is_seldom_zero


def break_beginnings(panel: Panel) -> tuple[tuple[str, str], ...]:
    """Return `UnitBreak.beginning` for each break that would be refused."""
    return tuple(dict.fromkeys(each.beginning(panel) for each in unit_breaks(panel) if each.change.broken))


def _factor_breaks(panel: Panel, name: str) -> Iterator[UnitBreak]:
    """Yield the break that most series share, if any, and each that one series shows beyond doubt."""
    runs, n_judged = _far_runs(panel, name, panel.columns[name])
    together = _begun_together(runs, panel.y.shape[1])
    if 2 * len(together) > n_judged:
        is_leap = 2 * sum(run.is_leap for run in together) > len(together)
        if name in panel.inputs.lagged and sum(run.n_periods for run in together) < LASTING:
            is_leap = False  # Nobody plans a lagged column, so one wild value may be real.
        yield _as_break(panel, name, together, is_leap=is_leap, is_widespread=True)
        if is_leap:
            runs = list(set(runs) - set(together))
    for run in sorted(runs, key=lambda run: run.series):
        if run.counts_alone:
            yield _as_break(panel, name, [run], is_leap=True, is_widespread=False)


def _far_runs(panel: Panel, name: str, values: np.ndarray) -> tuple[list[_Run], int]:
    """Return the series' runs that may be in another unit, and how many series have enough values to tell.

    `values` has shape (n_series, n_periods).
    """
    sizes = np.abs(values)
    # Before a launch, or while nothing sells, a price is often a placeholder.
    logs = np.log(np.where((sizes > 0) & (panel.y != 0), sizes, np.nan))
    is_judged = np.count_nonzero(~np.isnan(logs), axis=1) > FEWEST_USUAL_VALUES
    has_gap = (np.diff(np.sort(logs, axis=1)) >= np.log(LEAST_GAP)).any(axis=1)
    suspects = np.flatnonzero(is_judged & has_gap).tolist()
    found = (_far_run(panel, name, series, values[series], logs[series]) for series in suspects)
    return [run for run in found if run], int(is_judged.sum())


def _far_run(panel: Panel, name: str, series: int, values: np.ndarray, logs: np.ndarray) -> _Run | None:
    """Return the series' run of values that may be in another unit. Both arrays have shape (n_periods,)."""
    periods = np.flatnonzero(~np.isnan(logs))
    logs = logs[periods]
    gap, is_far = _split_at_widest_gap(logs)
    run = _longest_run(is_far)
    deviation = logs[~is_far].std()
    is_lasting = len(run) >= LASTING
    least_gap = deviation * (LASTING_GAP_DEVIATIONS if is_lasting else BRIEF_GAP_DEVIATIONS)
    if run[0] < FEWEST_USUAL_VALUES or len(run) <= IN_ONE_RUN * is_far.sum() or gap < least_gap:
        return None

    factor = float(np.exp(logs[run].mean() - logs[~is_far].mean()))
    size = max(factor, 1 / factor)
    first, last = periods[run[[0, -1]]].tolist()
    has_value = ~np.isnan(values)
    goes_on = not has_value[last + 1 :].any()
    is_current = last >= panel.ends[series]
    if size < BEYOND_GROWTH:
        n_nonzero = np.count_nonzero(values[has_value])
        is_steady = deviation <= STEADY_DEVIATION and n_nonzero >= STEADY_NONZERO_SHARE * has_value.sum()
        if not (is_steady and goes_on and size >= DOUBTFUL_FACTOR):
            return None
        is_leap = is_lasting and factor >= LEAST_FACTOR
    elif factor < 1 and name in panel.inputs.known:
        # A giveaway may be priced at a cent, but not for long.
        is_leap = is_lasting or (goes_on and len(run) >= panel.horizon)
    else:
        is_leap = is_lasting or is_current
    if size >= BEYOND_GROWTH and not is_leap:
        return None

    back = int(periods[run[-1] + 1]) if run[-1] + 1 < len(periods) else None
    is_planned = last > panel.ends[series]
    is_beyond_doubt = factor >= BEYOND_GROWTH or (size >= BEYOND_GROWTH and is_lasting and goes_on)
    counts_alone = is_beyond_doubt and (is_lasting or is_planned) and name in panel.inputs.known
    last_usual = int(periods[run[0] - 1])
    return _Run(series, last_usual, first, last, back, factor, deviation, is_leap, counts_alone)


def _longest_run(flags: np.ndarray) -> np.ndarray:
    """Return the positions of the longest run of true flags. Of equally long runs it is the latest."""
    positions = np.flatnonzero(flags)
    runs = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
    return max(reversed(runs), key=len)


def _split_at_widest_gap(logs: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the widest gap between the sorted values, and a mask of those across it from the earliest."""
    ordered = np.sort(logs)
    gaps = np.diff(ordered)
    # A gap counts for more with more values beyond it, so that one mistyped value hides no run.
    n_beyond = np.minimum(np.arange(1, len(logs)), np.arange(len(logs) - 1, 0, -1))
    weights = np.minimum(n_beyond, LASTING) * (gaps >= np.log(LEAST_GAP))
    widest = int((gaps * weights).argmax())
    is_high = logs > ordered[widest]
    starts_high = is_high[:FEWEST_USUAL_VALUES].mean() > 0.5
    return float(gaps[widest]), is_high != starts_high


def _begun_together(runs: list[_Run], n_periods: int) -> list[_Run]:
    """Return the most runs that can have begun in one period."""
    counts = np.zeros(n_periods)
    for run in runs:
        counts[run.last_usual + 1 : run.first + 1] += 1
    period = counts.argmax()
    return [run for run in runs if run.last_usual < period <= run.first]


def _as_break(panel: Panel, name: str, runs: list[_Run], *, is_leap: bool, is_widespread: bool) -> UnitBreak:
    """Return the break that these runs make together."""
    first = min(run.first for run in runs)
    last = max(run.last for run in runs)
    factor = float(np.median([run.factor for run in runs]))
    deviation = float(np.median([run.deviation for run in runs]))
    is_unit = is_leap and (_is_unit_factor(name, factor, deviation) or _share_a_unit_factor(runs))
    where = _stretch(panel, first, last)
    if not is_widespread:
        where += f" of {panel.name(runs[0].series)}"
    cause = "as in a change of unit" if is_unit else "which may be a change of unit"
    period = min(run.back or run.first for run in runs)
    change = Change(name, f"{name} {rescaling_clause(factor)} {where}, {cause}", is_unit)
    return UnitBreak(change, first, period, is_widespread, is_leap)


def _is_unit_factor(name: str, factor: float, deviation: float) -> bool:
    """Return whether a unit explains a leap by this factor better than a real change in such a column."""
    if PRICE_NAMES.search(name):
        return True  # A currency may have any factor.
    least = BEYOND_A_CAMPAIGN if SPENDING_NAMES.search(name) else 0
    unit_logs = np.log([each for each in UNIT_FACTORS if each >= least])
    return bool(np.abs(abs(np.log(factor)) - unit_logs).min() <= LEAST_TOLERANCE + deviation)


def _share_a_unit_factor(runs: list[_Run]) -> bool:
    """Return whether several series leap by one factor between units and, unlike a campaign, stay there."""
    if len(runs) < SEVERAL_SERIES or any(run.back for run in runs) or runs[0].size < BEYOND_GROWTH:
        return False
    logs = np.log([run.size for run in runs])
    noise = np.sqrt(np.mean([run.deviation**2 / run.n_periods for run in runs]))
    is_alike = logs.std() <= LEAST_TOLERANCE + 2 * noise
    miss = np.abs(logs.mean() - np.log(UNIT_FACTORS)).min()
    return bool(is_alike and miss <= LEAST_TOLERANCE + 2 * noise / np.sqrt(len(runs)))


def _temperature_breaks(panel: Panel, name: str) -> Iterator[UnitBreak]:
    """Yield each step that is far larger than the weather's, and that a change of scale explains."""
    degrees = pd.DataFrame(panel.columns[name]).median().dropna()
    if len(degrees) <= FEWEST_USUAL_VALUES:
        return
    before = degrees.to_numpy()[:-1]
    after = degrees.to_numpy()[1:]
    steps = np.abs(after - before)
    is_leap = steps > TEMPERATURE_STEPS * np.quantile(steps, 0.9)
    for known in TEMPERATURES:
        misses = [after - known.apply(before), before - known.apply(after)]
        errors = np.abs(misses).min(axis=0)
        periods = degrees.index[1:][is_leap & (errors < steps / TEMPERATURE_STEPS)].tolist()
        if len(periods) == 2 and periods[1] - periods[0] == 1 and periods[1] <= panel.ends.max():
            continue  # One past value is more likely mistyped.
        for period in periods:
            text = f"{name} {known.clause} {_stretch(panel, period, period)}"
            yield UnitBreak(Change(name, text, broken=True), period, period, is_widespread=True)


def _stretch(panel: Panel, first: int, last: int) -> str:
    """Return these periods in words, such as "in the planned values for 2024-05-06 to 2024-05-27"."""
    labels = [panel.inputs.calendar.label(panel.first + period) for period in dict.fromkeys([first, last])]
    part = "the planned values" if first > panel.ends.max() else "the values"
    return f"in {part} for {' to '.join(labels)}"
