"""Finds the totals that blank amounts have lowered, where a forecast's `query` sums a log.

The query may have any form, since it is only run again. Once all amounts are equal, a total measures its
number of rows. An average stays the same with or without the blanks, so it is never affected.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.forecasting.blank_totals import blanks_note, periods_with_lost_values
from foldwise.core.forecasting.panel import keys_as_text
from foldwise.core.forecasting.periods import find_calendar
from foldwise.core.forecasting.totals import CALENDARS, period_starts
from foldwise.core.table import Column, Note, Table
from foldwise.reading.events.columns import whole_column, whole_table, with_numbers
from foldwise.reading.querying import Queried
from foldwise.reading.spool import Spool

# A query may keep only a range of the amounts. These are tried in turn if the usual amount is outside it.
OTHER_QUANTILES = (0.25, 0.75, 0, 1)
# Stand-in amounts keep this share of their differences, so that DISTINCT tells the same rows apart.
SPREAD_KEPT = 1e-9
NEGLIGIBLE_SHARE = 1e-4


def totals_lost_to_blanks(
    queried: Queried,
    amounts: Sequence[tuple[str, Column]],
    keys: Sequence[str],
    target: str,
    period: str | None,
    spool: Spool,
) -> tuple[tuple[tuple[str, ...], ...], tuple[Note, ...]]:
    """Return the `keys`, as text, of the totals with far more blank amounts than usual, and any warnings.

    `amounts` has the table and the column of each number that goes into the target. `keys` holds the result's
    series columns and then its time. With a `period`, a time is a period's start.
    """
    time = keys[-1]
    lost: list[tuple[str, ...]] = []
    notes = []
    for table, amount in amounts:
        if not _has_hidden_blanks(queried, table, amount, target):
            continue
        sizes = _sizes(queried, table, amount.name, keys, target, period, spool)
        if sizes is None:
            continue
        times = _totals(queried.result, [time], target, period).dropna().index.to_series()
        calendar = CALENDARS[period] if period else find_calendar(times)
        sizes = sizes[~calendar.is_closed(sizes.index.get_level_values(time).to_series())]
        cells = sizes.index.to_frame(index=False)
        numbered = cells.assign(**{time: calendar.numbers(cells[time])}).sort_values(list(keys))
        numbered = numbered[numbered[time] <= calendar.numbers(times).max()]  # Later rows are plans.
        sizes = sizes.reset_index(drop=True).loc[numbered.index]
        found = numbered[periods_with_lost_values(sizes, [numbered[key] for key in keys])]
        if len(found):
            lost += keys_as_text(cells.loc[found.index]).itertuples(index=False, name=None)
            note = blanks_note(amount.name, amount.missing, found[time].to_numpy(), calendar)
            notes.append(replace(note, column=target))
    return tuple(lost), tuple(notes)


def _has_hidden_blanks(queried: Queried, table: str, amount: Column, target: str) -> bool:
    """Return whether an input's column has blanks that the target does not show row by row."""
    n_rows = queried.inputs[table].profile.n_rows
    result = queried.result.profile
    are_passed_on = result.n_rows == n_rows and result.by_name[target].missing == amount.missing
    return 0 < amount.missing < n_rows and not are_passed_on


def _sizes(
    queried: Queried,
    table: str,
    name: str,
    keys: Sequence[str],
    target: str,
    period: str | None,
    spool: Spool,
) -> pd.DataFrame | None:
    """Return how many `rows` and `blanks` of an input's column each total is worth, indexed by `keys`.

    Return None if its blanks lower no total.
    """
    rows = queried.inputs[table]
    cells = whole_column(rows, name)
    ones_and_twos = np.random.default_rng(0).integers(1, 3, len(cells))

    def totals_with(amounts: pd.Series) -> pd.Series:
        result = queried.result_with(table, with_numbers(rows, name, amounts, spool), spool)
        return _totals(result, keys, target, period).fillna(0)

    for stand_ins in _stand_ins(cells):
        try:
            totals = totals_with(stand_ins).to_frame("full")
            totals["with_blanks"] = totals_with(stand_ins.mask(cells.isna()))
            if period:  # A period whose rows are all filtered out counts as 0. Without `period`, it is a gap.
                totals = totals.fillna({"with_blanks": 0})
            if np.allclose(totals.with_blanks.fillna(totals.full), totals.full, NEGLIGIBLE_SHARE, atol=0):
                continue
            totals["doubled"] = totals_with(2 * stand_ins)
            totals["half_doubled"] = totals_with(ones_and_twos * stand_ins)
        except InputError:  # The query keeps no row with such amounts.
            continue
        sizes = _in_rows(totals.dropna(), keys[:-1])
        if sizes.blanks.any():
            return sizes
    return None


def _stand_ins(cells: pd.Series) -> Iterator[pd.Series]:
    """Yield columns without blanks whose amounts are all nearly equal: first to the usual, then to others."""
    amounts = cells[cells.notna() & (cells != 0)]
    if amounts.empty:
        return
    usual = amounts[amounts * amounts.quantile(interpolation="lower") > 0].mean()
    drawn = np.random.default_rng(0).choice(cells.dropna(), len(cells))
    filled = cells.where(cells.notna(), drawn)
    for amount in dict.fromkeys([usual, *amounts.quantile(OTHER_QUANTILES, interpolation="lower")]):
        yield amount + SPREAD_KEPT * (filled - amount)


def _in_rows(totals: pd.DataFrame, series_columns: Sequence[str]) -> pd.DataFrame:
    """Return the `rows` and `blanks` that each total is worth, given its value in each run of the query."""
    # What doubling the amounts adds is their own part of the total, which may have other parts.
    part = totals.doubled - totals.full
    # If n rows each add w, twice the gain from doubling half of them has the mean n * w and the variance
    # n * w**2. Their ratio is w.
    gain = totals.half_doubled - totals.full
    moments = pd.DataFrame({"part": part.abs(), "squares": (2 * gain - part) ** 2})
    series = [totals.index.get_level_values(name) for name in series_columns] or np.zeros(len(totals))
    of_series = moments.groupby(series, dropna=False).transform("sum")
    lost = np.sign(part) * (totals.full - totals.with_blanks)
    # Blanks matter by their share of the whole total, unless other parts cancel it.
    whole = np.maximum(part.abs(), totals.full.abs())
    sizes = pd.DataFrame({"rows": whole, "blanks": lost.clip(0, whole)})
    is_amount = (whole > 0) & (of_series.part > 0) & (of_series.squares > 0)
    return sizes.div(of_series.squares / of_series.part, axis=0)[is_amount]


def _totals(table: Table, keys: Sequence[str], target: str, period: str | None) -> pd.Series:
    """Return the target's total for each series and time, or for each series and `period`."""
    time = keys[-1]
    rows = whole_table(table, [*keys, target]).dropna(subset=time)
    if period:
        rows[time] = period_starts(rows[time], CALENDARS[period])
    return rows.groupby(list(keys), dropna=False)[target].sum(min_count=1)
