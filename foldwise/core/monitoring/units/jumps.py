"""Finds a jump in a column's size that keeps its relative spread, as from euros to cents.

The rows need not be in both tables, so the champion is asked whether the new values are to be believed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.losses import capped_gain, row_losses
from foldwise.core.monitoring.units.conversions import STANDARD_ERRORS
from foldwise.core.monitoring.units.factors import (
    BEYOND_GROWTH,
    LEAST_EXPOSURE_FACTOR,
    LEAST_FACTOR,
    is_within,
)
from foldwise.core.monitoring.units.samples import FEWEST_ROWS, unit_factor, values_in_time_order
from foldwise.core.monitoring.versions.matching import MatchedRows

# In another unit, nearly all of the same rows have changed by the jump's factor, to within this one.
SAME_FACTOR = 1.5
NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Jump:
    """A column whose values in some rows of the candidate's sample are `factor` times their usual size."""

    column: str
    rows: pd.Index
    factor: float
    is_whole_column: bool

    @property
    def is_beyond_growth(self) -> bool:
        return not is_within(abs(self.factor), BEYOND_GROWTH)


def find_jump(name: str, old: Evidence, new: Evidence, matched: MatchedRows) -> Jump | None:
    """Return the largest group of rows in which the column has jumped in size, if there is one."""
    column = new.sample.frame[name]
    all_values = column.to_numpy()
    history = values_in_time_order(old, name)
    magnitudes = np.abs(history[history != 0])
    if len(magnitudes) < FEWEST_ROWS:
        return None

    for rows, least in _suspect_rows(column, magnitudes, old, new, matched):
        values = all_values[rows]
        # Along time, as many of the latest rows are the reference, so that steady growth makes no jump.
        reference = history[-len(values) :] if old.experiment.time else history
        factor = unit_factor(reference, values, least)
        if factor is None:
            continue
        is_whole_column = len(values) >= 0.9 * column.count()
        if not is_whole_column and _have_moved_on(name, column.index[rows], factor, matched):
            continue
        # New customers have a short tenure and few orders. Such values are small, but not unheard of.
        typical = np.median(np.abs(values[values != 0]))
        is_feature = new.data.roles[name].name == "feature"
        if is_feature and not is_whole_column and 0 < factor < 1 and typical >= np.quantile(magnitudes, 0.01):
            continue
        return Jump(name, column.index[rows], factor, is_whole_column)
    return None


def _have_moved_on(name: str, rows: pd.Index, factor: float, matched: MatchedRows) -> bool:
    """Return whether most of these rows have old values, which were not multiplied by the factor.

    Such rows were picked because they changed most, as some do in any snapshot.
    """
    before, now = matched.values(name)
    is_picked = before.index.isin(rows)
    if 2 * is_picked.sum() <= len(rows):
        return False
    is_multiplied = (now[is_picked] / before[is_picked] / factor).between(1 / SAME_FACTOR, SAME_FACTOR)
    return bool(is_multiplied.mean() < NEARLY_ALL)


def _suspect_rows(
    column: pd.Series, magnitudes: np.ndarray, old: Evidence, new: Evidence, matched: MatchedRows
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield a mask of each group of rows that may be alone in a new unit, and the factor that counts."""
    name = str(column.name)
    least = LEAST_EXPOSURE_FACTOR if name == new.experiment.exposure else LEAST_FACTOR
    matched_places = column.index.get_indexer(matched.values(name)[1].index)
    before, now = matched.numbers(name)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = now / before
    kept_its_size = (1 / np.sqrt(least) <= ratios) & (ratios <= np.sqrt(least))
    if kept_its_size.any():
        # A zero is the same in any unit, so it counts as kept only beside other values that were.
        kept_its_size |= (now == 0) & (before == 0)
    sizes = np.abs(column.to_numpy())
    suspects = ~np.isnan(sizes)
    suspects[matched_places[kept_its_size]] = False
    yield suspects, least

    unmatched = suspects.copy()
    unmatched[matched_places] = False
    yield unmatched, least
    yield suspects & (column.index >= old.data.profile.n_rows), least
    # The unit may have changed partway through the new rows. These are picked for being far out, so only a
    # very large factor counts.
    for far in (sizes > 3 * magnitudes.max(), (sizes > 0) & (sizes < magnitudes.min() / 3)):
        if (suspects & far).sum() >= 0.01 * suspects.sum():
            yield suspects & far, BEYOND_GROWTH


def is_change_of_unit(jump: Jump, jumps: Sequence[Jump], old: Evidence, new: Evidence) -> bool:
    """Return whether the jump is a change of unit, and no real shift that the champion can account for."""
    rows = new.sample.frame.loc[jump.rows]
    role = new.data.roles[jump.column].name
    if role == "weight":
        return True
    if any(each.column == new.experiment.target for each in jumps):
        return jump.is_beyond_growth or not _predicts_their_size(old, rows)

    # Two columns in cents may cancel in the prediction, so all the jumps are undone together.
    converted = rows.copy()
    for each in jumps:
        converted.loc[rows.index.intersection(each.rows), each.column] /= each.factor
    gain = _gain_from_converting(old, rows, converted)
    if abs(gain) > STANDARD_ERRORS:
        return gain > 0
    # The champion cannot tell, so the size of the jump must speak for itself.
    if jump.is_whole_column:
        return not is_within(jump.factor, LEAST_FACTOR)
    return jump.factor >= BEYOND_GROWTH or (role == "exposure" and jump.is_beyond_growth)


def _predictions(old: Evidence, rows: pd.DataFrame) -> np.ndarray | None:
    """Return the champion's predictions or probabilities for these rows, or None if it cannot read them."""
    model = old.model
    trained_on = old.sample.frame
    for name in model.features.to_train:
        if name not in rows or rows[name].dtype.kind != trained_on[name].dtype.kind:
            return None
    try:
        with np.errstate(over="ignore"):
            return model.family.mean(model.output(rows))
    except InputError:
        return None


def _predicts_their_size(old: Evidence, rows: pd.DataFrame) -> bool:
    """Return whether the champion predicts targets of this size, as it would for larger customers."""
    predicted = _predictions(old, rows)
    if predicted is None:
        return False
    actual = rows[old.model.features.target].to_numpy()
    has_their_sign = np.mean(np.sign(predicted) * actual) > 0
    return bool(has_their_sign and is_within(np.abs(predicted).mean() / np.abs(actual).mean(), 3))


def _gain_from_converting(old: Evidence, rows: pd.DataFrame, converted: pd.DataFrame) -> float:
    """Return how far the champion's loss falls once the rows are converted back, in standard errors.

    It is 0 where the champion cannot be scored on these rows.
    """
    model = old.model
    if not model.task.has_target:
        return 0.0
    as_given = _predictions(old, rows)
    as_converted = _predictions(old, converted)
    if as_given is None or as_converted is None:
        return 0.0
    try:
        y = model.features.rows(rows, rows.index.to_numpy()).y
    except InputError:
        return 0.0
    with np.errstate(invalid="ignore"):
        losses = np.array([row_losses(model, y, each, None) for each in (as_given, as_converted)])
    if model.task.has_classes:
        losses = losses[:, y >= 0]
    return capped_gain(*losses)
