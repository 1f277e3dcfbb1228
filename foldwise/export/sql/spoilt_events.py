"""Stops the exported SQL where a keyed table has copies of its rows, or has lost its amounts."""

from collections.abc import Iterator, Mapping

from foldwise.core.events import Recipe
from foldwise.core.table import TableSummary
from foldwise.export.sql.end_of_data import DAY, SECOND
from foldwise.export.sql.writer import Writer, number
from foldwise.reading.events.blank_days import least_telling_share, reads_amount, span_in_days
from foldwise.reading.events.copied_rows import FEWEST_DAYS
from foldwise.reading.events.recipes import USUAL_WINDOW

# There is no test of significance here, so more must be lost than `predict` asks for.
MOST_LOST = 0.25
FEWEST_BLANKS = 20


def copied_events(sql: Writer, summary: TableSummary, events: str) -> Iterator[tuple[str, str]]:
    """Yield the condition and the message for runs of copies that hold an average day's visits."""
    if not summary.suspect_run:
        return
    multiples = " OR ".join(f"COUNT(*) = {times} * FLOOR(COUNT(*) / {times}e0)" for times in (2, 3))
    visits = (
        f"SELECT written, entity, CASE WHEN {multiples} THEN 1 ELSE 0 END AS is_multiple FROM {events} "
        "WHERE written IS NOT NULL AND entity IS NOT NULL GROUP BY written, entity"
    )
    run = f"ORDER BY written, entity ROWS BETWEEN {summary.suspect_run - 1} PRECEDING AND CURRENT ROW"
    runs = f"SELECT SUM(is_multiple) OVER ({run}) AS n_multiples FROM ({visits}) AS v"
    n_in_runs = f"SUM(CASE WHEN n_multiples = {summary.suspect_run} THEN 1e0 ELSE 0 END)"
    are_many = f"{n_in_runs} * {max(len(summary.days), FEWEST_DAYS)} >= COUNT(*)"
    message = (
        f"the table {summary.name} holds whole runs of its rows more than once, unlike in training. Check "
        "for loads that overlap"
    )
    yield f"(SELECT {are_many} FROM ({runs}) AS r)", sql.literal(message)


def lost_amounts(
    sql: Writer, summary: TableSummary, fields: Mapping[Recipe, str], events: str, rows: str
) -> Iterator[tuple[str, str]]:
    """Yield the condition and the message for each amount that is lately blank far more than in training.

    `fields` has the column among the `events` of each of the table's recipes that reads one.
    """
    if not summary.days:
        return
    columns = {column.name: column for column in summary.columns}
    by_length = sorted(filter(reads_amount, fields), key=span_in_days, reverse=True)
    for name, recipe in {str(recipe.column): recipe for recipe in by_length}.items():
        usual = columns[name].missing / summary.n_rows
        most = max(least_telling_share(usual), usual + MOST_LOST * (1 - usual))
        # The events have a blank for each missing-value code too, and training did not count those.
        if most >= 1 or columns[name].missing_codes:
            continue
        span = (recipe.seconds or USUAL_WINDOW) * SECOND
        n_blank = f"COUNT(*) - COUNT(e.{fields[recipe]})"
        lately = (
            f"e.moment < t.newest AND e.moment >= t.newest - {span} AND t.newest > {summary.days[-1] * DAY}"
        )
        joined = f"{events} AS e CROSS JOIN (SELECT MAX(cutoff) AS newest FROM {rows}) AS t WHERE {lately}"
        message = (
            f"the column {name} of the table {summary.name} is blank far more often in the newest rows than "
            "in training. Restore its values"
        )
        yield (
            f"(SELECT {n_blank} >= {FEWEST_BLANKS} AND {n_blank} > {number(most)} * COUNT(*) FROM {joined})",
            sql.literal(message),
        )
