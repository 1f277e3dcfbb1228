"""The prediction log, and `foldwise monitor`."""

import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from foldwise.core.errors import InputError
from foldwise.core.monitoring.live.review import Batch
from foldwise.reading.snapshots import open_snapshot
from foldwise.resources.home import Home
from foldwise.resources.live import prediction_log
from foldwise.resources.live.prediction_log import PredictionLog
from tests.pipeline.desk import sales, stopping


def log(desk, table, *flags, name="sales"):
    ran = desk("predict", name, desk.export(table, "new.csv"), "--out", "scores.csv", "--log", *flags)
    assert ran.status == 0, ran.err
    return pd.read_csv(desk.folder / "scores.csv")


def monitor(desk, outcomes=None, name="sales"):
    flags = [] if outcomes is None else ["--outcomes", desk.export(outcomes, "outcomes.csv")]
    return desk("monitor", name, "--json", *flags)


def test_a_batch_is_logged_once_and_meets_outcomes_that_come_late_or_corrected(used_desk):
    assert monitor(used_desk).json["checks"]["live_performance"]["status"] == "SKIP"
    week = sales(11)
    scores = log(used_desk, week.drop(columns="units"))
    log(used_desk, week[week.columns[::-1]])
    (file,) = PredictionLog(used_desk.home, "sales").files()
    with duckdb.connect(file, read_only=True) as database:
        assert database.sql("SELECT id FROM predictions").df()["id"].tolist() == week["order_id"].tolist()

    outcomes = week[["order_id", "units"]]
    (batch,) = monitor(used_desk, outcomes[:100].assign(units=0)).json["batches"]
    assert (batch["version"], batch["rows"], batch["matched"], batch["fell"]) == (2, 400, 100, True)
    assert monitor(used_desk, outcomes[100:]).status == 3

    ran = monitor(used_desk, pd.concat([outcomes[:100].assign(units=1), outcomes[:100][::-1]]))
    (batch,) = ran.json["batches"]
    assert (ran.status, batch["matched"], batch["expected_from"]) == (0, 400, "cross_validation")
    assert batch["metrics"]["r2"] == pytest.approx(r2_score(week["units"], scores["prediction"]))
    assert batch["promised"]["low"] < batch["metrics"]["r2"] < batch["promised"]["high"]
    assert batch["inputs"]["price"]["mean"] == pytest.approx(week["price"].mean())
    assert "PASS live_performance" in used_desk("monitor", "sales").out


@pytest.mark.slow
def test_the_training_source_gives_outcomes_but_never_those_that_the_version_learned(used_desk):
    both = pd.concat([sales(2), sales(12, n=150)])
    log(used_desk, pd.concat([both, both[-10:].assign(price=1)]))
    used_desk.export(both)
    used_desk.experiment()

    ran = monitor(used_desk)

    assert [(batch["rows"], batch["matched"]) for batch in ran.json["batches"]] == [(560, 140)]
    assert "400 of the predictions are not judged" in ran.err
    assert "20 of the predictions are not judged: other rows" in ran.err


@pytest.mark.slow
def test_a_fall_is_told_once_and_only_warns_when_the_version_is_replaced(used_desk, webhook):
    used_desk.experiment(webhook=webhook.address, outcomes={"source": "../outcomes.csv"})
    week = sales(13)
    log(used_desk, week)
    assert "There is no" in monitor(used_desk).err

    used_desk.export(week.assign(units=week["units"] + week["stock"] - 10), "outcomes.csv")
    assert [monitor(used_desk).status for _ in range(2)] == [3, 3]
    assert [(message["event"], message["version"]) for message in webhook.messages] == [
        ("performance_fell", 2)
    ]

    used_desk("promote", "sales", 1)
    assert monitor(used_desk).json["checks"]["live_performance"]["status"] == "WARN"


@pytest.mark.slow
def test_outcomes_without_the_id_or_the_target_are_refused(used_desk):
    log(used_desk, week := sales(14))
    for column in ("order_id", "units"):
        ran = monitor(used_desk, week.drop(columns=column))
        assert (ran.status, column in ran.err) == (2, True)


@pytest.mark.slow
def test_a_version_without_an_id_says_so_when_it_logs_and_in_monitor(desk):
    desk.export(sales(1).drop(columns="order_id"))
    assert desk("run", desk.experiment()).status == 0

    logged = desk("predict", "sales", desk.export(sales(2), "new.csv"), "--out", "scores.csv", "--log")

    assert "Version 1 has no id" in logged.out + logged.err
    assert "Version 1 has no id" in monitor(desk).json["checks"]["live_performance"]["message"]


@pytest.mark.slow
def test_a_file_that_is_open_in_another_duckdb_is_not_called_damaged(used_desk):
    log(used_desk, week := sales(16))
    before = monitor(used_desk, week).json
    files = [*used_desk.home.path.rglob("predictions/sales/**/*.duckdb")]
    snapshot = used_desk.home.snapshot(used_desk.registry.champion("sales").facts.snapshot)
    hold = "import duckdb, sys; held = [*map(duckdb.connect, sys.argv[1:])]; print(flush=True); input()"
    holder = used_desk.start(*files, snapshot, program=[sys.executable, "-c", hold], stdin=subprocess.PIPE)

    with stopping(holder):
        holder.stdout.readline()
        assert (len(files), monitor(used_desk).json["batches"]) == (2, before["batches"])
        with pytest.raises(InputError, match="another program has this snapshot open"):
            open_snapshot(snapshot).__enter__()
        holder.communicate("\n")

    files[0].write_bytes(b"no database")
    assert "is damaged" in monitor(used_desk).err


@pytest.mark.slow
def test_monitor_counts_the_batches_that_were_removed_unjudged(used_desk):
    log(used_desk, sales(15))
    kept = PredictionLog(used_desk.home, "sales")
    (first,) = kept.batches()
    later = replace(first, key="later", scored_at=first.scored_at + timedelta(days=2_000))
    kept.add(later, [kept.predictions(first)])
    assert kept.batches() == [later]
    assert "removed 1 of its batches" in monitor(used_desk).json["notes"][0]


@pytest.mark.parametrize(
    ("window", "day", "expected"),
    [
        (None, 2, "abde"),  # Beyond the newest two, only the first of a day stays.
        (None, 402, "ae"),
        (90, 122, "abde"),
        (548, 560, "abcde"),
        (548, 960, "ae"),
    ],
)
@pytest.mark.slow
def test_a_batch_stays_until_its_outcomes_can_have_come(tmp_path, monkeypatch, window, day, expected):
    monkeypatch.setattr(prediction_log, "MOST_BATCHES", 2)
    start = datetime(2030, 1, 1, tzinfo=UTC)
    kept = PredictionLog(Home(tmp_path), "sales")
    for key, days in {"a": 0, "b": 1, "c": 1.1, "d": 1.2, "e": day}.items():
        time = start + timedelta(days)
        kept.add(Batch(key, time, 1, 0, closes_at=time + timedelta(window) if window else None), [])
    assert "".join(file.stem[-1] for file in kept.files()) == expected
    assert kept.removed_unjudged() == 5 - len(expected)


def customers(week, n=600):
    random = np.random.default_rng(week)
    table = pd.DataFrame({"customer": np.arange(n) * 7 + 1000, "calls": random.normal(size=n)})
    left = random.random(n) < 1 / (1 + np.exp(-2 * table["calls"]))
    day = pd.Timestamp("2030-01-14") + pd.Timedelta(weeks=week)
    return table.assign(week=day, left=np.where(left, "Yes", "No"))


@pytest.mark.slow
def test_a_customer_scored_each_week_is_joined_by_period_and_estimated_until_then(desk):
    desk.export(pd.concat(map(customers, range(4))), "churn.csv")
    flags = ["--target", "left", "--id", "customer", "--time", "week", "--folds", 2, "--name", "churn"]
    assert desk("run", "churn.csv", *flags).status == 0
    weeks = [customers(week) for week in (3, 4, 5)]
    scores = [log(desk, week.drop(columns="left"), name="churn") for week in weeks]

    retyped = pd.concat(weeks[:2]).assign(week=lambda t: t["week"].dt.strftime("%d %b %Y"))
    trained, known, waiting = monitor(desk, retyped.assign(left=retyped["left"].str.upper()), "churn").json[
        "batches"
    ]

    assert (trained["matched"], known["matched"], waiting["matched"]) == (0, 600, 0)
    actual = [
        roc_auc_score(week["left"], each["probability"]) for week, each in zip(weeks, scores, strict=True)
    ]
    assert known["metrics"]["roc_auc"] == pytest.approx(actual[1])
    assert waiting["expected_from"] == "probabilities"
    assert waiting["expected"]["roc_auc"] == pytest.approx(actual[2], abs=0.04)
    assert "estimated" in desk("monitor", "churn").out
