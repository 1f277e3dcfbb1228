"""The fast path, from fold summaries, against a plain scikit-learn pipeline fitted on each fold's rows."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler

from foldwise.core.preprocessing import row_source
from foldwise.core.training import plan
from foldwise.core.training.fitting import train
from tests.sweeps import quick_at
from tests.tables import column, cross_validated, numbers, study_of

pytestmark = pytest.mark.filterwarnings("ignore:Found unknown categories")
NUMBERS = ["a", "b", "far"]
EXACTLY = {"tol": 1e-14, "max_iter": 100_000}
PEERS = {
    "ols": ({}, LinearRegression(tol=1e-12)),
    "ridge": ({"alpha": 3.0}, Ridge(3.0, solver="svd")),
    "lasso": ({"alpha": 0.05}, Lasso(0.05, **EXACTLY)),
    "elastic_net": ({"alpha": 0.05, "l1_ratio": 0.3}, ElasticNet(0.05, l1_ratio=0.3, **EXACTLY)),
}


def untidy(seed):
    """Blanks, a level of two rows, groups, and a column whose mean is 1e9 times its spread."""
    random = np.random.default_rng(seed)
    n = int(random.integers(300, 600))
    frame = pd.DataFrame(random.normal(size=(n, 3)), columns=NUMBERS)
    frame["kind"] = random.choice(["p", "q", "r"], n)
    frame.loc[random.choice(n, 2), "kind"] = random.choice(["a rare one", "some rare one"])
    frame["y"] = frame.a - 0.5 * frame.b + frame.far + (frame.kind == "q") + random.normal(size=n)
    frame["site"] = random.integers(0, 30, n)
    frame["far"] += 1e9
    frame.loc[random.random(n) < 0.1, "a"] = np.nan
    frame.loc[random.integers(n), "b"] = np.nan
    frame.loc[random.random(n) < 0.1, "kind"] = np.nan
    return frame


class MeanForNewLevels(OneHotEncoder):
    """Flags in which a new level of the one column gets their training means."""

    def fit(self, X, y=None):
        self.means_ = OneHotEncoder.transform(super().fit(X), X).mean(axis=0)
        return self

    def transform(self, X):
        is_known = X.isin(self.categories_[0]).to_numpy()
        return np.where(is_known, super().transform(X), self.means_)


def plain(estimator, drop="first", degree=1):
    powers = [PolynomialFeatures(degree, include_bias=False), StandardScaler()] * (degree > 1)
    flags = MeanForNewLevels if drop else OneHotEncoder
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler(), *powers), NUMBERS),
        (MissingIndicator(error_on_new=False), NUMBERS),
        (flags(drop=drop, handle_unknown="ignore", sparse_output=False), ["kind"]),
    )
    return make_pipeline(encoder, estimator)


@pytest.fixture(params=["qr", "products", "streamed"])
def route(request, monkeypatch):
    """Small tables are sent down the routes that large ones take."""
    if request.param != "qr":
        monkeypatch.setattr(plan, "CHEAP_QR", 0)
    if request.param == "streamed":
        monkeypatch.setattr(row_source, "MOST_BYTES_KEPT", 0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("model", PEERS)
@pytest.mark.slow
def test_scores_and_coefficients_are_those_of_the_plain_pipeline(model, seed, route):
    (params, peer), frame, degree = PEERS[model], untidy(seed), 1 + (seed == 3)
    keys = {"features": [*NUMBERS, "kind"], "group": "site" if seed % 2 else None, "seed": seed}

    result = cross_validated(frame, target="y", model=model, params=params | {"degree": degree}, **keys)

    document, pipeline = result.to_dict(), plain(peer, degree=degree)
    scores = cross_val_score(pipeline, frame, frame.y, cv=PredefinedSplit(result.evidence.sample.fold))
    np.testing.assert_allclose([fold["r2"] for fold in document["metrics"]["folds"]], scores, atol=2e-6)
    np.testing.assert_allclose(
        column(document, "standardized")[1:], pipeline.fit(frame, frame.y)[-1].coef_, atol=2e-6
    )


@pytest.mark.parametrize("model", quick_at([0], PEERS))
def test_a_mean_of_a_billion_deviations_costs_no_digits(model, route):
    near = numbers(np.random.default_rng(0).normal(size=(400, 3)).round(2) * 128 // 1 / 128)
    near["y"] = near.sum(axis=1) + np.random.default_rng(1).integers(-64, 64, 400) / 128
    far = near + 2.0**30

    results = [
        cross_validated(f, target="y", model=model, params=PEERS[model][0], folds=2).to_dict()
        for f in (near, far)
    ]

    np.testing.assert_allclose(*(column(each, "estimate")[1:] for each in results), rtol=1e-12)


@pytest.mark.parametrize("route", quick_at([2], ["qr", "products", "streamed"]), indirect=True)
@pytest.mark.parametrize("seed", quick_at([0], range(2)))
def test_components_are_those_of_the_plain_pipeline(seed, route):
    frame = untidy(seed)

    result = cross_validated(
        frame, model="pca", features=[*NUMBERS, "kind"], params={"n_components": 3}, folds=2
    )

    pipeline = plain(PCA(3, svd_solver="full"), drop=None).fit(frame)
    ratios = result.to_dict()["components"]["explained_variance_ratio"]
    np.testing.assert_allclose(ratios, pipeline[-1].explained_variance_ratio_, rtol=1e-9)
    np.testing.assert_allclose(result.model.predict(frame), pipeline.transform(frame), atol=1e-5)


@pytest.mark.parametrize(("edges", "weight"), quick_at([0, 3], product([[0.5], [-1, 1]], [None, "balanced"])))
def test_logistic_probabilities_are_those_of_the_plain_pipeline(edges, weight):
    frame = untidy(0).assign(y=lambda f: np.digitize(f.y, edges))

    params = {"C": 0.3, "class_weight": weight}
    result = cross_validated(
        frame, target="y", model="logistic", features=[*NUMBERS, "kind"], params=params, folds=2
    )

    pipeline = plain(LogisticRegression(**params, solver="newton-cholesky", tol=1e-12)).fit(frame, frame.y)
    np.testing.assert_allclose(result.model.predict_proba(frame), pipeline.predict_proba(frame), atol=1e-6)
    np.testing.assert_allclose(result.model[-1].coef_, pipeline[-1].coef_, atol=1e-6)


@pytest.mark.parametrize("route", quick_at([1], ["qr", "products", "streamed"]), indirect=True)
def test_tuning_is_a_grid_search_nested_in_each_fold(route):
    frame, alphas = untidy(5), [0.1, 10.0, 100.0]

    result = cross_validated(
        frame, target="y", features=[*NUMBERS, "kind"], params={"alpha": alphas}, folds=3
    )

    def search(rows, cv):
        grid = GridSearchCV(plain(Ridge()), {"ridge__alpha": alphas}, cv=cv, scoring="neg_mean_squared_error")
        return grid.fit(rows, rows.y)

    document, fold = result.to_dict(), result.evidence.sample.fold
    whole = search(frame, KFold(3, shuffle=True, random_state=0))
    curve = [point["validation"] for point in document["tuning"]["curve"]]
    np.testing.assert_allclose(curve, -whole.cv_results_["mean_test_score"], rtol=1e-6)
    assert document["params"]["alpha"] == whole.best_params_["ridge__alpha"]
    inner = search(frame[fold != 3], PredefinedSplit(fold[fold != 3])).best_estimator_
    assert document["metrics"]["folds"][2]["r2"] == pytest.approx(
        inner.score(frame[fold == 3], frame.y[fold == 3])
    )


def test_an_ill_conditioned_large_table_keeps_its_digits(monkeypatch):
    monkeypatch.setattr(plan, "CHEAP_QR", 0)
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 1)) + 1e-7 * random.normal(size=(2000, 3))
    y = X @ [1e7, -2e7, 1e7] + random.normal(size=2000)

    document = cross_validated(numbers(X, y), target="y", params={"alpha": 1e-14}).to_dict()

    peer = make_pipeline(StandardScaler(), Ridge(1e-14, solver="svd")).fit(X, y)
    np.testing.assert_allclose(column(document, "standardized")[1:], peer[-1].coef_, rtol=1e-7)


def test_above_a_hundred_levels_the_rare_ones_are_pooled_and_reported():
    random = np.random.default_rng(0)
    shop = np.r_[np.repeat(np.arange(1, 100), 10), np.repeat(np.arange(100, 500), 2), [0]]
    frame = pd.DataFrame({"shop": [f"s{i:03}" for i in shop], "y": shop % 7 + random.normal(size=len(shop))})

    result = cross_validated(frame, target="y", model="ols", features=["shop"])

    document, means = result.to_dict(), frame.y.groupby(np.where((shop > 0) & (shop < 100), shop, 0)).mean()
    assert len(document["coefficients"]) == 100
    assert document["coefficients"]["shop[other]"]["estimate"] == pytest.approx(means[0] - means[1])
    assert any("500 levels" in note["message"] for note in document["data"]["notes"])
    new = pd.DataFrame({"shop": ["s000", "never seen", None, "s001", "s007"]})
    np.testing.assert_allclose(result.model.predict(new), means[[0, 0, 0, 1, 7]])


@pytest.mark.parametrize("degree", [1, 2])
def test_fewer_rows_than_columns_are_encoded_exactly_as_among_many_rows(degree):
    frame = untidy(0).eval("rate = far * 0.19 / far")
    study = study_of(frame, target="y", features=[*NUMBERS, "rate", "kind"], params={"degree": degree})
    model = train(study, study.plan.folds.everything).model
    rows = model.rows(frame)

    in_pairs = [model.encoding.apply(part) for part in rows.parts(2)]

    np.testing.assert_array_equal(np.vstack(in_pairs), model.encoding.apply(rows))
