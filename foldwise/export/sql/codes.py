"""A category with very many levels, looked up by a join.

A cell becomes a key, which all spellings of one level share: a number's shortest digits, or else its text in
lower case, with single spaces and no final full stop. The list's keys are made in Python by the same rules.
"""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from foldwise.core.data.features import BLANK
from foldwise.core.data.spellings import TRUTHS
from foldwise.core.preprocessing.expressions import Lookup
from foldwise.core.table import Column
from foldwise.export.sql import cells
from foldwise.export.sql.joins import Stage, constant_table, left_join
from foldwise.export.sql.letters import lower_case_map, plain_forms, translated
from foldwise.export.sql.writer import Writer, case, number
from foldwise.reading.parsing.numeric_codes import READ_AS_A_NUMBER
from foldwise.reading.parsing.words import (
    levels_by_number,
    trained_spellings,
    ungarbled_spellings,
    with_decimal_point,
)

PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]*)?")
MOST_DIGITS = 15  # A double holds this many digits, and every engine writes them all.
PLAIN_FRACTIONS = (1e-3, 1e7)  # Beyond these, Spark writes an exponent.


class JoinedCategory:
    """A category with very many levels. All its look-ups are written as columns of one joined list."""

    def __init__(self, sql: Writer, column: Column, levels: Sequence[str], blanks: Sequence[str]) -> None:
        self.sql = sql
        self._name = column.name
        self._blank_words = cells.blank_words(column, levels, blanks)
        self._aliases: dict[Lookup, str] = {}
        nonblank_levels = [level for level in levels if level and "\0" not in level]
        self._has_blank_level = BLANK in levels
        self._numbers = levels_by_number(nonblank_levels)
        self._truths = trained_spellings(TRUTHS, nonblank_levels)
        self._plain = plain_forms([*nonblank_levels, *self._truths])
        if sql.dialect.name == "sqlite":
            self._small = dict(zip(string.ascii_uppercase, string.ascii_lowercase, strict=True))
        else:
            spellings = [
                *nonblank_levels,
                *_casefolded(nonblank_levels),
                *self._truths,
                *self._plain.values(),
            ]
            self._small = lower_case_map(spellings, _casefolded)
        self._small |= {letter: plain.lower() for letter, plain in self._plain.items()}
        self._translation = str.maketrans(self._small)

        keys = {level: self._key_of(level) for level in nonblank_levels}
        levels_per_key = Counter(keys.values())
        # These levels match only their exact spelling. If both 1 and 01 are levels, the number 1 means the
        # first.
        self._exact = [
            level
            for level, key in keys.items()
            if column.keeps_case
            or _is_unclear_number(with_decimal_point(level))
            or (levels_per_key[key] > 1 and not _is_shortest_number(level, key))
        ]
        keys |= {level: level + " " for level in self._exact}
        self._level_of_key = {BLANK: BLANK} | {key: level for level, key in keys.items()}
        if column.keeps_case:
            return
        readings = ungarbled_spellings(column, nonblank_levels)
        self._exact += readings
        self._level_of_key |= {reading + " ": level for reading, level in readings.items()}
        for spelling, level in self._other_spellings(column, nonblank_levels):
            key = self._key_of(spelling)
            if levels_per_key[key] <= 1 and "\0" not in key:
                self._level_of_key.setdefault(key, level)

    def _other_spellings(self, column: Column, levels: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Yield (spelling, level) for the other ways in which a cell may spell each level."""
        yield from column.spellings
        yield from self._truths.items()
        yield from ((repr(value), level) for value, level in self._numbers.items())
        for level in levels:
            if not level.isascii():
                for word in (level, level.lower(), level.upper(), level.title(), level.casefold()):
                    yield from ((unicodedata.normalize(form, word), level) for form in ("NFC", "NFD"))

    def _key_of(self, spelling: str) -> str:
        """Return the key that the SQL makes of a cell."""
        digits = with_decimal_point(spelling)
        if self._numbers and PLAIN_NUMBER.fullmatch(digits) and abs(float(digits)) < 10**MOST_DIGITS:
            return repr(float(digits) + 0.0).removesuffix(".0")
        key = cells.single_spaced(spelling).translate(self._translation)
        return key[:-1] if key.endswith(".") and key[-2:-1].isalpha() else key

    def feature(self) -> tuple[str, str]:
        """Return the name and the SQL of the cell's key, which may still have its full stop."""
        sql = self.sql
        text = sql.alias("cell", self._name)
        is_blank = f"{text} IN {sql.literals(self._blank_words)}"
        # Tidying every cell twice is worth its time only if a blank scores otherwise than a new level.
        if self._has_blank_level:
            is_blank = cells.is_blank_level(sql, text, self._blank_words)
        branches = [(f"{text} IS NULL OR {is_blank}", sql.literal(BLANK))]
        if self._exact:
            # No other key ends in a space.
            branches.append((f"{text} IN {sql.literals(self._exact)}", f"{text} || ' '"))
        if self._numbers:
            pointed = cells.with_point(text)
            value = sql.cast(pointed, "double")
            whole = sql.cast(sql.cast(value, "bigint"), "text")
            digits = case([(f"{value} = FLOOR({value})", whole)], sql.cast(value, "text"))
            branches.append((f"ABS({cells.as_code(sql, pointed)}) < 1e{MOST_DIGITS}", digits))
        if sql.dialect.name == "sqlite":
            lowered = f"LOWER({cells.tidied(sql, text, self._plain)})"
        else:
            lowered = translated(sql, cells.tidied(sql, text), self._small)
        return sql.alias("key", self._name), case(branches, lowered)

    def value(self, lookup: Lookup) -> str:
        """Return the name of the column that will hold the look-up's value."""
        alias = self.sql.alias(f"lookup{len(self._aliases) + 1}", self._name)
        return self._aliases.setdefault(lookup, alias)

    def stages(self) -> Iterator[Stage]:
        """Yield the join that computes every look-up requested through `value`, if there is any."""
        if not self._aliases:
            return
        sql = self.sql
        listed = {"spelling": [sql.literal(key) for key in self._level_of_key]}
        columns = []
        for lookup, alias in self._aliases.items():
            values = dict(zip(lookup.levels, lookup.values, strict=True))
            listed[alias] = [
                number(values.get(level, lookup.default)) for level in self._level_of_key.values()
            ]
            columns.append((alias, sql.cast(f"COALESCE(listed.{alias}, {number(lookup.default)})", "double")))
        join = left_join(sql, constant_table(sql, listed), {"spelling": self._without_full_stop()})
        yield Stage(sql.alias("levels", self._name), columns, join)

    def _without_full_stop(self) -> str:
        """Return SQL for the key, less a final full stop after a letter that ends a listed key."""
        key = f"t.{self.sql.alias('key', self._name)}"
        endings = sorted({each[-1] + "." for each in self._level_of_key if each[-1:].isalpha()})
        if not endings:
            return key
        has_stop = f"{key} LIKE '%_.' AND SUBSTR({key}, LENGTH({key}) - 1) IN {self.sql.literals(endings)}"
        return case([(has_stop, f"SUBSTR({key}, 1, LENGTH({key}) - 1)")], key)


def _casefolded(texts: list[str]) -> list[str]:
    return [text.casefold() for text in texts]


def _is_shortest_number(level: str, key: str) -> bool:
    return level == key and bool(PLAIN_NUMBER.fullmatch(level))


def _is_unclear_number(level: str) -> bool:
    """Return whether engines differ on reading the level as a number, or on writing that number."""
    if not PLAIN_NUMBER.fullmatch(level):
        # SQLite takes +5, .5 and 1E5 for numbers.
        return bool(READ_AS_A_NUMBER.fullmatch(level))
    size = abs(float(level))
    lowest, highest = PLAIN_FRACTIONS
    return not size.is_integer() and not (lowest <= size < highest and len(level) <= MOST_DIGITS)
