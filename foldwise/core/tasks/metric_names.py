"""The metrics that a model can be judged on, and which way each is better."""

from foldwise.core.data.features import Features
from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import Experiment
from foldwise.core.wording import listing

OF_NUMBERS = ("r2", "mse", "rmse", "mae")
OF_FAMILIES = ("d2", "deviance", "d2_pinball", "pinball")
OF_FORECASTS = ("mase", "mae", "rmse", "mse")
AT_THE_CUTOFF = ("accuracy", "balanced_accuracy", "precision", "recall", "f1", "cost")
OF_CLASSES = (*AT_THE_CUTOFF, "roc_auc", "pr_auc", "log_loss", "brier")
# Lower is better. The others are scores, whose best is 1.
LOSSES = frozenset({"mase", "mse", "rmse", "mae", "deviance", "pinball", "log_loss", "brier", "cost"})


def oriented(metric: str, value: float) -> float:
    """Return the value, negated if the metric is a loss, so that higher is always better."""
    return -value if metric in LOSSES else value


def shortfall(metric: str, value: float) -> float:
    """Return how far the value lies from a perfect one: 0 for a loss, and 1 for a score."""
    return value if metric in LOSSES else 1 - value


def validate_metric(experiment: Experiment) -> None:
    """Raise an InputError for a `metric` or `costs` that is wrong whatever the table holds."""
    if experiment.target is None and (experiment.metric or experiment.costs):
        raise InputError("`metric` and `costs` are for a model with a target. Leave them out.")
    known = (*OF_NUMBERS, *OF_FAMILIES, *OF_CLASSES, *OF_FORECASTS)
    if experiment.metric is not None and experiment.metric not in known:
        raise InputError(
            f"metric: {experiment.metric!r} is not known. {suggestion(experiment.metric, known)}"
        )
    if experiment.metric == "cost" and not experiment.costs:
        raise InputError(
            "The metric `cost` needs `costs`, such as --cost false_positive=1 --cost false_negative=5."
        )


def require_measurable(experiment: Experiment, features: Features) -> None:
    """Refuse a `metric` or `costs` that this target or family does not have."""
    validate_metric(experiment)
    if experiment.costs and len(features.classes) != 2:
        kind = f"has {len(features.classes)}" if features.classes else "is a number"
        raise InputError(f"`costs` is for two classes, and {features.target!r} {kind}. Leave it out.")
    family = features.family
    family_metrics = (family.metric, family.loss_name) if family.metric else ()
    available = OF_CLASSES if features.classes else (*OF_NUMBERS, *family_metrics)
    if experiment.metric is not None and experiment.metric not in available:
        raise InputError(
            f"metric: a {experiment.model_name} model of {features.target!r} has no {experiment.metric}. "
            f"It has {listing(available, len(available))}."
        )
