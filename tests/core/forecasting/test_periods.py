import numpy as np
import pandas as pd
import pytest

from foldwise import InputError
from foldwise.core.forecasting.periods import find_calendar
from tests.core.forecasting.series import forecaster, monthly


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
    ],
)
def test_dates_go_on_as_pandas_continues_them(frequency, name, season):
    dates = pd.Series(pd.date_range("1999-01-01", periods=45, freq=frequency))
    calendar = find_calendar(dates[:30].drop(7))
    assert (calendar.name, calendar.season) == (name, season)
    assert list(calendar.labels(calendar.numbers(dates[:1])[0] + np.arange(45))) == list(dates)


@pytest.mark.parametrize(
    ("typed", "following", "season"),
    [
        (["2020-W51", "2020-W52", "2020-W53"], "2021-W01", 52),
        (["Q2 2019", "Q3 2019", "Q4 2019"], "Q1 2020", 4),
        (["2019Q2", "2019Q3", "2019Q4"], "2020Q1", 4),
        (["Oct-99", "Nov-99", "Dec-99"], "Jan-00", 12),
        (["2019M10", "2019M11", "2019M12"], "2020M01", 12),
        ([201910.0, 201911.0, 201912.0], 202001, 12),
        ([2018.0, 2019.0, 2020.0], 2021, 1),
        ([1960.25, 1960.5, 1960.75], 1961, 4),
    ],
)
def test_typed_periods_go_on_as_they_were_typed(typed, following, season):
    calendar = find_calendar(column := pd.Series(typed))
    assert calendar.labels(calendar.numbers(column)[-1:] + 1)[0] == following
    assert calendar.season == season


@pytest.mark.parametrize("spelling", ["%b-%y", "%Y-%m", "%B %Y", "%d/%m/%Y", "%Y%m"])
def test_a_file_gives_the_same_forecast_however_its_months_are_typed(spelling, tmp_path):
    table = monthly()
    typed = table.assign(month=table.month.dt.strftime(spelling)).sample(frac=1, random_state=0)
    typed.to_csv(file := tmp_path / "sales.csv", index=False)
    found = forecaster(file, read={"day_first": True}).forecast()
    np.testing.assert_allclose(found.prediction, forecaster(table).forecast().prediction)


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
