from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.tseries.holiday import USFederalHolidayCalendar

from foldwise import InputError
from foldwise.core.forecasting.periods import find_calendar
from tests.core.forecasting.series import around, forecaster, monthly, point_forecast


@pytest.mark.parametrize(
    ("frequency", "name", "season"),
    [
        ("h", "hour", 24),
        ("D", "day", 7),
        ("B", "weekday", 5),
        ("W", "week", 52),
        ("4W", "period", 13),
        ("MS", "month", 12),
        ("ME", "month", 12),
        ("QE", "quarter", 4),
        ("YS", "year", 1),
        ("BMS", "month", 12),
        ("BME", "month", 12),
        ("BQS", "quarter", 4),
        ("WOM-2TUE", "month", 12),
        ("LWOM-FRI", "month", 12),
    ],
)
def test_dates_go_on_as_pandas_continues_them(frequency, name, season):
    dates = pd.Series(pd.date_range("1999-01-01", periods=45, freq=frequency))
    calendar = find_calendar(dates[:30].drop(7))
    assert (calendar.name, calendar.season) == (name, season)
    assert list(calendar.labels(calendar.numbers(dates[:1])[0] + np.arange(45))) == list(dates)


@pytest.mark.parametrize("start", ["2018-01-28", "2018-01-29", "2018-01-30 17:30", "2018-01-31"])
def test_a_day_of_the_month_comes_back_after_february(start):
    dates = pd.Series([pd.Timestamp(start) + pd.DateOffset(months=k) for k in range(66)])
    calendar = find_calendar(dates[:62])
    assert list(calendar.labels(calendar.numbers(dates[:1])[0] + np.arange(66))) == list(dates)


@pytest.mark.parametrize(
    ("frequency", "is_open", "seasons"),
    [
        ("D", "day < 6", (6, 312, 313.1)),
        ("D", "day not in (4, 5)", (5, 260, 260.9)),
        ("D", "day in (1, 3, 5)", (3, 156, 156.5)),
        ("D", "day in (0, 3)", (2, 104, 104.4)),
        ("h", "7 <= hour < 17", (10, 70)),
        ("h", "hour >= 18 or hour < 2", (8, 56)),
        ("h", "hour in (9, 13, 18)", (3, 21)),
        ("30min", "day < 5 and 9 <= hour < 17", (16, 80)),
        ("h", "day < 6 and 9 <= hour < 18 and (day < 5 or hour < 13)", (49,)),
    ],
)
def test_closed_days_and_hours_are_skipped(frequency, is_open, seasons):
    times = pd.date_range("2024-01-01", "2024-04-30", freq=frequency)
    times = pd.DataFrame({"t": times, "day": times.day_of_week, "hour": times.hour}).query(is_open).t
    calendar = find_calendar(times[times < "2024-03-01"].drop(times.index[7]))
    assert calendar.seasons == seasons
    assert list(calendar.labels(calendar.numbers(times[:1])[0] + np.arange(len(times)))) == list(times)


@pytest.mark.parametrize("seed", range(5))
def test_gaps_at_random_close_no_hour(seed):
    hours = pd.Series(pd.date_range("2024-01-01", periods=24 * 20, freq="h"))
    assert not find_calendar(hours.sample(frac=0.75, random_state=seed)).opening_times


@pytest.mark.parametrize(
    ("typed", "following", "season"),
    [
        (["2020-W51", "2020-W52", "2020-W53"], "2021-W01", 52),
        (["Q2 2019", "Q3 2019", "Q4 2019"], "Q1 2020", 4),
        (["2019Q2", "2019Q3", "2019Q4"], "2020Q1", 4),
        (["Oct-99", "Nov-99", "Dec-99"], "Jan-00", 12),
        (["2019M10", "2019M11", "2019M12"], "2020M01", 12),
        ([201910.0, 201911.0, 201912.0], 202001, 12),
        ([202350.0, 202351.0, 202352.0], 202401, 52),
        ([202051.0, 202052.0, 202053.0], 202101, 52),
        ([20232.0, 20233.0, 20234.0], 20241, 4),
        ([20231229.0, 20231230.0, 20231231.0], 20240101, 7),
        ([2023123121.0, 2023123122.0, 2023123123.0], 2024010100, 24),
        ([2018.0, 2019.0, 2020.0], 2021, 1),
        ([1960.25, 1960.5, 1960.75], 1961, 4),
    ],
)
def test_typed_periods_go_on_as_they_were_typed(typed, following, season):
    calendar = find_calendar(column := pd.Series(typed))
    assert calendar.labels(calendar.numbers(column)[-1:] + 1)[0] == following
    assert calendar.season == season


@pytest.mark.parametrize(
    ("name", "following"), [("week", 202413), ("YearWk", 202413), ("KW", 202413), ("sales_month", 202501)]
)
def test_a_name_tells_weeks_from_months(name, following):
    column = pd.Series(202401.0 + np.arange(12), name=name)
    calendar = find_calendar(column)
    assert calendar.labels(calendar.numbers(column)[-1:] + 1)[0] == following


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_months_that_could_be_weeks_are_named_until_a_second_year_settles_it():
    table = around(100, [*range(202401, 202413), 202501])
    with pytest.warns(match="read as months, but could also be weeks"):
        point_forecast(table[:12], 2)
    assert list(point_forecast(table, 2).t) == [202502, 202503]


@pytest.mark.parametrize(("holidays", "following"), [(USFederalHolidayCalendar(), "01-02"), (None, "01-01")])
def test_a_first_working_day_skips_holidays_unless_the_history_does_not(holidays, following):
    first_days = pd.date_range(
        "2021-01-01", "2023-12-31", freq=pd.offsets.CustomBusinessMonthBegin(calendar=holidays)
    )
    calendar = find_calendar(pd.Series(first_days), holidays="US")
    assert calendar.label(calendar.numbers(pd.Series(first_days))[-1] + 1) == f"2024-{following}"


@cache
def forecast_of_dates():
    return forecaster(monthly()).forecast()


@pytest.mark.slow
@pytest.mark.parametrize("spelling", ["%b-%y", "%Y-%m", "%B %Y", "%d/%m/%Y", "%Y%m"])
def test_a_file_gives_the_same_forecast_however_its_months_are_typed(spelling, tmp_path):
    table = monthly()
    typed = table.assign(month=table.month.dt.strftime(spelling)).sample(frac=1, random_state=0)
    typed.to_csv(file := tmp_path / "sales.csv", index=False)
    found = forecaster(file, read={"day_first": True}).forecast()
    np.testing.assert_allclose(found.prediction, forecast_of_dates().prediction)


def test_a_missing_period_is_named_and_the_season_keeps_its_place():
    table = monthly(noise=0.005)
    result = forecaster(table.drop([88, 89]))
    with pytest.warns(match="No value for 2 months: 2017-05-01 and 2017-06-01"):
        found = result.forecast()
    np.testing.assert_allclose(found.prediction, monthly(102, noise=0).sales[96:], rtol=0.03)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.concat([monthly(), monthly()[5:6]]), "2010-06-01 is repeated, in rows 6 and 97"),
        (monthly().assign(month=np.r_[0:95, 95.5]), "irregular: 95.5 lies between"),
        (monthly().assign(month=np.r_[0:95, 900]), "irregular, since most periods have no value"),
        (monthly().assign(month=[f"spring {k}" for k in range(96)]), "'spring 0', which is not a period"),
        (monthly(10), "too few to backtest a horizon of 6"),
        (monthly().assign(sales=4.0), "never changes"),
    ],
)
def test_a_table_that_is_no_series_is_refused_by_name(table, message):
    with pytest.raises(InputError, match=message):
        forecaster(table)
