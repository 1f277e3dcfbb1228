"""A change to the experiment that may clear a finding, and the kinds that several checks propose."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.core.checks.searches.column_kinds import unread_columns
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.models.catalogue import find_model
from foldwise.core.models.estimators.anatomy import last_step
from foldwise.core.serialization import without_none
from foldwise.core.tasks import REGRESSION
from foldwise.core.training.model_choice import is_label
from foldwise.core.training.refitting import params_without
from foldwise.core.wording import counted, listing, quoted

# These say what is modelled, and so stay when another model takes over.
PORTABLE_SETTINGS = ("transform", "target_transform", "degree", "fit_intercept", "class_weight")
SHALLOW_DEPTH = 3
LARGEST_USUAL_COUNT = 20  # Larger whole numbers are mostly amounts.


@dataclass(frozen=True)
class Remedy:
    """A proposed change to the experiment, with the words that describe it."""

    words: str  # What it does, fit to start a sentence: "leaving out a and b".
    change: dict[str, Any]  # Experiment keys, each of which replaces the old one whole.
    # What a new `query` does to the table. The core runs no SQL, so a trial does this to the sample.
    edit: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    metric: str | None = None  # The one that it is meant to move, if not the judged one.


def setting(evidence: Evidence, words: str, **params: Any) -> Remedy:
    """Return a remedy that keeps the model and changes these settings. None restores a default."""
    model = evidence.model
    if (
        model.selection
        and params.keys() - find_model(str(model.experiment.model)).settings.model_fields.keys()
    ):
        # The setting is that of the model which `auto` picked, so that model has to be named.
        own = model.settings.model_dump(exclude_defaults=True) | params
        return Remedy(
            f"{words} in {model.spec.name}", {"model": model.spec.name, "params": without_none(own)}
        )
    return Remedy(words, {"params": without_none(evidence.experiment.params | params)})


def other_model(evidence: Evidence, words: str, model: str, **params: Any) -> Remedy:
    """Return a remedy that switches to `model` with `params`, and keeps the portable settings it knows."""
    known = find_model(model).settings.model_fields
    # An estimator's `degree` or `transform` is not ours.
    portable = () if evidence.model.own_estimator else PORTABLE_SETTINGS
    kept = {key: value for key, value in evidence.experiment.params.items() if key in portable}
    return Remedy(words, {"model": model, "params": {k: v for k, v in kept.items() if k in known} | params})


def leaving_out(evidence: Evidence, columns: Sequence[str]) -> Iterator[Remedy]:
    """Yield a remedy that drops these features, unless there are none or no feature would be left."""
    experiment = evidence.experiment
    features = evidence.model.features
    if not columns or set(columns) >= {*features.columns, *evidence.selectable}:
        return
    change: dict[str, Any] = (
        {"features": [name for name in experiment.features if name not in columns]}
        if experiment.features
        else {"exclude": [*experiment.exclude, *columns]}
    )
    # A setting that names a column, such as its transform, goes with it.
    by_column = {key: value for key, value in experiment.params.items() if isinstance(value, dict)}
    kept = params_without(by_column, columns)
    if kept != by_column:
        change |= setting(evidence, "", **{key: value or None for key, value in kept.items()}).change
    yield Remedy(f"leaving out {listing(columns)}", change)


def dropping_blanks() -> Remedy:
    """Return a remedy that drops each row in which a feature is blank."""
    return Remedy("leaving out the rows with blanks", {"missing": "drop"})


def log_target_remedies(evidence: Evidence) -> Iterator[Remedy]:
    """Yield a remedy that models the target's logarithm, if the model can and the target is positive."""
    model = evidence.model
    if model.params.get("target_transform", "never") is None and evidence.sample.outcomes.y.min() > 0:
        yield setting(evidence, f"modelling the logarithm of {model.features.target}", target_transform="log")


def log_link_remedies(evidence: Evidence) -> Iterator[Remedy]:
    """Yield a remedy that uses the log-link family which suits a count or a cost.

    Such a family predicts the mean, and so keeps totals. A fit of the target's logarithm does not.
    """
    model = evidence.model
    y = evidence.sample.outcomes.y
    if model.task is not REGRESSION or model.family.metric or y.min() < 0:
        return
    is_count = (y == y.round()).all() and np.median(y) <= LARGEST_USUAL_COUNT
    family = "poisson" if is_count else "gamma" if y.min() > 0 else "tweedie"
    if "family" in model.params or model.selection:
        yield setting(evidence, f"using the {family} family", family=family)
    else:
        yield other_model(evidence, f"switching to {family} regression", family)


def additive_model_remedies(evidence: Evidence) -> Iterator[Remedy]:
    """Yield a remedy that replaces a linear model, unless robust, by the additive model of its family."""
    model = evidence.model
    if not evidence.fit.coefficients or model.spec.robust:
        return
    yield other_model(
        evidence,
        "switching to the model `additive`, which fits a curve for each column,",
        "additive",
        **_same_family(evidence),
    )


def auto_model_remedies(evidence: Evidence) -> Iterator[Remedy]:
    """Yield a remedy that switches to `auto`, if the model makes little of dates, text, codes or places.

    A robust model is not replaced, since `auto` predicts a mean.
    """
    unread = [] if evidence.model.spec.robust else unread_columns(evidence)
    if unread:
        words = f"switching to the model `auto`, which makes full use of {listing(unread)},"
        yield other_model(evidence, words, "auto", **_same_family(evidence))


def _same_family(evidence: Evidence) -> dict[str, Any]:
    """Return the settings under which `additive` or `auto` has the model's family."""
    model = evidence.model
    # Left to itself, it would take grades for amounts and a target of 0 and 1 for classes.
    target = evidence.data.profile.by_name[str(model.features.target)]
    is_implied = model.task.has_classes == is_label(target) and not model.family.takes_exposure
    family = {} if is_implied else {"family": model.family.name}
    power = {"power": model.params["power"]} if "power" in evidence.experiment.params else {}
    return family | power


def regularization_remedies(evidence: Evidence) -> Iterator[Remedy]:
    """Yield remedies that make the model simpler, the mildest first."""
    if evidence.model.own_estimator:
        yield from _simplifying_an_estimator(evidence)
        return
    params = evidence.model.params
    # A solver that cannot follow a path would start afresh for every penalty, in every inner fold.
    key = "max_depth" if evidence.task.has_classes and "max_depth" in params else evidence.model.spec.path
    what = "depth" if key == "max_depth" else "penalty"
    tunings = {
        f"tuning the {what}": {},
        f"tuning the {what} by the one-standard-error rule": {"one_se": True},
    }
    for words, rule in tunings.items():
        if key:
            yield setting(evidence, words, **{key: "auto"}, **rule)
        elif evidence.fit.coefficients and not evidence.model.spec.robust:
            yield other_model(evidence, f"switching to ridge and {words}", "ridge", alpha="auto", **rule)
    if params.get("degree", 1) > 1:
        yield setting(evidence, "tuning the polynomial degree", degree="auto")


def _simplifying_an_estimator(evidence: Evidence) -> Iterator[Remedy]:
    """Yield a remedy that limits the depth of a user's trees to one fixed value.

    Tuning the depth would fit an estimator of unknown cost some hundreds of times.
    """
    key, depth = argument_of(evidence, "max_depth")
    if key and not (isinstance(depth, int) and 0 < depth <= SHALLOW_DEPTH):
        yield setting(evidence, f"limiting the depth to {SHALLOW_DEPTH}", **{key: SHALLOW_DEPTH})


def argument_of(evidence: Evidence, name: str) -> tuple[str | None, Any]:
    """Return the key in `params` and the value of this argument of the estimator's last step, or Nones."""
    assert evidence.model.own_estimator
    prefix, step = last_step(evidence.model.own_estimator.estimator)
    arguments = step.get_params(deep=False)
    return (prefix + name, arguments[name]) if name in arguments else (None, None)


def new_column_remedies(
    evidence: Evidence, words: str, columns: Mapping[str, tuple[str, np.ndarray]]
) -> Iterator[Remedy]:
    """Yield a remedy that adds features through `query`, unless one of their names is taken.

    `columns` maps each name to its SQL and to its values on the sample, with shape (n_sampled,).
    """
    taken = {name.casefold() for name in evidence.data.roles}
    if not columns or taken & {name.casefold() for name in columns}:
        return
    made = [f"{sql} AS {quoted(name)}" for name, (sql, _) in columns.items()]
    change: dict[str, Any] = {"query": query_over(evidence, ", ".join(["*", *made]))}
    listed = evidence.experiment.features
    if listed:
        change["features"] = [*listed, *columns]
    values = {name: np.asarray(column, dtype=np.float64) for name, (_, column) in columns.items()}
    yield Remedy(words, change, lambda frame: pd.concat([frame, pd.DataFrame(values, frame.index)], axis=1))


def lag_remedies(evidence: Evidence, lag: int) -> Iterator[Remedy]:
    """Yield a remedy that adds the target of `lag` periods before as a feature.

    That needs a numeric target, one row for each period, and a sample that holds the whole table.
    """
    time = str(evidence.experiment.time)
    target = str(evidence.experiment.target)
    frame = evidence.sample.frame
    if len(frame) < evidence.data.profile.n_rows or not frame[time].is_unique or evidence.task.has_classes:
        return
    sql = f"lag({quoted(target)}, {lag}) OVER (ORDER BY {quoted(time)})"
    values = frame.sort_values(time)[target].shift(lag).loc[frame.index].to_numpy()
    words = f"adding {target} from {counted(lag, 'period')} earlier as a feature (if it is known by then)"
    for remedy in new_column_remedies(evidence, words, {f"{target}_lag_{lag}": (sql, values)}):
        # The first periods have no earlier value, and the mean is far from where a series starts.
        yield remedy if evidence.data.blanks else replace(remedy, change=remedy.change | {"missing": "drop"})


def query_over(evidence: Evidence, select: str, condition: str = "") -> str:
    """Return SQL that selects from the result of the experiment's own query, or else from the source."""
    inner = (evidence.experiment.query or "").strip().rstrip(";")
    source = f"({inner}{chr(10) if '--' in inner else ''})" if inner else "source"
    return f"SELECT {select} FROM {source} {condition}".strip()
