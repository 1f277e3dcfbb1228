"""A user's estimator as a ModelSpec, so that folds, tuning and checks treat it like one of ours."""

from dataclasses import replace
from functools import cache
from typing import Any, NoReturn

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.models.estimators import anatomy
from foldwise.core.models.estimators.fitting import fit_estimator, require_weights
from foldwise.core.models.estimators.making import make_estimator
from foldwise.core.models.estimators.rehearsal import rehearse
from foldwise.core.models.estimators.settings import EstimatorSettings, PipelineSettings, balancing_arguments
from foldwise.core.models.spec import Fit, ModelSpec, one_by_one
from foldwise.core.preprocessing.design import Design
from foldwise.core.tasks import CLASSIFICATION, REGRESSION
from foldwise.core.user_code.importing import import_object

# For these arguments, `auto` tunes over a range of ours. For any other, "auto" is passed to the estimator.
TUNED_BY_AUTO = ("alpha", "C", "l1_ratio", "max_depth")


@cache
def stored_spec(name: str, *, has_classes: bool, is_pipeline: bool) -> ModelSpec:
    """Return what is known of a fitted estimator without importing it."""
    given = "the typed columns" if is_pipeline else "the filled and encoded columns"
    return ModelSpec(
        name=name,
        description=f"Your own estimator, given {given}",
        task=CLASSIFICATION if has_classes else REGRESSION,
        settings=PipelineSettings if is_pipeline else EstimatorSettings,
        fit=_not_imported,
        is_estimator=True,
        typed_columns=is_pipeline,
    )


def _not_imported(*_: Any) -> NoReturn:
    raise AssertionError("Only `estimator_spec` can fit an estimator.")


def estimator_spec(experiment: Experiment) -> ModelSpec:
    """Import the experiment's estimator, and return how to fit it. Refuse one that does not suit."""
    name = experiment.model_name
    named = import_object(str(experiment.model), experiment.code)
    example = first_estimator(experiment, named)
    has_classes = _is_classifier(example, name)
    _refuse_frozen_parts(example, name)
    if experiment.weight:
        require_weights(example, name)

    def fit(design: Design, settings: EstimatorSettings) -> Fit:
        return fit_estimator(make_estimator(named, settings.arguments, name), name, design, design.rows)

    def try_storing(design: Design, settings: EstimatorSettings) -> None:
        rehearse(make_estimator(named, settings.arguments, name), name, design)

    spec = stored_spec(name, has_classes=has_classes, is_pipeline=anatomy.holds_a_pipeline(example))
    # Among the settings, an object's own balancing tells the checks that its probabilities are shifted.
    defaults = balancing_arguments(example.get_params(deep=True))
    return replace(spec, fit=one_by_one(fit), rehearse=try_storing, defaults=defaults)


def first_estimator(experiment: Experiment, named: Any) -> Any:
    """Return the unfitted estimator that has the first value of each list in `params`."""
    first = {
        key: value[0] if isinstance(value, list) else value
        for key, value in experiment.params.items()
        if value not in (None, []) and not (value == "auto" and key in TUNED_BY_AUTO)
    }
    settings = EstimatorSettings.parse(first, f"Settings of {experiment.model_name}")
    return make_estimator(named, settings.arguments, experiment.model_name)


def _is_classifier(estimator: Any, name: str) -> bool:
    """Return True for a classifier and False for a regressor. Refuse any other estimator."""
    from sklearn.base import is_classifier, is_regressor

    # A class that does not derive from BaseEstimator has no tags, and scikit-learn then raises.
    if hasattr(estimator, "__sklearn_tags__") and (is_classifier(estimator) or is_regressor(estimator)):
        return bool(is_classifier(estimator))
    kind = type(anatomy.last_step(estimator)[1]).__name__
    raise InputError(
        f"{name} cannot be the model, because scikit-learn recognises {kind} as neither a "
        "classifier nor a regressor. Derive your class from ClassifierMixin or RegressorMixin "
        "first, and from BaseEstimator second."
    )


def _refuse_frozen_parts(estimator: Any, name: str) -> None:
    from sklearn.frozen import FrozenEstimator

    if any(isinstance(part, FrozenEstimator) for _, part in anatomy.parts(estimator)):
        raise InputError(
            f"{name} holds a FrozenEstimator, which cannot be refitted in each fold. It may have seen "
            "the held-out rows, so its cross-validated score could be too good. Give the estimator "
            "without freezing it."
        )
