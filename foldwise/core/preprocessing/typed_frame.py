"""Some rows as the DataFrame that a user's Pipeline is given."""

import numpy as np
import pandas as pd

from foldwise.core.data.features import BLANK, SECONDS_PER_DAY, Features, Rows

# What a column holds where a curve asks about a level that training never saw, or about an empty text.
NEW_LEVEL = "(a new level)"
EMPTY_TEXT = " "
TRUTH_VALUES = {"false": 0.0, "true": 1.0}


def typed_frame(features: Features, rows: Rows) -> pd.DataFrame:
    """Return numbers as floats, dates as datetime64, truth values as bool, and other cells as str."""
    return pd.DataFrame({name: _column(features, rows, name) for name in features.typed})


def _column(features: Features, rows: Rows, name: str) -> pd.Series:
    if name not in features.number_positions:
        cells = _cells(features, rows, name)
        text = pd.Series(cells, dtype="str").mask(cells == BLANK)
        levels = {level.casefold() for level in features.levels.get(name, ())}
        return _truth_values(text, BLANK in levels) if levels - {BLANK} == {*TRUTH_VALUES} else text
    numbers = rows.numbers[:, features.number_positions[name]]
    if features.typed[name] != "date":
        return pd.Series(numbers)
    return pd.Series(np.rint(numbers * SECONDS_PER_DAY).astype("datetime64[s]").astype("datetime64[us]"))


def _truth_values(text: pd.Series, had_blanks: bool) -> pd.Series:
    """Return them as bool or, since that type has no blank, as 1 and 0."""
    numbers = text.str.casefold().map(TRUTH_VALUES).astype(float)
    return numbers if had_blanks or numbers.hasnans else numbers.astype(bool)


def _cells(features: Features, rows: Rows, name: str) -> np.ndarray:
    cells = np.full(len(rows), NEW_LEVEL if name in features.levels else EMPTY_TEXT, dtype=object)
    if rows.cells is not None:
        written = rows.cells[:, features.written.index(name)]
        cells = np.where(pd.isna(written), cells, written)
    if name not in features.levels:
        return cells
    codes = rows.codes[:, features.category_positions[name]]
    return np.where(codes >= 0, features.level_arrays[name][codes], cells)
