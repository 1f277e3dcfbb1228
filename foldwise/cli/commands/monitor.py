from typing import Annotated, Any

import typer

from foldwise.cli.flags import read_options
from foldwise.cli.loading import MLFLOW, load
from foldwise.cli.terminal import (
    FAILED,
    AsJson,
    Name,
    ReadSettings,
    emit,
    emit_json,
    progress_bar,
    table,
    warn,
)

MOST_BATCHES_SHOWN = 26


def monitor(
    name: Name,
    outcomes: Annotated[
        str | None, typer.Option(metavar="TABLE", help="A table of ids and their real outcomes.")
    ] = None,
    read: ReadSettings = None,
    as_json: AsJson = False,
) -> None:
    """Compare logged predictions with their real outcomes.

    Exit status 3 means that the champion's performance has fallen.
    """
    with progress_bar("Joining predictions to outcomes"):
        load("foldwise.resources.live.monitor", *MLFLOW)
        from foldwise.pipelines.project import Project
        from foldwise.resources.live import alerts
        from foldwise.resources.live import monitor as monitoring
        from foldwise.resources.tracking.registry import Registry

        registry = Registry.here()
        newest = registry.known_versions(name)[-1]
        experiment = Project.here().experiment(name) or registry.result(newest).evidence.experiment
        settings = experiment.outcomes.model_dump() if experiment.outcomes else {}
        if outcomes is not None:
            settings |= {"source": outcomes, "read": {}}
        if read:
            settings["read"] = read_options(read)
        experiment = experiment.changed(outcomes=settings)
        document = monitoring.monitor(
            registry, experiment, by_hand=outcomes is not None, insist=bool(settings.get("source"))
        )
        alert_warning = alerts.notify_of_a_fall(registry.home, experiment, document)
    for warning in filter(None, [*document["notes"], alert_warning]):
        warn(warning)
    if as_json:
        emit_json(document)
    else:
        _print_batches(document)
    raise typer.Exit(FAILED if document["checks"]["live_performance"]["status"] == "FAIL" else 0)


def _print_batches(document: dict[str, Any]) -> None:
    """Print the newest batches, any drift in the last of them, and the finding of `live_performance`."""
    from foldwise.report.live import batches

    listing = batches(document)
    check = document["checks"]["live_performance"]
    if listing.rows:
        emit(table(listing.headings, listing.rows[:MOST_BATCHES_SHOWN][::-1]))
        if len(listing.rows) > MOST_BATCHES_SHOWN:
            emit(f"These are the newest of {len(listing.rows):,} batches. --json has them all.")
        emit("")
        for sentence in document["batches"][-1]["drift"]:
            emit(f"In the newest batch: {sentence}")
    emit(f"{check['status']} live_performance: {check['message']}")
