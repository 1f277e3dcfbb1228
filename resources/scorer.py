"""Scores a table with a registered version, a batch at a time."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from foldwise.core.evidence.backtest import LEVEL
from foldwise.core.experiment import DATAFRAME, Experiment, Scoring
from foldwise.core.table import Table
from foldwise.reading.addresses import source_stamp
from foldwise.reading.output import write_table
from foldwise.resources.forecaster import write_forecast
from foldwise.resources.lineage import digest
from foldwise.resources.live.logged_rows import log_predictions
from foldwise.resources.tracking.registry import Registry, Version
from foldwise.scoring import Scorer


@dataclass(frozen=True)
class Scored:
    rows: int
    warnings: list[str]


def score(
    registry: Registry,
    version: Version,
    scoring: Scoring,
    *,
    interval: float | None = None,
    explain: bool = False,
    log: bool = False,
    expect: Mapping[str, str] | None = None,
    adverse: str | None = None,
    reasons: int | None = None,
    progress: Callable[[str, int, int], None] = lambda label, done, total: None,
) -> Scored:
    """Write each row's identifiers, prediction and model version to `scoring.out`, in the rows' order."""
    scorer = Scorer(
        registry.result(version).evidence, version.number, expect, adverse=adverse, reasons=reasons
    )

    def batches(table: Table) -> Iterator[pd.DataFrame]:
        done = 0
        for scores in scorer.batches(table, interval=interval, explain=explain):
            yield scores
            progress("Scoring", done := done + len(scores), table.profile.n_rows)

    with scorer.open(scoring.source, scoring.read) as table:
        inputs = [scoring.source, scorer.evidence.experiment.source]
        rows, warnings = write_table(batches(table), scoring.out, inputs=inputs), scorer.warnings(table)
        if log:
            warnings += log_predictions(registry.home, version, scorer.evidence, table, scorer.drift(table))
    return Scored(rows, warnings)


def score_as_scheduled(
    registry: Registry, version: Version, experiment: Experiment, scoring: Scoring
) -> Scored:
    """Score or forecast, and log it."""
    if not experiment.horizon:
        return score(registry, version, scoring, log=True, expect=experiment.expect)
    future = scoring.source or None
    made = write_forecast(
        registry, version, experiment, scoring.out, future=future, read=scoring.read, interval=LEVEL, log=True
    )
    return Scored(len(made.rows), made.warnings)


def scored_sources(experiment: Experiment, scoring: Scoring) -> list[str]:
    """A forecast reads the history too."""
    history = experiment.source if experiment.horizon and experiment.source != DATAFRAME else ""
    return list(filter(None, [history, scoring.source]))


def scoring_mark(registry: Registry, version: Version, experiment: Experiment, scoring: Scoring) -> str:
    """A text that changes whenever scoring again would write something else."""
    if experiment.horizon:
        # A database has no stamp, so it is forecast each time. The log skips a forecast that it holds.
        stamps = (source_stamp(source) or str(time.time()) for source in scored_sources(experiment, scoring))
        return digest(version.run_id, scoring.out, *stamps)
    state = source_stamp(scoring.source)
    if state is None:
        with Scorer(registry.result(version).evidence, expect={}).open(scoring.source, scoring.read) as table:
            state = table.profile.fingerprint
    return digest(version.run_id, state, scoring.out, scoring.read.model_dump_json())


def is_scored(registry: Registry, name: str, scoring: Scoring, mark: str) -> bool:
    last = mark_file(registry, name)
    return last.exists() and last.read_text() == mark and Path(scoring.out).exists()


def mark_file(registry: Registry, name: str) -> Path:
    """Holds the mark of the experiment's last scheduled scoring."""
    return registry.home.folder("scored") / name
