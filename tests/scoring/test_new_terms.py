"""A kind of term that is added from outside the package works everywhere, or is refused by name."""

from dataclasses import dataclass

import mlflow
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import foldwise
from foldwise.core.preprocessing.expressions import ColumnExpression, Function, Product
from foldwise.core.preprocessing.steps import STEPS
from foldwise.core.preprocessing.steps.step import Step
from foldwise.saved_model import save_model
from tests.scoring.engines import ENGINES, assert_same_scores, exported
from tests.scoring.tables import fitted
from tests.sweeps import quick_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Swell(Step):
    name = "swell"

    def learn(self, training):
        swell = Product((Function("sin", training.number("phase")), training.number("height")))
        return training.number_terms(self.name, {"sin(phase)*height": swell})

    def most_terms(self, features, basis):
        return 1


def waves(seed, n=400):
    random = np.random.default_rng(seed)
    phase = random.uniform(0, 200, n)  # Far too many turns for a curve or a tree to follow.
    height = random.uniform(1, 3, n)
    shore = random.choice(["north", "south", "west"], n)
    level = 5 * np.sin(phase) * height + 2 * (shore == "west") + random.normal(0, 0.5, n)
    height[random.random(n) < 0.03] = np.nan
    return pd.DataFrame({"phase": phase, "height": height, "shore": shore, "level": level})


def trained_with(step, train=fitted, **keys):
    """The step is gone again by the time that the result is used."""
    STEPS.append(step)
    try:
        return train(waves(0), target="level", folds=2, **keys)
    finally:
        STEPS.remove(step)


@pytest.mark.parametrize("model", quick_at({0}, ["ridge", "additive", "boosting"]))
def test_every_route_scores_and_explains_it(model, tmp_path):
    result = trained_with(Swell(), foldwise.evaluate, model=model)
    new = waves(1, 100).assign(shore=lambda rows: rows.shore.mask(rows.index % 9 == 0, "east"))

    scores = result.predict(new, explain=True)

    assert np.corrcoef(scores.prediction, new.level)[0, 1] > 0.97
    assert not [finding for finding in result.findings.values() if "crashed" in finding.message]
    for dialect, run in ENGINES.items():
        assert_same_scores(run(exported(result, tmp_path, dialect), new), scores[["prediction"]])
    save_model(result.evidence, tmp_path / "model")
    served = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    assert_same_scores(served.predict(new, params={"explain": True}), scores)
    np.testing.assert_allclose(scores.filter(regex="^base|^contribution").sum(axis=1), scores.prediction)
    assert scores.reason_1.mode()[0] == "phase*height"
    assert result.importance.index[0] == "phase"
    assert result.predict(new, adverse="high").adverse_1.mode()[0] in ("phase", "height")
    result.save_report(tmp_path / "report.html")
    assert "Could not draw" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    # No boosting model can be written as tables, whatever its terms.
    refusal = (
        "boosting model cannot be written as tables"
        if model == "boosting"
        else r"'sin\(phase\)\*height' of the step 'swell'"
    )
    with pytest.raises(foldwise.InputError, match=refusal):
        result.export(tmp_path / "model.csv")


def test_its_coefficient_and_error_are_statsmodels():
    result = trained_with(Swell(), model="ols", missing="drop")

    rows = waves(0).dropna()
    X = pd.get_dummies(rows.drop(columns="level"), drop_first=True, dtype=float)
    peer = sm.OLS(rows.level, sm.add_constant(X.assign(swell=np.sin(X.phase) * X.height))).fit()
    ours = result.coefficients.loc[["intercept", "sin(phase)*height", "shore[west]"]]
    np.testing.assert_allclose(ours.estimate, peer.params[["const", "swell", "shore_west"]], rtol=1e-9)
    np.testing.assert_allclose(ours.std_error, peer.bse[["const", "swell", "shore_west"]], rtol=1e-9)


@pytest.mark.parametrize("model", ["additive", "boosting"])
def test_a_column_that_it_reads_cannot_be_held_monotone(model):
    with pytest.raises(foldwise.InputError, match=r"monotone.*sin\(phase\)\*height"):
        trained_with(Swell(), model=model, params={"monotone": {"height": "up"}})


def test_an_expression_that_cannot_be_stored_is_refused_before_fitting():
    @dataclass(frozen=True)
    class Rounded(ColumnExpression):
        def evaluate(self, cells):
            return cells.numbers(self.column).round()

    class Rounding(Swell):
        def learn(self, training):
            return training.number_terms(self.name, {"whole phase": Rounded("phase")})

    with pytest.raises(foldwise.InputError, match=r"'whole phase'.*Rounded"):
        trained_with(Rounding())
