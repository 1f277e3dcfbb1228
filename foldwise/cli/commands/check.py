from pathlib import Path
from typing import Annotated

import typer

from foldwise.cli.loading import load
from foldwise.cli.request import CommandRequest, with_experiment_flags
from foldwise.cli.terminal import FAILED, AsJson, command_line, emit, emit_json, progress_bar
from foldwise.report_file import require_html_name, write_report


@with_experiment_flags
def check(
    request: CommandRequest,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the HTML report.")] = None,
    as_json: AsJson = False,
) -> None:
    """Cross-validate and check a model, and store nothing."""
    experiment = request.experiment()
    if report:
        require_html_name(report)
    with progress_bar("Reading") as progress:
        load("foldwise.api")
        from foldwise import api

        result = api.check(experiment, progress=progress)
        if report:
            progress("Drawing the report", 0, 0)
            write_report(result, report, invocation=request.invocation("check", report))
    if as_json:
        emit_json(result.to_dict())
    else:
        from foldwise.report.terminal import summary

        next_steps = [] if result.verdict == "FAIL" else [command_line("run", *request.words())]
        emit(summary(result, next_steps=next_steps, invocation=request.invocation("check", report)))
        if report:
            emit(f"Wrote {report}")
    raise typer.Exit(FAILED if result.verdict == "FAIL" else 0)
