"""A code such as -999 never reaches a model as an amount by way of a query or of a keyed table."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.reading.sources import open_table
from tests.scoring.engines import ENGINES, assert_same_scores, exported, in_duckdb
from tests.sweeps import quick_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

BMI = "kg / pow(cm / 100, 2)"
TERM = "date_diff('day', start, ends)"


def members(n_coded=0, n=200):
    random = np.random.default_rng(0)
    start = np.datetime64("2022-01-01", "s") + random.integers(0, 500, n) * np.timedelta64(1, "D")
    frame = pd.DataFrame(
        {
            "kg": random.normal(78, 14, n).round(),
            "cm": random.normal(172, 9, n).round(),
            "start": start,
            "ends": start + random.integers(10, 400, n) * np.timedelta64(1, "D"),
        }
    )
    frame["y"] = frame.kg + random.normal(0, 9, n)
    frame.loc[: n_coded - 1, "kg"] = -999
    frame.loc[: n_coded - 1, "ends"] = np.datetime64("9999-12-31T23:59:59")
    return frame


def made_column(expression, frame, rest="", **keys):
    query = f"SELECT {expression} AS made, y FROM source {rest}"
    with open_table(Experiment(name="e", source="frame", target="y", query=query, **keys), frame) as table:
        return table.profile.by_name["made"]


@pytest.mark.parametrize(
    ("expression", "blank", "n_coded"),
    quick_at(
        [1],
        [
            (BMI, "kg=-999", 1),
            (TERM, "ends=9999-12-31", 10),
            ("100 / kg", "kg=-999", 10),
            ("avg(kg) OVER (PARTITION BY cm)", "kg=-999", 10),
            ("year(ends) - year(start)", "ends=9999-12-31", 1),
        ],
    ),
)
def test_training_names_the_blank_that_gives_the_right_column(expression, blank, n_coded):
    frame = members(n_coded)
    assert f"--read blanks={blank}" in made_column(expression, frame).error_if_used

    blanked = made_column(expression, frame, read={"blanks": [blank]})
    by_hand = frame.assign(kg=frame.kg[n_coded:], ends=frame.ends[n_coded:])
    assert blanked.error_if_used is None
    assert blanked.mean == pytest.approx(made_column(expression, by_hand).mean)


@pytest.mark.parametrize(
    ("expression", "rest"),
    quick_at(
        [1],
        [
            ("nullif(kg, -999) * 2", ""),
            ("CASE WHEN kg = -999 THEN -5000 ELSE kg END", ""),
            ("kg", ""),
            ("year(ends)", ""),
            ("greatest(kg, 0)", ""),
            (BMI, "WHERE kg > 0"),
            (BMI, "WHERE kg <> -999"),
            (TERM, "WHERE ends < '9999-01-01'"),
            ("(ends::DATE = DATE '9999-12-31')::INT", ""),
            ("date_diff('day', start, least(ends, DATE '2024-06-01'))", ""),
            ("(SELECT count(*) FROM source b WHERE b.start <= source.start AND source.start < b.ends)", ""),
        ],
    ),
)
def test_a_query_may_handle_a_code_itself(expression, rest):
    assert made_column(expression, members(10), rest).error_if_used is None


@pytest.mark.slow
@pytest.mark.parametrize(("expression", "condition"), [(BMI, "kg > 0"), (TERM, "ends < DATE '9999-01-01'")])
def test_a_code_that_a_filter_kept_out_of_training_is_scored_as_a_blank(expression, condition, tmp_path):
    query = f"SELECT *, {expression} AS made FROM source WHERE {condition}"
    result = foldwise.evaluate(members(10), target="y", features=["made", "kg"], query=query, folds=2)
    rows = members(10).drop(columns="y").astype({"start": str, "ends": str})
    expected = result.predict(rows.assign(kg=rows.kg[10:], ends=rows.ends[10:]))

    assert_same_scores(result.predict(rows), expected)
    np.testing.assert_allclose(result.model.predict(rows), expected.prediction)
    for dialect, run in ENGINES.items():
        assert_same_scores(run(exported(result, tmp_path, dialect), rows), expected)


@pytest.mark.slow
def test_a_far_negative_value_is_refused_like_a_customary_code():
    frame = members(10).replace({"kg": {-999: -200}})
    assert "--read blanks=kg=-200" in made_column(BMI, frame).error_if_used


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "n_warnings"),
    [
        (f"SELECT {BMI} AS made, y FROM source", 1),
        (f"SELECT {BMI} AS made, kg, y FROM source", 1),
        (f"SELECT {BMI} AS made, y FROM source WHERE kg < 300", 0),
        ("SELECT nullif(kg, 700) / cm AS made, y FROM source", 0),
        ("SELECT least(kg, 150) / cm AS made, y FROM source", 0),
    ],
)
def test_a_far_value_keeps_its_warning_unless_the_query_handles_it(query, n_warnings):
    frame = members(10).replace({"kg": {-999: 700}})
    with open_table(Experiment(name="e", source="frame", target="y", query=query), frame) as table:
        assert sum("'kg' holds 700" in note.message for note in table.profile.notes) == n_warnings


@pytest.mark.slow
def test_a_declared_kind_keeps_a_code_as_an_amount():
    assert made_column(BMI, members(10), kinds={"kg": "numeric"}).low < -250


@pytest.mark.slow
@pytest.mark.parametrize(
    ("expression", "column", "code"),
    [
        (BMI, "kg", -999),
        (BMI, "cm", -999),
        (TERM, "ends", "9999-12-31"),
        (f"abs({TERM})", "ends", "1900-01-01"),
    ],
)
def test_every_route_refuses_a_code_that_training_never_saw(expression, column, code, tmp_path):
    query = f"SELECT {expression} AS made, y FROM source"
    result = foldwise.evaluate(members(), target="y", query=query, folds=2)
    rows = members().head(3).drop(columns="y").astype({"start": str, "ends": str})
    for dialect, run in ENGINES.items():
        assert_same_scores(run(exported(result, tmp_path, dialect), rows), result.predict(rows))

    rows.loc[1, column] = code
    for predict in (result.predict, result.model.predict):
        with pytest.raises(InputError, match=f"blanks={column}={code}"):
            predict(rows)
    with pytest.raises(duckdb.Error, match="holds a code for a missing value"):
        in_duckdb(exported(result, tmp_path), rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("expression", "column", "code", "joining_table"),
    [(BMI, "kg", -999, "source"), (TERM, "ends", "9999-12-31", "source"), (BMI, "kg", -999, "builds")],
)
def test_a_new_code_in_a_joined_table_is_refused_too(expression, column, code, joining_table, tmp_path):
    everything = members().astype({"start": str, "ends": str}).rename_axis("member").reset_index()
    people = everything[["member", "cm", "start", "y"]]
    given = {"records": everything[["member", "kg", "ends"]]}
    tables = {"records": {"source": given["records"]}}
    query = f"SELECT member, {expression} AS made, y FROM source JOIN records USING (member)"
    if joining_table == "builds":
        given["builds"] = people.drop(columns="y")
        tables["builds"] = {"source": given["builds"], "query": query.replace(", y FROM", " FROM")}
        query = "SELECT member, made, y FROM source JOIN builds USING (member)"
    result = foldwise.evaluate(people, target="y", id="member", query=query, tables=tables, folds=2)
    rows = people.head(3).drop(columns="y")
    for dialect, run in ENGINES.items():
        in_sql = run(exported(result, tmp_path, dialect), {"source": rows, **given})
        assert_same_scores(in_sql.sort_values("member"), result.predict(rows))

    given["records"] = given["records"].copy()
    given["records"].loc[1, column] = code
    with pytest.raises(InputError, match=f"records.read.blanks={column}={code}"):
        result.predict(rows, tables=given)
    with pytest.raises(duckdb.Error, match="holds a code for a missing value"):
        in_duckdb(exported(result, tmp_path), {"source": rows, **given})


@pytest.mark.slow
def test_blanks_that_are_given_in_scoring_add_to_those_of_training():
    result = foldwise.evaluate(
        members(), target="y", features=["kg", "cm"], read={"blanks": ["cm=0"]}, folds=2
    )
    rows = pd.DataFrame({"kg": [80, 7], "cm": [0, 170]})
    expected = result.predict(pd.DataFrame({"kg": [80, np.nan], "cm": [np.nan, 170]}))
    assert_same_scores(result.predict(rows, read={"blanks": ["kg=7"]}), expected)


@pytest.mark.slow
def test_every_route_scores_a_handled_code_and_a_blanked_day_as_blanks(tmp_path):
    query = f"SELECT nullif(kg, -999) / cm AS build, {TERM} AS term, y FROM source"
    read = {"blanks": ["ends=9999-12-31"]}
    result = foldwise.evaluate(members(10), target="y", query=query, read=read, folds=2)
    rows = members(2).head(4).drop(columns="y")
    expected = result.predict(rows.assign(kg=rows.kg[2:], ends=rows.ends[2:]))
    assert_same_scores(result.predict(rows), expected)
    for dialect, run in ENGINES.items():
        as_text = rows.astype({"start": str, "ends": str})
        assert_same_scores(run(exported(result, tmp_path, dialect), as_text), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("code", "is_coded_in_training"), [(-999, True), (-999, False), (-200, True)])
def test_a_code_among_events_counts_as_a_blank(code, is_coded_in_training, tmp_path):
    random = np.random.default_rng(0)
    people = pd.DataFrame({"person_id": np.arange(200), "y": random.normal(120, 15, 200)})
    clean = pd.DataFrame({"person_id": people.person_id.repeat(5), "bp": people.y.repeat(5)})
    clean = clean.reset_index(drop=True).assign(bp=lambda rows: (rows.bp + random.normal(0, 9, 1000)).round())
    coded = clean.assign(bp=clean.bp.mask(clean.index % 40 == 0, code))
    blanked = coded.replace(code, np.nan)

    def trained_on(visits):
        tables = {"visits": {"source": visits, "key": "person_id"}}
        return foldwise.evaluate(people, target="y", id="person_id", tables=tables, folds=2)

    result = trained_on(coded if is_coded_in_training else clean)
    reference = trained_on(blanked) if is_coded_in_training else result
    expected = reference.predict(people, tables={"visits": blanked})
    assert_same_scores(result.predict(people, tables={"visits": coded}), expected)
    in_sql = in_duckdb(exported(result, tmp_path), {"source": people, "visits": coded})
    assert_same_scores(in_sql.sort_values("person_id"), expected)


@pytest.mark.slow
def test_a_label_may_handle_a_code_but_not_add_it_up():
    random = np.random.default_rng(0)
    times = np.datetime64("2023-01-01", "s") + random.integers(0, 400 * 86_400, 3000)
    orders = pd.DataFrame({"person_id": random.integers(0, 60, 3000), "placed": times})
    orders["amount"] = np.where(orders.index % 50, random.uniform(5, 60, 3000).round(2), -999)

    def evaluated(value):
        tables = {"orders": {"source": orders, "key": "person_id", "time": "placed"}}
        label = {"table": "orders", "value": value, "within": "30 days"}
        people = pd.DataFrame({"person_id": np.arange(60)})
        return foldwise.evaluate(people, target="spent", id="person_id", tables=tables, label=label, folds=2)

    with pytest.raises(InputError, match=r"orders\.read\.blanks=amount=-999"):
        evaluated("coalesce(sum(amount), 0)")
    assert evaluated("coalesce(sum(nullif(amount, -999)), 0)").evidence.data.profile.by_name["spent"].low >= 0
