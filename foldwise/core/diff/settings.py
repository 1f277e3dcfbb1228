"""The keys of two experiments, and the settings of their fitted models, where they differ."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.version_diff import SettingChange
from foldwise.core.serialization import strict

# `code` only says where modules are looked for. An edit to one shows in `code_digests`.
LEFT_OUT = {"name", "code", "webhook"}


def setting_changes(before: Evidence, after: Evidence) -> tuple[SettingChange, ...]:
    """Return each setting that differs, with `params` and `cutoff` as tuning resolved them."""
    is_same_model = before.model.spec.name == after.model.spec.name
    then = dict(_flattened(_settings(before, resolved=is_same_model)))
    now = dict(_flattened(_settings(after, resolved=is_same_model)))
    changes = (SettingChange(key, then.get(key), now.get(key)) for key in now | then)
    return tuple(change for change in changes if change.before != change.after)


def _settings(evidence: Evidence, *, resolved: bool) -> dict[str, Any]:
    """Return a version's experiment keys and, if `resolved`, every param that its model ended with.

    Between two kinds of model every default would differ, so there only the params that were given count.
    """
    model = evidence.model
    keys = evidence.experiment.model_dump(mode="json", exclude=LEFT_OUT)
    keys["model"] = evidence.experiment.model_name
    if model.selection:
        keys["model"] += f" ({model.selection.chosen})"
    if model.own_estimator:
        # Two objects of one class differ only in their arguments, which the description gives.
        keys["estimator"] = model.own_estimator.description
    if resolved:
        keys["params"] |= {key: "inf" if value == math.inf else value for key, value in model.params.items()}
    if len(model.features.classes) == 2:
        keys["positive"] = model.features.classes[1]
        keys["cutoff"] = round(model.cutoff, 12)  # An estimator's own cutoff is one bit away from 0.5.
    return dict(strict(keys))


def _flattened(keys: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of a nested mapping under its dotted key, leaving out empty lists."""
    for key, value in keys.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value != []:
            yield f"{prefix}{key}", value
