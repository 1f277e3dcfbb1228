"""The time as of which the exported SQL scores. It is `TableExtent.scoring_time`, found in the warehouse."""

from collections.abc import Iterator

from foldwise.export.sql.writer import Writer, number, select
from foldwise.reading.events.extent import FEWEST_STRAY_DAYS, MOST_STRAY_SHARE, STRAY_GAP_RATIO

# In microseconds.
SECOND = 1_000_000
DAY = 86_400 * SECOND


def day_of(sql: Writer, moment: str) -> str:
    """Return the days since 1970 of a time in microseconds."""
    return f"FLOOR({sql.cast(moment, 'double')} / {DAY})"


def end_of_data(sql: Writer, events: str, name: str) -> Iterator[tuple[str, str]]:
    """Yield each stage's name and SELECT. The last is `name`, with one row of `cutoff` and `cutoff_time`.

    One mistyped year among the `events` would otherwise make every entity look long gone.
    """
    by_day = [("day_number", day_of(sql, "moment")), ("n_rows", "COUNT(*)"), ("newest", "MAX(moment)")]
    yield "foldwise_days", f"{select(by_day, events)}\nWHERE moment IS NOT NULL\nGROUP BY 1"

    most_strays = f"{sql.dialect.greatest}(1, {number(MOST_STRAY_SHARE)} * SUM(n_rows) OVER ())"
    rows_from_here = "SUM(n_rows) OVER (ORDER BY day_number DESC)"
    pauses = [
        ("day_number", "day_number"),
        ("n_rows", "n_rows"),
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
    is_far_or_sparse = "(pause > all_pauses OR rows_a_day <= 2 OR 2 * rows_a_day <= median_rows)"
    bounds = [
        ("first_day", f"MAX(CASE WHEN is_early AND {is_long} AND pause > all_pauses THEN day_number END)"),
        (
            "first_stray_day",
            f"MIN(CASE WHEN is_late AND {is_long} AND {is_far_or_sparse} THEN day_number END)",
        ),
    ]
    yield "foldwise_bounds", select(bounds, "foldwise_pauses CROSS JOIN foldwise_usual")

    has_only_dates = f"MAX(newest - day_number * {DAY}) = 0"
    next_day = "(MAX(day_number) + 1) * 86400"
    next_second = f"FLOOR({sql.cast('MAX(newest)', 'double')} / {SECOND}) + 1"
    seconds = sql.cast(f"CASE WHEN {has_only_dates} THEN {next_day} ELSE {next_second} END", "bigint")
    end = select([("seconds", seconds)], "foldwise_days CROSS JOIN foldwise_bounds")
    is_no_stray = "COALESCE(day_number >= first_day, TRUE) AND COALESCE(day_number < first_stray_day, TRUE)"
    yield "foldwise_end", f"{end}\nWHERE {is_no_stray}"

    cutoff = [("cutoff", f"seconds * {SECOND}"), ("cutoff_time", sql.dialect.from_seconds.format("seconds"))]
    yield name, select(cutoff, "foldwise_end")
