"""Refuses a join to a look-up table, such as a price list, that would make the query's totals wrong.

A repeated key counts its rows twice, and a missing key drops them from a sum. The totals show neither. So
training keeps a `JoinGuard` for each property of its joins, and scoring and the exported SQL test those.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import duckdb

from foldwise.core.errors import InputError
from foldwise.core.table import Column, JoinGuard
from foldwise.reading.engine import as_source
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.sql.join_counts import (
    FAILURES,
    MatchCounter,
    ObservedJoin,
    example_keys_phrase,
    observed_joins,
)
from foldwise.reading.sql.lineage import NULL_TESTS
from foldwise.reading.sql.queries import Node, Query, mentions, nodes
from foldwise.reading.sql.scans import tables_read
from foldwise.reading.sql.scoring_query import made_of
from foldwise.reading.sql.syntax import (
    aggregates_in,
    as_text,
    conjunction,
    conjuncts,
    cte_map,
    expression,
    groups_rows,
    joined_tables,
    lowered,
    table_alias,
    windows_in,
)
from foldwise.reading.sql.table_statistics import ESTIMATES, RANKS, TOTALS

CHANGED_BY_REPEATS = (ESTIMATES | TOTALS) - {"min", "max"}
# The share of rows that a look-up may lack in training. Scoring allows twice that, for chance.
MOST_UNMATCHED = 0.01


def with_join_guards(
    result: TypedTable,
    query: Query,
    source: TypedTable,
    tables: Mapping[str, TypedTable],
    *,
    is_totalled: bool,
    most_unmatched: float = MOST_UNMATCHED,
) -> TypedTable:
    """Return a training query's result with its `join_guards`. Raise InputError if its totals are wrong.

    `is_totalled` says that the result's rows are added up afterwards, as events are.
    """
    guards = []
    with _lookups(query, source, tables, is_totalled) as lookups:
        for lookup in lookups:
            with suppress(*FAILURES):
                if lookup.feeds_totals and lookup.holds(lookup.single_match):
                    guards.append(lookup.single_match)
                elif lookup.feeds_totals:
                    lookup.refuse_repeated_rows(source.profile.origin)
                if lookup.is_summed and not lookup.holds(lookup.coverage(most_unmatched)):
                    lookup.refuse_missing_keys(source.profile.origin)
                elif lookup.is_summed:
                    guards.append(lookup.coverage(2 * MOST_UNMATCHED))
    columns = tuple(
        replace(column, join_guards=tuple(guards)) if column.made_from else column
        for column in result.profile.columns
    )
    return replace(result, profile=replace(result.profile, columns=columns))


def guards_of(columns: Sequence[Column]) -> tuple[JoinGuard, ...]:
    """Return the guards of the query that made these columns."""
    return next((column.join_guards for column in columns if column.join_guards), ())


def require_joins_as_trained(
    query: Query, source: TypedTable, tables: Mapping[str, TypedTable], trained: Sequence[JoinGuard]
) -> None:
    """Raise InputError if a join of the scoring query has lost a property that it had in training."""
    if not trained:
        return
    with _lookups(query, source, tables, is_totalled=True) as lookups:
        for lookup in lookups:
            with suppress(*FAILURES):
                tests = [(lookup.single_match, lookup.counter.repeated_keys)]
                if lookup.is_summed:
                    tests.append((lookup.coverage(2 * MOST_UNMATCHED), lookup.counter.unmatched_keys))
                for guard, keys in tests:
                    if guard in trained and not lookup.holds(guard):
                        found = f"{guard.found}{example_keys_phrase(keys())}"
                        raise InputError(f"{source.profile.origin}: {found}. {guard.remedy}.")


@contextmanager
def _lookups(
    query: Query, source: TypedTable, tables: Mapping[str, TypedTable], is_totalled: bool
) -> Iterator[list["_Lookup"]]:
    """Yield the joins to further tables, on an open database, or none if the query can have no totals."""
    named = query.among(tables)
    has_totals = any(node.get("function_name") in CHANGED_BY_REPEATS for node in query.all_nodes)
    if not (named and (has_totals or is_totalled)):
        yield []
        return
    query = Query.parse(query.sql)  # The joins of this copy may be rewritten.
    with as_source(source, named) as database:
        lookups = []
        for join in observed_joins(query, list(named), database):
            with suppress(*FAILURES):
                lookups.append(_Lookup(join, query, database, is_totalled))
        yield lookups


class _Lookup:
    """One join, with what the query does to its rows, and the counts that show whether it is sound."""

    def __init__(
        self, join: ObservedJoin, query: Query, database: duckdb.DuckDBPyConnection, is_totalled: bool
    ) -> None:
        self._join = join
        self._database = database
        self.counter = MatchCounter(join, database)
        self._leader = join.node[join.leader]
        self._partner = join.node["right" if join.leader == "left" else "left"]
        terms = conjuncts(join.select["where_clause"])
        self._leader_terms = [term for term in terms if join.can_read(term, self._leader, database)]
        self._partner_terms = [term for term in terms if join.can_read(term, self._partner, database)]
        self._terms = [term for term in terms if join.can_read(term, join.node, database)]

        readers = _selects_reading(join.select, query)
        clauses = [[each["select_list"], each["having"], each["qualify"]] for each in readers]
        calls = [call for call in (*aggregates_in(clauses), *windows_in(clauses)) if not call["distinct"]]
        functions = {call["function_name"] for call in calls}
        picks_rows = bool(functions & RANKS) or any(map(_picks_rows, readers))
        is_picked_first = picks_rows and not groups_rows(join.select)
        self.feeds_totals = (is_totalled or bool(functions & CHANGED_BY_REPEATS)) and not is_picked_first

        columns = lowered(row[0] for row in join.rows(database, "SELECT *", self._partner, "DESCRIBE {}"))
        keys = mentions(join.node["condition"]) | lowered(join.node["using_columns"])
        self._is_keys_only = columns <= keys
        leaders = {table_alias(table) for table in joined_tables(self._leader)}
        values = made_of(Query(query.sql, _amounts_alone(query.tree, leaders)), columns - keys).keys()
        tests = [node for node in query.all_nodes if _tests_for_blanks(node) and not aggregates_in(node)]
        sums = [call for call in calls if call["function_name"] == "sum"]
        summed = mentions(_amounts_alone(sums, leaders))
        self.is_summed = join.has_keys and bool(summed & values) and not mentions(tests) & values

    @property
    def single_match(self) -> JoinGuard:
        """The guard that no row has several matches."""
        return JoinGuard(
            self._join.name,
            f"the join to {self._join.partner} finds several matches for rows that had one in training",
            f"The totals would count those rows several times. Remove the repeats from {self._join.partner}, "
            "or train again if they are intended",
            self._repeats_sql(distinct=False),
        )

    def coverage(self, most_unmatched: float) -> JoinGuard:
        """Return the guard that at most this share of the rows with a key lack a match."""
        return JoinGuard(
            self._join.name,
            f"the join to {self._join.partner} finds no match for rows that go into a sum",
            f"The sums would be too low. Add those keys to {self._join.partner}. If such rows should add "
            "nothing, train with a LEFT JOIN and coalesce(COLUMN, 0) inside the sum",
            self._unmatched_sql(most_unmatched),
        )

    def holds(self, guard: JoinGuard) -> bool:
        return self._excess(guard.sql) <= 0

    def refuse_repeated_rows(self, origin: str) -> None:
        """Raise InputError if the partner is a look-up table, but for rows that it repeats whole.

        A table of details may repeat rows too, such as equal payments. But its keys belong to one row each.
        """
        if self._is_keys_only or self._excess(self._repeats_sql(distinct=True)) > 0:
            return
        n_repeated, n_added = self.counter.repeats()
        repeats = "SELECT count(*) FROM (SELECT 1 FROM ({}) AS t GROUP BY t HAVING count(*) > 1)"
        [(n_copied,)] = self._join.rows(self._database, "SELECT *", self._partner, repeats)
        is_doubled = n_added == n_repeated == self.counter.n_rows - self.counter.unmatched()
        if n_added and (n_repeated > n_copied or is_doubled):
            raise InputError(
                f"{origin}: {self._join.partner} repeats whole rows"
                f"{example_keys_phrase(self.counter.repeated_keys())}, as if it was loaded twice. The totals "
                f"would count {n_repeated:,} joined rows several times. Give that table the query SELECT "
                "DISTINCT * FROM source or, if each copy counts, group it before the join."
            )

    def refuse_missing_keys(self, origin: str) -> None:
        """Raise InputError if a LEFT JOIN's partner is a look-up table that has most keys, but not all.

        One that lacks most of them is a list of exceptions, such as the products on offer.
        """
        if self._join.drops_unmatched or self._excess(self._unmatched_sql(0.5)) > 0:
            return
        [(n_partners,)] = self._join.rows(self._database, "SELECT count(*)", self._partner)
        if self.counter.n_rows - self.counter.unmatched() > n_partners:
            guard = self.coverage(0)
            keys = example_keys_phrase(self.counter.unmatched_keys())
            raise InputError(f"{origin}: {guard.found}{keys}. {guard.remedy}.")

    def _repeats_sql(self, *, distinct: bool) -> str:
        """Return the SQL of how many rows the join adds. With `distinct`, the partner's rows count once."""
        partner = self._partner
        if (distinct or self._partner_terms) and partner["type"] != "JOIN":
            partner = Query.parse(f"FROM (SELECT {'DISTINCT' if distinct else ''} *)").root["from_table"]
            partner["alias"] = table_alias(self._partner)
            where = conjunction(self._partner_terms)
            partner["subquery"]["node"].update(from_table=self._partner, where_clause=where)
        terms = [
            term for term in self._terms if term in self._leader_terms or term not in self._partner_terms
        ]
        counted = [(self._joined(partner, "LEFT"), terms), (self._leader, self._leader_terms)]
        return self._counts_sql("a.n - b.n", counted)

    def _unmatched_sql(self, share: float) -> str:
        """Return the SQL of how many rows lack a match, beyond this share. Blank keys do not count."""
        keys = [expression(f"({key}) IS NOT NULL") for key in self._join.keys]
        has_key = [term for term in keys if self._join.can_read(term, self._leader, self._database)]
        tables = [self._joined(self._partner, "LEFT"), self._joined(self._partner, "INNER"), self._leader]
        terms = [*self._leader_terms, *has_key]
        return self._counts_sql(f"a.n - b.n - floor({share} * c.n)", [(table, terms) for table in tables])

    def _joined(self, partner: Node, join_type: str) -> Node:
        join = self._join.node | {"left": self._leader, "right": partner, "join_type": join_type}
        if not self._join.has_keys:
            join |= {"ref_type": "REGULAR", "is_implicit": False, "condition": expression("1 = 1")}
        return join

    def _counts_sql(self, formula: str, counted: Sequence[tuple[Node, list[Node]]]) -> str:
        """Return a query of a formula in a.n, b.n and c.n, which count the tables' rows under their terms."""
        counts = ", ".join(f"(SELECT count(*) AS n) AS {name}" for name in "abc"[: len(counted)])
        statement = Query.parse(f"SELECT {formula} AS {JoinGuard.RESULT} FROM {counts}")
        selects = [node for node in nodes(statement.root["from_table"]) if node.get("type") == "SELECT_NODE"]
        for select, (table, terms) in zip(selects, counted, strict=True):
            select.update(from_table=table, where_clause=conjunction(terms))
        statement.root["cte_map"] = cte_map(self._join.ctes)
        return as_text(statement.tree)

    def _excess(self, sql: str) -> float:
        return self._database.execute(sql).fetchall()[0][0]


def _selects_reading(select: Node, query: Query) -> list[Node]:
    """Return the select, and each other that takes its rows through subqueries and CTEs."""

    def holds_it(part: Node) -> bool:
        return any(node is select for node in nodes(part))

    ctes = {
        entry["key"].lower() for node in query.all_nodes for entry in node.get("map", ()) if holds_it(entry)
    }
    return [
        node
        for node in query.all_nodes
        if node.get("type") == "SELECT_NODE"
        and (node is select or holds_it(node["from_table"]) or ctes & tables_read(node["from_table"], query))
    ]


def _amounts_alone(tree: Any, leaders: Collection[str]) -> Any:
    """Return a copy of the tree without its conditions, and without the columns of the tables `leaders`.

    A condition on a look-up's column, as in CASE WHEN, says what becomes of the rows that have no match.
    """
    tree = deepcopy(tree)
    for node in list(nodes(tree)):
        qualifiers = lowered(node.get("column_names", ())[:-1])
        if node.get("class") == "COMPARISON" or not qualifiers.isdisjoint(leaders):
            alias = node["alias"]
            node.clear()
            node.update(expression("0"), alias=alias)
        for condition in node.keys() & {"when_expr", "filter", "filter_expr"}:
            node[condition] = None
    return tree


def _picks_rows(select: Node) -> bool:
    return bool(select["qualify"]) or any(each["type"] == "DISTINCT_MODIFIER" for each in select["modifiers"])


def _tests_for_blanks(node: Node) -> bool:
    return node.get("type") in NULL_TESTS or node.get("function_name") == "ifnull"
