"""What can be read off a scikit-learn estimator: its parts, and what they take."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

# A wrapper keeps the estimator that predicts for it under one of these names.
WRAPPED = ("estimator", "regressor")
LONGEST_DESCRIPTION = 2_000


def parts(estimator: Any) -> Iterator[tuple[str, Any]]:
    """Yield the estimator and each one within it, with the prefix of its arguments, such as `model__`."""
    yield "", estimator
    for key, value in estimator.get_params(deep=True).items():
        if hasattr(value, "get_params") and not inspect.isclass(value):
            yield f"{key}__", value


def library_of(estimator: Any) -> set[str]:
    """Return the top-level packages of the estimator's class and of the classes that it derives from."""
    return {kind.__module__.partition(".")[0] for kind in type(estimator).__mro__}


def holds_a_pipeline(estimator: Any) -> bool:
    """Return whether it is a Pipeline, or wraps one as a search or a calibration does."""
    from sklearn.pipeline import Pipeline

    return any(isinstance(part, Pipeline) for _, part in parts(estimator))


def last_step(estimator: Any) -> tuple[str, Any]:
    """Return a Pipeline's last step with the prefix of its arguments. Any other estimator is its own."""
    from sklearn.pipeline import Pipeline

    if not isinstance(estimator, Pipeline):
        return "", estimator
    name, step = estimator.steps[-1]
    prefix, last = last_step(step)
    return f"{name}__{prefix}", last


def deciding_part(fitted: Any) -> Any:
    """Return the part whose `predict` gives the answer, behind any Pipelines and searches."""
    _, last = last_step(fitted)
    return deciding_part(last.best_estimator_) if hasattr(last, "best_estimator_") else last


def weight_argument(estimator: Any) -> str | None:
    """Return the argument of `fit` that brings the rows' weights to what predicts, or None if none does."""
    prefix, last = last_step(estimator)
    parameters = inspect.signature(last.fit).parameters
    wrapped = next((getattr(last, key) for key in WRAPPED if hasattr(getattr(last, key, None), "fit")), None)
    if "sample_weight" in parameters:
        return f"{prefix}sample_weight"
    passes_on = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if not passes_on:
        return None
    if wrapped is not None:
        inner = weight_argument(wrapped)
        return inner and prefix + inner
    # A vote or a stack hands the one name to every member.
    members = [weight_argument(member) for _, member in getattr(last, "estimators", ()) if member != "drop"]
    return f"{prefix}sample_weight" if set(members) == {"sample_weight"} else None


def description(estimator: Any) -> str:
    """Return the estimator as scikit-learn prints it, on one line and the same in every process."""
    if "xgboost" in library_of(estimator):  # It prints every argument, though most are None.
        given = {key: value for key, value in estimator.get_params().items() if value is not None}
        return f"{type(estimator).__name__}({', '.join(f'{key}={value!r}' for key, value in given.items())})"
    text = re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(repr(estimator).split()))
    return text[:LONGEST_DESCRIPTION]
