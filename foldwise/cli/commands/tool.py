import os
import subprocess
import sys
from enum import StrEnum
from importlib.util import find_spec
from typing import Annotated

import typer

from foldwise.core.errors import InputError
from foldwise.reading.extras import how_to_install


class Program(StrEnum):
    MLFLOW = "mlflow"
    DAGSTER = "dagster"
    CELERY = "celery"


def tool(context: typer.Context, program: Annotated[Program, typer.Argument(show_default=False)]) -> None:
    """Run the mlflow, dagster or celery that came with foldwise.

    It uses foldwise's home. The arguments after its name are passed on, as in: foldwise tool mlflow gc
    """
    from foldwise.resources.home import Home
    from foldwise.resources.tracking.store import MlflowStore

    if not find_spec(program):
        raise InputError(f"{program} is not installed. {how_to_install('cluster')}")
    home = Home.of()
    environment = {}
    if program is Program.MLFLOW:
        environment["MLFLOW_TRACKING_URI"] = MlflowStore(home).uri
    elif program is Program.DAGSTER:
        from foldwise.resources.runs import dagster_home

        environment["DAGSTER_HOME"] = str(dagster_home(home))
    # These tools start programs of their own by name, such as the web server, so those must be on the PATH.
    environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    command = [sys.executable, "-P", "-m", str(program), *context.args]
    if sys.platform == "win32":
        raise typer.Exit(subprocess.call(command, env=os.environ | environment))
    # The tool replaces this process, so that it gets the signals that are meant for it.
    os.execve(sys.executable, command, os.environ | environment)
