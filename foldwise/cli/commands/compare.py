from typing import Annotated

import typer

from foldwise.cli.loading import load
from foldwise.cli.request import CommandRequest, with_experiment_flags
from foldwise.cli.terminal import FAILED, AsJson, emit, emit_json, progress_bar


@with_experiment_flags
def compare(
    request: CommandRequest,
    record: Annotated[bool, typer.Option("--record", help="Log each candidate as an MLflow run.")] = False,
    as_json: AsJson = False,
) -> None:
    """Rank every model that fits the task, on the same folds."""
    experiment = request.experiment()
    with progress_bar("Reading") as progress:
        load("foldwise.api")
        from foldwise.api import rank

        ranked = rank(experiment, progress=progress)
        document = ranked.to_dict()
        if record:
            progress("Recording", 0, 0)
            from foldwise.resources.home import Home
            from foldwise.resources.tracking.publishing import record_comparison
            from foldwise.resources.tracking.store import MlflowStore
            from foldwise.resources.tracking.tracker import Tracker

            document["runs"] = record_comparison(experiment.name, ranked, Tracker(MlflowStore(Home.of())))
    if as_json:
        emit_json(document)
    else:
        from foldwise.report.terminal import ranking

        emit(ranking(ranked))
        if record:
            emit(f"Recorded the candidates in MLflow, under {experiment.name}. See them: foldwise ui")
    raise typer.Exit(0 if ranked.recommended else FAILED)
