import numpy as np
import pytest

from foldwise.core.checks.remedy import setting
from tests.sweeps import quick_at
from tests.tables import cross_validated, numbers, policies

pytestmark = pytest.mark.filterwarnings("error")
X = np.random.default_rng(0).uniform(-2, 2, size=(600, 3))
NOISE = np.random.default_rng(1).normal(0, 0.3, 600)


@pytest.mark.parametrize(
    ("y", "chosen"),
    quick_at(
        [0, 1],
        [
            (X.sum(axis=1) + NOISE, "ridge"),
            (np.sin(2 * X[:, 0]) + X[:, 1] + NOISE, "additive"),
            (5 * (X > -0.8).all(axis=1) + NOISE, "regression_tree"),
            (X.sum(axis=1) + 4 * NOISE > 0, "logistic"),
            (np.abs(X[:, 0]) + NOISE > 1, "additive"),
        ],
    ),
    ids=["line", "curve", "box", "odds on a line", "odds on a curve"],
)
def test_it_picks_the_simplest_model_that_fits_and_is_then_that_model(y, chosen):
    frame = numbers(X, y)

    result = cross_validated(frame, target="y", model="auto", folds=3)

    document, alone = result.to_dict(), cross_validated(frame, target="y", model=chosen, folds=3)
    assert (document["model"], document["selection"]["chosen"]) == ("auto", chosen)
    assert f"{document['selection']['skills'][chosen]:.3f}" in document["selection"]["reason"]
    assert document["selection"]["skills"][chosen] == pytest.approx(alone.evidence.metrics.skill)
    np.testing.assert_allclose(result.evidence.model.output(frame), alone.evidence.model.output(frame))


def test_each_fold_picks_for_itself_and_all_are_in_the_score():
    frame = numbers(X[:150], X[:150].sum(axis=1) + 0.03 * X[:150, 0] ** 2 + NOISE[:150])

    document = cross_validated(frame, target="y", model="auto").to_dict()

    by_fold = document["selection"]["by_fold"]
    alone = {name: cross_validated(frame, target="y", model=name).to_dict() for name in set(by_fold)}
    assert len(alone) > 1
    for k, name in enumerate(by_fold):
        assert document["metrics"]["folds"][k] == pytest.approx(alone[name]["metrics"]["folds"][k])


def test_it_stays_within_the_family_and_keeps_the_promise_of_monotone():
    features = ["age", "power", "region"]
    keys = {"target": "claims", "exposure": "years", "features": features, "model": "auto", "folds": 2}

    free = cross_validated(policies(300), **keys, params={"family": "poisson"})
    held = cross_validated(policies(300), **keys, params={"family": "poisson", "monotone": {"age": "down"}})

    assert list(free.to_dict()["selection"]["skills"]) == ["poisson", "additive"]
    assert held.to_dict()["selection"]["by_fold"] == ["additive"] * 2


def test_a_remedy_that_sets_the_chosen_model_names_it():
    evidence = cross_validated(numbers(X, X.sum(axis=1) + NOISE), target="y", model="auto", folds=3).evidence

    assert setting(evidence, "", alpha=3).change == {
        "model": "ridge",
        "params": {"alpha": 3, "min_level_rows": "auto"},
    }
    assert setting(evidence, "", family="gamma").change == {"params": {"family": "gamma"}}
