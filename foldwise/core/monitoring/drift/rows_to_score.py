"""Finds the signs of a broken export in a table that is to be scored unattended.

A sound batch may be narrow, as one region or the newest customers are. So a sign counts only if no choice of
rows explains it: the same ids held other values in training, or the other columns have not moved with it.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from foldwise.core.data.features import spelling
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.distributions.differences import homogeneity
from foldwise.core.monitoring.distributions.scored_batch import ScoredBatch
from foldwise.core.monitoring.distributions.shifts import FALSE_ALARM_RATE, NOTABLE, compare
from foldwise.core.monitoring.drift.swapped_columns import swapped_columns
from foldwise.core.monitoring.drift.thresholds import BROKEN_ROWS, SUDDEN_RISE
from foldwise.core.monitoring.inversions.matched_rows import inversions
from foldwise.core.monitoring.units.matched_rows import conversion_clause
from foldwise.core.monitoring.units.rows_to_score import columns_in_another_unit
from foldwise.core.monitoring.versions.matching import FEWEST_MATCHES
from foldwise.core.table import Table, TableSummary
from foldwise.core.wording import listing

FEWEST_ROWS = 30  # Fewer may share a value or a blank by chance.
MANY_VALUES = 32  # A month, an hour or a day has fewer, and is the same for all rows of one period.
# The rows are a special group if the other columns predict a shift of this many standard deviations.
SPECIAL_GROUP = 0.5
UNLIKE_ITS_PEERS = 0.3  # The distance of some column from that of the training rows with the same value.
SAME_RECORDS = "in the rows whose ids training had"


def faults_of_batch(evidence: Evidence, table: Table, tables: Sequence[TableSummary] = ()) -> list[str]:
    """Return a clause for each fault that makes the scores wrong. `tables` are the further ones just read."""
    if not table.profile.n_rows:
        return []
    batch = ScoredBatch(evidence, table)
    cut = list(_cut_tables(batch, tables))
    if cut:
        return cut
    clauses: dict[str, str] = {}
    for search in (columns_in_another_unit, _changed_meanings, _lost_columns, _renamed_categories):
        for name, clause in search(batch):
            clauses.setdefault(name, f"{name} {clause}")
    return list(clauses.values())


def _cut_tables(batch: ScoredBatch, tables: Sequence[TableSummary]) -> Iterator[str]:
    """Yield a clause for each undated table that has lost half of its rows, among them some that are needed.

    Such a table may rightly hold only the rows of the batch.
    """
    profile = batch.evidence.data.profile
    earlier = {table.name: table for table in profile.tables}
    for now in tables:
        before = earlier.get(now.name)
        if before is None or now.days or now.n_rows >= BROKEN_ROWS * before.n_rows:
            continue
        own = [column.name for column in before.columns]
        columns = [profile.by_name[name] for name in batch.steady]
        totals = [column.name for column in columns if column.summarises == now.name]
        joined = [column.name for column in columns if column.comes_from(own) and not column.summarises]
        emptied = [
            name
            for name in joined
            if batch.rows[name].isna().mean() - batch.trained[name].isna().mean() >= SUDDEN_RISE
        ]
        if _costs_the_same_records(batch, [*totals, *joined]) or _is_missed(batch, emptied):
            yield f"the table {now.name} has {now.n_rows:,} rows, and had {before.n_rows:,}"


def _costs_the_same_records(batch: ScoredBatch, names: Sequence[str]) -> bool:
    """Return whether these columns have shifted in the matched rows, so far as to move their scores."""
    matched = batch.matched
    if len(matched.now) < FEWEST_MATCHES:
        return False
    shifts = compare(matched.before, matched.now, names, batch.evidence.model.encoding)
    return bool(shifts) and batch.moves_scores({each.column: matched.before[each.column] for each in shifts})


def _changed_meanings(batch: ScoredBatch) -> Iterator[tuple[str, str]]:
    """Yield each column that the matched rows show to be converted, swapped or inverted, with a clause."""
    evidence = batch.evidence
    matched = batch.matched
    if len(matched.now) < FEWEST_MATCHES:
        return
    names = [*batch.amounts, *batch.categories]
    changes = [
        *inversions(evidence, evidence, matched, names),
        *swapped_columns(evidence, evidence, matched, names),
    ]
    clauses = {name: conversion_clause(*matched.numbers(name), name=name) for name in batch.amounts}
    clauses |= {str(change.column): change.text.removeprefix(f"{change.column} ") for change in changes}
    for name, clause in clauses.items():
        if clause and batch.moves_scores({name: matched.before[name]}):
            yield name, f"{clause} ({SAME_RECORDS})"


def _lost_columns(batch: ScoredBatch) -> Iterator[tuple[str, str]]:
    """Yield each column that is blank in all rows, or an amount that has one value in all, with a clause."""
    if len(batch.rows) < FEWEST_ROWS:
        return
    for name in batch.evidence.model.features.columns:
        cells = batch.rows[name]
        if cells.isna().all():
            if _should_have_values(batch, name) and _is_missed(batch, [name]):
                yield name, "is blank in every row"
        elif name in batch.amounts and cells.nunique() == 1:
            value = float(cells.max())
            if _should_vary(batch, name, value) and _is_missed(batch, [name]):
                yield name, f"is {spelling(value)} in every row that has a value"


def _should_have_values(batch: ScoredBatch, name: str) -> bool:
    """Return whether nothing explains a blank column, as being new explains the lack of a rating."""
    was_blank = batch.trained[name].isna()
    if _is_the_whole_population(batch):
        return bool(batch.matched.before[name].notna().mean() >= SUDDEN_RISE)
    if was_blank.any():
        return _is_unlike_its_peers(batch, name, was_blank)
    return not _is_a_special_group(batch, name)


def _should_vary(batch: ScoredBatch, name: str, value: float) -> bool:
    """Return whether nothing explains an amount with one value, as being new explains a tenure of 0."""
    before = batch.trained[name]
    has_many_values = before.nunique() >= MANY_VALUES
    if value == 0 and _is_the_whole_population(batch) and (has_many_values or before.min() > 1):
        return bool(batch.matched.before[name].fillna(0).ne(0).mean() >= SUDDEN_RISE)
    if not has_many_values:
        return False
    distances = (before - value).abs()
    return _is_unlike_its_peers(batch, name, distances <= distances.nsmallest(FEWEST_ROWS).max())


def _is_the_whole_population(batch: ScoredBatch) -> bool:
    """Return whether the batch holds most of the training rows, and so was not chosen by some value."""
    share_sampled = len(batch.rows) / batch.table.profile.n_rows
    return len(batch.matched.now) > 0.5 * share_sampled * len(batch.trained)


def _is_unlike_its_peers(batch: ScoredBatch, name: str, peers: pd.Series) -> bool:
    """Return whether the other columns are as in all training rows, and not as in the masked ones."""
    encoding = batch.evidence.model.encoding
    others = [other for other in (*batch.amounts, *batch.categories) if other != name]
    if compare(batch.trained, batch.rows, others, encoding):
        return False
    return bool(compare(batch.trained[peers], batch.rows, others, encoding, UNLIKE_ITS_PEERS))


def _is_a_special_group(batch: ScoredBatch, name: str) -> bool:
    """Return whether the other columns say that these rows are unusual in the values that they lack."""
    others = [other for other in batch.amounts if other != name]
    before = batch.trained[name]
    if name not in batch.amounts:
        before = before.eq(before.mode().iloc[0]).astype(float)
    shift = batch.expected_shift(before, batch.trained[others], batch.rows[others])
    return bool(abs(shift) > SPECIAL_GROUP * before.std())


def _renamed_categories(batch: ScoredBatch) -> Iterator[tuple[str, str]]:
    """Yield each category whose levels are all new, and as many and as common as the old, with a clause.

    One new region or period is a single level, and a few of them differ from the old in their shares.
    """
    for name in batch.with_new_levels:
        before = batch.trained[name].value_counts()
        now = batch.rows[name].value_counts()
        before = before[before > 0]
        now = now[now > 0]
        if not 2 <= len(now) <= len(before) or now.sum() < FEWEST_ROWS:
            continue
        counts = np.array([before, np.pad(now, (0, len(before) - len(now)))])
        distance = np.abs(counts[0] / before.sum() - counts[1] / now.sum()).sum() / 2
        is_alike = distance <= NOTABLE or homogeneity(counts) > FALSE_ALARM_RATE
        if (is_alike or _is_the_whole_population(batch)) and _is_missed(batch, [name]):
            new, old = (listing([repr(level) for level in each.index], 3) for each in (now, before))
            yield name, f"has only the new levels {new}, in place of {old}"


def _is_missed(batch: ScoredBatch, names: Sequence[str]) -> bool:
    """Return whether the scores would differ materially with values like training's in these columns."""
    drawn = batch.trained[list(names)].sample(len(batch.rows), replace=True, random_state=0)
    return bool(names) and batch.moves_scores(
        {name: drawn[name].set_axis(batch.rows.index) for name in names}
    )
