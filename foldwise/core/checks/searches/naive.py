"""The naive forecasts of one regular series, as rivals to a model whose folds follow `time`."""

from dataclasses import dataclass

import numpy as np

from foldwise.core.data.features import as_numbers
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.losses import std_error
from foldwise.core.tasks import REGRESSION

# The periods in a cycle, by the days in a period: hourly, daily, weekly, monthly and quarterly.
SEASONS = {1 / 24: 24, 1: 7, 7: 52, 30.4: 12, 91.3: 4}
UNEVEN = 0.11  # Months differ in length by about this much.
FEWEST_ROWS = 12


@dataclass(frozen=True)
class NaiveForecast:
    """The error of forecasting each row by the target of `lag` periods before, beside the model's."""

    lag: int
    rmse: float
    model_rmse: float  # On the same rows.
    wins: bool  # Beyond noise.


def best_naive(evidence: Evidence) -> NaiveForecast | None:
    """Return the naive forecast that does best against the model, or None if there is none."""
    return min(
        naive_forecasts(evidence), key=lambda rival: rival.rmse / (rival.model_rmse or 1.0), default=None
    )


def naive_forecasts(evidence: Evidence) -> list[NaiveForecast]:
    """Return the naive forecasts by the last period and, for dates, by the last season.

    There are none unless the model is a regression of the mean, along evenly spaced times, and the sample
    holds every row.
    """
    time = evidence.experiment.time
    sample = evidence.sample
    if not time or evidence.is_sampled or evidence.task is not REGRESSION or evidence.model.family.quantile:
        return []
    if sample.frame[time].dtype.kind not in "Mf":
        return []
    moments = as_numbers(sample.frame[time])
    order = np.argsort(moments)
    steps = np.diff(moments[order])
    step = float(np.median(steps))
    if np.ptp(steps) > UNEVEN * step:
        return []
    is_date = sample.frame[time].dtype.kind == "M"
    seasons = [count for days, count in SEASONS.items() if is_date and abs(step / days - 1) < UNEVEN]
    forecasts = (_lagged(evidence, order, lag) for lag in (1, *seasons))
    return [forecast for forecast in forecasts if forecast]


def _lagged(evidence: Evidence, order: np.ndarray, lag: int) -> NaiveForecast | None:
    """Return the naive forecast with this lag, or None on too few rows. `order` sorts the rows by time."""
    sample = evidence.sample
    y = evidence.sample.outcomes.y
    earlier = np.full(len(y), np.nan)
    earlier[order[lag:]] = y[order[:-lag]]
    rows = sample.scored & ~np.isnan(earlier)
    if rows.sum() < FEWEST_ROWS:
        return None
    predicted = evidence.model.family.mean(sample.output)
    model_losses, naive_losses = (np.square(y - each)[rows] for each in (predicted, earlier))
    noise = max(std_error(model_losses - naive_losses, clusters) for clusters in (None, sample.fold[rows]))
    wins = bool((model_losses - naive_losses).mean() > 2 * noise)
    return NaiveForecast(lag, float(np.sqrt(naive_losses.mean())), float(np.sqrt(model_losses.mean())), wins)
