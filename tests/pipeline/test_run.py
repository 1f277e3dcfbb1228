"""A table goes in, and a checked, versioned model comes out."""

import json
import sys
from pathlib import Path

import dagster as dg
import numpy as np
import pandas as pd
import pytest
import yaml

import foldwise
from foldwise.core.checks import CHECKS
from foldwise.examples.generate import tables
from foldwise.resources.runs import SETTINGS
from tests.pipeline.desk import AWKWARD, TRAINING, sales

CHECKOUT = Path(__file__).resolve().parents[2]
EXAMPLES = {"churn": "customers", "prices": "houses", "segments": "shoppers", "readings": "machines"}

PLAIN_MLFLOW = """
import json, sys
sys.modules["foldwise"] = None
import mlflow, pandas
mlflow.set_tracking_uri(sys.argv[1])
answers = {}
for name, table in json.loads(sys.argv[2]).items():
    rows = pandas.read_csv(f"data/{table}.csv")
    answers[name] = mlflow.pyfunc.load_model(f"models:/{name}@champion").predict(rows).tolist()
print(json.dumps(answers))
"""


@pytest.fixture(scope="module")
def examples(new_desk):
    desk = new_desk()
    assert desk("init").status == 0
    return desk, {name: desk("run", f"experiments/{name}.yaml", "--json") for name in EXAMPLES}


def events(desk, run_id, kind):
    with desk.instance() as instance:
        return [entry.dagster_event.event_specific_data for entry in instance.all_logs(run_id, of_type=kind)]


def materializations(desk, version):
    made = events(desk, version.facts.dagster_run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
    return {data.materialization.asset_key.path[1]: data.materialization for data in made}


def asset_checks(desk, version):
    made = events(desk, version.facts.dagster_run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    return {check.check_name: check for check in made}


@pytest.mark.slow
def test_each_example_becomes_a_champion_and_together_they_cover_the_tasks(examples):
    _, runs = examples
    assert {(ran.status, ran.err, ran.json["registry"]["champion"]) for ran in runs.values()} == {
        (0, "", True)
    }
    assert len({ran.json["task"] for ran in runs.values()}) == 4


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_run_check_and_evaluate_give_the_same_numbers(examples, name):
    desk, runs = examples
    keys = yaml.safe_load((desk.folder / "experiments" / f"{name}.yaml").read_text())
    keys = {key: keys[key] for key in ("target", "model", "params") if key in keys}
    stored = {key: value for key, value in runs[name].json.items() if key != "registry"}

    assert desk("check", f"experiments/{name}.yaml", "--json").json == stored
    assert (
        foldwise.evaluate(desk.folder / "data" / f"{EXAMPLES[name]}.csv", name=name, **keys).to_dict()
        == stored
    )


@pytest.mark.slow
def test_plain_mlflow_loads_each_champion_and_agrees_with_predict(examples):
    desk, _ = examples
    program = [sys.executable, "-c", PLAIN_MLFLOW]
    answers = desk.process(desk.registry.store.uri, json.dumps(EXAMPLES), program=program).json

    for name, table in EXAMPLES.items():
        assert desk("predict", name, f"data/{table}.csv", "--out", "scores.parquet").status == 0
        scores = pd.read_parquet(desk.folder / "scores.parquet")
        ours = scores["prediction"] if "prediction" in scores else scores[["pc1", "pc2"]]
        if name == "churn":
            assert answers[name] == ours.tolist()
        else:
            np.testing.assert_allclose(answers[name], ours.astype(float), rtol=1e-9, atol=1e-12)


@pytest.mark.slow
def test_the_additive_tree_and_log_link_models_run_and_load_in_plain_mlflow(examples):
    desk, _ = examples
    families = {model: [] for model in ("auto", "boosting", "regression_tree", "poisson", "gamma", "tweedie")}
    families["additive"] = ["--param", "family=gamma"]
    for model, flags in families.items():
        ran = desk(
            "run", "data/houses.csv", "--target=price", "--folds=2", "--model", model, "--name", model, *flags
        )
        assert (ran.status, ran.err) == (0, "")

    tables = json.dumps(dict.fromkeys(families, "houses"))
    answers = desk.process(desk.registry.store.uri, tables, program=[sys.executable, "-c", PLAIN_MLFLOW]).json

    for model in families:
        assert desk("predict", model, "data/houses.csv", "--out", "scores.parquet", "--explain").status == 0
        np.testing.assert_allclose(answers[model], pd.read_parquet(desk.folder / "scores.parquet").prediction)


@pytest.mark.slow
def test_the_mlflow_run_holds_scores_checks_lineage_and_out_of_fold_predictions(examples):
    desk, runs = examples
    result, version = runs["prices"].json, desk.registry.champion("prices")
    data = desk.mlflow.get_run(version.run_id).data

    assert data.metrics["score"] == data.metrics["cv_r2"] == result["metrics"]["cv"]["r2"]
    by_fold = sorted(desk.mlflow.get_metric_history(version.run_id, "fold_r2"), key=lambda point: point.step)
    assert [point.value for point in by_fold] == [fold["r2"] for fold in result["metrics"]["folds"]]
    assert (data.params["model"], float(data.params["params.alpha"])) == ("ridge", result["params"]["alpha"])
    assert data.tags["fingerprint"] == result["data"]["fingerprint"]
    assert data.tags["check.performance"] == result["checks"]["performance"]["status"]
    with desk.instance() as instance:
        assert instance.get_run_by_id(data.tags["dagster_run_id"]).is_success
    with desk.registry.artifact(version, "out_of_fold") as folder:
        held_out = pd.read_parquet(folder).sort_values("row")
    price = pd.read_csv(desk.folder / "data" / "houses.csv")["price"].to_numpy()
    squared = np.mean((price - held_out["prediction"].to_numpy()) ** 2)
    assert squared == pytest.approx(result["metrics"]["cv"]["mse"], rel=1e-9)
    files = {file.path for file in desk.mlflow.list_artifacts(version.run_id)}
    assert files >= {"experiment.yaml", "libraries.json", "model", "plots", "report.html", "result.json"}


@pytest.mark.slow
def test_every_asset_has_versions_and_the_model_links_to_mlflow(examples):
    desk, _ = examples
    version = desk.registry.champion("churn")
    made = materializations(desk, version)

    folds = [f"fold_{k}" for k in range(1, 6)]
    assert list(made) == [
        "raw_table",
        "standardized",
        *folds,
        "evaluation",
        "model",
        "champion",
        "predictions",
        "monitoring",
    ]
    assert all({"dagster/code_version", "dagster/data_version"} <= set(one.tags) for one in made.values())
    assert made["raw_table"].metadata["dagster/row_count"].value == 2000
    assert sum(made[fold].metadata["dagster/row_count"].value for fold in folds) == 2000
    assert made["model"].metadata["version"].value == 1
    assert f"/runs/{version.run_id}" in made["model"].metadata["MLflow run"].value
    assert any("data:image/svg+xml" in str(entry.value) for entry in made["model"].metadata.values())
    assert set(asset_checks(desk, version)) > set(CHECKS)


def test_a_run_materializes_each_step_and_stores_the_numbers_of_evaluate(reading_desk):
    version = reading_desk.registry.find("sales", 1)

    stored = reading_desk.registry.result(version).to_dict()

    evaluated = foldwise.evaluate(sales(1), name="sales", target="units", folds=3).to_dict()
    assert (stored["metrics"], stored["checks"]) == (evaluated["metrics"], evaluated["checks"])
    assert list(materializations(reading_desk, version)) == [*TRAINING, "champion"]
    assert set(asset_checks(reading_desk, version)) == set(CHECKS)


def test_a_failing_model_is_registered_shows_a_failed_check_and_leaves_the_champion(reading_desk):
    failed = reading_desk.registry.find("sales", 3)
    performance = asset_checks(reading_desk, failed)["performance"]

    assert reading_desk.mlflow.get_model_version("sales", "3").tags["verdict"] == "FAIL"
    assert (performance.passed, performance.severity) == (False, dg.AssetCheckSeverity.ERROR)
    assert "champion" not in materializations(reading_desk, failed)
    assert int(reading_desk.mlflow.get_model_version_by_alias("sales", "champion").version) == 2


def test_materializing_the_champion_alone_promotes_no_failure(used_desk):
    outcome = used_desk.materialize("champion")

    assert outcome.success
    assert not outcome.get_asset_materialization_events()
    assert used_desk.champion() == 2


@pytest.mark.slow
def test_a_waived_failure_is_promoted_with_its_reason_under_the_classic_rules(desk):
    waivers = ["--waive", "performance=a first draft", "--waive", "outliers=many rows"]
    ran = desk.train(sales(noise=10), "--rules", "classic", *waivers)
    version = desk.registry.champion("sales")
    checks = asset_checks(desk, version)

    assert (ran.status, ran.json["verdict"], len(checks)) == (0, "WARN", 7)
    assert "performance: a first draft" in version.facts.waived
    assert "waived (performance: a first draft" in version.decisions[-1].reason
    assert (checks["performance"].passed, checks["performance"].severity) == (
        False,
        dg.AssetCheckSeverity.WARN,
    )


@pytest.mark.slow
def test_the_launchpad_changes_model_settings_and_seed_and_steps_can_run_apart(desk):
    desk.export(sales())
    file = desk.experiment(model="ridge", params={"alpha_per_row": True}, folds=2)
    changes = {"model": "lasso", "params": {"alpha": 0.05}, "seed": 7}

    assert desk.materialize(
        "raw_table", run_config={"ops": {"sales__raw_table": {"config": changes}}}
    ).success
    assert desk.materialize("standardized", "fold_1").success
    early = desk.materialize("evaluation")
    assert "fold_2 has not been materialized" in str(early.failure_data_for_node("sales__evaluation").error)
    assert desk.materialize("fold_2", "evaluation", "model").success
    assert desk.champion() is None
    assert desk.materialize("champion").success

    expected = desk("check", file, "--model", "lasso", "--param", "alpha=0.05", "--seed", 7, "--json").json
    assert desk.registry.champion("sales").facts.score == expected["metrics"]["cv"]["r2"]


@pytest.mark.slow
def test_surplus_folds_materialize_empty_and_say_why(desk):
    table = sales().assign(shop=np.arange(400) % 3)
    assert desk.train(table, "--group", "shop", "--folds", 4).status == 0

    surplus = materializations(desk, desk.registry.champion("sales"))["fold_4"].metadata
    assert surplus["dagster/row_count"].value == 0
    assert "only 3 folds" in surplus["empty because"].value


@pytest.mark.slow
def test_any_column_name_reaches_mlflow_and_dagster_with_the_tuning_curve_and_path(desk):
    names = {"price": "price (€, 100%) = 'net'", "visits": AWKWARD, "stock": "../stock\\"}
    table = sales().rename(columns=names).replace({"west": AWKWARD})
    ran = desk.train(table, "--param", "alpha=0.1,1,10")
    version = desk.registry.champion("sales")
    keys = desk.mlflow.get_run(version.run_id).data.metrics

    assert ran.status == 0
    path = [key for key in keys if key.startswith("path/0")]
    assert len(path) == len(ran.json["coefficients"]) - 1
    assert all(len(desk.mlflow.get_metric_history(version.run_id, key)) >= 3 for key in path)
    curve = desk.mlflow.get_metric_history(version.run_id, "tuning/alpha")
    assert sorted(point.value for point in curve) == [0.1, 1, 10]
    schema = materializations(desk, version)["raw_table"].metadata["dagster/column_schema"].value
    assert [column.name for column in schema.columns] == list(table.columns)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.csv", "--target", "units"], "absent.csv"),
        (["sales.csv", "--target", "unit"], "'units'"),
        (["sales.csv", "--target", "units", "--model", "rigde"], "'ridge'"),
        (["sales.csv", "--target", "units", "--param", "alpha=-1"], "alpha"),
        (["sales.csv", "--target", "units", "--waive", "outlier=x"], "'outliers'"),
        (["sales.csv", "--target", "units", "--name", "../x"], "name"),
        (["one_class.csv", "--target", "region"], "region"),
        (["empty.csv", "--target", "units"], "empty.csv"),
        (["experiments/key.yaml"], "'folds'"),
        (["experiments/cron.yaml"], "cron line"),
        (["experiments/zone.yaml"], "'Europe/Berlin'"),
        (["experiments/hook.yaml"], "http"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_stores_nothing(empty_desk, arguments, words):
    empty_desk.export(sales())
    empty_desk.export(sales().assign(region="east"), "one_class.csv")
    empty_desk.export(sales()[:0], "empty.csv")
    empty_desk.experiment("key", fold=3)
    empty_desk.experiment("cron", schedule="weekly")
    empty_desk.experiment("zone", schedule="0 6 * * 1", timezone="Europe/Berln")
    empty_desk.experiment("hook", webhook="hooks.example")

    ran = empty_desk("run", *arguments, "--json")

    assert (ran.status, ran.out, ran.err.count("Error:")) == (2, "", 1)
    assert words in ran.err
    assert not empty_desk.home.path.exists()


@pytest.mark.slow
def test_a_first_run_on_a_real_table_is_quiet_and_predict_keeps_its_ids(reference, empty_desk):
    table = reference / "telco_churn.csv"
    ran = empty_desk.process("run", table, "--target", "Churn")

    assert (ran.status, ran.err) == (0, "")
    assert "foldwise predict telco_churn_Churn" in ran.out
    run_id = empty_desk.registry.champion("telco_churn_Churn").run_id
    assert empty_desk.mlflow.get_run(run_id).data.metrics["cv_roc_auc"] == pytest.approx(0.845, abs=0.003)
    assert empty_desk("predict", "telco_churn_Churn", table, "--out", "scores.csv").status == 0
    scores = pd.read_csv(empty_desk.folder / "scores.csv")
    assert list(scores) == ["customerID", "prediction", "probability", "model_version"]
    assert scores["customerID"].equals(pd.read_csv(table)["customerID"])


def test_init_keeps_files_that_are_there(empty_desk):
    mine = empty_desk.folder / empty_desk.experiment("churn")
    before = mine.read_text()

    assert empty_desk("init", "--json").json["kept"] == [str(Path("experiments/churn.yaml"))]
    assert mine.read_text() == before


def test_the_example_tables_are_those_that_the_generator_writes():
    for name, table in tables().items():
        dates = list(table.select_dtypes("datetime"))
        stored = pd.read_csv(CHECKOUT / "examples" / "data" / f"{name}.csv", parse_dates=dates)
        pd.testing.assert_frame_equal(stored, table, check_dtype=False)


def test_the_checkout_has_the_dagster_settings_of_a_new_home():
    assert yaml.safe_load((CHECKOUT / "dagster.yaml").read_text()) == SETTINGS
