"""Cells that pandas or a database has retyped get the score of the cell as written, or a refusal."""

import io

import numpy as np
import pandas as pd
import pytest

from foldwise import InputError
from tests.scoring.engines import ENGINES, exported
from tests.scoring.tables import fitted

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EXACT = {"target": "y", "model": "ols", "folds": 2}


def as_pandas_reads(*cells):
    return pd.read_csv(io.StringIO("\n".join(["x;other", *(f"{cell};0" for cell in cells)])), sep=";")


def model_of(effects, **keys):
    """Return a model that predicts exactly `effects[x]`."""
    cells = [*effects] * max(1, 80 // len(effects))
    return fitted(pd.DataFrame({"x": cells, "y": [effects[cell] for cell in cells]}), **EXACT | keys)


def in_sql(result, dialect, request, tmp_path):
    run = ENGINES.get(dialect) or request.getfixturevalue(dialect)
    sql = exported(result, tmp_path, dialect)
    return lambda rows: run(sql, rows).prediction


def test_a_number_gets_the_one_level_that_it_can_be_and_is_refused_if_there_are_two(
    dialect, request, tmp_path
):
    result = model_of({"1": 10, "01": 20, "02": 30, "1E5": 40, "+44": 50, "A": 60})
    sql = in_sql(result, dialect, request, tmp_path)

    for score in (result.model.predict, lambda rows: result.predict(rows).prediction, sql):
        np.testing.assert_allclose(score(as_pandas_reads("02", "1E5", "+44")), [30, 40, 50])
        np.testing.assert_allclose(score(as_pandas_reads("1", "01", "A")), [10, 20, 60])
        with pytest.raises(Exception, match=r"could be (any of them|several codes)"):
            score(as_pandas_reads("02", "01"))


def test_a_query_sees_the_leading_zeros_that_a_number_has_lost(dialect, request, tmp_path):
    postcodes = {f"{area}{rest:03}": int(area) for area in ("01", "12", "20") for rest in range(200, 240)}
    result = model_of(postcodes, query="SELECT y, 'in ' || substring(x, 1, 2) AS area FROM source")
    rows = as_pandas_reads("01234", "12345", "01999")

    np.testing.assert_allclose(result.model.predict(rows), [1, 12, 1])
    np.testing.assert_allclose(in_sql(result, dialect, request, tmp_path)(rows), [1, 12, 1])


def test_a_number_is_refused_if_codes_of_two_lengths_fit_it(tmp_path):
    codes = {f"0{rest}": 0 for rest in range(90, 150)} | {f"1{rest}": 1 for rest in range(90, 150)}
    result = model_of(codes, query="SELECT y, substring(x, 1, 1) = '1' AS first FROM source")
    sql = exported(result, tmp_path)

    for score in (result.model.predict, lambda rows: ENGINES["duckdb"](sql, rows).prediction):
        np.testing.assert_allclose(score(as_pandas_reads("1100")), [1])
        with pytest.raises(Exception, match="several"):
            score(as_pandas_reads("0100"))


def test_a_long_code_that_a_float_has_rounded_is_refused():
    result = model_of({"12345678901234567891": 1, "12345678901234567": 2, "12345678901234568": 3})

    np.testing.assert_allclose(result.model.predict(as_pandas_reads("12345678901234567")), [2])
    with pytest.raises(InputError, match="lost the last digits"):
        result.model.predict(as_pandas_reads("12345678901234567", ""))


def test_keys_that_one_table_holds_as_numbers_still_find_their_rows(tmp_path):
    ids = np.arange(970, 1030)
    customers = pd.DataFrame({"id": [f"{each:05}" for each in ids], "y": ids % 7 + 1})
    orders = customers.loc[customers.index.repeat(customers.y), ["id"]]
    tables = {"orders": {"source": orders, "key": "id"}}
    result = fitted(customers, id="id", tables=tables, **EXACT)
    loaded = {"source": customers, "orders": orders.astype(int)}

    found = ENGINES["duckdb"](exported(result, tmp_path), loaded).sort_values("id")

    np.testing.assert_allclose(found.prediction, customers.y)
    np.testing.assert_allclose(result.predict(customers, tables=loaded).prediction, customers.y)


def german_model(*numbers):
    """Return a model that predicts `x` itself, from numbers that are written as 1.234 and 12,5."""
    marks = str.maketrans(",.", ".,")
    return model_of({f"{number:,}".translate(marks): number for number in numbers}, read={"decimal": ","})


def test_a_thousands_point_is_put_back_where_training_shows_it():
    narrow = german_model(850, 1234, 2000, 4321.5)
    wide = german_model(5, 850, 1234, 43210)

    np.testing.assert_allclose(
        narrow.model.predict(as_pandas_reads("1.234", "850", "2.000")), [1234, 850, 2000]
    )
    np.testing.assert_allclose(narrow.predict(as_pandas_reads("1.200")).prediction, [1200])
    np.testing.assert_allclose(
        wide.model.predict(as_pandas_reads("12.345", "1.500", "850")), [12345, 1500, 850]
    )
    for result, cells in ((narrow, ["2.000"]), (wide, ["12.500"]), (wide, ["12.345", "12"])):
        with pytest.raises(InputError, match=r"may stand for \d+00\. Training had a decimal comma"):
            result.model.predict(as_pandas_reads(*cells))


def test_a_thousands_point_in_text_is_read_as_in_training_without_a_setting():
    result = model_of({"5,25": 5.25, "850": 850, "1.234": 1234, "43.210": 43210})

    np.testing.assert_allclose(result.model.predict(pd.DataFrame({"x": ["12.500"]})), [12500])


def test_a_number_that_is_plausible_as_a_fraction_and_as_thousands_is_refused():
    result = german_model(5.25, 850, 1234, 43210)

    for score in (result.model.predict, result.predict):
        for cells in (["12.500"], ["12.000", "850"], ["12.500", ""]):
            with pytest.raises(InputError, match=r'send the string "12(,5)?" or "12[05]00"'):
                score(as_pandas_reads(*cells))
    for cell, number in (("12,5", 12.5), ("12.5", 12.5), ("12,125", 12.125), ("12500", 12500)):
        np.testing.assert_allclose(result.model.predict(pd.DataFrame({"x": [cell]})), [number])
    # MLflow passes the numbers under `inputs` on like this, and never those of a CSV.
    np.testing.assert_allclose(result.model.predict({"x": np.array([12.5])}), [12.5])


def test_a_thousands_point_that_only_training_speaks_for_is_refused(tmp_path):
    bare = model_of({"5,25": 5.25, "850": 850, "1.234": 1234, "43.210": 43210})
    never_bare = model_of({"5,25": 5.25, "1.234,5": 1234.5, "43.210,5": 43210.5})
    file = tmp_path / "new.csv"
    file.write_text("x,other\n12.500,0\n")

    for score, rows in ((bare.predict, file), (never_bare.model.predict, pd.DataFrame({"x": ["12.500"]}))):
        with pytest.raises(InputError, match="as training had a decimal comma, a thousands separator"):
            score(rows)
    np.testing.assert_allclose(never_bare.predict(file).prediction, [12.5])
    for cells in (["12.5000"], ["12.500", "850.125"]):
        np.testing.assert_allclose(never_bare.model.predict(pd.DataFrame({"x": cells}))[0], 12.5)


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["duckdb", "sqlite", pytest.param("postgres", marks=pytest.mark.server)])
@pytest.mark.parametrize("query", [None, "SELECT x, y FROM source WHERE x * 2 > 0"], ids=["plain", "query"])
def test_sql_stops_at_the_numbers_that_predict_restores_or_refuses(dialect, query, request, tmp_path):
    expect = {"is_small": "x IS NULL OR x < 1e6"}
    result = model_of({"5,5": 5.5, "850": 850, "1.234": 1234, "43.210": 43210}, query=query, expect=expect)
    score = in_sql(result, dialect, request, tmp_path)

    for numbers in ([1.234, 850], [12.5], [-12.5, np.nan], [12.345, 5000]):
        with pytest.raises(Exception, match="1000 times too small"):
            score(pd.DataFrame({"x": numbers}))
    for cell in ("1.234", "12,5", "1.234,5"):
        with pytest.raises(Exception, match=cell):
            score(pd.DataFrame({"x": [cell]}))
    for cells in ([1234.0, 7.5], [12, 3], [1.234, 0.5], [850.125], [12.5, 99.5], [1.2345], ["12.5"]):
        rows = pd.DataFrame({"x": cells})
        np.testing.assert_allclose(sorted(score(rows)), sorted(map(float, cells)))
        np.testing.assert_allclose(result.predict(rows).prediction, list(map(float, cells)))


@pytest.mark.slow
def test_sql_stops_at_misread_thousands_in_a_further_table(tmp_path):
    amounts = np.arange(60) * 137 + 500
    customers = pd.DataFrame({"id": range(60), "y": amounts})
    orders = pd.DataFrame({"id": range(60), "amount": [f"{each:,}".replace(",", ".") for each in amounts]})
    tables = {"orders": {"source": orders, "read": {"decimal": ","}}}
    query = "SELECT id, amount, y FROM source JOIN orders USING (id)"
    sql = exported(fitted(customers, id="id", tables=tables, query=query, **EXACT), tmp_path)

    with pytest.raises(Exception, match="thousands points in amount"):
        ENGINES["duckdb"](sql, {"source": customers, "orders": orders.astype({"amount": float})})
    found = ENGINES["duckdb"](sql, {"source": customers, "orders": orders.assign(amount=amounts / 1)})
    np.testing.assert_allclose(found.sort_values("id").prediction, amounts)


def test_true_numbers_stay_as_they_are_in_a_column_with_a_decimal_comma():
    grouped = german_model(5.25, 850, 1234, 43210)
    never_bare = german_model(5.25, 850, 1234.5, 43210.5)

    for numbers in ([1234.0, 7.25], [12, 3], [1.234, 0.5], [850.125], [12.5, 99.5], [850.0]):
        np.testing.assert_allclose(grouped.model.predict(pd.DataFrame({"x": numbers})), numbers)
    np.testing.assert_allclose(never_bare.model.predict(pd.DataFrame({"x": [12.5]})), [12.5])


def test_a_blank_that_may_have_been_a_level_is_refused_unless_the_request_shows_that_it_is_real(tmp_path):
    rows = pd.DataFrame({"x": ["None", "Brick", "Stone", ""] * 20, "y": [1, 2, 3, 4] * 20})
    rows.to_csv(tmp_path / "walls.csv", index=False)
    result = fitted(str(tmp_path / "walls.csv"), **EXACT)

    for score in (result.model.predict, result.predict):
        with pytest.raises(InputError, match="row 2: column 'x' is blank, but may have held 'None'"):
            score(as_pandas_reads("Brick", "None"))
    np.testing.assert_allclose(result.model.predict(as_pandas_reads("Brick")), [2])
    for cells, expected in (([None], [4]), (["Brick", ""], [2, 4]), (["None", np.nan], [1, 4])):
        np.testing.assert_allclose(result.model.predict(pd.DataFrame({"x": cells})), expected)


def test_a_blank_that_is_evidently_real_is_not_taken_for_the_level_none():
    result = model_of({"None": 1, "Brick": 2, "Stone": 3})
    blank = result.model.predict(pd.DataFrame({"x": [""]}))[0]

    assert blank != pytest.approx(1)
    np.testing.assert_allclose(result.model.predict(as_pandas_reads("None", "Stone")), [1, 3])
    np.testing.assert_allclose(result.model.predict(pd.DataFrame({"x": ["None", np.nan]})), [1, blank])


def test_the_saved_model_takes_the_features_of_a_row_with_a_real_blank():
    result = model_of({"None": 1, "Brick": 2, "": 4})

    np.testing.assert_allclose(
        result.model.predict(result.features(pd.DataFrame({"x": ["", "Brick"]}))), [4, 2]
    )


@pytest.mark.parametrize("n_levels", [3, 120])
@pytest.mark.slow
def test_sql_matches_a_level_in_either_width(n_levels, tmp_path):
    effects = {"Ab-1": 10, "\N{FULLWIDTH LATIN CAPITAL LETTER C}型": 20} | {
        f"k{k}": k for k in range(n_levels)
    }
    table = pd.DataFrame({"x": [*effects] * 12, "y": [*effects.values()] * 12})
    result = fitted(table, **EXACT | {"model": "additive"})
    rows = pd.DataFrame(
        {"x": ["".join(chr(ord(each) + 0xFEE0) for each in "aB-1"), "c型\N{NO-BREAK SPACE}\t"]}
    )

    for dialect in ("duckdb", "sqlite"):
        found = ENGINES[dialect](exported(result, tmp_path, dialect), rows).prediction

        np.testing.assert_allclose(found, result.predict(table[:2]).prediction)
        np.testing.assert_allclose(found, result.predict(rows).prediction)


# Each cell, with the level that it spells, or None if it is a new level.
SPELLINGS = {
    "m²": None,
    "Straße": "Strasse",
    "MASSE": "Maße",
    "New\N{IDEOGRAPHIC SPACE}York": "New York",
    "New\N{ZERO WIDTH SPACE}York": "New York",
    "New\vYork": "New York",
    "\N{LATIN SMALL LIGATURE FI}ne": "fine",
    "TRUE": "1",
    "Yes.": "1",
    "2,5": "2.5",
    "1.0E0": "1",
    "25e-1": "2.5",
    "-0": "0",
    "1,000": None,
    "+1": None,
    "N/A\r": "",
    "Plzeň": "Plzeò",
}


@pytest.mark.parametrize("n_levels", [0, pytest.param(120, marks=pytest.mark.slow)])
def test_every_route_finds_the_same_level_for_a_cell(n_levels, dialect, request, tmp_path):
    levels = dict.fromkeys(["m2", *filter(None, SPELLINGS.values()), "", *(f"k{k}" for k in range(n_levels))])
    effects = {level: 10 * place for place, level in enumerate(levels)}
    table = pd.DataFrame({"x": [*effects] * 12, "y": [*effects.values()] * 12})
    table.to_csv(tmp_path / "levels.csv", index=False, encoding="cp1252")
    result = fitted(str(tmp_path / "levels.csv"), **EXACT | {"model": "additive" if n_levels else "ols"})
    rows = pd.DataFrame({"x": list(SPELLINGS)})
    plainly = pd.DataFrame({"x": ["new" if level is None else level for level in SPELLINGS.values()]})
    expected = result.predict(plainly).prediction

    np.testing.assert_allclose(result.model.predict(rows), expected)
    found = in_sql(result, dialect, request, tmp_path)(rows)
    # A join keeps no order of rows.
    np.testing.assert_allclose(sorted(found), sorted(expected))


@pytest.mark.slow
def test_a_word_that_was_a_blank_among_numbers_is_one_whatever_the_other_rows_hold(tmp_path):
    table = pd.DataFrame({"x": ["a", "b", ""] * 20, "size": [*range(59), "None"], "y": [1, 2, 7] * 20})
    result = fitted(table.astype({"size": str}), **EXACT)
    rows = pd.DataFrame({"x": ["None", "a"], "size": ["3", "None"]})

    for some in (rows, rows[:1]):
        assert result.model.predict(some)[0] == pytest.approx(7)
    assert ENGINES["duckdb"](exported(result, tmp_path), rows).prediction[0] == pytest.approx(7)


def test_a_blank_word_in_a_column_that_the_model_does_not_read_changes_no_score(tmp_path):
    result = model_of({"a": 1, "b": 2, "": 7})
    rows = pd.DataFrame({"x": ["None", "a", "b"], "size": ["3", "5", "None"]})

    np.testing.assert_allclose(
        result.predict(rows).prediction, ENGINES["duckdb"](exported(result, tmp_path), rows).prediction
    )


@pytest.mark.slow
def test_sqlite_stops_at_a_day_that_does_not_exist(tmp_path):
    days = pd.date_range("2021-01-01", periods=80).strftime("%Y-%m-%d")
    sql = exported(model_of(dict(zip(days, range(80), strict=True)), features=["x"]), tmp_path, "sqlite")

    with pytest.raises(Exception, match="not an ISO date"):
        ENGINES["sqlite"](sql, pd.DataFrame({"x": ["2021-02-31"]}))


@pytest.mark.slow
def test_percentages_that_have_lost_their_sign_stop_the_statement(run_exported):
    rates = np.arange(1, 41)
    result = fitted(
        pd.DataFrame({"rate": [f"{rate}%" for rate in rates], "y": rates}), target="y", model="ols"
    )

    shares = run_exported(result, pd.DataFrame({"rate": [0.2, 0.9]}))
    np.testing.assert_allclose(sorted(shares.prediction), [20, 90])
    with pytest.raises(InputError, match="held percentages in training"):
        result.predict(pd.DataFrame({"rate": [20.0, 30.0]}))
    with pytest.raises(Exception, match="held percentages in training"):
        run_exported(result, pd.DataFrame({"rate": [20.0, 30.0]}))
