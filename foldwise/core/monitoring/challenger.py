"""Sets a candidate against the champion, on rows that neither was trained on."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from foldwise.core.data.features import as_numbers
from foldwise.core.errors import InputError
from foldwise.core.evidence.champion_comparison import Duel
from foldwise.core.evidence.evidence import NEVER_HELD_OUT, Evidence
from foldwise.core.evidence.losses import loss_name, row_losses, std_error
from foldwise.core.models.model import Model
from foldwise.core.monitoring.champion import Champion
from foldwise.core.monitoring.drift import read_better
from foldwise.core.table import Table
from foldwise.core.training.refitting import held_out, recipe, refit
from foldwise.core.wording import listing

FEWEST_NEW_ROWS = 30
# With fewer than this many new rows, and under half of all, refitting gives the sharper comparison.
PLENTY_OF_NEW_ROWS = 1_000


class IncomparableError(Exception):
    """Says why the two models cannot be compared."""


def duel(champion: Champion, new: Evidence, table: Table) -> Duel:
    old = champion.evidence
    _require_the_same_question(old.model, new.model)
    counters = {column.name for column in new.profile.columns if column.counter}
    if dropped := sorted(counters & read_better(old, new).keys() - {*new.model.features.columns}):
        raise IncomparableError(f"It learned from {listing(dropped)}, which only numbers the rows.")
    try:
        if lacking := _lacking(old.model, new):
            return _on_the_old_table(champion, new, lacking)
        return _on_the_new_table(champion, new, table)
    except InputError as error:
        raise IncomparableError(f"One model cannot be applied to the other's rows. {error}") from error


def _require_the_same_question(old: Model, new: Model) -> None:
    if not (old.task.has_target and new.task.has_target):
        raise IncomparableError("Without a target there is no right answer to hold the two models to.")
    if old.features.target != new.features.target:
        raise IncomparableError(f"It predicts {old.features.target}, and this model {new.features.target}.")
    if old.task is not new.task:
        raise IncomparableError(f"Its task is {old.task.name}, and this model's is {new.task.name}.")
    if old.task.has_classes and len({*old.features.classes} & {*new.features.classes}) < 2:
        raise IncomparableError(f"It knows other classes: {listing(old.features.classes)}.")
    if (old.family.quantile or 0.5) != (new.family.quantile or 0.5):
        raise IncomparableError("The two predict different quantiles of the target.")


def _lacking(model: Model, evidence: Evidence) -> list[str]:
    """The model's features that the Evidence's table does not hold in a form that it can read."""

    def form(kind: str) -> str:
        return "category" if kind == "text" else kind

    forms = {column.name: form(column.kind) for column in evidence.profile.columns}
    return [column.name for column in model.inputs if forms.get(column.name) != form(column.kind)]


def _on_the_new_table(champion: Champion, new: Evidence, table: Table) -> Duel:
    old, sample = champion.evidence.model, new.sample
    scored = sample.fold != NEVER_HELD_OUT
    fresh = scored & _unseen(champion, new)
    theirs = recipe(old, new.experiment)
    # The same experiment, tuned afresh, has nothing to lose against itself.
    alike = _recipe_keys(old) == _recipe_keys(new.model)
    enough = FEWEST_NEW_ROWS if alike else max(FEWEST_NEW_ROWS, min(scored.sum() / 2, PLENTY_OF_NEW_ROWS))
    ours = new.model.features.in_units(np.asarray(sample.held_out))
    if fresh.sum() >= enough:
        rival = as_said_by(new, old, old.output(sample.frame), champion.evidence.counts)
        return _paired("new rows", new, ours, rival, fresh)
    if alike:
        return _paired("refit", new, ours, ours, scored)
    folds = refit(table, theirs, sample.frame.index.to_numpy())
    counts = np.sum([np.asarray(fold.counts) for fold in folds], axis=0) if old.task.has_classes else None
    return _paired(
        "refit", new, ours, as_said_by(new, folds[0].model, held_out(folds, len(ours)), counts), scored
    )


def _on_the_old_table(champion: Champion, new: Evidence, lacking: Sequence[str]) -> Duel:
    old = champion.evidence
    if champion.table is None or _lacking(new.model, old):
        raise IncomparableError(f"It needs {listing(lacking)}, which this table does not hold as it did.")
    theirs = old.model.features.in_units(np.asarray(old.sample.held_out))
    folds = refit(champion.table, recipe(new.model, old.experiment), old.sample.frame.index.to_numpy())
    ours = as_said_by(old, folds[0].model, held_out(folds, len(theirs)), old.counts)
    return _paired("old table", old, ours, theirs, old.sample.fold != NEVER_HELD_OUT)


def _recipe_keys(model: Model) -> tuple[object, ...]:
    experiment = model.experiment
    settings = experiment.model, experiment.params, experiment.missing, experiment.weight, experiment.exposure
    return *settings, {*model.features.columns}


def as_said_by(judge: Evidence, model: Model, output: np.ndarray, counts: np.ndarray | None) -> np.ndarray:
    """A model's output in the target's units, or over the judge's classes and with its class weights."""
    if not model.task.has_classes:
        return model.features.in_units(output)
    classes = judge.model.features.classes
    weighted, judged_weighted = model.family.balanced, judge.model.family.balanced
    if weighted != judged_weighted:
        sizes = np.maximum(np.asarray(counts).sum(axis=1), 1)
        output = output * sizes if weighted else output / sizes
        output = output / output.sum(axis=1, keepdims=True)
    places = pd.Index(model.features.classes).get_indexer(list(classes))
    return np.where(places >= 0, output[:, places], 0.0)


def _paired(method: str, judge: Evidence, ours: np.ndarray, theirs: np.ndarray, rows: np.ndarray) -> Duel:
    sample, model = judge.sample, judge.model
    rows = rows & ~np.isnan(np.column_stack([ours, theirs])).any(axis=1)
    if rows.sum() < 2:
        raise IncomparableError("There are no rows that both models score.")
    y, weight, _ = sample.outcomes[rows].targets
    candidate, champion = (row_losses(model, y, each[rows], weight) for each in (ours, theirs))
    # Rows of a fold share a model, and rows of a group a cause, so either may err together.
    clusters = [None, sample.fold[rows]]
    if group := judge.experiment.group:
        clusters.append(pd.factorize(sample.frame[group][rows], use_na_sentinel=False)[0])
    metric, handicap = loss_name(model), 0.0
    if method == "new rows":
        # Half the gap between training and held-out loss is the cost of estimation, which falls as 1 / n.
        gap = judge.metrics.cv[metric] - judge.metrics.train[metric]
        trained_on = np.array([fold.n_train for fold in judge.folds])[sample.fold[rows] - 1].mean()
        handicap = max(gap, 0) / 2 * (1 - trained_on / judge.rows_used)
    with np.errstate(invalid="ignore", over="ignore"):
        noise = max(std_error(candidate - champion, each) for each in clusters)
    return Duel(
        method,  # type: ignore[arg-type]
        int(rows.sum()),
        metric,
        float(candidate.mean()),
        float(champion.mean()),
        noise,
        float(handicap),
    )


def _unseen(champion: Champion, new: Evidence) -> np.ndarray:
    """Flags the sampled rows on which the champion has no advantage over the candidate's folds."""
    old, frame, experiment = champion.evidence, new.sample.frame, new.experiment
    if champion.table is None and old.is_sampled:
        return np.zeros(len(frame), dtype=bool)
    before = {column.name: column for column in old.profile.columns}
    shared = {c.name for c in new.profile.columns if c.name in before and before[c.name].kind == c.kind}

    def batches(names: Sequence[str]) -> Iterable[pd.DataFrame]:
        return champion.table.batches(names) if champion.table else [old.sample.frame[list(names)]]

    # A customer whose tenure has grown by a week is not new. A row counter starts again in each export.
    ids = [column.name for column in new.model.ids if column.name in shared and not column.counter]
    keys = [list(old.model.features.columns), ids, [experiment.group] if experiment.group in shared else []]
    unseen = np.ones(len(frame), dtype=bool)
    for names in filter(None, keys):
        ours = pd.Series(_hashes(frame[names]))
        for batch in batches(names):
            unseen &= ~ours.isin(_hashes(batch)).to_numpy()
    if time := experiment.time:
        if time in shared:
            ends = (batch[time].dropna() for batch in batches([time]))
            latest = max((end.astype(frame[time].dtype).max() for end in ends if len(end)), default=None)
            unseen &= latest is None or (frame[time] > latest).to_numpy()
        # A fold that starts before the champion's table ends, or has little past, knows less than it does.
        for fold in new.folds:
            if not unseen[fold.places].all() or 2 * fold.n_train < new.rows_used - fold.n_test:
                unseen[fold.places] = False
    return unseen


def _hashes(frame: pd.DataFrame) -> np.ndarray:
    dates = {name: as_numbers(frame[name]) for name, dtype in frame.dtypes.items() if dtype.kind == "M"}
    return pd.util.hash_pandas_object(frame.assign(**dates), index=False).to_numpy()
