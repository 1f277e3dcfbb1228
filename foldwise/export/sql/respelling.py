"""Merges the spellings of words whose levels the model does not store, as reading a table does.

Such words are customers' names, say, or the keys of a join. Their spellings come from the scored tables
themselves, so the statement must find them there.
"""

from collections.abc import Iterable, Mapping, Sequence

from foldwise.export.sql import cells
from foldwise.export.sql.codes import MOST_DIGITS
from foldwise.export.sql.letters import in_any_case
from foldwise.export.sql.writer import Writer, case, indented, select
from foldwise.reading.parsing.conversion import FEWEST_IDENTIFIERS, MOST_LEVELS_MERGED
from foldwise.reading.parsing.words import level_key


def respelt(sql: Writer, stage: str, aliases: Iterable[str], spellings: Mapping[str, str]) -> str:
    """Return a SELECT of the stage's columns, of which those in `spellings` are spelt anew.

    `spellings` has, for each such column, a SELECT of each `word` with its new `spelling`.
    """
    columns = {alias: f"t.{alias}" for alias in aliases}
    joins = ""
    for place, (alias, words) in enumerate(spellings.items(), 1):
        columns[alias] = f"COALESCE(s{place}.spelling, t.{alias})"
        joins += f"\nLEFT JOIN {_subquery(words)} AS s{place} ON s{place}.word = t.{alias}"
    if sql.dialect.name != "duckdb":
        return select(columns.items(), f"{stage} AS t{joins}")
    # DuckDB takes tied rows in the table's order, which a join loses.
    numbered = f"(SELECT *, ROW_NUMBER() OVER () AS place FROM {stage}) AS t"
    return select(columns.items(), f"{numbered}{joins}\nORDER BY t.place")


def usual_spellings(sql: Writer, stage: str, alias: str, fixed: Sequence[str]) -> str:
    """Return a SELECT of each word in a column with its commonest spelling, unless they are identifiers.

    The `fixed` levels keep their spelling in any case.
    """
    counts = f"SELECT {alias} AS word, COUNT(*) AS n FROM {stage} GROUP BY {alias}"
    n_words = "COUNT(word) OVER ()"
    never_repeat = "MAX(CASE WHEN word IS NOT NULL THEN n END) OVER () = 1"
    are_identifiers = (
        f"{never_repeat} AND 2 * {n_words} > SUM(n) OVER () AND {n_words} >= {FEWEST_IDENTIFIERS}"
    )
    commonest = (
        f"FIRST_VALUE(word) OVER (PARTITION BY level "
        f"ORDER BY n DESC, {sql.dialect.by_code_point.format('word')})"
    )
    spelling = case([(f"({are_identifiers}) OR {n_words} > {MOST_LEVELS_MERGED}", "word")], commonest)
    by_key = [(sql.literal(level_key(level)), sql.literal(level)) for level in fixed if "\0" not in level]
    spelling = case(by_key, spelling, of="level")
    return select([("word", "word"), ("spelling", spelling)], f"{_subquery(_with_levels(sql, counts))} AS t")


def partners_spellings(sql: Writer, stage: str, alias: str, partners: Sequence[tuple[str, str]]) -> str:
    """Return a SELECT of each word in a column with the one key of its `partners` that it spells.

    Each partner is the stage and the alias of a column to which the query joins this one.
    """
    own_words = f"SELECT DISTINCT {alias} AS word FROM {stage}"
    keys = " UNION ".join(f"SELECT DISTINCT {key} AS word FROM {table}" for table, key in partners)
    number = cells.as_code(sql, "word")
    # Adding zero drops the sign of -0.
    by_number = (f"ABS({number}) < 1e{MOST_DIGITS}", sql.cast(f"{number} + 0", "text"))
    columns = [("word", "word"), ("level", case([by_number], "level"))]
    own = select(columns, f"{_subquery(_with_levels(sql, own_words))} AS t")
    theirs = select(
        [*columns, ("n_keys", "COUNT(word) OVER ()")], f"{_subquery(_with_levels(sql, keys))} AS t"
    )
    return (
        f"SELECT own.word, MIN(theirs.word) AS spelling\nFROM {_subquery(own)} AS own\n"
        f"JOIN {_subquery(theirs)} AS theirs ON theirs.level = own.level\n"
        f"WHERE theirs.n_keys <= {MOST_LEVELS_MERGED}\nGROUP BY own.word\nHAVING COUNT(*) = 1"
    )


def _with_levels(sql: Writer, words: str) -> str:
    """Return the SELECT `words` with the column `level`, which every spelling of a `word` shares.

    It is the word in lower case, without a full stop after a final letter.
    """
    lowered = select([("t.*", "t.*"), ("lowered", in_any_case(sql, "word"))], f"({words}) AS t")
    before_the_stop = "SUBSTR(lowered, LENGTH(lowered) - 1, 1)"
    # Few characters beyond ASCII are not letters, and not every engine knows their case.
    is_letter = f"{sql.dialect.by_code_point.format(before_the_stop)} >= 'a'"
    ends_in_a_stop = f"lowered LIKE '%_.' AND {is_letter}"
    level = case([(ends_in_a_stop, "SUBSTR(lowered, 1, LENGTH(lowered) - 1)")], "lowered")
    return select([("t.*", "t.*"), ("level", level)], f"{_subquery(lowered)} AS t")


def _subquery(query: str) -> str:
    return f"(\n{indented(query)}\n)"
