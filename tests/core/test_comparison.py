import json

import numpy as np
import pytest

import foldwise
from foldwise.core.comparison import compare
from foldwise.core.experiment import Experiment
from foldwise.reading.sources import open_table
from tests.tables import houses, numbers


def compared(source, **keys):
    is_frame = not isinstance(source, str)
    experiment = Experiment.parse({"name": "test", "source": "the DataFrame" if is_frame else source, **keys})
    with open_table(experiment, source if is_frame else None) as table:
        return compare(table, experiment)


@pytest.mark.parametrize(
    ("file", "target", "count"), [("advertising.csv", "Sales", 14), ("telco_churn.csv", "Churn", 4)]
)
@pytest.mark.slow
def test_each_model_gets_the_score_that_check_gives_it(reference, file, target, count):
    comparison = compared(str(reference / file), target=target)

    assert len(comparison.candidates) == count
    for candidate in comparison.candidates:
        alone = foldwise.evaluate(
            reference / file, target=target, model=candidate.name, params=candidate.experiment.params
        )
        assert candidate.score == alone.to_dict()["metrics"]["cv"][comparison.metric]


@pytest.mark.slow
def test_among_equally_good_models_the_simplest_is_recommended():
    comparison = compared(houses(), target="price", exclude="sold")

    scores = [candidate.score for candidate in comparison.candidates]
    assert scores == sorted(scores, reverse=True)
    assert comparison.recommended.name == "ols"
    assert json.loads(json.dumps(comparison.to_dict(), allow_nan=False))["recommended"] == "ols"


@pytest.mark.slow
def test_a_model_that_is_better_beyond_noise_is_recommended():
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 2))
    inside = (np.abs(X[:, 0] - 0.6) < 1) ^ (random.random(1500) < 0.05)

    comparison = compared(numbers(X, inside), target="y")

    differs = {each.name: each.differs for each in comparison.candidates}
    assert differs["logistic"] and not differs["tree"]
    assert comparison.recommended.name == "tree"


@pytest.mark.slow
def test_an_erratic_models_own_spread_does_not_make_it_as_good_as_the_best(reference):
    comparison = compared(str(reference / "winequality-red.csv"), target="quality")

    worst = comparison.candidates[-1]
    assert (worst.name, worst.differs) == ("ransac", True)
    assert worst.p_value > 0.05


@pytest.mark.slow
def test_one_models_refusal_does_not_stop_the_rest():
    comparison = compared(houses(), target="sold", exclude="price", params={"transform": {"noise": "log"}})

    *others, logistic = comparison.candidates
    assert min(each.score for each in others) > 0.7
    assert "cannot take the log" in logistic.error


@pytest.mark.slow
def test_nothing_is_recommended_when_every_model_fails():
    X = np.random.default_rng(0).normal(size=(200, 3))

    assert compared(numbers(X[:, :2], X[:, 2] > 0), target="y").recommended is None


def test_a_setting_that_no_model_knows_is_refused():
    with pytest.raises(foldwise.InputError, match="unknown key 'alhpa'"):
        compared(houses(), target="price", params={"alhpa": 1})
