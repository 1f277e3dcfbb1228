"""Finds the column whose rescaling or mirroring would make the champion work again on new rows.

A weaker currency gives the same table as inflation, and a reversed scale the same as a reversed effect. So
what is found here is reported with both causes, and blocks nothing.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.monitoring.units.conversions import STANDARD_ERRORS
from foldwise.core.monitoring.units.samples import ColumnSamples, column_samples
from foldwise.core.monitoring.versions.new_rows import ChampionScorer, ScoredRows
from foldwise.core.wording import counted

MOST_ROWS = 5_000
MOST_SUSPECTS = 8
FEWEST_SIZES = 4  # A flag or a short scale has no factor.
LEAST_SHARE_REPAIRED = 0.5
MIRRORED = "mirrored: either its scale is reversed in the export, or its effect has really reversed"
RESCALED = "{}: either it is exported in another unit or currency, or it has really changed"


class _Repair(NamedTuple):
    """The rows as the champion scores them once one column is on another scale."""

    column: str
    how: str  # Words that follow "is".
    scored: ScoredRows
    loss: float


def rescaled_in_new_rows(champion: ChampionScorer, rows: pd.DataFrame, names: Sequence[str]) -> Change | None:
    """Return a Change if the champion is worse on these rows, and one column's scale accounts for that."""
    as_given = champion.score(rows.sample(min(len(rows), MOST_ROWS), random_state=0))
    if as_given is None or champion.is_as_accurate_as_before(as_given):
        return None

    losses = champion.losses(as_given)
    repairs = []
    for samples in _suspects(champion, as_given, names):
        column = as_given.frame[samples.name]
        log_factor = _log_factor_of_errors(champion, as_given, samples.name)
        for how, values in _other_scales(samples, column, log_factor):
            repaired = champion.score(as_given.frame.assign(**{samples.name: values}))
            if repaired is None or len(repaired.frame) != len(as_given.frame):
                continue
            repaired_losses = champion.losses(repaired)
            if champion.gain(as_given.frame, losses, repaired_losses) > STANDARD_ERRORS:
                repairs.append(_Repair(samples.name, how, repaired, repaired_losses.mean()))
    if not repairs:
        return None

    name, how, repaired, _ = min(repairs, key=lambda repair: repair.loss)
    is_mostly_repaired = champion.excess(repaired) <= (1 - LEAST_SHARE_REPAIRED) * champion.excess(as_given)
    if not (is_mostly_repaired or champion.is_as_accurate_as_before(repaired)):
        return None
    text = f"the champion is worse on {counted(len(rows), 'new row')}, and recovers once {name} is {how}"
    return Change(name, text)


def _suspects(champion: ChampionScorer, scored: ScoredRows, names: Sequence[str]) -> list[ColumnSamples]:
    """Return the target and the few columns that have moved most, or that go most with the errors.

    Scoring the rows again for every column of a wide table would take too long.
    """
    errors = pd.DataFrame(champion.errors(scored), index=scored.frame.index).rank()
    suspicion = {}
    samples = {name: column_samples(name, champion.old, scored.frame) for name in names}
    for name, each in samples.items():
        if min(len(np.unique(each.before)), len(np.unique(each.now))) < 2:
            continue
        shift = abs(each.now.mean() - each.before.mean()) / each.before.std()
        with np.errstate(invalid="ignore", divide="ignore"):
            correlation = errors.corrwith(scored.frame[name].rank()).abs().max()
        suspicion[name] = np.inf if name == champion.old.experiment.target else np.fmax(shift, correlation)
    ranked = sorted(suspicion, key=suspicion.__getitem__, reverse=True)
    return [samples[name] for name in ranked[:MOST_SUSPECTS]]


def _log_factor_of_errors(champion: ChampionScorer, scored: ScoredRows, name: str) -> float | None:
    """Return the logarithm of how far the target has outgrown its predictions, or None for another column.

    The loss cannot choose a target's factor, since smaller targets have smaller errors.
    """
    if name != champion.old.experiment.target:
        return None
    family = champion.old.model.family
    now, before = (
        np.abs(rows.targets.y).mean() / np.abs(family.mean(rows.output)).mean()
        for rows in (scored, champion.reference)
    )
    return float(np.log(now / before))


def with_old_distribution(column: pd.Series, before: np.ndarray) -> pd.Series:
    """Return the old values that have the same ranks as the column's. That undoes any increasing formula."""
    new_percentiles = ((column.rank() - 0.5) / column.count()).to_numpy()
    old_percentiles = (np.arange(len(before)) + 0.5) / len(before)
    return pd.Series(np.interp(new_percentiles, old_percentiles, np.sort(before)), column.index)


def _other_scales(
    samples: ColumnSamples, column: pd.Series, log_factor: float | None
) -> Iterator[tuple[str, pd.Series]]:
    """Yield each way to give the column its old distribution, in words and as the values that result."""
    has_sizes = min(len(np.unique(sizes)) for sizes in samples.sizes) >= FEWEST_SIZES
    is_in_its_range = samples.before.min() <= column.median() <= samples.before.max()
    # Mirroring by ranks would also undo plain growth, and take the credit for it.
    if is_in_its_range or not (has_sizes and samples.keeps_its_relative_spread):
        yield MIRRORED, with_old_distribution(-column, samples.before)
    if not has_sizes:
        return
    if not samples.keeps_its_relative_spread or samples.before.min() < 0:
        how = RESCALED.format("put back on its old scale")
        yield how, with_old_distribution(column, samples.before)
    # The distribution gives the factor roughly, and the champion's errors choose within that range.
    log_factors = samples.log_factor + np.arange(-2, 3) * samples.standard_error
    if log_factor is not None:
        log_factors = np.clip([log_factor], log_factors[0], log_factors[-1])
    for factor in np.exp(log_factors):
        how = f"divided by {factor:.3g}" if factor > 1 else f"multiplied by {1 / factor:.3g}"
        yield RESCALED.format(how), column / factor
