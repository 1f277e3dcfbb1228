"""Lower case that is the same in every engine, whereas LOWER depends on the engine and on its locale."""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain

from foldwise.export.sql.writer import Writer, case
from foldwise.reading.parsing.words import FULL_WIDTH

# No later character has a case. The gap is that of the surrogates.
CODE_POINTS = (range(0xD800), range(0xE000, 0x20000))
# In any case, each of these matches several letters, as ß matches ss.
JOINED_LETTERS = "ßẞİ\N{LATIN SMALL LIGATURE FF}\N{LATIN SMALL LIGATURE FI}\N{LATIN SMALL LIGATURE FL}"
# The Latin letters beyond ASCII, and the Greek and Cyrillic ones.
ALPHABETS = (range(0xC0, 0x530), range(0x1E00, 0x1F00))
MOST_ARGUMENTS = 100  # SQLite limits the number that a function may take.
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


def plain_forms(texts: Iterable[str]) -> dict[str, str]:
    """Return the plain letters for each full-width or joined character that could spell part of the texts."""
    used = "\n".join(texts).translate(FULL_WIDTH).casefold() + "\n."
    forms = {chr(wide): chr(narrow) for wide, narrow in FULL_WIDTH.items()}
    forms |= {letter: letter.casefold() for letter in JOINED_LETTERS}
    return {letter: plain for letter, plain in forms.items() if plain.lower() in used}


def in_any_case(sql: Writer, text: str) -> str:
    """Return SQL for the text in lower case and plain letters, for words that training may not have seen."""
    characters = [*map(chr, chain(*ALPHABETS)), *JOINED_LETTERS]
    forms = {
        each: each.casefold() for each in characters if len(each.casefold()) == 1 or each in JOINED_LETTERS
    }
    forms = {each: plain for each, plain in forms.items() if plain != each}
    forms |= {chr(wide): chr(narrow) for wide, narrow in FULL_WIDTH.items()}
    # Translating is slow, and most text needs none.
    is_beyond_ascii = sql.matches(text, "[^ -~]") if sql.dialect.matches else f"{text} GLOB '*[^ -~]*'"
    return f"LOWER({case([(is_beyond_ascii, translated(sql, text, forms))], text)})"


def translated(sql: Writer, text: str, replacements: dict[str, str]) -> str:
    """Return the text with these characters replaced. For SQLite, none may be special in a GLOB pattern."""
    if not replacements:
        return text
    single = {old: new for old, new in replacements.items() if len(new) == 1}
    longer = [(sql.literal(old), sql.literal(new)) for old, new in replacements.items() if len(new) > 1]
    new_letters = sql.literal("".join(single.values()))
    if sql.dialect.name != "sqlite":
        for old, new in longer:
            text = f"REPLACE({text}, {old}, {new})"
        return f"TRANSLATE({text}, {sql.literal(''.join(single))}, {new_letters})" if single else text

    # SQLite has no TRANSLATE, and its parser allows few nested calls of REPLACE. So the cells that hold such
    # a character are walked, one character at a time.
    first = "SUBSTR(rest, 1, 1)"
    replaced = f"SUBSTR({first} || {new_letters}, INSTR({_by_number(single)}, {first}) + 1, 1)"
    walk = (
        f"WITH RECURSIVE walk(done, rest) AS (SELECT '', {text} UNION ALL "
        f"SELECT done || {case(longer, replaced, of=first)}, SUBSTR(rest, 2) FROM walk WHERE rest <> '') "
        "SELECT done FROM walk WHERE rest = ''"
    )
    return f"CASE WHEN {text} GLOB '*[' || {_by_number(replacements)} || ']*' THEN ({walk}) ELSE {text} END"


def _by_number(characters: Iterable[str]) -> str:
    """Return the characters as text for SQLite, written as numbers since an editor may convert line ends."""
    numbers = [str(ord(character)) for character in characters]
    starts = range(0, len(numbers), MOST_ARGUMENTS)
    calls = [f"CHAR({', '.join(numbers[start : start + MOST_ARGUMENTS])})" for start in starts]
    return " || ".join(calls) or "''"
