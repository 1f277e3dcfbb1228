"""The features from keyed tables that a model did without, grouped under the kept one that each resembles."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.evidence.evidence import Evidence

MOST_ROWS = 3_000
LEAST_CORRELATION = 0.5


@dataclass(frozen=True)
class FeatureGroup:
    """A feature that the model kept, with the features like it that were not kept."""

    kept: str | None  # None for the features that resemble none of those kept.
    others: tuple[str, ...]  # The closest first.
    folds: int  # How many folds kept a feature of the group.


def feature_groups(evidence: Evidence) -> list[FeatureGroup]:
    """Return a group for each kept feature, and then one of the rest. Likeness is by rank correlation."""
    in_model = evidence.model.features.columns
    kept = [name for name in evidence.selectable if name in in_model]
    if not kept:
        return []
    others = [name for name in evidence.selectable if name not in in_model]
    frame = evidence.sample.frame
    frame = frame.iloc[np.random.default_rng(evidence.experiment.seed).permutation(len(frame))[:MOST_ROWS]]
    likeness = np.abs(_unit_ranks(frame[others]).T @ _unit_ranks(frame[kept]))
    closest = likeness.max(axis=1)
    members: dict[str | None, list[str]] = {name: [] for name in (*kept, None)}
    for place in np.argsort(-closest, kind="stable"):
        leader = kept[likeness[place].argmax()] if closest[place] >= LEAST_CORRELATION else None
        members[leader].append(others[place])
    by_fold = [set(fold.model.features.columns) for fold in evidence.folds]
    return [
        FeatureGroup(leader, tuple(names), sum(not own.isdisjoint([leader, *names]) for own in by_fold))
        for leader, names in members.items()
        if leader or names
    ]


def _unit_ranks(frame: pd.DataFrame) -> np.ndarray:
    """Return each column's centred ranks, of length 1, with shape (n_rows, n_columns). A blank gets 0."""
    ranks = frame.rank()
    centred = (ranks - ranks.mean()).fillna(0).to_numpy(np.float64)
    return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-9)
