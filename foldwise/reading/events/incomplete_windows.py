"""Finds the label windows in which the log has lost events or values, so that their labels would be wrong."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.events import KeyedTable
from foldwise.core.experiment import Label
from foldwise.core.span import moment_text
from foldwise.core.table import Note, Table
from foldwise.core.wording import counted, listing
from foldwise.reading.events.blank_days import MOST_LOST, blank_days, in_days
from foldwise.reading.events.extent import TableExtent
from foldwise.reading.events.label_value import names_needing_values

IF_CLOSED = "If nothing happened then, add a row with a blank key for each of those days."
IF_MEANT = "If a blank means 0 or none, say so with coalesce() in the label's `value`."


def incomplete_windows(
    label: Label, keyed: KeyedTable, table: Table, extent: TableExtent, starts: pd.DatetimeIndex
) -> Iterator[tuple[np.ndarray, str, str]]:
    """Yield for each fault a mask of the windows that it spoils, a clause on it, and a way to overrule it."""
    first = in_days(starts)
    end = in_days(starts + label.within.offset)
    outages = [outage for outage in extent.outages if not outage.may_be_closure]
    overlaps = [(np.minimum(end, each.last + 1) - np.maximum(first, each.first)).clip(0) for each in outages]
    if outages:
        clause = f"has no rows {listing([outage.stretch for outage in outages], most=3)}"
        yield np.sum(overlaps, axis=0) > MOST_LOST * (end - first), clause, IF_CLOSED

    read = names_needing_values(label.value)
    names = [name for name in table.profile.by_name if name.lower() in read]
    for blanks in blank_days(keyed, table, names):
        yield blanks.spoil(first, end), blanks.clause(), IF_MEANT


def complete_cutoffs(
    label: Label, keyed: KeyedTable, table: Table, extent: TableExtent, times: Sequence[pd.Timestamp]
) -> tuple[list[pd.Timestamp], list[Note]]:
    """Return the cutoffs around which the log is complete, and warnings on the others.

    The window after a cutoff gives its labels, and the one before it the features that matter most.
    """
    cutoffs = pd.DatetimeIndex(times)
    starts = cutoffs.append(cutoffs - label.within.offset)
    is_kept = np.ones(len(cutoffs), dtype=bool)
    notes = []
    for is_spoilt, clause, remedy in incomplete_windows(label, keyed, table, extent, starts):
        is_lost = is_spoilt.reshape(2, -1).any(axis=0)
        is_kept &= ~is_lost
        if not is_kept.any():
            raise InputError(
                f"{table.profile.origin}: the table {keyed.name!r} {clause}. That would make the labels or "
                f"the features wrong at every cutoff. Restore the data, or shorten `within`. {remedy}"
            )
        if is_lost.any():
            examples = listing([moment_text(time) for time in cutoffs[is_lost][:3]], total=is_lost.sum())
            message = (
                f"The table {keyed.name!r} {clause}. That would make the labels or the features wrong at "
                f"{counted(int(is_lost.sum()), 'cutoff')}, so these were left out: {examples}. {remedy}"
            )
            notes.append(Note(message, warning=True))
    return list(cutoffs[is_kept]), notes
