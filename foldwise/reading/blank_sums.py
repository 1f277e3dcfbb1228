"""Finds the totals that blank amounts have lowered, where a forecast's `query` sums a log.

The query may have any form, since it is only run again. Once all amounts are equal, a total measures its
number of rows. An average stays the same with or without the blanks, so it is never affected.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.forecasting.blank_totals import blanks_note, periods_with_lost_values
from foldwise.core.forecasting.panel import keys_as_text
from foldwise.core.forecasting.periods import find_calendar
from foldwise.core.forecasting.totals import CALENDARS, period_starts
from foldwise.core.table import Column, Note, Table
from foldwise.reading.events.columns import as_array, new_column, whole_column
from foldwise.reading.querying import Queried
from foldwise.reading.spool import Spool
from foldwise.reading.sql.execution import joinable_columns, run_query
from foldwise.reading.sql.lineage import Lineage, TooIntricateError
from foldwise.reading.sql.scans import without_source

# Doubling half of the amounts adds half to their sum. A column that adds less than this is no amount.
LEAST_GAIN = 0.1


def totals_lost_to_blanks(
    queried: Queried, keys: Sequence[str], target: str, period: str | None, spool: Spool
) -> tuple[tuple[tuple[str, ...], ...], tuple[Note, ...]]:
    """Return the `keys`, as text, of the totals with far more blank amounts than usual, and any warnings.

    `keys` holds the result's series columns and then its time. With a `period`, a time is a period's start.
    """
    time = keys[-1]
    lost: list[tuple[str, ...]] = []
    notes = []
    for amount in _amounts_with_blanks(queried, target):
        try:
            sizes = _sizes(queried, amount.name, keys, target, period, spool)
        except InputError:  # The query keeps no row with the usual amount.
            continue
        if not sizes.blanks.any():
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


def _amounts_with_blanks(queried: Queried, target: str) -> list[Column]:
    """Return the source's numbers that go into the target, and have blanks that the query hides."""
    source = queried.source.profile
    result = queried.result.profile
    amounts = [each for each in source.columns if each.kind == "numeric" and 0 < each.missing < source.n_rows]
    if result.n_rows == source.n_rows:  # Blanks that are passed on row by row are not hidden.
        amounts = [each for each in amounts if each.missing != result.by_name[target].missing]
    if amounts:
        tables = without_source(joinable_columns(queried.query, queried.source, queried.tables))
        with suppress(TooIntricateError, RecursionError):
            lineage = Lineage(queried.query.tree, list(source.by_name), tables)
            if len(lineage.outputs) == len(result.columns):
                total = lineage.outputs[list(result.by_name).index(target)].value
                unexplained = lineage.columns(total) - lineage.tested_for_null(total)
                names = {lineage.names[key] for key in unexplained - lineage.further_tables.keys()}
                return [each for each in amounts if each.name in names]
    return []


def _sizes(
    queried: Queried, name: str, keys: Sequence[str], target: str, period: str | None, spool: Spool
) -> pd.DataFrame:
    """Return how many `rows` and `blanks` of the source's column each total is worth, indexed by `keys`."""
    cells = whole_column(queried.source, name)
    usual = cells[cells != 0].quantile(interpolation="lower")

    def totals_with(multiples: np.ndarray) -> pd.Series:
        column = new_column(name, as_array(pd.Series(usual * multiples)), spool)
        source = replace(queried.source, chunks={**queried.source.chunks, name: column.chunks})
        result = run_query(queried.query, source, spool, queried.wanted, tables=queried.tables)
        return _totals(result, keys, target, period).abs().fillna(0)

    runs = {
        "full": totals_with(np.ones(len(cells))),
        "with_blanks": totals_with(np.where(cells.isna(), np.nan, 1)),
        "half_doubled": totals_with(np.random.default_rng(0).integers(1, 3, len(cells))),
    }
    totals = pd.DataFrame(runs)
    if period:  # A period whose rows are all filtered out counts as 0. Without `period`, it is a gap.
        totals = totals.fillna({"with_blanks": 0})
    totals = totals.dropna().query("full > 0")
    gain = totals.half_doubled - totals.full
    # If n rows each add w, twice the gain has the mean n * w and the variance n * w**2. Their ratio is w.
    moments = pd.DataFrame({"full": totals.full, "gain": gain, "squares": (2 * gain - totals.full) ** 2})
    series = [totals.index.get_level_values(key) for key in keys[:-1]] or np.zeros(len(totals))
    of_series = moments.groupby(series, dropna=False).transform("sum")
    sizes = pd.DataFrame({"rows": totals.full, "blanks": (totals.full - totals.with_blanks).clip(lower=0)})
    is_amount = (of_series.gain > LEAST_GAIN * of_series.full) & (of_series.squares > 0)
    return sizes.div(of_series.squares / of_series.full, axis=0)[is_amount]


def _totals(table: Table, keys: Sequence[str], target: str, period: str | None) -> pd.Series:
    """Return the target's total for each series and time, or for each series and `period`."""
    time = keys[-1]
    rows = pd.concat(table.batches([*keys, target]), ignore_index=True).dropna(subset=time)
    if period:
        rows[time] = period_starts(rows[time], CALENDARS[period])
    return rows.groupby(list(keys), dropna=False)[target].sum(min_count=1)
