"""An event counts only once the day or the period that its time names has ended."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from foldwise.core.errors import InputError
from foldwise.core.events import KeyedTable
from foldwise.core.experiment import Label
from foldwise.core.table import Column
from foldwise.reading.events.dating import with_dating
from foldwise.reading.events.labels import compute_labels
from tests.reading.events.logs import DAY, ORDERS, START, build, customers, order_log, typed_orders
from tests.sweeps import quick_at

MONTHS = pd.date_range(START, periods=8, freq="MS")
SPEND = {"table": "orders", "value": "sum(amount)", "within": "1 month"}


def dating_of(times, name="at"):
    """Return the period that these times are found to start, or "dates" or "instants"."""
    profile = SimpleNamespace(by_name={name: Column(name, "date", 0, 0)}, n_rows=len(times))
    table = SimpleNamespace(profile=profile, batches=lambda _: [pd.DataFrame({name: times})])
    keyed = with_dating(KeyedTable("events", "id", name), table, None, is_for_label=False)
    return str(keyed.period or ("dates" if keyed.is_dated_by_day else "instants"))


def every(step, n=2_000):
    return pd.date_range(START, periods=n, freq=step)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (every("h"), "instants"),
        (every("12h"), "instants"),
        (every("6h").append(every("1001s", 50)), "instants"),
        (every("1001s"), "instants"),
        (every("1001s").append(every("D", 5)), "dates"),
        (every("h").append(every("D", 100)), "dates"),
        (every("D"), "dates"),
        (every("MS", 3), "1 month"),
        (every("MS", 12).repeat(20).append(every("17D", 2)), "1 month"),
        (every("8MS", 2), "1 month"),
        (every("BMS", 12), "1 month"),
        (every("WOM-2TUE", 12), "1 month"),
        (every("BME", 12), "dates"),
        (every("W-MON", 12).delete(4).append(every("W-MON", 12)[[4]] + DAY), "1 week"),
        (every("ME", 12), "dates"),
        (every("MS", 12) + 14 * DAY, "1 month"),
        (every("MS", 12) + 27 * DAY, "dates"),
        (every("MS", 2) + 14 * DAY, "dates"),
        (every("SMS", 12), "dates"),
        (every("QS-FEB", 6), "3 months"),
        (every("YS-APR", 3), "1 year"),
        (every("W-MON", 9), "1 week"),
        (every("2W-SUN", 9), "2 weeks"),
        (every("W-SAT", 9), "1 week"),
        (every("W-MON", 3), "dates"),
        (every("W-SUN", 60)[[10, 12, 15, 16, 18, 21, 23, 24, 27, 31, 59]], "dates"),
    ],
)
def test_the_times_show_what_they_stand_for(times, expected):
    assert dating_of(times) == expected


def test_sundays_that_are_named_as_ends_start_no_week():
    assert dating_of(every("W-SUN", 9), "week_ending") == "dates"
    assert dating_of(every("W-SUN", 9), "spend_week") == "1 week"


def test_in_one_column_dates_count_from_the_next_day_and_times_are_exact():
    orders = order_log(n_orders=150, n_customers=2, days=30)[["customer", "at"]]
    orders["at"] += pd.to_timedelta(np.where(orders["at"].dt.hour, orders.index + 1, 0), "s")
    source = pd.DataFrame({"id": 1, "t": START + pd.to_timedelta(np.arange(9, 700, 17), "h")})
    own = orders["at"][orders["customer"] == 1]
    known_from = own.where(own.dt.hour > 0, own + DAY - pd.Timedelta(1, "us"))

    rows, _ = build(source.assign(y=source.index % 2), orders, time="t", gap="7 days")

    seen = [own[known_from < time] for time in source["t"]]
    recent = [known_from.between(time - 7 * DAY, time, "left").sum() for time in source["t"]]
    assert rows["orders: number of rows, all time"].tolist() == list(map(len, seen))
    assert rows["orders: number of rows, last 7 days"].tolist() == recent
    assert rows["orders: days with a row, all time"].tolist() == [each.dt.date.nunique() for each in seen]
    since = [(time - each.max()) / DAY for time, each in zip(source["t"], seen, strict=True)]
    np.testing.assert_allclose(rows["orders: days since the last"], pd.Series(since, dtype=float))


def monthly_totals(zone=None):
    """Return two customers' totals, each of which is its month's number."""
    months = MONTHS.repeat(2)
    return pd.DataFrame({"customer": [1, 2] * 8, "at": months.tz_localize(zone), "amount": months.month})


@pytest.mark.parametrize(
    ("zone", "period", "expected"),
    quick_at(
        {0},
        [
            (None, None, [2, 2, 2, 3, 3]),
            ("Europe/Berlin", None, [2, 2, 2, 3, 3]),
            ("America/New_York", None, [1, 2, 2, 2, 3]),
            (None, "day", [2, 2, 3, 3, 3]),
            (None, "instant", [2, 3, 3, 3, 4]),
        ],
    ),
)
def test_a_months_total_counts_from_the_months_end_unless_declared_otherwise(zone, period, expected):
    times = [
        "2023-03-01 00:00",
        "2023-03-01 09:00",
        "2023-03-31 20:00",
        "2023-04-01 00:00",
        "2023-04-01 09:00",
    ]
    source = pd.DataFrame({"id": 1, "t": pd.to_datetime(times), "y": [0, 1, 0, 1, 0]})
    tables = {"orders": ORDERS | {"period": period}}

    rows, profile = build(source, monthly_totals(zone), time="t", tables=tables)

    notes = " ".join(note.message for note in profile.notes)
    assert rows["orders: last amount"].tolist() == expected
    if period is None:
        assert rows["orders: total amount, last 28 days"].tolist() == expected
    assert ("set tables.orders.period to day or instant" in notes) == (period is None)


@pytest.mark.slow
@pytest.mark.parametrize(("period", "expected"), [(None, [2, 3]), ("day", [3, 3])])
def test_a_total_that_is_dated_in_mid_month_counts_from_the_months_end(period, expected):
    source = pd.DataFrame({"id": 1, "t": pd.to_datetime(["2023-03-20", "2023-04-01"]), "y": [0, 1]})
    totals = monthly_totals().assign(at=lambda rows: rows["at"] + 14 * DAY)

    rows, _ = build(source, totals, time="t", tables={"orders": ORDERS | {"period": period}})

    assert rows["orders: last amount"].tolist() == expected


@pytest.mark.parametrize("zone", quick_at({0}, [None, "Europe/Berlin", "America/New_York"]))
def test_a_label_of_months_has_whole_months_and_leaves_out_the_newest(zone):
    rows, profile = build(customers(2), monthly_totals(zone), label=SPEND)

    assert rows["cutoff_time"].unique().tolist() == MONTHS[1:-1].tolist()
    assert rows["y"].tolist() == rows["cutoff_time"].dt.month.tolist()
    assert (rows["orders: total amount, last 28 days"] == rows["y"] - 1).all()
    assert len(profile.tables[0].checksums.days) == len(MONTHS) - 1


@pytest.mark.slow
def test_inside_a_month_its_total_is_the_outcome_and_is_cut_by_as_of():
    middle = pd.Timestamp("2023-06-15")

    _, profile = build(customers(2), monthly_totals(), label=SPEND, as_of=middle)
    with typed_orders(monthly_totals(), profile) as tables:
        outcome = compute_labels(
            Label.parse(SPEND), profile.events, tables, pd.Series([1]), pd.Series([middle])
        )

    assert profile.tables[0].last == "2023-05-01"
    assert outcome.item() == 6


@pytest.mark.slow
@pytest.mark.parametrize("key", ["within", "every"])
def test_a_label_may_not_split_a_period(key):
    with pytest.raises(InputError, match=f"Give `{key}` as a multiple of 1 month"):
        build(customers(2), monthly_totals(), label=SPEND | {key: "30 days"})


@pytest.mark.slow
def test_weeks_that_may_be_dated_by_their_end_are_kept_from_a_finer_table():
    sundays = every("W-SUN", 9)
    # The newest week is unfinished, so it has few rows.
    weeks = pd.DataFrame({"customer": [1, 2, 3] * 9, "at": sundays.repeat(3), "amount": range(27)})[:-2]
    visits = pd.DataFrame({"customer": 1, "at": every("D", 60)})

    def cutoff_days(period):
        tables = {"orders": ORDERS | {"period": period}, "visits": ORDERS}
        frames = {"orders": weeks, "visits": visits}
        rows, _ = build(customers(3), frames=frames, label=SPEND | {"within": "1 week"}, tables=tables)
        return set(rows["cutoff_time"].dt.day_name())

    with pytest.raises(InputError, match="dated on Sundays, which may start or end"):
        cutoff_days(None)
    assert cutoff_days("day") == {"Monday"}
    assert cutoff_days("week") == {"Sunday"}


def test_no_cutoff_splits_a_month_that_is_dated_by_its_end_if_a_finer_table_could_see_it():
    totals = monthly_totals().assign(at=lambda rows: rows["at"] + pd.offsets.MonthEnd())
    frames = {"orders": totals, "visits": pd.DataFrame({"customer": 1, "at": every("D", 200)})}
    tables = dict.fromkeys(frames, ORDERS)

    rows, _ = build(customers(2), frames=frames, label=SPEND, tables=tables)

    assert rows["cutoff_time"].dt.is_month_start.all()
    with pytest.raises(InputError, match="Give `within` and `every` as multiples of 1 month"):
        build(customers(2), frames=frames, label=SPEND | {"every": "1 week"}, tables=tables)


@pytest.mark.slow
def test_a_window_holds_whole_months_that_are_dated_by_their_last_working_days():
    totals = monthly_totals().assign(at=lambda rows: rows["at"] + pd.offsets.BMonthEnd())
    assert not totals["at"].dt.is_month_end.all()

    rows, _ = build(customers(2), totals, label=SPEND)

    assert rows["cutoff_time"].dt.is_month_start.all()
    with pytest.raises(InputError, match="A window of 30 days would hold more of them at some cutoffs"):
        build(customers(2), totals, label=SPEND | {"within": "30 days"})


@pytest.mark.slow
def test_a_window_and_a_span_hold_whole_months_of_a_lone_table_that_is_dated_by_their_ends():
    totals = monthly_totals().assign(at=lambda rows: rows["at"] + pd.offsets.MonthEnd())

    rows, _ = build(customers(2), totals, label=SPEND)

    assert (rows["orders: total amount, last 28 days"] == rows["y"] - 1).all()
    with pytest.raises(InputError, match="A window of 30 days would hold more of them at some cutoffs"):
        build(customers(2), totals, label=SPEND | {"within": "30 days"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "n_others", "is_fee", "expected"),
    [
        ("MS", 10, False, "1 month"),
        ("MS", 150, False, "1 month"),
        ("MS", 10, True, "None"),
        ("W-MON", 20, False, "1 week"),
        ("W-MON", 100, False, "None"),
    ],
)
def test_corrections_leave_totals_their_period_and_purchases_give_fees_none(step, n_others, is_fee, expected):
    random = np.random.default_rng(0)
    totals = pd.DataFrame({"customer": np.tile(range(1, 61), 8), "at": every(step, 8).repeat(60)})
    totals["amount"] = totals["customer"] % 3 + 9.5 if is_fee else random.gamma(2, 50, len(totals))
    others = totals.sample(n_others, random_state=0).assign(amount=-5.0)
    others["at"] += DAY * random.integers(2, 25 if step == "MS" else 7, n_others)
    source = customers(60).assign(t=START + 40 * DAY, y=np.arange(60) % 2)

    _, profile = build(source, pd.concat([totals, others]), time="t")

    assert str(profile.events.table("orders").period) == expected
