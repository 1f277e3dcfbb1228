"""Finds the rows that the champion's table and a candidate's both hold, so that they can be compared."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from foldwise.core.data.features import as_numbers, factorize
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.table import Table

FEWEST_MATCHES = 10
# Unrelated tables match on their features in at most 18% of the rows, since a key must be unique in both.
LEAST_SHARE_MATCHED_BY_CONTENT = 0.25
LEAST_RANK_CORRELATION = 0.5
LEAST_KAPPA = 0.5
# A customer's usage moves from one export to the next, so most columns of a true match may differ.
LEAST_SHARE_OF_COLUMNS_AGREEING = 0.25
# Of two columns, one may be the key, and then any pair of rows differs in a single column.
FEWEST_COLUMNS_TO_FIND_EDITS = 3


@dataclass(frozen=True)
class MatchedRows:
    """The same records in both tables. Both frames have the index of the candidate's sample."""

    before: pd.DataFrame
    now: pd.DataFrame
    old_positions: np.ndarray = field(default_factory=lambda: np.array([], dtype=int))  # Shape (n_rows,).
    _values: dict[str, tuple[pd.Series, pd.Series]] = field(default_factory=dict, init=False, repr=False)

    def values(self, name: str) -> tuple[pd.Series, pd.Series]:
        """Return a column as it was and as it is, in the rows where neither is blank."""
        if name not in self._values:
            self._values[name] = self._without_blanks(name)
        return self._values[name]

    def numbers(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the `values` of a numeric column as arrays."""
        before, now = self.values(name)
        return before.to_numpy(), now.to_numpy()

    def labels(self, name: str) -> pd.DataFrame:
        """Return a column's levels as text, in the columns `was` and `now`, where neither is blank."""
        before, now = self.values(name)
        return pd.DataFrame({"was": as_labels(before), "now": as_labels(now)}, index=now.index)

    def _without_blanks(self, name: str) -> tuple[pd.Series, pd.Series]:
        if name not in self.before:
            empty = pd.Series(dtype=float)
            return empty, empty
        before = self.before[name]
        now = self.now[name]
        is_blank = before.array.isna() | now.array.isna()
        return (before[~is_blank], now[~is_blank]) if is_blank.any() else (before, now)


@dataclass(frozen=True)
class OldRows:
    """The champion's whole table where it is still stored, and otherwise its sample."""

    evidence: Evidence
    table: Table | None

    def __len__(self) -> int:
        return self.table.profile.n_rows if self.table else len(self.evidence.sample.frame)

    def batches(self, names: Sequence[str]) -> Iterable[pd.DataFrame]:
        return self.table.batches(names) if self.table else [self.evidence.sample.frame[list(names)]]


def as_labels(column: pd.Series) -> np.ndarray:
    """Return each cell as the text of its level, with shape (n_rows,)."""
    codes, levels = factorize(column)
    return np.array(levels, dtype=object)[codes]


def row_hashes(frame: pd.DataFrame) -> np.ndarray:
    """Return one hash for each row. Dates hash alike whatever their resolution."""
    dates = {name: as_numbers(frame[name]) for name, dtype in frame.dtypes.items() if dtype.kind == "M"}
    return pd.util.hash_pandas_object(frame.assign(**dates), index=False).to_numpy()


def rank_correlation(before: pd.Series, now: pd.Series) -> float:
    """Return Spearman's correlation of two columns without blanks, each with at least two distinct values."""
    return float(np.corrcoef(before.rank().to_numpy(), now.rank().to_numpy())[0, 1])


def match_rows(old: Evidence, new: Evidence, old_table: Table | None) -> MatchedRows:
    """Return the rows of the candidate's sample that the champion's table holds too.

    Ids may be absent, or start again in each export. So several keys are tried in turn, and one is trusted
    only if the rows that it matches also agree in other columns.
    """
    frame = new.sample.frame
    old_rows = OldRows(old, old_table)
    shared = shared_columns(old, new)
    names = [name for name in shared if new.data.roles[name].name != "ignored"]
    content = [name for name in names if new.data.roles[name].name not in ("id", "target")]
    if not content:
        return MatchedRows(pd.DataFrame(), pd.DataFrame())
    possible_matches = len(frame) * min(len(old_rows) / new.data.profile.n_rows, 1)

    keys = _candidate_keys(new, shared, content)
    for key, may_coincide in keys:
        # Rows that share a measured value by chance also agree in the columns that are correlated with it.
        least_share = LEAST_SHARE_MATCHED_BY_CONTENT if may_coincide else 0
        fewest = max(FEWEST_MATCHES, least_share * possible_matches)
        positions = _old_positions(old_rows, frame, key)
        if len(positions) < fewest:
            continue
        before = rows_at(old_rows, positions, names)
        if len(before) < fewest:
            continue
        matched = MatchedRows(before, frame.loc[before.index, names], positions.loc[before.index].to_numpy())
        if key == content:
            return _with_edited_rows(matched, old_rows, new, [later for later, _ in keys])
        if are_the_same_records(matched, [name for name in content if name not in key]):
            return matched
    return MatchedRows(pd.DataFrame(), pd.DataFrame())


def _with_edited_rows(
    matched: MatchedRows, old_rows: OldRows, new: Evidence, keys: Sequence[Sequence[str]]
) -> MatchedRows:
    """Return the rows that were matched by their features, and those that differ in a single column.

    The features cannot match an edited row. One of the other `keys` does, if most of the remaining rows that
    it pairs are alike in all columns but one.
    """
    names = list(matched.now.columns)
    compared = [name for name in names if new.data.roles[name].name != "id"]
    remaining = new.sample.frame.drop(matched.now.index)
    if len(remaining) < FEWEST_MATCHES or len(compared) < FEWEST_COLUMNS_TO_FIND_EDITS:
        return matched
    for key in keys:
        positions = _old_positions(old_rows, remaining, key)
        is_free = ~positions.isin(matched.old_positions) & (positions < old_rows.evidence.data.profile.n_rows)
        positions = positions[is_free]
        if len(positions) < FEWEST_MATCHES:
            continue
        before = rows_at(old_rows, positions, names)
        now = remaining.loc[before.index, names]
        n_differing = np.sum([row_hashes(before[[name]]) != row_hashes(now[[name]]) for name in compared], 0)
        is_alike = n_differing <= 1
        if np.sum(n_differing == 1) >= FEWEST_MATCHES and is_alike.mean() > 0.5:
            return MatchedRows(
                pd.concat([matched.before, before[is_alike]]),
                pd.concat([matched.now, now[is_alike]]),
                np.r_[matched.old_positions, positions.loc[before.index[is_alike]]],
            )
    return matched


def shared_columns(old: Evidence, new: Evidence) -> list[str]:
    """Return the columns that both tables hold as the same kind."""
    old_kinds = {column.name: column.kind for column in old.data.profile.columns}
    return [column.name for column in new.data.profile.columns if old_kinds.get(column.name) == column.kind]


def _candidate_keys(
    new: Evidence, names: Sequence[str], content: list[str]
) -> Iterator[tuple[list[str], bool]]:
    """Yield each set of columns that may identify a row, and whether unrelated rows can share it by chance.

    The surest comes first. An empty set stands for the row's position.
    """
    experiment = new.experiment
    ids = [name for name in names if new.data.roles[name].name == "id"]
    declared = [name for name in experiment.id if name in names]
    entities = [declared] if declared else [[name] for name in ids]
    if experiment.group in names:
        entities.append([str(experiment.group)])
    for entity in entities:
        if experiment.time in names:
            yield [*entity, str(experiment.time)], False
        yield entity, False
    yield content, True
    # Two sorted frequency tables look alike row by row, even where a combination more has shifted all rows.
    if not new.model.features.has_dealt_cases:
        yield [], False
    # A column that hardly repeats serves as an id. Two are tried, since one may be the column that changed.
    others = [name for name in names if name not in ids and name != experiment.target]
    distinct = new.sample.frame[others].nunique().nlargest(2)
    for name in distinct.index:
        yield [str(name)], new.sample.frame[name].dtype.kind in "fM"


def _old_positions(old_rows: OldRows, frame: pd.DataFrame, key: Sequence[str]) -> pd.Series:
    """Return the position in the old table of each row of `frame` whose key occurs once in both."""
    if not key:
        return frame.index.to_series()
    new_hashes = pd.Series(row_hashes(frame[list(key)]), index=frame.index).drop_duplicates(keep=False)
    found = []
    for batch in old_rows.batches(key):
        hashes = pd.Series(row_hashes(batch), index=batch.index)
        found.append(hashes[hashes.isin(new_hashes)])
    old_hashes = pd.concat(found).drop_duplicates(keep=False)
    places = pd.Index(new_hashes).get_indexer(pd.Index(old_hashes))
    return pd.Series(old_hashes.index, index=new_hashes.index[places])


def rows_at(old_rows: OldRows, positions: pd.Series, names: Sequence[str]) -> pd.DataFrame:
    """Return the old rows at those of these positions that exist, under the index of `positions`."""
    rows = pd.concat(batch[batch.index.isin(positions)] for batch in old_rows.batches(names))
    present = positions[positions.isin(rows.index)]
    return rows.loc[present.to_numpy()].set_axis(present.index)


def are_the_same_records(matched: MatchedRows, names: Sequence[str]) -> bool:
    """Return whether enough of these columns agree, beyond chance, between the matched rows."""
    agreements = []
    for name in names:
        before, now = matched.values(name)
        if len(before) >= FEWEST_MATCHES and before.nunique() > 1 and now.nunique() > 1:
            agreements.append(_agrees(before, now))
    return bool(agreements and np.mean(agreements) >= LEAST_SHARE_OF_COLUMNS_AGREEING)


def _agrees(before: pd.Series, now: pd.Series) -> bool:
    """Return whether numbers keep their order, as they do in another unit, or levels stay the same."""
    if before.dtype.kind in "fM":
        # A rank correlation of unrelated values has a standard error of about 1 / sqrt(n).
        least = max(LEAST_RANK_CORRELATION, 3 / np.sqrt(len(before)))
        return bool(rank_correlation(before, now) >= least)
    before = before.astype("str")
    now = now.astype("str")
    by_chance = (before.value_counts(normalize=True) * now.value_counts(normalize=True)).sum()
    kappa = ((before == now).mean() - by_chance) / (1 - by_chance)
    return bool(kappa >= LEAST_KAPPA)
