"""How far two samples of one column lie apart, and whether chance explains it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import bdtrc, chdtrc, kolmogorov

from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.data.features import factorize, spelling
from foldwise.core.wording import amount, column_amounts, listing, plural


@dataclass(frozen=True)
class Difference:
    """One way in which two samples of a column differ, with its size and its p-value."""

    kind: Literal["values", "range", "blanks"]
    distance: float
    p: float
    text: str  # A clause, to follow the column's name.


def of_blanks(before: pd.Series, now: pd.Series) -> Iterator[Difference]:
    """Yield the change in the share of blanks, if either sample has any.

    The distance is twice that change, up to 1, because the model fills each blank with a guess.
    """
    blank_before = before.array.isna()
    blank_now = now.array.isna()
    if blank_before.any() or blank_now.any():
        yield _of_missing(blank_before, blank_now, "is blank")


def of_codes(before: pd.Series, now: pd.Series, codes: Sequence[float]) -> Difference:
    """Return the change in the share of these missing-value codes, which is measured as that of blanks is.

    Codes that the old rows lack are as notable as any other values outside their range.
    """
    coded_before = before.isin(codes).to_numpy()
    words = f"holds the missing-value {plural('code', len(codes))} {listing(list(map(spelling, codes)))}"
    difference = _of_missing(coded_before, now.isin(codes).to_numpy(), words)
    return difference if coded_before.any() else replace(difference, kind="range")


def _of_missing(before: np.ndarray, now: np.ndarray, words: str) -> Difference:
    """Return the change in the share of the rows that two masks flag. `words` say what such a row has."""
    was = before.mean()
    rate = now.mean()
    counts = np.array([np.bincount(flags, minlength=2) for flags in (before, now)])
    text = f"{words} in {rate:.0%} of the rows, compared with {was:.0%} before"
    return Difference("blanks", min(2 * abs(rate - was), 1.0), homogeneity(counts), text)


def of_numbers(before: np.ndarray, now: np.ndarray) -> Iterator[Difference]:
    """Yield the Kolmogorov-Smirnov distance, then the share of values far outside the old range, if any.

    Both arrays must be sorted and have no blanks. The distance alone would miss a few extreme values. It is
    computed here because scipy.stats loads slowly.
    """
    both = np.concatenate([before, now])
    m = len(before)
    n = len(now)
    cdf_gaps = np.searchsorted(before, both, "right") / m - np.searchsorted(now, both, "right") / n
    distance = np.abs(cdf_gaps).max()
    new_mean, old_mean = column_amounts(now.mean(), before.mean())
    text = (
        f"has a mean of {new_mean} and a standard deviation of {amount(now.std())}, "
        f"compared with {old_mean} and {amount(before.std())} before"
    )
    if before.std() and now.std() and before.mean():
        factor = now.std() / before.std()
        if not 0.2 < factor < 5 and 0.8 < now.mean() / before.mean() / factor < 1.25:
            text += f", as if it had been multiplied by {amount(float(f'{factor:.1g}'))} in a change of unit"
    yield Difference("values", float(distance), float(kolmogorov(distance * np.sqrt(m * n / (m + n)))), text)
    width = before[-1] - before[0]
    far = int(((now < before[0] - width) | (now > before[-1] + width)).sum())
    if far:
        low, high = column_amounts(before[0], before[-1])
        text = f"lies far outside its earlier range of {low} to {high} in {far / n:.0%} of the rows"
        yield Difference("range", far / n, float(bdtrc(far - 1, n, 1 / (m + 1))), text)


def of_levels(before: pd.Series, now: pd.Series) -> Difference:
    """Return the total variation distance between the shares of the levels, with a G test.

    Rare levels are pooled, or noise alone would make the distance large.
    """
    counts = [_level_counts(before), _level_counts(now)]
    levels = sorted(counts[0].keys() | counts[1].keys())
    table = np.array([[sample[level] for level in levels] for sample in counts], dtype=float)
    old_shares, new_shares = table / table.sum(axis=1, keepdims=True)
    moved = np.abs(new_shares - old_shares).argmax()
    text = (
        f"is {levels[moved]!r} in {new_shares[moved]:.0%} of the rows, "
        f"compared with {old_shares[moved]:.0%} before"
    )
    rare = table.sum(axis=0) * table.sum(axis=1).min() / table.sum() < 5
    table = np.column_stack([table[:, ~rare], table[:, rare].sum(axis=1)])
    distance = np.abs(table[0] / table[0].sum() - table[1] / table[1].sum()).sum() / 2
    if table.shape[1] > MOST_LEVELS:
        # Over many levels the noise adds up all the same, so what chance alone gives is taken off.
        pooled = table.sum(axis=0) / table.sum()
        distance -= np.sqrt(pooled * (1 - pooled) * (1 / table.sum(axis=1)).sum() / (2 * np.pi)).sum()
    return Difference("values", float(distance), homogeneity(table), text)


def of_new_levels(before: pd.Series, now: pd.Series) -> Difference:
    """Return the share of the rows with a new level, less the share that the old rows lead one to expect."""
    known = _level_counts(before)
    counts = _level_counts(now)
    new_rows = sum(count for level, count in counts.items() if level not in known)
    # The share of levels seen once estimates the chance that the next row brings a new one (Good-Turing).
    singles = sum(count == 1 for count in known.values())
    share = new_rows / len(now)
    usual = singles / len(before)
    table = np.array([[singles, len(before) - singles], [new_rows, len(now) - new_rows]])
    text = f"has a new level in {share:.0%} of the rows, where {usual:.0%} would be usual"
    return Difference("values", share - usual, homogeneity(table), text)


def _level_counts(column: pd.Series) -> Counter[str]:
    codes, levels = factorize(column)
    return Counter(dict(zip(levels, np.bincount(codes).tolist(), strict=True)))


def homogeneity(counts: np.ndarray) -> float:
    """Return the p-value of a G test that the two rows of `counts` have the same proportions.

    `counts` has shape (2, n_levels). The test is computed here because scipy.stats loads slowly.
    """
    counts = counts[:, counts.sum(axis=0) > 0]
    if counts.shape[1] < 2:
        return 1.0
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    statistic = 2 * (counts * np.log(np.where(counts > 0, counts, 1) / expected)).sum()
    return float(chdtrc(counts.shape[1] - 1, max(statistic, 0)))
