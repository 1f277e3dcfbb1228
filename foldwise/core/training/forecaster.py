"""What `horizon` changes about training: the keys that it admits, the default model, and the plan."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.forecasting.backtest import Backtest
from foldwise.core.forecasting.holiday_names import holiday_names
from foldwise.core.forecasting.intervals import StepIntervals
from foldwise.core.forecasting.origins import Origins, at_origins
from foldwise.core.forecasting.panel import Panel
from foldwise.core.models.catalogue import spec_of
from foldwise.core.models.model import Model
from foldwise.core.table import Table
from foldwise.core.tasks.metric_names import OF_FORECASTS
from foldwise.core.training.grid import ParameterGrid
from foldwise.core.training.plan import Plan, make_plan
from foldwise.core.wording import listing

DEFAULT_MODEL = "ridge"
ONLY_FOR_FORECASTS = ("series", "known", "period", "holidays")
NOT_FOR_FORECASTS = (
    "group",
    "gap",
    "weight",
    "exposure",
    "positive",
    "cutoff",
    "reference",
    "missing",
    "rules",
    "costs",
    "slices",
    "protected",
    "test",
)


def validate_forecast(experiment: Experiment) -> None:
    """Raise InputError if a forecast lacks a key or has one that it cannot use. No table is needed."""
    given = experiment.model_dump(exclude_defaults=True)
    if not (experiment.time and experiment.target):
        raise InputError(
            "`horizon` needs the column of periods and the column to forecast: give --time and --target."
        )
    key = next((key for key in NOT_FOR_FORECASTS if key in given), None)
    if key:
        hint = "Name the columns that tell series apart with --series." if key == "group" else "Leave it out."
        raise InputError(f"`{key}` does not apply to a forecast. {hint}")
    if experiment.metric not in (None, *OF_FORECASTS):
        raise InputError(f"metric: a forecast has no {experiment.metric}. It has {listing(OF_FORECASTS)}.")
    if experiment.holidays:
        holiday_names(experiment.holidays, years=())
    spec = spec_of(experiment, DEFAULT_MODEL)
    settings = ParameterGrid.parse(spec, experiment.params).first
    family = settings.make_family(0)
    if spec.task.has_classes or not spec.task.has_target or getattr(settings, "wants_classes", None):
        raise InputError(f"{spec.name} does not predict a number, and so cannot forecast. Leave `model` out.")
    if family.log_link:
        raise InputError(
            "A forecast takes the logarithm itself where a series allows it, and its model predicts a change "
            "that may be negative. Use a model without a log link or `target_transform`, such as ridge."
        )


def fitting_params(experiment: Experiment) -> dict[str, Any]:
    """Return the experiment's params, with the model's defaults for forecasts where none is given."""
    assert experiment.horizon
    to_forecast = spec_of(experiment).to_forecast
    defaults = to_forecast(experiment.horizon) if to_forecast else {}
    return defaults | experiment.params


def backtest_of_source(table: Table, experiment: Experiment) -> Backtest:
    """Return the backtest of a source. A table that already is one is returned as it is."""
    if isinstance(table, Backtest):
        return table
    # A model that picks among others is asked for accuracy before speed.
    picks = spec_of(experiment, DEFAULT_MODEL).candidates is not None
    return Backtest(table, experiment, blends=picks)


def plan_backtest(backtest: Backtest, experiment: Experiment) -> Plan:
    """Return the plan of an ordinary regression on the backtest's rows, with the backtest's folds."""
    spec = spec_of(experiment, DEFAULT_MODEL)
    model = experiment.model if spec.is_estimator else spec.name
    experiment = backtest.panel.experiment.changed(model=model, params=experiment.params)
    keys = experiment.model_dump(include={"name", "source", "target", "model", "code", "seed"})
    regression = Experiment.parse(
        keys | {"features": backtest.terms, "params": fitting_params(experiment), "folds": 2}
    )
    plan = make_plan(backtest, regression)
    return replace(plan, experiment=experiment, folds=backtest.folds, notes=tuple(backtest.notes()))


def corrections(model: Model, origins: Origins) -> np.ndarray:
    """Return what the model adds to the first forecast, with shape (n_origins, horizon)."""
    terms = origins.frame().reindex(columns=model.features.to_score, fill_value=0.0)
    return model.score(terms)["prediction"].to_numpy().reshape(origins.first.shape)


def forecast_rows(panel: Panel, model: Model, intervals: StepIntervals, level: float | None) -> pd.DataFrame:
    """Return the forecast from each series' last value, with intervals if a `level` is given.

    A period in which a series regularly has no row has none here either.
    """
    origins = at_origins(panel, np.arange(len(panel.keys)), panel.ends)
    series, periods = np.broadcast_arrays(*origins.targets)
    correction = corrections(model, origins)
    columns = {"step": periods - origins.period[:, None], "prediction": origins.in_units(correction)}
    if level is not None:
        columns["prediction_low"], columns["prediction_high"] = intervals.bounds(origins, correction, level)
    kept = ~panel.closed_as_absent[series, periods]
    return panel.keyed(series[kept], periods[kept], {name: each[kept] for name, each in columns.items()})


def held_out_corrections(backtest: Backtest, models: dict[int, Model]) -> np.ndarray:
    """Return each origin's corrections by the model of its fold, with shape (n_origins, horizon).

    `models` maps a fold's number to its model. The origins of other folds get NaN.
    """
    held_out = np.full(backtest.actual.shape, np.nan)
    for k, model in models.items():
        held_out[backtest.fold == k] = corrections(model, backtest.origins[backtest.fold == k])
    return held_out


def score_backtest_fold(
    backtest: Backtest, k: int, model: Model, sink: Callable[[pd.DataFrame], object] | None
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the scores of fold k's forecasts and those of the better naive forecast, in the target's units.

    `sink` gets the forecasts beside their outcomes.
    """
    forecasts = backtest.origins.in_units(held_out_corrections(backtest, {k: model}))
    if sink:
        sink(backtest_rows(backtest, k, forecasts))
    in_fold = backtest.fold == k
    naive = [backtest.error_metrics(rival, in_fold) for rival in backtest.naive_forecasts.values()]
    best_naive = min(naive, key=lambda scores: scores["mase"])
    return backtest.error_metrics(forecasts, in_fold), best_naive


def backtest_rows(backtest: Backtest, k: int, forecasts: np.ndarray) -> pd.DataFrame:
    """Return fold k's forecasts beside their outcomes, with the outcome's row number as `row`.

    `forecasts` has shape (n_origins, horizon).
    """
    panel = backtest.panel
    origin, step = np.nonzero((backtest.fold == k)[:, None] & ~np.isnan(backtest.actual))
    series = backtest.origins.series[origin]
    period = backtest.origins.period[origin] + step + 1
    columns = {
        "row": panel.rows[series, period] + 1,
        "fold": k,
        "step": step + 1,
        "actual": backtest.actual[origin, step],
        "prediction": forecasts[origin, step],
    }
    return panel.keyed(series, period, columns)
