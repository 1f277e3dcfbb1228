"""Lower case that is the same in every engine, whereas LOWER depends on the engine and on its locale."""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain

from foldwise.export.sql.writer import Writer

# No later character has a case. The gap is that of the surrogates.
CODE_POINTS = (range(0xD800), range(0xE000, 0x20000))
Lowering = Callable[[list[str]], list[str]]


def small_letters(texts: Iterable[str], lower: Lowering) -> dict[str, str]:
    """Return the lower-case form of each capital whose lower-case form occurs in the texts."""
    letters = set("".join(texts))
    return {capital: small for capital, small in _all_small_letters(lower).items() if small in letters}


@cache
def _all_small_letters(lower: Lowering) -> dict[str, str]:
    characters = list(map(chr, chain(*CODE_POINTS)))
    pairs = zip(characters, lower(characters), strict=True)
    return {capital: small for capital, small in pairs if small != capital}


def translated(sql: Writer, text: str, replacements: dict[str, str]) -> str:
    """Return the text with these characters replaced. SQLite cannot do it."""
    if not replacements:
        return text
    old = sql.literal("".join(replacements))
    new = sql.literal("".join(replacements.values()))
    return f"TRANSLATE({text}, {old}, {new})"
