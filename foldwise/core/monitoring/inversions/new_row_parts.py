"""Finds the runs and levels whose labels the champion finds likeliest with two classes swapped."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from foldwise.core.data.features import codes_among, factorize
from foldwise.core.monitoring.inversions.parts import best_run, level_clause, run_clause, steps_along
from foldwise.core.monitoring.reference import log_probabilities
from foldwise.core.monitoring.versions.new_rows import (
    FEWEST_NEW_ROWS,
    SIGNIFICANCE,
    ChampionScorer,
    ScoredRows,
)
from foldwise.core.wording import counted

MOST_CLASSES = 6  # Only the commonest are searched, since each pair of them is.
MOST_PARTS = 5
# A run whose order predicts its labels with a ROC AUC this far from 0.5 comes from a table sorted by them.
SORTED_BY_LABEL = 0.25
OLD_RUN_STANDARD_ERRORS = 4


@dataclass(frozen=True)
class Part:
    """Some rows of the candidate's sample, whose labels are likelier with two classes swapped."""

    rows: pd.DataFrame
    where: str  # Words that follow "in".
    log_ratio: float  # The logarithm of the labels' likelihood ratio, swapped against as given.
    n_tried: int  # Among how many parts, in effect, it was the likeliest.


@dataclass(frozen=True)
class _Swap:
    """Some scored rows, and what exchanging two classes' labels would do to each."""

    scored: ScoredRows
    classes: tuple[int, int]
    log_ratios: np.ndarray  # Each row's log-likelihood when swapped, less that as given: shape (n_rows,).

    @classmethod
    def of(cls, scored: ScoredRows, probabilities: np.ndarray, first: int, second: int) -> "_Swap":
        logs = log_probabilities(probabilities[:, [first, second]])
        direction = (scored.targets.y == first).astype(float) - (scored.targets.y == second)
        return cls(scored, (first, second), direction * (logs[:, 1] - logs[:, 0]))

    def separation(self, scores: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
        """Return the ROC AUC and z statistic of the scores for the first class, in the masked rows."""
        return auc_and_z(scores[rows], self.scored.targets.y[rows], *self.classes)

    def likeliest_run(self, time: str | None) -> np.ndarray:
        """Return a mask of the rows in the run of times, or else of rows, that gains most from the swap."""
        steps = steps_along(self.scored.frame, time)
        is_in_run = best_run(steps, self.log_ratios)
        # Sorted by the label and then by a feature, one class's highest rows adjoin the other's lowest.
        auc, _ = self.separation(steps, is_in_run)
        is_sorted_by_label = abs(auc - 0.5) > SORTED_BY_LABEL
        return is_in_run & (not is_sorted_by_label)


def suspect_parts(champion: ChampionScorer, rows: pd.DataFrame) -> list[Part]:
    """Return the few parts of these rows that look most inverted, the likeliest first.

    A part is left out if the champion's own held-out rows had the like, since that is the model's blind spot.
    """
    new = champion.score(rows)
    if new is None:
        return []
    reference = champion.reference
    old_sample = champion.old.sample
    old = ScoredRows(old_sample.frame[old_sample.scored], reference.targets, reference.output)
    new_probabilities = reference.calibrated(new.output)
    old_probabilities = reference.calibrated(old.output)

    experiment = champion.new.experiment
    names = [name for name in champion.new.data.roles if name in rows and name != experiment.target]
    times = [name for name in names if rows[name].dtype.kind == "M" or name == experiment.time]
    categories = [name for name in names if name not in times and _has_levels(rows[name])]
    commonest = np.argsort(-np.bincount(reference.targets.y), kind="stable")[:MOST_CLASSES]
    pairs = list(combinations(commonest.tolist(), 2))
    n_searches = len(pairs) * (1 + len(times) + len(categories))

    parts: list[Part] = []
    for pair in pairs:
        now = _Swap.of(new, new_probabilities, *pair)
        before = _Swap.of(old, old_probabilities, *pair)
        for name in categories:
            parts += _likeliest_level(now, before, name, n_searches)
        for time in (*times, None):
            parts += _likeliest_run(now, before, time, n_searches)
    # If the champion is right, a likelihood ratio exceeds any limit with a chance of at most 1 in that limit.
    parts = [part for part in parts if part.log_ratio > np.log(part.n_tried / SIGNIFICANCE)]
    return sorted(parts, key=lambda part: np.log(part.n_tried) - part.log_ratio)[:MOST_PARTS]


def auc_and_z(scores: np.ndarray, y: np.ndarray, positive: int, negative: int) -> tuple[float, float]:
    """Return the ROC AUC between two labels, and its distance from 0.5 in Mann-Whitney's standard errors."""
    in_pair = np.isin(y, (positive, negative))
    is_positive = y[in_pair] == positive
    n_positive = int(is_positive.sum())
    n_negative = int((~is_positive).sum())
    if not (n_positive and n_negative):
        return 0.5, 0.0
    ranks = pd.Series(scores[in_pair]).rank().to_numpy()
    auc = (ranks[is_positive].mean() - (n_positive + 1) / 2) / n_negative
    standard_error = np.sqrt((n_positive + n_negative + 1) / (12 * n_positive * n_negative))
    return float(auc), float((auc - 0.5) / standard_error)


def _has_levels(column: pd.Series) -> bool:
    """Return whether the column has several levels, with on average enough rows in each to judge by."""
    return 1 < column.nunique(dropna=False) <= len(column) / FEWEST_NEW_ROWS


def _likeliest_level(now: _Swap, before: _Swap, name: str, n_searches: int) -> Iterator[Part]:
    """Yield the rows of the column's level that gains most from the swap, unless it gained before too."""
    codes, levels = factorize(now.scored.frame[name])
    totals = np.bincount(codes, now.log_ratios)
    if name in before.scored.frame:
        old_codes = codes_among(before.scored.frame[name], pd.Index(levels))
        old_totals = np.bincount(old_codes + 1, before.log_ratios, len(totals) + 1)[1:]
        totals[old_totals > 0] = 0
    best = totals.argmax()
    rows = now.scored.frame[codes == best]
    where = f"{counted(len(rows), 'row')} {level_clause(name, levels[best])}"
    yield Part(rows, where, totals[best], n_searches * len(levels))


def _likeliest_run(now: _Swap, before: _Swap, time: str | None, n_searches: int) -> Iterator[Part]:
    """Yield the run of times, or else of rows, that gains most from the swap, unless the old rows had one."""
    is_in_run = now.likeliest_run(time)
    if not is_in_run.any():
        return
    old_scores = before.scored.output[:, before.classes[0]]
    _, old_z = before.separation(old_scores, before.likeliest_run(time))
    if old_z < -OLD_RUN_STANDARD_ERRORS:
        return

    rows = now.scored.frame[is_in_run]
    if time:
        ends = rows[time].agg(["min", "max"])
        where = f"{counted(len(rows), 'row')} {run_clause(time, ends)}"
    else:
        where = f"rows {rows.index.min() + 1:,} to {rows.index.max() + 1:,}"
    # There are far more runs than steps, but those that overlap are nearly the same test.
    n_steps = steps_along(now.scored.frame, time).max() + 1
    yield Part(rows, where, now.log_ratios[is_in_run].sum(), n_searches * n_steps)
