"""Stops the exported SQL where a keyed table has lost its events, which would be read as inactivity.

`predict` warns of such a table. SQL cannot warn, so these tests are stricter about what counts as broken.
"""

import math
from collections.abc import Iterator

from foldwise.core.events import KeyedTable
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.drift.further_tables import allowed_silence
from foldwise.core.table import Profile
from foldwise.export.sql.end_of_data import DAY
from foldwise.export.sql.writer import Writer, indented
from foldwise.reading.events.spellings import DIGITS, FEWEST_RESPELT, MANY_RESPELT, PUNCTUATION

# Fewer rows may well all be those of new entities.
FEWEST_ROWS = 20
ZERO_WITHOUT_EVENTS = ("rows", "days", "sum", "distinct")


def lost_events(
    sql: Writer, evidence: Evidence, keyed: KeyedTable, events: str, rows: str
) -> Iterator[tuple[str, str]]:
    """Yield the condition and the message of each fault, given the stages of the `events` and the `rows`."""
    profile = evidence.data.profile
    summary = next(each for each in profile.tables if each.name == keyed.name)
    if summary.days:
        silence = allowed_silence(evidence, keyed.name)
        trained_end = (summary.days[-1] + 1) * DAY
        # A stray date in the future must not hide that the table has stopped.
        end = f"MAX(CASE WHEN e.written < {trained_end} OR e.written < t.newest THEN e.written END)"
        has_stopped = f"{end} < MAX(t.newest) - {silence.days * DAY}"
        if math.isfinite(silence.final_day):
            has_stopped += f" AND {end} < {int(silence.final_day) * DAY}"
        joined = f"{events} AS e CROSS JOIN (SELECT MAX(cutoff) AS newest FROM {rows}) AS t"
        message = (
            f"the table {keyed.name} ends over {silence.days} days before the newest time that is scored. "
            "Check that it is up to date. If nothing has happened since, score with foldwise predict"
        )
        yield f"(SELECT {has_stopped} FROM {joined})", sql.literal(message)
    if _most_rows_had_events(profile, keyed):
        earlier = " AND e.moment < t.cutoff" if keyed.time else ""
        matches = f"SELECT 1 FROM {rows} AS t JOIN {events} AS e ON e.entity = t.entity{earlier}"
        message = (
            f"no row has any event in the table {keyed.name}, though most had in training. Check its key "
            f"{keyed.key} and its dates. If all the entities are new, score them with foldwise predict"
        )
        yield (
            f"(SELECT COUNT(*) FROM {rows}) >= {FEWEST_ROWS} AND NOT EXISTS ({matches})",
            sql.literal(message),
        )


def spelt_events(events: str, ids: str) -> str:
    """Return a SELECT of the events whose key is an id or `is_respelt` from one. `ids` is a SELECT."""
    known = f"(\n{indented(ids.replace('SELECT', 'SELECT DISTINCT', 1))}\n) AS i"
    spelling = f"CASE WHEN i.entity IS NULL THEN {_plainly_spelt('e.entity')} END"
    spellings = f"(SELECT DISTINCT {_plainly_spelt('i.entity')} AS spelling FROM {known}) AS s"
    return (
        "SELECT e.written, CASE WHEN i.entity IS NULL THEN 1 ELSE 0 END AS is_respelt\n"
        f"FROM {events} AS e\nLEFT JOIN {known} ON i.entity = e.entity\n"
        f"LEFT JOIN {spellings} ON s.spelling = {spelling}\n"
        "WHERE i.entity IS NOT NULL OR s.spelling IS NOT NULL"
    )


def respelt_keys(sql: Writer, keyed: KeyedTable, spelt: str) -> tuple[str, str]:
    """Return the condition and the message for keys that `predict` refuses, given `spelt_events`' stage."""
    backwards = "OVER (ORDER BY written DESC)"
    since = (
        f"SELECT SUM(is_respelt) {backwards} AS n_respelt, COUNT(*) {backwards} AS n_rows "
        f"FROM {spelt} WHERE written IS NOT NULL"
    )
    are_many = f"n_respelt >= {FEWEST_RESPELT} AND n_respelt >= {MANY_RESPELT} * n_rows"
    message = (
        f"the key {keyed.key} of the table {keyed.name} differs from an id only in padding or punctuation "
        "in many rows. Write the keys as the ids are written"
    )
    return f"EXISTS (SELECT 1 FROM ({since}) AS t WHERE {are_many})", sql.literal(message)


def _plainly_spelt(key: str) -> str:
    """Return SQL for a key in lower case as `spellings.plainly_spelt` gives it."""
    head = f"RTRIM({key}, '{DIGITS}')"
    number = f"LTRIM(SUBSTR({key}, LENGTH({head}) + 1), '0')"
    for sign in PUNCTUATION:
        head = f"REPLACE({head}, '{sign}', '')"
    return f"{head} || '-' || {number}"


def _most_rows_had_events(profile: Profile, keyed: KeyedTable) -> bool:
    """Return whether most training rows have a value in some feature that is blank without an event."""
    assert profile.events
    recipes = [recipe for recipe in profile.events.recipes if recipe.table == keyed.name]
    names = {recipe.name for recipe in recipes if recipe.statistic not in ZERO_WITHOUT_EVENTS}
    return any(2 * column.missing < profile.n_rows for column in profile.columns if column.name in names)
