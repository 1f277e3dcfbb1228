"""Scores a table with a registered version, a batch at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from foldwise.core.experiment import Scoring
from foldwise.core.table import Table
from foldwise.reading.output import write_table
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
