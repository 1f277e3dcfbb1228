"""The experiment's keys as the configuration of `raw_table`, which all later steps follow."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from foldwise.assets.step import key
from foldwise.core.errors import InputError
from foldwise.core.experiment import OPERATING_KEYS, Experiment
from foldwise.core.user_code.naming import refuse_new_code
from foldwise.report.commands import yaml_lines
from foldwise.resources.lineage import overridden

# The graph of assets is named after the experiment, and a source may hold a password.
FIXED = {"name", "source", "code", "code_digests", "tables", *OPERATING_KEYS}


def launchpad(experiment: Experiment) -> dict[str, dg.Field]:
    replacing = "Replaces the experiment's key for this run."
    return {
        name: dg.Field(dg.Any, is_required=False, description=replacing)
        for name in Experiment.model_fields
        if name not in FIXED
    } | {
        "model": dg.Field(
            dg.Noneable(str), experiment.model, description="Another model starts from its own settings."
        ),
        "params": dg.Field(
            dg.Permissive(), experiment.params, description="Adds to the model's settings. Null removes one."
        ),
        "seed": dg.Field(int, experiment.seed, description="The seed of the folds and the model."),
    }


def as_launched(experiment: Experiment, config: Mapping[str, Any]) -> Experiment:
    settings = {
        name: config[name] for name in ("model", "params") if config[name] != getattr(experiment, name)
    }
    changed = overridden(experiment, settings)
    changed = changed.changed(
        **{name: value for name, value in config.items() if name not in ("model", "params")},
        params={name: value for name, value in changed.params.items() if value is not None},
    )
    refuse_new_code(experiment, changed)
    if dropped := [path for path in experiment.checks if path not in changed.checks]:
        raise InputError(
            f"checks: the launchpad cannot leave out {dropped[0]}. To accept its FAIL, waive it."
        )
    if changed.folds > experiment.folds:
        raise InputError(
            f"folds: each fold is an asset, and there are {experiment.folds}. Raise it in the experiment."
        )
    return changed


def config_for(experiment: Experiment, trained: Experiment, change: Mapping[str, Any]) -> str:
    """The YAML that makes the launchpad train `trained` with a change, indented as a block of Markdown."""
    before, after = (each.model_dump(mode="json") for each in (experiment, trained.changed(**change)))
    keys = {name: value for name, value in after.items() if name not in FIXED and value != before[name]}
    if "model" in keys or "params" in keys:
        keys["params"] = dict.fromkeys(before["params"]) | after["params"]
    op = key(experiment, "raw_table").to_python_identifier()
    lines = ["ops:", f"  {op}:", "    config:", *(f"      {line}" for line in yaml_lines(keys))]
    return "\n".join(f"    {line}" for line in lines)
