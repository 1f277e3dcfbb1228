"""A model with a label scores unattended, and `monitor` labels each batch as its window closes."""

import dagster as dg
import numpy as np
import pandas as pd
import pytest

import foldwise

START = pd.Timestamp("2024-01-01")
LABEL = {"table": "orders", "value": "count(*) = 0", "within": "30 days", "active": "120 days"}
RATE = "orders: number of rows, last 90 days"


def day(number):
    return START + pd.Timedelta(days=number)


def shop(n=300, days=400):
    """Return customers and their orders. On day 330 the keen and the idle swap their rates."""
    rng = np.random.default_rng(0)
    rates = np.linspace(0.005, 0.12, n)
    by_day = np.where(np.arange(days)[:, None] < 330, rates, rates[::-1])
    when, who = np.nonzero(rng.random((days, n)) < by_day)
    customers = pd.DataFrame({"customer_id": range(n), "worth": rng.integers(1, 9, n)})
    return customers, pd.DataFrame({"customer_id": who, "ordered": START + pd.to_timedelta(when, "D")})


def asks_for_a_run(desk, sensor):
    """Return whether the sensor starts a run, once it has seen the same state twice."""
    defs = desk.definitions()
    with desk.instance() as instance:
        cursor = None
        for _ in range(2):
            context = dg.build_sensor_context(instance, cursor, repository_def=defs.get_repository_def())
            tick = defs.resolve_sensor_def(sensor).evaluate_tick(context)
            cursor = tick.cursor
        return bool(tick.run_requests)


@pytest.mark.slow
def test_scores_are_logged_unasked_and_judged_once_their_windows_close(desk, monkeypatch):
    customers, orders = shop()
    desk.export(customers, "customers.csv")

    def deliver(until, since=0):
        desk.export(orders[orders.ordered.between(day(since), day(until), "left")], "orders.csv")

    def monitor():
        document = desk("monitor", "lapse", "--json").json
        return document["batches"], document["checks"]["live_performance"], " ".join(document["notes"])

    deliver(300)
    file = desk.experiment(
        "lapse",
        source="../customers.csv",
        id="customer_id",
        tables={"orders": {"source": "../orders.csv", "key": "customer_id", "time": "ordered"}},
        target="lapsed",
        label=LABEL,
        features=[RATE],
        weight="worth",
        folds=3,
        schedule="0 6 * * 1",
    )
    assert desk("run", file).status == 0
    assert desk("predict", "lapse", "--out", "scores.csv", "--json").json["as_of"] == f"{day(300):%F}"
    scores = pd.read_csv(desk.folder / "scores.csv")
    monkeypatch.chdir(desk.folder)
    np.testing.assert_allclose(foldwise.load("lapse").predict().probability, scores.probability)
    assert not asks_for_a_run(desk, "rescore_lapse")
    assert not asks_for_a_run(desk, "outcomes_lapse")

    deliver(329)
    (batch,), check, _ = monitor()
    assert (batch["rows"], batch["matched"], check["status"]) == (len(scores), 0, "SKIP")
    assert f"closes on {day(330):%F}" in check["message"]

    # Ten days that never arrived would make too many seem to have lapsed.
    holed = orders[(orders.ordered < day(331)) & ~orders.ordered.between(day(305), day(315))]
    desk.export(holed, "orders.csv")
    (batch,), check, notes = monitor()
    assert (batch["matched"], check["status"]) == (0, "SKIP")
    assert "Check that it is complete" in notes

    deliver(331)
    assert asks_for_a_run(desk, "rescore_lapse")
    assert asks_for_a_run(desk, "outcomes_lapse")
    unattended = {"foldwise/only_if_changed": "true"}
    scheduled = desk.materialize("predictions", "monitoring", name="lapse", tags=unattended)
    assert scheduled.success
    assert "window of 30 days is already over" in str(scheduled.get_asset_check_evaluations())
    (batch, _), check, _ = monitor()
    lapsed = ~scores.customer_id.isin(orders.customer_id[orders.ordered.between(day(300), day(330), "left")])
    brier = np.average((scores.probability - lapsed) ** 2, weights=customers.worth[scores.customer_id])
    assert (batch["metrics"]["brier"], check["status"]) == (pytest.approx(brier), "PASS")

    # An export that starts after a window does must not make everybody in it seem to have lapsed.
    deliver(345, since=320)
    assert monitor()[0][0]["metrics"] == batch["metrics"]

    # A replay of a date that was trained on is not judged, and does not stand in for the newest batch.
    deliver(370)
    assert desk("predict", "lapse", "--as-of", f"{day(200):%F}", "--log", "--out", "past.csv").status == 0
    (replay, _, newest), check, notes = monitor()
    assert (replay["matched"], newest["fell"], check["status"]) == (0, True, "FAIL")
    assert "their label windows overlap those that the version was trained on" in notes

    (desk.folder / "orders.csv").unlink()
    assert "No outcomes were read" in monitor()[2]


@pytest.mark.slow
def test_the_example_trains_scores_and_is_monitored_as_its_file_says(desk):
    desk("init")
    ran = desk("run", "experiments/lapse.yaml", "--json")
    assert (ran.status, ran.err, ran.json["verdict"]) == (0, "", "PASS")
    scores = pd.read_csv(desk.folder / "scores" / "lapse.csv")

    (desk.folder / "data" / "later_orders.csv").rename(desk.folder / "data" / "orders_2026.csv")
    document = desk("monitor", "lapse", "--json").json

    assert document["batches"][0]["matched"] == len(scores)
    assert document["checks"]["live_performance"]["status"] == "PASS"
