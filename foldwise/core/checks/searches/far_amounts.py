"""The rows in which a feature, a weight or an exposure is far beyond all its other values.

Such rows tilt a straight line until it passes through them, so their own residuals do not show them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.checks.searches.gaps import beyond_a_gap
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.models.model import Model

LARGEST_SHARE = 0.5
# Without a target, more rows than this may be a segment that differs in that one column alone.
LARGEST_SHARE_WITHOUT_A_TARGET = 0.05
# Rows are a group of their own if another column's mean among them is this many standard deviations off.
LEAST_DIFFERENCE = 0.5
STANDARD_ERRORS = 4


@dataclass(frozen=True)
class FarAmounts:
    """A column's far values, and the sampled rows that hold one."""

    column: str
    values: np.ndarray  # Distinct and ascending. The sample of a large table may hold none of them.
    rows: np.ndarray  # A mask of the sample, with shape (n_sampled,).
    is_warned_of: bool  # Reading took one of the values for a possible code.


def far_amounts(evidence: Evidence) -> list[FarAmounts]:
    """Return the far values that the model takes as they are, as far as it can be fitted without them all."""
    features = evidence.model.features
    if features.has_dealt_cases:
        return []
    found = list(_far_in_each_column(evidence))
    suspects: list[FarAmounts] = []
    for far in found:
        # A target cannot vouch for a weight, so there the other columns must.
        needs_other_columns = not features.target or far.column == features.weight
        if needs_other_columns and _is_a_group_of_its_own(evidence, far, found):
            continue
        if _leaves_enough_rows(evidence, rows_of([*suspects, far])):
            suspects.append(far)
    return suspects


def rows_of(suspects: Sequence[FarAmounts]) -> np.ndarray:
    """Return a mask of the sampled rows that hold any of these far values."""
    return np.asarray(np.any([far.rows for far in suspects], axis=0))


def _far_in_each_column(evidence: Evidence) -> Iterator[FarAmounts]:
    """Yield the values of each column that lie beyond a gap, or that reading warned of."""
    spec = evidence.model.spec
    features = evidence.model.features
    frame = evidence.sample.frame
    profile = evidence.data.profile
    numbers = () if spec.isolates_values or spec.any_column else features.numbers
    weight = None if features.is_frequency_table else features.weight
    notes = [note for note in features.unanswered(profile.notes) if note.far_value is not None]
    for name in filter(None, (*numbers, features.exposure, weight)):
        column = profile.by_name.get(name)
        if column is None or column.kind != "numeric":
            continue
        values = features.numbers_of(frame, name)
        if evidence.is_sampled:  # A few rows that the sample lacks can flatten the whole table's slope.
            values = np.r_[values, features.numbers_of(pd.DataFrame({name: [column.low, column.high]}), name)]
        warned_of = np.array([note.far_value for note in notes if note.column == name])
        is_warned_of = np.isin(values, warned_of)
        is_far = is_warned_of | beyond_a_gap(values)
        if is_far.any():
            yield FarAmounts(name, np.unique(values[is_far]), is_far[: len(frame)], bool(is_warned_of.any()))


def _leaves_enough_rows(evidence: Evidence, left_out: np.ndarray) -> bool:
    """Return whether the other rows are at least half of the sample, and half of each class."""
    y = evidence.sample.outcomes.y
    labels = y.astype(np.intp) if evidence.task.has_classes else np.zeros(len(y), dtype=np.intp)
    return bool(np.all(np.bincount(labels, left_out) <= LARGEST_SHARE * np.bincount(labels)))


def _is_a_group_of_its_own(evidence: Evidence, far: FarAmounts, found: Sequence[FarAmounts]) -> bool:
    """Return whether the rows may be a real segment or stratum. Rows with an error are otherwise ordinary."""
    if not far.rows.any():
        return False
    if not far.is_warned_of and far.rows.mean() > LARGEST_SHARE_WITHOUT_A_TARGET:
        return True
    # One outage puts a code in several columns of the same rows.
    coded = {far.column, *(each.column for each in found if each.is_warned_of)}
    others = pd.DataFrame(evidence.sampled_rows.numbers, columns=list(evidence.model.features.numbers))
    others = others.drop(columns=list(coded), errors="ignore")
    others[len(others.columns)] = evidence.sampled_rows.y
    bulk = others[~far.rows]
    differences = (others[far.rows].mean() - bulk.mean()).abs() / bulk.std()
    return bool(differences.max() > max(LEAST_DIFFERENCE, STANDARD_ERRORS / np.sqrt(far.rows.sum())))


def without_real_tails(evidence: Evidence, suspects: Sequence[FarAmounts], refit: Model) -> list[FarAmounts]:
    """Return the suspects, less those whose rows' targets show that the far values are real.

    `refit` was trained without the suspects. It predicts a row of a real tail better from the nearest value
    of the bulk than from the median. A row with a wrong value is an ordinary row, so there the reverse holds.
    A feature's code is no tail, even where it marks rows with extreme targets.
    """
    features = evidence.model.features
    sample = evidence.sample
    ordinary = sample.frame.copy()
    bulks = {}
    for far in suspects:
        bulks[far.column] = features.numbers_of(sample.frame, far.column)[~far.rows]
        ordinary.loc[far.rows, far.column] = np.nanmedian(bulks[far.column])

    def is_real(far: FarAmounts) -> bool:
        is_code = far.is_warned_of and far.column != features.exposure
        if is_code or far.column == features.weight or not (features.target and far.rows.any()):
            return False
        bulk = bulks[far.column]
        edges = sample.frame[far.column][far.rows].clip(np.nanmin(bulk), np.nanmax(bulk))
        at_median = ordinary[far.rows]
        at_edge = at_median.assign(**{far.column: edges})
        outcomes = sample.outcomes[far.rows]
        median_loss = outcomes.losses(refit, refit.output(at_median)).sum()
        return bool(outcomes.losses(refit, refit.output(at_edge)).sum() < median_loss)

    return [far for far in suspects if not is_real(far)]
