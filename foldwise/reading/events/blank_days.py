"""Finds the days on which a column of an event table has far more blanks than usual.

A blank amount adds nothing to a total, so such days read as ones on which nobody spent anything.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError
from foldwise.core.events import KeyedTable, Recipe
from foldwise.core.experiment import Experiment
from foldwise.core.forecasting.blank_totals import periods_with_lost_values
from foldwise.core.span import day_text
from foldwise.core.table import Note, Table
from foldwise.core.wording import counted
from foldwise.reading.events.recipes import DAY, USUAL_WINDOW

FEW_BLANKS = 0.25
HALF_BLANK = 0.5
NEARLY_ALL_BLANK = 0.9
# A window is incomplete if it has lost over this share of its values, or of its time.
MOST_LOST = 0.1
IF_ZERO = "If a blank means 0, fill it in with the table's `query`."


@dataclass(frozen=True)
class BlankDays:
    """A column's rows on each day, and how many of them are blanks on a day with far too many."""

    column: str
    days: np.ndarray  # Since 1970, ascending. All three arrays have shape (n_days,).
    rows: np.ndarray
    lost: np.ndarray

    def spoil(self, starts: np.ndarray, ends: np.ndarray, since: float = -np.inf) -> np.ndarray:
        """Return a mask of the windows that have lost too many values, on the days from `since` on.

        `starts` and `ends` are in days since 1970, with shape (n_windows,).
        """
        first = self.days.searchsorted(np.floor(starts))
        stop = self.days.searchsorted(ends)
        rows = np.r_[0, self.rows.cumsum()]
        lost = np.r_[0, np.where(self.days >= since, self.lost, 0).cumsum()]
        return lost[stop] - lost[first] > MOST_LOST * (rows[stop] - rows[first])

    def clause(self, since: float = -np.inf) -> str:
        """Return the blanks from the day `since` on in words, to follow the table's name in a message."""
        days = self.days[(self.lost > 0) & (self.days >= since)]
        stretch = f"between {day_text(days[0])} and {day_text(days[-1])}"
        return f"has far more blanks than usual in {self.column!r} {stretch}"


def blank_days(keyed: KeyedTable, table: Table, names: Iterable[str]) -> Iterator[BlankDays]:
    """Yield those of these columns that are usually filled, and have days with far more blanks."""
    time = str(keyed.time)
    for name in dict.fromkeys(names):
        if name in (keyed.key, time) or not table.profile.by_name[name].missing:
            continue
        parts = []
        for batch in table.batches([keyed.key, time, name]):
            dated = batch.dropna(subset=[keyed.key, time])
            days = dated[time].to_numpy().astype("datetime64[D]").astype(np.int64)
            parts.append(dated[name].isna().groupby(days).agg(rows="size", blanks="sum"))
        sizes = pd.concat(parts).groupby(level=0).sum()
        is_lost = periods_with_lost_values(sizes, [sizes.index.to_series()])
        if is_lost.all() or not is_lost.any():
            continue
        usual = sizes[~is_lost].sum()
        unusual = sizes[is_lost].sum()
        if unusual.blanks / unusual.rows > least_telling_share(usual.blanks / usual.rows):
            lost = np.where(is_lost, sizes.blanks, 0)
            yield BlankDays(name, sizes.index.to_numpy(), sizes.rows.to_numpy(), lost)


def least_telling_share(usual: float) -> float:
    """Return the share of blanks that a stretch must exceed to have lost values, given the usual share.

    In a column that is often blank, such as a discount, a blank is an answer whose share may change.
    """
    if usual < FEW_BLANKS:
        return usual
    return NEARLY_ALL_BLANK if usual < HALF_BLANK else 1


def in_days(times: pd.Series | pd.DatetimeIndex) -> np.ndarray:
    """Return the times as days since 1970, with a fraction."""
    return np.asarray((times - pd.Timestamp(0)) / pd.Timedelta(days=1))


def reads_amount(recipe: Recipe) -> bool:
    """Return whether a blank that stands for a lost number makes the feature wrong."""
    return recipe.statistic in ("sum", "mean", "last") and not recipe.is_category


def span_in_days(recipe: Recipe) -> float:
    """Return how far back the events lie that decide a feature. A last value is mostly a recent one."""
    return (USUAL_WINDOW if recipe.statistic == "last" else recipe.seconds or np.inf) / DAY


def without_lost_amounts(
    experiment: Experiment,
    keyed: KeyedTable,
    table: Table,
    recipes: Sequence[Recipe],
    newest_row: pd.Timestamp,
    end: pd.Timestamp,
) -> tuple[list[Recipe], list[Note]]:
    """Return the recipes, less those that could not be scored at the `end` of the table, and warnings.

    A feature that the experiment names stays.
    """
    named = [
        *experiment.features,
        *experiment.exclude,
        *experiment.params.get("monotone", ()),
        *experiment.params.get("transform", ()),
    ]
    free = [recipe for recipe in recipes if not matching_names(recipe.name, named)]
    lately = min(newest_row, end - pd.Timedelta(seconds=USUAL_WINDOW))
    since, last = in_days(pd.DatetimeIndex([lately, end]))
    kept = list(recipes)
    notes = []
    for blanks, spoilt in _spoilt_recipes(keyed, table, free, np.array([last]), since):
        kept = [recipe for recipe in kept if recipe not in spoilt]
        message = (
            f"The table {keyed.name!r} {blanks.clause(since)}. Left out {counted(len(spoilt), 'feature')} of "
            f"that column, which would be wrong in scoring. {IF_ZERO}"
        )
        notes.append(Note(message, warning=True))
    return kept, notes


def refuse_lost_amounts(
    keyed: KeyedTable, table: Table, recipes: Sequence[Recipe], times: pd.Series, since: float
) -> None:
    """Raise if the blanks from the day `since` on spoil one of these features at one of these times."""
    for blanks, spoilt in _spoilt_recipes(keyed, table, recipes, in_days(times), since):
        raise InputError(
            f"{table.profile.origin}: the table {keyed.name!r} {blanks.clause(since)}. The feature "
            f"{spoilt[0].name!r} would be wrong, so nothing was scored. Restore the values, or train again "
            f"without that feature. {IF_ZERO}"
        )


def _spoilt_recipes(
    keyed: KeyedTable, table: Table, recipes: Sequence[Recipe], times: np.ndarray, since: float
) -> Iterator[tuple[BlankDays, list[Recipe]]]:
    """Yield each column's blanks with the recipes that they spoil, if any. Times are in days since 1970."""
    readers = [recipe for recipe in recipes if recipe.table == keyed.name and reads_amount(recipe)]
    for blanks in blank_days(keyed, table, (str(recipe.column) for recipe in readers)):
        spoilt = [
            recipe
            for recipe in readers
            if recipe.column == blanks.column
            and blanks.spoil(times - span_in_days(recipe), times, since).any()
        ]
        if spoilt:
            yield blanks, spoilt
