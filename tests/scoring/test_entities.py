"""Every way of scoring a model of event tables in Python gives the features that training had."""

import warnings

import numpy as np
import pandas as pd
import pytest

from foldwise import InputError
from tests.scoring.engines import exported, in_duckdb
from tests.scoring.shop import SPEND, applications, full_model, further_tables, own_rows_model, shop, trained
from tests.sweeps import quick_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

KEYS = ["customer_id", "cutoff_time"]


def warned(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return " ".join(str(warning.message) for warning in caught)


@pytest.mark.slow
def test_the_active_entities_that_the_query_keeps_are_scored_as_of_the_newest_event():
    orders, customers = shop()["orders"], shop()["source"]
    moment = pd.Timestamp("2024-07-30 09:30:16")
    recent = orders[orders.ordered_at.between("2024-02-29 09:30:16", moment) & (orders.channel != "test")]

    scores = full_model().predict(interval=0.9, explain=True, adverse="low")

    assert set(scores.cutoff_time) == {moment}
    expected = customers[customers.customer_id.isin(recent.customer_id) & (customers.age < 70)]
    assert scores.customer_id.tolist() == expected.customer_id.tolist()
    assert (scores.prediction_low < scores.prediction_high).all()
    assert scores.reason_1.str.startswith("orders: ").any()


@pytest.mark.slow
def test_a_past_cutoff_gives_the_rows_that_training_had():
    result = full_model()
    cutoff = result.evidence.data.profile.events.cutoffs[-2]
    rows = result.evidence.sample.frame.query("cutoff_time == @cutoff").sort_values("customer_id")
    names = ["customer_id", *result.evidence.model.features.columns]

    for found in (result.features(as_of=cutoff), result.features(rows[KEYS])):
        pd.testing.assert_frame_equal(
            found[names].reset_index(drop=True).astype(object),
            rows[names].reset_index(drop=True).astype(object),
            check_exact=True,
        )


@pytest.mark.slow
def test_given_rows_keep_their_order_and_index_and_an_unknown_entity_is_named():
    result = full_model()
    everyone = result.predict().set_index("customer_id").prediction
    rows = pd.DataFrame({"customer_id": [everyone.index[5], 999, everyone.index[0]]}, index=list("abc"))

    with pytest.warns(UserWarning, match="has no row for '999'. They were scored with a blank"):
        scores = result.predict(rows)

    assert scores.index.tolist() == list("abc")
    np.testing.assert_allclose(scores.prediction[["a", "c"]], everyone.iloc[[5, 0]], rtol=1e-12)


@pytest.mark.slow
def test_rows_that_hold_the_entities_columns_are_scored_by_their_own():
    result = trained(shop()["source"], tables=further_tables("orders"), label=SPEND, features=["age"])

    scores = result.predict(pd.DataFrame({"customer_id": [1, 1], "age": [20, 30]}))

    assert scores.prediction.diff()[1] == pytest.approx(10 * result.coefficients.estimate["age"])


@pytest.mark.slow
def test_a_replay_scores_as_of_its_date_and_a_later_row_sees_its_own_past():
    orders = shop()["orders"]
    count = "orders: number of rows, all time"
    keys = {"tables": further_tables("orders"), "label": SPEND, "features": [count]}
    result = trained(orders, as_of="2024-01-01", **keys)

    active = result.features()
    later = result.features(pd.DataFrame({"customer_id": [1], "cutoff_time": ["2024-06-01"]}))

    assert set(active.cutoff_time) == {pd.Timestamp("2024-01-01")}
    assert active.customer_id.is_unique
    assert later[count][0] == ((orders.customer_id == 1) & (orders.ordered_at < "2024-06-01")).sum()


@pytest.mark.slow
def test_scoring_as_of_a_date_names_the_tables_that_have_no_time():
    with pytest.warns(UserWarning, match="`as_of` left the source, .*the table 'plans'.* uncut"):
        full_model().predict(as_of="2024-03-01")


@pytest.mark.slow
def test_other_tables_can_stand_in_and_one_that_has_stopped_is_pointed_out():
    tickets = shop()["tickets"]
    stopped = {"tickets": tickets[tickets.opened < "2024-03-01"]}

    assert "'tickets' ends on" not in warned(full_model().predict)
    assert "'tickets' ends on 2024-02" in warned(lambda: full_model().predict(tables=stopped))


@pytest.mark.slow
def test_the_saved_model_takes_features_ready_made_and_otherwise_names_them():
    result = full_model()

    np.testing.assert_allclose(result.model.predict(result.features()), result.predict().prediction)
    with pytest.raises(InputError, match=r"lacks 'orders: .*cannot read orders, tickets and plans"):
        result.model.predict(shop()["source"])


def test_rows_with_their_own_labels_get_features_as_of_their_own_times():
    result, orders = own_rows_model(), shop()["orders"]
    rows = applications().drop(columns="spend")[:40]
    expected = [
        orders.ordered_at[orders.customer_id == who].between(at - pd.Timedelta(days=30), at, "left").sum()
        for who, at in zip(rows.customer_id, rows.applied_at, strict=True)
    ]

    assert result.features(rows)["orders: number of rows, last 30 days"].tolist() == expected
    pd.testing.assert_frame_equal(
        result.predict(rows.drop(columns="applied_at"), as_of="2024-03-01"),
        result.predict(rows.assign(applied_at="2024-03-01")),
    )


@pytest.mark.parametrize(
    ("call", "message"),
    quick_at(
        {0, 1, 2, 3},
        [
            (lambda: own_rows_model().predict(), "has no `label`"),
            (
                lambda: own_rows_model().predict(applications().drop(columns="applied_at")),
                "'applied_at', since",
            ),
            (
                lambda: own_rows_model().predict(applications().drop(columns="customer_id")),
                "'customer_id', to join",
            ),
            (lambda: own_rows_model().predict(applications().assign(applied_at=pd.NaT)), "blank in 200 rows"),
            (lambda: full_model().predict(as_of="soon"), "as a date or a time"),
            (lambda: full_model().predict(as_of="2030-01-01"), "nobody to score"),
            (lambda: full_model().predict(tables={"order": shop()["orders"]}), "'orders'"),
            (lambda: full_model().predict(tables={"source": pd.concat([shop()["source"]] * 2)}), "repeats"),
        ],
    ),
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.slow
def test_a_redefined_column_is_not_handed_to_the_saved_model_to_be_derived_twice():
    customers = shop()["source"]
    query = "SELECT customer_id, ln(age) AS age FROM source"
    features = ["age", "orders: days since the last"]
    result = trained(customers, tables=further_tables("orders"), label=SPEND, query=query, features=features)

    request = result.features().merge(customers, on="customer_id")

    np.testing.assert_allclose(result.model.predict(request), result.predict().prediction)


@pytest.mark.slow
@pytest.mark.parametrize("padded", ["source", "orders"])
def test_codes_that_training_read_as_numbers_are_scored_as_numbers(padded, tmp_path):
    frames = {name: shop()[name] for name in ("source", "orders")}
    frames[padded] = frames[padded].assign(customer_id=frames[padded].customer_id.map("{:05.0f}".format))
    kinds = {padded: {"customer_id": "numeric"}}
    orders = {"source": frames["orders"], "key": "customer_id", "time": "ordered_at"}
    count = "orders: number of rows, all time"
    result = trained(
        frames["source"],
        kinds=kinds.get("source", {}),
        tables={"orders": orders | {"kinds": kinds.get("orders", {})}},
        label=SPEND,
        features=[count],
    )
    expected = shop()["orders"].query("ordered_at < '2024-05-01'").customer_id.value_counts()

    for rows in (None, frames["source"][["customer_id"]]):
        found = result.features(rows, as_of="2024-05-01")
        np.testing.assert_array_equal(found[count], found.customer_id.map(expected).fillna(0))
    in_sql = in_duckdb(exported(result, tmp_path), frames)
    np.testing.assert_allclose(sorted(in_sql.prediction), sorted(result.predict().prediction))


def test_a_small_model_of_a_label_scores_the_active_entities_as_pandas_and_its_saved_model_do():
    orders = shop()["orders"][["customer_id", "ordered_at"]]
    count = "orders: number of rows, all time"
    tables = {"orders": {"source": orders, "key": "customer_id", "time": "ordered_at"}}
    result = trained(orders, tables=tables, label=SPEND | {"value": "count(*)"}, features=[count])
    earlier = orders.query("ordered_at < '2024-05-01'")
    active = earlier.query("ordered_at >= '2023-12-01'").customer_id

    features = result.features(as_of="2024-05-01")

    assert set(features.customer_id) == set(active)
    np.testing.assert_array_equal(
        features[count], features.customer_id.map(earlier.customer_id.value_counts())
    )
    np.testing.assert_allclose(result.model.predict(features), result.predict(as_of="2024-05-01").prediction)
