"""Further tables as assets and snapshots, under triggers and the gate, and replayed with `as_of`."""

import shutil
from contextlib import chdir

import dagster as dg
import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.cli.request import parse_request
from foldwise.resources.lineage import without_secrets
from foldwise.resources.pruning import prune
from tests.pipeline.desk import sales, schedule_tick

SALES = sales(n=300).assign(day=pd.date_range("2024-01-01", periods=300), shop=np.arange(300) % 30)
SHOPS = pd.DataFrame({"shop": range(30), "area": np.random.default_rng(1).normal(50, 5, 30).round(1)})
SALES["units"] += SHOPS["area"][SALES["shop"]].to_numpy()
KEYS = {
    "target": "units",
    "features": ["price", "visits", "area"],
    "time": "day",
    "model": "ols",
    "folds": 2,
    "query": "FROM source LEFT JOIN shops USING (shop)",
}


@pytest.fixture(scope="module")
def trained(new_desk):
    desk = new_desk()
    desk.export(SALES)
    desk.export(SHOPS, "shops.csv")
    file = desk.experiment(
        **KEYS, tables={"shops": {"source": "../shops.csv"}}, schedule="@daily", watch=True
    )
    ran = desk("run", file, "--json")
    assert ran.json["data"]["tables"]["shops"]["rows"] == 30
    assert desk.champion() == 1
    return desk


@pytest.fixture
def desk(new_desk, trained):
    return new_desk(trained)


@pytest.mark.slow
def test_each_table_is_an_asset_that_feeds_the_rows_and_wakes_the_triggers(desk, sensor_ticks):
    spec = desk.definitions().resolve_assets_def(["sales", "raw_table"]).get_asset_spec()
    assert [dep.asset_key.path for dep in spec.deps] == [["sales", "tables", "shops"]]
    assert "the same as for version 1" in sensor_ticks(desk, "watch_sales", 2)[-1]

    desk.export(SHOPS.assign(area=SHOPS["area"] + 1), "shops.csv")

    assert sensor_ticks(desk, "watch_sales", 2)[-1] is None
    assert schedule_tick(desk) is None


@pytest.mark.slow
def test_predict_joins_the_table_where_it_is_now_and_never_writes_over_it(desk):
    # The experiment file has moved along with its data, and the version still names the old folder.
    desk.export(SHOPS.assign(area=0.0), "shops.csv")

    assert desk("predict", "sales", "sales.csv", "--out", "scores.csv").status == 0
    assert desk("predict", "sales", "sales.csv", "--out", "shops.csv").status == 2

    with chdir(desk.folder):
        estimates = foldwise.load("sales").coefficients.estimate
    expected = estimates["intercept"] + SALES[["price", "visits"]] @ estimates[["price", "visits"]]
    assert pd.read_csv(desk.folder / "scores.csv").prediction.tolist() == pytest.approx(expected.tolist())


@pytest.mark.slow
def test_a_table_that_is_cut_short_is_refused_and_prune_and_reproduce_know_each_versions_tables(desk):
    desk.export(SHOPS.head(12), "shops.csv")
    ran = desk("run", "experiments/sales.yaml", "--json")
    assert (ran.status, desk.champion()) == (3, 1)
    assert "the table shops has 12 rows, and had 30" in ran.json["checks"]["drift"]["message"]
    first, second = (version.facts for version in desk.registry.versions("sales"))
    shutil.rmtree(desk.home.path / "attempts")
    shutil.rmtree(desk.home.path / "tables")

    spare = prune(desk.registry, 0, remove=True)

    assert {each.path.name for each in spare} == {*second.snapshots} - {*first.snapshots}
    assert second.table_snapshots["shops"] in {each.path.name for each in spare}
    assert desk("reproduce", "sales", "--json").json["same"]
    shops, source = (desk.home.snapshot(first.table_snapshots[name]) for name in ("shops", "source"))
    shutil.copyfile(source, shops)
    assert "data.fingerprint was" in desk("reproduce", "sales").out


@pytest.mark.slow
def test_prune_keeps_a_dataframe_that_an_old_version_scores_with(new_desk):
    desk = new_desk()
    with chdir(desk.folder):
        for step in range(2):
            shops = SHOPS.assign(area=SHOPS["area"] + step / 10)
            foldwise.run(SALES, name="sales", **KEYS, tables={"shops": {"source": shops}})
        before = foldwise.load("sales", 1).predict(SALES)

        spare = prune(desk.registry, 1, remove=True)

        assert [each.path.name for each in spare] == [desk.registry.find("sales", 1).facts.snapshot]
        pd.testing.assert_frame_equal(foldwise.load("sales", 1).predict(SALES), before)


@pytest.mark.slow
def test_a_replay_is_the_run_of_that_day_and_leaves_the_champion_and_the_ticks_alone(desk, webhook):
    tables = {"shops": {"source": "../shops.csv"}}
    file = desk.experiment(**KEYS, tables=tables, schedule="@daily", webhook=webhook.address)

    ran = desk("run", file, "--as-of", "2024-04-10", "--json")

    then = foldwise.evaluate(SALES.head(100), **KEYS, tables={"shops": {"source": SHOPS}}).to_dict()
    assert ran.json["metrics"]["cv"] == then["metrics"]["cv"]
    assert (ran.status, ran.json["checks"]["drift"]["status"]) == (0, "SKIP")
    assert (ran.json["registry"]["version"], desk.champion(), webhook.messages) == (2, 1, [])
    assert "the same as for version 1" in schedule_tick(desk)


@pytest.mark.slow
def test_upstream_assets_feed_the_tables_and_scoring_takes_their_newest_values(new_desk):
    desk = new_desk()
    areas = [SHOPS]
    rows = dg.asset(lambda: SALES, name="rows")
    shops = dg.asset(lambda: areas[-1], name="shops")
    score = {"source": desk.export(SALES, "new.csv"), "out": "scores.csv"}
    keys = KEYS | {"name": "sales", "tables": {"shops": {"source": shops}}, "score": score}
    shelf = dg.FilesystemIOManager(base_dir=str(desk.folder / "shelf"))

    def scores_after(*steps, **options):
        job = defs.resolve_implicit_global_asset_job_def()
        selection = [dg.AssetKey.from_user_string(step) for step in steps] or None
        assert job.execute_in_process(instance=instance, asset_selection=selection, **options).success
        return pd.read_csv("scores.csv").prediction

    with chdir(desk.folder), desk.instance() as instance:
        own = dg.Definitions([rows, shops], resources={"io_manager": shelf})
        defs = dg.Definitions.merge(own, foldwise.build_definitions(keys, upstream={"source": rows}))
        before = scores_after()
        areas.append(SHOPS.assign(area=SHOPS["area"] + 1))
        scores_after("shops", "sales/tables/shops")
        after = scores_after("sales/predictions")
        launchpad = {"ops": {"sales__raw_table": {"config": {"as_of": "2024-04-10"}}}}
        scores_after("sales/raw_table", run_config=launchpad)
        stored = foldwise.load("sales")

        assert (after - before).tolist() == pytest.approx([stored.coefficients.estimate["area"]] * 300)
        assert stored.predict(SALES).prediction.tolist() == pytest.approx(before.tolist())
        with pytest.raises(foldwise.InputError, match=r"no table 'shop'\. Did you mean 'shops'"):
            foldwise.build_definitions(keys, upstream={"source": rows, "shop": shops})


@pytest.mark.slow
def test_events_that_are_cut_short_move_neither_the_champion_nor_the_scores(new_desk):
    desk = new_desk()
    visits = pd.DataFrame({"shop": np.arange(600) % 30, "day": SALES["day"].repeat(2).to_numpy()})
    desk.export(SALES.merge(SHOPS))
    desk.export(visits, "visits.csv")
    tables = {"calls": {"source": "../visits.csv", "time": "day"}}
    query = (
        "SELECT *, (SELECT count(*) FROM calls c WHERE c.shop = s.shop AND c.day < s.day) % 2 AS odd "
        "FROM source s"
    )
    keys = KEYS | {"query": query, "features": [*KEYS["features"], "odd"], "tables": tables}
    file = desk.experiment(**keys, score={"source": "../sales.csv", "out": "../scores.csv"})
    assert desk("run", file).status == 0
    scores = (desk.folder / "scores.csv").read_text()
    desk.export(visits.head(500), "visits.csv")

    ran = desk("run", file, "--json")

    fault = "the table calls has no rows from 2024-09-07 to 2024-10-26, where it had 100"
    assert (ran.status, desk.champion()) == (3, 1)
    assert fault in ran.json["checks"]["drift"]["message"]
    assert fault in " ".join(ran.err.split())
    assert (desk.folder / "scores.csv").read_text() == scores


def test_a_tables_password_is_in_nothing_that_is_stored_or_shown():
    request = parse_request(["a.csv", "--table", "t=postgresql://me:s3cret@localhost/db", "--model", "pca"])

    shown = [
        request.words(),
        request.invocation("check").command({"seed": 1}),
        without_secrets(request.experiment()),
    ]
    assert "s3cret" in request.experiment().tables["t"].source
    assert "s3cret" not in repr(shown)
