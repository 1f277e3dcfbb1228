"""A seeded sample of a frequency table's cases, which stands for a sample of its repeated rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foldwise.core.data.clocks import offset_columns
from foldwise.core.data.frequency_tables import draw_cases
from foldwise.core.evidence.evidence import NEVER_HELD_OUT, Sample
from foldwise.core.evidence.residuals import inspect
from foldwise.core.training.fitting import FoldResult, Trained
from foldwise.core.training.plan import sample_size


def sample_of_cases(trained: Trained, folds: Sequence[FoldResult]) -> Sample | None:
    """Return a row of weight 1 for each sampled case, or None unless cases were dealt among the folds.

    Each has the output of the fold that held it out, and the number of the table's row that counts it.
    """
    study = trained.study
    plan = study.plan
    dealt = plan.folds.cases
    if dealt is None:
        return None
    columns = study.table.profile.columns
    drawn = draw_cases(dealt.ravel(), sample_size(len(columns)), plan.experiment.seed)
    row_of_case, cell_of_case = np.divmod(drawn, dealt.shape[1])
    positions, copied = np.unique(row_of_case, return_inverse=True)
    rows = study.row_source.frame([*study.table.profile.by_name, *offset_columns(columns)], positions)
    outcomes = inspect(trained, positions).sampled[copied]

    fold_of_case = np.full(len(drawn), NEVER_HELD_OUT, dtype=np.int16)
    held_out = np.full(outcomes.fitted.shape, np.nan)
    for fold in folds:
        is_own = np.isin(cell_of_case, plan.folds.fold(fold.k).test)
        if not is_own.any():
            continue
        scored, of_case = np.unique(copied[is_own], return_inverse=True)
        fold_of_case[is_own] = fold.k
        held_out[is_own] = fold.model.output(rows.iloc[scored])[of_case]

    frame = rows.iloc[copied].reset_index(drop=True)
    frame[plan.features.weight] = 1.0
    outcomes = replace(outcomes, prior_weights=None, leverage=None, cooks_distance=None)
    return Sample(frame, outcomes, fold_of_case, held_out)
