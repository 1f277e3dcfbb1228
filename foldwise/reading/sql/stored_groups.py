"""Tests on a version's stored rows whether its GROUP BY can do without the target, if training did not.

`GROUP BY customer, y` gives the same groups without y only if no customer has two values of it. Earlier
releases did not try that, and kept only the query's result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.table import Column
from foldwise.reading.sql.derived import Derivation
from foldwise.reading.sql.queries import Node, Query, mentions
from foldwise.reading.sql.syntax import expression_text, group_keys_of, groups_rows, is_query, item_name


def with_tested_groups(columns: Sequence[Column], evidence: Evidence) -> tuple[Sequence[Column], list[str]]:
    """Return the columns, with `needs_target` if the rows show that, and a warning if they cannot show it."""
    experiment = evidence.experiment
    if not (experiment.query and experiment.target) or experiment.label:
        return columns, []
    derivation = Derivation(Query.parse(experiment.query), columns, (), experiment.target)
    if derivation.needs_target is not None:
        return columns, []
    groupings = list(_other_keys(derivation))
    if not groupings or not derivation.plan(derivation.source_names.keys() - derivation.outcome).skips_target:
        return columns, []

    rows = evidence.sample.frame
    names = {name.lower(): name for name in rows.columns}
    visible = [[names[key] for key in keys] for keys in groupings if set(keys) <= names.keys()]
    for keys in visible:
        if rows.groupby(keys, dropna=False, observed=True)[experiment.target].nunique().max() > 1:
            return [replace(column, needs_target=True) for column in columns], []
    # The rows that training dropped, as for a blank target, were not stored.
    if len(visible) == len(groupings) and evidence.data.rows_used == evidence.data.profile.n_rows:
        return columns, []
    warning = (
        f"The query groups rows by {experiment.target!r}, and this version does not record whether that "
        "split any group. If it did, a table without the target gets other features than training had. "
        "Train again, which tests this."
    )
    return columns, [warning]


def _other_keys(derivation: Derivation) -> Iterator[list[str]]:
    """Yield the other keys of each GROUP BY that has the target, by the names that they have in the result.

    A key that has no such name is "".
    """
    query = derivation.query
    defined = [name for name, _ in query.definitions]

    def result_name(key: Node, select: Node) -> str:
        for item in select["select_list"]:
            name = item_name(item)
            is_alias = key["class"] == "COLUMN_REF" and key["column_names"][-1].lower() == name
            is_item = expression_text(item | {"alias": ""}) == expression_text(key | {"alias": ""})
            # A name that is defined elsewhere too may hold something else in the result.
            if (is_alias or is_item) and defined.count(name) == bool(item["alias"]):
                return name
        return ""

    for select in filter(groups_rows, filter(is_query, query.all_nodes)):
        keys = group_keys_of(select)
        others = [key for key in keys if not (mentions(key) and mentions(key) <= derivation.outcome)]
        if 0 < len(others) < len(keys):
            yield [result_name(key, select) for key in others]
