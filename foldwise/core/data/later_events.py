"""Whether an undated column was computed from an entity's later events, as a lifetime total is.

A true trait also foretells later events, so a correlation shows nothing. What gives a summary away is that it
agrees with one at the end of the data far more closely than the luck of the events would let a trait.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.data.features import as_numbers
from foldwise.core.events import Recipe, UndatedColumn

FEWEST_ENTITIES = 20
# A column equals a summary if it matches for LEAST_MATCHING of the entities with later events.
# For each match, MOST_CROSSING entities may differ in the rarer direction. The matches must have
# FEWEST_VALUES different values.
LEAST_MATCHING = 0.1
MOST_CROSSING = 0.05
FEWEST_VALUES = 5
# The quantile of the differences at which matches are looked for, where their offset is free.
OFFSET_QUANTILE = 0.02
# A column is reported as a function of a summary if at most MOST_UNEXPLAINED of its variance is
# unexplained, and as certain at CERTAIN_UNEXPLAINED. That must also be at most MOST_RATIO_TO_EARLIER of
# what earlier summaries leave.
MOST_UNEXPLAINED = 0.1
CERTAIN_UNEXPLAINED = 0.01
MOST_RATIO_TO_EARLIER = 0.25
STANDARD_ERRORS = 3
# A column is reported if LEAST_LATE_SHARE of its dates are after the row's time, and may be certain
# at CERTAIN_LATE_SHARE.
LEAST_LATE_SHARE = 0.01
CERTAIN_LATE_SHARE = 0.2


@dataclass(frozen=True)
class Summaries:
    """One dated table's features at three times. Each frame has a row for each entity."""

    recipes: tuple[Recipe, ...]
    at_first_row: pd.DataFrame
    halfway: pd.DataFrame  # When at least half of the table's events had happened.
    at_the_end: pd.DataFrame
    has_earlier_events: np.ndarray  # Flags the entities with an event before halfway.
    has_later_events: np.ndarray  # Flags those with one at or after the time of their first row.


def equal_to_a_summary(cells: pd.Series, summaries: Summaries) -> UndatedColumn | None:
    """Return a finding if the column is a count, a total or a recency that takes in later events.

    It may have been computed before or after the end of the data. It then matches only for the entities with
    no event in between, and all the others differ in one direction.
    """
    if cells.dtype.kind not in "fM":
        return None
    rows = summaries.has_later_events
    values = as_numbers(cells)[rows] * (-1 if cells.dtype.kind == "M" else 1)
    shares = {
        recipe.name: _share_matching(values, summaries.at_the_end[recipe.name].to_numpy()[rows], recipe)
        for recipe in summaries.recipes
        if recipe.seconds is None and recipe.statistic in ("rows", "days", "sum", "days_since_last")
    }
    best = max(shares, key=shares.__getitem__)
    if not shares[best]:
        return None
    clause = (
        f'matches "{best}" at the end of the data, for {shares[best]:.0%} of the entities with events '
        "after their first row"
    )
    return UndatedColumn(str(cells.name), clause, is_certain=True)


def _share_matching(values: np.ndarray, summary: np.ndarray, recipe: Recipe) -> float:
    """Return the share of the values that equal the summary, or 0 if chance could explain them."""
    is_filled = ~np.isnan(values + summary)
    values = values[is_filled]
    summary = summary[is_filled]
    if len(values) < FEWEST_ENTITIES:
        return 0.0
    differences = values - summary
    offsets = [0.0]
    tolerance = 0.0
    if recipe.statistic == "days_since_last":  # It may be counted in whole days, and up to any date.
        offsets = np.quantile(differences, [OFFSET_QUANTILE, 1 - OFFSET_QUANTILE]).tolist()
        tolerance = 1.0
    elif recipe.statistic == "sum":  # It may be rounded to whole units, or to cents.
        tolerance = 0.5 if (values == values.round()).all() else 0.005
    for offset in offsets:
        matches = np.abs(differences - offset) <= tolerance + 1e-6 * np.abs(summary)
        crossing = min(np.sum(~matches & (differences > offset)), np.sum(~matches & (differences < offset)))
        if matches.sum() < max(FEWEST_ENTITIES / 2, LEAST_MATCHING * len(values)):
            continue
        # Values that hardly vary would match within the tolerance, whatever they are.
        n_values = len(np.unique(summary[matches] // (3 * tolerance or 1)))
        if crossing <= MOST_CROSSING * matches.sum() and n_values >= FEWEST_VALUES:
            return float(matches.mean())
    return 0.0


def function_of_a_summary(cells: pd.Series, summaries: Summaries) -> UndatedColumn | None:
    """Return a finding if one feature at the end of the data determines the column, and none did before.

    This finds a logarithm, an average, a tier or a status, which equal no count or total.
    """
    rows = np.flatnonzero(summaries.has_earlier_events)
    # The rows are shuffled, so that the table's order cannot make neighbours among ties alike.
    rows = np.random.default_rng(0).permutation(rows)
    if len(rows) < FEWEST_ENTITIES or cells.iloc[rows].nunique(dropna=False) < 2:
        return None
    name, at_the_end = _best_determining_feature(cells.iloc[rows], summaries.at_the_end.iloc[rows])
    left = at_the_end.mean()  # The share of the column's variance that the feature leaves unexplained.
    if left > MOST_UNEXPLAINED:
        return None
    earlier = (summaries.halfway, summaries.at_first_row)
    before = min(
        (_best_determining_feature(cells.iloc[rows], each.iloc[rows])[1] for each in earlier), key=np.mean
    )
    std_error = np.sqrt((before.var() + at_the_end.var()) / len(before))
    # Twice the events halve what is left of a trait that is a number, and square what is left of a class.
    is_beyond_a_trait = left <= min(MOST_RATIO_TO_EARLIER * before.mean(), before.mean() ** 3)
    if not is_beyond_a_trait or before.mean() - left <= STANDARD_ERRORS * std_error:
        return None
    clause = (
        f'follows "{name}" at the end of the data, which explains {1 - left:.0%} of it, where no feature of '
        f"earlier events explains over {max(1 - before.mean(), 0):.0%}"
    )
    return UndatedColumn(str(cells.name), clause, is_certain=bool(left <= CERTAIN_UNEXPLAINED))


def _best_determining_feature(cells: pd.Series, features: pd.DataFrame) -> tuple[str, np.ndarray]:
    """Return the feature that best determines the cells, and the dissimilarity of neighbours along it.

    The rows are sorted by the feature, and each is compared with the next. The mean dissimilarity is the
    share of the cells' variance that no function of the feature explains (von Neumann, 1941). Numbers and
    dates count by their ranks, and levels by whether they differ.
    """
    orders = np.argsort(features.to_numpy(np.float64).T, axis=1, kind="stable")
    if cells.dtype.kind in "fM":
        ranks = cells.rank(na_option="bottom").to_numpy()
        dissimilarity = np.square(np.diff(ranks[orders], axis=1)) / (2 * ranks.var())
    else:
        codes = pd.factorize(cells, use_na_sentinel=False)[0]
        by_chance = 1 - np.square(np.bincount(codes) / len(codes)).sum()
        dissimilarity = (np.diff(codes[orders], axis=1) != 0) / by_chance
    best = int(dissimilarity.mean(axis=1).argmin())
    return str(features.columns[best]), dissimilarity[best]


def later_dates(
    cells: pd.Series, times: pd.Series, end: pd.Timestamp, is_shared: bool
) -> UndatedColumn | None:
    """Return a finding if a column of dates holds some after their rows' `times`.

    Dates that run past the `end` of the data may be plans, such as a contract's end, and so known in time.
    So may those of an entity with a single row. `is_shared` says that entities have several.
    """
    if cells.dtype.kind != "M":
        return None
    # A time on the row's own day may be the same moment, written more exactly.
    late = cells[cells >= times + pd.Timedelta(days=1)]
    share = len(late) / max(cells.count(), 1)
    if share < LEAST_LATE_SHARE:
        return None
    are_plans = (late > end + pd.Timedelta(days=1)).mean() > LEAST_LATE_SHARE
    clause = f"holds a date after the row's own time in {share:.0%} of the rows where it is filled"
    return UndatedColumn(
        str(cells.name), clause, bool(is_shared and share >= CERTAIN_LATE_SHARE and not are_plans)
    )


def later_rows(
    table: str, dates: pd.Series, times: pd.Series, end: pd.Timestamp | None
) -> UndatedColumn | None:
    """Return a finding if rows have `times` before some of their entity's `dates` in a table without `time`.

    Both are indexed by entity. Dates that mostly lie past the `end` of the data may be plans.
    """
    newest = dates.groupby(level=0).max().dropna()
    known_times = times[times.index.isin(newest.index)]
    is_late = newest.reindex(known_times.index) >= known_times + pd.Timedelta(days=1)
    if not is_late.any() or is_late.mean() < LEAST_LATE_SHARE:
        return None
    are_plans = end is not None and dates.median() > end
    clause = (
        f"comes from a table without `time`, whose {dates.name!r} shows later events for "
        f"{is_late.mean():.0%} of the rows (set tables.{table}.time or, if that date is no event's, drop it "
        "in the table's `query`)"
    )
    return UndatedColumn(
        str(dates.name), clause, bool(is_late.mean() >= CERTAIN_LATE_SHARE and not are_plans)
    )
