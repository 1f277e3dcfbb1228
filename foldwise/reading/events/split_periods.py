"""Refuses a label whose cutoffs may lie inside periods that its table dates by their last day.

Such a period's total goes whole to the label, while a finer table's features see the days before the cutoff.
And a window that is not whole periods holds now one total more, and now one fewer.
"""

import calendar
import re
from collections.abc import Mapping

from foldwise.core.errors import InputError
from foldwise.core.events import EventFeatures, KeyedTable
from foldwise.core.experiment import Experiment, Label
from foldwise.core.table import Table
from foldwise.reading.events.dating import WEEKS, period_ended_by_dates
from foldwise.reading.events.extent import TableExtent

NAMED_AS_A_START = r"(?i)start|begin|commenc"


def refuse_split_periods(
    experiment: Experiment, events: EventFeatures, tables: Mapping[str, Table], extent: TableExtent
) -> None:
    """Raise if a cutoff or a window could split a period of the label's table, given its `extent`."""
    label = experiment.label
    assert label
    keyed = events.table(label.table)
    others = [each for each in events.tables if each.time and each != keyed]
    if keyed.period is None:
        _require_whole_ended_periods(label, keyed, others, tables)
    elif experiment.tables[keyed.name].period is None:
        _refuse_unclear_weeks(keyed, others, extent)


def _require_whole_ended_periods(
    label: Label, keyed: KeyedTable, others: list[KeyedTable], tables: Mapping[str, Table]
) -> None:
    """Raise if the dates end periods, and the label's spans would put a cutoff inside one."""
    period = period_ended_by_dates(keyed, tables[keyed.name])
    if not period:
        return
    found = (
        f"The table {keyed.name!r} is dated on the last days of periods of {period}, so it may hold their "
        "totals."
    )
    remedy = (
        f"Give `within` and `every` as multiples of {period}. If the rows are events of those very days, "
        f"set tables.{keyed.name}.period to instant."
    )
    if not label.within.is_multiple_of(period):
        raise InputError(
            f"{found} A window of {label.within} would hold more of them at some cutoffs than at others. "
            f"{remedy}"
        )
    if not label.every or label.every.is_multiple_of(period):
        return
    for other in others:
        if period_ended_by_dates(other, tables[other.name]) != period:
            raise InputError(
                f"{found} At a cutoff inside a period, the features from {other.name!r} would see days that "
                f"the label covers. {remedy}"
            )


def _refuse_unclear_weeks(keyed: KeyedTable, others: list[KeyedTable], extent: TableExtent) -> None:
    """Raise if dates that were taken to start weeks may as well end them.

    Only Mondays are taken on trust. Sundays end the weeks of pandas, and start those of BigQuery.
    """
    date = extent.newest_period
    assert date is not None
    is_start = date.weekday() == calendar.MONDAY or re.search(NAMED_AS_A_START, str(keyed.time))
    if keyed.period not in WEEKS or is_start:
        return
    for other in others:
        if other.period != keyed.period:
            raise InputError(
                f"The table {keyed.name!r} is dated on {date.day_name()}s, which may start or end its "
                f"periods of {keyed.period}. If they end them, the features from {other.name!r} would see "
                f"days that the label covers. Set tables.{keyed.name}.period to {keyed.period} if each date "
                "starts its period. Set it to day if each date ends its period, or is a plain date."
            )
