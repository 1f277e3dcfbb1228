"""Finds a column that has become one value in the rows that the champion never saw.

That cannot be undone, so it is done to the champion's own rows. It is the cause if it costs as much there.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from foldwise.core.data.features import BLANK, factorize
from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.evidence.losses import std_error
from foldwise.core.monitoring.drift.lost_values import FEWEST_VALUES_TO_COUNT, NEARLY_ALL
from foldwise.core.monitoring.units.conversions import STANDARD_ERRORS
from foldwise.core.monitoring.units.new_rows_rescaled import MOST_ROWS
from foldwise.core.monitoring.versions.new_rows import TOLERANCE, ChampionScorer, ScoredRows
from foldwise.core.wording import counted

# In a feature of many values, one that fills this share of the new rows is suspect if it used to be rare.
LEAST_SHARE_OF_AN_AMOUNT = 0.2
TIMES_COMMONER = 10
SIGNIFICANCE = 1e-9
# The new rows' errors must have grown by as much as the fault costs in the old rows, to within this factor.
FACTOR = 2.5


def overwritten_in_new_rows(
    champion: ChampionScorer, rows: pd.DataFrame, names: Sequence[str]
) -> list[Change]:
    """Return a Change for each column that has become one value, if that explains the champion's errors."""
    old = champion.old
    if not old.task.has_target:
        return []
    others = champion.new.sample.frame.drop(rows.index)
    defaults = {}
    for name in names:
        is_default = _rows_with_a_default(old.sample.frame[name], rows[name], name == old.experiment.target)
        if is_default.any() and not (_comes_in_runs(old.sample.frame[name]) or _comes_in_runs(others[name])):
            defaults[name] = is_default

    def change(name: str, *, broken: bool = True) -> Change:
        spelling = factorize(rows[name][defaults[name]])[1][0]
        value = "blank" if spelling == BLANK else spelling if rows[name].dtype.kind == "f" else repr(spelling)
        share = f"{defaults[name].sum():,} of {counted(len(rows), 'new row')}"
        cause = "which has cost accuracy" if broken else "as if their outcomes were not known yet"
        return Change(name, f"{name} has become {value} in {share}, {cause}", broken=broken)

    target = old.experiment.target
    if target in defaults:
        scored = champion.score(rows[defaults[target]].iloc[-MOST_ROWS:])
        if scored is None or champion.is_as_accurate_as_before(scored):
            return []
        # New customers commonly enter a table with the negative class, which means "not yet".
        is_negative = len(old.model.features.classes) == 2 and not scored.targets.y.any()
        losses = [champion.losses(each) for each in (scored, _held_out(champion))]
        return [change(target, broken=not is_negative and _has_risen(champion, scored, *losses))]

    # A failed join overwrites several columns at once, and no single one then explains the errors.
    for suspects in ([list(defaults)] if len(defaults) > 1 else []) + [[name] for name in defaults]:
        is_overwritten = np.all([defaults[name] for name in suspects], axis=0)
        if _explains_the_errors(champion, rows[is_overwritten], suspects):
            return [change(name) for name in suspects]
    return []


def _rows_with_a_default(before: pd.Series, now: pd.Series, is_target: bool) -> np.ndarray:
    """Return a mask of the new rows that hold their commonest value, or of none if that is no surprise."""
    codes = factorize(now)[0]
    is_commonest = codes == np.bincount(codes).argmax()
    value = now[is_commonest].iloc[:1]
    share = is_commonest.mean()
    old_share = before.isin(value).mean()
    is_amount = before.dtype.kind == "f" and before.nunique() >= FEWEST_VALUES_TO_COUNT
    # Some blanks do no such harm, since the candidate flags them and does not take them for amounts.
    if is_amount and not is_target and value.notna().all() and share >= TIMES_COMMONER * old_share:
        return np.asarray(is_commonest & (share >= LEAST_SHARE_OF_AN_AMOUNT))
    # A new level or a new year is what the new rows are, and no default.
    is_known = is_amount or old_share > 0 or value.isna().all() or value.isin([0]).all()
    is_surprising = old_share < share and (old_share / share) ** is_commonest.sum() < SIGNIFICANCE
    is_constant = 1 - share <= (1 - NEARLY_ALL) * (1 - old_share)
    return np.asarray(is_commonest & (is_constant and is_known and is_surprising))


def _comes_in_runs(column: pd.Series) -> bool:
    """Return whether a column is sorted, or has one value in each batch of rows, as a month's rate does."""
    if len(column) < FEWEST_VALUES_TO_COUNT:
        return False
    if column.is_monotonic_increasing or column.is_monotonic_decreasing:
        return True
    codes = factorize(column)[0]
    changes_by_chance = 1 - np.square(np.bincount(codes) / len(codes)).sum()
    return bool(np.mean(np.diff(codes) != 0) <= changes_by_chance / 2)


def _explains_the_errors(champion: ChampionScorer, rows: pd.DataFrame, names: Sequence[str]) -> bool:
    """Return whether these rows' errors have grown as the old rows' do when given the same values."""
    scored = champion.score(rows.iloc[-MOST_ROWS:])
    if scored is None:
        return False
    old_rows = champion.old.sample.frame.iloc[-MOST_ROWS:]
    defaults = rows[list(names)].iloc[[0] * len(old_rows)].set_axis(old_rows.index)
    intact = champion.score(old_rows)
    damaged = champion.score(old_rows.assign(**{name: defaults[name] for name in names}))
    if intact is None or damaged is None:
        return False
    expected_rise = _scatter(champion, damaged).mean() - _scatter(champion, intact).mean()
    now = _scatter(champion, scored)
    before = _scatter(champion, _held_out(champion))
    rise = now.mean() - before.mean()
    return _has_risen(champion, scored, now, before) and rise / FACTOR < expected_rise < rise * FACTOR


def _held_out(champion: ChampionScorer) -> ScoredRows:
    """Return the champion's own rows, with the output of the folds that held them out."""
    sample = champion.old.sample
    return ScoredRows(
        sample.frame[sample.scored], sample.outcomes[sample.scored].targets, sample.output[sample.scored]
    )


def _scatter(champion: ChampionScorer, scored: ScoredRows) -> np.ndarray:
    """Return each row's squared error about the best straight line in the predictions, shape (n_rows,).

    A numeric target that has grown is shrunk back first. So a real change of its level or size adds nothing.
    """
    y = scored.targets.y
    predicted = champion.old.model.family.mean(scored.output)
    if champion.old.task.has_classes:
        errors = np.eye(predicted.shape[1])[y] - predicted
        return np.asarray(np.square(errors - errors.mean(axis=0)).sum(axis=1))
    y = y - y.mean()
    predicted = predicted - predicted.mean()
    slope = y @ predicted / (predicted @ predicted or 1.0)
    return np.asarray(np.square((y - slope * predicted) / max(slope, 1)))


def _has_risen(champion: ChampionScorer, scored: ScoredRows, now: np.ndarray, before: np.ndarray) -> bool:
    """Return whether the mean of the new rows' losses exceeds the old rows', significantly and materially."""
    noise = np.hypot(std_error(now) * np.sqrt(champion.design_effect(scored.frame)), std_error(before))
    return bool(now.mean() - before.mean() > max(STANDARD_ERRORS * noise, TOLERANCE * before.mean()))
