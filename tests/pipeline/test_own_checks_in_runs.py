"""The user's own checks in runs that are stored, and the data that such a run logs."""

import json
import sys
from contextlib import chdir
from dataclasses import replace

import pandas as pd
import pytest
from mlflow.data import get_source

import foldwise
from foldwise.resources.tracking.datasets import inputs_of
from tests.own_code import write, write_house_rules
from tests.pipeline.desk import TRAINING, sales, schedule_tick


@pytest.mark.slow
def test_an_edit_retrains_a_fail_blocks_and_stored_results_import_nothing(desk):
    desk.export(sales())
    write_house_rules(desk, limit=1000)
    file = desk.experiment(folds=3, schedule="0 6 * * 1", checks=["house_rules:fits_the_shelf"])
    first = desk("run", file, "--json")
    assert {k: v for k, v in first.json.items() if k != "registry"} == desk("check", file, "--json").json
    assert "the same as for version 1" in schedule_tick(desk)
    assert desk("reproduce", "sales").status == 0

    write_house_rules(desk, limit=10)
    assert schedule_tick(desk) is None
    run = desk.materialize(*TRAINING, "champion")
    (check,) = (each for each in run.get_asset_check_evaluations() if each.check_name == "fits_the_shelf")
    logged = desk.mlflow.get_run(desk.registry.find("sales", 2).run_id).data
    assert (check.passed, check.severity.value, desk.champion()) == (False, "ERROR", 1)
    assert logged.tags["check.fits_the_shelf"] == "FAIL"
    assert logged.metrics["check/fits_the_shelf"] == first.json["checks"]["fits_the_shelf"]["value"]
    assert "the same as for version 2" in schedule_tick(desk)
    again = desk("reproduce", "sales", "--version", 1)
    assert again.status == 3
    assert "status was PASS, and is now FAIL\nThe module house_rules has been edited" in again.out

    witness = desk.folder / "imported"
    write(desk.folder / "experiments/house_rules.py", f"open({str(witness)!r}, 'w').close()\n")
    del sys.modules["house_rules"]
    assert "fits_the_shelf" in desk("history", "sales").out
    assert desk("report", "sales", "--version", 2, "--out", "report.html").status == 0
    assert desk("predict", "sales", "sales.csv", "--out", "scores.csv").status == 0
    assert schedule_tick(desk) is None
    assert not witness.exists()
    assert (desk("run", file).status, witness.exists()) == (2, True)
    assert "A check was not run again" in desk("reproduce", "sales").err


@pytest.mark.slow
def test_a_notebooks_function_sees_the_frames_index_in_a_run(desk):
    table = sales().set_index("order_id")

    def lines_up(result):
        return foldwise.Finding("PASS" if result.out_of_fold.index.equals(table.index) else "FAIL", "")

    with chdir(desk.folder):
        result = foldwise.run(table, target="units", folds=2, model="ols", checks=[lines_up])

    assert (result.checks.status["lines_up"], result.registry["champion"]) == ("PASS", True)


@pytest.mark.slow
def test_a_check_scores_through_a_join_and_each_table_is_an_input_of_the_run(desk):
    regions = pd.DataFrame({"region": ["east", "north", "west"], "shops": [3, 3, 5]})

    def scores(result):
        return foldwise.Finding("PASS", "", result.predict(sales(1, n=5))["prediction"].sum())

    keys = {"target": "units", "folds": 2, "model": "ols", "exclude": "region", "checks": [scores]}
    keys |= {"tables": {"regions": {"source": regions}}, "query": "FROM source JOIN regions USING (region)"}
    with chdir(desk.folder):
        evaluated = foldwise.evaluate(desk.export(sales()), **keys)
        result = foldwise.run("sales.csv", name="sales", **keys)
        assert result.checks.value["scores"] == evaluated.checks.value["scores"] == scores(result).value
    again = desk("reproduce", "sales")
    assert (again.status, again.err) == (0, "")

    inputs = desk.mlflow.get_run(result.registry["run_id"]).inputs.dataset_inputs
    by_context = {each.tags[0].value: each.dataset for each in inputs}
    assert by_context["training"].digest == result.to_dict()["data"]["fingerprint"]
    assert get_source(by_context["training"]).uri == str(desk.folder / "sales.csv")
    assert json.loads(by_context["regions"].profile)["num_rows"] == 3


def test_an_input_names_its_table_and_holds_no_secret():
    evidence = foldwise.evaluate(sales(n=60), target="units", model="ols", folds=2).evidence
    address = "postgresql+psycopg://ann:hunter2@db/shop?sslpassword=hunter2"
    experiment = evidence.experiment.changed(source=address, read={"table": "sales"})

    (logged,) = inputs_of(replace(evidence, model=replace(evidence.model, experiment=experiment)))

    assert logged.dataset.name == "sales in postgresql+psycopg://ann@db/shop"
    assert "hunter2" not in json.dumps(logged.to_dictionary())
