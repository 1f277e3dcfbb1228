"""Fits a user's estimator on one training set, and says what is worth knowing about the fit."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_softmax

from foldwise.core.data.features import Features, Rows, spelling
from foldwise.core.errors import InputError
from foldwise.core.models.estimators import anatomy
from foldwise.core.models.estimators.decision_rule import decision_rule_of
from foldwise.core.models.estimators.making import make_repeatable
from foldwise.core.models.predictors.estimator import (
    Fitted,
    OwnEstimator,
    estimator_inputs,
    running,
    scores_by_class,
)
from foldwise.core.models.spec import Fit
from foldwise.core.preprocessing.design import Design
from foldwise.core.redaction import redacted
from foldwise.core.tasks.classification import labels
from foldwise.core.user_code.estimators import cloned
from foldwise.core.wording import excerpt, listing

METHODS = ("predict_proba", "decision_function", "predict")  # The most informative comes first.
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
    y = rows.y
    position_of = {}
    if features.classes:
        given_labels = _labels_for(estimator, features, present)
        position_of = dict(zip(given_labels.tolist(), present.tolist(), strict=True))
        y = given_labels[np.searchsorted(present, rows.y)]
        _spell_class_weights(estimator, position_of, features.classes)
    weight_argument = None if rows.weight is None else require_weights(estimator, name)

    def fitted(unfitted: Any, which: np.ndarray) -> Any:
        """Return the estimator fitted on copies of these rows, since a step may write to what it is given."""
        part = rows[which]
        weights = {weight_argument: part.weight} if weight_argument else {}
        unfitted.fit(estimator_inputs(design.encoding, part), y[which], **weights)
        return unfitted

    with (
        running(name, "to fit", _input_advice(features)),
        warnings.catch_warnings(record=True) as caught,
        config_context(enable_metadata_routing=False),
    ):
        warnings.simplefilter("always")
        fitted(estimator, np.arange(len(rows)))
        learned = tuple(position_of[each] for each in estimator.classes_.tolist()) if position_of else ()
        method: Any = next(each for each in METHODS if hasattr(estimator, each)) if learned else "predict"
        predictor = OwnEstimator(name, description, Fitted(estimator), method, len(features.classes), learned)
        if method == "decision_function":
            held_out = _stratified_quarter(rows.y, design.seed)
            trial = fitted(cloned(estimator, name), ~held_out) if held_out.any() else None
            predictor = replace(predictor, sharpness=_log_odds_factor(trial, learned, design, rows[held_out]))
        rule = decision_rule_of(predictor, position_of, design.encoding, rows)

    unconverged = [each for each in caught if issubclass(each.category, ConvergenceWarning)]
    others = [each for each in caught if each not in unconverged and not _is_for_developers(each)]
    notes = [*_estimator_notes(predictor), *rule.notes, *_warnings_as_notes(name, others)]
    fit = Fit(predictor, notes=tuple(notes), cutoff=rule.cutoff)
    return replace(fit, problem=f"{name} says: {_warning_text(unconverged[0])}") if unconverged else fit


def _stratified_quarter(y: np.ndarray, seed: int) -> np.ndarray:
    """Return a boolean mask of a random quarter of each class's rows, rounded down."""
    random = np.random.default_rng(seed)
    flags = np.zeros(len(y), dtype=bool)
    for label in np.unique(y):
        flags[random.permutation(np.flatnonzero(y == label))[3::4]] = True
    return flags


def _log_odds_factor(trial: Any, learned: Sequence[int], design: Design, rows: Rows) -> float:
    """Return the factor that best turns a decision function into log-odds, on rows that `trial` never saw.

    This is temperature scaling (Guo et al., 2017), which leaves each row's predicted class as it is.
    """
    from scipy.optimize import minimize_scalar

    if trial is None:
        return 1.0
    scores = scores_by_class(trial.decision_function(estimator_inputs(design.encoding, rows)))
    unit = float(scores.std(axis=1).mean()) or 1.0
    is_actual = rows.y[:, None] == np.array(learned)
    # As in Platt's scaling, smoothed targets keep the factor finite when every row is predicted correctly.
    targets = (is_actual * len(rows) + 1) / (len(rows) + len(learned))

    def log_loss(log_factor: float) -> float:
        losses = -(targets * log_softmax(np.exp(log_factor) * scores / unit, axis=1)).sum(axis=1)
        return float(np.average(losses, weights=design.row_weights(rows)))

    return float(np.exp(minimize_scalar(log_loss, bounds=(-8, 8), method="bounded").x) / unit)


def require_weights(estimator: Any, name: str) -> str:
    """Return the argument of `fit` that takes the weights, or refuse an estimator that has none."""
    argument = anatomy.weight_argument(estimator)
    if argument:
        return argument
    raise InputError(
        f"`weight` cannot be used with {name}: the fit of {type(anatomy.last_step(estimator)[1]).__name__} "
        "takes no sample_weight. Leave `weight` out, or use an estimator that takes it."
    )


def _labels_for(estimator: Any, features: Features, present: np.ndarray) -> np.ndarray:
    """Return the label to give the estimator for each present class: the table's own, if it takes that."""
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


def _input_advice(features: Features) -> str:
    """Return the advice, for an error message, that says in what form the estimator got its input."""
    if not features.typed:
        return "It was given the filled and encoded columns, as an array. Only a Pipeline gets a DataFrame."
    columns = listing([f"{name!r} ({kind})" for name, kind in features.typed.items()], 20)
    return f"It was given a DataFrame of {columns}. To give it other columns, list them in `features`."


def _estimator_notes(predictor: OwnEstimator) -> Iterator[str]:
    """Yield a note if the estimator has no probabilities, and one for each step that selected no column."""
    if predictor.n_classes and predictor.method != "predict_proba":
        made = "0 or 1" if predictor.method == "predict" else "its decision function, scaled on held-out rows"
        yield f"{predictor.name} gives no probabilities of its own, so each `probability` is {made}."
    for _, part in anatomy.parts(predictor.estimator):
        for step, _, columns in getattr(part, "transformers_", ()) if _is_column_transformer(part) else ():
            if isinstance(columns, list) and not columns and step != "remainder":
                yield (
                    f"The step {step!r} selected no column. A Pipeline gets numbers as float64, dates as "
                    "datetime64, categories and text as str, and truth values as bool."
                )


def _is_column_transformer(part: Any) -> bool:
    from sklearn.compose import ColumnTransformer

    return isinstance(part, ColumnTransformer)


def _is_for_developers(warning: warnings.WarningMessage) -> bool:
    return issubclass(warning.category, DeprecationWarning | PendingDeprecationWarning | ResourceWarning)


def _warnings_as_notes(name: str, caught: Sequence[warnings.WarningMessage]) -> list[str]:
    """Return a note for each of the first few distinct warnings, which Python would repeat in every fold."""
    return [f"{name} warned: {words}" for words in dict.fromkeys(map(_warning_text, caught))][:MOST_WARNINGS]


def _warning_text(warning: warnings.WarningMessage) -> str:
    """Return a warning's message on one line, shortened if it is long."""
    return excerpt(redacted(" ".join(str(warning.message).split())), LONGEST_WARNING)
