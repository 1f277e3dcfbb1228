"""Tells a run that died from one that is slow.

A run holds a lock on a file of its own for as long as it lives. Unlike a process id or a heartbeat,
that needs no time limit, survives a reboot, and works between machines that share the home.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from foldwise.resources.home import Home


class Leases:
    """The leases on one kind of run: Dagster's or MLflow's."""

    def __init__(self, home: Home, kind: str) -> None:
        self._home = home
        self._kind = kind

    def take(self, key: str) -> BaseFileLock:
        """Hold the lease until the returned lock is released, or the process ends."""
        lease = FileLock(self._folder() / key, thread_local=False)
        # A lease that exists but is not locked yet would look abandoned.
        with self._home.lock("leases"):
            lease.acquire()
        return lease

    @contextmanager
    def holding(self, key: str) -> Iterator[None]:
        """Hold the lease for a block. If the block fails, the lease is left for `abandoned` to find."""
        lease = self.take(key)
        try:
            yield
        finally:
            lease.release()
        # Windows cannot remove a file that is held.
        with self._home.lock("leases"):
            Path(lease.lock_file).unlink(missing_ok=True)

    def is_held(self, key: str) -> bool:
        with self._home.lock("leases"):
            return (self._folder() / key).exists() and not _is_free(self._folder() / key)

    def is_abandoned(self, key: str) -> bool:
        """Return whether the lease was taken, and its holder died or failed without removing it."""
        with self._home.lock("leases"):
            return (self._folder() / key).exists() and _is_free(self._folder() / key)

    def abandoned(self) -> Iterator[str]:
        """Yield the key of each lease that nobody holds, and remove it once the caller has dealt with it."""
        with self._home.lock(f"abandoned-{self._kind}"):
            with self._home.lock("leases"):
                free = [file for file in self._folder().iterdir() if _is_free(file)]
            for file in free:
                yield file.name
                file.unlink(missing_ok=True)

    def _folder(self) -> Path:
        return self._home.folder("leases", self._kind)


def _is_free(file: Path) -> bool:
    try:
        with FileLock(file, blocking=False):
            return True
    except Timeout:
        return False
