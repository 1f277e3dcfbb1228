"""Undoes what `pandas.read_csv` has guessed of a DataFrame's cells, or refuses those that stay unclear.

It reads the levels NA and None as blanks, and the German 1.234 as a fraction. MLflow's server reads CSV with
it too. Codes that it has turned into numbers are restored in `parsing.numeric_codes`.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from foldwise.core.data.roles import matching_names
from foldwise.core.data.spellings import BLANK_TO_PANDAS, level_behind_blanks, levels_lost_to_pandas
from foldwise.core.errors import InputError
from foldwise.core.experiment import DATAFRAME
from foldwise.core.table import Column, Note
from foldwise.core.wording import listing
from foldwise.reading.formats.frames import with_index_as_columns
from foldwise.reading.parsing.conventions import thousands_limits
from foldwise.reading.raw_table import listed

# pandas.read_csv leaves none of these in a DataFrame, unless it is told to keep them.
NEVER_LEFT_BY_PANDAS = ("", "N/A", "n/a", "NULL", "null", *BLANK_TO_PANDAS)


def with_guesses_undone(frame: pd.DataFrame, trained: Sequence[Column]) -> tuple[pd.DataFrame, list[Note]]:
    """Return the frame with its lost levels and thousands put back, and a warning for each such column."""
    frame = with_index_as_columns(frame).copy(deep=False)
    notes = []
    for name, column in _source_columns(frame, trained):
        level = level_behind_blanks(column)
        if level and frame[name].hasnans and not _keeps_blank_words(frame[name]):
            frame[name] = frame[name].astype(object).fillna(level)
            message = (
                f"The blanks in {column.name!r} are scored as the level {level!r}. Training had that "
                "level and no blank, and pandas reads it as a blank."
            )
            notes.append(Note(message, column.name, warning=True))
        if column.bare_thousands and frame[name].dtype == np.float64:
            is_thousands = _misread_thousands(frame[name].to_numpy(), column)
            if is_thousands.any():
                frame[name] = frame[name].mask(is_thousands, (1000 * frame[name]).round())
                message = (
                    f"Numbers such as 1.234 in {column.name!r} are scored as 1234. Training had a decimal "
                    "comma, and pandas reads the thousands separator as a decimal point."
                )
                notes.append(Note(message, column.name, warning=True))
    return frame, notes


def refuse_unclear_blanks(frame: pd.DataFrame, trained: Sequence[Column]) -> None:
    """Raise InputError for a blank that may have been a level such as NA, where training had both."""
    frame = with_index_as_columns(frame)
    for name, column in _source_columns(frame, trained):
        levels = levels_lost_to_pandas(column)
        if levels and not level_behind_blanks(column) and _has_guessed_blanks(frame, name):
            rows = (np.flatnonzero(frame[name].isna()) + 1).tolist()
            raise InputError(
                f"{DATAFRAME}, {listed('row', rows)}: column {column.name!r} is blank, but may have held "
                f"{listing(list(map(repr, levels)))}. The model tells these apart, and pandas.read_csv reads "
                "them all as blanks. Read a CSV file with dtype=str, keep_default_na=False, or send JSON "
                'and not CSV. If the blanks are real, as in Parquet or a database, give them as "".'
            )


def _has_guessed_blanks(frame: pd.DataFrame, name: str) -> bool:
    """Return whether the column has blanks that pandas.read_csv may have made of words."""
    cells = frame[name]
    # An Arrow table's nulls, like Python's None, are not the work of pandas.read_csv.
    if isinstance(cells.dtype, pd.ArrowDtype) or all(cell is None for cell in cells[cells.isna()]):
        return False
    return not any(map(_keeps_blank_words, (cells for _, cells in frame.items())))


def _keeps_blank_words(cells: pd.Series) -> bool:
    """Return whether the column holds a word that pandas.read_csv would have made blank."""
    # A slice of a categorical column still lists the levels of the whole.
    words = cells.cat.categories if isinstance(cells.dtype, pd.CategoricalDtype) else cells
    return words.dtype.kind in "OU" and bool(words.isin(NEVER_LEFT_BY_PANDAS).any())


def _source_columns(frame: pd.DataFrame, trained: Sequence[Column]) -> Iterator[tuple[str, Column]]:
    """Yield each of the frame's names that the model reads, with training's description of the column."""
    names = [name for name in frame.columns if isinstance(name, str)] if frame.columns.is_unique else []
    columns = {column.name: column for each in trained for column in each.parts or [each]}
    for column in columns.values():
        for name in matching_names(column.name, names):
            yield name, column


def _misread_thousands(values: np.ndarray, column: Column) -> np.ndarray:
    """Return a mask of the values, with shape (n_rows,), whose decimal point was a thousands separator.

    Raise InputError for a value that could be read either way, if neither the training column nor the other
    values settle it.
    """
    sizes = np.abs(values)
    has_fraction = sizes % 1 > 0
    could_be_thousands = (sizes >= 1) & (sizes < 1000) & (sizes.round(3) == sizes)
    nothing = np.zeros(len(values), dtype=bool)
    # No cell such as 1.234 gives 0.5 or 1234.5, so the whole column holds true numbers.
    if (has_fraction & ~could_be_thousands).any():
        return nothing

    too_small, largest = thousands_limits(column)
    fits_as_thousands = could_be_thousands & (sizes <= largest)
    is_too_small = fits_as_thousands & (sizes < too_small)
    is_too_precise = fits_as_thousands & (sizes.round(column.decimals) != sizes)
    is_far_too_precise = fits_as_thousands & (sizes.round(column.decimals + 1) != sizes)
    if (is_far_too_precise | (is_too_small & has_fraction)).any():
        is_thousands = has_fraction | is_too_small
        # The cells 12 and 12.000 have both become 12.0.
        is_unclear = fits_as_thousands & ~is_thousands
    else:
        is_thousands = nothing
        # Cells with a thousands point give neither 1234, nor a fraction that is too large as thousands.
        shows_true_numbers = ((sizes >= 1000) | (has_fraction & ~fits_as_thousands)).any()
        is_unclear = is_too_small | is_too_precise if shows_true_numbers else fits_as_thousands
    if is_unclear.any():
        rows = np.flatnonzero(is_unclear)
        value = values[rows[0]]
        with_comma = f"{value:g}".replace(".", ",")
        raise InputError(
            f"{DATAFRAME}, {listed('row', (rows + 1).tolist())}: column {column.name!r} holds {value:g}, "
            f"which may stand for {1000 * value:.0f}. Training had a decimal comma, and pandas.read_csv "
            "reads a thousands separator as a decimal point. Give the cells as text with a decimal comma. In "
            f'JSON, send the string "{with_comma}" or "{1000 * value:.0f}". '
            "With pandas.read_csv, use dtype=str."
        )
    return is_thousands
