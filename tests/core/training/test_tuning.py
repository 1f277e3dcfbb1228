import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foldwise
from tests.sweeps import quick_at
from tests.tables import cross_validated, houses, keys_for, numbers


def tuned(frame, model, folds=5, **params):
    target = "y" if "y" in frame else None
    return foldwise.evaluate(
        frame, target=target, model=model, params=params, rules="classic", folds=folds
    ).to_dict()


def sparse_signal(unit=1.0, n_columns=30):
    random = np.random.default_rng(0)
    X = random.normal(size=(120, n_columns))
    return numbers(X, (X[:, 0] + X[:, 1] + random.normal(size=120)) * unit)


@pytest.mark.slow
def test_a_tuned_lasso_on_noise_scores_at_chance_and_fails():
    random = np.random.default_rng(0)

    document = tuned(numbers(random.normal(size=(60, 500)), random.normal(size=60)), "lasso")

    assert document["metrics"]["cv"]["r2"] < 0.02
    assert document["checks"]["performance"]["status"] == document["verdict"] == "FAIL"


@pytest.mark.slow
def test_on_a_noisy_sine_the_curve_over_degree_is_a_u_and_its_minimum_is_chosen():
    random = np.random.default_rng(0)
    x = random.uniform(0, 2 * np.pi, 40)

    tuning = tuned(numbers(x, np.sin(x) + random.normal(0, 0.3, 40)), "ols", degree=list(range(1, 16)))[
        "tuning"
    ]

    validation, train = ([point[side] for point in tuning["curve"]] for side in ("validation", "train"))
    assert tuning["chosen"] == {"degree": np.argmin(validation) + 1}
    assert 3 <= tuning["chosen"]["degree"] <= 7
    assert min(validation[0], validation[-1]) > 2 * min(validation)
    assert train == sorted(train, reverse=True)


@pytest.mark.parametrize("unit", [1e-5, 1e5])
@pytest.mark.slow
def test_auto_widens_its_range_to_follow_the_targets_units(unit):
    alphas = [tuned(sparse_signal(each), "lasso")["params"]["alpha"] / each for each in (1, unit)]

    assert alphas[1] == pytest.approx(alphas[0])


def test_the_one_standard_error_rule_takes_the_simplest_within_one_of_the_best():
    document = tuned(sparse_signal(n_columns=8), "lasso", folds=3, one_se=True)

    curve = pd.DataFrame(document["tuning"]["curve"])
    best = curve.loc[curve.validation.idxmin()]
    assert (
        document["params"]["alpha"]
        == curve.alpha[curve.validation <= best.validation + best.std_error].max()
        > best.alpha
    )


def test_the_path_passes_through_the_chosen_model():
    document = tuned(sparse_signal(n_columns=8), "elastic_net", folds=2, l1_ratio=[0.2, 0.9])

    path = document["path"]
    at_chosen = path["coefficients"][path["values"].index(document["params"]["alpha"])]
    assert at_chosen == pytest.approx(
        [document["coefficients"][term]["standardized"] for term in path["terms"]], abs=1e-6
    )
    assert not any(path["coefficients"][-1])


@pytest.mark.slow
def test_the_curve_over_c_is_that_of_a_grid_search():
    frame, values = sparse_signal().assign(y=lambda f: (f.y > 0).astype(int)), [0.001, 0.03, 0.3, 10]

    curve = tuned(frame, "logistic", C=values)["tuning"]["curve"]

    peer = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cholesky", tol=1e-12))
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(peer, {"logisticregression__C": values}, cv=folds, scoring="neg_log_loss").fit(
        frame.iloc[:, :-1], frame.y
    )
    np.testing.assert_allclose(
        [point["validation"] for point in curve], -search.cv_results_["mean_test_score"], rtol=1e-4
    )


@pytest.mark.slow
def test_auto_finds_the_number_of_clusters_components_and_levels_of_a_tree():
    random = np.random.default_rng(0)
    blobs = make_blobs(200, centers=[[0, 0], [0, 9], [9, 0], [9, 9]], random_state=0)[0]
    three_factors = random.normal(size=(300, 3)) @ random.normal(size=(3, 12))
    three_factors = three_factors / three_factors.std(axis=0) + random.normal(0, 0.3, (300, 12))
    corner = ((blobs > 4.5).all(axis=1) ^ (random.random(200) < 0.1)).astype(int)

    assert tuned(numbers(blobs), "kmeans", n_clusters="auto", n_init=3)["params"]["n_clusters"] == 4
    assert tuned(numbers(three_factors), "pca", n_components="auto")["params"]["n_components"] == 3
    assert tuned(numbers(blobs, corner), "tree", max_depth="auto", one_se=True)["params"]["max_depth"] == 2


@pytest.mark.parametrize("model", quick_at([0], ["logistic", "tree"]))
def test_an_automatic_cutoff_finds_a_rare_class_and_the_saved_model_honours_it(model):
    frame = houses(3000).assign(
        sold=lambda f: np.where(f.price + np.random.default_rng(0).logistic(0, 40, 3000) > 540, "a", "b")
    )

    plain, result = (
        cross_validated(frame, **keys_for(model, cutoff=cutoff, folds=3)) for cutoff in (0.5, "auto")
    )

    cutoff, scores = result.to_dict()["cutoff"], result.evidence.model.score(frame)
    assert cutoff < 0.2
    assert (
        result.evidence.metrics.cv["balanced_accuracy"]
        > plain.evidence.metrics.cv["balanced_accuracy"] + 0.05
    )
    assert len({fold.model.cutoff for fold in result.evidence.folds}) > 1
    assert (
        result.model.predict(frame).tolist()
        == scores.prediction.tolist()
        == np.where(scores.probability >= cutoff, "a", "b").tolist()
    )
