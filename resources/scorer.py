"""Scores a table with a registered version, a batch at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import CUTOFF_TIME, Experiment, Scoring
from foldwise.core.table import StoppedTable, Table
from foldwise.reading.destinations import Destination, Input, inputs_of, is_written, write_scores
from foldwise.resources.live.logged_rows import length_before_cut, log_predictions, missing_id_warnings
from foldwise.resources.live.prediction_log import PredictionLog
from foldwise.resources.table_snapshots import table_sources
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.versions import Version
from foldwise.scoring import Scorer


@dataclass(frozen=True)
class Scored:
    """The result of a scoring: the number of rows, and any warnings."""

    rows: int
    warnings: list[str]
    as_of: datetime | None = None  # The time as of which a label's active entities were scored.


def score(
    registry: Registry,
    version: Version,
    scoring: Scoring,
    *,
    replace: bool = False,
    interval: float | None = None,
    explain: bool = False,
    log: bool = False,
    expect: Mapping[str, str] | None = None,
    adverse: str | None = None,
    reasons: int | None = None,
    as_of: str | None = None,
    current: Experiment | None = None,
    unattended: bool = False,
    progress: Callable[[str, int, int], None] = lambda label, done, total: None,
) -> Scored:
    """Write each row's identifiers, prediction and model version to `scoring.out`, in the rows' order.

    `current` is the experiment as it stands now, which knows where the further tables are. What it or
    the version reads is never overwritten. A table that foldwise did not write needs `replace`.
    Without a `scoring.source`, a label's active entities are scored as of `as_of` or the newest data.
    """
    evidence = registry.result(version).evidence
    tables = table_sources(registry, version, evidence, current, latest=unattended)
    if as_of is not None:
        tables = tables.replayed(as_of)
    elif not scoring.source:
        tables = tables.as_of(None)
    scorer = Scorer(evidence, version.number, expect, adverse=adverse, reasons=reasons, tables=tables)

    def batches(table: Table) -> Iterator[pd.DataFrame]:
        done = 0
        for scores in scorer.batches(table, interval=interval, explain=explain):
            yield scores
            done += len(scores)
            progress("Scoring", done, table.profile.n_rows)

    warnings: list[str] = []
    with scorer.open(scoring.source or None, scoring.read) as table:
        if unattended:  # Nobody would read a warning before the scores were used.
            scorer.refuse_broken_export(table)
            _refuse_stopped_tables(table)
            _refuse_cut_source(registry, version, evidence, table, scoring)
        trained = evidence.experiment
        given = [Input.beside(trained, scoring.source, scoring.read)] if scoring.source else []
        if scoring.out or not unattended:
            destination = Destination(scoring.out, scoring.table, replace)
            rows = write_scores(
                batches(table), destination, [*given, *inputs_of(trained, current)], warnings.append
            )
        else:  # The scores go to the log alone.
            rows = sum(map(len, batches(table)))
        scored_as_of = None if given else next(table.batches([CUTOFF_TIME]))[CUTOFF_TIME].iloc[0]
        warnings += scorer.warnings(table)
        if log:
            warnings += log_predictions(registry.home, version, scorer.evidence, table, scorer.drift(table))
            # A schedule logs unasked, also for a model that nobody means to monitor.
            if not unattended or (current and current.outcomes):
                warnings += missing_id_warnings(version, evidence, table)
    return Scored(rows, warnings, scored_as_of)


def _refuse_stopped_tables(table: Table) -> None:
    """Raise InputError if the rows lie far past the end of a table that gives them features."""
    for note in table.profile.notes:
        if isinstance(note, StoppedTable):
            raise InputError(f"{note.message} The last scores stay in place.")


def _refuse_cut_source(
    registry: Registry, version: Version, evidence: Evidence, table: Table, scoring: Scoring
) -> None:
    """Raise InputError if the scores of a source that was cut short would replace those of all its rows."""
    if not (scoring.source and scoring.out):
        return
    n_rows = length_before_cut(PredictionLog(registry.home, version.name), evidence, table)
    if n_rows and is_written(Destination(scoring.out, scoring.table)):
        raise InputError(
            f"{table.profile.origin}: it holds just the first {table.profile.n_rows:,} of the {n_rows:,} "
            "rows that were last scored. That looks like an export that was cut short, so the last scores "
            "stay in place. If the source is complete, remove those scores and run again."
        )
