"""`drift`, where two-digit years are read in another century than for the champion."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from foldwise.core.monitoring.drift.rows import table_drift
from tests.core.checks.tables import measured, succeeding
from tests.evidence import from_reader
from tests.sweeps import slow


def people(first, last, spelling="%d-%b-%y"):
    rng = np.random.default_rng(0)
    born = pd.DatetimeIndex(rng.choice(pd.date_range(f"{first}-01-01", f"{last}-12-31"), 400))
    ids = [f"P{number}" for number in range(400)]
    return pd.DataFrame(
        {
            "id": ids,
            "day": born.strftime(spelling),
            "a": rng.normal(size=400),
            "y": born.year + rng.normal(size=400),
        }
    )


@pytest.mark.parametrize("by_hand", [False, slow(True)])
@pytest.mark.parametrize(
    "keys",
    [
        slow({}),
        slow({"features": ["day"]}),
        {"time": "day"},
        {"query": "SELECT id, y, 2000 - year(day) AS age FROM source"},
    ],
)
def test_the_retraining_that_corrects_the_century_is_not_refused(keys, by_hand):
    table = people(1940, 1994)
    old = measured(table, read={"first_year": 1969}, **keys)
    new = measured(table, **keys)
    if not by_hand:
        old = from_reader(old, 2)
        new = replace(new, model=replace(new.model, experiment=old.experiment))

    found = table_drift(old, new)

    assert (found.changes, found.shifts) == ((), ())
    assert "another century" in found.reread[0].text


@pytest.mark.slow
def test_a_forecast_whose_century_is_corrected_is_not_stale():
    months = pd.date_range("1960-01-01", periods=48, freq="MS")
    sales = 100 + np.arange(48) + np.random.default_rng(0).normal(size=48)
    table = pd.DataFrame({"month": months.strftime("%d-%b-%y"), "y": sales})
    keys = {"time": "month", "horizon": 2, "folds": 2}

    findings = succeeding(table, table, before=keys | {"read": {"first_year": 1969}}, **keys).findings

    assert (findings["drift"].status, "another century" in findings["drift"].message) == ("PASS", True)
    assert findings["challenger"].status in ("PASS", "SKIP")


def test_a_file_that_loses_its_centuries_does_not_move_the_dates_unnoticed():
    old = measured(people(1921, 1930, "%Y-%m-%d"), features=["day"])

    (change, *_) = table_drift(old, measured(people(1921, 1930), features=["day"])).changes
    settled = table_drift(old, measured(people(1921, 1930), features=["day"], read={"first_year": 1900}))

    assert (change.broken, "read as 2021 to 2030" in change.text) == (True, True)
    assert settled.changes == ()


def test_a_variant_that_was_read_as_bytes_is_a_note():
    table = people(1980, 1990).assign(rooms=np.resize([1, 2, 3], 400))
    as_bytes = table.rooms.map(lambda rooms: {"metadata": b"\x01", "value": bytes([12, rooms])})
    old = measured(table.assign(rooms=as_bytes))
    old = from_reader(old, 2)

    found = table_drift(old, measured(table))

    assert (found.changes, [change.column for change in found.reread]) == ((), ["rooms"])
