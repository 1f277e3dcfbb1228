"""The times of the week, or of the year, at which one series is regularly closed."""

import numpy as np

FEWEST_TURNS = 3
CHANCE = 1e-4  # That a series which is empty now and then would be empty as many turns running.


def regular_closures(is_empty: np.ndarray, is_filled: np.ndarray, cycle: int) -> np.ndarray:
    """Return whether each period's place in the cycle counts as closed, from the periods up to it alone.

    All arrays have shape (n_series, n_periods). An empty period is one with a 0, or else one with no value.
    A period that is neither empty nor filled says nothing.
    """
    if cycle < 2 or not is_empty.any():
        return np.zeros(is_empty.shape, dtype=bool)
    n_filled = np.cumsum(is_filled, axis=1, dtype=np.int32)
    # A shutdown of several weeks closes no weekday in particular.
    is_trading = n_filled > _a_cycle_before(n_filled, cycle)
    turns = _turns_running(is_empty & is_trading, is_filled, cycle)

    was_filled = _a_cycle_before(is_filled, cycle)
    n_lapses = np.cumsum(was_filled & is_empty, axis=1, dtype=np.int32)
    n_tries = np.cumsum(was_filled & (is_empty | is_filled), axis=1, dtype=np.int32)
    lapse_rate = (n_lapses + 1) / (n_tries + 2)
    return (turns >= FEWEST_TURNS) & (lapse_rate**turns < CHANCE)


def latest_turn(offsets: np.ndarray, cycle: int) -> np.ndarray:
    """Return, for periods at these offsets from an origin, the offset of their latest turn up to it."""
    return -(-offsets % cycle)


def _a_cycle_before(values: np.ndarray, cycle: int) -> np.ndarray:
    return np.pad(values, ((0, 0), (cycle, 0)))[:, :-cycle]


def _turns_running(counts: np.ndarray, resets: np.ndarray, cycle: int) -> np.ndarray:
    """Return how many of each period's turns in the cycle have counted since the last one that reset."""
    n_series, n_periods = counts.shape
    padding = (0, 0), (0, -n_periods % cycle)
    totals = np.cumsum(np.pad(counts, padding).reshape(n_series, -1, cycle), axis=1, dtype=np.int32)
    at_reset = np.maximum.accumulate(totals * np.pad(resets, padding).reshape(totals.shape), axis=1)
    return (totals - at_reset).reshape(n_series, -1)[:, :n_periods]
