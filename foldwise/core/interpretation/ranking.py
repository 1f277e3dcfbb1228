"""How well the predictions put the held-out rows in order, and what each cutoff would flag and cost."""

from dataclasses import dataclass

import numpy as np

from foldwise.core.experiment import Costs
from foldwise.core.interpretation.held_out import HeldOut
from foldwise.core.tasks.classification import cheapest_cutoff, ranked

TENTHS = 10
CUTOFFS = np.arange(1, 10) / 10
# A rare class never reaches most of those, so the cutoffs that flag these shares of the rows stand too.
FLAGGED = (0.01, 0.05, 0.1, 0.2, 0.5)


@dataclass(frozen=True)
class Tenth:
    """From the highest predictions. Rows that tie across a boundary are shared out."""

    tenth: int
    rows: float
    expected: float
    actual: float
    lift: float  # `actual` over that of all rows.
    gain: float  # The share of the target's total that lies in this tenth and those before.


@dataclass(frozen=True)
class Cutoff:
    cutoff: float
    flagged: float
    precision: float
    recall: float
    false_positive_rate: float
    cost: float | None  # Per row.


@dataclass(frozen=True)
class Ranking:
    tenths: tuple[Tenth, ...]
    gini: float  # As a share of that of a perfect order: for two classes, 2 ROC AUC - 1.
    ks: float | None = None
    cutoffs: tuple[Cutoff, ...] = ()
    least_cost: Cutoff | None = None  # In hindsight, so its cost is a little too low.


def measure(held_out: HeldOut) -> Ranking | None:
    """For two classes, or a target that is never negative."""
    actual = held_out.actual
    classes = held_out.evidence.model.features.classes
    if len(classes) > 2 or actual.min() < 0 or actual.min() == actual.max():
        return None
    sizes = held_out.weight * held_out.exposure
    totals = held_out.weight * actual
    rates = held_out.expected / held_out.exposure
    if held_out.targets.offset is not None:  # Like rows must tie, whatever dividing left in the last digits.
        rates = rates.astype(np.float32)
    along, gained, expected, rows = _running(rates, sizes, totals, held_out.weight * held_out.expected, 1.0)
    edges = np.linspace(0, along[-1], TENTHS + 1)
    counts, means, stated = (np.diff(np.interp(edges, along, each)) for each in (rows, gained, expected))
    lifts = TENTHS * means / gained[-1]
    unit = TENTHS / along[-1]
    columns = np.array([counts, stated * unit, means * unit, lifts, np.cumsum(means) / gained[-1]])
    tenths = tuple(Tenth(k, *each) for k, each in enumerate(columns.T.tolist(), 1))
    perfect = _above_chance(*_running(actual / held_out.exposure, sizes, totals))
    gini = _above_chance(along, gained) / perfect if perfect > 0 else np.nan
    return _of_two_classes(held_out, tenths, gini) if classes else Ranking(tenths, gini)


def _running(scores: np.ndarray, *values: np.ndarray | float) -> list[np.ndarray]:
    """The running total of each, from 0, at each distinct score from the highest."""
    steps = np.unique(-scores, return_inverse=True)[1]
    return [np.r_[0, np.cumsum(np.bincount(steps, np.broadcast_to(each, steps.shape)))] for each in values]


def _above_chance(along: np.ndarray, gained: np.ndarray) -> float:
    heights = gained / gained[-1]
    return float(np.diff(along / along[-1]) @ (heights[1:] + heights[:-1]) / 2 - 0.5)


def _of_two_classes(held_out: HeldOut, tenths: tuple[Tenth, ...], gini: float) -> Ranking:
    model = held_out.evidence.model
    scores, hits, alarms = curve = ranked(held_out.targets.y, held_out.expected, held_out.weight)
    costs = model.experiment.costs
    flagged = (hits + alarms) / (hits[-1] + alarms[-1])
    by_share = [float(f"{scores[np.searchsorted(flagged, share)]:.2g}") for share in FLAGGED]
    usual = [each for each in CUTOFFS.tolist() if scores[-1] < each <= scores[0]]
    more = [each for each in by_share if 0 < each < CUTOFFS[0] or CUTOFFS[-1] < each < 1 or len(usual) < 3]
    cheapest = [cheapest_cutoff(*curve, costs)] if costs else []
    if cheapest and ((scores >= cheapest[0]) == (scores >= model.cutoff)).all():
        cheapest = [model.cutoff]
    table = {each: _at(each, *curve, costs) for each in sorted({*usual, *more, model.cutoff, *cheapest})}
    ks = float(np.abs(hits / hits[-1] - alarms / alarms[-1]).max())
    return Ranking(tenths, gini, ks, tuple(table.values()), table[cheapest[0]] if cheapest else None)


def _at(
    cutoff: float, scores: np.ndarray, hits: np.ndarray, alarms: np.ndarray, costs: Costs | None
) -> Cutoff:
    reached = np.count_nonzero(scores >= cutoff)
    total = float(hits[-1] + alarms[-1])
    right, wrong = (float(each[reached - 1]) if reached else 0.0 for each in (hits, alarms))
    return Cutoff(
        cutoff,
        flagged=(right + wrong) / total,
        precision=right / (right + wrong) if reached else np.nan,
        recall=right / float(hits[-1]),
        false_positive_rate=wrong / float(alarms[-1]),
        cost=float(costs.of(wrong, hits[-1] - right)) / total if costs else None,
    )
