import os
from importlib.resources import files
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from foldwise.cli.terminal import AsJson, emit, emit_json
from foldwise.core.errors import InputError
from foldwise.reading.atomic import replacing


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The folder to write into.")] = Path(),
    as_json: AsJson = False,
) -> None:
    """Write example experiments and their data into a folder."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder for the examples.")
    written = []
    kept = []
    for part in ("experiments", "data"):
        (folder / part).mkdir(parents=True, exist_ok=True)
        for example in sorted(
            files("foldwise.examples").joinpath(part).iterdir(), key=lambda file: file.name
        ):
            target = folder / part / example.name
            if os.path.lexists(target):
                kept.append(str(target))
            else:
                with replacing(target) as draft:
                    draft.write_bytes(example.read_bytes())
                written.append(str(target))
    if as_json:
        emit_json({"written": written, "kept": kept})
        return
    enter = [] if folder.resolve() == Path.cwd() else [f"  cd {quote(str(folder))}"]
    lines = [*(f"Wrote {path}" for path in written), *(f"Kept your {path}" for path in kept)]
    emit("\n".join([*lines, "", "Next:", *enter, "  foldwise run experiments/churn.yaml", "  foldwise ui"]))
