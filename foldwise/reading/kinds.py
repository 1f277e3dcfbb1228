"""Decides from a column's survey what kind it is, and what settles the cells that could be read two ways."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from foldwise.core.experiment import Kind, ReadOptions
from foldwise.core.table import Column
from foldwise.reading.cells import Cells
from foldwise.reading.survey import Survey, Tally

MOST_STRAYS = 0.05  # As a share of the filled cells.
MOST_STEPS_IN_A_SCALE = 12
FEWEST_VALUES_IN_A_MEASUREMENT = 20


@dataclass(frozen=True)
class Wanted:
    """What is known of a column before it is read."""

    kind: Kind | None = None
    words: bool = False  # A category or text, whichever its values show.
    trained: Column | None = None
    levels: Sequence[str] | None = None
    exact: bool = False  # An id, which is read as text sooner than lose a cell.


@dataclass(frozen=True)
class Habits:
    """What the source as a whole shows of how it was written."""

    mark: str | None
    blank_words: frozenset[str]

    @classmethod
    def of(cls, surveys: Iterable[Survey]) -> "Habits":
        numeric = [survey for survey in surveys if _prevails(survey.numbers, survey.words, survey.dates)]
        marks = {mark for survey in numeric for mark, proof in survey.marks.items() if proof}
        words = frozenset(word for survey in numeric for word in survey.blank_words)
        return cls(marks.pop() if len(marks) == 1 else None, words)


def kind_of(survey: Survey, wanted: Wanted) -> Kind:
    """Numbers, dates, or else "category". Whether words are free text shows only once they are counted."""
    if wanted.kind or wanted.words:
        return wanted.kind or "category"
    numbers, dates, words = survey.numbers, survey.dates, survey.words
    if wanted.exact and (words or (numbers and dates) or survey.codes):
        return "text"
    if not (numbers or dates or words):
        return "category" if survey.blank_words else "numeric"
    if _prevails(numbers, words, dates):
        return "category" if survey.codes and not survey.fractions else "numeric"
    return "date" if _prevails(dates, words, numbers) else "category"


def _prevails(values: Tally, *others: Tally) -> bool:
    """Whether the other cells are mere strays among these values."""
    strays = sum(other.count for other in others)
    spellings = [example for other in others for example in other.examples]
    if not values or not strays:
        return bool(values)
    # 0, 1, 2, 3+ is a scale, and its top step is no mistake.
    steps = all(any(map(str.isdigit, spelling)) for spelling in spellings) and strays > len(spellings)
    if steps and len(values.examples) <= MOST_STEPS_IN_A_SCALE:
        return False
    return (
        strays <= MOST_STRAYS * (values.count + strays)
        or strays <= min(2, values.count / 3)
        # Many measurements, and a word or two such as "refused" for those not taken.
        or (len(spellings) <= 3 and len(values.examples) > FEWEST_VALUES_IN_A_MEASUREMENT)
    )


def decimal_mark(
    name: str, survey: Survey, cells: Cells, read: ReadOptions, habits: Habits, scoring: bool
) -> tuple[str, str | None]:
    """The mark under which to read cells such as 1,234, and the doubt if nothing settles it."""
    proven = [mark for mark, proof in survey.marks.items() if proof]
    # The settings describe the training file, and a scoring file may be written otherwise.
    if len(proven) == 1 and (scoring or not read.decimal):
        return proven[0], None
    either = survey.either_mark
    if mark := read.decimal or (None if proven else habits.mark):
        return mark, None
    has_commas = any("," in example for example in either.examples)
    # Semicolons are what a spreadsheet writes where the comma is the decimal mark.
    if not either or not (proven or has_commas or cells.separator == ";"):
        return ".", None
    return ".", (
        f"{cells.origin}, {cells.place(either.rows[:1])}: {either.example!r} in column {name!r} could have "
        "a decimal mark or a thousands separator, and the other values do not settle which. "
        "Give the decimal mark: --read decimal=. or --read decimal=,"
    )


def date_order(name: str, survey: Survey, cells: Cells, read: ReadOptions) -> tuple[bool, str | None]:
    """Whether the day comes first in cells such as 01/02/2024, and the doubt if nothing settles it."""
    proven = [order for order, proof in survey.orders.items() if proof]
    either = survey.either_order
    if len(proven) == 1:
        return proven[0], None
    if read.day_first is not None or not either:
        return bool(read.day_first), None
    cause = "no other value settles which"
    if proven:
        cause = f"the column holds both {survey.orders[True].example!r} and {survey.orders[False].example!r}"
    return False, (
        f"{cells.origin}, {cells.place(either.rows[:1])}: {either.example!r} in column {name!r} could have "
        f"the day or the month first, and {cause}. Add --read day_first=true or --read day_first=false."
    )
