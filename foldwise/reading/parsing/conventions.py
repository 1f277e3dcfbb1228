"""Settles the cells that could be read two ways, such as 1,234 and 01/02/2024, or says why it cannot."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import filterfalse

import numpy as np
import pyarrow as pa

from foldwise.core.experiment import ReadOptions
from foldwise.core.table import Column
from foldwise.reading.arrays import TEXT
from foldwise.reading.parsing.cell_counts import Ambiguity, CellCounts, CellTally
from foldwise.reading.parsing.kinds import Wanted, holds_codes, predominates
from foldwise.reading.parsing.numbers import Numerals
from foldwise.reading.raw_table import RawTable

PLAUSIBLE_FACTOR = 10  # A value to be scored may be this many times larger or smaller than any in training.
# Where a point may separate thousands, a reading is implausible if it is this many times smaller, or larger,
# than every number in training.
TOO_SMALL = 10
TOO_LARGE = 2


@dataclass
class ChosenConvention:
    """The decimal mark or the date order that was chosen for one column, in each file.

    If `error_if_used` is set, the choice is only a guess, and using the column raises that message.
    """

    ways: dict[str, str] = field(default_factory=dict)
    error_if_used: str | None = None
    remarks: dict[str, bool] = field(default_factory=dict)  # What to say of the column, and whether to warn.
    shown: set[str] = field(default_factory=set)  # The ways that some cell was really read in.

    @property
    def convention(self) -> str | None:
        """Return the one way in which the cells were read, or None if there is no single, certain way."""
        return None if self.error_if_used else _only_member(self.shown)


@dataclass(frozen=True)
class Conventions:
    """What the settings and all the columns together show about how the source was written."""

    raw: RawTable
    read: ReadOptions
    scoring: bool
    marks: dict[str, set[str]]  # For each file, the decimal marks that some column proves.
    blank_words: frozenset[str]
    # For each file to be scored, the date orders that some column proves, and did not have in training.
    changed_orders: dict[str, set[str]]

    @classmethod
    def of(
        cls, columns: Sequence[tuple[CellCounts, Wanted]], raw: RawTable, read: ReadOptions, scoring: bool
    ) -> "Conventions":
        """Return what these columns show, given the counts of each one's cells and what is known of it."""
        numeric = [
            (counts, wanted)
            for counts, wanted in columns
            if wanted.kind in (None, "numeric") and predominates(counts.numbers, counts.words, counts.dates)
        ]
        marks: dict[str, set[str]] = defaultdict(set)
        # The point in a code such as 008.45 says nothing of how amounts are written.
        for counts in filterfalse(holds_codes, (counts for counts, _ in numeric)):
            for file, ambiguity in counts.marks.items():
                marks[file] |= ambiguity.proven
        # A column that the model does not read must not change a score. The exported SQL never sees it.
        used = [counts for counts, wanted in numeric if not scoring or (wanted.trained and not wanted.exact)]
        blank_words = frozenset(word for counts in used for word in counts.blank_words)
        changed_orders: dict[str, set[str]] = defaultdict(set)
        for counts, wanted in columns:
            trained_order = wanted.trained.convention if wanted.trained else None
            for file, ambiguity in counts.orders.items():
                if trained_order in ("day", "month") and trained_order not in ambiguity.proven:
                    changed_orders[file] |= ambiguity.proven
        return cls(raw, read, scoring, dict(marks), blank_words, dict(changed_orders))

    def decimal_marks(self, name: str, counts: CellCounts, trained: Column | None) -> ChosenConvention:
        """Return the column's decimal mark in each file. `trained` is the column as training read it."""
        chosen = ChosenConvention()
        elsewhere = _proven_anywhere(counts.marks)
        trained_mark = trained.convention if trained else None
        for file, ambiguity in counts.marks.items():
            proven = ambiguity.proven
            either = ambiguity.either
            shown_mark = _only_member(proven or self.marks.get(file) or elsewhere)
            plausible_mark = _only_plausible_mark(either, trained) if trained and not proven else None
            # The settings describe the training file, and a scoring file may be written otherwise.
            is_certain = len(proven) == 1 or (shown_mark and shown_mark == plausible_mark)
            given = None if self.scoring and is_certain else self.read.decimal
            mark = given or shown_mark
            has_comma = any("," in example for example in either.examples)
            needs_a_comma = trained_mark == plausible_mark == ","
            is_undecided = (
                not mark
                and either
                and (proven or has_comma or needs_a_comma or self._point_is_suspect(counts, either, trained))
            )
            assumed = bool(
                is_undecided and trained_mark and not proven and plausible_mark in (None, trained_mark)
            )
            if assumed:
                mark = trained_mark
            elif is_undecided:
                chosen.error_if_used = self._ambiguity_error(
                    name,
                    ambiguity,
                    "a decimal mark or a thousands separator",
                    "Give the decimal mark: --read decimal=. or --read decimal=,",
                )
            elif not mark and trained and not plausible_mark and self._may_be_as_trained(either, trained):
                chosen.error_if_used = self._ambiguity_error(
                    name,
                    ambiguity,
                    "a decimal point or, as training had a decimal comma, a thousands separator",
                    "Write it as 1234 or as 1.2340, or give --read decimal=. or --read decimal=,",
                )
            mark = mark or "."
            chosen.ways[file] = mark
            shown = proven | {mark} if either else proven
            chosen.shown |= shown
            if assumed:
                chosen.remarks[f"is read with the decimal mark {mark!r}, as in training."] = True
            elif len(shown) > 1:
                odd = ambiguity.proofs["," if mark == "." else "."].example
                chosen.remarks[f"mixes decimal marks: {odd!r} is read with the mark that it has."] = True
            elif mark == "," and (either or "," in proven):
                chosen.remarks["is read with a decimal comma."] = False
            elif has_comma and not chosen.error_if_used:
                chosen.remarks["is read with a comma as the thousands separator."] = False
        return chosen

    def _point_is_suspect(self, counts: CellCounts, either: CellTally, trained: Column | None) -> bool:
        """Return whether 1.234 may mean 1234.

        It may in a file separated by semicolons. It may beside several whole numbers in the hundreds, as in
        987, 1.234, 650, which is how thousands look. Unless the file is separated by commas, it also may when
        the column has any unambiguous number, when another column has decimal commas, or when training wrote
        its thousands so.
        """
        piece = self.raw.piece(either.rows[0])
        is_trained_on_decimals = trained and not trained.whole and trained.convention != ","
        if piece.separator == ";" or (len(counts.hundreds.examples) > 1 and not is_trained_on_decimals):
            return True
        hinted = either.count < counts.numbers.count or "," in self.marks.get(piece.file, ())
        hinted |= bool(trained and trained.bare_thousands)
        return piece.separator != "," and hinted

    def _may_be_as_trained(self, either: CellTally, trained: Column) -> bool:
        """Return whether cells such as 1.234 are plausible as thousands under training's decimal comma.

        Commas between a file's cells speak for a decimal point, unless training had just such cells.
        """
        if not either or trained.convention != ",":
            return False
        if self.raw.piece(either.rows[0]).separator == "," and not trained.bare_thousands:
            return False
        _, largest = thousands_limits(trained)
        sizes = np.abs(Numerals.of(pa.array(list(either.examples), TEXT)).values("."))
        return bool((sizes <= largest).all())

    def date_orders(self, name: str, counts: CellCounts, trained: Column | None) -> ChosenConvention:
        """Return whether the day or the month comes first in each file.

        `trained` is the column as training read it.
        """
        trained_order = trained.convention if trained else None
        chosen = ChosenConvention()
        elsewhere = _proven_anywhere(counts.orders)
        given = {True: "day", False: "month", None: None}[self.read.day_first]
        for file, ambiguity in counts.orders.items():
            # An export that has changed the order of one column's dates has changed that of the others.
            changed = None if ambiguity.proven else _only_member(self.changed_orders.get(file, set()))
            first = _only_member(ambiguity.proven) or changed or given or _only_member(elsewhere)
            assumed = bool(ambiguity.either and trained_order and not (first or ambiguity.proven))
            if assumed:
                first = trained_order
            chosen.ways[file] = first or "month"
            chosen.shown |= ambiguity.proven | {chosen.ways[file]} if ambiguity.either else ambiguity.proven
            if ambiguity.either and not first:
                remedy = "Add --read day_first=true or --read day_first=false."
                chosen.error_if_used = self._ambiguity_error(
                    name, ambiguity, "the day or the month first", remedy
                )
            elif len(ambiguity.proven) > 1:
                chosen.remarks["has the day first in some cells and the month first in others."] = True
            elif ambiguity.either:
                is_doubtful = assumed or bool(changed) or given not in (None, first)
                chosen.remarks[f"is read with the {first} first."] = is_doubtful
        return chosen

    def _ambiguity_error(self, name: str, ambiguity: Ambiguity, choice: str, remedy: str) -> str:
        """Return the error message for a cell that can be read in two ways."""
        cause = "No other value shows which is meant"
        if len(ambiguity.proven) > 1:
            cause = "The column holds both " + " and ".join(
                repr(proof.example) for proof in ambiguity.proofs.values()
            )
        either = ambiguity.either
        return (
            f"{self.raw.origin}, {self.raw.place(either.rows[:1])}: {either.example!r} in "
            f"column {name!r} could have {choice}. {cause}. {remedy}"
        )


def thousands_limits(column: Column) -> tuple[float, float]:
    """Return the smallest size that is plausible as it is, and the largest that is so as thousands."""
    low = column.low or 0.0
    high = column.high or 0.0
    smallest = 0.0 if low <= 0 <= high else min(abs(low), abs(high))
    return smallest / TOO_SMALL, TOO_LARGE * max(abs(low), abs(high)) / 1000


def _only_plausible_mark(cells: CellTally, trained: Column) -> str | None:
    """Return the decimal mark under which cells such as 1,234 resemble training's values, if only one does.

    The two readings differ by a factor of 1,000, so the size of training's values often rules one out.
    """
    if not cells or trained.low is None or trained.high is None:
        return None
    smallest = max(trained.low, -trained.high, 0) / PLAUSIBLE_FACTOR
    largest = max(-trained.low, trained.high) * PLAUSIBLE_FACTOR
    numerals = Numerals.of(pa.array(list(cells.examples), TEXT))
    plausible = set()
    for mark in ".,":
        sizes = np.abs(numerals.values(mark))
        fits = (sizes >= smallest) & (sizes <= largest)
        if trained.whole:
            fits &= sizes % 1 == 0
        if fits.mean() > 0.5:
            plausible.add(mark)
    return _only_member(plausible)


def _proven_anywhere(by_file: dict[str, Ambiguity]) -> set[str]:
    return {way for ambiguity in by_file.values() for way in ambiguity.proven}


def _only_member(ways: set[str]) -> str | None:
    """Return the only member of the set, or None if it does not have exactly one."""
    return next(iter(ways)) if len(ways) == 1 else None
