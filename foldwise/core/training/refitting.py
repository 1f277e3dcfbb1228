"""Out-of-fold predictions of a trained model's recipe, on another table or under other folds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from uuid import uuid4

import numpy as np

from foldwise.core.data.panels import entity_columns, gap_of
from foldwise.core.data.roles import matching_names
from foldwise.core.experiment import Experiment
from foldwise.core.models.model import Model
from foldwise.core.table import Table
from foldwise.core.training.fitting import FoldResult, fit_fold
from foldwise.core.training.study import prepare
from foldwise.core.user_code.estimators import OWN_SETTINGS, cloned, hold_as
from foldwise.core.user_code.naming import edited_modules
from foldwise.core.user_code.objects import is_held


def recipe(model: Model, folds: Experiment, without: Sequence[str] = ()) -> Experiment:
    """Return an experiment that refits the model's features and tuned settings, under the folds of `folds`.

    The features in `without` are left out, and so are the settings that name them.
    """
    # A Pipeline may take its columns by position.
    names = model.features.typed or [column.name for column in model.inputs]
    features = [name for name in names if name in model.features.columns and name != folds.group]
    features = [name for name in features if name not in without]
    classes = model.features.classes
    # Named by itself, a linear model that `auto` picked would take text and numeric codes for other things.
    keeps_picking = model.selection and not model.spec.any_column and _has_text_or_numeric_codes(model)
    tuned = {} if keeps_picking else as_tuned(model)
    if without:
        tuned["params"] = params_without(tuned.get("params", model.experiment.params), without)
    return model.experiment.changed(
        features=features,
        exclude=(),
        id=() if folds.group else entity_columns(folds),
        gap=gap_of(folds) or folds.gap,
        slices=(),
        protected=(),
        reference={
            name: level
            for name, level in model.experiment.reference.items()
            if matching_names(name, features)
        },
        **tuned,
        cutoff=model.cutoff,
        positive=classes[1] if len(classes) == 2 else None,
        **{key: getattr(folds, key) for key in ("folds", "seed", "group", "time")},
    )


def params_without(params: Mapping[str, Any], columns: Sequence[str]) -> dict[str, Any]:
    """Return the params without these columns' entries, in any setting that is a mapping by column."""
    return {
        key: {name: each for name, each in value.items() if not matching_names(name, columns)}
        if isinstance(value, dict)
        else value
        for key, value in params.items()
    }


def as_tuned(model: Model) -> dict[str, Any]:
    """Return the `model` and `params` that fit it again with the settings that it ended with.

    A user's estimator is cloned from the fitted one, whatever has become of the module or the object since.
    """
    own = model.own_estimator
    if own is None:
        return {"model": model.spec.name, "params": model.params}
    ours = {key: value for key, value in model.params.items() if key in OWN_SETTINGS}
    return {"model": hold_as(cloned(own.estimator, own.name), own.name, uuid4().hex), "params": ours}


def with_its_estimator(model: Model) -> Experiment:
    """Return the model's experiment, with its stored estimator if the original is gone or edited."""
    experiment = model.experiment
    own = model.own_estimator
    if own is None or not (is_held(experiment.model) or edited_modules(experiment, [str(experiment.model)])):
        return experiment
    # A clone cannot take the arguments of the function that made it.
    if experiment.params.keys() - own.estimator.get_params().keys() - {*OWN_SETTINGS}:
        return experiment
    return experiment.changed(model=as_tuned(model)["model"])


def _has_text_or_numeric_codes(model: Model) -> bool:
    numeric = {column.name for column in model.inputs if column.kind == "numeric"}
    return bool(model.features.words or numeric.intersection(model.features.levels))


def with_selectable_features(experiment: Experiment, selectable: Sequence[str], table: Table) -> Experiment:
    """Return the experiment with the features `selectable` added to its own, as far as the table has them."""
    if not selectable:
        return experiment
    names = dict.fromkeys([*experiment.features, *selectable])
    columns = table.profile.by_name
    return experiment.changed(features=[name for name in names if name in columns])


def refit(
    table: Table, experiment: Experiment, positions: np.ndarray, selectable: Sequence[str] = ()
) -> list[FoldResult]:
    """Fit each fold, and return its result with the output for the rows at these ascending positions.

    Each fold chooses again among the features `selectable`. A choice made on all rows would flatter it.
    """
    study = prepare(table, with_selectable_features(experiment, selectable, table), is_trial=True)
    selectable = tuple(name for name in selectable if name in study.plan.features.columns)
    study.plan = replace(study.plan, sample=positions, selectable=selectable)
    return [fit_fold(study, k) for k in range(1, study.plan.n_folds + 1)]


def held_out(folds: Sequence[FoldResult], count: int) -> np.ndarray:
    """Return the out-of-fold output for each of `count` positions, with NaN where no fold scored the row."""
    output = np.full((count, *folds[0].output.shape[1:]), np.nan)
    for fold in folds:
        output[fold.places] = fold.output
    return output
