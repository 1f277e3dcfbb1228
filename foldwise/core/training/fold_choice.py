"""Chooses the kind and number of an experiment's folds, and writes the notes that describe them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from foldwise.core.data import folds
from foldwise.core.data.folds import Folds
from foldwise.core.data.frequency_tables import FrequencyTable
from foldwise.core.data.panels import entity_columns, gap_of
from foldwise.core.data.usable_rows import UsableRows
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.table import Note
from foldwise.core.wording import counted, listing

# With a gap, the first fold must train on this share of a block, which is n_rows / (n_folds + 1) rows.
LEAST_OF_A_BLOCK = 0.25


def validate_gap(experiment: Experiment) -> None:
    """Raise InputError if the experiment has a `gap` but neither a time column nor a label."""
    if experiment.gap and not (experiment.time or experiment.label):
        raise InputError(
            "`gap` separates training rows from held-out rows in time, so it needs a time column. "
            "Name one with --time."
        )


def choose_folds(
    found: UsableRows, experiment: Experiment, frequencies: FrequencyTable | None
) -> tuple[Folds, list[Note]]:
    """Return the folds of the usable rows, with the notes that describe them."""
    if frequencies and frequencies.is_dealt:
        return _folds_of_cases(found, experiment, frequencies.counts, frequencies.combinations)
    if frequencies:
        found = replace(found, groups=frequencies.combinations)
    if _is_one_cutoff(found, experiment):
        groups = found.entities if found.groups is None else found.groups
        found = replace(found, times=None, closed=None, groups=groups)
    count, reason = _fold_count(found, experiment)
    chosen = _make_folds(found, count, experiment.seed)
    if found.entities is not None:
        entities = np.zeros(len(found.used), dtype=np.int32)
        entities[found.used] = found.entities
        chosen = replace(chosen, entities=entities)
    return chosen, list(_notes(found, experiment, count, reason))


def _folds_of_cases(
    found: UsableRows, experiment: Experiment, counts: np.ndarray, combinations: np.ndarray
) -> tuple[Folds, list[Note]]:
    """Return the folds of a frequency table's cases, no more than its rarest class has, and their notes."""
    if found.labels is None:
        one_stratum = np.zeros(len(counts), dtype=np.intp)
        count, reason = _fold_count(found, experiment)
        chosen = folds.by_case(found.used, count, experiment.seed, counts, one_stratum, combinations)
        return chosen, list(_notes(found, experiment, count, reason))
    sizes = np.bincount(found.labels, counts)
    size = round(sizes.min())
    count = min(experiment.folds, max(size, 2))
    reason = f"the class {found.classes[sizes.argmin()]!r} has only {counted(size, 'case')}"
    chosen = folds.by_case(found.used, count, experiment.seed, counts, found.labels, combinations)
    return chosen, list(_notes(found, experiment, count, reason))


def _is_one_cutoff(found: UsableRows, experiment: Experiment) -> bool:
    """Return whether the user's own rows all have one time, which the features of a dated table need."""
    if found.times is None or found.times.any() or experiment.label:
        return False
    return any(table.key and table.time for table in experiment.tables.values())


def _fold_count(found: UsableRows, experiment: Experiment) -> tuple[int, str]:
    """Return the number of folds, cut to what the table allows, and the reason for the tightest limit."""
    rows = int(found.used.sum())
    limits = [(rows, f"there are only {rows} rows")]
    if found.times is not None and found.closed is not None:
        limits.append(_limit_of_the_gap(found.times, found.closed, experiment))
    for key, numbers, unscored in (("time", found.times, 1), ("group", found.groups, 0)):
        if numbers is None:
            continue
        count = int(numbers.max()) + 1
        column = getattr(experiment, key)
        if count - unscored < 2:
            raise InputError(
                f"The {key} column {column!r} has {counted(count, 'different value')}, and folds need at "
                f"least {2 + unscored}. Choose another column, or leave `{key}` out."
            )
        whose = f"{column!r} has" if column else "the features have"
        limits.append((count - unscored, f"{whose} only {count} different values"))
    if found.labels is not None and found.times is None:
        sizes = np.bincount(found.labels)
        size = int(sizes.min())
        rarest = found.classes[sizes.argmin()]
        limits.append((max(size, 2), f"the class {rarest!r} has only {counted(size, 'row')}"))
    most_folds, reason = min(limits)
    return min(experiment.folds, most_folds), reason


def _limit_of_the_gap(times: np.ndarray, closed: np.ndarray, experiment: Experiment) -> tuple[int, str]:
    """Return how many times have enough rows to train on before their gap, and a clause that says so."""
    of_all = f"of {counted(len(closed), 'cutoff' if experiment.label else 'different time')}"
    earlier = f"rows at least {gap_of(experiment)} earlier to train on"
    with_any = np.count_nonzero(closed)
    if with_any < 2:
        shorter = "the label's `within` or `every`" if experiment.label else "`gap`"
        raise InputError(
            f"The history is too short for folds along time: {of_all}, {'only 1' if with_any else 'none'} "
            f"has {earlier}, and folds need 2. Add history, or shorten {shorter}."
        )
    # A log's first cutoff may hold a few rows with days of history, whose model says nothing of a later one.
    rows_to_train_on = np.r_[0, np.cumsum(np.bincount(times))][closed]
    fewest = LEAST_OF_A_BLOCK * len(times) / (experiment.folds + 1)
    count = max(int(np.count_nonzero(rows_to_train_on >= fewest)), 2)
    return count, f"{of_all}, only {count} have enough {earlier}"


def _make_folds(found: UsableRows, count: int, seed: int) -> Folds:
    """Return folds along time if the rows have times, else by group, or else shuffled."""
    if found.times is not None and found.closed is not None:
        return folds.by_time_with_gap(
            found.used, count, found.times, found.closed, found.groups, found.entities
        )
    if found.times is not None:
        return folds.by_time(found.used, count, found.times, found.groups)
    if found.groups is not None:
        return folds.by_group(found.used, count, seed, found.groups, found.labels)
    return folds.shuffled(found.used, count, seed, found.labels)


def _notes(found: UsableRows, experiment: Experiment, count: int, reason: str) -> Iterator[Note]:
    if count < experiment.folds:
        yield Note(f"Used {count} folds, not {experiment.folds}: {reason}.", warning=True)
    if found.times is not None:
        yield from _time_notes(experiment)
    elif experiment.time:
        yield Note(
            f"All rows have the same {experiment.time!r}, so the folds cannot be in time order. The "
            "score shows how the model does on other entities at the same time, and not at a later "
            "time. To measure that, add rows from earlier times.",
            warning=True,
        )
    if found.entities is not None:
        names = listing([repr(name) for name in entity_columns(experiment)])
        yield Note(f"Standard errors allow for the repeated rows of each {names}.")


def _time_notes(experiment: Experiment) -> Iterator[Note]:
    gap = gap_of(experiment)
    later = f"at least {gap} later" if gap else "later"
    yield Note(f"Each fold is scored on rows whose {experiment.time!r} is {later} than in its training rows.")
    if experiment.group:
        yield Note(f"A held-out row is scored only if its {experiment.group!r} occurs in no earlier period.")
    label = experiment.label
    if label and experiment.gap and experiment.gap.days < label.within.days:
        yield Note(
            f"The gap of {experiment.gap} is shorter than the label's window of {label.within}. Training "
            "labels can then overlap held-out cutoffs, which flatters the score. Leave `gap` out.",
            warning=True,
        )
    if not (label or experiment.gap) and any(
        table.key and table.time for table in experiment.tables.values()
    ):
        yield Note(
            "The folds have no gap. If a row's outcome takes time to be known, give that span as `gap`, so "
            "that no training label overlaps a held-out row."
        )
