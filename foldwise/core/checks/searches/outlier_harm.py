"""How much some rows harm the model's predictions for all the others."""

from dataclasses import dataclass, replace

import numpy as np

from foldwise.core.checks.searches.sample_table import SampleTable
from foldwise.core.data.folds import UNUSED
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.losses import std_error
from foldwise.core.training.fitting import fit_fold
from foldwise.core.training.plan import make_plan
from foldwise.core.training.refitting import held_out, recipe, with_selectable_features
from foldwise.core.training.study import Study

STANDARD_ERRORS = 2


@dataclass(frozen=True)
class OutlierHarm:
    """How much the other rows' held-out loss falls when some rows are left out of training."""

    share: float  # Of the other rows' held-out loss, which goes when these are left out of training.
    beyond_noise: bool


def harm_to_other_rows(evidence: Evidence, suspects: np.ndarray) -> OutlierHarm:
    """Refit the folds without the suspect rows, and return how much the other rows gain.

    `suspects` is a boolean mask of the sample. The folds stay as they were, and the settings as tuned. The
    loss before is that of the whole table's folds, so suspects outside the sample count too.
    """
    model = evidence.model
    sample = evidence.sample
    table = SampleTable.of(evidence, sample.frame)
    plan = make_plan(
        table, with_selectable_features(recipe(model, evidence.experiment), evidence.selectable, table)
    )
    plan = replace(plan, selectable=evidence.selectable)
    cells = np.where(suspects, UNUSED, plan.folds.cells)
    if set(np.unique(plan.folds.cells)) - set(np.unique(cells)):  # A part of a tiny table would be empty.
        return OutlierHarm(0.0, False)
    plan = replace(plan, folds=replace(plan.folds, cells=cells), rows_used=int((~suspects).sum()))
    study = Study(table, plan)
    output = held_out([fit_fold(study, k) for k in range(1, plan.n_folds + 1)], len(suspects))
    is_predicted = ~np.isnan(output).reshape(len(output), -1).any(axis=1)
    others = sample.scored & is_predicted
    rest = sample.outcomes[others]
    before, after = (rest.losses(model, each[others]) for each in (sample.output, output))
    gain = before - after
    noise = STANDARD_ERRORS * std_error(gain, evidence.entities_at(others))
    return OutlierHarm(float(gain.mean() / (before.mean() or 1.0)), bool(gain.mean() > noise))
