"""Scores a table with a registered version, a batch at a time."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import Scoring
from foldwise.core.monitoring.distribution_drift import shifts
from foldwise.core.table import Column, Table
from foldwise.reading.addresses import source_stamp
from foldwise.reading.output import write_table
from foldwise.reading.sources import open_scoring_table
from foldwise.resources.lineage import digest
from foldwise.resources.registry import Registry, Version

MOST_LEVELS_NAMED = 5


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
    progress: Callable[[str, int, int], None] = lambda label, done, total: None,
) -> Scored:
    """Write each row's identifiers, prediction and model version to `scoring.out`, in the rows' order."""
    evidence = registry.result(version).evidence
    model = evidence.model
    unfamiliar: Counter[tuple[str, str]] = Counter()

    def batches(table: Table) -> Iterator[pd.DataFrame]:
        present = {column.name: column for column in table.profile.columns}
        ids = [column.name for column in _carried(evidence) if column.name in present]
        whole = {name: "Int64" for name in ids if present[name].kind == "numeric" and present[name].whole}
        done = 0
        for rows in table.batches(list(present)):
            unfamiliar.update(model.unfamiliar(rows))
            scores = model.score(rows, interval=interval, explain=explain).reset_index(drop=True)
            scores["model_version"] = version.number
            keys = rows[ids].astype(whole).reset_index(drop=True)
            yield keys.rename(columns={name: f"id_{name}" for name in ids if name in scores}).join(scores)
            done += len(rows)
            progress("Scoring", done, table.profile.n_rows)

    with _open(evidence, scoring) as table:
        unlike = shifts(evidence, table)
        rows = write_table(batches(table), scoring.out, inputs=[scoring.source, model.experiment.source])
        noted = [note.message for note in table.profile.notes if note.warning]
    return Scored(rows, [*noted, *_new_levels(unfamiliar), *unlike])


def scoring_mark(registry: Registry, version: Version, scoring: Scoring) -> str:
    """A text that changes whenever scoring again would write something else."""
    state = source_stamp(scoring.source)
    if state is None:
        with _open(registry.result(version).evidence, scoring) as table:
            state = table.profile.fingerprint
    return digest(version.run_id, state, scoring.out, scoring.read.model_dump_json())


def mark_file(registry: Registry, name: str) -> Path:
    """Holds the mark of the experiment's last scheduled scoring."""
    return registry.store.home.folder("scored") / name


def _carried(evidence: Evidence) -> list[Column]:
    """The columns that say whose score a row holds, and when."""
    experiment = evidence.experiment
    names = {*(column.name for column in evidence.model.ids), experiment.group, experiment.time}
    return [column for column in evidence.profile.columns if column.name in names]


def _open(evidence: Evidence, scoring: Scoring) -> AbstractContextManager[Table]:
    model, trained = evidence.model, evidence.experiment
    read = trained.read.model_copy(update=scoring.read.model_dump(exclude_defaults=True))
    return open_scoring_table(
        scoring.source,
        model.inputs,
        optional=_carried(evidence),
        read=read,
        query=trained.query,
        levels=model.levels,
        kinds=trained.kinds,
    )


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
