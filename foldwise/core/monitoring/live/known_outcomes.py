"""The outcomes that are kept for one batch, and which of two reports of an outcome stands."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pandas as pd

NEVER = np.datetime64("NaT", "us")


class Origin(StrEnum):
    """Where an outcome was read."""

    TRAINING_SOURCE = "source"
    OUTCOMES_KEY = "outcomes.source"
    FLAG = "--outcomes"


@dataclass(frozen=True)
class KnownOutcomes:
    """What is known of a batch's outcomes.

    Every array has one entry for each prediction of the batch, and is blank where nothing is known.
    """

    outcome: np.ndarray  # The number, or the position among the classes.
    weight: np.ndarray
    origin: np.ndarray  # An `Origin`, or "" where that was not recorded.
    # When the outcome was first supplied for this very prediction. Without that it is provisional.
    supplied_at: np.ndarray
    listed: np.ndarray  # What the table of `outcomes.source` said when it was last read.
    earlier: np.ndarray  # The label that the id had before it was scored.

    @classmethod
    def of(cls, stored: pd.DataFrame) -> "KnownOutcomes":
        """Return the outcomes in a frame that `as_frame` made. A column that it lacks is blank."""
        numbers = stored.reindex(columns=["outcome", "weight", "listed", "earlier"]).astype(float)
        others = stored.reindex(columns=["origin", "supplied_at"])
        return cls(
            origin=others["origin"].astype("str").fillna("").to_numpy(dtype=object),
            supplied_at=pd.to_datetime(others["supplied_at"]).to_numpy(dtype=NEVER.dtype),
            **{str(name): column.to_numpy() for name, column in numbers.items()},
        )

    def as_frame(self) -> pd.DataFrame:
        return pd.DataFrame(vars(self)).astype({"origin": "str"})

    @property
    def is_known(self) -> np.ndarray:
        return ~np.isnan(self.outcome)

    @property
    def is_final(self) -> np.ndarray:
        return ~np.isnat(self.supplied_at)

    def updated(
        self, y: np.ndarray, weight: np.ndarray, origin: Origin, supplied_at: np.ndarray, earlier: np.ndarray
    ) -> "KnownOutcomes":
        """Return these outcomes after a table has been read. NaN in `y` or `weight` changes nothing."""
        found = ~np.isnan(y)
        taken = found & (~self.is_known | self._is_replaceable(y, origin))
        updated = replace(
            self,
            outcome=np.where(taken, y, self.outcome),
            weight=np.where(taken & ~np.isnan(weight), weight, self.weight),
            origin=np.where(taken, origin.value, self.origin),
            supplied_at=np.where(taken & ~self.is_final, supplied_at, self.supplied_at),
            earlier=np.where(taken & ~self.is_final, earlier, self.earlier),
        )
        if origin is Origin.OUTCOMES_KEY:
            return replace(updated, listed=np.where(found, y, self.listed))
        return updated

    def _is_replaceable(self, y: np.ndarray, origin: Origin) -> np.ndarray:
        """Return a mask of the known outcomes that `y`, read from `origin`, may replace."""
        if origin is Origin.FLAG:
            return np.ones(len(y), dtype=bool)
        if origin is Origin.OUTCOMES_KEY:
            # That table is read at every look, so only a change in it undoes a correction made by hand.
            has_changed = ~np.isnan(self.listed) & (y != self.listed)
            return has_changed | (self.origin != Origin.FLAG.value)

        # Outcomes of no recorded origin are taken for the source's own only if it holds every one of them.
        unrecorded = self.is_known & (self.origin == "")
        are_its_own = np.array_equal(y[unrecorded], self.outcome[unrecorded])
        return (self.origin == Origin.TRAINING_SOURCE.value) | (unrecorded & are_its_own)
