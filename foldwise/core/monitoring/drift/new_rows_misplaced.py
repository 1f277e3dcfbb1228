"""Finds a column that is swapped, shifted by a row or on another scale in rows that the champion never saw.

Each suspected fault is undone. It is the cause if the champion then recovers.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldwise.core.evidence.champion_comparison import Change
from foldwise.core.monitoring.units.conversions import STANDARD_ERRORS
from foldwise.core.monitoring.units.factors import LEAST_FACTOR, is_within
from foldwise.core.monitoring.units.new_rows_rescaled import MOST_ROWS, with_old_distribution
from foldwise.core.monitoring.versions.new_rows import ChampionScorer, ScoredRows
from foldwise.core.wording import counted

MOST_COLUMNS = 30
# A column holds another's values if its distribution is this much nearer to the other's old one.
TIMES_NEARER = 3
# Where neighbouring rows are more alike than this, a shift by a row looks like a change of level.
MOST_AUTOCORRELATION = 0.5
FEWEST_VALUES_OF_A_SCALE = 10
LEAST_SHARE_REPAIRED = 0.75  # Of the excess over the held-out loss.


class _Undone(NamedTuple):
    """The new rows, with one suspected fault undone."""

    clauses: dict[str, str]  # The fault of each column, in words that follow its name.
    frame: pd.DataFrame
    rival: pd.DataFrame | None = None  # The rows under a harmless explanation, which must do worse.
    is_complete: bool = True  # A shift is not undone beside a row that `query` has left out.


def misplaced_in_new_rows(champion: ChampionScorer, rows: pd.DataFrame, names: Sequence[str]) -> list[Change]:
    """Return a Change for each column of the fault, if any, whose undoing makes the champion recover."""
    as_given = champion.score(rows.iloc[-MOST_ROWS:])
    if as_given is None or champion.is_as_accurate_as_before(as_given):
        return []
    old = champion.old.sample.frame
    frame = as_given.frame
    features = champion.old.model.features
    numbers = [name for name in names if frame[name].dtype.kind == "f" and name not in features.levels]
    amounts = [name for name in numbers if not (features.classes and name == features.target)]
    suspected = chain(
        _swaps(old, frame, amounts),
        _other_scales(old, frame, amounts, features.target),
        _row_shifts(frame, names[:MOST_COLUMNS]),
    )
    most_excess = (1 - LEAST_SHARE_REPAIRED) * champion.excess(as_given)
    clauses = {}
    for undone in suspected:
        repaired = champion.score(undone.frame)
        if repaired is None:
            continue
        excess = champion.excess(repaired)
        if excess < most_excess and _recovers(champion, as_given, repaired, undone):
            most_excess = excess
            clauses = undone.clauses
    where = f"in {counted(len(rows), 'new row')}, and the champion recovers once that is undone"
    return [Change(name, f"{name} {clause} {where}", broken=True) for name, clause in clauses.items()]


def _recovers(champion: ChampionScorer, as_given: ScoredRows, repaired: ScoredRows, undone: _Undone) -> bool:
    """Return whether the champion is as accurate as before, and significantly better than as given."""
    if undone.is_complete and not champion.is_as_accurate_as_before(repaired):
        return False
    losses = champion.losses(repaired)
    for frame in (as_given.frame, undone.rival):
        rival = None if frame is None else champion.score(frame.loc[repaired.frame.index])
        if rival and champion.gain(repaired.frame, champion.losses(rival), losses) <= STANDARD_ERRORS:
            return False
    return True


def _swaps(old: pd.DataFrame, rows: pd.DataFrame, names: Sequence[str]) -> Iterator[_Undone]:
    """Yield the rows with each two columns exchanged that have each other's old distribution."""
    deciles = np.arange(1, 10) / 10
    before = old[list(names)].quantile(deciles).to_numpy().T
    now = rows[list(names)].quantile(deciles).to_numpy().T
    is_nearer = np.zeros((len(names), len(names)), dtype=bool)
    for place, quantiles in enumerate(now):
        distances = np.abs(before - quantiles).mean(axis=1)
        is_nearer[place] = TIMES_NEARER * distances < distances[place]
    for i, j in np.argwhere(np.triu(is_nearer & is_nearer.T))[:MOST_COLUMNS]:
        first = names[i]
        second = names[j]
        clauses = {first: f"holds the values of {second}", second: f"holds the values of {first}"}
        yield _Undone(clauses, rows.rename(columns={first: second, second: first}))


def _other_scales(
    old: pd.DataFrame, rows: pd.DataFrame, names: Sequence[str], target: str | None
) -> Iterator[_Undone]:
    """Yield the rows with each column back on its old scale that has left both its place and its spread."""
    for name in names:
        before = old[name].dropna()
        now = rows[name].dropna()
        if min(before.nunique(), now.nunique()) < FEWEST_VALUES_OF_A_SCALE:
            continue
        ratio = (now - now.median()).abs().mean() / (before - before.median()).abs().mean()
        if is_within(ratio, LEAST_FACTOR) or before.quantile(0.05) <= now.median() <= before.quantile(0.95):
            continue
        restored = with_old_distribution(rows[name], before.to_numpy())
        # A trend that has stopped is mended by any old value, whatever the order of the new ones.
        rival = None if name == target else rows.assign(**{name: before.median()})
        clause = "is on another scale, as if logged or standardized,"
        yield _Undone({name: clause}, rows.assign(**{name: restored}), rival)


def _row_shifts(rows: pd.DataFrame, names: Sequence[str]) -> Iterator[_Undone]:
    """Yield the rows with each column moved up or down by one row of the table."""
    for step, neighbour in ((1, "above"), (-1, "below")):
        pairs = rows[(rows.index + step).isin(rows.index)]
        neighbours = rows.loc[pairs.index + step].set_axis(pairs.index)
        for name in names:
            if _is_like_its_neighbours(pairs[name], neighbours[name]):
                continue
            shifted = pairs.assign(**{name: neighbours[name]})
            # Where an effect has reversed, the value of any other row helps the champion.
            shuffled = pairs.assign(
                **{name: pairs[name].sample(frac=1, random_state=0).set_axis(pairs.index)}
            )
            yield _Undone(
                {name: f"holds the value of the row {neighbour}"}, shifted, shuffled, is_complete=False
            )


def _is_like_its_neighbours(column: pd.Series, neighbours: pd.Series) -> bool:
    """Return whether a column changes slowly or not at all from one row to the next."""
    codes = pd.factorize(pd.concat([column, neighbours]), sort=True)[0].reshape(2, -1)
    if not codes.size or not codes.std(axis=1).all():
        return True
    return bool(np.corrcoef(codes)[0, 1] > MOST_AUTOCORRELATION)
