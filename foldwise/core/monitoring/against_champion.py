"""Measures a candidate against the champion, for the `drift` and `challenger` checks."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from foldwise.core.errors import InputError
from foldwise.core.evidence.champion_comparison import ChampionComparison, Drift, HeadToHead
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.models.model import Model
from foldwise.core.monitoring.challenger.forecasts import forecast_head_to_head
from foldwise.core.monitoring.challenger.migration import migration
from foldwise.core.monitoring.challenger.rows import head_to_head
from foldwise.core.monitoring.drift.forecasts import forecast_drift
from foldwise.core.monitoring.drift.further_tables import further_table_changes
from foldwise.core.monitoring.drift.overwritten_events import overwritten_features
from foldwise.core.monitoring.drift.rows import table_drift
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.monitoring.versions.event_features import reselected_features
from foldwise.core.monitoring.versions.pair import IncomparableError
from foldwise.core.study_kind import FORECAST, ROWS
from foldwise.core.table import Table
from foldwise.core.tasks import CLUSTERING


@dataclass(frozen=True)
class ComparisonMethods:
    """The functions that compare a candidate with the champion, for one kind of study."""

    # Each is given the table that the candidate fitted.
    drift: Callable[[Champion, Evidence, Table], Drift]
    head_to_head: Callable[[Champion, Evidence, Table], HeadToHead]


COMPARISON_METHODS = {
    ROWS: ComparisonMethods(
        lambda champion, new, table: table_drift(
            champion.evidence, new, champion.table, table, champion.leaks
        ),
        head_to_head,
    ),
    FORECAST: ComparisonMethods(
        lambda champion, new, table: forecast_drift(champion.evidence, new, table), forecast_head_to_head
    ),
}


def against(champion: Champion, new: Evidence, table: Table) -> ChampionComparison:
    """Return the comparison of a candidate with the champion: the drift of its table, and their scores.

    A measurement that raises is recorded as a crash of its check, so that the model is still registered.
    """
    old = champion.evidence
    kept = {*new.model.features.columns, *new.selectable, *reselected_features(old, new)}
    comparison = ChampionComparison(
        version=champion.version,
        model=old.model.spec.name,
        rows_used=old.data.rows_used,
        metric=old.metrics.judged,
        score=old.judged_metrics[old.metrics.judged],
        coefficients=old.fit.coefficients,
        dropped=tuple(name for name in old.model.features.columns if name not in kept),
        leaks=champion.leaks,
        waivers_kept=tuple(
            check
            for check, reason in new.experiment.waive.items()
            if old.experiment.waive.get(check) == reason
        ),
    )
    crashes = {}
    methods = _methods_for(old, new)
    try:
        found = methods.drift(champion, new, table)
        # A table that is at fault comes first, since it explains what has happened to the rows.
        found = replace(found, changes=(*further_table_changes(old, new), *found.changes))
        comparison = replace(comparison, drift=found, added=_added_features(old, new, found))
        comparison = replace(comparison, overwritten=overwritten_features(old, new))
    except Exception as error:
        crashes["drift"] = f"{type(error).__name__}: {error}"
    load_error = _why_unloadable(old.model)
    if load_error:
        return replace(comparison, unloadable=load_error, crashes=crashes)
    try:
        if old.task is new.task is CLUSTERING:
            comparison = replace(comparison, migration=migration(old, new))
        else:
            comparison = replace(comparison, head_to_head=methods.head_to_head(champion, new, table))
    except IncomparableError as error:
        comparison = replace(comparison, why_not_compared=str(error))
    except Exception as error:
        crashes["challenger"] = f"{type(error).__name__}: {error}"
    return replace(comparison, crashes=crashes)


def _why_unloadable(model: Model) -> str | None:
    """Return why a user's estimator cannot be loaded here, such as for a library that is not installed."""
    try:
        own_estimator = model.own_estimator
        if own_estimator:
            own_estimator.fitted.estimator(own_estimator.name)
    except InputError as error:
        return str(error)
    return None


def _methods_for(old: Evidence, new: Evidence) -> ComparisonMethods:
    """Return the comparison for the two models' kind of study.

    If only one is a study of plain rows, the other's kind is used, since only it can say how they differ.
    """
    kind = new.experiment.study_kind
    return COMPARISON_METHODS[old.experiment.study_kind if kind is ROWS else kind]


def _added_features(old: Evidence, new: Evidence, found: Drift) -> tuple[str, ...]:
    """Return the candidate's features that the champion did without, if the two have one target."""
    if old.experiment.target != new.experiment.target:
        return ()
    known = {*old.model.features.columns, *(change.column for change in found.reread)}
    known |= {*old.selectable, *reselected_features(old, new)}
    return tuple(name for name in new.model.features.columns if name not in known)
