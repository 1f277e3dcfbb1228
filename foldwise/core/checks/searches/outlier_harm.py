"""How much some rows harm the model's predictions for all the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from foldwise.core.checks.searches.sample_table import SampleTable
from foldwise.core.checks.stability import MOST_FOLDS, ROWS, adjusted_rand
from foldwise.core.data.folds import UNUSED
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.losses import std_error
from foldwise.core.tasks import CLUSTERING
from foldwise.core.training.fitting import FoldResult, fit_fold
from foldwise.core.training.plan import make_plan
from foldwise.core.training.refitting import held_out, recipe, with_selectable_features
from foldwise.core.training.study import Study

STANDARD_ERRORS = 2


@dataclass(frozen=True)
class OutlierHarm:
    """How much the other rows' held-out loss falls when some rows are left out of training."""

    share: float  # Of the other rows' held-out loss, which goes when these are left out of training.
    beyond_noise: bool
    skill_before: float = 0.0  # On the other rows.
    skill_after: float = 0.0


def refit_without(evidence: Evidence, suspects: np.ndarray) -> list[FoldResult]:
    """Return the folds, fitted again on the sample without the masked rows, or none if too few are left.

    The folds stay as they were, and the settings as tuned.
    """
    table = SampleTable.of(evidence, evidence.sample.frame)
    experiment = recipe(evidence.model, evidence.experiment)
    plan = make_plan(table, with_selectable_features(experiment, evidence.selectable, table))
    plan = replace(plan, selectable=evidence.selectable)
    cells = np.where(suspects, UNUSED, plan.folds.cells)
    if set(np.unique(plan.folds.cells)) - set(np.unique(cells)):  # A part of a tiny table would be empty.
        return []
    plan = replace(plan, folds=replace(plan.folds, cells=cells), rows_used=int((~suspects).sum()))
    study = Study(table, plan)
    return [fit_fold(study, k) for k in range(1, plan.n_folds + 1)]


def harm_to_other_rows(evidence: Evidence, refits: Sequence[FoldResult]) -> OutlierHarm:
    """Return how much the rows that `refit_without` kept gain by it.

    The loss before is that of the whole table's folds, so suspects outside the sample count too.
    """
    if not refits:
        return OutlierHarm(0.0, False)
    sample = evidence.sample
    output = held_out(refits, len(sample.frame))
    is_predicted = ~np.isnan(output).reshape(len(output), -1).any(axis=1)
    others = sample.scored & is_predicted
    rest = sample.outcomes[others]
    before, after = (rest.losses(evidence.model, each[others]) for each in (sample.output, output))
    gain = before - after
    noise = STANDARD_ERRORS * std_error(gain, evidence.entities_at(others))

    constant = np.broadcast_to(evidence.model.family.baseline([rest.targets]), output[others].shape)
    baseline = rest.losses(evidence.model, evidence.sampled_rows[others].shifted(constant)).mean() or 1.0
    return OutlierHarm(
        share=float(gain.mean() / (before.mean() or 1.0)),
        beyond_noise=bool(gain.mean() > noise),
        skill_before=float(1 - before.mean() / baseline),
        skill_after=float(1 - after.mean() / baseline),
    )


def agreement_on_other_rows(
    evidence: Evidence, suspects: np.ndarray, refits: Sequence[FoldResult]
) -> tuple[float, float]:
    """Return how far a model without a target agrees with the refits, and how far those agree in pairs.

    For segments that is the adjusted Rand index. For components it is the squared correlation of each one's
    scores, weighted by its variance.
    """
    others = evidence.sample.frame[~suspects]
    others = others.iloc[:: len(others) // ROWS + 1]
    # The first column of the output is the distance or the reconstruction error.
    own = evidence.model.output(others)[:, 1:]
    outputs = [fold.model.output(others)[:, 1:] for fold in refits[:MOST_FOLDS]]

    def agreement(first: np.ndarray, second: np.ndarray) -> float:
        if evidence.task is CLUSTERING:
            return adjusted_rand(first[:, 0], second[:, 0])
        scores = pd.DataFrame(second)
        correlations = scores.corrwith(pd.DataFrame(first))[scores.columns].fillna(0)
        return float(np.average(correlations**2, weights=scores.var()))

    with_refits = np.mean([agreement(own, each) for each in outputs])
    return float(with_refits), float(np.mean([agreement(*pair) for pair in combinations(outputs, 2)]))
