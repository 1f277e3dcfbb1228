"""Leaks that the query's text cannot show, and that running it with changed targets does."""

import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.reading.sql import changed_targets
from tests.sweeps import quick_at


def people(n=400, seed=0):
    """Shuffled rows whose ids follow time. Each `part` has every customer twice."""
    random = np.random.default_rng(seed)
    ids = np.arange(n)
    return pd.DataFrame(
        {
            "id": ids,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(ids, unit="D"),
            "previous": ids - 1,
            "following": ids + 1,
            "spouse": ids ^ 1,
            "itself": ids,
            "parent": np.where(ids < 3, ids, ids // 3),  # The founders are their own parents.
            "part": np.where(ids < n // 2, "old", "new"),
            "cust": ids % (n // 4),
            "status": random.choice(["left", "stayed", None], n, p=[0.2, 0.7, 0.1]),
            "x": random.uniform(1, 2, n),
            "y": random.uniform(1, 9, n),
        }
    ).sample(frac=1, random_state=seed)


def joined(key, items="a.day, a.y, b.y AS f", rest=""):
    return f"SELECT a.id, a.x, {items} FROM source a LEFT JOIN source b ON a.{key} = b.id {rest}"


def means(of, rows):
    return (
        f"SELECT id, day, y, f FROM source JOIN (SELECT cust, avg(y) AS f FROM source WHERE {of} GROUP BY 1) "
        f"USING (cust) WHERE {rows}"
    )


def verdict(table):
    assert not any("could not be tested" in note.message for note in table.warnings)
    return "FAIL" if table.column("f").leak else "WARN" if table.column("f").possible_leak else "PASS"


OLD = "part = 'old'"
NEW = "part = 'new'"
TOTALS = (
    "SELECT cust, max(day) AS day, sum(y) AS y, max(f) AS f FROM source "
    "JOIN (SELECT cust, sum(y) AS f FROM source WHERE {} GROUP BY 1) USING (cust) WHERE {} GROUP BY 1"
)
BY_MONTH = "id, date_trunc('month', day) AS day"
LAGGED = (
    "SELECT id, day, y, avg(y) OVER (ORDER BY {} ROWS BETWEEN 99 PRECEDING AND 1 PRECEDING) AS f FROM source"
)
CASES = [
    (joined("following"), "day", "FAIL"),
    (joined("following"), None, "WARN"),
    (joined("previous", rest="WHERE a.y < 8 ORDER BY a.y"), "day", "PASS"),
    (joined("itself"), None, "FAIL"),
    (joined("parent"), None, "WARN"),
    (joined("parent"), "day", "WARN"),
    (joined("parent", rest="WHERE a.id >= 140"), None, "PASS"),
    (joined("spouse", "a.y, avg(b.y) AS f", "GROUP BY ALL"), None, "FAIL"),
    (joined("following", "a.day, b.y, a.y AS f"), "day", "PASS"),
    (joined("spouse", "a.y / a.x AS y, b.y / b.x AS f"), None, "FAIL"),
    (joined("spouse", "a.status = 'left' AS y, b.status AS f"), None, "FAIL"),
    (means(OLD, NEW), None, "PASS"),
    (means("part <> 'lost'", NEW), None, "FAIL"),
    (means(NEW, OLD).replace("id, day", BY_MONTH), "day", "FAIL"),
    (means(OLD, NEW).replace("id, day", BY_MONTH), "day", "PASS"),
    (TOTALS.format(OLD, NEW), None, "PASS"),
    (TOTALS.format("part <> 'lost'", NEW), None, "FAIL"),
    ("SELECT id, y, f FROM source, unnest([x * y, x]) AS u(f)", None, "FAIL"),
    ("SELECT id, y, f FROM source, unnest([x * x, x]) AS u(f)", None, "PASS"),
    ("SELECT id, y, lag(y) OVER (ORDER BY day) AS f FROM source, range(1)", None, "PASS"),
    ("SELECT *, y * x AS f FROM query_table('source')", "day", "FAIL"),
    ("SELECT id, y, f FROM source JOIN range(9) AS r(f) ON y >= f AND y < f + 1", None, "FAIL"),
    ("SELECT id, y, greatest(*COLUMNS(lambda c: c < 'z' AND c > 'w')) AS f FROM source", None, "FAIL"),
    ("SELECT *, (SELECT count(*) FROM source b WHERE b.y < a.y) AS f FROM source a", None, "FAIL"),
    ("SELECT *, x / avg(x) OVER () AS f FROM (FROM source ORDER BY y LIMIT 390)", "day", "PASS"),
    (LAGGED.format("x"), "day", "FAIL"),
    (LAGGED.format("-id"), "day", "FAIL"),
    (LAGGED.format("id"), "day", "PASS"),
    (LAGGED.format("id").replace("id, day", BY_MONTH), "day", "PASS"),
    (LAGGED.format("month(day), id"), "day", "FAIL"),
    (LAGGED.format("year(day), month(day), id"), "day", "PASS"),
    ("SELECT *, (SELECT avg(y) FROM source b WHERE b.x < a.x) AS f FROM source a", "day", "FAIL"),
    ("SELECT *, (SELECT avg(y) FROM source b WHERE b.id < a.id) AS f FROM source a", "day", "PASS"),
]


@pytest.mark.parametrize(("query", "time", "expected"), quick_at({0}, CASES))
def test_the_data_decide_what_the_query_cannot(read, query, time, expected):
    assert verdict(read(people(), query=query, target="y", time=time)) == expected


@pytest.mark.slow
def test_totals_are_not_dated_by_one_part_of_their_time(read):
    rows = people(426).assign(yr=lambda rows: rows.day.dt.year, mo=lambda rows: rows.day.dt.month)
    query = (
        "SELECT make_date(yr, mo, 1) AS month, sum(y) AS y, lag(sum(y)) OVER (ORDER BY yr, mo) AS f "
        "FROM source GROUP BY yr, mo"
    )

    # The last month has one row, and so is the only one whose row can be traced.
    assert verdict(read(rows, query=query, target="y", time="month")) == "PASS"


@pytest.mark.slow
def test_a_large_table_is_sampled(read, monkeypatch):
    monkeypatch.setattr(changed_targets, "MOST_ROWS", 1_000)

    assert verdict(read(people(5_000), query=joined("spouse"), target="y")) == "FAIL"


def test_a_query_that_its_text_decides_is_not_run_again(read, monkeypatch):
    monkeypatch.delattr(changed_targets, "Reruns")
    query = joined("previous", "a.y, b.x AS f, lag(a.y) OVER (ORDER BY a.day) AS last, a.y / a.x AS rate")

    table = read(people(20), query=query, target="y", time="day")

    assert [column.name for column in table.profile.columns if column.leak] == ["rate"]


@pytest.mark.slow
def test_a_trial_that_cannot_be_run_gives_a_warning(read):
    query = joined("previous", "a.y, if(b.y < b.x, error('under cost'), b.y) AS f")

    table = read(people().assign(x=lambda rows: rows.y - 0.5), query=query, target="y")

    assert "may compute f from the target, and that could not be tested" in table.notes


@pytest.mark.slow
def test_an_order_that_cannot_be_tested_gives_a_warning(read):
    query = "SELECT id, day, y, lag(if(y < x, error('under cost'), y)) OVER (ORDER BY -id) AS f FROM source"

    table = read(people().assign(x=lambda rows: rows.y - 0.5), query=query, target="y", time="day")

    assert "could not be tested that those rows are also earlier in time" in table.notes


@pytest.mark.slow
def test_leakage_warns_of_a_feature_that_may_leak():
    keys = {"query": joined("previous"), "target": "y", "id": "id", "features": ["x", "f"], "model": "ols"}

    finding = foldwise.evaluate(people(), **keys).findings["leakage"]

    assert (finding.status, finding.columns) == ("WARN", ("f",))
