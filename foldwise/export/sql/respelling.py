"""Merges the spellings of words whose levels the model does not store, as reading a table does.

Such words are customers' names, say, or the keys of a join. Their spellings come from the scored tables
themselves, so the statement must find them there.
"""

from collections.abc import Iterable, Sequence

from foldwise.core.table import Column
from foldwise.export.sql import cells
from foldwise.export.sql.codes import MOST_DIGITS
from foldwise.export.sql.joins import for_look_ups
from foldwise.export.sql.letters import in_any_case
from foldwise.export.sql.writer import Writer, case, indented, select
from foldwise.reading.parsing.letter_case import FEWEST_IDENTIFIERS
from foldwise.reading.parsing.word_conversion import MOST_LEVELS_MERGED
from foldwise.reading.parsing.words import level_key


class Respelling:
    """A writer of the stages that give some columns of one stage new spellings."""

    def __init__(self, sql: Writer, stage: str) -> None:
        self._sql = sql
        self._stage = stage
        self._stages: list[tuple[str, str]] = []
        # By a column's alias, a SELECT of each of its words (`word`) with the new `spelling`.
        self._spellings: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def merge(self, alias: str, column: Column) -> None:
        """Give each word its fixed spelling or else, unless the words are identifiers, its commonest."""
        if column.keeps_case:
            return
        fixed = column.fixed_levels
        sql = self._sql
        counts = f"SELECT {alias} AS word, COUNT(*) AS n FROM {self._stage} GROUP BY {alias}"
        words = self._with_plain_forms(alias, counts)

        n_words = "COUNT(word) OVER ()"
        never_repeat = "MAX(CASE WHEN word IS NOT NULL THEN n END) OVER () = 1"
        are_many = f"2 * {n_words} > SUM(n) OVER () AND {n_words} >= {FEWEST_IDENTIFIERS}"
        are_identifiers = f"({never_repeat} AND {are_many}) OR {n_words} > {MOST_LEVELS_MERGED}"
        in_order = sql.dialect.by_code_point.format("word")
        commonest = f"FIRST_VALUE(word) OVER (PARTITION BY plain ORDER BY n DESC, {in_order})"
        by_key = [(sql.literal(level_key(level)), sql.literal(level)) for level in fixed if "\0" not in level]
        spelling = case(by_key, case([(are_identifiers, "word")], commonest), of="plain")
        self._spellings[alias] = select([("word", "word"), ("spelling", spelling)], words)

    def match(self, alias: str, partners: Sequence[tuple[str, str]]) -> None:
        """Give each word the spelling of the one key that it matches among its `partners`.

        Each partner is the stage and the alias of a column to which the query joins this one.
        """
        sql = self._sql
        parts = [f"SELECT {alias} AS word, 0 AS is_key FROM {self._stage}"]
        parts += [f"SELECT {key}, 1 FROM {table}" for table, key in partners]
        both = indented("\nUNION ALL\n".join(parts))
        distinct = f"SELECT DISTINCT word, is_key FROM (\n{both}\n) AS t\nWHERE word IS NOT NULL"
        words = self._with_plain_forms(alias, distinct)

        number = cells.as_code(sql, "word")
        # Adding zero drops the sign of -0.
        by_number = (f"ABS({number}) < 1e{MOST_DIGITS}", sql.cast(f"{number} + 0", "text"))
        words = self._with_columns(alias, words, matched_by=case([by_number], "plain"))
        # Windows take the place of a join, for which SQLite may make no index.
        words = self._with_columns(
            alias,
            words,
            spelling="MIN(CASE WHEN is_key = 1 THEN word END) OVER (PARTITION BY matched_by)",
            n_matches="SUM(is_key) OVER (PARTITION BY matched_by)",
            n_keys="SUM(is_key) OVER ()",
        )
        is_matched = f"is_key = 0 AND n_matches = 1 AND n_keys <= {MOST_LEVELS_MERGED}"
        self._spellings[alias] = f"SELECT word, spelling FROM {words}\nWHERE {is_matched}"

    def stages(self, name: str, aliases: Iterable[str]) -> list[tuple[str, str]]:
        """Return each stage's name and SELECT. The last has this `name`, and these columns."""
        columns = {alias: f"t.{alias}" for alias in aliases}
        joins = ""
        for place, (alias, words) in enumerate(self._spellings.items(), 1):
            columns[alias] = f"COALESCE(s{place}.spelling, t.{alias})"
            look_up = for_look_ups(self._sql, words, ["word"])
            joins += f"\nLEFT JOIN {look_up} AS s{place} ON s{place}.word = t.{alias}"
        rows = f"{self._stage} AS t{joins}"
        if self._sql.dialect.name == "duckdb":
            # DuckDB takes tied rows in the table's order, which a join loses.
            rows = (
                f"(SELECT *, ROW_NUMBER() OVER () AS place FROM {self._stage}) AS t{joins}\nORDER BY t.place"
            )
        return [*self._stages, (name, select(columns.items(), rows))]

    def _with_plain_forms(self, alias: str, words: str) -> str:
        """Add stages that give each `word` of a SELECT its `plain` form, and return the last one's name.

        That form is in lower case, with single spaces, and without a full stop after a final letter.
        """
        sql = self._sql
        stage = self._add("words", alias, words)
        stage = self._with_columns(alias, stage, spaced=cells.tidied(sql, "word"))
        stage = self._with_columns(alias, stage, lowered=in_any_case(sql, "spaced"))
        before_the_stop = "SUBSTR(lowered, LENGTH(lowered) - 1, 1)"
        # Few characters beyond ASCII are not letters, and not every engine knows their case.
        is_letter = f"{sql.dialect.by_code_point.format(before_the_stop)} >= 'a'"
        without_stop = "SUBSTR(lowered, 1, LENGTH(lowered) - 1)"
        plain = case([(f"lowered LIKE '%_.' AND {is_letter}", without_stop)], "lowered")
        return self._with_columns(alias, stage, plain=plain)

    def _with_columns(self, alias: str, stage: str, **columns: str) -> str:
        """Add a stage that has these columns beside those of `stage`, and return its name."""
        step = next(iter(columns))
        return self._add(step, alias, select([("t.*", "t.*"), *columns.items()], f"{stage} AS t"))

    def _add(self, step: str, alias: str, query: str) -> str:
        name = self._sql.alias(f"foldwise_{step}", f"{alias} in {self._stage.removeprefix('foldwise_')}")
        self._stages.append((name, query))
        return name
