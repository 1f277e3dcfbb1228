"""`leakage` on the columns of an entity table, which have no date."""

import numpy as np
import pandas as pd
import pytest

from foldwise.core.checks.leakage import leakage
from tests.core.shop import CUSTOMERS, DATED, ORDERS, built, evidence_of
from tests.sweeps import quick_at

END = ORDERS["at"].max()


def summaries(orders=ORDERS, end=END):
    by_customer = orders.groupby("id")
    found = {
        "lifetime_orders": by_customer.size(),
        "lifetime_spend": by_customer.amount.sum().round(2),
        "days_idle": (end - by_customer["at"].max()).dt.days,
    }
    return CUSTOMERS.join(pd.DataFrame(found), on="id")


def traits():
    first = ORDERS.sort_values("at").drop_duplicates("id").set_index("id")
    random = np.random.default_rng(1)
    return CUSTOMERS.assign(
        signed_up=CUSTOMERS.id.map(first["at"]),
        first_amount=CUSTOMERS.id.map(first.amount),
        household=random.integers(1, 6, len(CUSTOMERS)),
        age=random.integers(18, 80, len(CUSTOMERS)),
    )


def named(table):
    """Return each undated column that is named, and whether that is beyond doubt."""
    return {each.name: each.is_certain for each in table.profile.events.undated if each.leak}


THREE = dict.fromkeys(["lifetime_orders", "lifetime_spend", "days_idle"], True)


@pytest.mark.slow
def test_summaries_of_the_whole_log_fail_and_a_true_trait_is_only_assumed():
    table = built(summaries())

    finding = leakage(evidence_of(table))
    mended = leakage(evidence_of(table, exclude=finding.columns))

    assert (finding.status, set(finding.columns)) == ("FAIL", set(THREE))
    assert mended.status == "PASS"
    assert "Assumed not to change over time: channel." in mended.message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("export", "keys"),
    [
        (summaries(), {"as_of": "2024-01-01"}),
        (summaries(ORDERS[ORDERS["at"] < "2023-12-01"], pd.Timestamp("2023-12-01")), {}),
        (summaries(end=pd.Timestamp("2026-01-01")), {}),
    ],
    ids=["after the log", "before its end", "counted to today"],
)
def test_they_are_found_whenever_they_were_computed(export, keys):
    assert named(built(export, **keys)) == THREE


@pytest.mark.slow
def test_so_are_columns_derived_from_them_and_later_dates():
    whole = summaries()
    source = traits().assign(
        log_spend=np.log(whole.lifetime_spend),
        basket=whole.lifetime_spend / whole.lifetime_orders,
        tier=pd.qcut(whole.lifetime_spend, 3, labels=["bronze", "silver", "gold"]).astype(str),
        is_gone=np.where(whole.days_idle > 90, "yes", "no"),
        last_order=CUSTOMERS.id.map(ORDERS.groupby("id")["at"].max()),
        contract_ends=END + pd.to_timedelta(CUSTOMERS.id % 500 - 200, "D"),
    )

    found = named(built(source))

    assert set(found) == set(source) - set(traits())
    assert found["log_spend"] and found["last_order"]
    assert not found["contract_ends"]


@pytest.mark.parametrize("seed", quick_at({0}, range(3)))
def test_a_trait_that_sets_the_rate_or_the_amounts_exactly_is_not_named(seed):
    random = np.random.default_rng(seed)
    source = pd.DataFrame({"id": range(300), "seats": random.integers(1, 60, 300)})
    source["plan"] = random.choice(["small", "large"], 300)
    ids = np.repeat(source.id.to_numpy(), random.poisson(source.seats * 2))
    orders = pd.DataFrame({"id": ids, "at": END - pd.to_timedelta(random.uniform(0, 700, len(ids)), "D")})
    orders["amount"] = random.normal(np.where(source.plan[ids] == "large", 30, 20), 15)

    assert not named(built(source, {"orders": orders}))


@pytest.mark.slow
def test_own_rows_are_examined_but_for_columns_computed_as_of_each_row():
    labelled = built().frame
    rows = labelled[["id", "cutoff_time", "lapsed"]].assign(
        so_far=labelled["orders: number of rows, all time"]
    )
    rows = rows.merge(summaries())
    keys = {"label": None, "time": "cutoff_time", "gap": "90 days"}

    assert named(built(rows, **keys)) == THREE
    assert named(built(rows.sample(frac=1, random_state=0).drop_duplicates("id"), **keys)) == THREE


@pytest.mark.slow
def test_a_log_that_is_given_without_its_time_is_named():
    tables = {"orders": DATED, "lines": DATED | {"time": None}}
    table = built(frames={"orders": ORDERS, "lines": ORDERS.drop(columns="at")}, tables=tables)

    finding = leakage(evidence_of(table, tables=tables))

    assert finding.status == "FAIL"
    assert "lines: number of rows" in finding.columns


@pytest.mark.slow
@pytest.mark.parametrize(("days", "expected"), [(0, {True}), (-5_000, set()), (5_000, {False})])
def test_the_dates_of_a_table_without_time_show_whether_it_holds_later_events(days, expected):
    visits = ORDERS[["id", "at"]].sample(frac=0.2, random_state=0)
    visits["at"] += pd.Timedelta(days=days)
    tables = {"orders": DATED, "visits": DATED | {"time": None}}

    table = built(frames={"orders": ORDERS, "visits": visits}, tables=tables)

    assert set(named(table).values()) == expected


@pytest.mark.slow
def test_so_they_do_for_own_rows_with_no_dated_table():
    rows = built().frame[["id", "cutoff_time", "lapsed"]]
    keys = {"label": None, "time": "cutoff_time", "tables": {"orders": DATED | {"time": None}}}

    assert named(built(rows, **keys))["orders: number of rows"]


@pytest.mark.slow
def test_a_replay_tests_the_columns_against_the_whole_log():
    random = np.random.default_rng(0)
    source = pd.DataFrame({"id": range(300), "lifetime_orders": random.poisson(random.gamma(4, 3, 300))})
    ids = np.repeat(source.id.to_numpy(), source.lifetime_orders)
    orders = pd.DataFrame({"id": ids, "at": END - pd.to_timedelta(random.uniform(0, 700, len(ids)), "D")})

    table = built(source, {"orders": orders}, as_of=END.normalize() - pd.Timedelta(days=350))

    assert named(table) == {"lifetime_orders": True}
