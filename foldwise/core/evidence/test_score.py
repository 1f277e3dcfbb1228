"""The final model's score on the rows that `test` sets apart. Nothing is fitted or chosen by it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from foldwise.core.data.clocks import offset_columns
from foldwise.core.data.features import as_numbers, codes_among
from foldwise.core.data.frequency_tables import repeat_by_count
from foldwise.core.data.panels import entity_columns
from foldwise.core.data.placeholder_dates import real_times
from foldwise.core.errors import InputError
from foldwise.core.evidence.losses import jackknife, metrics_of
from foldwise.core.families.family import Targets, weights_of
from foldwise.core.models.model import Model
from foldwise.core.table import Table, test_rows_of
from foldwise.core.wording import counted, listing

MOST_ROWS_FOR_A_JACKKNIFE = 200_000
FEWEST_ROWS_FOR_A_JACKKNIFE = 20


@dataclass(frozen=True)
class TestScore:
    """The final model's metrics on the test rows."""

    rows: int  # Those that could be scored or, of a frequency table, their cases.
    metrics: dict[str, float] = field(default_factory=dict)
    std_error: float | None = None  # Of the judged metric.
    notes: tuple[str, ...] = ()  # What a reader must know to trust the score.


def score_test_rows(model: Model, table: Table, judged: str) -> TestScore | None:
    """Return the score on the table's test rows, or None if it has none.

    Rows that cannot be scored give a note and never an error, so that they cannot stop a model.
    """
    test = test_rows_of(table)
    if test is None or table.profile.test is None:
        return None
    try:
        if table.profile.test.problem:
            raise InputError(table.profile.test.problem)
        return _score(model, table, test, judged)
    except InputError as error:
        return TestScore(0, notes=(f"The test rows could not be scored: {error}",))


def _score(model: Model, training: Table, test: Table, judged: str) -> TestScore:
    """Return the score on the test rows, read in batches. Raise an InputError if they lack a column."""
    features = model.features
    experiment = model.experiment
    keys = [experiment.group] if experiment.group else list(entity_columns(experiment))
    names = [*features.to_train, *keys, *features.offsets_among(offset_columns(test.profile.columns))]
    lacking = [name for name in (*features.to_train, *keys) if name not in test.profile.by_name]
    if lacking:
        raise InputError(f"They have no column {listing(lacking)}.")
    keeps_outputs = model.task.has_target and test.profile.n_rows <= MOST_ROWS_FOR_A_JACKKNIFE

    n_rows = 0
    dropped = Counter[str]()
    unfamiliar = Counter[tuple[str, str]]()
    tallies = []
    kept_frames = []
    outputs = []
    for batch in test.batches(list(dict.fromkeys(names))):
        usable = _usable(model, batch, training, dropped)
        unfamiliar.update(model.unfamiliar(usable))
        n_rows += round(usable[features.weight].sum()) if features.has_dealt_cases else len(usable)
        for start in range(0, len(usable), model.rows_per_step):
            frame = usable[start : start + model.rows_per_step]
            rows = features.rows(frame, frame.index.to_numpy())
            X = model.predictor.inputs(model.encoding, rows)
            output = rows.shifted(model.predictor.output(X))
            tallies.append(model.task.tally(model.context, X, rows, output))
            if keeps_outputs:
                kept_frames.append((frame[keys], rows.y, rows.weight, rows.offset))
                outputs.append(output)

    notes = [f"Left out {counted(count, 'test row')} with {why}." for why, count in dropped.items() if count]
    if not n_rows:
        return TestScore(0, notes=tuple(notes))
    columns = list(dict.fromkeys(repr(column) for column, _ in unfamiliar))
    if columns:
        notes.append(f"Some test rows hold levels of {listing(columns)} that training never saw.")
    notes += _overlap_notes(model, training, test)
    std_error = None
    if keeps_outputs and n_rows >= FEWEST_ROWS_FOR_A_JACKKNIFE:
        std_error = _std_error(model, judged, kept_frames, np.concatenate(outputs))
    return TestScore(n_rows, model.task.metrics(model.context, tallies), std_error, tuple(notes))


def _usable(model: Model, batch: pd.DataFrame, training: Table, dropped: Counter[str]) -> pd.DataFrame:
    """Return the rows that training would have used, and count the others in `dropped` by their reason."""
    features = model.features
    faults = {}
    if features.target:
        faults["a blank target"] = batch[features.target].isna().to_numpy()
    if features.classes:
        classes = codes_among(batch[features.target], pd.Index(features.classes))
        faults["a class that training never saw"] = classes < 0
    for key, name in (("weight", features.weight), ("exposure", features.exposure)):
        if name:
            faults[f"no {key} above 0"] = ~(as_numbers(batch[name]) > 0)
    if model.experiment.missing == "drop":
        cells = [name for name in features.columns if name not in training.profile.event_features]
        faults["a blank feature (`missing: drop`)"] = batch[cells].isna().any(axis=1).to_numpy()
    is_usable = np.ones(len(batch), dtype=bool)
    for why, is_faulty in faults.items():
        dropped[why] += int((is_faulty & is_usable).sum())
        is_usable &= ~is_faulty
    return batch[is_usable]


def _std_error(model: Model, metric: str, parts: list[tuple], output: np.ndarray) -> float:
    """Return the jackknife's standard error. `parts` hold each batch's keys, target, weight and offset."""
    frames, *arrays = zip(*parts, strict=True)
    targets = Targets(*(None if each[0] is None else np.concatenate(each) for each in arrays))  # type: ignore[arg-type]
    keys = pd.concat(frames)
    clusters = None if keys.empty else keys.groupby(list(keys), dropna=False).ngroup().to_numpy()
    if model.features.has_dealt_cases:
        copied, counts = repeat_by_count(weights_of(targets))
        targets = targets.take(copied)._replace(weight=counts)
        output = output[copied]

    def statistic(kept: np.ndarray) -> float:
        return metrics_of(model, targets.take(kept), output[kept], model.cutoff)[metric]

    is_one_cluster = clusters is not None and not clusters.any()
    return np.nan if is_one_cluster else jackknife(statistic, len(output), clusters)


def _overlap_notes(model: Model, training: Table, test: Table) -> Iterator[str]:
    """Yield a note for each way in which the test rows are less new than the folds' held-out rows."""

    def cells(table: Table, name: str) -> pd.Series:
        return pd.concat(table.batches([name]))[name].dropna()

    time = model.experiment.time
    group = model.experiment.group
    if time in test.profile.by_name and time is not None:
        latest = real_times(cells(training, time)).max()
        n_early = int((cells(test, time) < latest).sum())
        if n_early:
            yield (
                f"By {time!r}, {n_early:,} of the test rows come before the last training row. So the score "
                "is not out of time."
            )
    elif group:
        n_shared = int(cells(test, group).isin(cells(training, group)).sum())
        if n_shared:
            yield (
                f"In {n_shared:,} of the test rows, {group!r} is one that training saw. So the score may be "
                "better than on new ones."
            )
