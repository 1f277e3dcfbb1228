"""An invented row that is typical of the training rows, and whose cells go together."""

from typing import Any

import numpy as np
import pandas as pd

from foldwise.core.data.clocks import offset_column
from foldwise.core.data.words import is_pair
from foldwise.core.evidence.evidence import Evidence

# The rows are narrowed to a level only if this many of them, and this share of the sample, remain.
FEWEST_ROWS = 30
LEAST_SHARE = 0.05
DIGITS = 4
WORDS_IN_A_TEXT = 3


def typical_row(evidence: Evidence) -> pd.DataFrame:
    """Return one typed row with every column that the model scores from, and an exposure of 1.

    The commonest levels of two categories may never occur together. So each is taken from the rows that hold
    the levels chosen before it, and the numbers are the medians of the rows that remain.
    """
    features = evidence.model.features
    rows = evidence.by_case.sample.frame
    fewest = max(FEWEST_ROWS, LEAST_SHARE * len(rows))
    cells: dict[str, Any] = {}
    for name in features.levels:
        codes, levels = pd.factorize(rows[name], use_na_sentinel=False)
        commonest = np.bincount(codes).argmax()
        cells[name] = levels[commonest]
        if np.count_nonzero(codes == commonest) >= fewest:
            rows = rows[codes == commonest]
    for name in features.numbers:
        cells |= _median(rows, name)
    for name in features.words:
        cells.setdefault(name, _common_words(evidence, name))
    if features.exposure:
        cells.setdefault(features.exposure, 1.0)
    return pd.DataFrame([cells])


def _median(rows: pd.DataFrame, name: str) -> dict[str, Any]:
    """Return the column's rounded median, or a blank if most are. A date comes with its clock's offset."""
    filled = rows[name].dropna().sort_values()
    has_value = 2 * len(filled) >= len(rows)
    middle = filled.index[(len(filled) - 1) // 2] if has_value else rows.index[rows[name].isna()][0]
    cells = {key: rows.at[middle, key] for key in (name, offset_column(name)) if key in rows}
    if has_value and filled.dtype.kind == "M":
        cells[name] = cells[name].floor("min")
    elif has_value and filled.nunique() > 1:
        spread = np.ptp(filled.to_numpy(dtype=float))
        cells[name] = round(float(cells[name]), DIGITS - 1 - int(np.floor(np.log10(spread))))
    return cells


def _common_words(evidence: Evidence, name: str) -> str:
    """Return a text of the commonest words that the model reads in this column."""
    words = [
        word
        for effect in evidence.model.predictor.word_effects
        if effect.columns == (name,)
        for word in np.array(effect.words)[np.argsort(-effect.rows, kind="stable")].tolist()
        if not is_pair(word)
    ]
    return " ".join(words[:WORDS_IN_A_TEXT])
