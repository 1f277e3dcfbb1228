"""Finds, in a table of labels, the outcome that each prediction of a batch may be judged by."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.core.models.model import Model
from foldwise.core.monitoring.live.incomplete_outcomes import is_one_value
from foldwise.core.monitoring.live.known_outcomes import NEVER, KnownOutcomes, Origin
from foldwise.core.monitoring.live.outcomes import Labels, is_missing_code
from foldwise.core.monitoring.live.review import Batch
from foldwise.core.monitoring.live.rival_matches import Match, MatchTest
from foldwise.core.monitoring.live.rounds import IdHistory
from foldwise.core.monitoring.reference import ReferencePerformance

# Labels that agree with the trained ones on this share of the rows are those, with a few corrections.
SHARE_IN_A_COPY = 0.99
# Ids that were scored again were chosen by their last outcome if this share of them had the same one.
SHARE_IN_A_SELECTION = 0.95
# Of an id's rows in a table without periods, this many before the last are compared with it.
MOST_EARLIER_ROWS = 60


@dataclass(frozen=True)
class LoggedRows:
    """The ids and periods of a batch's predictions, and what the log knows of them.

    Every array has one entry, or one row, for each prediction.
    """

    keys: np.ndarray  # The `hashes` of the id, and of the id and the period: shape (n_rows, 2).
    output: np.ndarray  # The predictor's.
    has_id: np.ndarray
    has_periods: bool
    trained_on_id: np.ndarray
    trained_on_period: np.ndarray
    round: int
    is_scored_again: bool  # Another version scored the same table before.
    is_first_of_version: np.ndarray  # No earlier batch of this version holds the id.
    history: IdHistory

    def shares_a_key(self, *, by_period: bool) -> np.ndarray:
        """Return a mask of the rows that have the same key as another row of the batch."""
        return pd.Index(self.keys[:, int(by_period)]).duplicated(keep=False)

    def awaited(self, known: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that have no outcome, though rows like them have one.

        Rows that the version was trained on, and ids that were scored before, may be unable to get one.
        """
        was_scored = self.history.first < self.round
        kind = 2 * self.trained_on_id + was_scored
        is_joinable = self.has_id & ~self.shares_a_key(by_period=self.has_periods)
        return ~known & is_joinable & np.isin(kind, kind[known])


@dataclass(frozen=True)
class OutcomeTable:
    """One reading of a table that holds outcomes."""

    labels: Labels
    origin: Origin
    read_at: np.datetime64
    arrived: int  # The round during which a table with this content was first read.


@dataclass
class OutcomeMatcher:
    """Joins one table of outcomes to one version's batches, and counts what it could not use."""

    table: OutcomeTable
    reference: ReferencePerformance
    read_training_labels: Callable[[], Labels]
    counts: Counter[str] = field(default_factory=Counter)  # Counts rows by what became of them.

    @property
    def model(self) -> Model:
        return self.reference.model

    def doubt(
        self,
        batch: Batch,
        rows: LoggedRows,
        known: KnownOutcomes,
        read_others: Callable[[], Iterable[tuple[Batch, LoggedRows]]],
        tolerance: float,
    ) -> str | None:
        """Return why the outcomes that this batch would take by their order may not be its own, or None.

        `read_others` gives the version's other batches.
        """
        labels = self.table.labels
        history = rows.history
        is_own = (history.round_for(self.table.arrived) == rows.round) & ~rows.shares_a_key(by_period=False)
        places = np.where(is_own, labels.places(rows.keys, by_period=False), -1)
        y = self._usable_at(places)
        kept = np.where(known.is_final, known.outcome, np.nan)
        is_new = ~np.isnan(y) & (y != kept)
        if not is_new.any():
            return None

        def rivals() -> Iterator[tuple[Batch, Match]]:
            if (history.first == history.last).all():
                return
            for other, theirs in read_others():
                is_waiting = (theirs.round > theirs.history.answered) & ~theirs.shares_a_key(by_period=False)
                found = pd.Index(theirs.keys[is_waiting, 0]).get_indexer(rows.keys[:, 0])
                if (found >= 0).any():
                    yield other, Match(np.where(found >= 0, y, np.nan), theirs.output[is_waiting][found])

        earlier_rows = self._earlier_rows(np.where(is_new, places, -1))
        self.counts["conflicting"] += int(
            (~np.isnan(earlier_rows + y) & (earlier_rows != y)).any(axis=0).sum()
        )
        previous = np.where(history.answered < rows.round, history.outcome, np.nan)
        is_waiting = known.is_final & (history.answered == rows.round) & (history.last > rows.round)
        test = MatchTest(batch, Match(y, rows.output), self.reference, tolerance)
        doubt = test.doubt_from_repeated_ids(earlier_rows, previous)
        # A table that still holds the previous outcomes gives this batch none.
        if doubt or _is_copy(y, previous, share=1.0):
            return doubt
        return test.doubt_from_changes(kept, is_waiting, rivals()) or test.doubt_from_other_batches(rivals())

    def _earlier_rows(self, places: np.ndarray) -> np.ndarray:
        """Return each id's outcomes before its row at `places`, nearest first: shape (n_steps, n_ids)."""
        steps = []
        for _ in range(MOST_EARLIER_ROWS):
            places = self.table.labels.preceding(places)
            if (places < 0).all():
                break
            steps.append(self._usable_at(places))
        return np.reshape(steps, (len(steps), len(places)))

    def _usable_at(self, places: np.ndarray) -> np.ndarray:
        """Return the table's outcomes at these positions, with NaN for -1 and for a missing-value code."""
        y = _values_at(self.table.labels, places, self.model)
        return np.where(is_missing_code(y, self.reference), np.nan, y)

    def join(self, rows: LoggedRows, known: KnownOutcomes) -> KnownOutcomes:
        """Return the batch's known outcomes, with those of the table added."""
        labels = self.table.labels
        by_period = labels.has_periods and rows.has_periods
        places = labels.places(rows.keys, by_period=by_period)
        y = _values_at(labels, places, self.model)
        self.counts["found"] += int((places >= 0).sum())
        self.counts["impossible"] += int(((places >= 0) & np.isnan(y)).sum())
        is_code = is_missing_code(y, self.reference)
        self.counts["coded"] += int(is_code.sum())
        y[is_code] = np.nan
        y = self._leave_out(y, "ambiguous", rows.shares_a_key(by_period=by_period), known)

        trained = rows.trained_on_period if by_period else rows.trained_on_id
        supplied_at = np.full(len(y), NEVER)
        earlier = np.full(len(y), np.nan)
        if self.table.origin is Origin.TRAINING_SOURCE:
            y = self._leave_out(y, "trained", trained, known)
            if not by_period:
                y = self._leave_out(y, "repeated", ~rows.is_first_of_version, known)
        else:
            earlier = self._learned_labels(rows, trained & ~np.isnan(y), by_period)
            y = self._without_copied_training_labels(y, earlier, rows, known, by_period)
            supplied_at[:] = self.table.read_at
            if not by_period:
                y, is_own, earlier = self._in_rounds(y, earlier, rows, known)
                supplied_at[~is_own] = NEVER

        weight = np.full(len(y), np.nan) if labels.weight is None else np.r_[labels.weight, np.nan][places]
        updated = known.updated(y, weight, self.table.origin, supplied_at, earlier)
        if self.table.origin is not Origin.TRAINING_SOURCE:
            self.counts["corrected"] += int((known.is_final & (updated.outcome != known.outcome)).sum())
        self.counts["overruled"] += int((~np.isnan(y) & (updated.outcome != y)).sum())
        return updated

    def _without_copied_training_labels(
        self, y: np.ndarray, learned: np.ndarray, rows: LoggedRows, known: KnownOutcomes, by_period: bool
    ) -> np.ndarray:
        """Return `y` without the outcomes that only repeat the labels that the version was trained on.

        Supplied outcomes count as new labels unless nearly all equal the `learned` ones. They are then left
        out if they are for the same period, or if the id was scored before, as after a retraining on the
        outcomes of an earlier prediction.
        """
        if not _is_copy(y, learned, SHARE_IN_A_COPY):
            return y
        was_scored = rows.is_scored_again | (rows.history.first < rows.round)
        y = self._leave_out(y, "trained", ~np.isnan(learned) & (by_period | was_scored), known)
        self.counts["unchanged"] += int((y == learned).sum())
        return y

    def _in_rounds(
        self, y: np.ndarray, learned: np.ndarray, rows: LoggedRows, known: KnownOutcomes
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the outcomes that this batch takes, a mask of those of its own round, and earlier labels.

        The module `rounds` explains which prediction an outcome belongs to when there is no period.
        """
        history = rows.history
        belongs_to = history.round_for(self.table.arrived)
        is_own = belongs_to == rows.round
        previous = np.where(is_own & (history.answered < rows.round), history.outcome, np.nan)
        # A table that has only grown by other ids still holds the previous outcomes of these.
        if _is_copy(y, previous, share=1.0):
            is_own &= np.isnan(previous)

        # A later version's first prediction may share the id's first outcome. If those outcomes are all
        # alike, the others have dropped out since, and what is left says nothing of this version.
        is_shared = rows.is_first_of_version & (belongs_to == history.first) & (history.first < rows.round)
        if is_one_value(y[is_shared & ~np.isnan(y)]):
            is_shared[:] = False
        y = self._leave_out(y, "repeated", ~(is_own | is_shared), known)

        # Where the ids were not chosen by their last outcome, to allow for it would excuse a lasting fall.
        shares = pd.Series(previous).value_counts(normalize=True)
        if shares.max() >= SHARE_IN_A_SELECTION:
            return y, is_own, np.where(np.isnan(previous), learned, previous)
        return y, is_own, learned

    def _learned_labels(self, rows: LoggedRows, wanted: np.ndarray, by_period: bool) -> np.ndarray:
        """Return the label that the version learned for each wanted row, and NaN for the others."""
        if not wanted.any():
            return np.full(len(wanted), np.nan)
        places = self._training_labels.places(rows.keys, by_period=by_period)
        return _values_at(self._training_labels, np.where(wanted, places, -1), self.model)

    @cached_property
    def _training_labels(self) -> Labels:
        return self.read_training_labels()

    def _leave_out(self, y: np.ndarray, why: str, rows: np.ndarray, known: KnownOutcomes) -> np.ndarray:
        """Return `y` without the flagged rows, and count those of them that have no outcome as a result."""
        self.counts[why] += int((rows & ~np.isnan(y) & ~known.is_known).sum())
        return np.where(rows, np.nan, y)


def _values_at(labels: Labels, places: np.ndarray, model: Model) -> np.ndarray:
    """Return the outcomes at these positions in `labels`, with NaN where the position is -1."""
    y = np.full(len(places), np.nan)
    y[places >= 0] = labels.y(places[places >= 0], model)
    return y


def _is_copy(y: np.ndarray, older: np.ndarray, share: float) -> bool:
    """Return whether this share of the labels repeat the older ones, which were not all alike."""
    both = ~np.isnan(y) & ~np.isnan(older)
    if not both.any() or is_one_value(older[both]):
        return False
    return bool(np.mean(y[both] == older[both]) >= share)
