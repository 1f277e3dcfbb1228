"""Scoring new rows: untidy input, reasons, and the meaning of segments from one version to the next."""

import numpy as np
import pandas as pd
import pytest
import skops.io
from scipy.special import logit
from sklearn.datasets import make_blobs

from foldwise.core.evaluation import gather_evidence
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.training.fitting import fit_fold
from foldwise.saved_model import TRUSTED_TYPES, pipeline_of
from tests.sweeps import quick_at
from tests.tables import cross_validated, houses, keys_for, numbers, study_of


@pytest.mark.parametrize(
    ("model", "params"), quick_at([0, 2], [("ols", {"degree": 2}), ("lasso", {}), ("logistic", {})])
)
def test_a_rows_contributions_add_up_to_its_prediction(model, params):
    frame = houses()

    scores = cross_validated(frame, **keys_for(model, params=params, folds=2)).evidence.model.score(
        frame, explain=True
    )

    expected = logit(scores.probability) if model == "logistic" else scores.prediction
    np.testing.assert_allclose(
        scores.base + scores.filter(like="contribution").sum(axis=1), expected, atol=1e-9
    )
    assert (scores.contribution_1.abs() >= scores.contribution_2.abs()).all()
    assert scores.reason_1.mode()[0] == "area"


def test_a_trees_reason_is_the_rule_that_the_row_meets():
    frame = houses(blanks=False).assign(
        sold=lambda f: np.where((f.town == "Birch") & (f.age > 20), "yes", "no")
    )

    scores = cross_validated(frame, **keys_for("tree", folds=2)).evidence.model.score(frame, explain=True)

    assert set(scores.rule[frame.town != "Birch"]) == {"town is not Birch"}
    assert scores.rule[frame.sold == "yes"].str.fullmatch(r"town is Birch and age > (19|20)\.\d+").all()


def test_a_new_level_is_scored_at_the_mean_and_counted():
    model = cross_validated(houses(), **keys_for("ridge", folds=2)).evidence.model
    new = houses(3, blanks=False).assign(town=["Elm", "Elm", "Birch"])

    assert model.unfamiliar(new) == {("town", "Elm"): 2}
    in_every_town = new[:1].drop(columns="town").merge(houses()[["town"]], how="cross")
    assert model.score(new).prediction[0] == pytest.approx(model.score(in_every_town).prediction.mean())


@pytest.mark.parametrize("dtype", quick_at([1, 2], ["str", "object", "category", "string"]))
def test_the_saved_pipeline_takes_blanks_dates_and_whole_numbers_in_any_dtype(dtype):
    frame = houses().assign(rooms=lambda f: (f.area // 30).astype(int))
    frame["listed"] = (pd.Timestamp("2020") + pd.to_timedelta(frame.age * 1000, "h")).dt.floor("s")
    params = {"degree": 2, "transform": {"area": "sqrt"}}
    result = cross_validated(
        frame, target="price", features=["area", "rooms", "listed", "town"], params=params, folds=2
    )
    new = frame.astype({"town": dtype, "rooms": "Int64"})
    new.loc[0, "rooms"] = pd.NA

    pipeline = skops.io.loads(skops.io.dumps(result.model), trusted=TRUSTED_TYPES)

    expected = result.evidence.model.score(frame.assign(rooms=new.rooms.astype(float))).prediction
    np.testing.assert_allclose(pipeline.predict(new), expected)


def test_columns_named_like_terms_keep_coefficients_of_their_own():
    frame = houses().rename(columns={"area": "intercept", "noise": "age^2"}).replace("Cedar", "blank")

    result = cross_validated(frame, target="price", exclude="sold", params={"degree": 2}, folds=2)

    assert len(result.to_dict()["coefficients"]) == result.evidence.n_terms + 1


def retrained(first, second, model, **params):
    """The champion's pipeline, and that of a candidate that follows it."""
    champion = cross_validated(first, model=model, params=params, folds=2)
    study = study_of(second, model=model, params=params, seed=1, folds=2)
    folds = [fit_fold(study, k + 1) for k in range(2)]
    evidence = gather_evidence(study, folds, Champion(1, champion.evidence, champion.findings, None))
    return champion.model, pipeline_of(evidence)


@pytest.mark.parametrize("seed", quick_at([0], range(3)))
def test_retrained_segments_keep_their_numbers(seed):
    frame = numbers(make_blobs(600, n_features=4, centers=6, center_box=(-20, 20), random_state=seed)[0])

    before, after = retrained(
        frame, frame.sample(frac=1, replace=True, random_state=seed), "kmeans", n_clusters=6, n_init=5
    )

    assert np.mean(before.predict(frame) == after.predict(frame)) >= 0.95


def test_retrained_components_keep_their_signs():
    factor, noise = np.random.default_rng(0).normal(size=(2, 300, 1))
    first, second = (numbers(factor * loadings + 0.1 * noise) for loadings in ([1.1, -1], [1, -1.1]))

    before, after = retrained(first, second, "pca", n_components=1, standardize=False)

    assert np.corrcoef(before.predict(first).ravel(), after.predict(first).ravel())[0, 1] > 0.99
