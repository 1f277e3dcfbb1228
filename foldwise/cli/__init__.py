"""The command line. The package `commands` has one file for each command.

A command imports what it needs inside its function, so that `--help` loads none of the statistics.
"""

import gc
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from io import TextIOWrapper
from typing import NoReturn

import typer

from foldwise.cli.commands import (
    check,
    compare,
    diff,
    export,
    forecast,
    history,
    init,
    monitor,
    predict,
    promote,
    prune,
    reject,
    report,
    reproduce,
    run,
    tool,
    ui,
)
from foldwise.cli.request import InOrder
from foldwise.cli.terminal import BAD_INPUT, emit, print_error
from foldwise.core.errors import InputError, file_error_text
from foldwise.resources import mlflow_settings

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    init.init,
    check.check,
    compare.compare,
    run.run,
    predict.predict,
    forecast.forecast,
    monitor.monitor,
    report.report,
    export.export,
    history.history,
    diff.diff,
    promote.promote,
    reject.reject,
    reproduce.reproduce,
    prune.prune,
    ui.ui,
):
    app.command(cls=InOrder)(command)
app.command(context_settings={"allow_extra_args": True, "allow_interspersed_args": False})(tool.tool)


@app.callback(invoke_without_command=True)
def options(version: bool = typer.Option(False, "--version", help="Show foldwise's version.")) -> None:
    """Turn a table into a cross-validated, checked, versioned model.

    Exit status: 0 for PASS or WARN, 3 for a FAIL, 2 for bad input, 1 for a bug in foldwise.
    """
    if version:
        from importlib.metadata import version as installed

        emit(f"foldwise {installed('foldwise')}")
        raise typer.Exit


@cache
def _program() -> Callable[..., object]:
    """Return the parser of all the commands, which Typer would build again for each call."""
    return typer.main.get_command(app)


def execute(arguments: Sequence[str]) -> NoReturn:
    """Run one command, and exit with its status."""
    try:
        _program()(arguments, prog_name="foldwise")
    except InputError as error:
        print_error(str(error))
    except Exception as error:
        cause = file_error_text(error)
        if not cause:
            raise
        print_error(
            f"A file could not be read or written: {cause}. Check the free space and the permissions."
        )
    sys.exit(BAD_INPUT)


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        # A pipe on Windows cannot take every character that a column's name may hold.
        sys.stdout.reconfigure(errors="replace")
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    mlflow_settings.apply_to_this_process()
    # A command that is told to end tidies up as it does after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        execute(sys.argv[1:])
    finally:
        gc.freeze()  # Otherwise the interpreter searches every object for cycles as it exits.
