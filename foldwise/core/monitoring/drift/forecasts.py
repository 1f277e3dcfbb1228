"""Measures a forecaster against the champion, for the `drift` and `challenger` checks."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldwise.core.errors import InputError
from foldwise.core.evidence.backtest import compare_with_naive, mean_sizes
from foldwise.core.evidence.champion_comparison import Change, Drift, HeadToHead
from foldwise.core.evidence.evidence import Evidence, backtest_of
from foldwise.core.forecasting.backtest import Backtest
from foldwise.core.forecasting.history import OTHER_UNIT
from foldwise.core.forecasting.panel import Panel
from foldwise.core.forecasting.periods import Calendar
from foldwise.core.monitoring.challenger.rows import IncomparableError
from foldwise.core.monitoring.drift.centuries import NOW_CORRECTED, corrected_centuries, slipped_centuries
from foldwise.core.monitoring.drift.rows import BROKEN_ROWS, FEWER_ROWS
from foldwise.core.monitoring.units.forecast_breaks import unit_breaks
from foldwise.core.monitoring.units.forecast_level_shift import common_jump
from foldwise.core.monitoring.units.jumps import (
    LEAST_EXACT_FACTOR,
    LEAST_RESTATEMENT,
    conversion_clause,
    is_converted_by_query,
    unit_change_of_whole_column,
    whole_column_clause,
)
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.table import Profile, Table
from foldwise.core.training.fitting import train
from foldwise.core.training.forecaster import held_out_corrections
from foldwise.core.training.refitting import as_tuned
from foldwise.core.training.study import prepare
from foldwise.core.wording import amount

DEFINING_KEYS = ("target", "time", "series", "horizon", "period")
LEARNING_KEYS = ("model", "params", "known", "features", "exclude", "holidays")
REVISED = 1.25
EXACT = 0.02  # The share by which rounding may move a constant factor.
FEWEST_RESTATED = 5
WELL_BEFORE = 0.05  # The share of the periods that a table must lack at its end to be a stale export.
STANDARD_ERRORS = 3  # About what `challenger` allows for noise.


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


def drift(old: Evidence, new: Evidence, table: Table) -> Drift:
    """Return how a forecaster's table differs from the champion's.

    A series is expected to move, so distributions are not compared. The checks are for lost rows, series or
    columns, a changed calendar, revised history, changes of unit, and a leap in the latest period.
    """
    if not (old.backtest and new.backtest):
        return Drift((Change(None, "only one of the two is a forecast"),), ())
    before = HistorySize.of_training(old)
    now = HistorySize.of_training(new)
    same_query = not old.experiment.differing(new.experiment, ("definition", "period"))
    changes = list(_count_changes(before, now, same_query))
    asked = old.experiment.differing(new.experiment, ("definition", "period", "known", "features", "exclude"))
    for name, role in old.data.roles.items():
        if role.name == "feature" and not asked and new.data.roles.get(name) != role:
            changes.append(Change(name, f"{name} is gone from the source, or no longer usable", broken=True))
        elif role.name == "feature" and new.data.roles.get(name) == role:
            changes += filter(None, [unit_change_of_whole_column(name, old, new)])
    changes += slipped_centuries(old, new)
    time = new.experiment.time
    if time in corrected_centuries(old, new):
        # The champion's periods were misdated, so none of them can be set beside the candidate's.
        return Drift(tuple(changes), (), (Change(time, f"{time} {NOW_CORRECTED}"),))
    if (before.calendar.unit, before.calendar.size) != (now.calendar.unit, now.calendar.size):
        text = f"the period is a {now.calendar.name}, and was a {before.calendar.name}"
        changes.append(Change(new.experiment.time, text))
    elif before.calendar.seasons != now.calendar.seasons:
        changes.append(Change(new.experiment.time, "the days or hours that are closed have changed"))
    elif old.experiment.target == new.experiment.target:
        assert isinstance(table, Backtest)
        changes += _size_changes(before, now, str(new.experiment.target), same_query)
        newly_known = [name for name in _mixed_columns(new) if name not in old.experiment.known]
        changes += [_as_asked(change, old, new) for change in _unit_changes(old, table.panel, newly_known)]
        return Drift(_without_repeats(changes), (), unfinished_share=_revised_share(old, table.panel))
    return Drift(tuple(changes), ())


def history_changes(trained: Evidence, history: Panel, profile: Profile) -> tuple[Change, ...]:
    """Return how a forecast's history and plans differ from the table that it was trained on.

    Those that are not `broken` concern a column whose unit may have changed. `profile` is the history's.
    """
    before = HistorySize.of_training(trained)
    now = HistorySize.of_panel(history)
    changes = [
        *_count_changes(before, now, True),
        *_size_changes(before, now, str(trained.experiment.target), True),
    ]
    refused = [] if _accepts_its_breaks(trained) else _mixed_columns(trained)
    if not backtest_of(trained).latest_values:
        changes += _rescaled_columns(trained, profile)
    faults = [change for change in changes if change.broken]
    return _without_repeats([*faults, *_unit_changes(trained, history, refused)])


def _rescaled_columns(trained: Evidence, profile: Profile) -> Iterator[Change]:
    """Yield the known and lagged columns that are wholly in another unit, judged by the profiles alone."""
    inputs = backtest_of(trained).inputs
    for name in (*inputs.known, *inputs.lagged):
        clause = whole_column_clause(trained.data.profile.by_name[name], profile.by_name[name])
        if clause:
            yield Change(name, f"{name} {clause}", broken=True)


def usual_unfinished_share(trained: Evidence, history: Panel) -> float | None:
    """Return the share of its total that the last period of an earlier export had, if it was seen to grow.

    That export is the training table or, until the history goes beyond it, the champion's before it.
    """
    if history.ends.max() > _last_trained(trained, history):
        return _revised_share(trained, history)
    found = trained.champion_comparison and trained.champion_comparison.drift
    return found.unfinished_share if found else None


def _revised_share(trained: Evidence, history: Panel) -> float | None:
    latest = backtest_of(trained).latest_values
    return latest.unfinished_share(history, _last_trained(trained, history)) if latest else None


def _last_trained(trained: Evidence, history: Panel) -> int:
    """Return the position in the history of the training table's last period."""
    backtest = backtest_of(trained)
    moment = backtest.inputs.calendar.moments(np.array([backtest.last]))
    return round(history.inputs.calendar.positions(moment)[0]) - history.first


def _accepts_its_breaks(evidence: Evidence) -> bool:
    """Return whether the changes of unit in the training table were waived, or were left to `drift`."""
    is_waived = not {"data_validation", "drift"}.isdisjoint(evidence.experiment.waive)
    return is_waived or evidence.champion_comparison is not None


def _mixed_columns(evidence: Evidence) -> list[str]:
    """Return the known columns that change their unit within the training table, in most of its series."""
    return [str(change.column) for change in backtest_of(evidence).unit_breaks if change.broken]


def _unit_changes(trained: Evidence, history: Panel, refused: Collection[str]) -> list[Change]:
    """Return the changes of unit in the periods that both tables hold, and in the new ones and the plans.

    A break that the training table had too counts only in the `refused` columns. One that was accepted
    there is no fault while it lies in the plans, nor when it ends.
    """
    last = _last_trained(trained, history)
    latest = backtest_of(trained).latest_values
    pairs = latest.beside(history, last) if latest else {}
    changes = [_conversion(name, *pair) for name, pair in pairs.items()]

    def seen_until(name: str | None) -> int:
        n_revised = _revised_periods(*pairs[name]) if name in pairs else 0
        return min(last - n_revised, int(history.ends.max()))

    accepted = backtest_of(trained).break_beginnings if _accepts_its_breaks(trained) else ()
    for each in unit_breaks(history):
        if each.period > seen_until(each.change.column) or each.change.column in refused:
            is_accepted = each.beginning(history) in accepted
            changes.append(replace(each.change, broken=False) if is_accepted else each.change)
    changes.append(common_jump(history, seen_until(trained.experiment.target)))
    return [change for change in changes if change]


def _revised_periods(before: np.ndarray, now: np.ndarray) -> int:
    """Return how many of the latest periods lie at or after the first whose total has been revised.

    Both arrays have shape (n_series, n_periods).
    """
    old_totals, new_totals = (np.nansum(np.abs(values), axis=0) for values in (before, now))
    is_revised = np.maximum(old_totals, new_totals) > LEAST_RESTATEMENT * np.minimum(old_totals, new_totals)
    return int(np.logical_or.accumulate(is_revised).sum())


def _conversion(name: str, before: np.ndarray, now: np.ndarray) -> Change | None:
    """Return a Change if one formula turns the values `before` into those `now`. Both are NaN alike."""
    before = before[~np.isnan(before)]
    now = now[~np.isnan(now)]
    clause = conversion_clause(before, now, name=name)
    if clause:
        return Change(name, f"{name} {clause}", broken=True)
    # The same periods are compared, so even a column with one or two values, such as a discount, shows it.
    ratios = now[before != 0] / before[before != 0]
    factor = float(np.median(ratios)) if len(ratios) >= FEWEST_RESTATED else 1.0
    is_small = 1 / LEAST_RESTATEMENT < factor < LEAST_RESTATEMENT
    if factor <= 0 or is_small or np.isclose(ratios, factor, EXACT, 0).mean() <= 0.5:
        return None
    text = f"{name} is now {amount(factor)} times what it was in the same periods"
    return Change(name, text, broken=not 1 / LEAST_EXACT_FACTOR < factor < LEAST_EXACT_FACTOR)


def _as_asked(change: Change, old: Evidence, new: Evidence) -> Change:
    """Return the change, which is no sign of a broken export if a changed `query` makes it."""
    name = str(change.column)
    is_asked_for = name in old.data.profile.by_name and is_converted_by_query(name, old, new)
    return replace(change, broken=False) if is_asked_for else change


def _without_repeats(changes: Sequence[Change]) -> tuple[Change, ...]:
    """Return the changes, keeping for each column only the first of its gravest."""
    by_column: dict[str, Change] = {}
    for change in sorted(changes, key=lambda change: not change.broken):
        by_column.setdefault(change.column or change.text, change)
    return tuple(by_column.values())


def _count_changes(old: HistorySize, new: HistorySize, same_query: bool) -> Iterator[Change]:
    """Yield a Change if the number of values, or of series, has fallen markedly."""
    for noun, before, now in (("rows", old.n_values, new.n_values), ("series", old.n_series, new.n_series)):
        if now < FEWER_ROWS * before:
            broken = now < BROKEN_ROWS * before and same_query
            yield Change(None, f"the number of {noun} fell from {before:,} to {now:,}", broken)


def _size_changes(old: HistorySize, new: HistorySize, target: str, same_query: bool) -> Iterator[Change]:
    """Yield a Change if the series end earlier, their past was revised, or their latest period leaps."""
    old_end = old.calendar.moments(np.array([old.last]))
    added = new.last - round(new.calendar.positions(old_end)[0])
    if added < 0:
        text = (
            f"the series end at {new.calendar.label(new.last)}, and ended at {old.calendar.label(old.last)}"
        )
        yield Change(None, text, broken=-added > max(WELL_BEFORE * len(old.sizes), 1))
    earlier = old.sizes[: max(len(old.sizes) + min(added, 0), 0)]
    old_periods, new_periods = np.split(new.sizes, [max(len(new.sizes) - max(added, 0), 0)])
    n_shared = min(len(old_periods), len(earlier))
    if n_shared:
        with np.errstate(all="ignore"):
            ratio = np.nansum(old_periods[-n_shared:]) / np.nansum(earlier[-n_shared:])
        if np.isfinite(ratio) and not 1 / REVISED < ratio < REVISED:
            text = f"{target} is now {amount(ratio)} times what it was in the same periods"
            yield Change(target, text, broken=same_query and not 1 / OTHER_UNIT < ratio < OTHER_UNIT)
        yield from _level_jump(
            old_periods[~np.isnan(old_periods)], new_periods[~np.isnan(new_periods)], target
        )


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


def head_to_head(champion: Champion, new: Evidence, table: Table) -> HeadToHead:
    """Return both models' MASE, with the champion's experiment backtested on this table's origins."""
    theirs = champion.evidence.experiment
    ours = new.experiment
    keys = ours.differing(theirs, DEFINING_KEYS)
    if keys:
        raise IncomparableError(f"The two differ in `{keys[0]}`.")
    assert isinstance(table, Backtest)
    forecasts = rival = table.origins.in_units(held_out_corrections(table, {f.k: f.model for f in new.folds}))
    if ours.differing(theirs, [*LEARNING_KEYS, "code_digests"]):
        try:
            recipe = {key: getattr(theirs, key) for key in LEARNING_KEYS}
            if champion.evidence.model.own_estimator:
                recipe |= as_tuned(champion.evidence.model)
            study = prepare(table.source, ours.changed(**recipe), is_trial=True)
        except InputError as error:
            raise IncomparableError(f"Its experiment cannot be backtested on this table. {error}") from None
        assert isinstance(study.table, Backtest)
        if study.table.actual.shape != table.actual.shape:
            raise IncomparableError("Only one of the two treats the last period as unfinished.")
        models = {fold.k: train(study, study.plan.folds.fold(fold.k).train).model for fold in new.folds}
        rival = study.table.origins.in_units(held_out_corrections(study.table, models))
    found = compare_with_naive(table, forecasts, rival)
    rows = sum(fold.n_test for fold in new.folds)
    scores = new.metrics.cv["mase"], found.scores["mase"]
    return HeadToHead("refit", rows, "mase", *scores, std_error=found.noise / STANDARD_ERRORS, handicap=0.0)
