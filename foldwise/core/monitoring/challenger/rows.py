"""Compares a candidate with the champion, on rows that neither was trained on."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldwise.core.data.panels import entity_columns, gap_of
from foldwise.core.data.placeholder_dates import real_times
from foldwise.core.errors import InputError
from foldwise.core.evidence.champion_comparison import HeadToHead, Migration
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.losses import floored_log, jackknife, loss_name, metrics_of, row_losses, std_error
from foldwise.core.families.family import Targets
from foldwise.core.models.model import Model
from foldwise.core.models.predictors.estimator import EstimatorError
from foldwise.core.monitoring.distributions.shifts import compare
from foldwise.core.monitoring.drift.rows import columns_parsed_differently
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.monitoring.versions.event_features import reselected_features
from foldwise.core.monitoring.versions.matching import row_hashes
from foldwise.core.monitoring.versions.pair import VersionPair
from foldwise.core.table import Table
from foldwise.core.tasks.metric_names import AT_THE_CUTOFF, OF_FAMILIES, oriented
from foldwise.core.training.refitting import held_out, recipe, refit
from foldwise.core.wording import listing

FEWEST_NEW_ROWS = 30
# With fewer than this many new rows, and under half of all, refitting gives the sharper comparison.
PLENTY_OF_NEW_ROWS = 1_000
LEAST_SHARE_TRAINED_ON = 0.8
# As a share of the champion's loss. Rows that move a fit by far more are no bad luck, but faults.
MOST_NOISE_OF_A_FIT = 0.01
USUAL_SHARE_TRAINED_ON = 0.8  # That of five folds, for which the limits of `challenger` are set.


class IncomparableError(Exception):
    """Raised when two models cannot be compared. Its message says why."""


class Predicted(NamedTuple):
    """A model's predictions in the target's units, or its probabilities with each row's cutoff."""

    values: np.ndarray
    cutoffs: np.ndarray


def migration(old: Evidence, new: Evidence) -> Migration:
    """Return how many rows go from each of the champion's clusters to each of the candidate's.

    The rows are the candidate's sample or, if the champion lacks a column there, the champion's own.
    """
    if not _missing_inputs(old.model, new):
        frame = new.sample.frame
    elif not _missing_inputs(new.model, old):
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


def head_to_head(champion: Champion, new: Evidence, table: Table) -> HeadToHead:
    """Return both models' scores on the same held-out rows, or raise IncomparableError.

    They are compared on the candidate's table or, if that lacks a feature of the champion, on the champion's.
    If a feature means something else in each table, each model is scored on its own.
    """
    old = champion.evidence
    _require_the_same_target(old.model, new.model)
    counters = {column.name for column in new.data.profile.columns if column.counter}
    dropped = sorted(counters & columns_parsed_differently(old, new).keys() - {*new.model.features.columns})
    if dropped:
        raise IncomparableError(f"It learned from {listing(dropped)}, which only numbers the rows.")
    try:
        # A refit of the champion chooses among the features that there are now.
        replaceable = reselected_features(old, new).intersection(old.selectable)
        withheld = _withheld_features(old, new)
        lacking = [name for name in _missing_inputs(old.model, new) if name not in {*replaceable, *withheld}]
        pair = VersionPair(old, new)
        redefined = _redefined_columns(pair)
        # The model that would be applied to the other's table must find its own columns there.
        applied = new.model if lacking else old.model
        misread = [name for name in applied.features.to_score if name in redefined - {*withheld}]
        has_new_target = old.model.features.target in redefined
        if misread and has_new_target:
            raise IncomparableError(
                f"The two define {old.model.features.target} and {listing(misread)} differently."
            )
        if misread:
            found = _on_their_own_tables(champion, pair, misread, withheld)
        elif lacking:
            found = _on_the_old_table(champion, new, lacking, withheld)
        else:
            must_refit = has_new_target or bool(withheld or _missing_inputs(old.model, new))
            found = _on_the_new_table(champion, new, table, withheld, must_refit=must_refit)
        return replace(found, withheld=withheld)
    except InputError as error:
        raise IncomparableError(f"One model cannot be applied to the other's rows. {error}") from error


def _redefined_columns(pair: VersionPair) -> set[str]:
    """Return the columns whose name stands for something else in each table, as after an edit of `query`.

    Where the tables share no rows, an edit is taken to have changed a column only if its values have shifted.
    """
    if not pair.redefined or pair.shared_rows is not None:
        return pair.redefined
    old = pair.before
    new = pair.after
    shifts = compare(old.sample.frame, new.sample.frame, sorted(pair.redefined), new.model.encoding, least=0)
    return {shift.column for shift in shifts}


def _withheld_features(old: Evidence, new: Evidence) -> tuple[str, ...]:
    """Return the champion's features that the candidate does without because they are protected.

    With them the champion would beat any model that obeys `protected`, and so could never be replaced.
    """
    features = old.model.features.columns
    protected = {name for name, role in new.data.roles.items() if role.is_protected}
    protected.update(old.features_from(new.experiment.protected))
    withheld = tuple(name for name in features if name in protected - {*new.model.features.columns})
    if withheld and len(withheld) == len(features):
        raise IncomparableError(f"It learned only from {listing(withheld)}, which `protected` rules out.")
    return withheld


def _require_the_same_target(old: Model, new: Model) -> None:
    """Raise IncomparableError unless both models predict the same target in the same sense."""
    if not (old.task.has_target and new.task.has_target):
        raise IncomparableError("Without a target, neither model's accuracy can be measured.")
    if old.features.target != new.features.target:
        raise IncomparableError(
            f"It predicts {old.features.target}, and this model predicts {new.features.target}."
        )
    labels = [model.experiment.label for model in (old, new)]
    if len({(label.table, label.value, label.within) for label in labels if label}) > 1:
        raise IncomparableError(
            "It predicts something else: its label has another `table`, `value` or `within`."
        )
    if old.task is not new.task:
        raise IncomparableError(f"Its task is {old.task.name}, and this model's is {new.task.name}.")
    if old.task.has_classes and len({*old.features.classes} & {*new.features.classes}) < 2:
        raise IncomparableError(f"It knows other classes: {listing(old.features.classes)}.")
    if (old.family.quantile or 0.5) != (new.family.quantile or 0.5):
        raise IncomparableError("The two predict different quantiles of the target.")


def _missing_inputs(model: Model, evidence: Evidence) -> list[str]:
    """Return the model's inputs that the Evidence's table lacks, or holds as another kind."""

    def form(kind: str) -> str:
        return "category" if kind == "text" else kind

    forms = {column.name: form(column.kind) for column in evidence.data.profile.columns}
    return [column.name for column in model.inputs if forms.get(column.name) != form(column.kind)]


def _on_the_new_table(
    champion: Champion, new: Evidence, table: Table, withheld: Sequence[str], *, must_refit: bool
) -> HeadToHead:
    """Return the comparison on the candidate's sample.

    The stored champion is scored on rows that it never saw, if there are enough. Otherwise, or with
    `must_refit`, it is refitted in the candidate's folds, without the `withheld` features.
    """
    old = champion.evidence.model
    sample = new.sample
    scored = sample.scored
    is_new_row = np.zeros_like(scored) if must_refit else scored & _unseen_rows(champion, new)
    # With the same settings and features, a refit of the champion would only repeat the candidate.
    anew = reselected_features(champion.evidence, new)
    metric = new.experiment.metric
    is_same_recipe = _recipe_keys(champion.evidence, metric, anew) == _recipe_keys(new, metric, anew)
    enough = (
        FEWEST_NEW_ROWS if is_same_recipe else max(FEWEST_NEW_ROWS, min(scored.sum() / 2, PLENTY_OF_NEW_ROWS))
    )
    ours = _out_of_fold_predictions(new)
    if is_new_row.sum() >= enough:
        # A user's Pipeline may refuse a level that it never saw. Refitted, it can still be compared.
        with suppress(EstimatorError):
            rival = _comparable_predictions(new, old, old.output(sample.frame), champion.evidence.fit.counts)
            return _compare_predictions("new rows", new, new.model, ours, rival, is_new_row)
    if is_same_recipe:
        return _compare_predictions("refit", new, new.model, ours, ours, scored)
    selectable = [*champion.evidence.selectable, *(name for name in new.selectable if name in anew)]
    folds = refit(table, recipe(old, new.experiment, withheld), sample.frame.index.to_numpy(), selectable)
    counts = np.sum([np.asarray(fold.counts) for fold in folds], axis=0) if old.task.has_classes else None
    rival = _comparable_predictions(new, folds[0].model, held_out(folds, len(scored)), counts)
    return _compare_predictions("refit", new, new.model, ours, rival, scored)


def _on_the_old_table(
    champion: Champion, new: Evidence, lacking: Sequence[str], withheld: Sequence[str]
) -> HeadToHead:
    """Return the comparison on the champion's sample, with the candidate refitted in the champion's folds."""
    old = champion.evidence
    if champion.table is None or _missing_inputs(new.model, old):
        raise IncomparableError(
            f"It needs {listing(lacking)}, which this table lacks or holds as another kind of value."
        )
    positions = old.sample.frame.index.to_numpy()
    output = _champion_output(champion, withheld)
    theirs = _comparable_predictions(
        old, old.model, output, old.fit.counts, None if withheld else old.cutoffs
    )
    folds = refit(champion.table, recipe(new.model, old.experiment), positions, new.selectable)
    ours = _comparable_predictions(old, folds[0].model, held_out(folds, len(theirs.values)), old.fit.counts)
    return _compare_predictions("old table", old, new.model, ours, theirs, old.sample.scored)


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
    theirs = _comparable_predictions(new, old.model, output, old.fit.counts, cutoffs)
    found = _compare_predictions("own tables", new, new.model, _out_of_fold_predictions(new), theirs, rows)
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


def comparable_output(
    basis: Evidence, model: Model, output: np.ndarray, counts: np.ndarray | None
) -> np.ndarray:
    """Return a model's output in a form that compares with that of the model of `basis`.

    A regression gives predictions in the target's units, with shape (n_rows,). A classifier gives
    probabilities of that model's classes under its class weights, with shape (n_rows, n_classes).
    `counts` is a confusion matrix, whose row sums give the sizes of the classes.
    """
    if not model.task.has_classes:
        return model.family.mean(output)
    classes = basis.model.features.classes
    weighted = model.family.balanced
    basis_is_weighted = basis.model.family.balanced
    if weighted != basis_is_weighted:
        sizes = np.maximum(np.asarray(counts).sum(axis=1), 1)
        output = output * sizes if weighted else output / sizes
        output = output / output.sum(axis=1, keepdims=True)
    places = pd.Index(model.features.classes).get_indexer(list(classes))
    return np.where(places >= 0, output[:, places], 0.0)


def _out_of_fold_predictions(evidence: Evidence) -> Predicted:
    """Return the out-of-fold predictions for the Evidence's own sample."""
    return Predicted(evidence.model.family.mean(evidence.sample.output), evidence.cutoffs)


def _comparable_predictions(
    basis: Evidence,
    model: Model,
    output: np.ndarray,
    counts: np.ndarray | None,
    cutoffs: np.ndarray | None = None,
) -> Predicted:
    """Return the model's output and each row's cutoff, both converted by `comparable_output`.

    Without `cutoffs`, every row has the model's own.
    """
    if cutoffs is None:
        cutoffs = np.full(len(output), model.cutoff)
    if len(model.features.classes) == 2:
        cutoffs = comparable_output(basis, model, np.column_stack([1 - cutoffs, cutoffs]), counts)[:, 1]
    return Predicted(comparable_output(basis, model, output, counts), cutoffs)


def _compare_predictions(
    method: str, basis: Evidence, candidate: Model, ours: Predicted, theirs: Predicted, rows: np.ndarray
) -> HeadToHead:
    """Return the paired comparison of two models' predictions, on the rows of `basis`'s sample in `rows`.

    `rows` is a boolean mask. `ours` is the candidate's predictions and `theirs` the champion's. The
    `candidate`'s experiment may name the metric.
    """
    sample = basis.sample
    model = basis.model
    rows = rows & ~np.isnan(np.column_stack([ours.values, theirs.values])).any(axis=1)
    if rows.sum() < 2:
        raise IncomparableError("There are no rows that both models score.")
    targets = sample.outcomes[rows].targets
    sides = [Predicted(side.values[rows], side.cutoffs[rows]) for side in (ours, theirs)]
    # Errors may be correlated within a fold, which shares a model, and within an entity or a group.
    clusters = [None, sample.fold[rows]]
    if basis.entities is not None:
        clusters.append(basis.entities[rows])
    group = basis.experiment.group
    if group:
        clusters.append(pd.factorize(sample.frame[group][rows], use_na_sentinel=False)[0])
    with np.errstate(invalid="ignore", over="ignore"):
        metric = candidate.experiment.metric
        measured = None
        if metric and (model.family == candidate.family or metric not in OF_FAMILIES):
            measured = _compare_in_metric(
                metric, replace(model, experiment=candidate.experiment), targets, sides, clusters
            )
        if metric is None or measured is None:
            metric = loss_name(model)
            losses = [row_losses(model, targets.y, side.values, targets.weight) for side in sides]
            noise = max(std_error(losses[0] - losses[1], each) for each in clusters)
            if method == "new rows":
                noise = np.hypot(noise, min(_noise_of_the_fit(basis), MOST_NOISE_OF_A_FIT * losses[1].mean()))
            measured = float(losses[0].mean()), float(losses[1].mean()), noise
    our_score, their_score, noise = measured
    # The rows' noise leaves out that of the folds' own fits, which grows as each learns from fewer rows.
    noise *= np.sqrt(max(USUAL_SHARE_TRAINED_ON / (1 - 1 / basis.experiment.folds), 1))
    handicap = 0.0
    if method == "new rows":
        # Half the gap between training and held-out loss is the cost of estimation, which falls as 1 / n.
        gap = oriented(metric, basis.metrics.train[metric] - basis.metrics.cv[metric])
        trained_on = np.array([fold.n_train for fold in basis.folds])[sample.fold[rows] - 1].mean()
        handicap = max(gap, 0) / 2 * (1 - trained_on / basis.data.rows_used)
    return HeadToHead(method, int(rows.sum()), metric, our_score, their_score, float(noise), float(handicap))  # type: ignore[arg-type]


def _noise_of_the_fit(evidence: Evidence) -> float:
    """Return the standard error of the loss that the model owes to being estimated from these rows.

    That loss is half the gap between held-out and training loss. It is uncertain where a few rows of a long
    tail make up most of it, since another sample of the same process may lack such rows.
    """
    model = evidence.model
    sample = evidence.sample
    outcomes = sample.outcomes[sample.scored]
    held_out_losses, training_losses = (
        row_losses(model, outcomes.y, model.family.mean(output), outcomes.prior_weights)
        for output in (sample.output[sample.scored], outcomes.fitted)
    )
    return std_error(held_out_losses - training_losses) / 2


def _compare_in_metric(
    metric: str,
    model: Model,
    targets: Targets,
    sides: Sequence[Predicted],
    clusters: Sequence[np.ndarray | None],
) -> tuple[float, float, float] | None:
    """Return both scores and the jackknife standard error of their difference, or None if undefined.

    The error is the largest under any of the groupings in `clusters`.
    """
    outputs = [
        floored_log(side.values, targets.y) if model.family.log_link else side.values for side in sides
    ]

    def scores(which: np.ndarray) -> list[float]:
        return [
            metrics_of(model, targets.take(which), output[which], side.cutoffs[which])[metric]
            for output, side in zip(outputs, sides, strict=True)
        ]

    count = len(targets.y)
    ours, theirs = scores(np.arange(count))
    noise = np.max([jackknife(lambda which: np.diff(scores(which))[0], count, each) for each in clusters])
    return (ours, theirs, float(noise)) if np.isfinite([ours, theirs, noise]).all() else None


def _unseen_rows(champion: Champion, new: Evidence) -> np.ndarray:
    """Return a mask of the sampled rows on which the champion has no advantage over the candidate's folds."""
    old = champion.evidence
    frame = new.sample.frame
    experiment = new.experiment
    if champion.table is None and old.is_sampled:
        return np.zeros(len(frame), dtype=bool)
    before = old.data.profile.by_name
    shared = {c.name for c in new.data.profile.columns if c.name in before and before[c.name].kind == c.kind}

    def batches(names: Sequence[str]) -> Iterable[pd.DataFrame]:
        return champion.table.batches(names) if champion.table else [old.sample.frame[list(names)]]

    # A customer whose tenure has grown by a week is not new. A row counter starts again in each export.
    ids = [column.name for column in new.model.ids if column.name in shared and not column.counter]
    keys = [list(old.model.features.columns), ids, [experiment.group] if experiment.group in shared else []]
    if entity_columns(experiment) and experiment.time in shared:
        # Known entities come back at later times, as they do in use. Only a group has to be new.
        keys = keys[-1:]
    unseen = np.ones(len(frame), dtype=bool)
    for names in filter(None, keys):
        ours = pd.Series(row_hashes(frame[names]))
        for batch in batches(names):
            unseen &= ~ours.isin(row_hashes(batch)).to_numpy()
    time = experiment.time
    if time:
        if time in shared:
            ends = (real_times(batch[time]) for batch in batches([time]))
            latest = max((end.astype(frame[time].dtype).max() for end in ends if len(end)), default=None)
            unseen &= latest is None or (frame[time] > latest).to_numpy()
            gap = gap_of(experiment)
            if gap and latest is not None:  # The champion's last labels tell of the span after its last rows.
                unseen &= (frame[time] >= latest + gap.offset).to_numpy()
        # Leave out a fold that starts within the champion's table or trains on few rows: it knows less.
        for fold in new.folds:
            if not unseen[fold.places].all() or 2 * fold.n_train < new.data.rows_used - fold.n_test:
                unseen[fold.places] = False
    return unseen
