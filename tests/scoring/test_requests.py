"""What the saved model takes: the source's own rows, or derived columns ready-made."""

import io
import json
import zipfile

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.pyfunc.scoring_server import invocations

import foldwise
from foldwise.reading.requests import redefined_inputs
from foldwise.saved_model import save_model
from foldwise.serving import carried_code
from tests.scoring.engines import assert_same_scores
from tests.scoring.tables import fitted, listings
from tests.sweeps import quick_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
KEYS = {"target": "price", "id": "House No", "folds": 2}
REDEFINING = 'SELECT "House No", price, ln(area) AS area, age * rooms AS wear, town FROM source WHERE age > 5'


def test_a_column_that_keeps_its_name_is_derived_once_and_filters_drop_no_row():
    rows = listings().dropna()
    result = fitted(rows, model="ols", query=REDEFINING, **KEYS)

    found = result.model.predict(rows)

    weights = result.coefficients.estimate
    towns = [weights.get(f"town[{town.strip().title()}]", 0) for town in rows.town]
    by_hand = weights.intercept + weights.area * np.log(rows.Area) + weights.wear * rows.age * rows.rooms
    np.testing.assert_allclose(found, by_hand + towns)


def test_a_derived_column_may_come_ready_made_in_place_of_its_sources():
    rows = listings()
    result = fitted(rows, query=REDEFINING, **KEYS)
    expected = result.predict(rows).prediction
    ready = rows[["Area", "town"]].assign(wear=rows.age * rows.rooms)

    np.testing.assert_allclose(result.model.predict(ready), expected)
    np.testing.assert_allclose(result.model.predict(rows.assign(wear=-1)), expected)
    with pytest.raises(foldwise.InputError, match="'age'"):
        result.model.predict(ready.drop(columns="wear"))


def test_a_column_that_a_window_makes_must_come_ready_made():
    rows = listings()
    query = 'SELECT "House No", price, ln(area) AS area, age - avg(age) OVER () AS older FROM source'
    result = fitted(rows, query=query, **KEYS)

    with pytest.raises(foldwise.InputError, match=r"lacks 'older', which the query derives from other rows"):
        result.model.predict(rows)
    found = result.model.predict(rows.assign(older=rows.age - rows.age.mean())[:3])
    np.testing.assert_allclose(found, result.predict(rows).prediction[:3])


def test_the_columns_of_a_group_must_come_ready_made():
    rows = listings().assign(street=np.arange(240) % 40)
    query = "SELECT street, avg(price) AS price, avg(area) AS area, count(age) AS aged FROM source GROUP BY 1"
    result = fitted(rows, target="price", id="street", query=query, folds=2)
    streets = rows.groupby("street").agg(area=("Area", "mean"), aged=("age", "count"))

    with pytest.raises(foldwise.InputError, match="lacks 'aged'"):
        result.model.predict(rows)
    with pytest.raises(foldwise.InputError, match=r"repeats values of 'street'.*'area' ready-made"):
        result.model.predict(rows.assign(aged=1))
    expected = result.predict(rows).set_index("street").prediction
    np.testing.assert_allclose(result.model.predict(streets.reset_index()), expected[streets.index])


def test_a_source_row_is_not_taken_for_a_total_of_the_same_name():
    random = np.random.default_rng(0)
    orders = pd.DataFrame(
        {"order": range(400), "customer": np.arange(400) % 80, "amount": random.gamma(4, 9, 400)}
    )
    orders = orders.assign(value=orders.amount * 2, segment=orders.customer % 3)
    query = "SELECT customer, sum(value) AS value, sum(amount) AS amount FROM source GROUP BY 1"
    result = fitted(orders, target="value", id="customer", model="ols", query=query, folds=2)
    totals = orders.groupby("customer", as_index=False).agg({"amount": "sum", "segment": "first"})

    with pytest.raises(foldwise.InputError, match=r"has 'order', of which a group.*'amount \(ready-made\)'"):
        result.model.predict(orders[:1])
    marked = orders[:80].assign(**{"amount (ready-made)": totals.amount})
    for request in (totals, totals[["amount"]], marked):
        np.testing.assert_allclose(result.model.predict(request), 2 * totals.amount)


def test_a_source_value_is_not_taken_for_a_window_of_the_same_name():
    rows = listings().dropna()
    standardized = "(area - avg(area) OVER ()) / stddev(area) OVER () AS area"
    result = fitted(
        rows, query=f'SELECT "House No", price, ln(area) AS size, {standardized} FROM source', **KEYS
    )
    ready = rows.assign(size=np.log(rows.Area), Area=(rows.Area - rows.Area.mean()) / rows.Area.std())

    np.testing.assert_allclose(result.model.predict(ready), result.predict(rows).prediction)
    with pytest.raises(foldwise.InputError, match="lacks 'size'"):
        result.model.predict(rows)
    with pytest.raises(foldwise.InputError, match="seems to hold the source's rows"):
        result.model.predict(ready.assign(Area=rows.Area)[:1])


def test_a_join_to_a_list_keeps_the_requests_order_or_refuses():
    rows = listings().dropna()
    query = (
        'SELECT "House No", price, area, tax FROM source '
        "JOIN (VALUES ('Cedar', 1.5), ('Birch', 7), ('Ash', 2), ('Alder', 3)) taxes(town, tax) USING (town)"
    )
    result = fitted(rows, query=query, **KEYS)

    expected = result.predict(rows).set_index("House No").prediction[rows["House No"]]
    np.testing.assert_allclose(result.model.predict(rows), expected)
    with pytest.raises(foldwise.InputError, match="would not line up"):
        result.model.predict(rows.assign(town=["Elm", *rows.town[1:]]))


def test_inputs_are_redefined_only_where_one_model_derives_what_the_other_takes_ready_made():
    plain, derived, windowed = (
        fitted(listings(), query=f'SELECT "House No", price, age, {area} FROM source', **KEYS).evidence.model
        for area in ("area", "ln(area) AS area", "area - avg(area) OVER () AS area")
    )

    assert redefined_inputs(plain, derived) == []
    assert redefined_inputs(derived, windowed) == ["area"]
    assert [name.lower() for name in redefined_inputs(windowed, plain)] == ["area"]


def regions(*levels):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"age": random.uniform(18, 80, 300), "region": random.choice(levels, 300)})
    return table.assign(spend=table.age + 30 * (table.region == "NA") + random.normal(size=300))


@pytest.mark.parametrize("query", [None, "SELECT age, spend, region || '!' AS market FROM source"])
def test_a_level_that_pandas_has_made_blank_scores_as_that_level(query):
    table = regions("NA", "EU", "AP")
    result = fitted(table, target="spend", query=query)
    parsed = pd.read_csv(io.StringIO(table.to_csv(index=False)))

    assert parsed.region.hasnans
    np.testing.assert_allclose(result.model.predict(parsed), table.spend, atol=5)
    np.testing.assert_allclose(result.model.predict(parsed.set_index("region")), table.spend, atol=5)
    np.testing.assert_allclose(result.predict(parsed).prediction, result.predict(table).prediction)
    assert not any("pandas" in note.message for note in result.evidence.data.notes)


def test_training_warns_where_a_client_cannot_tell_that_level_from_a_blank():
    result = fitted(regions("NA", "EU", "AP", ""), target="spend")

    [note] = [note for note in result.evidence.data.notes if "pandas" in note.message]
    assert note.warning and "'region'" in note.message and "JSON" in note.message
    scores = result.model.predict(pd.DataFrame({"age": 40, "region": ["NA", None]}))
    np.testing.assert_allclose(scores, [70, 40], atol=1.5)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A tree, whose adverse reasons are the ones that need some values of each column."""
    folder = tmp_path_factory.mktemp("saved") / "model"
    result = fitted(listings(), model="regression_tree", query=REDEFINING, **KEYS)
    save_model(result.evidence, folder)
    return result, mlflow.pyfunc.load_model(str(folder)), folder


def test_the_saved_model_warns_of_a_far_number_as_predict_does():
    age = np.linspace(18, 80, 60)
    result = fitted(pd.DataFrame({"age": age, "y": 3 * age + np.sin(age)}), target="y")
    rows = pd.DataFrame({"age": [40, 4_900, 120]})
    said = []
    for score in (result.predict, result.model.predict):
        with pytest.warns(UserWarning, match=r"range of 18.* in 1 row \(number 2\)") as caught:
            score(rows)
        said.append([str(each.message) for each in caught if "far outside" in str(each.message)])
    assert said[0] == said[1]


@pytest.mark.slow
def test_only_a_model_that_failed_its_checks_warns_and_once_for_each_load(served, tmp_path, recwarn):
    def n_warnings():
        return sum(str(each.message).startswith("This model failed leakage") for each in recwarn)

    result, _, sound = served
    save_model(result.evidence, tmp_path / "failed", "leakage")
    loaders = (mlflow.pyfunc.load_model, mlflow.sklearn.load_model)
    for load in loaders:
        load(str(sound))
    assert n_warnings() == 0

    for n_loads, load in enumerate(2 * loaders, start=1):
        load(str(tmp_path / "failed"))
        assert n_warnings() == n_loads


def answer(model, body, kind="application/json"):
    response = invocations(body, kind, model, model.metadata.get_input_schema()).response
    return json.loads(response, parse_constant=pytest.fail)["predictions"]


@pytest.mark.parametrize("rows", quick_at({0}, [1, 12]))
def test_the_server_takes_each_of_mlflows_payloads(served, rows):
    result, model, _ = served
    frame = listings().drop(columns=["price", "listed"]).sort_values("age", na_position="first")[:rows]
    records = json.loads(frame.to_json(orient="records"))
    payloads = {
        "dataframe_records": records,
        "dataframe_split": json.loads(frame.to_json(orient="split", index=False)),
        "instances": records,
        "inputs": {name: [record[name] for record in records] for name in frame},
    }

    answers = [answer(model, json.dumps({key: cells})) for key, cells in payloads.items()]
    answers.append(answer(model, json.dumps({"inputs": records})))
    answers.append(answer(model, frame.to_csv(index=False), "text/csv"))

    assert model.metadata.signature is not None
    for found in answers:
        np.testing.assert_allclose(found, result.predict(frame).prediction)


@pytest.mark.parametrize(
    "options", [{}, {"interval": 0.8, "explain": True}, {"adverse": "low", "reasons": 3}]
)
def test_params_give_the_columns_of_predict(served, options):
    result, model, _ = served
    frame = listings().drop(columns=["price", "listed"])[:20].round(2)
    request = {"dataframe_records": json.loads(frame.to_json(orient="records"))}

    found = pd.DataFrame(answer(model, json.dumps(request | {"params": {"output": "scores", **options}})))

    expected = result.predict(frame, **options)
    words = expected.select_dtypes("str").columns
    assert_same_scores(*(scores.fillna(dict.fromkeys(words, "")) for scores in (found, expected)))


def test_the_servers_refusal_names_the_cause(served):
    _, model, _ = served
    request = {"dataframe_records": [{"age": 10, "rooms": 3, "town": "Ash"}]}

    with pytest.raises(MlflowException) as refusal:
        answer(model, json.dumps(request))

    assert refusal.value.get_http_status_code() == 400
    assert "the model needs the column" in json.loads(refusal.value.serialize_as_json())["message"]


def test_the_saved_model_runs_its_own_copy_of_the_code_and_holds_no_row(served):
    _, model, folder = served

    steps = model.get_raw_model().named_steps

    assert list(steps) == ["read", "encode", "model"]
    assert all(type(step).__module__.startswith("foldwise_") for step in steps.values())
    assert not list(folder.rglob("*.pkl"))
    with zipfile.ZipFile(io.BytesIO(steps["model"].portable.__getstate__()["record"].tobytes())) as record:
        assert not [name for name in record.namelist() if name.endswith(".parquet")]


@pytest.mark.slow
def test_models_that_carry_different_code_each_run_their_own(served, tmp_path, monkeypatch):
    result, model, _ = served
    sources = carried_code._sources()
    doubled = sources["serving/pyfunc.py"].replace(
        "return self._pipeline.predict", "return 2 * self._pipeline.predict"
    )
    monkeypatch.setattr(carried_code, "_sources", lambda: sources | {"serving/pyfunc.py": doubled})
    save_model(result.evidence, tmp_path / "other")

    other = mlflow.pyfunc.load_model(str(tmp_path / "other"))

    expected = result.predict(listings()).prediction
    np.testing.assert_allclose(other.predict(listings()), 2 * expected)
    np.testing.assert_allclose(model.predict(listings()), expected)
