"""The exported SQL merges the spellings of keys and other words with many levels, as `predict` does."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from tests.scoring.engines import ENGINES, exported
from tests.scoring.tables import fitted

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

N_SHOPS = 120  # The levels of so many are not stored.
SHOP_OF_ROW = np.arange(3 * N_SHOPS) % N_SHOPS
RANDOM = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "id": [f"sale{row:03}" for row in range(len(SHOP_OF_ROW))],
        "shop": [f"Café {shop} Große Улица" for shop in SHOP_OF_ROW],
        "amount": RANDOM.gamma(2, 20, len(SHOP_OF_ROW)).round(2),
        "y": RANDOM.normal(size=len(SHOP_OF_ROW)),
    }
)
SHOPS = pd.DataFrame({"shop": SALES.shop[:N_SHOPS], "area": RANDOM.uniform(50, 500, N_SHOPS)})
UNTIDY = SALES.assign(shop=SALES.shop.mask(SALES.index < N_SHOPS, SALES.shop.str.upper() + "."))


@pytest.fixture
def agrees(dialect, request, tmp_path):
    """A function that gives the statement's predictions by id, once it has seen that `predict` agrees."""
    run = ENGINES.get(dialect) or request.getfixturevalue(dialect)

    def predictions(result, source, **tables):
        expected = by_id(result.predict(source, tables=tables))
        found = by_id(
            run(exported(result, tmp_path, dialect), {"source": source, **tables} if tables else source)
        )
        assert list(found.index) == list(expected.index)
        np.testing.assert_allclose(found, expected)
        return found.to_numpy()

    return predictions


def by_id(scores):
    return scores.set_index(scores.columns[0]).prediction.sort_index()


WITH_SEVERAL_TABLES = pytest.mark.parametrize(
    "dialect", [*ENGINES, pytest.param("postgres", marks=pytest.mark.server)]
)


@cache
def joined():
    tables = {"shops": {"source": SHOPS}}
    query = "FROM source LEFT JOIN shops USING (shop)"
    return fitted(SALES, target="y", id="id", features=["area"], query=query, tables=tables)


def test_a_group_holds_every_spelling_of_its_key(agrees):
    query = "SELECT shop, avg(y) AS y, sum(amount) AS total FROM source GROUP BY shop"
    result = fitted(SALES, target="y", id="shop", features=["total"], query=query)

    np.testing.assert_allclose(agrees(result, UNTIDY), result.predict(SALES).sort_values("shop").prediction)


@WITH_SEVERAL_TABLES
def test_identifiers_that_differ_in_case_stay_apart(agrees):
    query = "SELECT shop, avg(y) AS y, sum(amount) AS total FROM source GROUP BY shop"
    result = fitted(SALES, target="y", id="shop", features=["total"], query=query)

    assert len(agrees(result, UNTIDY[: 2 * N_SHOPS])) == 2 * N_SHOPS


@WITH_SEVERAL_TABLES
def test_a_join_finds_a_key_in_any_spelling_of_either_table(agrees):
    tidy = joined().predict(SALES).prediction
    in_capitals = SHOPS.assign(shop=SHOPS.shop.str.upper())
    padded = SALES.assign(shop=[f"{shop:04}" for shop in SHOP_OF_ROW])
    plain = SHOPS.assign(shop=SHOPS.index.astype(str))

    np.testing.assert_allclose(agrees(joined(), UNTIDY, shops=SHOPS), tidy)
    np.testing.assert_allclose(agrees(joined(), SALES, shops=in_capitals), tidy)
    np.testing.assert_allclose(agrees(joined(), padded, shops=plain), tidy)


@WITH_SEVERAL_TABLES
def test_a_table_that_has_two_spellings_keeps_them_as_two_keys(agrees):
    both = pd.concat([SHOPS, SHOPS.assign(shop=SHOPS.shop.str.upper(), area=7.0)], ignore_index=True)
    sales = SALES.assign(shop=SALES.shop.mask(SALES.index < 5, SALES.shop.str.upper()))

    scores = agrees(joined(), sales, shops=both)

    assert len(set(scores[:5])) == 1
    np.testing.assert_allclose(scores[5:], joined().predict(SALES).prediction[5:])


@WITH_SEVERAL_TABLES
def test_distinct_values_of_a_keyed_table_are_counted_in_one_spelling(agrees):
    customers = pd.DataFrame({"customer": np.arange(60), "y": np.arange(60) % 7})
    visits = pd.DataFrame({"customer": SHOP_OF_ROW**2 % 59, "shop": [f"s{shop}" for shop in SHOP_OF_ROW]})
    tables = {"visits": {"source": visits, "key": "customer"}}
    features = ["visits: distinct shop values"]
    result = fitted(customers, target="y", id="customer", features=features, tables=tables)

    scores = agrees(
        result,
        customers,
        visits=visits.assign(shop=visits.shop.mask(visits.index < 50, visits.shop.str.upper())),
    )

    np.testing.assert_allclose(scores, result.predict(customers).prediction)


@pytest.mark.parametrize(
    ("dialect", "condition"), [("sqlite", "shop = 'Café 7 Große Улица'"), ("duckdb", "shop LIKE 'Café 7 %'")]
)
def test_a_literal_finds_its_level_whatever_the_other_rows_hold(agrees, condition):
    query = f"SELECT id, y, CASE WHEN {condition} THEN 1 ELSE 0 END AS is_seventh FROM source"
    result = fitted(SALES, target="y", id="id", query=query)
    tidy = result.predict(SALES).prediction.to_numpy()
    mostly_capitals = SALES.assign(shop=SALES.shop.mask(SALES.index >= N_SHOPS, SALES.shop.str.upper()))

    assert tidy[7] != tidy[8]
    np.testing.assert_allclose(agrees(result, mostly_capitals), tidy)
    np.testing.assert_allclose(agrees(result, mostly_capitals[-N_SHOPS:]), tidy[-N_SHOPS:])
    np.testing.assert_allclose(result.model.predict(UNTIDY[7:8]), tidy[7])


@WITH_SEVERAL_TABLES
def test_the_share_of_a_common_code_counts_its_other_spellings(agrees):
    customers = pd.DataFrame({"customer": np.arange(60), "y": np.arange(60) % 7})
    codes = np.where(RANDOM.random(600) < 0.3, "best", [f"s{row % 200}" for row in range(600)])
    visits = pd.DataFrame({"customer": np.arange(600) % 60, "shop": codes})
    tables = {"visits": {"source": visits, "key": "customer"}}
    features = ["visits: share with shop = best"]
    result = fitted(customers, target="y", id="customer", features=features, tables=tables)

    scores = agrees(result, customers, visits=visits.assign(shop=visits.shop.str.upper()))

    np.testing.assert_allclose(scores, result.predict(customers).prediction)


@WITH_SEVERAL_TABLES
def test_doubled_spaces_stay_where_predict_keeps_them(agrees):
    query = "SELECT id, y, length(shop) AS size FROM source"
    result = fitted(SALES, target="y", id="id", query=query)
    doubled = SALES.shop.str.replace(" ", "  ")

    assert agrees(result, SALES.assign(shop=doubled))[0] != agrees(result, SALES)[0]
    in_a_third = agrees(result, SALES.assign(shop=SALES.shop.mask(SALES.index < N_SHOPS, doubled)))
    np.testing.assert_allclose(in_a_third, result.predict(SALES).prediction)


def test_the_saved_model_computes_with_a_feature_in_its_trained_spelling():
    query = "SELECT *, length(shop) AS size FROM source"
    result = fitted(SALES, target="y", id="id", features=["shop", "size"], query=query)

    np.testing.assert_allclose(result.model.predict(UNTIDY[:9]), result.predict(SALES[:9]).prediction)
