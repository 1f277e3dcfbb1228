"""Finds labels that come inverted in rows that the champion never saw, or in one part of the table.

A real change can reverse an effect, or move the rate of a class. Inverted labels reverse every effect and
exchange the rates too, so that the champion is as accurate as ever once they are swapped back.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.special import ndtr, ndtri, softmax

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.families.categorical import brier_scores
from foldwise.core.monitoring.inversions.new_row_parts import auc_and_z, suspect_parts
from foldwise.core.monitoring.reference import log_probabilities
from foldwise.core.monitoring.versions.matching import MatchedRows
from foldwise.core.monitoring.versions.new_rows import FEWEST_NEW_ROWS, ChampionScorer, ScoredRows
from foldwise.core.wording import counted, listing

STANDARD_ERRORS = 2.5


@dataclass(frozen=True)
class _Inversion:
    """The signs that some rows' labels are inverted. Both figures are in standard errors."""

    clause: str
    below_chance: float  # How far the champion's ROC AUC is under 0.5.
    lead: float  # How much better swapped labels explain the rows than the best reversal of one effect.

    def change(self, target: str, where: str, *, is_certain: bool) -> Change:
        """Return the Change, which names the other possible cause unless the inversion is certain."""
        doubt = "" if is_certain else ", or its causes have really reversed"
        return Change(target, f"{target} is inverted in {where}{doubt} ({self.clause})", broken=is_certain)


def inverted_labels(
    champion: ChampionScorer, groups: Sequence[pd.DataFrame], matched: MatchedRows
) -> Change | None:
    """Return a Change if labels look inverted in new rows or in a part. A certain one is preferred."""
    in_whole = _inverted_in_new_rows(champion, groups)
    if in_whole and in_whole.broken:
        return in_whole
    in_part = _inverted_in_a_part(champion, groups, matched)
    if in_part and in_part.broken:
        return in_part
    return in_whole or in_part


def _inverted_in_new_rows(champion: ChampionScorer, groups: Sequence[pd.DataFrame]) -> Change | None:
    """Return a Change if the classes have exchanged their labels in one of these groups of new rows."""
    target = str(champion.old.model.features.target)
    doubtful = None
    for rows in groups:
        inversion = _inversion_in(champion, rows)
        if inversion is None:
            continue
        where = counted(len(rows), "new row")
        if inversion.lead > 0:
            return inversion.change(target, where, is_certain=True)
        doubtful = doubtful or inversion.change(target, where, is_certain=False)
    return doubtful


def _inverted_in_a_part(
    champion: ChampionScorer, groups: Sequence[pd.DataFrame], matched: MatchedRows
) -> Change | None:
    """Return a Change if the labels are inverted in one run or one level of the new or the relabelled rows.

    It is a sign of a broken export only if neither chance nor one reversed effect could explain it.
    """
    target = str(champion.old.model.features.target)
    before, now = matched.values(target)
    unchanged = now.index[before.astype("str") == now.astype("str")]
    searched = list(groups)
    if len(now) - len(unchanged) >= FEWEST_NEW_ROWS:
        searched.append(champion.new.sample.frame.loc[now.index])

    doubtful = None
    for whole, part in ((rows, part) for rows in searched for part in suspect_parts(champion, rows)):
        is_mostly_unchanged = part.rows.index.isin(unchanged).mean() > 0.5
        inversion = None if is_mostly_unchanged else _inversion_in(champion, part.rows, whole)
        if inversion is None:
            continue
        # The part was the likeliest of many, so its test needs Bonferroni's correction.
        least = -ndtri(ndtr(-STANDARD_ERRORS) / part.n_tried)
        if inversion.below_chance > least and inversion.lead > STANDARD_ERRORS:
            return inversion.change(target, part.where, is_certain=True)
        doubtful = doubtful or inversion.change(target, part.where, is_certain=False)
    return doubtful


def _inversion_in(
    champion: ChampionScorer, rows: pd.DataFrame, whole: pd.DataFrame | None = None
) -> _Inversion | None:
    """Return the signs of an inversion, if the champion is worse than chance until labels are swapped.

    `whole` holds the rows of which these are a part, if they are one.
    """
    scored = champion.score(rows)
    if scored is None:
        return None
    y = scored.targets.y
    true_class = _likeliest_classes(y, champion.reference.calibrated(scored.output))
    moved = np.flatnonzero(true_class != np.arange(len(true_class))).tolist()
    # Rows that carry another class's label look more like that class than the rows with its own label.
    tests = [auc_and_z(scored.output[:, true_class[label]], y, true_class[label], label) for label in moved]
    auc, z = min(tests, key=lambda test: test[1], default=(0.5, 0.0))
    z /= np.sqrt(champion.design_effect(rows))
    restored = replace(scored, targets=scored.targets._replace(y=true_class[y]))
    if z >= -STANDARD_ERRORS or not champion.is_as_accurate_as_before(restored):
        return None

    swapped = listing([repr(champion.old.model.features.classes[label]) for label in moved], 3)
    clause = (
        f"the champion's ROC AUC on them is {auc:.2f}, and it is as accurate as before once {swapped} are "
        "swapped back"
    )
    losses = brier_scores(restored.targets.y, restored.output)
    rivals = chain(
        _losses_if_an_effect_reversed(champion, rows, whole), _losses_if_levels_reversed(champion, scored)
    )
    lead = min((champion.gain(rows, rival, losses) for rival in rivals), default=np.inf)
    return _Inversion(clause, below_chance=-z, lead=lead)


def _losses_if_an_effect_reversed(
    champion: ChampionScorer, rows: pd.DataFrame, whole: pd.DataFrame | None
) -> Iterator[np.ndarray]:
    """Yield the rows' Brier scores under the champion, with each numeric feature's effect reversed in turn.

    Where one feature dominates and the classes are equally common, that looks much like inverted labels.
    """
    for name in champion.old.model.features.numbers:
        if rows[name].dtype.kind != "f":
            continue
        centres = [rows[name].mean()]
        if whole is not None:  # An effect that reversed in all rows turns about their mean, not the part's.
            centres.append((whole[name].mean() + champion.old.sample.frame[name].mean()) / 2)
        for centre in centres:
            scored = champion.score(rows.assign(**{name: 2 * centre - rows[name]}))
            if scored:
                yield brier_scores(scored.targets.y, scored.output)


def _losses_if_levels_reversed(champion: ChampionScorer, scored: ScoredRows) -> Iterator[np.ndarray]:
    """Yield the rows' Brier scores under the champion, with each category's effect reversed in turn.

    Levels have no order to mirror, so it is their effects on the log-odds that are turned about their mean.
    """
    rows = scored.frame
    logs = log_probabilities(scored.output)
    for name in champion.old.model.features.levels:
        at_one_level = champion.score(rows.assign(**{name: rows[name].array.take([0] * len(rows))}))
        if at_one_level:
            effects = logs - log_probabilities(at_one_level.output)
            reversed_logs = logs - 2 * (effects - effects.mean(axis=0))
            yield brier_scores(scored.targets.y, softmax(reversed_logs, axis=1))


def _likeliest_classes(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the class that each label most likely stands for, with no class taken twice.

    `probabilities` has shape (n_rows, n_classes), and the result has shape (n_classes,).
    """
    has_label = y[:, None] == np.arange(probabilities.shape[1])
    log_likelihoods = has_label.T @ log_probabilities(probabilities)
    return linear_sum_assignment(log_likelihoods, maximize=True)[1]
