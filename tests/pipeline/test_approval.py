"""`promotion: approve`: the rules on a real registry, and then the commands, assets and triggers."""

import getpass
from datetime import UTC, datetime

import dagster as dg
import pandas as pd
import pytest

from foldwise.assets.displays.champion import unrecorded_champion
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.resources.lineage import experiment_digest
from foldwise.resources.tracking import promotion
from foldwise.resources.tracking.versions import VersionFacts, decisions_on
from tests.pipeline.desk import TRAINING, sales, schedule_tick


class Shelf:
    """A registry whose versions have facts and no model, which is all that the rules read."""

    def __init__(self, desk):
        self.registry = desk.registry
        self.client = self.registry.store.client
        self.experiment_id = self.client.create_experiment("sales")

    def register(self, **facts):
        champion = self.registry.champion("sales")
        usual = dict.fromkeys(("model", "metric", "fingerprint", "snapshot", "experiment_digest"), "x") | {
            "verdict": "PASS",
            "started": datetime.now(UTC),
            "judged_against": champion and champion.number,
            "dagster_run_id": "x",
        }
        run_id = self.client.create_run(self.experiment_id).info.run_id
        return self.registry.register("sales", run_id, VersionFacts(**usual | facts))

    def train(self, key="approve", **facts):
        version = self.register(promotion=key or "", **facts)
        return promotion.decide(self.registry, version, promotion=key)

    def promote(self, number, reason=""):
        return promotion.promote_by_hand(self.registry, "sales", number, reason)

    @property
    def aliases(self):
        return {name: int(n) for name, n in self.client.get_registered_model("sales").aliases.items()}

    @property
    def record(self):
        return [(each.version, each.action) for each in decisions_on(self.registry.versions("sales"))]


@pytest.fixture
def shelf(desk, monkeypatch):
    monkeypatch.setattr(promotion, "_changed_inputs_warning", lambda *versions: None)
    return Shelf(desk)


def test_the_first_version_waits_and_its_approval_names_the_person(shelf):
    assert (shelf.train().by, shelf.aliases) == ("foldwise", {"candidate": 1})
    with pytest.raises(InputError, match="version 1 is waiting for approval"):
        shelf.registry.find("sales", None)

    shelf.promote(1, "Read the report")

    approval = shelf.registry.find("sales", 1).decisions[-1]
    assert (approval.action, approval.by, shelf.aliases) == ("approved", getpass.getuser(), {"champion": 1})


@pytest.mark.slow
def test_only_a_sound_version_of_newer_data_takes_the_place_of_one_that_waits(shelf):
    earlier = datetime.now(UTC)
    shelf.train()
    shelf.train(verdict="FAIL")
    shelf.train(as_of="2024-01-01")
    shelf.train(started=earlier)
    assert shelf.aliases == {"candidate": 1}

    shelf.train()

    assert shelf.aliases == {"candidate": 5}
    assert shelf.record[1:] == [*((n, "refused") for n in (2, 3, 4)), (5, "waiting"), (1, "superseded")]
    runs = [shelf.client.get_run(version.run_id).info for version in shelf.registry.versions("sales")]
    assert [(run.run_name, run.status) for run in runs] == [
        ("x v1 PASS, superseded", "FINISHED"),
        ("x v2 FAIL, refused", "FAILED"),
        ("x v3 PASS, replay", "FINISHED"),
        ("x v4 PASS, refused", "FAILED"),
        ("x v5 PASS, waiting", "FINISHED"),
    ]


@pytest.mark.slow
def test_a_rollback_leaves_a_version_waiting_and_a_move_past_it_does_not(shelf):
    for key in (None, None, "approve"):
        shelf.train(key)
    shelf.train(verdict="FAIL")

    shelf.promote(1)
    assert shelf.aliases == {"champion": 1, "candidate": 3}
    shelf.promote(4, "Noise is expected")
    assert (shelf.aliases, shelf.record[-1]) == ({"champion": 4}, (3, "superseded"))


@pytest.mark.slow
def test_approving_a_version_does_not_refuse_the_one_that_trains_meanwhile(shelf):
    shelf.train()
    training = shelf.register(promotion="approve")
    shelf.promote(1)

    promotion.decide(shelf.registry, training, recheck=lambda champion: "")

    assert shelf.aliases == {"champion": 1, "candidate": 2}


@pytest.mark.slow
def test_approval_is_asked_until_a_version_goes_into_use_with_auto(shelf):
    shelf.train()
    shelf.promote(1)
    shelf.train("auto", verdict="FAIL")
    assert "later ones need it until" in shelf.train(None).reason
    assert shelf.aliases == {"champion": 1, "candidate": 3}

    ending = shelf.train("auto")
    assert ("Nobody approved it" in ending.reason, ending.by) == (True, getpass.getuser())
    shelf.train(None)
    assert shelf.aliases == {"champion": 5}


def test_a_version_that_trained_before_the_key_was_set_waits_too(shelf):
    assert promotion.decide(shelf.registry, shelf.register(), promotion="approve").action == "waiting"


def test_moving_the_aliases_in_mlflow_approves_nothing(shelf):
    shelf.train(None)
    shelf.train()
    shelf.client.set_registered_model_alias("sales", "champion", "2")
    shelf.client.set_registered_model_alias("sales", "candidate", "1")

    assert "is not approved" in promotion.record_outside_move(shelf.registry, "sales").scoring_refusal
    assert shelf.aliases == {"champion": 2, "candidate": 2}
    assert shelf.promote(2).action == "approved"
    assert shelf.registry.champion("sales").scoring_refusal is None


def test_a_rejected_version_waits_no_more_and_needs_a_reason(shelf, desk):
    shelf.train()
    assert desk("reject", "sales", 1, "--reason", "It uses the postcode").status == 0

    assert (shelf.aliases, shelf.record[-1]) == ({}, (1, "rejected"))
    with pytest.raises(InputError, match="not waiting"):
        promotion.reject(shelf.registry, "sales", 1, "")
    with pytest.raises(InputError, match="was rejected"):
        shelf.promote(1)


def test_rejecting_a_version_that_failed_says_that_it_is_already_refused(shelf):
    shelf.train(verdict="FAIL")

    with pytest.raises(InputError, match="already refused"):
        promotion.reject(shelf.registry, "sales", 1, "")


def test_asking_for_approval_is_no_reason_to_retrain():
    plain = Experiment(name="sales", source="sales.csv", target="units")
    assert experiment_digest(plain.changed(promotion="approve")) == experiment_digest(plain)


def shown_in_dagster(desk):
    with desk.instance() as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey(["sales", "champion"]))
    return {label: entry.value for label, entry in event.asset_materialization.metadata.items()}


@pytest.mark.slow
def test_a_version_waits_while_the_champion_scores_until_it_is_approved(used_desk, webhook):
    desk = used_desk
    desk.export(sales(4))
    score = {"source": "../sales.csv", "out": "../out.csv"}
    file = desk.experiment(
        folds=3, promotion="approve", schedule="@daily", score=score, webhook=webhook.address
    )

    ran = desk("run", file, "--unset", "promotion", "--json")

    assert (ran.status, ran.json["registry"]["champion"], ran.json["registry"]["waiting"]) == (0, False, True)
    assert "asks for approval" in ran.err
    assert set(pd.read_csv(desk.folder / "out.csv").model_version) == {2}
    assert desk.materialize("champion").success
    assert [(each["event"], each["version"]) for each in webhook.messages] == [("model_waiting", 4)]
    assert "version 4, which is waiting" in schedule_tick(desk)
    shown, champion = shown_in_dagster(desk), desk.registry.champion("sales")
    assert (shown["version"], shown["model"], shown["r2"]) == (2, "ridge", champion.facts.score)
    assert champion.run_id in shown["MLflow run"]
    assert shown["waiting for approval"].startswith("Version 4: ridge")
    with desk.instance() as instance:
        assert unrecorded_champion(instance, desk.registry, "sales") is None

    desk("promote", "sales", 1)
    assert "did not compare" in desk("promote", "sales", 4).err

    history = desk("history", "sales", "--json").json
    assert (history["champion"], history["candidate"]) == (4, None)
    assert history["decisions"][-1]["by"] == getpass.getuser()
    assert "waiting for approval" not in shown_in_dagster(desk)
    assert "version 4" in schedule_tick(desk)


@pytest.mark.slow
def test_the_launchpad_cannot_put_a_version_in_use_and_nothing_unattended_displaces_it(desk):
    def launch(**keys):
        config = {"ops": {"sales__raw_table": {"config": keys}}}
        return desk.materialize(*TRAINING, "champion", "predictions", run_config=config)

    desk.export(sales())
    score = {"source": "../sales.csv", "out": "../out.csv"}
    file = desk.experiment(folds=3, promotion="approve", schedule="@daily", score=score)
    for keys in ({"promotion": "auto"}, {"waive": ["drift"]}):
        with pytest.raises(dg.DagsterInvalidConfigError):
            launch(**keys)

    assert desk("run", file).status == 0
    trial = launch(model="ols")
    assert (trial.success, desk.champion(), desk.registry.waiting("sales").number) == (True, None, 2)
    (read,) = trial.asset_materializations_for_node("sales__raw_table")
    assert "changed model" in read.metadata["launchpad"].value
    assert "version 1" in schedule_tick(desk)

    assert desk.train(sales(3, noise=900)).status == 3
    assert desk("prune", "--keep", 0, "--yes").status == 0
    assert desk.home.snapshot(desk.registry.waiting("sales").facts.snapshot).exists()
    assert "not been approved" in desk("predict", "sales", "sales.csv", "--out", "a.csv", "--version", 2).err
    assert desk("reject", "sales", 2).status == 0
    assert desk("report", "sales", "--version", 2, "--out", "rejected.html").status == 0
    assert "rejected it in review" in (desk.folder / "rejected.html").read_text(encoding="utf-8")
    assert desk("history", "sales", "--json").json["candidate"] is None
