"""Scores a table with a registered version, a batch at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from foldwise.core.experiment import Experiment, Scoring
from foldwise.core.table import Table
from foldwise.reading.destinations import Destination, Input, inputs_of, write_scores
from foldwise.resources.live.logged_rows import log_predictions
from foldwise.resources.table_snapshots import table_sources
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
    replace: bool = False,
    interval: float | None = None,
    explain: bool = False,
    log: bool = False,
    expect: Mapping[str, str] | None = None,
    adverse: str | None = None,
    reasons: int | None = None,
    current: Experiment | None = None,
    unattended: bool = False,
    progress: Callable[[str, int, int], None] = lambda label, done, total: None,
) -> Scored:
    """Write each row's identifiers, prediction and model version to `scoring.out`, in the rows' order.

    `current` is the experiment as it stands now, which knows where the further tables are. What it or
    the version reads is never overwritten. A table that foldwise did not write needs `replace`.
    """
    evidence = registry.result(version).evidence
    tables = table_sources(registry, version, evidence, current, latest=unattended)
    scorer = Scorer(evidence, version.number, expect, adverse=adverse, reasons=reasons, tables=tables)

    def batches(table: Table) -> Iterator[pd.DataFrame]:
        done = 0
        for scores in scorer.batches(table, interval=interval, explain=explain):
            yield scores
            progress("Scoring", done := done + len(scores), table.profile.n_rows)

    with scorer.open(scoring.source, scoring.read) as table:
        trained = evidence.experiment
        inputs = [Input.beside(trained, scoring.source, scoring.read), *inputs_of(trained, current)]
        rows = write_scores(batches(table), Destination(scoring.out, scoring.table, replace), inputs)
        warnings = scorer.warnings(table)
        if log:
            warnings += log_predictions(registry.home, version, scorer.evidence, table, scorer.drift(table))
    return Scored(rows, warnings)
