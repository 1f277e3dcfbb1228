"""Finds and removes the files that nothing needs any more."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from foldwise.resources.attempts import attempts_in
from foldwise.resources.table_snapshots import latest_snapshots, scoring_snapshots
from foldwise.resources.tracking.registry import Registry

# A draft this old belongs to a writer that died.
DRAFT_LIFETIME_SECONDS = 24 * 3600


@dataclass(frozen=True)
class RemovableFile:
    """A file or folder that can be removed, with its size in bytes and a note on what used it."""

    path: Path
    size: int
    used_by: str


def prune(registry: Registry, keep: int, *, remove: bool) -> list[RemovableFile]:
    """Return the files that nothing needs any more and, with `remove`, delete them.

    The snapshots of each champion and waiting version, of each experiment's `keep` newest versions, of the
    current attempts and of each further table as it was last read are always kept. So is a table that came
    as a DataFrame, since its versions score with it.
    """
    home = registry.home
    if not (home.path / "snapshots").is_dir():
        return []
    with home.lock("snapshots"):
        needed = latest_snapshots(home)
        for attempt in attempts_in(home):
            needed |= {attempt.request.snapshot, *attempt.request.tables.values()}
        # A write that is under way, or was cut short, has a draft folder here.
        for file in filter(Path.is_file, home.path.glob("champions/*")):
            needed.update(file.read_text().split())
        users: dict[str, list[str]] = {}
        for name in registry.names():
            versions = registry.versions(name)
            champion = registry.champion(name)
            for version in filter(None, [*versions[::-1][:keep], champion, registry.waiting(name)]):
                needed.update(version.facts.snapshots)
            for version in versions:
                spare = set(version.facts.table_snapshots.values()) - needed
                if any(home.snapshot(file).exists() for file in spare) and not registry.is_erased(version):
                    needed |= scoring_snapshots(registry.result(version).evidence.experiment, version)
                for snapshot in set(version.facts.snapshots):
                    users.setdefault(snapshot, []).append(f"{name} version {version.number}")
        removable = [
            RemovableFile(file, file.stat().st_size, ", ".join(users.get(file.name, ["no version"])))
            for file in sorted(home.path.glob("snapshots/*.duckdb"))
            if file.name not in needed
        ]
        for folder in ("", "snapshots/", "tables/*/*/", "predictions/**/"):
            for draft in home.path.glob(f"{folder}.draft-*"):
                if time.time() - draft.stat().st_mtime > DRAFT_LIFETIME_SECONDS:
                    size = sum(file.stat().st_size for file in draft.rglob("*"))
                    removable.append(RemovableFile(draft, size, "an interrupted write"))
        for item in removable if remove else ():
            if item.path.is_dir():
                shutil.rmtree(item.path)
            else:
                item.path.unlink()
    return removable
