from typing import TYPE_CHECKING

import typer

from foldwise.cli.loading import DAGSTER, MLFLOW, load
from foldwise.cli.request import CommandRequest, with_experiment_flags
from foldwise.cli.terminal import (
    BAD_INPUT,
    FAILED,
    FAULT,
    AsJson,
    command_line,
    emit,
    emit_json,
    print_error,
    progress_bar,
    warn,
)

if TYPE_CHECKING:
    from foldwise.report.advice import Invocation
    from foldwise.resources.tracking.registry import Registry
    from foldwise.resources.tracking.versions import Version


@with_experiment_flags
def run(request: CommandRequest, as_json: AsJson = False) -> None:
    """Train, check and register a model, and promote it if it passes."""
    experiment = request.experiment()
    with progress_bar("Reading") as progress:
        load("foldwise.resources.warehouse", "sklearn.model_selection")
        from foldwise.pipelines.training import train
        from foldwise.resources.tracking.registry import Registry

        registry = Registry.here()
        invocation = request.invocation("run")
        outcome = train(
            experiment,
            registry,
            file=None if "--name" in dict(request.flags) else request.file,
            warn=warn,
            progress=progress,
            before_dagster=lambda: load(*DAGSTER, *MLFLOW, "skops.io"),
        )
    version = outcome.version
    if version:
        _print_result(version, registry, invocation, as_json)
    for warning in outcome.warnings:
        warn(warning)
    failure = outcome.failure
    if failure:
        print_error(failure.traceback or failure.reason)
        raise typer.Exit(BAD_INPUT if failure.kind == "input" else FAULT)
    raise typer.Exit(FAILED if version and version.failed else 0)


def _print_result(version: "Version", registry: "Registry", invocation: "Invocation", as_json: bool) -> None:
    """Print the new version's result: as JSON, or as a summary with the commands to run next."""
    result = registry.result(version)
    standing = registry.standing(version)
    if as_json:
        emit_json(result.to_dict() | {"registry": standing})
        return
    from foldwise.report.presentations import presentation_of
    from foldwise.report.terminal import summary

    name = version.name
    if standing["champion"]:
        use_command = presentation_of(result.evidence).command_for(result.evidence.experiment, name)
        steps = [use_command, command_line("report", name, "--out", "report.html")]
    else:
        report = command_line("report", name, "--version", version.number, "--out", "report.html")
        steps = [report, command_line("history", name)]
        if standing.get("waiting"):
            steps = [report, command_line("promote", name, version.number)]
            champion = registry.champion(name)
            if champion:
                steps.insert(1, command_line("diff", name, champion.number, version.number))
    emit(summary(result, registry=standing, next_steps=steps, invocation=invocation))
