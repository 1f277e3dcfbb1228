"""Compares two registered versions, on their stored rows or on a table that the user gives."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from foldwise.core.diff import diff_versions
from foldwise.core.diff.changed_meanings import pair_to_diff
from foldwise.core.diff.moves import moved_rows
from foldwise.core.diff.same_rows import (
    PairedPredictions,
    identifying_columns,
    paired_forecasts,
    protected_columns,
    spelt_as,
    stored_predictions,
)
from foldwise.core.diff.statuses import status_changes, statuses_of
from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.version_diff import VersionDiff
from foldwise.core.experiment import Experiment, ReadOptions
from foldwise.core.monitoring.versions.pair import IncomparableError, VersionPair
from foldwise.core.result_json.diff import diff_document
from foldwise.core.study_kind import FORECAST, ROWS
from foldwise.core.table import Column
from foldwise.forecasts import forecast
from foldwise.reading.sources import open_table
from foldwise.reading.table_sources import TableSources
from foldwise.resources.table_snapshots import table_sources
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.versions import Version
from foldwise.scoring import Scorer


@dataclass(frozen=True)
class VersionComparison:
    """The comparison of two registered versions."""

    before: Version
    after: Version
    pair: VersionPair
    diff: VersionDiff
    checks: dict[str, tuple[str | None, str | None]]
    predictions: PairedPredictions | None  # None unless the user gave a table to score.
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        document = diff_document(self.diff, self.checks)
        for side, version in (("before", self.before), ("after", self.after)):
            document[side] = {"version": version.number, "verdict": version.facts.verdict} | document[side]
        return {"name": self.after.name, **document, "warnings": self.warnings}

    def moved_rows(self) -> pd.DataFrame:
        """Return every row whose prediction changed, or raise InputError if none could be compared."""
        if self.diff.no_moves:
            raise InputError(f"The versions' predictions cannot be compared. {self.diff.no_moves}")
        return moved_rows(self.pair, self.predictions or stored_predictions(self.pair))


@dataclass(frozen=True)
class _VersionToScore:
    """One of the two versions, ready to score."""

    number: int
    evidence: Evidence
    tables: TableSources


def compare_versions(
    registry: Registry,
    before: Version,
    after: Version,
    *,
    table: str | None = None,
    read: ReadOptions | None = None,
    current: Experiment | None = None,
) -> VersionComparison:
    """Return how two versions differ. With a `table`, each reads and scores it as `predict` would.

    `current` is the experiment as it stands now, which knows where the further tables are.
    """
    old = registry.result(before)
    new = registry.result(after)
    pair = pair_to_diff(old.evidence, new.evidence)
    predictions = None
    warnings: list[str] = []
    if table is not None:
        if pair.why_incomparable:
            raise InputError(
                f"Their predictions cannot be compared. {pair.why_incomparable} Leave out --table."
            )
        versions = [
            _VersionToScore(version.number, evidence, table_sources(registry, version, evidence, current))
            for version, evidence in ((before, old.evidence), (after, new.evidence))
        ]
        predict = TABLE_PREDICTIONS[new.evidence.experiment.study_kind]
        predictions, warnings = predict(pair, versions, table, read or ReadOptions())
    checks = status_changes(statuses_of(old.findings), new.findings)
    return VersionComparison(
        before, after, pair, diff_versions(pair, predictions), checks, predictions, warnings
    )


class _GroupScorer(Scorer):
    """A scorer that also reads the protected columns, where the table has them."""

    def __init__(self, version: _VersionToScore, protected: list[str]) -> None:
        super().__init__(version.evidence, tables=version.tables)
        self._protected = protected

    @cached_property
    def optional(self) -> list[Column]:
        protected = [
            column for column in self.evidence.data.profile.columns if column.name in self._protected
        ]
        return [*super().optional, *protected]


@dataclass(frozen=True)
class _Scored:
    """One version's scores for the user's table."""

    scores: pd.DataFrame
    described: pd.DataFrame  # The same rows' ids and protected columns.
    keeps_rows: bool
    warnings: list[str]


def _score_table(version: _VersionToScore, protected: list[str], source: str, read: ReadOptions) -> _Scored:
    scorer = _GroupScorer(version, protected)
    try:
        with scorer.open(source, read) as table:
            if not table.profile.n_rows:
                raise InputError(f"{table.profile.origin}: there are no rows to score.")
            present = table.profile.by_name
            n_ids = sum(column.name in present for column in scorer.carried)
            scores = pd.concat(scorer.batches(table), ignore_index=True).iloc[:, n_ids:]
            names = [
                name
                for name in dict.fromkeys([*identifying_columns(version.evidence), *protected])
                if name in present
            ]
            described = pd.concat(table.batches(names), ignore_index=True) if names else scores[[]]
            warnings = [f"Version {version.number}: {warning}" for warning in scorer.warnings(table)]
    except InputError as error:
        raise InputError(f"Version {version.number} cannot score the table. {error}") from None
    trained = version.evidence.sample.frame
    levels = {
        name: list(trained[name].dropna().unique())
        for name in protected
        if name in trained and trained[name].dtype.kind not in "fM"
    }
    return _Scored(scores, spelt_as(described, levels), scorer.keeps_rows, warnings)


def _paired_row_predictions(
    pair: VersionPair, versions: list[_VersionToScore], source: str, read: ReadOptions
) -> tuple[PairedPredictions, list[str]]:
    """Return both versions' predictions for the table in `source`, paired by row, and any warnings."""
    protected = protected_columns(pair)
    before, after = (_score_table(version, protected, source, read) for version in versions)
    warnings = [*before.warnings, *after.warnings]
    ids = [name for name in identifying_columns(pair.after) if name in after.described]
    if not (before.keeps_rows and after.keeps_rows and len(before.scores) == len(after.scores)):
        before, after = _matched_by_id(before, after, ids)
    # Either version's table may be the only one that knew of a protected column.
    described = {name: side.described[name].array for side in (before, after) for name in side.described}
    groups = pd.DataFrame({name: described[name] for name in protected if name in described})
    return PairedPredictions("table", before.scores, after.scores, after.described[ids], groups), warnings


def _matched_by_id(before: _Scored, after: _Scored, ids: list[str]) -> tuple[_Scored, _Scored]:
    """Return both sets of scores, cut to the ids that they share and put in the same order.

    This is needed when a version's query groups, sorts or repeats the table's rows.
    """
    refusal = InputError(
        "A version's query changes the order or the number of the rows, and no id identifies them in both "
        "versions. So their predictions cannot be paired. Train with `id`, or leave out --table."
    )
    ids = [name for name in ids if name in before.described]
    if not ids:
        raise refusal
    old, new = (pd.MultiIndex.from_frame(side.described[ids].astype("str")) for side in (before, after))
    if not (old.is_unique and new.is_unique and new.isin(old).any()):
        raise refusal
    before_positions = old.get_indexer(new)
    shared_positions = before_positions[before_positions >= 0]
    return (
        replace(
            before,
            scores=before.scores.iloc[shared_positions],
            described=before.described.iloc[shared_positions],
        ),
        replace(
            after,
            scores=after.scores[before_positions >= 0],
            described=after.described[before_positions >= 0],
        ),
    )


def _paired_series_forecasts(
    pair: VersionPair, versions: list[_VersionToScore], source: str, read: ReadOptions
) -> tuple[PairedPredictions, list[str]]:
    """Return both versions' forecasts from the history in `source`."""
    forecasts = []
    warnings = []
    for version in versions:
        trained = version.tables.experiment
        settings = trained.read.amended_by(read).model_dump()
        try:
            with open_table(
                trained.changed(source=source, read=settings), None, version.tables.frames
            ) as history:
                new_forecast = forecast(version.evidence, history, tables=version.tables)
        except InputError as error:
            raise InputError(f"Version {version.number} cannot forecast from the table. {error}") from None
        forecasts.append(new_forecast.rows)
        warnings += [f"Version {version.number}: {warning}" for warning in new_forecast.warnings]
    # The series and the time come before the step and the prediction.
    keys = list(forecasts[1].columns[:-2])
    before = forecasts[0].set_axis(forecasts[1].columns, axis=1)
    try:
        return paired_forecasts("table", before, forecasts[1], keys), warnings
    except IncomparableError as error:
        raise InputError(str(error)) from None


TABLE_PREDICTIONS = {ROWS: _paired_row_predictions, FORECAST: _paired_series_forecasts}
