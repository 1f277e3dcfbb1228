"""`drift` on further tables, from the rows that each has by day."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from foldwise.core.experiment import Experiment
from foldwise.core.monitoring.drift.further_tables import further_table_changes, since_training
from foldwise.core.table import TableSummary

ROWS = pd.Series(np.random.default_rng(0).poisson(20, 900))
WEEKDAYS = ROWS[ROWS.index % 7 < 5]


def summary(name, rows):
    if isinstance(rows, int):
        return TableSummary(name, name, "", rows, ())
    return TableSummary(name, name, "", int(rows.sum()), (), (), tuple(rows.index), tuple(rows))


def evidence(today, tickets, lag=90, **keys):
    """Orders go on until `today`, and the newest training row is `lag` days older."""
    tables = {"orders": {"source": "a"}, "tickets": {"source": "b", **keys}}
    summaries = (summary("orders", ROWS.loc[:today]), summary("tickets", tickets))
    return SimpleNamespace(
        experiment=Experiment.parse({"name": "a", "source": "a", "time": "t", "tables": tables}),
        data=SimpleNamespace(profile=SimpleNamespace(tables=summaries)),
        sample=SimpleNamespace(frame=pd.DataFrame({"t": pd.to_datetime([today - lag], unit="D")})),
    )


def verdict(old, new):
    changes = further_table_changes(old, new)
    return "FAIL" if any(change.broken for change in changes) else "WARN" if changes else "PASS"


@pytest.mark.parametrize(
    ("tickets", "expected"),
    [
        pytest.param(ROWS.loc[:730], "PASS", id="grown"),
        pytest.param(ROWS.loc[30:730], "PASS", id="a rolling window"),
        pytest.param(ROWS.loc[200:730], "FAIL", id="its start is gone"),
        pytest.param(ROWS.loc[:685], "FAIL", id="its last 2% are gone"),
        pytest.param(ROWS.loc[:730].drop(range(300, 330)), "FAIL", id="a month's file is gone"),
        pytest.param(ROWS.loc[:730].drop(range(705, 715)), "FAIL", id="ten of the new days never came"),
        pytest.param(ROWS.loc[:730].drop(range(705, 707)), "PASS", id="closed for two days"),
        pytest.param(ROWS.loc[:730] * 2 // 3, "FAIL", id="a third of each day is gone"),
        pytest.param(ROWS.loc[:730] - 1, "WARN", id="a few of each day are gone"),
        pytest.param(ROWS.loc[:730] * 2, "WARN", id="loaded twice"),
        pytest.param(ROWS.loc[:700], "WARN", id="stopped, after the newest row"),
        pytest.param(pd.concat([ROWS.loc[:700], ROWS.loc[701:730] // 8]), "WARN", id="a trickle"),
    ],
)
def test_a_month_later(tickets, expected):
    assert verdict(evidence(700, ROWS.loc[:700]), evidence(730, tickets)) == expected


def test_daily_retraining_has_no_false_alarm_at_weekends():
    days = [evidence(day, WEEKDAYS.loc[:day], lag=0) for day in range(700, 716)]

    assert {verdict(old, new) for old, new in pairwise(days)} == {"PASS"}


def test_a_table_that_stops_is_refused_even_a_day_at_a_time_and_is_no_news_once_accepted():
    days = [evidence(day, ROWS.loc[:700], lag=3) for day in range(700, 709)]

    verdicts = [verdict(old, new) for old, new in pairwise(days)]

    assert verdicts == ["PASS"] * 3 + ["WARN"] * 3 + ["FAIL", "PASS"]


@pytest.mark.parametrize(("rows", "expected"), [(95, "PASS"), (80, "WARN"), (40, "FAIL")])
def test_a_table_without_a_time_is_held_to_its_number_of_rows(rows, expected):
    assert verdict(evidence(700, 100), evidence(700, rows)) == expected


def test_rows_that_a_new_query_leaves_out_are_no_broken_export():
    assert verdict(evidence(700, ROWS.loc[:700]), evidence(700, ROWS.loc[400:700], query="...")) == "WARN"


def test_scoring_warns_of_a_table_that_has_stopped():
    trained = evidence(700, ROWS.loc[:700])

    assert since_training(trained, evidence(730, ROWS.loc[:730]).data.profile.tables) == []
    (change,) = since_training(trained, evidence(730, ROWS.loc[:710]).data.profile.tables)
    assert "tickets has had no row since 1971-12-12, though the other data go on to 1972-01-01" in change.text
    assert not change.broken
