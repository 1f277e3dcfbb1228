"""Measures a forecaster against the champion, for the `drift` and `challenger` checks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foldwise.core.errors import InputError
from foldwise.core.evidence.backtest import compare_with_naive, mean_sizes
from foldwise.core.evidence.champion_comparison import Change, Drift, HeadToHead
from foldwise.core.evidence.evidence import Evidence, backtest_of
from foldwise.core.forecasting.backtest import Backtest
from foldwise.core.forecasting.history import OTHER_UNIT
from foldwise.core.forecasting.panel import Panel
from foldwise.core.forecasting.periods import Calendar
from foldwise.core.monitoring.centuries import NOW_CORRECTED, corrected_centuries, slipped_centuries
from foldwise.core.monitoring.challenger import IncomparableError
from foldwise.core.monitoring.champion import Champion
from foldwise.core.monitoring.drift import BROKEN_ROWS, FEWER_ROWS
from foldwise.core.monitoring.unit_change import unit_change_of_whole_column
from foldwise.core.table import Table
from foldwise.core.training.fitting import train
from foldwise.core.training.forecaster import held_out_corrections
from foldwise.core.training.refitting import as_tuned
from foldwise.core.training.study import prepare
from foldwise.core.wording import amount

DEFINING_KEYS = ("target", "time", "series", "horizon", "period")
LEARNING_KEYS = ("model", "params", "known", "features", "exclude", "holidays")
REVISED = 1.25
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


def drift(old: Evidence, new: Evidence) -> Drift:
    """Return how a forecaster's table differs from the champion's.

    A series is expected to move, so distributions are not compared. The checks are for lost rows, series or
    columns, a changed calendar, revised history, and a leap in the latest period.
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
        changes += _size_changes(before, now, str(new.experiment.target), same_query)
    return Drift(tuple(changes), ())


def history_changes(trained: Evidence, history: Panel) -> list[Change]:
    """Return how the history that a forecast starts from differs from the table that it was trained on."""
    before = HistorySize.of_training(trained)
    now = HistorySize.of_panel(history)
    return [
        *_count_changes(before, now, True),
        *_size_changes(before, now, str(trained.experiment.target), True),
    ]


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
