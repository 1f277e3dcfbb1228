"""How much each column matters, with all of its terms taken as one."""

from collections.abc import Sequence

import numpy as np

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.explanation import Importance
from foldwise.core.evidence.losses import std_error
from foldwise.core.interpretation.feature_groups import FeatureGroup
from foldwise.core.interpretation.held_out import HeldOut
from foldwise.core.interpretation.swapping import has_closed_form, outputs, swapped

# A short table is shuffled several times, until this many rows have been scored.
ENOUGH_ROWS, MOST_SHUFFLES, FEWEST_ROWS = 5_000, 20, 500
# Rows times columns: in closed form, and where each of them takes a whole prediction.
CHEAP_CELLS, COSTLY_CELLS = 2_000_000, 60_000


@np.errstate(over="ignore", invalid="ignore")
def by_permutation(held_out: HeldOut, groups: Sequence[FeatureGroup] = ()) -> list[Importance]:
    """The rise in each fold's own loss on its held-out rows when a column is shuffled (Breiman, 2001).

    A fold may have kept another feature of one of the `groups`. That counts for the one that the model kept.
    """
    evidence, random = held_out.evidence, np.random.default_rng(held_out.evidence.experiment.seed)
    model, names = evidence.model, evidence.model.features.columns
    is_cheap = all(has_closed_form(fold.model) for fold in evidence.folds)
    most = max((CHEAP_CELLS if is_cheap else COSTLY_CELLS) // len(names), FEWEST_ROWS)
    shuffles = int(np.clip(min(most, ENOUGH_ROWS) // held_out.count, 1, MOST_SHUFFLES))
    chosen = random.permutation(held_out.places)[:most]
    places = np.tile(chosen, shuffles)
    # Donors come from any fold, since a fold may hold a single row.
    donors = np.concatenate([random.permutation(chosen) for _ in range(shuffles)])

    credited = {name: j for j, name in enumerate(names)}
    credited |= {name: credited[group.kept] for group in groups if group.kept for name in group.others}
    rises = np.zeros((len(names), len(places)))
    for fold in evidence.folds:
        own = np.flatnonzero(evidence.sample.fold[places] == fold.k)
        step = fold.model.rows_per_step
        sampled_rows = evidence.rows_for(fold.model)
        for part in (own[start : start + step] for start in range(0, len(own), step)):
            rows, others = (sampled_rows[each[part]] for each in (places, donors))
            before = model.family.losses(rows.y, rows.shifted(outputs(fold.model, rows)))
            for name, output in zip(
                fold.model.features.columns, swapped(fold.model, rows, others), strict=True
            ):
                if name in credited:
                    rises[credited[name], part] += model.family.losses(rows.y, rows.shifted(output)) - before
    rises = np.nan_to_num(rises, posinf=0, neginf=0).reshape(len(names), shuffles, -1).mean(axis=1)
    y, weight, _ = evidence.sample.outcomes.targets.take(chosen)
    if (weights := model.family.row_weights(y, weight)) is not None:
        rises *= weights / weights.mean()
    means = rises.mean(axis=1)
    errors = [std_error(each, evidence.entities_at(chosen)) for each in rises]
    found = zip(names, _shares(means), means.tolist(), errors, strict=True)
    return sorted((Importance(*each) for each in found), key=lambda each: -(each.loss_increase or 0))


def of_structure(evidence: Evidence) -> list[Importance]:
    """Each column's share of the variance between the segments, or of that which the components keep."""
    encoding = evidence.model.encoding
    by_term = evidence.model.predictor.variance_by_term(np.asarray(evidence.counts))
    if by_term is None:
        return []
    totals = dict.fromkeys(encoding.features.columns, 0.0)
    for term, value in zip(encoding.terms, by_term, strict=True):
        for column in term.columns:
            totals[column] += value / len(term.columns)
    found = map(Importance, totals, _shares(np.array([*totals.values()])))
    return sorted(found, key=lambda each: -each.share)


def _shares(values: np.ndarray) -> list[float]:
    """A column that the model is better without has none."""
    kept = np.maximum(values, 0)
    return list((kept / (kept.sum() or 1.0)).tolist())
