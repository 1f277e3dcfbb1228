"""Turns a column of cells into numbers, and says what was blanked or may have been misread."""

import numpy as np
import pyarrow as pa

from foldwise.core.data.periods import MOST_PERIODS, misordered_periods
from foldwise.core.data.spellings import DASHES, blank_codes
from foldwise.core.table import Column
from foldwise.reading.arrays import NUMBER, among, as_text, matches
from foldwise.reading.parsing.blanks import blank_flag
from foldwise.reading.parsing.cell_counts import CellTally
from foldwise.reading.parsing.conventions import Conventions
from foldwise.reading.parsing.counted_column import CountedColumn
from foldwise.reading.parsing.currencies import are_different
from foldwise.reading.parsing.kinds import kind_flag
from foldwise.reading.parsing.numbers import BARE_THOUSANDS, CURRENCY_DASH, Numerals, most_decimals
from foldwise.reading.parsing.profiling import MeasuredColumn, measure_numbers
from foldwise.reading.parsing.words import distinct_cells, tidied
from foldwise.reading.spool import Chunk

MOST_STRAY_BOUNDS = 2
LARGEST_SHARE_OF_STRAY_BOUNDS = 0.01


def convert_numbers(column: CountedColumn, conventions: Conventions) -> tuple[list[Chunk], MeasuredColumn]:
    """Return the column as numbers, with its measurements. Any cell that is no finite number is NaN."""
    counts = column.counts
    trained = column.wanted.trained
    marks = conventions.decimal_marks(column.name, counts, trained)
    dash_is_zero = counts.accounting or bool(trained and trained.dash_is_zero)
    codes = blank_codes(column.blanks)
    chunks = []
    coded = CellTally()
    infinite = CellTally()
    bare_thousands = False
    for number, (piece, chunk) in enumerate(column.chunks()):
        mark = marks.ways.get(piece.file, ".")
        chunk = counts.parsed.get(number, chunk) if mark == "." else chunk
        array = chunk()
        stored = array.to_numpy() if array.type == NUMBER else None
        values = _parse_numbers(column, as_text(array), mark, dash_is_zero) if stored is None else stored
        if stored is None and mark == ",":
            bare_thousands |= bool(matches(as_text(array), BARE_THOUSANDS).any())
        if codes or not _is_canonical(values):
            is_code = np.isin(values, codes)
            is_infinite = np.isinf(values)
            coded.add(is_code, as_text(pa.array(values)) if codes else array, piece.first_row)
            infinite.add(is_infinite, array, piece.first_row)
            values = np.where(is_code | is_infinite | np.isnan(values), np.nan, values + 0.0)
        chunks.append(chunk if values is stored else column.raw.spool.keep(pa.array(values)))
    in_unit = f" in {column.stripped.unit!r}" if column.stripped.unit else ""
    column.note_strays(counts.numbers, [counts.words, counts.dates], f"numbers{in_unit}")
    column.note_cells(infinite, "Read {cells} with an infinite value as blank", warning=True)
    column.note_cells(coded, "Read {cells} holding {values} as blank")
    column.note_cells(
        counts.dashes, f"Read {{cells}} holding a dash as {'zero' if dash_is_zero else 'blank'}"
    )
    column.note_remarks(marks.remarks)
    _note_style(column)
    measured = measure_numbers(column.name, chunks)
    mixed_error = _mixed_currency_error(column) or _mixed_percentages_error(column, measured.column)
    measured = measured.with_facts(
        error_if_used=marks.error_if_used
        or mixed_error
        or _lost_numbers_error(column)
        or _periods_error(column),
        currencies=tuple(sorted(counts.currencies)) or (trained.currencies if trained else ()),
        convention=marks.convention,
        bare_thousands=bare_thousands,
        decimals=max(most_decimals(chunk().to_numpy()) for chunk in chunks) if bare_thousands else 0,
        percentages=bool(counts.percentages),
        dash_is_zero=dash_is_zero,
        spellings=column.blank_spellings(),
        unit=column.stripped.unit,
        flags=column.stripped.flags,
    )
    if _has_lost_percent_signs(column, measured.column):
        error_if_used = (
            f"{column.raw.origin}: column {column.name!r} held percentages in training, and now holds much "
            "larger numbers with no % sign. A plain 5 would mean 500%. Write 5% or 0.05."
        )
        measured = measured.with_facts(error_if_used=error_if_used)
    return chunks, measured


def _parse_numbers(column: CountedColumn, array: pa.Array, mark: str, dash_is_zero: bool) -> np.ndarray:
    text, index = distinct_cells(array, column.blanks)
    numerals = Numerals.of(text)
    values = numerals.values(mark)
    if dash_is_zero:
        values[among(text, DASHES) | matches(numerals.text, CURRENCY_DASH)] = 0.0
    return values[index]


def _is_canonical(values: np.ndarray) -> bool:
    """Return whether no value is infinite, and zero and NaN each have the one bit pattern a digest needs."""
    bits = values.view(np.int64)
    if (bits == np.float64(-0.0).view(np.int64)).any():
        return False
    finite = np.isfinite(values)
    return bool(finite.all() or (bits[~finite] == np.float64(np.nan).view(np.int64)).all())


def _lost_numbers_error(column: CountedColumn) -> str | None:
    """Return an error if cells such as 2.5k or <100 would be blanked, which are no random few."""
    abbreviated = column.counts.abbreviated
    # Beside 4A and 3B, 12K is the number of a flat.
    are_most_words = 2 * abbreviated.count >= column.counts.words.count
    if abbreviated and are_most_words and not column.stripped.unit:
        return (
            f"{_holding(column, abbreviated)} among plain numbers. As blanks, such cells would hide the "
            f"largest values. Write them in full or, if they are no amounts, add "
            f"{blank_flag(column.name, abbreviated.example)}."
        )
    bounds = column.counts.bounds
    are_many = bounds.count > max(MOST_STRAY_BOUNDS, LARGEST_SHARE_OF_STRAY_BOUNDS * column.counts.filled)
    if are_many and column.wanted.role == "outcome" and not column.wanted.kind:
        return (
            f"{_holding(column, bounds)}, a bound and not a number. Dropping such rows would cut off one "
            "end of the target, and bias every prediction. Put a number in their place or, to model "
            f"only the other rows, add {kind_flag(column.name, 'numeric')}."
        )
    return None


def _holding(column: CountedColumn, cells: CellTally) -> str:
    """Return the start of a message that says where these cells are, and quotes one."""
    place = column.raw.place(cells.rows, cells.count)
    return f"{column.raw.origin}, {place}: column {column.name!r} holds {cells.example!r}"


def _periods_error(column: CountedColumn) -> str | None:
    """Return an error if the time holds periods such as 2022.1 and 2022.10, which are one number."""
    if column.wanted.role != "time" or column.wanted.kind or not column.counts.fractions:
        return None
    cells = pa.chunked_array([as_text(chunk()) for _, chunk in column.chunks()]).unique()
    periods = tidied(cells[:MOST_PERIODS], column.blanks).drop_null().unique().to_pylist()
    # Only a lost zero needs the cells as written. Otherwise a query may yet put the numbers in order.
    has_lost_zero = not {period + "0" for period in periods}.isdisjoint(periods)
    return misordered_periods(column.name, periods) if has_lost_zero else None


def _mixed_currency_error(column: CountedColumn) -> str | None:
    """Return why the column's amounts cannot be compared with each other, or with those of training."""
    signs = sorted(column.counts.currencies)
    start = f"{column.raw.origin}: column {column.name!r}"
    trained = column.wanted.trained.currencies if column.wanted.trained else ()
    if trained and not are_different(trained) and are_different({*signs, *trained}):
        return (
            f"{start} has amounts in {', '.join(signs)}, but the model learned from amounts in "
            f"{', '.join(trained)}. Convert them first."
        )
    if are_different(signs) and not column.wanted.kind:
        return (
            f"{start} mixes the currencies {', '.join(signs)}, whose amounts cannot be compared. "
            f"Convert them to one, or add {kind_flag(column.name, 'numeric')} to take them as they are."
        )
    return None


def _mixed_percentages_error(column: CountedColumn, numbers: Column) -> str | None:
    """Return an error if cells without a % sign are far too large for the percentages beside them."""
    largest = max(abs(numbers.low or 0), abs(numbers.high or 0))
    is_mixed = column.counts.percentages and largest > max(1, 5 * column.counts.largest_percentage)
    if not is_mixed or column.wanted.kind:
        return None
    return (
        f"{column.raw.origin}: column {column.name!r} has a % sign in only some cells. Beside them, "
        f"{largest:g} would mean {100 * largest:,g}%. Add the missing signs, or add "
        f"{kind_flag(column.name, 'numeric')} to take the cells as they are."
    )


def _has_lost_percent_signs(column: CountedColumn, numbers: Column) -> bool:
    """Return whether plain numbers are far too large for a column that was trained on percentages."""
    trained = column.wanted.trained
    if not trained or not trained.percentages or numbers.percentages:
        return False
    largest = max(abs(numbers.low or 0), abs(numbers.high or 0))
    largest_limit, mean_limit = percentage_limits(trained)
    return largest > largest_limit and abs(numbers.mean or 0) > mean_limit


def percentage_limits(trained: Column) -> tuple[float, float]:
    """Return the largest size and the size of the mean beyond which percentages have lost their % sign."""
    largest = max(abs(trained.low or 0), abs(trained.high or 0), abs(trained.mean or 0))
    return 5 * largest, 10 * abs(trained.mean or 0)


def _note_style(column: CountedColumn) -> None:
    """Add notes on the column's percentages, leading zeros, durations and currencies."""
    counts = column.counts
    if 0 < counts.percentages < counts.numbers.count - counts.zeros:
        column.note("has a % sign in only some cells, and only those are divided by 100.", True)
    elif counts.percentages:
        column.note("holds percentages, which are divided by 100.")
    if not column.wanted.kind and counts.codes and counts.codes.example.startswith("0"):
        remedy = f"If they are codes, add {kind_flag(column.name, 'category')}."
        column.note(
            f"is read as amounts, though some have a leading zero, such as {counts.codes.example!r}. "
            f"{remedy}",
            True,
        )
    if column.name in column.raw.durations:
        column.note("holds durations, which are read as seconds.")
    signs = ", ".join(sorted(counts.currencies))
    if signs:
        mixed = are_different(counts.currencies)
        column.note(
            f"mixes the currencies {signs}. The amounts are not converted." if mixed else f"is in {signs}.",
            mixed,
        )
