"""Which model an experiment gets, and whether its settings and its target suit that model."""

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.models.catalogue import MODELS, spec_of
from foldwise.core.models.spec import FamilySettings, ModelSpec
from foldwise.core.table import Column, Profile
from foldwise.core.training.grid import ParameterGrid


def validate_model(experiment: Experiment) -> None:
    """Raise InputError for an unknown model or setting, or keys that do not suit it. No table is needed."""
    if experiment.model is None:
        if experiment.target is None:
            raise InputError(
                "There is nothing to learn: name the column to predict with --target, "
                "or find structure without one with --model kmeans or --model pca."
            )
        return
    spec = spec_of(experiment)
    settings = ParameterGrid.parse(spec, experiment.params).first
    if spec.task.has_target and experiment.target is None:
        raise InputError(f"{spec.name} needs a column to predict: name it with --target.")
    if not spec.task.has_target and experiment.target is not None:
        raise InputError(
            f"{spec.name} takes no target. To leave {experiment.target!r} out of it, use --exclude instead."
        )
    if not spec.task.has_target and experiment.weight is not None:
        raise InputError(f"`weight` is for a model with a target, and {spec.name} has none. Leave it out.")
    if experiment.exposure is not None and not settings.make_family(0).takes_exposure:
        raise InputError(
            "`exposure` is for the poisson, gamma and tweedie families. "
            + (
                "Add --param family=poisson."
                if spec.any_target
                else f"In place of {spec.name}, use --model poisson."
            )
        )
    if not spec.any_target:
        _refuse_keys_for_classes(experiment, spec)


def _refuse_keys_for_classes(experiment: Experiment, spec: ModelSpec) -> None:
    if not spec.task.has_classes and (experiment.positive is not None or experiment.cutoff != 0.5):
        what = "predicts a number for this target" if spec.any_target else "is not one"
        raise InputError(
            f"`positive` and `cutoff` are for classifiers, and {spec.name} {what}. Leave them out."
        )


def is_label(target: Column) -> bool:
    """Return whether the target looks like classes: it is not numeric, or it has just two values."""
    return target.kind != "numeric" or target.distinct == 2


def choose_model(experiment: Experiment, profile: Profile) -> tuple[Experiment, ModelSpec]:
    """Return the experiment with a model that suits its target, and that model's spec for the target's task.

    The experiment's column names must already be spelt as in the table.
    """
    if experiment.target is None:
        return experiment, spec_of(experiment)
    target = profile.by_name[experiment.target]
    if target.kind == "date":
        raise InputError(f"The target {target.name!r} holds dates. Derive a number of days with --query.")
    if target.only_rounding:
        raise InputError(f"The target {target.name!r} varies only by rounding error. Choose another.")
    # Two amounts in two rows are not two classes.
    has_labels = is_label(target) and (target.kind != "numeric" or profile.n_rows - target.missing > 2)
    if experiment.model is None:
        default = "poisson" if experiment.exposure else "logistic" if has_labels else "ridge"
        experiment = experiment.changed(model=default)
        validate_model(experiment)
    spec = spec_of(experiment)
    settings = ParameterGrid.parse(spec, experiment.params).first
    if isinstance(settings, FamilySettings):
        spec = spec.for_target(has_labels if settings.wants_classes is None else settings.wants_classes)
        _refuse_keys_for_classes(experiment, spec)
    if target.kind != "numeric" and not spec.task.has_classes and target.distinct:
        classifiers = " or ".join(name for name, other in MODELS.items() if other.task.has_classes)
        classifiers = "a classifier" if spec.is_estimator else classifiers
        remedy = "Leave `family` out" if spec.any_target else f"Use {classifiers}"
        raise InputError(
            f"{spec.name} predicts a number, but the target {target.name!r} holds text. {remedy}."
        )
    return experiment if spec.is_estimator else experiment.changed(model=spec.name), spec
