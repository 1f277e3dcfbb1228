"""Picks out the candidate's rows that the champion's table lacked, and scores the champion on them.

Such rows have no earlier values to be compared with. But if undoing one fault of an export makes the champion
as accurate on them as it was in cross-validation, then the export changed and the world did not.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtri

from foldwise.core.data.panels import entity_columns, number_entities
from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.losses import capped_gain, std_error
from foldwise.core.families.family import Targets, weights_of
from foldwise.core.monitoring.reference import ReferencePerformance
from foldwise.core.monitoring.versions.matching import MatchedRows
from foldwise.core.monitoring.versions.pair import VersionPair

FEWEST_NEW_ROWS = 20
# The champion is less accurate than it was if a loss is significant at this level, and this share too high.
# Both are low, so that a doubtful case counts as a real change and blocks no retraining.
SIGNIFICANCE = 0.01
TOLERANCE = 0.05


def groups_of_new_rows(old: Evidence, new: Evidence, matched: MatchedRows) -> Iterator[pd.DataFrame]:
    """Yield each set of the candidate's sampled rows that may have come since the champion.

    The first holds all unmatched rows. Old rows can be unmatched too, such as duplicates, so the others hold
    only those after the champion's last row: by position, and by `time`.
    """
    unmatched = new.sample.frame.drop(matched.now.index)
    groups = [unmatched, unmatched[unmatched.index >= old.data.profile.n_rows]]
    time = new.experiment.time
    if time in old.sample.frame:
        old_times = old.sample.frame[time]
        kind = old_times.dtype.kind
        if kind in "fM" and unmatched[time].dtype.kind == kind:
            groups.append(unmatched[unmatched[time] > old_times.max()])
    for place, group in enumerate(groups):
        is_repeated = any(group.index.equals(earlier.index) for earlier in groups[:place])
        if len(group) >= FEWEST_NEW_ROWS and not is_repeated:
            yield group


@dataclass(frozen=True)
class ScoredRows:
    """Some rows, with their targets and the champion's output for them."""

    frame: pd.DataFrame
    targets: Targets
    output: np.ndarray


@dataclass(frozen=True)
class ChampionScorer:
    """The champion's model, applied to rows of the candidate's table.

    Without a target, a row's loss is its distance from the nearest centre, or its reconstruction error.
    """

    old: Evidence
    new: Evidence

    @cached_property
    def is_applicable(self) -> bool:
        """Whether the candidate's table holds the champion's target and inputs, with the same meaning."""
        features = self.old.model.features
        if features.target != self.new.experiment.target:
            return False
        pair = VersionPair(self.old, self.new)
        return {*features.to_train} <= {*pair.shared} - pair.possibly_redefined

    @cached_property
    def reference(self) -> ReferencePerformance:
        # New rows are set against rows, also those of a frequency table.
        return ReferencePerformance.of(replace(self.old, cases=None))

    def score(self, rows: pd.DataFrame) -> ScoredRows | None:
        """Return the rows as the champion scores them, or None if it cannot.

        Rows of a class that the champion does not know are left out. It is also None if the rest are worth
        too few independent rows to judge by.
        """
        model = self.old.model
        try:
            with np.errstate(over="ignore"):
                output = model.output(rows)
            arrays = model.features.rows(rows, rows.index.to_numpy())
        except InputError:
            return None
        targets = Targets(arrays.y, arrays.weight, arrays.offset)
        is_usable = arrays.y >= 0 if model.task.has_classes else np.isfinite(arrays.y)
        if arrays.weight is not None:
            is_usable &= arrays.weight > 0
        if is_usable.sum() < FEWEST_NEW_ROWS * self.design_effect(rows):
            return None
        return ScoredRows(rows[is_usable], targets.take(is_usable), output[is_usable])

    def design_effect(self, rows: pd.DataFrame) -> float:
        """Return how many of these rows tell as much as one independent row, by Moulton's formula."""
        if not self._correlation_within_entities:
            return 1.0
        sizes = rows.value_counts(self._entity_columns).to_numpy()
        sizes = np.r_[sizes, np.ones(len(rows) - sizes.sum())]  # A row with a blank key stands alone.
        return 1 + (_size_weighted_mean(sizes) - 1) * self._correlation_within_entities

    def gain(self, rows: pd.DataFrame, before: np.ndarray, after: np.ndarray) -> float:
        """Return how far the mean of these rows' losses has fallen, in standard errors."""
        return float(capped_gain(before, after) / np.sqrt(self.design_effect(rows)))

    def losses(self, scored: ScoredRows) -> np.ndarray:
        """Return each row's weighted loss, with shape (n_rows,)."""
        model = self.old.model
        y = scored.targets.y
        losses = model.family.losses(y, scored.output) if model.task.has_target else scored.output[:, 0]
        weights = weights_of(scored.targets)
        return losses * weights / weights.mean()

    def errors(self, scored: ScoredRows) -> np.ndarray:
        """Return each row's loss and, with a target, its signed errors: shape (n_rows, n_measures)."""
        if not self.old.task.has_target:
            return scored.output[:, :1]
        return self.reference.excess_by_row(scored.targets.y, scored.output)

    def excess(self, scored: ScoredRows) -> float:
        """Return how much more loss these rows have than the champion's held-out rows, as a share of that."""
        if self.old.task.has_target:
            return self.reference.excess(scored.targets, scored.output).largest_cost
        return float(scored.output[:, 0].mean() / max(self._held_out_losses.mean(), np.finfo(float).eps) - 1)

    def is_as_accurate_as_before(self, scored: ScoredRows) -> bool:
        """Return whether the champion fits these rows as well as it did its held-out rows."""
        if not self.old.task.has_target:
            losses = scored.output[:, 0]
            noise = np.hypot(std_error(losses), std_error(self._held_out_losses))
            is_higher = losses.mean() - self._held_out_losses.mean() > -ndtri(SIGNIFICANCE) * noise
            return not (is_higher and self.excess(scored) > TOLERANCE)
        excess = self.reference.excess(scored.targets, scored.output)
        is_worse = excess.beyond_noise(SIGNIFICANCE) & (excess.costs > TOLERANCE)
        return bool(np.isfinite(excess.mean).all() and not is_worse.any())

    @cached_property
    def _held_out_losses(self) -> np.ndarray:
        """The held-out rows' losses under a champion that has no target."""
        return np.concatenate([np.asarray(fold.output)[:, 0] for fold in self.old.folds])

    @cached_property
    def _entity_columns(self) -> list[str]:
        """The columns of both tables that say whom a row is about, if that may be the same in many rows."""
        experiment = self.old.experiment
        names = [experiment.group] if experiment.group else entity_columns(experiment)
        return [name for name in names if name in self.new.sample.frame]

    @cached_property
    def _correlation_within_entities(self) -> float:
        """The intraclass correlation of the champion's held-out output, times that of its residuals."""
        sample = self.old.sample
        entities = number_entities(sample.frame.loc[sample.scored, self._entity_columns])
        if entities is None or not self.old.task.has_target:
            return 0.0
        output = self.reference.output
        residuals = self.reference.excess_by_row(self.reference.targets.y, output)[:, -1]
        last_output = output.reshape(len(output), -1)[:, -1]
        return _intraclass_correlation(last_output, entities) * _intraclass_correlation(residuals, entities)


def _size_weighted_mean(sizes: np.ndarray) -> float:
    """Return the size of a row's cluster, averaged over the rows."""
    return float(np.square(sizes).sum() / sizes.sum())


def _intraclass_correlation(values: np.ndarray, clusters: np.ndarray) -> float:
    """Return the correlation, from 0 to 1, between two values of one cluster."""
    if not values.std():
        return 0.0
    design_effect = np.square(std_error(values, clusters) / std_error(values))
    return float(np.clip((design_effect - 1) / (_size_weighted_mean(np.bincount(clusters)) - 1), 0, 1))
