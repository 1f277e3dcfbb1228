"""What is measured differently for each kind of study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from foldwise.core.evidence.backtest import BacktestResult
from foldwise.core.evidence.evidence import Evidence, Sample
from foldwise.core.evidence.metrics import Metrics
from foldwise.core.models.model import Model
from foldwise.core.table import Table
from foldwise.core.training.fitting import FoldResult

Document = dict[str, Any]


@dataclass(frozen=True)
class FittedStudy:
    """The model that was fitted on all rows, with its folds' results and its sample of rows."""

    table: Table  # The rows that it was fitted to.
    model: Model
    train_metrics: dict[str, float]
    folds: Sequence[FoldResult]
    sample: Sample
    is_sampled: bool  # The sample lacks some of the rows.
    cases: Sample | None  # As in `Evidence`.


@dataclass(frozen=True)
class HeldOutResults:
    """The parts of the Evidence that rest on the held-out predictions."""

    model: Model  # With the intervals that suit it.
    metrics: Metrics
    backtest: BacktestResult | None = None


@dataclass(frozen=True)
class Assessment:
    """How one kind of study is measured, and what its JSON holds."""

    measure: Callable[[FittedStudy], HeldOutResults]
    # Given the fitted table, returns the Evidence with the profile, roles and notes of the source table.
    describe_source: Callable[[Evidence, Table], Evidence]
    # Returns the parts that it adds to the result's JSON, or replaces there. None removes a part.
    document_parts: Callable[[Evidence, Document], Document]
