"""Makes an unfitted estimator from the object that an experiment names, and its arguments."""

import inspect
from collections.abc import Mapping
from typing import Any

from foldwise.core.errors import InputError, suggestion
from foldwise.core.models.estimators.anatomy import library_of, parts
from foldwise.core.models.predictors.estimator import running
from foldwise.core.user_code.estimators import cloned

# Without a seed these are repeatable already, and a seed would change their published results.
SEEDED_LIBRARIES = {"lightgbm", "xgboost"}
LIGHTGBM_VERBOSITY = {"verbose", "verbosity"}


def make_estimator(named: Any, arguments: Mapping[str, Any], name: str) -> Any:
    """Return a new estimator. `named` is an estimator, its class, or a function that returns one."""
    remaining = dict(arguments)
    listed: list[str] = []
    if _is_factory(named):
        listed = list(inspect.signature(named).parameters)
        factory_arguments = {key: remaining.pop(key) for key in arguments if _accepts_argument(named, key)}
        with running(name, "to make an estimator", "Correct `params`."):
            named = named(**factory_arguments)
    if not (hasattr(named, "fit") and hasattr(named, "get_params")):
        raise InputError(
            f"{name} gives a {type(named).__name__}, which is not a scikit-learn estimator. Name an "
            "estimator, its class, or a function that returns one."
        )
    estimator = cloned(named, name)
    _require_known(estimator, remaining, listed, name)
    with running(name, "to take its settings", "Correct `params`."):
        estimator.set_params(**remaining)
    return estimator


def _is_factory(named: Any) -> bool:
    """Return whether this is a class or a function to call, and not an estimator already."""
    return inspect.isclass(named) or (callable(named) and not hasattr(named, "fit"))


def _accepts_argument(maker: Any, key: str) -> bool:
    """Return whether the class or function accepts `key` as a keyword argument of its own."""
    parameters = inspect.signature(maker).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return key in parameters or (takes_any and "__" not in key)


def _require_known(estimator: Any, arguments: Mapping[str, Any], listed: list[str], name: str) -> None:
    """Refuse an unknown argument. `listed` are those of the class or function that made the estimator."""
    known = estimator.get_params(deep=True)
    # LightGBM and XGBoost take further arguments than they list.
    open_prefixes = {
        prefix for prefix, part in parts(estimator) if _accepts_argument(type(part), "any further name")
    }
    for key in arguments:
        step, separator, _ = key.rpartition("__")
        if key not in known and step + separator not in open_prefixes:
            in_a_step = [other for other in known if other.endswith(f"__{key}")]
            hint = f"Did you mean {in_a_step[-1]!r}?" if in_a_step else suggestion(key, [*listed, *known])
            raise InputError(f"Settings of {name}: unknown key {key!r}. {hint}")


def make_repeatable(estimator: Any, seed: int) -> None:
    """Give the seed to each part that has none, and keep LightGBM from logging every round."""
    for _, part in parts(estimator):
        arguments = part.get_params(deep=False)
        if arguments.get("random_state", seed) is None and not library_of(part) & SEEDED_LIBRARIES:
            part.set_params(random_state=seed)
        if "lightgbm" in library_of(part) and not LIGHTGBM_VERBOSITY & arguments.keys():
            part.set_params(verbose=-1)
        splitter = arguments.get("cv")
        if getattr(splitter, "random_state", seed) is None and getattr(splitter, "shuffle", True):
            splitter.random_state = seed
