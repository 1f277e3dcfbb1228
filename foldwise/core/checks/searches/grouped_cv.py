"""How far the score falls when rows that belong together stay in one fold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.checks.searches.sample_table import SampleTable
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.losses import row_losses, std_error
from foldwise.core.evidence.metrics import combine
from foldwise.core.training.fitting import FoldResult
from foldwise.core.training.refitting import held_out, recipe, refit

MOST_FOLDS = 5
STANDARD_ERRORS = 2


@dataclass(frozen=True)
class ScoreDrop:
    """The score with shuffled folds (`before`) and with grouped folds (`after`)."""

    metric: str
    before: float
    after: float
    beyond_noise: bool

    @property
    def size(self) -> float:
        return self.before - self.after


def grouped_score_drop(evidence: Evidence, groups: np.ndarray, column: str | None = None) -> ScoreDrop:
    """Return the sample's score with shuffled folds, and with folds that keep each group together.

    `groups` numbers each sampled row's group. The settings stay as tuned. In the grouped folds, the groups'
    `column` stops being a feature.
    """
    model = evidence.model
    y = evidence.sample.outcomes.y
    frame = evidence.sample.frame[model.features.to_train]
    key = "group" + "_" * max(map(len, evidence.data.roles))
    table = SampleTable.of(evidence, pd.concat([frame, pd.Series(groups, frame.index, float, key)], axis=1))
    folds = evidence.experiment.changed(
        folds=min(len(evidence.folds), MOST_FOLDS), group=None, time=None, id=()
    )
    shuffled = recipe(model, folds)
    # With nothing else to learn from, the entity stays a feature whose every level is new.
    features = [name for name in shuffled.features if name != column] or shuffled.features
    if model.features.typed:  # It also stays for a Pipeline, which may ask for it by name.
        features = shuffled.features
    transforms = {name: how for name, how in model.features.transforms.items() if name in features}
    params = shuffled.params | ({"transform": transforms} if model.features.transforms else {})

    # Among unbalanced classes accuracy hardly moves, whatever the model has memorised.
    metric = "roc_auc" if evidence.metrics.baseline.get("accuracy", 0) > 0.7 else evidence.usual_metric

    def scored(folds: Sequence[FoldResult]) -> tuple[float, np.ndarray]:
        predicted = model.family.mean(held_out(folds, len(frame)))
        labels = _renumbered(y, model.features.classes, folds[0].model.features.classes)
        targets = evidence.sample.outcomes.targets._replace(y=labels)
        score = combine(folds[0].model, {}, folds, targets).cv[metric]
        return score, row_losses(folds[0].model, labels, predicted, targets.weight)

    everything = np.arange(len(frame))
    is_fitted = _repeats_the_folds(evidence)
    before, shuffled_losses = scored(evidence.folds if is_fitted else refit(table, shuffled, everything))
    grouped = shuffled.changed(group=key, features=features, params=params)
    after, grouped_losses = scored(refit(table, grouped, everything))
    mean_rise = (grouped_losses - shuffled_losses).mean()
    noise = STANDARD_ERRORS * std_error(grouped_losses - shuffled_losses, groups)
    return ScoreDrop(metric, before, after, bool(mean_rise > noise))


def _repeats_the_folds(evidence: Evidence) -> bool:
    """Return whether the sample's shuffled folds, with the settings as tuned, are the Evidence's own."""
    experiment = evidence.experiment
    has_other_folds = experiment.group or experiment.time or len(evidence.folds) > MOST_FOLDS
    is_tuned = evidence.fit.tuning or evidence.model.selection or experiment.cutoff == "auto"
    return not (evidence.is_sampled or has_other_folds or is_tuned)


def _renumbered(y: np.ndarray, classes: Sequence[str], sampled: Sequence[str]) -> np.ndarray:
    """Return `y` as positions among the `sampled` classes, which may lack a rare one of `classes`."""
    return pd.Index(sampled).get_indexer(list(classes))[y] if classes else y
