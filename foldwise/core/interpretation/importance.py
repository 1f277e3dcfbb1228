"""How much each column matters, with all of its terms taken as one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.explanation import Importance
from foldwise.core.evidence.losses import std_error
from foldwise.core.interpretation.feature_groups import FeatureGroup
from foldwise.core.interpretation.held_out import HeldOut
from foldwise.core.interpretation.swapping import has_closed_form, outputs, swapped
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import Tree

# A short table is shuffled several times, until this many rows have been scored.
ENOUGH_ROWS = 5_000
MOST_SHUFFLES = 20
FEWEST_ROWS = 500
# These limit rows times columns: for a model with a closed form, and for one that predicts anew for each.
CHEAP_CELLS = 2_000_000
COSTLY_CELLS = 60_000
ROUNDING = 1e-12  # As a share of the largest rise in any row's loss.


@np.errstate(over="ignore", invalid="ignore")
def by_permutation(held_out: HeldOut, groups: Sequence[FeatureGroup] = ()) -> list[Importance]:
    """Return the rise in the loss when each column is shuffled (Breiman, 2001), the largest first.

    Each fold's model scores its own held-out rows, where the folds can speak for the final model. They cannot
    if it is a tree, whose splits change from fold to fold, if they are of another kind, or if they rely on a
    column that it ignores. The final model then scores the same rows.
    """
    evidence = held_out.evidence
    model = evidence.model
    shuffle = _Shuffle.of(held_out)
    final = _loss_rises(model, evidence, shuffle.places, shuffle.donors)
    is_alike = all(fold.model.spec.name == model.spec.name for fold in evidence.folds)
    # What is left of a column that the model ignores is rounding.
    sizes = np.abs(final).max(axis=1)
    is_ignored = sizes <= ROUNDING * sizes.max()
    final[is_ignored] = 0
    if is_alike and not isinstance(model.predictor, Tree):
        rises = _rises_in_folds(evidence, shuffle, groups)
        ignored = set(compress(model.features.columns, is_ignored))
        if not any(each.is_clear and each.column in ignored for each in _ranked(rises, evidence, shuffle)):
            rises[is_ignored] = 0
            return _ranked(rises, evidence, shuffle)
    return [replace(each, is_held_out=False) for each in _ranked(final, evidence, shuffle)]


class _Shuffle(NamedTuple):
    """The rows that are permuted and the rows that give them values, as positions in the sample."""

    chosen: np.ndarray
    places: np.ndarray  # The chosen rows, once for each time that they are shuffled.
    donors: np.ndarray  # The row that each of those takes the column's value from.

    @classmethod
    def of(cls, held_out: HeldOut) -> "_Shuffle":
        evidence = held_out.evidence
        random = np.random.default_rng(evidence.experiment.seed)
        models = [evidence.model, *(fold.model for fold in evidence.folds)]
        cells = CHEAP_CELLS if all(map(has_closed_form, models)) else COSTLY_CELLS
        most = max(cells // len(evidence.model.features.columns), FEWEST_ROWS)
        shuffles = int(np.clip(min(most, ENOUGH_ROWS) // held_out.count, 1, MOST_SHUFFLES))
        chosen = random.permutation(held_out.places)[:most]
        # Donors come from any fold, since a fold may hold a single row.
        donors = np.concatenate([random.permutation(chosen) for _ in range(shuffles)])
        return cls(chosen, np.tile(chosen, shuffles), donors)


def _loss_rises(model: Model, evidence: Evidence, places: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """Return the rise in each row's loss for each of this model's columns, with shape (n_columns, n_rows)."""
    losses = evidence.model.family.losses
    sampled_rows = evidence.rows_for(model)
    rises = np.zeros((len(model.features.columns), len(places)))
    for start in range(0, len(places), model.rows_per_step):
        part = slice(start, start + model.rows_per_step)
        rows = sampled_rows[places[part]]
        before = losses(rows.y, rows.shifted(outputs(model, rows)))
        for j, output in enumerate(swapped(model, rows, sampled_rows[donors[part]])):
            rises[j, part] = losses(rows.y, rows.shifted(output)) - before
    return np.nan_to_num(rises, posinf=0, neginf=0)


def _rises_in_folds(evidence: Evidence, shuffle: _Shuffle, groups: Sequence[FeatureGroup]) -> np.ndarray:
    """Return the rises in loss for the final model's columns, each row scored by the fold that held it out.

    The shape is (n_columns, n_rows). A fold may have kept another feature of one of the `groups`. That counts
    for the one that the final model kept.
    """
    names = evidence.model.features.columns
    credited = {name: j for j, name in enumerate(names)}
    credited |= {name: credited[group.kept] for group in groups if group.kept for name in group.others}
    rises = np.zeros((len(names), len(shuffle.places)))
    for fold in evidence.folds:
        own = np.flatnonzero(evidence.sample.fold[shuffle.places] == fold.k)
        found = _loss_rises(fold.model, evidence, shuffle.places[own], shuffle.donors[own])
        for name, of_column in zip(fold.model.features.columns, found, strict=True):
            if name in credited:
                rises[credited[name], own] += of_column
    return rises


def _ranked(rises: np.ndarray, evidence: Evidence, shuffle: _Shuffle) -> list[Importance]:
    """Return each column's weighted mean rise, with its standard error, the largest first."""
    model = evidence.model
    by_row = rises.reshape(len(rises), -1, len(shuffle.chosen)).mean(axis=1)
    y, weight, _ = evidence.sample.outcomes.targets.take(shuffle.chosen)
    weights = model.family.row_weights(y, weight)
    if weights is not None:
        by_row *= weights / weights.mean()
    means = by_row.mean(axis=1)
    errors = [std_error(each, evidence.entities_at(shuffle.chosen)) for each in by_row]
    found = zip(model.features.columns, _shares(means), means.tolist(), errors, strict=True)
    return sorted((Importance(*each) for each in found), key=lambda each: -(each.loss_increase or 0))


def of_structure(evidence: Evidence) -> list[Importance]:
    """Return each column's share of the variance between the segments, or of that which components keep."""
    encoding = evidence.model.encoding
    by_term = evidence.model.predictor.variance_by_term(np.asarray(evidence.fit.counts))
    if by_term is None:
        return []
    totals = dict.fromkeys(encoding.features.columns, 0.0)
    for term, value in zip(encoding.terms, by_term, strict=True):
        for column in term.columns:
            totals[column] += value / len(term.columns)
    found = map(Importance, totals, _shares(np.array([*totals.values()])))
    return sorted(found, key=lambda each: -each.share)


def _shares(values: np.ndarray) -> list[float]:
    """Return each value's share of the total. A column that harms the model counts as 0."""
    kept = np.maximum(values, 0)
    return list((kept / (kept.sum() or 1.0)).tolist())
