"""A row has one score when the model reads dates, codes, text and places."""

import io
import json
import sqlite3
from contextlib import closing

import mlflow
import pandas as pd
import pytest
import sqlglot
from mlflow.pyfunc.scoring_server import infer_and_parse_data

import foldwise
from foldwise.saved_model import save_model
from tests.scoring.deliveries import CASES, deliveries, delivery_model
from tests.scoring.engines import ENGINES, assert_same_scores, exported

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

WITHOUT_TEXT = "without text"
DECOMPOSED = "can\u0303o\u0301n"


def rows_to_score():
    """Return the same rows as text, and in the types that pandas finds for them."""
    _, cells = deliveries()
    return cells, pd.read_csv(io.StringIO(cells.to_csv(index=False)))


@pytest.fixture
def run(dialect, request):
    return ENGINES.get(dialect) or request.getfixturevalue(dialect)


@pytest.mark.parametrize(
    ("case", "dialect"),
    [
        *((case, "duckdb") for case in CASES),
        (WITHOUT_TEXT, "sqlite"),
        *(pytest.param(case, "postgres", marks=pytest.mark.server) for case in CASES),
        *(pytest.param(case, "spark", marks=pytest.mark.spark) for case in ("curves", "boosting")),
    ],
)
def test_sql_gives_the_same_score(case, dialect, run, tmp_path):
    result = delivery_model(case)
    sql = exported(result, tmp_path, dialect)

    for frame in rows_to_score():
        found = run(sql, frame, zone="Asia/Kolkata")
        assert_same_scores(found.sort_values("row id"), result.predict(frame))


@pytest.mark.parametrize("case", ["curves", "classes after a query", "boosting"])
def test_mlflow_gives_the_same_score(case, tmp_path):
    result = delivery_model(case)
    cells, parsed = rows_to_score()
    save_model(result.evidence, tmp_path / "model")
    served = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    request = infer_and_parse_data({"dataframe_records": json.loads(parsed.to_json(orient="records"))})

    for frame in (cells, parsed, request):
        assert_same_scores(served.predict(frame, params={"output": "scores"}), result.predict(cells))


@pytest.mark.parametrize(
    "dialect",
    [
        "duckdb",
        pytest.param("postgres", marks=pytest.mark.server),
        pytest.param("spark", marks=pytest.mark.spark),
    ],
)
def test_an_accent_that_stands_apart_is_joined_to_its_letter_or_refused(dialect, run, tmp_path):
    result = delivery_model("curves")
    sql = exported(result, tmp_path, dialect)
    row = rows_to_score()[0][:1].assign(note=DECOMPOSED)

    if dialect == "spark":
        with pytest.raises(Exception, match="composed form"):
            run(sql, row)
    else:
        assert_same_scores(run(sql, row), result.predict(row.assign(note="cañón")))


def test_sqlite_searches_every_list_by_an_index(tmp_path):
    sql = exported(delivery_model(WITHOUT_TEXT), tmp_path, "sqlite")

    with closing(sqlite3.connect(":memory:")) as database:
        rows_to_score()[0].to_sql("source", database)
        steps = [step for *_, step in database.execute(f"EXPLAIN QUERY PLAN {sql}")]

    assert sum(step.startswith("SEARCH") for step in steps) == sql.count("LEFT JOIN") > 2


@pytest.mark.parametrize("dialect", ["sqlite", "bigquery", "snowflake"])
def test_a_dialect_that_cannot_split_a_text_refuses_it_by_name_and_writes_the_rest(dialect, tmp_path):
    with pytest.raises(foldwise.InputError, match="words of 'note'"):
        exported(delivery_model("curves"), tmp_path, dialect)

    statement = sqlglot.parse_one(exported(delivery_model(WITHOUT_TEXT), tmp_path, dialect), dialect)

    assert isinstance(statement, sqlglot.exp.Select)
