"""The small expressions that say how a term follows from a row's cells.

They are plain data, so a stored model scores without the step that made its terms. `evaluate` gives their
meaning in Python, and `foldwise.export.sql` writes them in SQL.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy import sparse

from foldwise.core.data.features import SECONDS_PER_DAY, Features, Rows
from foldwise.core.data.missing_codes import has_tag

Cycle = Literal["time of day", "weekday", "time of year"]
PERIODS: dict[Cycle, int] = {"time of day": 24, "weekday": 7, "time of year": 366}
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# These are a leap year's, so that a date has the same place in every year.
DAYS_BEFORE_MONTH = (0, 31, 60, 91, 121, 152, 182, 213, 244, 274, 305, 335)


class Cells:
    """A view of some rows in which expressions look up a column by its name."""

    def __init__(self, features: Features, rows: Rows) -> None:
        self.features = features
        self.rows = rows
        self._replaced: dict[str, Cells] = {}
        self._remembered: dict[BaseExpression, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.rows.index)

    def with_column_from(self, column: str, donors: "Cells") -> "Cells":
        """Return the same rows, with one column's cells taken from as many other rows."""
        cells = Cells(self.features, self.rows)
        cells._replaced = {column: donors}
        return cells

    def numbers(self, column: str) -> np.ndarray:
        """Return the column's numbers after any transform, with NaN for a blank or a missing-value code."""
        return self._replaced.get(column, self).rows.numbers[:, self.features.number_positions[column]]

    def codes(self, column: str) -> np.ndarray:
        """Return each row's position among the column's levels, or -1 for a level that training never saw."""
        return self._replaced.get(column, self).rows.codes[:, self.features.category_positions[column]]

    def clock(self, column: str) -> np.ndarray:
        """Return a column of dates as days since 1970 by the local clock, with NaN for a blank."""
        clocks = self._replaced.get(column, self).rows.clocks
        return self.numbers(column) if clocks is None else clocks[:, self.features.dates.index(column)]

    def words(self, column: str) -> sparse.csr_array:
        """Return the flags of the text's words, with shape (n_rows, n_words)."""
        words = self._replaced.get(column, self).rows.words
        assert words is not None
        return words if len(self.features.words) == 1 else words[:, self.features.word_spans[column]]

    def remembered(self, expression: "BaseExpression") -> np.ndarray:
        """Return the values of an expression that many terms share, computing them only once."""
        if expression not in self._remembered:
            self._remembered[expression] = expression.evaluate(self)
        return self._remembered[expression]


class BaseExpression(ABC):
    @abstractmethod
    def evaluate(self, cells: Cells) -> np.ndarray:
        """Return one number for each row. The caller must not write to the array."""

    @property
    def operands(self) -> tuple["BaseExpression", ...]:
        return ()

    def walk(self) -> Iterator["BaseExpression"]:
        """Yield this expression and every expression within it, from left to right."""
        yield self
        for operand in self.operands:
            yield from operand.walk()

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Return the table's columns that the expression reads, each once."""
        return tuple(dict.fromkeys(column for operand in self.operands for column in operand.columns))


@dataclass(frozen=True)
class ColumnExpression(BaseExpression):
    """An expression that reads one column's cells."""

    column: str

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)


@dataclass(frozen=True)
class Number(ColumnExpression):
    """The column's number, after any transform. A date counts as its days since 1970."""

    fill: float  # Stands in for a blank, and for a missing-value code.
    # A number this close to `fill` becomes `fill`, so that no solver can fit a constant's rounding errors.
    tolerance: float = 0.0
    kind: Literal["number"] = "number"

    def evaluate(self, cells: Cells) -> np.ndarray:
        values = cells.numbers(self.column)
        if self.tolerance:
            return np.where(np.abs(values - self.fill) > self.tolerance, values, self.fill)
        blank = np.isnan(values)
        return np.where(blank, self.fill, values) if blank.any() else values


@dataclass(frozen=True)
class IsBlank(ColumnExpression):
    """An expression that is 1 where a numeric column is blank, and 0 elsewhere."""

    kind: Literal["is_blank"] = "is_blank"

    def evaluate(self, cells: Cells) -> np.ndarray:
        values = cells.numbers(self.column)
        is_blank = np.isnan(values)
        for position in range(len(cells.features.missing_codes.get(self.column, ()))):
            is_blank &= ~has_tag(values, position)
        return is_blank.astype(np.float64)


@dataclass(frozen=True)
class HoldsCode(ColumnExpression):
    """An expression that is 1 where a numeric column holds this missing-value code, and 0 elsewhere."""

    code: float
    kind: Literal["holds_code"] = "holds_code"

    def evaluate(self, cells: Cells) -> np.ndarray:
        position = cells.features.missing_codes[self.column].index(self.code)
        return has_tag(cells.numbers(self.column), position).astype(np.float64)


@dataclass(frozen=True)
class Lookup(ColumnExpression):
    """A value for each of some levels of a category, and one for every other level, known or new."""

    levels: tuple[str, ...]
    values: tuple[float, ...]
    default: float
    kind: Literal["lookup"] = "lookup"

    def table(self, features: Features) -> np.ndarray:
        """Return the value of each of the column's levels, and last the value of a new level."""
        codes = features.level_codes[self.column]
        table = np.full(len(codes) + 1, self.default, dtype=np.float64)
        table[[codes[level] for level in self.levels]] = self.values
        return table

    def evaluate(self, cells: Cells) -> np.ndarray:
        return self.table(cells.features).take(cells.codes(self.column))


@dataclass(frozen=True)
class DatePart(ColumnExpression):
    """Where a date lies in a cycle, by its local clock. A blank gives -1.

    The time of day is in hours. The weekday counts from 0 for Monday, and the time of year in days from 0
    for 1 January.
    """

    part: Cycle
    kind: Literal["date_part"] = "date_part"

    def evaluate(self, cells: Cells) -> np.ndarray:
        clock = cells.clock(self.column)
        is_blank = np.isnan(clock)
        seconds = np.rint(np.where(is_blank, 0, clock) * SECONDS_PER_DAY).astype(np.int64)
        days = seconds // SECONDS_PER_DAY
        if self.part == "time of day":
            values = (seconds - days * SECONDS_PER_DAY) / 3600
        elif self.part == "weekday":
            values = (days + WEEKDAYS.index("Thursday")) % 7  # 1970 began on a Thursday.
        else:
            dates = days.astype("datetime64[D]")
            months = dates.astype("datetime64[M]")
            days_before_month = np.take(DAYS_BEFORE_MONTH, months.astype(np.int64) % 12)
            values = days_before_month + (dates - months).astype(np.int64)
        return np.where(is_blank, -1.0, values)


@dataclass(frozen=True)
class WordSum(ColumnExpression):
    """The sum of the weights of the words and pairs that a text holds, over the root of its length in words.

    Each counts once, however often it occurs. `core.data.words` says how a text is split.
    """

    words: tuple[str, ...]
    weights: tuple[float, ...]
    kind: Literal["word_sum"] = "word_sum"

    def evaluate(self, cells: Cells) -> np.ndarray:
        positions = cells.features.word_positions[self.column]
        weights = np.zeros(len(positions))
        weights[[positions[word] for word in self.words]] = self.weights
        return cells.words(self.column) @ weights


@dataclass(frozen=True)
class Sum(BaseExpression):
    addends: tuple["Expression", ...]
    kind: Literal["sum"] = "sum"

    @property
    def operands(self) -> tuple[BaseExpression, ...]:
        return self.addends

    def evaluate(self, cells: Cells) -> np.ndarray:
        return reduce(np.add, (addend.evaluate(cells) for addend in self.addends))


@dataclass(frozen=True)
class Scaled(BaseExpression):
    """An expression that computes (operand - centre) / scale."""

    operand: "Expression"
    centre: float
    scale: float
    kind: Literal["scaled"] = "scaled"

    @property
    def operands(self) -> tuple[BaseExpression, ...]:
        return (self.operand,)

    def evaluate(self, cells: Cells) -> np.ndarray:
        return (self.operand.evaluate(cells) - self.centre) / self.scale


@dataclass(frozen=True)
class Product(BaseExpression):
    factors: tuple["Expression", ...]
    kind: Literal["product"] = "product"

    @property
    def operands(self) -> tuple[BaseExpression, ...]:
        return self.factors

    def evaluate(self, cells: Cells) -> np.ndarray:
        return reduce(np.multiply, map(cells.remembered, self.factors))


@dataclass(frozen=True)
class Function(BaseExpression):
    """A function that is defined for every number, and has this name in both NumPy and SQL."""

    name: Literal["abs", "floor", "sin", "cos"]
    operand: "Expression"
    kind: Literal["function"] = "function"

    @property
    def operands(self) -> tuple[BaseExpression, ...]:
        return (self.operand,)

    def evaluate(self, cells: Cells) -> np.ndarray:
        return getattr(np, self.name)(self.operand.evaluate(cells))


Expression = Annotated[
    Number | IsBlank | HoldsCode | Lookup | DatePart | WordSum | Sum | Scaled | Product | Function,
    Field(discriminator="kind"),
]
