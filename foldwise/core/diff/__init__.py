"""Sets two versions side by side, for `foldwise diff` and for the report's section on the champion.

It reads their Evidence alone, and never runs a user's estimator.
"""

from foldwise.core.diff.effects import effect_changes
from foldwise.core.diff.moves import measure_moves
from foldwise.core.diff.same_rows import PairedPredictions, protected_columns, stored_predictions
from foldwise.core.diff.settings import setting_changes
from foldwise.core.evidence.effects import pairs_of
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.version_diff import ColumnChanges, ImportanceChange, Summary, VersionDiff
from foldwise.core.interpretation import Interpretation
from foldwise.core.monitoring.versions.pair import IncomparableError, VersionPair


def diff_versions(pair: VersionPair, predictions: PairedPredictions | None = None) -> VersionDiff:
    """Return the differences in columns, settings, importance, effects and predictions.

    Without `predictions`, the predictions are compared on the sample rows that the versions store.
    """
    before = Interpretation(pair.before)
    after = Interpretation(pair.after)
    moves = None
    no_moves = pair.why_incomparable
    if no_moves is None:
        try:
            moves = measure_moves(pair, predictions or stored_predictions(pair))
        except IncomparableError as error:
            no_moves = str(error)
    return VersionDiff(
        before=_summary(pair.before, before),
        after=_summary(pair.after, after),
        columns=_column_changes(pair),
        settings=setting_changes(pair.before, pair.after),
        importance=_importance_changes(before, after),
        effects=() if pair.why_incomparable else effect_changes(pair, before, after),
        no_effects=pair.why_incomparable,
        moves=moves,
        no_moves=no_moves,
    )


def _summary(evidence: Evidence, found: Interpretation) -> Summary:
    ratios = {name: outcomes.selection_ratio for name, outcomes in found.fairness.items()}
    return Summary(
        model=evidence.model.spec.name,
        rows_used=evidence.data.rows_used,
        fingerprint=evidence.data.profile.fingerprint,
        metric=evidence.metrics.judged,
        scores=evidence.judged_metrics,
        selection_ratios={name: ratio for name, ratio in ratios.items() if ratio is not None},
    )


def _feature_names(evidence: Evidence) -> list[str]:
    """Return the source's columns that the model learns from. A forecast's own terms are not among them."""
    if evidence.experiment.study_kind.fits_source_rows:
        return list(evidence.model.features.columns)
    return [name for name, role in evidence.data.roles.items() if role.name == "feature"]


def _column_changes(pair: VersionPair) -> ColumnChanges:
    before = _feature_names(pair.before)
    after = _feature_names(pair.after)
    pairs_before = {tuple(sorted(each.names)) for each in pairs_of(pair.before.model)}
    pairs_after = {tuple(sorted(each.names)) for each in pairs_of(pair.after.model)}
    return ColumnChanges(
        added=tuple(name for name in after if name not in before),
        removed=tuple(name for name in before if name not in after),
        redefined=tuple(name for name in after if name in before and name in pair.redefined),
        protected=tuple(protected_columns(pair)),
        pairs_added=tuple(sorted(pairs_after - pairs_before)),
        pairs_removed=tuple(sorted(pairs_before - pairs_after)),
        from_protected=_newly_derived_from_protected(pair),
    )


def _newly_derived_from_protected(pair: VersionPair) -> dict[str, tuple[str, ...]]:
    """Return the features that only the second version computes from protected columns, with those."""
    sources: dict[str, tuple[str, ...]] = {}
    for column in protected_columns(pair):
        known = {column, *pair.before.features_from([column])}
        for name in pair.after.features_from([column]):
            if name not in known:
                sources[name] = (*sources.get(name, ()), column)
    return sources


def _importance_changes(before: Interpretation, after: Interpretation) -> tuple[ImportanceChange, ...]:
    """Return each column's importance in both versions, the most important in either first."""
    then = {each.column: each for each in before.importance}
    now = {each.column: each for each in after.importance}
    changes = [ImportanceChange(name, then.get(name), now.get(name)) for name in now | then]
    changes.sort(key=lambda change: -max(side.share for side in (change.before, change.after) if side))
    return tuple(changes)
