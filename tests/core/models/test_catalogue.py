"""What must hold of every model. A new one joins by being registered."""

import io
import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
import skops.io

import foldwise
from foldwise.core import serialization
from foldwise.core.models.catalogue import MODELS
from foldwise.core.result import Result
from foldwise.core.training.fitting import fit_fold
from foldwise.saved_model import TRUSTED_TYPES
from tests.tables import cross_validated, houses, keys_for, study_of

pytestmark = [pytest.mark.parametrize("model", MODELS), pytest.mark.filterwarnings("error")]


# The defaults of these models spend time on accuracy that nothing here depends on.
QUICKER = {"boosting": {"learning_rate": 0.3}, "kmeans": {"n_init": 3, "max_clusters": 4}}


def quick_keys(model, params=None, **more):
    return keys_for(model, params=QUICKER.get(model, {}) | (params or {}), **{"folds": 2} | more)


@cache
def result_of(model):
    return foldwise.evaluate(houses(), **quick_keys(model))


@cache
def document_of(model):
    return result_of(model).to_dict()


def test_it_converges_and_beats_the_baseline(model):
    document = document_of(model)

    metrics = document["metrics"]
    assert document["checks"]["convergence"]["status"] == "PASS"
    assert metrics["cv"][metrics["primary"]] > metrics.get("baseline", {}).get(metrics["primary"], 0) + 0.1
    assert metrics["cv"] == pytest.approx(
        {name: np.mean([fold[name] for fold in metrics["folds"]]) for name in metrics["cv"]}
    )


@pytest.mark.slow
def test_the_same_seed_gives_the_same_result_and_another_does_not(model):
    again, other = (foldwise.evaluate(houses(), **quick_keys(model, seed=seed)).to_dict() for seed in (0, 1))

    assert again == document_of(model)
    assert other["metrics"]["folds"] != again["metrics"]["folds"]


def test_changing_held_out_rows_changes_nothing_that_the_fold_learned(model):
    spec, frame = MODELS[model], houses()
    keys = quick_keys(model, spec.to_compare, folds=3, cutoff="auto" if spec.task.has_classes else None)
    study = study_of(frame, **keys)
    held_out = np.isin(study.plan.folds.cells, study.plan.folds.fold(2).test)
    changed = frame.copy()
    changed.loc[held_out, ["area", "age", "price"]] *= 1000
    changed.loc[held_out, ["noise", "town"]] = [np.nan, "Alder"]

    before, after = fit_fold(study, 2), fit_fold(study_of(changed, **keys), 2)

    assert after.metrics != pytest.approx(before.metrics)
    assert after.model.params == before.model.params
    assert after.model.cutoff == pytest.approx(before.model.cutoff, rel=1e-9)
    assert after.model.encoding.describe() == before.model.encoding.describe()
    np.testing.assert_allclose(after.model.output(frame), before.model.output(frame), rtol=1e-8, atol=1e-10)


def test_a_stored_result_opens_whole(model):
    file = io.BytesIO()
    serialization.save(result_of(model), file)

    opened = serialization.load(Result, file)

    assert json.dumps(opened.to_dict(), allow_nan=False) == json.dumps(document_of(model))
    pd.testing.assert_frame_equal(opened.evidence.sample.frame, result_of(model).evidence.sample.frame)


def test_the_saved_pipeline_loads_without_pickle_and_predicts_what_the_model_does(model):
    result = result_of(model)
    new = houses(60, seed=1).iloc[:, ::-1]
    new.loc[0, ["town", "area"]] = ["Dogwood", np.nan]

    pipeline = skops.io.loads(skops.io.dumps(result.model), trusted=TRUSTED_TYPES)

    scores = result.evidence.model.score(new)
    if "probability" in scores:
        assert pipeline.predict(new).tolist() == scores.prediction.tolist()
        np.testing.assert_allclose(pipeline.predict_proba(new)[:, 1], scores.probability, atol=1e-12)
    else:
        np.testing.assert_allclose(pipeline.predict(new).squeeze(), scores.to_numpy().squeeze(), atol=1e-10)


@pytest.mark.slow
def test_a_change_of_units_changes_no_prediction(model):
    frame = houses()
    converted = frame.assign(area=frame.area * 10.7639, age=1e6 - frame.age * 365, noise=frame.noise * 1e-6)

    other = cross_validated(converted, **quick_keys(model)).evidence.model

    # A component's sign is arbitrary, and one column has been reversed.
    np.testing.assert_allclose(
        abs(other.output(converted)), abs(result_of(model).evidence.model.output(frame)), rtol=1e-6, atol=1e-8
    )


@pytest.mark.parametrize("rows", [3, 4, 6])
@pytest.mark.slow
def test_with_no_more_rows_than_terms_validation_fails_and_nothing_crashes(model, rows):
    frame = pd.DataFrame(np.random.default_rng(rows).normal(size=(rows, 7))).add_prefix("x")
    frame = frame.assign(price=np.exp(frame.pop("x6")), sold=["yes", "no", "no", "yes", "no", "yes"][:rows])

    result = foldwise.evaluate(frame, **keys_for(model, features=list(frame.columns[:6])))

    assert result.findings["data_validation"].status == "FAIL"
    assert not [finding for finding in result.findings.values() if "crashed" in finding.message]
    assert len(result.model.predict(frame)) == rows
    json.dumps(result.to_dict(), allow_nan=False)
