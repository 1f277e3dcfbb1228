"""Turns a column of cells into dates, and says how their order, century and zone were decided."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from foldwise.core.data.clocks import offsets_in
from foldwise.core.data.spellings import blank_days
from foldwise.core.experiment import ReadOptions
from foldwise.core.table import POSIX_FIRST_YEAR
from foldwise.reading.arrays import DATE, FIRST_MOMENT, LAST_MOMENT, as_text, blanked
from foldwise.reading.parsing.cell_counts import CellTally
from foldwise.reading.parsing.centuries import CenturyWindow, chosen_window, given_first_year, trained_window
from foldwise.reading.parsing.conventions import Conventions
from foldwise.reading.parsing.counted_column import CountedColumn
from foldwise.reading.parsing.dates import ParsedDates, dates_from_numbers
from foldwise.reading.parsing.numbers import Numerals
from foldwise.reading.parsing.offsets import with_offsets
from foldwise.reading.parsing.profiling import MeasuredColumn, measure_dates
from foldwise.reading.parsing.swapped_dates import WrittenDays
from foldwise.reading.parsing.words import distinct_cells
from foldwise.reading.parsing.zones import (
    is_regular_in_utc,
    on_local_clock,
    region_named,
    unplaceable_zone,
    zone_remarks,
)
from foldwise.reading.spool import Chunk


def convert_dates(column: CountedColumn, conventions: Conventions) -> tuple[list[Chunk], MeasuredColumn]:
    """Return the column as dates, with its measurements, and keep any offsets from UTC in `offsets`."""
    counts = column.counts
    orders = conventions.date_orders(column.name, counts, column.wanted.trained)
    window = _window(column, conventions.read)
    first_year = window.first_year if window else POSIX_FIRST_YEAR
    strays = CellTally()
    numbers_as_dates = CellTally()
    out_of_range = CellTally()
    trained = column.wanted.trained
    local_clock = trained.local_clock if trained else column.wanted.local_clock
    chunks: list[Chunk] = []
    offsets: list[Chunk] = []
    named_zones = set(filter(None, map(region_named, counts.zone_names)))
    has_zones = False
    may_be_swapped = any(order.proven for order in counts.orders.values())
    days_by_file: dict[str, WrittenDays] = defaultdict(WrittenDays)
    keep = column.raw.spool.keep
    for piece, chunk in column.chunks():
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
            zone = column.raw.zones.get((piece.file, column.name))
            if zone:
                has_zones = True
                named_zones.add(zone)
                offsets[-1] = keep(pa.array(offsets_in(zone, chunks[-1]().to_numpy(zero_copy_only=False))))
            continue
        text, index = distinct_cells(as_text(array), column.blanks)
        day_first = orders.ways.get(piece.file) == "day"
        parsed = ParsedDates.of(text, first_year)
        dates = parsed.values(day_first)
        if may_be_swapped:
            days_by_file[piece.file].add_text(parsed, day_first)
        if counts.numbers:
            numerals = Numerals.of(text)
            if column.wanted.kind:
                dates = np.where(numerals.valid, dates_from_numbers(numerals.values(".")), dates)
            strays.add(numerals.valid & np.isnat(dates), text, piece.first_row, index)
            numbers_as_dates.add(numerals.valid & ~np.isnat(dates), text, piece.first_row, index)
        chunks.append(keep(pa.array(dates[index], DATE, from_pandas=True)))
        if not np.isnan(parsed.offsets).all():
            has_zones = True
            offsets[-1] = keep(pa.array(parsed.written_offsets(day_first)[index]))
    days = np.array(blank_days(column.blanks), dtype="datetime64[D]")
    for place, chunk in enumerate(chunks if len(days) else ()):
        is_blank = np.isin(chunk().to_numpy(zero_copy_only=False).astype(days.dtype), days)
        chunks[place] = keep(blanked(chunk(), is_blank))
        offsets[place] = keep(pa.array(np.where(is_blank, np.nan, offsets[place]())))
    if local_clock:
        pairs = zip(chunks, offsets, strict=True)
        local_chunks = [keep(on_local_clock(utc(), minutes())) for utc, minutes in pairs]
        local_clock = bool(trained) or not is_regular_in_utc(chunks, local_chunks)
        chunks = local_chunks if local_clock else chunks
    column.note_strays(
        CellTally(counts.dates.count + numbers_as_dates.count), [counts.words, strays], "dates"
    )
    column.note_cells(numbers_as_dates, "Read {cells} holding a number, such as {values}, as a date")
    column.note_cells(
        out_of_range,
        "Read {cells} as blank, for a date that is infinite or outside the years 1 to 9999",
        True,
    )
    column.note_remarks(orders.remarks | zone_remarks(() if local_clock else counts.zone_names))
    measured = measure_dates(column.name, chunks).with_facts(
        error_if_used=orders.error_if_used or _swapped_dates_error(column, days_by_file),
        convention=orders.convention,
        spellings=column.blank_spellings(),
        local_clock=local_clock,
    )
    if has_zones and not local_clock:
        column.offsets = offsets
        measured = replace(measured, column=with_offsets(measured.column, chunks, offsets, named_zones))
    zone_error = None if local_clock else unplaceable_zone(counts.zone_names, measured.column.offsets)
    if zone_error and not orders.error_if_used:
        measured = measured.with_facts(
            error_if_used=f"{column.raw.origin}: column {column.name!r} {zone_error}"
        )
    if window:
        column.note_remarks(window.remarks)
        measured = measured.with_facts(
            first_year=window.first_year,
            short_years=window.span,
            error_if_used=measured.column.error_if_used or window.error_if_used,
        )
    return chunks, measured


def _swapped_dates_error(column: CountedColumn, days_by_file: Mapping[str, WrittenDays]) -> str | None:
    """Return an error if a spreadsheet seems to have swapped the day and the month of some dates."""
    for file, days in days_by_file.items():
        sign = days.sign_of_swapping()
        if sign:
            return (
                f"{file or column.raw.origin}: column {column.name!r} seems to have the day and the month "
                f"swapped in some dates: {sign}. A spreadsheet does that when it opens a file from a "
                "country with the other order. Use the original file or, if the dates are right, write "
                "them all as in 2024-01-31."
            )
    return None


def _window(column: CountedColumn, read: ReadOptions) -> CenturyWindow | None:
    """Return the century of two-digit years, or None if there are none and nothing names one."""
    if column.wanted.trained:
        return trained_window(column.counts, column.wanted.trained)
    # The setting may name a column that a table to be scored rightly lacks.
    entries = () if column.scoring else read.first_year or ()
    given = given_first_year(column.name, entries, column.raw.columns, column.raw.origin)
    if column.counts.short_years:
        return chosen_window(column.name, column.counts, given, column.raw.origin)
    return CenturyWindow(given) if given else None
