"""Runs exported SQL over a frame, or over several by name, in real engines."""

import os
import sqlite3
from contextlib import closing, contextmanager
from itertools import count
from unittest.mock import patch

import duckdb
import numpy as np
import pandas as pd
import sqlalchemy


def by_name(tables):
    """Return the tables by name. A frame alone is the source."""
    return {"source": tables} if isinstance(tables, pd.DataFrame) else tables


def in_duckdb(sql, frame, zone="UTC"):
    with duckdb.connect() as database:
        database.execute(f"SET TimeZone = '{zone}'")
        for name, table in by_name(frame).items():
            database.register(name, table)
        return database.execute(sql).df()


def in_sqlite(sql, frame, zone="UTC"):
    """A connection to SQLite has no time zone."""
    with closing(sqlite3.connect(":memory:")) as database:
        for name, table in by_name(frame).items():
            table.to_sql(name, database, index=False)
        return pd.read_sql(sql, database)


def in_postgres(server, sql, frame, zone="UTC"):
    engine = sqlalchemy.create_engine(server.url(scheme="postgresql+psycopg"), poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        for name, table in by_name(frame).items():
            table.to_sql(name, connection, index=False, if_exists="replace")
        connection.exec_driver_sql(f"SET TimeZone = '{zone}'")
        cursor = connection.connection.cursor().execute(sql)
        return pd.DataFrame(cursor.fetchall(), columns=[column.name for column in cursor.description])


@contextmanager
def running_spark(folder):
    """Start a local Spark, and yield a function like `in_duckdb`, which can also leave ANSI mode."""
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        # The tables are tiny, so compiling would take longer than it saves.
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.codegen.wholeStage": "false",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    }
    files = (folder / f"{number}.parquet" for number in count())

    def in_spark(sql, frame, zone="UTC", ansi=True):
        file = next(files)
        frame.to_parquet(file, index=False, coerce_timestamps="us")
        spark.conf.set("spark.sql.session.timeZone", zone)
        spark.conf.set("spark.sql.ansi.enabled", ansi)
        spark.read.parquet(str(file)).createOrReplaceTempView("source")
        scores = spark.sql(sql)
        return pd.DataFrame(scores.collect(), columns=scores.columns)

    with patch.dict(os.environ, SPARK_LOCAL_IP="127.0.0.1"):
        spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    with spark:
        yield in_spark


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
