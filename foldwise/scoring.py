"""Scores a table with a model, a batch at a time: for the command, the asset and Python."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pandas as pd

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import ReadOptions
from foldwise.core.interpretation.adverse import Averages
from foldwise.core.interpretation.extrapolation import Extrapolation
from foldwise.core.models.scored_zones import zone_warnings
from foldwise.core.monitoring.distribution_drift import shifts
from foldwise.core.monitoring.trickle import usual_trickles
from foldwise.core.table import Table
from foldwise.reading.scoring import open_scoring_table
from foldwise.row_scoring import RowScorer


class Scorer(RowScorer):
    def __init__(
        self,
        evidence: Evidence,
        version: int | None = None,
        expect: Mapping[str, str] | None = None,
        *,
        adverse: Any = None,
        reasons: int | None = None,
    ) -> None:
        """`expect` replaces the conditions that the model was trained under.

        `adverse` is the bad outcome, if each row is to get the `reasons` that count towards it.
        """
        evidence.experiment.study_kind.require("predict", evidence.experiment.name)
        super().__init__(evidence.model, evidence.profile.columns, version, expect)
        self.evidence = evidence
        self._shifts: list[str] | None = None
        self._extrapolation = Extrapolation(evidence)
        self.give_adverse_reasons(lambda: Averages.of(self.model, evidence.sampled_rows), adverse, reasons)

    @property
    def keeps_rows(self) -> bool:
        """Whether the scores come in the order of the source's rows."""
        if not (query := self.evidence.experiment.query):
            return True
        from foldwise.reading.sql.derived import Derivation
        from foldwise.reading.sql.queries import Query

        target = self.evidence.experiment.target
        return Derivation(Query.parse(query), self.model.inputs, self.optional, target).keeps_rows()

    @contextmanager
    def open(self, source: str | pd.DataFrame, read: ReadOptions) -> Iterator[Table]:
        """The source, read as the training table was but for what `read` says."""
        model, trained = self.evidence.model, self.evidence.experiment
        with open_scoring_table(
            source,
            model.inputs,
            optional=self.optional,
            read=trained.read.model_copy(update=read.model_dump(exclude_defaults=True)),
            query=trained.query,
            target=trained.target,
            levels=model.levels,
            kinds=trained.kinds,
        ) as table:
            self.require_expectations(table)
            yield table

    def _inspect(self, rows: pd.DataFrame) -> None:
        super()._inspect(rows)
        self._extrapolation.add(rows)

    def warnings(self, table: Table) -> list[str]:
        """About the table, once its batches are scored."""
        noted = [note.message for note in table.profile.notes if note.warning]
        return [
            *noted,
            *zone_warnings(self.model, table.profile),
            *self.new_levels(skipped=usual_trickles(self.evidence, self._unfamiliar, table.profile.n_rows)),
            *self._extrapolation.warnings(),
            *self.drift(table),
        ]

    def drift(self, table: Table) -> list[str]:
        if self._shifts is None:
            self._shifts = shifts(self.evidence, table)
        return self._shifts
