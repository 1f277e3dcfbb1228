"""Finds and removes the files that nothing needs any more."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from foldwise.resources.attempts import attempts_in
from foldwise.resources.tracking.registry import Registry

# A draft this old belongs to a writer that died.
DRAFT_LIFETIME_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Spare:
    path: Path
    size: int
    used_by: str


def prune(registry: Registry, keep: int, *, remove: bool) -> list[Spare]:
    """The spare files, which are removed only on request.

    The snapshots of each champion, of each experiment's `keep` newest versions and of the current
    attempts are never spare.
    """
    home = registry.home
    if not (home.path / "snapshots").is_dir():
        return []
    with home.lock("snapshots"):
        needed = {attempt.request.snapshot for attempt in attempts_in(home)}
        # A write that is under way, or was cut short, has a draft folder here.
        needed |= {file.read_text() for file in home.path.glob("champions/*") if file.is_file()}
        users: dict[str, list[str]] = {}
        for name in registry.names():
            versions, champion = registry.versions(name), registry.champion(name)
            needed |= {version.facts.snapshot for version in [*versions[::-1][:keep], champion] if version}
            for version in versions:
                users.setdefault(version.facts.snapshot, []).append(f"{name} version {version.number}")
        spare = [
            Spare(file, file.stat().st_size, ", ".join(users.get(file.name, ["no version"])))
            for file in sorted(home.path.glob("snapshots/*.duckdb"))
            if file.name not in needed
        ]
        for folder in ("", "snapshots/", "predictions/**/"):
            for draft in home.path.glob(f"{folder}.draft-*"):
                if time.time() - draft.stat().st_mtime > DRAFT_LIFETIME_SECONDS:
                    size = sum(file.stat().st_size for file in draft.rglob("*"))
                    spare.append(Spare(draft, size, "a write that was cut short"))
        for item in spare if remove else ():
            shutil.rmtree(item.path) if item.path.is_dir() else item.path.unlink()
    return spare
