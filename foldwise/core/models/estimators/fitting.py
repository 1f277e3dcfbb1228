"""Fits a user's estimator on one training set, and says what is worth knowing about the fit."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from foldwise.core.data.features import Features, Rows, spelling
from foldwise.core.errors import InputError
from foldwise.core.models.estimators import anatomy
from foldwise.core.models.estimators.making import make_repeatable
from foldwise.core.models.predictors.estimator import Fitted, OwnEstimator, estimator_inputs, running
from foldwise.core.models.spec import Fit
from foldwise.core.preprocessing.design import Design
from foldwise.core.tasks.classification import labels
from foldwise.core.wording import excerpt, listing

METHODS = ("predict_proba", "decision_function", "predict")  # From the most telling.
LONGEST_WARNING = 300
MOST_WARNINGS = 5


def fit_estimator(estimator: Any, name: str, design: Design, rows: Rows) -> Fit[OwnEstimator]:
    """Fit an unfitted estimator on these rows of the design."""
    from sklearn import config_context
    from sklearn.dummy import DummyClassifier
    from sklearn.exceptions import ConvergenceWarning

    features = design.encoding.features
    description = anatomy.description(estimator)
    make_repeatable(estimator, design.seed)
    present = np.unique(rows.y) if features.classes else np.arange(0)
    if len(present) == 1:  # The earliest rows along time may hold one class, which most estimators refuse.
        estimator = DummyClassifier()
    y = rows.y.copy()
    position_of = {}
    if features.classes:
        given = _labels_for(estimator, features, present)
        position_of = dict(zip(given.tolist(), present.tolist(), strict=True))
        y = given[np.searchsorted(present, rows.y)]
        _spell_class_weights(estimator, position_of, features.classes)
    weights = {} if rows.weight is None else {require_weights(estimator, name): rows.weight.copy()}

    with (
        running(name, "to fit", _what_it_was_given(features)),
        warnings.catch_warnings(record=True) as caught,
        config_context(enable_metadata_routing=False),
    ):
        warnings.simplefilter("always")
        estimator.fit(estimator_inputs(design.encoding, rows), y, **weights)
        learned = tuple(position_of[each] for each in estimator.classes_.tolist()) if position_of else ()
    method: Any = next(each for each in METHODS if hasattr(estimator, each)) if learned else "predict"
    predictor = OwnEstimator(name, description, Fitted(estimator), method, len(features.classes), learned)

    unconverged = [each for each in caught if issubclass(each.category, ConvergenceWarning)]
    others = [each for each in caught if each not in unconverged and not _is_for_developers(each)]
    notes = [*_notes(predictor), *_warnings_as_notes(name, others)]
    fit = Fit(predictor, notes=tuple(notes), cutoff=_own_cutoff(predictor, position_of))
    return replace(fit, problem=f"{name} says: {_words(unconverged[0])}") if unconverged else fit


def require_weights(estimator: Any, name: str) -> str:
    """Return the argument of `fit` that takes the weights, or refuse an estimator that has none."""
    if argument := anatomy.weight_argument(estimator):
        return argument
    raise InputError(
        f"`weight` cannot be used with {name}: the fit of {type(anatomy.last_step(estimator)[1]).__name__} "
        "takes no sample_weight. Leave `weight` out, or use an estimator that takes it."
    )


def _labels_for(estimator: Any, features: Features, present: np.ndarray) -> np.ndarray:
    """Return what the estimator is told each of the present classes is: its own label, where it may be."""
    own = labels(features.classes)[present]
    if not any("xgboost" in anatomy.library_of(part) for _, part in anatomy.parts(estimator)):
        return own
    # XGBoost takes only 0, 1, 2 and so on. Of two classes in words, its 1 is the positive one.
    return np.arange(len(own)) if own.dtype == object else np.argsort(np.argsort(own))


def _spell_class_weights(estimator: Any, position_of: dict[Any, int], classes: Sequence[str]) -> None:
    """Key each `class_weight` by the labels as they are given, since an experiment's keys are all text."""
    label_of = {classes[position]: label for label, position in position_of.items()}
    for _, part in anatomy.parts(estimator):
        weights = part.get_params(deep=False).get("class_weight")
        if isinstance(weights, dict):
            part.set_params(class_weight={label_of.get(spelling(key), key): w for key, w in weights.items()})


def _what_it_was_given(features: Features) -> str:
    if not features.typed:
        return "It was given the filled and encoded columns, as an array. Only a Pipeline gets a DataFrame."
    columns = listing([f"{name!r} ({kind})" for name, kind in features.typed.items()], 20)
    return f"It was given a DataFrame of {columns}. To give it other columns, list them in `features`."


def _own_cutoff(predictor: OwnEstimator, position_of: dict[Any, int]) -> float | None:
    """Return the probability from which it calls a row positive, if it has moved that from one half."""
    from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

    _, last = anatomy.last_step(predictor.estimator)
    if isinstance(last, TunedThresholdClassifierCV):
        threshold, label = last.best_threshold_, last._curve_scorer._get_pos_label()
    elif isinstance(last, FixedThresholdClassifier) and last.threshold != "auto":
        threshold, label = last.threshold, last.pos_label
    else:
        return None
    is_a_score = last.response_method == "decision_function" or predictor.method == "decision_function"
    probability = float(expit(threshold) if is_a_score else threshold)
    counted_class = position_of.get(label, predictor.learned[1])
    return probability if counted_class == 1 else float(np.nextafter(1 - probability, 1))


def _notes(predictor: OwnEstimator) -> Iterator[str]:
    if predictor.n_classes and predictor.method != "predict_proba":
        made = (
            "0 or 1"
            if predictor.method == "predict"
            else "only its decision function, brought between 0 and 1"
        )
        yield (
            f"{predictor.name} gives no probabilities, so `probability` is {made}. For real ones, wrap it in "
            "sklearn.calibration.CalibratedClassifierCV."
        )
    for _, part in anatomy.parts(predictor.estimator):
        for step, _, columns in getattr(part, "transformers_", ()) if _splits_columns(part) else ():
            if isinstance(columns, list) and not columns and step != "remainder":
                yield (
                    f"The step {step!r} selected no column. A Pipeline gets numbers as float64, dates as "
                    "datetime64, and categories and text as str."
                )


def _splits_columns(part: Any) -> bool:
    from sklearn.compose import ColumnTransformer

    return isinstance(part, ColumnTransformer)


def _is_for_developers(warning: warnings.WarningMessage) -> bool:
    return issubclass(warning.category, DeprecationWarning | PendingDeprecationWarning | ResourceWarning)


def _warnings_as_notes(name: str, caught: Sequence[warnings.WarningMessage]) -> list[str]:
    """Return each once, where Python would repeat it for every fold."""
    return [f"{name} warned: {words}" for words in dict.fromkeys(map(_words, caught))][:MOST_WARNINGS]


def _words(warning: warnings.WarningMessage) -> str:
    return excerpt(" ".join(str(warning.message).split()), LONGEST_WARNING)
