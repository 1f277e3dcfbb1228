"""A log with an outage, lost amounts or copied rows gives the sound log's labels, or is refused."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from foldwise.core.data.outages import find_outages
from foldwise.core.errors import InputError
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.reading.sources import open_table
from tests.reading.events.logs import DAY, LAPSED, ORDERS, START, build, customers, order_log, warnings_of

SPEND = LAPSED | {"value": "sum(amount)"}
LABELS = ["id", "cutoff_time", "y"]


@cache
def orders():
    return order_log(n_orders=2000, days=300).dropna(subset="amount")[["customer", "at", "amount"]]


@cache
def sound_rows():
    return build(customers(), orders(), label=SPEND)[0]


def is_within(first, end):
    return orders()["at"].between(START + first * DAY, START + end * DAY, "left")


def assert_sound_labels_but_at(rows, days):
    kept = sound_rows()[~sound_rows().cutoff_time.isin([START + day * DAY for day in days])]
    pd.testing.assert_frame_equal(rows[LABELS], kept[LABELS].reset_index(drop=True))


def with_query(query):
    return {"orders": ORDERS | {"query": query}}


@pytest.mark.parametrize(
    ("gaps", "found"),
    [
        ([(100, 130)], [100]),
        ([(100, 130), (250, 280)], [100, 250]),
        ([(100, 130), (470, 500)], []),
        ([(100, 130), (495, 525)], [100, 495]),
        ([(357, 367)], []),
    ],
    ids=["a month", "two months", "a season", "13 months apart", "Christmas"],
)
def test_a_gap_is_a_season_only_if_it_recurs_on_the_calendar(gaps, found):
    rows = pd.Series(10, range(700)).drop([day for gap in gaps for day in range(*gap)])

    assert [outage.first for outage in find_outages(rows) if not outage.may_be_closure] == found


def test_a_missing_month_of_totals_is_an_outage():
    months = (pd.date_range("1970-01-01", periods=30, freq="MS") - pd.Timestamp(0)).days
    rows = pd.Series(50, months)

    assert not find_outages(rows)
    assert [outage.stretch for outage in find_outages(rows.drop(59))] == ["from 1970-02-02 to 1970-03-31"]


@pytest.mark.slow
def test_cutoffs_beside_an_outage_are_left_out_unless_it_is_marked_as_a_closure():
    gappy = orders()[~is_within(119, 149) & ~is_within(209, 239)]
    marks = pd.DataFrame({"at": START + DAY * np.r_[119:149, 209:239]})

    rows, profile = build(customers(), gappy, label=SPEND)
    closed, _ = build(customers(), pd.concat([gappy, marks]), label=SPEND)

    assert_sound_labels_but_at(rows, [119, 149, 209, 239])
    assert "wrong at 4 cutoffs" in warnings_of(profile)
    assert len(closed) == len(sound_rows())
    with pytest.raises(InputError, match="wrong at every cutoff"):
        build(customers(), gappy, label=SPEND | {"within": "150 days"})


@pytest.mark.slow
def test_lost_amounts_give_no_labels_and_no_totals_unless_a_blank_means_zero():
    blanked = orders().assign(amount=orders().amount.mask(is_within(239, 300)))

    rows, _ = build(customers(), blanked, label=SPEND)
    meant, _ = build(customers(), blanked, label=SPEND | {"value": "sum(coalesce(amount, 0))"})

    assert_sound_labels_but_at(rows, [239, 269])
    assert "orders: total amount, last 30 days" in sound_rows().columns.difference(rows.columns)
    assert len(meant) == len(sound_rows())


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 280], ids=["doubled", "an overlap"])
def test_copied_rows_are_refused_unless_the_query_removes_them(first):
    copied = pd.concat([orders(), orders()[is_within(first, 300)]]).sample(frac=1, random_state=0)
    totals = 'SELECT customer, "at", sum(amount) AS amount FROM source GROUP BY ALL'

    for tables in ({"orders": ORDERS}, with_query(totals)):
        with pytest.raises(InputError, match="more than once"):
            build(customers(), copied, label=SPEND, tables=tables)
    rows, _ = build(customers(), copied, label=SPEND, tables=with_query("SELECT DISTINCT * FROM source"))

    assert_sound_labels_but_at(rows, [])


@pytest.mark.slow
def test_scattered_identical_lines_are_kept():
    lines = pd.concat([orders(), orders().sample(frac=0.2, random_state=0)])

    rows, _ = build(customers(), lines, label=SPEND)

    assert rows.y.sum() / sound_rows().y.sum() == pytest.approx(1.2, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [{"period": "day"}, {"query": 'SELECT "at"::DATE AS "at", sum(amount) AS amount FROM source GROUP BY 1'}],
)
def test_a_forecast_refuses_a_log_whose_files_overlap(keys):
    experiment = Experiment.parse(
        {"name": "sales", "source": DATAFRAME, "time": "at", "target": "amount", "horizon": 7} | keys
    )
    log = pd.concat([orders(), orders()[is_within(290, 300)]])

    with pytest.raises(InputError, match="2023-10-18 to 2023-10-27"), open_table(experiment, log):
        pass


@pytest.mark.slow
def test_a_route_that_is_flown_twice_every_day_is_no_copy():
    routes = pd.DataFrame({"route": range(40), "amount": 100.0 + np.arange(40), "daily": [1, 1, 2, 3] * 10})
    log = routes.merge(pd.DataFrame({"at": START + DAY * np.arange(200)}), how="cross")
    log = log.loc[log.index.repeat(log.daily)]
    keys = {"time": "at", "target": "amount", "horizon": 7, "period": "day"}

    with open_table(Experiment.parse({"name": "flights", "source": DATAFRAME} | keys), log) as table:
        assert table.profile.n_rows == 200 * 70


@pytest.mark.slow
@pytest.mark.parametrize("query", [None, 'SELECT customer, "at", amount FROM source'])
def test_lines_that_total_an_order_are_refused_until_they_are_filtered_out(query):
    parts = [orders().assign(item=item, amount=orders().amount / 2) for item in ("tea", "cake")]
    lines = pd.concat([*parts, orders().assign(item="Total")]).sort_index(kind="stable")

    with pytest.raises(InputError, match=r"'Total' in 'item' sum other rows.*tables\.orders\.query"):
        build(customers(), lines, label=SPEND, tables=with_query(query))
    rows, _ = build(customers(), lines, label=SPEND, tables=with_query("FROM source WHERE item <> 'Total'"))

    assert_sound_labels_but_at(rows, [])
