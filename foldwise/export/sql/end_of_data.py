"""The time as of which the exported SQL scores. It is `TableExtent.scoring_time`, found in the warehouse."""

from collections.abc import Iterator

from foldwise.core.events import HOURS_AHEAD, KeyedTable
from foldwise.core.span import Span
from foldwise.export.sql.dates import date_field
from foldwise.export.sql.writer import Writer, case, number, select
from foldwise.reading.events.extent import (
    COLLAPSED_RATE,
    DAYS_IN_A_RATE,
    FEWEST_ROWS_DUE,
    FEWEST_STRAY_DAYS,
    MOST_STRAY_SHARE,
    MOST_TRAILING_SHARE,
    RATES_COMPARED,
    STRAY_GAP_RATIO,
)

# In microseconds.
SECOND = 1_000_000
DAY = 86_400 * SECOND
IS_SPARSE = "rows_a_day <= 2 OR 2 * rows_a_day <= median_rows"


def day_of(sql: Writer, moment: str) -> str:
    """Return the days since 1970 of a time in microseconds."""
    return f"FLOOR({sql.cast(moment, 'double')} / {DAY})"


def last_moment(sql: Writer, keyed: KeyedTable, time: str) -> str:
    """Return the last moment at which an event may have happened, as `dating.last_moments` does."""
    if keyed.period:
        end = _period_start(sql, keyed.period, time, n_later=1)
        return f"{end} + {keyed.minutes_behind * 60 * SECOND - 1}"
    if not keyed.is_dated_by_day:
        return time
    clocks = (f"{time} + {offset * 60 * SECOND}" if offset else time for offset in keyed.midnights)
    is_date = " OR ".join(f"({clock}) = {_midnight(sql, day_of(sql, clock))}" for clock in clocks)
    return case([(is_date or "TRUE", f"{time} + {DAY - 1}")], time)


def seen_at(sql: Writer, keyed: KeyedTable, time: str) -> str:
    """Return the time as of which a row sees the table, as `dating.seen_at` does."""
    if not keyed.has_months:
        return time
    behind = keyed.minutes_behind * 60 * SECOND
    return f"{_midnight(sql, _first_of_month(sql, day_of(sql, f'{time} - {behind}')))} + {behind}"


def _first_of_month(sql: Writer, day: str) -> str:
    """Return the first day of the day's month. Both are counted from 1970."""
    timestamp = sql.dialect.from_seconds.format(f"({sql.cast(day, 'bigint')} * 86400)")
    return f"{day} - {date_field(sql, timestamp, 'DAY')} + 1"


def _midnight(sql: Writer, day: str) -> str:
    """Return the start, in microseconds, of a day that is counted from 1970."""
    return f"{sql.cast(day, 'bigint')} * {DAY}"


def _period_start(sql: Writer, period: Span, time: str, n_later: int) -> str:
    """Return the start of the period that lies `n_later` periods after the time's own, in microseconds."""
    day = day_of(sql, f"{time} + {HOURS_AHEAD * 3_600 * SECOND}")
    n_days = round(n_later * period.days)
    if not period.follows_calendar:
        return _midnight(sql, f"{day} + {n_days}")
    # Half a month more lands in the right month, whatever the lengths of those between.
    return _midnight(sql, _first_of_month(sql, f"{_first_of_month(sql, day)} + {n_days + 15}"))


def end_of_data(sql: Writer, keyed: KeyedTable, events: str, name: str) -> Iterator[tuple[str, str]]:
    """Yield each stage's name and SELECT. The last is `name`, with one row of `cutoff` and `cutoff_time`.

    One mistyped year or a few pre-orders among the `events` would otherwise make every entity look long gone.
    """
    by_day = [
        ("day_number", day_of(sql, "written")),
        ("n_rows", "COUNT(*)"),
        ("newest", "MAX(written)"),
        ("last_moment", "MAX(moment)"),
    ]
    yield "foldwise_days", f"{select(by_day, events)}\nWHERE moment IS NOT NULL\nGROUP BY 1"

    most_strays = f"{sql.dialect.greatest}(1, {number(MOST_STRAY_SHARE)} * SUM(n_rows) OVER ())"
    rows_from_here = "SUM(n_rows) OVER (ORDER BY day_number DESC)"
    pauses = [
        ("day_number", "day_number"),
        ("n_rows", "n_rows"),
        ("rows_so_far", "SUM(n_rows) OVER (ORDER BY day_number)"),
        ("all_rows", "SUM(n_rows) OVER ()"),
        ("pause", "day_number - LAG(day_number) OVER (ORDER BY day_number)"),
        ("is_early", f"SUM(n_rows) OVER (ORDER BY day_number) - n_rows <= {most_strays}"),
        ("is_late", f"{rows_from_here} <= {most_strays}"),
        ("rows_a_day", f"{sql.cast(rows_from_here, 'double')} / COUNT(*) OVER (ORDER BY day_number DESC)"),
        # From -1 to 1 for the day, or the two days, whose rows give the median.
        ("from_middle", "2 * ROW_NUMBER() OVER (ORDER BY n_rows) - COUNT(*) OVER () - 1"),
    ]
    yield "foldwise_pauses", select(pauses, "foldwise_days")

    usual_pause = "CASE WHEN NOT is_early AND NOT is_late THEN pause END"
    usual_activity = [
        ("longest_pause", f"MAX({usual_pause})"),
        ("all_pauses", f"SUM({usual_pause})"),
        ("median_rows", "AVG(CASE WHEN ABS(from_middle) <= 1 THEN n_rows END)"),
    ]
    yield "foldwise_usual", select(usual_activity, "foldwise_pauses")

    is_long = f"pause > {FEWEST_STRAY_DAYS} AND pause > {STRAY_GAP_RATIO} * longest_pause"
    is_far_or_sparse = f"(pause > all_pauses OR {IS_SPARSE})"
    bounds = [
        ("first_day", f"MAX(CASE WHEN is_early AND {is_long} AND pause > all_pauses THEN day_number END)"),
        (
            "first_stray_day",
            f"MIN(CASE WHEN is_late AND {is_long} AND {is_far_or_sparse} THEN day_number END)",
        ),
    ]
    yield "foldwise_bounds", select(bounds, "foldwise_pauses CROSS JOIN foldwise_usual")
    yield from _collapse(sql)

    has_only_dates = f"MAX(newest - day_number * {DAY}) = 0"
    next_day = f"({day_of(sql, 'MAX(last_moment)')} + 1) * 86400"
    next_second = f"FLOOR({sql.cast('MAX(last_moment)', 'double')} / {SECOND}) + 1"
    branches = [(has_only_dates, next_day)]
    if keyed.period:
        # A period that has not ended holds only its totals so far.
        is_open = f"MAX(last_moment) >= {sql.dialect.microseconds.format('CURRENT_TIMESTAMP')}"
        branches = [(is_open, f"{_period_start(sql, keyed.period, 'MAX(newest)', n_later=0)} / {SECOND}")]
    seconds = sql.cast(case(branches, next_second), "bigint")
    end = select(
        [("seconds", seconds)], "foldwise_days CROSS JOIN foldwise_bounds CROSS JOIN foldwise_collapse"
    )
    is_no_stray = "COALESCE(day_number >= first_day, TRUE) AND COALESCE(day_number < first_stray_day, TRUE)"
    yield "foldwise_end", f"{end}\nWHERE {is_no_stray}\nAND COALESCE(day_number <= last_day, TRUE)"

    cutoff = [("cutoff", f"seconds * {SECOND}"), ("cutoff_time", sql.dialect.from_seconds.format("seconds"))]
    yield name, select(cutoff, "foldwise_end")


def _collapse(sql: Writer) -> Iterator[tuple[str, str]]:
    """Yield the stages that find the `last_day` before the rows trail off. It is null if they do not."""

    def earlier(value: str) -> str:
        return f"LAG({value}, {DAYS_IN_A_RATE}) OVER (ORDER BY day_number)"

    rows = sql.cast(f"rows_so_far - {earlier('rows_so_far')}", "double")
    is_past_the_start = (
        f"{earlier('rows_so_far')} > {sql.dialect.greatest}(1, {number(MOST_STRAY_SHARE)} * all_rows)"
    )
    is_among_the_last = f"all_rows - rows_so_far <= {number(MOST_TRAILING_SHARE)} * all_rows"
    is_sparse_after = f"LEAD({case([(IS_SPARSE, '1')], '0')}) OVER (ORDER BY day_number) = 1"
    passed_on = [(name, name) for name in ("day_number", "rows_so_far", "longest_pause", "may_trail_off")]
    rates = [
        *passed_on[:-1],
        ("may_trail_off", f"{is_among_the_last} AND {is_sparse_after}"),
        ("rate", case([(is_past_the_start, f"{rows} / (day_number - {earlier('day_number')})")])),
    ]
    days = select(rates, "foldwise_pauses CROSS JOIN foldwise_usual CROSS JOIN foldwise_bounds")
    yield "foldwise_rates", f"{days}\nWHERE COALESCE(day_number < first_stray_day, TRUE)"

    lowest = (
        f"MIN(rate) OVER (ORDER BY day_number ROWS BETWEEN {RATES_COMPARED - 1} PRECEDING AND CURRENT ROW)"
    )
    yield "foldwise_lowest", select([*passed_on, ("lowest_rate", lowest)], "foldwise_rates")

    days_since = "(later.day_number - d.day_number)"
    rows_due = f"d.lowest_rate * {days_since}"
    has_collapsed = [
        f"MAX({days_since}) > {sql.dialect.greatest}({FEWEST_STRAY_DAYS}, MAX(d.longest_pause))",
        f"MAX({rows_due}) >= {FEWEST_ROWS_DUE}",
        f"MAX(later.rows_so_far - d.rows_so_far - {number(COLLAPSED_RATE)} * ({rows_due})) <= 0",
    ]
    pairs = "foldwise_lowest AS d JOIN foldwise_lowest AS later ON later.day_number > d.day_number"
    lulls = select([("day_number", "d.day_number")], pairs)
    yield (
        "foldwise_lulls",
        f"{lulls}\nWHERE d.may_trail_off\nGROUP BY d.day_number\nHAVING {' AND '.join(has_collapsed)}",
    )
    yield "foldwise_collapse", select([("last_day", "MIN(day_number)")], "foldwise_lulls")
