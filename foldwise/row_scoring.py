"""Turns typed rows into the columns that `predict` writes. Every way of scoring in Python uses it."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from foldwise.core.data.clocks import offset_columns
from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.errors import InputError
from foldwise.core.interpretation.adverse import AdverseReasons, Averages
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import Additive, Boosted
from foldwise.core.models.scored_zones import require_local_clocks
from foldwise.core.monitoring.distributions.far_rows import refuse_repeated_codes
from foldwise.core.table import Column, Table
from foldwise.reading.sql.expectations import applicable, columns_tested, require

MOST_LEVELS_NAMED = 5


class RowScorer:
    """A scorer of typed rows, which needs the model but none of its training rows."""

    def __init__(
        self,
        model: Model,
        columns: Sequence[Column],
        version: int | None = None,
        expect: Mapping[str, str] | None = None,
    ) -> None:
        """Prepare to score with `model`. A `version` is written to the column `model_version`.

        `columns` are those of the training table. `expect` replaces the conditions that the model was trained
        under.
        """
        self.model = model
        self.version = version
        self._columns = columns
        self._expect = model.experiment.expect if expect is None else expect
        self._adverse: AdverseReasons | None = None
        self._unfamiliar: Counter[tuple[str, str]] = Counter()

    def give_adverse_reasons(self, averages: Callable[[], Averages], outcome: Any, count: int | None) -> None:
        """Make `batches` add up to `count` reasons that count towards the bad `outcome`, if one is named."""
        if outcome is not None:
            self._adverse = AdverseReasons(self.model, averages(), outcome, count)
        elif count is not None:
            raise InputError(
                "`reasons` sets the number of adverse reasons. Also name the bad outcome with `adverse`."
            )

    @property
    def carried(self) -> list[Column]:
        """The id, group and time columns, which are copied from each row to its prediction."""
        experiment = self.model.experiment
        names = {*(column.name for column in self.model.ids), experiment.group, experiment.time}
        return [column for column in self._columns if column.name in names]

    @cached_property
    def optional(self) -> list[Column]:
        """The columns that are read if the table has them: those that `expect` tests, and those carried."""
        # The target is not known yet, so conditions on it are for training alone.
        others = [column for column in self._columns if column.name != self.model.experiment.target]
        return [*columns_tested(self._expect, others), *self.carried]

    def require_expectations(self, table: Table) -> None:
        """Raise InputError if the table breaks a condition of `expect`, or its times lack a local clock."""
        require(applicable(self._expect, self._columns, table.profile), table)
        require_local_clocks(self.model, table.profile)

    def batches(
        self, table: Table, *, interval: float | None = None, explain: bool = False
    ) -> Iterator[pd.DataFrame]:
        """Yield each row's identifiers, prediction and model version, in the rows' order."""
        refuse_repeated_codes(self.model, table)
        present = table.profile.by_name
        ids = [column.name for column in self.carried if column.name in present]
        for rows in table.batches([*present, *offset_columns(present.values())]):
            self._inspect(rows)
            scores = self.model.score(rows, interval=interval, explain=explain).reset_index(drop=True)
            if self._adverse:
                scores = scores.join(self._adverse.columns(rows).reset_index(drop=True))
            if self.version is not None:
                scores["model_version"] = self.version
            keys = rows[ids].astype(whole_numbers(present[name] for name in ids)).reset_index(drop=True)
            renamed_clashes = {name: f"id_{name}" for name in ids if name in scores}
            yield keys.rename(columns=renamed_clashes).join(scores)

    def _inspect(self, rows: pd.DataFrame) -> None:
        """Count the levels in these typed rows that training never saw, for `new_levels` to warn of."""
        self._unfamiliar.update(self.model.unfamiliar(rows))

    def new_levels(self, skipped: Container[str] = ()) -> Iterator[str]:
        """Yield a warning for each column in which the scored rows held levels that training lacked."""
        by_column: dict[str, Counter[str]] = {}
        for (column, level), rows in self._unfamiliar.items():
            if column not in skipped:
                by_column.setdefault(column, Counter())[level] = rows
        for column, levels in by_column.items():
            named = ", ".join(repr(level) for level, _ in levels.most_common(MOST_LEVELS_NAMED))
            unnamed = len(levels) - MOST_LEVELS_NAMED
            more = f" and {unnamed:,} more" if unnamed > 0 else ""
            yield (
                f"The column {column!r} holds levels that training never saw, in {levels.total():,} of the "
                f"rows: {named}{more}. Those rows were scored {_treatment_of_new_levels(self.model, column)}."
            )


def _treatment_of_new_levels(model: Model, column: str) -> str:
    """Return the words that say how the model scores a new level of this column."""
    category = model.encoding.category(column)
    if model.features.typed:
        return "by your Pipeline, which was given the levels as they are"
    is_additive = isinstance(model.predictor, Additive)
    has_every_level = is_additive and len(model.features.levels[column]) > MOST_LEVELS
    if not has_every_level and (category.pooled or (category.rare and model.spec.any_column)):
        return "like the rare levels"
    if category.shares or is_additive:
        return "at the average of the levels' effects"
    if model.predictor.coefficients is not None:
        return f"as the baseline level, {category.kept[0] or 'blank'!r}. Train again to use the average level"
    if isinstance(model.predictor, Boosted):
        return "by the larger side of each split on that column"
    return "as holding none of the known levels"


def whole_numbers(columns: Iterable[Column]) -> dict[str, str]:
    """Return an integer dtype for each column of whole numbers, so that the id 7 is not shown as 7.0."""
    return {column.name: "Int64" for column in columns if column.kind == "numeric" and column.whole}
