"""Reading in SQL: from a table's cells to numbers, timestamps and levels. A blank becomes NULL."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace

from foldwise.core.data import spellings
from foldwise.core.data.features import BLANK, SECONDS_PER_DAY
from foldwise.core.table import Column
from foldwise.export.sql.writer import Writer, case, number
from foldwise.reading.engine import is_integer
from foldwise.reading.parsing.words import trained_spellings

OTHER_LABEL = "(other levels)"
DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
TIME = "[T ][0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.][0-9]+)?)?"
OFFSET = " ?(Z|UTC|[-+][0-9]{2}(:?[0-9]{2}){0,2})"
# With an exponent only as an engine writes one, so that the code 1E5 stays a word.
NUMBER = "^-?[0-9]+([.][0-9]*(E-?[0-9]{1,2})?)?(e[-+][0-9]{1,2})?$"
ODD_SPACES = spellings.ODD_SPACES.strip("[]") + spellings.INVISIBLE.lstrip("\0")
ANY_SPACE = r" \t\n\r" + ODD_SPACES


def as_number(sql: Writer, cell: str, column: Column, blanks: Sequence[str]) -> str:
    """Return the cell as a double. Text that is neither a number nor a known blank is an error."""
    own = spellings.own_blanks(column, blanks)
    value = sql.cast(cell, "double")
    text = sql.as_text(cell)
    refusal = sql.failure("not a number", cell, "double")
    branches = []
    if column.dash_is_zero:
        branches.append((f"{text} IN {sql.literals(spellings.DASHES)}", "0"))
    branches.append((_is_blank(sql, text, column, own), "NULL"))
    if sql.dialect.name == "sqlite":
        branches.append((f"{value} <> {cell}", refusal))
    if sql.dialect.name == "spark":
        # Outside ANSI mode a word would become a blank, and in any mode Java takes 30d for 30.
        is_word = f"{cell} IS NOT NULL AND TRY_CAST({cell} AS DOUBLE) IS NULL"
        branches.append((f"{is_word} OR {sql.matches(text, '[0-9.][dDfF]$')}", refusal))
    if column.convention == ",":
        ambiguous = f"{sql.dialect.is_text.format(cell)} AND {text} LIKE '%_.___' AND {text} NOT LIKE '0.%'"
        branches.append(
            (ambiguous, sql.failure("training had a decimal comma, so this is unclear", cell, "double"))
        )
    codes = spellings.blank_codes(own)
    if codes:
        branches.append((f"{value} IN ({', '.join(map(number, codes))})", "NULL"))
    # This leaves out NaN as well as infinity.
    return case([*branches, (f"ABS({value}) < 1e308", value)])


def as_timestamp(sql: Writer, cell: str, column: Column, blanks: Sequence[str]) -> str:
    """Return the cell as a time in UTC, in a type on which the connection's time zone has no effect.

    Engines guess whether the day or the month comes first, and what a zone such as IST means, so text must
    be ISO 8601. A cell of any type is read through its text, which shows its offset if it has one.
    """
    dialect = sql.dialect
    text = sql.as_text(cell)
    refusal = sql.failure("not an ISO date", cell, "timestamp")
    blank = _is_blank(sql, text, column, ["infinity", "-infinity", *spellings.own_blanks(column, blanks)])
    branches = [(f"{cell} IS NULL OR {blank}", "NULL")]
    as_written = f"COALESCE({dialect.timestamp.format(text)}, {refusal})"
    if dialect.name == "sqlite":
        return case([*branches, (f"{text} LIKE '____-__-__%'", as_written)], refusal)
    if dialect.name == "spark":
        # Its text of an instant is the clock of the session's zone, with no offset.
        branches.append((f"TYPEOF({cell}) = 'timestamp'", dialect.in_utc.format(cell)))
    branches.append((sql.matches(text, f"^{DATE}({TIME})?$"), as_written))
    moved = f"COALESCE({dialect.in_utc.format(text)}, {refusal})"
    return case([*branches, (sql.matches(text, f"^{DATE}{TIME}{OFFSET}$"), moved)], refusal)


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
    """Return trimmed text as the `kept` level that it spells, or else as OTHER_LABEL."""
    blank = sql.literal(BLANK if BLANK in kept else OTHER_LABEL)
    return _matched(sql, text, column, levels, kept, blanks, blank, sql.literal(OTHER_LABEL))


def as_word(sql: Writer, cell: str, column: Column, levels: Sequence[str], blanks: Sequence[str]) -> str:
    """Return a category for the query: the level that it spells, or else its own text.

    `levels` is empty for a column that had too many to store.
    """
    text = sql.as_text(cell)
    # A code such as 10000001 in a column of doubles, which Spark writes as 1.0000001E7.
    value = as_code(sql, text)
    looks_computed = (
        f"{text} LIKE '%_._%E%'" if column.codes else f"({text} LIKE '%.0' OR {text} LIKE '%_._%E%')"
    )
    is_whole = f"{looks_computed} AND {value} = FLOOR({value}) AND ABS({value}) < 1e15"
    own_text = case(
        [(is_whole, sql.cast(sql.cast(sql.cast(text, "double"), "bigint"), "text"))], tidied(sql, text)
    )
    kept = dict.fromkeys([*levels, *(level for _, level in column.spellings)])
    return _matched(sql, text, column, levels, kept, blanks, "NULL", own_text)


def as_typed(sql: Writer, cell: str, column: Column, blanks: Sequence[str]) -> str:
    """Return the cell as a typed table holds it: a double, a timestamp or a level."""
    if column.kind == "numeric":
        return as_number(sql, cell, column, blanks)
    if column.kind == "date":
        return as_timestamp(sql, cell, column, blanks)
    return as_word(sql, cell, column, column.levels, blanks)


def as_integer(sql: Writer, value: str, cell: str, column: Column) -> str:
    """Return a typed value as BIGINT if a query saw the column so in training, and otherwise as it is."""
    if column.kind != "numeric" or not is_integer(column):
        return value
    refusal = sql.failure("not a whole number", cell, "bigint")
    return case([(f"{value} % 1 <> 0", refusal)], sql.cast(value, "bigint"))


def as_key(sql: Writer, cell: str, column: Column, blanks: Sequence[str]) -> str:
    """Return a typed key. A new one is never taken for another spelling of one that training met."""
    return as_typed(sql, cell, replace(column, levels=()), blanks)


def _matched(
    sql: Writer,
    text: str,
    column: Column,
    levels: Sequence[str],
    kept: Collection[str],
    blanks: Sequence[str],
    blank: str,
    otherwise: str,
) -> str:
    """Return the `kept` level that the text spells. Spellings that training met come first, being cheap."""
    written: dict[str, list[str]] = {level: [level] for level in (BLANK, *levels, *kept)}
    for cell, level in column.spellings:
        written.setdefault(level, []).append(cell.strip(" "))
    branches = [(f"{text} IS NULL OR {text} IN {sql.literals(blank_words(column, levels, blanks))}", blank)]
    branches += [(f"{text} IN {sql.literals(written[level])}", sql.literal(level)) for level in kept if level]
    tidy = tidied(sql, text)
    branches.append((f"{tidy} = ''", blank))

    named = [level for level in levels if level]
    by_word = [
        (word, sql.literal(level)) for word, level in _lowered_words(sql, named).items() if level in kept
    ]
    by_code = [
        (number(code), sql.literal(level)) for code, level in levels_by_number(named).items() if level in kept
    ]
    guesses = [case(by_word, of=f"LOWER({tidy})")] if by_word else []
    guesses += [case(by_code, of=as_code(sql, text))] if by_code else []
    return case(branches, f"COALESCE({', '.join([*guesses, otherwise])})" if guesses else otherwise)


def blank_words(column: Column, levels: Sequence[str], blanks: Sequence[str]) -> list[str]:
    """Return the trimmed cells that are blanks in a category or a text."""
    seen = [cell.strip(" ") for cell, level in column.spellings if level == BLANK]
    return [BLANK, *seen, *spellings.blank_levels(column, levels, blanks)]


def tidied(sql: Writer, text: str) -> str:
    """Return the text with one plain space for each run of spaces of any kind, and none at its ends."""
    if sql.dialect.name != "sqlite":
        return f"TRIM({sql.dialect.replaces.format(text, sql.literal(f'[{ANY_SPACE}]+'), sql.literal(' '))})"
    for space in "\t\n\r" + ODD_SPACES:
        text = f"REPLACE({text}, CHAR({ord(space)}), ' ')"
    # Each space becomes a pair of marks, and the marks that meet within a run cancel.
    return f"TRIM(REPLACE(REPLACE(REPLACE({text}, ' ', CHAR(1, 2)), CHAR(2, 1), ''), CHAR(1, 2), ' '))"


def _lowered_words(sql: Writer, levels: Sequence[str]) -> dict[str, str]:
    """Return the level that `predict` finds for each lowered spelling, given as SQL."""
    candidates = list(spellings.TRUTHS)
    for level in levels:
        word = " ".join(level.split())
        cases = (
            [word] if word.isascii() else [word, word.lower(), word.upper(), word.title(), word.casefold()]
        )
        forms = [unicodedata.normalize(form, each) for each in cases for form in ("NFC", "NFD")]
        candidates += [each.removesuffix(".") + stop for each in forms for stop in ("", ".")]
    words = {}
    # The added space keeps a candidate from being taken for the one level that it equals.
    found = trained_spellings([unicodedata.normalize("NFC", each) + " " for each in candidates], levels)
    found |= trained_spellings(spellings.TRUTHS, levels)
    for word in candidates:
        match = found.get(unicodedata.normalize("NFC", word) + " ") or found.get(word)
        if match and "\0" not in word:
            # Engines lower other letters than ASCII each in its own way, so those are left to the engine.
            words[sql.literal(word.lower()) if word.isascii() else f"LOWER({sql.literal(word)})"] = match
    return words


def levels_by_number(levels: Sequence[str]) -> dict[float, str]:
    """Return the level that each number stands for, where it is one alone: 1 may be 1, 01, 1.0 or yes."""
    claims: dict[float, list[str]] = {}
    for level in levels:
        digits = spellings.TRUTHS.get(level.casefold(), level)
        if spellings.NUMBER_AS_LEVEL.fullmatch(digits) and abs(float(digits.replace(",", "."))) < 2**53:
            claims.setdefault(float(digits.replace(",", ".")), []).append(level)
    codes = {code: alike[0] for code, alike in claims.items() if len(alike) == 1}
    # Of 1 and 01, a column of numbers holds the first.
    plain = {code: repr(code).removesuffix(".0") for code in claims}
    return codes | {code: level for code, level in plain.items() if level in claims[code]}


def as_code(sql: Writer, text: str) -> str:
    """Return the number that the text spells, in any engine's notation, or NULL."""
    value = sql.cast(text, "double")
    is_number = f"{value} = {text}" if sql.dialect.name == "sqlite" else sql.matches(text, NUMBER)
    return f"CASE WHEN {is_number} THEN {value} END"
