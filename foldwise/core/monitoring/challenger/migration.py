"""Compares two segmentations, which have no accuracy, by how many rows change their cluster."""

import numpy as np

from foldwise.core.errors import InputError
from foldwise.core.evidence.champion_comparison import Migration
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.challenger.comparability import missing_inputs
from foldwise.core.monitoring.versions.pair import IncomparableError


def migration(old: Evidence, new: Evidence) -> Migration:
    """Return how many rows go from each of the champion's clusters to each of the candidate's.

    The rows are the candidate's sample or, if the champion lacks a column there, the champion's own.
    """
    if not missing_inputs(old.model, new):
        frame = new.sample.frame
    elif not missing_inputs(new.model, old):
        frame = old.sample.frame
    else:
        raise IncomparableError("Each needs a column that the other's table does not hold.")
    try:
        before, after = (each.model.output(frame)[:, 1].astype(np.intp) for each in (old, new))
    except InputError as error:
        raise IncomparableError(f"One model cannot be applied to the other's rows. {error}") from error
    counts = np.zeros([each.model.params["n_clusters"] for each in (old, new)], dtype=np.intp)
    np.add.at(counts, (before, after), 1)
    return Migration(tuple(map(tuple, counts.tolist())))
