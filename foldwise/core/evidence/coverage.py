"""How often a regression's prediction intervals hold the target, on rows that did not size them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.core.data.panels import entity_columns
from foldwise.core.evidence.evidence import Evidence, Sample
from foldwise.core.evidence.metrics import Coverage
from foldwise.core.models.error_scales import Columns, columns_of
from foldwise.core.models.intervals import Conformal
from foldwise.core.models.model import Model
from foldwise.core.tasks import REGRESSION

LEVEL = 0.9
FEWEST_ROWS = 10
FEWEST_ROWS_FOR_FIFTHS = 50


def _held_out_predictions(model: Model, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions in the sample of the rows that a fold predicted, and those predictions."""
    predicted = model.family.mean(sample.output)
    places = np.flatnonzero(sample.scored & np.isfinite(predicted))
    return places, predicted[places]


def conformal(model: Model, sample: Sample) -> Conformal | None:
    """Return conformal intervals that are sized by the held-out errors.

    Return None for a model that is no regression, that can use the classical interval, or that has too few
    held-out rows.
    """
    # The classical interval assumes equal variance, and whoever asks for HC3 errors doubts that. In a
    # weighted fit it also needs the row's weight, which a row to be scored does not have.
    is_weighted = bool(model.features.weight) and not model.features.has_dealt_cases
    is_uneven = is_weighted or model.params.get("std_errors") == "hc3"
    if model.task is not REGRESSION or (model.uncertainty and not is_uneven):
        return None
    places, predicted = _held_out_predictions(model, sample)
    if len(places) < FEWEST_ROWS:
        return None
    rows = model.features.rows(sample.frame, sample.frame.index.to_numpy()[places], places)
    return _fit_conformal(model, sample, places, predicted, columns_of(model.features, rows))


def _clusters(model: Model, frame: pd.DataFrame, places: np.ndarray) -> np.ndarray | None:
    """Return a number for the group or entity of the rows at these places, or None if they have none."""
    experiment = model.experiment
    keys = [experiment.group] if experiment.group else list(entity_columns(experiment))
    return frame.groupby(keys, dropna=False, observed=True).ngroup().to_numpy()[places] if keys else None


def _fit_conformal(
    model: Model, sample: Sample, places: np.ndarray, predicted: np.ndarray, columns: Columns
) -> Conformal:
    """Return the intervals that the held-out rows at these places in the sample give."""
    y, weight, _ = sample.outcomes.targets.take(places)
    clusters = _clusters(model, sample.frame, places)
    fitted = Conformal.fit(
        y, predicted, weight, proportional=model.family.log_link, columns=columns, clusters=clusters
    )
    if model.conformal is None:
        return fitted
    # Coverage must be that of the intervals which this model gives, so they treat the floor as its own do.
    return replace(fitted, follows_below_floor=model.conformal.follows_below_floor)


def coverage(evidence: Evidence) -> Coverage | None:
    """Return how often the prediction intervals hold the target, or None if that cannot be measured.

    Each fold's rows get the interval that the other folds' errors give, or else the classical one.
    """
    if evidence.coverage:
        return evidence.coverage
    model = evidence.model
    evidence = evidence.by_case
    sample = evidence.sample
    if not (model.uncertainty or model.conformal):
        return None
    places, predicted = _held_out_predictions(model, sample)
    y = sample.outcomes.y[places]
    folds = sample.fold[places]
    bounds = np.empty((2, len(places)))
    if model.uncertainty and not model.conformal:
        half_width = model.uncertainty.reach(model.encoding.apply(evidence.sampled_rows[places]), LEVEL)
        bounds[:] = model.family.mean(sample.output[places] + np.outer([-1, 1], half_width))
    else:

        def columns_at(which: np.ndarray) -> Columns:
            # If the model's intervals follow some feature, each fold's must find it again by themselves.
            if not (model.conformal and model.conformal.scales):
                return {}
            return columns_of(model.features, evidence.sampled_rows[places[which]])

        for in_fold in (folds == k for k in np.unique(folds)):
            if in_fold.all():
                return None
            others = _fit_conformal(
                model, sample, places[~in_fold], predicted[~in_fold], columns_at(~in_fold)
            )
            if others.highest_level < LEVEL:
                return None
            bounds[:, in_fold] = others.bounds(predicted[in_fold], LEVEL, columns_at(in_fold))
    is_covered = (bounds[0] <= y) & (y <= bounds[1])
    inside = is_covered[np.argsort(predicted, kind="stable")]
    fifths = np.array_split(inside, 5) if len(y) >= FEWEST_ROWS_FOR_FIFTHS else []
    return Coverage(
        "cross-conformal" if model.conformal else "classical",
        LEVEL,
        float(inside.mean()),
        float((bounds[1] - bounds[0]).mean()),
        tuple(float(part.mean()) for part in fifths),
    )
