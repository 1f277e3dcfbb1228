"""Finds a change of unit in the rows that both tables hold, where each row's two values settle it."""

import numpy as np

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.units.conversions import KNOWN_CONVERSIONS, Conversion
from foldwise.core.monitoring.units.factors import (
    LEAST_EXACT_FACTOR,
    LEAST_EXPOSURE_FACTOR,
    LEAST_FACTOR,
    LEAST_RESTATEMENT,
    is_within,
    rescaling_clause,
)
from foldwise.core.monitoring.versions.matching import FEWEST_MATCHES, MatchedRows, rank_correlation
from foldwise.core.wording import amount

# A formula keeps the rows' order, but for the ties that rounding makes. Real growth shuffles it a little.
SAME_ORDER = 0.999
# These are the relative errors that rounding may leave around a large factor, and around a small one.
FACTOR_TOLERANCE = 0.03
RESTATEMENT_TOLERANCE = 0.005


def exact_conversion(name: str, new: Evidence, matched: MatchedRows) -> str | None:
    """Return a clause if most of the rows that both tables hold were converted by one formula."""
    least = LEAST_EXACT_FACTOR
    if name == new.experiment.exposure and _is_unchanged(str(new.experiment.target), matched):
        least = LEAST_EXPOSURE_FACTOR
    before, now = matched.numbers(name)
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
    is_exact = np.mean(np.abs(now - factor * before) <= FACTOR_TOLERANCE * np.abs(now)) > 0.5
    if is_exact and not is_within(abs(factor), least):
        return f"{rescaling_clause(factor)}, as in a change of unit"
    return None


def restatement(name: str, matched: MatchedRows) -> Change | None:
    """Return a Change if most of the rows that both tables hold were multiplied by one small factor."""
    before, now = _nonzero_pairs(*matched.numbers(name))
    if not len(before):
        return None
    ratios = now / before
    factor = np.median(ratios)
    if is_within(factor, LEAST_RESTATEMENT) or np.median(np.abs(ratios / factor - 1)) > RESTATEMENT_TOLERANCE:
        return None
    return Change(
        name,
        f"{name} has been multiplied by {factor:.3g} in the rows that both tables hold: either it is "
        "exported in another unit or currency, or it has been restated",
    )


def other_scale(name: str, matched: MatchedRows) -> str | None:
    """Return a clause if the same rows keep their order but not their spread, as under a logarithm."""
    before, now = matched.values(name)
    if before.equals(now) or min(before.nunique(), now.nunique()) < FEWEST_MATCHES:
        return None
    # Quartiles are not moved by capping a few wild values, and those of distinct values not by many zeros.
    old_spread, new_spread = (np.ptp(np.quantile(each.unique(), [0.25, 0.75])) for each in (before, now))
    if is_within(new_spread / old_spread, LEAST_FACTOR):
        return None
    if rank_correlation(before, now) < SAME_ORDER:
        return None
    return (
        f"is on another scale, as if logged or standardized: the same rows run from {amount(now.min())} to "
        f"{amount(now.max())}, and used to run from {amount(before.min())} to {amount(before.max())}"
    )


def _nonzero_pairs(before: np.ndarray, now: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of old and new values but for zeros, or none if they cannot show a factor."""
    nonzero = (before != 0) & (now != 0)
    before = before[nonzero]
    now = now[nonzero]
    # A column with one or two values, such as a flag or a year, moves by "one factor" whenever it moves.
    if len(before) < FEWEST_MATCHES or np.array_equal(before, now) or len(np.unique(before)) < 3:
        return np.empty(0), np.empty(0)
    return before, now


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
