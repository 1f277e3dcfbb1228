"""Turns one column of cells into typed values, and says what was decided or blanked on the way."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.core.data.clocks import offsets_in
from foldwise.core.data.periods import MOST_PERIODS, misordered_periods
from foldwise.core.data.spellings import (
    ABBREVIATED_BLANKS,
    BLANKS,
    DASHES,
    blank_codes,
    blank_days,
    blanks_for,
)
from foldwise.core.errors import InputError
from foldwise.core.experiment import ReadOptions
from foldwise.core.table import POSIX_FIRST_YEAR, Column, Note
from foldwise.core.wording import counted
from foldwise.reading.arrays import DATE, FIRST_MOMENT, LAST_MOMENT, NUMBER, among, as_text, blanked, matches
from foldwise.reading.parsing.blanks import blank_flag, blank_words_of
from foldwise.reading.parsing.cell_counts import CellCounts, CellTally
from foldwise.reading.parsing.centuries import CenturyWindow, chosen_window, given_first_year, trained_window
from foldwise.reading.parsing.conventions import Conventions
from foldwise.reading.parsing.currencies import are_different
from foldwise.reading.parsing.dates import ParsedDates, dates_from_numbers
from foldwise.reading.parsing.kinds import (
    Wanted,
    holds_codes,
    kind_flag,
    kind_of,
    predominates,
)
from foldwise.reading.parsing.letter_case import FEWEST_IDENTIFIERS, are_mixed_case_ids, doubtful_spellings
from foldwise.reading.parsing.numbers import BARE_THOUSANDS, CURRENCY_DASH, Numerals, most_decimals
from foldwise.reading.parsing.numeric_codes import NumericCodes, code_widths
from foldwise.reading.parsing.offsets import with_offsets
from foldwise.reading.parsing.profiling import MeasuredColumn, measure_dates, measure_numbers, measure_words
from foldwise.reading.parsing.swapped_dates import WrittenDays
from foldwise.reading.parsing.units import strip_suffixes
from foldwise.reading.parsing.words import (
    distinct_cells,
    garbled_spellings,
    respelt,
    tidied,
    trained_spellings,
    ungarbled_spellings,
    usual_spellings,
)
from foldwise.reading.parsing.zones import (
    is_regular_in_utc,
    on_local_clock,
    region_named,
    unplaceable_zone,
    zone_remarks,
)
from foldwise.reading.raw_table import Piece, RawTable
from foldwise.reading.spool import Chunk

# With more levels than this a column holds identifiers or free text, whose spellings are left alone.
MOST_LEVELS_MERGED = 100_000
MOST_STRAY_BOUNDS = 2
LARGEST_SHARE_OF_STRAY_BOUNDS = 0.01
MOST_SPELLINGS_KEPT = 2_000


class Conversion:
    """The conversion of one column. Creating it counts the cells, and `run` converts them."""

    def __init__(self, name: str, raw: RawTable, wanted: Wanted, read: ReadOptions, scoring: bool) -> None:
        self.name = name
        self.raw = raw
        self.wanted = wanted
        self.scoring = scoring
        filtered_codes = wanted.trained.filtered_codes if wanted.trained else ()
        self.blanks = [*blanks_for(name, read.blanks, raw.columns), *filtered_codes]
        self._as_written = CellCounts.of(raw, raw.columns[name], self.blanks)
        self._stripped = strip_suffixes(name, raw, self._as_written, wanted, self.blanks)
        self.counts = self._stripped.counts
        self.notes: list[Note] = []  # These say how the cells were read.
        self.offsets: list[Chunk] = []  # This is filled when times with zones are converted.
        # These are the merged spellings whose case may matter after all, and the cells before the merge.
        self.doubtful: dict[str, str] = {}
        self.unmerged: list[Chunk] = []
        self._note_remarks(self._stripped.remarks)

    def run(self, conventions: Conventions) -> tuple[list[Chunk], MeasuredColumn]:
        """Return the column's typed chunks and its measurements, and add to `notes` what was decided."""
        kind = kind_of(self.counts, self.wanted)
        convert = {"numeric": self._numbers, "date": self._dates}.get(kind, self._words)
        chunks, measured = convert(conventions)
        return chunks, measured.with_facts(kind=kind) if self.wanted.kind else measured

    @property
    def plain_reading(self) -> Wanted | None:
        """Return how to read the column for a query that parses its unit, zone or digits by itself.

        The result is None if the column's kind was given, or if it has nothing of that sort to parse.
        """
        counts = self._as_written
        stripped = self._stripped
        is_taken_apart = stripped.unit or stripped.flags or counts.zone_names
        if self.wanted.kind or not (is_taken_apart or (counts.fractions and holds_codes(counts))):
            return None
        return (
            Wanted("numeric")
            if predominates(counts.numbers, counts.words, counts.dates)
            else Wanted(words=True)
        )

    def _chunks(self) -> Iterator[tuple[Piece, Chunk]]:
        return zip(self.raw.pieces, self._stripped.chunks, strict=True)

    def _numbers(self, conventions: Conventions) -> tuple[list[Chunk], MeasuredColumn]:
        """Return the column as numbers, with its measurements. Any cell that is no finite number is NaN."""
        counts = self.counts
        trained = self.wanted.trained
        marks = conventions.decimal_marks(self.name, counts, trained)
        dash_is_zero = counts.accounting or bool(trained and trained.dash_is_zero)
        codes = blank_codes(self.blanks)
        chunks = []
        coded = CellTally()
        infinite = CellTally()
        bare_thousands = False
        for number, (piece, chunk) in enumerate(self._chunks()):
            mark = marks.ways.get(piece.file, ".")
            chunk = counts.parsed.get(number, chunk) if mark == "." else chunk
            array = chunk()
            stored = array.to_numpy() if array.type == NUMBER else None
            values = self._parse_numbers(as_text(array), mark, dash_is_zero) if stored is None else stored
            if stored is None and mark == ",":
                bare_thousands |= bool(matches(as_text(array), BARE_THOUSANDS).any())
            if codes or not _is_canonical(values):
                is_code = np.isin(values, codes)
                is_infinite = np.isinf(values)
                coded.add(is_code, as_text(pa.array(values)) if codes else array, piece.first_row)
                infinite.add(is_infinite, array, piece.first_row)
                values = np.where(is_code | is_infinite | np.isnan(values), np.nan, values + 0.0)
            chunks.append(chunk if values is stored else self.raw.spool.keep(pa.array(values)))
        in_unit = f" in {self._stripped.unit!r}" if self._stripped.unit else ""
        self._note_strays(counts.numbers, [counts.words, counts.dates], f"numbers{in_unit}")
        self._note_cells(infinite, "Read {cells} with an infinite value as blank", warning=True)
        self._note_cells(coded, "Read {cells} holding {values} as blank")
        self._note_cells(
            counts.dashes, f"Read {{cells}} holding a dash as {'zero' if dash_is_zero else 'blank'}"
        )
        self._note_remarks(marks.remarks)
        self._note_style()
        measured = measure_numbers(self.name, chunks)
        mixed_error = self._mixed_currency_error() or self._mixed_percentages_error(measured.column)
        measured = measured.with_facts(
            error_if_used=marks.error_if_used
            or mixed_error
            or self._lost_numbers_error()
            or self._periods_error(),
            currencies=tuple(sorted(counts.currencies)) or (trained.currencies if trained else ()),
            convention=marks.convention,
            bare_thousands=bare_thousands,
            decimals=max(most_decimals(chunk().to_numpy()) for chunk in chunks) if bare_thousands else 0,
            percentages=bool(counts.percentages),
            dash_is_zero=dash_is_zero,
            spellings=self._blank_spellings(),
            unit=self._stripped.unit,
            flags=self._stripped.flags,
        )
        if self._has_lost_percent_signs(measured.column):
            error_if_used = (
                f"{self.raw.origin}: column {self.name!r} held percentages in training, and now holds much "
                "larger numbers with no % sign. A plain 5 would mean 500%. Write 5% or 0.05."
            )
            measured = measured.with_facts(error_if_used=error_if_used)
        return chunks, measured

    def _lost_numbers_error(self) -> str | None:
        """Return an error if cells such as 2.5k or <100 would be blanked, which are no random few."""
        abbreviated = self.counts.abbreviated
        if abbreviated and not self._stripped.unit:
            return (
                f"{self._holding(abbreviated)} among plain numbers. As blanks, such cells would hide the "
                f"largest values. Write them in full or, if they are no amounts, add "
                f"{blank_flag(self.name, abbreviated.example)}."
            )
        bounds = self.counts.bounds
        are_many = bounds.count > max(MOST_STRAY_BOUNDS, LARGEST_SHARE_OF_STRAY_BOUNDS * self.counts.filled)
        if are_many and self.wanted.role == "outcome" and not self.wanted.kind:
            return (
                f"{self._holding(bounds)}, a bound and not a number. Dropping such rows would cut off one "
                "end of the target, and bias every prediction. Put a number in their place or, to model "
                f"only the other rows, add {kind_flag(self.name, 'numeric')}."
            )
        return None

    def _holding(self, cells: CellTally) -> str:
        """Return the start of a message that says where these cells are, and quotes one."""
        place = self.raw.place(cells.rows, cells.count)
        return f"{self.raw.origin}, {place}: column {self.name!r} holds {cells.example!r}"

    def _periods_error(self) -> str | None:
        """Return an error if the time holds periods such as 2022.1 and 2022.10, which are one number."""
        if self.wanted.role != "time" or self.wanted.kind or not self.counts.fractions:
            return None
        cells = pa.chunked_array([as_text(chunk()) for _, chunk in self._chunks()]).unique()
        periods = tidied(cells[:MOST_PERIODS], self.blanks).drop_null().unique().to_pylist()
        # Only a lost zero needs the cells as written. Otherwise a query may yet put the numbers in order.
        has_lost_zero = not {period + "0" for period in periods}.isdisjoint(periods)
        return misordered_periods(self.name, periods) if has_lost_zero else None

    def _mixed_currency_error(self) -> str | None:
        """Return why the column's amounts cannot be compared with each other, or with those of training."""
        signs = sorted(self.counts.currencies)
        start = f"{self.raw.origin}: column {self.name!r}"
        trained = self.wanted.trained.currencies if self.wanted.trained else ()
        if trained and not are_different(trained) and are_different({*signs, *trained}):
            return (
                f"{start} has amounts in {', '.join(signs)}, but the model learned from amounts in "
                f"{', '.join(trained)}. Convert them first."
            )
        if are_different(signs) and not self.wanted.kind:
            return (
                f"{start} mixes the currencies {', '.join(signs)}, whose amounts cannot be compared. "
                f"Convert them to one, or add {kind_flag(self.name, 'numeric')} to take them as they are."
            )
        return None

    def _mixed_percentages_error(self, column: Column) -> str | None:
        """Return an error if cells without a % sign are far too large for the percentages beside them."""
        largest = max(abs(column.low or 0), abs(column.high or 0))
        is_mixed = self.counts.percentages and largest > max(1, 5 * self.counts.largest_percentage)
        if not is_mixed or self.wanted.kind:
            return None
        return (
            f"{self.raw.origin}: column {self.name!r} has a % sign in only some cells. Beside them, "
            f"{largest:g} would mean {100 * largest:,g}%. Add the missing signs, or add "
            f"{kind_flag(self.name, 'numeric')} to take the cells as they are."
        )

    def _has_lost_percent_signs(self, column: Column) -> bool:
        """Return whether plain numbers are far too large for a column that was trained on percentages."""
        trained = self.wanted.trained
        if not trained or not trained.percentages or column.percentages:
            return False
        largest = max(abs(column.low or 0), abs(column.high or 0))
        largest_limit, mean_limit = percentage_limits(trained)
        return largest > largest_limit and abs(column.mean or 0) > mean_limit

    def _parse_numbers(self, array: pa.Array, mark: str, dash_is_zero: bool) -> np.ndarray:
        text, index = distinct_cells(array, self.blanks)
        numerals = Numerals.of(text)
        values = numerals.values(mark)
        if dash_is_zero:
            values[among(text, DASHES) | matches(numerals.text, CURRENCY_DASH)] = 0.0
        return values[index]

    def _note_remarks(self, remarks: dict[str, bool]) -> None:
        for remark, warning in remarks.items():
            self._note(remark, warning)

    def _note_style(self) -> None:
        """Add notes on the column's percentages, leading zeros, durations and currencies."""
        counts = self.counts
        if 0 < counts.percentages < counts.numbers.count - counts.zeros:
            self._note("has a % sign in only some cells, and only those are divided by 100.", True)
        elif counts.percentages:
            self._note("holds percentages, which are divided by 100.")
        if not self.wanted.kind and counts.codes and counts.codes.example.startswith("0"):
            remedy = f"If they are codes, add {kind_flag(self.name, 'category')}."
            self._note(
                f"is read as amounts, though some have a leading zero, such as {counts.codes.example!r}. "
                f"{remedy}",
                True,
            )
        if self.name in self.raw.durations:
            self._note("holds durations, which are read as seconds.")
        signs = ", ".join(sorted(counts.currencies))
        if signs:
            mixed = are_different(counts.currencies)
            self._note(
                f"mixes the currencies {signs}. The amounts are not converted."
                if mixed
                else f"is in {signs}.",
                mixed,
            )

    def _dates(self, conventions: Conventions) -> tuple[list[Chunk], MeasuredColumn]:
        """Return the column as dates, with its measurements, and keep any offsets from UTC in `offsets`."""
        counts = self.counts
        orders = conventions.date_orders(self.name, counts, self.wanted.trained)
        window = self._window(conventions.read)
        first_year = window.first_year if window else POSIX_FIRST_YEAR
        strays = CellTally()
        numbers_as_dates = CellTally()
        out_of_range = CellTally()
        trained = self.wanted.trained
        local_clock = trained.local_clock if trained else self.wanted.local_clock
        chunks: list[Chunk] = []
        offsets: list[Chunk] = []
        named_zones = set(filter(None, map(region_named, counts.zone_names)))
        has_zones = False
        may_be_swapped = any(order.proven for order in counts.orders.values())
        days_by_file: dict[str, WrittenDays] = defaultdict(WrittenDays)
        keep = self.raw.spool.keep
        for piece, chunk in self._chunks():
            # A column without zones should cost no memory for them.
            offsets.append(partial(pa.repeat, np.nan, piece.n_rows))
            array = chunk()
            if array.type == DATE:
                ticks = array.to_numpy(zero_copy_only=False)
                outside = (ticks < FIRST_MOMENT) | (ticks > LAST_MOMENT)
                out_of_range.add(outside, array, piece.first_row)
                chunks.append(keep(blanked(array, outside)) if outside.any() else chunk)
                if may_be_swapped:
                    days_by_file[piece.file].add_stored(ticks)
                zone = self.raw.zones.get((piece.file, self.name))
                if zone:
                    has_zones = True
                    named_zones.add(zone)
                    offsets[-1] = keep(
                        pa.array(offsets_in(zone, chunks[-1]().to_numpy(zero_copy_only=False)))
                    )
                continue
            text, index = distinct_cells(as_text(array), self.blanks)
            day_first = orders.ways.get(piece.file) == "day"
            parsed = ParsedDates.of(text, first_year)
            dates = parsed.values(day_first)
            if may_be_swapped:
                days_by_file[piece.file].add_text(parsed, day_first)
            if counts.numbers:
                numerals = Numerals.of(text)
                if self.wanted.kind:
                    dates = np.where(numerals.valid, dates_from_numbers(numerals.values(".")), dates)
                strays.add(numerals.valid & np.isnat(dates), text, piece.first_row, index)
                numbers_as_dates.add(numerals.valid & ~np.isnat(dates), text, piece.first_row, index)
            chunks.append(keep(pa.array(dates[index], DATE, from_pandas=True)))
            if not np.isnan(parsed.offsets).all():
                has_zones = True
                offsets[-1] = keep(pa.array(parsed.written_offsets(day_first)[index]))
        days = np.array(blank_days(self.blanks), dtype="datetime64[D]")
        for place, chunk in enumerate(chunks if len(days) else ()):
            is_blank = np.isin(chunk().to_numpy(zero_copy_only=False).astype(days.dtype), days)
            chunks[place] = keep(blanked(chunk(), is_blank))
            offsets[place] = keep(pa.array(np.where(is_blank, np.nan, offsets[place]())))
        if local_clock:
            pairs = zip(chunks, offsets, strict=True)
            local_chunks = [keep(on_local_clock(utc(), minutes())) for utc, minutes in pairs]
            local_clock = bool(trained) or not is_regular_in_utc(chunks, local_chunks)
            chunks = local_chunks if local_clock else chunks
        self._note_strays(
            CellTally(counts.dates.count + numbers_as_dates.count), [counts.words, strays], "dates"
        )
        self._note_cells(numbers_as_dates, "Read {cells} holding a number, such as {values}, as a date")
        self._note_cells(
            out_of_range,
            "Read {cells} as blank, for a date that is infinite or outside the years 1 to 9999",
            True,
        )
        self._note_remarks(orders.remarks | zone_remarks(() if local_clock else counts.zone_names))
        measured = measure_dates(self.name, chunks).with_facts(
            error_if_used=orders.error_if_used or self._swapped_dates_error(days_by_file),
            convention=orders.convention,
            spellings=self._blank_spellings(),
            local_clock=local_clock,
        )
        if has_zones and not local_clock:
            self.offsets = offsets
            measured = replace(measured, column=with_offsets(measured.column, chunks, offsets, named_zones))
        zone_error = None if local_clock else unplaceable_zone(counts.zone_names, measured.column.offsets)
        if zone_error and not orders.error_if_used:
            measured = measured.with_facts(
                error_if_used=f"{self.raw.origin}: column {self.name!r} {zone_error}"
            )
        if window:
            self._note_remarks(window.remarks)
            measured = measured.with_facts(
                first_year=window.first_year,
                short_years=window.span,
                error_if_used=measured.column.error_if_used or window.error_if_used,
            )
        return chunks, measured

    def _swapped_dates_error(self, days_by_file: Mapping[str, WrittenDays]) -> str | None:
        """Return an error if a spreadsheet seems to have swapped the day and the month of some dates."""
        for file, days in days_by_file.items():
            sign = days.sign_of_swapping()
            if sign:
                return (
                    f"{file or self.raw.origin}: column {self.name!r} seems to have the day and the month "
                    f"swapped in some dates: {sign}. A spreadsheet does that when it opens a file from a "
                    "country with the other order. Use the original file or, if the dates are right, write "
                    "them all as in 2024-01-31."
                )
        return None

    def _window(self, read: ReadOptions) -> CenturyWindow | None:
        """Return the century of two-digit years, or None if there are none and nothing names one."""
        if self.wanted.trained:
            return trained_window(self.counts, self.wanted.trained)
        # The setting may name a column that a table to be scored rightly lacks.
        entries = () if self.scoring else read.first_year or ()
        given = given_first_year(self.name, entries, self.raw.columns, self.raw.origin)
        if self.counts.short_years:
            return chosen_window(self.name, self.counts, given, self.raw.origin)
        return CenturyWindow(given) if given else None

    def _blank_spellings(self) -> tuple[tuple[str, str], ...]:
        """Return each spelling of a blank that the column holds, paired with the empty string."""
        return tuple(
            (word, "") for word in sorted({*self.counts.blanks.examples, *self.counts.dashes.examples})
        )

    def _words(self, conventions: Conventions) -> tuple[list[Chunk], MeasuredColumn]:
        """Return the column as text, with its measurements. Different spellings of a level are merged."""
        counts = self.counts
        wanted = self.wanted
        blank_words = self._blank_words(conventions.blank_words)
        # Where "+" is a level, "-" is a level too, and not a blank.
        dashes = () if "+" in counts.words.examples else DASHES
        blanks = sorted({*BLANKS, *blank_words, *dashes}.difference(wanted.levels or ()))
        only_numbers = counts.numbers and not (counts.words or counts.dates)
        # In 250.0 beside 008.45 the last zero is part of the code.
        has_decimal_codes = counts.codes and any(
            re.search(r"\.(?!0$)|^0\d+\.", cell)
            for cell in (*counts.codes.examples, *counts.numbers.examples)
        )
        chunks = []
        sizes = Counter[str]()
        emptied = CellTally()
        written: dict[str, str | None] = {}
        error_if_used = None
        for piece, chunk in self._chunks():
            array, error = self._as_codes(chunk())
            error_if_used = error_if_used or error
            cells = pc.dictionary_encode(array, null_encoding="encode")
            text = tidied(cells.dictionary, self.blanks)
            index = cells.indices.to_numpy()
            blank = among(text, blanks)
            emptied.add(blank, text, piece.first_row, index)
            text = blanked(text, blank)
            if only_numbers and wanted.levels is None and not has_decimal_codes:
                text = pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
            if len(sizes) <= MOST_LEVELS_MERGED or wanted.levels is not None:
                self._count_levels(sizes, text, index)
            if len(written) < MOST_SPELLINGS_KEPT and len(sizes) < MOST_SPELLINGS_KEPT:
                changed = pc.not_equal(cells.dictionary, text.fill_null(""))
                written |= zip(
                    *(each.filter(changed).to_pylist() for each in (cells.dictionary, text)), strict=True
                )
            chunks.append(self.raw.spool.keep(text.take(index)))
        keeps_case = wanted.is_case_sensitive or self._holds_mixed_case_ids(sizes)
        spellings = {} if keeps_case else self._spellings(sizes)
        if wanted.keeps_case and not (wanted.trained or wanted.words):
            self._note(
                "keeps apart the values that differ only in case, since their targets clearly differ. If "
                "they mean the same, merge them in --query with lower().",
                warning=True,
            )
        if spellings and wanted.levels is None and not self.scoring:
            self.doubtful = doubtful_spellings(sizes, spellings, wanted.role == "entity")
            self.unmerged = chunks if self.doubtful else []
        if spellings:
            chunks = [self.raw.spool.keep(respelt(chunk(), spellings)) for chunk in chunks]
            pairs = [f"{old!r} as {new!r}" for old, new in sorted(spellings.items())[:5]]
            self._note(
                f"has {counted(len(spellings), 'other spelling')} of its levels. Read {', '.join(pairs)}."
            )
        self._note_cells(emptied, "Read {cells} holding {values} as blank")
        if not (wanted.kind or wanted.words or wanted.exact):
            self._note_why_not_numbers()
        level_words = (
            wanted.trained.level_words if wanted.trained else sorted(counts.blank_words.keys() - blank_words)
        )
        return chunks, measure_words(self.name, chunks).with_facts(
            blank_words=tuple(sorted(blank_words)),
            keeps_case=keeps_case,
            level_words=tuple(level_words),
            spellings=_kept_spellings(written, spellings),
            codes=holds_codes(counts) and predominates(counts.numbers, counts.words, counts.dates),
            code_widths=code_widths(chunks) if counts.codes else (),
            assumed_encoding=self.raw.assumed_encoding,
            error_if_used=error_if_used,
        )

    def _holds_mixed_case_ids(self, sizes: Counter[str]) -> bool:
        """Return whether this is training, and the values show by themselves that their case matters."""
        is_decided = self.scoring or self.wanted.trained or self.wanted.levels is not None
        return not is_decided and are_mixed_case_ids(sizes)

    def _as_codes(self, array: pa.Array) -> tuple[pa.Array, str | None]:
        """Return the cells as text, and an error message if a number could be several trained codes."""
        trained = self.wanted.trained
        if array.type != NUMBER or not (self.scoring and trained):
            return as_text(array), None
        numbers = pc.if_else(among(as_text(array), self.blanks), np.nan, array)
        codes, problem = NumericCodes.of(trained, self.wanted.levels).restore(numbers)
        return codes, problem and f"{self.raw.origin}: {problem}"

    def _blank_words(self, elsewhere: frozenset[str]) -> set[str]:
        """Return which of NA, None and the like are blanks in this column, and note the doubtful ones.

        `elsewhere` holds those that were found in the source's numeric columns.
        """
        counts = self.counts
        wanted = self.wanted
        trained = wanted.trained
        if trained:
            return {*trained.blank_words, *elsewhere}.difference(trained.level_words)
        declared = bool(wanted.kind or wanted.words)
        blank_words = blank_words_of(self.name, counts, declared, elsewhere)
        for word, size in sorted(counts.blank_words.items()):
            found = f"holds {word!r} in {counted(size, 'row')}"
            if word not in blank_words and word in elsewhere:
                remedy = f"If it is a blank here too, add {blank_flag(self.name, word)}."
                self._note(
                    f"{found}, read as a level. In a numeric column the same word is a blank. {remedy}",
                    not declared,
                )
            elif word in blank_words and counts.words:
                # A feature's blank is a level of its own, so only the target loses rows by it.
                usual = word in ABBREVIATED_BLANKS and (word in elsewhere or not wanted.target)
                remedy = f"If it is a level, add {kind_flag(self.name, 'category')}."
                self._note(f"{found}, read as a blank. {remedy}", not usual)
        # Scoring takes these for blanks in a table that has them among its numbers, and so must in any other.
        return blank_words | elsewhere.difference(counts.blank_words)

    @staticmethod
    def _count_levels(sizes: Counter[str], text: pa.Array, index: np.ndarray) -> None:
        for level, count in zip(text.to_pylist(), np.bincount(index).tolist(), strict=True):
            if level is not None:
                sizes[level] += count

    def _spellings(self, sizes: Counter[str]) -> dict[str, str]:
        """Return a map from each variant spelling to its level. `sizes` counts the rows of each spelling."""
        if self.wanted.levels is not None:
            spellings = trained_spellings(sizes, self.wanted.levels)
            garbled = self._in_another_encoding(sizes.keys() - spellings.keys(), self.wanted.levels)
            if garbled:
                written, level = min(garbled.items())
                self._note(
                    f"holds {written!r}, which is scored as the level {level!r} of training. They are the "
                    "same text in two encodings, so one of the two files was read in the wrong one. Give "
                    "that file's encoding, as in --read encoding=cp1250, or save it as UTF-8.",
                    warning=True,
                )
            return spellings | garbled
        if self.wanted.exact or self._stripped.mixes_units:
            return {}
        fixed = self.wanted.trained.fixed_levels if self.wanted.trained else ()
        never_repeat = len(sizes) == sizes.total() > self.raw.n_rows / 2
        are_identifiers = (never_repeat and len(sizes) >= FEWEST_IDENTIFIERS) or len(
            sizes
        ) > MOST_LEVELS_MERGED
        if not are_identifiers:
            return usual_spellings(sizes, fixed)
        # Identifiers that differ in case alone are different identifiers, unless training had only one.
        spellings = usual_spellings(sizes, fixed) if fixed else {}
        return {cell: level for cell, level in spellings.items() if level in fixed}

    def _in_another_encoding(self, cells: set[str], levels: Sequence[str]) -> dict[str, str]:
        """Return a map from each new cell to the level that it is, if its file or training's was misread."""
        new = {cell for cell in cells.difference(levels) if not cell.isascii()}
        if not (new and self.scoring):
            return {}
        trained = self.wanted.trained
        spellings = ungarbled_spellings(trained, levels) if trained else {}
        if self.raw.assumed_encoding:
            spellings |= garbled_spellings(new, levels)
        return {cell: level for cell, level in spellings.items() if cell in new}

    def _note_why_not_numbers(self) -> None:
        counts = self.counts
        remedy = f"To read it as numbers, add {kind_flag(self.name, 'numeric')}."
        if holds_codes(counts):
            # Codes have one length. If the lengths differ, the leading zero may be a typing error, so warn.
            widths = {len(re.split("[.,]", cell)[0]) for cell in counts.numbers.examples}
            uneven = len(widths) > 1 and counts.codes.example[0] == "0"
            self._note(
                f"holds codes such as {counts.codes.example!r}, so it is read as a category and keeps every "
                f"digit. {remedy}",
                uneven,
            )
        elif counts.numbers.count >= counts.words.count + counts.dates.count > 0:
            message = "Read as a category: most cells are numbers, but there are {cells} such as {values}"
            self._note_cells(counts.words or counts.dates, message, warning=True, remedy=remedy)

    def _note_strays(self, good: CellTally, others: Sequence[CellTally], what: str) -> None:
        """Note the cells that were blanked because they are not `what`, which is numbers or dates.

        If the column's kind was given, raise InputError when no cell fits it, or in scoring when the
        misfits outnumber the cells that fit.
        """
        strays = next((other for other in others if other), None)
        if strays and self.wanted.kind and (not good or (self.scoring and strays.count > good.count)):
            remedy = (
                "Check that each value stands under the right column name"
                if self.scoring
                else "Change its kind"
            )
            raise InputError(
                f"{self.raw.origin}, {self.raw.place(strays.rows, strays.count)}: column {self.name!r} "
                f"must hold {what}, but holds {strays.example!r:.60}. {remedy}, or correct the values."
            )
        remedy = f"Correct them, or add {kind_flag(self.name, 'category')} to keep every value as a level."
        for other in others:
            message = f"Read {{cells}} as blank, because this column holds {what}: {{values}}"
            self._note_cells(other, message, warning=True, remedy="" if self.scoring else remedy)
        self._note_cells(self.counts.blanks, "Read {cells} holding {values} as blank")

    def _note(self, predicate: str, warning: bool = False) -> None:
        self.notes.append(Note(f"Column {self.name!r} {predicate}", self.name, warning=warning))

    def _note_cells(self, tally: CellTally, template: str, warning: bool = False, remedy: str = "") -> None:
        """Add a note on the tallied cells, if any. `template` may use {cells} and {values}."""
        if tally:
            values = ", ".join(f"{example!r:.40}" for example in list(tally.examples)[:3])
            what = template.format(cells=counted(tally.count, "cell"), values=values)
            message = f"Column {self.name!r}, {self.raw.place(tally.rows, tally.count)}. {what}. {remedy}"
            self.notes.append(Note(message.strip(), self.name, self.raw.lines(tally.rows), warning))


def percentage_limits(trained: Column) -> tuple[float, float]:
    """Return the largest size and the size of the mean beyond which percentages have lost their % sign."""
    largest = max(abs(trained.low or 0), abs(trained.high or 0), abs(trained.mean or 0))
    return 5 * largest, 10 * abs(trained.mean or 0)


def _kept_spellings(tidy: Mapping[str, str | None], usual: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """Return pairs of a cell as it was written and as it was read, with "" for a blank, up to a limit."""
    read_as = {cell: usual.get(text, text) if text else "" for cell, text in tidy.items()} | dict(usual)
    return tuple(sorted(read_as.items())[:MOST_SPELLINGS_KEPT])


def _is_canonical(values: np.ndarray) -> bool:
    """Return whether no value is infinite, and zero and NaN each have the one bit pattern a digest needs."""
    bits = values.view(np.int64)
    if (bits == np.float64(-0.0).view(np.int64)).any():
        return False
    finite = np.isfinite(values)
    return bool(finite.all() or (bits[~finite] == np.float64(np.nan).view(np.int64)).all())
