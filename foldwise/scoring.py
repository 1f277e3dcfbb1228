"""Scores a table with a model, a batch at a time. The command, the asset and the Python call all use it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import DATAFRAME, ReadOptions
from foldwise.core.interpretation.adverse import Averages
from foldwise.core.interpretation.extrapolation import Extrapolation
from foldwise.core.models.scored_zones import zone_warnings
from foldwise.core.monitoring.distributions.expected_levels import columns_with_expected_new_levels
from foldwise.core.monitoring.distributions.far_rows import new_codes
from foldwise.core.monitoring.distributions.shifts import shifts
from foldwise.core.monitoring.drift.further_tables import since_training
from foldwise.core.monitoring.drift.rows_to_score import faults_of_batch
from foldwise.core.table import Column, RepeatedRows, Table, TableSummary
from foldwise.core.wording import listing
from foldwise.reading.pandas_guesses import refuse_unclear_blanks
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.scoring import open_for_model
from foldwise.reading.table_sources import TableSources
from foldwise.row_scoring import RowScorer

if TYPE_CHECKING:
    from foldwise.reading.sql.derived import Derivation


class Scorer(RowScorer):
    """A scorer that also opens the table, and warns where that differs from the training data."""

    def __init__(
        self,
        evidence: Evidence,
        version: int | None = None,
        expect: Mapping[str, str] | None = None,
        *,
        adverse: Any = None,
        reasons: int | None = None,
        tables: TableSources | None = None,
    ) -> None:
        """Prepare to score with the Evidence's model.

        `expect` replaces the conditions that the model was trained under. `adverse` is the bad outcome, if
        each row is to get up to `reasons` reasons that count towards it. `tables` says where the further
        tables are, if not where training found them.
        """
        evidence.experiment.study_kind.require("predict", evidence.experiment.name)
        super().__init__(evidence.model, evidence.data.profile.columns, version, expect)
        self.evidence = evidence
        self.tables = tables or TableSources.of(evidence)
        self._repeats_rows = False
        self._table_changes: list[Change] = []
        self._table_summaries: Sequence[TableSummary] = ()
        self._table_notes: list[str] = []
        self._query_notes: list[str] = []
        self._shifts: list[str] | None = None
        self._extrapolation = Extrapolation(evidence)
        self.give_adverse_reasons(lambda: Averages.of(self.model, evidence.sampled_rows), adverse, reasons)

    @property
    def keeps_rows(self) -> bool:
        """Whether the scores come in the order of the source's rows."""
        if self.evidence.experiment.label:  # Its query describes the entities, and never sees the rows.
            return True
        derivation = self._derivation
        return derivation is None or (derivation.keeps_rows() and not self._repeats_rows)

    @property
    def joined_tables(self) -> tuple[str, ...]:
        """The further tables that the query reads when it scores."""
        return self._derivation.tables() if self._derivation else ()

    @cached_property
    def _derivation(self) -> "Derivation | None":
        """The part of the experiment's query that scoring needs, or None if there is no query."""
        query = self.evidence.experiment.query
        if not query:
            return None
        from foldwise.reading.sql.derived import Derivation
        from foldwise.reading.sql.queries import Query

        target = self.evidence.experiment.target
        return Derivation(Query.parse(query), self.model.inputs, self.optional, target)

    @contextmanager
    def open(self, source: str | pd.DataFrame | None, read: ReadOptions) -> Iterator[Table]:
        """Yield the table to score. It is read as the training table was, except where `read` differs.

        Without a source, the rows are the entities that the model's label finds active.
        """
        trained = self.evidence.experiment
        if source is None and not trained.label:
            raise InputError(
                f"Give a table to score. {trained.name} has no `label` setting, so it cannot build the rows "
                "itself."
            )
        # Someone who trained on a DataFrame with both NA and blanks has frames that keep the two apart.
        if isinstance(source, pd.DataFrame) and trained.source != DATAFRAME:
            refuse_unclear_blanks(source, self.model.inputs)
        read = trained.read.amended_by(read)
        if self.evidence.data.profile.events:
            from foldwise.entity_rows import EntityRows

            rows = EntityRows(self.evidence, self.optional, self.tables, self.inspect_tables)
            opened = rows.open(source, read)
        else:
            assert source is not None
            opened = self._open_rows(source, read)
        with opened as table:
            self._repeats_rows = any(isinstance(note, RepeatedRows) for note in table.profile.notes)
            self.require_expectations(table)
            yield table

    @contextmanager
    def _open_rows(self, source: str | pd.DataFrame, read: ReadOptions) -> Iterator[Table]:
        """Yield the source through the experiment's query, for a model without features from events."""
        inputs: Sequence[Column] = self.model.inputs
        if self.evidence.experiment.query:
            from foldwise.reading.sql.stored_groups import with_tested_groups

            inputs, self._query_notes = with_tested_groups(inputs, self.evidence)
        with (
            self.tables.open(self.joined_tables) as tables,
            open_for_model(
                self.model, source, inputs, optional=self.optional, read=read, tables=tables
            ) as table,
        ):
            self.inspect_tables(tables)
            yield table

    def inspect_tables(self, tables: Mapping[str, TypedTable]) -> None:
        """Record what is wrong with the further tables that were read for scoring, for `warnings` to give."""
        if not tables:
            return
        from foldwise.reading.table_summaries import summaries_of, table_notes, uncut_notes

        known = {note.message for note in self.evidence.data.profile.notes}
        events = self.evidence.data.profile.events
        entity_columns = events.entity_columns if events else ()
        reads_entities = any(column.name in entity_columns for column in self.model.inputs)
        uncut = uncut_notes(self.tables.experiment, tables, reads_undated_source=reads_entities)
        found = [*table_notes(tables), *uncut]
        notes = [note.message for note in found if note.warning and note.message not in known]
        # A table that is cut at a past date is meant to have fewer rows, so it is not compared.
        summaries = () if self.tables.experiment.as_of else summaries_of(self.tables.experiment, tables)
        self._table_changes = since_training(self.evidence, summaries)
        self._table_summaries = summaries
        self._table_notes = notes

    def refuse_broken_export(self, table: Table) -> None:
        """Raise InputError if the table or a further one looks broken, in a way that makes scores wrong."""
        faults = [change.text for change in self._table_changes if change.broken]
        faults = faults or faults_of_batch(self.evidence, table, self._table_summaries)
        if faults:
            raise InputError(
                f"{table.profile.origin}: compared with training, {listing(faults)}. That looks like a "
                "broken export, which would make the scores wrong, so the last scores stay in place. Fix the "
                "source. If the change is intended, train on it, and waive `drift` for that run. If these "
                "rows are right as they are, `foldwise predict` scores them."
            )

    def _inspect(self, rows: pd.DataFrame) -> None:
        super()._inspect(rows)
        self._extrapolation.add(rows)

    def warnings(self, table: Table) -> list[str]:
        """Return every warning about the table. Call it after all of its batches have been scored."""
        notes = self.model.features.unanswered(table.profile.notes)
        noted = [note.message for note in notes if note.warning]
        expected = columns_with_expected_new_levels(self.evidence, self._unfamiliar, table.profile.n_rows)
        return [
            *(f"Compared with training, {change.text}. Check its export." for change in self._table_changes),
            *self._table_notes,
            *self._query_notes,
            *noted,
            *self._join_warnings(table),
            *zone_warnings(self.model, table.profile),
            *self.new_levels(skipped=expected),
            *new_codes(self.model, table),
            *self._extrapolation.warnings(),
            *self.drift(table),
        ]

    def _join_warnings(self, table: Table) -> list[str]:
        if not any(note.unmatched for note in table.profile.notes):
            return []
        from foldwise.reading.sql.join_counts import rises_in_unmatched

        return list(rises_in_unmatched(table.profile.notes, self.evidence.data.profile.notes))

    def drift(self, table: Table) -> list[str]:
        """Return sentences on how the table differs from the training rows. They are computed only once."""
        if self._shifts is None:
            self._shifts = shifts(self.evidence, table)
        return self._shifts
