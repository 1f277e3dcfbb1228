"""Some rows as the DataFrame that a user's Pipeline is given."""

import numpy as np
import pandas as pd

from foldwise.core.data.features import BLANK, SECONDS_PER_DAY, Features, Rows

# What a column holds where a curve asks about a level that training never saw, or about an empty text.
NEW_LEVEL = "(a new level)"
EMPTY_TEXT = " "
TRUTH_VALUES = {"false": 0.0, "true": 1.0}


def typed_frame(features: Features, rows: Rows) -> pd.DataFrame:
    """Return the rows as a DataFrame.

    Numbers are floats, dates are datetime64, truth values are bool, and other cells are str.
    """
    return pd.DataFrame({name: _typed_column(features, rows, name) for name in features.typed})


def _typed_column(features: Features, rows: Rows, name: str) -> pd.Series:
    if name not in features.number_positions:
        cells = _cell_texts(features, rows, name)
        text = pd.Series(cells, dtype="str").mask(cells == BLANK)
        levels = {level.casefold() for level in features.levels.get(name, ())}
        return _truth_values(text, BLANK in levels) if levels - {BLANK} == {*TRUTH_VALUES} else text
    numbers = rows.numbers[:, features.number_positions[name]]
    if features.typed[name] != "date":
        return pd.Series(numbers)
    return pd.Series(np.rint(numbers * SECONDS_PER_DAY).astype("datetime64[s]").astype("datetime64[us]"))


def _truth_values(text: pd.Series, had_blanks: bool) -> pd.Series:
    """Return "true" and "false" as bool.

    If there are or were blanks, which bool cannot hold, they become 1 and 0 instead.
    """
    numbers = text.str.casefold().map(TRUTH_VALUES).astype(float)
    return numbers if had_blanks or numbers.hasnans else numbers.astype(bool)


def _cell_texts(features: Features, rows: Rows, name: str) -> np.ndarray:
    """Return the text of each cell of a category or text column, as an array of objects."""
    cells = np.full(len(rows), NEW_LEVEL if name in features.levels else EMPTY_TEXT, dtype=object)
    if rows.cells is not None:
        written = rows.cells[:, features.written.index(name)]
        cells = np.where(pd.isna(written), cells, written)
    if name not in features.levels:
        return cells
    codes = rows.codes[:, features.category_positions[name]]
    return np.where(codes >= 0, features.level_arrays[name][codes], cells)
