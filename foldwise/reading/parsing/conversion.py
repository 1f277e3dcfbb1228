"""Turns one column of cells into typed values of the kind that suits them."""

from foldwise.reading.parsing.conventions import Conventions
from foldwise.reading.parsing.counted_column import CountedColumn
from foldwise.reading.parsing.date_conversion import convert_dates
from foldwise.reading.parsing.kinds import kind_of
from foldwise.reading.parsing.number_conversion import convert_numbers
from foldwise.reading.parsing.profiling import MeasuredColumn
from foldwise.reading.parsing.word_conversion import convert_words
from foldwise.reading.spool import Chunk


def convert(column: CountedColumn, conventions: Conventions) -> tuple[list[Chunk], MeasuredColumn]:
    """Return the column's typed chunks and its measurements, and add to its `notes` what was decided."""
    kind = kind_of(column.counts, column.wanted)
    convert_kind = {"numeric": convert_numbers, "date": convert_dates}.get(kind, convert_words)
    chunks, measured = convert_kind(column, conventions)
    return chunks, measured.with_facts(kind=kind) if column.wanted.kind else measured
