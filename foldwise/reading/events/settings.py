"""Checks that `tables`, `label` and `as_of` fit the experiment's other keys, before anything is read."""

from foldwise.core.data.roles import name_key
from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import CUTOFF_TIME, Experiment, Label


def check_settings(experiment: Experiment) -> None:
    """Raise if the keys leave it open which entity or which time a row stands for."""
    if experiment.label:
        _check_label(experiment, experiment.label)
    for name, table in experiment.tables.items():
        if table.period and not (table.key and table.time):
            raise InputError(
                f"tables.{name}: `period` says from when a row counts in the features, so it needs the "
                "table's `key` and `time`. Give both, or remove it."
            )
    keyed = {name: table for name, table in experiment.tables.items() if table.key}
    if keyed and experiment.horizon:
        raise InputError(
            f"tables.{min(keyed)}: a forecast cannot use features from a table with a `key`. Remove the "
            "key, and join the table in `query`."
        )
    if keyed and len(experiment.id) != 1:
        found = f"names {len(experiment.id)} columns" if experiment.id else "is not given"
        raise InputError(
            f"tables.{min(keyed)}: its `key` refers to the experiment's `id`, which {found}. Set `id` to "
            "the one column of the source that identifies the entity. If that takes several columns, "
            "combine them in a `query`."
        )
    dated = [name for name, table in keyed.items() if table.time]
    if dated and not experiment.time:
        raise InputError(
            f"tables.{dated[0]}: this table has a `time`, but the experiment has none, so later events "
            "would leak into the features. Set `time` to the column that says when each row's prediction "
            "is made, or build the rows with `label`."
        )
    if experiment.as_of and not (experiment.time or any(each.time for each in experiment.tables.values())):
        raise InputError("as_of: no table has a `time`, so nothing can be cut off. Give `time` too.")


def _check_label(experiment: Experiment, label: Label) -> None:
    table = experiment.tables.get(label.table)
    if table is None:
        hint = suggestion(label.table, experiment.tables) if experiment.tables else "Add it to `tables`."
        raise InputError(f"label.table: there is no table {label.table!r}. {hint}")
    if not (table.key and table.time):
        raise InputError(
            f"label.table: the table {label.table!r} has no `{'time' if table.key else 'key'}`. A label "
            "needs both, to find each entity's rows in the window."
        )
    if not experiment.target:
        raise InputError("label: give `target` too, as the name of the column that the label makes.")
    if name_key(experiment.time or "") != CUTOFF_TIME:
        raise InputError(
            f"time: the rows that `label` builds have the time {CUTOFF_TIME!r}, and not {experiment.time!r}. "
            f"Remove `time`. The events' own time goes in tables.{label.table}.time."
        )
    if name_key(experiment.target) in (CUTOFF_TIME, *map(name_key, experiment.id)):
        raise InputError(
            f"target: the rows that `label` builds already have a column {experiment.target!r}. "
            "Give the target another name."
        )
