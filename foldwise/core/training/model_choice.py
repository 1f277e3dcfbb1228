"""Which model an experiment gets, and whether its settings and its target suit that model."""

from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import Experiment
from foldwise.core.models.catalogue import MODELS, find_model
from foldwise.core.table import Profile
from foldwise.core.training.grid import ParameterGrid


def validate_model(experiment: Experiment) -> None:
    """Refuse an unknown model or setting. It needs no table."""
    if experiment.model is None:
        if experiment.target is None:
            raise InputError(
                "There is nothing to learn: name the column to predict with --target, "
                "or find structure without one with --model kmeans or --model pca."
            )
        return
    spec = find_model(experiment.model)
    ParameterGrid.parse(spec, experiment.params)
    if spec.task.has_target and experiment.target is None:
        raise InputError(f"{spec.name} needs a column to predict: name it with --target.")
    if not spec.task.has_target and experiment.target is not None:
        raise InputError(
            f"{spec.name} takes no target. To leave {experiment.target!r} out of it, use --exclude instead."
        )
    if not spec.task.has_classes and (experiment.positive is not None or experiment.cutoff != 0.5):
        raise InputError(f"`positive` and `cutoff` are for classifiers, and {spec.name} is not one.")


def choose_model(experiment: Experiment, profile: Profile) -> Experiment:
    """The experiment with a model that suits its target."""
    if experiment.target is None:
        return experiment
    columns = {column.name: column for column in profile.columns}
    if experiment.target not in columns:
        raise InputError(
            f"{profile.origin} has no {experiment.target!r}. {suggestion(experiment.target, columns)}"
        )
    target = columns[experiment.target]
    if target.kind == "date":
        raise InputError(f"The target {target.name!r} holds dates. Derive a number of days with --query.")
    if experiment.model is None:
        is_label = target.kind != "numeric" or target.distinct == 2
        experiment = experiment.changed(model="logistic" if is_label else "ridge")
        validate_model(experiment)
    spec = find_model(str(experiment.model))
    if target.kind != "numeric" and not spec.task.has_classes and target.distinct:
        classifiers = " or ".join(name for name, other in MODELS.items() if other.task.has_classes)
        raise InputError(
            f"{spec.name} predicts a number, but the target {target.name!r} holds text. Use {classifiers}."
        )
    return experiment.changed(model=spec.name)
