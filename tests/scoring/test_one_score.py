"""A row has one score: every model, on untidy tables, by every route."""

import io
import json

import jinja2
import mlflow
import numpy as np
import pandas as pd
import pytest
import sqlglot
from mlflow.pyfunc.scoring_server import infer_and_parse_data

from foldwise.export.sql.dialects import DIALECTS
from foldwise.saved_model import save_model
from tests.scoring.engines import ENGINES, assert_same_scores, exported
from tests.scoring.tables import CASES, fitted, keys_of, trained, untidy
from tests.tables import houses, keys_for

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


# These few run with the quick tests.
QUICK = {("curves of two classes", True), ("exposure", False)}
ROUTES = [
    pytest.param(case, with_query, marks=() if (case, with_query) in QUICK else pytest.mark.slow)
    for case in CASES
    for with_query in (False, True)
]


@pytest.mark.parametrize(("case", "with_query"), ROUTES)
def test_every_route_gives_the_same_score(case, with_query, tmp_path):
    result, cells, file = trained(case, tmp_path, with_query)
    expected, parsed = result.predict(file), pd.read_csv(file)
    save_model(result.evidence, tmp_path / "model")
    served = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    request = infer_and_parse_data({"dataframe_records": json.loads(parsed.to_json(orient="records"))})
    statements = {dialect: exported(result, tmp_path, dialect) for dialect in ENGINES}

    for frame in (cells, parsed):
        assert_same_scores(result.predict(frame), expected)
        for dialect, run in ENGINES.items():
            assert_same_scores(run(statements[dialect], frame), expected)
    outputs = expected.filter(regex=r"^(prediction|pc\d+)$")
    for frame in (cells, parsed, request):
        assert_same_scores(pd.DataFrame(served.predict(frame), columns=outputs.columns), outputs)
    assert_same_scores(served.predict(cells, params={"output": "scores"}), expected)
    # A request of one row shows nothing of how its column is written.
    for row in range(4):
        alone = pd.DataFrame(result.model.predict(cells[row : row + 1]), columns=outputs.columns)
        assert_same_scores(alone, outputs[row : row + 1])
    if "probability" in expected:
        positive = list(result.model.classes_).index(result.to_dict()["positive"])
        np.testing.assert_allclose(
            result.model.predict_proba(parsed)[:, positive], expected.probability, atol=1e-9
        )
    encoded = result.model[:2]
    assert len(set(encoded.get_feature_names_out())) == encoded.transform(parsed).shape[1]


@pytest.fixture(scope="module")
def awkward():
    table, _, names = untidy(0, 100)
    return fitted(table, **keys_of("logistic", names, target="band"))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_parses_as_one_select_and_passes_through_dbts_templates(awkward, dialect, tmp_path):
    sql = exported(awkward, tmp_path, dialect, table="{{ ref('houses') }}")

    (statement,) = sqlglot.parse(jinja2.Template(sql).render(ref="shop.{}".format), dialect)

    assert isinstance(statement, sqlglot.exp.Select) and not sql.rstrip().endswith(";")
    assert ("shop", "houses") in {(each.db, each.name) for each in statement.find_all(sqlglot.exp.Table)}
    assert "O'Hara \\ {{x}}" in {each.name for each in statement.find_all(sqlglot.exp.Literal)}


@pytest.fixture(scope="module")
def dated():
    frame = houses().assign(listed=pd.date_range("2020-01-01", periods=240).strftime("%d/%m/%Y"))
    features = ["area", "age", "listed"]
    return frame, fitted(frame, **keys_for("ols", features=features, params={"transform": {"area": "log"}}))


def test_the_pipeline_reads_day_and_month_in_trainings_order(dated):
    frame, result = dated

    np.testing.assert_allclose(result.model.predict(frame[:5]), result.predict(frame).prediction[:5])


@pytest.mark.parametrize(("cell", "number"), [("$10.25", 10.25), (pd.Timedelta("1min"), 60), (" 12 ", 12)])
def test_the_pipeline_reads_a_number_however_it_is_written(dated, cell, number):
    frame, result = dated

    found = result.model.predict(frame[:1].assign(age=cell))

    np.testing.assert_allclose(found, result.predict(frame[:1].assign(age=number)).prediction)


@pytest.mark.parametrize(
    "cell",
    [{"age": "ten"}, {"area": -1.0}, {"area": 0.0}, {"listed": "soon"}],
)
def test_the_pipeline_refuses_a_cell_that_it_cannot_read(dated, cell):
    frame, result = dated

    with pytest.raises((ValueError, TypeError)):
        result.model.predict(frame[:1].assign(**cell))


@pytest.mark.parametrize("dialect", ENGINES)
def test_sql_refuses_a_cell_that_it_cannot_read(dated, dialect, tmp_path):
    frame, result = dated
    sql, row = exported(result, tmp_path, dialect), frame[:1].assign(listed="2020-05-06")

    assert ENGINES[dialect](sql, row.assign(area=-1.0)).prediction.isna().all()
    for cell in ("age", "$10.25"), ("listed", "06/05/2020"):
        with pytest.raises(Exception, match=cell[1].lstrip("$")):
            ENGINES[dialect](sql, row.assign(**dict([cell])))
    with pytest.raises(Exception, match="age"):
        ENGINES[dialect](sql, row.drop(columns="age"))


def test_levels_that_differ_only_as_numbers_stay_apart(tmp_path):
    frame = houses().assign(town=np.resize(["1", "01", "Ash", "ASH ", "Ash", "2"], 240))
    result = fitted(frame, **keys_for("ols"))
    rows = pd.read_csv(io.StringIO(frame.replace("2", "2.0").to_csv()), index_col=0)
    expected = result.predict(frame)

    np.testing.assert_allclose(result.model.predict(rows), expected.prediction)
    assert_same_scores(ENGINES["duckdb"](exported(result, tmp_path), rows), expected)


@pytest.mark.parametrize("model", ["ols", "additive", pytest.param("boosting", marks=pytest.mark.slow)])
def test_a_placeholder_date_is_a_blank_by_every_route(model, tmp_path):
    listed = pd.Series(pd.date_range("2020-01-01", periods=240, freq="3D").strftime("%Y-%m-%d"))
    frame = houses().assign(listed=listed.mask(listed.index % 12 == 0, "2099-01-01"))
    frame["price"] += np.arange(240)
    result = fitted(frame, **keys_for(model, features=["area", "listed"], folds=2))
    cells = [None, "2099-01-01", "9999-12-31", "0001-01-01", "2021-01-01"]
    rows = pd.DataFrame({"area": 90.0, "listed": cells})

    expected = result.predict(rows)

    assert expected.prediction[:4].nunique() == 1 and expected.prediction.nunique() == 2
    np.testing.assert_allclose(result.model.predict(rows), expected.prediction)
    for dialect, run in ENGINES.items():
        assert_same_scores(run(exported(result, tmp_path, dialect), rows), expected)
