"""Keeps the features right where a query computes a row's values from other rows, and `test` removes some.

A count of a household's members is a fifth too low without a fifth of the rows. So such rows are divided
after the query, unless that would let a test row's target reach a training row.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.table import Note
from foldwise.core.wording import listing
from foldwise.reading.events.columns import taken_rows, whole_column, whole_table
from foldwise.reading.parsing.typed_table import TypedTable, source_rows_of
from foldwise.reading.spool import Spool
from foldwise.reading.sql.queries import Query, mentions
from foldwise.reading.sql.scoring_query import made_of, target_columns
from foldwise.reading.sql.syntax import aggregates_in, lowered, windows_in

# In standard deviations. An error of this size shrinks a slope by 1%, so either division would do.
HARMLESS_CHANGE = 0.1
MOST_CHANGED_ROWS = 0.01  # If each changes by a standard deviation, that is as harmless.
# An average of fewer rows is noisier, but estimates the same thing.
AVERAGES = frozenset({"avg", "mean", "median"})
WAY_OUT = "Set apart whole groups, by a condition on the column that the query groups by, or a later period."


def unbiased_rows(
    experiment: Experiment, training: TypedTable, whole: TypedTable, is_test: np.ndarray, spool: Spool
) -> TypedTable:
    """Return the `training` rows, or those of the `whole` result if the test rows' absence skews them.

    `is_test` flags the rows of the source. Raise InputError if neither would be right.
    """
    query = Query.parse(str(experiment.query))
    own_ends = source_rows_of(training)
    whole_ends = source_rows_of(whole)
    if own_ends is None or whole_ends is None:
        _require_same_values(experiment, training, whole)
        return training
    changes = _changes(experiment, training, whole, _pairs(own_ends, whole_ends))
    from_target = made_of(query, target_columns(query, experiment.target))
    skewed = [name for name, change in changes.items() if change > HARMLESS_CHANGE]
    are_averages = lowered(skewed) <= from_target.keys() and _only_averages(query, set(from_target))
    if not skewed or are_averages:
        return training

    found = f"Without the test rows, the query computes other values of {listing(list(map(repr, skewed)))}"
    origin = training.profile.origin
    if splits_groups(is_test, whole_ends):
        raise InputError(f"{origin}: `test` divides the rows of a group. {found}. {WAY_OUT}")
    leaking = [repr(name) for name, change in changes.items() if change and name.lower() in from_target]
    if leaking:
        raise InputError(
            f"{origin}: {found}. With them, their targets would reach {listing(leaking)} in training. "
            f"{WAY_OUT}"
        )
    note = Note(f"{found}. So it ran on all rows, which were divided afterwards.")
    rows = taken_rows(whole, np.flatnonzero(~is_test[whole_ends[:, 0]]), spool, [note])
    # The whole result comes from the scoring query, in which constants hide what a statistic was made of.
    traced = training.profile.by_name
    columns = []
    for column in rows.profile.columns:
        own = traced.get(column.name, column)
        columns.append(
            replace(column, scoring_query=own.scoring_query, leak=own.leak, possible_leak=own.possible_leak)
        )
    return replace(rows, profile=replace(rows.profile, columns=tuple(columns)))


def _require_same_values(experiment: Experiment, training: TypedTable, whole: TypedTable) -> None:
    """Raise InputError if many training rows are not among the `whole` result's, which cannot be traced."""
    names = [name for name in _derived_in_use(experiment, training) if name in whole.profile.by_name]
    if not names:
        return

    def hashes(table: TypedTable) -> pd.Series:
        rows = whole_table(table, names)
        # Sums that are taken in two orders differ in their last digits.
        rounded = rows.astype(dict.fromkeys(rows.select_dtypes("float"), np.float32))
        return pd.util.hash_pandas_object(rounded, index=False)

    surplus = hashes(training).value_counts().sub(hashes(whole).value_counts(), fill_value=0).clip(lower=0)
    if surplus.sum() > MOST_CHANGED_ROWS * training.profile.n_rows:
        raise InputError(
            f"{training.profile.origin}: without the test rows, the query computes other values for the "
            f"training rows. Its result cannot be traced to the source's rows, to be divided afterwards. "
            f"{WAY_OUT}"
        )


def _derived_in_use(experiment: Experiment, table: TypedTable) -> list[str]:
    """Return the columns that the query makes, other than those that the experiment leaves unused."""
    used = [*experiment.features, experiment.target or "", experiment.weight or ""]
    return [
        column.name
        for column in table.profile.columns
        if column.made_from and not matching_names(column.name, experiment.exclude)
        if not experiment.features or matching_names(column.name, used)
    ]


def splits_groups(is_test: np.ndarray, source_rows: np.ndarray) -> bool:
    """Return whether a row of the result is made of both training rows and test rows."""
    first, last = is_test[source_rows].T
    return bool((first != last).any())


def _pairs(own_ends: np.ndarray, whole_ends: np.ndarray) -> pd.DataFrame:
    """Return the positions, `own` and `whole`, of the rows that start at the same row of the source."""

    def keyed(ends: np.ndarray, name: str) -> pd.DataFrame:
        rows = pd.DataFrame({"start": ends[:, 0], name: range(len(ends))})
        return rows.assign(repeat=rows.groupby("start").cumcount())

    return keyed(own_ends, "own").merge(keyed(whole_ends, "whole"))


def _changes(
    experiment: Experiment, training: TypedTable, whole: TypedTable, pairs: pd.DataFrame
) -> dict[str, float]:
    """Return the root mean square change of each derived column in use, in standard deviations.

    A changed level or blank counts as one standard deviation.
    """
    changes = {}
    for name in _derived_in_use(experiment, training):
        column = training.profile.by_name[name]
        other = whole.profile.by_name.get(name)
        if not (other and other.kind == column.kind and len(pairs)):
            continue
        before = whole_column(training, column.name).take(pairs["own"]).reset_index(drop=True)
        after = whole_column(whole, column.name).take(pairs["whole"]).reset_index(drop=True)
        differs = (before.astype(object) != after.astype(object)) & ~(before.isna() & after.isna())
        distances = differs.astype(float)
        if column.kind in ("numeric", "date") and after.nunique() > 1:
            # Rounding drops the last digits, in which sums taken in two orders differ.
            distances = ((before - after) / after.std()).round(9).fillna(distances)
        changes[column.name] = float(np.sqrt(np.mean(distances**2)))
    return changes


def _only_averages(query: Query, names: set[str]) -> bool:
    """Return whether the query takes nothing but averages of these columns from other rows."""
    items = [node["select_list"] for node in query.all_nodes if "select_list" in node]
    calls = [call for call in (*windows_in(items), *aggregates_in(items)) if mentions(call) & names]
    return bool(calls) and all(call["function_name"] in AVERAGES for call in calls)
