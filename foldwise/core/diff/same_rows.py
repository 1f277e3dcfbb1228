"""Finds rows for which both versions' predictions are known, without the source or the user's code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.data.roles import name_key
from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence, backtest_of
from foldwise.core.evidence.version_diff import Basis
from foldwise.core.monitoring.versions.pair import IncomparableError, VersionPair
from foldwise.core.study_kind import FORECAST, ROWS
from foldwise.core.wording import listing


@dataclass(frozen=True)
class PairedPredictions:
    """Two versions' predictions for the same rows. The frames agree row for row, whatever their indexes."""

    basis: Basis
    before: pd.DataFrame  # The columns that `predict` writes, less the ids and the version.
    after: pd.DataFrame
    ids: pd.DataFrame  # Its index is each row's position in the table, from 0.
    protected: pd.DataFrame
    sampled_from: int | None = None


def protected_columns(pair: VersionPair) -> list[str]:
    """Return the columns that either version protects, so that dropping the key hides nothing."""
    return list(dict.fromkeys([*pair.after.experiment.protected, *pair.before.experiment.protected]))


def stored_predictions(pair: VersionPair) -> PairedPredictions:
    """Return both versions' predictions for rows that they keep, or raise IncomparableError."""
    return STORED_PREDICTIONS[pair.after.experiment.study_kind](pair)


def _pair_on_training_rows(pair: VersionPair) -> PairedPredictions:
    """Return both versions' predictions for one version's sample, or else for the rows that both hold.

    Each version keeps its predictions for its own sample, so only the other has to score it.
    """
    obstacles = []
    try:
        before = _score_other_sample(pair, pair.before, pair.after)
        return _pair_on_sample("after", pair, pair.after, before, _kept_scores(pair.after))
    except IncomparableError as error:
        obstacles.append(f"the first {error}")
    try:
        after = _score_other_sample(pair, pair.after, pair.before)
        return _pair_on_sample("before", pair, pair.before, _kept_scores(pair.before), after)
    except IncomparableError as error:
        obstacles.append(f"the second {error}")
    if pair.shared_rows is None:
        raise IncomparableError(
            f"Neither version can score the other's training rows: {obstacles[0]}, and {obstacles[1]}. "
            "Too few rows are known to be in both tables."
        )
    places_before, places_after = pair.shared_rows
    before = _kept_scores(pair.before).iloc[places_before]
    after = _kept_scores(pair.after).iloc[places_after]
    return _pair_on_sample("shared", pair, pair.after, before, after, places_after)


def _kept_scores(evidence: Evidence) -> pd.DataFrame:
    """Return the final model's predictions for its own sample."""
    return pd.DataFrame(evidence.task.predictions(evidence.model.context, evidence.sample.outcomes.fitted))


def _score_other_sample(pair: VersionPair, scorer: Evidence, owner: Evidence) -> pd.DataFrame:
    """Return the predictions of `scorer` for the sample of `owner`.

    If it cannot score them, raise IncomparableError with a clause whose subject is the scorer.
    """
    model = scorer.model
    if model.own_estimator:
        raise IncomparableError("is your own estimator, which diff runs only with --table")
    needed = [column.name for column in model.inputs]
    lacking = [name for name in needed if name not in pair.shared]
    if lacking:
        raise IncomparableError(
            f"needs {listing(lacking)}, which the other's table lacks or holds as another type"
        )
    redefined = [name for name in needed if name in pair.redefined]
    if redefined:
        raise IncomparableError(f"needs {listing(redefined)}, which the other defines differently")
    try:
        return model.score(spelt_as(owner.sample.frame, model.levels))
    except InputError as error:
        raise IncomparableError(f"cannot score those rows ({str(error).rstrip('.')})") from error


def spelt_as(frame: pd.DataFrame, levels: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """Return the rows with these spellings of their levels, as reading a table for scoring would give."""
    frame = frame.copy(deep=False)
    for name, known in levels.items():
        if name not in frame or frame[name].dtype.kind in "fM":
            continue
        spellings = {name_key(level): level for level in known}
        unknown = {*frame[name].dropna().unique()} - {*known}
        renamed = {level: spellings[name_key(level)] for level in unknown if name_key(level) in spellings}
        if renamed:
            frame[name] = frame[name].astype("str").replace(renamed)
    return frame


def _pair_on_sample(
    basis: Basis,
    pair: VersionPair,
    owner: Evidence,
    before: pd.DataFrame,
    after: pd.DataFrame,
    places: np.ndarray | slice = slice(None),
) -> PairedPredictions:
    """Return the predictions with the ids and protected columns of the owner's sample rows at `places`."""
    frame = owner.sample.frame.iloc[places]
    ids = frame[[name for name in identifying_columns(owner) if name in frame]]
    protected = frame[[name for name in protected_columns(pair) if name in frame]]
    sampled_from = owner.data.rows_used if owner.is_sampled else None
    return PairedPredictions(basis, before, after, ids, protected, sampled_from)


def identifying_columns(evidence: Evidence) -> list[str]:
    """Return the columns that say whose prediction a row holds, and when."""
    names = [
        *(column.name for column in evidence.model.ids),
        evidence.experiment.group,
        evidence.experiment.time,
    ]
    return [name for name in dict.fromkeys(names) if name]


def _pair_stored_forecasts(pair: VersionPair) -> PairedPredictions:
    """Return the forecasts that each version made as it was trained, for the periods that both reach."""
    forecasts = []
    for evidence in (pair.before, pair.after):
        outlook = backtest_of(evidence).outlook
        periods = outlook.calendar.labels(outlook.rows["period"].to_numpy())
        columns = {
            "series": outlook.rows["series"],
            "period": periods,
            "prediction": outlook.rows["forecast"],
        }
        forecasts.append(pd.DataFrame(columns))
    return paired_forecasts("forecasts", forecasts[0], forecasts[1], ["series", "period"])


def paired_forecasts(
    basis: Basis, before: pd.DataFrame, after: pd.DataFrame, keys: list[str]
) -> PairedPredictions:
    """Return the forecasts for the series and periods that both frames hold in the columns `keys`."""
    before, after = (each.astype(dict.fromkeys(keys, "str")).set_index(keys) for each in (before, after))
    common = after.index[after.index.isin(before.index)]
    if common.empty:
        raise IncomparableError("Their forecasts have no series and period in common.")
    ids = common.to_frame(index=False)
    return PairedPredictions(
        basis, before.loc[common, ["prediction"]], after.loc[common, ["prediction"]], ids, ids[[]]
    )


STORED_PREDICTIONS = {ROWS: _pair_on_training_rows, FORECAST: _pair_stored_forecasts}
