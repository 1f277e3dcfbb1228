"""Decides, without reading the source, whether training again would only repeat a stored version."""

import re
from collections.abc import Mapping

from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.core.table import Profile
from foldwise.reading.addresses import source_stamp
from foldwise.reading.atomic import replace_text
from foldwise.resources.home import Home
from foldwise.resources.lineage import digest, experiment_digest
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.versions import Version, moves_among, waiting_among

# A run with this tag stops after reading its source, if that turns out not to have changed.
ONLY_IF_CHANGED = "foldwise/only_if_changed"
READS_THE_CLOCK = re.compile(
    r"\b(now|today|current_(local)?(date|time|timestamp)|localtime(stamp)?|\w+_timestamp\s*\(\)|age\s*\()",
    re.IGNORECASE,
)


def reads_the_clock(experiment: Experiment) -> bool:
    """Return whether some of the experiment's SQL may give other rows tomorrow."""
    texts = [experiment.query, experiment.label.value if experiment.label else None]
    texts += [table.query for table in experiment.tables.values()]
    return any(READS_THE_CLOCK.search(text) for text in texts if text)


def table_stamp(experiment: Experiment, read_earlier: Mapping[str, str | None] = {}) -> str | None:
    """Return a text that changes whenever the table may have, or None if only reading it can tell.

    `read_earlier` has the stamps that further tables' sources had when they were read.
    """
    if DATAFRAME in experiment.sources or reads_the_clock(experiment):
        return None
    stamps = [source_stamp(experiment.source)]
    for name, table in experiment.tables.items():
        stamps.append(read_earlier[name] if name in read_earlier else source_stamp(table.source))
    return None if None in stamps else " ".join(map(str, stamps))


def record_reading(home: Home, experiment: Experiment, stamp: str | None, profile: Profile) -> None:
    """Record the content of the table that was read while the source had this stamp."""
    if stamp:
        mark = _mark(experiment, stamp, profile.content_key)
        replace_text(home.folder("read") / _mark_name(experiment), mark)


def is_source_unchanged(home: Home, experiment: Experiment, version: Version) -> bool:
    """Return whether the source is unchanged since it gave the table that the version was trained on."""
    content_key = version.facts.content_key or version.facts.fingerprint
    stamp = table_stamp(experiment)
    file = home.path / "read" / _mark_name(experiment)
    return bool(stamp and file.exists() and file.read_text() == _mark(experiment, stamp, content_key))


def newest_with_same_settings(registry: Registry, experiment: Experiment) -> Version | None:
    """Return the version whose table must change before automation trains again, if there is one.

    It is the newest version with this experiment's settings. Older ones do not count, so that data which goes
    from A to B and back to A is trained on again.
    """
    versions = registry.versions(experiment.name)
    wanted_digest = experiment_digest(experiment)
    # A version without a decision is one whose run died before the champion step.
    same_settings = [
        each for each in versions if each.decisions and each.facts.experiment_digest == wanted_digest
    ]
    if not same_settings:
        return None
    # Later versions that only replay a past date have changed nothing that training again would put right.
    if all(each.facts.as_of for each in versions if each.number > same_settings[-1].number):
        return same_settings[-1]
    # Training again would take the place of the version that a person is reviewing.
    waiting = waiting_among(versions)
    if waiting and waiting.number >= same_settings[-1].number:
        return same_settings[-1]
    # A person who rejected this version should not be asked about the same model again.
    if same_settings[-1].last_own_decision and same_settings[-1].last_own_decision.action == "rejected":
        return same_settings[-1]
    # Later versions had other settings, as from the launchpad. Training again would bring this experiment's
    # model back, which is pointless if it is in use, and wrong if a person has chosen the champion.
    champion = registry.champion(experiment.name)
    is_in_use = champion is not None and champion.number == same_settings[-1].number
    return same_settings[-1] if is_in_use or _was_chosen_by_hand(champion, versions) else None


def version_trained_on(registry: Registry, experiment: Experiment, profile: Profile) -> Version | None:
    """Return the version that training on the table with this profile would only give again, if any."""
    newest = newest_with_same_settings(registry, experiment)
    return newest if newest and newest.facts.is_trained_on(profile) else None


def _was_chosen_by_hand(champion: Version | None, versions: list[Version]) -> bool:
    """Return whether a person was the last to move or remove the alias, whether or not that is on record."""
    moves = moves_among(versions)
    if not moves:
        return False
    return champion is None or moves[-1].version != champion.number or moves[-1].is_by_hand


def unchanged_in_words(version: Version) -> str:
    """Return the sentence that says why training again would only repeat this version."""
    waits = version.last_own_decision is not None and version.last_own_decision.action == "waiting"
    same = f"The data, the experiment and the foldwise release are the same as for version {version.number}"
    return f"{same}, which is waiting for approval." if waits else f"{same}."


def _mark_name(experiment: Experiment) -> str:
    """Return the name of the file that records the last reading.

    A replay has its own file, so that it does not make later scheduled runs read the source again.
    """
    return f"{experiment.name}.replay" if experiment.as_of else experiment.name


def _mark(experiment: Experiment, stamp: str, content_key: str) -> str:
    return digest(stamp, experiment_digest(experiment), content_key)
