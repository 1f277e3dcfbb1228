"""Settles the cells that could be read two ways, such as 1,234 and 01/02/2024, or says why it cannot."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from foldwise.core.experiment import ReadOptions
from foldwise.reading.cells import Cells
from foldwise.reading.kinds import prevails
from foldwise.reading.survey import Rivals, Survey, Tally


@dataclass
class Settled:
    """One column's convention in each file. Under a `doubt` it is only a stand-in."""

    ways: dict[str, str] = field(default_factory=dict)
    doubt: str | None = None
    remarks: dict[str, bool] = field(default_factory=dict)  # What to say of the column, and whether to warn.
    shown: set[str] = field(default_factory=set)  # The ways that some cell was really read in.

    @property
    def convention(self) -> str | None:
        return None if self.doubt else _only(self.shown)


@dataclass(frozen=True)
class Conventions:
    """What the settings and the source as a whole say of how it was written."""

    cells: Cells
    read: ReadOptions
    scoring: bool
    marks: dict[str, set[str]]  # Those that some column of each file proves.
    blank_words: frozenset[str]

    @classmethod
    def of(cls, surveys: Iterable[Survey], cells: Cells, read: ReadOptions, scoring: bool) -> "Conventions":
        numeric = [survey for survey in surveys if prevails(survey.numbers, survey.words, survey.dates)]
        marks: dict[str, set[str]] = defaultdict(set)
        for survey in numeric:
            for file, rivals in survey.marks.items():
                marks[file] |= rivals.proven
        blank_words = frozenset(word for survey in numeric for word in survey.blank_words)
        return cls(cells, read, scoring, dict(marks), blank_words)

    def decimal_marks(self, name: str, survey: Survey, trained: str | None) -> Settled:
        settled, elsewhere = Settled(), _proven_anywhere(survey.marks)
        for file, rivals in survey.marks.items():
            proven, either = rivals.proven, rivals.either
            # The settings describe the training file, and a scoring file may be written otherwise.
            given = None if self.scoring and len(proven) == 1 else self.read.decimal
            mark = given or _only(proven or self.marks.get(file) or elsewhere)
            has_comma = any("," in example for example in either.examples)
            is_open = not mark and either and (proven or has_comma or self._point_is_suspect(survey, either))
            if assumed := bool(is_open and trained and not (proven or self.marks.get(file))):
                mark = trained
            elif is_open:
                settled.doubt = self._doubt(
                    name,
                    rivals,
                    "a decimal mark or a thousands separator",
                    "Give the decimal mark: --read decimal=. or --read decimal=,",
                )
            settled.ways[file] = mark = mark or "."
            shown = proven | {mark} if either else proven
            settled.shown |= shown
            if assumed:
                settled.remarks[f"is read with the decimal mark {mark!r}, as in training."] = True
            elif len(shown) > 1:
                odd = rivals.proofs["," if mark == "." else "."].example
                settled.remarks[f"mixes decimal marks: {odd!r} is read as it is written."] = True
            elif mark == "," and (either or "," in proven):
                settled.remarks["is read with a decimal comma."] = False
            elif has_comma and not settled.doubt:
                settled.remarks["is read with a thousands comma."] = False
        return settled

    def _point_is_suspect(self, survey: Survey, either: Tally) -> bool:
        """Semicolons go with decimal commas, and 987 beside 1.234 looks like a count."""
        separator = self.cells.piece(either.rows[0]).separator
        return separator == ";" or (separator != "," and either.count < survey.numbers.count)

    def date_orders(self, name: str, survey: Survey, trained: str | None) -> Settled:
        settled, elsewhere = Settled(), _proven_anywhere(survey.orders)
        given = {True: "day", False: "month", None: None}[self.read.day_first]
        for file, rivals in survey.orders.items():
            first = _only(rivals.proven) or given or _only(elsewhere)
            if assumed := bool(rivals.either and trained and not (first or rivals.proven)):
                first = trained
            settled.ways[file] = first or "month"
            settled.shown |= rivals.proven | {settled.ways[file]} if rivals.either else rivals.proven
            if rivals.either and not first:
                remedy = "Add --read day_first=true or --read day_first=false."
                settled.doubt = self._doubt(name, rivals, "the day or the month first", remedy)
            elif len(rivals.proven) > 1:
                settled.remarks["has the day first in some cells and the month first in others."] = True
            elif rivals.either:
                settled.remarks[f"is read with the {first} first."] = assumed or given not in (None, first)
        return settled

    def _doubt(self, name: str, rivals: Rivals, choice: str, remedy: str) -> str:
        cause = "no other value settles which"
        if len(rivals.proven) > 1:
            cause = "the column holds both " + " and ".join(
                repr(proof.example) for proof in rivals.proofs.values()
            )
        return (
            f"{self.cells.origin}, {self.cells.place(rivals.either.rows[:1])}: {rivals.either.example!r} in "
            f"column {name!r} could have {choice}, and {cause}. {remedy}"
        )


def _proven_anywhere(by_file: dict[str, Rivals]) -> set[str]:
    return {way for rivals in by_file.values() for way in rivals.proven}


def _only(ways: set[str]) -> str | None:
    return next(iter(ways)) if len(ways) == 1 else None
