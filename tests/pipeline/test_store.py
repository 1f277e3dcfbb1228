"""What resources/tracking/store.py assumes of MLflow's tables."""

import sqlite3
from contextlib import closing

from foldwise.resources.tracking.store import ADDRESS_COLUMNS, MlflowStore


def test_mlflow_keeps_the_address_of_the_home_in_the_columns_that_a_move_corrects(used_desk):
    store = MlflowStore(used_desk.home)
    assert store.client.search_registered_models()
    every_column = (
        "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    )

    with closing(sqlite3.connect(used_desk.home.path / "mlflow.db")) as database:
        holding = {
            (table, column)
            for table, column in database.execute(every_column).fetchall()
            if database.execute(
                f'SELECT 1 FROM "{table}" WHERE "{column}" GLOB \'*file://*/artifacts/*\''
            ).fetchone()
        }

    assert holding == set(ADDRESS_COLUMNS)
    assert store.client.get_experiment("0").artifact_location == f"{store.artifact_root}/0"


def test_a_store_from_another_release_of_mlflow_is_refused_with_the_upgrade_step(used_desk):
    with closing(sqlite3.connect(used_desk.home.path / "mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")

    ran = used_desk("history", "sales")

    assert (ran.status, "mlflow db upgrade" in " ".join(ran.err.split())) == (2, True)
