"""A code such as -999 is filled and flagged, and gives the fit of a design that is built so by hand."""

import warnings
from dataclasses import replace

import mlflow
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import foldwise
from foldwise.core.checks.drift import drift
from foldwise.core.data.amount_limits import amount_limits, usual_range
from foldwise.core.data.features import Features
from foldwise.core.data.missing_codes import count_outer_values, find_missing_codes, find_target_codes
from foldwise.core.data.number_samples import NumberSample
from foldwise.core.finding import Status
from foldwise.core.interpretation.bands import bands
from foldwise.core.monitoring.distributions.scored_batch import ScoredBatch
from foldwise.core.monitoring.units.rows_to_score import columns_in_another_unit
from foldwise.core.preprocessing import row_source
from foldwise.core.training import plan
from foldwise.core.training.fitting import train
from foldwise.reading.sources import open_table
from foldwise.saved_model import save_model
from tests.core.checks.retraining import retrained
from tests.scoring.engines import ENGINES, assert_same_scores, exported
from tests.scoring.test_tables import added_up
from tests.sweeps import quick_at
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
        (AGES, [-200], 3, True),
        (AGES, [-200, -1], 10, True),
        (range(60, 180), [-200], 10, True),
        ([0, 1], [-200], 5, True),
        (AGES, [-200], 2, False),
        (range(-30, 40), [-500], 50, False),
        (range(5, 500), [-200], 50, False),
        (range(80, 121), [-100], 50, False),
        (AGES, [-249.5], 50, False),
        (np.arange(499, 5_000, 100) / 100, [-100], 50, False),
        ([0, 1, 2], [-3], 50, False),
        (AGES, [-999], 2, False),
        (range(18, 81), [99], 50, True),
        (range(600), [999], 50, True),
        (range(18, 81), [99], 9, False),
        ([*range(18, 90), 91, 94], [99], 50, False),
        (AGES, [500], 50, False),
        (range(0, 990, 7), [999], 50, False),
        (range(50), [-1], 50, False),
        (range(-8, 30), [-9], 50, False),
        ([-9, 0, 9], [-9], 50, False),
        ([10, 20, 50, 100], [999], 50, False),
        (np.arange(499, 9_000, 200) / 100, [999], 50, False),
        ([0], [999], 50, False),
    ],
)
def test_only_a_repeated_customary_or_negative_value_beyond_a_gap_is_a_code(
    amounts, repeated, n_rows, are_codes
):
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


def drawn(values, n=300):
    return np.random.default_rng(0).choice(np.asarray(values, dtype=float), n)


@pytest.mark.parametrize(
    ("name", "amounts", "codes", "real"),
    [
        ("age", drawn(AGES), [-999, -99, 999, 9999], [-1, 99, -1000, 1000]),
        ("rating", drawn(range(1, 6)), [-99, 98, 99], [9, -1]),
        ("orders", np.r_[drawn([1, 2, 3]), 7][::-1], [-99, 999], [99]),
        ("income", drawn(range(0, 200_000, 1_000)), [-999, 99_999_999], [-99, 999_999]),
        ("born", drawn(range(1950, 2005)), [-1, -9, 9999], [99]),
        ("celsius", drawn(np.arange(20, 22, 0.125)), [-99.9, 999.9], [-1, -9]),
        ("pressure", drawn(range(980, 990)), [-999, 9999], [999]),
        ("unit_price", drawn(range(10, 60)), [-999, 999_999], [-99, 99, 999, 9999]),
        ("paid", drawn([19, 29, 49]), [-999], [99, 999, 9999]),
        ("spend", np.random.default_rng(0).lognormal(2, 1.5, 300), [-999], [999, 9999, 99_999]),
        ("served", np.arange(300) // 10, [-999], [99, 999, 9999]),
        ("visit", np.arange(300) % 10, [-999], [99, 999]),
        ("week", drawn(range(1, 11)), [-999], [99, 999]),
        ("left", np.arange(60, 0, -1), [9999], [-1, -99, -999]),
    ],
)
def test_a_new_code_must_lie_where_no_amount_plausibly_does(name, amounts, codes, real):
    features = Features((name,), {}, amount_limits={name: amount_limits(name, amounts)})

    values = features.numbers_of(pd.DataFrame({name: [*codes, *real]}), name)

    np.testing.assert_array_equal(values, [np.nan] * len(codes) + real)


@pytest.mark.parametrize(
    ("name", "amounts", "scored", "is_refused"),
    [
        ("school", drawn(range(21)), [5, 21, 99, 99, 99], True),
        ("school", drawn(range(21)), [99, 99], False),
        ("school", drawn(range(21)), [60, 75, 99, 99, 99], False),
        ("kg", drawn(range(40, 160)), [999] * 3, True),
        ("age", drawn(AGES), [40, -1, -1, -1], True),
        ("age", drawn(AGES), [40, -200, -200, -200], True),
        ("age", drawn(AGES), [40, 99, 99, 99], False),
        ("celsius", drawn(range(31)), [4, -1, -1, -1], False),
        ("celsius", drawn(range(10, 31)), [4, 2, 0, -1, -1, -1], False),
        ("celsius", drawn(range(10, 31)), [-7] * 9, False),
        ("temp", drawn(range(3, 33)), [2, 3, -1, -1, -1], False),
        ("temp", drawn(range(3, 33)), [2, 3, -99, -99, -99], True),
        ("week", drawn(range(1, 21)), [99] * 9, False),
        ("paid", drawn([19, 29, 49]), [19, *[999] * 9], False),
        ("dose", drawn([1, 2, 5, 10]), [99] * 9, False),
    ],
)
def test_a_code_that_repeats_is_told_from_amounts_that_have_moved(name, amounts, scored, is_refused):
    usual = usual_range(name, amounts)

    found = usual.repeated_codes(usual.outside(np.array(scored, dtype=float)), max(scored))

    assert bool(len(found)) == is_refused


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [{"weight": "w"}, {"model": "additive"}, {"query": "SELECT age, x, y FROM source WHERE y > -5"}]
)
def test_every_way_of_scoring_refuses_a_repeated_code_that_it_would_take_for_an_amount(keys, tmp_path):
    result = cross_validated(ages_with_one_code(), target="y", features=["age", "x"], folds=2, **keys)

    def scored(*ages):
        return pd.DataFrame({"age": ages, "x": 0.5})

    statements = {dialect: exported(result, tmp_path, dialect) for dialect in ENGINES}
    for rows in (scored(40, None, -1, -1, -1, -999, 9999), scored(-200, -200, -200)):
        for score in (result.predict, result.model.predict):
            with pytest.raises(ValueError, match=r"'age' holds -\d+ in 3 rows"):
                score(rows)
        for dialect, run in ENGINES.items():
            with pytest.raises(Exception, match="age repeats what looks like a code"):
                run(statements[dialect], rows)
    with warnings.catch_warnings(action="ignore"):
        for rows in (scored(40, -1, -1), scored(-1, -1, -1), scored(40, 2, -1, -1, -1), scored(*[-999] * 3)):
            for dialect, run in ENGINES.items():
                assert_same_scores(run(statements[dialect], rows), result.predict(rows)[["prediction"]])
        blanked = result.predict(scored(40, -1, -1, -1), read={"blanks": "age=-1"})
        assert blanked.equals(result.predict(scored(40, None, None, None)))


def test_a_lone_999_is_a_code_among_minutes_and_the_top_of_a_price_list():
    sizes = count_outer_values(np.r_[50:770:10, [999.0] * 40])

    assert find_target_codes(sizes, "minutes") == (999,)
    assert find_target_codes(sizes, "list_price") == ()


NEW = pd.DataFrame({"age": [np.nan, -99, 9999, -999, 40], "x": [0.5] * 5})


def ages_with_one_code():
    return people().query("age != 999")


@pytest.mark.parametrize(
    "keys",
    quick_at(
        {0},
        [
            {"model": "ols"},
            {"params": {"degree": 2, "transform": {"age": "log"}}, "weight": "w"},
            {"model": "additive"},
            {"model": "regression_tree"},
            {"model": "boosting"},
            {"model": "auto"},
            {"query": "SELECT age, x, y FROM source WHERE y > -5"},
        ],
    ),
)
def test_a_new_code_is_scored_as_a_blank_and_a_known_one_as_itself(keys, tmp_path):
    result = cross_validated(ages_with_one_code(), target="y", features=["age", "x"], folds=2, **keys)

    with warnings.catch_warnings(record=True, action="always") as caught:
        scores = result.predict(NEW)

    blank, low, high, known, _ = scores.prediction
    assert low == high == pytest.approx(blank)
    model = result.evidence.model
    unlimited = replace(model.encoding, features=replace(model.features, amount_limits={}))
    assert known == pytest.approx(replace(model, encoding=unlimited).score(NEW[3:]).prediction[3])
    messages = [str(each.message) for each in caught] + [note.message for note in result.evidence.data.notes]
    assert any("holds -99 and 9999 in 2 rows" in message for message in messages)
    assert not any("blanks=" in message or "far outside" in message for message in messages)
    for dialect, run in ENGINES.items():
        assert_same_scores(run(exported(result, tmp_path, dialect), NEW), scores[["prediction"]])


@pytest.mark.slow
def test_a_saved_model_blanks_a_new_code_in_a_single_row(tmp_path):
    frame = people().query("0 < age < 999")
    result = cross_validated(frame, target="y", features=["age", "x"], model="ols", folds=2)
    save_model(result.evidence, tmp_path / "model")
    served = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    row = NEW[3:4]
    expected = sm.OLS(frame.y, sm.add_constant(frame[["age", "x"]])).fit().params @ [1, frame.age.mean(), 0.5]

    with pytest.warns(match="holds -999 in 1 row, far from its training values"):
        assert result.model.predict(row) == pytest.approx([expected])
    assert served.predict(row) == pytest.approx([expected])
    result.export(tmp_path / "model.xlsx")
    about = pd.read_excel(tmp_path / "model.xlsx", "About", engine="openpyxl", index_col=0).iloc[:, 0]
    assert about["Limits of age"] == "-45 to 666"


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"kinds": {"age": "numeric"}}, {"time": "age"}])
def test_a_declared_number_and_the_time_have_no_limits(keys):
    frame = people().query("0 < age < 999")

    result = cross_validated(frame, target="y", features=["age", "x"], folds=2, **keys)

    assert list(result.evidence.model.features.amount_limits) == ["x"]


@pytest.mark.slow
def test_a_code_in_rows_that_training_dropped_or_did_not_sample(monkeypatch):
    frame = people().query("0 < age < 999").reset_index()
    frame.loc[3, ["age", "y"]] = -999, np.nan
    evidence = cross_validated(frame, target="y", features=["age"], folds=2).evidence
    assert evidence.model.features.amount_limits["age"][0] > -999

    monkeypatch.setattr(plan, "SAMPLE_ROWS", 50)
    frame.loc[3, ["age", "y"]] = -1234, 1
    evidence = cross_validated(frame, target="y", features=["age"], folds=2).evidence
    assert 3 not in evidence.sample.frame.index
    assert evidence.model.features.amount_limits["age"][0] < -999


@pytest.mark.slow
def test_a_column_of_codes_is_not_in_another_unit():
    frame = people().query("0 < age < 999")
    evidence = cross_validated(frame, target="y", features=["age", "x"], folds=2).evidence

    with open_table(evidence.experiment, frame.assign(age=9999)) as table:
        assert not list(columns_in_another_unit(ScoredBatch(evidence, table)))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ridge", "additive"])
@pytest.mark.parametrize(("column", "code"), [("age", -999), ("age", -1), ("y", -999)])
def test_drift_names_a_code_that_is_new(model, column, code):
    old = people(800).query("0 < age < 999")
    added = people(300, seed=1).query("0 < age < 999")
    added.loc[added.index[:40], column] = code
    keys = {"target": "y", "features": ["age", "x"], "model": model}

    finding = drift(retrained(old, pd.concat([old, added], ignore_index=True), keys))

    assert f"{column} holds the missing-value code {code} in 4% of the rows" in finding.message
    assert "unit" not in finding.message


@pytest.mark.slow
@pytest.mark.parametrize(("code", "n_rows"), [(-999, 3), (-999, 30), (-999, 180), (-1, 180)])
def test_a_code_in_the_target_fails_with_a_remedy_that_works(code, n_rows):
    frame = people(700).query("0 < age < 999").eval("y = y + 10")
    coded = frame.assign(y=frame.y.mask(np.arange(len(frame)) < n_rows, code))
    keys = {"target": "y", "features": ["age", "x"], "folds": 2}

    finding = foldwise.evaluate(coded, **keys).findings["data_validation"]

    assert finding.status is Status.FAIL
    assert f"The target y is {code} in" in finding.message
    mended = cross_validated(coded, **keys, **finding.change)
    clean = cross_validated(frame[n_rows:], **keys)
    np.testing.assert_allclose(mended.predict(frame).prediction, clean.predict(frame).prediction)
    declared = cross_validated(coded, **keys, kinds={"y": "numeric"})
    assert finding_of(declared, "data_validation").status is Status.PASS


def test_a_lost_stake_is_no_code_in_a_target():
    returns = np.r_[np.full(60, -1), np.linspace(0.2, 9, 40)]

    assert find_target_codes(count_outer_values(returns)) == ()


@pytest.mark.parametrize(("loss", "codes"), [(-100, ()), (-500, (-500,))])
def test_a_negative_value_in_a_target_needs_the_wider_gap(loss, codes):
    gains = np.r_[np.full(60, loss), np.arange(20.0, 90)]

    assert find_target_codes(count_outer_values(gains)) == codes


@pytest.mark.slow
def test_a_forecast_takes_a_code_in_its_target_for_a_blank():
    random = np.random.default_rng(0)
    series = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=200), "y": random.normal(100, 3, 200)})
    is_missing = (random.random(200) < 0.2) & (series.index < 195)
    keys = {"target": "y", "time": "day", "horizon": 3, "folds": 2}

    coded, blank = (
        cross_validated(series.assign(y=series.y.mask(is_missing, value)), **keys).forecast()
        for value in (-999, np.nan)
    )

    pd.testing.assert_frame_equal(coded, blank)


@pytest.mark.parametrize(("value", "n_rows"), [(9999, 1), (-999, 2), (-200, 3), (-200, 50)])
def test_a_lone_code_or_a_far_negative_one_leaves_the_slope_to_the_other_rows(value, n_rows):
    frame = people().query("0 < age < 999").reset_index(drop=True)[["age", "y"]]
    frame.loc[: n_rows - 1, "age"] = value
    study = study_of(frame, target="y", model="ols")
    model = train(study, study.plan.folds.everything, final=True).model
    slope, intercept = np.polyfit(frame.age[n_rows:], frame.y[n_rows:], 1)
    expected = [intercept + 20 * slope, intercept + 78 * slope, frame.y[:n_rows].mean()]
    scored = model.score(pd.DataFrame({"age": [20.0, 78.0, value]}))
    assert scored.prediction.tolist() == pytest.approx(expected)


def test_a_repeated_far_amount_is_scored_like_its_neighbours():
    frame = people().query("0 < age < 999").reset_index(drop=True)[["age", "y"]]
    frame.loc[:49, "age"] = 500
    study = study_of(frame, target="y", model="ols")
    model = train(study, study.plan.folds.everything, final=True).model
    ages = [499.0, 500.0, 501.0]
    expected = np.polyval(np.polyfit(frame.age, frame.y, 1), ages)
    assert model.score(pd.DataFrame({"age": ages})).prediction.tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("amounts", "lone", "codes"),
    [
        ([*AGES, -200, -200, -200], [9999], (-200, 9999)),
        (AGES, [-999, 9999], (-999, 9999)),
        (AGES, [5_000], ()),
        (AGES[:20], [9999], ()),
        ([0] * 90 + [1, 1, 2, 3], [99], ()),
        (np.geomspace(1, 900, 100), [9999], ()),
        (AGES * 1_000, [999], (999,)),
    ],
)
def test_a_lone_code_must_lie_beyond_the_limits_of_the_other_rows(amounts, lone, codes):
    sample = NumberSample("x")
    sample.add(np.random.default_rng(0).permutation(np.array([*amounts, *lone], dtype=float)))
    assert sample.codes() == codes


@pytest.mark.slow
@pytest.mark.parametrize(("target", "value"), [("y", -200), ("y", 65535), ("is_warm", 65535)])
def test_a_far_amount_that_flattens_the_slope_fails_unless_it_lies_on_the_line(target, value):
    def readings(real):
        random = np.random.default_rng(0)
        true = random.normal(10, 8, 600).round(1)
        written = np.where(np.arange(600) % 20, true, value)
        y = 2 * (written if real else true) + random.normal(0, 5, 600)
        return pd.DataFrame({"temp": written, "y": y, "is_warm": y > 20})

    keys = {"target": target, "features": ["temp"], "folds": 2}
    finding = finding_of(cross_validated(readings(real=False), **keys), "outliers")

    assert (finding.status, finding.columns) == (Status.FAIL, ("temp",))
    assert finding.rows == tuple(range(1, 601, 20))
    assert f"temp is {value} in rows 1, 21" in finding.message
    if target == "y":
        assert (
            finding_of(cross_validated(readings(real=True), model="ols", **keys), "outliers").status
            is Status.PASS
        )
