"""A first look at the table: which rows can be used, their levels and classes, and their folds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core import folds as dealing
from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import Experiment
from foldwise.core.features import BLANK, as_numbers, factorize
from foldwise.core.table import Note, Table

MOST_CLASSES = 100
POSITIVE_WORDS = ("yes", "true", "1")


@dataclass(frozen=True)
class Survey:
    used: np.ndarray  # A flag for each row of the table.
    levels: dict[str, tuple[str, ...]]
    classes: tuple[str, ...]
    # These run over the used rows, and are None where the experiment has no such column.
    labels: np.ndarray | None
    groups: np.ndarray | None
    moments: np.ndarray | None
    notes: tuple[Note, ...]


def survey(table: Table, experiment: Experiment, features: list[str], classify: bool) -> Survey:
    profile = table.profile
    columns = {column.name: column for column in profile.columns}
    categories = [name for name in features if columns[name].kind in ("category", "text")]
    required: dict[str, Sequence[str | None]] = {
        f"a blank target {experiment.target!r}": [experiment.target],
        f"a blank time {experiment.time!r}": [experiment.time],
        "a blank feature (`missing: drop`)": features if experiment.missing == "drop" else [],
    }
    blanks = {why: [c for c in names if c and columns[c].missing] for why, names in required.items()}
    kept = [
        name for name in (experiment.target if classify else None, experiment.group, experiment.time) if name
    ]
    wanted = list(dict.fromkeys([*categories, *kept, *(name for names in blanks.values() for name in names)]))

    used, dropped, start = np.ones(profile.n_rows, dtype=bool), dict.fromkeys(blanks, 0), 0
    levels: dict[str, set[str]] = {name: set() for name in categories}
    parts: dict[str, list[pd.Series]] = {name: [] for name in kept}
    for frame in table.batches(wanted) if wanted else ():
        usable = used[start : (start := start + len(frame))]
        for why, names in blanks.items():
            blank = frame[names].isna().any(axis=1).to_numpy() & usable
            dropped[why] += int(blank.sum())
            usable &= ~blank
        for name in categories:
            levels[name].update(factorize(frame[name][usable])[1])
        for name in parts:
            parts[name].append(frame[name][usable])

    notes = [
        Note(f"Dropped {count:,} row{'s' * (count > 1)} with {why}.", warning=True)
        for why, count in dropped.items()
        if count
    ]
    if used.sum() < 2:
        cause = " ".join(note.message for note in notes) or "Add rows."
        raise InputError(
            f"{profile.origin} has {used.sum()} usable rows, and a model needs 2 or more. {cause}"
        )
    whole = {name: pd.concat(series, ignore_index=True) for name, series in parts.items()}
    classes, labels = _classes(whole[str(experiment.target)], experiment) if classify else ((), None)
    return Survey(
        used,
        {
            name: tuple(sorted(found, key=lambda level: (level == BLANK, level)))
            for name, found in levels.items()
        },
        classes,
        labels,
        _groups(whole[experiment.group]) if experiment.group else None,
        _moments(whole[experiment.time]) if experiment.time else None,
        tuple(notes),
    )


def _classes(target: pd.Series, experiment: Experiment) -> tuple[tuple[str, ...], np.ndarray]:
    codes, found = factorize(target)
    name = f"The target {experiment.target!r}"
    if len(found) == 1:
        raise InputError(f"{name} has a single class, {found[0]!r}, so there is nothing to tell apart.")
    counts = dict(zip(found, np.bincount(codes), strict=True))
    if len(found) > MOST_CLASSES or max(counts.values()) < 2:
        raise InputError(
            f"{name} has {len(found):,} different values in {len(codes):,} rows: too many for classes "
            f"(the limit is {MOST_CLASSES}, and they must repeat). For a number use a regression model, "
            "such as --model ridge; otherwise merge classes with --query."
        )
    classes = sorted(found, key=float if target.dtype.kind == "f" else str)
    if len(classes) == 2:
        positive = _positive(classes, counts, experiment)
        classes.sort(key=lambda label: label == positive)
    elif experiment.positive is not None or experiment.cutoff != 0.5:
        raise InputError(f"{name} has {len(classes)} classes, and `positive` and `cutoff` apply only to two.")
    return tuple(classes), pd.Index(classes).get_indexer(found)[codes]


def _positive(classes: list[str], counts: dict[str, int], experiment: Experiment) -> str:
    folded = {label.strip().casefold(): label for label in classes}
    if experiment.positive is None:
        affirmed = [folded[word] for word in POSITIVE_WORDS if word in folded]
        return affirmed[0] if affirmed else min(reversed(classes), key=counts.__getitem__)
    if experiment.positive in classes:
        return experiment.positive
    asked = experiment.positive.strip().casefold().removesuffix(".0")
    # YAML reads yes and no as true and false, so each of these words stands for the others.
    synonyms = [words for words in (POSITIVE_WORDS, ("no", "false", "0")) if asked in words]
    for word in (asked, *(synonyms[0] if synonyms else ())):
        if word in folded:
            return folded[word]
    raise InputError(
        f"`positive` is {experiment.positive!r}, which is not a class of {experiment.target!r}. "
        + suggestion(experiment.positive, classes)
    )


def _groups(column: pd.Series) -> np.ndarray:
    """A number for each group. A row without one is a group of its own."""
    codes, found = pd.factorize(column)
    blank = codes < 0
    codes[blank] = len(found) + np.arange(blank.sum())
    return codes


def _moments(column: pd.Series) -> np.ndarray:
    """Each row's rank among the distinct times."""
    if column.dtype.kind in "fM":
        return np.unique(
            column.to_numpy() if column.dtype.kind == "M" else as_numbers(column), return_inverse=True
        )[1]
    codes, found = factorize(column)
    # Periods such as 2024-Q3 sort as text. Month names and 3/2024 would be put in a wrong order.
    if len(set(map(len, found))) > 1 or not all(period[:4].isdigit() for period in found):
        raise InputError(
            f"The time column {column.name!r} holds text such as {found[0]!r}, whose order is not known. "
            "Use a column of dates or numbers, or derive one with --query."
        )
    return np.argsort(np.argsort(found))[codes]


def choose_folds(found: Survey, experiment: Experiment) -> tuple[dealing.Folds, list[Note]]:
    """As many folds as were asked for, or as the table allows, with a note that says why."""
    most = {f"there are only {found.used.sum()} rows": int(found.used.sum())}
    for key, numbers, spare in (("time", found.moments, 1), ("group", found.groups, 0)):
        if numbers is not None:
            count, column = int(numbers.max()) + 1, getattr(experiment, key)
            if count - spare < 2:
                raise InputError(
                    f"The {key} column {column!r} has {count} different value{'s' * (count > 1)}, and folds "
                    f"need at least {2 + spare}. Choose another column, or leave `{key}` out."
                )
            most[f"{column!r} has only {count} different values"] = count - spare
    if found.labels is not None and found.moments is None:
        counts = np.bincount(found.labels)
        rarest = found.classes[counts.argmin()]
        most[f"the class {rarest!r} has only {counts.min()} row{'s' * int(counts.min() > 1)}"] = max(
            counts.min(), 2
        )
    reason = min(most, key=most.__getitem__)
    k = int(min(experiment.folds, most[reason]))
    notes = [Note(f"Used {k} folds, not {experiment.folds}: {reason}.", warning=True)] * (
        k < experiment.folds
    )
    if found.moments is not None:
        notes.append(Note(f"Each fold is scored on later rows than it trains on, by {experiment.time!r}."))
        if found.groups is not None:
            notes.append(Note(f"Only rows whose {experiment.group!r} is new in their period are scored."))
        return dealing.by_time(found.used, k, found.moments, found.groups), notes
    if found.groups is not None:
        return dealing.by_group(found.used, k, experiment.seed, found.groups, found.labels), notes
    return dealing.shuffled(found.used, k, experiment.seed, found.labels), notes
