"""A level that training never saw, or a blank where it saw none, is scored whatever the levels are called."""

import mlflow
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.tree import DecisionTreeRegressor

from foldwise.core.interpretation.adverse import AdverseReasons, Averages
from foldwise.core.preprocessing import design
from foldwise.saved_model import save_model
from tests.scoring.engines import assert_same_scores, exported, in_duckdb
from tests.scoring.tables import fitted
from tests.sweeps import quick_at
from tests.tables import cross_validated

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NEW = pd.DataFrame({"district": [None, "Sutton", "Belgravia", "Ealing", "Kew"], "m2": 90.0})


def homes(n=300):
    random = np.random.default_rng(0)
    district = random.choice(["Belgravia", "Croydon", "Ealing"], n, p=[0.1, 0.5, 0.4]).astype(object)
    district[:2] = "Kew"
    m2 = random.uniform(40, 140, n).round()
    price = 1000 * (200 + 3 * m2 + 600 * (district == "Belgravia") + random.normal(0, 40, n))
    weight = random.integers(1, 4, n) + 3 * (district == "Ealing")
    return pd.DataFrame({"district": district, "m2": m2, "price": price.round(), "weight": weight})


def trained(frame, model, **keys):
    keys = {"target": "price", "features": ["district", "m2"], "folds": 2} | keys
    return fitted(frame, model=model, **keys)


@pytest.mark.parametrize(
    ("model", "params", "link"),
    quick_at({0}, [("gamma", {}, np.log), ("ridge", {"degree": 2}, np.array), ("huber", {}, np.array)]),
)
def test_it_gets_the_weighted_mean_of_the_levels_effects(model, params, link):
    frame = homes()
    result = trained(frame, model, weight="weight", params=params | {"min_level_rows": 20})
    model = result.evidence.model

    scores = link(model.score(NEW).prediction.to_numpy())

    of_training_rows = link(model.score(frame.assign(m2=90.0)).prediction)
    np.testing.assert_allclose(scores[:2], np.average(of_training_rows, weights=frame.weight), rtol=1e-12)
    assert scores[4] == pytest.approx(scores[3])  # Kew is too rare for a term, and Ealing weighs most.
    some_rows = result.evidence.sampled_rows[:100]
    for outcome in ("high", "low"):
        reasons = AdverseReasons(model, Averages.of(model, some_rows), outcome).columns(NEW[:2])
        assert "district" not in reasons.to_numpy().ravel().tolist()


@pytest.mark.slow
def test_every_class_gets_the_mean_of_its_log_odds():
    frame = homes().assign(price=lambda rows: pd.qcut(rows.price, 3, labels=list("abc")).astype(str))
    model = trained(frame, "logistic").evidence.model

    def log_odds(rows):
        return np.diff(np.log(model.output(rows)), axis=1)

    np.testing.assert_allclose(log_odds(NEW)[0], log_odds(frame.assign(m2=90.0)).mean(axis=0))


@pytest.mark.slow
def test_its_effect_and_classical_interval_are_those_of_the_mean_flags():
    frame = homes()
    X = sm.add_constant(pd.get_dummies(frame[["m2", "district"]], drop_first=True, dtype=float))
    peer = sm.OLS(frame.price, X).fit().get_prediction(X.assign(m2=90).mean().to_frame().T)

    result = trained(frame, "ols")

    scores = result.predict(NEW, interval=0.9)
    effect = result.interpretation.effects["district"]

    np.testing.assert_allclose([effect.values[0, -1], effect.std_errors[0, -1]], 0, atol=1e-6)
    np.testing.assert_allclose(
        scores.loc[0, ["prediction_low", "prediction_high"]], peer.conf_int(True, 0.1)[0]
    )


@pytest.mark.slow
def test_every_route_agrees(tmp_path):
    result = trained(homes(), "ridge", params={"min_level_rows": 20})

    with pytest.warns(UserWarning, match="in 2 of the rows.* scored at the average of the levels' effects"):
        scores = result.predict(NEW, explain=True, interval=0.9)

    np.testing.assert_allclose(scores.filter(regex="^base|^contribution").sum(axis=1), scores.prediction)
    assert_same_scores(in_duckdb(exported(result, tmp_path), NEW), scores[["prediction"]])
    last = result.model[-1]
    np.testing.assert_allclose(
        result.model[:2].transform(NEW) @ last.coef_ + last.intercept_, scores.prediction
    )
    save_model(result.evidence, tmp_path / "model")
    served = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    assert_same_scores(served.predict(NEW, params={"explain": True, "interval": 0.9}), scores)
    result.export(tmp_path / "model.csv")
    entries = pd.read_csv(tmp_path / "model.csv").query("column == 'district'")
    by_level = entries.set_index(entries.level.fillna(entries.kind)).coefficient
    expected = scores.prediction - scores.prediction[2]
    np.testing.assert_allclose(by_level[["other", "other", "Belgravia", "Ealing", "Kew"]], expected)
    effect = result.interpretation.effects["district"]
    assert homes().district.mode().item() == "Ealing"
    assert effect.values[0, -1] == effect.values[0, 2]
    assert by_level["Kew"] == by_level["Ealing"]
    result.export(tmp_path / "model.xlsx")
    sheets = pd.read_excel(tmp_path / "model.xlsx", sheet_name=None, engine="openpyxl")
    assert "These count as the commonest, Ealing: Kew." in pd.concat(sheets).to_numpy().ravel().tolist()
    assert "scored as the commonest level, Ealing." in str(result.to_dict()["data"]["notes"])


@pytest.mark.parametrize("model", quick_at({0}, ["regression_tree", "ols", "boosting", "additive"]))
def test_its_score_does_not_follow_the_alphabet(model):
    frame = homes().query("district in ('Belgravia', 'Croydon')")

    first, last = (
        trained(frame.replace("Belgravia", name), model).evidence.model.score(NEW[:2]).prediction
        for name in ("Belgravia", "Westminster")
    )

    np.testing.assert_allclose(first, last, rtol=1e-4)
    assert first.max() < 650_000  # Croydon is at 470,000, and Belgravia at 1,070,000.


def test_of_two_commonest_levels_the_rare_ones_join_the_first_in_the_table():
    frame = homes(202).assign(district=["Kew", "Kew", *["Ealing", "Belgravia"] * 100])
    X = sm.add_constant(np.column_stack([frame.m2, frame.district == "Belgravia"]))
    peer = sm.GLM(frame.price, X, sm.families.Gamma(sm.families.links.Log())).fit()

    for name in ("Belgravia", "Westminster"):
        renamed = frame.replace("Belgravia", name)
        model = trained(renamed, "gamma").evidence.model

        np.testing.assert_allclose(model.score(renamed).prediction, peer.fittedvalues, rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "params"),
    quick_at({0}, [("ols", {}), ("ols", {"degree": [1, 2]}), ("gamma", {"min_level_rows": 20})]),
)
def test_cross_validation_does_not_follow_the_alphabet(model, params):
    frame = homes().query("district != 'Ealing'").reset_index(drop=True)
    frame.loc[:1, "district"] = ["Kew", "Sutton"]
    keys = {"target": "price", "features": ["district", "m2"], "weight": "weight", "folds": 3}

    first, last = (
        cross_validated(frame.replace("Belgravia", name), model=model, params=params, **keys).out_of_fold
        for name in ("Belgravia", "Westminster")
    )

    np.testing.assert_allclose(first.prediction, last.prediction, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ridge", "gamma"])
def test_flags_held_as_codes_give_a_held_out_new_level_the_same_score(model, monkeypatch):
    frame = homes(2000).assign(street=[f"street {i % 40}" for i in range(2000)])
    frame.loc[5, ["district", "street"]] = ["Sutton", "mews"]
    keys = {"target": "price", "features": ["district", "street", "m2"], "weight": "weight", "folds": 3}
    keys |= {"model": model, "params": {"alpha": [0.001, 0.01], "min_level_rows": 1}}

    dense = cross_validated(frame, **keys)
    monkeypatch.setattr(design, "CELLS_PER_BATCH", 1000)
    coded = cross_validated(frame, **keys)

    np.testing.assert_allclose(coded.out_of_fold.prediction, dense.out_of_fold.prediction, rtol=1e-6)
    curves = ([point["validation"] for point in each.to_dict()["tuning"]["curve"]] for each in (coded, dense))
    np.testing.assert_allclose(*curves, rtol=1e-6)


def test_a_tree_that_names_the_smaller_level_keeps_its_fit():
    frame = homes().query("district in ('Belgravia', 'Croydon')")
    X = np.column_stack([frame.m2, frame.district == "Belgravia"])
    peer = DecisionTreeRegressor(max_depth=3).fit(X, frame.price)

    for name in ("Belgravia", "Westminster"):
        renamed = frame.replace("Belgravia", name)
        model = trained(renamed, "regression_tree").evidence.model

        np.testing.assert_allclose(model.score(renamed).prediction, peer.predict(X))
        importances = dict(zip((term.name for term in model.terms), model.predictor.importances, strict=True))
        np.testing.assert_allclose(
            [importances["m2"], importances[f"district[{name}]"]], peer.feature_importances_
        )
