"""Finds a small change of unit, such as from kilograms to pounds, in rows that the champion never saw.

A jump of this size can also be real. So it counts only if converting back restores both the column's
distribution and the champion's accuracy, and if its factor is not that of inflation.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.event_features import grow_with_time
from foldwise.core.monitoring.new_rows import FEWEST_NEW_ROWS, ChampionScorer
from foldwise.core.monitoring.unit_change import (
    STANDARD_ERRORS,
    gain_from_converting,
    rescaling_clause,
    values_in_time_order,
)
from foldwise.core.wording import counted

KNOWN_FACTORS = {
    "kilograms and pounds": 2.20462,
    "inches and centimetres": 2.54,
    "feet and metres": 3.28084,
    "gallons and litres": 3.78541,
}
# Prices can rise by 61%, so this factor counts only in a column that is named like a distance or a speed.
MILES_AND_KILOMETRES = 1.60934
DISTANCE_NAMES = re.compile(r"dist|mile|kilomet|km|mph|kph|speed|odomet|radius", re.IGNORECASE)
# The (factor, offset) that turns degrees Celsius into each other scale, and the range of such degrees.
TEMPERATURES = {"Celsius and Fahrenheit": (1.8, 32.0), "Celsius and kelvins": (1.0, 273.15)}
CELSIUS_RANGE = (-90, 150)
# A known factor must be measured precisely enough to tell it from a round one, such as 2.2 from 2.
LARGEST_STANDARD_ERROR = 0.02
FACTOR_TOLERANCES = (0.01, 0.035)  # The least and the most by which the measured factor may miss it.
# Prices may double. A feature that grows by this much, with no effect on the target, is in another unit.
LEAST_FEATURE_FACTOR = 2.2
SPREAD_TOLERANCE = 0.1
FEWEST_DISTINCT_VALUES = 10
PERIODS = 6


@dataclass(frozen=True)
class Conversion:
    """A formula, `factor * old + offset`, that turns a column's old distribution into its new one."""

    factor: float
    offset: float
    clause: str


def converted_in_new_rows(
    champion: ChampionScorer, groups: Sequence[pd.DataFrame], names: Sequence[str]
) -> list[Change]:
    """Return a Change for each of these numeric columns that is in another unit in a group of new rows."""
    roles = champion.new.data.roles
    growing = grow_with_time(champion.new.data.profile)
    names = [name for name in names if roles[name].name in ("feature", "target") and name not in growing]
    for rows in groups if champion.is_applicable else ():
        found = {name: _conversion_of(name, champion.old, rows[name]) for name in names}
        conversions = {name: conversion for name, conversion in found.items() if conversion}
        if conversions and _restores_the_champion(champion, rows, conversions):
            where = f"in {counted(len(rows), 'new row')}"
            evidence = "the champion is as accurate as before once that is undone"
            return [
                Change(name, f"{name} {conversion.clause} {where} ({evidence})", broken=True)
                for name, conversion in conversions.items()
            ]
    return []


def _conversion_of(name: str, old: Evidence, column: pd.Series) -> Conversion | None:
    """Return the change of unit that would explain the column's new values, if there is one."""
    before = values_in_time_order(old, name)
    now = column.dropna().to_numpy()
    if (
        len(now) < FEWEST_NEW_ROWS
        or min(len(np.unique(before)), len(np.unique(now))) < FEWEST_DISTINCT_VALUES
    ):
        return None

    for conversion in _temperature_conversions(before, now):
        restored = (now - conversion.offset) / conversion.factor
        # A unit moves the mean far more than the weather does, so half a standard deviation is allowed.
        if abs(restored.mean() - before.mean()) < before.std() / 2 and _has_the_same_spread(before, restored):
            return conversion

    old_logs = np.log(np.abs(before[before != 0]))
    new_logs = np.log(np.abs(now[now != 0]))
    if not _has_the_same_spread(old_logs, new_logs):
        return None
    log_factor = new_logs.mean() - old_logs.mean()
    variance = old_logs.var() * (1 / len(old_logs) + 1 / len(new_logs))
    if old.experiment.time:
        # A column with seasons or a trend moves between periods by more than its rows' noise.
        period_means = [period.mean() for period in np.array_split(old_logs, PERIODS)]
        variance += max(np.var(period_means, ddof=1) - PERIODS * old_logs.var() / len(old_logs), 0)
    return _conversion_by_factor(name, log_factor, np.sqrt(variance), is_target=name == old.experiment.target)


def _temperature_conversions(before: np.ndarray, now: np.ndarray) -> Iterator[Conversion]:
    """Yield the conversions from degrees Celsius and to them, where those values could be temperatures."""
    # Far above zero, a temperature's formula is close to a plain factor, which may be real growth.
    if before.mean() and now.mean() and _has_the_same_spread(before / before.mean(), now / now.mean()):
        return
    lowest, highest = CELSIUS_RANGE
    for units, (factor, offset) in TEMPERATURES.items():
        clause = f"has been converted between {units}"
        if lowest <= before.min() and before.max() <= highest and before.std() < offset / 2:
            yield Conversion(factor, offset, clause)
        if lowest <= now.min() and now.max() <= highest and now.std() < offset / 2:
            yield Conversion(1 / factor, -offset / factor, clause)


def _has_the_same_spread(before: np.ndarray, now: np.ndarray) -> bool:
    """Return whether the two standard deviations differ by no more than noise and SPREAD_TOLERANCE."""
    noise = np.sqrt(1 / (2 * len(before)) + 1 / (2 * len(now)))
    return bool(abs(np.log(now.std() / before.std())) <= SPREAD_TOLERANCE + STANDARD_ERRORS * noise)


def _conversion_by_factor(
    name: str, log_factor: float, standard_error: float, *, is_target: bool
) -> Conversion | None:
    """Return the conversion that a measured factor stands for, or None if real growth may explain it.

    A target may really grow by any factor, so only the known ones count for it.
    """
    conversion = known_conversion(name, log_factor, standard_error)
    if conversion:
        return conversion
    size = abs(log_factor)
    margin = STANDARD_ERRORS * standard_error
    if not is_target and size - margin > np.log(2) and size + margin >= np.log(LEAST_FEATURE_FACTOR):
        factor = float(np.exp(log_factor))
        return Conversion(factor, 0.0, rescaling_clause(factor))
    return None


def known_conversion(name: str, log_factor: float, standard_error: float) -> Conversion | None:
    """Return the conversion between two known units whose factor has been measured here, if any."""
    known = dict(KNOWN_FACTORS)
    if DISTANCE_NAMES.search(name):
        known["miles and kilometres"] = MILES_AND_KILOMETRES
    tolerance = np.clip(STANDARD_ERRORS * standard_error, *FACTOR_TOLERANCES)
    for units, factor in known.items():
        if standard_error <= LARGEST_STANDARD_ERROR and abs(abs(log_factor) - np.log(factor)) <= tolerance:
            return Conversion(factor ** np.sign(log_factor), 0.0, f"has been converted between {units}")
    return None


def _restores_the_champion(
    champion: ChampionScorer, rows: pd.DataFrame, conversions: dict[str, Conversion]
) -> bool:
    """Return whether the champion is inaccurate on the rows as they are, and accurate once converted back."""
    restored = rows.copy()
    for name, conversion in conversions.items():
        restored[name] = (rows[name] - conversion.offset) / conversion.factor
    as_given = champion.score(rows)
    as_restored = champion.score(restored)
    if as_given is None or as_restored is None or not champion.is_as_accurate_as_before(*as_restored):
        return False

    of_target = conversions.get(str(champion.old.experiment.target))
    if of_target is None:
        return gain_from_converting(champion.old, rows, restored) > STANDARD_ERRORS
    # A target and a feature that grow by one factor are what larger customers, or inflation, look like.
    n_with_its_factor = sum(
        np.isclose(each.factor, of_target.factor, rtol=0.1) for each in conversions.values()
    )
    return n_with_its_factor == 1 and not champion.is_as_accurate_as_before(*as_given)
