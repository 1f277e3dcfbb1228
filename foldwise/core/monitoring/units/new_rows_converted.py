"""Finds a small change of unit, such as from kilograms to pounds, in rows that the champion never saw.

A jump of this size can also be real. So it counts only if the values' rounding gives the conversion away, or
if converting back restores both the column's distribution and the champion's accuracy.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.monitoring.units.column_names import is_money
from foldwise.core.monitoring.units.conversions import STANDARD_ERRORS, Conversion
from foldwise.core.monitoring.units.factors import LEAST_EXACT_FACTOR, rescaling_clause
from foldwise.core.monitoring.units.samples import ColumnSamples, column_samples
from foldwise.core.monitoring.versions.new_rows import ChampionScorer
from foldwise.core.wording import counted

# Unless it is money, a feature that grows by this much with no effect on the target is in another unit.
LEAST_FEATURE_FACTOR = 2.2
LEAST_CORRELATION = 0.5  # Without a target, a column is expected to take such a correlated one with it.
MOST_SHARE_FAMILIAR = 0.1


def converted_in_new_rows(champion: ChampionScorer, rows: pd.DataFrame, names: Sequence[str]) -> list[Change]:
    """Return a Change for each of these numeric columns that is in another unit in these new rows."""
    samples = [column_samples(name, champion.old, rows) for name in names]
    by_rounding = {each.name: each.conversion_by_rounding() for each in samples}
    conversions = {name: conversion for name, conversion in by_rounding.items() if conversion}
    reason = "converted back, its values are rounded as they used to be"
    if not conversions:
        conversions = _confirmed_by_the_champion(champion, rows, samples)
        reason = "the champion is as accurate as before once that is undone"

    changes = []
    for name, conversion in conversions.items():
        clause = conversion.clause if conversion.units else rescaling_clause(conversion.factor)
        text = f"{name} {clause} in {counted(len(rows), 'new row')} ({reason})"
        changes.append(Change(name, text, broken=True))
    return changes


def _confirmed_by_the_champion(
    champion: ChampionScorer, rows: pd.DataFrame, samples: Sequence[ColumnSamples]
) -> dict[str, Conversion]:
    """Return the conversions that explain the columns' distributions, if they explain the errors too."""
    target = champion.old.experiment.target
    conversions = {}
    for each in samples:
        conversion = each.conversion_by_distribution()
        # Only a target can show that a feature's growth is not real. Otherwise the name must bear it out.
        needs_the_name = target is None or each.name == target
        if conversion and needs_the_name and not (conversion.offset or conversion.suits(each.name)):
            conversion = None
        # A target may really grow by any factor, so only the known ones count for it.
        if conversion is None and each.name != target:
            conversion = _factor_beyond_doubling(each)
        if conversion:
            conversions[each.name] = conversion
    return conversions if conversions and _restores_the_champion(champion, rows, conversions) else {}


def _factor_beyond_doubling(samples: ColumnSamples) -> Conversion | None:
    """Return the factor by which the column has changed, if that is significantly beyond real growth."""
    if not (samples.are_amounts and samples.keeps_its_relative_spread):
        return None
    size = abs(samples.log_factor)
    margin = STANDARD_ERRORS * samples.standard_error
    real_growth = LEAST_EXACT_FACTOR if is_money(samples.name) else 2
    if size - margin > np.log(real_growth) and size + margin >= np.log(LEAST_FEATURE_FACTOR):
        return Conversion(float(np.exp(samples.log_factor)))
    return None


def _restores_the_champion(
    champion: ChampionScorer, rows: pd.DataFrame, conversions: dict[str, Conversion]
) -> bool:
    """Return whether the champion is inaccurate on the rows as they are, and accurate once converted back."""
    restored = rows.assign(**{name: each.undo(rows[name].to_numpy()) for name, each in conversions.items()})
    as_given = champion.score(rows)
    as_restored = champion.score(restored)
    if as_given is None or as_restored is None or not champion.is_as_accurate_as_before(as_restored):
        return False

    target = champion.old.experiment.target
    if not any(each.units for each in conversions.values()):
        # A new product or region has sizes and prices of its own.
        if _have_a_new_level(champion, rows):
            return False
        # Any growth takes rows away from the centres. It is odd only if another column should have followed.
        if not (target or _leaves_a_correlated_column_behind(champion, list(conversions))):
            return False
    of_target = conversions.get(str(target))
    if of_target is None:
        return champion.gain(rows, champion.losses(as_given), champion.losses(as_restored)) > STANDARD_ERRORS
    # A target and a feature that grow by one factor are what larger customers, or inflation, look like.
    n_with_its_factor = sum(
        np.isclose(each.factor, of_target.factor, rtol=0.1) for each in conversions.values()
    )
    return n_with_its_factor == 1 and not champion.is_as_accurate_as_before(as_given)


def _leaves_a_correlated_column_behind(champion: ChampionScorer, moved: list[str]) -> bool:
    """Return whether the closest companion of some moved feature, by rank correlation, has stayed."""
    ranks = champion.old.sample.frame[list(champion.old.model.features.numbers)].select_dtypes(float).rank()
    for name in moved:
        with np.errstate(invalid="ignore", divide="ignore"):
            correlations = ranks.drop(columns=name).corrwith(ranks[name]).abs()
        if correlations.max() >= LEAST_CORRELATION and correlations.idxmax() not in moved:
            return True
    return False


def _have_a_new_level(champion: ChampionScorer, rows: pd.DataFrame) -> bool:
    """Return whether nearly all these rows are of a level that the champion never saw, such as a product."""
    trained_on = champion.old.sample.frame
    return any(
        rows[name].isin(trained_on[name]).mean() <= MOST_SHARE_FAMILIAR
        for name, levels in champion.new.model.features.levels.items()
        if name in trained_on and len(levels) <= MOST_LEVELS
    )
