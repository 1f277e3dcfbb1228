"""Training one model, and scoring it on a fold that it never saw."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foldwise.core.data.features import Rows
from foldwise.core.data.folds import CellSet
from foldwise.core.errors import InputError
from foldwise.core.models.model import Model
from foldwise.core.models.spec import Fit, Settings
from foldwise.core.preprocessing.design import Design
from foldwise.core.serialization import Array
from foldwise.core.table import Profile
from foldwise.core.tasks.classification import labels
from foldwise.core.training.event_features import choose_event_features
from foldwise.core.training.framing import Sink
from foldwise.core.training.sandwich_errors import with_sandwich_errors
from foldwise.core.training.selection import select
from foldwise.core.training.skill import HeldOutLoss
from foldwise.core.training.study import Study, on_fitting_threads
from foldwise.core.training.tuning import Tuning, choose_cutoff, tune


@dataclass(frozen=True)
class Trained:
    """A fitted model, with the design, settings and tuning results that produced it."""

    model: Model
    design: Design
    settings: Settings
    fit: Fit
    tuning: Tuning | None
    study: Study  # With only the features that were kept.


@dataclass(frozen=True)
class FoldResult:
    """The model that was trained without fold k, and its scores on that fold's held-out rows."""

    k: int
    n_train: int
    n_test: int
    model: Model
    problem: str | None
    culprits: tuple[str, ...]
    metrics: dict[str, float]
    counts: Array | None  # The confusion matrix, or the size of each cluster.
    baseline: dict[str, float]
    baseline_output: Array | None
    # The held-out rows that are in the Plan's sample: their places in it, and the model's output.
    places: Array
    output: Array
    # The mean held-out loss of the model and of the training rows' best constant, in the model's own loss.
    loss: float | None = None
    baseline_loss: float | None = None


@on_fitting_threads
def train(study: Study, cells: CellSet, *, final: bool = False) -> Trained:
    """Return a model that is tuned and fitted on the rows of these cells alone.

    `final` marks the model that will be stored, which also gets standard errors where it has them, and the
    training losses of its tuning curve.
    """
    plan = study.plan
    spec = study.spec
    if plan.selectable:
        return train(study.keeping(choose_event_features(study, cells)), cells, final=final)
    if study.candidates:
        selection = select(study, cells)
        trained = train(study.candidates[selection.chosen], cells, final=final)
        model = replace(trained.model, experiment=plan.experiment, selection=selection)
        return replace(trained, model=model, study=study)
    settings, tuning = tune(study, cells, with_training_curve=final)
    cutoff = (
        choose_cutoff(study, cells, settings) if plan.experiment.cutoff == "auto" else plan.experiment.cutoff
    )
    design = study.design(cells, settings.basis)
    if final and not (design.p or plan.features.words):
        raise InputError(
            "No level has enough rows for a term of its own. Lower `min_level_rows`, or add features."
        )
    fit = study.fit(design, [settings])[0]
    if fit.cutoff is not None and plan.experiment.cutoff == 0.5:
        cutoff = fit.cutoff
    if final and spec.finish:
        fit = with_sandwich_errors(study, design, spec.finish(design, settings, fit))
    columns = study.table.profile.columns
    to_score = set(plan.features.to_score)
    inputs = tuple(column for column in columns if column.name in to_score)
    ids = tuple(column for column in columns if plan.roles[column.name].name == "id")
    model = Model(plan.experiment, settings.model_dump(), inputs, ids, design.encoding, fit.predictor, cutoff)
    return Trained(model, design, settings, fit, tuning, study)


@on_fitting_threads
def fit_fold(study: Study, k: int, sink: Sink | None = None) -> FoldResult:
    """Train without fold k, counted from 1, and score on it. `sink` gets its predictions in batches."""
    score_fold = study.framing.score_fold
    if score_fold is None:
        return _fit_fold(study, k, sink)
    result = _fit_fold(study, k, None)
    metrics, baseline = score_fold(study.table, k, result.model, sink)
    return replace(result, metrics=metrics, baseline=baseline)


def _fit_fold(study: Study, k: int, sink: Sink | None) -> FoldResult:
    """Train without fold k, and return the scores of the model and the baseline on the fitted target."""
    fold = study.plan.folds.fold(k)
    sample = study.plan.sample
    trained = train(study, fold.train)
    model = trained.model
    test = trained.design.held_out(fold.test)
    task = model.task
    context = model.context
    baseline_output = trained.design.baseline() if task.has_target else None
    losses = HeldOutLoss(model.family, trained.design.best_constant()) if task.has_target else None
    trained.design.release()
    ids = _ids(study, model, fold.test) if sink else None

    tallies = []
    baseline_tallies = []
    places = []
    outputs = []
    for rows, X in model.predictor.batches(test):
        output = rows.shifted(model.predictor.output(X))
        tallies.append(task.tally(context, X, rows, output))
        if baseline_output is not None:
            baseline_tallies.append(
                task.tally(context, X, rows, rows.shifted(np.broadcast_to(baseline_output, output.shape)))
            )
        if losses:
            losses.add(rows, output)
        if study.plan.folds.cases is not None:  # Every fold scores some of a row's cases, and one reports it.
            is_reported = np.isin(study.plan.folds.cells[rows.index], fold.test)
            rows = rows[is_reported]
            output = output[is_reported]
        found, place = in_sample(sample, rows.index)
        places.append(place)
        outputs.append(output[found])
        if sink and len(rows):
            sink(fold_predictions(model, k, rows, output, ids, study.table.profile))
    loss, baseline_loss = losses.means() if losses else (None, None)
    return FoldResult(
        k=k,
        n_train=trained.design.n_cases,
        n_test=test.n_cases,
        model=model,
        problem=trained.fit.problem,
        culprits=trained.fit.culprits,
        metrics=task.metrics(context, tallies),
        counts=task.counts(context, tallies),
        # The baseline calls the commonest class, whatever the model's own cutoff.
        baseline=task.metrics(replace(context, cutoff=0.5), baseline_tallies) if baseline_tallies else {},
        baseline_output=baseline_output,
        places=np.concatenate(places),
        output=np.concatenate(outputs),
        loss=loss,
        baseline_loss=baseline_loss,
    )


def in_sample(sample: np.ndarray, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets in `index` of the rows that are in the sample, and their offsets in `sample`.

    Both arguments are ascending positions in the table.
    """
    if not len(index):
        return index, index
    low, high = np.searchsorted(sample, [index[0], index[-1] + 1])
    places = np.full(index[-1] + 1 - index[0], -1)
    places[sample[low:high] - index[0]] = np.arange(low, high)
    places = places[index - index[0]]
    found = np.flatnonzero(places >= 0)
    return found, places[found]


def _ids(study: Study, model: Model, cells: CellSet) -> pd.DataFrame | None:
    """Return the id columns of the rows of these cells, or None if the model has none."""
    names = [column.name for column in model.ids]
    return (
        study.row_source.frame(names, np.flatnonzero(np.isin(study.plan.folds.cells, cells)))
        if names
        else None
    )


def fold_predictions(
    model: Model, k: int, rows: Rows, output: np.ndarray, ids: pd.DataFrame | None, profile: Profile
) -> pd.DataFrame:
    """Return a batch of fold k's predictions, beside each row's ids, row number and actual target."""
    columns = {"row": profile.row_numbers(rows.index), "fold": np.full(len(rows), k)}
    if model.task.has_target:
        columns["actual"] = labels(model.features.classes)[rows.y] if model.task.has_classes else rows.y
    frame = pd.DataFrame(columns | model.task.predictions(model.context, output))
    if ids is None:
        return frame
    # An id may itself be called `row` or `fold`.
    keys = ids.loc[rows.index].rename(columns={name: f"id_{name}" for name in frame})
    return pd.concat([keys.reset_index(drop=True), frame], axis=1)
