"""Counts the rows that each join to a further table loses or repeats, and says so."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import duckdb

from foldwise.core.table import Note, RepeatedRows
from foldwise.core.wording import counted, listing, quoted
from foldwise.reading.sql.queries import Node, Query
from foldwise.reading.sql.scans import reads_source, tables_read
from foldwise.reading.sql.syntax import (
    as_text,
    conjunction,
    conjuncts,
    cte_map,
    expression_text,
    groups_rows,
    own_nodes,
    queries_in,
)

ROW = "foldwise_joined_row"
MOST_EXAMPLES = 3
# When scoring, the odds of finding no match must be this many times training's, and significantly higher.
ODDS_RATIO = 2
RISE_P_VALUE = 1e-3
# A join that reads a row of an outer query, or a recursive one, cannot be run alone.
FAILURES = (duckdb.BinderException, duckdb.CatalogException, duckdb.DataError)


@dataclass(frozen=True)
class ObservedJoin:
    """One join of a query, seen from the side whose rows it extends."""

    node: Node
    leader: str  # The side whose rows the join extends: "left" or "right".
    partner: str  # The further tables on the other side, in words.
    select: Node
    ctes: Sequence[Node]  # The CTEs that the join can name, the outermost first.

    @property
    def drops_unmatched(self) -> bool:
        return self.node["join_type"] == "INNER"

    @property
    def has_keys(self) -> bool:
        """Return whether the join says which rows match, and so is no plain product of its sides."""
        return self.node["ref_type"] != "CROSS"

    @property
    def keys(self) -> list[str]:
        """Return the SQL of expressions, from either side, that show what rows are matched by."""
        equalities = [term for term in conjuncts(self.node["condition"]) if term["type"] == "COMPARE_EQUAL"]
        sides = [term[side] for term in equalities[:1] for side in ("left", "right")]
        return [*map(quoted, self.node["using_columns"][:1]), *map(expression_text, sides)]

    @property
    def name(self) -> str:
        """Return what tells the join from the query's others, in training and in scoring alike."""
        terms = map(expression_text, conjuncts(self.node["condition"]))
        return ", ".join([self.partner, *self.node["using_columns"], *terms])

    def rows(
        self,
        database: duckdb.DuckDBPyConnection,
        select: str,
        table: Node,
        outer: str = "{}",
        where: Node | None = None,
    ) -> list[tuple]:
        """Return the rows of `select` over `table`, with the join's CTEs, wrapped in the template `outer`."""
        statement = Query.parse(select)
        statement.root.update(from_table=table, where_clause=where, cte_map=cte_map(self.ctes))
        return database.execute(outer.format(as_text(statement.tree))).fetchall()

    def can_read(self, term: Node, table: Node, database: duckdb.DuckDBPyConnection) -> bool:
        """Return whether the table has all that the condition names."""
        try:
            self.rows(database, "SELECT 1", table, "DESCRIBE {}", term)
        except duckdb.BinderException:
            return False
        return True


def join_notes(query: Query, tables: Collection[str], database: duckdb.DuckDBPyConnection) -> list[Note]:
    """Return a note for each join to one of the `tables` that does not give each row one match."""
    notes: list[Note] = []
    fanned_out: set[int] = set()
    query = Query.parse(query.sql)  # The joins of this copy may be rewritten.
    for join in observed_joins(query, tables, database):
        with suppress(*FAILURES):
            counter = MatchCounter(join, database)
            notes += _unmatched_notes(join, counter)
            n_repeated, n_added = counter.repeats()
            if n_added:
                notes += _repeated_notes(join, counter, n_repeated, n_added, id(join.select) in fanned_out)
                fanned_out.add(id(join.select))
    return list(dict.fromkeys(notes))


def rises_in_unmatched(notes: Sequence[Note], trained: Sequence[Note]) -> Iterator[str]:
    """Yield a warning for each LEFT JOIN that leaves far more rows without a match than it did in training.

    `notes` are those of the scored table, and `trained` those of the training table.
    """
    from scipy.stats import hypergeom

    before = [note.unmatched for note in trained if note.unmatched]
    for note in notes:
        if note.warning or not note.unmatched:
            continue
        partner, n_unmatched, n_rows = note.unmatched
        counts = [(n, total) for name, n, total in before if name == partner]
        if not counts:
            yield f"{note.message} In training, every row had a match."
            continue
        n_before, total_before = max(counts, key=lambda each: each[0] / each[1])
        has_risen = n_unmatched * (total_before - n_before) >= ODDS_RATIO * n_before * (n_rows - n_unmatched)
        # This is Fisher's exact test, one-sided.
        p_value = hypergeom.sf(n_unmatched - 1, n_rows + total_before, n_unmatched + n_before, n_rows)
        if has_risen and p_value < RISE_P_VALUE:
            yield (
                f"{note.message} In training, that was so for only {n_before:,} of {total_before:,}. "
                f"Check that {partner} is complete and up to date."
            )


def _take_keys_from_where(join: ObservedJoin, database: duckdb.DuckDBPyConnection) -> None:
    """Turn a join with a comma into one with ON, if the WHERE equates something of its two sides."""
    can_read = partial(join.can_read, database=database)
    node = join.node
    terms = [
        term
        for term in conjuncts(join.select["where_clause"])
        if can_read(term, node) and not (can_read(term, node["left"]) or can_read(term, node["right"]))
    ]
    if any(term["type"] == "COMPARE_EQUAL" for term in terms):
        node.update(ref_type="REGULAR", is_implicit=False, condition=conjunction(terms))


def observed_joins(
    query: Query, tables: Collection[str], database: duckdb.DuckDBPyConnection
) -> Iterator[ObservedJoin]:
    """Yield the query's joins to further tables, in the order in which they apply. Some may be rewritten."""
    for select, ctes in queries_in(query.root):
        own = list(own_nodes([value for key, value in select.items() if key != "cte_map"]))
        for node in reversed(own):
            join = _observed(node, select, ctes, query, tables) if node.get("type") == "JOIN" else None
            if join is None:
                continue
            if not join.has_keys:
                with suppress(*FAILURES):
                    _take_keys_from_where(join, database)
            yield join


def _observed(
    node: Node, select: Node, ctes: Sequence[Node], query: Query, tables: Collection[str]
) -> ObservedJoin | None:
    """Return the join as its leading side sees it, or None if it adds no columns of the further tables."""
    if node["join_type"] in ("SEMI", "ANTI") or node["ref_type"] == "POSITIONAL":
        return None
    is_source_on_right = reads_source(node["right"], query) and not reads_source(node["left"], query)
    right_leads = node["join_type"] == "RIGHT" or (node["join_type"] == "INNER" and is_source_on_right)
    leader, other = ("right", "left") if right_leads and node["ref_type"] != "ASOF" else ("left", "right")
    partners = [name for name in tables if name.lower() in tables_read(node[other], query)]
    return ObservedJoin(node, leader, listing(partners), select, ctes) if partners else None


class MatchCounter:
    """A counter of a join's matches, which runs the join alone with its leading side's rows numbered."""

    def __init__(self, join: ObservedJoin, database: duckdb.DuckDBPyConnection) -> None:
        self._join = join
        self._database = database
        leader = join.node[join.leader]
        [(self.n_rows,)] = self._fetch("SELECT count(*)", leader)
        numbering = f"FROM leader POSITIONAL JOIN (SELECT range AS {ROW} FROM range({self.n_rows}))"
        self._numbered = Query.parse(numbering).root["from_table"] | {"left": leader}
        self._matches = join.node | {join.leader: self._numbered, "join_type": "INNER"}

    def unmatched(self) -> int:
        """Return how many rows of the leading side have no match."""
        [(n_matched,)] = self._fetch(f"SELECT count(DISTINCT {ROW})", self._matches)
        return self.n_rows - n_matched

    def repeats(self) -> tuple[int, int]:
        """Return how many rows have several matches, and how many rows that adds."""
        outer = "SELECT count(*), coalesce(sum(n - 1), 0) FROM ({})"
        [(n_repeated, n_added)] = self._repeated("count(*) AS n", outer)
        return n_repeated, n_added

    def repeated_keys(self) -> list[object]:
        """Return a few example keys of the rows that have several matches."""
        for key in self._join.keys:
            with suppress(duckdb.BinderException):
                return [value for (value,) in self._repeated(f"min({key}) AS example", _EXAMPLES)]
        return []

    def unmatched_keys(self) -> list[object]:
        """Return a few example keys of the rows that have no match."""
        other = self._join.node["right" if self._join.leader == "left" else "left"]
        alone = self._matches | {"left": self._numbered, "right": other, "join_type": "ANTI"}
        for key in self._join.keys:
            with suppress(duckdb.BinderException):
                return [value for (value,) in self._fetch(f"SELECT {key} AS example", alone, _EXAMPLES)]
        return []

    def _repeated(self, item: str, outer: str) -> list[tuple]:
        """Select `item` for each row with several matches that pass the WHERE, and run `outer` on that."""
        select = f"SELECT {item} GROUP BY {ROW} HAVING count(*) > 1"
        # The WHERE may read a table that is joined later.
        with suppress(duckdb.BinderException):
            return self._fetch(select, self._matches, outer, self._join.select["where_clause"])
        return self._fetch(select, self._matches, outer)

    def _fetch(self, select: str, table: Node, outer: str = "{}", where: Node | None = None) -> list[tuple]:
        return self._join.rows(self._database, select, table, outer, where)


_EXAMPLES = f"SELECT DISTINCT example FROM ({{}}) ORDER BY example LIMIT {MOST_EXAMPLES}"


def _unmatched_notes(join: ObservedJoin, counter: MatchCounter) -> Iterator[Note]:
    """Yield a note on the rows for which the join finds no match, if there are any."""
    n_unmatched = counter.unmatched() if join.has_keys else 0
    if not n_unmatched:
        return
    counts = (join.partner, n_unmatched, counter.n_rows)
    found = (
        f"The join to {join.partner} finds no match for {n_unmatched:,} of {counted(counter.n_rows, 'row')}"
        f"{example_keys_phrase(counter.unmatched_keys())}."
    )
    if join.drops_unmatched:
        yield Note(f"{found} They are left out. To keep them, write LEFT JOIN.", warning=True)
    elif n_unmatched == counter.n_rows:
        yield Note(
            f"{found} Every joined column is blank. Check that both sides hold the same keys.",
            warning=True,
            unmatched=counts,
        )
    else:
        yield Note(f"{found} The joined columns are blank in those rows.", unmatched=counts)


def _repeated_notes(
    join: ObservedJoin, counter: MatchCounter, n_repeated: int, n_added: int, follows_another: bool
) -> Iterator[Note]:
    """Yield a warning on the rows for which the join finds several matches, unless that is intended.

    It is taken as intended in a select that groups or picks rows. But in one that groups, a second such join
    inflates the sums, and so gets a warning.
    """
    select = join.select
    picks_rows = select["qualify"] or any(each["type"] == "DISTINCT_MODIFIER" for each in select["modifiers"])
    is_grouped = groups_rows(select)
    if (is_grouped and not follows_another) or (picks_rows and not is_grouped):
        return
    found = (
        f"The join to {join.partner} finds several matches for {n_repeated:,} of "
        f"{counted(counter.n_rows, 'row')}{example_keys_phrase(counter.repeated_keys())}."
    )
    if is_grouped:
        yield Note(
            f"{found} An earlier join also repeats rows, so sums and counts are inflated. Group each "
            "table before it is joined.",
            warning=True,
        )
    else:
        yield RepeatedRows(
            f"{found} That adds {counted(n_added, 'row')}. If a row should have one match, remove the "
            f"repeated keys from {join.partner}, or group it first.",
            warning=True,
        )


def example_keys_phrase(keys: Sequence[object]) -> str:
    shown = [
        "a blank" if key is None else f"{key!r:.40}" if isinstance(key, str) else str(key) for key in keys
    ]
    return f", with keys such as {listing(shown)}" if shown else ""
