"""Reading in SQL: from a table's cells to numbers, timestamps and levels. A blank becomes NULL."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from foldwise.core.data import spellings
from foldwise.core.data.features import BLANK, SECONDS_PER_DAY
from foldwise.core.preprocessing.steps.levels import OTHER_LABEL
from foldwise.core.table import Column
from foldwise.export.sql.writer import Writer, case, number
from foldwise.reading.parsing.words import trained_spellings

# What a loader may make of a level such as Yes.
TRUTH_VALUES = (*spellings.TRUTHS, "1", "0", "1.0", "0.0")


def as_number(sql: Writer, cell: str, column: Column, blanks: Sequence[str]) -> str:
    own, value = spellings.own_blanks(column, blanks), sql.cast(cell, "double")
    text, branches = sql.as_text(cell), []
    if column.dash_is_zero:
        branches.append((f"{text} IN {sql.literals(spellings.DASHES)}", "0"))
    branches.append((_is_blank(sql, text, column, own), "NULL"))
    if sql.dialect.name == "sqlite":
        branches.append((f"{value} <> {cell}", sql.failure("not a number", cell, "double")))
    if codes := spellings.blank_codes(own):
        branches.append((f"{value} IN ({', '.join(map(number, codes))})", "NULL"))
    # This leaves out NaN as well as infinity.
    return case([*branches, (f"ABS({value}) < 1e308", value)])


def as_timestamp(sql: Writer, cell: str, column: Column, blanks: Sequence[str]) -> str:
    """Engines guess whether the day or the month comes first, so text must start with the year."""
    text = sql.as_text(cell)
    moment, refusal = sql.dialect.timestamp.format(cell), sql.failure("not an ISO date", cell, "timestamp")
    if sql.dialect.name == "sqlite":
        moment = f"COALESCE({moment}, {refusal})"
    blank = _is_blank(sql, text, column, ["infinity", "-infinity", *spellings.own_blanks(column, blanks)])
    return case([(f"{cell} IS NULL OR {blank}", "NULL"), (f"{text} LIKE '____-__-__%'", moment)], refusal)


def as_days(sql: Writer, timestamp: str) -> str:
    return f"{sql.cast(sql.dialect.seconds.format(timestamp), 'double')} / {SECONDS_PER_DAY}"


def _is_blank(sql: Writer, text: str, column: Column, words: Sequence[str]) -> str:
    """Only the words that training met: DuckDB plans a long list as a join, one for each column."""
    seen = (word for word, _ in column.spellings)
    return f"{text} IN {sql.literals(['', *words, *seen])}"


def as_level(
    sql: Writer,
    text: str,
    column: Column,
    levels: Sequence[str],
    kept: Collection[str],
    blanks: Sequence[str],
) -> str:
    """Trimmed text as the `kept` level that it spells, whatever its case, or else as OTHER_LABEL."""
    written: dict[str, list[str]] = {level: [level] for level in (BLANK, *levels)}
    for cell, level in column.spellings:
        written.setdefault(level, []).append(cell.strip(" "))
    named = [level for level in levels if level]
    for cell, level in trained_spellings([*TRUTH_VALUES, *_as_loaded(named)], named).items():
        written[level].append(cell)
    blank_words = [*written[BLANK], *spellings.blank_levels(column, levels, blanks)]
    blank = sql.literal(BLANK if BLANK in kept else OTHER_LABEL)
    branches = [(f"{text} IS NULL OR {text} IN {sql.literals(blank_words)}", blank)]
    keeps_case = len({level.lower() for level in named}) < len(named)
    for level in filter(None, kept):
        if keeps_case:
            test = f"{text} IN {sql.literals(written[level])}"
        else:
            # Engines lower other letters than ASCII each in its own way, so those are left to the engine.
            cells = (
                sql.literal(cell.lower()) if cell.isascii() else f"LOWER({sql.literal(cell)})"
                for cell in written[level]
                if "\0" not in cell
            )
            test = f"LOWER({text}) IN ({', '.join(dict.fromkeys(cells))})"
        branches.append((test, sql.literal(level)))
    return case(branches, sql.literal(OTHER_LABEL))


def as_word(sql: Writer, cell: str, column: Column, blanks: Sequence[str]) -> str:
    """A category for the query, whose levels the model does not hold: the spellings that training met."""
    text, read_as = sql.as_text(cell), dict[str, list[str]]()
    for written, level in column.spellings:
        if written.strip(" ") != level:
            read_as.setdefault(level, []).append(written.strip(" "))
    blank_words = [BLANK, *read_as.pop(BLANK, []), *spellings.blank_levels(column, (), blanks)]
    respelt = [(f"{text} IN {sql.literals(cells)}", sql.literal(level)) for level, cells in read_as.items()]
    return case([(f"{text} IN {sql.literals(blank_words)}", "NULL"), *respelt], text)


def _as_loaded(levels: Sequence[str]) -> list[str]:
    """Codes such as 01, once a loader has taken them for numbers."""
    cells = []
    for level in levels:
        with suppress(ValueError):
            cells += [repr(float(level)), repr(float(level)).removesuffix(".0")]
    return cells
