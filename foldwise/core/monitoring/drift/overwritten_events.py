"""Finds the columns of an event table that are overwritten after the event, such as an order's status.

One export cannot show that. Between two exports, the events that were recent in the first change, and the
older ones do not. Features of such a column know more in training than they can when a row is scored.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.table import TableSummary

RECENT_DAYS = 30
# Fewer changes than these, among the recent events, are taken for corrections.
FEWEST_CHANGED = 10
LEAST_SHARE = 0.02
# A level that is renamed, or an amount that is converted, changes old and recent events alike.
LEAST_RATIO_TO_OLDER = 3


def overwritten_features(old: Evidence, new: Evidence) -> dict[str, str]:
    """Return the candidate's features that read an overwritten column, each with a clause on the evidence."""
    earlier = {table.name: table for table in old.data.profile.tables}
    clauses = {}
    for table in new.data.profile.tables:
        if table.name not in earlier:
            continue
        if old.experiment.tables[table.name].definition != new.experiment.tables[table.name].definition:
            continue
        for column, share in overwritten_columns(earlier[table.name], table):
            clauses[table.name, column] = (
                f"comes from {column}, which is overwritten after the event: it has since changed in about "
                f"{share:.0%} of the latest rows that the champion read from {table.name}"
            )
    return {
        name: clauses[recipe.table, recipe.column]
        for name, recipe in new.data.profile.event_features.items()
        if recipe.column and (recipe.table, recipe.column) in clauses
    }


def overwritten_columns(before: TableSummary, now: TableSummary) -> Iterator[tuple[str, float]]:
    """Yield each overwritten column, with the estimated share of the recent events in which it changed.

    Only the days on which both exports have the very same events are compared.
    """
    if not (before.checksums and now.checksums):
        return
    old = before.checksums
    new = now.checksums
    same_events = set(zip(old.days, old.events, strict=True)) & set(zip(new.days, new.events, strict=True))
    days = sorted(day for day, _ in same_events)
    n_recent = min(RECENT_DAYS, len(days) // 3)
    if not n_recent:
        return
    n_events = pd.Series(before.rows_by_day, before.days).loc[days].to_numpy()
    for column in sorted(old.cells.keys() & new.cells.keys()):
        old_counters = np.reshape(old.cells[column], (len(old.days), -1))[np.searchsorted(old.days, days)]
        new_counters = np.reshape(new.cells[column], (len(new.days), -1))[np.searchsorted(new.days, days)]
        n_changed = np.square(new_counters - old_counters).mean(axis=1) / 2
        n_recent_changed = n_changed[-n_recent:].sum()
        recent_share = n_recent_changed / n_events[-n_recent:].sum()
        older_share = n_changed[:-n_recent].sum() / n_events[:-n_recent].sum()
        least_share = max(LEAST_SHARE, LEAST_RATIO_TO_OLDER * older_share)
        if n_recent_changed >= FEWEST_CHANGED and recent_share >= least_share:
            yield column, min(float(recent_share), 1.0)
