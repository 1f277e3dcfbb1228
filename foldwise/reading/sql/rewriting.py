"""Walks a query from its result down to the source, and removes what scoring does not need.

Each table is visited with the columns that are needed of it, and with what becomes of its rows. Unneeded
columns become blanks, so that the window which makes the target keeps no filter alive.
"""

import copy
import itertools
from collections import ChainMap
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import or_
from typing import Any

from foldwise.core.wording import quoted
from foldwise.reading.sql.filters import FilterContext, FilterRole, Filters, sort_key_positions
from foldwise.reading.sql.joins import Definition, chooses_partners, leading_side, partner_columns
from foldwise.reading.sql.needs import (
    EVERY_COLUMN,
    ColumnUse,
    NeededColumns,
    needed_positions,
    needs_of_tables,
)
from foldwise.reading.sql.queries import Node, Query, mentions
from foldwise.reading.sql.scans import Joinable, without_source
from foldwise.reading.sql.syntax import (
    aggregates_in,
    column_names,
    conjuncts,
    expression,
    first_select,
    groups_by_all,
    groups_rows,
    is_query,
    item_name,
    item_position,
    lowered,
    names_read,
    own_nodes,
    windows_in,
)
from foldwise.reading.sql.unused_joins import drop_unused_joins

JOIN = "a join"
SUBQUERY = "a subquery"


@dataclass
class Cte:
    """A common table expression, with each table that has named it so far."""

    entry: Node
    uses: list[tuple[Node, NeededColumns, FilterContext]] = field(default_factory=list)


LineageScope = ChainMap[str, Cte]


def outermost_scope(joinable: Joinable) -> LineageScope:
    """Return each further table as a CTE of constants, since scoring takes it whole, as training did."""
    scope: LineageScope = ChainMap()
    for name, columns in without_source(joinable).items():
        select = Query.parse(f"SELECT {', '.join(f'NULL AS {quoted(column)}' for column in columns)}")
        scope[name.lower()] = Cte({"key": name, "value": {"query_node": select.root}})
    return scope


class Rewriter:
    """A rewriter of a training query's syntax tree, in place, for scoring.

    `always` names columns that are needed wherever they stand. `ungrouped` and `uncompared` are columns of
    the target that GROUP BY and DISTINCT, respectively, may do without. `joined_target` has the target's
    columns that come from a further table, and is None if the query names no further table.
    """

    def __init__(
        self,
        filters: Filters,
        always: frozenset[str],
        ungrouped: frozenset[str],
        uncompared: frozenset[str],
        joined_target: frozenset[str] | None = None,
    ) -> None:
        self.filters = filters
        self._always = always
        self._ungrouped = ungrouped
        self._uncompared = uncompared
        self._joined_target = joined_target
        self._blank = expression("NULL")
        self._count = expression("count(*)")
        self.of_source = NeededColumns()  # All that is needed of the source.
        self.compared: set[str] = set()  # The names in the items of each DISTINCT.
        self.grouped_by: set[str] = set()
        self.skipped_key = False  # Whether a GROUP BY or a DISTINCT has lost the target.

    def query(self, query: Node, needs: NeededColumns, place: FilterContext, outer: LineageScope) -> None:
        """Rewrite a query, and then its CTEs, whose uses are known by then."""
        scopes = [outer]
        for entry in query["cte_map"]["map"]:
            scopes.append(scopes[-1].new_child({entry["key"].lower(): Cte(entry)}))
        place = self.filters.modifiers(query, place)
        needs |= NeededColumns(self._always, frozenset(sort_key_positions(query)))
        if query["type"] == "SELECT_NODE":
            self._select(query, needs, place, scopes[-1])
        elif query["type"] == "SET_OPERATION_NODE":
            self._set_operation(query, needs, place, scopes[-1])
        else:
            for branch in query["left"], query["right"]:
                self.query(branch, EVERY_COLUMN, place.feeding("a recursive query"), scopes[-1])
        entries: list[Node] = []
        for visible, own in reversed(list(itertools.pairwise(scopes))):
            (cte,) = own.maps[0].values()
            entries = [*self._cte(cte, visible), *entries]
        query["cte_map"]["map"] = entries

    def _cte(self, cte: Cte, scope: LineageScope) -> list[Node]:
        """Rewrite the CTE, and return its entries: none if it is unused, and otherwise usually one.

        If it both feeds other values and gives the final rows, the final rows get a copy of their own.
        """
        feeding = [use for use in cte.uses if use[2].role == FilterRole.FEEDS and not use[2].partition]
        final = [use for use in cte.uses if use[2].role != FilterRole.FEEDS or use[2].partition]
        versions = [(cte.entry, cte.uses)] if cte.uses else []
        if feeding and final and cte.entry["value"]["query_node"]["type"] != "RECURSIVE_CTE_NODE":
            final_copy = copy.deepcopy(cte.entry) | {"key": f"{cte.entry['key']} (all rows)"}
            for table, _, _ in final:
                table["alias"] = table["alias"] or table["table_name"]
                table["table_name"] = final_copy["key"]
                table["qualified_name"] = {"path": [final_copy["key"]]}
            versions = [(final_copy, final), (cte.entry, feeding)]
        for entry, uses in versions:
            body = entry["value"]["query_node"]
            needs = reduce(or_, (needs for _, needs, _ in uses))
            if entry["value"]["aliases"]:
                needs = needs.by_place(entry["value"]["aliases"], body)
            self.query(body, needs, uses[0][2], scope)
        return [entry for entry, _ in versions]

    def _set_operation(
        self, query: Node, needs: NeededColumns, place: FilterContext, scope: LineageScope
    ) -> None:
        branches = query["children"]
        operation = query["setop_type"].removesuffix("_BY_NAME")
        needs |= NeededColumns(names_read(query["modifiers"]))
        is_counted = place.role == FilterRole.FEEDS and not query["setop_all"]
        if operation != "UNION" or is_counted or self._is_distinct(query, place):
            needs |= NeededColumns(column_use=ColumnUse.COMPARED)
        if operation == query["setop_type"] and not _have_the_same_columns(branches):
            names = column_names(query)
            known = names is not None and all(column_names(branch) is not None for branch in branches)
            needs = needs.by_place(names, query) if names and known else EVERY_COLUMN
        # Without its filter, a branch would also give the rows that belong to another.
        for branch in branches:
            self.query(branch, needs, place.feeding(operation), scope)

    def _select(self, select: Node, needs: NeededColumns, place: FilterContext, scope: LineageScope) -> None:
        """Rewrite a SELECT, taking its clauses from the last that is applied to the first."""
        items = select["select_list"]
        is_grouped = groups_rows(select)
        has_star = column_names(select) is None
        if self._is_distinct(select, place):
            needs |= NeededColumns(column_use=ColumnUse.COMPARED)
        if has_star and (needs.places or groups_by_all(select)):
            needs = EVERY_COLUMN
        if needs.column_use == ColumnUse.COMPARED:
            needs |= self._compared(items)

        select["qualify"] = self.filters.clause("QUALIFY", select["qualify"], place)
        late_clauses = [select["modifiers"], select["qualify"]]
        self._blank_replacements(select, needs, late_clauses)
        needed = [items[each] for each in sorted(needed_positions(select, needs, late_clauses))]
        place = place.before(windows_in([needed, late_clauses]))

        select["having"] = self.filters.clause("HAVING", select["having"], place)
        if is_grouped:
            keys = self._group_keys(select, needs, [late_clauses, select["having"]])
            self.grouped_by |= mentions([select["group_expressions"], [items[each] for each in keys.places]])
            needs |= keys
            calls = aggregates_in([needed, select["having"]])
            place = place.feeding(
                f"{calls[0]['function_name'].removesuffix('_star')}()" if calls else "GROUP BY"
            )

        definition = partial(_definition, scope)
        if self._joined_target is not None and place.role == FilterRole.CHOOSES:
            self._drop_unused_joins(select, needs, late_clauses, definition)
        terms = [
            (term, place.feeding(JOIN) if self._chooses_partners(term, select, definition) else place)
            for term in conjuncts(select["where_clause"])
        ]
        select["where_clause"] = self.filters.condition("WHERE", terms)
        self.filters.sample(select, place)

        clauses = [late_clauses, select["having"], select["group_expressions"], select["where_clause"]]
        self._blank_items(select, needed_positions(select, needs, clauses))
        self._subqueries([select["select_list"], clauses], scope)
        self._table(select["from_table"], needs_of_tables(select, needs, clauses), place, scope)

    def _drop_unused_joins(
        self, select: Node, needs: NeededColumns, clauses: Any, definition: Definition
    ) -> None:
        """Remove the select's joins to further tables that give nothing that is needed.

        A trial on a copy comes first, because a WHERE term that picks the partners of a remaining join may
        itself read another table.
        """
        trial: Node = copy.deepcopy(select | {"cte_map": {"map": []}})
        columns_of = partial(partner_columns, definition=definition)
        drop_unused_joins(trial, needs, clauses, columns_of)
        terms = conjuncts(select["where_clause"])
        staying = [term for term in terms if self._chooses_partners(term, trial, definition)]
        drop_unused_joins(select, needs, [clauses, staying], columns_of)

    def _chooses_partners(self, term: Node, select: Node, definition: Definition) -> bool:
        """Return whether a WHERE term may decide which rows are joined to a row.

        A condition on a joined target does not count: it is there to find the rows that can be trained on.
        """
        if self._joined_target and _reads_only(term, self._joined_target):
            return False
        return chooses_partners(term, select, definition)

    def _is_distinct(self, query: Node, place: FilterContext) -> bool:
        """Return whether the query compares whole rows, and the number of rows that are left matters."""
        compares = any(modifier.get("distinct_on_targets") == [] for modifier in query["modifiers"])
        return compares and place.role == FilterRole.FEEDS

    def _compared(self, items: list[Node]) -> NeededColumns:
        """Return the items that a comparison of whole rows needs, without any target that can be skipped."""
        places = {place for place, item in enumerate(items) if not _reads_only(item, self._uncompared)}
        self.skipped_key |= len(places) < len(items)
        self.compared |= mentions([items[place] for place in places])
        if any(item["class"] == "STAR" for item in items):
            return NeededColumns(frozenset(item_name(items[place]) for place in places))
        return NeededColumns(places=frozenset(places))

    def _group_keys(self, select: Node, needs: NeededColumns, clauses: Any) -> NeededColumns:
        """Take the target out of GROUP BY where it is only carried along, and return the keys that stay."""
        items = select["select_list"]
        read = mentions([clauses, [items[place] for place in needed_positions(select, needs, clauses)]])
        spare = self._ungrouped - read
        if groups_by_all(select):
            keys = [
                place for place, item in enumerate(items) if not aggregates_in(item) and not windows_in(item)
            ]
            staying = [place for place in keys if not _reads_only(items[place], spare)] or keys
            self.skipped_key |= len(staying) < len(keys)
            return NeededColumns(places=frozenset(staying))
        keys = select["group_expressions"]
        if len(select["group_sets"]) == 1 and column_names(select) is not None:
            meanings = [key if item_position(key) is None else items[item_position(key) or 0] for key in keys]
            remaining = [
                key for key, meant in zip(keys, meanings, strict=True) if not _reads_only(meant, spare)
            ]
            if 0 < len(remaining) < len(keys):
                self.skipped_key = True
                select["group_expressions"] = remaining
                select["group_sets"] = [list(range(len(remaining)))]
        places = frozenset(
            place for place in map(item_position, select["group_expressions"]) if place is not None
        )
        return EVERY_COLUMN if places and column_names(select) is None else NeededColumns(places=places)

    def _blank_items(self, select: Node, needed: set[int]) -> None:
        """Blank the items that are not `needed`. Each keeps its place, for GROUP BY 2 or a UNION."""
        items = select["select_list"]
        for place, item in enumerate(items):
            if place not in needed:
                # Without any aggregate, a select that has no GROUP BY would give every row.
                filler = self._count if aggregates_in(item) else self._blank
                items[place] = filler | {
                    "alias": item["alias"] or item.get("column_names", [f"unused_{place}"])[-1]
                }

    def _blank_replacements(self, select: Node, needs: NeededColumns, clauses: Any) -> None:
        """Blank the unneeded values in `* REPLACE (...)`."""
        if needs.column_use != ColumnUse.NAMED:
            return
        stars = [item for item in select["select_list"] if item["class"] == "STAR" and not item["columns"]]
        others = [item for item in select["select_list"] if item["class"] != "STAR"]
        read = needs.names | mentions(clauses)
        read |= mentions([item for item in others if item_name(item) in read])
        for entry in (entry for star in stars for entry in star["replace_list"]):
            if entry["key"].lower() not in read:
                entry["value"] = self._blank

    def _subqueries(self, expressions: Any, scope: LineageScope) -> None:
        for node in own_nodes(expressions):
            if node.get("class") == "SUBQUERY":
                needs = NeededColumns() if node["subquery_type"] == "EXISTS" else EVERY_COLUMN
                self.query(node["subquery"]["node"], needs, FilterContext().feeding(SUBQUERY), scope)

    def _table(self, table: Node, needs: NeededColumns, place: FilterContext, scope: LineageScope) -> None:
        self.filters.sample(table, place)
        cte = _named_cte(scope, table)
        aliases = table.get("column_name_alias")
        if aliases:
            body = _definition(scope, table)
            needs = needs.by_place(aliases, body) if body else EVERY_COLUMN
        if table["type"] == "JOIN":
            self._join(table, needs, place, scope)
        elif table["type"] == "SUBQUERY":
            self.query(table["subquery"]["node"], needs, place, scope)
        elif table["type"] == "PIVOT":
            self._pivot(table, needs, place, scope)
        elif table["type"] != "BASE_TABLE":
            self._subqueries(table, scope)
        elif cte:
            cte.uses.append((table, needs, place))
        elif table["table_name"].lower() == "source":
            self.of_source |= needs

    def _join(self, join: Node, needs: NeededColumns, place: FilterContext, scope: LineageScope) -> None:
        leader = leading_side(join, partial(_definition, scope))
        self._subqueries(join["condition"], scope)
        needs |= NeededColumns(
            lowered(join["using_columns"]) | names_read([join["condition"], join.get("ranking_expression")])
        )
        if join["ref_type"] == "NATURAL":
            needs |= _shared_columns(join, scope)
        for side in "right", "left":
            self._table(
                join[side], needs, place.shaping(JOIN) if side == leader else place.feeding(JOIN), scope
            )
            # A subquery on the right may read the columns on its left.
            needs |= NeededColumns(names_read(join[side]))

    def _pivot(self, pivot: Node, needs: NeededColumns, place: FilterContext, scope: LineageScope) -> None:
        needs |= NeededColumns(names_read([pivot["aggregates"], pivot["pivots"]]) | lowered(pivot["groups"]))
        if not pivot["unpivot_names"]:
            # PIVOT groups by every column that it does not name.
            needs |= NeededColumns(column_use=ColumnUse.NAMED if pivot["groups"] else ColumnUse.COMPARED)
            place = place.feeding("PIVOT")
        elif any(node.get("class") == "STAR" for node in own_nodes(pivot["pivots"])):
            needs = EVERY_COLUMN
        self._table(pivot["source"], needs, replace(place, partition=frozenset()), scope)


def _named_cte(scope: LineageScope, table: Node) -> Cte | None:
    is_bare_name = table["type"] == "BASE_TABLE" and not table["schema_name"]
    return scope.get(table["table_name"].lower()) if is_bare_name else None


def _definition(scope: LineageScope, table: Node) -> Node | None:
    """Return the query behind a subquery or a CTE's name, and None for any other table."""
    if table["type"] == "SUBQUERY":
        return table["subquery"]["node"]
    cte = _named_cte(scope, table)
    return cte.entry["value"]["query_node"] if cte else None


def _shared_columns(join: Node, scope: LineageScope) -> NeededColumns:
    """Return at least the columns that a NATURAL JOIN compares."""
    for side in "right", "left":
        body = _definition(scope, join[side])
        names = column_names(body) if body else None
        if body and names:
            return NeededColumns(frozenset(names))
    return EVERY_COLUMN


def _have_the_same_columns(branches: list[Node]) -> bool:
    """Return whether the branches of a set operation have the same names in the same places."""

    def outline(select: Node) -> list[object]:
        table = select["from_table"].get("table_name") or id(select)
        return [
            (table, item["exclude_list"], item["rename_list"], item["expr"])
            if item["class"] == "STAR"
            else item_name(item)
            for item in select["select_list"]
        ]

    outlines = [outline(first_select(branch)) for branch in branches]
    return all(each == outlines[0] for each in outlines)


def _reads_only(item: Node, names: frozenset[str]) -> bool:
    """Return whether the item is made of some of these columns, in its own row, and of nothing else."""
    is_plain = not any(is_query(node) or node.get("class") in ("STAR", "WINDOW") for node in own_nodes(item))
    return is_plain and bool(mentions(item)) and mentions(item) <= names
