"""Zones, closures, fixed dates and holidays."""

import holidays
import numpy as np
import pandas as pd
import pytest
from dateutil.easter import easter

from foldwise import InputError
from tests.core.forecasting.series import around, fitted, point_forecast
from tests.sweeps import quick_at

DAYS = pd.date_range("2023-09-04", "2024-04-06")  # From a Monday to a Saturday, across two clock changes.
ZONES = ["Europe/Berlin", "Asia/Tokyo", "America/New_York", "Australia/Sydney", "Asia/Kolkata", "UTC"]
SPELLINGS = ["%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%d %H:%M {zone}", "%d %b %Y %H:%M %z", "typed", "parquet"]
HOURS = pd.date_range("2024-02-26", "2024-04-09 23:00", freq="h")
TIMES = {
    "months": pd.date_range("2018-01-01", "2023-12-01", freq="MS"),
    "days": DAYS,
    "mornings": DAYS[DAYS.day_of_week < 5] + pd.Timedelta(hours=9),
    "opening hours": HOURS[(HOURS.hour >= 8) & (HOURS.hour < 14)],
}


@pytest.mark.parametrize("seed", quick_at({1}, range(10)))
def test_the_same_local_times_in_another_zone_or_spelling_change_no_forecast(seed, tmp_path):
    times = list(TIMES.values())[seed % len(TIMES)]
    zone = np.random.default_rng(seed).choice(ZONES)
    spelling = SPELLINGS[seed % len(SPELLINGS)]
    table = around(100 + 10 * times.day_of_week + times.month, times, seed)
    source = table.assign(t=times.tz_localize(str(zone)))
    if spelling == "parquet":
        source.to_parquet(tmp_path / "t.parquet")
        source = tmp_path / "t.parquet"
    elif spelling != "typed":
        typed = source.assign(t=source.t.dt.strftime(spelling.format(zone=zone)))
        source = tmp_path / "t.csv"
        typed.to_csv(source, index=False)

    pd.testing.assert_frame_equal(fitted(source, 3).forecast(0.9), fitted(table, 3).forecast(0.9))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("end", quick_at({1}, ["2024-04-02", "2023-10-31"]))
def test_hours_keep_their_place_in_the_day_across_a_clock_change(end):
    times = pd.date_range(end=end, periods=600, freq="h", tz="Europe/Berlin")
    found = point_forecast(around(100 + 100 * (times.hour == 9), times), 12)
    np.testing.assert_allclose(found.prediction, 100 + 100 * (found.t.dt.hour == 9), rtol=0.06)


@pytest.mark.slow
def test_plans_name_the_same_periods_with_or_without_the_zone():
    times = pd.date_range("2018-01-01", "2024-03-01", freq="MS", tz="Europe/Berlin")
    promotion = np.random.default_rng(0).integers(0, 2, len(times))
    table = around(100 + 30 * promotion, times).assign(promotion=promotion)
    result = fitted(table[:-3], 3, known="promotion")

    for months in (times[-3:], ["2024-01-01", "2024-02-01", "2024-03-01"]):
        found = result.forecast(future=pd.DataFrame({"t": months, "promotion": [1, 0, 1]}))
        np.testing.assert_allclose(found.prediction, [130, 100, 130], rtol=0.05)


@pytest.mark.slow
def test_local_midnights_in_utc_are_refused_with_a_query_that_mends_them():
    table = around(100, TIMES["months"].tz_localize("Europe/Berlin").tz_convert("UTC"))
    with pytest.raises(InputError, match="seem to be in UTC") as refusal:
        fitted(table, 2)
    query = str(refusal.value).partition("such as: ")[2]
    assert list(point_forecast(table, 2, query=query).t.astype(str)) == ["2024-01-01", "2024-02-01"]


@pytest.mark.parametrize("closed", quick_at({0}, [[6], [4, 5], [0, 2, 4, 6]]))
def test_days_that_are_written_as_zero_are_forecast_as_zero(closed):
    def level(days):
        return (500 + 20 * days.day_of_week) * ~days.day_of_week.isin(closed)

    found = fitted(around(level(DAYS), DAYS), 7).forecast(0.9)

    np.testing.assert_allclose(found.prediction, level(pd.DatetimeIndex(found.t)), rtol=0.04)
    assert (found.prediction_high[found.prediction == 0] == 0).all()


@pytest.mark.slow
def test_hours_that_are_written_as_zero_are_forecast_as_zero():
    def level(hours):
        return 50 * ((hours.hour >= 9) & (hours.hour < np.where(hours.day_of_week == 2, 13, 18)))

    found = point_forecast(around(level(HOURS), HOURS), 48)
    np.testing.assert_allclose(found.prediction, level(pd.DatetimeIndex(found.t)), rtol=0.06)


@pytest.mark.filterwarnings("error")
def test_each_series_has_its_own_closed_days():
    open_days = {"A": DAYS, "B": DAYS[DAYS.day_of_week != 0], "C": DAYS[DAYS.day_of_week < 5]}
    table = pd.concat(around(100, days).assign(shop=shop) for shop, days in open_days.items())

    found = point_forecast(table, 7)

    weekdays = found.t.dt.day_of_week.groupby(found.shop).agg(sorted).to_dict()
    assert weekdays == {"A": [*range(7)], "B": [*range(1, 7)], "C": [*range(5)]}


def test_a_rare_sunday_opening_is_left_out_by_name():
    days = DAYS[(DAYS.day_of_week < 6) | (DAYS == "2023-12-17")]
    with pytest.warns(match="seldom has any on Sundays: 2023-12-17"):
        assert point_forecast(around(100, days), 2).t.dt.day_name().tolist() == ["Monday", "Tuesday"]


@pytest.mark.slow
def test_neither_a_shutdown_nor_slow_sales_pass_for_closed_days():
    shutdown = around(100 * ((DAYS < "2024-03-01") | (DAYS > "2024-04-02")), DAYS).assign(shop="shut")
    slow = pd.DataFrame({"t": DAYS, "y": np.random.default_rng(0).poisson(0.3, len(DAYS)), "shop": "slow"})
    assert (fitted(pd.concat([shutdown, slow]), 7).forecast(0.9).prediction_high > 0).all()


@pytest.mark.parametrize(
    ("start", "usual", "special"),
    quick_at({1}, [(2019, 100, 600), (2022, 100, 600), (2021, 100, 0), (2021, -100, -40)]),
)
def test_a_fixed_date_is_learned(start, usual, special):
    days = pd.date_range(f"{start}-01-01", "2025-01-01")
    expected = np.where((days.month == 12) & (days.day == 24), special, usual)
    found = point_forecast(around(expected, days)[:-14], 14)
    np.testing.assert_allclose(found.prediction, expected[-14:], rtol=0.06)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No value for")
def test_one_wild_day_does_not_come_back_and_a_date_without_rows_gets_none():
    days = pd.date_range("2021-01-01", "2024-12-18")
    days = days[days.strftime("%m-%d") != "12-25"]
    found = point_forecast(around(np.where(days == "2023-12-20", 5000, 100), days), 14)
    assert 25 not in set(found.t.dt.day)
    np.testing.assert_allclose(found.prediction, [100] * 13, rtol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("country", "end", "factor"),
    [("US", "2024-12-01", 0.3), ("de-by", "2024-04-03", 0), ("NO", "2024-05-12", 2)],
)
def test_holidays_that_move_are_learned_from_the_country(country, end, factor):
    days = pd.date_range("2021-06-01", end)
    code, _, region = country.upper().partition("-")
    listed = holidays.country_holidays(code, subdiv=region or None)
    expected = np.array([100 * factor if day in listed else 100 for day in days])
    assert (expected[-10:] != 100).any()

    found = point_forecast(around(expected, days)[:-10], 10, holidays=country)

    np.testing.assert_allclose(found.prediction, expected[-10:], rtol=0.07)


def test_one_occurrence_of_a_holiday_is_enough_in_a_noisy_series():
    days = pd.date_range("2023-01-01", "2024-11-28")
    hires = 100 * np.random.default_rng(0).lognormal(0, 0.3, len(days))
    table = pd.DataFrame({"t": days, "y": np.where(days == "2023-11-23", 43, hires)})

    found = point_forecast(table[:-3], 3, holidays="US")

    assert found.prediction.iloc[-1] < 0.7 * found.prediction.iloc[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No value for")
@pytest.mark.parametrize(
    ("closed_on", "end", "left_out"),
    [("Day", "2024-12-01", [28]), ("Day", "2024-12-28", [25]), ("Thanksgiving", "2024-12-01", [])],
)
def test_a_holiday_that_had_no_row_once_gets_none_if_others_had_none(closed_on, end, left_out):
    days = pd.date_range("2023-01-03", end)
    listed = holidays.US()
    history = days[:-7][[closed_on not in listed.get(day, "") for day in days[:-7]]]

    found = point_forecast(around(100, history), 7, holidays="US")

    assert days[-7:].difference(found.t).day.tolist() == left_out


@pytest.mark.parametrize(("frequency", "end"), quick_at({1}, [("W-MON", "2024-04-15"), ("MS", "2024-05-01")]))
def test_easter_moves_the_week_and_the_month_that_hold_it(frequency, end):
    edges = pd.date_range("2012-01-01", end, freq=frequency)
    fridays = pd.DatetimeIndex([easter(year) for year in range(2012, 2025)]) - pd.Timedelta(days=2)
    expected = 100 + 50 * np.diff(fridays.searchsorted(edges))
    found = point_forecast(around(expected, edges[:-1])[:-4], 4, holidays="DE")
    np.testing.assert_allclose(found.prediction, expected[-4:], rtol=0.07)


@pytest.mark.slow
def test_a_holiday_changes_each_hour_of_its_day():
    hours = pd.date_range("2023-01-02", "2024-05-28 23:00", freq="3h")
    is_holiday = pd.Series(hours.date).isin(holidays.US(years=[2023, 2024])).to_numpy()
    expected = np.where((hours.hour == 9) & ~is_holiday, 300, 100)
    found = point_forecast(around(expected, hours)[:-24], 24, holidays="US")
    np.testing.assert_allclose(found.prediction, expected[-24:], rtol=0.15)


@pytest.mark.parametrize(
    ("times", "country", "message"),
    [
        (DAYS, "Narnia", "not a country"),
        (DAYS, "DE-XX", "not a country"),
        (np.arange(60), "US", "needs dates"),
    ],
)
def test_holidays_that_cannot_be_found_are_refused(times, country, message):
    with pytest.raises(InputError, match=message):
        fitted(around(100, times), 2, holidays=country)


@pytest.mark.slow
@pytest.mark.parametrize("start", ["2019-09-01", "2022-09-01"], ids=["four years", "one year"])
def test_the_interval_of_a_holiday_allows_for_an_effect_that_varies(start):
    random = np.random.default_rng(0)
    days = pd.date_range(start, "2024-01-03")
    is_holiday = days.isin(pd.to_datetime(list(holidays.US(years=range(2019, 2025)))))
    levels = np.where(is_holiday, 150 * random.lognormal(0, 0.1, (30, len(days))), 100)
    table = pd.concat([around(level, days, k).assign(shop=f"shop {k}") for k, level in enumerate(levels)])

    result = fitted(table[table.t < "2023-12-21"], 14, holidays="US")
    found = result.forecast(interval=0.9).merge(table, on=["shop", "t"])

    inside = found.y.between(found.prediction_low, found.prediction_high)
    on_holiday = found.t.isin(days[is_holiday])
    assert inside[on_holiday].mean() > 0.8
    assert inside[~on_holiday].mean() == pytest.approx(0.92, abs=0.05)
