"""The folder that holds all of foldwise's state. docs/operating.md lists what is in it."""

import os
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock

from foldwise.core.errors import InputError

FORMAT = 1


@dataclass(frozen=True)
class Home:
    """Nothing is created until something is stored, so that bad input leaves no trace."""

    path: Path

    @classmethod
    def of(cls, working_folder: Path = Path()) -> "Home":
        """The home that FOLDWISE_HOME names, or else the one in the working folder."""
        named = os.environ.get("FOLDWISE_HOME")
        home = cls((Path(named).expanduser() if named else working_folder / ".foldwise").resolve())
        home._refuse_other_formats()
        return home

    def _refuse_other_formats(self) -> None:
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Set FOLDWISE_HOME to a folder.")
        marker = self.path / "format"
        found = marker.read_text().strip() if marker.exists() else ""
        if found and found != str(FORMAT):
            raise InputError(
                f"{self.path} is in format {found:.20}, from a newer foldwise; this one reads format "
                f"{FORMAT}. Upgrade foldwise, or set FOLDWISE_HOME to another folder."
            )

    @property
    def is_writable(self) -> bool:
        """Of a home that does not exist yet, whether it could be made."""
        return os.access(next(path for path in (self.path, *self.path.parents) if path.exists()), os.W_OK)

    def folder(self, *parts: str) -> Path:
        """This folder of the home, made if need be."""
        folder = self.path.joinpath(*parts)
        folder.mkdir(parents=True, exist_ok=True)
        marker = self.path / "format"
        if not marker.exists() or not marker.stat().st_size:
            marker.write_text(f"{FORMAT}\n")
        return folder

    def snapshot(self, name: str) -> Path:
        return self.path / "snapshots" / name

    def lock(self, name: str) -> BaseFileLock:
        """A lock among all processes that share the home. The system frees it if its holder dies."""
        return FileLock(self.folder("locks") / name)
