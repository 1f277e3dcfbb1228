"""Which class a user's classifier predicts. foldwise decides by probability, and its `predict` may not."""

import math
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from scipy.special import expit

from foldwise.core.data.features import Rows
from foldwise.core.errors import InputError
from foldwise.core.models.estimators.anatomy import deciding_part
from foldwise.core.models.predictors.estimator import OwnEstimator
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.tasks.classification import predict_classes

# This many rows are compared first. Most classifiers agree with their probabilities there, and need no more.
ROWS_COMPARED_FIRST = 1_000


@dataclass(frozen=True)
class DecisionRule:
    """How a classifier's `predict` relates to its probabilities: a cutoff, or notes if none matches it."""

    cutoff: float | None = None  # A row is positive at or above this probability. None stands for 0.5.
    notes: tuple[str, ...] = ()


def decision_rule_of(
    predictor: OwnEstimator, position_of: dict[Any, int], encoding: Encoding, rows: Rows
) -> DecisionRule:
    """Return the cutoff that reproduces the estimator's own `predict`, or a note that none does.

    `position_of` maps each of the estimator's labels to its index among the target's classes. `rows` are the
    training rows.
    """
    if predictor.method == "predict" or len(predictor.learned) < 2:
        return DecisionRule()
    _refuse_scores_of_pairs(predictor)
    cutoff = _stated_cutoff(predictor, position_of)
    if cutoff is not None:
        return DecisionRule(cutoff)

    for sample in (rows.evenly_spaced(ROWS_COMPARED_FIRST), rows):
        X = predictor.inputs(encoding, sample)
        probabilities = predictor.output(X)
        labels = np.ravel(predictor.estimator.predict(X)).tolist()
        own_classes = np.array([position_of.get(label, -1) for label in labels])
        differs = own_classes != predict_classes(probabilities, 0.5)
        if not differs.any():
            return DecisionRule()

    if predictor.n_classes == 2 and (own_classes >= 0).all():
        highest_negative = probabilities[own_classes == 0, 1].max(initial=0.0)
        lowest_positive = probabilities[own_classes == 1, 1].min(initial=1.0)
        if highest_negative < lowest_positive:
            return DecisionRule(_roundest_between(float(highest_negative), float(lowest_positive)))
    note = (
        f"The `predict` of {predictor.name} does not follow its probabilities on "
        f"{differs.sum():,} of {len(rows):,} training rows. foldwise predicts each class from the "
        "probabilities, so its predictions will differ from the estimator's. Put any rule of "
        f"your own into `{predictor.method}`."
    )
    return DecisionRule(notes=(note,))


def _roundest_between(low: float, high: float) -> float:
    """Return a number of the fewest decimals that is above `low` and at most `high`."""
    middle = max((low + high) / 2, math.nextafter(low, 1))
    rounded = (round(middle, decimals) for decimals in count(1))
    return next(number for number in rounded if low < number <= high)


def _refuse_scores_of_pairs(predictor: OwnEstimator) -> None:
    """Raise an InputError for a one-against-one decision function, which has no score for each class."""
    shape = getattr(deciding_part(predictor.estimator), "decision_function_shape", None)
    if shape == "ovo" and predictor.method == "decision_function" and len(predictor.learned) > 2:
        raise InputError(
            f"{predictor.name} gives a score for each pair of classes. foldwise needs one for each class. "
            'Give it decision_function_shape="ovr", which changes none of its predictions.'
        )


def _stated_cutoff(predictor: OwnEstimator, position_of: dict[Any, int]) -> float | None:
    """Return the threshold of one of scikit-learn's two wrappers, as a probability of the positive class."""
    from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

    last = deciding_part(predictor.estimator)
    if isinstance(last, TunedThresholdClassifierCV):
        threshold = last.best_threshold_
        label = last._curve_scorer._get_pos_label()
    elif isinstance(last, FixedThresholdClassifier) and last.threshold != "auto":
        threshold = last.threshold
        label = last.pos_label
    else:
        return None
    if last.response_method == "decision_function" and predictor.method != "decision_function":
        raise InputError(
            f"{predictor.name} sets its threshold on the decision function, but foldwise uses the "
            'probability. Give it response_method="predict_proba".'
        )
    is_a_score = predictor.method == "decision_function"
    probability = float(expit(predictor.sharpness * threshold) if is_a_score else threshold)
    counted_class = position_of.get(label, predictor.learned[1])
    return probability if counted_class == 1 else float(np.nextafter(1 - probability, 1))
