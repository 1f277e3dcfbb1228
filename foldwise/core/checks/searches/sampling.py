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
    """A seeded choice of these ascending places."""
    if len(places) <= most:
        return places
    return np.sort(np.random.default_rng(evidence.experiment.seed).choice(places, most, replace=False))


def some_rows(evidence: Evidence, most: int) -> np.ndarray:
    return at_most(most, np.arange(len(evidence.sample.frame)), evidence)


def shuffling(columns: Sequence[str], frame: pd.DataFrame, evidence: Evidence) -> pd.DataFrame:
    """Return these rows with the cells of some columns dealt out again, in a seeded order."""
    order = np.random.default_rng(evidence.experiment.seed).permutation(len(frame))
    shuffled = frame.copy()
    offsets = [offset_column(name) for name in columns if offset_column(name) in frame]
    for name in (*columns, *offsets):
        shuffled[name] = frame[name].array[order]
    return shuffled


def working_residuals(family: Family, outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A regression as weighted least squares sees it: the fit less any offset, Pearson's residuals, and
    the roots of the rows' weights.
    """
    errors, information = family.errors_and_information(outcomes.y, outcomes.fitted)
    weight = 1 if outcomes.prior_weights is None else outcomes.prior_weights / outcomes.prior_weights.mean()
    fitted = outcomes.fitted if outcomes.offsets is None else outcomes.fitted - outcomes.offsets
    return fitted, errors * np.sqrt(weight / information), np.sqrt(weight * information)


def response_spread(evidence: Evidence) -> tuple[float, float]:
    """The deviation of the target and of a row's noise, on the scale of the model's coefficients."""
    outcomes = evidence.sample.outcomes
    family = evidence.model.family
    if family.takes_exposure:
        fitted, pearson, roots = working_residuals(family, outcomes)
        noise = math.sqrt(pearson @ pearson / (roots @ roots))
        return math.hypot(fitted.std(), noise) or 1.0, noise
    if not evidence.task.has_classes:
        return float(family.response(outcomes.y).std()) or 1.0, float(outcomes.scaled_residuals.std())
    logs = np.log(np.maximum(outcomes.fitted, 1e-300))
    spread = math.sqrt((logs[:, 1:] - logs[:, :1]).var(axis=0).max() + LOGISTIC_VARIANCE)
    information = (outcomes.fitted * (1 - outcomes.fitted)).mean()
    return spread, 1 / math.sqrt(max(information, 1e-12))


def loss_of_a_guess(evidence: Evidence) -> float:
    """Return the best constant's mean held-out loss, of which skill is a share. It is NaN in place of 0."""
    return float(np.mean([fold.baseline_loss or 0.0 for fold in evidence.folds])) or math.nan


def sample_note(evidence: Evidence, rows: int | None = None) -> str:
    """A sentence, with a space before it, for a finding that did not see every row."""
    rows = len(evidence.sample.frame) if rows is None else rows
    return f" Measured on a seeded sample of {rows:,} rows." if rows < evidence.rows_used else ""
