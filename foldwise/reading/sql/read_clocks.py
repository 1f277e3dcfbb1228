"""Refuses times that have gained or lost their zone since training, where a query reads their clock.

A query sees a time with a zone in UTC, and one without as it is written. So `hour(ts)` of the same local time
differs between the two, and nothing shows whether a time without a zone is local or in UTC.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from foldwise.core.errors import InputError
from foldwise.core.table import Column, Profile
from foldwise.reading.sql.queries import Node, Query, mentions, nodes
from foldwise.reading.sql.scoring_query import made_of

CLOCK_FUNCTIONS = frozenset(
    {"hour", "minute", "day", "dayofmonth", "dayofweek", "dayofyear", "dayname", "isodow", "weekday", "date"}
    | {"date_part", "datepart", "date_trunc", "datetrunc", "strftime", "time_bucket", "timezone"}
)
# A few hours seldom change these, or the time between two times.
LONG_UNITS = frozenset({"year", "quarter", "month", "week", "epoch", "%y", "%m", "%y-%m"})


def with_clock_use(column: Column, queries: Sequence[Query]) -> Column:
    """Return the column with `clock_is_read` set if one of the queries reads its time of day or its day."""
    if column.kind != "date" or column.local_clock:
        return column
    is_read = any(
        not mentions(node).isdisjoint(made_of(query, [column.name.lower()]))
        for query in queries
        for node in filter(_reads_clock, query.all_nodes)
    )
    return replace(column, clock_is_read=is_read)


def _reads_clock(node: Node) -> bool:
    if node.get("class") == "CAST":
        return node["type_expr"].get("type_name", "").upper() in ("TIME", "DATE", "VARCHAR", "TEXT")
    if node.get("function_name") not in CLOCK_FUNCTIONS:
        return False
    texts = {part["text"].lower() for part in nodes(node) if part.get("kind") == "STRING"}
    return not (texts and texts <= LONG_UNITS)


def require_trained_zones(scored: Profile, trained: Iterable[Column]) -> None:
    """Raise InputError if a column whose clock is read has gained or lost its zones since training."""
    for before in trained:
        now = scored.by_name.get(before.name)
        if not (before.clock_is_read and now):
            continue
        n_plain = now.unzoned if now.offsets else scored.n_rows - now.missing
        if before.was_moved_to_utc and n_plain:
            raise InputError(
                f"{scored.origin}: {now.name!r} has times without a zone, but the training times had one. "
                "The query reads their hour or day in UTC, so local times would get other features. Write "
                "each time with its offset, or with Z if it is in UTC."
            )
        if any(now.offsets) and not before.offsets:
            raise InputError(
                f"{scored.origin}: {now.name!r} has times with an offset, but the training times had none. "
                "The query would read their hour or day in UTC, but training's as written. Write the times "
                "without an offset, on the clock that training had."
            )
