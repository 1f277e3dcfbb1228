"""Refuses a comparison that finds nothing only because a file was read in the wrong code page.

A few words may not show their code page, and Windows-1252 is then assumed. But if SQL or another table asks
for "Plzeň", and the file has its bytes as "Plzeò", that shows the assumption to be wrong.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, permutations

from foldwise.core.errors import InputError
from foldwise.core.table import Column, Table
from foldwise.reading.parsing.code_pages import other_readings
from foldwise.reading.sql.queries import Query

MOST_WORDS_INSPECTED = 10_000
# Shorter text is found inside some reading of a word by chance.
SHORTEST_PART = 3
WILDCARDS = re.compile(r"[%_*?|^$()]+")


@dataclass(frozen=True)
class Words:
    """Those values of one column that are not ASCII, and so depend on the code page."""

    origin: str
    column: Column
    cells: Iterable[str]  # It is read once, and only if some file's encoding was assumed.

    @classmethod
    def of(cls, table: Table, column: Column) -> "Words":
        def cells() -> Iterable[str]:
            for batch in table.batches([column.name]):
                yield from batch[column.name].dropna().unique()

        return cls(table.profile.origin, column, cells() if column.kind in ("category", "text") else ())

    @cached_property
    def values(self) -> list[str]:
        return list(dict.fromkeys(cell for cell in self.cells if not cell.isascii()))

    @cached_property
    def readings(self) -> dict[str, dict[str, str]]:
        """For each value that may have been misread, its other readings with their code pages."""
        if not self.column.assumed_encoding:
            return {}
        found = {value: other_readings(value) for value in islice(self.values, MOST_WORDS_INSPECTED)}
        return {value: readings for value, readings in found.items() if readings}

    def error(self, value: str, reading: str, seeker: str) -> InputError:
        """Return the error for a value that `seeker` would find under another reading."""
        code_page = self.readings[value][reading]
        return InputError(
            f"{self.origin}: column {self.column.name!r} holds {value!r:.60}, which {seeker} does not match. "
            f"The file was assumed to be Windows-1252, and in {code_page} that value is {reading!r:.60}. Set "
            f"the file's `read.encoding` to {code_page}, or save it as UTF-8. If the value is right as it "
            "was read, set it to cp1252."
        )


def refuse_misread_words(query: Query, tables: Sequence[Table], setting: str) -> None:
    """Raise InputError if the query compares a misread value with a literal or with another table's value.

    `setting` is the experiment's key that holds the SQL.
    """
    if not any(column.assumed_encoding for table in tables for column in table.profile.columns):
        return
    names = query.computes_with
    is_natural = any(node.get("ref_type") == "NATURAL" for node in query.all_nodes)
    words_by_table = [
        [Words.of(table, each) for each in table.profile.columns if is_natural or each.name.lower() in names]
        for table in tables
    ]
    literals = [text for text in text_literals(query) if not text.isascii()]
    for own_words in words_by_table if literals else ():
        for words in own_words:
            _refuse_unmatched_literals(words, literals, setting)
    for own_words, other_words in permutations(words_by_table, 2):
        for words in own_words:
            for partner in other_words:
                refuse_unmatched_keys(words, partner)


def refuse_unmatched_keys(words: Words, partner: Words) -> None:
    """Raise InputError if one of the words is among the partner's only under another code page."""
    if not words.readings:
        return
    keys = {value.casefold() for value in partner.values}
    unmatched_keys = keys.difference(value.casefold() for value in words.readings)
    for value, readings in words.readings.items():
        for reading in readings:
            if reading.casefold() in unmatched_keys and value.casefold() not in keys:
                raise words.error(value, reading, f"the column {partner.column.name!r} of {partner.origin}")


def text_literals(query: Query) -> list[str]:
    """Return each of the query's literals that is text, and its parts between wildcards."""
    literals = [node["text"] for node in query.all_nodes if node.get("kind") == "STRING"]
    parts = [part for literal in literals for part in WILDCARDS.split(literal)]
    return list(dict.fromkeys([*literals, *parts]))


def _refuse_unmatched_literals(words: Words, literals: Collection[str], setting: str) -> None:
    """Raise InputError if a literal is in none of the words, but is in one under another code page."""
    unmatched = [text for text in literals if not any(_holds(value, text) for value in words.readings)]
    for value, readings in words.readings.items():
        # A query that names the value as it was read may be correcting it.
        if any(text.casefold() in value.casefold() for text in literals):
            continue
        for reading in readings:
            for text in unmatched:
                if _holds(reading, text):
                    raise words.error(value, reading, f"{text!r:.60} in `{setting}`")


def _holds(value: str, text: str) -> bool:
    """Return whether the value is the text or, unless that is short, contains it, in any case."""
    value = value.casefold()
    text = text.casefold()
    return text in value if len(text) >= SHORTEST_PART else text == value
