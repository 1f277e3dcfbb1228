"""More rows of the protected groups that are too small for a large table's sample to judge."""

from collections.abc import Iterator, Sequence

import numpy as np

from foldwise.core.data.clocks import offset_columns
from foldwise.core.data.features import factorize
from foldwise.core.data.folds import UNUSED
from foldwise.core.evidence.evidence import NEVER_HELD_OUT, Sample
from foldwise.core.evidence.residuals import inspect
from foldwise.core.training.fitting import FoldResult, Trained

ROWS_PER_GROUP = 1_000
MOST_GROUPS = 29  # Rarer levels are compared as one group, and a number with more values by its fifths.


def samples_of_small_groups(trained: Trained, folds: Sequence[FoldResult]) -> Iterator[tuple[str, Sample]]:
    """Yield each protected column that has small groups, with rows of those that the sample lacks.

    Each row has the output of the fold that held it out.
    """
    study = trained.study
    plan = study.plan
    if len(plan.sample) == plan.rows_used or plan.folds.cases is not None or not study.spec.task.has_target:
        return
    profile = study.table.profile
    for name in plan.experiment.protected:
        positions = _positions_to_add(trained, name)
        if not len(positions):
            continue
        frame = study.row_source.frame([*profile.by_name, *offset_columns(profile.columns)], positions)
        outcomes = inspect(trained, positions).sampled
        fold_of_row = np.full(len(positions), NEVER_HELD_OUT, dtype=np.int16)
        held_out = np.full(outcomes.fitted.shape, np.nan)
        for fold in folds:
            is_own = np.isin(plan.folds.cells[positions], plan.folds.fold(fold.k).test)
            if is_own.any():
                fold_of_row[is_own] = fold.k
                held_out[is_own] = fold.model.output(frame[is_own])
        yield name, Sample(frame, outcomes, fold_of_row, held_out)


def _positions_to_add(trained: Trained, name: str) -> np.ndarray:
    """Return the ascending positions of seeded rows that bring each group up to ROWS_PER_GROUP, or to all."""
    plan = trained.study.plan
    used = np.flatnonzero(plan.folds.cells != UNUSED)
    column = trained.study.row_source.frame([name], used)[name]
    groups, labels = factorize(column)
    if len(labels) > MOST_GROUPS and column.dtype.kind in "fM":
        return used[:0]
    is_sampled = np.isin(used, plan.sample)
    random = np.random.default_rng(plan.experiment.seed)
    added = []
    for group in np.argsort(-np.bincount(groups), kind="stable")[:MOST_GROUPS]:
        is_member = groups == group
        n_wanted = max(ROWS_PER_GROUP - np.sum(is_member & is_sampled), 0)
        others = used[is_member & ~is_sampled]
        added.append(random.choice(others, min(n_wanted, len(others)), replace=False))
    return np.sort(np.concatenate(added))
