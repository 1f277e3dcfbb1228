"""Event columns that change between the champion's export and the next one."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from foldwise.core.checks.leakage import leakage
from foldwise.core.monitoring.drift.overwritten_events import overwritten_columns
from foldwise.core.monitoring.versions.champion import Champion
from tests.core.shop import CUSTOMERS, ORDERS, built, evidence_of
from tests.reading.events.logs import DAY, LAPSED, START, build, customers, order_log

SLOW = pytest.mark.slow


def export(day):
    """Return the log as it stands on a day. A fifth of the orders are refunded 20 days after their time."""
    orders = order_log(n_orders=3000)[["customer", "at", "amount"]]
    is_refunded = (orders.index % 5 == 0) & (orders["at"] + 20 * DAY < START + day * DAY)
    orders["status"] = np.where(is_refunded, "refunded", "paid")
    return orders[orders["at"] < START + day * DAY]


def summary(orders):
    return build(customers()[["id"]], orders, label=LAPSED | {"value": "count(*)"})[1].tables[0]


@cache
def first_summary():
    return summary(export(170))


def test_a_status_that_changes_after_the_order_is_found_with_the_share_that_changed():
    before = export(170)
    after = export(200)
    is_recent = before["at"] >= START + 140 * DAY
    expected = (before["status"] != after["status"][before.index])[is_recent].mean()

    found = dict(overwritten_columns(first_summary(), summary(after.sample(frac=1, random_state=0))))

    assert found == {"status": pytest.approx(expected, rel=0.35)}


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda log: log.replace("paid", "settled"), id="a renamed level"),
        pytest.param(lambda log: log.assign(amount=log["amount"] * 1.1), id="another currency", marks=SLOW),
        pytest.param(
            lambda log: log.assign(amount=log["amount"] + (log.index % 200 == 0)),
            id="corrections",
            marks=SLOW,
        ),
        pytest.param(lambda log: pd.concat([log, log[::9].assign(customer=27)]), id="late rows", marks=SLOW),
    ],
)
def test_other_changes_to_the_past_are_no_overwriting(change):
    assert not list(overwritten_columns(first_summary(), summary(change(export(170)))))


@pytest.mark.slow
def test_a_retraining_that_reads_such_a_column_fails_leakage_and_passes_without_it():
    def table_on(day):
        orders = ORDERS.loc[ORDERS["at"] < day, ["id", "at"]]
        is_refunded = (orders.index % 3 == 0) & (orders["at"] + 20 * DAY < pd.Timestamp(day))
        return built(
            CUSTOMERS[["id"]], {"orders": orders.assign(status=np.where(is_refunded, "refunded", "paid"))}
        )

    honest = ["orders: days since the last"]
    features = [*honest, "orders: last status"]
    champion = Champion(1, evidence_of(table_on("2024-01-01"), features=features), {}, None)
    table = table_on("2024-02-01")

    finding = leakage(evidence_of(table, champion, features=features))

    assert (finding.status, finding.columns) == ("FAIL", ("orders: last status",))
    assert "comes from status, which is overwritten after the event" in finding.message
    assert leakage(evidence_of(table, champion, features=honest)).status == "PASS"
