"""Finds the candidate's rows on which the stored champion can be scored fairly."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from foldwise.core.data.panels import entity_columns, gap_of
from foldwise.core.data.placeholder_dates import real_times
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.monitoring.versions.matching import row_hashes


def unseen_rows(champion: Champion, new: Evidence) -> np.ndarray:
    """Return a mask of the sampled rows on which the champion has no advantage over the candidate's folds."""
    old = champion.evidence
    frame = new.sample.frame
    experiment = new.experiment
    if champion.table is None and old.is_sampled:
        return np.zeros(len(frame), dtype=bool)
    before = old.data.profile.by_name
    shared = {c.name for c in new.data.profile.columns if c.name in before and before[c.name].kind == c.kind}

    def batches(names: Sequence[str]) -> Iterable[pd.DataFrame]:
        return champion.table.batches(names) if champion.table else [old.sample.frame[list(names)]]

    # A customer whose tenure has grown by a week is not new. A row counter starts again in each export.
    ids = [column.name for column in new.model.ids if column.name in shared and not column.counter]
    keys = [list(old.model.features.columns), ids, [experiment.group] if experiment.group in shared else []]
    if entity_columns(experiment) and experiment.time in shared:
        # Known entities come back at later times, as they do in use. Only a group has to be new.
        keys = keys[-1:]
    unseen = np.ones(len(frame), dtype=bool)
    for names in filter(None, keys):
        ours = pd.Series(row_hashes(frame[names]))
        for batch in batches(names):
            unseen &= ~ours.isin(row_hashes(batch)).to_numpy()
    time = experiment.time
    if time:
        if time in shared:
            ends = (real_times(batch[time]) for batch in batches([time]))
            latest = max((end.astype(frame[time].dtype).max() for end in ends if len(end)), default=None)
            unseen &= latest is None or (frame[time] > latest).to_numpy()
            gap = gap_of(experiment)
            if gap and latest is not None:  # The champion's last labels tell of the span after its last rows.
                unseen &= (frame[time] >= latest + gap.offset).to_numpy()
        # Leave out a fold that starts within the champion's table or trains on few rows: it knows less.
        for fold in new.folds:
            if not unseen[fold.places].all() or 2 * fold.n_train < new.data.rows_used - fold.n_test:
                unseen[fold.places] = False
    return unseen
