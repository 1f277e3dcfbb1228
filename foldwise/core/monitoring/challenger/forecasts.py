"""Compares a candidate forecaster with the champion, by backtesting both from the same origins."""

import numpy as np

from foldwise.core.errors import InputError
from foldwise.core.evidence.backtest import compare_with_naive
from foldwise.core.evidence.champion_comparison import HeadToHead
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.forecasting.backtest import Backtest
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.monitoring.versions.pair import IncomparableError
from foldwise.core.table import Table
from foldwise.core.training.fitting import train
from foldwise.core.training.forecaster import held_out_corrections
from foldwise.core.training.refitting import as_tuned
from foldwise.core.training.study import prepare

DEFINING_KEYS = ("target", "time", "series", "horizon", "period")
LEARNING_KEYS = ("model", "params", "known", "features", "exclude", "holidays")
STANDARD_ERRORS = 3  # About what `challenger` allows for noise.


def forecast_head_to_head(champion: Champion, new: Evidence, table: Table) -> HeadToHead:
    """Return both models' MASE, with the champion's experiment backtested on this table's origins."""
    old = champion.evidence
    keys = new.experiment.differing(old.experiment, DEFINING_KEYS)
    if keys:
        raise IncomparableError(f"The two differ in `{keys[0]}`.")
    assert isinstance(table, Backtest)
    ours = table.origins.in_units(held_out_corrections(table, {fold.k: fold.model for fold in new.folds}))
    learns_otherwise = new.experiment.differing(old.experiment, [*LEARNING_KEYS, "code_digests"])
    theirs = _refitted_forecasts(old, new, table) if learns_otherwise else ours
    found = compare_with_naive(table, ours, theirs)
    return HeadToHead(
        method="refit",
        rows=sum(fold.n_test for fold in new.folds),
        metric="mase",
        candidate=new.metrics.cv["mase"],
        champion=found.scores["mase"],
        std_error=found.noise / STANDARD_ERRORS,
        handicap=0.0,
    )


def _refitted_forecasts(old: Evidence, new: Evidence, table: Backtest) -> np.ndarray:
    """Return the champion's forecasts once refitted in the candidate's folds: shape (n_origins, horizon)."""
    try:
        recipe = {key: getattr(old.experiment, key) for key in LEARNING_KEYS}
        if old.model.own_estimator:
            recipe |= as_tuned(old.model)
        study = prepare(table.source, new.experiment.changed(**recipe), is_trial=True)
    except InputError as error:
        raise IncomparableError(f"Its experiment cannot be backtested on this table. {error}") from None
    assert isinstance(study.table, Backtest)
    if study.table.actual.shape != table.actual.shape:
        raise IncomparableError("Only one of the two treats the last period as unfinished.")
    models = {fold.k: train(study, study.plan.folds.fold(fold.k).train).model for fold in new.folds}
    return study.table.origins.in_units(held_out_corrections(study.table, models))
