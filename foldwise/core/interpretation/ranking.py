"""How well the predictions put the held-out rows in order, and what each cutoff would flag and cost."""

from dataclasses import dataclass

import numpy as np

from foldwise.core.experiment import Costs
from foldwise.core.interpretation.held_out import HeldOut
from foldwise.core.tasks.classification import cheapest_cutoff, counts_by_cutoff

N_DECILES = 10
CUTOFFS = np.arange(1, 10) / 10
# A rare class never reaches most of CUTOFFS, so the cutoffs that flag these shares of the rows are added.
FLAGGED = (0.01, 0.05, 0.1, 0.2, 0.5)


@dataclass(frozen=True)
class Decile:
    """One decile of the rows by prediction, counted from the highest.

    Rows that tie across a boundary are shared between the deciles.
    """

    tenth: int
    rows: float
    expected: float
    actual: float
    lift: float  # `actual` over that of all rows.
    gain: float  # The share of the target's total that lies in this tenth and those before.


@dataclass(frozen=True)
class Cutoff:
    """What one probability cutoff would flag, catch and cost on the held-out rows."""

    cutoff: float
    flagged: float
    precision: float
    recall: float
    false_positive_rate: float
    cost: float | None  # Per row.


@dataclass(frozen=True)
class Ranking:
    """How well the predictions order the rows: by decile, as a Gini coefficient, and by cutoff."""

    deciles: tuple[Decile, ...]
    gini: float  # As a share of that of a perfect order: for two classes, 2 ROC AUC - 1.
    ks: float | None = None
    cutoffs: tuple[Cutoff, ...] = ()
    least_cost: Cutoff | None = None  # In hindsight, so its cost is a little too low.


def measure(held_out: HeldOut) -> Ranking | None:
    """Return the ranking for two classes or for a target that varies and is never negative, or else None."""
    actual = held_out.actual
    classes = held_out.evidence.model.features.classes
    if len(classes) > 2 or actual.min() < 0 or actual.min() == actual.max():
        return None
    sizes = held_out.weight * held_out.exposure
    totals = held_out.weight * actual
    rates = held_out.expected / held_out.exposure
    if held_out.targets.offset is not None:  # Like rows must tie, whatever dividing left in the last digits.
        rates = rates.astype(np.float32)
    along, gained, expected, rows = _cumulative_totals(
        rates, sizes, totals, held_out.weight * held_out.expected, 1.0
    )
    edges = np.linspace(0, along[-1], N_DECILES + 1)
    counts, means, stated = (np.diff(np.interp(edges, along, each)) for each in (rows, gained, expected))
    lifts = N_DECILES * means / gained[-1]
    unit = N_DECILES / along[-1]
    columns = np.array([counts, stated * unit, means * unit, lifts, np.cumsum(means) / gained[-1]])
    deciles = tuple(Decile(k, *each) for k, each in enumerate(columns.T.tolist(), 1))
    perfect = _area_above_chance(*_cumulative_totals(actual / held_out.exposure, sizes, totals))
    gini = _area_above_chance(along, gained) / perfect if perfect > 0 else np.nan
    return _of_two_classes(held_out, deciles, gini) if classes else Ranking(deciles, gini)


def _cumulative_totals(scores: np.ndarray, *values: np.ndarray | float) -> list[np.ndarray]:
    """Return the cumulative sum of each of `values` over the distinct scores, from the highest.

    Each starts at 0, and so has shape (n_distinct_scores + 1,).
    """
    steps = np.unique(-scores, return_inverse=True)[1]
    return [np.r_[0, np.cumsum(np.bincount(steps, np.broadcast_to(each, steps.shape)))] for each in values]


def _area_above_chance(along: np.ndarray, gained: np.ndarray) -> float:
    """Return the area between the cumulative gains curve and the diagonal."""
    heights = gained / gained[-1]
    return float(np.diff(along / along[-1]) @ (heights[1:] + heights[:-1]) / 2 - 0.5)


def _of_two_classes(held_out: HeldOut, deciles: tuple[Decile, ...], gini: float) -> Ranking:
    """Return the ranking with a classifier's Kolmogorov-Smirnov statistic and its table of cutoffs."""
    model = held_out.evidence.model
    scores, hits, alarms = curve = counts_by_cutoff(held_out.targets.y, held_out.expected, held_out.weight)
    costs = model.experiment.costs
    flagged = (hits + alarms) / (hits[-1] + alarms[-1])
    by_share = [float(f"{scores[np.searchsorted(flagged, share)]:.2g}") for share in FLAGGED]
    usual = [each for each in CUTOFFS.tolist() if scores[-1] < each <= scores[0]]
    more = [each for each in by_share if 0 < each < CUTOFFS[0] or CUTOFFS[-1] < each < 1 or len(usual) < 3]
    cheapest = [cheapest_cutoff(*curve, costs)] if costs else []
    if cheapest and ((scores >= cheapest[0]) == (scores >= model.cutoff)).all():
        cheapest = [model.cutoff]
    table = {
        each: _figures_at_cutoff(each, *curve, costs)
        for each in sorted({*usual, *more, model.cutoff, *cheapest})
    }
    ks = float(np.abs(hits / hits[-1] - alarms / alarms[-1]).max())
    return Ranking(deciles, gini, ks, tuple(table.values()), table[cheapest[0]] if cheapest else None)


def _figures_at_cutoff(
    cutoff: float, scores: np.ndarray, hits: np.ndarray, alarms: np.ndarray, costs: Costs | None
) -> Cutoff:
    """Return the figures at one cutoff.

    `scores` descend, and `hits` and `alarms` are the cumulative weights of true and false positives.
    """
    reached = np.count_nonzero(scores >= cutoff)
    total = float(hits[-1] + alarms[-1])
    true_positives, false_positives = (
        float(each[reached - 1]) if reached else 0.0 for each in (hits, alarms)
    )
    return Cutoff(
        cutoff,
        flagged=(true_positives + false_positives) / total,
        precision=true_positives / (true_positives + false_positives) if reached else np.nan,
        recall=true_positives / float(hits[-1]),
        false_positive_rate=false_positives / float(alarms[-1]),
        cost=float(costs.of(false_positives, hits[-1] - true_positives)) / total if costs else None,
    )
