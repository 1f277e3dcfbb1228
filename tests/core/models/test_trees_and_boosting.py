import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

import foldwise
from foldwise.core.models.catalogue.boosting import orientation
from foldwise.core.training.fitting import train
from tests.core.models.test_additive import FAMILIES, FEATURES, table
from tests.pipelines import reloaded_pipeline
from tests.sweeps import quick_at
from tests.tables import cross_validated, numbers, study_of

pytestmark = pytest.mark.filterwarnings("error")


def boosted(frame, **keys):
    study = study_of(frame, model="boosting", **keys)
    return train(study, study.plan.folds.everything).model


def test_a_regression_tree_is_scikit_learns_also_far_from_zero():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 3))
    y, weight = np.sign(X[:, 0]) + X[:, 1] + random.normal(size=300), random.uniform(1, 3, 300)

    result = cross_validated(
        numbers(X, 1e9 + y).assign(w=weight), target="y", weight="w", model="regression_tree", folds=2
    )

    expected = DecisionTreeRegressor(max_depth=3).fit(X, y, weight).predict(X)
    np.testing.assert_allclose(result.model.predict(numbers(X)) - 1e9, expected, atol=1e-5)
    assert sum(leaf["rows"] for leaf in result.to_dict()["tree"]["rules"]) == 300


def test_a_tree_on_a_count_points_to_the_regression_tree():
    x = np.random.default_rng(0).normal(size=100)

    result = cross_validated(numbers(x, np.round(60 + 25 * x)), target="y", model="tree")

    assert any(note.warning and "regression_tree" in note.message for note in result.evidence.data.notes)
    with pytest.raises(foldwise.InputError, match="regression_tree"):
        foldwise.evaluate(numbers(x, x**3), target="y", model="tree")


@pytest.mark.parametrize("family", quick_at([0], FAMILIES))
def test_stored_trees_and_the_saved_pipeline_predict_what_scikit_learns_fit_does(family, monkeypatch):
    fits = []
    for kind in (HistGradientBoostingClassifier, HistGradientBoostingRegressor):
        monkeypatch.setattr(kind, "fit", lambda *a, fit=kind.fit, **k: fits.append(fit(*a, **k)) or fits[-1])
    params = {"family": family, "max_iter": 15, "learning_rate": 0.3}
    keys = FAMILIES[family] | ({"positive": "no"} if family == "binomial" else {})
    model, new = boosted(table(600), features=FEATURES, params=params, **keys), table(200, seed=1)
    new.loc[0, ["slope", "shop", "zone"]] = [np.nan, "new", "new"]

    pipeline = reloaded_pipeline(model)

    inputs, trained_on = (
        model.predictor.inputs(model.encoding, model.rows(each)) for each in (new, table(600))
    )
    inputs = inputs * orientation(trained_on, model.terms) + [term.kind == "category" for term in model.terms]
    output = model.output(new)
    scored = model.score(new, explain=True)
    total = scored.filter(regex="^base|^contribution").sum(axis=1)
    if model.features.classes:
        np.testing.assert_allclose(output, fits[0].predict_proba(inputs), atol=1e-12)
        np.testing.assert_allclose(
            pipeline.predict_proba(new), output[:, np.argsort(model.features.classes)], atol=1e-12
        )
        ordered = output if family == "binomial" else np.sort(output)
        np.testing.assert_allclose(total, np.log(ordered[:, -1] / ordered[:, -2]), atol=1e-9)
    else:
        # The fit was of a rescaled target.
        rates = scored.prediction / (new.years if "exposure" in keys else 1)
        assert np.corrcoef(rates, fits[0].predict(inputs))[0, 1] == pytest.approx(1, abs=1e-12)
        assert scored.prediction.sum() == pytest.approx(new[keys["target"]].sum(), rel=0.35)
        np.testing.assert_allclose(pipeline.predict(new), scored.prediction, rtol=1e-11, atol=1e-12)
        np.testing.assert_allclose(total, output, atol=1e-12)


def test_boosting_holds_to_monotone():
    model = boosted(
        table(600),
        target="amount",
        features=FEATURES,
        params={"monotone": {"wave": "up"}, "learning_rate": 0.3},
    )

    sweep = table(100).assign(wave=np.linspace(-3, 3, 100), slope=0.0, noise=1.0, shop="a", zone="z1")

    assert np.diff(model.output(sweep)).min() > -1e-12 and np.ptp(model.output(sweep)) > 0.5


def test_boosting_scores_a_fold_whose_training_rows_lack_a_class():
    x = np.random.default_rng(0).normal(size=200)
    y = np.where(np.arange(200) == 0, "a", np.where(x > 0, "b", "c"))

    result = cross_validated(numbers(x, y), target="y", model="boosting", params={"max_iter": 30})

    assert min(fold.metrics["accuracy"] for fold in result.evidence.folds) > 0.9
