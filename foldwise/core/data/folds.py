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
MOST_CASES = 500_000_000  # NumPy draws from under a billion, so more cases are dealt in lots.


class Fold(NamedTuple):
    """The cells that one fold trains on, and those that it is scored on."""

    train: CellSet
    test: CellSet


class Stretch(NamedTuple):
    """The place in time of a pair of cells, in folds that leave a gap before their held-out rows.

    Stretch i describes the cells 2i and 2i + 1. See `by_time` for why cells come in pairs.
    """

    period: int
    known_from: int  # The first period that starts at least the gap after all these rows.
    part: int | None  # The earliest rows are also dealt into PARTS by entity.


@dataclass(frozen=True)
class Folds:
    """The assignment of rows to cells, and of cells to the blocks that the folds hold out in turn."""

    cells: Array  # The cell of each row of the table, or UNUSED.
    blocks: tuple[CellSet, ...]  # Along time, the first is only ever trained on.
    ordered: bool = False
    # In a backtest a cell's block is that of its origins, and this is the block in which its outcomes come.
    known_in: tuple[int, ...] = ()
    stretches: tuple[Stretch, ...] = ()  # With a gap, one for each pair of cells.
    entities: Array | None = None  # The entity of each row of the table, from 0, if entities repeat.
    # Of a frequency table: how many of each row's cases each cell holds, with shape (n_rows, n_cells).
    # `cells` then has the cell of one case of each row, whose prediction stands for the row.
    cases: Array | None = None

    def __len__(self) -> int:
        return len(self.blocks) - self.ordered

    @property
    def everything(self) -> CellSet:
        """Return all the cells, in ascending order."""
        return tuple(sorted(cell for block in self.blocks for cell in block))

    def fold(self, k: int) -> Fold:
        """Return fold k, counted from 1."""
        return self._holding_out(self.blocks[k - 1 + self.ordered], self.everything)

    def within(self, train: CellSet) -> list[Fold]:
        """Return the inner folds that tune a setting on these cells alone.

        The list is empty if the cells cannot be divided.
        """
        if train == self.everything:
            return [self.fold(k + 1) for k in range(len(self))]
        if self.known_in:
            later = (self._holding_out(block, train) for block in self.blocks[1:])
            return [fold for fold in later if fold.train and fold.test]
        # Along time, cells come in pairs that share a period: see `by_time`.
        units = np.array(train) // (2 if self.ordered else 1)
        if self.stretches:
            units = np.array([self.stretches[pair].period for pair in units])
        distinct = np.unique(units)
        held_out_units = np.array_split(distinct, min(len(distinct), MOST_INNER_FOLDS + self.ordered))
        folds = [
            self._holding_out(tuple(np.array(train)[np.isin(units, held_out)].tolist()), train)
            for held_out in held_out_units
        ]
        folds = [fold for fold in folds if fold.train and fold.test]
        return self._by_entity(train) if self.stretches and not folds else folds

    def _by_entity(self, cells: CellSet) -> list[Fold]:
        """Return folds that keep each entity whole, for cells that span too little time to hold the gap."""
        parts = {cell: self.stretches[cell // 2].part for cell in cells}
        folds = [
            Fold(
                tuple(cell for cell in cells if parts[cell] not in (part, None)),
                tuple(cell for cell in cells if parts[cell] == part),
            )
            for part in range(PARTS)
        ]
        return [fold for fold in folds if fold.train and fold.test]

    def _holding_out(self, block: CellSet, cells: CellSet) -> Fold:
        """Return the fold that is scored on `block`, and trains on those of `cells` that it may see."""
        if self.known_in:
            k = self.blocks.index(block)
            return Fold(
                tuple(c for c in cells if self.known_in[c] < k), tuple(c for c in block if c in cells)
            )
        if self.stretches:
            start = self.stretches[block[0] // 2].period
            known = tuple(c for c in cells if self.stretches[c // 2].known_from <= start)
            return Fold(known, tuple(c for c in block if c % 2 == 0))
        if self.ordered:
            return Fold(tuple(c for c in cells if c < block[0]), tuple(c for c in block if c % 2 == 0))
        return Fold(tuple(c for c in cells if c not in block), block)


def shuffled(used: np.ndarray, k: int, seed: int, classes: np.ndarray | None = None) -> Folds:
    """Return the folds of scikit-learn's shuffled KFold or, given classes, StratifiedKFold.

    `used` is a mask of the table's rows, and `classes` has an entry for each used row.
    """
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
    # With two folds a training set is one block, so each block is cut into PARTS cells to tune within.
    mixed = np.random.default_rng(seed).permutation(n)
    mixed = mixed[np.lexsort((np.zeros(n) if classes is None else classes[mixed], fold[mixed]))]
    fold[mixed] = fold[mixed] * PARTS + np.arange(n) % PARTS
    return _from_cells(used, fold, PARTS)


def _stratified(classes: np.ndarray, k: int, seed: int) -> np.ndarray:
    import warnings

    from sklearn.model_selection import StratifiedKFold

    fold = np.empty(len(classes), dtype=np.int16)
    with warnings.catch_warnings(action="ignore"):  # A class of one row is noted by the caller.
        splitter = StratifiedKFold(k, shuffle=True, random_state=seed)
        for number, (_, rows) in enumerate(splitter.split(classes, classes)):
            fold[rows] = number
    return fold


def by_group(used: np.ndarray, k: int, seed: int, groups: np.ndarray, classes: np.ndarray | None) -> Folds:
    """Return folds that keep each group whole, and are as even in size and classes as the groups allow.

    `used` is a mask of the table's rows. `groups` and `classes` have a number from 0 for each used row.
    """
    classes = np.zeros(len(groups), dtype=np.intp) if classes is None else classes
    counts = np.zeros((groups.max() + 1, classes.max() + 1))
    np.add.at(counts, (groups, classes), 1)
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    order = np.random.default_rng(seed).permutation(len(shares))
    order = order[np.argsort(-shares[order].sum(axis=1), kind="stable")]
    # The largest group goes first, each to the fold that has least of its classes so far.
    fold_shares = np.zeros((k, shares.shape[1]))
    n_groups = np.zeros(k, dtype=np.intp)
    parts = PARTS if k == 2 else 1
    cell = np.empty(len(shares), dtype=np.int16)
    for group in order:
        fold = np.argmin(fold_shares @ shares[group] + 1e-12 * n_groups)
        cell[group] = fold * parts + n_groups[fold] % parts
        fold_shares[fold] += shares[group]
        n_groups[fold] += 1
    return _from_cells(used, cell[groups], parts)


def by_case(
    used: np.ndarray, k: int, seed: int, counts: np.ndarray, classes: np.ndarray, combinations: np.ndarray
) -> Folds:
    """Return stratified folds of the cases that the rows count, without repeating any row.

    `used` is a mask of the table's rows. The other arrays have an entry for each used row.
    """
    random = np.random.default_rng(seed)
    left = np.maximum(np.rint(counts * min(MOST_CASES / counts.sum(), 1)), 1).astype(np.int64)
    n_cells = min(k * PARTS if k == 2 else k, int(left.sum()))
    cases = np.zeros((len(counts), n_cells), dtype=np.int32)
    start = 0
    for label in np.unique(classes):
        rows = classes == label
        end = start + int(left[rows].sum())
        for cell in range(n_cells):
            size = len(range(start + (cell - start) % n_cells, end, n_cells))
            cases[rows, cell] = random.multivariate_hypergeometric(left[rows], size)
            left[rows] -= cases[rows, cell]
        start = end

    # A case drawn at random is a fair example of its row. The rows of a combination share the draw, so that
    # they mostly get one prediction, and tie in a ranking as they should.
    n_combinations = combinations.max() + 1
    draws = (random.permutation(n_combinations) + random.random()) / n_combinations
    running = cases.cumsum(axis=1)
    cells = np.full(len(used), UNUSED, dtype=np.int16)
    cells[used] = (running > draws[combinations, None] * running[:, -1:]).argmax(axis=1)
    of_all_rows = np.zeros((len(used), n_cells), dtype=np.int32)
    of_all_rows[used] = cases
    return Folds(cells, tuple(tuple(range(fold, n_cells, k)) for fold in range(k)), cases=of_all_rows)


def by_time(used: np.ndarray, k: int, times: np.ndarray, groups: np.ndarray | None) -> Folds:
    """Return folds over k + 1 successive blocks of time.

    Each block after the first is scored by a model of those before it. `times` has each used row's rank
    among the distinct times, from 0. Equal times stay together. With groups, a row whose group was seen in
    an earlier period goes in an odd cell, which is trained on and never scored.
    """
    sizes = np.bincount(times)
    block = _even_runs(sizes, k + 1)
    period = _periods(sizes, block)[times].astype(np.int16)
    folds = _from_cells(used, 2 * period + _seen_before(period, groups), 2 * PARTS, ordered=True)
    _require_new_groups(folds)
    return folds


def by_time_with_gap(
    used: np.ndarray,
    k: int,
    times: np.ndarray,
    closed: np.ndarray,
    groups: np.ndarray | None,
    entities: np.ndarray | None,
) -> Folds:
    """Return folds as `by_time` does, each of which trains only on rows that lie a gap before its block.

    `closed` gives, for each distinct time, how many of them lie at least the gap before it. At least k must
    have some. The first block is longer by the gap, so that the first fold has its share to train on.
    """
    sizes = np.bincount(times)
    rows_before = np.r_[0, np.cumsum(sizes)]
    has_enough_training = k * rows_before[closed] >= len(times) - rows_before[:-1]
    has_enough_training[len(sizes) - k] = True
    first_scored = int(has_enough_training.argmax())
    block = np.r_[np.zeros(first_scored, dtype=np.intp), 1 + _even_runs(sizes[first_scored:], k)]
    period_starts = np.unique(_periods(sizes, block), return_index=True)[1]

    # A stretch ends wherever a period starts, and wherever the training rows for some period end.
    first_after_gap = np.count_nonzero(closed == 0)
    period_starts = np.union1d(period_starts, [first_after_gap])
    starts = np.union1d(period_starts, closed[period_starts])
    periods = np.searchsorted(period_starts, starts, side="right") - 1
    known_from = np.searchsorted(closed[period_starts], starts, side="right")
    is_early = starts < first_after_gap
    stretches = tuple(
        Stretch(int(period), int(known), part)
        for period, known, early in zip(periods, known_from, is_early, strict=True)
        for part in (range(PARTS) if early else [None])
    )

    start_of_row = np.searchsorted(starts, times, side="right") - 1
    first_pairs = np.r_[0, np.cumsum(np.where(is_early, PARTS, 1))]
    parts = (np.arange(len(times)) if entities is None else entities) % PARTS
    pair = first_pairs[start_of_row] + parts * is_early[start_of_row]
    cells = np.full(len(used), UNUSED, dtype=np.int16)
    cells[used] = 2 * pair + _seen_before(periods[start_of_row], groups)
    numbers, rows = np.unique(cells[used], return_index=True)
    blocks = tuple(tuple(numbers[block[times[rows]] == number].tolist()) for number in range(k + 1))
    folds = Folds(cells, blocks, ordered=True, stretches=stretches)
    _require_new_groups(folds)
    return folds


def _periods(sizes: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Return the period of each distinct time, where each block is cut into at most PARTS."""
    return np.concatenate([b * PARTS + _even_runs(sizes[block == b], PARTS) for b in range(block[-1] + 1)])


def _seen_before(period: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Flag the rows whose group has a row in an earlier period."""
    if groups is None:
        return np.zeros(len(period), dtype=bool)
    first = np.full(groups.max() + 1, period.max())
    np.minimum.at(first, groups, period)
    return np.asarray(period > first[groups])


def _require_new_groups(folds: Folds) -> None:
    if not all(folds.fold(number + 1).test for number in range(len(folds))):
        raise InputError(
            "`group` and `time` together score only groups that are new in each period, and some periods "
            "have none. Keep `time` to predict known groups later on, or `group` to predict new groups."
        )


def _even_runs(sizes: np.ndarray, count: int) -> np.ndarray:
    """Return a run number for each item, for at most `count` successive runs of about equal total size.

    No run is empty.
    """
    count = min(count, len(sizes))
    middles = np.cumsum(sizes) - sizes / 2
    starts = [0]
    for run in range(1, count):
        ideal = int(np.searchsorted(middles, sizes.sum() * run / count))
        starts.append(min(max(ideal, starts[-1] + 1), len(sizes) - count + run))
    return np.repeat(np.arange(count), np.diff([*starts, len(sizes)]))


def _from_cells(used: np.ndarray, cell: np.ndarray, per_block: int, ordered: bool = False) -> Folds:
    """Return the Folds in which the used rows have these cells, with `per_block` cell numbers to a block."""
    cells = np.full(len(used), UNUSED, dtype=np.int16)
    cells[used] = cell
    blocks: dict[int, list[int]] = {}
    for number in np.unique(cell).tolist():
        blocks.setdefault(number // per_block, []).append(number)
    return Folds(cells, tuple(tuple(block) for block in blocks.values()), ordered)
