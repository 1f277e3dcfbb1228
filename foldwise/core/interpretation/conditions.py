"""The conditions on one column that the searches for a slice try, alone and in pairs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from foldwise.core.interpretation.bands import Bands
from foldwise.core.interpretation.held_out import HeldOut

MOST_COLUMNS = 200


class Condition(NamedTuple):
    """The condition that a row lies in a column's parts from `first` to `last` or, if negated, does not."""

    bands: Bands
    first: int
    last: int
    is_negated: bool = False

    def holds_for(self, codes: np.ndarray) -> np.ndarray:
        """Return whether it holds for each of these parts of its column."""
        return ((codes >= self.first) & (codes <= self.last)) != self.is_negated

    @property
    def holds(self) -> np.ndarray:
        """A mask of the rows that meet the condition."""
        return self.holds_for(self.bands.codes)

    @property
    def rule(self) -> str:
        if self.is_negated:
            return f"{self.bands.column} is not {self.bands.labels[self.first]}"
        return self.bands.rule(self.first, self.last)


def searched_columns(held_out: HeldOut, features: Sequence[str]) -> list[str]:
    """Return the experiment's `slices`, then the features, then the columns that were set aside."""
    evidence = held_out.evidence
    others = [
        column.name
        for column in evidence.data.profile.columns
        if evidence.data.roles[column.name].name in ("ignored", "time") and column.kind != "text"
    ]
    names = dict.fromkeys([*evidence.experiment.slices, *features, *others])
    return [name for name in names if name != evidence.experiment.target][:MOST_COLUMNS]


def runs(parts: Bands) -> Iterator[Condition]:
    """Yield each part of the column, and each run of bands from either end."""
    for k in range(len(parts.labels)):
        yield Condition(parts, k, k)
    last = len(parts.ends) - 1
    for k in range(1, last):
        yield Condition(parts, 0, k)
        yield Condition(parts, k, last)


def all_but_one(parts: Bands) -> Iterator[Condition]:
    """Yield the condition "is not this level" for each level of a category.

    A category of two levels yields none, since each would only name the other level.
    """
    if not parts.ends and len(parts.labels) > 2:
        for k in range(len(parts.labels)):
            yield Condition(parts, k, k, is_negated=True)
