"""Decides which of a query's filters stay when it scores rows.

A filter that merely chooses the final rows goes, so that every row gets a score. One whose rows feed an
aggregate, a window, a join or a subquery is part of what a column means, and stays.
"""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

from foldwise.reading.sql.queries import Node, mentions, nodes
from foldwise.reading.sql.syntax import (
    conjunction,
    conjuncts,
    expression_text,
    groups_rows,
    is_query,
    item_position,
    windows_in,
)

LONGEST_QUOTATION = 80


class FilterRole(IntEnum):
    """What a filter does at some place in a query."""

    # It chooses among the final rows, and goes.
    CHOOSES = 0
    # It changes no value, but says what a row is, as HAVING does, or DISTINCT on the leading side of a
    # join. It stays unless it reads the target or a column that the table lacks.
    SHAPES = 1
    # Other rows' values depend on the rows that it leaves, so it stays.
    FEEDS = 2


@dataclass(frozen=True)
class FilterContext:
    """What becomes of the rows at some place in a query."""

    role: FilterRole = FilterRole.CHOOSES
    consumer: str = ""  # What takes the rows next, in words.
    # A filter on these columns alone removes whole partitions of the windows that it feeds.
    partition: frozenset[str] = frozenset()

    def feeding(self, consumer: str) -> "FilterContext":
        """Return a place whose rows feed `consumer`, so that its filters must stay."""
        return FilterContext(FilterRole.FEEDS, consumer)

    def shaping(self, consumer: str) -> "FilterContext":
        """Return the place of rows that `consumer` groups or extends. Its role is at least SHAPES."""
        return (
            FilterContext(FilterRole.SHAPES, consumer)
            if self.role == FilterRole.CHOOSES
            else replace(self, partition=frozenset())
        )

    def before(self, windows: list[Node]) -> "FilterContext":
        """Return the place of the rows that these windows read."""
        place = self
        for window in windows:
            keys = frozenset(mentions([key for key in window["partitions"] if key["class"] == "COLUMN_REF"]))
            partition = keys if place.role == FilterRole.CHOOSES else keys & place.partition
            place = FilterContext(FilterRole.FEEDS, f"{window['function_name']}() over a window", partition)
        return place


class KeptFilter(NamedTuple):
    """A filter that stays in the scoring query, with what takes its rows and the columns it reads."""

    text: str
    consumer: str
    columns: frozenset[str] = frozenset()
    # It takes rows at random or in the order in which they are stored, which a database does not repeat.
    arbitrary: bool = False
    seeded: bool = True


@dataclass
class Filters:
    """A remover of the filters that scoring does not need, which lists those that stay in `kept`."""

    unknown: frozenset[str]  # The target, the columns that the table lacks, and all that is made of them.
    made: frozenset[str]  # Names that the query defines, which may mean two things in two places.
    blank_target: frozenset[str]  # Columns whose IS NOT NULL is known to change no value.
    kept: list[KeptFilter] = field(default_factory=list)
    skipped_blank_target: bool = False

    def condition(self, keyword: str, terms: list[tuple[Node, FilterContext]]) -> Node | None:
        """Return what stays of a WHERE, HAVING or QUALIFY, given each of its terms with its place."""
        staying = [(term, place) for term, place in terms if self._stays(term, place)]
        for term, place in staying:
            text = expression_text(term)
            is_bracketed = term["class"] in ("COMPARISON", "BETWEEN", "OPERATOR") and text[0] == "("
            text = text[1:-1] if is_bracketed else text
            is_random = any(node.get("function_name") == "random" for node in nodes(term))
            quotation = f"{keyword} {text}"[:LONGEST_QUOTATION]
            columns = frozenset(mentions(term))
            self.kept.append(KeptFilter(quotation, place.consumer, columns, is_random, not is_random))
        return conjunction([term for term, _ in staying])

    def clause(self, keyword: str, condition: Node | None, place: FilterContext) -> Node | None:
        """Return what stays of a condition whose terms all have one place."""
        return self.condition(keyword, [(term, place) for term in conjuncts(condition)])

    def sample(self, owner: Node, place: FilterContext) -> None:
        """Remove the sample of a select or a table, unless it feeds something."""
        if not owner.get("sample"):
            return
        if place.role == FilterRole.FEEDS:
            seeded = owner["sample"]["repeatable"]
            self.kept.append(KeptFilter("sample", place.consumer, arbitrary=True, seeded=seeded))
        else:
            owner["sample"] = None

    def modifiers(self, query: Node, place: FilterContext) -> FilterContext:
        """Remove the LIMIT, ORDER BY and DISTINCT that go, and return the place of the rows before them."""
        if groups_rows(query):
            place = place.shaping("")
        if place.role == FilterRole.CHOOSES:
            query["modifiers"] = []
        if place.role == FilterRole.SHAPES:
            query["modifiers"] = self._shaping_modifiers(query)
        is_ordered = any(modifier["type"] == "ORDER_MODIFIER" for modifier in query["modifiers"])
        for modifier in reversed(query["modifiers"]):
            if modifier["type"] == "LIMIT_MODIFIER":
                self.kept.append(KeptFilter("LIMIT", place.consumer, arbitrary=not is_ordered))
                place = place.feeding("LIMIT")
            elif modifier["type"] == "DISTINCT_MODIFIER" and modifier["distinct_on_targets"]:
                columns = frozenset(mentions(query["modifiers"]))
                self.kept.append(KeptFilter("DISTINCT ON", place.consumer, columns, not is_ordered))
                place = place.feeding("DISTINCT ON")
            elif modifier["type"] == "DISTINCT_MODIFIER":
                self.kept.append(KeptFilter("DISTINCT", place.consumer))
        return place

    def _shaping_modifiers(self, query: Node) -> list[Node]:
        """Return the modifiers that can be applied without the unknown columns, and not at random."""
        items = query.get("select_list", [])
        keys = [items[place] for place in sort_key_positions(query) if place < len(items)]
        clauses = [query["modifiers"], keys, *map(query.get, ("where_clause", "having", "qualify"))]
        is_ordered = any(modifier["type"] == "ORDER_MODIFIER" for modifier in query["modifiers"])
        if mentions(clauses) & self.unknown:
            return [modifier for modifier in query["modifiers"] if modifier.get("distinct_on_targets") == []]
        return [each for each in query["modifiers"] if is_ordered or each["type"] != "LIMIT_MODIFIER"]

    def _stays(self, term: Node, place: FilterContext) -> bool:
        """Return whether this term of a condition must stay in the scoring query."""
        columns = mentions(term)
        if place.role == FilterRole.CHOOSES:
            return False
        if place.role == FilterRole.SHAPES:
            return not columns & self.unknown
        if term["type"] == "OPERATOR_IS_NOT_NULL" and columns and columns <= self.blank_target:
            self.skipped_blank_target = True
            return False
        is_plain = not any(is_query(node) or node.get("function_name") == "random" for node in nodes(term))
        return not (columns and is_plain and not windows_in(term) and columns <= place.partition - self.made)


def sort_key_positions(query: Node) -> set[int]:
    """Return the places of the items that ORDER BY and DISTINCT ON give by number, or by ALL."""
    keys = []
    for modifier in query["modifiers"]:
        keys += [order["expression"] for order in modifier.get("orders", ())]
        keys += modifier.get("distinct_on_targets", ())
    if any(key["class"] == "STAR" for key in keys):
        return set(range(len(query.get("select_list", ()))))
    places = map(item_position, keys)
    return {place for place in places if place is not None}
