"""A column's scale, and its rounding errors, must not matter."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier

import foldwise
from foldwise.core.evaluation import cross_validate
from tests.sweeps import quick_at
from tests.tables import cross_validated, houses, study_of

HOUSES = houses(120).assign(rooms=lambda frame: (frame.area / 20).round())
FEATURES = ["area", "age", "rooms", "town"]
UNPENALISED = [
    {"model": "tree", "target": "sold", "params": {"max_depth": 4}},
    {"model": "ols", "target": "price", "params": {}},
    {"model": "ols", "target": "price", "params": {"degree": 2}},
    {"model": "huber", "target": "price", "params": {}},
    {"model": "logistic", "target": "sold", "params": {"C": "inf"}},
    {"model": "gamma", "target": "price", "params": {}},
]


def held_out(frame, **keys):
    return np.asarray(cross_validate(study_of(frame, **keys)).sample.held_out)


@pytest.mark.parametrize("keys", UNPENALISED, ids=lambda keys: f"{keys['model']}{keys['params']}")
@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(column=st.sampled_from(FEATURES[:3]), power=st.integers(-200, 200), standardize=st.booleans())
@pytest.mark.slow
def test_rescaling_a_column_changes_no_prediction_or_is_refused_by_name(keys, column, power, standardize):
    keys = keys | {"features": FEATURES, "params": keys["params"] | {"standardize": standardize}}

    try:
        rescaled = held_out(HOUSES.assign(**{column: HOUSES[column] * 1.7 * 10.0**power}), **keys)
    except foldwise.InputError as error:
        assert column in str(error) and abs(power) > 30
    else:
        np.testing.assert_allclose(rescaled, held_out(HOUSES, **keys), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    "distort",
    quick_at(
        [1, 3],
        [
            lambda x: np.r_[9999999999, x[1:]],
            lambda x: np.r_[3.4e38, x[1:]],
            lambda x: x * 1e-9,
            lambda x: x + 1.7e9,
        ],
    ),
)
def test_a_tree_and_its_saved_pipeline_split_as_scikit_learn_does_on_tame_values(distort):
    random = np.random.default_rng(0)
    tame = pd.DataFrame({"x": np.r_[5, random.normal(size=239)], "z": random.normal(size=240)})
    y = np.where(tame.x + random.normal(0, 0.2, 240) > 0, "yes", "no")
    frame = tame.assign(x=distort(tame.x.to_numpy()), y=y)

    result = cross_validated(frame, target="y", model="tree", params={"standardize": False}, folds=2)

    expected = DecisionTreeClassifier(max_depth=3, random_state=0).fit(tame, y).predict_proba(tame)
    np.testing.assert_allclose(result.model.predict_proba(frame), expected, atol=1e-12)
    assert result.to_dict()["metrics"]["cv"]["accuracy"] > 0.88


@pytest.mark.parametrize("model", quick_at([0], ["ridge", "ols", "lasso", "huber", "gamma"]))
@pytest.mark.parametrize("where", quick_at([0, 3], ["table", "named", "cancelled", "fold"]))
def test_nothing_is_learned_from_rounding_errors(model, where):
    rate = (
        HOUSES.area**2 + 0.19 - HOUSES.area**2 if where == "cancelled" else HOUSES.area * 0.19 / HOUSES.area
    )
    rate[0] = 0.2 if where == "fold" else rate[0]
    exact = HOUSES.assign(rate=rate.round(6))[[*FEATURES, "rate", "price"]]
    keys = {"model": model, "target": "price", "folds": 3} | (
        {} if where == "table" else {"features": [*FEATURES, "rate"]}
    )

    assert rate[1:].nunique() > 1
    np.testing.assert_allclose(held_out(exact.assign(rate=rate), **keys), held_out(exact, **keys), rtol=1e-6)


def test_two_rows_with_a_decimal_target_are_not_taken_for_classes():
    assert (
        cross_validated(pd.DataFrame({"x": [1.5, 4], "y": [2.5, 7.1]}), target="y").to_dict()["task"]
        == "regression"
    )
    with pytest.raises(foldwise.InputError, match="add rows"):
        foldwise.evaluate(pd.DataFrame({"x": [1.5, 4], "y": ["a", "b"]}), target="y")
