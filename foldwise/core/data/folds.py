"""Which rows each fold trains on and is scored on.

Rows are dealt into cells, and a fold is a set of cells. So one summary per cell serves every
training set, the inner ones of tuning included.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldwise.core.errors import InputError
from foldwise.core.serialization import Array

CellSet = tuple[int, ...]
UNUSED = -1
MOST_INNER_FOLDS = 5
# A training set that is a single block is cut into this many, so that it can be tuned within.
PARTS = 3


class Fold(NamedTuple):
    train: CellSet
    test: CellSet


@dataclass(frozen=True)
class Folds:
    cells: Array  # Of each row of the table, or UNUSED.
    blocks: tuple[CellSet, ...]  # Along time, the first is only ever trained on.
    ordered: bool = False
    # In a backtest a cell's block is that of its origins, and this is the block in which its outcomes come.
    known_in: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.blocks) - self.ordered

    @property
    def everything(self) -> CellSet:
        return tuple(sorted(cell for block in self.blocks for cell in block))

    def fold(self, k: int) -> Fold:
        """Fold k, counted from 1."""
        return self._holding_out(self.blocks[k - 1 + self.ordered], self.everything)

    def within(self, train: CellSet) -> list[Fold]:
        """The folds that choose a setting from these cells alone. None, if they cannot be divided."""
        if train == self.everything:
            return [self.fold(k + 1) for k in range(len(self))]
        if self.known_in:
            later = (self._holding_out(block, train) for block in self.blocks[1:])
            return [fold for fold in later if fold.train and fold.test]
        # Along time, cells come in pairs that share a period: see `by_time`.
        units = np.array(train) // (2 if self.ordered else 1)
        distinct = np.unique(units)
        shares = np.array_split(distinct, min(len(distinct), MOST_INNER_FOLDS + self.ordered))
        folds = [
            self._holding_out(tuple(np.array(train)[np.isin(units, share)].tolist()), train)
            for share in shares
        ]
        return [fold for fold in folds if fold.train and fold.test]

    def _holding_out(self, block: CellSet, cells: CellSet) -> Fold:
        if self.known_in:
            k = self.blocks.index(block)
            return Fold(
                tuple(c for c in cells if self.known_in[c] < k), tuple(c for c in block if c in cells)
            )
        if self.ordered:
            return Fold(tuple(c for c in cells if c < block[0]), tuple(c for c in block if c % 2 == 0))
        return Fold(tuple(c for c in cells if c not in block), block)


def shuffled(used: np.ndarray, k: int, seed: int, classes: np.ndarray | None = None) -> Folds:
    """The folds of scikit-learn's shuffled KFold or, given classes, StratifiedKFold."""
    n = int(used.sum())
    fold = np.empty(n, dtype=np.int16)
    if classes is None:
        # KFold itself holds several index arrays at once, which takes too much memory at ten million rows.
        order = np.arange(n, dtype=np.int32)
        np.random.RandomState(seed).shuffle(order)
        for number, rows in enumerate(np.array_split(order, k)):
            fold[rows] = number
    else:
        fold[:] = _stratified(classes, k, seed)
    if k > 2:
        return _from_cells(used, fold, 1)
    mixed = np.random.default_rng(seed).permutation(n)
    mixed = mixed[np.lexsort((np.zeros(n) if classes is None else classes[mixed], fold[mixed]))]
    fold[mixed] = fold[mixed] * PARTS + np.arange(n) % PARTS
    return _from_cells(used, fold, PARTS)


def _stratified(classes: np.ndarray, k: int, seed: int) -> np.ndarray:
    import warnings

    from sklearn.model_selection import StratifiedKFold

    fold = np.empty(len(classes), dtype=np.int16)
    with warnings.catch_warnings(action="ignore"):  # A class of one row is noted by the caller.
        dealer = StratifiedKFold(k, shuffle=True, random_state=seed)
        for number, (_, rows) in enumerate(dealer.split(classes, classes)):
            fold[rows] = number
    return fold


def by_group(used: np.ndarray, k: int, seed: int, groups: np.ndarray, classes: np.ndarray | None) -> Folds:
    """Folds that keep each group whole, and are as even in size and in classes as the groups allow."""
    classes = np.zeros(len(groups), dtype=np.intp) if classes is None else classes
    counts = np.zeros((groups.max() + 1, classes.max() + 1))
    np.add.at(counts, (groups, classes), 1)
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    order = np.random.default_rng(seed).permutation(len(shares))
    order = order[np.argsort(-shares[order].sum(axis=1), kind="stable")]
    # The largest group goes first, each to the fold that has least of its classes so far.
    held, members = np.zeros((k, shares.shape[1])), np.zeros(k, dtype=np.intp)
    parts = PARTS if k == 2 else 1
    cell = np.empty(len(shares), dtype=np.int16)
    for group in order:
        fold = np.argmin(held @ shares[group] + 1e-12 * members)
        cell[group] = fold * parts + members[fold] % parts
        held[fold] += shares[group]
        members[fold] += 1
    return _from_cells(used, cell[groups], parts)


def by_time(used: np.ndarray, k: int, times: np.ndarray, groups: np.ndarray | None) -> Folds:
    """k + 1 successive blocks: each is scored by a model of those before it. Equal times stay together.

    `times` ranks the distinct times from 0. With groups, a row whose group was seen in an earlier
    period goes in an odd cell, which is trained on and never scored.
    """
    sizes = np.bincount(times)
    block = _even_runs(sizes, k + 1)
    period = np.concatenate([b * PARTS + _even_runs(sizes[block == b], PARTS) for b in range(k + 1)])
    period = period[times].astype(np.int16)
    seen = np.zeros(len(period), dtype=bool)
    if groups is not None:
        first = np.full(groups.max() + 1, period.max())
        np.minimum.at(first, groups, period)
        seen = period > first[groups]
    folds = _from_cells(used, 2 * period + seen, 2 * PARTS, ordered=True)
    if not all(folds.fold(number + 1).test for number in range(k)):
        raise InputError(
            "`group` and `time` together score only groups that are new in each period, and some periods "
            "have none. Keep `time` to predict known groups later on, or `group` to predict new groups."
        )
    return folds


def _even_runs(sizes: np.ndarray, count: int) -> np.ndarray:
    """Number successive items into at most `count` runs, none empty, of about equal total size."""
    count = min(count, len(sizes))
    middles = np.cumsum(sizes) - sizes / 2
    starts = [0]
    for run in range(1, count):
        ideal = int(np.searchsorted(middles, sizes.sum() * run / count))
        starts.append(min(max(ideal, starts[-1] + 1), len(sizes) - count + run))
    return np.repeat(np.arange(count), np.diff([*starts, len(sizes)]))


def _from_cells(used: np.ndarray, cell: np.ndarray, per_block: int, ordered: bool = False) -> Folds:
    cells = np.full(len(used), UNUSED, dtype=np.int16)
    cells[used] = cell
    blocks: dict[int, list[int]] = {}
    for number in np.unique(cell).tolist():
        blocks.setdefault(number // per_block, []).append(number)
    return Folds(cells, tuple(tuple(block) for block in blocks.values()), ordered)
