"""Finds the rows that sum other rows: labelled as totals, and proved by their sums."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from foldwise.core.errors import InputError
from foldwise.core.table import SOURCE, Profile
from foldwise.reading.arrays import among, matches
from foldwise.reading.parsing.kinds import kind_flag
from foldwise.reading.spool import Chunk

Columns = Mapping[str, Sequence[Chunk]]

# A spreadsheet adds rows with these labels, which are no part of the table.
SUBTOTAL = r"^(?i:(?:.{1,30} )?sub[- ]?totals?\b.{0,30})$|^.{1,30} Total$"
# Statistical offices use these as a level, beside "Male" and "Female", so a query may want such rows.
TOTAL_LEVEL = r"^(?i:(?:grand )?totals?:?|totale|totaal|all(?: \S+)?|overall|both(?: sexes)?|(?:ins)?gesamt)$"
# A sheet shows its cells rounded, but sums them unrounded.
ROUNDING = 1e-4
LEAST_SHARE_OF_SUMS = 0.9  # A few groups may have a suppressed cell.
MIXED_BY_QUERY = "The query mixes them with those rows"
FEWEST_VALUES_SUMMED = 6  # Fewer could match by chance.


def subtotal_rows(profile: Profile, chunks: Columns, names: Sequence[str]) -> list[int]:
    """Return the rows that the first suitable one of these columns labels as subtotals, counted from 0.

    In some column of numbers, every such row must hold the sum of the rows since the one before it.
    """
    numbers = [column.name for column in profile.columns if column.kind == "numeric"]
    for name in names:
        rows = np.flatnonzero(np.concatenate([matches(chunk(), SUBTOTAL) for chunk in chunks[name]]))
        if any(_hold_sums(rows, chunks[number]) for number in numbers):
            return rows.tolist()
    return []


def _hold_sums(rows: np.ndarray, chunks: Sequence[Chunk]) -> bool:
    """Return whether each of `rows` holds the sum of the column's values since the previous one."""
    starts = np.append(0, rows + 1)[:-1]
    # One match, or matches with a single row each, could be chance.
    if len(rows) < 2 or (rows - starts).max() < 2:
        return False
    values = _whole(chunks).to_numpy()
    sums = [np.nansum(values[start:row]) for start, row in zip(starts, rows, strict=True)]
    return bool(np.any(sums) and np.allclose(values[rows], sums, rtol=ROUNDING, atol=0))


def level_of_totals(profile: Profile, chunks: Columns, name: str, labels: Sequence[str]) -> str | None:
    """Return the first of a column's `labels`, such as Total, whose rows each sum a group of the others."""
    numbers = [column.name for column in profile.columns if column.kind == "numeric"]
    for label in labels:
        is_total = np.concatenate([among(chunk(), [label]) for chunk in chunks[name]])
        candidates = [number for number in numbers if _halves_agree(_whole(chunks[number]), is_total)]
        for groups in _groupings(profile, chunks, is_total) if candidates else ():
            if any(_sum_their_groups(_whole(chunks[each]), is_total, groups) for each in candidates):
                return label
    return None


def refuse_totals(profile: Profile, harm: str, excused: Collection[str] = (), table: str = SOURCE) -> None:
    """Raise InputError if some rows sum others, unless the column that labels them is `excused`."""
    for column in profile.columns:
        if not column.total_level or column.name.lower() in excused:
            continue
        query = "--query"
        flag = kind_flag(column.name, "category")
        if table != SOURCE:
            query = f"tables.{table}.query"
            flag = f"the kind category for it in tables.{table}.kinds"
        raise InputError(
            f"{profile.origin}: the rows with {column.total_level!r} in {column.name!r} sum other rows. "
            f"{harm}. Leave them out with a WHERE in {query}, or add {flag} to use them as rows of their own."
        )


def _halves_agree(values: pd.Series, is_total: np.ndarray) -> bool:
    """Return whether the totals add up to about as much as the other rows, which is quick to rule out."""
    return bool(np.isclose(values[is_total].sum(), values[~is_total].sum(), rtol=0.6, atol=0))


def _groupings(profile: Profile, chunks: Columns, is_total: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each row's group, with shape (n_rows,), for each way in which totals may belong to other rows.

    A total may stand above its rows or below them, or anywhere if it shares their keys, such as a town and
    a year. A key is a column with the same values among the totals as among the other rows.
    """
    yield np.cumsum(is_total)
    yield np.cumsum(is_total) - is_total
    groups = np.zeros(len(is_total), dtype=np.int64)
    for column in profile.columns:
        codes = pd.factorize(_whole(chunks[column.name]), use_na_sentinel=False)[0]
        if np.array_equal(np.unique(codes[is_total]), np.unique(codes[~is_total])):
            groups = pd.factorize(groups * len(codes) + codes)[0]
            # A later column, such as a rating, may take the same values without being a key.
            yield groups


def _sum_their_groups(values: pd.Series, is_total: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether nearly every total is the sum of its group's other values."""
    filled = values.fillna(0).to_numpy()
    parts = np.where(is_total, 0, filled)
    sums = np.bincount(groups, parts)[groups[is_total]]
    n_parts = np.bincount(groups, parts != 0)[groups[is_total]]
    is_sum = np.isclose(filled[is_total], sums, rtol=ROUNDING, atol=0)
    # A total that equals a single value, or is zero, shows nothing.
    n_summed = n_parts[is_sum & (n_parts > 1)].sum()
    return bool(n_summed >= FEWEST_VALUES_SUMMED and is_sum[n_parts > 0].mean() >= LEAST_SHARE_OF_SUMS)


def _whole(chunks: Sequence[Chunk]) -> pd.Series:
    return pa.chunked_array([chunk() for chunk in chunks]).to_pandas()
