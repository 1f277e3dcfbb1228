"""Tells sampling weights, of which only the relative sizes mean anything, from numbers of cases."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.core.data.features import Features, as_numbers, factorize
from foldwise.core.families import Family
from foldwise.core.table import Table

# Weights whose mean lies in this range are always taken for numbers of cases, as R's glm takes them.
ORDINARY_MEANS = (0.25, 15.0)
ROUNDING = 0.05  # How far from a whole number a count may lie, if it was computed from a rounded rate.
LEAST_SHARE_MIXED = 0.2
LEAST_SHARE_BALANCED = 0.8
FEWEST_RESPONDENTS = 50
SMALL_COUNT = 5
LEAST_SHARE_SMALL = 0.1
MOST_ROWS_LACKING = 3


def with_kind_of_weights(
    table: Table, features: Features, used: np.ndarray, *, as_prior_weights: bool = False
) -> Features:
    """Return the features, with the flags set that say what kind of weights the used rows have.

    They are sampling weights (shares or a survey's), counts of repeated rows, or the exposures of a rate.
    They are never taken for sampling weights with `as_prior_weights`, or for a family that estimates its
    dispersion, since their scale then changes no test.
    """
    if not (features.weight and features.target):
        return features
    frame = pd.concat(table.batches([features.weight, features.target]))[used]
    weight = as_numbers(frame[features.weight])
    if not features.classes and _is_a_rate(as_numbers(frame[features.target]), weight, features.family):
        return features
    low, high = ORDINARY_MEANS
    if as_prior_weights or not features.family.dispersion or low <= weight.mean() <= high:
        return replace(features, has_fractional_weights=not _are_counts(weight).all())
    if weight.mean() > high and _are_counts(weight).mean() > 0.5:
        outcomes = factorize(frame[features.target])[0]
        if _is_a_table_of_counts(table, features, used, outcomes, weight):
            return features
    are_whole = np.allclose(weight, np.rint(weight), rtol=1e-12, atol=0)
    return replace(features, has_sampling_weights=True, has_whole_sampling_weights=are_whole)


def _is_a_table_of_counts(
    table: Table, features: Features, used: np.ndarray, outcomes: np.ndarray, weight: np.ndarray
) -> bool:
    """Return whether the used rows tally the outcomes by the features, or by all other columns."""
    others = [name for name in table.profile.by_name if name not in (features.weight, features.target)]
    # A table of counts may be broken down by more columns than the model uses.
    return any(
        _tallies_outcomes(_row_hashes(table, columns)[used], outcomes, weight)
        for columns in (features.columns, others)
        if columns
    )


def _are_counts(values: np.ndarray) -> np.ndarray:
    """Return a mask of the values that are whole numbers from 1, up to rounding."""
    return np.asarray(np.abs(values - np.maximum(np.rint(values), 1)) < ROUNDING)


def _is_a_rate(y: np.ndarray, weight: np.ndarray, family: Family) -> bool:
    """Return whether the target is a number of events divided by the weight."""
    has_fractions = bool((y % 1).any())
    events = (y * weight)[y > 0]
    has_whole_events = bool(_are_counts(events).sum() > len(events) / 2)
    if not family.dispersion:  # Only of a Poisson target do fractions alone say that it is a rate.
        return has_fractions and has_whole_events
    # A large exposure magnifies the rate's rounding, so the events need not be whole.
    return has_fractions if weight.mean() > 1 else has_whole_events


def _row_hashes(table: Table, columns: Sequence[str]) -> np.ndarray:
    """Return a hash of each row's cells in these columns, with shape (n_rows,)."""
    return np.concatenate([pd.util.hash_pandas_object(each, index=False) for each in table.batches(columns)])


def _tallies_outcomes(patterns: np.ndarray, outcomes: np.ndarray, weight: np.ndarray) -> bool:
    """Return whether the rows look like a table of counts. Each argument has shape (n_rows,).

    Many cases with one pattern of features show several outcomes, and such a table has a row for each. In a
    survey, the rows of a pattern are one respondent, or fall among the outcomes by chance.
    """
    patterns = pd.factorize(patterns)[0]
    # The rows of each pattern's commonest outcome, and of its second, in the order of the patterns.
    sizes = pd.DataFrame({"pattern": patterns, "outcome": outcomes}).value_counts()
    rank = sizes.groupby("pattern").cumcount()
    first = sizes[rank == 0].sort_index().to_numpy()
    second = sizes[rank == 1].droplevel("outcome").reindex(range(len(first)), fill_value=0).to_numpy()
    is_rarer = outcomes != np.bincount(outcomes, weight).argmax()
    is_mixed = second[patterns] > 0
    if not is_rarer.any() or is_mixed[is_rarer].mean() < LEAST_SHARE_MIXED:
        return False
    if len(weight) < FEWEST_RESPONDENTS:
        return True
    is_balanced = (first == second)[first + second > 1]
    # Where many counts are small, others are 0 and have no row. That leaves a pattern a few rows short.
    has_small_counts = np.mean(weight[is_rarer] <= SMALL_COUNT) >= LEAST_SHARE_SMALL
    lacks_only_zeros = has_small_counts and np.mean((first - second)[patterns]) <= MOST_ROWS_LACKING
    return bool(is_balanced.mean() >= LEAST_SHARE_BALANCED or lacks_only_zeros)
