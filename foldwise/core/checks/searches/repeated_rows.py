"""Rows that repeat each other more often than their columns' few values explain."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.data.roles import why_an_identifier
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.table import Column

FEWEST_REPEATS = 5
FEWEST_DISTINCT_ROWS = 20
LEAST_SHARE = 0.01
TIMES_CHANCE = 4
MOST_COLUMNS_VARIED = 100
MOST_COPIES_OF_THE_USUAL_ROW = 20


@dataclass(frozen=True)
class Repeats:
    """The sampled rows that are copies of each other."""

    groups: np.ndarray  # For each row of the sample, a number that its copies share.
    copies: np.ndarray  # The places of the rows that repeat an earlier row of another fold.


def compared_columns(evidence: Evidence) -> list[str]:
    """Return the columns in which a copy equals its original: all but those that only name or count rows."""

    def only_names_rows(column: Column) -> bool:
        role = evidence.data.roles[column.name].name
        if role == "ignored":  # An id that is listed in `exclude` has this role.
            return why_an_identifier(column, evidence.data.profile.n_rows, evidence.experiment) is not None
        return role in ("id", "group")

    return [column.name for column in evidence.data.profile.columns if not only_names_rows(column)]


def repeats(evidence: Evidence) -> Repeats | None:
    """Return the rows that are equal in all but their ids, or None if there is no cause for concern.

    They are a concern when enough of them lie in different folds, and chance does not explain them.
    """
    rows = evidence.sampled_rows
    n = len(evidence.sampled_rows)
    features = evidence.model.features
    in_rows = {*features.numbers, *features.levels, features.target}
    others = [name for name in compared_columns(evidence) if name not in in_rows]
    other_codes = [pd.factorize(evidence.sample.frame[name])[0] for name in others]
    columns = [*rows.numbers.T, *rows.codes.T, *other_codes, rows.y]
    # Rows that differ in a few columns differ, which spares most tables the rest.
    if n - len(pd.unique(_hashes(columns[-1:] + columns[:7]))) < FEWEST_REPEATS:
        return None
    hashes = _hashes(columns)
    groups = pd.factorize(hashes)[0]
    sizes = np.bincount(groups)
    # One row that stands for "nothing happened", such as all zeros, is a state and not a copy.
    second, largest = np.sort(np.r_[0, sizes])[-2:]
    is_usual = largest > max(MOST_COPIES_OF_THE_USUAL_ROW, 5 * second)
    is_counted = sizes[groups] < largest if is_usual else np.ones(n, dtype=bool)
    first = np.unique(groups, return_index=True)[1][groups]
    copies = np.flatnonzero(is_counted & (evidence.sample.fold != evidence.sample.fold[first]))
    # A sample holds both rows of a pair with the square of the chance that it holds one.
    least = max(FEWEST_REPEATS, LEAST_SHARE * n * n / evidence.data.rows_used)
    if len(copies) < least or len(sizes) < FEWEST_DISTINCT_ROWS:
        return None
    pairs = equal_pairs(hashes[is_counted])
    varied = np.unique(np.linspace(0, len(columns) - 1, MOST_COLUMNS_VARIED).astype(np.intp))
    for j in varied:
        # Rows that agree by chance agree still more often in all columns but one; true copies do not.
        column_hashes = _hashes([columns[j]], j)[is_counted]
        agreement = equal_pairs(column_hashes) / (len(column_hashes) * (len(column_hashes) - 1) / 2)
        near_pairs = equal_pairs(hashes[is_counted] - column_hashes) - pairs
        if agreement < 1 and TIMES_CHANCE * near_pairs * min(agreement / (1 - agreement), 10) > pairs:
            return None
    return Repeats(groups, copies)


def _hashes(columns: list[np.ndarray], start: int = 0) -> np.ndarray:
    """Return a hash of each row, with shape (n_rows,). `start` is the position of the first column.

    It is a sum over the columns, so that one column's part can be subtracted again.
    """
    total = np.zeros(len(columns[0]), dtype=np.uint64)
    for j, column in enumerate(columns, start):
        # Adding zero turns -0.0 into 0.0, and every NaN into the same infinity.
        bits = np.nan_to_num(column + 0.0, nan=np.inf, posinf=np.inf).view(np.uint64)
        total += pd.util.hash_array(bits + np.uint64(j * 0x9E3779B97F4A7C15 % 2**64))
    return total


def equal_pairs(values: np.ndarray) -> float:
    """Return the number of pairs of rows that have the same value."""
    sizes = np.bincount(pd.factorize(values)[0])
    return float(sizes @ (sizes - 1) / 2)
