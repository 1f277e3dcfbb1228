"""Scoring computes the features that training computed, or says why it cannot."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.reading.sources import open_table
from tests.evidence import with_data
from tests.scoring.engines import ENGINES, exported
from tests.scoring.generated_queries import QueryBuilder, orders
from tests.scoring.tables import fitted
from tests.sweeps import quick_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TOTAL = "sum(amount) AS f, avg(y) AS y"
SPEND = "id, y, sum(amount) OVER (PARTITION BY cust) AS f"


def trained(query, frame=None, id="id"):
    """Return a straight line in the feature `f`, and the score that each training row's own `f` gives."""
    frame = orders() if frame is None else frame
    keys = {"query": query, "target": "y", "id": id, "features": ["f"], "model": "ols", "folds": 2}
    result = fitted(frame, **keys)
    with open_table(result.evidence.experiment, frame) as table:
        rows = pd.concat(table.batches([id, "f", "y"])).dropna()
    slope, intercept = np.polyfit(rows.f, rows.y, 1)
    return result, pd.Series(intercept + slope * rows.f.to_numpy(), rows[id].tolist())


def assert_scored_as_trained(scores, expected, note=""):
    """Every training row has one score, which is the one that its trained feature gives."""
    found = pd.Series(scores.prediction.to_numpy(), scores.iloc[:, 0].tolist())
    found = found[found.index.isin(expected.index)]
    assert sorted(found.index) == sorted(expected.index), note
    np.testing.assert_allclose(found[expected.index], expected, rtol=1e-7, atol=1e-7, err_msg=note)


def assert_every_route(result, expected, frame, folder, dialects=("duckdb", "sqlite")):
    assert_scored_as_trained(result.predict(frame), expected)
    for dialect in dialects:
        assert_scored_as_trained(
            ENGINES[dialect](exported(result, folder, dialect), frame), expected, dialect
        )


def as_stored_before(result):
    """Return the result without what training records for its query, as earlier releases stored it."""

    def bare(columns):
        return tuple(
            replace(c, needs_target=None, whole_row=(), levels=(), ordered_ties=False, parts=bare(c.parts))
            for c in columns
        )

    evidence = result.evidence
    model = replace(evidence.model, inputs=bare(evidence.model.inputs))
    profile = replace(evidence.data.profile, columns=bare(evidence.data.profile.columns))
    return foldwise.Result(with_data(replace(evidence, model=model), profile=profile), {})


@pytest.mark.parametrize("seed", quick_at({0}, range(36)))
def test_scoring_the_training_table_gives_every_training_row_its_features(seed, tmp_path):
    query = QueryBuilder(seed).query()
    result, expected = trained(query)
    reads_target = re.search(r"y IS NOT NULL|y > -8|DISTINCT id|EXCEPT|INTERSECT|UNION SELECT", query)
    is_arbitrary = "SAMPLE" in query or "OFFSET" in query

    def check(score, refusal):
        try:
            scores = score()
        except foldwise.InputError as error:
            assert refusal and re.search(refusal, str(error)), f"{error}\n{query}"
        else:
            assert_scored_as_trained(scores, expected, query)

    def in_engine(dialect):
        return ENGINES[dialect](exported(result, tmp_path, dialect), orders())

    draws = "at random" if query.count("180 ROWS") > 1 else None
    without_target = "|".join(filter(None, [reads_target and "'y'", draws]))
    check(lambda: result.predict(orders()), draws)
    check(lambda: result.predict(orders().drop(columns="y")), without_target)
    check(lambda: result.predict(orders().assign(y=np.nan)), without_target)
    check(lambda: in_engine("duckdb"), is_arbitrary and "at random or as they are stored")
    check(lambda: in_engine("sqlite"), "at random or as they are stored|may mean something else")


@pytest.mark.parametrize(
    ("query", "id"),
    quick_at(
        {0},
        [
            (
                f"WITH paid AS (FROM source WHERE status = 'paid') SELECT cust, {TOTAL} "
                "FROM paid GROUP BY cust",
                "cust",
            ),
            (f"SELECT {SPEND} FROM source WHERE status = 'paid'", "id"),
            (
                "SELECT cust, count(*) f, max(y) y "
                "FROM (SELECT DISTINCT cust, day, cust AS y FROM source) GROUP BY 1",
                "cust",
            ),
        ],
    ),
)
def test_a_filter_that_feeds_other_rows_stays_also_in_an_older_version(query, id, tmp_path):
    result, expected = trained(query, id=id)

    assert_every_route(as_stored_before(result), expected, orders().drop(columns="y"), tmp_path)


def test_the_rows_that_a_kept_filter_leaves_out_are_reported(tmp_path):
    result, _ = trained(f"SELECT {SPEND} FROM source WHERE status = 'paid'")
    paid = (orders().status != "void").sum()

    with pytest.warns(UserWarning, match=rf"{paid} are scored, not 400. It applies `WHERE status = 'paid'`"):
        result.predict(orders())
    with pytest.raises(foldwise.InputError, match=r"leaves none of .* `WHERE status = 'paid'`"):
        result.predict(orders().assign(status="void"))
    with pytest.raises(foldwise.InputError, match="needs the column 'status'"):
        result.predict(orders().drop(columns="status"))
    assert "applies `WHERE status = 'paid'` as in training" in exported(result, tmp_path)


@pytest.mark.parametrize(
    "query",
    quick_at(
        {0, 4},
        [
            f"SELECT * FROM (SELECT {SPEND}, status FROM source) WHERE status = 'paid' AND y > 0",
            f"SELECT {SPEND} FROM source WHERE cust < 20",
            "SELECT id, amount AS f, lead(y) OVER (ORDER BY id) AS y FROM source WHERE day < 20",
            "WITH old AS (FROM source WHERE day < 20) "
            "SELECT id, y, amount / (SELECT avg(amount) FROM old) f FROM old",
            "SELECT id, y, amount / mean AS f FROM source JOIN (SELECT cust, avg(amount) AS mean FROM source "
            "GROUP BY cust) USING (cust) WHERE day < 20 AND mean > 30",
        ],
    ),
)
def test_a_filter_that_only_chooses_final_rows_goes_and_rows_keep_their_order(query, tmp_path):
    result, expected = trained(query)
    new = orders().drop(columns="y")

    assert result.predict(new).id.tolist() == new.id.tolist()
    assert_every_route(result, expected, new, tmp_path, ["duckdb"])


@pytest.mark.parametrize(
    "query",
    quick_at(
        {0},
        [
            f"SELECT cust, {TOTAL} FROM source WHERE y IS NOT NULL GROUP BY cust",
            "SELECT cust, y, sum(amount) AS f FROM source GROUP BY cust, y",
            "SELECT cust, y, sum(amount) AS f FROM source GROUP BY ALL",
            f"SELECT cust, {TOTAL} FROM (SELECT DISTINCT * EXCLUDE (id) FROM source) GROUP BY cust",
        ],
    ),
)
def test_the_target_may_be_absent_only_if_training_showed_that_no_feature_depends_on_it(query, tmp_path):
    twice = pd.concat([orders(), orders()[:99]], ignore_index=True)
    by_customer = twice.assign(y=twice.groupby("cust").y.transform("mean"))
    by_order = twice.assign(y=np.where(twice.index % 7, twice.index % 3, np.nan))

    result, expected = trained(query, by_customer, "cust")
    assert_every_route(result, expected, by_customer.drop(columns="y"), tmp_path)
    assert result.predict(by_customer.assign(y=np.nan)).cust.nunique() == 30

    result, _ = trained(query, by_order, "cust")
    for new in by_order.drop(columns="y"), by_order.assign(y=np.nan):
        with pytest.raises(
            foldwise.InputError, match=r"no value of 'y'\. So the features cannot be computed"
        ):
            result.predict(new)


@pytest.mark.slow
@pytest.mark.parametrize(
    "query",
    [
        f"SELECT cust, {TOTAL} FROM source WHERE y > 0 GROUP BY cust",
        f"SELECT cust, {TOTAL} FROM (SELECT cust, y, max(amount) AS amount FROM source GROUP BY 1, 2) "
        "GROUP BY 1",
        f"SELECT cust, {TOTAL} FROM (SELECT DISTINCT * FROM source) GROUP BY cust",
    ],
)
def test_sql_that_needs_the_target_stops_if_it_is_blank_in_every_row(query, dialect, request, tmp_path):
    table = pd.concat([orders(), orders().assign(y=1.5)], ignore_index=True)
    result, expected = trained(query, table, "cust")
    engine = ENGINES.get(dialect) or request.getfixturevalue(dialect)
    sql = exported(result, tmp_path, dialect)

    assert_scored_as_trained(engine(sql, table), expected)
    with pytest.raises(Exception, match=r"the table has no value of it.*Rows affected: 800"):
        engine(sql, table.assign(y=np.nan))


@pytest.mark.parametrize("keys", quick_at({0}, ["cust, y", "ALL", "2, 1"]))
def test_an_older_version_does_without_the_target_unless_its_rows_show_a_split_group(keys, tmp_path):
    query = f"SELECT cust, y, sum(amount) AS f FROM source GROUP BY {keys}"
    new = orders().drop(columns="y")

    result, expected = trained(query, new.assign(y=new.cust * 1.5), "cust")
    with pytest.warns(UserWarning) as warned:
        assert_scored_as_trained(as_stored_before(result).predict(new), expected)
    assert not any("split any group" in str(each.message) for each in warned)

    split = as_stored_before(trained(query, new.assign(y=new.cust + (new.day > 30)), "cust")[0])
    for table in new, new.assign(y=np.nan):
        with pytest.raises(foldwise.InputError, match="tells rows apart by the target"):
            split.predict(table)
    with pytest.raises(Exception, match=r'column named "y"'):
        ENGINES["duckdb"](exported(split, tmp_path), new)


@pytest.mark.slow
def test_an_older_version_warns_if_its_rows_cannot_show_a_split_group(tmp_path):
    query = "SELECT min(id) AS id, y, sum(amount) AS f FROM source GROUP BY cust, y"
    result, expected = trained(query, orders().assign(y=orders().cust * 1.5))
    older = as_stored_before(result)

    with pytest.warns(UserWarning, match="whether that split any group"):
        assert_scored_as_trained(older.predict(orders().drop(columns="y")), expected)
    assert "whether that split any group" in exported(older, tmp_path)
    assert "whether that split any group" not in exported(result, tmp_path)


def test_whole_rows_are_compared_over_the_columns_of_training():
    twice = pd.concat([orders(), orders()[:99]], ignore_index=True)
    result, expected = trained(
        f"SELECT cust, {TOTAL} FROM (SELECT DISTINCT * FROM source) GROUP BY 1", twice, "cust"
    )

    assert_scored_as_trained(result.predict(twice.assign(loaded=range(499))), expected)
    with pytest.raises(foldwise.InputError, match="needs the column 'id'"):
        result.predict(twice.drop(columns="id"))


def test_a_filter_that_guards_an_expression_stays_if_the_query_fails_without_it():
    frame = orders().assign(code=lambda rows: np.where(rows.day < 30, "x" + rows.day.astype(str), "unknown"))
    result, expected = trained(
        "SELECT id, y, code[2:]::DOUBLE AS f FROM source WHERE code <> 'unknown'", frame
    )

    with pytest.warns(UserWarning, match="It applies `WHERE code != 'unknown'`"):
        assert_scored_as_trained(result.predict(frame), expected)


def test_the_query_sees_levels_as_training_spelt_them(tmp_path):
    result, expected = trained("SELECT id, y, amount * (status = 'paid')::DOUBLE AS f FROM source")

    assert_every_route(result, expected, orders().assign(status=orders().status.str.upper()), tmp_path)


def test_an_id_is_grouped_in_the_spelling_of_training(tmp_path):
    frame = orders().assign(cust=lambda rows: np.where(rows.day < 9, "C", "c") + rows.cust.astype(str))
    result, expected = trained(f"SELECT cust, {TOTAL} FROM source GROUP BY 1", frame, "cust")

    assert_every_route(result, expected, frame, tmp_path)


def test_a_column_left_by_an_earlier_run_of_the_query_is_made_again():
    result, expected = trained("SELECT *, amount * day AS r, r / 2 AS f FROM source")

    assert_scored_as_trained(result.predict(orders().assign(r=0.0, f=0.0)), expected)


@pytest.mark.parametrize(
    "query",
    quick_at(
        {0, 3},
        [
            "SELECT id, y, amount_1 AS f FROM (SELECT * FROM source JOIN "
            "(SELECT cust, avg(amount) * 2 AS amount FROM source GROUP BY 1) USING (cust))",
            "SELECT id, y, s.a + b.abs() AS f FROM (SELECT id, y, {'a': amount} AS s, -day AS b FROM source)",
            "WITH s(a, b, c) AS (SELECT id, amount, y FROM source) SELECT a AS id, c AS y, b AS f FROM s",
            "SELECT id || k AS id, y, v AS f FROM source UNPIVOT (v FOR k IN (amount, day)) WHERE cust > 4",
            "SELECT id, y, greatest(*COLUMNS('^(am|da)')) AS f FROM source",
        ],
    ),
)
def test_a_column_that_is_read_under_another_name_or_none_is_still_made(query, tmp_path):
    result, expected = trained(query)
    new = orders().drop(columns="y").iloc[:, ::-1].assign(damage=1e4)

    assert_every_route(result, expected, new, tmp_path, ["duckdb"])


def test_names_that_differ_only_in_case_keep_their_meaning_in_any_order(tmp_path):
    frame = orders().assign(Amount=lambda rows: rows.day * 1.5)
    result, expected = trained("SELECT id, y, amount - Amount_2 AS f FROM source", frame)

    assert_scored_as_trained(result.predict(frame.iloc[:, ::-1]), expected)
    with pytest.raises(foldwise.InputError, match="only in case"):
        exported(result, tmp_path)


def test_scores_under_a_window_keep_the_frames_index():
    result, expected = trained(f"SELECT {SPEND} FROM source")
    frame = orders().set_axis(range(1000, 600, -1))

    scores = frame.join(result.predict(frame).prediction)

    np.testing.assert_allclose(scores.set_index("id").prediction[expected.index], expected)
