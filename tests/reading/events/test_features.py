from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from foldwise.core.errors import InputError
from foldwise.core.events import KeyedTable
from foldwise.reading.events import parts
from foldwise.reading.events.features import compute_features
from tests.reading.events.logs import (
    DAY,
    ORDERS,
    assert_features_agree,
    build,
    order_log,
    typed_orders,
    warnings_of,
)
from tests.sweeps import quick_at


def own_rows(orders, shifts, n_each=4):
    """Return rows whose times are those of some orders, each moved by each shift."""
    some = orders.sample(n_each * len(shifts), random_state=0)
    times = some["at"] + pd.to_timedelta(np.repeat(shifts, n_each))
    return pd.DataFrame({"id": some["customer"], "t": times, "y": np.arange(len(some)) % 2})


@pytest.fixture(scope="module")
def trained():
    orders = order_log()
    shifts = [pd.Timedelta(0), pd.Timedelta(1, "us"), 7 * DAY, 30 * DAY, 90 * DAY]
    return orders, *build(own_rows(orders, shifts), orders, time="t", gap="30 days")


def features_from(orders, rows, profile):
    with typed_orders(orders, profile) as tables:
        return compute_features(profile.events, tables, rows["id"], rows["t"])


@pytest.mark.parametrize("which", quick_at({0}, [slice(k, None, 4) for k in range(4)]))
def test_features_agree_with_pandas_where_events_lie_on_each_boundary(trained, which):
    orders, rows, profile = trained

    assert len({recipe.statistic for recipe in profile.events.recipes}) == 10
    assert {recipe.seconds for recipe in profile.events.recipes} == {
        None,
        7 * 86_400,
        30 * 86_400,
        90 * 86_400,
    }
    assert_features_agree(rows[which], profile, orders)


@pytest.mark.slow
def test_spans_of_hours_agree_with_pandas():
    orders = order_log(n_customers=2, days=20)
    rows = own_rows(orders, [pd.Timedelta(0), pd.Timedelta(hours=8), DAY], n_each=2)

    rows, profile = build(rows, orders, time="t", gap="8 hours")

    assert "orders: distinct channel values, last 8 hours" in rows
    assert_features_agree(rows, profile, orders)


def orders_by_date():
    orders = order_log(n_orders=200, n_customers=3, days=60)[["customer", "at", "amount"]]
    return orders.assign(at=orders["at"].dt.normalize())


@pytest.mark.parametrize(("zone", "n_timed"), quick_at({0}, [(None, 0), (None, 1), ("Asia/Tokyo", 0)]))
def test_an_event_with_a_plain_date_counts_from_the_next_day(zone, n_timed):
    orders = orders_by_date()
    source = own_rows(orders[1:], [pd.Timedelta(0), pd.Timedelta(hours=9), DAY, 7.5 * DAY])
    orders.loc[: n_timed - 1, "at"] = pd.Timestamp("2024-01-01 15:00")
    expected = {"all time": [], "last 7 days": []}
    for customer, day in zip(source["id"], source["t"].dt.normalize(), strict=True):
        earlier = orders[(orders["customer"] == customer) & (orders["at"] < day)]
        expected["all time"].append(len(earlier))
        expected["last 7 days"].append((earlier["at"] >= day - 7 * DAY).sum())

    source["t"] = source["t"].dt.tz_localize(zone)
    rows, _ = build(source, orders.assign(at=orders["at"].dt.tz_localize(zone)), time="t", gap="7 days")

    for span, counts in expected.items():
        assert rows[f"orders: number of rows, {span}"].tolist() == counts
    assert rows["orders: days since the last"].min() >= 1


def test_a_version_that_counted_dates_from_their_midnight_still_does():
    orders = orders_by_date()
    rows, profile = build(own_rows(orders, [pd.Timedelta(hours=9)]), orders, time="t", gap="7 days")
    as_stored = KeyedTable("orders", "customer", "at")
    profile = replace(profile, events=replace(profile.events, tables=(as_stored,)))

    found = features_from(orders, rows, profile)

    assert (found["orders: days since the last"] == 9 / 24).all()


def test_features_are_named_in_words_and_codes_are_not_summed(trained):
    names = trained[2].events.by_name

    assert "orders: mean amount, last 90 days" in names
    assert "orders: share with channel = Bob's shop, all time" in names
    assert "orders: distinct product_id values, all time" in names
    assert not [name for name in names if "total product_id" in name]


@pytest.mark.parametrize("seed", quick_at({1}, range(4)))
def test_nothing_dated_at_or_after_a_rows_time_changes_a_bit_of_its_features(trained, seed):
    orders, rows, profile = trained
    random = np.random.default_rng(seed)
    rows = rows.sample(frac=1, random_state=seed).drop_duplicates("id")
    time_of = rows.set_index("id")["t"]

    def is_later(events):
        return events["at"] >= events["customer"].map(time_of)

    later = orders[is_later(orders)].sample(frac=0.6, random_state=seed)
    changed = later.assign(amount=later["amount"] * 1e9, channel="fax", at=later["at"] + seed * DAY)
    added = order_log(seed + 1)
    on_time = added.head(len(rows)).assign(customer=rows["id"].to_numpy(int), at=rows["t"].to_numpy())
    altered = pd.concat([orders[~is_later(orders)], changed, added[is_later(added)], on_time])
    altered = altered.iloc[random.permutation(len(altered))].reset_index(drop=True)

    found = features_from(altered, rows, profile)

    pd.testing.assert_frame_equal(found, rows[found.columns], check_exact=True)


@pytest.mark.slow
def test_features_do_not_depend_on_how_the_entities_are_split_into_parts(trained, monkeypatch):
    orders, rows, profile = trained
    monkeypatch.setattr(parts, "CELLS_IN_A_PART", 10_000)

    found = features_from(orders, rows, profile)

    pd.testing.assert_frame_equal(found, rows[found.columns], check_exact=True)


@pytest.mark.parametrize("huge", quick_at({0}, [1e15, -1e300]))
def test_a_huge_old_value_costs_later_spans_no_digits(trained, huge):
    orders, _, profile = trained
    times = pd.to_datetime(["2023-01-01", "2023-06-01", "2023-06-02"])
    events = orders.head(3).assign(customer=1, at=times, amount=[huge, 0.1, 0.2])
    rows = pd.DataFrame({"id": [1.0], "t": pd.to_datetime(["2023-06-03"])})

    assert features_from(events, rows, profile)["orders: total amount, last 30 days"].item() == 0.3


def test_an_unknown_entity_has_no_rows_and_a_row_without_id_or_time_has_blanks(trained):
    orders, _, profile = trained
    rows = pd.DataFrame({"id": [999, np.nan, 1], "t": pd.to_datetime(["2023-06-03", "2023-06-03", None])})

    found = features_from(orders, rows, profile)

    assert found["orders: number of rows, all time"][0] == 0
    assert np.isnan(found["orders: days since the last"][0])
    assert found[1:].isna().all(axis=None)


def test_a_column_that_training_summarised_must_still_be_there(trained):
    orders, rows, profile = trained

    with pytest.raises(InputError, match="the table 'orders' has no column 'amount'"):
        features_from(orders.drop(columns="amount"), rows, profile)


@pytest.mark.slow
def test_times_in_different_zones_are_compared_as_instants(trained):
    orders, rows, _ = trained
    in_tokyo = orders.assign(at=orders["at"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    in_new_york = (
        rows["t"].dt.tz_localize("UTC").dt.tz_convert("America/New_York").map(pd.Timestamp.isoformat)
    )

    zoned, profile = build(rows[["id", "t", "y"]].assign(t=in_new_york), in_tokyo, time="t", gap="30 days")
    _, mixed = build(rows[["id", "t", "y"]], in_tokyo, time="t", gap="30 days")

    pd.testing.assert_frame_equal(zoned, rows, check_exact=True)
    assert "zone" not in warnings_of(profile)
    assert "Times in 'orders' have a zone, and some or all in the source have none" in warnings_of(mixed)


def test_tables_without_times_are_summarised_whole_or_looked_up():
    source = pd.DataFrame({"id": ["a", "b", "A", "c"], "y": [1, 0, 1, 0]})
    frames = {
        "pets": pd.DataFrame({"owner": ["a", "a", "A", "b"], "kilos": [4.0, 30.5, 2.0, np.nan]}),
        "plans": pd.DataFrame({"owner": ["b", "a", "A"], "plan": ["gold", "free", "gold"], "fee": [9, 0, 8]}),
    }
    tables = {name: {"source": ORDERS["source"], "key": "owner"} for name in frames}

    rows, _ = build(source, frames=frames, tables=tables)

    assert rows["pets: number of rows"].tolist() == [2, 1, 1, 0]
    assert rows["pets: total kilos"].tolist() == [34.5, 0, 2, 0]
    np.testing.assert_array_equal(rows["pets: mean kilos"], [17.25, np.nan, 2, np.nan])
    assert rows["plans: plan"].fillna("").tolist() == ["free", "gold", "gold", ""]
    np.testing.assert_array_equal(rows["plans: fee"], [0, 9, 8, np.nan])
