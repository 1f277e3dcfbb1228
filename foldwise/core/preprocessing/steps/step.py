"""What every preprocessing step says: how it learns, what terms it makes, what transformer it becomes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from foldwise.core.data.features import Features, Rows
from foldwise.core.preprocessing.sufficient_statistics import Summary, Totals

LevelRows = Annotated[int, Field(ge=1)] | Literal["auto"]
Reread = Callable[[], Iterable[Rows]]  # Passes over a training set's rows once more.
# Under `auto`, a level is too rare if it has fewer rows than both of these.
ENOUGH_ROWS, ENOUGH_SHARE = 10, 0.02


@dataclass(frozen=True)
class Basis:
    """The settings that shape the design."""

    degree: int = 1
    standardize: bool = True
    intercept: bool = True
    drop_first: bool = True
    always_centre: bool = False  # Centre even unscaled numbers, to keep digits, if the fit is the same.
    min_level_rows: int | Literal["auto"] = 1
    pool_all_zero: bool = False  # A small level whose target is always 0 counts as too rare.

    def fewest_rows(self, totals: Totals) -> float:
        """How many rows a level, or a number's blanks, need for a term of their own."""
        if self.min_level_rows != "auto":
            return self.min_level_rows
        return min(ENOUGH_ROWS, ENOUGH_SHARE * max(totals.n, totals.total))


@dataclass(frozen=True)
class Term:
    """One column of the design."""

    name: str
    columns: tuple[str, ...]
    kind: Literal["number", "blank", "level"]


@dataclass(frozen=True)
class Step(ABC):
    """A subclass's fields are what it learned. The Encoding stores them under the same names."""

    name: ClassVar[str]  # In the saved pipeline.
    features: Features
    basis: Basis

    @classmethod
    @abstractmethod
    def learn(cls, features: Features, basis: Basis, totals: Totals, rows: Reread) -> Self:
        """Fit the step from a training set's totals or, at the cost of a pass, from its rows."""

    @staticmethod
    @abstractmethod
    def most_terms(features: Features, basis: Basis) -> int:
        """The most terms that any training set can give, counted without building them."""

    @abstractmethod
    def terms(self) -> Iterator[Term]: ...

    @abstractmethod
    def write(self, rows: Rows, out: np.ndarray) -> None:
        """Put these rows' terms in `out`."""

    @abstractmethod
    def write_summary(self, summary: Summary, out: np.ndarray) -> None:
        """The same map, applied to the factor of a cell's Summary. Numbers come out centred."""

    @abstractmethod
    def transformer(self, dates: Collection[str]) -> tuple[Any, list[str]]:
        """An unfitted scikit-learn pipeline, and the columns that it reads."""

    def restore(self, fitted: Any) -> None:  # noqa: B027 (a step may have nothing to restore)
        """Give what was learned to that pipeline, once it is fitted on made-up rows."""

    def describe(self) -> dict[str, Any]:
        """What was learned, by column."""
        return {}
