"""The folder that holds all of foldwise's state. docs/operating.md lists what is in it."""

import os
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock

from foldwise.core.errors import InputError
from foldwise.core.migrations import FORMAT
from foldwise.reading.atomic import replacing


@dataclass(frozen=True)
class Home:
    """The folder that holds foldwise's state.

    Nothing is created until something is stored, so that bad input leaves no trace.
    """

    path: Path

    @classmethod
    def of(cls, working_folder: Path = Path()) -> "Home":
        """Return the home that FOLDWISE_HOME names, or else the one in the working folder."""
        named = os.environ.get("FOLDWISE_HOME")
        home = cls((Path(named).expanduser() if named else working_folder / ".foldwise").resolve())
        home._refuse_other_formats()
        return home

    def _refuse_other_formats(self) -> None:
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Set FOLDWISE_HOME to a folder.")
        self._marked_format()

    def _marked_format(self) -> int | None:
        """Return the newest format that the home may hold, or None before anything is stored in it."""
        marker = self.path / "format"
        found = marker.read_text().strip() if marker.exists() else ""
        if not found:
            return None
        if not found.isdecimal() or int(found) > FORMAT:
            raise InputError(
                f"{self.path} is in format {found:.20}, from a newer foldwise; this one reads formats up "
                f"to {FORMAT}. Upgrade foldwise, or set FOLDWISE_HOME to another folder."
            )
        return int(found)

    def mark_format(self) -> None:
        """Mark the home with today's format. Call this before a record is stored in it.

        An older foldwise then refuses the home, instead of misreading the record. Reading leaves the mark
        as it is, so a user can try a new release on an old home and still go back.
        """
        if self._marked_format() != FORMAT:
            with replacing(self.path / "format") as draft:
                draft.write_text(f"{FORMAT}\n")

    @property
    def is_writable(self) -> bool:
        """Return whether the home can be written to or, if it does not exist yet, created."""
        existing = (path for path in (self.path, *self.path.parents) if path.exists())
        return os.access(next(existing), os.W_OK)

    def folder(self, *parts: str) -> Path:
        """Return this folder within the home, after creating it if need be."""
        folder = self.path.joinpath(*parts)
        folder.mkdir(parents=True, exist_ok=True)
        if self._marked_format() is None:
            self.mark_format()
        return folder

    def snapshot(self, name: str) -> Path:
        return self.path / "snapshots" / name

    def lock(self, name: str) -> BaseFileLock:
        """Return a lock among all processes that share the home. The system frees it if its holder dies."""
        return FileLock(self.folder("locks") / name)
