"""Every metric against scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics as peer
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, load_wine
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import scale
from sklearn.tree import DecisionTreeClassifier

import foldwise
from foldwise.core.tasks.clustering import silhouettes
from tests.tables import houses, keys_for


def test_regression_metrics_and_their_baseline():
    frame = houses()

    result = foldwise.evaluate(frame, **keys_for("ridge", params={"target_transform": "log"}))

    y, predicted, fold = frame.price, result.model.predict(frame), result.evidence.sample.fold
    assert result.evidence.metrics.train == pytest.approx(
        {
            "r2": peer.r2_score(y, predicted),
            "mse": peer.mean_squared_error(y, predicted),
            "rmse": peer.root_mean_squared_error(y, predicted),
            "mae": peer.mean_absolute_error(y, predicted),
        }
    )
    plain = [np.square(y[fold == k] - y[fold != k].mean()).mean() for k in range(1, 6)]
    assert result.evidence.metrics.baseline["mse"] == pytest.approx(np.mean(plain))


@pytest.mark.parametrize("model", ["logistic", "tree"])
@pytest.mark.parametrize("target", ["sold", pytest.param("town", marks=pytest.mark.slow)])
def test_classification_metrics(model, target):
    frame = houses(blanks=False)

    result = foldwise.evaluate(frame, target=target, model=model, features=["area", "age"])

    y, called, probabilities = frame[target], result.model.predict(frame), result.model.predict_proba(frame)
    of = {"pos_label": "yes"} if target == "sold" else {"average": "macro"}
    scores = probabilities[:, 1] if target == "sold" else probabilities
    assert result.evidence.metrics.train == pytest.approx(
        {
            "accuracy": peer.accuracy_score(y, called),
            "balanced_accuracy": peer.balanced_accuracy_score(y, called),
            "precision": peer.precision_score(y, called, zero_division=0, **of),
            "recall": peer.recall_score(y, called, **of),
            "f1": peer.f1_score(y, called, **of),
            "roc_auc": peer.roc_auc_score(y, scores, multi_class="ovr"),
            "pr_auc": peer.average_precision_score(y, scores, **of),
            "log_loss": peer.log_loss(y, probabilities),
            "brier": peer.brier_score_loss(y, scores, pos_label=of.get("pos_label")),
        }
    )


@pytest.mark.parametrize("spelling", [("Yes", "No"), ("true", "false"), (True, False), (1, 0)])
def test_the_positive_class_is_found_however_it_is_spelt_and_comes_back_so(spelling):
    frame = houses().assign(sold=lambda f: np.where(f.price > 300, "yes", "no"))
    respelt = frame.assign(sold=frame.sold.map({"yes": spelling[0], "no": spelling[1]}))

    result = foldwise.evaluate(respelt, **keys_for("logistic"))

    assert result.evidence.metrics.cv == foldwise.evaluate(frame, **keys_for("logistic")).evidence.metrics.cv
    assert set(result.model.predict(respelt).tolist()) == set(spelling)


@pytest.mark.parametrize(("positive", "expected"), [(None, "gone"), ("KEPT", "kept")])
def test_otherwise_the_positive_class_is_the_rarer_or_the_one_named(positive, expected):
    frame = houses().assign(sold=lambda f: np.where(f.price > 400, "gone", "kept"))

    result = foldwise.evaluate(frame, **keys_for("logistic", positive=positive))

    recall = peer.recall_score(frame.sold, result.model.predict(frame), pos_label=expected)
    assert (result.to_dict()["positive"], result.evidence.metrics.train["recall"]) == (expected, recall)


def test_clusters_are_measured_and_given_in_own_units():
    frame = load_wine(as_frame=True).data

    result = foldwise.evaluate(frame, model="kmeans")

    document, segments = result.to_dict(), result.model.predict(frame)
    assert document["metrics"]["train"] == pytest.approx(
        {
            "silhouette": peer.silhouette_score(scale(frame), segments),
            "inertia": KMeans(3, n_init=50, random_state=0).fit(scale(frame)).inertia_,
            "calinski_harabasz": peer.calinski_harabasz_score(scale(frame), segments),
        }
    )
    for cluster in document["clusters"]:
        assert cluster["center"] == pytest.approx(frame[segments == cluster["id"]].mean().to_dict())


def test_each_rows_reconstruction_error_is_reported():
    frame = load_wine(as_frame=True).data

    document = foldwise.evaluate(frame, model="pca").to_dict()

    pca = PCA(2).fit(Z := scale(frame))
    errors = np.square(Z - pca.inverse_transform(pca.transform(Z))).sum(axis=1)
    np.testing.assert_allclose(document["rows"]["residual"], errors)
    expected = {
        "explained_variance": pca.explained_variance_ratio_.sum(),
        "reconstruction_error": errors.mean(),
    }
    assert document["metrics"]["train"] == pytest.approx(expected)


def test_a_trees_rules_are_in_own_units_and_select_its_leaves():
    iris = load_iris(as_frame=True).frame.set_axis(["sl", "sw", "pl", "pw", "kind"], axis=1)

    tree = foldwise.evaluate(iris, target="kind", model="tree").to_dict()["tree"]

    grown = DecisionTreeClassifier(max_depth=3, random_state=0).fit(iris.iloc[:, :4], iris.kind)
    assert list(tree["importances"].values()) == pytest.approx(grown.feature_importances_)
    assert [len(iris.query(leaf["rule"])) for leaf in tree["rules"]] == [
        leaf["rows"] for leaf in tree["rules"]
    ]


def test_silhouettes_that_share_their_distances_are_those_of_scikit_learn():
    random = np.random.default_rng(0)
    X = random.normal(size=(900, 3)).round()
    clusterings = [np.digitize(X[:, 0], [0, 1]), np.r_[7, random.integers(0, 2, 899)]]

    expected = [silhouette_score(X, each) for each in clusterings]

    assert silhouettes(X, clusterings, seed=0) == pytest.approx(expected, abs=1e-8)
