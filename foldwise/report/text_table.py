"""The table of text that the terminal and the report are both given."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class TextTable:
    """A table of text, with its headings and a note, that the terminal and the report can both show."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: tuple[int, ...] = (0,)  # The positions of the columns of text. The others hold numbers.
    note: str = ""
