"""Turns a column of cells into levels or text, and says which spellings were merged or blanked."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.core.data.spellings import ABBREVIATED_BLANKS, BLANKS, DASHES
from foldwise.core.wording import counted
from foldwise.reading.arrays import NUMBER, among, as_text, blanked
from foldwise.reading.parsing.blanks import blank_flag, blank_words_of
from foldwise.reading.parsing.cell_counts import CellTally
from foldwise.reading.parsing.conventions import Conventions
from foldwise.reading.parsing.counted_column import CountedColumn
from foldwise.reading.parsing.kinds import holds_codes, kind_flag, predominates
from foldwise.reading.parsing.letter_case import FEWEST_IDENTIFIERS, are_mixed_case_ids, doubtful_spellings
from foldwise.reading.parsing.numeric_codes import NumericCodes, code_widths
from foldwise.reading.parsing.profiling import MeasuredColumn, measure_words
from foldwise.reading.parsing.words import (
    garbled_spellings,
    respelt,
    tidied,
    trained_spellings,
    ungarbled_spellings,
    usual_spellings,
)
from foldwise.reading.spool import Chunk

# With more levels than this a column holds identifiers or free text, whose spellings are left alone.
MOST_LEVELS_MERGED = 100_000
MOST_SPELLINGS_KEPT = 2_000


def convert_words(column: CountedColumn, conventions: Conventions) -> tuple[list[Chunk], MeasuredColumn]:
    """Return the column as text, with its measurements. Different spellings of a level are merged."""
    counts = column.counts
    wanted = column.wanted
    blank_words = _blank_words(column, conventions.blank_words)
    # Where "+" is a level, "-" is a level too, and not a blank.
    dashes = () if "+" in counts.words.examples else DASHES
    blanks = sorted({*BLANKS, *blank_words, *dashes}.difference(wanted.levels or ()))
    only_numbers = counts.numbers and not (counts.words or counts.dates)
    # In 250.0 beside 008.45 the last zero is part of the code.
    has_decimal_codes = counts.codes and any(
        re.search(r"\.(?!0$)|^0\d+\.", cell) for cell in (*counts.codes.examples, *counts.numbers.examples)
    )
    chunks = []
    sizes = Counter[str]()
    emptied = CellTally()
    written: dict[str, str | None] = {}
    error_if_used = None
    for piece, chunk in column.chunks():
        array, error = _as_codes(column, chunk())
        error_if_used = error_if_used or error
        cells = pc.dictionary_encode(array, null_encoding="encode")
        text = tidied(cells.dictionary, column.blanks)
        index = cells.indices.to_numpy()
        blank = among(text, blanks)
        emptied.add(blank, text, piece.first_row, index)
        text = blanked(text, blank)
        if only_numbers and wanted.levels is None and not has_decimal_codes:
            text = pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
        if len(sizes) <= MOST_LEVELS_MERGED or wanted.levels is not None:
            _count_levels(sizes, text, index)
        if len(written) < MOST_SPELLINGS_KEPT and len(sizes) < MOST_SPELLINGS_KEPT:
            changed = pc.not_equal(cells.dictionary, text.fill_null(""))
            written |= zip(
                *(each.filter(changed).to_pylist() for each in (cells.dictionary, text)), strict=True
            )
        chunks.append(column.raw.spool.keep(text.take(index)))
    keeps_case = wanted.is_case_sensitive or _holds_mixed_case_ids(column, sizes)
    spellings = {} if keeps_case else _spellings(column, sizes)
    if wanted.keeps_case and not (wanted.trained or wanted.words):
        column.note(
            "keeps apart the values that differ only in case, since their targets clearly differ. If "
            "they mean the same, merge them in --query with lower().",
            warning=True,
        )
    if spellings and wanted.levels is None and not column.scoring:
        column.doubtful = doubtful_spellings(sizes, spellings, wanted.role == "entity")
        column.unmerged = chunks if column.doubtful else []
    if spellings:
        chunks = [column.raw.spool.keep(respelt(chunk(), spellings)) for chunk in chunks]
        pairs = [f"{old!r} as {new!r}" for old, new in sorted(spellings.items())[:5]]
        column.note(
            f"has {counted(len(spellings), 'other spelling')} of its levels. Read {', '.join(pairs)}."
        )
    column.note_cells(emptied, "Read {cells} holding {values} as blank")
    if not (wanted.kind or wanted.words or wanted.exact):
        _note_why_not_numbers(column)
    level_words = (
        wanted.trained.level_words if wanted.trained else sorted(counts.blank_words.keys() - blank_words)
    )
    return chunks, measure_words(column.name, chunks).with_facts(
        blank_words=tuple(sorted(blank_words)),
        keeps_case=keeps_case,
        level_words=tuple(level_words),
        spellings=_kept_spellings(written, spellings),
        codes=holds_codes(counts) and predominates(counts.numbers, counts.words, counts.dates),
        code_widths=code_widths(chunks) if counts.codes else (),
        assumed_encoding=column.raw.assumed_encoding,
        error_if_used=error_if_used,
    )


def _holds_mixed_case_ids(column: CountedColumn, sizes: Counter[str]) -> bool:
    """Return whether this is training, and the values show by themselves that their case matters."""
    is_decided = column.scoring or column.wanted.trained or column.wanted.levels is not None
    return not is_decided and are_mixed_case_ids(sizes)


def _as_codes(column: CountedColumn, array: pa.Array) -> tuple[pa.Array, str | None]:
    """Return the cells as text, and an error message if a number could be several trained codes."""
    trained = column.wanted.trained
    if array.type != NUMBER or not (column.scoring and trained):
        return as_text(array), None
    numbers = pc.if_else(among(as_text(array), column.blanks), np.nan, array)
    codes, problem = NumericCodes.of(trained, column.wanted.levels).restore(numbers)
    return codes, problem and f"{column.raw.origin}: {problem}"


def _blank_words(column: CountedColumn, elsewhere: frozenset[str]) -> set[str]:
    """Return which of NA, None and the like are blanks in this column, and note the doubtful ones.

    `elsewhere` holds those that were found in the source's numeric columns.
    """
    counts = column.counts
    wanted = column.wanted
    trained = wanted.trained
    if trained:
        return {*trained.blank_words, *elsewhere}.difference(trained.level_words)
    declared = bool(wanted.kind or wanted.words)
    blank_words = blank_words_of(column.name, counts, declared, elsewhere)
    for word, size in sorted(counts.blank_words.items()):
        found = f"holds {word!r} in {counted(size, 'row')}"
        if word not in blank_words and word in elsewhere:
            remedy = f"If it is a blank here too, add {blank_flag(column.name, word)}."
            column.note(
                f"{found}, read as a level. In a numeric column the same word is a blank. {remedy}",
                not declared,
            )
        elif word in blank_words and counts.words:
            # A feature's blank is a level of its own, so only the target loses rows by it.
            usual = word in ABBREVIATED_BLANKS and (word in elsewhere or not wanted.target)
            remedy = f"If it is a level, add {kind_flag(column.name, 'category')}."
            column.note(f"{found}, read as a blank. {remedy}", not usual)
    # Scoring takes these for blanks in a table that has them among its numbers, and so must in any other.
    return blank_words | elsewhere.difference(counts.blank_words)


def _count_levels(sizes: Counter[str], text: pa.Array, index: np.ndarray) -> None:
    for level, count in zip(text.to_pylist(), np.bincount(index).tolist(), strict=True):
        if level is not None:
            sizes[level] += count


def _spellings(column: CountedColumn, sizes: Counter[str]) -> dict[str, str]:
    """Return a map from each variant spelling to its level. `sizes` counts the rows of each spelling."""
    if column.wanted.levels is not None:
        spellings = trained_spellings(sizes, column.wanted.levels)
        garbled = _in_another_encoding(column, sizes.keys() - spellings.keys(), column.wanted.levels)
        if garbled:
            written, level = min(garbled.items())
            column.note(
                f"holds {written!r}, which is scored as the level {level!r} of training. They are the "
                "same text in two encodings, so one of the two files was read in the wrong one. Give "
                "that file's encoding, as in --read encoding=cp1250, or save it as UTF-8.",
                warning=True,
            )
        return spellings | garbled
    if column.wanted.exact or column.stripped.mixes_units:
        return {}
    fixed = column.wanted.trained.fixed_levels if column.wanted.trained else ()
    never_repeat = len(sizes) == sizes.total() > column.raw.n_rows / 2
    are_identifiers = (never_repeat and len(sizes) >= FEWEST_IDENTIFIERS) or len(sizes) > MOST_LEVELS_MERGED
    if not are_identifiers:
        return usual_spellings(sizes, fixed)
    # Identifiers that differ in case alone are different identifiers, unless training had only one.
    spellings = usual_spellings(sizes, fixed) if fixed else {}
    return {cell: level for cell, level in spellings.items() if level in fixed}


def _in_another_encoding(column: CountedColumn, cells: set[str], levels: Sequence[str]) -> dict[str, str]:
    """Return a map from each new cell to the level that it is, if its file or training's was misread."""
    new = {cell for cell in cells.difference(levels) if not cell.isascii()}
    if not (new and column.scoring):
        return {}
    trained = column.wanted.trained
    spellings = ungarbled_spellings(trained, levels) if trained else {}
    if column.raw.assumed_encoding:
        spellings |= garbled_spellings(new, levels)
    return {cell: level for cell, level in spellings.items() if cell in new}


def _kept_spellings(tidy: Mapping[str, str | None], usual: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """Return pairs of a cell as it was written and as it was read, with "" for a blank, up to a limit."""
    read_as = {cell: usual.get(text, text) if text else "" for cell, text in tidy.items()} | dict(usual)
    return tuple(sorted(read_as.items())[:MOST_SPELLINGS_KEPT])


def _note_why_not_numbers(column: CountedColumn) -> None:
    counts = column.counts
    remedy = f"To read it as numbers, add {kind_flag(column.name, 'numeric')}."
    if holds_codes(counts):
        # Codes have one length. If the lengths differ, the leading zero may be a typing error, so warn.
        widths = {len(re.split("[.,]", cell)[0]) for cell in counts.numbers.examples}
        uneven = len(widths) > 1 and counts.codes.example[0] == "0"
        column.note(
            f"holds codes such as {counts.codes.example!r}, so it is read as a category and keeps every "
            f"digit. {remedy}",
            uneven,
        )
    elif counts.numbers.count >= counts.words.count + counts.dates.count > 0:
        message = "Read as a category: most cells are numbers, but there are {cells} such as {values}"
        column.note_cells(counts.words or counts.dates, message, warning=True, remedy=remedy)
