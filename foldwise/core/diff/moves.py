"""Counts and measures how two versions' predictions differ on the same rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foldwise.core.data.features import spelling
from foldwise.core.diff.same_rows import PairedPredictions
from foldwise.core.evidence.version_diff import Flips, GroupMoves, MovedRow, Movement, Moves, Switch
from foldwise.core.interpretation.bands import bands
from foldwise.core.monitoring.versions.pair import VersionPair
from foldwise.core.serialization import strict
from foldwise.core.tasks import CLUSTERING

MOST_ROWS_KEPT = 100
# A number has moved if it did by more than this share of the column's mean size. Less is rounding.
ROUNDING = 1e-9


@dataclass(frozen=True)
class _Aligned:
    """Both versions' predictions with the same labels, and with probabilities of the same class."""

    before: pd.DataFrame
    after: pd.DataFrame
    has_labels: bool
    two_classes: tuple[str, ...]  # The negative and the positive class, if both versions have just those.

    @classmethod
    def of(cls, pair: VersionPair, predictions: PairedPredictions) -> "_Aligned":
        before = predictions.before.reset_index(drop=True)
        after = predictions.after.reset_index(drop=True)
        has_labels = pair.after.task.has_classes or pair.after.task is CLUSTERING
        if has_labels:
            spellings = dict(zip(pair.before.model.features.classes, pair.classes_before, strict=True))
            before = before.assign(prediction=before["prediction"].astype("str").replace(spellings))
            before = before.rename(
                columns={f"probability_{a}": f"probability_{b}" for a, b in spellings.items()}
            )
            after = after.assign(prediction=after["prediction"].astype("str"))
        classes = pair.after.model.features.classes
        is_binary = len(classes) == len(pair.classes_before) == 2
        if is_binary and pair.classes_before != classes:
            before = before.assign(probability=1 - before["probability"])
        return cls(before, after, has_labels, classes if is_binary else ())

    @property
    def numbers(self) -> list[str]:
        """The numeric columns that both versions write."""
        shared = [name for name in self.after if name in self.before]
        return [name for name in shared if not (self.has_labels and name == "prediction")]

    def distances(self) -> np.ndarray:
        """Return each row's largest move in any numeric column, with 0 for mere rounding."""
        before = self.before[self.numbers].to_numpy(dtype=float)
        after = self.after[self.numbers].to_numpy(dtype=float)
        moves = np.abs(after - before)
        mean_sizes = np.abs(np.nan_to_num(after, posinf=0, neginf=0)).mean(axis=0)
        is_rounding = moves <= ROUNDING * mean_sizes
        return np.nan_to_num(np.where(is_rounding, 0, moves)).max(axis=1, initial=0)

    def changed(self) -> np.ndarray:
        """Return a mask of the rows whose label changed or, without labels, whose numbers changed."""
        if self.has_labels:
            return (self.before["prediction"] != self.after["prediction"]).to_numpy()
        return self.distances() > 0


@np.errstate(all="ignore")
def measure_moves(pair: VersionPair, predictions: PairedPredictions) -> Moves:
    """Return how many predictions changed and by how much, in all and in each protected group."""
    both = _Aligned.of(pair, predictions)
    changed = both.changed()
    flips = None
    if both.two_classes:
        negative, positive = both.two_classes
        to_positive = int((changed & (both.after["prediction"] == positive)).sum())
        flips = Flips(positive, negative, to_positive, int(changed.sum()) - to_positive)
    protected = predictions.protected
    return Moves(
        basis=predictions.basis,
        rows=len(changed),
        sampled_from=predictions.sampled_from,
        changed=int(changed.sum()),
        switches=_switches(both, changed) if both.has_labels else None,
        flips=flips,
        movements=tuple(_movement(name, both) for name in both.numbers),
        groups={name: tuple(_by_group(name, protected[name], both, changed)) for name in protected},
        furthest=tuple(_furthest_moved(both, predictions.ids)),
        changed_if_renumbered=_changed_if_renumbered(both) if pair.after.task is CLUSTERING else None,
    )


def moved_rows(pair: VersionPair, predictions: PairedPredictions) -> pd.DataFrame:
    """Return every changed row, the furthest first: its number, ids and groups, and both predictions."""
    both = _Aligned.of(pair, predictions)
    changed_positions = _changed_positions(both)
    scores = pd.concat([both.before.add_suffix("_before"), both.after.add_suffix("_after")], axis=1)
    numbers = pd.DataFrame({"row": predictions.ids.index + 1})
    groups = predictions.protected.drop(columns=predictions.ids.columns, errors="ignore")
    identifiers = pd.concat([each.reset_index(drop=True) for each in (predictions.ids, groups)], axis=1)
    integer_columns = [
        name
        for name in identifiers
        if identifiers[name].dtype.kind == "f" and not (identifiers[name].dropna() % 1).any()
    ]
    identifiers = identifiers.astype(
        {name: "Int64" for name in integer_columns if not (identifiers[name].abs() >= 2**63).any()}
    )
    identifiers = identifiers.rename(columns={name: f"id_{name}" for name in (*numbers, *scores)})
    return pd.concat([numbers, identifiers, scores], axis=1).iloc[changed_positions]


def _changed_positions(both: _Aligned) -> np.ndarray:
    """Return the positions of the changed rows, the largest move first."""
    places = np.flatnonzero(both.changed())
    return places[np.argsort(-both.distances()[places], kind="stable")]


def _switches(both: _Aligned, changed: np.ndarray) -> tuple[Switch, ...]:
    """Return the number of rows that went from each label to each other one, the commonest first."""
    labels = pd.DataFrame({"before": both.before["prediction"], "after": both.after["prediction"]})
    counts = labels[changed].value_counts().reset_index()
    return tuple(Switch(before, after, int(rows)) for before, after, rows in counts.itertuples(index=False))


def _movement(name: str, both: _Aligned) -> Movement:
    """Return summary statistics of how one numeric column of the predictions moved."""
    before = both.before[name].to_numpy(dtype=float)
    after = both.after[name].to_numpy(dtype=float)
    moves = np.abs(after - before)
    varies = np.ptp(before) > 0 and np.ptp(after) > 0
    return Movement(
        column=name,
        mean_before=float(before.mean()),
        mean_after=float(after.mean()),
        mean_absolute=float(moves.mean()),
        largest=float(moves.max()),
        correlation=float(np.corrcoef(before, after)[0, 1]) if varies else np.nan,
    )


def _by_group(name: str, column: pd.Series, both: _Aligned, changed: np.ndarray) -> Iterator[GroupMoves]:
    """Yield the changes within each group of a protected column."""
    groups = bands(name, column)
    sides = []
    if both.two_classes:
        sides = [(each["prediction"] == both.two_classes[1]).to_numpy() for each in (both.before, both.after)]
    elif "prediction" in both.numbers:
        sides = [each["prediction"].to_numpy() for each in (both.before, both.after)]
    for code, label in enumerate(groups.labels):
        in_group = groups.codes == code
        moves = GroupMoves(label, int(in_group.sum()), int(changed[in_group].sum()))
        if sides:
            moves = replace(
                moves, before=float(sides[0][in_group].mean()), after=float(sides[1][in_group].mean())
            )
        if both.two_classes:
            to_positive = int((changed & sides[1])[in_group].sum())
            moves = replace(moves, to_positive=to_positive, to_negative=moves.changed - to_positive)
        yield moves


def _furthest_moved(both: _Aligned, ids: pd.DataFrame) -> Iterator[MovedRow]:
    """Yield the changed rows that moved furthest, up to MOST_ROWS_KEPT of them."""
    places = _changed_positions(both)[:MOST_ROWS_KEPT]
    before = both.before.iloc[places].to_dict("records")
    after = both.after.iloc[places].to_dict("records")
    for k, place in enumerate(places):
        named = {name: _id_text(ids[name].iloc[place]) for name in ids}
        yield MovedRow(int(ids.index[place]) + 1, named, strict(before[k]), strict(after[k]))


def _id_text(cell: object) -> str:
    if pd.isna(cell):
        return ""
    return spelling(cell.item() if isinstance(cell, np.generic) else cell).removesuffix(" 00:00:00")


def _changed_if_renumbered(both: _Aligned) -> int:
    """Return how many rows change segment once the two versions' segments are matched as well as possible.

    Segments keep their numbers only from a champion to its successor, so other pairs need this matching.
    """
    from scipy.optimize import linear_sum_assignment

    counts = pd.crosstab(both.before["prediction"], both.after["prediction"]).to_numpy()
    best_matching = linear_sum_assignment(counts, maximize=True)
    return int(counts.sum() - counts[best_matching].sum())
