"""The words of a text in SQL, split as `core.data.words` splits them, and joined to their weights."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from foldwise.core.data.words import SEPARATORS, UNSPACED_SCRIPTS
from foldwise.core.errors import InputError
from foldwise.core.preprocessing.expressions import WordSum
from foldwise.core.table import Column
from foldwise.export.sql.joins import Stage, constant_table, left_join
from foldwise.export.sql.letters import CODE_POINTS, lower_case_map, translated
from foldwise.export.sql.writer import Writer, case, indented, number, select

# A line break in the file could be changed by an editor, so the pattern has it as an escape.
ANY_SEPARATOR = SEPARATORS.replace("\t", r"\t").replace("\r", r"\r")
BYTE_ORDER_MARK = "\N{ZERO WIDTH NO-BREAK SPACE}"
KANA_MARKS = "\u3099\u309a"  # Composed, they leave a text with one word fewer.


class JoinedText:
    """A text column. All weighted sums over its words are written as the columns of one join."""

    def __init__(self, sql: Writer, column: Column, words: Sequence[str], blank_words: Sequence[str]) -> None:
        if not sql.dialect.splits:
            raise InputError(
                f"The model reads the words of {column.name!r}, and SQL for {sql.dialect.title} cannot split "
                "a text into words. Export for DuckDB, PostgreSQL or Spark, or train with that column in "
                "`exclude`."
            )
        self.sql = sql
        self._name = column.name
        self._words = [word for word in words if "\0" not in word]
        self._blank_words = blank_words
        self._aliases: dict[WordSum, str] = {}

    def feature(self) -> tuple[str, str]:
        """Return the name and the SQL of the text's words, in lower case and with one space between them."""
        sql = self.sql
        cell = sql.alias("cell", self._name)
        branches = [(f"{cell} IS NULL OR {cell} IN {sql.literals(self._blank_words)}", "''")]
        if not sql.dialect.composes:
            refusal = sql.failure("not in Unicode's composed form, NFC", cell, "text")
            branches.append((sql.matches(cell, _uncomposed_pattern(self._words)), refusal))
        text = sql.dialect.composes.format(cell) or cell
        text = translated(sql, text, lower_case_map(self._words, _lowered))
        text = self._replaced(text, f"([{UNSPACED_SCRIPTS}])", f" {sql.dialect.first_group} ")
        text = self._replaced(text, f"^{BYTE_ORDER_MARK}|{BYTE_ORDER_MARK}$", " ")
        text = self._replaced(text, f"[{ANY_SEPARATOR}]+", " ")
        return sql.alias("words", self._name), case(branches, f"TRIM({text})")

    def _replaced(self, text: str, pattern: str, replacement: str) -> str:
        return self.sql.dialect.replaces.format(
            text, self.sql.literal(pattern), self.sql.literal(replacement)
        )

    def value(self, expression: WordSum) -> str:
        """Return the name of the column that will hold the sum."""
        if not self._words:
            return "0"
        alias = self.sql.alias(f"word_sum{len(self._aliases) + 1}", self._name)
        return self._aliases.setdefault(expression, alias)

    def stages(self, features: str) -> Iterator[Stage]:
        """Yield the join that gives every sum that was asked for. `features` names the stage of the words."""
        if not self._aliases:
            return
        words = f"t.{self.sql.alias('words', self._name)}"
        n_words = self.sql.cast(f"LENGTH({words}) - LENGTH(REPLACE({words}, ' ', '')) + 1", "double")
        columns = [
            (alias, f"COALESCE(listed.{alias}, 0) / SQRT({n_words})") for alias in self._aliases.values()
        ]
        join = left_join(self.sql, self._totals(features), {"digest": f"MD5({words})"})
        yield Stage(self.sql.alias("text", self._name), columns, join)

    def _totals(self, features: str) -> str:
        """Return a SELECT of each distinct text's total weights.

        A text is identified by its MD5 digest, so that the row of each word need not carry the whole text.
        """
        sql = self.sql
        words = sql.alias("words", self._name)
        # This makes `a b` into `a|a|a b|b|b`, whose parts are its words and their pairs.
        tripled = self._replaced(words, "([^ ]+)", "|".join([sql.dialect.first_group] * 3))
        parts = select(
            [("digest", f"MD5({words})"), ("word", sql.dialect.splits.format(tripled))],
            f"(SELECT DISTINCT {words} FROM {features}) AS texts",
        )
        distinct_words = f"SELECT DISTINCT digest, word FROM (\n{indented(parts)}\n) AS parts"

        listed = {"word": [sql.literal(word) for word in self._words]}
        for expression, alias in self._aliases.items():
            weights = dict(zip(expression.words, expression.weights, strict=True))
            listed[alias] = [number(weights.get(word, 0)) for word in self._words]
        totals = [(alias, sql.cast(f"SUM({alias})", "double")) for alias in self._aliases.values()]
        tables = (
            f"(\n{indented(distinct_words)}\n) AS held\n"
            f"JOIN (\n{indented(constant_table(sql, listed))}\n) AS weights ON weights.word = held.word"
        )
        return f"{select([('digest', 'digest'), *totals], tables)}\nGROUP BY digest"


def _lowered(texts: list[str]) -> list[str]:
    return pc.utf8_lower(pa.array(texts)).to_pylist()


def _uncomposed_pattern(words: Sequence[str]) -> str:
    """Return a pattern that matches a text which must be normalized to NFC before these words are found."""
    letters = set("".join(words))
    decomposed = {unicodedata.normalize("NFD", letter) for letter in letters}.difference(letters)
    marks = {mark for each in decomposed for mark in each[1:]}.difference(letters)
    # Some marks also stand alone, as Tamil's vowel signs do.
    pairs = sorted(each for each in decomposed if marks.isdisjoint(each))
    replaced = [each for each in map(chr, chain(*CODE_POINTS)) if not unicodedata.is_normalized("NFC", each)]
    return "|".join([f"[{''.join(sorted(marks))}{KANA_MARKS}{''.join(replaced)}]", *map(re.escape, pairs)])
