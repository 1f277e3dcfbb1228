"""Columns that identify an entity, such as a patient, whose rows resemble each other."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import fdtrc, ndtri

from foldwise.core.checks.searches.column_kinds import shrunken_columns
from foldwise.core.data.roles import ID_NAMES, ID_WORDS, name_key, named_like_an_id
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.table import Column


def _words(name: str) -> set[str]:
    """Return the words of a name in lower case, split at punctuation, digits and changes of case."""
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


ENTITY_WORDS = _words(
    "account animal athlete author client customer device donor driver email employee family household "
    "individual machine member participant patient person player pupil respondent sensor session "
    "speaker specimen student subject user vehicle visitor"
)
# Names of ordinary categories: new rows will have known values, however many values there are.
CATEGORY_WORDS = _words(
    "area brand category city class country county day department district hour industry language month "
    "neighborhood neighbourhood occupation postal postcode product province quarter region sector "
    "segment state town type week year zip zipcode zone"
)
FEWEST_LEVELS = 20
FEWEST_NAMED_LEVELS = 8
MOST_ROWS_IN_A_SMALL_GROUP = 20
FEWEST_REPEATS = 10
LARGEST_SHARE = 0.1  # A number with one value in more of the rows than this is no identifier.
MOST_NUMBERS_TRIED = 20
MOST_FEATURES_COMPARED = 30
# Intraclass correlations: of the target or residual, and of the features that give an entity away.
LEAST_TARGET_ICC = 0.15
LEAST_FEATURE_ICC = 0.5
FALSE_ALARM_RATE = 1e-4


@dataclass(frozen=True)
class Entity:
    """A column that seems to say whom or what each row is about."""

    column: str
    groups: np.ndarray  # For each row of the sample, a number that the rows of its entity share.
    likeness: float  # The intraclass correlation of the target or the residual, whichever is larger.
    rows_each: float
    is_certain: bool  # Its name or the other columns show what it is, and not just its many levels.
    can_be_memorised: bool  # It is not a feature whose few known values a model may fairly learn.


def entities(evidence: Evidence) -> list[Entity]:
    """Return the columns that seem to identify an entity, the likeliest first."""
    tested = (_entity(column, evidence) for column in _candidates(evidence))
    found = [entity for entity in tested if entity]
    return sorted(found, key=lambda entity: (not entity.is_certain, -entity.likeness))


def _has_entity_name(column: Column) -> bool:
    """Return whether the column is named like an id or an entity, and not like an ordinary category."""
    words = _words(column.name)
    if words & CATEGORY_WORDS:
        return False
    # `patient` and `patient name` are entities, and `patient age` is not.
    return named_like_an_id(column.name) or (bool(words) and words - {"name"} <= ENTITY_WORDS)


def _names_an_individual(column: Column) -> bool:
    """Return whether the name is that of a person's or a device's id, or says nothing but "id"."""
    words = _words(column.name)
    is_bare_id = words <= ID_WORDS or ID_NAMES.fullmatch(name_key(column.name))
    return _has_entity_name(column) and bool(words & ENTITY_WORDS or is_bare_id)


def _candidates(evidence: Evidence) -> Iterator[Column]:
    """Yield the columns whose kind, name and number of values allow them to identify an entity."""
    n_numeric = 0
    for column in evidence.data.profile.columns:
        if column.distinct < FEWEST_NAMED_LEVELS or column.counter or column.kind == "date":
            continue
        if column.name == evidence.experiment.target or (column.kind == "numeric" and not column.whole):
            continue
        if _has_entity_name(column) or evidence.data.roles[column.name].name == "id":
            yield column
        elif column.distinct >= FEWEST_LEVELS:
            n_numeric += column.kind == "numeric"
            if column.kind != "numeric" or n_numeric <= MOST_NUMBERS_TRIED:
                yield column


def _entity(column: Column, evidence: Evidence) -> Entity | None:
    """Return the column as an Entity, or None if its rows are not alike or it is an ordinary feature."""
    sample = evidence.sample
    role = evidence.data.roles[column.name].name
    groups, values = pd.factorize(sample.frame[column.name], sort=column.kind == "numeric")
    blank = groups < 0
    if (~blank).sum() - len(values) < FEWEST_REPEATS:
        return None
    groups[blank] = len(values) + np.arange(blank.sum())
    sizes = np.bincount(groups)
    y = sample.outcomes.y
    residuals = sample.outcomes.residuals
    flags = [y == k for k in np.unique(y)[1:10]] if evidence.task.has_classes else [y]
    likeness = max(intraclass_correlation(each, groups, sizes) for each in (*flags, residuals))
    if likeness < LEAST_TARGET_ICC:
        return None
    # A shop or a product is learned so that its next row can be scored. A person is still an entity.
    is_a_thing = column.name in shrunken_columns(evidence) and not _names_an_individual(column)
    is_named = (_has_entity_name(column) and not is_a_thing) or role == "id"
    if not is_named and column.kind == "numeric" and not is_a_thing:
        if sizes.max() > LARGEST_SHARE * len(groups):
            return None
        stands_out = any(_is_unlike_its_neighbours(each, groups, blank) for each in (*flags, residuals))
        if not stands_out or _is_a_measurement(flags, groups, sizes, len(values)):
            return None
    rows_each = (~blank).sum() / len(values) * evidence.data.rows_used / len(groups)
    is_small = rows_each <= MOST_ROWS_IN_A_SMALL_GROUP
    is_ordinary = bool(_words(column.name) & CATEGORY_WORDS) and role == "feature"
    is_certain = is_named or (not is_ordinary and _has_fingerprint(column, evidence, groups, sizes))
    # Any useful count would pass for one: the score falls when it is left out, whatever the folds.
    is_a_count = column.kind == "numeric" and role == "feature"
    if not is_certain and (is_ordinary or is_a_thing or is_a_count or not is_small):
        return None
    if is_a_thing:  # Its rows are near copies, which is worth a word if the score rests on that.
        return Entity(column.name, groups, likeness, rows_each, False, False) if is_small else None
    return Entity(column.name, groups, likeness, rows_each, is_certain, role != "feature" or is_small)


def intraclass_correlation(values: np.ndarray, groups: np.ndarray, sizes: np.ndarray) -> float:
    """Return the intraclass correlation ICC(1), or 0 where chance could give as much.

    It comes from a one-way analysis of variance. `values` and `groups` have shape (n_rows,), with the groups
    numbered from 0, and `sizes` has shape (n_groups,).
    """
    n = len(values)
    n_groups = len(sizes)
    values = values - values.mean()
    totals = np.bincount(groups, values)
    between = totals @ (totals / sizes)
    within = max(values @ values - between, 0) / (n - n_groups)
    between = between / (n_groups - 1)
    if not between > within or (
        within and fdtrc(n_groups - 1, n - n_groups, between / within) > FALSE_ALARM_RATE
    ):
        return 0.0
    typical_size = (n - sizes @ sizes / n) / (n_groups - 1)
    return float((between - within) / (between + (typical_size - 1) * within))


def _is_a_measurement(flags: list[np.ndarray], groups: np.ndarray, sizes: np.ndarray, count: int) -> bool:
    """Return whether neighbouring values have similar targets, as ages do and patient numbers do not."""
    means = np.array([(np.bincount(groups, each) / sizes)[:count] for each in flags])
    return bool(np.square(np.diff(means)).mean() < 1.4 * means.var(axis=1).mean())


def _is_unlike_its_neighbours(values: np.ndarray, groups: np.ndarray, blank: np.ndarray) -> bool:
    """Return whether rows with the same value are more alike than neighbouring ones, beyond chance.

    All arguments have shape (n_rows,). `groups` numbers the column's values in ascending order.
    """
    order = np.flatnonzero(~blank)[np.argsort(groups[~blank], kind="stable")]
    steps = np.square(np.diff(values[order].astype(np.float64)))
    same = np.diff(groups[order]) == 0
    if same.all():
        return False
    noise = steps.std() * np.sqrt(1 / same.sum() + 1 / (~same).sum())
    return bool(steps[~same].mean() - steps[same].mean() > -ndtri(FALSE_ALARM_RATE) * noise)


def _has_fingerprint(column: Column, evidence: Evidence, groups: np.ndarray, sizes: np.ndarray) -> bool:
    """Return whether the other numeric features are mostly the same among the rows of each value."""
    rows = evidence.sampled_rows
    encoding = evidence.model.encoding
    names = encoding.features.numbers[:MOST_FEATURES_COMPARED]
    others = [np.nan_to_num(rows.numbers[:, j], nan=encoding.mean[j]) for j in range(len(names))]
    alike = [
        intraclass_correlation(x, groups, sizes)
        for name, x in zip(names, others, strict=True)
        if name != column.name
    ]
    return len(alike) >= 2 and float(np.mean(alike)) >= LEAST_FEATURE_ICC
