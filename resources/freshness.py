"""Whether training again would give the newest version again, told without reading the source."""

import re

from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.reading.addresses import source_stamp
from foldwise.reading.atomic import replace_text
from foldwise.resources.home import Home
from foldwise.resources.lineage import digest, experiment_digest
from foldwise.resources.tracking.registry import Registry, Version

# A run with this tag stops after reading its source, if that turns out not to have changed.
ONLY_IF_CHANGED = "foldwise/only_if_changed"
READS_THE_CLOCK = re.compile(
    r"\b(now|today|current_(local)?(date|time|timestamp)|localtime(stamp)?|\w+_timestamp\s*\(\)|age\s*\()",
    re.IGNORECASE,
)


def table_stamp(experiment: Experiment) -> str | None:
    """A text that changes whenever the table can. None where only reading it tells."""
    if experiment.source == DATAFRAME or READS_THE_CLOCK.search(experiment.query or ""):
        return None
    return source_stamp(experiment.source)


def remember(home: Home, experiment: Experiment, stamp: str | None, fingerprint: str) -> None:
    """Note what the source held when it had this stamp."""
    if stamp:
        replace_text(home.folder("read") / experiment.name, _mark(experiment, stamp, fingerprint))


def is_known_to_hold(home: Home, experiment: Experiment, fingerprint: str) -> bool:
    stamp, file = table_stamp(experiment), home.path / "read" / experiment.name
    return bool(stamp and file.exists() and file.read_text() == _mark(experiment, stamp, fingerprint))


def newest_alike(registry: Registry, experiment: Experiment) -> Version | None:
    """The newest version, if this experiment made it. No older one, so that data going A, B, A retrains."""
    versions = registry.versions(experiment.name)
    # A version without a decision is one whose run died before the champion step.
    if not (versions and versions[-1].decisions):
        return None
    return versions[-1] if versions[-1].facts.experiment_digest == experiment_digest(experiment) else None


def nothing_new(version: Version) -> str:
    return f"The data, experiment and foldwise release are those of version {version.number}."


def _mark(experiment: Experiment, stamp: str, fingerprint: str) -> str:
    return digest(stamp, experiment_digest(experiment), fingerprint)
