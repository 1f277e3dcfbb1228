"""Decides which prediction an outcome belongs to, when an id is scored again and there is no period.

Each newly scored table starts a round. An id's first outcome belongs to its first prediction. A later table
corrects that outcome, unless the id has been scored again and a round began in between. The table then
holds the id's next outcome. The id's last prediction would not do for either: those who leave drop out of
later batches because they left.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd

from foldwise.core.monitoring.live.known_outcomes import KnownOutcomes
from foldwise.core.monitoring.live.review import Batch

NO_ROUND = -1


@dataclass(frozen=True)
class Rounds:
    """The rounds of a prediction log, numbered from 0."""

    of_batch: dict[str, int]  # By the batch's key.
    first_batches: list[Batch]

    @classmethod
    def of(cls, batches: Sequence[Batch]) -> "Rounds":
        """Return the rounds of these batches, oldest first. A table scored by two versions is one round."""
        of_batch = {}
        first_batches: list[Batch] = []
        for batch in batches:
            alike = [number for number, first in enumerate(first_batches) if _is_same_table(first, batch)]
            of_batch[batch.key] = alike[-1] if alike else len(first_batches)
            if not alike:
                first_batches.append(batch)
        return cls(of_batch, first_batches)

    def at(self, moments: np.ndarray) -> np.ndarray:
        """Return the newest round that had begun at each of these moments."""
        starts = np.array([as_moment(batch.scored_at) for batch in self.first_batches])
        return np.searchsorted(starts, moments, side="right") - 1

    def is_scored_again(self, batch: Batch) -> bool:
        """Return whether another version scored this batch's table before."""
        return self.first_batches[self.of_batch[batch.key]].key != batch.key


def as_moment(time: datetime) -> np.datetime64:
    """Return a time in UTC as NumPy holds it, which is without a zone."""
    return np.datetime64(time.replace(tzinfo=None), "us")


def _is_same_table(first: Batch, later: Batch) -> bool:
    """Return whether two versions scored the same table, judging by its size and its inputs' summaries."""
    if first.version == later.version or first.rows != later.rows:
        return False
    shared = first.inputs.keys() & later.inputs.keys()
    return bool(shared) and all(first.inputs[name] == later.inputs[name] for name in shared)


@dataclass(frozen=True)
class IdHistory:
    """What the log holds about some ids. Every array has one entry for each."""

    first: np.ndarray  # The round in which the id was first scored.
    last: np.ndarray  # The round in which it was last scored.
    answered: np.ndarray  # The newest round in which its prediction has a supplied outcome.
    outcome: np.ndarray  # That outcome.
    arrived: np.ndarray  # The round during which that outcome was supplied.
    following: np.ndarray  # The round of the prediction that the id's next outcome belongs to.

    def round_for(self, table_arrived: int) -> np.ndarray:
        """Return the round that each id's outcome belongs to, in a table first seen during this round."""
        moves_on = (table_arrived > self.arrived) & (self.following != NO_ROUND)
        # A table from before the newest outcome has been joined already, to an earlier prediction.
        is_outdated = table_arrived < self.arrived
        return np.select(
            [self.answered == NO_ROUND, moves_on, is_outdated],
            [self.first, self.following, NO_ROUND],
            default=self.answered,
        )


class IdHistories:
    """The `IdHistory` of every id in a log."""

    def __init__(self, rounds: Rounds, logged: Iterable[tuple[Batch, np.ndarray, KnownOutcomes]]) -> None:
        """Build the histories from `logged`.

        It gives each batch, in the order of the rounds, with its ids' hashes and its outcomes.
        """
        self._ids = pd.Index([], dtype=np.uint64)
        self._all = _unanswered(0, NO_ROUND)
        for batch, ids, known in logged:
            number = rounds.of_batch[batch.key]
            self._add_new(ids, number)
            places = self._ids.get_indexer(ids)
            history = self._all
            history.last[places] = number

            # Scoring may run more often than outcomes come. The next outcome then speaks of the time
            # since the last one arrived, so it belongs to the prediction that was current at that time.
            is_due = (number > history.answered[places]) & (number >= history.arrived[places])
            history.following[places[is_due & (history.following[places] == NO_ROUND)]] = number

            final = known.is_final
            answered = places[final]
            history.answered[answered] = number
            history.outcome[answered] = known.outcome[final]
            history.arrived[answered] = rounds.at(known.supplied_at[final])
            history.following[answered] = NO_ROUND

    def of(self, ids: np.ndarray) -> IdHistory:
        """Return the history of these logged ids."""
        places = self._ids.get_indexer(ids)
        return IdHistory(**{name: values[places] for name, values in vars(self._all).items()})

    def _add_new(self, ids: np.ndarray, number: int) -> None:
        new = pd.unique(ids[self._ids.get_indexer(ids) < 0])
        if not len(new):
            return
        self._ids = self._ids.append(pd.Index(new))
        added = vars(_unanswered(len(new), number))
        self._all = IdHistory(**{name: np.r_[old, added[name]] for name, old in vars(self._all).items()})


def _unanswered(count: int, first_round: int) -> IdHistory:
    """Return the history of `count` ids that were first scored in this round, and have no outcome yet."""
    return IdHistory(
        first=np.full(count, first_round, dtype=np.int32),
        last=np.full(count, first_round, dtype=np.int32),
        answered=np.full(count, NO_ROUND, dtype=np.int32),
        outcome=np.full(count, np.nan),
        arrived=np.full(count, NO_ROUND, dtype=np.int32),
        following=np.full(count, NO_ROUND, dtype=np.int32),
    )
