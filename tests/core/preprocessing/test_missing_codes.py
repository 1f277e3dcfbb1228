"""A code such as -999 is filled and flagged, and gives the fit of a design that is built so by hand."""

import warnings

import mlflow
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import foldwise
from foldwise.core.data.missing_codes import count_outer_values, find_missing_codes
from foldwise.core.interpretation.bands import bands
from foldwise.core.preprocessing import row_source
from foldwise.core.training import plan
from foldwise.core.training.fitting import train
from foldwise.saved_model import save_model
from tests.scoring.engines import ENGINES, assert_same_scores, exported
from tests.scoring.test_tables import added_up
from tests.tables import cross_validated, finding_of, study_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

AGES = list(range(18, 91))


def people(n=400, seed=0):
    """The two codes and the blanks of `age` each have an effect of their own."""
    random = np.random.default_rng(seed)
    age = random.choice(AGES, n).astype(float)
    state = random.choice(4, n, p=[0.85, 0.05, 0.05, 0.05])
    frame = pd.DataFrame({"x": random.normal(size=n), "town": random.choice(["Ash", "Elm"], n)})
    signal = np.choose(state, [age / 20, 1, 4, 2]) + frame.x / 2
    return frame.assign(
        age=np.choose(state, [age, -999, 999, np.nan]),
        w=random.uniform(0.5, 2, n),
        y=signal + random.normal(0, 0.3, n),
        visits=random.poisson(np.exp(signal / 3)),
    )


@pytest.mark.parametrize(
    ("amounts", "repeated", "n_rows", "are_codes"),
    [
        (AGES, [-999], 3, True),
        (AGES, [-99, 998, 999], 10, True),
        (AGES, [-1], 5, True),
        (range(100), [999], 5, True),
        (range(0, 200_000, 1_000), [-999], 5, True),
        (range(-30, 40), [-999.9], 5, True),
        (range(1, 6), [-9, 99], 10, True),
        ([0, 1], [-999], 5, True),
        (AGES, [-999], 2, False),
        (AGES, [99], 50, False),
        (AGES, [500], 50, False),
        (range(0, 900, 7), [999], 50, False),
        (range(50), [-1], 50, False),
        (range(-8, 30), [-9], 50, False),
        ([-9, 0, 9], [-9], 50, False),
        ([10, 20, 50, 100], [999], 50, False),
        (np.arange(499, 9_000, 200) / 100, [999], 50, False),
        ([0], [999], 50, False),
    ],
)
def test_only_a_repeated_customary_value_beyond_a_gap_is_a_code(amounts, repeated, n_rows, are_codes):
    values = np.r_[amounts, np.repeat(repeated, n_rows), np.nan]

    assert find_missing_codes(count_outer_values(values)) == (tuple(repeated) if are_codes else ())


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("model", "params"),
    [("ols", {}), ("ols", {"degree": 2}), ("poisson", {"transform": {"age": "log"}, "min_level_rows": 1})],
)
def test_each_code_gets_the_coefficient_of_its_own_flag(model, params, is_streamed, monkeypatch):
    if is_streamed:
        monkeypatch.setattr(plan, "CHEAP_QR", 0)
        monkeypatch.setattr(row_source, "MOST_BYTES_KEPT", 0)
    frame = people()
    target = "y" if model == "ols" else "visits"
    study = study_of(frame, target=target, features=["age", "town"], weight="w", model=model, params=params)

    trained = train(study, study.plan.folds.everything, final=True)

    age = frame.age.where(frame.age.isin(AGES))
    age = np.log(age) if "transform" in params else age
    age = age.fillna(np.average(age.dropna(), weights=frame.w[age.notna()]))
    flags = {"age[blank]": frame.age.isna(), "age[-999]": frame.age == -999, "age[999]": frame.age == 999}
    powers = np.vander(age, params.get("degree", 1) + 1, increasing=True)
    X = np.column_stack([powers, *flags.values(), frame.town == "Elm"])
    family = sm.families.Gaussian() if model == "ols" else sm.families.Poisson()
    theirs = sm.GLM(frame[target], X, family, var_weights=frame.w).fit(tol=1e-14)
    assert [term.name for term in trained.model.terms][-4:-1] == list(flags)
    np.testing.assert_allclose(trained.fit.inference.estimates[:, 0], theirs.params, rtol=1e-6)
    np.testing.assert_allclose(trained.fit.inference.std_errors[:, 0], theirs.bse, rtol=1e-6)


@pytest.mark.parametrize(
    ("keys", "terms"),
    [
        ({}, ["age", "age[-999]"]),
        ({"kinds": {"age": "numeric"}}, ["age"]),
        ({"model": "regression_tree"}, ["age"]),
        ({"query": "SELECT * FROM source WHERE age <> -999"}, ["age"]),
        ({"params": {"min_level_rows": 50}}, ["age"]),
    ],
)
def test_a_code_gets_a_flag_only_where_it_needs_one(keys, terms):
    study = study_of(people().query("age < 999"), target="y", features=["age"], weight="w", **keys)

    assert [term.name for term in study.fold_encoding(1).terms] == terms


def test_a_slice_of_young_people_holds_no_code():
    age = people().age
    parts = bands("age", age)

    assert parts.labels[-3:] == ("-999", "999", "blank")
    assert age.groupby(parts.codes).min().tolist()[::5] == [18, -999]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["kmeans", "pca"])
def test_a_model_without_a_target_scales_the_amounts_alone(model):
    frame = people().dropna()
    result = foldwise.evaluate(frame, model=model, features=["age", "x"], folds=2)

    assert result.evidence.model.encoding.mean[0] == pytest.approx(frame.age[frame.age.isin(AGES)].mean())


@pytest.mark.slow
def test_a_code_that_marks_an_outcome_is_a_leak():
    frame = people().eval("lost = x > 1")
    frame["age"] = frame.age.clip(18, 90).mask(frame.lost & (frame.town == "Ash"), -999)

    finding = finding_of(cross_validated(frame, target="lost", features=["age", "w"], folds=2), "leakage")

    assert "age is -999 only when" in finding.message


@pytest.mark.slow
@pytest.mark.parametrize("params", [{}, {"degree": 2, "transform": {"age": "log"}}])
def test_every_route_scores_a_code_alike(params, tmp_path):
    result = foldwise.evaluate(people(), target="y", features=["age", "x", "town"], params=params, folds=2)
    new = people(100, seed=1)

    with warnings.catch_warnings(record=True, action="always") as caught:
        scores = result.predict(new)

    messages = [str(each.message) for each in (*caught, *result.evidence.data.notes)]
    assert not any("blanks=" in message for message in messages)
    assert np.std(scores.prediction - new.y) < 0.35
    assert any("takes -999 and 999 to stand for" in note.message for note in result.evidence.data.notes)
    np.testing.assert_allclose(result.model.predict(new), scores.prediction)
    for dialect, run in ENGINES.items():
        assert_same_scores(run(exported(result, tmp_path, dialect), new), scores[["prediction"]])
    save_model(result.evidence, tmp_path / "model")
    served = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    reasons = result.predict(new, adverse="low").select_dtypes(float)
    assert_same_scores(served.predict(new, params={"adverse": "low"})[reasons.columns], reasons)
    if not params:
        result.export(tmp_path / "model.csv")
        sheet = pd.read_csv(tmp_path / "model.csv")
        np.testing.assert_allclose(added_up(sheet, sheet.coefficient, new), scores.prediction)
        age = result.to_dict()["effects"]["age"]
        assert (age["points"][0], age["points"][-2:]) == (18, [90, None])
        assert np.dot(age["values"], age["shares"]) == pytest.approx(0, abs=1e-9)
