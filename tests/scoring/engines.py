"""Runs exported SQL over a frame, in real engines."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import sqlalchemy


def in_duckdb(sql, frame):
    with duckdb.connect() as database:
        database.register("source", frame)
        return database.execute(sql).df()


def in_sqlite(sql, frame):
    with closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql("source", database, index=False)
        return pd.read_sql(sql, database)


def in_postgres(server, sql, frame):
    engine = sqlalchemy.create_engine(server.url(scheme="postgresql+psycopg"), poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        frame.to_sql("source", connection, index=False, if_exists="replace")
        cursor = connection.connection.cursor().execute(sql)
        return pd.DataFrame(cursor.fetchall(), columns=[column.name for column in cursor.description])


ENGINES = {"duckdb": in_duckdb, "sqlite": in_sqlite}


def exported(result, folder, dialect="duckdb", **options):
    result.export(folder / "model.sql", dialect=dialect, **options)
    return (folder / "model.sql").read_text(encoding="utf-8")


def assert_same_scores(found, expected):
    assert list(found) == list(expected)
    for name, column in expected.items():
        if column.dtype.kind == "f":
            np.testing.assert_allclose(
                found[name].to_numpy(float), column, rtol=1e-9, atol=1e-9, err_msg=name
            )
        else:
            assert found[name].tolist() == column.tolist(), name
