"""Finds the changes of unit between the history that a forecaster was trained on and a later one."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence, backtest_of
from foldwise.core.forecasting.panel import Panel
from foldwise.core.monitoring.units.factors import LEAST_EXACT_FACTOR, LEAST_RESTATEMENT, is_within
from foldwise.core.monitoring.units.forecast_breaks import unit_breaks
from foldwise.core.monitoring.units.forecast_level_shift import common_level_shift
from foldwise.core.monitoring.units.matched_rows import conversion_clause
from foldwise.core.monitoring.units.single_series import rescaled_series
from foldwise.core.wording import amount

FACTOR_TOLERANCE = 0.02  # The share by which rounding may move a constant factor.
FEWEST_RESTATED = 5


def unit_changes_of_history(trained: Evidence, history: Panel, refused: Collection[str]) -> list[Change]:
    """Return the changes of unit in the periods that both tables hold, and in the new ones and the plans.

    A break that the training table had too counts only in the `refused` columns. One that was accepted
    there is no fault while it lies in the plans, nor when it ends.
    """
    last = last_trained_position(trained, history)
    latest = backtest_of(trained).latest_values
    pairs = latest.beside(history, last) if latest else {}
    changes = [_conversion_of_shared_periods(name, *pair) for name, pair in pairs.items()]
    totals = backtest_of(trained).series_totals
    if totals:
        changes.append(rescaled_series(totals, history, last))

    def seen_until(name: str | None) -> int:
        """Return the last position up to which the column is as it was in training."""
        n_revised = _revised_periods(*pairs[name]) if name in pairs else 0
        return min(last - n_revised, int(history.ends.max()))

    accepted = backtest_of(trained).break_beginnings if accepts_its_breaks(trained) else ()
    for each in unit_breaks(history):
        if each.period > seen_until(each.change.column) or each.change.column in refused:
            is_accepted = each.beginning(history) in accepted
            changes.append(replace(each.change, broken=False) if is_accepted else each.change)
    changes.append(common_level_shift(history, seen_until(trained.experiment.target)))
    return [change for change in changes if change]


def accepts_its_breaks(evidence: Evidence) -> bool:
    """Return whether the changes of unit in the training table were waived, or were left to `drift`."""
    is_waived = not {"data_validation", "drift"}.isdisjoint(evidence.experiment.waive)
    return is_waived or evidence.champion_comparison is not None


def columns_of_mixed_units(evidence: Evidence) -> list[str]:
    """Return the columns that plainly change their unit within the training table."""
    return [str(change.column) for change in backtest_of(evidence).unit_breaks if change.broken]


def last_trained_position(trained: Evidence, history: Panel) -> int:
    """Return the position in the history of the training table's last period."""
    backtest = backtest_of(trained)
    moment = backtest.inputs.calendar.moments(np.array([backtest.last]))
    return round(history.inputs.calendar.positions(moment)[0]) - history.first


def _revised_periods(before: np.ndarray, now: np.ndarray) -> int:
    """Return how many of the latest periods lie at or after the first whose total has been revised.

    Both arrays have shape (n_series, n_periods).
    """
    old_totals, new_totals = (np.nansum(np.abs(values), axis=0) for values in (before, now))
    is_revised = np.maximum(old_totals, new_totals) > LEAST_RESTATEMENT * np.minimum(old_totals, new_totals)
    return int(np.logical_or.accumulate(is_revised).sum())


def _conversion_of_shared_periods(name: str, before: np.ndarray, now: np.ndarray) -> Change | None:
    """Return a Change if one formula turns the values `before` into those `now`. Their NaNs coincide."""
    before = before[~np.isnan(before)]
    now = now[~np.isnan(now)]
    clause = conversion_clause(before, now, name=name)
    if clause:
        return Change(name, f"{name} {clause}", broken=True)
    # The same periods are compared, so even a column with one or two values, such as a discount, shows it.
    ratios = now[before != 0] / before[before != 0]
    factor = float(np.median(ratios)) if len(ratios) >= FEWEST_RESTATED else 1.0
    is_small = is_within(factor, LEAST_RESTATEMENT)
    if factor <= 0 or is_small or np.isclose(ratios, factor, rtol=FACTOR_TOLERANCE, atol=0).mean() <= 0.5:
        return None
    text = f"{name} is now {amount(factor)} times what it was in the same periods"
    return Change(name, text, broken=not is_within(factor, LEAST_EXACT_FACTOR))
