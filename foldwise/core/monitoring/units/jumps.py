"""Tells a column that is exported in another unit from one that has really moved.

Where both tables hold the same rows, each row's two values settle it. Elsewhere a unit shows as a jump in
size that keeps the relative spread, and the champion is asked whether the new values are to be believed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.losses import capped_gain, row_losses
from foldwise.core.monitoring.units.conversions import (
    KNOWN_CONVERSIONS,
    STANDARD_ERRORS,
    ColumnSamples,
    Conversion,
)
from foldwise.core.monitoring.versions.intent import inputs_kept_their_size, is_redefined
from foldwise.core.monitoring.versions.matching import FEWEST_MATCHES, MatchedRows, rank_correlation
from foldwise.core.table import Column
from foldwise.core.wording import amount, counted

# This is seven, less an allowance for sampling noise. Between different rows, a smaller factor may be growth.
LEAST_FACTOR = 6
# In the same rows, prices may all be restated or doubled. Beyond that, an exact factor is a unit.
LEAST_EXACT_FACTOR = 2.5
LEAST_RESTATEMENT = 1.05  # A smaller exact factor is not worth a warning.
# A longer exposure brings more events, so the target shows whether a smaller factor is real.
LEAST_EXPOSURE_FACTOR = 1.5
# From here on, features that have grown with the target are more likely in the new unit too.
BEYOND_GROWTH = 50
FEWEST_ROWS = 5
# A formula keeps the rows' order, but for the ties that rounding makes. Real growth shuffles it a little.
SAME_ORDER = 0.999


@dataclass(frozen=True)
class _Jump:
    """A column whose values in some rows of the candidate's sample are `factor` times their usual size."""

    column: str
    rows: pd.Index
    factor: float
    is_whole_column: bool

    @property
    def is_beyond_growth(self) -> bool:
        return not 1 / BEYOND_GROWTH < abs(self.factor) < BEYOND_GROWTH


def unit_changes(old: Evidence, new: Evidence, matched: MatchedRows, names: Sequence[str]) -> list[Change]:
    """Return a Change for each of these numeric columns that comes in another unit."""
    clauses = {}
    jumps = []
    for name in names:
        found = (
            _exact_conversion(name, new, matched)
            or _find_jump(name, old, new, matched)
            or _other_scale(name, matched)
        )
        if isinstance(found, _Jump):
            jumps.append(found)
        elif found:
            clauses[name] = found
    for jump in jumps:
        if _is_a_unit(jump, jumps, old, new):
            where = "" if jump.is_whole_column else f" in {counted(len(jump.rows), 'new row')}"
            clauses[jump.column] = f"{rescaling_clause(jump.factor)}{where}, as in a change of unit"

    changes = [_as_change(name, clause, old, new) for name, clause in clauses.items()]
    restated = (_restatement(name, matched) for name in names if name not in clauses)
    return [*changes, *filter(None, restated)]


def unit_change_of_whole_column(name: str, old: Evidence, new: Evidence) -> Change | None:
    """Return a Change if a column's mean and its range have jumped by one factor.

    This needs the profiles alone, and so serves a forecast, whose sample does not hold the source's rows.
    """
    clause = whole_column_clause(old.data.profile.by_name[name], new.data.profile.by_name[name])
    return _as_change(name, clause, old, new) if clause else None


def whole_column_clause(before: Column, now: Column) -> str | None:
    """Return a clause if the column's mean and its range have jumped by one factor."""
    old_range = (before.high or 0) - (before.low or 0)
    new_range = (now.high or 0) - (now.low or 0)
    if not (before.kind == now.kind == "numeric" and before.mean and now.mean and old_range):
        return None
    factor = now.mean / before.mean
    if 1 / LEAST_FACTOR < factor < LEAST_FACTOR or not 1 / 2 < new_range / old_range / factor < 2:
        return None
    return f"{rescaling_clause(factor)}, as in a change of unit"


def _as_change(name: str, clause: str, old: Evidence, new: Evidence) -> Change:
    """Return the Change, which is no sign of a broken export if the `query` itself converts the column."""
    return Change(name, f"{name} {clause}", broken=not is_converted_by_query(name, old, new))


def is_converted_by_query(name: str, old: Evidence, new: Evidence) -> bool:
    """Return whether a changed `query` computes this column from inputs that kept their size."""
    return is_redefined(name, old, new) and inputs_kept_their_size(name, old, new, LEAST_FACTOR)


def _exact_conversion(name: str, new: Evidence, matched: MatchedRows) -> str | None:
    """Return a clause if most of the rows that both tables hold were converted by one formula."""
    least = LEAST_EXACT_FACTOR
    if name == new.experiment.exposure and _is_unchanged(str(new.experiment.target), matched):
        least = LEAST_EXPOSURE_FACTOR
    before, now = _matched_numbers(name, matched)
    return conversion_clause(before, now, least, name)


def conversion_clause(
    before: np.ndarray, now: np.ndarray, least: float = LEAST_EXACT_FACTOR, name: str = ""
) -> str | None:
    """Return a clause if most pairs of values differ by a known conversion or a factor of `least` or more."""
    before, now = _nonzero_pairs(before, now)
    if not len(before):
        return None

    for known in KNOWN_CONVERSIONS:
        if _is_converted(name, before, now, known) or _is_converted(name, now, before, known):
            return f"{known.clause}, as in a change of unit"

    factor = float(np.median(now / before))
    is_exact = np.mean(np.abs(now - factor * before) <= 0.03 * np.abs(now)) > 0.5
    if is_exact and not 1 / least < abs(factor) < least:
        return f"{rescaling_clause(factor)}, as in a change of unit"
    return None


def _restatement(name: str, matched: MatchedRows) -> Change | None:
    """Return a Change if most of the rows that both tables hold were multiplied by one small factor."""
    before, now = _nonzero_pairs(*_matched_numbers(name, matched))
    if not len(before):
        return None
    ratios = now / before
    factor = np.median(ratios)
    if 1 / LEAST_RESTATEMENT < factor < LEAST_RESTATEMENT or np.median(np.abs(ratios / factor - 1)) > 0.005:
        return None
    return Change(
        name,
        f"{name} has been multiplied by {factor:.3g} in the rows that both tables hold: either it is "
        "exported in another unit or currency, or it has been restated",
    )


def _matched_numbers(name: str, matched: MatchedRows) -> tuple[np.ndarray, np.ndarray]:
    """Return the column's old and new values in the rows that both tables hold."""
    before, now = matched.values(name)
    return before.to_numpy(), now.to_numpy()


def _nonzero_pairs(before: np.ndarray, now: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of old and new values but for zeros, or none if they cannot show a factor."""
    nonzero = (before != 0) & (now != 0)
    before = before[nonzero]
    now = now[nonzero]
    # A column with one or two values, such as a flag or a year, moves by "one factor" whenever it moves.
    if len(before) < FEWEST_MATCHES or np.array_equal(before, now) or len(np.unique(before)) < 3:
        return np.empty(0), np.empty(0)
    return before, now


def _other_scale(name: str, matched: MatchedRows) -> str | None:
    """Return a clause if the same rows keep their order but not their spread, as under a logarithm."""
    before, now = matched.values(name)
    if before.equals(now) or min(before.nunique(), now.nunique()) < FEWEST_MATCHES:
        return None
    # Quartiles are not moved by capping a few wild values, and those of distinct values not by many zeros.
    old_spread, new_spread = (np.ptp(np.quantile(each.unique(), [0.25, 0.75])) for each in (before, now))
    if 1 / LEAST_FACTOR < new_spread / old_spread < LEAST_FACTOR:
        return None
    if rank_correlation(before, now) < SAME_ORDER:
        return None
    return (
        f"is on another scale, as if logged or standardized: the same rows run from {amount(now.min())} to "
        f"{amount(now.max())}, and used to run from {amount(before.min())} to {amount(before.max())}"
    )


def _is_converted(name: str, source: np.ndarray, result: np.ndarray, known: Conversion) -> bool:
    """Return whether the conversion turns `source` into `result`, but for rounding."""
    errors = result - known.apply(source)
    rival = known.round_rival(name)
    if rival and np.median(np.abs(result - rival.apply(source))) <= np.median(np.abs(errors)):
        return False
    # Beside house prices, 273 is no more than rounding. So the errors must be small against the offset too.
    spread = np.median(np.abs(result - np.median(result)))
    is_close = np.median(np.abs(errors)) <= 0.05 * min(spread, known.offset or np.inf)
    is_centred = abs(np.median(errors)) <= 0.003 * np.median(np.abs(result))
    return bool(is_close and is_centred)


def _is_unchanged(name: str, matched: MatchedRows) -> bool:
    """Return whether the column's absolute changes in the matched rows total at most a tenth of its size."""
    before, now = matched.values(name)
    return bool(len(before) and np.abs(now - before).sum() <= 0.1 * np.abs(before).sum())


def _find_jump(name: str, old: Evidence, new: Evidence, matched: MatchedRows) -> _Jump | None:
    """Return the largest group of rows in which the column has jumped in size, if there is one."""
    column = new.sample.frame[name]
    all_values = column.to_numpy()
    history = _values_in_time_order(old, name)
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
        # New customers have a short tenure and few orders. Such values are small, but not unheard of.
        typical = np.median(np.abs(values[values != 0]))
        is_feature = new.data.roles[name].name == "feature"
        if is_feature and not is_whole_column and 0 < factor < 1 and typical >= np.quantile(magnitudes, 0.01):
            continue
        return _Jump(name, column.index[rows], factor, is_whole_column)
    return None


def column_samples(name: str, old: Evidence, rows: pd.DataFrame) -> ColumnSamples:
    """Return a numeric column's values in the sample that a model was trained on, and in these rows."""
    before = _values_in_time_order(old, name)
    return ColumnSamples(
        name, before, rows[name].dropna().to_numpy(), is_along_time=bool(old.experiment.time)
    )


def _values_in_time_order(evidence: Evidence, name: str) -> np.ndarray:
    """Return a numeric column of the sample without its blanks, ordered by `time` if there is one."""
    frame = evidence.sample.frame
    values = frame[name].to_numpy()
    if evidence.experiment.time:
        values = values[frame[evidence.experiment.time].array.argsort()]
    return values[~np.isnan(values)]


def _suspect_rows(
    column: pd.Series, magnitudes: np.ndarray, old: Evidence, new: Evidence, matched: MatchedRows
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield a mask of each group of rows that may be alone in a new unit, and the factor that counts."""
    name = str(column.name)
    least = LEAST_EXPOSURE_FACTOR if name == new.experiment.exposure else LEAST_FACTOR
    matched_places = column.index.get_indexer(matched.values(name)[1].index)
    before, now = _matched_numbers(name, matched)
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


def unit_factor(before: np.ndarray, now: np.ndarray, least: float) -> float | None:
    """Return the factor between two samples, if it is at least `least` and looks like that of a unit.

    A unit moves the logarithms, and leaves their spread and the signs as they were. A factor of -1 stands
    for values of the same size that all have the other sign.
    """
    samples = ColumnSamples("", before[before != 0], now[now != 0])
    if min(map(len, samples.sizes)) < FEWEST_ROWS:
        return None
    spreads = [logs.std() for logs in samples.logs]
    if max(spreads) > 2.5 * min(spreads) + 1e-9:
        return None

    jump = samples.log_factor
    sign_change = abs((samples.before < 0).mean() - (samples.now < 0).mean())
    if sign_change > 0.9 and abs(jump) < np.log(1.25):
        return -1.0
    is_far = abs(jump) >= max(
        np.log(least), np.log(max(least / 2, 1)) + STANDARD_ERRORS * samples.standard_error
    )
    return float(np.exp(jump)) if is_far and sign_change < 0.4 else None


def _is_a_unit(jump: _Jump, jumps: Sequence[_Jump], old: Evidence, new: Evidence) -> bool:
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
        return not 1 / LEAST_FACTOR < jump.factor < LEAST_FACTOR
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
    return bool(has_their_sign and 1 / 3 < np.abs(predicted).mean() / np.abs(actual).mean() < 3)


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


def rescaling_clause(factor: float) -> str:
    """Return a clause such as "has been divided by about 100"."""
    size = max(abs(factor), 1 / abs(factor))
    if factor < 0 and size < LEAST_EXACT_FACTOR:
        return "has the opposite sign"
    power = 10.0 ** round(np.log10(size))
    rounded = power if 0.85 < size / power < 1.15 else float(f"{size:.2g}")
    return f"has been {'multiplied' if abs(factor) > 1 else 'divided'} by about {amount(rounded)}"
