"""Compares a candidate with the champion, on rows that neither was trained on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from foldwise.core.errors import InputError
from foldwise.core.evidence.champion_comparison import HeadToHead
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.models.predictors.estimator import EstimatorError
from foldwise.core.monitoring.challenger.comparability import (
    missing_inputs,
    redefined_columns,
    require_no_learned_counter,
    withheld_features,
)
from foldwise.core.monitoring.challenger.paired_scores import compare_predictions
from foldwise.core.monitoring.challenger.unseen_rows import unseen_rows
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.monitoring.versions.event_features import reselected_features
from foldwise.core.monitoring.versions.pair import IncomparableError, VersionPair, require_the_same_target
from foldwise.core.monitoring.versions.predictions import comparable_predictions, out_of_fold_predictions
from foldwise.core.table import Table
from foldwise.core.tasks.metric_names import AT_THE_CUTOFF
from foldwise.core.training.refitting import held_out, recipe, refit
from foldwise.core.wording import listing

FEWEST_NEW_ROWS = 30
# With fewer than this many new rows, and under half of all, refitting gives the sharper comparison.
PLENTY_OF_NEW_ROWS = 1_000
# A shared row is compared if the candidate's fold had at least this share of the champion's training rows.
LEAST_SHARE_TRAINED_ON = 0.8


def head_to_head(champion: Champion, new: Evidence, table: Table) -> HeadToHead:
    """Return both models' scores on the same held-out rows, or raise IncomparableError.

    They are compared on the candidate's table or, if that lacks a feature of the champion, on the champion's.
    If a feature means something else in each table, each model is scored on its own.
    """
    require_the_same_target(champion.evidence.model, new.model)
    require_no_learned_counter(champion.evidence, new)
    try:
        withheld = withheld_features(champion.evidence, new)
        return replace(_on_a_suitable_table(champion, new, table, withheld), withheld=withheld)
    except InputError as error:
        raise IncomparableError(f"One model cannot be applied to the other's rows. {error}") from error


def _on_a_suitable_table(
    champion: Champion, new: Evidence, table: Table, withheld: Sequence[str]
) -> HeadToHead:
    """Return the comparison on the table that both models can read, or else each on its own."""
    old = champion.evidence
    missing = missing_inputs(old.model, new)
    # A refit of the champion chooses among the features that there are now.
    replaceable = reselected_features(old, new).intersection(old.selectable)
    lacking = [name for name in missing if name not in replaceable and name not in withheld]

    pair = VersionPair(old, new)
    redefined = redefined_columns(pair)
    # The model that would be applied to the other's table must find its own columns there.
    applied = new.model if lacking else old.model
    misread = [name for name in applied.features.to_score if name in redefined and name not in withheld]
    target = old.model.features.target
    if misread and target in redefined:
        raise IncomparableError(f"The two define {target} and {listing(misread)} differently.")

    if misread:
        return _on_their_own_tables(champion, pair, misread, withheld)
    if lacking:
        return _on_the_old_table(champion, new, lacking, withheld)
    must_refit = target in redefined or bool(withheld or missing)
    return _on_the_new_table(champion, new, table, withheld, must_refit=must_refit)


def _on_the_new_table(
    champion: Champion, new: Evidence, table: Table, withheld: Sequence[str], *, must_refit: bool
) -> HeadToHead:
    """Return the comparison on the candidate's sample.

    The stored champion is scored on rows that it never saw, if there are enough. Otherwise, or with
    `must_refit`, it is refitted in the candidate's folds, without the `withheld` features.
    """
    old = champion.evidence
    sample = new.sample
    scored = sample.scored
    reselected = reselected_features(old, new)
    metric = new.experiment.metric
    # With the same settings and features, a refit of the champion would only repeat the candidate.
    is_same_recipe = _recipe_keys(old, metric, reselected) == _recipe_keys(new, metric, reselected)
    ours = out_of_fold_predictions(new)

    is_new_row = np.zeros_like(scored) if must_refit else scored & unseen_rows(champion, new)
    rows_to_beat_a_refit = 0 if is_same_recipe else min(scored.sum() / 2, PLENTY_OF_NEW_ROWS)
    if is_new_row.sum() >= max(FEWEST_NEW_ROWS, rows_to_beat_a_refit):
        # A user's Pipeline may refuse a level that it never saw. Refitted, it can still be compared.
        with suppress(EstimatorError):
            theirs = comparable_predictions(new, old.model, old.model.output(sample.frame), old.fit.counts)
            return compare_predictions("new rows", new, new.model, ours, theirs, is_new_row)
    if is_same_recipe:
        return compare_predictions("refit", new, new.model, ours, ours, scored)

    selectable = [*old.selectable, *(name for name in new.selectable if name in reselected)]
    positions = sample.frame.index.to_numpy()
    folds = refit(table, recipe(old.model, new.experiment, withheld), positions, selectable)
    counts = np.sum([np.asarray(fold.counts) for fold in folds], axis=0) if old.task.has_classes else None
    theirs = comparable_predictions(new, folds[0].model, held_out(folds, len(scored)), counts)
    return compare_predictions("refit", new, new.model, ours, theirs, scored)


def _on_the_old_table(
    champion: Champion, new: Evidence, lacking: Sequence[str], withheld: Sequence[str]
) -> HeadToHead:
    """Return the comparison on the champion's sample, with the candidate refitted in the champion's folds."""
    old = champion.evidence
    if champion.table is None or missing_inputs(new.model, old):
        raise IncomparableError(
            f"It needs {listing(lacking)}, which this table lacks or holds as another kind of value."
        )
    positions = old.sample.frame.index.to_numpy()
    output = _champion_output(champion, withheld)
    cutoffs = None if withheld else old.cutoffs
    theirs = comparable_predictions(old, old.model, output, old.fit.counts, cutoffs)
    folds = refit(champion.table, recipe(new.model, old.experiment), positions, new.selectable)
    ours = comparable_predictions(old, folds[0].model, held_out(folds, len(theirs.values)), old.fit.counts)
    return compare_predictions("old table", old, new.model, ours, theirs, old.sample.scored)


def _on_their_own_tables(
    champion: Champion, pair: VersionPair, redefined: Sequence[str], withheld: Sequence[str]
) -> HeadToHead:
    """Return the comparison of each model's out-of-fold predictions, on the rows that both tables hold."""
    old = pair.before
    new = pair.after
    if pair.shared_rows is None:
        raise IncomparableError(
            f"The two define {listing(redefined)} differently, and their tables have too few rows in common."
        )
    old_places, new_places = pair.shared_rows
    # Along time, or after a filter, the candidate's fold may have had far fewer rows to learn from.
    is_fair = _training_sizes(new)[new_places] >= LEAST_SHARE_TRAINED_ON * _training_sizes(old)[old_places]
    rows = np.zeros(len(new.sample.frame), dtype=bool)
    rows[new_places[is_fair]] = True
    old_place_of_row = np.zeros(len(rows), dtype=np.intp)
    old_place_of_row[new_places] = old_places

    output = _champion_output(champion, withheld)[old_place_of_row]
    cutoffs = None if withheld else old.cutoffs[old_place_of_row]
    theirs = comparable_predictions(new, old.model, output, old.fit.counts, cutoffs)
    found = compare_predictions("own tables", new, new.model, out_of_fold_predictions(new), theirs, rows)
    return replace(found, redefined=tuple(redefined))


def _training_sizes(evidence: Evidence) -> np.ndarray:
    """Return, for each sampled row, how many rows trained the fold that held it out, or 0 if none did."""
    sizes = np.zeros(len(evidence.sample.frame))
    for fold in evidence.folds:
        sizes[fold.places] = fold.n_train
    return sizes


def _champion_output(champion: Champion, withheld: Sequence[str]) -> np.ndarray:
    """Return the champion's out-of-fold output for its sample, without the `withheld` features."""
    old = champion.evidence
    if not withheld:
        return old.sample.output
    if champion.table is None:
        raise IncomparableError(
            f"Its table is no longer stored, so it cannot be refitted without {listing(withheld)}."
        )
    positions = old.sample.frame.index.to_numpy()
    folds = refit(champion.table, recipe(old.model, old.experiment, withheld), positions, old.selectable)
    return held_out(folds, len(positions))


def _recipe_keys(evidence: Evidence, metric: str | None, ignored: set[str]) -> tuple[object, ...]:
    """Return what decides how the model is trained. The `ignored` features come and go by themselves."""
    experiment = evidence.experiment
    settings = experiment.model, experiment.params, experiment.missing, experiment.weight, experiment.exposure
    # Only a chosen metric can depend on the cutoff.
    cutoff_settings = (experiment.cutoff, experiment.costs) if metric in AT_THE_CUTOFF else ()
    code = experiment.code_digests if evidence.model.own_estimator else {}
    return (
        *settings,
        *cutoff_settings,
        code,
        {*evidence.model.features.columns, *evidence.selectable} - ignored,
    )
