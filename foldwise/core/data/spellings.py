"""How cells spell a blank or a level. Reading and the exported SQL both go by these."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date

from foldwise.core.data.roles import matching_names
from foldwise.core.table import Column

SPREADSHEET_ERRORS = (
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"),
    *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#N/D", "#¡VALOR!", "#¡DIV/0!"),
)
# Blank in any column.
BLANKS = (
    *("N/A", "n/a", "N/a", "NaN", "nan", "NULL", "null", "Null"),
    *("(null)", "\\N", "<NA>", "NaT", "?", "(blank)"),
    *SPREADSHEET_ERRORS,
)
DASHES = ("-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}")
# Blank among numbers and dates. Among words they may be levels: NA for Namibia, None for no garage.
ABBREVIATED_BLANKS = ("NA", "na", "Na", "N.A.", "n.a.", "NAN", ".", "..")
BLANK_WORDS = (
    *ABBREVIATED_BLANKS,
    *("Nan", "None", "none", "NONE", "nil", "Nil", "NIL", "missing", "Missing", "MISSING"),
)

# Of the words that can be levels, those that `pandas.read_csv` turns into blanks.
BLANK_TO_PANDAS = ("NA", "None")

ZERO_WIDTH_SPACES = "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"
INVISIBLE = "\0" + ZERO_WIDTH_SPACES
ODD_SPACES = "[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{FIGURE SPACE}]"
TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
NUMBER_AS_LEVEL = re.compile(r"(-?)0*(\d+)(?:[.,](\d*?)0*)?")
# An exponent needs a point before it or a sign, as databases write it, so that the code 1E5 stays text.
NUMBER_IN_A_CELL = "^-?[0-9]+([.][0-9]*([eE][-+]?[0-9]{1,2})?|e[-+][0-9]{1,2})?$"


def blanks_for(name: str, blanks: Sequence[str], names: Collection[str]) -> list[str]:
    """Return the entries of `read.blanks` that apply to this column.

    An entry `COLUMN=VALUE` applies to that column alone, and is returned as its value.
    """
    own = []
    for blank in blanks:
        column, _, value = blank.rpartition("=")
        named = matching_names(column, names) if column else []
        if not named or name in named:
            own.append(value if named else blank)
    return own


def blank_codes(blanks: Sequence[str]) -> list[float]:
    """Return those of the user's blanks that are numbers, such as -999."""
    numbers = []
    for blank in blanks:
        with suppress(ValueError):
            numbers.append(float(blank))
    return numbers


def blank_days(blanks: Sequence[str]) -> list[int]:
    """Return those of the user's blanks that are ISO dates, such as 9999-12-31, as days since 1970."""
    days = []
    for blank in blanks:
        with suppress(ValueError):
            days.append((date.fromisoformat(blank.strip()) - date(1970, 1, 1)).days)
    return days


def own_blanks(column: Column, blanks: Sequence[str]) -> list[str]:
    """Return the user's blanks for this column, and its filtered codes. One that `query` makes has none."""
    if column.made_from:
        return []
    given = [each.strip() for each in blanks_for(column.name, blanks, [column.name])]
    return [*given, *column.filtered_codes]


def blank_levels(column: Column, levels: Collection[str], blanks: Sequence[str]) -> list[str]:
    """Return the spellings that mean a blank in a category with these trained levels.

    Where + is a level, a dash is taken for a level too, and not for a blank.
    """
    words = {*BLANKS, *column.blank_words, *(() if "+" in levels else DASHES)}.difference(levels)
    own = own_blanks(column, blanks)
    return sorted({*words, *own, *map(repr, blank_codes(own))})


def levels_lost_to_pandas(column: Column) -> list[str]:
    """Return the column's levels that reach us as blanks once `pandas.read_csv` has read them."""
    return [word for word in column.level_words if word in BLANK_TO_PANDAS]


def level_behind_blanks(column: Column) -> str | None:
    """Return the level that a DataFrame's blank must stand for, since training had that and no blank."""
    lost = levels_lost_to_pandas(column)
    return lost[0] if len(lost) == 1 and not column.missing else None
