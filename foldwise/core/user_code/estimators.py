"""Turns an estimator that a Python call hands over into an experiment's `model` and `params`."""

import hashlib
import inspect
import math
import sys
from typing import Any

from foldwise.core.errors import InputError
from foldwise.core.user_code.errors import describe_error
from foldwise.core.user_code.importing import folder_of
from foldwise.core.user_code.objects import function_digest, hold, is_held

# In `params` these are foldwise's own settings, so an estimator's arguments of these names stay with it.
OWN_SETTINGS = ("standardize", "one_se", "min_level_rows")


def keys_for_estimator(estimator: Any) -> tuple[str, dict[str, Any]]:
    """Return the `model` and `params` that stand for an estimator, its class, or a function making it.

    A library's estimator with plain arguments becomes its import path, which any process can follow. Any
    other is held by this process.
    """
    if inspect.isclass(estimator) or inspect.isfunction(estimator):
        return _path_or_held(estimator), {}
    from joblib import hash as digest_of

    from foldwise.core.user_code.storage import EstimatorFile
    from foldwise.core.user_code.stored_modules import modules_digest

    path = public_path(type(estimator))
    unfitted = cloned(estimator, path)
    arguments = _plain_arguments(unfitted)
    if arguments is not None and _is_from_a_library(type(unfitted)):
        return path, arguments
    file = EstimatorFile.of(unfitted, path)
    file.require_loadable(path)
    digest = hashlib.sha256(f"{digest_of(unfitted)} {modules_digest(file.modules)}".encode()).hexdigest()
    return hold_as(unfitted, path, digest), {}


def shown_name(model: str | None) -> str:
    """Return the text of the key `model`, or for an object that a Python call gave, the path of its class."""
    return str(model).partition("#")[0].replace(":", ".") if is_held(model) else str(model)


def hold_as(target: Any, path: str, digest: str) -> str:
    """Return the text that stands for an object in this process, and that shows as `path`."""
    module, _, name = path.replace(":", ".").rpartition(".")
    return hold(target, f"{module}:{name}", digest)


def cloned(estimator: Any, name: str) -> Any:
    """Return an unfitted copy of the estimator."""
    from sklearn.base import clone

    try:
        return clone(estimator)
    except Exception as error:
        raise InputError(
            f"{name} cannot be cloned, and each fold needs a copy of its own: {describe_error(error)}. "
            "Derive it from sklearn.base.BaseEstimator, and keep each argument of __init__ as it was given."
        ) from error


def public_path(target: Any) -> str:
    """Return the shortest import path of a class or function, such as `lightgbm.LGBMClassifier`."""
    parts = target.__module__.split(".")
    modules = (".".join(parts[:length]) for length in range(1, len(parts)))
    exporting = (name for name in modules if getattr(sys.modules.get(name), target.__name__, None) is target)
    return f"{next(exporting, target.__module__)}.{target.__name__}"


def _path_or_held(maker: Any) -> str:
    """Return the import path of a library's class or function, or a held reference for any other."""
    path = public_path(maker)
    return path if _is_from_a_library(maker) else hold_as(maker, path, function_digest(maker))


def _is_from_a_library(target: Any) -> bool:
    """Return whether the class or function can be imported by its name from a module not the user's."""
    module = target.__module__
    is_importable = getattr(sys.modules.get(module), target.__name__, None) is target
    return is_importable and module != "__main__" and not folder_of(module)


def _plain_arguments(estimator: Any) -> dict[str, Any] | None:
    """Return the arguments that differ from their defaults, or None unless `params` can hold them all."""
    from joblib import hash as digest_of

    estimator_class = type(estimator)
    try:
        defaults = estimator_class().get_params(deep=False)
    except TypeError:  # It has an argument without a default.
        return None
    arguments = {
        key: value
        for key, value in estimator.get_params(deep=False).items()
        if key not in defaults or repr(value) != repr(defaults[key])
    }
    if not all(key not in OWN_SETTINGS and _is_plain(value) for key, value in arguments.items()):
        return None
    # An estimator may have state that is no argument, as from `set_output`. A rebuilt one would lack it.
    rebuilt = cloned(estimator_class(**arguments), estimator_class.__name__)
    is_reproduced = digest_of(vars(rebuilt)) == digest_of(vars(estimator))
    return arguments if is_reproduced else None


def _is_plain(value: Any) -> bool:
    """Return whether the value means in `params` what it means to the estimator."""
    if type(value) is str:
        return value not in ("auto", "inf")
    return type(value) in (bool, int) or (type(value) is float and math.isfinite(value))
