"""Importance, effects and adverse reasons."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.inspection import partial_dependence, permutation_importance

import foldwise
from foldwise.core.interpretation import swapping
from foldwise.core.models.catalogue import MODELS
from tests.core.interpretation.results import unchecked
from tests.sweeps import quick_at
from tests.tables import houses, keys_for, policies

HOUSES = houses(1_500, blanks=False)
FEATURES = ["area", "age", "noise", "town"]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_every_model_ranks_its_columns_and_one_with_a_target_has_their_effects(model):
    document = unchecked(houses(), **keys_for(model)).to_dict()
    importance = document["importance"]

    assert sorted(importance) == sorted(FEATURES)
    assert sum(importance.values()) == pytest.approx(1)
    assert list(importance.values()) == sorted(importance.values(), reverse=True)
    if MODELS[model].task.has_target:
        assert list(importance)[:2] == ["area", "age"]
        area, town = document["effects"]["area"], document["effects"]["town"]
        assert area["values"][-4] > area["values"][3]
        assert len(area["points"]) == len(area["values"]) == len(area["std_errors"]) == len(area["shares"])
        assert town["points"][:3] == ["Ash", "Birch", "Cedar"]


@pytest.mark.parametrize(
    ("model", "scoring"),
    [("ridge", "neg_mean_squared_error"), ("logistic", "neg_log_loss"), ("tree", "neg_brier_score")],
)
def test_importance_is_scikit_learns_permutation_importance_on_fresh_rows(model, scoring):
    keys, fresh = keys_for(model), houses(3_000, seed=1, blanks=False)
    if model == "tree":  # The final tree is measured, on its own training rows.
        fresh = HOUSES
    result = unchecked(HOUSES, **keys)

    def score(pipeline, X, y):
        if model == "ridge":
            return -np.square(pipeline.predict(X) - y).mean()
        right = np.where(y == "yes", *pipeline.predict_proba(X).T[::-1])
        return np.log(right).mean() if scoring == "neg_log_loss" else -np.square(1 - right).mean()

    theirs = permutation_importance(
        result.model, fresh[FEATURES], fresh[keys["target"]], scoring=score, n_repeats=2, random_state=0
    ).importances_mean
    ours = result.importance.loss_increase[FEATURES]
    np.testing.assert_allclose(ours, theirs, atol=0.1 * theirs.max())


@pytest.mark.parametrize("keys", [{"model": "ols"}, {"model": "logistic"}, {"model": "additive"}])
@pytest.mark.parametrize("classes", [pytest.param(2, marks=pytest.mark.slow), 3])
def test_the_closed_forms_give_what_whole_predictions_give(keys, classes):
    frame = houses(400)
    frame["price"] += frame.area * frame.age.fillna(0) / 20
    if keys["model"] != "ols":
        frame["price"] = pd.qcut(frame.price, classes, labels=list("abc")[:classes]).astype(str)
    evidence = unchecked(frame, target="price", features=FEATURES, folds=2, **keys).evidence
    model, rows = evidence.model, evidence.sampled_rows
    donors = rows[np.arange(len(rows))[::-1]]

    for j, output in enumerate(swapping.swapped(model, rows, donors)):
        column = np.column_stack([donors.numbers, donors.codes])[:, j]
        whole = swapping.outputs(model, swapping.with_column(rows, j, column))
        np.testing.assert_allclose(output, whole, rtol=1e-9, atol=1e-12)


def test_a_rare_level_with_a_large_coefficient_does_not_outrank_a_column_that_moves_every_row():
    frame = HOUSES.assign(pool=np.where(HOUSES.index < 5, "yes", "no"))
    frame["price"] += 150 * (frame.pool == "yes")
    document = unchecked(frame, target="price", exclude="sold").to_dict()

    assert (
        document["coefficients"]["pool[yes]"]["standardized"]
        > document["coefficients"]["area"]["standardized"]
    )
    assert list(document["importance"])[:2] == ["area", "age"]


def test_effects_are_the_coefficients_about_the_mean_row_with_errors_like_those_of_statsmodels():
    keys = keys_for("ols", folds=10, params={"transform": {"area": "log"}})
    effects = unchecked(HOUSES, **keys).to_dict()["effects"]
    fit = smf.ols("price ~ np.log(area) + age + noise + town", HOUSES).fit(cov_type="HC3")

    apart = np.array(effects["age"]["points"]) - HOUSES.age.mean()
    np.testing.assert_allclose(effects["age"]["values"], fit.params["age"] * apart, atol=1e-6)
    np.testing.assert_allclose(effects["age"]["std_errors"], fit.bse["age"] * np.abs(apart), rtol=0.5)
    logs = np.log(effects["area"]["points"])
    np.testing.assert_allclose(np.diff(effects["area"]["values"]), fit.params["np.log(area)"] * np.diff(logs))
    ash, birch, *_ = effects["town"]["values"]
    assert birch - ash == pytest.approx(fit.params["town[T.Birch]"])
    np.testing.assert_allclose(effects["town"]["shares"][:3], HOUSES.town.value_counts(normalize=True))


def test_a_curved_effect_is_scikit_learns_partial_dependence():
    frame = HOUSES.assign(price=HOUSES.price + (HOUSES.age - 40) ** 2 / 5)
    result = unchecked(frame, **keys_for("ridge", params={"degree": 2}))
    age = result.to_dict()["effects"]["age"]

    grid = {"age": np.array(age["points"])}
    theirs = partial_dependence(result.model, frame[FEATURES], ["age"], custom_values=grid)["average"][0]
    np.testing.assert_allclose(np.diff(age["values"]), np.diff(theirs), atol=0.2)


def test_a_count_models_effects_come_with_relativities():
    keys = {"target": "claims", "model": "poisson", "exposure": "years", "features": ["age", "region"]}
    document = unchecked(policies(), **keys).to_dict()

    east, _, south, *_ = document["effects"]["region"]["relativities"]
    assert south / east == pytest.approx(document["coefficients"]["region[south]"]["relativity"])


@pytest.mark.parametrize("model", ["logistic", "additive", "tree"])
def test_an_adverse_reason_always_counts_against_the_row_and_shows_its_value(model):
    result, rows = (
        unchecked(houses(1_500), **keys_for(model, target="sold", folds=2)),
        houses(200, seed=3),
    )
    scores = result.predict(rows, adverse="no", reasons=2)

    assert [name for name in scores if name.startswith("adverse")] == [
        f"adverse_{k}{part}" for k in (1, 2) for part in ("", "_value", "_contribution")
    ]
    assert scores.adverse_1[scores.prediction == "no"].notna().all()
    assert (scores.adverse_1_contribution.dropna() > 0).all()
    assert not (scores.adverse_2_contribution > scores.adverse_1_contribution).any()
    by_area = scores.adverse_1 == "area"
    assert scores.adverse_1_value[by_area].astype(float).tolist() == rows.area[by_area].tolist()
    assert rows.area[by_area].max() < 1.1 * HOUSES.area.mean()


def exact_contributions(result, training, rows, score):
    """How far each row's score is above its mean when a column takes every training row's value in turn."""
    output = result.evidence.model.output
    repeated = rows.loc[rows.index.repeat(len(training))]
    contributions = {}
    for name in FEATURES:
        scores = score(output(repeated.assign(**{name: np.tile(training[name], len(rows))})))
        means = np.average(scores.reshape(len(rows), -1), axis=1, weights=training.w)
        contributions[name] = score(output(rows)) - means
    return pd.DataFrame(contributions)


def log_odds_of_first(probabilities):
    return np.log(probabilities) @ [1, -0.5, -0.5]


@pytest.mark.parametrize(
    ("model", "params", "target", "adverse", "score"),
    quick_at(
        {0, 1, 2},
        [
            ("ols", {}, "price", "low", np.negative),
            ("ridge", {"degree": 3}, "price", "low", np.negative),
            ("regression_tree", {"max_depth": 6}, "price", "high", np.positive),
            ("tree", {"max_depth": 5}, "sold", "no", lambda probabilities: probabilities[:, 0]),
            ("boosting", {"max_iter": 10}, "price", "low", np.negative),
            ("boosting", {"max_iter": 5}, "band", "a", log_odds_of_first),
            ("logistic", {"degree": 2}, "band", "a", log_odds_of_first),
        ],
    ),
)
@pytest.mark.filterwarnings("ignore:.*its training range")
def test_adverse_contributions_are_measured_from_the_mean_over_all_training_rows(
    model, params, target, adverse, score
):
    frame = houses(300).eval("w = 1 + 8 * (area > area.median())")
    frame["band"] = pd.qcut(frame.price, 3, labels=list("abc")).astype(str)
    result = unchecked(
        frame, model=model, params=params, target=target, features=FEATURES, weight="w", folds=2
    )
    rows = houses(20, seed=3)

    reasons = result.predict(rows, adverse=adverse)

    exact = exact_contributions(result, frame, rows, score)
    expected = -np.sort(-exact.where(exact > 1e-9), axis=1)
    np.testing.assert_allclose(reasons.filter(like="_contribution"), expected, rtol=1e-7)
    assert reasons.adverse_1.dropna().tolist() == exact.idxmax(axis=1)[exact.max(axis=1) > 1e-9].tolist()


@pytest.mark.slow
def test_an_estimator_gives_no_reason_that_is_in_the_rows_favour():
    frame = houses(400).assign(w=1.0)
    keys = {"model": "sklearn.tree.DecisionTreeRegressor", "params": {"max_depth": 8}, "folds": 2}
    result = unchecked(frame, target="price", features=FEATURES, **keys)
    rows = houses(200, seed=3)

    reasons = result.predict(rows, adverse="high")

    exact = exact_contributions(result, frame, rows, np.positive)
    listed = reasons.filter(regex=r"adverse_\d$").stack().dropna()
    assert len(listed) > 0.7 * (exact > 1e-9).sum(axis=None)
    assert all(exact.at[row, name] > 0 for (row, _), name in listed.items())


def test_a_baseline_level_can_be_a_reason_and_contributions_are_from_the_mean_row():
    result = unchecked(HOUSES, **keys_for("ols"))
    row = pd.DataFrame({"area": [150.0], "age": [60.0], "noise": [HOUSES.noise.mean()], "town": ["Ash"]})
    scores, slopes = result.predict(row, adverse="low").iloc[0], result.coefficients.estimate

    assert (scores.adverse_1, scores.adverse_1_value) == ("age", "60")
    assert scores.adverse_1_contribution == pytest.approx(-slopes["age"] * (60 - HOUSES.age.mean()))
    assert (scores.adverse_2, scores.adverse_2_value) == ("town", "Ash")
    assert pd.isna(scores.adverse_4)
    assert result.predict(row, adverse="high").adverse_1[0] == "area"


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"adverse": "maybe"}, "a class of the target"),
        ({"reasons": 2}, "Also name the bad outcome"),
        ({"adverse": "no", "reasons": 0}, "between 1"),
    ],
)
def test_adverse_reasons_that_cannot_be_given_are_refused(asked, words):
    with pytest.raises(foldwise.InputError, match=words):
        unchecked(houses(), **keys_for("logistic", folds=2)).predict(houses(5), **asked)
