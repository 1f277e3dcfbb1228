"""The Evidence: one immutable record of all that the checks and the reports read.

Its size does not grow with the table: it holds totals over all rows, and a seeded sample of them.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from foldwise.core.data.features import Rows
from foldwise.core.data.panels import entity_columns, number_entities
from foldwise.core.evidence.backtest import BacktestResult
from foldwise.core.evidence.champion_comparison import ChampionComparison, ScoreSource
from foldwise.core.evidence.explanation import Explanation
from foldwise.core.evidence.metrics import Coverage, Metrics, usual_metric
from foldwise.core.evidence.parts import DataSummary, FinalFit, UnusualRows
from foldwise.core.evidence.residuals import Outcomes
from foldwise.core.evidence.test_score import TestScore
from foldwise.core.experiment import Experiment
from foldwise.core.models.model import Model
from foldwise.core.serialization import Array, Frame, read_only
from foldwise.core.tasks.task import Task
from foldwise.core.training.fitting import FoldResult
from foldwise.core.training.plan import selectable_features

NEVER_HELD_OUT = 0


@dataclass(frozen=True)
class Sample:
    """Up to 20,000 of the used rows, in the table's order: all of them, for most tables."""

    frame: Frame  # Every column, also those set aside. The index is the position in the table, from 0.
    outcomes: Outcomes
    fold: Array  # The fold that scored each row, or NEVER_HELD_OUT for the earliest rows along time.
    held_out: Array | None  # That fold's output, or NaN. None without a target.

    @property
    def scored(self) -> np.ndarray:
        """A boolean mask of the rows that some fold held out."""
        return self.fold != NEVER_HELD_OUT

    @property
    def output(self) -> np.ndarray:
        """The held-out output of each row. Only a model that has a target has one."""
        assert self.held_out is not None
        return self.held_out


@dataclass(frozen=True)
class Evidence:
    """All that was measured about one cross-validated model, with read-only arrays."""

    data: DataSummary
    model: Model  # Fitted on all rows.
    fit: FinalFit
    folds: tuple[FoldResult, ...]
    metrics: Metrics
    sample: Sample
    unusual_rows: UnusualRows
    champion_comparison: ChampionComparison | None = None  # None without a champion.
    score_source: ScoreSource | None = None  # None where no `score` source was tried.
    backtest: BacktestResult | None = None  # Only a forecast has one. `model` and `sample` are of its rows.
    # Set only where the intervals cannot be fitted again from the sample. Read it through `coverage()`.
    coverage: Coverage | None = None
    # Set as a user's estimator is stored, so that reading the version need not run it.
    explanation: Explanation | None = None
    test: TestScore | None = None  # On the rows that `test` sets apart. No check of ours reads it.
    erased_champion: int | None = None  # The champion's version, if its files were gone from MLflow.
    cases: Sample | None = None  # Of a frequency table whose cases were dealt. Read it through `by_case`.
    # By protected column, more rows of its small groups. Read them through `with_small_groups`.
    small_groups: dict[str, Sample] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _make_read_only(self)

    @property
    def experiment(self) -> Experiment:
        return self.model.experiment

    @property
    def task(self) -> Task:
        return self.model.task

    @property
    def n_terms(self) -> int:
        return len(self.model.encoding.terms)

    @property
    def judged_metrics(self) -> dict[str, float]:
        """The cross-validated metrics or, for a model without a target, the metrics on all rows."""
        return self.metrics.cv if self.task.has_target else self.metrics.train

    @property
    def usual_metric(self) -> str:
        """The metric that would be judged if the experiment named no `metric`.

        It serves the checks whose limits suit a score that runs up to 1.
        """
        return usual_metric(self.model) if self.experiment.metric else self.metrics.judged

    @property
    def confusion(self) -> np.ndarray:
        """A classifier's confusion matrix on the held-out rows, indexed by actual and predicted class."""
        return np.sum([np.asarray(fold.counts) for fold in self.folds], axis=0)

    @property
    def cutoffs(self) -> np.ndarray:
        """For each sampled row, the cutoff of the fold that scored it."""
        return np.array([self.model.cutoff, *(fold.model.cutoff for fold in self.folds)])[self.sample.fold]

    @cached_property
    def sampled_rows(self) -> Rows:
        """The sample's features and target as arrays, made once for all the checks that search them."""
        rows = self.model.features.rows(self.sample.frame, self.sample.frame.index.to_numpy())
        _make_read_only(rows)
        return rows

    @cached_property
    def selectable(self) -> tuple[str, ...]:
        """The features from keyed tables among which the model, and each fold, chose a few."""
        offered = [name for name, role in self.data.roles.items() if role.is_offered]
        return selectable_features(self.experiment, self.model.spec, self.data.profile, offered)

    def features_from(self, columns: Collection[str]) -> list[str]:
        """Return the model's features that are among these columns, or that `query` computes from one."""
        profiled = self.data.profile.by_name
        return [
            name
            for name in self.model.features.columns
            if name in profiled and profiled[name].comes_from(columns)
        ]

    def rows_for(self, model: Model) -> Rows:
        """Return the sample as a fold's model reads it, which may have kept other features."""
        if model.features.columns == self.model.features.columns:
            return self.sampled_rows
        return model.features.rows(self.sample.frame, self.sample.frame.index.to_numpy())

    @cached_property
    def entities(self) -> np.ndarray | None:
        """A number for each sampled row's entity, or None unless entities repeat."""
        return number_entities(self.sample.frame[list(entity_columns(self.experiment))])

    def entities_at(self, places: np.ndarray) -> np.ndarray | None:
        """Return the entities of these sampled rows, which may err together, or None unless they repeat."""
        return None if self.entities is None else self.entities[places]

    @property
    def is_sampled(self) -> bool:
        return len(self.sample.frame) < self.data.rows_used

    @property
    def n_cases(self) -> int:
        """The number of used rows or, if a frequency table's cases were dealt among the folds, of those."""
        if self.model.features.has_dealt_cases:
            return sum(fold.n_test for fold in self.folds)
        return self.data.rows_used

    @property
    def by_case(self) -> "Evidence":
        """This Evidence or, for a frequency table, the one that its repeated rows would give.

        Whatever counts, draws or shuffles observations reads this. Whatever names or matches rows does not.
        """
        return self if self.cases is None else self._of_cases

    @cached_property
    def _of_cases(self) -> "Evidence":
        cases = self.cases
        assert cases is not None
        folds = []
        for fold in self.folds:
            places = np.flatnonzero(cases.fold == fold.k)
            folds.append(replace(fold, places=places, output=cases.output[places]))
        data = replace(self.data, rows_used=self.n_cases)
        return replace(self, data=data, folds=tuple(folds), sample=cases, cases=None)

    def with_small_groups(self, column: str) -> "Evidence":
        """Return this Evidence with more rows of a protected column's small groups in its sample.

        That sample is a random one within each group only, so it serves to compare the groups alone.
        """
        if column not in self.small_groups:
            return self
        parts = (self.sample, self.small_groups[column])
        sample = Sample(
            pd.concat([part.frame for part in parts]),
            Outcomes.join([part.outcomes for part in parts]),
            np.concatenate([part.fold for part in parts]),
            np.concatenate([part.output for part in parts]),
        )
        return replace(self, sample=sample, small_groups={})

    @property
    def sample_counts_cases(self) -> bool:
        """Whether the sample is a whole frequency table. A part of one varies more than its cases would."""
        features = self.model.features
        return features.is_frequency_table and not (features.has_sampling_weights or self.is_sampled)


def backtest_of(evidence: Evidence) -> BacktestResult:
    """Return the backtest, for code that only a forecast reaches."""
    assert evidence.backtest
    return evidence.backtest


def _make_read_only(value: Any) -> None:
    """Make the arrays within a value read-only, which freezing a dataclass does not do."""
    if isinstance(value, np.ndarray):
        read_only(value)
    elif is_dataclass(value):
        for each in fields(value):
            _make_read_only(getattr(value, each.name))
    elif isinstance(value, tuple) and value and isinstance(value[0], FoldResult):
        for fold in value:
            _make_read_only(fold)
