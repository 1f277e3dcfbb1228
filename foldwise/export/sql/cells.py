"""SQL that converts a table's cells to numbers, timestamps and levels. A blank becomes NULL."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace

from foldwise.core.data import spellings
from foldwise.core.data.features import BLANK, SECONDS_PER_DAY
from foldwise.core.data.roles import matching_names
from foldwise.core.table import Column
from foldwise.export.sql.letters import plain_forms, translated
from foldwise.export.sql.writer import Writer, case, number
from foldwise.reading.engine import is_integer
from foldwise.reading.parsing.numeric_codes import NumericCodes
from foldwise.reading.parsing.words import levels_by_number, trained_spellings, ungarbled_spellings

OTHER_LABEL = "(other levels)"
LARGEST_EXACT_KEY = 2.0**53  # From here on, a double cannot hold every whole number.
DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
TIME = "[T ][0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.][0-9]+)?)?"
OFFSET = " ?(Z|UTC|[-+][0-9]{2}(:?[0-9]{2}){0,2})"
# These are the other characters at which Python splits words, and the invisible ones that reading trims.
ODD_SPACES = "".join(each for each in map(chr, range(0x3001)) if each.isspace() and each not in " \t\n\r")
ODD_SPACES += spellings.ZERO_WIDTH_SPACES
ANY_SPACE = r" \t\n\r" + ODD_SPACES


def as_number(sql: Writer, cell: str, column: Column, blanks: Sequence[str]) -> str:
    """Return SQL for the cell as a double. Text that is no number and no known blank raises an error."""
    own_blanks = spellings.own_blanks(column, blanks)
    value = sql.cast(cell, "double")
    text = sql.as_text(cell)
    refusal = sql.failure("not a number", cell, "double")
    branches = []
    if column.dash_is_zero:
        branches.append((f"{text} IN {sql.literals(spellings.DASHES)}", "0"))
    branches.append((_is_blank(sql, text, column, own_blanks), "NULL"))
    if sql.dialect.name == "sqlite":
        branches.append((f"{value} <> {cell}", refusal))
    if sql.dialect.name == "spark":
        # Outside ANSI mode a word would become a blank, and in any mode Java reads 30d as 30.
        is_word = f"{cell} IS NOT NULL AND TRY_CAST({cell} AS DOUBLE) IS NULL"
        branches.append((f"{is_word} OR {sql.matches(text, '[0-9.][dDfF]$')}", refusal))
    if column.convention == ",":
        ambiguous = f"{sql.dialect.is_text.format(cell)} AND {text} LIKE '%_.___' AND {text} NOT LIKE '0.%'"
        branches.append(
            (
                ambiguous,
                sql.failure(
                    "training had a decimal comma, so this point may separate thousands", cell, "double"
                ),
            )
        )
    codes = spellings.blank_codes(own_blanks)
    if codes:
        branches.append((f"{value} IN ({', '.join(map(number, codes))})", "NULL"))
    # This leaves out NaN as well as infinity.
    return case([*branches, (f"ABS({value}) < 1e308", value)])


def as_timestamp(sql: Writer, cell: str, column: Column, blanks: Sequence[str]) -> str:
    """Return the cell as a time in UTC, or NULL on a day that `blanks` names."""
    timestamp = _in_utc(sql, cell, column, blanks)
    days = spellings.blank_days(spellings.own_blanks(column, blanks))
    if not days:
        return timestamp
    return case([(f"FLOOR({as_days(sql, timestamp)}) NOT IN ({', '.join(map(number, days))})", timestamp)])


def _in_utc(sql: Writer, cell: str, column: Column, blanks: Sequence[str]) -> str:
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
        # SQLite takes 31 February for a day in March.
        day = f"SUBSTR({text}, 1, 10)"
        return case([*branches, (f"DATE({day}, '+0 days') = {day}", as_written)], refusal)
    if dialect.name == "spark":
        # Its text of an instant is the clock of the session's zone, with no offset.
        branches.append((f"TYPEOF({cell}) = 'timestamp'", dialect.in_utc.format(cell)))
    branches.append((sql.matches(text, f"^{DATE}({TIME})?$"), as_written))
    moved = f"COALESCE({dialect.in_utc.format(text)}, {refusal})"
    return case([*branches, (sql.matches(text, f"^{DATE}{TIME}{OFFSET}$"), moved)], refusal)


def as_days(sql: Writer, timestamp: str) -> str:
    """Return SQL for the days from 1970 to the timestamp, with the fraction of a day."""
    return f"{sql.cast(sql.dialect.seconds.format(timestamp), 'double')} / {SECONDS_PER_DAY}"


def _is_blank(sql: Writer, text: str, column: Column, words: Sequence[str]) -> str:
    """Return the condition that the text is empty, one of `words`, or a blank that training met.

    Other words for a blank are left out, because DuckDB plans a long list as a join, one for each column.
    """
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
    """Return SQL for the `kept` level that the trimmed text spells, or else for OTHER_LABEL."""
    blank = sql.literal(BLANK if BLANK in kept else OTHER_LABEL)
    return _matching_level(sql, text, column, levels, kept, blanks, blank, sql.literal(OTHER_LABEL))


def as_restored_text(
    sql: Writer, cell: str, column: Column, levels: Sequence[str], blanks: Sequence[str]
) -> str:
    """Return SQL for a category's cell as text. A number becomes its code, as in `NumericCodes`."""
    text = sql.as_text(cell)
    value = as_code(sql, text)
    codes = NumericCodes.of(column, levels)
    refusal = sql.failure("this number could be several codes, so store the column as text", cell, "text")
    shared = [number(code) for code, alike in codes.levels_by_number.items() if len(alike) > 1]
    branches = [(f"{value} IN ({', '.join(shared)})", refusal)] if shared else []
    branches += [
        (f"{value} = {number(code)}", sql.literal(level))
        for code, (level, *_) in codes.levels_by_number.items()
        if not spellings.NUMBER_AS_LEVEL.fullmatch(level)
    ]
    if codes.full_width:
        is_whole = f"{value} = FLOOR({value}) AND {value} >= 0"
        if codes.unclear_width:
            is_short = f"{is_whole} AND {value} < 1e{codes.unclear_width}"
            branches.append((is_short, text if codes.knows_levels else refusal))
        digits = sql.cast(sql.cast(value, "bigint"), "text")
        zeros = f"SUBSTR('{'0' * codes.full_width}', LENGTH({digits}) + 1)"
        branches.append((f"{is_whole} AND {value} < 1e{min(codes.full_width, 15)}", f"{zeros} || {digits}"))
    if not branches:
        return text
    is_blank = f"{text} IN {sql.literals(blank_words(column, levels, blanks))}"
    return case([(f"{sql.dialect.is_text.format(cell)} OR {is_blank}", text), *branches], text)


def as_word(sql: Writer, cell: str, column: Column, levels: Sequence[str], blanks: Sequence[str]) -> str:
    """Return SQL for a category as the query reads it: the level that it spells, or else its own text.

    `levels` is empty for a column that had too many to store.
    """
    text = as_restored_text(sql, cell, column, levels, blanks)
    # A code may come in a column of doubles, where Spark writes 10000001 as 1.0000001E7.
    value = as_code(sql, text)
    looks_computed = (
        f"{text} LIKE '%_._%E%'" if column.codes else f"({text} LIKE '%.0' OR {text} LIKE '%_._%E%')"
    )
    is_whole = f"{looks_computed} AND {value} = FLOOR({value}) AND ABS({value}) < 1e15"
    whole_digits = sql.cast(sql.cast(sql.cast(text, "double"), "bigint"), "text")
    own_text = case([(is_whole, whole_digits)], with_plain_spaces(sql, text))
    kept = dict.fromkeys([*levels, *(level for _, level in column.spellings)])
    return _matching_level(sql, text, column, levels, kept, blanks, "NULL", own_text)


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


def as_key(sql: Writer, cell: str, column: Column, blanks: Sequence[str], declared: Collection[str]) -> str:
    """Return SQL for a typed key. A new key is never matched to a similar one that training met.

    `declared` has the columns whose kind the experiment sets. In any other key of numbers a code is an
    error, since 017 and 00017 would be merged, as would keys that differ only after the 16th digit.
    """
    key = as_typed(sql, cell, replace(column, levels=()), blanks)
    if column.kind != "numeric" or any(matching_names(name, [column.name]) for name in declared):
        return key
    text = sql.as_text(cell)
    is_padded = f"{text} LIKE '0_%' AND {text} NOT LIKE '0.%' AND {key} IS NOT NULL"
    words = f"the key {column.name} held numbers in training, and this code may equal another as a number"
    refusal = sql.failure(words, cell, "double")
    return case([(f"({is_padded}) OR ABS({key}) >= {number(LARGEST_EXACT_KEY)}", refusal)], key)


def _matching_level(
    sql: Writer,
    text: str,
    column: Column,
    levels: Sequence[str],
    kept: Collection[str],
    blanks: Sequence[str],
    blank: str,
    otherwise: str,
) -> str:
    """Return SQL for the `kept` level that the text spells, `blank` for a blank, or else `otherwise`.

    The spellings that training met are tested first, because that is cheap.
    """
    spellings_by_level: dict[str, list[str]] = {level: [level] for level in (BLANK, *levels, *kept)}
    for cell, level in column.spellings:
        spellings_by_level.setdefault(level, []).append(cell.strip(" "))
    branches = [(f"{text} IS NULL", blank)]
    branches += [
        (f"{text} IN {sql.literals(spellings_by_level[level])}", sql.literal(level))
        for level in kept
        if level
    ]
    branches.append((is_blank_level(sql, text, blank_words(column, levels, blanks)), blank))
    if column.keeps_case:
        return case(branches, otherwise)

    nonblank_levels = [level for level in levels if level]
    plain = plain_forms([*nonblank_levels, *trained_spellings(spellings.TRUTHS, nonblank_levels)])
    by_word = [
        (word, sql.literal(level))
        for word, level in _lowered_words(sql, nonblank_levels, plain).items()
        if level in kept
    ]
    by_code = [
        (number(code), sql.literal(level))
        for code, level in levels_by_number(nonblank_levels).items()
        if level in kept
    ]
    by_reading = [
        (sql.literal(reading), sql.literal(level))
        for reading, level in ungarbled_spellings(column, nonblank_levels).items()
        if level in kept
    ]
    lowered = f"LOWER({tidied(sql, text, plain)})"
    loose_matches = [case(by_word, of=lowered)] if by_word else []
    loose_matches += [case(by_code, of=as_code(sql, with_point(text)))] if by_code else []
    loose_matches += [case(by_reading, of=text)] if by_reading else []
    return case(
        branches, f"COALESCE({', '.join([*loose_matches, otherwise])})" if loose_matches else otherwise
    )


def blank_words(column: Column, levels: Sequence[str], blanks: Sequence[str]) -> list[str]:
    """Return the trimmed cells that are blanks in a category or a text."""
    seen = [cell.strip(" ") for cell, level in column.spellings if level == BLANK]
    return [BLANK, *seen, *spellings.blank_levels(column, levels, blanks)]


def is_blank_level(sql: Writer, text: str, words: Sequence[str]) -> str:
    """Return the condition that the text is one of these words for a blank, in any spacing."""
    return f"{tidied(sql, text)} IN {sql.literals(map(single_spaced, words))}"


def single_spaced(text: str) -> str:
    """Return what the SQL of `tidied` makes of the text."""
    return re.sub(f"[{ANY_SPACE}]+", " ", text).strip(" ")


def tidied(sql: Writer, text: str, plain: dict[str, str] | None = None) -> str:
    """Return the text with one plain space for each run of spaces of any kind, and none at its ends.

    The characters in `plain` are replaced too.
    """
    plain = plain or {}
    if sql.dialect.name != "sqlite":
        spaced = sql.dialect.replaces.format(text, sql.literal(f"[{ANY_SPACE}]+"), sql.literal(" "))
        return translated(sql, f"TRIM({spaced})", plain)
    text = translated(sql, text, dict.fromkeys("\t\n\r" + ODD_SPACES, " ") | plain)
    # Each space becomes a pair of marks, and the marks that meet within a run cancel.
    return f"TRIM(REPLACE(REPLACE(REPLACE({text}, ' ', CHAR(1, 2)), CHAR(2, 1), ''), CHAR(1, 2), ' '))"


def with_plain_spaces(sql: Writer, text: str) -> str:
    """Return the text with a plain space for each space of another kind, and none at its ends."""
    if sql.dialect.name == "sqlite":
        spaced = translated(sql, text, dict.fromkeys("\t\n\r" + ODD_SPACES, " "))
    else:
        spaced = sql.dialect.replaces.format(text, sql.literal(f"[{ANY_SPACE}]"), sql.literal(" "))
    return f"TRIM({spaced})"


def _lowered_words(sql: Writer, levels: Sequence[str], plain: dict[str, str]) -> dict[str, str]:
    """Return a mapping from the SQL of each lower-case spelling to the level that `predict` finds for it.

    `plain` has the characters that the SQL replaces in a cell before it looks the cell up.
    """
    candidates = [word + stop for word in spellings.TRUTHS for stop in ("", ".")]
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
    for word in candidates:
        match = found.get(unicodedata.normalize("NFC", word) + " ")
        if match and "\0" not in word:
            key = word.translate(str.maketrans(plain))
            # Engines lower other letters than ASCII each in its own way, so those are left to the engine.
            words[sql.literal(key.lower()) if key.isascii() else f"LOWER({sql.literal(key)})"] = match
    return words


def with_point(text: str) -> str:
    """Return SQL for the text with a point for a decimal comma, as `words.with_decimal_point` does."""
    return f"CASE WHEN {text} LIKE '%,___' THEN {text} ELSE REPLACE({text}, ',', '.') END"


def as_code(sql: Writer, text: str) -> str:
    """Return the number that the text spells, in any engine's notation, or NULL."""
    value = sql.cast(text, "double")
    if sql.dialect.name == "sqlite":
        # SQLite also takes +44 and 1E5 for numbers. These patterns leave them out.
        has_point_or_exponent = f"{text} GLOB '[-0-9]*.*' OR {text} GLOB '[-0-9]*e[-+]*'"
        is_number = f"{value} = {text} AND ({has_point_or_exponent} OR {text} NOT GLOB '*[^-0-9]*')"
    else:
        is_number = sql.matches(text, spellings.NUMBER_IN_A_CELL)
    return f"CASE WHEN {is_number} THEN {value} END"
