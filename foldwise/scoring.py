"""Scores a table with a model, a batch at a time: the one route of the command, the asset and Python."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import ReadOptions
from foldwise.core.interpretation.adverse import AdverseReasons
from foldwise.core.monitoring.distribution_drift import shifts
from foldwise.core.table import Column, Table
from foldwise.reading.scoring import open_scoring_table
from foldwise.reading.sql.expectations import applicable, columns_tested, require

MOST_LEVELS_NAMED = 5


class Scorer:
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
        if adverse is None and reasons is not None:
            raise InputError("`reasons` counts adverse reasons. Name the bad outcome with `adverse` too.")
        evidence.experiment.study_kind.require("predict", evidence.experiment.name)
        self.evidence, self.version = evidence, version
        self._expect = evidence.experiment.expect if expect is None else expect
        self._shifts: list[str] | None = None
        self._adverse = None if adverse is None else AdverseReasons(evidence, adverse, reasons)
        self._unfamiliar: Counter[tuple[str, str]] = Counter()

    @property
    def carried(self) -> list[Column]:
        """The columns that say whose score a row holds, and when."""
        experiment = self.evidence.experiment
        names = {*(column.name for column in self.evidence.model.ids), experiment.group, experiment.time}
        return [column for column in self.evidence.profile.columns if column.name in names]

    @property
    def keeps_rows(self) -> bool:
        """Whether the scores come in the order of the source's rows."""
        if not (query := self.evidence.experiment.query):
            return True
        from foldwise.reading.sql.queries import Query, nodes
        from foldwise.reading.sql.scoring_query import depends_on_other_rows

        parsed = Query.parse(query)
        joins = any(node.get("type") in ("JOIN", "SET_OPERATION_NODE") for node in nodes(parsed.tree))
        return not (joins or depends_on_other_rows(parsed))

    @contextmanager
    def open(self, source: str | pd.DataFrame, read: ReadOptions) -> Iterator[Table]:
        """The source, read as the training table was but for what `read` says."""
        model, trained = self.evidence.model, self.evidence.experiment
        # The target is not known yet, so conditions on it are for training alone.
        others = [column for column in self.evidence.profile.columns if column.name != trained.target]
        tested = columns_tested(self._expect, others)
        with open_scoring_table(
            source,
            model.inputs,
            optional=[*tested, *self.carried],
            read=trained.read.model_copy(update=read.model_dump(exclude_defaults=True)),
            query=trained.query,
            levels=model.levels,
            kinds=trained.kinds,
        ) as table:
            require(applicable(self._expect, self.evidence.profile, table.profile), table)
            yield table

    def batches(
        self, table: Table, *, interval: float | None = None, explain: bool = False
    ) -> Iterator[pd.DataFrame]:
        """Each row's identifiers, prediction and model version, in the rows' order."""
        model, present = self.evidence.model, {column.name: column for column in table.profile.columns}
        ids = [column.name for column in self.carried if column.name in present]
        for rows in table.batches(list(present)):
            self._unfamiliar.update(model.unfamiliar(rows))
            scores = model.score(rows, interval=interval, explain=explain).reset_index(drop=True)
            if self._adverse:
                scores = scores.join(self._adverse.columns(rows).reset_index(drop=True))
            if self.version is not None:
                scores["model_version"] = self.version
            keys = rows[ids].astype(whole_numbers(present[name] for name in ids)).reset_index(drop=True)
            yield keys.rename(columns={name: f"id_{name}" for name in ids if name in scores}).join(scores)

    def warnings(self, table: Table) -> list[str]:
        """About the table, once its batches are scored."""
        noted = [note.message for note in table.profile.notes if note.warning]
        return [*noted, *_new_levels(self._unfamiliar), *self.drift(table)]

    def drift(self, table: Table) -> list[str]:
        if self._shifts is None:
            self._shifts = shifts(self.evidence, table)
        return self._shifts


def whole_numbers(columns: Iterable[Column]) -> dict[str, str]:
    """The dtypes that keep the id 7 from being shown as 7.0."""
    return {column.name: "Int64" for column in columns if column.kind == "numeric" and column.whole}


def _new_levels(unfamiliar: Counter[tuple[str, str]]) -> Iterator[str]:
    by_column: dict[str, Counter[str]] = {}
    for (column, level), rows in unfamiliar.items():
        by_column.setdefault(column, Counter())[level] = rows
    for column, levels in by_column.items():
        named = ", ".join(repr(level) for level, _ in levels.most_common(MOST_LEVELS_NAMED))
        more = f" and {len(levels) - MOST_LEVELS_NAMED:,} more" if len(levels) > MOST_LEVELS_NAMED else ""
        yield (
            f"The column {column!r} holds levels that training never saw, in {levels.total():,} of the rows: "
            f"{named}{more}. Those rows were scored all the same."
        )
