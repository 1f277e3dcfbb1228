import numpy as np
import pandas as pd
import pytest

from foldwise.core.experiment import DATAFRAME, Label
from foldwise.reading.events import labels
from foldwise.reading.events.extent import extent_of
from foldwise.reading.events.labels import active_entities, compute_labels
from foldwise.reading.further_tables import open_tables
from tests.reading.events.logs import (
    DAY,
    LAPSED,
    assert_features_agree,
    build,
    customers,
    experiment,
    order_log,
    typed_orders,
    warnings_of,
)

MONTHLY = LAPSED | {"within": "1 month", "every": "2 weeks", "active": "1 month"}
MONTH = pd.DateOffset(months=1)
CUTOFF = pd.Timestamp("2023-03-01")


@pytest.fixture(scope="module")
def built():
    orders = order_log(n_orders=600)
    return orders, *build(customers(), orders, label=MONTHLY)


@pytest.fixture(scope="module")
def few_orders():
    orders = pd.DataFrame(
        {
            "customer": [1, 1, 1, 1, 2, 2],
            "at": CUTOFF + DAY * np.array([29, 0, 3, 30, -1, 30]),
            "amount": [10, 2.5, np.nan, 100, 100, 100],
            "channel": ["app", "web", None, "web", "web", "web"],
            "returned": [False, True, False, True, True, True],
        }
    )
    with open_tables(experiment(), {"orders": orders}) as tables:
        yield tables


def in_window(orders, customer, start, end):
    return orders[(orders["customer"] == customer) & (orders["at"] >= start) & (orders["at"] < end)]


def test_rows_and_labels_agree_with_pandas(built):
    orders, rows, profile = built
    newest = orders["at"].max().normalize() - MONTH
    cutoffs = [
        time for time in pd.date_range(end=newest, periods=20, freq="14D") if time > orders["at"].min()
    ]
    expected = [
        (time, customer, age, str(in_window(orders, customer, time, time + MONTH).empty))
        for time in cutoffs
        for customer, age in customers().to_numpy()
        if not in_window(orders, customer, time - MONTH, time).empty
    ]

    for edge in (cutoffs, pd.DatetimeIndex(cutoffs) + MONTH, pd.DatetimeIndex(cutoffs) - MONTH):
        assert orders["at"].isin(edge).any()
    assert list(rows[["cutoff_time", "id", "age", "y"]].itertuples(index=False)) == expected
    assert profile.events.cutoffs == tuple(cutoffs)
    assert_features_agree(rows.sample(6, random_state=0), profile, orders)


def test_the_entities_that_are_scored_are_those_that_training_would_take(built):
    orders, rows, profile = built
    time = profile.events.cutoffs[3]
    ids = customers()["id"]

    with typed_orders(orders, profile) as tables:
        is_active = active_entities(Label.parse(MONTHLY), profile.events, tables, ids, time)

    assert ids[is_active].tolist() == rows.loc[rows["cutoff_time"] == time, "id"].tolist()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("count(*)", [3, 0]),
        ("SUM(orders.Amount) -- spend", [12.5, 0]),
        ("sum(amount) < 1", ["False", "True"]),
        ("max(amount) > 5", ["True", "False"]),
        ("count(*) FILTER (WHERE channel IS NULL)", [1, 0]),
        ("count_if(channel = 'web') = 0", ["False", "True"]),
        ("count(DISTINCT channel)", [2, 0]),
        ("max(CASE WHEN amount > 5 THEN 1 ELSE 0 END)", [1, 0]),
        ("max((amount > 5)::INTEGER)", [1, 0]),
        ("round(geomean(amount), 6)", [5, np.nan]),
        ("bool_or(returned)", ["True", "False"]),
        ("sum(returned)", [1, 0]),
        ("avg(amount)", [6.25, np.nan]),
        ("coalesce(last(channel), 'none')", ["app", "none"]),
        ("coalesce(date_diff('day', cutoff_time, max(\"at\")), 99)", [29, 99]),
    ],
)
def test_a_value_holds_for_an_entity_with_no_row_in_the_window(built, few_orders, value, expected):
    _, _, profile = built
    label = Label.parse(LAPSED | {"value": value})

    found = compute_labels(label, profile.events, few_orders, pd.Series([1, 2]), pd.Series([CUTOFF] * 2))

    np.testing.assert_array_equal(found.tolist(), expected)


def daily_times(rows_on_last_day):
    return [
        *pd.date_range("2023-01-01", "2023-03-30").repeat(10),
        *[pd.Timestamp("2023-03-31")] * rows_on_last_day,
    ]


@pytest.mark.parametrize(
    ("times", "closed_until", "scoring_time"),
    [
        (daily_times(9), "2023-04-01", "2023-04-01"),
        (daily_times(2), "2023-03-31", "2023-04-01"),
        ([*daily_times(9), pd.Timestamp("2023-03-31 17:30")], "2023-03-31", "2023-03-31 17:30:01"),
        (
            [*daily_times(9), pd.Timestamp("2032-03-01 10:00"), pd.Timestamp("1900-01-01")],
            *["2023-04-01"] * 2,
        ),
        ([*daily_times(9), *[pd.Timestamp("2023-04-20")] * 8], "2023-04-21", "2023-04-21"),
        ([*daily_times(9), *pd.date_range("2023-04-01", periods=12, freq="5D")], *["2023-04-01"] * 2),
        ([*daily_times(9), *pd.date_range("2023-04-01", periods=12).repeat(3)], "2023-04-12", "2023-04-13"),
    ],
    ids=["dates", "an unfinished day", "times", "stray dates", "an outage", "pre-orders", "a low season"],
)
def test_the_data_say_where_they_end(built, times, closed_until, scoring_time):
    with typed_orders(pd.DataFrame({"customer": 1, "at": times}), built[2]) as tables:
        extent = extent_of(tables["orders"], built[2].events.table("orders"))

    assert extent.first == pd.Timestamp("2023-01-01")
    assert extent.closed_until(Label.parse(LAPSED).within) == pd.Timestamp(closed_until)
    assert extent.scoring_time == pd.Timestamp(scoring_time)


@pytest.mark.slow
def test_a_mistyped_year_closes_no_window_and_rows_without_a_time_count_nowhere(built):
    orders, rows, _ = built
    spoilt = orders.head(3).assign(at=pd.to_datetime(["2032-01-01", None, None]))

    found, profile = build(customers(), pd.concat([orders, spoilt], ignore_index=True), label=MONTHLY)

    pd.testing.assert_frame_equal(found, rows)
    assert "has 1 row dated far outside" in warnings_of(profile)
    assert "Left out 2 rows of 'orders' with a blank time 'at'" in warnings_of(profile)


@pytest.mark.slow
def test_a_source_that_is_the_event_table_gives_only_its_ids(built):
    orders, rows, _ = built

    found, _ = build(orders, orders, id="customer", label=MONTHLY)

    expected = rows.drop(columns="age").rename(columns={"id": "customer"})
    pd.testing.assert_frame_equal(found, expected.sort_values(["cutoff_time", "customer"], ignore_index=True))


def test_a_further_id_of_the_entities_is_no_feature(built):
    source = customers().assign(account=[f"AC-{number * 37}x" for number in range(27)])

    rows, _ = build(source, built[0][["customer", "at"]], label=MONTHLY)

    assert "account" not in rows


@pytest.mark.slow
def test_as_of_gives_what_the_data_of_that_day_would_have_given(built):
    orders = built[0]
    as_of = orders["at"].sort_values().iloc[400]

    _, replayed = build(customers(), orders, label=MONTHLY, as_of=as_of)
    _, then = build(customers(), orders[orders["at"] < as_of].reset_index(drop=True), label=MONTHLY)

    assert replayed.fingerprint == then.fingerprint != built[2].fingerprint
    assert replayed.events == then.events
    assert "`as_of` left the source uncut" in warnings_of(replayed)


@pytest.mark.slow
def test_as_of_cuts_a_source_that_holds_the_events_before_its_query(built):
    orders = built[0]
    query = 'SELECT customer AS id, max("at") AS latest FROM source GROUP BY 1'

    rows, _ = build(orders, orders[["customer", "at"]], query=query, label=LAPSED, as_of="2023-04-01")

    assert rows["latest"].max() == orders["at"][orders["at"] < "2023-04-01"].max()


@pytest.mark.slow
def test_rows_do_not_depend_on_how_the_entities_are_split_into_blocks(built, monkeypatch):
    monkeypatch.setattr(labels, "CELLS_IN_A_BLOCK", 100)

    assert build(customers(), built[0], label=MONTHLY)[1].fingerprint == built[2].fingerprint


def test_as_of_names_the_tables_that_it_cannot_cut():
    source = pd.DataFrame({"id": range(20), "t": pd.date_range("2023-01-01", periods=20)})
    keys = {"tables": {"outcomes": {"source": DATAFRAME}}, "query": "FROM source JOIN outcomes USING (id)"}
    frames = {"outcomes": pd.DataFrame({"id": range(20), "y": np.arange(20) ** 2})}

    _, profile = build(source, frames=frames, time="t", as_of="2023-01-11", **keys)

    assert "`as_of` left the table 'outcomes' uncut" in warnings_of(profile)


def test_as_of_cuts_the_users_own_rows_before_their_query_and_by_their_gap():
    source = pd.DataFrame({"t": pd.date_range("2023-01-01", periods=20), "y": np.arange(20) ** 2})
    keys = {"id": [], "tables": {}, "time": "t", "as_of": "2023-01-11"}

    queried, _ = build(source, query="SELECT *, max(y) OVER () AS top FROM source", **keys)
    known, _ = build(source, gap="3 days", **keys)

    assert queried["top"].tolist() == [81] * 10
    assert known["t"].max() == pd.Timestamp("2023-01-08")
