"""Finds the columns whose values were damaged in the very rows that the champion was trained on.

`challenger` cannot see that, since it refits the champion on the damaged table. Here a column is to blame if
the champion is better with its old values put back, and the candidate is worse than the champion was.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.core.data.features import codes_among
from foldwise.core.errors import InputError
from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.evidence import NEVER_HELD_OUT, Evidence
from foldwise.core.evidence.losses import row_losses
from foldwise.core.families.family import Targets
from foldwise.core.monitoring.drift.columns import features_and_target, is_left_out
from foldwise.core.monitoring.drift.lost_values import ColumnEdit, column_edit
from foldwise.core.monitoring.drift.swapped_columns import column_origins
from foldwise.core.monitoring.inversions.matched_rows import MORE_THAN_CORRECTIONS
from foldwise.core.monitoring.versions.intent import is_redefined
from foldwise.core.monitoring.versions.matching import MatchedRows, OldRows, rows_at, shared_columns
from foldwise.core.monitoring.versions.new_rows import FEWEST_NEW_ROWS, ChampionScorer
from foldwise.core.monitoring.versions.pair import IncomparableError, VersionPair, require_the_same_target
from foldwise.core.monitoring.versions.predictions import comparable_output
from foldwise.core.table import Table

STANDARD_ERRORS = 3
# A loss must rise by this share of itself, as in `challenger`, and by this share of the baseline's.
LEAST_RISE = 0.02
LEAST_SKILL = 0.001
# A few values that are erased or zeroed are ordinary upkeep, unless they cost this share of the skill.
LEAST_COST_OF_A_FEW_ROWS = 0.1
MOST_COLUMNS_TRIED_ALONE = 20
# These are shares of the champion's skill. Shuffling 40% of the labels leaves 36% of it.
LEAST_SKILL_KEPT_BY_CLASSES = 0.5
LEAST_SKILL_KEPT_BY_A_SNAPSHOT = 0.1


def damaged_columns(
    old: Evidence,
    new: Evidence,
    matched: MatchedRows,
    old_table: Table | None,
    *,
    reread: Collection[str],
    leaks: Collection[str],
) -> list[Change]:
    """Return a Change for each column whose new values in the same rows have cost accuracy for good.

    The columns in `reread` differ only in how they are parsed. `leaks` are those that the champion's
    `leakage` check named.
    """
    if len(matched.now) < FEWEST_NEW_ROWS:
        return []
    try:
        require_the_same_target(old.model, new.model)
        rows = _same_rows(old, new, matched, old_table, reread)
        if rows is None or not rows.edits:
            return []
        blamed = _to_blame(rows) if rows.has_lost_accuracy() else []
        return [_as_change(name, rows, leaks) for name in blamed] or _shuffled_alone(rows)
    except (IncomparableError, InputError):
        return []  # The champion cannot score these rows, which `challenger` reports.


@dataclass(frozen=True)
class _SameRows:
    """The matched rows as they were and as they are, in the champion's columns."""

    old: Evidence
    new: Evidence
    before: pd.DataFrame  # Both frames have the index of the candidate's sample.
    now: pd.DataFrame
    folds: np.ndarray  # The champion's fold that held each row out, or NEVER_HELD_OUT.
    edits: dict[str, ColumnEdit]

    @cached_property
    def old_losses(self) -> np.ndarray:
        """The champion's loss on each row as it was, over the baseline's mean loss."""
        losses = self._champion_losses(self.before) + self._optimism
        return losses / self._baseline_loss(self.before)

    @cached_property
    def candidate_losses(self) -> np.ndarray:
        """Likewise the candidate's held-out loss on each row as it is, or NaN if no fold scored it."""
        new = self.new
        output = new.sample.output[new.sample.frame.index.get_indexer(self.now.index)]
        losses = self._losses(self.now, comparable_output(self.old, new.model, output, new.fit.counts))
        return losses / self._baseline_loss(self.now)

    def skills(self) -> tuple[float, float]:
        """Return the champion's skill as it was, and the candidate's, on the rows that both score."""
        is_scored = ~np.isnan(self.candidate_losses)
        return 1 - self.old_losses[is_scored].mean(), 1 - self.candidate_losses[is_scored].mean()

    def has_lost_accuracy(self) -> bool:
        """Return whether the candidate is worse than the champion was, as it is not after a mere recoding."""
        is_scored = ~np.isnan(self.candidate_losses)
        return self._is_higher(self.candidate_losses, self.old_losses, is_scored)

    def is_better_with_old_values(self, names: Sequence[str]) -> bool:
        """Return whether the champion's loss falls when these columns' edits alone are undone.

        The other columns keep their new values. So where a snapshot's features and target have moved on
        together, undoing one of them does harm.
        """
        restored = self.now.copy()
        is_restored = np.zeros(len(restored), dtype=bool)
        for name in names:
            restored[name] = self.now[name].mask(self.edits[name].rows, self.before[name])
            is_restored |= self.edits[name].rows
        losses = self._champion_losses(restored) + self._optimism * is_restored
        scale = self._baseline_loss(restored)
        return self._is_higher(self._losses_now / scale, losses / scale, np.isfinite(losses))

    def _is_higher(self, losses: np.ndarray, reference: np.ndarray, rows: np.ndarray) -> bool:
        """Return whether the masked rows' losses exceed the reference, significantly and materially."""
        if rows.sum() < FEWEST_NEW_ROWS:
            return False
        losses = losses[rows]
        reference = reference[rows]
        sampled = self.new.sample.frame.loc[self.now.index[rows]]
        is_significant = self._scorer.gain(sampled, losses, reference) > STANDARD_ERRORS
        least_rise = max(LEAST_RISE * reference.mean(), LEAST_SKILL)
        return bool(is_significant and losses.mean() - reference.mean() > least_rise)

    @cached_property
    def _scorer(self) -> ChampionScorer:
        return ChampionScorer(self.old, self.new)

    @cached_property
    def _losses_now(self) -> np.ndarray:
        return self._champion_losses(self.now)

    @cached_property
    def _optimism(self) -> np.ndarray:
        """How much each row's loss is understated, because the model that scores it was trained on it."""
        model = self.old.model
        sample = self.old.sample
        outcomes = sample.outcomes[sample.scored]
        held_out, fitted = (
            row_losses(model, outcomes.y, model.family.mean(output), outcomes.prior_weights).mean()
            for output in (sample.output[sample.scored], outcomes.fitted)
        )
        return np.where(self.folds == NEVER_HELD_OUT, max(held_out - fitted, 0), 0)

    def _champion_losses(self, rows: pd.DataFrame) -> np.ndarray:
        """Return each row's loss under the champion's fold that held it out, or else under the champion."""
        models = [self.old.model, *(fold.model for fold in self.old.folds)]
        output = np.empty((len(rows), *self.old.sample.output.shape[1:]))
        with np.errstate(over="ignore"):
            for k in np.unique(self.folds):
                output[self.folds == k] = models[k].output(rows[self.folds == k])
        return self._losses(rows, self.old.model.family.mean(output))

    def _baseline_loss(self, rows: pd.DataFrame) -> float:
        """Return the mean loss of a constant prediction for these rows."""
        family = self.old.model.family
        targets = self._targets(rows)
        output = np.repeat([family.baseline([targets])], len(rows), axis=0)
        if targets.offset is not None:
            output = output + targets.offset
        return max(float(self._losses(rows, family.mean(output)).mean()), np.finfo(float).tiny)

    def _losses(self, rows: pd.DataFrame, predicted: np.ndarray) -> np.ndarray:
        targets = self._targets(rows)
        return row_losses(self.old.model, targets.y, predicted, targets.weight)

    def _targets(self, rows: pd.DataFrame) -> Targets:
        features = self.old.model.features
        arrays = features.without(features.columns).rows(rows, rows.index.to_numpy())
        return Targets(arrays.y, arrays.weight, arrays.offset)


def _same_rows(
    old: Evidence, new: Evidence, matched: MatchedRows, old_table: Table | None, reread: Collection[str]
) -> _SameRows | None:
    """Return the matched rows that the champion can score, or None if its target now means something else.

    A column that the candidate lacks, leaves out or defines anew keeps its old values.
    """
    features = old.model.features
    target = str(features.target)
    shared = shared_columns(old, new)
    if target not in shared:
        return None
    positions = pd.Series(matched.old_positions, matched.now.index)
    old_rows = OldRows(old, old_table if old.is_sampled else None)
    before = rows_at(old_rows, positions, list(old.sample.frame.columns))
    current = new.sample.frame.loc[before.index]
    is_usable = _is_usable(before, old) & _is_usable(before.assign(**{target: current[target]}), old)
    before = before[is_usable]
    current = current[is_usable]
    if len(before) < FEWEST_NEW_ROWS:
        return None

    redefined = {*reread, *VersionPair(old, new).possibly_redefined}
    redefined.update(name for name in shared if is_redefined(name, old, new))
    if target in redefined and not before[target].equals(current[target]):
        return None
    roles = features_and_target(old)
    names = [
        name
        for name in (target, *features.to_score)
        if name in shared and name not in redefined and not is_left_out(name, roles.get(name, "feature"), new)
    ]
    edits = {}
    for name in names:
        is_class = name == target and old.task.has_classes
        as_levels = is_class or name in features.levels
        edit = column_edit(before[name], current[name], as_levels=as_levels, is_class=is_class)
        if edit:
            edits[name] = edit
    # This month's values that have passed to last month's column are not lost.
    for name, origin in column_origins(matched, list(edits)).items():
        edits[name] = replace(edits[name], loss=None)
        edits[origin] = replace(edits[origin], loss=None)
    now = before.assign(**{name: current[name] for name in names})
    fold_by_position = pd.Series(old.sample.fold, old.sample.frame.index)
    folds = fold_by_position.reindex(positions[before.index], fill_value=NEVER_HELD_OUT).to_numpy()
    return _SameRows(old, new, before, now, folds, edits)


def _is_usable(rows: pd.DataFrame, old: Evidence) -> np.ndarray:
    """Return a mask of the rows that have a target which the champion knows, and a weight and an exposure."""
    features = old.model.features
    amounts = [name for name in (features.weight, features.exposure) if name]
    labels = rows[str(features.target)]
    is_usable = labels.notna() & (rows[amounts] > 0).all(axis=1)
    if features.classes:
        is_usable &= codes_among(labels, pd.Index(features.classes)) >= 0
    return is_usable.to_numpy()


def _to_blame(rows: _SameRows) -> list[str]:
    """Return the columns whose old values the champion misses. Those that look lost are tried first."""
    old_skill, new_skill = rows.skills()
    is_costly = old_skill - new_skill > LEAST_COST_OF_A_FEW_ROWS * old_skill
    names = [name for name, edit in rows.edits.items() if is_costly or edit.extent >= MORE_THAN_CORRECTIONS]
    lost = [name for name in names if rows.edits[name].loss]
    others = [name for name in names if name not in lost]

    def alone(candidates: Sequence[str]) -> list[str]:
        tried = candidates[:MOST_COLUMNS_TRIED_ALONE]
        return [name for name in tried if rows.is_better_with_old_values([name])]

    blamed = alone(lost)
    # Among many damaged columns, no single one may matter enough.
    features = [name for name in lost if name != rows.old.model.features.target]
    is_target_edited = rows.old.model.features.target in rows.edits
    if not blamed and len(features) > 1 and not is_target_edited and rows.is_better_with_old_values(features):
        blamed = features
    return blamed or alone(others)


def _shuffled_alone(rows: _SameRows) -> list[Change]:
    """Return a Change for each shuffled column, if no other has changed. Nothing real does that to a table.

    So the loss of accuracy need not be significant, as it may not be for a small table or a weak model.
    """
    if not all(edit.is_shuffled for edit in rows.edits.values()):
        return []
    old_skill, new_skill = rows.skills()
    if new_skill >= old_skill:  # It may be the champion's table that was shuffled, and is now mended.
        return []
    shared = f"of the {len(rows.now):,} rows that both tables hold"
    return [
        Change(name, f"{name} {edit.loss} in {edit.rows.sum():,} {shared}", broken=True)
        for name, edit in rows.edits.items()
    ]


def _as_change(name: str, rows: _SameRows, leaks: Collection[str]) -> Change:
    """Return the Change, which is the sign of a broken export if the column's old values look lost."""
    edit = rows.edits[name]
    old_skill, new_skill = rows.skills()
    cost = (
        f"in {edit.rows.sum():,} of the {len(rows.now):,} rows that both tables hold, and the skill on those "
        f"has fallen from {old_skill:.3f} to {new_skill:.3f}"
    )
    if name in leaks and edit.may_be_recomputed:
        return Change(name, f"{name} has changed {cost}, as it should if its leak has been mended")
    is_target = name == rows.old.model.features.target
    if not edit.loss or (is_target and _may_be_later_outcomes(name, rows)):
        return Change(name, f"{name} has changed {cost}: either it has moved on since, or it is damaged")
    other_cause = "" if is_target else " (mending a leak at the source can do that too)"
    return Change(name, f"{name} {edit.loss} {cost}{other_cause}", broken=True)


def _may_be_later_outcomes(target: str, rows: _SameRows) -> bool:
    """Return whether the new targets may be those of a later period, which is harder to predict.

    Such outcomes have little to do with the old ones either, but the features still predict them.
    """
    old_skill, new_skill = rows.skills()
    is_snapshot = any(
        edit.extent >= MORE_THAN_CORRECTIONS for name, edit in rows.edits.items() if name != target
    )
    if is_snapshot:
        return new_skill > LEAST_SKILL_KEPT_BY_A_SNAPSHOT * old_skill
    return rows.old.task.has_classes and new_skill > LEAST_SKILL_KEPT_BY_CLASSES * old_skill
