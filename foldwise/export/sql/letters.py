"""Lower case that is the same in every engine, whereas LOWER depends on the engine and on its locale."""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain

from foldwise.export.sql.writer import Writer
from foldwise.reading.parsing.words import FULL_WIDTH

# No later character has a case. The gap is that of the surrogates.
CODE_POINTS = (range(0xD800), range(0xE000, 0x20000))
Lowering = Callable[[list[str]], list[str]]


def lower_case_map(texts: Iterable[str], lower: Lowering) -> dict[str, str]:
    """Return the lower-case form of each capital whose lower-case form occurs in the texts."""
    letters = set("".join(texts))
    return {capital: small for capital, small in _full_lower_case_map(lower).items() if small in letters}


@cache
def _full_lower_case_map(lower: Lowering) -> dict[str, str]:
    characters = list(map(chr, chain(*CODE_POINTS)))
    pairs = zip(characters, lower(characters), strict=True)
    return {capital: small for capital, small in pairs if small != capital}


def narrow_forms(texts: Iterable[str]) -> dict[str, str]:
    """Return the ASCII form of each full-width character that the texts hold, in any width or case."""
    used = set("".join(texts).translate(FULL_WIDTH).lower()) | {"."}
    return {chr(wide): chr(narrow) for wide, narrow in FULL_WIDTH.items() if chr(narrow).lower() in used}


def translated(sql: Writer, text: str, replacements: dict[str, str]) -> str:
    """Return the text with these characters replaced. For SQLite, none may be special in a GLOB pattern."""
    if not replacements:
        return text
    new = sql.literal("".join(replacements.values()))
    if sql.dialect.name != "sqlite":
        return f"TRANSLATE({text}, {sql.literal(''.join(replacements))}, {new})"

    # These are written as numbers, since they include line ends, which an editor may convert.
    old = f"CHAR({', '.join(str(ord(character)) for character in replacements)})"
    # SQLite has no TRANSLATE, and its parser allows few nested calls of REPLACE. So the cells that hold such
    # a character are walked, one character at a time.
    first = "SUBSTR(rest, 1, 1)"
    replaced = f"SUBSTR({first} || {new}, INSTR({old}, {first}) + 1, 1)"
    walk = (
        f"WITH RECURSIVE walk(done, rest) AS (SELECT '', {text} UNION ALL "
        f"SELECT done || {replaced}, SUBSTR(rest, 2) FROM walk WHERE rest <> '') "
        "SELECT done FROM walk WHERE rest = ''"
    )
    return f"CASE WHEN {text} GLOB '*[' || {old} || ']*' THEN ({walk}) ELSE {text} END"
