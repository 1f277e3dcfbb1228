"""What a table's profile records of the features that were summarised from further tables.

These are plain facts. `reading.events` chooses and computes the features, and docs/events.md defines them.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from foldwise.core.span import Span, SpanText

Statistic = Literal[
    "rows",  # The number of rows, or 0.
    "days",  # The number of distinct days, in UTC, that have a row, or 0.
    "days_since_first",  # With a fraction. Blank without a row.
    "days_since_last",
    "sum",  # Of the values that are not blank, or 0.
    "mean",  # Blank without a value.
    "last",  # The value at the latest time. Of several, the largest that is not blank.
    "value",  # The same, in a table without times that has one row for each key.
    "distinct",  # The number of distinct levels, blanks aside, or 0.
    "share",  # Of the rows, the share that hold `level`. Blank without a row.
    "blank_share",  # Of the rows, the share that are blank in the column. Blank without a row.
]

# A value is held to this many units of its last decimal, so that no sum of a table overflows 128 bits.
MOST_UNITS = 1e28
MICROSECONDS_PER_SECOND = 1_000_000
MICROSECONDS_PER_DAY = 86_400 * MICROSECONDS_PER_SECOND
# A local midnight, moved this far ahead, lies on its own date in UTC. That holds from UTC-10 to UTC+13.
HOURS_AHEAD = 13


@dataclass(frozen=True)
class Recipe:
    """How one feature is computed from an entity's rows in one table.

    In a table with times, it reads the rows with `row's time - seconds <= last moment < row's time`.
    An event's last moment is its time, or the end of the day or period that its `KeyedTable` says it names.
    For a table of months, the row's time is taken back to the start of its month.
    """

    name: str  # The column's name, such as "orders: mean amount, last 90 days".
    table: str
    statistic: Statistic
    column: str | None = None
    seconds: int | None = None  # The length of the span. None stands for all history.
    level: str | None = None  # Of a share.
    # A sum or a mean adds up the whole numbers floor(value * 10^decimals + 0.5), and divides by 10^decimals
    # last. Whole numbers add exactly, so the result is the same in any order of rows and in any engine.
    decimals: int = 0
    is_category: bool = False  # The column is read as levels. Then so is a `last` or a `value`.
    # The numbers that count as blanks, such as -999.
    missing_codes: tuple[float, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class KeyedTable:
    """A further table that has a `key`, with its columns spelt as the table spells them."""

    name: str
    key: str
    time: str | None = None
    # Some or all of its times are dates. Such an event may have happened at any hour of its day.
    is_dated_by_day: bool = False
    # The dates are the midnights of the clocks that are so many minutes ahead of UTC. Empty for all times.
    midnights: tuple[int, ...] = ()
    period: SpanText | None = None  # Every time stands for a period of this length, which is over a day.

    @property
    def resolution(self) -> Span | None:
        """The stretch of time that a date stands for, or None if all the times are instants."""
        return self.period or (Span(1, "day") if self.is_dated_by_day else None)

    @property
    def has_months(self) -> bool:
        """Whether every time stands for a period of one or more months."""
        return bool(self.period and self.period.follows_calendar)

    @property
    def minutes_behind(self) -> int:
        """The minutes by which a period may end later on the table's own clock than it does in UTC."""
        return -min([0, *self.midnights])


@dataclass(frozen=True)
class UndatedColumn:
    """A column with one value for each entity, which every one of its rows gets whatever the row's time."""

    name: str
    leak: str | None = None  # What shows that it knows of later events: a clause that follows its name.
    is_certain: bool = False


@dataclass(frozen=True)
class EventFeatures:
    """The features that were appended to a table's rows, and the cutoffs at which `label` made the rows."""

    entity: str  # The rows' column that the keys refer to.
    time: str | None  # The rows' time column.
    tables: tuple[KeyedTable, ...]
    recipes: tuple[Recipe, ...]
    cutoffs: tuple[datetime, ...] = ()  # Ascending, in UTC. Empty without `label`.
    entity_columns: tuple[str, ...] = ()  # With `label`, the entity table's other columns among the rows.
    undated: tuple[UndatedColumn, ...] = ()  # Empty where the rows have no time.
    ignores_case: bool = False  # Keys that differ only in upper and lower case are one entity.
    # No two entities differ only in padding or punctuation, so such a key is a miswritten id.
    has_one_spelling: bool = False

    @property
    def by_name(self) -> dict[str, Recipe]:
        return {recipe.name: recipe for recipe in self.recipes}

    def table(self, name: str) -> KeyedTable:
        return next(table for table in self.tables if table.name == name)
