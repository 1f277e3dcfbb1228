"""Finds the candidate's rows on which the stored champion can be scored fairly."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from foldwise.core.data.panels import entity_columns, gap_of
from foldwise.core.data.placeholder_dates import real_times
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.monitoring.versions.matching import OldRows, match_rows, row_hashes, shared_columns


def unseen_rows(champion: Champion, new: Evidence) -> np.ndarray:
    """Return a mask of the sampled rows on which the champion has no advantage over the candidate's folds."""
    old = champion.evidence
    frame = new.sample.frame
    if champion.table is None and old.is_sampled:
        return np.zeros(len(frame), dtype=bool)
    old_rows = OldRows(old, champion.table)
    shared = shared_columns(old, new)

    unseen = np.ones(len(frame), dtype=bool)
    for key in _keys(old, new, shared):
        hashes = pd.Series(row_hashes(frame[key]))
        for batch in old_rows.batches(key):
            unseen &= ~hashes.isin(row_hashes(batch)).to_numpy()

    time = new.experiment.time
    if not time:
        if unseen.any():
            # Without an id, a row in which one value has changed looks new, though the champion knows it.
            unseen &= ~frame.index.isin(match_rows(old, new, champion.table).now.index)
        return unseen
    if time in shared:
        unseen &= _are_later(old_rows, new, time)
    # Leave out a fold that starts within the champion's table or trains on few rows: it knows less.
    for fold in new.folds:
        trains_on_few_rows = 2 * fold.n_train < new.data.rows_used - fold.n_test
        if trains_on_few_rows or not unseen[fold.places].all():
            unseen[fold.places] = False
    return unseen


def _keys(old: Evidence, new: Evidence, shared: Sequence[str]) -> list[list[str]]:
    """Return each set of columns in which a row must differ from every row of the champion's table."""
    experiment = new.experiment
    group = [str(experiment.group)] if experiment.group in shared else []
    if entity_columns(experiment) and experiment.time in shared:
        # Known entities come back at later times, as they do in use. Only a group has to be new.
        return [group] if group else []
    # A customer whose tenure has grown by a week is not new. A row counter starts again in each export.
    ids = [column.name for column in new.model.ids if column.name in shared and not column.counter]
    return [key for key in (list(old.model.features.columns), ids, group) if key]


def _are_later(old_rows: OldRows, new: Evidence, time: str) -> np.ndarray:
    """Return a mask of the candidate's sampled rows that come after all that the champion learned from."""
    times = new.sample.frame[time]
    batches = (real_times(batch[time]) for batch in old_rows.batches([time]))
    latest = max((batch.astype(times.dtype).max() for batch in batches if len(batch)), default=None)
    if latest is None:
        return np.ones(len(times), dtype=bool)
    is_later = times > latest
    gap = gap_of(new.experiment)
    if gap:  # The champion's last labels tell of the span after its last rows.
        is_later &= times >= latest + gap.offset
    return is_later.to_numpy()
