"""Finds labels that come inverted in rows that the champion never saw.

A real change can reverse an effect, or move the rate of a class. Inverted labels reverse every effect and
exchange the rates too, so that the champion is as accurate as ever once they are swapped back.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.families.categorical import brier_scores
from foldwise.core.monitoring.new_rows import ChampionScorer
from foldwise.core.monitoring.reference import LEAST_PROBABILITY
from foldwise.core.wording import counted, listing

STANDARD_ERRORS = 2.5


def inverted_in_new_rows(champion: ChampionScorer, groups: Sequence[pd.DataFrame]) -> Change | None:
    """Return a Change if the classes have exchanged their labels in one of these groups of new rows."""
    features = champion.old.model.features
    if not (features.classes and champion.new.task.has_classes and champion.is_applicable):
        return None
    for rows in groups:
        scored = champion.score(rows)
        if scored is None:
            continue
        targets, output = scored
        true_class = _likeliest_classes(targets.y, champion.reference.calibrated(output))
        moved = np.flatnonzero(true_class != np.arange(len(true_class))).tolist()
        # Rows that carry another class's label look more like that class than the rows with its own label.
        aucs = [
            _auc_below_chance(output[:, true_class[label]], targets.y, true_class[label], int(label))
            for label in moved
        ]
        below_chance = [auc for auc in aucs if auc is not None]
        restored = targets._replace(y=true_class[targets.y])
        if not (below_chance and champion.is_as_accurate_as_before(restored, output)):
            continue
        if brier_scores(restored.y, output).mean() < _loss_if_an_effect_reversed(champion, rows):
            swapped = listing([repr(features.classes[label]) for label in moved], 3)
            text = (
                f"{features.target} is inverted in {counted(len(targets.y), 'new row')} (the champion's ROC "
                f"AUC on them is {min(below_chance):.2f}, and it is as accurate as before once {swapped} are "
                "swapped back)"
            )
            return Change(features.target, text, broken=True)
    return None


def _loss_if_an_effect_reversed(champion: ChampionScorer, rows: pd.DataFrame) -> float:
    """Return the champion's lowest Brier score on the rows, when one numeric feature's effect is reversed.

    Where one feature dominates and the classes are equally common, that looks much like inverted labels.
    """
    losses = [np.inf]
    for name in champion.old.model.features.numbers:
        if rows[name].dtype.kind != "f":
            continue
        scored = champion.score(rows.assign(**{name: 2 * rows[name].mean() - rows[name]}))
        if scored:
            targets, output = scored
            losses.append(brier_scores(targets.y, output).mean())
    return min(losses)


def _likeliest_classes(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the class that each label most likely stands for, with no class taken twice.

    `probabilities` has shape (n_rows, n_classes), and the result has shape (n_classes,).
    """
    has_label = y[:, None] == np.arange(probabilities.shape[1])
    log_likelihoods = has_label.T @ np.log(np.maximum(probabilities, LEAST_PROBABILITY))
    return linear_sum_assignment(log_likelihoods, maximize=True)[1]


def _auc_below_chance(scores: np.ndarray, y: np.ndarray, positive: int, negative: int) -> float | None:
    """Return the ROC AUC between two labels if a Mann-Whitney test puts it under 0.5, and otherwise None."""
    in_pair = np.isin(y, (positive, negative))
    is_positive = y[in_pair] == positive
    n_positive = is_positive.sum()
    n_negative = (~is_positive).sum()
    if not (n_positive and n_negative):
        return None
    ranks = pd.Series(scores[in_pair]).rank().to_numpy()
    auc = (ranks[is_positive].mean() - (n_positive + 1) / 2) / n_negative
    standard_error = np.sqrt((n_positive + n_negative + 1) / (12 * n_positive * n_negative))
    return float(auc) if auc < 0.5 - STANDARD_ERRORS * standard_error else None
