"""What a version was made from, in a form that holds no secret."""

import hashlib
import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from foldwise.core.experiment import OPERATING_KEYS, Experiment
from foldwise.core.redaction import public_address
from foldwise.core.user_code.naming import current_digests, pinned

LIBRARIES = ("foldwise", "duckdb", "mlflow", "numpy", "pandas", "scikit-learn", "scipy", "skops")

FOLDWISE_VERSION = version("foldwise")


def overridden(experiment: Experiment, keys: Mapping[str, Any]) -> Experiment:
    """Return the experiment with `keys`, from flags or the launchpad, in place of its own.

    Nested keys are replaced one by one. A change of model drops the old model's `params`.
    """
    base = experiment.model_dump()
    if experiment.model and keys.get("model", experiment.model) != experiment.model:
        base["params"] = {}
    merged = {key: base[key] | value for key, value in keys.items() if isinstance(base.get(key), dict)}
    if isinstance(keys.get("tables"), Mapping):
        merged["tables"] = _deeply_merged(base["tables"], keys["tables"])
    return Experiment.parse(base | dict(keys) | merged)


def _deeply_merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    return {**old, **{key: _deeply_merged(old.get(key), value) for key, value in new.items()}}


def without_secrets(experiment: Experiment) -> Experiment:
    """Return the experiment as it may be stored and shown, without passwords.

    The webhook is left out altogether, since its address is its password.
    """
    keys = experiment.model_dump()
    for section in filter(None, [keys, keys["score"], keys["outcomes"], *keys["tables"].values()]):
        for key in ("source", "out"):
            if section.get(key):
                section[key] = public_address(section[key])
    return Experiment.parse(keys | {"webhook": None})


def as_trained(experiment: Experiment) -> Experiment:
    """Return the experiment as a result keeps it: without secrets, and with its modules' digests."""
    return pinned(without_secrets(experiment))


def experiment_digest(experiment: Experiment) -> str:
    """Return a digest of the settings that affect training, and of this release of foldwise.

    It is equal for two experiments that would learn the same from the same rows.
    """
    keys = experiment.model_dump(
        mode="json", exclude={"source", "code", *OPERATING_KEYS}, exclude_defaults=True
    )
    for table in keys.get("tables", {}).values():
        del table["source"]
    modules = experiment.code_digests or current_digests(experiment)
    if modules:
        keys["code_digests"] = modules
    return digest(FOLDWISE_VERSION, json.dumps(keys, sort_keys=True))


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()[:16]


def library_versions() -> dict[str, str]:
    return {library: version(library) for library in LIBRARIES}
