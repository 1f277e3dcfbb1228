"""The training query, made fit for a table that is to be scored. `predict` and the exported SQL both run it.

It gives each row the values that training gave it, and reads no more columns than that takes.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from foldwise.core.wording import listing
from foldwise.reading.engine import sql_names
from foldwise.reading.sql.filters import FilterContext, FilterRole, Filters, KeptFilter
from foldwise.reading.sql.needs import ColumnUse, NeededColumns
from foldwise.reading.sql.queries import Node, Query, mentions, nodes
from foldwise.reading.sql.rewriting import Rewriter, outermost_scope
from foldwise.reading.sql.scans import further_columns, reads_source, without_source
from foldwise.reading.sql.syntax import as_text, groups_rows, lowered, windows_in


@dataclass(frozen=True)
class ScoringQuery:
    """A query rewritten for scoring, with the filters that it keeps and the columns that it reads."""

    query: Query
    kept: tuple[KeptFilter, ...]
    # The names that it asks the source for. In a join, some of them belong to the other table.
    reads: frozenset[str]
    column_use: ColumnUse  # How much it reads of the source's other columns.
    keyed_by: frozenset[str]  # The names that a DISTINCT or a GROUP BY cannot do without.
    # Whether it has left the target out of a filter, a GROUP BY or a DISTINCT that feeds other values.
    skips_target: bool
    tables: tuple[str, ...] = ()  # The further tables that it still reads.

    @property
    def kept_in_words(self) -> str:
        """Return the filters that stay, as a list for a sentence."""
        return listing(list(dict.fromkeys(f"`{each.text}`" for each in self.kept)))


def for_scoring(
    query: Query,
    wanted: Collection[str],
    present: Collection[str],
    target: str | None = None,
    needs_target: bool | None = None,
    final_filters: FilterRole = FilterRole.CHOOSES,
    joinable: Mapping[str, Sequence[str]] = {},
) -> ScoringQuery:
    """Return the query that makes the `wanted` columns from a source that has the `present` ones.

    `needs_target` is what training found: see `Column.needs_target`. Where that is not known, only a
    GROUP BY does without a target that is absent, since a label is usually the same all through its group.
    """
    present_names = lowered(present)
    joined = further_columns(joinable)
    outcome = target_columns(query, target)
    skipped = outcome if needs_target is False else frozenset()
    ungrouped = outcome - present_names if needs_target is None else skipped
    unknown = frozenset(made_of(query, outcome | unavailable(query, present_names | joined).keys()))
    filters = Filters(unknown, given_names(query).union(dict(query.definitions)), skipped)
    joined_target = outcome & joined.union(dict(query.definitions)) if outcome & joined else frozenset()
    always = _numbered_by_duckdb(query, wanted, present)
    rewriter = Rewriter(filters, always, ungrouped, skipped, joined_target if joinable else None)

    rewritten = Query.parse(query.sql)
    rewriter.query(
        rewritten.root,
        NeededColumns(lowered(wanted)),
        FilterContext(final_filters),
        outermost_scope(joinable),
    )
    tables = rewritten.among(without_source(joinable))
    _drop_absent_from_stars(rewritten.root, present_names | further_columns(tables) | given_names(query))
    return ScoringQuery(
        query=Query(as_text(rewritten.tree), rewritten.tree),
        kept=tuple(reversed(filters.kept)),
        reads=rewriter.of_source.names,
        column_use=rewriter.of_source.column_use,
        keyed_by=frozenset(rewriter.compared | (rewriter.grouped_by if needs_target else set())),
        skips_target=filters.skipped_blank_target or rewriter.skipped_key,
        tables=tuple(tables),
    )


def target_columns(query: Query, target: str | None) -> frozenset[str]:
    """Return the names under which the target passes through the query: `y` and `sold` for `sold > 0 AS y`.

    A column that a window makes it from is not among them, since today's price is known and tomorrow's not.
    """
    if target is None:
        return frozenset()
    items = [item for node in query.all_nodes for item in node.get("select_list", ())]
    definitions = [(name, parts) for name, parts in query.definitions if len(parts) == 1]
    single = dict(definitions)
    shifted = lowered(item["alias"] for item in items if item["alias"].lower() in single and windows_in(item))
    names = {target.lower()}
    n_known = 0
    while n_known < len(names):
        n_known = len(names)
        names.update(*(parts for name, parts in definitions if name in names - shifted))
    return frozenset(names)


def made_of(query: Query, names: Collection[str]) -> dict[str, str]:
    """Return these names and all that the query derives from them, each mapped to the name it comes from."""
    origins = {name: name for name in names}
    n_known = 0
    while n_known < len(origins):
        n_known = len(origins)
        for name, parts in query.definitions:
            found = sorted(parts & origins.keys())
            if found:
                origins.setdefault(name, origins[found[0]])
    return origins


def unavailable(query: Query, present: Collection[str]) -> dict[str, str]:
    """Return each name in the query that the `present` columns cannot give, with the column to blame."""
    definitions = query.definitions
    made = {name for name, parts in definitions if name not in parts}
    named = query.mentioned.union(*(parts for _, parts in definitions))
    return made_of(query, named - lowered(present) - made - _not_columns(query))


def depends_on_other_rows(query: Query) -> bool:
    """Return whether a row's values depend on the rows that come with it, as a rank or a share does."""
    scans = [scan for scan in query.scans if reads_source(scan, query)]
    return len({scan["table_name"].lower() for scan in scans}) < len(scans) or any(
        windows_in(node["select_list"]) or groups_rows(node) or node["from_table"]["type"] == "PIVOT"
        for node in query.all_nodes
        if node.get("type") == "SELECT_NODE" and reads_source(node["from_table"], query)
    )


def _numbered_by_duckdb(query: Query, wanted: Collection[str], present: Collection[str]) -> frozenset[str]:
    """Return the columns that are asked for under a numbered name, as a second `x` is under `x_1`."""
    own = lowered(present).union(dict(query.definitions))
    asked = (lowered(wanted) | query.mentioned) - own
    numbered = (re.fullmatch(r"(.+)[_:]\d+", name) for name in asked)
    stems = {match[1] for match in numbered if match}
    return lowered([*stems, *set(sql_names(list(present))).difference(present)])


def _drop_absent_from_stars(root: Node, present: frozenset[str]) -> None:
    """Remove absent columns from each EXCLUDE and REPLACE, since DuckDB would raise an error for them."""
    selects = [node for node in nodes(root) if node.get("type") == "SELECT_NODE"]
    for select in selects:
        others = [other for other in selects if other is not select]
        exists = present | lowered(item["alias"] for other in others for item in other["select_list"])
        for star in (item for item in select["select_list"] if item["class"] == "STAR"):
            star["exclude_list"] = [name for name in star["exclude_list"] if name.lower() in exists]
            star["replace_list"] = [entry for entry in star["replace_list"] if entry["key"].lower() in exists]
            star["qualified_exclude_list"] = [
                entry for entry in star["qualified_exclude_list"] if entry["column"].lower() in exists
            ]


def given_names(query: Query) -> frozenset[str]:
    """Return the names that lists such as `t(a, b)` give to columns."""
    keys = ("column_name_alias", "aliases", "unpivot_names")
    lists = (node.get(key, ()) for node in query.all_nodes for key in keys)
    return lowered(name for names in lists for name in names)


def _not_columns(query: Query) -> frozenset[str]:
    """Return the names that DuckDB parses as columns, though they are not the source's."""
    parameters = mentions([node["lhs"] for node in query.all_nodes if node.get("class") == "LAMBDA"])
    return given_names(query) | parameters | {"current_date", "current_timestamp", "localtimestamp", "rowid"}
