"""The new levels that a code or a text brings with every batch, and that are worth no warning."""

from collections import Counter
from collections.abc import Mapping

import pandas as pd
from scipy.special import bdtrc

from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.evidence.evidence import Evidence

TIMES_USUAL = 2  # Later rows bring more new levels than rows of the same period do.
SIGNIFICANCE = 0.01


def columns_with_expected_new_levels(
    evidence: Evidence, unfamiliar: Mapping[tuple[str, str], int], n_rows: int
) -> set[str]:
    """Return the columns whose new levels were to be expected in a batch of `n_rows`.

    `unfamiliar` counts the batch's rows by (column, new level).
    """
    features = evidence.model.features
    new_rows = Counter[str]()
    for (column, _), rows in unfamiliar.items():
        new_rows[column] += rows

    usual = set(features.words)  # A new text is scored by its words.
    for column, rows in new_rows.items():
        if len(features.levels[column]) > MOST_LEVELS:
            chance = chance_of_a_new_level(evidence.sample.frame[column])
            if bdtrc(rows - 1, n_rows, min(TIMES_USUAL * chance, 1)) > SIGNIFICANCE:
                usual.add(column)
    return usual


def chance_of_a_new_level(cells: pd.Series) -> float:
    """Return the Good-Turing estimate that the next row brings a new level, from the levels seen once."""
    return float((cells.value_counts() == 1).sum() / len(cells))
