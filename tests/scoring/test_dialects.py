"""The exported SQL means the same in every engine, or says that it cannot."""

import re
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pytest
import sqlglot

import foldwise
from tests.scoring.engines import ENGINES, assert_same_scores, exported
from tests.scoring.tables import PORTABLE_QUERIES, fitted, listings, trained
from tests.sweeps import quick_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

N_ROWS = 240
# Each group becomes the features of one model, so a difference in any of them changes the score.
EXPRESSIONS = {
    "numbers": [
        *("log(x)", "floor(log(ten))", "floor(log2(2 ** n))", "log(3, x)", "ln(x - 5)", "sqrt(x - 4)"),
        *(
            "pow(x - 5, 0.5)",
            "n / 2",
            "x / (n - 3)",
            "sin(pi() * x)",
            "n * 0.1 = 0.3",
            "sign(n - 3) * ceil(x)",
        ),
        *("greatest(gap, n, 2)", "coalesce(nullif(n, 2), gap)"),
    ],
    "truths": [
        *("(gap > 3) IS TRUE", "(gap > 5) IS NOT FALSE", "gap IS DISTINCT FROM n", "(x > 4)::DOUBLE * n"),
        *("if(member, x, 0)", "n NOT IN (1, 4)", "word < 'b'", "word BETWEEN 'B' AND 'c'"),
    ],
    "text": [
        *("substring(word, 0, 2)", "substring(word, 4, -2)", "substring(word, -2)", "substring(word, -6, 3)"),
        *("length(substring(word, n - 3, n - 2))", "length(trim(word, 'ae')) * x"),
        "x * length(replace(upper(word) || 'A', 'A', ''))",
    ],
    "dates": [
        *(
            'hour("at")',
            'dayofweek("at")',
            'day("at")',
            'extract(month FROM "at")',
            "\"at\" > '2024-03-10 07:00'",
        ),
        "date_diff('day', DATE '2024-01-01', \"at\")",
    ],
    "windows": [
        *("lag(x) OVER (ORDER BY gap, id)", "lead(n, 2, 0) OVER (PARTITION BY n ORDER BY gap DESC, id)"),
        *(
            "sum(x) OVER (ORDER BY word)",
            "avg(n) OVER (ORDER BY id ROWS 2 PRECEDING)",
            "rank() OVER (ORDER BY gap)",
        ),
        "count(gap) OVER (PARTITION BY n) / count(*) OVER ()",
        "x / (SELECT avg(x) FILTER (n > 2) FROM source)",
    ],
}


@cache
def _visits():
    """Rows with blanks, words in both cases, large codes, and times across a change of the clocks."""
    random = np.random.default_rng(0)
    moments = pd.date_range("2024-02-25", periods=N_ROWS, freq="157min", tz="America/New_York")
    return pd.DataFrame(
        {
            "id": [f"v{row:03}" for row in range(N_ROWS)],
            "x": random.uniform(1, 9, N_ROWS),
            "n": random.integers(0, 7, N_ROWS),
            "ten": 10 ** random.integers(0, 7, N_ROWS),
            "gap": np.where(random.random(N_ROWS) < 0.2, np.nan, random.integers(0, 9, N_ROWS)),
            "member": random.choice(["yes", "no"], N_ROWS),
            "word": random.choice(["apple", "Banana", "cherry", "Elder", "red oak"], N_ROWS),
            "code": random.choice([10_000_001, 20_000_002, 7], N_ROWS),
            "at": [moment.isoformat() for moment in moments],
            "y": random.normal(size=N_ROWS),
        }
    )


def visits():
    return _visits().copy()


def model(frame, **keys):
    return fitted(frame, **{"target": "y", "id": "id", "model": "ridge", "folds": 2} | keys)


@cache
def model_of(*expressions):
    names = [f"f{place}" for place in range(len(expressions))]
    items = ", ".join(f"{expression} AS {name}" for expression, name in zip(expressions, names, strict=True))
    return model(visits(), query=f"SELECT id, y, {items} FROM source", features=names)


@pytest.fixture
def score(dialect, request, tmp_path):
    """Scores a frame with a result's exported SQL, in the order of the ids."""
    run = ENGINES.get(dialect) or request.getfixturevalue(dialect)

    def score(result, frame, **settings):
        scores = run(exported(result, tmp_path, dialect), frame, **settings)
        return scores.sort_values(scores.columns[0])

    return score


# DuckDB runs the query in its own words, so SQLite is the quick test of the translation.
@pytest.mark.parametrize(
    "dialect",
    [
        "sqlite",
        pytest.param("duckdb", marks=pytest.mark.slow),
        pytest.param("postgres", marks=pytest.mark.server),
        pytest.param("spark", marks=pytest.mark.spark),
    ],
)
@pytest.mark.parametrize("group", EXPRESSIONS)
def test_each_function_gives_duckdbs_answer(score, group):
    result = model_of(*EXPRESSIONS[group])

    assert_same_scores(score(result, visits().drop(columns="y")), result.predict(visits()))


@pytest.mark.parametrize(
    "form", quick_at({0, 3}, ["text with offsets", "text in UTC", "clock times", "instants"])
)
def test_times_are_read_in_utc_whatever_the_connections_zone(score, form):
    frame = visits()
    instants = pd.to_datetime(frame["at"], utc=True)
    cells = {
        "text with offsets": frame["at"],
        "text in UTC": instants.dt.strftime("%Y-%m-%d %H:%M:%SZ"),
        "clock times": instants.dt.tz_localize(None),
        "instants": instants,
    }
    result = hourly()

    found = score(result, frame.assign(at=cells[form]), zone="America/New_York")

    assert_same_scores(found, result.predict(frame))


@cache
def hourly():
    query = 'SELECT id, y, "at", hour("at") AS hour, dayofweek("at") AS weekday FROM source'
    return model(visits(), query=query, features=["at", "hour", "weekday"])


@cache
def by_level(in_query):
    query = "SELECT id, y, x * (code = '10000001' OR word = 'red oak')::DOUBLE AS f FROM source"
    keys = {"query": query} if in_query else {"features": ["code", "word"]}
    return model(visits(), kinds={"code": "category"}, **keys)


@pytest.mark.parametrize("in_query", quick_at({1}, [False, True]))
def test_a_level_is_known_in_any_numeric_type_and_any_spacing(score, dialect, in_query):
    frame = visits()
    spellings = ["RED  OAK", "red\toak ", "Red\N{NO-BREAK SPACE}Oak", "red oak.", "redoak"]
    frame["word"] = frame.word.where(frame.word != "red oak", np.resize(spellings, N_ROWS))
    result = by_level(in_query)
    decimals = [Decimal(f"{code}.00") for code in frame.code]

    for codes in frame.code.astype(float), list(map(str, decimals)) if dialect == "sqlite" else decimals:
        assert_same_scores(score(result, frame.assign(code=codes)), result.predict(frame))


@pytest.mark.parametrize(
    ("expression", "cells", "message"),
    quick_at(
        {0, 3},
        [
            ("x / (n - 3) > 1", {}, "division by zero"),
            ("coalesce(ln(x - 5), 0)", {}, "no logarithm"),
            ("upper(word)", {"word": "straße"}, "would differ from training"),
            ("x + 1", {"x": "30d"}, "30d"),
            ('hour("at")', {"at": "2024-01-01 10:00:00 IST"}, "not an ISO date"),
        ],
    ),
)
def test_a_row_that_would_differ_is_an_error(score, dialect, expression, cells, message):
    result = model_of(expression)
    frame = visits().assign(**cells)

    if dialect == "duckdb" and "x" not in cells and "at" not in cells:
        assert_same_scores(score(result, frame), result.predict(frame))
    else:
        with pytest.raises(Exception, match=message):
            score(result, frame, **{"ansi": False} if dialect == "spark" else {})


def test_text_with_a_point_is_an_error_where_training_had_a_decimal_comma(score):
    frame = visits().assign(x=lambda rows: (rows.x * 1000).round(1))
    result = model(frame.assign(x=frame.x.astype(str).str.replace(".", ",")), features=["x"])
    frame.loc[0, "x"] = 1.234

    assert_same_scores(score(result, frame), result.predict(frame))
    with pytest.raises(Exception, match="decimal comma"):
        score(result, frame.assign(x="1.234"))


@pytest.mark.spark
@pytest.mark.parametrize("case", ["classes", "powers", "exposure", "curves of two classes", "tree", "kmeans"])
def test_each_kind_of_model_agrees_in_spark(spark, case, tmp_path):
    result, cells, file = trained(case, tmp_path)

    assert_same_scores(spark(exported(result, tmp_path, "spark"), cells), result.predict(file))


@pytest.mark.spark
@pytest.mark.parametrize("query", PORTABLE_QUERIES[1:])
def test_queries_agree_in_spark(spark, query, tmp_path):
    result = model(listings(), target="price", id="House No", query=query)

    found = spark(exported(result, tmp_path, "spark"), listings())

    assert_same_scores(*(scores.sort_values("House No") for scores in (found, result.predict(listings()))))


def test_a_query_that_reads_the_time_zone_runs_only_in_utc(tmp_path):
    result = model_of("hour(to_timestamp(n * 5000))")
    sql = exported(result, tmp_path)

    assert_same_scores(ENGINES["duckdb"](sql, visits()), result.predict(visits()))
    with pytest.raises(Exception, match="SET TimeZone to UTC"):
        ENGINES["duckdb"](sql, visits(), zone="Asia/Tokyo")


@pytest.mark.parametrize(
    "expression",
    quick_at({0}, ["round(x)", "lag(x) OVER ()", "median(x) OVER (PARTITION BY n)", 'week("at")']),
)
def test_any_other_function_is_refused_by_name(expression, tmp_path):
    with pytest.raises(foldwise.InputError, match=f'uses `"?{expression.partition("(")[0]}.*in Spark'):
        exported(model_of(expression), tmp_path, "spark")


@pytest.mark.parametrize("group", quick_at({0}, EXPRESSIONS))
def test_bigquery_and_snowflake_get_only_what_their_manuals_allow(group, tmp_path):
    result = model_of(*EXPRESSIONS[group])
    statements = {name: exported(result, tmp_path, name) for name in ("bigquery", "snowflake")}

    for name in "bigquery", "snowflake":
        assert isinstance(sqlglot.parse_one(statements[name], name), sqlglot.exp.Select)
        assert not re.search(r"\bPI\(|IS (NOT )?(TRUE|FALSE)", statements[name])
    # With one argument, LOG is the natural logarithm in BigQuery, and an error in Snowflake.
    assert not re.search(r"\bLOG\((?!10, )", statements["bigquery"] + statements["snowflake"])
    without_messages = re.sub("'rows tie .*", "", statements["bigquery"])
    # BigQuery cannot partition by a double. A word's `plain` form is text.
    assert not re.search(r"PARTITION BY (?!FORMAT|plain)|NULLS LAST", without_messages)


def test_bigquery_gets_names_that_it_can_hold(tmp_path):
    def result(*classes):
        return model(visits().assign(y=np.resize(classes, N_ROWS)), model="logistic", features=["x"])

    assert "AS `probability_Shop _own_`" in exported(
        result("Shop (own)", "Web", "Fair"), tmp_path, "bigquery"
    )
    with pytest.raises(foldwise.InputError, match="BigQuery cannot tell the columns"):
        exported(result("a/b", "a.b", "c"), tmp_path, "bigquery")


@pytest.mark.slow
def test_a_statement_over_bigquerys_limit_is_refused(tmp_path):
    codes = [f"{'long name of a product ' * 300}{k}" for k in range(40)]
    result = model(
        visits().assign(word=np.resize(codes, N_ROWS)), features=["word"], kinds={"word": "category"}
    )

    assert len(exported(result, tmp_path, "snowflake")) > 1_024_000
    with pytest.raises(foldwise.InputError, match="BigQuery runs no statement over 1 MB"):
        exported(result, tmp_path, "bigquery")
