"""What the Evidence keeps of a forecaster's backtest, all in the target's units."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.losses import std_error
from foldwise.core.evidence.metrics import Metrics
from foldwise.core.evidence.outlook import (
    LEVEL,
    MOST_PERIODS_KEPT,
    MOST_SERIES_SHOWN,
    Outlook,
    largest_series,
    outlook_of,
)
from foldwise.core.forecasting.backtest import Backtest, nan_mean
from foldwise.core.forecasting.intervals import StepIntervals
from foldwise.core.forecasting.latest_values import LatestValues, SeriesTotals
from foldwise.core.forecasting.leaks import leaking_columns, unexplained_shares
from foldwise.core.forecasting.origins import at_origins
from foldwise.core.forecasting.panel import ForecastInputs, Panel
from foldwise.core.forecasting.plans import with_capped_plans
from foldwise.core.models.model import Model
from foldwise.core.serialization import Array, Frame
from foldwise.core.training.fitting import FoldResult
from foldwise.core.training.forecaster import corrections, held_out_corrections

CONFIDENCE = 0.975
MOST_OUTCOMES_KEPT = 20_000


@dataclass(frozen=True)
class Rival:
    """A naive forecast from the same origins, and how the model compares with it."""

    scores: dict[str, float]
    excess: float  # The model's MASE less the rival's.
    noise: float  # The excess that chance could give.


@dataclass(frozen=True)
class BacktestResult:
    """The scores, intervals and sampled forecasts that are kept of a backtest."""

    inputs: ForecastInputs
    intervals: StepIntervals
    n_series: int
    n_origins: int  # Those that were scored.
    last: int  # The number of the latest period with a value.
    rivals: dict[str, Rival]
    by_step: tuple[dict[str, float], ...]
    coverage: float | None  # Of intervals at LEVEL, each fold's sized by the other folds' errors.
    sizes: Array  # The mean absolute value over the series, in each of the periods up to `last`.
    outlook: Outlook
    outcomes: Frame  # A sample of the scored forecasts: origin, actual and prediction.
    revealing: tuple[str, ...]  # The known columns that move exactly as the target does.
    # What `thresholds` for `leakage` judge, by known column. It is empty if the experiment sets none.
    unexplained_shares: dict[str, float] = field(default_factory=dict)
    latest_values: LatestValues | None = None
    series_totals: SeriesTotals | None = field(default=None, kw_only=True)
    unit_breaks: tuple[Change, ...] = ()  # The columns that change their unit within the table.
    # The column and first period of each such change, in the plans too. A waiver accepts just these.
    break_beginnings: tuple[tuple[str, str], ...] = ()

    @property
    def best_rival(self) -> str:
        """The name of the naive forecast against which the model does worst."""
        return max(self.rivals, key=lambda name: np.nan_to_num(self.rivals[name].excess, nan=-np.inf))


def measure(backtest: Backtest, model: Model, folds: Sequence[FoldResult]) -> tuple[BacktestResult, Metrics]:
    """Return the backtest's summary and its metrics, from each fold's held-out forecasts."""
    origins = backtest.origins
    panel = backtest.panel
    scored = backtest.fold > 0
    held_out = held_out_corrections(backtest, {fold.k: fold.model for fold in folds})
    forecasts = origins.in_units(held_out)
    errors = origins.correction(backtest.actual) - held_out
    intervals = StepIntervals.fit(errors[scored])
    inside, widths = _held_out_intervals(backtest, held_out, errors)
    by_step = []
    for step in range(panel.horizon):
        this_step = slice(step, step + 1)
        rows = scored & ~np.isnan(backtest.actual[:, step])
        scores = {
            "step": step + 1,
            "rows": int(rows.sum()),
            **backtest.error_metrics(forecasts, scored, this_step),
        }
        for name, rival in backtest.naive_forecasts.items():
            scores |= {
                f"{name}_{key}": value
                for key, value in backtest.error_metrics(rival, scored, this_step).items()
            }
        by_step.append(
            scores | {"coverage": nan_mean(inside[:, step]), "mean_width": nan_mean(widths[:, step])}
        )
    outlook = outlook_of(with_capped_plans(panel), model, intervals)
    result = BacktestResult(
        inputs=panel.inputs,
        intervals=intervals,
        n_series=len(panel.keys),
        n_origins=int(scored.sum()),
        last=panel.first + int(panel.ends.max()),
        rivals={
            name: compare_with_naive(backtest, forecasts, rival)
            for name, rival in backtest.naive_forecasts.items()
        },
        by_step=tuple(by_step),
        coverage=None if np.isnan(inside).all() else nan_mean(inside),
        sizes=mean_sizes(panel),
        outlook=outlook.with_backtest(_shown_backtest(backtest, folds)),
        outcomes=_sampled_outcomes(backtest, forecasts),
        revealing=tuple(leaking_columns(panel)),
        unexplained_shares=unexplained_shares(panel) if "leakage" in panel.experiment.thresholds else {},
        latest_values=LatestValues.of(panel),
        series_totals=SeriesTotals.of(panel, int(panel.ends.max())),
    )
    cv = backtest.error_metrics(forecasts, scored)
    best = result.rivals[result.best_rival].scores
    train = backtest.error_metrics(origins.in_units(corrections(model, origins)), np.ones_like(scored))
    spread = pd.DataFrame([fold.metrics for fold in folds]).std().to_dict()
    skill = 1 - cv["mase"] / best["mase"] if best["mase"] > 0 else np.nan
    return result, Metrics("mase", panel.experiment.metric or "mase", train, cv, spread, best, (), skill)


def mean_sizes(panel: Panel) -> np.ndarray:
    """Return the mean absolute value over the series, in each of the latest periods."""
    end = int(panel.ends.max()) + 1
    return pd.DataFrame(np.abs(panel.y[:, max(end - MOST_PERIODS_KEPT, 0) : end])).mean().to_numpy()


def compare_with_naive(backtest: Backtest, forecasts: np.ndarray, rival: np.ndarray) -> Rival:
    """Return the rival's scores, the model's excess MASE over it, and the margin of error of that excess.

    `forecasts` and `rival` have shape (n_origins, horizon). Forecasts from origins within a horizon of each
    other share their outcomes, so the standard error is clustered by runs of one horizon.
    """
    scored = backtest.fold > 0
    excess = (np.abs(backtest.actual - forecasts) - np.abs(backtest.actual - rival)) / backtest.scale
    known = scored[:, None] & ~np.isnan(excess)
    run_of_origin = backtest.origins.period[:, None] // backtest.panel.horizon
    runs = np.broadcast_to(run_of_origin, known.shape)[known]
    n_runs = len(np.unique(runs))
    noise = stdtrit(n_runs - 1, CONFIDENCE) * std_error(excess[known], runs) if n_runs > 1 else np.inf
    return Rival(backtest.error_metrics(rival, scored), nan_mean(excess[known]), float(noise))


def _held_out_intervals(backtest: Backtest, held_out: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return whether each interval holds its outcome, and its width, or NaN where there is none.

    Each fold's intervals are sized by the other folds' errors. `held_out` and `errors` have shape (n_origins,
    horizon), and the result has shape (2, n_origins, horizon).
    """
    found = np.full((2, *errors.shape), np.nan)
    for k in range(1, len(backtest.cutoffs) + 1):
        own = backtest.fold == k
        others = ~np.isin(backtest.fold, (0, k))
        if not np.isnan(errors[others]).all():
            low, high = StepIntervals.fit(errors[others]).bounds(backtest.origins[own], held_out[own], LEVEL)
            found[:, own] = (low <= backtest.actual[own]) & (backtest.actual[own] <= high), high - low
    return np.where(np.isnan(backtest.actual), np.nan, found)


def _sampled_outcomes(backtest: Backtest, forecasts: np.ndarray) -> pd.DataFrame:
    """Return the origin, actual value and prediction of an evenly spaced sample of the forecasts."""
    origins = np.broadcast_to(backtest.origins.period[:, None], forecasts.shape)
    columns = {"origin": origins, "actual": backtest.actual, "prediction": forecasts}
    frame = pd.DataFrame({name: each.ravel() for name, each in columns.items()}).dropna()
    return frame.iloc[:: len(frame) // MOST_OUTCOMES_KEPT + 1].reset_index(drop=True)


def _shown_backtest(backtest: Backtest, folds: Sequence[FoldResult]) -> pd.DataFrame:
    """Return the series, period and `backtest` of the series that are drawn.

    Its origins are a horizon apart, so that each period has one forecast.
    """
    panel = backtest.panel
    shown = largest_series(panel)[:MOST_SERIES_SHOWN]
    periods = [_shown_origins(backtest, each) for each in shown]
    series = np.repeat(shown, [len(each) for each in periods])
    parts = [pd.DataFrame({"series": pd.Series(dtype="str"), "period": 0, "backtest": 0.0})]
    if not len(series):
        return parts[0]
    names = {each: panel.name(each) for each in shown}
    origins = at_origins(panel, series, np.concatenate(periods))
    fold = np.searchsorted(backtest.cutoffs, origins.period, side="right")
    for k in np.unique(fold):
        own = origins[fold == k]
        columns = {
            "series": [names[each] for each in own.series.repeat(panel.horizon)],
            "period": panel.first + own.targets[1].ravel(),
            "backtest": own.in_units(corrections(folds[k - 1].model, own)).ravel(),
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts)


def _shown_origins(backtest: Backtest, series: int) -> np.ndarray:
    """Return the periods from which the drawn backtest of one series is forecast, the latest first."""
    panel = backtest.panel
    end = panel.ends[series]
    earliest = max(end - MOST_PERIODS_KEPT, backtest.cutoffs[0])
    periods = np.arange(end - panel.horizon, earliest - 1, -panel.horizon)
    return periods[~np.isnan(panel.y[series, periods])]
