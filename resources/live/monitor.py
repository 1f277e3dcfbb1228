"""Judges an experiment's prediction log by its outcomes, and keeps the latest verdict."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.migrations import NewerFormatError
from foldwise.core.monitoring.live.history_json import as_document
from foldwise.core.monitoring.live.known_outcomes import Origin
from foldwise.core.monitoring.live.performance import judge_batches, live_performance
from foldwise.core.monitoring.live.review import Review
from foldwise.core.serialization import dump_document, load_document
from foldwise.reading.addresses import source_files, source_stamp
from foldwise.reading.atomic import replace_text
from foldwise.resources.home import Home
from foldwise.resources.lineage import digest
from foldwise.resources.live.joining import OutcomeJoin
from foldwise.resources.live.labelling import Labeller
from foldwise.resources.live.prediction_log import PredictionLog
from foldwise.resources.table_snapshots import tables_stamp
from foldwise.resources.tracking.registry import Registry

VERDICT_FILE = "monitor.json"
REMOVED_UNJUDGED = (
    "To limit its size, the log has removed {count:,} of its batches before they had any outcome, so those "
    "were never judged. The first batch of each day and of each month stays longest, for late outcomes."
)


def monitor(
    registry: Registry, experiment: Experiment, *, by_hand: bool = False, insist: bool = False
) -> dict[str, Any]:
    """Return what `monitor --json` prints, and keep it for the report and the sensors.

    `by_hand` says that `outcomes.source` was given with --outcomes. A table that cannot be used makes the
    check WARN, and the outcomes known so far are judged. With `insist` it is an InputError instead.
    """
    name = experiment.name
    log = PredictionLog(registry.home, name)
    champion = registry.champion(name)
    in_use = champion.number if champion else None
    with registry.home.lock(f"log-{name}"), ExitStack() as stack:
        batches = log.batches()
        join = OutcomeJoin(registry, experiment, _origin(experiment, by_hand), batches, Labeller(stack))
        versions = {version.number: version for version in registry.versions(name)}
        reviews: list[Review] = []
        notes = []
        for number in sorted({batch.version for batch in batches}):
            try:
                result = registry.result(versions[number])
            except NewerFormatError:
                raise
            except (InputError, KeyError):
                notes.append(f"Version {number} is gone from MLflow, so its batches cannot be judged.")
                reviews += [Review(batch) for batch in batches if batch.version == number]
            else:
                reviews += join.reviews(versions[number], result)
        if insist and join.unusable:
            raise InputError(join.unusable)

        reviews = judge_batches(
            sorted(reviews, key=lambda review: (review.batch.dated, review.batch.scored_at))
        )
        waiting = join.waiting or next(reversed(notes), None)
        removed = log.removed_unjudged()
        if removed:
            notes.append(REMOVED_UNJUDGED.format(count=removed))
        finding = live_performance(reviews, in_use, unusable=join.unusable, waiting=waiting)
        document = as_document(name, in_use, reviews, finding, notes + join.notes)
        if reviews:
            registry.home.mark_format()
            replace_text(log.folder / VERDICT_FILE, dump_document(document))
    return document


def _origin(experiment: Experiment, by_hand: bool) -> Origin:
    """Return where the outcomes come from: the training source, --outcomes or `outcomes.source`.

    The training table counts as the training source even if it is named as the outcomes, since its labels are
    just as doubtful then.
    """
    if experiment.outcomes is None or experiment.outcomes.source is None:
        return Origin.TRAINING_SOURCE
    source = experiment.outcomes.source
    files = {file.resolve() for file in source_files(source)}
    training_files = {file.resolve() for file in source_files(experiment.source)}
    is_same_place = source == experiment.source or bool(files and files <= training_files)
    # A database or a workbook can hold the outcomes beside the training table.
    read = experiment.outcomes.read
    is_same_table = read.table in (None, experiment.read.table) and read.sheet in (
        None,
        experiment.read.sheet,
    )
    if is_same_place and is_same_table:
        return Origin.TRAINING_SOURCE
    return Origin.FLAG if by_hand else Origin.OUTCOMES_KEY


def last_monitored(home: Home, name: str) -> dict[str, Any] | None:
    """Return the document that `monitor` last stored, or None if there is none."""
    file = PredictionLog(home, name).folder / VERDICT_FILE
    if not file.exists():
        return None
    return load_document("LiveVerdict", file.read_bytes(), str(file)).document


def outcomes_source(experiment: Experiment) -> str:
    """Return the source in which outcomes arrive."""
    if experiment.outcomes and experiment.outcomes.source:
        return experiment.outcomes.source
    return experiment.tables[experiment.label.table].source if experiment.label else experiment.source


def monitoring_mark(home: Home, experiment: Experiment) -> str:
    """Return a text that changes when predictions are logged, or the files of outcomes change."""
    logged = (file.name for file in PredictionLog(home, experiment.name).files())
    try:
        stamp = source_stamp(outcomes_source(experiment))
        if experiment.tables:
            stamp = f"{stamp} {tables_stamp(home, experiment)}"
    except InputError:
        stamp = None
    return digest(str(stamp), repr(experiment.outcomes), *logged)


def mark_file(home: Home, name: str) -> Path:
    """Return the file that holds the `monitoring_mark` of the experiment's last scheduled monitoring."""
    return home.folder("monitored") / name
