from contextlib import closing
from typing import TYPE_CHECKING

import typer

from foldwise.cli.loading import DAGSTER, MLFLOW, load
from foldwise.cli.request import Request, with_experiment_flags
from foldwise.cli.terminal import (
    BAD_INPUT,
    FAILED,
    FAULT,
    AsJson,
    command_line,
    complain,
    emit,
    emit_json,
    progress_bar,
    warn,
)
from foldwise.core.errors import InputError

if TYPE_CHECKING:
    from foldwise.core.experiment import Experiment
    from foldwise.report.advice import Place
    from foldwise.resources.registry import Registry, Version
    from foldwise.resources.warehouse import Warehouse


@with_experiment_flags
def run(request: Request, as_json: AsJson = False) -> None:
    """Train, check and register a model. Promote it if sound."""
    experiment = request.experiment()
    with progress_bar("Reading") as progress:
        load("foldwise.resources.warehouse", "sklearn.model_selection")
        from foldwise.pipelines.project import Project
        from foldwise.resources.registry import Registry
        from foldwise.resources.warehouse import Warehouse

        project, registry, place = Project.here(), Registry.here(), request.place("run")
        with closing(Warehouse(project.home)) as warehouse:
            _refuse_bad_input(experiment, warehouse)
            progress("Starting Dagster", 0, 0)
            load(*DAGSTER, *MLFLOW, "skops.io")
            from foldwise.pipelines.launch import launch

            outcomes = [launch("train", experiment, warehouse, registry.store, progress)]
            version = registry.made_by(experiment.name, [outcomes[0].run_id])
            if version:
                project.keep(experiment, None if "--name" in dict(request.flags) else request.file)
            # A refusal stops the run before `predictions`, yet the champion still has rows to score.
            refused = version and version.decisions and version.decisions[-1].action == "refused"
            if refused and experiment.score and registry.champion(experiment.name):
                outcomes.append(launch("score", experiment, warehouse, registry.store, progress))
    if version:
        _show(version, registry, place, as_json)
    for outcome in outcomes:
        for warning in outcome.warnings:
            warn(warning)
        if (failure := outcome.failure) and failure.kind != "check":
            complain(failure.traceback or failure.reason)
            raise typer.Exit(BAD_INPUT if failure.kind == "input" else FAULT)
    raise typer.Exit(FAILED if version and version.failed else 0)


def _refuse_bad_input(experiment: "Experiment", warehouse: "Warehouse") -> None:
    """Before anything is stored. The table that is read here is the one that the run goes on with."""
    from foldwise.core.validation import validate
    from foldwise.pipelines.project import refuse_bad_triggers
    from foldwise.resources.webhook import tell

    validate(experiment)
    refuse_bad_triggers(experiment)
    try:
        warehouse.read_ahead(experiment)
    except InputError as error:
        if trouble := tell(experiment, "run_failed", str(error)):
            warn(trouble)
        raise


def _show(version: "Version", registry: "Registry", place: "Place", as_json: bool) -> None:
    result, standing = registry.result(version), registry.standing(version)
    if as_json:
        emit_json(result.to_dict() | {"registry": standing})
        return
    from foldwise.report.terminal import summary

    name = version.name
    if standing["champion"]:
        steps = [
            ("predict", name, "NEW_ROWS.csv", "--out", "scores.csv"),
            ("report", name, "--out", "report.html"),
        ]
    else:
        steps = [
            ("report", name, "--version", str(version.number), "--out", "report.html"),
            ("history", name),
        ]
    emit(
        summary(result, registry=standing, next_steps=[command_line(*words) for words in steps], place=place)
    )
