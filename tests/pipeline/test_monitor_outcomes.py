"""Which outcomes `monitor` keeps, and which prediction each belongs to."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from foldwise.resources.live.prediction_log import PredictionLog
from tests.pipeline.desk import sales
from tests.pipeline.test_monitor import log, monitor

pytestmark = pytest.mark.slow

ID = "customer_id"


def customers(seed, n=1_500):
    x, z = np.random.default_rng(seed).normal(size=(2, n))
    return later(pd.DataFrame({ID: [f"c{seed}-{row}" for row in range(n)], "x": x, "z": z}), seed)


def later(rows, seed, effect=1.2):
    """Return the rows with the outcomes of another period."""
    chance = expit(effect * rows["x"] - 0.6 * rows["z"] - 1.3)
    return rows.assign(churned=(np.random.default_rng([seed, 1]).random(len(rows)) < chance).astype(int))


def active(rows):
    return rows[rows["churned"] == 0]


@pytest.fixture(scope="module")
def trained_desk(new_desk):
    desk = new_desk()
    desk.export(customers(0), "churn.csv")
    assert desk("run", "churn.csv", "--target", "churned", "--name", "churn", "--folds", 2).status == 0
    return desk


@pytest.fixture
def churn(new_desk, trained_desk):
    desk = new_desk(trained_desk)
    describe(desk)
    return desk


def describe(desk, **keys):
    return desk.experiment("churn", source="../churn.csv", target="churned", folds=2, **keys)


def score(desk, rows):
    log(desk, rows.drop(columns="churned"), name="churn")


def look(desk, outcomes=None):
    """Return the check's status, and each batch's number of outcomes and verdict."""
    document = monitor(desk, None if outcomes is None else outcomes[[ID, "churned"]], "churn").json
    batches = [(batch["matched"], batch["fell"]) for batch in document["batches"]]
    return document["checks"]["live_performance"]["status"], batches


def kept(desk, name="churn"):
    """Return each batch's stored outcomes."""
    stored = PredictionLog(desk.home, name)
    return [stored.outcomes(batch).outcome.tolist() for batch in stored.batches()]


def test_supplied_outcomes_outlast_the_placeholders_of_the_training_source(churn):
    score(churn, new := customers(1, 600))
    churn.export(pd.concat([customers(0), new.assign(churned=0)]), "churn.csv")
    assert look(churn) == ("SKIP", [(0, None)])
    assert churn("monitor", "churn", "--outcomes", "churn.csv").out.count("SKIP") == 1

    assert look(churn, new[:300]) == look(churn) == ("PASS", [(300, False)])
    assert look(churn, new[300:]) == look(churn) == ("PASS", [(600, False)])
    assert look(churn, pd.concat([new[:10].assign(churned=7), new[10:]])) == ("PASS", [(600, False)])
    assert kept(churn) == [new["churned"].tolist()]


def test_a_correction_by_hand_stands_until_the_outcomes_table_changes_that_row(churn):
    describe(churn, outcomes={"source": "../listed.csv"})
    score(churn, new := customers(2, 4).assign(churned=0))
    churn.export(new[:3], "listed.csv")
    look(churn)
    look(churn, new[:2].assign(churned=1))

    churn.export(new.assign(churned=[0, 1, 0, 0]), "listed.csv")
    look(churn)
    assert kept(churn) == [[1, 1, 0, 0]]
    churn.export(new, "listed.csv")
    look(churn)
    assert kept(churn) == [[1, 0, 0, 0]]


@pytest.mark.parametrize("outcomes_come_after_the_next_scoring", [False, True])
def test_active_customers_are_judged_week_after_week(churn, outcomes_come_after_the_next_scoring):
    describe(churn, outcomes={"source": "../listed.csv"})
    first = later(active(customers(0)), 11)
    second = later(active(first), 12)
    third = later(active(second), 13, effect=-1.2)
    weeks = [first, second, third]
    score(churn, first)

    statuses = []
    for week in weeks:
        if outcomes_come_after_the_next_scoring:
            score(churn, active(week))
        churn.export(week[[ID, "churned"]], "listed.csv")
        statuses.append(look(churn)[0])
        if not outcomes_come_after_the_next_scoring:
            score(churn, active(week))
            assert look(churn)[0] == statuses[-1]

    assert statuses == ["PASS", "PASS", "FAIL"]
    assert kept(churn)[:3] == [week["churned"].tolist() for week in weeks]
    assert np.isnan(kept(churn)[3]).all()


def test_the_training_source_alone_cannot_judge_the_customers_that_it_trained_on(churn):
    score(churn, active(customers(0)))

    check = monitor(churn, name="churn").json["checks"]["live_performance"]

    assert (check["status"], "--outcomes" in check["message"]) == ("SKIP", True)
    assert look(churn, active(customers(0)))[0] == "SKIP"
    assert look(churn, later(active(customers(0)), 11))[0] == "PASS"


def test_two_versions_share_the_outcomes_of_one_table_unless_one_learned_them(used_desk):
    week = sales(21)
    for version in (1, 2):
        log(used_desk, week, "--version", version)
    assert [batch["matched"] for batch in monitor(used_desk, week).json["batches"]] == [400, 400]

    for version in (1, 2):
        log(used_desk, sales(2), "--version", version)
    assert [batch["matched"] for batch in monitor(used_desk, sales(2)).json["batches"]][2:] == [400, 0]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda rows: rows.rename(columns={"churned": "left"}), "'churned'"),
        (lambda rows: rows.drop(columns=ID), ID),
        (lambda rows: rows.assign(churned=rows["churned"] + 5), "one of 0 and 1"),
    ],
)
def test_an_unusable_table_of_outcomes_is_refused_and_fails_the_asset_check(churn, spoil, cause):
    describe(churn, outcomes={"source": "../listed.csv"})
    score(churn, new := customers(3, 300))
    assert look(churn, new)[0] == "PASS"
    churn.export(spoil(new), "listed.csv")

    ran = monitor(churn, name="churn")
    (check,) = churn.materialize("monitoring", name="churn").get_asset_check_evaluations()

    assert (ran.status, cause in ran.err) == (2, True)
    assert (check.passed, cause in check.metadata["finding"].value) == (False, True)
    assert kept(churn) == [new["churned"].tolist()]


def test_outcomes_kept_without_their_origin_are_not_overwritten_by_the_training_source(churn):
    score(churn, new := customers(4, 600))
    (file,) = PredictionLog(churn.home, "churn").files()
    (file.parent / "outcomes").mkdir()
    with duckdb.connect(file.parent / "outcomes" / file.name) as database:
        columns = pd.DataFrame({"outcome": new["churned"].astype(float), "weight": np.nan})
        database.from_df(columns).create("outcomes")
    churn.export(pd.concat([customers(0), new.assign(churned=0)]), "churn.csv")

    assert look(churn) == ("PASS", [(600, False)])
    assert kept(churn) == [new["churned"].tolist()]


def test_the_sensor_and_the_asset_neither_lose_supplied_outcomes_nor_retrain_on_placeholders(
    churn, sensor_ticks
):
    describe(churn, outcomes={"retrain": True})
    score(churn, new := customers(5, 600))
    churn.export(pd.concat([customers(0), new.assign(churned=0)]), "churn.csv")

    def status():
        (check,) = churn.materialize("monitoring", name="churn").get_asset_check_evaluations()
        return check.metadata["status"].value

    assert sensor_ticks(churn, "outcomes_churn", 2)[1] is None
    assert status() == "SKIP"
    assert "not fallen" in sensor_ticks(churn, "recover_churn", 2)[1]
    look(churn, new)
    assert status() == "PASS"
    assert kept(churn) == [new["churned"].tolist()]


def test_a_table_that_only_grew_gives_no_next_outcome(used_desk):
    week = sales(22)
    log(used_desk, week)
    monitor(used_desk, week)
    log(used_desk, week.assign(price=week["price"] + 1))

    ran = monitor(used_desk, pd.concat([week, sales(23)]))

    assert [batch["matched"] for batch in ran.json["batches"]] == [400, 0]


def test_codes_among_the_outcomes_are_left_out_and_replace_nothing(used_desk):
    scores = log(used_desk, week := sales(24))["prediction"]
    coded = week.assign(units=week["units"].mask(week.index < 50, -999))

    document = monitor(used_desk, coded).json

    (batch,) = document["batches"]
    assert batch["metrics"]["mae"] == pytest.approx((week["units"] - scores)[50:].abs().mean())
    assert (batch["fell"], document["notes"][0].startswith("50 of the outcomes")) == (False, True)
    monitor(used_desk, week)
    monitor(used_desk, coded)
    assert kept(used_desk, "sales") == [week["units"].tolist()]


def weeks_of_the_same_ids(count):
    ids = customers(30)[ID]
    return [customers(30 + week).assign(**{ID: ids}) for week in range(count)]


def refusal(desk, outcomes):
    """Return the message with which `monitor` refuses these outcomes, having kept all the others."""
    before = kept(desk)
    ran = monitor(desk, outcomes[[ID, "churned"]], "churn")
    assert (ran.status, "`time`" in ran.err) == (2, True)
    np.testing.assert_equal(kept(desk), before)
    return " ".join(ran.err.split())


def test_outcomes_that_fit_another_waiting_batch_are_refused(churn):
    weeks = weeks_of_the_same_ids(4)
    for week in weeks[:3]:
        score(churn, week)
    look(churn, weeks[0])
    score(churn, weeks[3])

    assert "far better" in refusal(churn, weeks[1])
    third = PredictionLog(churn.home, "churn").files()[2]
    moved = third.rename(churn.folder / third.name)
    assert look(churn, weeks[1])[0] == "PASS"
    moved.rename(third)
    assert kept(churn)[:2] == [week["churned"].tolist() for week in weeks[:2]]

    score(churn, weeks[0].assign(x=0.5))
    assert look(churn, later(weeks[3], 40, effect=-1.2))[0] == "FAIL"


def test_the_next_weeks_table_is_not_taken_for_a_correction(churn):
    first, second, third = weeks_of_the_same_ids(3)
    score(churn, first)
    score(churn, second)
    look(churn, first.assign(churned=first["churned"].mask(first.index < 40, 1)))
    assert look(churn, first)[0] == "PASS"

    assert "would replace" in refusal(churn, second)
    score(churn, third)
    assert look(churn, second)[0] == "PASS"
    assert kept(churn)[:2] == [first["churned"].tolist(), second["churned"].tolist()]


def test_an_ids_last_row_counts_only_if_it_can_be_the_newest(churn):
    old, new = weeks_of_the_same_ids(2)
    score(churn, new)
    assert "one row for each id" in refusal(churn, pd.concat([new, old]))
    assert look(churn, pd.concat([old, new]))[0] == "PASS"
    assert "one row for each id" in refusal(churn, pd.concat([new, old]))

    # The same features fit either week's outcomes, but the table has only grown.
    score(churn, following := later(new.assign(x=new["x"] + 0.01), 41))
    assert look(churn, pd.concat([old, new, following]))[0] == "PASS"
    assert kept(churn) == [new["churned"].tolist(), following["churned"].tolist()]
