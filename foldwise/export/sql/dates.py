"""The parts of a date in SQL, as `DatePart` computes them."""

from foldwise.core.data.features import SECONDS_PER_DAY
from foldwise.core.preprocessing.expressions import DAYS_BEFORE_MONTH, Cycle
from foldwise.export.sql.writer import Writer, case

SQLITE_FORMATS = {"MONTH": "%m", "DAY": "%d"}


def date_part(sql: Writer, clock: str, part: Cycle) -> str:
    """Return where a timestamp lies in the cycle, as a double. A blank gives -1."""
    if part == "time of day":
        seconds = sql.cast(sql.dialect.seconds.format(clock), "double")
        midnight = f"{SECONDS_PER_DAY} * FLOOR({seconds} / {SECONDS_PER_DAY})"
        value = f"({seconds} - {midnight}) / 3600"
    elif part == "weekday":
        from_sunday = sql.cast(sql.dialect.weekday.format(clock), "int")
        value = case([(str(day), str((day - 1) % 7)) for day in range(7)], of=from_sunday)
    else:
        months = [(str(month), str(days)) for month, days in enumerate(DAYS_BEFORE_MONTH, 1)]
        value = f"{case(months, of=date_field(sql, clock, 'MONTH'))} + {date_field(sql, clock, 'DAY')} - 1"
    return sql.cast(f"COALESCE({value}, -1)", "double")


def date_field(sql: Writer, clock: str, field: str) -> str:
    if sql.dialect.name == "sqlite":
        return sql.cast(f"STRFTIME('{SQLITE_FORMATS[field]}', {clock})", "int")
    return sql.cast(sql.dialect.date_part.format(clock, field), "int")
