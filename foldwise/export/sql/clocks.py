"""The local clock of a time in SQL, by the rules of `core.data.clocks`.

Text shows the offset that it was written with. A typed timestamp with a zone has lost it, and so counts as a
time in UTC.
"""

from collections.abc import Sequence
from dataclasses import replace

from foldwise.core.data.clocks import UTC, has_several_zones
from foldwise.core.errors import InputError
from foldwise.core.models.model import Model
from foldwise.core.preprocessing.expressions import DatePart
from foldwise.core.table import Column
from foldwise.export.sql import cells
from foldwise.export.sql.writer import Writer, case

NO_OFFSET = "(Z|UTC|[-+]00(:?00)*)$"
OFFSET_IN_SQLITE = "*:*[-+][0-9][0-9]:[0-9][0-9]"


def clocked_columns(model: Model) -> list[Column]:
    """Return the columns whose time of day, weekday or time of year the model reads."""
    parts = (part for term in model.terms for part in term.expression.walk())
    names = {part.column for part in parts if isinstance(part, DatePart)}
    return [column for column in model.inputs if column.name in names]


def as_clock(sql: Writer, cell: str, column: Column, blanks: Sequence[str]) -> str:
    """Return SQL for the cell as a timestamp in the local time that the model reads."""
    utc = cells.as_timestamp(sql, cell, column, blanks)
    if column.zone == UTC:
        return utc
    text = sql.as_text(cell)
    if sql.dialect.name == "sqlite":
        as_written = f"SUBSTR({text}, 1, LENGTH({text}) - 6)"
    else:
        as_written = sql.dialect.replaces.format(text, sql.literal(f"{cells.OFFSET}$"), "''")
    branches = [(_shows_local_offset(sql, cell), sql.dialect.timestamp.format(as_written))]
    if column.zone:
        branches.append((_has_zone(sql, cell), in_zone(sql, utc, column.zone)))
    return case(branches, utc)


def unless_clock_is_lost(sql: Writer, clock: str, cell: str, column: Column, table: str) -> str:
    """Return the `clock`, or an error for a time that has lost its offset if training had several zones.

    A typed timestamp always has. Text in UTC has if `predict` would refuse the whole `table` for it.
    """
    if not has_several_zones(column):
        return clock
    is_lost = f"NOT ({sql.dialect.is_text.format(cell)})"
    if 0 not in column.offsets:
        is_lost += f" OR (SELECT COUNT(*) FROM {table} WHERE {_shows_local_offset(sql, cell)}) = 0"
    refusal = sql.failure(
        "the model needs the local clock, so store this time as text with its own offset", cell, "timestamp"
    )
    return case([(f"{_has_zone(sql, cell)} AND ({is_lost})", refusal)], clock)


def _has_zone(sql: Writer, cell: str) -> str:
    """Return the condition that the cell is text with an offset or in UTC, or a timestamp with a zone."""
    text = sql.as_text(cell)
    if sql.dialect.name == "sqlite":
        return f"({text} GLOB '{OFFSET_IN_SQLITE}' OR {text} LIKE '%:%Z')"
    shows_zone = sql.matches(text, f"^{cells.DATE}{cells.TIME}{cells.OFFSET}$")
    return f"({shows_zone} OR TYPEOF({cell}) = 'timestamp')" if sql.dialect.name == "spark" else shows_zone


def _shows_local_offset(sql: Writer, cell: str) -> str:
    """Return the condition that the cell is text with an offset other than that of UTC."""
    text = sql.as_text(cell)
    if sql.dialect.name == "sqlite":
        return f"{text} GLOB '{OFFSET_IN_SQLITE}' AND SUBSTR({text}, -5) <> '00:00'"
    is_text = sql.dialect.is_text.format(cell)
    return f"{is_text} AND {_has_zone(sql, cell)} AND NOT ({sql.matches(text, NO_OFFSET)})"


def in_zone(sql: Writer, utc: str, zone: str | None) -> str:
    """Return SQL that converts a time in UTC to local time in a region, or at an offset such as +05:30."""
    if zone is None or zone == UTC:
        return utc
    if zone.startswith(("+", "-")):
        hours, minutes = map(int, zone[1:].split(":"))
        minutes_ahead = (60 * hours + minutes) * (-1 if zone.startswith("-") else 1)
        return sql.dialect.later.format(utc, minutes_ahead)
    if sql.dialect.in_region:
        return sql.dialect.in_region.format(utc, sql.literal(zone))
    refusal = sql.failure(f"{sql.dialect.title} cannot move a time from UTC to {zone}", utc, "timestamp")
    return case([(f"{utc} IS NOT NULL", refusal)])


def for_the_query(sql: Writer, cell: str, source: Column, passed: Column, blanks: Sequence[str]) -> str:
    """Return the cell in UTC, for a query that computes with it and also passes it on to the model.

    The query loses the time's offset, so the time is converted to the zone of training afterwards. If that
    would not give a row's own local time, the statement ends with an error.
    """
    if has_several_zones(passed):
        raise InputError(
            f"The model reads the local clock of {passed.name!r}, whose times are in several zones. The "
            "query also computes with that column, and in SQL that loses each time's zone. Score with "
            "`foldwise predict`, or train on a view that does the query's work."
        )
    utc = cells.as_timestamp(sql, cell, source, blanks)
    if passed.zone == UTC:
        return utc
    clock = as_clock(sql, cell, replace(source, zone=passed.zone), blanks)
    expected = f"in {passed.zone}, with its offset," if passed.zone else "without an offset,"
    refusal = sql.failure(f"the query needs this time {expected} as in training", cell, "timestamp")
    return case([(f"{clock} <> {in_zone(sql, utc, passed.zone)}", refusal)], utc)


def unless_zone_has_changed(sql: Writer, utc: str, cell: str, column: Column) -> str:
    """Return the time in `utc`, or an error for text that `reading.sql.read_clocks` would refuse.

    Warehouses store a time in UTC as a timestamp without a zone, and SQLite as text without one. Those pass.
    """
    if not column.clock_is_read:
        return utc
    if column.was_moved_to_utc and sql.dialect.name != "sqlite":
        is_changed = (
            f"{sql.dialect.is_text.format(cell)} AND {utc} IS NOT NULL AND NOT ({_has_zone(sql, cell)})"
        )
        expected = "with its zone"
    elif not column.offsets:
        is_changed = _shows_local_offset(sql, cell)
        expected = "without an offset"
    else:
        return utc
    words = f"the query reads the hour or day of this time, and needs it {expected}, as in training"
    return case([(is_changed, sql.failure(words, cell, "timestamp"))], utc)


def clock_remark(column: Column) -> str:
    """Return the sentence that tells the statement's reader which clock is read."""
    if column.zone == UTC:
        return "The time is read in UTC, as in training."
    if column.zone:
        return (
            f"The time is read as it is written. A time without a zone is taken to be in {column.zone}. "
            "A time in UTC, or a typed timestamp with a zone, is converted to that zone."
        )
    consequence = "is an error" if has_several_zones(column) else "is read in UTC"
    return (
        "The time is read as it is written. A time without a zone is taken to be local. "
        f"A typed timestamp with a zone has lost its offset, and {consequence}."
    )
