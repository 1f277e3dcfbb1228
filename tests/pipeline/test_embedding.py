"""foldwise inside a Dagster project that has assets, jobs and resources of its own."""

import logging
import os
import sys
from contextlib import chdir

import dagster as dg
import pytest

import foldwise
from tests.pipeline.desk import evaluate_schedule, sales

KEYS = {"name": "sales", "target": "units", "folds": 2}


@dg.asset(key=["shop", "orders"], group_name="sales", io_manager_key="shelf")
def orders():
    return sales()


@dg.asset(group_name="sales")
def unrelated(warehouse: dg.ResourceParam[str]):
    raise AssertionError("It only shares the experiment's group.")


def project(desk, *experiments):
    own = dg.Definitions(
        assets=[orders, unrelated],
        jobs=[dg.define_asset_job("train_sales", [unrelated])],
        resources={
            "warehouse": "theirs",
            "shelf": dg.FilesystemIOManager(base_dir=str(desk.folder / "shelf")),
        },
        executor=dg.multiprocess_executor,
    )
    with chdir(desk.folder):
        return dg.Definitions.merge(own, *(foldwise.build_definitions(*each) for each in experiments))


@pytest.mark.slow
def test_an_asset_feeds_an_experiment_and_a_schedule_stops_short_when_it_is_unchanged(desk, webhook):
    file = desk.folder / "other.yaml"
    file.write_text(f"target: price\nwebhook: {webhook.address}")
    keys = KEYS | {"schedule": "@daily", "webhook": webhook.address, "expect": {"priced": "price > 0"}}
    with desk.instance() as instance:
        defs = project(desk, (keys, ["shop", "orders"]), (file, orders))
        dg.Definitions.validate_loadable(defs)
        everything, training = (
            defs.resolve_implicit_global_asset_job_def(),
            defs.resolve_job_def("foldwise_train_sales"),
        )
        assert everything.execute_in_process(instance=instance, asset_selection=[orders.key]).success
        (request,) = evaluate_schedule(defs, "foldwise_schedule_sales", instance).run_requests

        first, again = (training.execute_in_process(instance=instance, tags=request.tags) for _ in range(2))

    assert first.get_asset_materialization_events()
    assert (again.success, again.get_asset_materialization_events()) == (True, [])
    assert [version.number for version in desk.registry.versions("sales")] == [1]
    expected = foldwise.evaluate(sales(), **KEYS).to_dict()["metrics"]["cv"]["r2"]
    assert desk.registry.champion("sales").facts.score == expected


def test_an_experiment_with_a_source_only_follows_the_asset(empty_desk):
    defs = project(empty_desk, (KEYS | {"source": "sales.csv"}, unrelated))

    spec = defs.resolve_assets_def(["sales", "raw_table"]).get_asset_spec()
    assert [dep.asset_key for dep in spec.deps] == [unrelated.key]
    with pytest.raises(foldwise.InputError, match="'source' is required"):
        project(empty_desk, (KEYS,))


@pytest.mark.slow
def test_building_the_definitions_leaves_mlflow_as_the_project_had_it(empty_desk):
    script = (
        "import logging, os, foldwise;"
        "foldwise.build_definitions({'target': 'units'}, upstream='orders');"
        "import mlflow;"
        "print(logging.getLogger('mlflow').level, *sorted(v for v in os.environ if v.startswith('MLFLOW')))"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW")}

    ran = empty_desk.process("-c", script, program=[sys.executable], env=environment)

    level, *variables = ran.out.split()
    assert int(level) == logging.INFO, ran.err
    assert not [name for name in variables if "HTTP" in name or "LOGGING" in name or "PRINTING" in name]


@pytest.mark.slow
def test_a_run_from_python_puts_mlflows_settings_back(desk):
    def settings():
        levels = [logging.getLogger(name).level for name in ("mlflow", "mlflow.store.db.utils")]
        return levels, {name: value for name, value in os.environ.items() if name.startswith("MLFLOW")}

    before = settings()
    with chdir(desk.folder):
        result = foldwise.run(sales(), **KEYS)
        assert foldwise.load("sales").to_dict() == result.to_dict()

    assert settings() == before
