from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import RegularGridInterpolator
from scipy.optimize import minimize
from scipy.special import expit

import foldwise
from foldwise.core.models.solvers.additive import fitting
from foldwise.core.training.fitting import train
from tests.pipelines import reloaded_pipeline
from tests.sweeps import quick_at
from tests.tables import cross_validated, numbers, study_of

pytestmark = pytest.mark.filterwarnings("error")
FEATURES = ["wave", "slope", "noise", "shop", "zone"]
FAMILIES = {
    "gaussian": {"target": "amount"},
    "binomial": {"target": "bought"},
    "multinomial": {"target": "band"},
    "poisson": {"target": "count", "exposure": "years"},
    "gamma": {"target": "size"},
    "tweedie": {"target": "cost", "exposure": "years"},
}


def truth(frame):
    in_b = (frame.shop == "b").to_numpy(float)
    return np.sin(frame.wave.fillna(1.5)) + 0.5 * frame.slope + 0.4 * in_b - 0.9 * in_b * frame.slope


def table(n=2_000, seed=0):
    """A curve with blanks, a line, a level and one pair, under every kind of target."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "wave": np.where(random.random(n) < 0.1, np.nan, random.uniform(-3, 3, n)),
            "slope": random.uniform(-2, 2, n),
            "noise": random.lognormal(0, 1, n),
            "shop": random.choice(list("abc"), n),
            "zone": [f"z{k}" for k in random.geometric(0.15, n)],
            "years": random.uniform(0.5, 2, n),
        }
    )
    signal = truth(frame)
    return frame.assign(
        amount=signal + random.normal(0, 0.3, n),
        bought=np.where(random.random(n) < expit(2 * signal), "yes", "no"),
        band=pd.cut(signal + random.normal(0, 0.4, n), [-9, -0.5, 0.3, 1, 9], labels=list("wxyz")).astype(
            str
        ),
        count=random.poisson(np.exp(signal) * frame.years),
        size=random.gamma(4, np.exp(signal) / 4),
        cost=random.gamma(3 * random.poisson(np.exp(signal) * frame.years), 1 / 3),
    )


def fitted(frame, **keys):
    study = study_of(frame, model="additive", **keys)
    return train(study, study.plan.folds.everything, final=True)


def of_family(family, frame=None, **params):
    keys = FAMILIES[family] | {"features": FEATURES, "params": {"family": family, **params}}
    return fitted(table() if frame is None else frame, **keys).model


def scores(model, frame):
    output = model.output(frame.assign(years=1.0))
    return np.log(output[:, 1] / output[:, 0]) / 2 if model.features.classes else output


def pairs(model):
    return [set(each.names) for each in model.predictor.effects if len(each.axes) == 2]


@pytest.mark.parametrize("family", quick_at([0, 1], [name for name in FAMILIES if name != "multinomial"]))
def test_it_finds_the_curve_and_the_one_pair(family):
    model, new = of_family(family), table(seed=1)

    first, *others = (each for each in model.predictor.fitted_effects if len(each.axes) == 2)
    assert set(first.names) == {"slope", "shop"}
    assert sum(each.spread for each in others) < first.spread / 3
    assert np.sqrt(np.mean(np.square(scores(model, new) - truth(new)))) < 0.2


@pytest.mark.parametrize("shape", ["lines", "steps"])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_the_saved_pipeline_and_the_reasons_give_the_prediction(family, shape):
    model, new = of_family(family, shape=shape), table(200, seed=1)
    new.loc[0, ["slope", "shop", "zone"]] = [np.nan, "new", "new"]
    new.loc[1, ["wave", "slope"]] = [99.0, -99.0]
    new.loc[2, "wave"] = model.predictor.effects[1].axes[0].knots[2]

    pipeline = reloaded_pipeline(model)

    scored, output = model.score(new, explain=True), model.output(new)
    total = scored.filter(regex="^base|^contribution").sum(axis=1)
    with (
        pytest.warns(UserWarning, match="far outside the training range"),
        pytest.warns(UserWarning, match="far from its other values"),
    ):
        served = pipeline.predict_proba(new) if model.features.classes else pipeline.predict(new)
    assert pairs(model)
    if model.features.classes:
        np.testing.assert_allclose(served, output, atol=1e-12)
        ordered = output if family == "binomial" else np.sort(output)
        np.testing.assert_allclose(total, np.log(ordered[:, -1] / ordered[:, -2]), atol=1e-9)
    else:
        np.testing.assert_allclose(served, scored.prediction, rtol=1e-11, atol=1e-12)
        np.testing.assert_allclose(total, output, atol=1e-12)


def test_the_tables_in_the_result_add_up_to_the_prediction():
    frame = table().dropna()
    result = cross_validated(frame, target="amount", model="additive", features=FEATURES[:4], folds=2)
    document = result.to_dict()

    def along(axis, column):
        if axis["shape"] == "levels":
            return range(len(axis["points"])), frame[column].map(axis["points"].index)
        return axis["points"], frame[column].clip(axis["points"][0], axis["points"][-1])

    total = document["intercept"]
    for column, effect in document["effects"].items():
        total += np.interp(*along(effect, column)[::-1], effect["values"])
    for pair in document["pairs"]:
        knots, values = zip(*map(along, pair["axes"], pair["columns"]), strict=True)
        total += RegularGridInterpolator(knots, pair["values"])(np.transpose(values))

    np.testing.assert_allclose(total, result.model.predict(frame), atol=1e-10)
    assert document["intercept"] == pytest.approx(frame.amount.mean())
    assert list(document["importance"])[::3] == ["wave", "noise"]
    assert sum(document["importance"].values()) == pytest.approx(1)


@pytest.mark.slow
def test_level_effects_are_those_of_the_random_effects_model_with_the_greatest_likelihood():
    random = np.random.default_rng(0)
    levels = random.integers(0, 30, 600)
    y = random.normal(0, 0.4, 30)[levels] + random.normal(size=600)
    flags = np.eye(30)[levels]

    def covariance(logs):
        return np.exp(logs[0]) * flags @ flags.T + np.exp(logs[1]) * np.eye(600) + 1e3

    def deviance(logs):
        return np.linalg.slogdet(covariance(logs))[1] + y @ np.linalg.solve(covariance(logs), y)

    logs = minimize(deviance, [-2, 0], method="Nelder-Mead", tol=1e-2).x
    expected = y - np.exp(logs[1]) * np.linalg.solve(covariance(logs), y)

    frame = pd.DataFrame({"level": [f"l{k}" for k in levels], "y": y})
    np.testing.assert_allclose(fitted(frame, target="y").model.output(frame), expected, atol=0.04)


@pytest.mark.parametrize(
    ("family", "shape"), quick_at([0, 3], product(["gaussian", "binomial", "tweedie"], ["lines", "steps"]))
)
def test_monotone_holds_for_every_row_even_against_the_data(family, shape):
    model = of_family(family, shape=shape, monotone={"Slope": "up", "wave": "down"})
    rows = table(60, seed=1).assign(shop=["a", "b", "c", "new"] * 15)
    sweep = rows.loc[rows.index.repeat(200)].reset_index(drop=True)

    for column, sign in (("slope", 1), ("wave", -1)):
        along = scores(model, sweep.assign(**{column: np.tile(np.linspace(-4, 4, 200), 60)})).reshape(60, -1)
        assert (sign * np.diff(along)).min() > -1e-14

    # The pair still lets the slope be level in the one shop where the truth falls.
    rise = scores(model, rows.assign(slope=2.0)) - scores(model, rows.assign(slope=-2.0))
    assert rise[0] > 1 and rise[1] < 0.3


def test_a_monotone_curve_is_close_to_isotonic_regression():
    from sklearn.isotonic import IsotonicRegression

    random = np.random.default_rng(0)
    x = random.integers(0, 12, 6_000).astype(float)
    frame = numbers(x, x / 4 + np.sin(x) + random.normal(0, 0.2, len(x)))

    model = fitted(frame, target="y", params={"monotone": {"x0": "up"}}).model

    np.testing.assert_allclose(model.output(frame), IsotonicRegression().fit_transform(x, frame.y), atol=0.01)


@pytest.mark.parametrize("family", quick_at([0], FAMILIES))
def test_a_table_that_streams_is_fitted_on_all_its_rows(family, monkeypatch):
    frame, new = table(8_000), table(seed=1)
    whole = of_family(family, frame).output(new)
    monkeypatch.setattr(fitting, "MOST_ROWS_IN_MEMORY", 1_500)

    streamed, sampled = (of_family(family, rows).output(new) for rows in (frame, frame[:1_500]))

    assert np.std(streamed - whole) < 0.5 * np.std(sampled - whole)


@pytest.mark.parametrize("classes", quick_at([1], [2, 12]))
def test_separating_columns_and_rare_classes_give_finite_odds(classes):
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 6))
    y = np.array([f"c{k}" for k in pd.qcut(X[:, 0], classes, labels=False)])
    y[:2] = "rare" if classes > 2 else y[:2]

    trained = fitted(numbers(X, y), target="y")

    output = trained.model.output(numbers(X))
    assert trained.fit.problem is None and output.min() > 0
    assert np.mean(np.array(trained.model.features.classes)[output.argmax(axis=1)] == y) > 0.85


def test_an_exact_line_is_found_exactly_and_noise_is_not_fitted():
    random = np.random.default_rng(0)
    X = random.lognormal(size=(1_000, 20))
    exact, noise = numbers(X, 3 * X[:, 0] - X[:, 1]), numbers(X, random.normal(size=1_000))

    np.testing.assert_allclose(fitted(exact, target="y").model.output(exact), exact.y, atol=1e-4)
    assert np.std(fitted(noise, target="y").model.output(noise)) < 0.15


def test_the_heavy_tail_of_one_segment_does_not_raise_the_others():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"segment": random.choice(["small", "large"], 4_000, p=[0.97, 0.03])})
    is_small = (frame.segment == "small").to_numpy()
    frame["y"] = np.where(is_small, 100, 5_000) * random.lognormal(0, 1.2, 4_000)

    predicted = fitted(frame, target="y").model.output(frame)

    assert predicted[is_small].mean() == pytest.approx(frame.y[is_small].mean(), rel=0.07)
    assert predicted.sum() == pytest.approx(frame.y.sum())


def test_one_wild_target_bends_no_curve_and_stays_in_the_total():
    frame = table(500)
    wild = frame.assign(amount=frame.amount.mask(frame.index == 7, 60.0))

    before, after = (of_family("gaussian", each).output(frame) for each in (frame, wild))

    assert np.std(after - before) < 0.25
    assert after.sum() == pytest.approx(wild.amount.sum())


def test_the_scale_of_the_weights_changes_nothing():
    frame = table(600)
    keys = {"target": "bought", "features": FEATURES[:4], "weight": "years"}

    small, large = (fitted(frame.assign(years=frame.years * k), **keys).model for k in (1, 1000))

    np.testing.assert_allclose(small.output(frame), large.output(frame), atol=1e-9)


@pytest.mark.parametrize(
    ("target", "monotone", "message"),
    [
        ("amount", "slop", "Did you mean 'slope'"),
        ("amount", "shop", "not a numeric"),
        ("band", "slope", "4 classes"),
    ],
)
def test_monotone_is_refused_where_it_means_nothing(target, monotone, message):
    with pytest.raises(foldwise.InputError, match=message):
        fitted(table(200), target=target, features=FEATURES, params={"monotone": {monotone: "up"}})
