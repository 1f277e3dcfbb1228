"""Scores or forecasts with the champion, unattended, and remembers what was last written."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.evidence.outlook import LEVEL
from foldwise.core.experiment import DATAFRAME, Experiment, Scoring
from foldwise.core.redaction import public_address
from foldwise.core.span import moment_text
from foldwise.core.study_kind import FORECAST, ROWS
from foldwise.core.table import SOURCE
from foldwise.reading.addresses import source_stamp
from foldwise.reading.atomic import replace_text
from foldwise.reading.destinations import Destination, is_written
from foldwise.resources.forecaster import write_forecast
from foldwise.resources.lineage import digest
from foldwise.resources.scorer import Scored, score
from foldwise.resources.table_snapshots import LatestTables, table_sources, tables_stamp
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.versions import Version
from foldwise.scoring import Scorer


@dataclass(frozen=True)
class ScoringRoute:
    """The functions with which a version of one kind of study scores on a schedule."""

    write: Callable[[Registry, Version, Experiment, Scoring], Scored]  # It also logs what it writes.
    mark: Callable[[Registry, Version, Experiment, Scoring], str]  # See `scoring_mark`.


@dataclass(frozen=True)
class WrittenScores:
    """The champion's scores, as they now stand at their destination."""

    version: Version
    mark: str
    warnings: list[str]
    rows_written: int | None  # None if they were up to date already.


def write_scheduled_scores(
    registry: Registry, experiment: Experiment, scoring: Scoring, *, only_if_changed: bool
) -> WrittenScores:
    """Write and log the champion's scores or its forecast, and return what was done.

    With `only_if_changed`, scores that would come out the same are left as they are.
    """
    name = experiment.name
    mark_file = _mark_file(registry, name)
    warnings_file = mark_file.with_suffix(".warnings")
    cutoff_file = mark_file.with_suffix(".cutoff")
    # Held so that a slow scoring by the old champion cannot overwrite that of the new one.
    with registry.home.lock(f"scoring-{name}"):
        version = registry.find(name, None)
        if version.scoring_refusal:
            raise InputError(version.scoring_refusal)
        mark = scoring_mark(registry, version, experiment, scoring)
        if only_if_changed and warnings_file.exists() and is_scored(registry, name, scoring, mark):
            warnings = [*json.loads(warnings_file.read_text()), *_age_warnings(experiment, cutoff_file)]
            return WrittenScores(version, mark, warnings, rows_written=None)
        scored = SCORING_ROUTES[experiment.study_kind].write(registry, version, experiment, scoring)
        replace_text(warnings_file, json.dumps(scored.warnings))
        replace_text(cutoff_file, scored.as_of.isoformat() if scored.as_of else "")
        replace_text(mark_file, mark)
        # A person who starts a run may be working on old data on purpose.
        age_warnings = _age_warnings(experiment, cutoff_file) if only_if_changed else []
    return WrittenScores(version, mark, [*scored.warnings, *age_warnings], scored.rows)


def _age_warnings(experiment: Experiment, cutoff_file: Path) -> list[str]:
    """Return a warning if the window that the scores predict is over, as when all tables have stopped."""
    cutoff = cutoff_file.read_text() if cutoff_file.exists() else ""
    if not (cutoff and experiment.label):
        return []
    as_of = pd.Timestamp(cutoff)
    if (as_of + experiment.label.within.offset).tz_localize(UTC) >= datetime.now(UTC):
        return []
    return [
        f"The scores are as of {moment_text(as_of)}, where the tables end, so their window of "
        f"{experiment.label.within} is already over. Check that the tables are still being exported."
    ]


def scoring_mark(registry: Registry, version: Version, experiment: Experiment, scoring: Scoring) -> str:
    """Return a text that changes whenever scoring again would write something else."""
    return SCORING_ROUTES[experiment.study_kind].mark(registry, version, experiment, scoring)


def scored_sources(experiment: Experiment, scoring: Scoring) -> list[str]:
    """Return the sources that scoring reads."""
    sources = []
    if experiment.predicts_from_source and experiment.source != DATAFRAME:
        sources.append(experiment.source)
    if scoring.source:
        sources.append(scoring.source)
    return [*sources, *(table.source for table in experiment.tables.values() if table.source != DATAFRAME)]


def is_scored(registry: Registry, name: str, scoring: Scoring, mark: str) -> bool:
    """Return whether the last scheduled scoring had this mark, and its scores are still there."""
    last = _mark_file(registry, name)
    return last.exists() and last.read_text() == mark and is_written(_destination(scoring))


def scored_stamp(source: str, scoring: Scoring) -> str | None:
    """Return the stamp of a source that scoring reads, or None where only reading it shows a change."""
    # Scores that go into the source's own database file change its stamp, and would set off the next scoring.
    return None if _destination(scoring).shares_file_with(source) else source_stamp(source)


def _destination(scoring: Scoring) -> Destination:
    return Destination(scoring.out, scoring.table)


def _public_destination(scoring: Scoring) -> str:
    """Return the destination without its password, so that no mark holds even a digest of that."""
    return " ".join(filter(None, [public_address(scoring.out), scoring.table]))


def _mark_file(registry: Registry, name: str) -> Path:
    return registry.home.folder("scored") / name


def _write_scores(registry: Registry, version: Version, experiment: Experiment, scoring: Scoring) -> Scored:
    return score(
        registry, version, scoring, log=True, expect=experiment.expect, current=experiment, unattended=True
    )


def _mark_of_scores(registry: Registry, version: Version, experiment: Experiment, scoring: Scoring) -> str:
    """Return a digest of the version, the state of the sources, the destination and the read options.

    The state is the sources' stamps or, if any has none, the content key of the rows to score.
    """
    sources = [scoring.source] if scoring.source else []
    if experiment.label and experiment.source != DATAFRAME:
        sources.append(experiment.source)
    stamps = [scored_stamp(source, scoring) for source in sources]
    if experiment.label and experiment.source == DATAFRAME:
        stamps.append(repr(LatestTables(registry.home, experiment).find(SOURCE)))
    state = None if None in stamps else " ".join(map(str, stamps))
    if any(_destination(scoring).shares_file_with(table.source) for table in experiment.tables.values()):
        state = None
    if state and experiment.tables:
        further_stamp = tables_stamp(registry.home, experiment)
        state = further_stamp and digest(state, further_stamp)
    if state is None:
        evidence = registry.result(version).evidence
        tables = table_sources(registry, version, evidence, experiment, latest=True)
        with Scorer(evidence, expect={}, tables=tables).open(scoring.source or None, scoring.read) as table:
            state = table.profile.content_key
    return digest(version.run_id, state, _public_destination(scoring), scoring.read.model_dump_json())


def _write_forecast(registry: Registry, version: Version, experiment: Experiment, scoring: Scoring) -> Scored:
    future = scoring.source or None
    destination = _destination(scoring)
    new_forecast = write_forecast(
        registry, version, experiment, destination, future=future, read=scoring.read, interval=LEVEL, log=True
    )
    return Scored(len(new_forecast.rows), new_forecast.warnings)


def _mark_of_forecast(registry: Registry, version: Version, experiment: Experiment, scoring: Scoring) -> str:
    # A database has no stamp, so it is forecast each time. The log skips a forecast that it holds.
    sources = scored_sources(experiment, scoring)
    stamps = (scored_stamp(source, scoring) or str(time.time()) for source in sources)
    return digest(version.run_id, _public_destination(scoring), *stamps)


SCORING_ROUTES = {
    ROWS: ScoringRoute(_write_scores, _mark_of_scores),
    FORECAST: ScoringRoute(_write_forecast, _mark_of_forecast),
}
