"""An experiment's query, carried into the exported SQL."""

import numpy as np
import pandas as pd
import pytest
import sqlglot

import foldwise
from foldwise.export.sql.dialects import DIALECTS
from tests.scoring.engines import ENGINES, assert_same_scores, exported
from tests.scoring.tables import PORTABLE_QUERIES, fitted, listings
from tests.sweeps import quick_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def trained(query):
    result = fitted(listings(), target="price", id="House No", query=query, folds=2)
    new = listings().drop(columns="price")
    return result, new, result.predict(new)


@pytest.mark.parametrize("query", quick_at({1, 4}, PORTABLE_QUERIES))
def test_derived_columns_agree_and_every_row_is_scored(query, tmp_path):
    result, new, expected = trained(query)

    assert len(expected) == len(new)
    for dialect, run in ENGINES.items():
        found = run(exported(result, tmp_path, dialect), new)
        assert_same_scores(*(scores.sort_values("House No") for scores in (found, expected)))
    for dialect in DIALECTS:
        statement = sqlglot.parse_one(exported(result, tmp_path, dialect), dialect)
        assert not [each for each in statement.find_all(sqlglot.exp.Column) if "price" in each.name.lower()]


@pytest.mark.parametrize(
    "column",
    quick_at(
        {0}, ["rooms // 2", "CAST(rooms AS VARCHAR) || town", "town LIKE 'b%'", "strftime(listed, '%b')"]
    ),
)
def test_what_may_mean_something_else_elsewhere_is_for_duckdb_alone(column, tmp_path):
    result, new, expected = trained(f'SELECT "House No", price, area, {column} AS made FROM source')

    assert_same_scores(ENGINES["duckdb"](exported(result, tmp_path), new), expected)
    with pytest.raises(foldwise.InputError, match="may mean something else in SQLite"):
        exported(result, tmp_path, "sqlite")


def test_a_query_that_groups_rows_keeps_its_filter(tmp_path):
    frame = listings().assign(street=np.arange(240) % 40)
    query = (
        "SELECT street, avg(price) price, avg(area) size, count(*) n FROM source WHERE rooms > 1 GROUP BY 1"
    )
    result = fitted(frame, target="price", id="street", query=query, folds=2)

    for dialect, run in ENGINES.items():
        found = run(exported(result, tmp_path, dialect), frame.drop(columns="price"))
        assert_same_scores(
            *(pd.DataFrame(each).sort_values("street") for each in (found, result.predict(frame)))
        )
