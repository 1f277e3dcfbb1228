"""Which columns a query computes from the target of the same or a later row."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from foldwise.core.table import Column, Profile
from foldwise.reading.sql.queries import Query
from foldwise.reading.sql.traced_leaks import trace_leaks

T = np.arange(12)
TABLE = pd.DataFrame(
    {
        "t": T,
        "g": T % 2,
        "x": np.cos(T) + 2,
        "y": np.sin(3 * T + 1) + 2,
        "code": [f"{k % 2}-{k % 3}" for k in T],
    }
).assign(day=pd.date_range("2024-01-01", periods=12))
ORDERED = "OVER (ORDER BY t"

EXPRESSIONS = [
    *("y", "Y + 0", "source.y / x", "#4 * 2", "CASE WHEN y > 2 THEN 1 ELSE 0 END", "[x, y][2]", "x * x"),
    *("greatest(*COLUMNS('^[xy]$'))", "greatest(*COLUMNS(['t', 'x']))", "count(y) OVER (PARTITION BY g)"),
    *("avg(y) OVER (PARTITION BY g)", "avg(x) OVER (PARTITION BY g)", "rank() OVER (ORDER BY y)"),
    *("count(*) FILTER (WHERE y > 2) OVER ()", "lag(x) OVER (ORDER BY y)", "lag(y) OVER ()"),
    *(f"{call} {ORDERED}{way})" for call in ("lag(y)", "lead(y, 2)", "lag(y, -1)") for way in ("", " DESC")),
    *(f"{call} {ORDERED})" for call in ("lag(y, 0)", "lag(y, 1, y)", "lag(x, 1, 0)", "avg(y)")),
    *("y.abs()", "list_transform([x], lambda y: y + 1)[1]", "list_transform([x], lambda v: v + y)[1]"),
    f"first(x ORDER BY y) {ORDERED} ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING)",
    f"y - lag(y) {ORDERED})",
    f"sum(y) {ORDERED}) - y",
    *(
        f"avg(y) {ORDERED} {unit} BETWEEN {frame})"
        for unit in ("ROWS", "RANGE", "GROUPS")
        for frame in (
            "3 PRECEDING AND 1 PRECEDING",
            "3 PRECEDING AND CURRENT ROW",
            "1 FOLLOWING AND 2 FOLLOWING",
        )
    ),
    f"avg(y) {ORDERED} ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW)",
    f"avg(y) {ORDERED} ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING EXCLUDE CURRENT ROW)",
    f"avg(y) {ORDERED} DESC ROWS BETWEEN 1 FOLLOWING AND 3 FOLLOWING)",
    "avg(y) OVER (ORDER BY day RANGE BETWEEN INTERVAL 7 DAY PRECEDING AND INTERVAL '1 day' PRECEDING)",
    *(
        f"(SELECT avg(b.y) FROM source b WHERE {condition})"
        for condition in (
            *("b.g = source.g", "b.g = source.g AND b.t < source.t", "b.t <= source.t", "source.t > b.t"),
            *("b.t = source.t - 1", "b.t + 1 = source.t", "b.t = source.t + 1", "b.t <> source.t", "b.x > 2"),
            *("b.t BETWEEN source.t - 3 AND source.t - 1", "b.t BETWEEN source.t - 3 AND source.t"),
            "b.day = source.day - INTERVAL 7 DAY",
        )
    ),
    "(SELECT count(*) FROM source b WHERE b.g = source.g AND b.y > 2)",
    "(SELECT count(*) FROM source b WHERE b.g = source.g AND b.y IS NOT NULL)",
    "EXISTS (SELECT * FROM source b WHERE b.t = source.t + 1)",
]
QUERIES = [
    *(f"SELECT t, y, {expression} AS f FROM source" for expression in EXPRESSIONS),
    "SELECT t, y, y * 2 AS a, a + 1 AS b, b AS f FROM source",
    "SELECT t, y, x AS f FROM source WHERE y > 0 ORDER BY y",
    "SELECT * REPLACE (x * y AS x) FROM (SELECT * RENAME (x AS f), 1 AS x FROM source)",
    "SELECT * RENAME (x AS f) FROM (SELECT * REPLACE (x * y AS x) FROM source)",
    "SELECT t, c AS y, b AS f FROM (SELECT t, y + 1, y FROM source) s(t, b, c)",
    "WITH m(g, f) AS (SELECT g, avg(y) FROM source GROUP BY g) SELECT * FROM source JOIN m USING (g)",
    "WITH m AS (SELECT g, avg(x) AS f FROM source GROUP BY g) SELECT * FROM source NATURAL JOIN m",
    "WITH a AS (SELECT *, y AS c FROM source), b AS (FROM a) SELECT t, y, c AS f FROM b",
    f"WITH l AS (SELECT t, lag(y) {ORDERED}) AS f FROM source) SELECT * FROM source JOIN l USING (t)",
    f"SELECT t, y, lag(m) {ORDERED}) AS f FROM (SELECT *, avg(y) OVER (PARTITION BY g) AS m FROM source)",
    f"SELECT t, y, lead(p) {ORDERED}) AS f FROM (SELECT *, lag(y) {ORDERED}) AS p FROM source)",
    f"SELECT t, y, avg(p) {ORDERED}) AS f FROM (SELECT *, lag(y) {ORDERED}) AS p FROM source)",
    "SELECT t, y, lag(y) OVER w AS f FROM source WINDOW w AS (PARTITION BY g ORDER BY t)",
    "SELECT a.t, a.y, b.y AS f FROM source a ASOF JOIN source b ON a.t > b.t",
    "SELECT a.t, a.y, b.y AS f FROM source a ASOF JOIN source b ON a.t >= b.t",
    "SELECT a.t, a.y, avg(b.y) AS f FROM source a, source b WHERE b.t < a.t GROUP BY ALL",
    "SELECT * FROM source JOIN (SELECT t + 1 AS t, y AS f FROM source) USING (t)",
    "SELECT * FROM source JOIN (SELECT t - 1 AS t, y AS f FROM source) USING (t)",
    "SELECT * FROM source a, LATERAL (SELECT max(y) AS f FROM source b WHERE b.t < a.t)",
    "FROM source JOIN (SELECT g, avg(y) AS f FROM source WHERE t < 6 GROUP BY g) USING (g) WHERE t >= 6",
    "FROM source JOIN (SELECT g, avg(y) AS f FROM source WHERE t < 6 GROUP BY g) USING (g)",
    "SELECT t, y, f FROM source JOIN (VALUES (0, 2, 1), (2, 99, 2)) b(low, high, f) ON y > low AND y <= high",
    "SELECT t, y, f FROM source JOIN (VALUES (0, 5), (1, 7)) b(g, f) USING (g)",
    "SELECT t, y, x AS f FROM source WHERE g = 0 UNION ALL SELECT t, y, y + 1 FROM source WHERE g = 1",
    "SELECT t, y, x AS f FROM source WHERE g = 0 UNION BY NAME SELECT x AS f, y, t FROM source WHERE g = 1",
    "SELECT t, y, sum(x) AS f FROM source GROUP BY t, y",
]


DATABASE = duckdb.connect(config={"threads": 1})


def run(query, frame=TABLE):
    DATABASE.register("source", frame)
    return DATABASE.sql(query).df()


def profile(frame):
    kinds = {name: "numeric" if frame[name].dtype.kind in "if" else "category" for name in frame}
    kinds |= {name: "date" for name in frame if frame[name].dtype.kind == "M"}
    return Profile("t", "", len(frame), tuple(Column(name, kind, 0, 2) for name, kind in kinds.items()))


def leaks(query, target="y"):
    return trace_leaks(profile(run(query)), Query.parse(query), profile(TABLE), target).leaks


def moves_with_the_present(query):
    """Whether f changes in some row when y changes in that row and those after it."""
    before = run(query).set_index("t")["f"].astype(float).sort_index()
    for t in before.index[[0, len(before) // 2, -1]]:
        after = run(query, TABLE.assign(y=TABLE.y.where(t > T, 4 - TABLE.y))).set_index("t")["f"]
        if not np.isclose(after.astype(float)[t], before[t], equal_nan=True):
            return True
    return False


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.slow
def test_a_column_is_named_just_when_it_moves_with_the_present_or_future_target(query):
    assert ("f" in leaks(query)) == moves_with_the_present(query)


@pytest.mark.parametrize(
    ("select", "named"),
    [
        ("*, ln(y) AS z, avg(y) OVER (PARTITION BY g) AS a, lag(z) OVER () AS b", {"y", "a"}),
        ("*, y > 2 AS z", {"y"}),
        ("*, lead(y) OVER () AS z, avg(y) OVER (ROWS 3 PRECEDING) AS a, lead(y, 2) OVER () AS b", {"b"}),
        ("*, lead(y) OVER () - y AS z", set()),
        ("*, lag(y) OVER () AS a, y - a AS z", {"y"}),
        ("*, ln(y / x) AS z, avg(y / x) OVER (PARTITION BY g) AS a, x * x AS b", {"a"}),
        ("*, split_part(code, '-', 1) AS z, split_part(code, '-', 2) AS a", {"code"}),
        ("g, sum(y) FILTER (t > 5) AS z, sum(y) FILTER (t <= 5) AS a, z + 1 AS b, count(*) AS n", {"b"}),
    ],
)
def test_a_target_that_the_query_derives_is_followed_to_its_source(select, named):
    grouping = " GROUP BY g" * ("FILTER" in select)

    assert {*leaks(f"SELECT {select} FROM source{grouping}", "z")} == named


MEANS = "FROM source JOIN (SELECT g, avg(y) AS f FROM source WHERE {} GROUP BY g) USING (g) WHERE {}"
PIVOTED = "(FROM (SELECT g, t % 3 AS k, x, y FROM source) PIVOT (avg({}) AS m FOR k IN (0, 1) GROUP BY g))"
SMOOTHED = """
    WITH RECURSIVE r(t, y, f) AS (
        SELECT t, y, 0::DOUBLE FROM source WHERE t = 0
        UNION ALL SELECT s.t, s.y, (r.f + {}.y) / 2 FROM r JOIN source s ON s.t = r.t + 1
    ) FROM r
"""


@pytest.mark.parametrize(
    ("query", "is_leak"),
    [
        (MEANS.format("t >= 2", "t >= 6"), True),
        (MEANS.format("t BETWEEN 2 AND 6", "6 <= t"), True),
        (MEANS.format("t < 6", "t > 5"), False),
        (MEANS.format("day >= '2024-01-07'", "day < DATE '2024-01-07'"), True),
        (MEANS.format("day < '2024-01-07'", "day >= DATE '2024-01-07'"), False),
        (f'SELECT t, y, "0_m" AS f FROM source JOIN {PIVOTED.format("y")} USING (g)', True),
        (f'SELECT t, y, "0_m" AS f FROM source JOIN {PIVOTED.format("x")} USING (g)', False),
        ("SELECT t, y, y / t AS f FROM source PIVOT (sum(x) FOR g IN (0, 1))", True),
        (
            "SELECT t, y, sum(v) AS f FROM (SELECT *, y AS c FROM source) UNPIVOT (v FOR k IN (x, c)) "
            "GROUP BY ALL",
            True,
        ),
        ("SELECT t, y, max(v) AS f FROM source UNPIVOT (v FOR k IN (x, g)) GROUP BY ALL", False),
        (SMOOTHED.format("s"), True),
        (SMOOTHED.format("r"), False),
    ],
)
def test_pivots_recursion_and_filtered_periods_are_followed(query, is_leak):
    assert ("f" in leaks(query)) == moves_with_the_present(query) == is_leak


def test_one_pivoted_column_may_be_the_target_and_another_a_feature():
    query = "FROM (SELECT t // 2 AS pair, g, y FROM source) PIVOT (sum(y) FOR g IN (0 AS was, 1 AS z))"

    assert leaks(query, "z") == {}


def test_of_a_change_between_two_joined_rows_only_the_later_is_unknown():
    query = "SELECT b.y - a.y AS z, a.y AS was, b.y AS became FROM source a JOIN source b ON b.t = a.t + 1"

    assert {*leaks(query, "z")} == {"became"}


def test_the_clause_says_which_rows_and_how():
    query = (
        "SELECT y, avg(y) OVER (PARTITION BY g) AS a, lead(y) OVER (ORDER BY t) AS b, y AS c, -y FROM source"
    )

    assert list(leaks(query).values()) == [
        "is computed from the y of its own row, by avg() over a window",
        "is computed from the y of a later row, by lead()",
        "is y under another name",
        "is computed from the y of its own row",
    ]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM source PIVOT (sum(x) FOR g IN (0, 1))",
        "WITH RECURSIVE n(k) AS (SELECT 1 UNION ALL SELECT k + 1 FROM n WHERE k < 2) FROM source, n",
        "SELECT y, [v + 1 FOR v IN [x]][1] AS a, COLUMNS(lambda c: c = 'x'), {'k': x}.k AS b FROM source",
    ],
)
def test_unusual_sql_that_does_not_read_the_target_is_not_named(query):
    assert leaks(query) == {}


@pytest.mark.slow
def test_a_query_that_doubles_its_scans_at_each_step_is_judged_from_the_data(read):
    steps = ", ".join(f"s{k + 1} AS (FROM s{k} UNION FROM s{k})" for k in range(8))

    table = read(TABLE, query=f"WITH s0 AS (FROM source), {steps} SELECT t, y, -y AS f FROM s8", target="y")

    assert table.column("f").leak == "changes with the y of its own row"


def test_the_table_carries_the_leak_under_the_name_that_the_file_gives(read):
    table = read("x,X,y\n1,2,3\n2,5,4\n", query="SELECT *, X_2 * 2 AS twice FROM source", target="X")

    assert [column.name for column in table.profile.columns if column.leak] == ["twice"]
