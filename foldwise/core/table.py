"""The typed table, as the statistics see it. `foldwise.reading` makes them."""

import base64
import hashlib
import re
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import ClassVar, Protocol

import numpy as np
import pandas as pd

from foldwise.core.events import EventFeatures, Recipe
from foldwise.core.experiment import Kind
from foldwise.core.span import day_text

# Numbers that differ by less than this share of their size are one number: some 64 steps of a float64.
ROUNDING = 2.0**-46
SMALLEST_RANGE = 1e-140  # The squares of smaller differences come close to underflow.
POSIX_FIRST_YEAR = 1969  # By that standard, two-digit years run from 1969 to 2068.


@dataclass(frozen=True)
class JoinGuard:
    """A property that a query's join had in training, and that its totals rest on."""

    RESULT: ClassVar[str] = "excess"

    join: str  # Its further tables and its condition.
    found: str  # A clause that says how it is broken.
    remedy: str
    sql: str = field(compare=False)  # A query whose one cell, RESULT, is above 0 if it is broken.


@dataclass(frozen=True)
class Column:
    """What is known of one column, over all rows read."""

    name: str
    kind: Kind
    missing: int
    # Distinct values, blanks aside. Exact for text, categories and whole numbers named like an id; for
    # other numbers and dates, exact up to 100 and otherwise some count above 100.
    distinct: int
    mean: float | None = None
    whole: bool = False  # Every number is a whole one.
    counter: bool = False  # Nearly every row holds one more than the row before, or one less.
    spaces: bool = False  # Most values hold a space.
    unspaced: bool = field(default=False, compare=False, kw_only=True)  # Most are prose without spaces.
    emails: bool = False  # Most values are e-mail addresses.
    # Why the values may be misread, and the setting that settles it. An error once the column is used.
    error_if_used: str | None = None
    # A scoring file may be too short to show the rest, so they travel with the model.
    # The convention is the decimal mark, or whether the "day" or the "month" came first.
    convention: str | None = field(default=None, compare=False)
    # A year that is written with two digits is read as one of the hundred that start with this one.
    first_year: int = field(default=POSIX_FIRST_YEAR, compare=False)
    # The earliest and the latest year that was written so, as they were read.
    short_years: tuple[int, int] | None = field(default=None, compare=False)
    # Times with a zone keep their own clock, as a forecast's periods do. Otherwise they are moved to UTC.
    local_clock: bool = field(default=False, compare=False)
    # The minutes by which the written times were ahead of UTC, ascending. Empty if none had a zone.
    offsets: tuple[int, ...] = field(default=(), compare=False, kw_only=True)
    # The one zone that gives each of those times its offset: "UTC", a region such as "Europe/Berlin", or a
    # fixed offset such as "+05:30". None if there is no such zone. `core.data.clocks` says how it is used.
    zone: str | None = field(default=None, compare=False, kw_only=True)
    unzoned: int = field(default=0, compare=False, kw_only=True)  # Times without a zone, among some with one.
    # Whether a query reads its time of day or its day, which then depend on whether it has a zone.
    clock_is_read: bool = field(default=False, compare=False, kw_only=True)
    # Of each row's offset, which the fingerprint leaves out. `Profile.content_key` includes it.
    offsets_digest: str = field(default="", compare=False, kw_only=True)
    percentages: bool = field(default=False, compare=False)
    blank_words: tuple[str, ...] = ()  # Words such as NA that were blanks here, rather than levels.
    level_words: tuple[str, ...] = field(default=(), compare=False)  # Such words that were levels here.
    # Cells as they were written, each with the level that it was read as, or "" for a blank.
    spellings: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    # Whether its words were read as Windows-1252 for want of a setting. None if that was not recorded.
    assumed_encoding: bool | None = field(default=None, compare=False, kw_only=True)
    dash_is_zero: bool = False
    unit: str | None = field(default=None, compare=False)  # What followed each number, such as kg.
    currencies: tuple[str, ...] = field(default=(), compare=False)  # The signs beside the numbers, if known.
    codes: bool = field(default=False, compare=False)  # Digits that are kept as words, as 008.45 is.
    # The lengths of the levels that are all digits, ascending. Empty unless one has a leading zero.
    code_widths: tuple[int, ...] = field(default=(), compare=False, kw_only=True)
    # Whether some number had a thousands point and no decimal comma, as the German 1.234 does.
    bare_thousands: bool = field(default=False, compare=False, kw_only=True)
    decimals: int = field(default=0, compare=False, kw_only=True)  # With those: the most decimals, up to 3.
    # Case tells its values apart, as in AA, Aa and aa. So each is matched only as it is written.
    keeps_case: bool = field(default=False, compare=False, kw_only=True)
    # The level, such as Total, whose rows sum the rows of the other levels. They are not trained on.
    total_level: str | None = field(default=None, compare=False, kw_only=True)
    flags: bool = field(default=False, compare=False)  # Some numbers had a flag, as in 125 p.
    made_from: tuple[tuple[str, Kind], ...] = ()  # The source's columns that `query` derived this one from.
    parts: tuple["Column", ...] = field(default=(), compare=False)  # Those columns, as they were read.
    # Of a number that `query` makes: its ingredients from further tables, each after its table's name.
    joined_parts: tuple[tuple[str, "Column"], ...] = field(default=(), compare=False, kw_only=True)
    # The columns that `query` computes this very one from: those of its tables, and of its result.
    computed_from: tuple[str, ...] = field(default=(), compare=False, kw_only=True)
    low: float | None = field(default=None, compare=False)
    high: float | None = field(default=None, compare=False)
    # Of a column that a query makes or computes with, or of a further table: the codes or placeholder days
    # that it held, and the limits beyond which a scored value is not plausible.
    missing_codes: tuple[float, ...] = field(default=(), compare=False, kw_only=True)
    limits: tuple[float, float] | None = field(default=None, compare=False, kw_only=True)
    # Those of its codes whose rows the query's filter kept out of training. Scoring reads them as blanks.
    filtered_codes: tuple[str, ...] = field(default=(), compare=False, kw_only=True)
    only_rounding: bool = False  # The numbers differ by no more than the rounding of floats.
    # How a query computes it from the target or from later events: a clause that follows its name.
    leak: str | None = field(default=None, compare=False)
    # The same, where the data do not show whether that target is known when predicting.
    possible_leak: str | None = field(default=None, compare=False, kw_only=True)
    # Whether its values change if `query` leaves the target out of an IS NOT NULL, a GROUP BY or a
    # DISTINCT, as it must for rows whose outcome is not known. None if that was not tried.
    needs_target: bool | None = field(default=None, compare=False)
    # The source's columns in their order, if `query` reads some without naming them, as DISTINCT * does.
    whole_row: tuple[str, ...] = field(default=(), compare=False)
    # `query` with training's values in place of its table-wide statistics, if it has any. Scoring runs this.
    scoring_query: str | None = field(default=None, compare=False, kw_only=True)
    # Whether its query took tied rows in the table's order. Earlier releases left their order to DuckDB.
    ordered_ties: bool = field(default=False, compare=False, kw_only=True)
    # The source's columns that vary within the groups of `query`, and that its result does not have.
    detail_columns: tuple[str, ...] = field(default=(), compare=False, kw_only=True)
    # Of a category among another column's `parts`, or in a further table: its levels, if they are few.
    levels: tuple[str, ...] = field(default=(), compare=False)
    # If they are many: those that SQL names, or that are common. Scoring keeps their spelling.
    fixed_levels: tuple[str, ...] = field(default=(), compare=False, kw_only=True)
    # Each further table that `query` names, with the names of its columns.
    joinable: tuple[tuple[str, tuple[str, ...]], ...] = field(default=(), compare=False)
    join_guards: tuple[JoinGuard, ...] = field(default=(), compare=False, kw_only=True)
    summarises: str | None = field(default=None, compare=False)  # The keyed table that it is a feature of.

    @property
    def was_moved_to_utc(self) -> bool:
        """Whether every time had a zone, and not all were in UTC already."""
        return any(self.offsets) and not self.unzoned

    def comes_from(self, columns: Collection[str]) -> bool:
        """Return whether this is one of the columns, or `query` computes it from one."""
        return any(name in columns for name in (self.name, *self.computed_from))


@dataclass(frozen=True)
class Note:
    """One thing that was decided, skipped or blanked on the way from the source to the model."""

    message: str
    column: str | None = None
    lines: tuple[int, ...] = ()
    # True when the user should look: the terminal shows these, and folds the others away.
    warning: bool = False
    far_value: float | None = None  # The value that it warns of, if that lies far from the column's others.
    # Of a LEFT JOIN: the tables that it joins, in words, its rows without a match, and all its rows.
    unmatched: tuple[str, int, int] | None = field(default=None, compare=False, kw_only=True)


class RepeatedRows(Note):
    """A note that a join has made several rows of one, so the result is out of step with the source."""


class StoppedTable(Note):
    """A warning that a table ends so long before the rows that nobody should use their scores unread."""


@dataclass(frozen=True)
class DailyChecksums:
    """Checksums of an event table's latest days, which show whether a later export has rewritten them."""

    days: tuple[int, ...]  # Since 1970, ascending.
    events: tuple[int, ...]  # For each day, a checksum of its events' keys and times.
    # By column, some counters for each day in turn. Each event adds 1 or -1 to a counter, by a hash of its
    # key, time and cell. So a counter's squared change is, on average, twice the number of changed cells.
    cells: dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class TableSummary:
    """One of the experiment's further tables, as training found it."""

    name: str
    origin: str
    fingerprint: str
    n_rows: int
    columns: tuple[Column, ...]  # After its own query.
    before_query: tuple[Column, ...] = ()  # Empty if it has no query.
    # With a `time`: the days since 1970 that have rows, ascending and stray dates aside, and their rows.
    days: tuple[int, ...] = ()
    rows_by_day: tuple[int, ...] = ()
    checksums: DailyChecksums | None = field(default=None, compare=False)  # With a `key` and a `time`.
    # So many visits in a row with a multiple of 2 or 3 rows are copies. It is 0 if that would not show them.
    suspect_run: int = field(default=0, compare=False)

    @property
    def source_columns(self) -> tuple[Column, ...]:
        """The columns as they were read from the table's source."""
        return self.before_query or self.columns

    @property
    def first(self) -> str | None:
        """The first date that has rows, if the table has a time."""
        return day_text(self.days[0]) if self.days else None

    @property
    def last(self) -> str | None:
        """The last date that has rows, if the table has a time."""
        return day_text(self.days[-1]) if self.days else None


@dataclass(frozen=True)
class TestSample:
    """The rows that `test` set apart. The rest of a profile describes the table without them."""

    n_rows: int
    fingerprint: str
    n_within_gap: int = 0  # The rows just before them, which are neither trained on nor scored.
    # Which of the source's rows are of either sort, as `packed` gives it. Empty if the rows are not the
    # source's own.
    left_out: str = ""
    problem: str | None = None  # Why they cannot be read as the training rows were.

    @cached_property
    def training_positions(self) -> np.ndarray:
        """The positions in the source of the rows that `left_out` does not flag."""
        bits = np.frombuffer(zlib.decompress(base64.b64decode(self.left_out)), np.uint8)
        return np.flatnonzero(np.unpackbits(bits) == 0)


def packed(flags: np.ndarray) -> str:
    """Return the flags as a short text. Runs of equal flags take next to no room."""
    return base64.b64encode(zlib.compress(np.packbits(flags).tobytes())).decode()


@dataclass(frozen=True)
class PartialPeriods:
    """Which periods of a forecast's history the source covers in part, where `query` totals it."""

    is_first_partial: bool
    is_last_partial: bool
    notes: tuple[Note, ...]
    in_outages: tuple[int, ...] = ()  # The periods that an outage touches, as seconds since 1970.
    # The series and the period, as text, of each total that blanks or its series' outage have lowered.
    unknown_totals: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True)
class Profile:
    """All that is known of a table apart from its rows: its origin, size, columns and notes."""

    origin: str  # How messages name the source. Never holds a password.
    fingerprint: str  # Of the typed content alone, so that a re-saved file keeps it.
    n_rows: int
    columns: tuple[Column, ...]
    notes: tuple[Note, ...] = ()
    # The version of the rules that it was read by, so that a change of rules is not taken for one of data.
    reader: int = 1
    tables: tuple[TableSummary, ...] = ()  # The further tables that went into the rows.
    # Of a further table with a query, the columns of its source. Of a label's rows, those that `query` reads.
    before_query: tuple[Column, ...] = ()
    events: EventFeatures | None = None  # With a further table that has a `key`.
    test: TestSample | None = None
    partial_periods: PartialPeriods | None = None

    @property
    def content_key(self) -> str:
        """The fingerprint, followed by a digest of any offsets from UTC, which give the local clocks."""
        offsets = "".join(column.offsets_digest for column in self.columns)
        if not offsets:
            return self.fingerprint
        return f"{self.fingerprint}-{hashlib.sha256(offsets.encode()).hexdigest()[:16]}"

    @property
    def rows_read(self) -> int:
        """The number of rows, with those that `test` keeps from training."""
        return self.n_rows + (self.test.n_rows + self.test.n_within_gap if self.test else 0)

    def row_numbers(self, positions: np.ndarray) -> np.ndarray:
        """Return the numbers from 1 that a user knows these rows by, which count the test rows too."""
        if not (self.test and self.test.left_out):
            return positions + 1
        return self.test.training_positions[positions] + 1

    @property
    def event_features(self) -> dict[str, Recipe]:
        """The columns that were summarised from keyed tables, each with its recipe."""
        return self.events.by_name if self.events else {}

    @property
    def dated_features(self) -> set[str]:
        """The columns that were summarised from the rows before each row's own time."""
        dated = {table.name for table in self.events.tables if table.time} if self.events else set()
        return {name for name, recipe in self.event_features.items() if recipe.table in dated}

    @property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}


class Table(Protocol):
    """Rows in a fixed order, read a batch at a time so that the table need not fit in memory."""

    @property
    def profile(self) -> Profile: ...

    def batches(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        """Yield these columns of all rows, in order, in batches whose sizes depend on the shape alone.

        Numbers are finite float64 or NaN; categories and text are `str` or `category` with NaN for a blank;
        dates are datetime64, in UTC. A table also gives the columns that `clocks.offset_columns` names for
        its profile.
        """
        ...


def test_rows_of(table: Table) -> Table | None:
    """Return the rows that `test` set apart from this table. No batch of the table itself holds them."""
    return getattr(table, "test_rows", None)


SOURCE = "source"  # Among the further tables' names, that of the experiment's own source.
# By a further table's name, what stands in for its source: a DataFrame of cells, or the finished table.
Frames = Mapping[str, pd.DataFrame | Table]
NO_FRAMES: Frames = MappingProxyType({})


def unit_key(unit: str) -> str:
    """Return a key that all spellings of one unit share.

    CC and cc share one, as do year and years. But mW and MW do not, nor do Mb and MB.
    """
    unit = unit.replace(".", "").replace(" ", "").replace("²", "2").replace("³", "3")
    if re.fullmatch(r"[mM][A-Z]?[A-Za-z]?z?|[kKGT][bB]", unit) and unit.lower() not in ("ml", "mm", "mi"):
        return unit[0].replace("K", "k") + unit[1:]
    return (
        unit.casefold().removesuffix("s")
        if len(unit) > 2 and not re.search(":|ss$", unit, re.I)
        else unit.casefold()
    )
