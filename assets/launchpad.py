"""The experiment's keys as the configuration of `raw_table`, which all later steps follow."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from foldwise.assets.step import key
from foldwise.core.errors import InputError
from foldwise.core.experiment import OPERATING_KEYS, Experiment
from foldwise.core.user_code.naming import refuse_new_code
from foldwise.core.wording import listing
from foldwise.report.commands import yaml_lines
from foldwise.resources.lineage import overridden

# The graph of assets is named after the experiment, and a source may hold a password.
FIXED_KEYS = {"name", "source", "code", "code_digests", "tables", *OPERATING_KEYS}
ONE_RUN_ONLY = (
    "Keys that are set in the launchpad apply to that run only. To keep them for later runs, put them in the "
    "experiment file."
)
# Dagster then refuses a value of another shape as it is typed, and not once the run has started.
MAPPINGS = {"label", "reference", "thresholds", "costs", "read", "kinds"}


def launchpad(experiment: Experiment) -> dg.Field:
    """Return the config schema through which Dagster's launchpad overrides the experiment's keys."""
    return dg.Field(_fields(experiment), description=launchpad_notice(experiment))


def promotion_in_words(experiment: Experiment) -> str:
    """Return a sentence that says what becomes of a version that passes its checks."""
    if experiment.promotion == "approve":
        return "A version that passes its checks waits for approval."
    unless = ", unless an earlier one asked for approval" if experiment.promotion is None else ""
    return f"A version that passes its checks goes into use at once{unless}."


def launchpad_notice(experiment: Experiment) -> str:
    """Return the sentences that tell a user what a run from the launchpad will do."""
    return (
        f"A run from the launchpad registers a real version. {promotion_in_words(experiment)} {ONE_RUN_ONLY}"
    )


def launchpad_warning(experiment: Experiment, launched: Experiment, config: Mapping[str, Any]) -> str | None:
    """Return what a reader should know of a run whose keys the launchpad changed, or None for any other."""
    entered = [name for name, value in config.items() if value != getattr(experiment, name)]
    keys = experiment.differing(launched, entered)
    if not keys or launched.as_of:
        return None
    return f"The launchpad changed {listing(keys)}. {promotion_in_words(experiment)} {ONE_RUN_ONLY}"


def _fields(experiment: Experiment) -> dict[str, dg.Field]:
    """Return an optional config field for each of the experiment's keys that the launchpad may change."""
    replacing = f"Replaces the experiment's key. {launchpad_notice(experiment)}"
    return {
        name: dg.Field(
            dg.Noneable(dg.Permissive()) if name in MAPPINGS else dg.Any,
            is_required=False,
            description=replacing,
        )
        for name in Experiment.model_fields
        if name not in FIXED_KEYS
    } | {
        "model": dg.Field(
            dg.Noneable(str),
            experiment.model,
            description="A different model starts from its default settings.",
        ),
        "params": dg.Field(
            dg.Permissive(), experiment.params, description="Adds to the model's settings. Null removes one."
        ),
        "waive": dg.Field(
            dg.Noneable(dg.Map(str, str, key_label_name="check")),
            is_required=False,
            description="Each FAIL that you accept, with its reason: {drift: prices are in cents}.",
        ),
        "seed": dg.Field(int, experiment.seed, description="The seed of the folds and the model."),
    }


def as_launched(experiment: Experiment, config: Mapping[str, Any]) -> Experiment:
    """Return the experiment with the launchpad's config applied.

    Raise an InputError if the config names new code, drops one of the user's checks, or asks for more
    folds than there are assets.
    """
    settings = {
        name: config[name] for name in ("model", "params") if config[name] != getattr(experiment, name)
    }
    changed = overridden(experiment, settings)
    changed = changed.changed(
        **{name: value for name, value in config.items() if name not in ("model", "params")},
        params={name: value for name, value in changed.params.items() if value is not None},
    )
    refuse_new_code(experiment, changed)
    dropped = [path for path in experiment.checks if path not in changed.checks]
    if dropped:
        raise InputError(
            f"checks: the launchpad cannot leave out {dropped[0]}. To accept its FAIL, waive it."
        )
    if changed.folds > experiment.folds:
        raise InputError(
            f"folds: the launchpad cannot ask for more than the {experiment.folds} folds that have assets. "
            "Raise `folds` in the experiment file."
        )
    return changed


def config_for(experiment: Experiment, trained: Experiment, change: Mapping[str, Any]) -> str:
    """Return the launchpad YAML that trains `trained` with a change, indented as a Markdown code block."""
    before, after = (each.model_dump(mode="json") for each in (experiment, trained.changed(**change)))
    keys = {name: value for name, value in after.items() if name not in FIXED_KEYS and value != before[name]}
    if "model" in keys or "params" in keys:
        # The launchpad adds to the file's settings, so each one that must go is set to null.
        keys["params"] = dict.fromkeys(before["params"]) | after["params"]
    op = key(experiment, "raw_table").to_python_identifier()
    lines = ["ops:", f"  {op}:", "    config:", *(f"      {line}" for line in yaml_lines(keys))]
    return "\n".join(f"    {line}" for line in lines)
