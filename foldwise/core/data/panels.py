"""Tables that follow entities through time: whom each row is about, and when its outcome is known."""

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.span import Span


def gap_of(experiment: Experiment) -> Span | None:
    """Return the span that must part a fold's training rows from its held-out rows, or None for none."""
    gap = experiment.gap or (experiment.label.within if experiment.label else None)
    return gap if gap and gap.count and experiment.time else None


def entity_columns(experiment: Experiment) -> tuple[str, ...]:
    """Return the columns that say whom a row is about, in an experiment whose entities may have many rows."""
    has_keyed_tables = any(table.key for table in experiment.tables.values())
    if not (has_keyed_tables or experiment.gap):
        return ()
    if experiment.group:
        return (experiment.group,)
    return tuple(name for name in experiment.id if name != experiment.time)


def number_entities(keys: pd.DataFrame) -> np.ndarray | None:
    """Return a number from 0 for each row's entity, or None unless there are several and some repeat.

    A row with a blank key is an entity of its own.
    """
    if keys.empty:
        return None
    by_entity = keys.groupby(list(keys), sort=False, observed=True)
    numbers = by_entity.ngroup().fillna(-1).to_numpy(np.int32, copy=True)
    is_blank = numbers < 0
    numbers[is_blank] = numbers.max() + 1 + np.arange(is_blank.sum())
    return numbers if 1 < numbers.max() + 1 < len(numbers) else None


def count_times_before_gap(times: pd.Series, gap: Span) -> np.ndarray:
    """Return, for each distinct time in ascending order, how many of them lie at least `gap` before it."""
    if times.dtype.kind != "M":
        raise InputError(
            f"`gap` is a span of time, but the time column {times.name!r} does not hold dates. "
            "Give a column of dates, or derive one with --query."
        )
    distinct = pd.DatetimeIndex(np.unique(times.to_numpy()))
    # A month from 30 January at noon ends later than a month from the next morning.
    ends = np.maximum.accumulate((distinct + gap.offset).to_numpy())
    return np.searchsorted(ends, distinct.to_numpy(), side="right")


def design_effect(values: np.ndarray, entities: np.ndarray | None) -> float:
    """Return how many times larger the variance of the values' mean is than if the rows were independent.

    It is at least 1 (Kish, 1965).
    """
    centred = values - values.mean()
    if entities is None or not centred.any():
        return 1.0
    entity_totals = np.bincount(entities, centred)
    return max(float(entity_totals @ entity_totals / (centred @ centred)), 1.0)
