"""Finds outcomes without a period that may belong to other predictions than `rounds` gives them to.

The best fit does not decide the match, since a batch that was scored badly would then lose its outcomes to
a sound one. It only shows that the match is in doubt, and each `doubt_` function returns the reason or None.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from foldwise.core.families.family import Targets
from foldwise.core.monitoring.excess import FALSE_ALARM
from foldwise.core.monitoring.live.incomplete_outcomes import is_one_value
from foldwise.core.monitoring.live.review import FEWEST_ROWS, Batch
from foldwise.core.monitoring.reference import ReferencePerformance, winsorized

# Two reports are of different periods if they differ this often, relative to unrelated outcomes.
SHARE_OF_CHANCE = 0.5
ADD_TIME = (
    "To have such outcomes matched exactly, name the period's column with `time`, train again, and keep that "
    "column in the scored rows and the outcomes."
)


@dataclass(frozen=True)
class Match:
    """One way to pair a batch's ids with outcomes and predictions. Each array has a row for each id."""

    y: np.ndarray  # NaN where the id has no outcome in this match.
    output: np.ndarray


@dataclass(frozen=True)
class MatchTest:
    """Compares the match that the order of arrival gives one batch with its rivals."""

    batch: Batch
    match: Match
    reference: ReferencePerformance
    tolerance: float

    def doubt_from_repeated_ids(self, earlier_rows: np.ndarray, previous: np.ndarray) -> str | None:
        """Return why an id's last row in the table may not be its newest.

        `earlier_rows` has shape (n_steps, n_ids): the outcome one row before each id's last, then two rows
        before, and so on, or NaN. `previous` is each id's outcome in an earlier batch.
        """
        y = self.match.y
        # A table that has grown since it gave the previous outcomes is in order.
        if any(_is_repeated(previous, other) for other in earlier_rows):
            return None
        for other in earlier_rows:
            rival = Match(np.where(np.isnan(other), y, other), self.match.output)
            is_contested = _is_another_period(rival.y, y) and not self._fits_better(self.match, rival)
            if is_contested or self._is_explained_by(rival):
                count = (~np.isnan(y) & ~np.isnan(other) & (other != y)).sum()
                return (
                    f"The table has rows with different outcomes for {count:,} of the ids, and their last "
                    f"rows may not be the ones for {_named(self.batch)}. Give one row for each id. {ADD_TIME}"
                )
        return None

    def doubt_from_changes(
        self, kept: np.ndarray, is_waiting: np.ndarray, rivals: Iterable[tuple[Batch, Match]]
    ) -> str | None:
        """Return why a table that would replace the `kept` outcomes may be a later batch's instead.

        `is_waiting` flags the ids that have a later prediction without an outcome.
        """
        is_listed = ~np.isnan(self.match.y)
        # A list of only the rows to correct changes them all, but leaves most waiting ids out.
        covers_waiting = 2 * (is_listed & is_waiting).sum() > is_waiting.sum()
        if not (covers_waiting and _is_another_period(kept, self.match.y)):
            return None
        wins = [self._fits_better(self.match, rival) for _, rival in rivals]
        if wins and all(wins):
            return None
        return (
            f"The table would replace many outcomes of {_named(self.batch)}, but may hold those of a later "
            "batch of the same ids. If it does, give it again after the next scoring. If it is a correction, "
            f"first delete that batch's file in the log's `outcomes` folder. {ADD_TIME}"
        )

    def doubt_from_other_batches(self, rivals: Iterable[tuple[Batch, Match]]) -> str | None:
        """Return why outcomes that show a fall may be those of another batch that waits for some."""
        if not self._has_fallen(self.match):
            return None
        for other, rival in rivals:
            if self._is_explained_by(rival):
                return (
                    f"By their order of arrival, the outcomes belong to {_named(self.batch)}. But they fit "
                    f"{_named(other)} far better, so either they are its outcomes, or performance has "
                    f"fallen. Move the file of the batch that they are not for out of the log, and give them "
                    f"again. {ADD_TIME}"
                )
        return None

    def _is_explained_by(self, rival: Match) -> bool:
        """Return whether the match shows a fall that the rival does not, on the ids that both have."""
        own, rival = _on_shared_ids(self.match, rival)
        if not (self._fits_better(rival, own) and self._has_fallen(own)):
            return False
        # Predictions that hardly vary show no fall on anyone's outcomes, so the rival must beat chance too.
        shuffled = Match(rival.y, np.random.default_rng(0).permutation(rival.output))
        return self._fits_better(rival, shuffled) and not self._has_fallen(rival)

    def _fits_better(self, first: Match, second: Match) -> bool:
        """Return whether the first match has the lower loss, by a paired test at the level of an alarm."""
        first, second = _on_shared_ids(first, second)
        if len(first.y) < FEWEST_ROWS:
            return False
        losses = self.reference.model.family.losses
        gains = losses(self._y(second), second.output) - losses(self._y(first), first.output)
        gains = winsorized(gains, losses(self.reference.targets.y, self.reference.output))
        return bool(gains.mean() > -ndtri(FALSE_ALARM) * gains.std() / np.sqrt(len(gains)))

    def _has_fallen(self, match: Match) -> bool:
        known, _ = _on_shared_ids(match, match)
        if len(known.y) < FEWEST_ROWS:
            return False
        excess = self.reference.excess(Targets(self._y(known)), known.output, robust=True)
        return excess.alarm_ratio(self.tolerance) > 1

    def _y(self, match: Match) -> np.ndarray:
        return match.y.astype(np.intp) if self.reference.has_classes else match.y


def _on_shared_ids(first: Match, second: Match) -> tuple[Match, Match]:
    both = ~np.isnan(first.y) & ~np.isnan(second.y)
    return Match(first.y[both], first.output[both]), Match(second.y[both], second.output[both])


def _is_repeated(older: np.ndarray, y: np.ndarray) -> bool:
    """Return whether the two have some ids in common, and agree on all of them."""
    both = ~np.isnan(older) & ~np.isnan(y)
    return bool(both.any() and (older[both] == y[both]).all())


def _is_another_period(older: np.ndarray, y: np.ndarray) -> bool:
    """Return whether `y` differs from the `older` outcomes too often to be a correction of them.

    Older outcomes that are all alike are placeholders, which any table may fill in.
    """
    both = ~np.isnan(older) & ~np.isnan(y)
    if both.sum() < FEWEST_ROWS or is_one_value(older[~np.isnan(older)]):
        return False
    older_shares, shares = (pd.Series(values[both]).value_counts(normalize=True) for values in (older, y))
    differing_by_chance = 1 - (older_shares * shares).sum()
    return bool(np.mean(older[both] != y[both]) > SHARE_OF_CHANCE * differing_by_chance)


def _named(batch: Batch) -> str:
    return f"the batch of {batch.scored_at:%Y-%m-%d} ({batch.key})"
