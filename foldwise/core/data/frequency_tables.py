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
# The amounts of any sample may all differ. They are a tally only if chance would have repeated this many.
FEWEST_CHANCE_REPEATS = 15
MOST_COPIES = 25_000  # Beyond about this many cases, a copy of a row stands for several.
FEWEST_COPIES = 20  # So many copies can still make a leaf of their own.


@dataclass(frozen=True)
class FrequencyTable:
    """The combination of each used row and, if its cases are dealt among the folds, its count."""

    combinations: np.ndarray  # Numbered from 0.
    counts: np.ndarray | None

    @property
    def note(self) -> Note:
        """The note that says how the table is divided into folds."""
        folds = (
            "So rows with the same features stay in one fold, and the score is that of new combinations."
            if self.counts is None
            else "So each row's cases are dealt among the folds, as if they were repeated rows."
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

    def is_tally(patterns: np.ndarray) -> bool:
        is_telling = bool(features.classes) or _repeats_by_chance(patterns, labels) >= FEWEST_CHANCE_REPEATS
        return is_telling and _has_a_row_for_each_class(patterns, labels)

    combinations = numbered(features.columns)
    n_combinations = combinations.max() + 1
    modelled = [*features.columns, *experiment.protected]
    of_modelled = numbered(modelled)
    n_possible = math.prod(table.profile.by_name[name].distinct or 1 for name in features.columns)
    if are_counts and n_combinations / n_possible >= LEAST_SHARE_OF_COMBINATIONS:
        # The counts may be broken down by more columns than the model uses.
        others = [column.name for column in table.profile.columns if not column.counter]
        others = [name for name in others if name not in (features.weight, features.target)]
        # These come first, so that a champion and a candidate with other features report the same cases.
        for patterns in (numbered([*modelled, *others]), of_modelled):
            if is_tally(patterns):
                weight = pd.concat(table.batches([features.weight]))[features.weight]
                return FrequencyTable(patterns, as_numbers(weight)[usable.used])
    if features.classes and n_combinations > 2 and is_tally(of_modelled):
        return FrequencyTable(combinations, None)
    return None


def repeat_by_count(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row of each copy and the cases that it stands for, both with shape (n_copies,).

    Up to MOST_COPIES cases, each has a copy of its own. A row's copies always add up to its count.
    """
    in_proportion = np.ceil(counts * MOST_COPIES / counts.sum())
    fewest = min(FEWEST_COPIES, MOST_COPIES // len(counts))
    copies = np.minimum(np.maximum(in_proportion, fewest), np.rint(counts)).astype(np.intp)
    rows = np.repeat(np.arange(len(counts)), copies)
    return rows, counts[rows] / copies[rows]


def _repeats_by_chance(patterns: np.ndarray, labels: np.ndarray) -> float:
    """Return how many pairs of rows would share both pattern and label, if those were unrelated."""

    def n_pairs(sizes: np.ndarray) -> float:
        return float((sizes * (sizes - 1) / 2).sum())

    all_pairs = max(n_pairs(np.array([len(labels)])), 1)
    return n_pairs(np.bincount(patterns)) * n_pairs(np.bincount(labels)) / all_pairs


def _has_a_row_for_each_class(patterns: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether most patterns have several rows, and no class twice. Both have shape (n_rows,)."""
    has_repeats = pd.MultiIndex.from_arrays([patterns, labels]).has_duplicates
    return bool(not has_repeats and np.mean(np.bincount(patterns) > 1) > 0.5)
