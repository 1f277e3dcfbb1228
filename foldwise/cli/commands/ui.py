import signal
from threading import Event
from typing import Annotated

import typer

from foldwise.cli.terminal import FAULT, emit, print_error, progress_bar, warn


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The Dagster UI's port.")] = 3000,
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535, help="The MLflow UI's port.")] = 5000,
) -> None:
    """Start the Dagster and MLflow UIs, and the schedules."""
    stop = Event()
    for name in {"SIGINT", "SIGTERM", "SIGHUP"} & set(dir(signal)):
        # Under nohup, a hang-up is meant to be ignored.
        if name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), lambda number, frame: stop.set())

    from foldwise.pipelines.project import Project
    from foldwise.pipelines.run_reporter import RunReporter
    from foldwise.pipelines.service import Service, ServiceStopped
    from foldwise.resources.runs import open_instance

    project = Project.here()
    service = Service(project, port, mlflow_port)
    try:
        with progress_bar("Starting Dagster and MLflow"):
            loaded = project.stamp()
            service.start()
            while not (stop.wait(0.2) or service.is_ready()):
                pass
        if stop.is_set():
            return
        emit(f"Dagster: {service.dagster_address}\nMLflow:  {service.mlflow_runs_address()}")
        emit("Schedules and sensors run while this does. Ctrl-C stops everything.")
        for fault in service.faults():
            warn(fault)
        with open_instance(project.home) as instance:
            reporter = RunReporter(instance)
            while not stop.wait(1):
                service.require_alive()
                for text, is_trouble in reporter.new_lines():
                    (warn if is_trouble else emit)(text)
                stamp = project.stamp()
                if stamp != loaded and service.reload():
                    loaded = stamp
                    emit("The experiments have changed, and were reloaded.")
                    for fault in service.faults():
                        warn(fault)
    except ServiceStopped as error:
        if not stop.is_set():
            print_error(str(error))
            raise typer.Exit(FAULT) from None
    finally:
        service.stop()
