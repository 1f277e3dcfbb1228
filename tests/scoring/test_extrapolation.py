"""`predict` names the rows beyond a curve that was still moving, and no others."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest

from tests.scoring.tables import fitted


@cache
def trained(model, **keys):
    random = np.random.default_rng(0)
    day = np.arange(1_200) * 1.25
    area = random.uniform(40, 200, len(day))
    y = 100 + 30 * day / 365 + 0.5 * np.minimum(area, 120) + random.normal(0, 3, len(day))
    frame = pd.DataFrame({"day": day, "area": area, "noise": random.normal(size=len(day)), "y": y})
    return fitted(frame, target="y", model=model, folds=2, **keys)


def said(result, **cells):
    rows = pd.DataFrame({"day": 700.0, "area": 100.0, "noise": 0.0} | cells)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result.predict(rows)
    return [str(each.message) for each in caught if "its training range in" in str(each.message)]


@pytest.fixture(scope="module", params=["additive", pytest.param("boosting", marks=pytest.mark.slow)])
def result(request):
    return trained(request.param)


def test_rows_beyond_a_rising_curve_are_named(result):
    [warning] = said(result, day=[1_499, 1_865, np.nan, 2_230])
    assert "'day' lies above its training range in 2 rows, as far as 2,230: rows 2 and 4." in warning
    assert "still rising" in warning


def test_each_end_is_judged_by_its_own_slope(result):
    [warning] = said(result, area=[400, 5], noise=[9, -9])
    assert "'area' lies below its training range in 1 row" in warning
    assert "row 2. Its effect was still falling" in warning


def test_the_odd_row_just_beyond_is_not_named(result):
    assert not said(result, day=[1_520, 1_530])
    assert not said(result, day=[1_650, *range(300)])


@pytest.mark.parametrize(("model", "keys"), [("ols", {}), ("additive", {"time": "day"})])
def test_a_trend_that_is_carried_forward_needs_no_warning(model, keys):
    assert not said(trained(model, **keys), day=[2_230])


def test_rows_further_along_a_trend_than_training_spanned_are_named():
    [warning] = said(trained("additive", time="day"), day=[2_230, 99_999, 2_900])
    assert "in 1 row, as far as 99,999: row 2. The model extends its trend from" in warning


def test_a_date_is_named_in_days():
    days = pd.date_range("2020-01-01", periods=500)
    frame = pd.DataFrame({"day": days, "y": np.arange(500.0) + np.random.default_rng(0).normal(size=500)})
    result = fitted(frame, target="y", model="additive", params={"shape": "steps"}, folds=2)
    [warning] = said(result, day=["2021-05-18", "2023-01-01"])
    assert "after its training range in 1 row, as far as 2023-01-01: row 2." in warning
    assert "2021-05-14" in warning
