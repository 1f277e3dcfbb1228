"""The times of the week, or of the year, at which one series is regularly closed."""

import numpy as np

FEWEST_CYCLES = 3
# A run of empty periods is a closure if a series that is only empty now and then is less likely to have it.
SIGNIFICANCE = 1e-4


def regular_closures(is_empty: np.ndarray, is_filled: np.ndarray, cycle: int) -> np.ndarray:
    """Return whether each period's place in the cycle counts as closed, from the periods up to it alone.

    All arrays have shape (n_series, n_periods). An empty period is one with a 0, or else one with no value.
    A period that is neither empty nor filled says nothing.
    """
    if cycle < 2 or not is_empty.any():
        return np.zeros(is_empty.shape, dtype=bool)
    n_filled = np.cumsum(is_filled, axis=1, dtype=np.int32)
    # A shutdown of several weeks closes no weekday in particular.
    is_trading = n_filled > _one_cycle_earlier(n_filled, cycle)
    run_lengths = _run_lengths(is_empty & is_trading, is_filled, cycle)

    was_filled = _one_cycle_earlier(is_filled, cycle)
    n_lapses = np.cumsum(was_filled & is_empty, axis=1, dtype=np.int32)
    n_tries = np.cumsum(was_filled & (is_empty | is_filled), axis=1, dtype=np.int32)
    lapse_rate = (n_lapses + 1) / (n_tries + 2)
    return (run_lengths >= FEWEST_CYCLES) & (lapse_rate**run_lengths < SIGNIFICANCE)


def latest_same_phase(offsets: np.ndarray, cycle: int) -> np.ndarray:
    """Return, for each offset from an origin, the latest offset up to 0 with the same place in the cycle."""
    return -(-offsets % cycle)


def _one_cycle_earlier(values: np.ndarray, cycle: int) -> np.ndarray:
    return np.pad(values, ((0, 0), (cycle, 0)))[:, :-cycle]


def _run_lengths(is_counted: np.ndarray, is_reset: np.ndarray, cycle: int) -> np.ndarray:
    """Return, for each period, the number of counted periods since the last reset.

    Only periods at the same place in the cycle, such as Mondays, count or reset. Both arguments are masks.
    All arrays have shape (n_series, n_periods).
    """
    n_series, n_periods = is_counted.shape
    padding = (0, 0), (0, -n_periods % cycle)
    totals = np.cumsum(np.pad(is_counted, padding).reshape(n_series, -1, cycle), axis=1, dtype=np.int32)
    at_reset = np.maximum.accumulate(totals * np.pad(is_reset, padding).reshape(totals.shape), axis=1)
    return (totals - at_reset).reshape(n_series, -1)[:, :n_periods]
