"""Writes a file whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from foldwise.core.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which is moved to `path` only if the block succeeds."""
    for folder in path.parents:
        if folder.is_file():
            raise InputError(f"{path}: {folder.name!r} is a file, not a folder. Choose another place.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as scratch:
        draft = Path(scratch, path.name)
        yield draft
        if draft.is_file():
            # Otherwise a power cut could leave the new name on an empty file.
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        os.replace(draft, path)


def replace_text(path: Path, text: str) -> None:
    """Write `text` to `path` as UTF-8, so that a reader finds the old text or the new, and never a part."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
