"""Works out the outcomes of logged predictions with the experiment's `label`, once their windows close."""

from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa

from foldwise.core.data.outages import outages_since
from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import Label
from foldwise.core.monitoring.live.known_outcomes import KnownOutcomes, Origin
from foldwise.core.monitoring.live.outcomes import as_outcomes
from foldwise.core.monitoring.live.rounds import as_moment
from foldwise.core.span import moment_text
from foldwise.core.table import Table
from foldwise.reading.events.extent import TableExtent, extent_of, rows_by_day
from foldwise.reading.events.incomplete_windows import incomplete_windows
from foldwise.reading.events.keyed_tables import require_columns
from foldwise.reading.events.labels import compute_labels
from foldwise.reading.table_sources import TableSources


class Labeller:
    """A labeller of batches from the label's table as it is now.

    Versions that read that table in the same way share one reading of it.
    """

    def __init__(self, stack: ExitStack) -> None:
        """Take the `stack` on which tables are opened. They stay open until it closes."""
        self._stack = stack
        self._opened: dict[str, tuple[Table, TableExtent] | InputError] = {}
        self.counts: Counter[str] = Counter()  # The number of rows without an outcome, for each reason.
        self._first_to_close: tuple[datetime, str] | None = None

    @property
    def waiting(self) -> str | None:
        """Return a sentence on when the next outcomes will be known, or None if no window is open."""
        return self._first_to_close[1] if self._first_to_close else None

    def label(
        self, evidence: Evidence, sources: TableSources, predictions: pa.Table, known: KnownOutcomes
    ) -> KnownOutcomes:
        """Return a batch's known outcomes, with those of the windows that have closed.

        Raise an InputError if the label's table cannot be used.
        """
        label = evidence.experiment.label
        events = evidence.data.profile.events
        assert label and events
        table, extent = self._open(evidence, label, sources)
        ids = predictions["id"].to_pandas()
        starts = pd.to_datetime(predictions["period"].to_pandas(), format="ISO8601")
        ends = starts + label.within.offset
        closed_until = extent.closed_until(label.within)

        # The version learned what happened up to the end of its last window, for these same entities.
        is_learned = starts < events.cutoffs[-1] + label.within.offset
        # In a table that no longer reaches back so far, every entity would seem to have done nothing.
        is_covered = starts >= extent.first
        is_interrupted = _is_interrupted(evidence, label, table, extent, starts)
        is_closed = ends <= closed_until
        # Events can arrive late, so an outcome is worked out again for as long as its window lasted.
        is_settled = known.is_known & (ends + label.within.offset <= closed_until)
        self.counts["overlapping"] += int(is_learned.sum())
        self.counts["uncovered"] += int((~is_learned & ~is_covered & ~known.is_known).sum())
        self.counts["interrupted"] += int((~is_learned & is_interrupted & ~known.is_known).sum())
        is_open = ~is_learned & ~is_closed
        if is_open.any():
            self._note_open_window(label, ends[is_open].min(), extent)

        is_complete = is_covered & is_closed & ~is_interrupted
        is_due = (ids.notna() & ~is_learned & is_complete & ~is_settled).to_numpy()
        if not is_due.any():
            return known
        labels = compute_labels(label, events, {label.table: table}, ids[is_due], starts[is_due])
        y = np.full(len(ids), np.nan)
        y[is_due] = as_outcomes(labels, evidence.model)
        self.counts["impossible"] += int((labels.notna().to_numpy() & np.isnan(y[is_due])).sum())

        blanks = np.full(len(y), np.nan)
        weight = predictions["weight"].to_numpy() if "weight" in predictions.column_names else blanks
        # A closed window's label is final, as a supplied outcome is.
        now = np.full(len(y), as_moment(datetime.now(UTC)))
        return known.updated(y, weight, Origin.TRAINING_SOURCE, supplied_at=now, earlier=blanks)

    def _open(self, evidence: Evidence, label: Label, sources: TableSources) -> tuple[Table, TableExtent]:
        """Return the label's table and the times that it spans. A failure to open it is cached too."""
        assert evidence.data.profile.events
        keyed = evidence.data.profile.events.table(label.table)
        cache_key = f"{keyed} {sources.experiment.tables}"
        if cache_key not in self._opened:
            try:
                table = self._stack.enter_context(sources.as_of(None).open(only=[label.table]))[label.table]
                require_columns(keyed, table)
                self._opened[cache_key] = table, extent_of(table, keyed)
            except InputError as error:
                self._opened[cache_key] = error
        opened = self._opened[cache_key]
        if isinstance(opened, InputError):
            raise opened
        return opened

    def _note_open_window(self, label: Label, end: datetime, extent: TableExtent) -> None:
        if self._first_to_close is None or end < self._first_to_close[0]:
            sentence = (
                f"The next window closes on {moment_text(end)}, and the table {label.table!r} runs to "
                f"{moment_text(extent.last)}."
            )
            self._first_to_close = end, sentence


def _is_interrupted(
    evidence: Evidence, label: Label, table: Table, extent: TableExtent, starts: pd.Series
) -> pd.Series:
    """Return a mask of the windows in which the label's table has lost events or values.

    In such a window, every entity would seem to have done nothing.
    """
    assert evidence.data.profile.events
    trained = next(summary for summary in evidence.data.profile.tables if summary.name == label.table)
    keyed = evidence.data.profile.events.table(label.table)
    flags = pd.Series(False, starts.index)
    for is_spoilt, _, _ in incomplete_windows(label, keyed, table, extent, pd.DatetimeIndex(starts)):
        flags |= is_spoilt
    for outage in outages_since(trained.days, rows_by_day(table, str(keyed.time))):
        first = pd.Timestamp(outage.first, unit="D")
        end = pd.Timestamp(outage.last + 1, unit="D")
        flags |= (starts < end) & (starts + label.within.offset > first)
    return flags
