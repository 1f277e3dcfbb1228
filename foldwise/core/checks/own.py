"""The names of the user's own checks. Nothing here imports one, so a stored result can use it."""

import re
from collections.abc import Collection

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.user_code.naming import names_code

# A name becomes an asset check in Dagster, and part of a key in MLflow.
CHECK_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")


def own_checks(experiment: Experiment) -> dict[str, str]:
    """Return the import path of each of the user's checks, by the check's name, which is its function's."""
    return {_name_of(path): path for path in experiment.checks}


def shown_path(path: str) -> str:
    """Return a check's path as it is written for people, without the digest of a function in memory."""
    return path.partition("#")[0]


def validate_own_checks(experiment: Experiment, built_in: Collection[str]) -> None:
    """Refuse a path that cannot be one, and a name that is not usable or is taken."""
    taken = dict.fromkeys(built_in, "one of foldwise's checks")
    for path in experiment.checks:
        name = _name_of(path)
        if not names_code(path) or name == "py":
            raise InputError(
                f"checks: {path!r} is not an import path. Write it as module:function, such as "
                "rules:no_negative_prices for a function in rules.py."
            )
        if name == "<lambda>":
            raise InputError(
                "checks: a check is named after its function, and a lambda has no name. Define it with def."
            )
        if not CHECK_NAME.fullmatch(name):
            raise InputError(
                f"checks: {name!r} cannot name a check. Give the function a name of at most 100 ASCII "
                "letters, digits and underscores."
            )
        if name in taken:
            raise InputError(
                f"checks: {shown_path(path)} would be called {name!r}, which is the name of {taken[name]}. "
                "Rename the function."
            )
        taken[name] = f"the check {shown_path(path)}"


def _name_of(path: str) -> str:
    """Return the name of the function at the end of an import path."""
    return re.split("[:.]", shown_path(path))[-1]
