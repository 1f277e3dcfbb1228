"""Settles the cells that could be read two ways, such as 1,234 and 01/02/2024, or says why it cannot."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import filterfalse

from foldwise.core.experiment import ReadOptions
from foldwise.reading.parsing.cell_counts import Ambiguity, CellCounts, Tally
from foldwise.reading.parsing.kinds import holds_codes, prevails
from foldwise.reading.raw_table import RawTable


@dataclass
class Settled:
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

    @classmethod
    def of(
        cls, all_counts: Iterable[CellCounts], raw: RawTable, read: ReadOptions, scoring: bool
    ) -> "Conventions":
        numeric = [counts for counts in all_counts if prevails(counts.numbers, counts.words, counts.dates)]
        marks: dict[str, set[str]] = defaultdict(set)
        # The point in a code such as 008.45 says nothing of how amounts are written.
        for counts in filterfalse(holds_codes, numeric):
            for file, ambiguity in counts.marks.items():
                marks[file] |= ambiguity.proven
        blank_words = frozenset(word for counts in numeric for word in counts.blank_words)
        return cls(raw, read, scoring, dict(marks), blank_words)

    def decimal_marks(self, name: str, counts: CellCounts, trained: str | None) -> Settled:
        """Return the column's decimal mark in each file. `trained` is its mark in training, if any."""
        settled = Settled()
        elsewhere = _proven_anywhere(counts.marks)
        for file, ambiguity in counts.marks.items():
            proven = ambiguity.proven
            either = ambiguity.either
            # The settings describe the training file, and a scoring file may be written otherwise.
            given = None if self.scoring and len(proven) == 1 else self.read.decimal
            mark = given or _only_member(proven or self.marks.get(file) or elsewhere)
            has_comma = any("," in example for example in either.examples)
            is_undecided = (
                not mark and either and (proven or has_comma or self._point_is_suspect(counts, either))
            )
            assumed = bool(is_undecided and trained and not proven)
            if assumed:
                mark = trained
            elif is_undecided:
                settled.error_if_used = self._ambiguity_error(
                    name,
                    ambiguity,
                    "a decimal mark or a thousands separator",
                    "Give the decimal mark: --read decimal=. or --read decimal=,",
                )
            settled.ways[file] = mark = mark or "."
            shown = proven | {mark} if either else proven
            settled.shown |= shown
            if assumed:
                settled.remarks[f"is read with the decimal mark {mark!r}, as in training."] = True
            elif len(shown) > 1:
                odd = ambiguity.proofs["," if mark == "." else "."].example
                settled.remarks[f"mixes decimal marks: {odd!r} is read as it is written."] = True
            elif mark == "," and (either or "," in proven):
                settled.remarks["is read with a decimal comma."] = False
            elif has_comma and not settled.error_if_used:
                settled.remarks["is read with a thousands comma."] = False
        return settled

    def _point_is_suspect(self, counts: CellCounts, either: Tally) -> bool:
        """Return whether 1.234 may mean 1234.

        It may in a file separated by semicolons. Unless the file is separated by commas, it also may when
        the column has unambiguous numbers too, or when another column has decimal commas.
        """
        piece = self.raw.piece(either.rows[0])
        hinted = either.count < counts.numbers.count or "," in self.marks.get(piece.file, ())
        return piece.separator == ";" or (piece.separator != "," and hinted)

    def date_orders(self, name: str, counts: CellCounts, trained: str | None) -> Settled:
        """Return whether the day or the month comes first in each file.

        `trained` is the order in training.
        """
        settled = Settled()
        elsewhere = _proven_anywhere(counts.orders)
        given = {True: "day", False: "month", None: None}[self.read.day_first]
        for file, ambiguity in counts.orders.items():
            first = _only_member(ambiguity.proven) or given or _only_member(elsewhere)
            assumed = bool(ambiguity.either and trained and not (first or ambiguity.proven))
            if assumed:
                first = trained
            settled.ways[file] = first or "month"
            settled.shown |= ambiguity.proven | {settled.ways[file]} if ambiguity.either else ambiguity.proven
            if ambiguity.either and not first:
                remedy = "Add --read day_first=true or --read day_first=false."
                settled.error_if_used = self._ambiguity_error(
                    name, ambiguity, "the day or the month first", remedy
                )
            elif len(ambiguity.proven) > 1:
                settled.remarks["has the day first in some cells and the month first in others."] = True
            elif ambiguity.either:
                settled.remarks[f"is read with the {first} first."] = assumed or given not in (None, first)
        return settled

    def _ambiguity_error(self, name: str, ambiguity: Ambiguity, choice: str, remedy: str) -> str:
        """Return the error message for a cell that can be read in two ways."""
        cause = "no other value settles which"
        if len(ambiguity.proven) > 1:
            cause = "the column holds both " + " and ".join(
                repr(proof.example) for proof in ambiguity.proofs.values()
            )
        either = ambiguity.either
        return (
            f"{self.raw.origin}, {self.raw.place(either.rows[:1])}: {either.example!r} in "
            f"column {name!r} could have {choice}, and {cause}. {remedy}"
        )


def _proven_anywhere(by_file: dict[str, Ambiguity]) -> set[str]:
    return {way for ambiguity in by_file.values() for way in ambiguity.proven}


def _only_member(ways: set[str]) -> str | None:
    """Return the only member of the set, or None if it does not have exactly one."""
    return next(iter(ways)) if len(ways) == 1 else None
