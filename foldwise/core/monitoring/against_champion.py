"""Measures a candidate against the champion, for the `drift` and `challenger` checks."""

from dataclasses import replace

from foldwise.core.evidence.champion_comparison import Drift, Succession
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Status
from foldwise.core.monitoring import drift, forecasts
from foldwise.core.monitoring.challenger import IncomparableError, duel, migration
from foldwise.core.monitoring.champion import Champion
from foldwise.core.table import Table
from foldwise.core.tasks import CLUSTERING


def against(champion: Champion, new: Evidence, table: Table) -> Succession:
    """A measurement that crashes is kept as its check's crash, so that the model is still registered."""
    old, leakage = champion.evidence, champion.findings.get("leakage")
    kept = set(new.model.features.columns)
    succession = Succession(
        version=champion.version,
        model=old.model.spec.name,
        rows_used=old.rows_used,
        metric=old.metrics.judged,
        score=old.judged_metrics[old.metrics.judged],
        coefficients=old.coefficients,
        dropped=tuple(name for name in old.model.features.columns if name not in kept),
        leaks=leakage.columns if leakage and leakage.status is not Status.PASS else (),
        waivers_kept=tuple(
            check
            for check, reason in new.experiment.waive.items()
            if old.experiment.waive.get(check) == reason
        ),
    )
    crashes = {}
    is_forecast = bool(old.backtest or new.backtest)
    compete = forecasts.duel if is_forecast else duel
    try:
        found = forecasts.drift(old, new) if is_forecast else drift.measure(old, new, champion.table)
        succession = replace(succession, drift=found, added=_added_features(old, new, found))
    except Exception as error:
        crashes["drift"] = f"{type(error).__name__}: {error}"
    try:
        if old.task is new.task is CLUSTERING:
            succession = replace(succession, migration=migration(old, new))
        else:
            succession = replace(succession, duel=compete(champion, new, table))
    except IncomparableError as error:
        succession = replace(succession, no_duel=str(error))
    except Exception as error:
        crashes["challenger"] = f"{type(error).__name__}: {error}"
    return replace(succession, crashes=crashes)


def _added_features(old: Evidence, new: Evidence, found: Drift) -> tuple[str, ...]:
    """Return the candidate's features that the champion did without, if the two have one target."""
    if old.experiment.target != new.experiment.target:
        return ()
    known = {*old.model.features.columns, *(change.column for change in found.reread)}
    return tuple(name for name in new.model.features.columns if name not in known)
