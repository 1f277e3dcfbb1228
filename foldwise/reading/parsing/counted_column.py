"""Holds a column whose cells are counted, and collects the notes on how they are then converted."""

from collections.abc import Iterator, Sequence

from foldwise.core.data.spellings import blanks_for
from foldwise.core.errors import InputError
from foldwise.core.experiment import ReadOptions
from foldwise.core.table import Note
from foldwise.core.wording import counted
from foldwise.reading.parsing.cell_counts import CellCounts, CellTally
from foldwise.reading.parsing.kinds import Wanted, holds_codes, kind_flag, predominates
from foldwise.reading.parsing.units import strip_suffixes
from foldwise.reading.raw_table import Piece, RawTable
from foldwise.reading.spool import Chunk


class CountedColumn:
    """One column of cells, less any unit or flags, with their counts and what is known of the column."""

    def __init__(self, name: str, raw: RawTable, wanted: Wanted, read: ReadOptions, scoring: bool) -> None:
        self.name = name
        self.raw = raw
        self.wanted = wanted
        self.scoring = scoring
        filtered_codes = wanted.trained.filtered_codes if wanted.trained else ()
        self.blanks = [*blanks_for(name, read.blanks, raw.columns), *filtered_codes]
        self._as_written = CellCounts.of(raw, raw.columns[name], self.blanks)
        self.stripped = strip_suffixes(name, raw, self._as_written, wanted, self.blanks)
        self.counts = self.stripped.counts
        self.notes: list[Note] = []  # These say how the cells were read.
        self.offsets: list[Chunk] = []  # This is filled when times with zones are converted.
        # These are the merged spellings whose case may matter after all, and the cells before the merge.
        self.doubtful: dict[str, str] = {}
        self.unmerged: list[Chunk] = []
        self.note_remarks(self.stripped.remarks)

    @property
    def plain_reading(self) -> Wanted | None:
        """Return how to read the column for a query that parses its unit, zone or digits by itself.

        The result is None if the column's kind was given, or if it has nothing of that sort to parse.
        """
        counts = self._as_written
        stripped = self.stripped
        is_taken_apart = stripped.unit or stripped.flags or counts.zone_names
        if self.wanted.kind or not (is_taken_apart or (counts.fractions and holds_codes(counts))):
            return None
        return (
            Wanted("numeric")
            if predominates(counts.numbers, counts.words, counts.dates)
            else Wanted(words=True)
        )

    def chunks(self) -> Iterator[tuple[Piece, Chunk]]:
        return zip(self.raw.pieces, self.stripped.chunks, strict=True)

    def blank_spellings(self) -> tuple[tuple[str, str], ...]:
        """Return each spelling of a blank that the column holds, paired with the empty string."""
        return tuple(
            (word, "") for word in sorted({*self.counts.blanks.examples, *self.counts.dashes.examples})
        )

    def note(self, predicate: str, warning: bool = False) -> None:
        self.notes.append(Note(f"Column {self.name!r} {predicate}", self.name, warning=warning))

    def note_remarks(self, remarks: dict[str, bool]) -> None:
        for remark, warning in remarks.items():
            self.note(remark, warning)

    def note_cells(self, tally: CellTally, template: str, warning: bool = False, remedy: str = "") -> None:
        """Add a note on the tallied cells, if any. `template` may use {cells} and {values}."""
        if tally:
            values = ", ".join(f"{example!r:.40}" for example in list(tally.examples)[:3])
            what = template.format(cells=counted(tally.count, "cell"), values=values)
            message = f"Column {self.name!r}, {self.raw.place(tally.rows, tally.count)}. {what}. {remedy}"
            self.notes.append(Note(message.strip(), self.name, self.raw.lines(tally.rows), warning))

    def note_strays(self, good: CellTally, others: Sequence[CellTally], what: str) -> None:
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
            self.note_cells(other, message, warning=True, remedy="" if self.scoring else remedy)
        self.note_cells(self.counts.blanks, "Read {cells} holding {values} as blank")
