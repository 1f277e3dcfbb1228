"""Choosing settings by cross-validation within one training set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.core.data.folds import CellSet, Fold
from foldwise.core.families.family import weights_of
from foldwise.core.models.spec import Fit, Settings, TuningLoss
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.steps.step import Basis
from foldwise.core.tasks.classification import cheapest_cutoff, counts_by_cutoff
from foldwise.core.training.grid import AXES
from foldwise.core.training.study import Study

WIDEST_RANGE = 1e-9, 1e9
WIDENING_FACTORS = 10 ** (np.arange(1, 7) / 2)
REFINING_FACTORS = 10 ** (np.array([-3, -2, -1, 1, 2, 3]) / 8)
TIE = 1e-12  # Losses this close, relatively, are equal, and the simpler model wins.


@dataclass(frozen=True)
class CurvePoint:
    """One candidate's point on the tuning curve: its tuned settings and its mean losses."""

    params: dict[str, Any]
    validation: float
    std_error: float
    train: float | None
    admitted: bool = True  # False where a setting forbids the choice, such as for too small a segment.


@dataclass(frozen=True)
class Tuning:
    """The outcome of tuning: the chosen values, the name of the loss, and every candidate's point."""

    chosen: dict[str, Any]
    loss: str
    curve: tuple[CurvePoint, ...]


@dataclass(frozen=True)
class TuningTrial:
    """One candidate's settings, with its validation and training loss on each inner fold."""

    settings: Settings
    validation: np.ndarray  # The loss on each inner fold.
    train: np.ndarray
    admitted: bool = True

    @property
    def loss(self) -> float:
        return float(self.validation.mean())

    @property
    def std_error(self) -> float:
        count = len(self.validation)
        return (
            float(self.validation.std(ddof=1) / np.sqrt(count)) if count > 1 and self.loss < np.inf else 0.0
        )


def tune(
    study: Study, cells: CellSet, *, with_training_curve: bool = False
) -> tuple[Settings, Tuning | None]:
    """Return the best settings by cross-validation within these cells, and the record of the tuning.

    The record is None if there is nothing to tune, or if the cells allow no inner folds.
    """
    grid = study.grid
    folds = study.plan.folds.within(cells)
    if not grid.choices:
        return grid.first, None
    candidates = grid.candidates(study.plan.features, study.plan.rows_used)
    if not folds:
        return min(candidates, key=grid.complexity), None

    def attempt(more: Sequence[Settings]) -> list[TuningTrial]:
        return _cross_validate(study, folds, sorted(more, key=grid.complexity), with_training_curve)

    def simplest_within(margin: float) -> TuningTrial:
        """Return the simplest admitted trial whose loss is within `margin` of the lowest."""
        admitted = [trial for trial in trials if trial.admitted] or trials[:1]
        lowest = min(trial.loss for trial in admitted)
        close = [trial for trial in admitted if trial.loss <= lowest + margin + TIE * abs(lowest)]
        return min(close, key=lambda trial: grid.complexity(trial.settings))

    trials = attempt(candidates)
    for key in (key for key in grid.auto if AXES[key].is_penalty):
        while values := _penalties_beyond_range(trials, simplest_within(0), key):
            best = simplest_within(0).settings
            trials += attempt([best.model_copy(update={key: value}) for value in values])
        best = simplest_within(0).settings
        trials += attempt(
            [best.model_copy(update={key: float(getattr(best, key) * step)}) for step in REFINING_FACTORS]
        )
    tolerance = simplest_within(0).std_error if grid.first.one_se else 0
    chosen = simplest_within(tolerance).settings

    def varied(settings: Settings) -> dict[str, Any]:
        return {key: dict(settings)[key] for key in grid.choices}

    trials.sort(
        key=lambda trial: [
            *(getattr(trial.settings, key) for key in grid.ordered),
            *grid.complexity(trial.settings),
        ]
    )
    curve = [
        CurvePoint(
            varied(t.settings),
            t.loss,
            t.std_error,
            float(t.train.mean()) if with_training_curve else None,
            t.admitted,
        )
        for t in trials
    ]
    return chosen, Tuning(varied(chosen), _tuning_loss(study).name, tuple(curve))


def _tuning_loss(study: Study) -> TuningLoss:
    """Return the loss that tuning minimises: the model's own if it has one, or else its family's."""
    return study.spec.loss or TuningLoss(study.plan.features.family.loss_name, _family_losses)


def _family_losses(design: Design, predictors: Sequence[Any]) -> np.ndarray:
    """Return each predictor's weighted mean loss on the design's rows, with shape (n_predictors,)."""
    family = design.family
    if family.least_squares and predictors[0].weights_by_term() is not None:
        columns = np.hstack([predictor.weights_by_term() for predictor in predictors])
        return design.mean_squared_errors(columns[0], columns[1:])
    totals = np.zeros(len(predictors))
    for rows, X in predictors[0].batches(design):
        losses = np.array([family.losses(rows.y, rows.shifted(each.output(X))) for each in predictors])
        weights = design.row_weights(rows)
        totals += losses.sum(axis=1) if weights is None else losses @ weights
    return totals / design.total


def _penalties_beyond_range(trials: Sequence[TuningTrial], best: TuningTrial, key: str) -> list[float]:
    """Return further values of the penalty `key` if the best lies at an end of the range tried so far."""
    line = [
        trial
        for trial in trials
        if trial.settings.model_copy(update={key: getattr(best.settings, key)}) == best.settings
    ]
    line.sort(key=lambda trial: getattr(trial.settings, key))
    low, high = (getattr(trial.settings, key) for trial in (line[0], line[-1]))
    # A wholly flat curve means that, in the target's units, the useful penalties lie outside the range.
    flat = all(abs(trial.loss - best.loss) <= TIE * abs(best.loss) for trial in line)
    values: list[float] = []
    if flat or (best is line[0] and line[1].loss > best.loss + TIE * abs(best.loss)):
        values += (low / WIDENING_FACTORS).tolist()
    if flat or (best is line[-1] and line[-2].loss > best.loss + TIE * abs(best.loss)):
        values += (high * WIDENING_FACTORS).tolist()
    return [value for value in values if 0.99 * WIDEST_RANGE[0] < value < 1.01 * WIDEST_RANGE[1]]


def _fits_by_fold(
    study: Study, folds: Sequence[Fold], candidates: Sequence[Settings]
) -> Iterator[tuple[Design, Design, list[Fit]]]:
    """Yield each fold's training design, held-out design and fits. The candidates must share a basis."""
    start = None
    for fold in folds:
        design = study.design(fold.train, candidates[0].basis)
        fits = study.fit(design, candidates, start)
        yield design, design.held_out(fold.test), fits
        design.release()
        start = fits[0]


def _cross_validate(
    study: Study, folds: Sequence[Fold], candidates: Sequence[Settings], with_training: bool
) -> list[TuningTrial]:
    """Cross-validate the candidates, and return a TuningTrial of each. A loss that overflows is infinite."""
    by_basis: dict[Basis, list[Settings]] = {}
    for settings in candidates:
        by_basis.setdefault(settings.basis, []).append(settings)
    trials = []
    rows = study.plan.rows_used
    for group in by_basis.values():
        losses = np.zeros((2, len(folds), len(group)))
        refusals = np.zeros(len(group))
        for number, (train, test, fits) in enumerate(_fits_by_fold(study, folds, group)):
            predictors = [fit.predictor for fit in fits]
            refusals += [
                not each.admits(fit, train, rows) for each, fit in zip(group, predictors, strict=True)
            ]
            with np.errstate(over="ignore", invalid="ignore"):
                for side, design in enumerate((test, train)[: 1 + with_training]):
                    losses[side, number] = _tuning_loss(study).measure(design, predictors)
        losses[~(losses < 1e150)] = np.inf
        trials += [
            TuningTrial(settings, losses[0, :, i], losses[1, :, i], not refusals[i])
            for i, settings in enumerate(group)
        ]
    return trials


def choose_cutoff(study: Study, cells: CellSet, settings: Settings) -> float:
    """Return the cutoff of least cost, or else of best balanced accuracy, on inner folds of these cells."""
    held_out = [
        (rows.y, fits[0].predictor.output(X)[:, 1], weights_of(rows))
        for _, test, fits in _fits_by_fold(study, study.plan.folds.within(cells), [settings])
        for rows, X in fits[0].predictor.batches(test)
    ]
    if not held_out:
        return 0.5
    scores, true_positives, false_positives = counts_by_cutoff(
        *map(np.concatenate, zip(*held_out, strict=True))
    )
    costs = study.plan.experiment.costs
    if costs:
        return cheapest_cutoff(scores, true_positives, false_positives, costs)
    if len(scores) < 2 or not true_positives[-1] or not false_positives[-1]:
        return 0.5
    youden_index = true_positives / true_positives[-1] - false_positives / false_positives[-1]
    best = np.argmax(youden_index[:-1])
    return float(np.clip((scores[best] + scores[best + 1]) / 2, 1e-12, 1 - 1e-12))
