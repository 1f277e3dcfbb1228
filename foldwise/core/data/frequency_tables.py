"""Recognises a table with a row for each outcome of each combination, and its count as `weight`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.data.features import Features, as_numbers
from foldwise.core.data.usable_rows import UsableRows
from foldwise.core.experiment import Experiment
from foldwise.core.table import Note, Table

MOST_ROWS = 1_000_000  # A longer table is not taken for one of counts.
# A cross-tabulation has this share of the combinations that its features' values allow. In a sparser table
# each combination is a thing of its own, such as a shop, and the model is wanted for new ones.
LEAST_SHARE_OF_COMBINATIONS = 0.1
# Unless this share of them have a single case, as when cases are tallied by many columns.
LEAST_SHARE_OF_SINGLE_CASES = 0.1
FEWEST_MIXED = 3  # Fewer patterns with several rows could hold most of a survey's weight by chance.
# A table in which no pattern has an outcome twice is a tally if chance would have repeated this many.
FEWEST_CHANCE_REPEATS = 15
MOST_COPIES = 25_000  # Beyond about this many cases, a copy of a row stands for several.
FEWEST_COPIES = 20  # So many copies can still make a leaf of their own.


@dataclass(frozen=True)
class FrequencyTable:
    """The combination and the weight of each used row."""

    combinations: np.ndarray  # Numbered from 0.
    counts: np.ndarray  # They may be shares, unless they are dealt.
    is_dealt: bool  # Each row's cases are dealt among the folds. Otherwise a combination stays in one.

    @property
    def note(self) -> Note:
        """The note that says how the table is divided into folds."""
        folds = (
            "So each row's cases are dealt among the folds, as if they were repeated rows."
            if self.is_dealt
            else "So rows with the same features stay in one fold, and the score is that of new combinations."
        )
        what = "This looks like a frequency table, with a row for each outcome and its count as the weight."
        return Note(f"{what} {folds}")


def find_frequency_table(
    table: Table, experiment: Experiment, features: Features, usable: UsableRows
) -> FrequencyTable | None:
    """Return how the used rows tally their classes or amounts, or None if they do not.

    Folds of single rows would not do for such a table: holding out one class of a combination while training
    on its others makes any model look wrong.
    """
    if not (features.weight and features.target) or experiment.group or experiment.time:
        return None
    if len(usable.used) > MOST_ROWS:
        return None
    are_counts = not (features.has_sampling_weights or features.has_fractional_weights)
    if not (features.classes or are_counts):
        return None

    def numbered(columns: Sequence[str]) -> np.ndarray:
        frame = pd.concat(table.batches(list(dict.fromkeys(columns))))[usable.used]
        return (
            frame.groupby(list(frame), dropna=False, sort=False, observed=True).ngroup().to_numpy(copy=True)
        )

    labels = numbered([features.target]) if usable.labels is None else usable.labels

    counts = as_numbers(pd.concat(table.batches([features.weight]))[features.weight])[usable.used]

    def is_tally(patterns: np.ndarray) -> bool:
        if pd.MultiIndex.from_arrays([patterns, labels]).has_duplicates:
            return False
        if _repeats_by_chance(patterns, labels) >= FEWEST_CHANCE_REPEATS:
            return True
        return bool(features.classes) and _is_mostly_mixed(patterns, counts)

    combinations = numbered(features.columns)
    modelled = [*features.columns, *experiment.protected]
    of_modelled = numbered(modelled)
    n_possible = math.prod(table.profile.by_name[name].distinct or 1 for name in features.columns)
    if are_counts and _is_a_cross_tabulation(np.bincount(combinations, counts), n_possible):
        # The counts may be broken down by more columns than the model uses.
        others = [column.name for column in table.profile.columns if not column.counter]
        others = [name for name in others if name not in (features.weight, features.target)]
        without_ids = [name for name in others if name not in experiment.id]
        # These come first, so that a champion and a candidate with other features report the same cases.
        for further in dict.fromkeys([tuple(others), tuple(without_ids), ()]):
            patterns = numbered([*modelled, *further]) if further else of_modelled
            if is_tally(patterns):
                return FrequencyTable(patterns, counts, is_dealt=True)
    if features.classes and combinations.max() > 1 and is_tally(of_modelled):
        return FrequencyTable(combinations, counts, is_dealt=False)
    return None


def repeat_by_count(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row of each copy and the cases that it stands for, both with shape (n_copies,).

    Up to MOST_COPIES cases, each has a copy of its own. A row's copies always add up to its count.
    """
    in_proportion = np.ceil(counts * MOST_COPIES / counts.sum())
    fewest = min(FEWEST_COPIES, MOST_COPIES // len(counts))
    copies = np.minimum(np.maximum(in_proportion, fewest), np.maximum(np.rint(counts), 1)).astype(np.intp)
    rows = np.repeat(np.arange(len(counts)), copies)
    return rows, counts[rows] / copies[rows]


def _repeats_by_chance(patterns: np.ndarray, labels: np.ndarray) -> float:
    """Return how many pairs of rows would share both pattern and label, if those were unrelated."""

    def n_pairs(sizes: np.ndarray) -> float:
        return float((sizes * (sizes - 1) / 2).sum())

    all_pairs = max(n_pairs(np.array([len(labels)])), 1)
    return n_pairs(np.bincount(patterns)) * n_pairs(np.bincount(labels)) / all_pairs


def draw_cases(counts: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Return, in ascending order, the row of each case, or of a seeded sample of `most` if there are more."""
    ends = np.rint(counts).astype(np.int64).cumsum()
    total = ends[-1]
    drawn = np.random.default_rng(seed).choice(total, min(total, most), replace=False, shuffle=False)
    return np.searchsorted(ends, np.sort(drawn), side="right")


def _is_a_cross_tabulation(sizes: np.ndarray, n_possible: int) -> bool:
    """Return whether combinations with these numbers of cases are cells of a table, and not things."""
    is_dense = len(sizes) / n_possible >= LEAST_SHARE_OF_COMBINATIONS
    return bool(is_dense or np.mean(np.rint(sizes) == 1) >= LEAST_SHARE_OF_SINGLE_CASES)


def _is_mostly_mixed(patterns: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether most patterns, or those of most cases, have several rows. Both have shape (n_rows,)."""
    is_mixed = np.bincount(patterns) > 1
    hold_most_cases = is_mixed.sum() >= FEWEST_MIXED and np.average(is_mixed[patterns], weights=counts) > 0.5
    return bool(hold_most_cases or is_mixed.mean() > 0.5)
