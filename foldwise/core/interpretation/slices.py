"""The held-out score of some of the rows, and what happened there against what was expected."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, stdtr, stdtrit

from foldwise.core.evidence.losses import JACKKNIFE_PARTS, jackknife, metrics_of, std_error
from foldwise.core.interpretation.bands import bands
from foldwise.core.interpretation.held_out import HeldOut
from foldwise.core.interpretation.recall import ClassRows, Recall, wilson
from foldwise.core.tasks.metric_names import LOSSES

FEWEST_ROWS_FOR_AN_INTERVAL = 10
LARGE_SHARE = 0.02  # A part is large if it holds this share of the rows.


@dataclass(frozen=True)
class Slice:
    """The held-out score of some rows, and their actual and expected means.

    Intervals are of 95%. Means are weighted, and per unit of exposure where there is one.
    """

    level: str
    rows: int
    share: float
    metrics: dict[str, float]
    score: float  # The judged metric.
    score_low: float
    score_high: float
    actual: float
    expected: float
    # Where `expected` lies outside these, the model is off in this slice.
    actual_low: float
    actual_high: float
    off_p_value: float  # The p-value of the gap between actual and expected, for this slice alone.
    recall: Recall | None  # Of the positive class, for two classes.

    @property
    def ratio(self) -> float:
        return self.actual / self.expected if self.expected else np.nan

    @property
    def is_off(self) -> bool:
        return self.expected < self.actual_low or self.expected > self.actual_high


def by_column(held_out: HeldOut, name: str) -> list[Slice]:
    """Return a Slice for each level or band of the column."""
    parts = bands(name, held_out.column(name))
    return [
        measure(held_out, np.flatnonzero(parts.codes == k), label) for k, label in enumerate(parts.labels)
    ]


def extremes(held_out: HeldOut, name: str) -> dict[str, float]:
    """Return the mean target of the column's highest large part and then of its lowest, keyed by their rules.

    The result is empty unless there are two large parts.
    """
    parts = bands(name, held_out.column(name))
    totals, sizes = (
        np.bincount(parts.codes, held_out.weight * each) for each in (held_out.actual, held_out.exposure)
    )
    large = np.flatnonzero(sizes >= LARGE_SHARE * sizes.sum())
    order = large[np.argsort(-totals[large] / sizes[large], kind="stable")].tolist()
    return {parts.rule(k, k): totals[k] / sizes[k] for k in (order[0], order[-1])} if len(order) > 1 else {}


@np.errstate(all="ignore")
def measure(held_out: HeldOut, rows: np.ndarray, level: str) -> Slice:
    """Return the Slice, labelled `level`, of the held-out rows at the positions `rows`."""
    evidence = held_out.evidence
    judged = held_out.evidence.metrics.judged
    targets = held_out.targets.take(rows)
    output = held_out.output[rows]
    cutoffs = held_out.cutoffs[rows]

    def metrics(which: np.ndarray) -> dict[str, float]:
        return metrics_of(evidence.model, targets.take(which), output[which], cutoffs[which])

    scores = metrics(np.arange(len(rows)))
    weight = held_out.weight[rows]
    size = weight @ held_out.exposure[rows]
    actual, expected = (float(weight @ each[rows] / size) for each in (held_out.actual, held_out.expected))
    clusters = None if held_out.clusters is None else held_out.clusters[rows]
    units = len(rows) if clusters is None else len(np.unique(clusters))
    score_ends = actual_ends = (np.nan, np.nan)
    p_value = np.nan
    if len(rows) >= FEWEST_ROWS_FOR_AN_INTERVAL and units > 1:
        error = jackknife(lambda which: metrics(which)[judged], len(rows), clusters)
        reach = error * stdtrit(min(units, JACKKNIFE_PARTS) - 1, 0.975)
        least = -np.inf if judged in ("r2", "d2", "d2_pinball") else 0
        low, high = np.clip(
            scores[judged] + np.array([-reach, reach]), least, np.inf if judged in LOSSES else 1
        )
        score_ends = float(low), float(high)
        errors = weight * (held_out.actual[rows] - held_out.expected[rows])
        noise = np.float64(std_error(errors, clusters)) * len(rows) / size
        reach = stdtrit(units - 1, 0.975) * noise
        p_value = float(2 * stdtr(units - 1, -abs(actual - expected) / noise))
        actual_ends = float(actual - reach), float(actual + reach)
        if evidence.task.has_classes and clusters is None:
            kish_size = size**2 / (weight @ weight)
            actual_ends = wilson(actual, kish_size)
            p_value = _binomial_p_value(actual, expected, kish_size)
    share = len(rows) / held_out.count
    recall = None
    if len(evidence.model.features.classes) == 2:
        positives = ClassRows.of(held_out, 1)
        recall = positives.recall(np.isin(positives.places, rows))
    return Slice(
        level,
        len(rows),
        share,
        scores,
        scores[judged],
        *score_ends,
        actual,
        expected,
        *actual_ends,
        p_value,
        recall,
    )


def _binomial_p_value(actual: float, expected: float, rows: float) -> float:
    """Return twice the smaller tail of the binomial distribution, which the beta extends to weighted rows."""
    hits = actual * rows
    at_least = betainc(hits, rows - hits + 1, expected) if actual > 0 else 1.0
    at_most = betainc(rows - hits, hits + 1, 1 - expected) if actual < 1 else 1.0
    return float(min(2 * at_least, 2 * at_most, 1))
