"""Judges from the data whether a feature leaks the target, where the query's text cannot show that.

A join by `a.other_id = b.id` reads the same whether the other row is earlier, later or the row itself.
"""

from typing import NamedTuple

import numpy as np

from foldwise.reading.sql.changed_targets import Reruns, Trial

MOST_TIMES_TRIED = 16
MOST_ROWS_TRIED = 8
SIFTING_ROUNDS = 3
# Fewer rows than this may be slips in the data, such as a wrong date or a founder who is their own parent.
FEWEST_LEAKING = 4
LEAST_SHARE = 0.05


class Dependence(NamedTuple):
    """How a feature depends on the target, as a clause to follow its name."""

    clause: str
    is_leak: bool  # Otherwise it only may be one.


def dependence(reruns: Reruns, feature: str, trial: Trial) -> Dependence | None:
    """Return how the feature depends on targets that may not be known yet, or None if it does not."""
    dependent = reruns.moved(reruns.everything)[feature]
    # A value such as now() moves by itself.
    if not dependent.any() or reruns.moved(~reruns.everything)[feature].any():
        return None
    if trial.time and not np.isnan(reruns.table_times).all():
        return _along_time(reruns, feature, trial, dependent)
    return _among_rows(reruns, feature, trial.target)


def _along_time(reruns: Reruns, feature: str, trial: Trial, dependent: np.ndarray) -> Dependence | None:
    """Change the targets from each of several times on, and look for rows up to that time that move.

    `dependent` is a mask of the training rows in which the feature depends on any target.
    """
    is_ordered = feature in trial.ordered
    times = reruns.times[dependent & ~np.isnan(reruns.times)]
    shares = np.linspace(0, 1, MOST_TIMES_TRIED)
    cuts = np.unique(np.quantile(times, shares, method="lower")) if len(times) else times
    leaking = np.zeros_like(dependent)
    for cut in cuts:
        is_unknown = reruns.table_times > cut if is_ordered else reruns.table_times >= cut
        leaking |= reruns.moved(is_unknown)[feature] & (reruns.times <= cut)
    if not leaking.any():
        return None
    later_targets = f"the {trial.target} of {'a later' if is_ordered else 'the same or a later'} {trial.time}"
    # A row that looks only a little ahead is found only by a cut at its own time.
    share = max(leaking[dependent].mean(), leaking[dependent & np.isin(reruns.times, cuts)].mean())
    if leaking.sum() >= FEWEST_LEAKING and share >= LEAST_SHARE:
        return Dependence(f"changes when only {later_targets} is changed", is_leak=True)
    return Dependence(f"changes, in a few rows, when only {later_targets} is changed", is_leak=False)


def _among_rows(reruns: Reruns, feature: str, target: str) -> Dependence | None:
    """Judge a feature of rows that have no time.

    Rows that read each other's targets leak, in whichever order they came. A chain of training rows is sound
    if it runs backwards in time, as lag() does, and only a time can tell. Other rows' targets are known.
    """
    origins = reruns.origins
    is_one_way = bool(reruns.moved(reruns.mask(origins))[feature].any())
    n_own = 0
    n_mutual = 0
    for table_row in _rows_to_try(reruns, feature):
        moved = reruns.moved(reruns.mask(table_row))
        if (moved[target] & moved[feature]).any():
            n_own += 1
        elif moved[target].any() and moved[feature].any():
            is_one_way = True
            moved_back = reruns.moved(reruns.mask(origins[moved[feature]]))
            n_mutual += (moved[target] & moved_back[feature]).any()
    if n_own + n_mutual >= FEWEST_LEAKING:
        whose = "its own row" if n_own >= n_mutual else f"rows that read this row's {target} in turn"
        return Dependence(f"changes with the {target} of {whose}", is_leak=True)
    if not (is_one_way or n_own):
        return None
    clause = (
        f"changes with the {target} of other training rows. Set `time` to test that those rows are earlier"
    )
    return Dependence(clause, is_leak=False)


def _rows_to_try(reruns: Reruns, feature: str) -> np.ndarray:
    """Return the positions of the table rows that are the likeliest to read their own or each other's target.

    They are sifted: of a random quarter, a row stays if it moves when the targets of all that stay are
    changed. Pairs and groups last through the rounds, and chains wear away from their ends.
    """
    random = np.random.default_rng(0)
    origins = reruns.origins
    if (origins < 0).mean() > 1 / 2:  # Each target sums up several table rows.
        return random.permutation(reruns.n_table_rows)[: 2 * MOST_ROWS_TRIED]
    dependent = reruns.moved(reruns.mask(origins))[feature] & (origins >= 0)
    staying = dependent & (random.random(len(origins)) < 1 / 4)
    rounds = dependent.astype(int)
    for _ in range(SIFTING_ROUNDS):
        staying = staying & reruns.moved(reruns.mask(origins[staying]))[feature]
        rounds += staying
    ranked = np.lexsort((random.random(len(origins)), -rounds))
    return origins[ranked[dependent[ranked]]][:MOST_ROWS_TRIED]
