"""A target's classes, and which of two is the positive one."""

import numpy as np
import pandas as pd

from foldwise.core.data.features import factorize
from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import Experiment
from foldwise.core.table import Note

MOST_CLASSES = 100
FOR_A_NUMBER = "a regression model, such as --model ridge or --model regression_tree"
POSITIVE_WORDS = ("yes", "true", "1")
NEGATIVE_WORDS = ("no", "false", "0")
NEARLY_EVEN = 0.45


def find_classes(target: pd.Series, experiment: Experiment) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the classes, and each row's position among them.

    The classes are sorted, except that the positive one of two comes second.
    """
    codes, found = factorize(target)
    name = f"The target {experiment.target!r}"
    if len(found) == 1:
        raise InputError(f"{name} has a single class, {found[0]!r}, and a classifier needs two or more.")
    counts = dict(zip(found, np.bincount(codes), strict=True))
    if len(found) == len(codes) == 2:
        raise InputError(f"{name} has 2 rows, one of each class. A class needs 2 rows or more, so add rows.")
    if len(found) > MOST_CLASSES or max(counts.values()) < 2:
        raise InputError(
            f"{name} has {len(found):,} different values in {len(codes):,} rows: too many for classes "
            f"(the limit is {MOST_CLASSES}, and they must repeat). For a number use {FOR_A_NUMBER}; "
            "otherwise merge classes with --query."
        )
    classes = sorted(found, key=float if target.dtype.kind == "f" else str)
    if len(classes) == 2:
        positive = _positive_class(classes, counts, experiment)
        classes.sort(key=lambda label: label == positive)
    elif experiment.positive is not None or experiment.cutoff != 0.5:
        raise InputError(f"{name} has {len(classes)} classes, and `positive` and `cutoff` apply only to two.")
    return tuple(classes), pd.Index(classes).get_indexer(found)[codes]


def _positive_class(classes: list[str], counts: dict[str, int], experiment: Experiment) -> str:
    """Return the positive one of two classes: the one asked for, else a word like "yes", else the rarer."""
    folded = {label.strip().casefold(): label for label in classes}
    if experiment.positive is None:
        affirmed = [folded[word] for word in POSITIVE_WORDS if word in folded]
        return affirmed[0] if affirmed else min(reversed(classes), key=counts.__getitem__)
    if experiment.positive in classes:
        return experiment.positive
    asked = experiment.positive.strip().casefold().removesuffix(".0")
    # YAML reads yes and no as true and false, so each of these words stands for the others.
    synonyms = [words for words in (POSITIVE_WORDS, NEGATIVE_WORDS) if asked in words]
    for word in (asked, *(synonyms[0] if synonyms else ())):
        if word in folded:
            return folded[word]
    raise InputError(
        f"`positive` is {experiment.positive!r}, which is not a class of {experiment.target!r}. "
        + suggestion(experiment.positive, classes)
    )


def is_positive_by_rarity(classes: tuple[str, ...], experiment: Experiment) -> bool:
    """Return whether the second of two classes is the positive one only for being the rarer."""
    return len(classes) == 2 and experiment.positive is None and classes[1].casefold() not in POSITIVE_WORDS


def with_rarer_as_positive(
    classes: tuple[str, ...], labels: np.ndarray, counts: np.ndarray, experiment: Experiment
) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the classes and the labels as `find_classes` would, if each row were repeated by its count."""
    if not is_positive_by_rarity(classes, experiment):
        return classes, labels
    sizes = dict(zip(classes, np.bincount(labels, counts), strict=True))
    if _positive_class(sorted(classes), sizes, experiment) == classes[1]:
        return classes, labels
    return classes[::-1], 1 - labels


def positive_notes(
    classes: tuple[str, ...], labels: np.ndarray | None, counts: np.ndarray | None, experiment: Experiment
) -> list[Note]:
    """Return a note if the positive class was chosen only for being the rarer, by any `counts` of cases."""
    if labels is None or not is_positive_by_rarity(classes, experiment):
        return []
    message = f"The positive class is {classes[1]!r}, the rarer one."
    could_flip = bool(np.average(labels, weights=counts) > NEARLY_EVEN)
    if could_flip:
        message += " The two are nearly even, so check that it is the one you mean, or set --positive."
    return [Note(message, experiment.target, warning=could_flip)]
