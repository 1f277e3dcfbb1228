"""What each linear model must satisfy, by a closed form or another library."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import d2_pinball_score

import foldwise
from tests.sweeps import quick_at
from tests.tables import column, cross_validated, numbers


def random_table(seed, n=None, p=None):
    random = np.random.default_rng(seed)
    n, p = n or random.integers(30, 200), p or random.integers(2, 12)
    X = (
        random.normal(size=(n, p)) + random.normal(size=(n, 1)) * random.uniform(0, 5)
    ) * 10 ** random.uniform(-3, 3, p)
    return X, (X / X.std(axis=0)) @ random.normal(size=p) + random.normal(size=n)


def fit(X, y, model, *, run=cross_validated, folds=2, **params):
    features = [f"x{j}" for j in range(np.reshape(X, (len(X), -1)).shape[1])]
    return run(
        numbers(X, y), target="y", features=features, model=model, params=params, rules="classic", folds=folds
    ).to_dict()


@pytest.mark.parametrize("seed", quick_at([0, 1], range(10)))
def test_residuals_are_orthogonal_to_the_columns_and_leverages_sum_to_the_rank(seed):
    X, y = random_table(seed)
    X = np.column_stack([X, X[:, : seed % 3] * 3])

    rows = fit(X, y, "ols")["rows"]

    design = sm.add_constant(X / X.std(axis=0))
    np.testing.assert_allclose(design.T @ rows["residual"], 0, atol=1e-10)
    assert sum(rows["leverage"]) == pytest.approx(np.linalg.matrix_rank(design))


@pytest.mark.parametrize("seed", quick_at([0], range(5)))
def test_ridge_tends_to_ols(seed):
    X, y = random_table(seed)
    limit = column(fit(X, y, "ols"), "standardized")

    gaps = [
        np.abs(column(fit(X, y, "ridge", alpha=alpha), "standardized") - limit).max()
        for alpha in (1, 1e-4, 1e-8, 0)
    ]

    assert gaps == sorted(gaps, reverse=True)
    assert gaps[2] < 1e-7


def test_a_penalty_per_row_of_one_gives_a_noise_free_line_an_r2_of_three_quarters():
    x = np.linspace(0, 1, 40)

    assert fit(x, 3 * x, "ridge", alpha_per_row=True)["metrics"]["train"]["r2"] == pytest.approx(0.75)


def test_ridge_reports_the_prior_that_its_penalty_implies():
    X, y = random_table(0)

    statistics = fit(X, y, "ridge", alpha=4)["statistics"]

    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    hat = Z @ np.linalg.solve(Z.T @ Z + 4 * np.eye(Z.shape[1]), Z.T) + 1 / len(y)
    noise = np.square(y - hat @ y).sum() / (len(y) - np.trace(hat))
    assert statistics["prior_deviation"] == pytest.approx(np.sqrt(noise / 4))


@pytest.mark.parametrize(("n", "p", "repeats"), [(None, None, 0), (25, 60, 0), (80, 6, 2)])
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0.2, 1), (1e-4, 1), (0.05, 0.4)])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_lasso_and_elastic_net_meet_their_optimality_conditions(seed, alpha, l1_ratio, n, p, repeats):
    X, y = random_table(seed, n, p)
    X = np.column_stack([X, X[:, :repeats]])

    document = (
        fit(X, y, "lasso", run=foldwise.evaluate, folds=5, alpha=alpha)
        if l1_ratio == 1
        else fit(X, y, "elastic_net", run=foldwise.evaluate, folds=5, alpha=alpha, l1_ratio=l1_ratio)
    )

    Z, slopes = (X - X.mean(axis=0)) / X.std(axis=0), column(document, "standardized")[1:]
    pull, kept = Z.T @ (y - Z @ slopes) / len(y) - alpha * (1 - l1_ratio) * slopes, slopes != 0
    np.testing.assert_allclose(pull[kept], alpha * l1_ratio * np.sign(slopes[kept]), atol=1e-10)
    assert (np.abs(pull[~kept]) <= alpha * l1_ratio + 1e-9).all()
    assert document["statistics"]["terms_kept"] == [f"x{j}" for j in np.flatnonzero(kept)]
    assert document["checks"]["convergence"]["status"] == "PASS"


def test_lasso_converges_on_high_powers_where_coordinate_descent_crawls():
    x = np.random.default_rng(0).uniform(0, 1, 100)

    document = fit(x, np.sin(9 * x), "lasso", run=foldwise.evaluate, folds=5, alpha=1e-7, degree=12)

    assert document["checks"]["convergence"]["status"] == "PASS"


@pytest.mark.parametrize("seed", quick_at([0], range(3)))
def test_huber_is_the_rlm_of_statsmodels(seed):
    X, y = random_table(seed)
    y[:5] += 30

    document = fit(X, y, "huber")

    peer = sm.RLM(y, sm.add_constant(X)).fit(conv="coefs", tol=1e-12, maxiter=500)
    np.testing.assert_allclose(column(document, "estimate"), peer.params, rtol=1e-6)
    np.testing.assert_allclose(document["rows"]["weight"], peer.weights, rtol=1e-6)


@pytest.mark.parametrize("quantile", quick_at([2], [0.1, 0.5, 0.9]))
def test_quantile_regression_is_that_of_scikit_learn(quantile):
    X, y = random_table(1, n=151)

    document = fit(X, y, "quantile", quantile=quantile)

    peer = QuantileRegressor(quantile=quantile, alpha=0).fit(X, y)
    np.testing.assert_allclose(column(document, "estimate")[1:], peer.coef_, rtol=1e-7)
    assert document["metrics"]["train"]["d2_pinball"] == pytest.approx(
        d2_pinball_score(y, peer.predict(X), alpha=quantile)
    )


def test_a_good_high_quantile_is_not_failed_for_its_r2():
    random = np.random.default_rng(0)
    x = random.normal(size=2000)

    result = foldwise.evaluate(
        numbers(x, 2.1 * x + random.normal(size=2000)), target="y", model="quantile", params={"quantile": 0.9}
    )

    assert result.findings["performance"].status != "FAIL"
    assert result.findings["performance"].classic_status == "FAIL"


def test_with_gross_outliers_huber_and_ransac_recover_the_slope_and_ols_does_not():
    random = np.random.default_rng(0)
    x = np.sort(random.uniform(0, 10, 300))
    y = 2 * x + random.normal(0, 0.5, 300)
    y[-90::3] -= 60

    results = {model: fit(x, y, model) for model in ("ols", "huber", "ransac")}

    slopes = {model: document["coefficients"]["x0"]["estimate"] for model, document in results.items()}
    assert slopes == {
        "ols": pytest.approx(-0.5, abs=1),
        "huber": pytest.approx(2, abs=0.1),
        "ransac": pytest.approx(2, abs=0.05),
    }
    assert not any(results["ransac"]["rows"]["weight"][-90::3])
