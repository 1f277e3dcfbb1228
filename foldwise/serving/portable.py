"""A model with all that scoring a request needs, and none of its training rows."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foldwise.core import serialization
from foldwise.core.data.clocks import offset_columns
from foldwise.core.interpretation.adverse import Averages
from foldwise.core.models.model import Model
from foldwise.core.models.scored_zones import zone_warnings
from foldwise.core.monitoring.distributions.far_rows import far_rows, new_codes, refuse_repeated_codes
from foldwise.core.table import Column, Table
from foldwise.reading.requests import RequestReader, as_frame
from foldwise.row_scoring import RowScorer

FAILURE_OPENING = "This model failed"


@dataclass(frozen=True)
class PortableRecord:
    """Everything that is saved of a portable model."""

    model: Model
    columns: tuple[Column, ...]  # The training table's columns.
    averages: Averages  # Adverse reasons compare a row with these.
    failed_checks: str = ""  # The checks that it failed without a waiver, separated by commas.


class PortableModel:
    """A model that scores requests.

    It is saved as the bytes of its record, so that skops needs to trust no other class.
    """

    def __init__(self, record: PortableRecord) -> None:
        self.record = record
        self.model = record.model
        self._scorer = RowScorer(record.model, record.columns)
        self.reader = RequestReader(record.model, self._scorer.optional)
        self._saved: np.ndarray | None = None

    def __getstate__(self) -> dict[str, np.ndarray]:
        # Every step of the pipeline holds this object, and skops writes one array only once.
        if self._saved is None:
            file = io.BytesIO()
            serialization.save(self.record, file)
            self._saved = np.frombuffer(file.getvalue(), dtype=np.uint8)
        return {"record": self._saved}

    def __setstate__(self, state: dict[str, np.ndarray]) -> None:
        file = io.BytesIO(state["record"].tobytes())
        PortableModel.__init__(self, serialization.load(PortableRecord, file, "The saved model"))
        # Each of MLflow's loaders comes by here, and skops builds the steps' shared object only once.
        if self.record.failed_checks:
            message = (
                f"{FAILURE_OPENING} {self.record.failed_checks} when it was trained, so its scores may be "
                f"wrong. Load another version, unless `foldwise history {self.model.experiment.name}` shows "
                "that someone has accepted this one since."
            )
            # `warn` shows a text once in a process, so it would keep quiet about the next failed version.
            warnings.warn_explicit(message, UserWarning, __file__, lineno=0)

    def __repr__(self) -> str:
        return f"<{self.model.spec.name} model of {self.model.experiment.name}>"

    def typed(self, request: Any) -> pd.DataFrame:
        """Return the model's columns for each row of the request, read as training read them."""
        frame = as_frame(request)
        with self._open(frame) as table:
            refuse_repeated_codes(self.model, table)
            names = [column.name for column in self.model.inputs]
            offsets = self.model.features.offsets_among(offset_columns(table.profile.columns))
            rows = pd.concat(table.batches([*names, *offsets]))
        return rows.set_axis(frame.index)

    def scores(
        self,
        request: Any,
        version: int | None = None,
        *,
        interval: float | None = None,
        explain: bool = False,
        adverse: Any = None,
        reasons: int | None = None,
    ) -> pd.DataFrame:
        """Return the columns that `predict` writes, for each row of the request."""
        frame = as_frame(request)
        scorer = RowScorer(self.model, self.record.columns, version)
        scorer.give_adverse_reasons(lambda: self.record.averages, adverse, reasons)
        with self._open(frame) as table:
            scores = pd.concat(scorer.batches(table, interval=interval, explain=explain))
        return scores.set_axis(frame.index)

    @contextmanager
    def _open(self, frame: pd.DataFrame) -> Iterator[Table]:
        """Yield the request as a typed table, after testing it against `expect` and issuing its warnings."""
        with self.reader.open(frame) as table:
            self._scorer.require_expectations(table)
            notes = self.model.features.unanswered(table.profile.notes)
            noted = [note.message for note in notes if note.warning]
            far = [*new_codes(self.model, table), *far_rows(self.model, table)]
            for message in (*noted, *zone_warnings(self.model, table.profile), *far):
                warnings.warn(message, stacklevel=2)
            yield table
