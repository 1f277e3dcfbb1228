"""How a forecaster's table differs from the champion's, or a history from the one that it was trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from foldwise.core.evidence.champion_comparison import Change, Drift
from foldwise.core.evidence.evidence import Evidence, backtest_of
from foldwise.core.forecasting.backtest import Backtest
from foldwise.core.forecasting.panel import Panel
from foldwise.core.monitoring.drift.centuries import NOW_CORRECTED, corrected_centuries, slipped_centuries
from foldwise.core.monitoring.drift.history_size import HistorySize, count_changes, size_changes
from foldwise.core.monitoring.units.changes import (
    is_converted_by_query,
    unit_change_of_whole_column,
    whole_column_clause,
)
from foldwise.core.monitoring.units.forecasts import (
    accepts_its_breaks,
    columns_of_mixed_units,
    last_trained_position,
    unit_changes_of_history,
)
from foldwise.core.table import Profile, Table


def forecast_drift(old: Evidence, new: Evidence, table: Table) -> Drift:
    """Return how a forecaster's table differs from the champion's.

    A series is expected to move, so distributions are not compared. The checks are for lost rows, series or
    columns, a changed calendar, revised history, changes of unit, and a leap in the latest period.
    """
    if not (old.backtest and new.backtest):
        return Drift((Change(None, "only one of the two is a forecast"),), ())
    before = HistorySize.of_training(old)
    now = HistorySize.of_training(new)
    same_query = not old.experiment.differing(new.experiment, ("definition", "period"))
    changes = list(count_changes(before, now, same_query))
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
        changes += size_changes(before, now, str(new.experiment.target), same_query)
        newly_known = [name for name in columns_of_mixed_units(new) if name not in old.experiment.known]
        of_units = unit_changes_of_history(old, table.panel, newly_known)
        changes += [_excused_by_query(change, old, new) for change in of_units]
        return Drift(_without_repeats(changes), (), unfinished_share=_revised_share(old, table.panel))
    return Drift(tuple(changes), ())


def history_changes(trained: Evidence, history: Panel, profile: Profile) -> tuple[Change, ...]:
    """Return how a forecast's history and plans differ from the table that it was trained on.

    Those that are not `broken` concern a column whose unit may have changed, or else a shorter history.
    `profile` is the history's.
    """
    before = HistorySize.of_training(trained)
    now = HistorySize.of_panel(history)
    changes = [
        *count_changes(before, now, same_query=True),
        *size_changes(before, now, str(trained.experiment.target), same_query=True),
    ]
    refused = [] if accepts_its_breaks(trained) else columns_of_mixed_units(trained)
    if not backtest_of(trained).latest_values:
        changes += _rescaled_columns(trained, profile)
    # A history that has lost an unfinished period is shorter for a reason that has its own warning.
    faults = [change for change in changes if change.broken or not (change.column or history.is_cut_short)]
    return _without_repeats([*faults, *unit_changes_of_history(trained, history, refused)])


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
    if history.ends.max() > last_trained_position(trained, history):
        return _revised_share(trained, history)
    found = trained.champion_comparison and trained.champion_comparison.drift
    return found.unfinished_share if found else None


def _revised_share(trained: Evidence, history: Panel) -> float | None:
    """Return the share of its total that the last trained period had, if the history has added to it."""
    latest = backtest_of(trained).latest_values
    return latest.unfinished_share(history, last_trained_position(trained, history)) if latest else None


def _excused_by_query(change: Change, old: Evidence, new: Evidence) -> Change:
    """Return the change, which is no sign of a broken export if a changed `query` makes it."""
    name = str(change.column)
    is_asked_for = name in old.data.profile.by_name and is_converted_by_query(name, old, new)
    return replace(change, broken=False) if is_asked_for else change


def _without_repeats(changes: Sequence[Change]) -> tuple[Change, ...]:
    """Return the changes, keeping one for each column: the first that is `broken`, or else the first."""
    by_column: dict[str, Change] = {}
    for change in sorted(changes, key=lambda change: not change.broken):
        by_column.setdefault(change.column or change.text, change)
    return tuple(by_column.values())
