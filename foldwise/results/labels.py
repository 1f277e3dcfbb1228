"""Gives predictions the index labels of the DataFrame rows that they were made for."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.table import Frames, Profile
from foldwise.reading.parsing.typed_table import source_rows_of
from foldwise.reading.sources import open_table

# It takes the training table's profile, and returns the label of each row that `Profile.row_numbers` counts.
Labels = Callable[[Profile], pd.Index]


def labels_of(experiment: Experiment, frame: pd.DataFrame | None, frames: Frames) -> Labels | None:
    """Return what finds the training rows' labels, or None without a DataFrame or if the rows are built."""
    if frame is None or experiment.period or experiment.label or experiment.as_of:
        return None
    if not experiment.query:
        return partial(_unchanged, frame.index)
    if not experiment.study_kind.fits_source_rows:
        return None
    # The copy shares the cells, but not the columns that the user adds later.
    return partial(_through_query, experiment, frame.copy(deep=False), frames)


def traced_labels(index: pd.Index, source_rows: np.ndarray | None, n_rows: int) -> pd.Index:
    """Return an index for the rows of a query's result, given the source's and `TypedTable.source_rows`."""
    if source_rows is None:
        # Plain numbers would pass for the source's labels. pandas aligns no index with this one.
        return pd.MultiIndex.from_arrays([range(n_rows)], names=["position"])
    first, last = source_rows.T
    return index[first] if np.array_equal(first, last) else pd.RangeIndex(n_rows)


def _unchanged(index: pd.Index, profile: Profile) -> pd.Index:
    return index


def _through_query(experiment: Experiment, frame: pd.DataFrame, frames: Frames, profile: Profile) -> pd.Index:
    """Return the labels of the training rows, which are traced by running the query again."""
    source_rows = None
    with suppress(InputError), open_table(experiment, frame, frames) as table:
        if table.profile.fingerprint == profile.fingerprint:
            source_rows = source_rows_of(table)
    return traced_labels(frame.index, source_rows, profile.n_rows)
