"""The commands that work on what runs have stored, and `compare`."""

import shutil

import numpy as np
import pandas as pd
import pytest

from tests.pipeline.desk import Desk, sales
from tests.scoring.engines import assert_same_scores, in_duckdb


def scores(desk, table, *flags):
    desk.export(table, "new.csv")
    ran = desk("predict", "sales", "new.csv", "--out", "scores.csv", *flags)
    assert ran.status == 0, ran.err
    return pd.read_csv(desk.folder / "scores.csv"), ran.err


def test_predict_follows_the_reported_coefficients_whatever_the_column_order(reading_desk):
    table = sales(9, n=50)
    registry = reading_desk.registry
    reported = registry.result(registry.find("sales", 2)).to_dict()["coefficients"]
    terms = table.assign(intercept=1, **{f"region[{r}]": table["region"] == r for r in ("north", "west")})

    scored, _ = scores(reading_desk, table[table.columns[::-1]].drop(columns="units").assign(extra="x"))

    assert list(scored) == ["order_id", "prediction", "model_version"]
    assert scored["order_id"].equals(table["order_id"])
    assert set(scored["model_version"]) == {2}
    expected = sum(terms[term] * coefficient["estimate"] for term, coefficient in reported.items())
    np.testing.assert_allclose(scored["prediction"], expected, rtol=1e-10)


def test_predict_warns_of_new_levels_unlike_rows_and_a_failed_version(reading_desk):
    table = sales(9)
    assert scores(reading_desk, table)[1] == ""

    table.loc[:4, "region"], table.loc[0, "stock"] = "south", np.nan
    scored, warnings = scores(reading_desk, table.assign(price=table["price"] + 10), "--version", 3)

    assert scored["prediction"].notna().all()
    assert all(words in warnings for words in ("'south'", "price", "Version 3 failed"))


@pytest.mark.slow
def test_predict_streams_a_long_table_in_order(reading_desk):
    table = pd.concat([sales(9, n=1000)] * 700, ignore_index=True).assign(
        order_id=lambda t: "R" + t.index.astype(str)
    )
    table.to_parquet(reading_desk.folder / "long.parquet")

    ran = reading_desk("predict", "sales", "long.parquet", "--out", "scores.parquet", "--json")

    scored = pd.read_parquet(reading_desk.folder / "scores.parquet")
    assert ran.json["rows"] == len(table)
    assert scored["order_id"].tolist() == table["order_id"].tolist()
    np.testing.assert_allclose(scored["prediction"], np.tile(scored["prediction"][:1000], 700), rtol=1e-12)


@pytest.mark.slow
def test_predict_adds_intervals_and_reasons(desk):
    assert desk.train(sales(), "--model", "ols").status == 0
    table = sales(9, n=2000)

    scored, _ = scores(desk, table, "--interval", 0.9, "--explain")

    covered = table["units"].between(scored["prediction_low"], scored["prediction_high"])
    assert covered.mean() == pytest.approx(0.9, abs=0.03)
    assert scored["reason_1"].mode()[0] == "price"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["predict", "sales", "short.csv", "--out", "x.csv"], "'visits'"),
        (["predict", "sale", "sales.csv", "--out", "x.csv"], "Did you mean 'sales'"),
        (["predict", "../x' OR name != '", "sales.csv", "--out", "x.csv"], "no model is named"),
        (["predict", "sales", "sales.csv", "--out", "x.csv", "--version", 9], "no version 9"),
        (["predict", "sales", "sales.csv", "--out", "x.csv", "--interval", 95], "0.95"),
        (["predict", "sales", "sales.csv", "--out", "sales.csv"], "sales.csv"),
        (["report", "sales", "--out", "sales.csv"], "ends in .html"),
        (["check", "sales.csv", "--target", "units", "--report", "sales.csv"], "ends in .html"),
        (["promote", "sales", 3], "--reason"),
        (["promote", "sales", 3, "--reason", " "], "--reason"),
    ],
)
def test_a_bad_request_exits_2_and_changes_nothing(reading_desk, arguments, words):
    reading_desk.export(sales().drop(columns="visits"), "short.csv")
    before = {file: file.read_bytes() for file in reading_desk.folder.glob("*.*") if file.is_file()}

    ran = reading_desk(*arguments)

    assert (ran.status, ran.out) == (2, "")
    assert words in ran.err
    assert {file: file.read_bytes() for file in reading_desk.folder.glob("*.*") if file.is_file()} == before
    assert reading_desk.champion() == 2


def test_history_records_every_move_and_refusal(used_desk):
    assert used_desk("promote", "sales", 1).status == 0
    assert used_desk("promote", "sales", 3, "--reason", "[bold]for a demo").status == 0

    history = used_desk("history", "sales", "--json").json

    assert [(v["verdict"] == "FAIL", v["champion"]) for v in history["versions"]] == [
        (False, False),
        (False, False),
        (True, True),
    ]
    assert [(d["version"], d["action"]) for d in history["decisions"]] == [
        (1, "promoted"),
        (2, "promoted"),
        (3, "refused"),
        (1, "promoted_by_hand"),
        (3, "promoted_by_hand"),
    ]
    assert "performance" in history["decisions"][2]["reason"]
    assert "[bold]for a demo" in used_desk("history", "sales").out


@pytest.mark.slow
def test_a_move_made_in_mlflow_itself_enters_the_record(used_desk):
    used_desk.mlflow.set_registered_model_alias("sales", "champion", "1")
    used_desk("promote", "sales", 2)

    outside = used_desk("history", "sales", "--json").json["decisions"][-2]
    assert (outside["version"], "outside foldwise" in outside["reason"]) == (1, True)


@pytest.mark.slow
def test_both_ways_to_a_report_write_a_page(reading_desk):
    reading_desk("report", "sales", "--version", 3, "--out", "stored.html")
    reading_desk("check", "sales.csv", "--target", "units", "--report", "fresh.html")

    for file in ("stored.html", "fresh.html"):
        page = (reading_desk.folder / file).read_text()
        assert all(words in page for words in ("<svg", "visits", "FAIL"))


def test_the_champions_report_says_that_a_newer_version_was_refused(reading_desk):
    ran = reading_desk("report", "sales", "--out", "champion.html")

    assert "version 3, was refused" in " ".join(ran.out.split())
    assert "version 3, was refused" in (reading_desk.folder / "champion.html").read_text()


def test_the_run_holds_what_drives_the_model_and_how_it_ranks(reading_desk):
    registry = reading_desk.registry
    version = registry.find("sales", 2)
    document, client = registry.result(version).to_dict(), registry.store.client
    logged = client.get_run(version.run_id).data.metrics

    column, share = next(iter(document["importance"].items()))
    assert (logged[f"importance/01_{column}"], logged["cv_gini"]) == (share, document["metrics"]["gini"])
    assert len(client.get_metric_history(version.run_id, "lift/gain")) == 10


def test_predict_adds_adverse_reasons_on_request(reading_desk):
    reading_desk("predict", "sales", "sales.csv", "--out", "why.csv", "--adverse", "low", "--reasons", 1)

    header = (reading_desk.folder / "why.csv").read_text().splitlines()[0]
    assert header.endswith("prediction,adverse_1,adverse_1_value,adverse_1_contribution,model_version")


def test_the_exported_sql_gives_the_scores_of_predict(reading_desk):
    table = sales(9, n=50)

    assert reading_desk("export", "sales", "--out", "model.sql").status == 0

    exported = in_duckdb((reading_desk.folder / "model.sql").read_text(), table)
    assert_same_scores(exported, scores(reading_desk, table)[0])


def test_a_version_trains_again_from_its_snapshot_to_the_same_numbers(used_desk):
    (used_desk.folder / "sales.csv").unlink()
    assert used_desk("reproduce", "sales", "--version", 1, "--json").json["same"]

    first, second = (used_desk.registry.find("sales", number).facts.snapshot for number in (1, 2))
    shutil.copy(used_desk.home.path / "snapshots" / second, used_desk.home.path / "snapshots" / first)
    ran = used_desk("reproduce", "sales", "--version", 1)
    assert (ran.status, "different numbers" in ran.out) == (3, True)


@pytest.mark.slow
def test_prune_shows_first_and_spares_the_champion_and_the_newest(used_desk, monkeypatch):
    used_desk("promote", "sales", 1)
    snapshots = [
        used_desk.home.path / "snapshots" / v.facts.snapshot for v in used_desk.registry.versions("sales")
    ]

    assert used_desk("prune", "--json").json["files"] == []
    assert "sales version 2" in used_desk("prune", "--keep", 0).out
    assert all(file.exists() for file in snapshots)
    assert used_desk("prune", "--keep", 0, "--yes").status == 0
    assert [file.exists() for file in snapshots] == [True, False, True]

    other_store = shutil.copy(used_desk.home.path / "mlflow.db", used_desk.folder.parent / "other.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{other_store}")
    used_desk.mlflow.delete_registered_model("sales")
    used_desk("prune", "--keep", 0, "--yes")
    assert snapshots[0].exists()


@pytest.mark.slow
def test_a_home_that_was_moved_keeps_to_its_new_place(used_desk, tmp_path):
    used_desk("history", "sales")
    moved = Desk(used_desk.folder.rename(tmp_path / "elsewhere"))

    assert len(scores(moved, sales(9))[0]) == 400
    assert moved.train(sales(4)).json["registry"]["champion"]
    assert not used_desk.folder.exists()


@pytest.mark.parametrize(
    "command", [["run", "sales.csv", "--target", "units"], ["history", "sales"], ["prune", "--yes"]]
)
def test_a_home_from_a_newer_foldwise_is_refused_untouched(used_desk, command):
    home = used_desk.home.path
    (home / "format").write_text("99\n")
    before = {file: file.stat().st_mtime_ns for file in home.rglob("*")}

    ran = used_desk(*command)

    assert (ran.status, "newer foldwise" in ran.err) == (2, True)
    assert {file: file.stat().st_mtime_ns for file in home.rglob("*")} == before


@pytest.mark.slow
def test_compare_records_candidates_side_by_side_and_moves_no_champion(used_desk):
    used_desk.export(sales(n=150))
    ran = used_desk(
        "compare", "sales.csv", "--target", "units", "--name", "sales", "--folds", 2, "--record", "--json"
    )

    runs = [used_desk.mlflow.get_run(run_id) for run_id in ran.json["runs"].values()]
    assert ran.status == 0
    assert {run.data.params["model"] for run in runs} >= {"ols", "ridge", "lasso"}
    assert all(run.info.status == "FINISHED" and run.data.metrics["cv_r2"] > 0.5 for run in runs)
    assert (len(used_desk.registry.versions("sales")), used_desk.champion()) == (3, 2)


@pytest.mark.slow
def test_compare_exits_3_when_no_candidate_is_sound(empty_desk):
    empty_desk.export(sales(n=150, noise=90_000))
    assert empty_desk("compare", "sales.csv", "--target", "units", "--folds", 2).status == 3
    assert not empty_desk.home.path.exists()


@pytest.mark.slow
def test_the_comparison_job_logs_runs_and_registers_nothing(desk):
    table = sales()
    desk.export(table.assign(units=np.where(table["units"] > 50, "many", "few")))
    desk.experiment(folds=2)

    assert desk.definitions().resolve_job_def("compare_sales").execute_in_process().success

    runs = desk.mlflow.search_runs([desk.mlflow.get_experiment_by_name("sales").experiment_id])
    assert {run.data.params["model"] for run in runs} == {"logistic", "tree", "additive", "boosting"}
    assert desk.registry.names() == []


@pytest.mark.slow
def test_predict_carries_the_group_and_the_time(desk):
    def visits(seed):
        return sales(seed).assign(shop=np.arange(400) // 4 + 1000, day=np.arange(400) // 8 * 3)

    assert desk.train(visits(1), "--group", "shop", "--time", "day").status == 0

    scored, _ = scores(desk, visits(2))

    assert scored[["order_id", "shop", "day"]].equals(visits(2)[["order_id", "shop", "day"]])
