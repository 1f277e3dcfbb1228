"""Divides a column's rows into a few parts that a person can name: its levels, or bands of similar size."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.data.features import as_dates, as_numbers, factorize, spelling
from foldwise.core.data.missing_codes import count_outer_values, find_missing_codes

BANDS = 5
MOST_VALUES = 10
MOST_LEVELS = 30


@dataclass(frozen=True)
class Bands:
    """A division of one column's rows into labelled parts."""

    column: str
    codes: np.ndarray  # Each row's part. None of the parts is empty.
    labels: tuple[str, ...]
    # The least and the greatest value of each part that holds numbers. Those parts come first, and ascend.
    ends: tuple[tuple[str, str], ...] = ()

    def rule(self, first: int, last: int) -> str:
        """Return the condition, in words, that the rows of the parts from `first` to `last` meet."""
        if first >= len(self.ends):
            return f"{self.column} is {self.labels[first]}"
        low = self.ends[first][0]
        high = self.ends[last][1]
        if low == high:
            return f"{self.column} is {low}"
        if first == 0 and last < len(self.ends) - 1:
            return f"{self.column} is up to {high}"
        if first > 0 and last == len(self.ends) - 1:
            return f"{self.column} is {low} or more"
        return f"{self.column} is {low} to {high}"


def bands(name: str, column: pd.Series) -> Bands:
    """Return the column's parts: a category's levels, or a number's values or, if many, its fifths.

    Blanks, and each missing-value code such as -999, make a part of their own.
    """
    return _of_numbers(name, column) if column.dtype.kind in "fiM" else _of_levels(name, column)


def _of_levels(name: str, column: pd.Series) -> Bands:
    codes, levels = factorize(column)
    commonest = np.argsort(-np.bincount(codes), kind="stable").tolist()
    pooled = len(levels) > MOST_LEVELS
    if pooled:
        commonest = commonest[: MOST_LEVELS - 1]
    kept = sorted(commonest, key=lambda code: (not levels[code], levels[code]))
    places = np.full(len(levels), len(kept))
    places[kept] = np.arange(len(kept))
    rest = [f"one of {len(levels) - len(kept):,} rarer levels"] if pooled else []
    return Bands(name, places[codes], (*(levels[code] or "blank" for code in kept), *rest))


def _of_numbers(name: str, column: pd.Series) -> Bands:
    values = as_numbers(column)
    missing_codes = (
        () if column.dtype.kind == "M" else find_missing_codes(count_outer_values(values), str(column.name))
    )
    ordered = np.sort(values[~np.isnan(values) & ~np.isin(values, missing_codes)])
    highs = distinct = ordered[np.diff(ordered, prepend=-np.inf) > 0]
    if len(distinct) > MOST_VALUES:
        highs = np.unique(ordered[np.arange(1, BANDS + 1) * len(ordered) // BANDS - 1])
    lows = distinct[np.r_[0, np.searchsorted(distinct, highs[:-1], side="right")]] if len(highs) else highs
    words = _as_text(np.r_[lows, highs], column.dtype.kind == "M")
    ends = tuple(zip(words[: len(lows)], words[len(lows) :], strict=True))
    labels = [low if low == high else f"{low} to {high}" for low, high in ends]
    codes = np.searchsorted(highs, values)
    for code in missing_codes:
        codes[values == code] = len(labels)
        labels.append(spelling(code))
    if np.isnan(values).any():
        codes[np.isnan(values)] = len(labels)
        labels.append("blank")
    return Bands(name, codes, tuple(labels), ends)


def _as_text(values: np.ndarray, are_dates: bool) -> list[str]:
    """Return the values as text, with the fewest digits (at least four) that keep different values apart."""
    if are_dates:
        return as_dates(values)
    for digits in range(4, 18):
        words = [
            f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"
            for value in values
        ]
        if len({*words}) == len({*values}):
            break
    return words
