"""Parts of the Evidence's sample, for searches that need not see all of it."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from foldwise.core.data.clocks import offset_column
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.residuals import Outcomes
from foldwise.core.families import Family

LOGISTIC_VARIANCE = math.pi**2 / 3


def at_most(most: int, places: np.ndarray, evidence: Evidence) -> np.ndarray:
    """Return a seeded choice of at most `most` of these ascending positions, still in ascending order."""
    if len(places) <= most:
        return places
    return np.sort(np.random.default_rng(evidence.experiment.seed).choice(places, most, replace=False))


def some_rows(evidence: Evidence, most: int) -> np.ndarray:
    """Return the ascending positions of a seeded choice of at most `most` rows of the sample."""
    return at_most(most, np.arange(len(evidence.sample.frame)), evidence)


def with_shuffled(columns: Sequence[str], frame: pd.DataFrame, evidence: Evidence) -> pd.DataFrame:
    """Return these rows with the cells of some columns shuffled, in a seeded order."""
    order = np.random.default_rng(evidence.experiment.seed).permutation(len(frame))
    shuffled = frame.copy()
    offsets = [offset_column(name) for name in columns if offset_column(name) in frame]
    for name in (*columns, *offsets):
        shuffled[name] = frame[name].array[order]
    return shuffled


def working_residuals(family: Family, outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fit less any offset, the Pearson residuals, and the square roots of the working weights.

    These state the regression as a weighted least-squares problem. Each has shape (n_rows,).
    """
    errors, information = family.errors_and_information(outcomes.y, outcomes.fitted)
    weight = 1 if outcomes.prior_weights is None else outcomes.prior_weights / outcomes.prior_weights.mean()
    fitted = outcomes.fitted if outcomes.offsets is None else outcomes.fitted - outcomes.offsets
    return fitted, errors * np.sqrt(weight / information), np.sqrt(weight * information)


def response_spread(evidence: Evidence) -> tuple[float, float]:
    """Return the standard deviations of the target and of a row's noise, on the coefficients' scale."""
    outcomes = evidence.sample.outcomes
    family = evidence.model.family
    if family.takes_exposure:
        fitted, pearson, roots = working_residuals(family, outcomes)
        noise = math.sqrt(pearson @ pearson / (roots @ roots))
        return math.hypot(fitted.std(), noise) or 1.0, noise
    if not evidence.task.has_classes:
        return float(family.response(outcomes.y).std()) or 1.0, float(outcomes.scaled_residuals.std())
    logs = np.log(np.maximum(outcomes.fitted, 1e-300))
    log_odds = logs[:, 1:] - logs[:, :1]
    spread = math.sqrt(log_odds.var(axis=0).max() + LOGISTIC_VARIANCE)
    information = (outcomes.fitted * (1 - outcomes.fitted)).mean()
    return spread, 1 / math.sqrt(max(information, 1e-12))


def mean_baseline_loss(evidence: Evidence) -> float:
    """Return the best constant's mean held-out loss, of which skill is a share. It is NaN in place of 0."""
    return float(np.mean([fold.baseline_loss or 0.0 for fold in evidence.folds])) or math.nan


def sample_note(evidence: Evidence, rows: int | None = None) -> str:
    """Return a sentence, with a space before it, if a finding did not see every row, or else ""."""
    rows = len(evidence.sample.frame) if rows is None else rows
    return f" This was measured on a sample of {rows:,} rows." if rows < evidence.data.rows_used else ""
