"""Measures a forecaster against the champion, for the `drift` and `challenger` checks."""

from collections.abc import Iterator

import numpy as np

from foldwise.core.errors import InputError
from foldwise.core.evidence.backtest import BacktestResult, against
from foldwise.core.evidence.champion_comparison import Change, Drift, Duel
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.forecasting.backtest import Backtest
from foldwise.core.monitoring.challenger import IncomparableError
from foldwise.core.monitoring.champion import Champion
from foldwise.core.monitoring.drift import BROKEN_ROWS, FEWER_ROWS
from foldwise.core.table import Table
from foldwise.core.training.fitting import train
from foldwise.core.training.forecaster import held_out_corrections
from foldwise.core.training.study import prepare
from foldwise.core.wording import amount

SAME_QUESTION = ("target", "time", "series", "horizon")
LEARNING_KEYS = ("model", "params", "known", "features", "exclude")
OTHER_UNIT, REVISED = 7.5, 1.25
STANDARD_ERRORS = 3  # About what `challenger` allows for noise.


def drift(old: Evidence, new: Evidence) -> Drift:
    """A series is meant to move on, so only what it was, and a leap from there, are compared."""
    if not (old.backtest and new.backtest):
        return Drift((Change(None, "only one of the two is a forecast"),), ())
    same_query = old.experiment.query == new.experiment.query
    changes = []
    counts = ("rows", old.rows_used, new.rows_used), ("series", old.backtest.n_series, new.backtest.n_series)
    for noun, before, now in counts:
        if now < FEWER_ROWS * before:
            broken = now < BROKEN_ROWS * before and same_query
            changes.append(Change(None, f"there are {now:,} {noun}, against {before:,}", broken))
    asked = old.experiment.differing(new.experiment, ("query", "known", "features", "exclude"))
    for name, role in old.roles.items():
        if role.name == "feature" and not asked and new.roles.get(name) != role:
            changes.append(Change(name, f"{name} is gone from the source, or no longer usable", broken=True))
    then, period = (each.inputs.calendar for each in (old.backtest, new.backtest))
    if (then.unit, then.size) != (period.unit, period.size):
        changes.append(Change(new.experiment.time, f"the period is a {period.name}, and was a {then.name}"))
    elif old.experiment.target == new.experiment.target:
        changes += _sizes(old.backtest, new.backtest, str(new.experiment.target), same_query)
    return Drift(tuple(changes), ())


def _sizes(old: BacktestResult, new: BacktestResult, target: str, same_query: bool) -> Iterator[Change]:
    calendar = new.inputs.calendar
    added = new.last - old.last + round((calendar.start - old.inputs.calendar.start) / calendar.size)
    if added < 0:
        yield Change(None, f"the series end at {calendar.label(new.last)}, before the champion's did")
        return
    again, fresh = np.split(new.sizes, [max(len(new.sizes) - added, 0)])
    if not (shared := min(len(again), len(old.sizes))):
        return
    with np.errstate(all="ignore"):
        ratio = np.nansum(again[-shared:]) / np.nansum(old.sizes[-shared:])
    if np.isfinite(ratio) and not 1 / REVISED < ratio < REVISED:
        broken = same_query and not 1 / OTHER_UNIT < ratio < OTHER_UNIT
        yield Change(target, f"{target} is now {amount(ratio)} times what it was in the same periods", broken)
    # Any value that the series has had, in any season, is a usual one.
    fresh, low, high = fresh[~np.isnan(fresh)], np.nanmin(again), np.nanmax(again)
    if len(fresh) and low > 0 and not low / OTHER_UNIT < fresh[-1] < high * OTHER_UNIT:
        text = (
            f"{target} is {amount(fresh[-1])} in the latest period, and was {amount(low)} to {amount(high)}"
        )
        yield Change(target, text, broken=True)


def duel(champion: Champion, new: Evidence, table: Table) -> Duel:
    """The champion's experiment is backtested on this table, from the same origins."""
    theirs, ours = champion.evidence.experiment, new.experiment
    if keys := ours.differing(theirs, SAME_QUESTION):
        raise IncomparableError(f"The two differ in `{keys[0]}`.")
    assert isinstance(table, Backtest)
    forecasts = rival = table.origins.in_units(held_out_corrections(table, {f.k: f.model for f in new.folds}))
    if ours.differing(theirs, LEARNING_KEYS):
        try:
            study = prepare(
                table.source, ours.changed(**{key: getattr(theirs, key) for key in LEARNING_KEYS})
            )
        except InputError as error:
            raise IncomparableError(f"Its experiment cannot be backtested on this table. {error}") from None
        assert isinstance(study.table, Backtest)
        models = {fold.k: train(study, study.plan.folds.fold(fold.k).train).model for fold in new.folds}
        rival = study.table.origins.in_units(held_out_corrections(study.table, models))
    found, rows = against(table, forecasts, rival), sum(fold.n_test for fold in new.folds)
    scores = new.metrics.cv["mase"], found.scores["mase"]
    return Duel("refit", rows, "mase", *scores, std_error=found.noise / STANDARD_ERRORS, handicap=0.0)
