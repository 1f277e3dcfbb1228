"""What is refused, and what the message says."""

import numpy as np
import pytest

import foldwise
from foldwise.core.training import limits
from tests.tables import houses, numbers

FRAME = houses(40)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "name the column to predict with --target"),
        ({"target": "prize"}, "Did you mean 'price'"),
        ({"targte": "price"}, "unknown key 'targte'. Did you mean 'target'"),
        ({"target": "price", "model": "rige"}, "Did you mean 'ridge'"),
        ({"model": "ols"}, "ols needs a column to predict"),
        ({"target": "price", "model": "pca"}, "pca takes no target"),
        ({"target": "sold", "model": "ridge"}, "holds text. Use logistic or tree"),
        ({"target": "price", "model": "tree"}, "too many for classes"),
        ({"target": "price", "params": {"alpah": 1}}, "unknown key 'alpah'. Did you mean 'alpha'"),
        (
            {"target": "price", "params": {"alpha": -1}},
            "alpha is -1, but should be greater than or equal to 0",
        ),
        ({"target": "price", "params": {"alpha": [1, float("nan")]}}, "alpha is nan"),
        ({"target": "price", "params": {"alpha": []}}, "alpha is an empty list"),
        ({"target": "price", "params": {"degree": 1.5}}, "degree is 1.5"),
        (
            {"target": "price", "params": {"transform": {"town": "log"}}},
            "'town', which is not a numeric feature",
        ),
        ({"target": "price", "params": {"transform": {"area": "exp"}}}, "'log', 'sqrt', 'sin' or 'cos'"),
        ({"target": "price", "model": "quantile", "params": {"quantile": [0.1, 0.9]}}, "cannot be tuned"),
        ({"target": "price", "model": "gd", "params": {"batch_size": 0}}, "batch_size is 0"),
        ({"target": "sold", "params": {"C": 0}}, "C is 0, but should be greater than 0"),
        ({"target": "sold", "positive": "yess"}, "Did you mean 'yes'"),
        ({"target": "town", "cutoff": 0.3}, "apply only to two"),
        ({"target": "price", "cutoff": 0.3}, "are for classifiers"),
        ({"target": "price", "folds": 1}, "folds is 1"),
        ({"target": "price", "time": "sold"}, "whose order is not known"),
        ({"target": "price", "waive": {"performence": "fine"}}, "Did you mean 'performance'"),
        ({"target": "price", "thresholds": {"performance": {"warn": 0.2, "fail": 0.4}}}, "Swap them"),
        ({"model": "kmeans", "params": {"n_clusters": 41}}, "only 40 rows"),
        ({"model": "pca", "features": ["area"]}, "n_components=1"),
    ],
)
def test_an_invalid_experiment_is_refused_with_its_cause(keys, message):
    with pytest.raises(foldwise.InputError, match=message):
        foldwise.evaluate(FRAME, **keys)


@pytest.mark.parametrize(
    ("changes", "keys", "message"),
    [
        ({"sold": "no"}, {"target": "sold"}, "single class, 'no'"),
        ({"area": lambda frame: frame.area * 1e-170}, {"target": "price"}, "'area' holds numbers too small"),
        ({"price": 3.0}, {"target": "price"}, "single value"),
        ({"price": np.nan}, {"target": "price"}, "blank"),
        ({"area": FRAME.area * 1e200}, {"target": "price"}, "'area' holds numbers too large"),
        (
            {"area": FRAME.area.mask(FRAME.index.isin([6, 20]), 0)},
            {"target": "price", "params": {"transform": {"area": "log"}}},
            "Column 'area', row 7: cannot take the log of 0",
        ),
        (
            {"price": FRAME.price.mask(FRAME.index == 9, -2)},
            {"target": "price", "params": {"target_transform": "log"}},
            "Column 'price', row 10: cannot take the log of -2",
        ),
    ],
)
def test_a_table_that_cannot_be_modelled_is_refused_with_its_cause(changes, keys, message):
    with pytest.raises(foldwise.InputError, match=message):
        foldwise.evaluate(FRAME.assign(**changes), **keys)


def test_too_many_terms_are_counted_and_never_built():
    X = np.random.default_rng(0).normal(size=(10, 300))

    with pytest.raises(foldwise.InputError, match="348,881,875 terms, and the limit is 20,000"):
        foldwise.evaluate(numbers(X, X[:, 0]), target="y", params={"degree": 4})


def test_a_model_that_needs_the_rows_in_memory_says_beforehand_that_they_will_not_fit():
    limits.require_memory("ridge", rows=10**12, terms=20, streams=True)

    with pytest.raises(
        foldwise.InputError, match=r"huber needs about 768000\.0 GB .* a model that reads in batches"
    ):
        limits.require_memory("huber", rows=10**12, terms=20, streams=False)
