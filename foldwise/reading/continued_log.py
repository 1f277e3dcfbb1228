"""Reads a log of a forecast's outcomes as the continuation of the log that the model was trained on.

A week's rows cannot show by themselves that they stop early, or that unusually many amounts are blank. After
the earlier rows, they get the same tests as in training.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd

from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError
from foldwise.core.experiment import DATAFRAME, Experiment, ReadOptions
from foldwise.core.forecasting.totals import CALENDARS, period_starts
from foldwise.core.table import SOURCE, Column, Frames, Table
from foldwise.reading.events.columns import whole_table
from foldwise.reading.scoring import open_scoring_table
from foldwise.reading.sources import open_table, open_with_inputs
from foldwise.reading.table_sources import TableSources


def merges_rows(query: str | None, source: str, read: ReadOptions, result: Table) -> bool:
    """Return whether the query has grouped rows of `source` to make its `result`."""
    if not query:
        return False
    # DuckDB is slow to import, so only an experiment with a query loads it.
    from foldwise.reading.sql.queries import Query
    from foldwise.reading.sql.syntax import groups_rows

    selects = (node for node in Query.parse(query).all_nodes if node.get("type") == "SELECT_NODE")
    if not any(map(groups_rows, selects)):
        return False
    with open_scoring_table(source, (), read=read) as given:
        return given.profile.n_rows != result.profile.n_rows


def merges_periods(outcomes: Table, experiment: Experiment) -> bool:
    """Return whether the setting `period` has any rows to total, which a table of totals does not give it."""
    time = str(experiment.time)
    if not experiment.period or time not in outcomes.profile.by_name:
        return False
    rows = whole_table(outcomes).dropna(subset=time)
    periods = period_starts(rows[time], CALENDARS[experiment.period])
    is_repeated = rows[list(experiment.series)].assign(**{time: periods}).duplicated()
    return bool(is_repeated.any()) or rows[time].nunique() > periods.nunique()


@contextmanager
def open_source_of(experiment: Experiment, sources: TableSources) -> Iterator[Table]:
    """Yield the experiment's source as it is now, before its `query`."""
    if experiment.source != DATAFRAME:
        frame = None
    elif SOURCE in sources.frames:
        frame = sources.own_source()
    else:
        raise InputError(
            "The outcomes are a log, which must be compared with the log of training to find incomplete "
            "totals. That was a DataFrame, and is not stored. Train again, or supply the totals."
        )
    with open_with_inputs(experiment, frame, sources.frames) as opened:
        yield opened.source


@contextmanager
def open_continued(
    experiment: Experiment, log: Table, source: str, read: ReadOptions, time: Column, tables: Frames
) -> Iterator[Table]:
    """Yield the experiment's table, made of the log's earlier rows and then those of `source`.

    `time` is the forecast's column of periods.
    """
    earlier = whole_table(log)
    with open_scoring_table(source, (), optional=log.profile.columns, read=read) as table:
        new = whole_table(table)
    earlier = _rows_kept(earlier, new, experiment, time)
    kinds = {name: kind for name, kind in experiment.kinds.items() if experiment.query or name in earlier}
    continued = experiment.changed(source=DATAFRAME, read={}, kinds=kinds)
    with open_table(continued, pd.concat([earlier, new], ignore_index=True), tables) as table:
        yield table


def _rows_kept(
    earlier: pd.DataFrame, new: pd.DataFrame, experiment: Experiment, time: Column
) -> pd.DataFrame:
    """Return the earlier rows of the series that the new rows hold, less those of the new rows' times."""
    # Outcomes for some of the series would otherwise look like days that were recorded in part.
    for name in set(experiment.series) & set(new):
        earlier = earlier[earlier[name].isin(new[name])]
    inputs = (time.computed_from or dict(time.made_from)) if experiment.query else ()
    dating = [name for name in new if name in inputs] or matching_names(time.name, list(new))
    if not dating:
        return earlier[:0]
    for name in dating:
        if earlier[name].dtype.kind == new[name].dtype.kind == "M":
            return earlier[earlier[name] < new[name].min()]
    is_replaced = pd.MultiIndex.from_frame(earlier[dating]).isin(pd.MultiIndex.from_frame(new[dating]))
    return earlier[~is_replaced]
