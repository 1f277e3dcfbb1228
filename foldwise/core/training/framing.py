"""How each kind of study is turned into a table with folds, which any model can then be fitted to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.models.model import Model
from foldwise.core.study_kind import FORECAST, ROWS
from foldwise.core.table import Table
from foldwise.core.training import forecaster
from foldwise.core.training.fold_choice import validate_gap
from foldwise.core.training.plan import Plan, make_plan

Sink = Callable[[pd.DataFrame], object]
Scores = dict[str, float]


@dataclass(frozen=True)
class Framing:
    """What training does differently for one kind of study.

    `plan` and `score_fold` are given the table that `table_to_fit` returned.
    """

    validate: Callable[[Experiment], None]  # Refuses the keys that it lacks or cannot use.
    table_to_fit: Callable[[Table, Experiment], Table]  # Makes it from the source table.
    plan: Callable[[Any, Experiment], Plan]
    params: Callable[[Experiment], dict[str, Any]]  # Returns the params that the model is fitted with.
    # Where the fitted target is not the user's, this returns the scores of fold k's model and of its
    # baseline, in the user's units. It also sends the fold's predictions to the sink.
    score_fold: Callable[[Any, int, Model, Sink | None], tuple[Scores, Scores]] | None = None
    # Why `auto` chose a model, where its skill on the fitted target would mislead.
    selection_reason: str | None = None
    # `auto` keeps a simpler model whose loss is within this share above the best's, whatever the noise.
    selection_margin: float = 0.0


def _validate_rows(experiment: Experiment) -> None:
    validate_gap(experiment)
    for key in forecaster.ONLY_FOR_FORECASTS:
        if getattr(experiment, key):
            raise InputError(f"`{key}` is for a forecast. Say how many periods to forecast with --horizon.")


FRAMINGS = {
    ROWS: Framing(
        validate=_validate_rows,
        table_to_fit=lambda source, experiment: source,
        plan=make_plan,
        params=lambda experiment: experiment.params,
    ),
    FORECAST: Framing(
        validate=forecaster.validate_forecast,
        table_to_fit=forecaster.backtest_of_source,
        plan=forecaster.plan_backtest,
        params=forecaster.fitting_params,
        score_fold=forecaster.score_backtest_fold,
        selection_reason="no other does clearly better on inner backtests",
        # A backtest's rows overlap, and the future is another stretch of time. Smaller gains do not last.
        selection_margin=0.65,
    ),
}


def framing_of(experiment: Experiment) -> Framing:
    return FRAMINGS[experiment.study_kind]
