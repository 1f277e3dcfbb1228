"""The table's columns as arrays. Nothing here is learned from the rows that a model is fitted on."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Literal, Self, TypeVar

import numpy as np
import pandas as pd
from pydantic import Field, PlainValidator
from scipy import sparse

from foldwise.core.data.clocks import MINUTES_PER_DAY, clock_offsets, offset_column
from foldwise.core.data.missing_codes import SCORED_CODES, count_outer_values, find_target_codes, tagged_nan
from foldwise.core.data.repeated_codes import UsualRange
from foldwise.core.data.words import Vocabulary
from foldwise.core.errors import InputError
from foldwise.core.families import Family, Gaussian
from foldwise.core.table import Note

T = TypeVar("T")
Transform = Literal["log", "sqrt", "sin", "cos"]
BLANK = ""
SECONDS_PER_DAY = 86_400
NO_EXPOSURE = 1e-300  # Stands in for 0 in a row that is scored, since its logarithm must be finite.


class OutsideDomainError(InputError):
    """The target holds a value that the model's family cannot have."""


@dataclass(frozen=True)
class RowArrays:
    """A record whose arrays each have an entry for every row. Its other fields hold for all rows."""

    def _arrays(self) -> dict[str, np.ndarray]:
        return {
            name: each for name, each in vars(self).items() if isinstance(each, np.ndarray | sparse.csr_array)
        }

    def __len__(self) -> int:
        return len(next(iter(self._arrays().values())))

    def __getitem__(self, which: slice | np.ndarray) -> Self:
        return replace(self, **{name: each[which] for name, each in self._arrays().items()})

    def parts(self, size: int) -> Iterator[Self]:
        """Yield the rows in consecutive parts of at most this size."""
        return (self[start : start + size] for start in range(0, len(self), size))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of these parts, end to end."""
        joined = {}
        for name, first in parts[0]._arrays().items():
            stack = sparse.vstack if sparse.issparse(first) else np.concatenate
            joined[name] = stack([getattr(part, name) for part in parts])
        return replace(parts[0], **joined)


@dataclass(frozen=True)
class Rows(RowArrays):
    """Some rows of the table, not yet filled, scaled or encoded."""

    index: np.ndarray  # Positions in the table as read, from 0.
    numbers: np.ndarray  # Transformed, with NaN for a blank and a tagged NaN for a missing-value code.
    codes: np.ndarray  # Positions among each category's levels, or -1 for one that is not there.
    y: np.ndarray  # The target in its own units, or a position among the classes; zero without a target.
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None  # The logarithm of the exposure.
    words: sparse.csr_array | None = None  # The flags of each text's words, one text after another.
    # Each of `Features.dates` as days since 1970 by its local clock. None if no time has a zone.
    clocks: np.ndarray | None = None
    # For a user's Pipeline: the text of each of `Features.written`, which a code cannot give if it is new.
    cells: np.ndarray | None = None

    def shifted(self, output: np.ndarray) -> np.ndarray:
        """Return a predictor's output for these rows, plus their log exposure if they have one."""
        return output if self.offset is None else output + self.offset

    def evenly_spaced(self, most: int) -> "Rows":
        """Return at most this many of the rows, from the first to the last."""
        return self[np.unique(np.linspace(0, len(self) - 1, most).astype(np.intp))]


@dataclass(frozen=True)
class Features:
    """The columns that a model reads, and how their cells become numbers."""

    numbers: tuple[str, ...]
    levels: dict[str, tuple[str, ...]]  # Each category's levels, sorted, with BLANK last where it occurs.
    transforms: dict[str, Transform] = field(default_factory=dict)
    with_blanks: tuple[int, ...] = ()  # The positions, among the numbers, of those with blanks or codes.
    two_valued: tuple[int, ...] = ()  # Likewise of those with two values, which need no powers.
    only_rounding: tuple[int, ...] = ()  # Those that vary by rounding alone, and were asked for by name.
    target: str | None = None
    classes: tuple[str, ...] = ()  # They are sorted, except that the positive one of two is second.
    weight: str | None = None
    exposure: str | None = None
    # The baseline of some categories, as a position among its levels; None stands for the commonest.
    references: dict[str, int | None] = field(default_factory=dict)
    # These are empty for a model that learns from numbers and categories alone.
    dates: tuple[str, ...] = ()  # Those of the numbers that are dates.
    zones: dict[str, str] = field(default_factory=dict)  # The zone of each date that training had in one.
    time: str | None = None  # The number that orders the folds.
    # Each text's vocabulary, from `common_words`. A text whose values repeat is among the categories too.
    words: dict[str, tuple[str, ...]] = field(default_factory=dict)
    places: tuple[tuple[str, str], ...] = ()  # Each latitude with its longitude.
    # For a user's Pipeline, which is given the columns themselves: the kind of each, in their order.
    typed: dict[str, str] = field(default_factory=dict)
    # The first and last day since 1970 that count as real in each date column. Other dates are placeholders,
    # such as 9999-12-31, and are read as blanks.
    date_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    # The values, such as -999, that stand for a missing number in a column. They are filled as blanks are.
    missing_codes: dict[str, tuple[float, ...]] = field(default_factory=dict)
    # Such values that stay numbers, since the model's own splits or knots set them apart.
    isolated_codes: dict[str, tuple[float, ...]] = field(default_factory=dict)
    # Beyond these limits, any other customary code is a blank. Only the model of all rows has them.
    amount_limits: dict[str, tuple[float, float]] = field(default_factory=dict)
    # Outside these, a code that repeats in a scored table is refused. They go with `amount_limits`.
    usual_ranges: dict[str, UsualRange] = field(default_factory=dict)
    has_sampling_weights: bool = False  # The weights are shares or survey weights, and no numbers of cases.
    has_whole_sampling_weights: bool = False  # They are whole numbers, so a penalty takes them as repeats.
    has_fractional_weights: bool = False  # They are taken for prior weights, but are no counts or exposures.
    # Each row is one class of a combination, weighted by its count or share.
    is_frequency_table: bool = False
    has_dealt_cases: bool = False  # The folds divide each such row's cases, and their sizes count cases.
    # It follows from the model's settings, and is not stored: a Study or a Model puts it back.
    family: Annotated[Family, PlainValidator(lambda _: Gaussian()), Field(exclude=True)] = Gaussian()  # noqa: RUF009

    def of(self, family: Family) -> "Features":
        """Return these features with another family."""
        return replace(self, family=family)

    def without(self, names: Container[str]) -> "Features":
        """Return these features less the named columns."""
        numbers = tuple(name for name in self.numbers if name not in names)

        def moved(positions: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(numbers.index(self.numbers[j]) for j in positions if self.numbers[j] not in names)

        def rest(by_column: dict[str, T]) -> dict[str, T]:
            return {name: value for name, value in by_column.items() if name not in names}

        return replace(
            self,
            numbers=numbers,
            levels=rest(self.levels),
            transforms=rest(self.transforms),
            with_blanks=moved(self.with_blanks),
            two_valued=moved(self.two_valued),
            only_rounding=moved(self.only_rounding),
            references=rest(self.references),
            dates=tuple(name for name in self.dates if name not in names),
            zones=rest(self.zones),
            date_ranges=rest(self.date_ranges),
            missing_codes=rest(self.missing_codes),
            isolated_codes=rest(self.isolated_codes),
            amount_limits=rest(self.amount_limits),
            usual_ranges=rest(self.usual_ranges),
            words=rest(self.words),
            places=tuple(place for place in self.places if not any(name in names for name in place)),
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.numbers, *self.levels, *self.words]))

    @property
    def written(self) -> tuple[str, ...]:
        """Return the columns that hold text: the categories, and then the other texts."""
        return self.columns[len(self.numbers) :]

    @property
    def to_score(self) -> list[str]:
        """Return the columns that a prediction needs."""
        return list(dict.fromkeys(filter(None, [*self.columns, self.exposure])))

    @property
    def to_train(self) -> list[str]:
        """Return the columns that training needs: those of a prediction, the target and the weight."""
        return list(dict.fromkeys(filter(None, [*self.to_score, self.target, self.weight])))

    def offsets_among(self, names: Container[str]) -> list[str]:
        """Return the names of the dates' time zone offset columns that are among these names.

        `rows` needs those columns beside the dates.
        """
        return [offset_column(name) for name in self.dates if offset_column(name) in names]

    @cached_property
    def number_positions(self) -> dict[str, int]:
        """Return, by name, the column of `Rows.numbers` that holds each numeric column."""
        return {name: position for position, name in enumerate(self.numbers)}

    @cached_property
    def code_flags(self) -> tuple[tuple[str, int], ...]:
        """Return the column of each missing-value code, with the code's position among that column's."""
        return tuple((name, k) for name, codes in self.missing_codes.items() for k in range(len(codes)))

    @cached_property
    def category_positions(self) -> dict[str, int]:
        """Return, by name, the column of `Rows.codes` that holds each category."""
        return {name: position for position, name in enumerate(self.levels)}

    @cached_property
    def level_codes(self) -> dict[str, dict[str, int]]:
        """Return the code of each level of each category."""
        return {
            name: {level: code for code, level in enumerate(levels)} for name, levels in self.levels.items()
        }

    @cached_property
    def level_arrays(self) -> dict[str, np.ndarray]:
        """Return the levels of each category as an array, to be indexed by codes."""
        return {name: np.array(levels, dtype=object) for name, levels in self.levels.items()}

    @cached_property
    def word_spans(self) -> dict[str, slice]:
        """Return, by name, the columns of `Rows.words` that hold each text's words."""
        ends = np.cumsum([len(words) for words in self.words.values()]).tolist()
        return {
            name: slice(end - len(self.words[name]), end) for name, end in zip(self.words, ends, strict=True)
        }

    @cached_property
    def word_positions(self) -> dict[str, dict[str, int]]:
        """Return, for each text column, the position of each word in its vocabulary."""
        return {name: {word: j for j, word in enumerate(words)} for name, words in self.words.items()}

    @cached_property
    def _vocabularies(self) -> dict[str, Vocabulary]:
        return {name: Vocabulary(words) for name, words in self.words.items()}

    @cached_property
    def _lookups(self) -> dict[str, pd.Index]:
        return {name: pd.Index(levels) for name, levels in self.levels.items()}

    def unanswered(self, notes: Sequence[Note]) -> list[Note]:
        """Return a table's notes, less the advice to blank a code that the model takes for no amount."""
        return [
            note
            for note in notes
            if note.far_value is None or not self.is_code(str(note.column), np.array([note.far_value])).any()
        ]

    def known_codes(self, name: str) -> tuple[float, ...]:
        """Return the missing-value codes that training found in a column."""
        return self.missing_codes.get(name) or self.isolated_codes.get(name, ())

    def is_new_code(self, name: str, values: np.ndarray) -> np.ndarray:
        """Return a mask of a column's values that are missing-value codes which training never saw."""
        lower, upper = self.amount_limits.get(name, (-np.inf, np.inf))
        flags = (values < lower) | (values > upper)
        if flags.any():
            far = values[flags]
            flags[flags] = np.isin(np.abs(far), SCORED_CODES) & ~np.isin(far, self.known_codes(name))
        return flags

    def is_code(self, name: str, values: np.ndarray) -> np.ndarray:
        """Return a mask of a column's values that are missing-value codes, whether known or new."""
        return np.asarray(np.isin(values, self.known_codes(name)) | self.is_new_code(name, values))

    def codes_in(self, frame: pd.DataFrame, name: str) -> set[float]:
        """Return the missing-value codes that a numeric feature or target holds in these rows."""
        values = as_numbers(frame[name])
        if name == self.target:
            return set() if self.classes else set(find_target_codes(count_outer_values(values), name))
        return set(values[self.is_code(name, values)].tolist())

    def numbers_of(self, frame: pd.DataFrame, name: str) -> np.ndarray:
        """Return a column as floats, before any transform. A blank, placeholder date or code is NaN."""
        values = as_numbers(frame[name])
        if name in self.amount_limits:
            is_new = self.is_new_code(name, values)
            values = np.where(is_new, np.nan, values) if is_new.any() else values
        for position, code in enumerate(self.missing_codes.get(name, ())):
            values = np.where(values == code, tagged_nan(position), values)
        if name not in self.date_ranges:
            return values
        earliest, latest = self.date_ranges[name]
        return np.where((values < earliest) | (values > latest), np.nan, values)

    def rows(self, frame: pd.DataFrame, index: np.ndarray, take: np.ndarray | None = None) -> Rows:
        """Return the frame's rows as arrays, or only those at the positions `take`.

        `index` gives the positions of the returned rows in the whole table.
        """
        take = np.arange(len(frame)) if take is None else take
        numbers = np.empty((len(take), len(self.numbers)), order="F")
        for j, name in enumerate(self.numbers):
            np.take(self.numbers_of(frame, name), take, out=numbers[:, j], mode="clip")
            if name in self.transforms:
                _require_domain(numbers[:, j], self.transforms[name], name, index)
                column = numbers[:, j]
                getattr(np, self.transforms[name])(column, out=column, where=~np.isnan(column))
        codes = np.empty((len(take), len(self.levels)), dtype=np.int32, order="F")
        for j, (name, lookup) in enumerate(self._lookups.items()):
            codes[:, j] = codes_among(frame[name], lookup)[take]
        weight = as_numbers(frame[self.weight])[take] if self.weight in frame else None
        y = self._target(frame, index, take)
        offset = self._offset(frame, index, take)
        words = self._words(frame, take)
        clocks = self._clocks(frame, take)
        return Rows(index, numbers, codes, y, weight, offset, words, clocks, self._cells(frame, take))

    def _cells(self, frame: pd.DataFrame, take: np.ndarray) -> np.ndarray | None:
        if not self.typed:
            return None
        cells = np.empty((len(take), len(self.written)), dtype=object)
        for j, name in enumerate(self.written):
            codes, found = factorize(frame[name])
            cells[:, j] = np.array(found, dtype=object)[codes[take]]
        return cells

    def _clocks(self, frame: pd.DataFrame, take: np.ndarray) -> np.ndarray | None:
        if not self.offsets_among(frame.columns):
            return None
        clocks = [
            np.where(
                np.isnan(self.numbers_of(frame, name)), np.nan, local_days(frame, name, self.zones.get(name))
            )
            for name in self.dates
        ]
        return np.column_stack(clocks)[take]

    def _words(self, frame: pd.DataFrame, take: np.ndarray) -> sparse.csr_array | None:
        flags = [vocabulary.flags(frame[name].take(take)) for name, vocabulary in self._vocabularies.items()]
        return sparse.hstack(flags, format="csr") if flags else None

    def _offset(self, frame: pd.DataFrame, index: np.ndarray, take: np.ndarray) -> np.ndarray | None:
        """Return the logarithm of each row's exposure, or None. Refuse a blank or negative exposure."""
        if self.exposure is None:
            return None
        exposure = as_numbers(frame[self.exposure])[take]
        refuse_rows(~(exposure >= 0), exposure, index, self.exposure, "exposure")
        return np.log(np.where(exposure > 0, exposure, NO_EXPOSURE))

    def _target(self, frame: pd.DataFrame, index: np.ndarray, take: np.ndarray) -> np.ndarray:
        """Return the target's numbers or class positions, or zeros if the frame has no target."""
        if self.target is None or self.target not in frame:
            return np.zeros(len(take))
        if self.classes:
            return codes_among(frame[self.target], pd.Index(self.classes))[take]
        y = as_numbers(frame[self.target])[take]
        if self.family.log_target:
            _require_domain(y, "log", self.target, index)
        domain = self.family.outside_domain(y)
        first = _first_flagged(domain[0], index) if domain else None
        if domain and first is not None:
            raise OutsideDomainError(
                f"Column {self.target!r}, row {index[first] + 1}: the target is {y[first]:g}, and "
                f"{self.family.name} needs targets {domain[1]}. Correct the value, filter such rows out with "
                "`query`, or choose another model."
            )
        return y


def as_numbers(column: pd.Series) -> np.ndarray:
    """Return a numeric column as floats, or a column of dates as days since 1970. A blank is NaN."""
    if column.dtype.kind != "M":
        return column.to_numpy(dtype=np.float64)
    seconds = column.to_numpy(dtype="datetime64[s]")
    return np.where(np.isnat(seconds), np.nan, seconds.astype(np.float64) / SECONDS_PER_DAY)


def local_days(frame: pd.DataFrame, name: str, trained_zone: str | None) -> np.ndarray:
    """Return a column of dates as days since 1970, by the clock that a model of that zone reads."""
    days = as_numbers(frame[name])
    if offset_column(name) not in frame:
        return days
    minutes = clock_offsets(frame[name].to_numpy(), frame[offset_column(name)].to_numpy(), trained_zone)
    return days + minutes / MINUTES_PER_DAY


def as_dates(days: np.ndarray) -> list[str]:
    """Return days since 1970 as ISO dates, with the time of day if any of them has one."""
    moments = np.rint(days * SECONDS_PER_DAY).astype("datetime64[s]")
    return list(np.datetime_as_string(moments, "s" if (days % 1).any() else "D").tolist())


def factorize(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return a code for each cell, and the level that each code stands for."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return codes, [BLANK if pd.isna(value) else spelling(value) for value in values.tolist()]


def spelling(value: object) -> str:
    """Return a cell as a label, so that the class 1 is not called 1.0."""
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def codes_among(column: pd.Series, levels: pd.Index) -> np.ndarray:
    """Return each cell's position among these levels, or -1 if it is none of them."""
    codes, found = factorize(column)
    return levels.get_indexer(found)[codes]


def _first_flagged(flags: np.ndarray, index: np.ndarray) -> int | None:
    """Return the position of the flagged row that comes first in the table, or None if none is flagged."""
    places = np.flatnonzero(flags)
    return int(places[np.argmin(index[places])]) if len(places) else None


def refuse_rows(bad: np.ndarray, values: np.ndarray, index: np.ndarray, column: str, key: str) -> None:
    """Raise for the first row whose weight or exposure (the `key`) is flagged as bad."""
    first = _first_flagged(bad, index)
    if first is not None:
        raise InputError(
            f"Column {column!r}, row {index[first] + 1}: the {key} is "
            f"{'blank' if np.isnan(values[first]) else format(values[first], 'g')}, and must be a number of "
            "0 or more. Correct the value, or filter such rows out."
        )


def _require_domain(values: np.ndarray, transform: Transform, column: str, index: np.ndarray) -> None:
    """Raise an InputError for the first value that the transform is not defined for."""
    if transform not in ("log", "sqrt"):
        return
    first = _first_flagged(values <= 0 if transform == "log" else values < 0, index)
    if first is not None:
        raise InputError(
            f"Column {column!r}, row {index[first] + 1}: cannot take the {transform} of {values[first]:g}, "
            f"which is {'not positive' if transform == 'log' else 'negative'}. "
            "Correct the value, filter such rows out with `query`, or drop the transform."
        )
