"""A user's own scikit-learn estimator as the model. scikit-learn's own tools give the numbers to match."""

import io
import json
import os
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier, VotingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import r2_score
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, PredefinedSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

import foldwise
from foldwise.core import serialization
from foldwise.core.archiving import ready_to_store
from foldwise.core.evaluation import cross_validate
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import Experiment
from foldwise.core.models.predictors.estimator import Fitted
from foldwise.core.monitoring.against_champion import against
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.result import Result, judge
from foldwise.core.training.study import prepare
from foldwise.core.user_code.stored_modules import StoredModule
from foldwise.reading.sources import open_table
from tests.own_code import write
from tests.sweeps import quick_at
from tests.tables import cross_validated, finding_of, houses

NUMBERS = ["area", "age", "noise"]
PLAIN = houses(blanks=False)


def experiment_of(**keys):
    return Experiment.parse({"name": "houses", "source": "the DataFrame", "folds": 2} | keys)


def evidence_of(table, **keys):
    experiment = experiment_of(**keys)
    with open_table(experiment, table) as opened:
        return cross_validate(prepare(opened, experiment))


def assert_scores_as_scikit_learn(evidence, estimator, X, y, metric):
    folds = PredefinedSplit(evidence.sample.fold)
    expected = cross_val_score(estimator, X, y, cv=folds, scoring=metric)

    assert [fold.metrics[metric] for fold in evidence.folds] == pytest.approx(expected, rel=1e-7)


class Wary(LogisticRegression):
    def predict(self, X):
        return self.classes_[(self.predict_proba(X)[:, 1] > 0.3).astype(int)]


@pytest.mark.parametrize(
    "estimator",
    quick_at(
        [2, 4],
        [
            # An even number of voters ties, and the positive class may be either of scikit-learn's.
            RandomForestClassifier(n_estimators=4, random_state=1),
            KNeighborsClassifier(n_neighbors=2),
            RidgeClassifier(),
            LogisticRegression(class_weight={"yes": 3, "no": 1}),
            FixedThresholdClassifier(LogisticRegression(), threshold=0.3),
            GridSearchCV(FixedThresholdClassifier(LogisticRegression()), {"threshold": [0.2345]}, cv=2),
            Wary(),
        ],
    ),
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.parametrize("positive", quick_at([1], ["yes", "no"]))
def test_an_unscaled_classifier_has_the_fold_scores_of_cross_val_score(estimator, positive):
    keys = {"features": NUMBERS, "positive": positive, "params": {"standardize": False}}
    evidence = evidence_of(PLAIN, target="sold", model=estimator, **keys)

    for metric in ("accuracy", "roc_auc"):
        assert_scores_as_scikit_learn(evidence, estimator, PLAIN[NUMBERS], PLAIN.sold, metric)


class Overruled(LogisticRegression):
    def predict(self, X):
        return np.where(X[:, 1] > 0, "no", super().predict(X))


@pytest.mark.slow
def test_a_rule_in_predict_that_no_cutoff_can_follow_is_told():
    result = cross_validated(PLAIN, target="sold", features=NUMBERS, model=Overruled(), folds=2).to_dict()

    assert result["cutoff"] == 0.5
    assert any("does not follow its probabilities" in note["message"] for note in result["data"]["notes"])


def test_probabilities_of_one_against_all_sum_to_one_and_raw_scores_are_refused():
    lightgbm, xgboost = map(pytest.importorskip, ("lightgbm", "xgboost"))
    keys = {"features": NUMBERS, "folds": 2, "params": {"n_estimators": 5, "n_jobs": 1}}

    evidence = evidence_of(PLAIN, target="town", model=lightgbm.LGBMClassifier(objective="ova"), **keys)

    assert evidence.sample.output.sum(axis=1) == pytest.approx(1, abs=1e-5)
    with pytest.raises(foldwise.InputError, match="which are not probabilities"):
        evidence_of(PLAIN, target="sold", model=xgboost.XGBClassifier(objective="binary:logitraw"), **keys)


def test_a_check_that_refits_the_estimator_changes_no_score():
    def on_two_rows(result):
        result.model[-1].estimator_.fit(np.eye(2, 3), [0, 0])
        return foldwise.Finding("PASS", "It can be refitted.")

    keys = {"target": "price", "features": NUMBERS, "folds": 2}
    result = foldwise.evaluate(PLAIN, model=Ridge(), checks=[on_two_rows], **keys)

    assert result.findings["on_two_rows"].status == "PASS"
    assert result.predict(PLAIN).prediction.mean() == pytest.approx(PLAIN.price.mean())


@pytest.mark.parametrize(
    ("path", "target"),
    quick_at([0, 5], product(["lightgbm.LGBM", "xgboost.XGB"], ["price", "sold", "town"])),
)
def test_lightgbm_and_xgboost_have_them_too_and_print_nothing(path, target, capfd):
    library, _, prefix = path.partition(".")
    kind = "Regressor" if target == "price" else "Classifier"
    arguments = {"n_estimators": 5, "colsample_bytree": 0.7, "n_jobs": 1}
    estimator = getattr(pytest.importorskip(library), prefix + kind)(**arguments)
    params = arguments | {"standardize": False}

    evidence = evidence_of(PLAIN, target=target, features=NUMBERS, model=path + kind, params=params)

    assert capfd.readouterr() == ("", "")
    y, metric = (PLAIN.price, "r2") if target == "price" else (PLAIN[target].factorize(True)[0], "accuracy")
    assert_scores_as_scikit_learn(evidence, estimator, PLAIN[NUMBERS], y, metric)


def untidy_houses():
    random = np.random.default_rng(1)
    table = houses().drop(columns="sold")
    table["street"] = [f"s{k}" for k in random.zipf(1.6, len(table))]  # Each fold meets new ones.
    table["built"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 10**8, len(table)), "s")
    table["has_lift"] = random.random(len(table)) < 0.5
    table["advert"] = [f"{random.choice(['big', 'dark'])} home no {k}" for k in range(len(table))]
    return table


def hours(frame):
    return frame["built"].dt.hour.to_frame()


def typed_pipeline():
    columns = make_column_transformer(
        (SimpleImputer(strategy="median"), make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), ["town", "street"]),
        ("passthrough", make_column_selector(dtype_include=bool)),
        (FunctionTransformer(hours), ["built"]),
        (TfidfVectorizer(), "advert"),
        sparse_threshold=0,
    )
    return make_pipeline(columns, Ridge())


def test_a_pipeline_gets_the_typed_columns_and_has_the_fold_scores_of_cross_val_score():
    table = untidy_houses()
    pipeline = typed_pipeline()
    X = table.drop(columns="price")

    result = cross_validated(table, target="price", model=pipeline, folds=2)

    assert not hasattr(pipeline[-1], "coef_")
    assert_scores_as_scikit_learn(result.evidence, pipeline, X, table.price, "r2")
    new = X[:5].assign(street="never seen")
    expected = pipeline.fit(X, table.price).predict(new)
    with pytest.warns(UserWarning, match="never saw"):
        assert result.predict(new).prediction.tolist() == pytest.approx(expected)
    assert result.model.predict(new) == pytest.approx(expected)
    assert result.model[-1].estimator_[-1].coef_ == pytest.approx(pipeline[-1].coef_)
    assert finding_of(result, "data_validation").value == len(X) / X.shape[1]


@pytest.mark.slow
def test_a_pipeline_of_typed_columns_has_importances_and_adverse_reasons():
    table = untidy_houses()

    result = foldwise.evaluate(table, target="price", model=typed_pipeline(), folds=2)

    assert result.importance.index[:2].tolist() == ["area", "age"]
    smallest = table.drop(columns="price").nsmallest(1, "area")
    assert result.predict(smallest, adverse="low", reasons=1).adverse_1.tolist() == ["area"]


@pytest.mark.slow
def test_a_skrub_pipeline_has_the_fold_scores_of_cross_val_score():
    skrub = pytest.importorskip("skrub")
    table = untidy_houses()
    vectorizer = skrub.TableVectorizer(high_cardinality=skrub.StringEncoder(n_components=3, random_state=0))
    pipeline = make_pipeline(vectorizer, DecisionTreeRegressor(max_depth=4, random_state=0))

    evidence = evidence_of(table, target="price", model=pipeline, folds=3)

    assert_scores_as_scikit_learn(evidence, pipeline, table.drop(columns="price"), table.price, "r2")


def test_a_bare_estimator_gets_the_terms_that_our_own_models_do():
    keys = {"target": "price", "exclude": ["sold"], "weight": "area"}
    theirs, ours = (evidence_of(houses(), model=model, **keys) for model in (LinearRegression(), "ols"))

    np.testing.assert_allclose(theirs.sample.output, ours.sample.output, rtol=1e-8)


@pytest.mark.parametrize(
    ("estimator", "argument"),
    quick_at(
        [1],
        [
            (make_pipeline(StandardScaler(), Ridge(alpha=1e4)), "ridge__sample_weight"),
            (
                TransformedTargetRegressor(make_pipeline(Ridge()), func=np.log, inverse_func=np.exp),
                "ridge__sample_weight",
            ),
            (VotingRegressor([("a", Ridge()), ("b", Ridge(alpha=1e6))]), "sample_weight"),
        ],
    ),
    ids=["pipeline", "wrapped", "vote"],
)
def test_weights_reach_the_step_that_predicts(estimator, argument):
    table = PLAIN.assign(w=(PLAIN.area / 100) ** 4)
    keys = {"features": NUMBERS, "weight": "w", "params": {"standardize": False}}
    evidence = evidence_of(table, target="price", model=estimator, **keys)

    train, test = table[evidence.sample.fold != 1], table[evidence.sample.fold == 1]
    said = estimator.fit(train[NUMBERS], train.price, **{argument: train.w}).predict(test[NUMBERS])
    assert evidence.folds[0].metrics["r2"] == pytest.approx(r2_score(test.price, said, sample_weight=test.w))


def test_lists_are_tuned_as_our_own_models_are():
    keys = {"target": "price", "features": NUMBERS}
    alphas = [1e3, 0.1, 30.0]
    ours = evidence_of(PLAIN, model="ridge", params={"alpha": alphas}, **keys).fit.tuning
    pipeline = make_pipeline(StandardScaler(), Ridge())
    theirs = evidence_of(PLAIN, model=pipeline, params={"ridge__alpha": alphas}, **keys).fit.tuning

    assert {point.params["ridge__alpha"]: point.validation for point in theirs.curve} == pytest.approx(
        {point.params["alpha"]: point.validation for point in ours.curve}
    )


@pytest.mark.slow
def test_a_list_to_tune_may_hold_none_and_lists():
    keys = {"target": "price", "features": NUMBERS}
    params = {"max_depth": [1, None], "monotonic_cst": [[1, -1, 0]]}
    result = foldwise.evaluate(
        PLAIN, model=DecisionTreeRegressor(max_depth=2), params=params, folds=2, **keys
    )
    assert result.to_dict()["tuning"]["chosen"] == {"max_depth": None}
    assert result.model[-1].estimator_.get_depth() > 2
    assert "max_depth" in result._repr_html_()


def test_an_estimator_without_a_seed_gets_the_experiments():
    keys = {"target": "sold", "features": NUMBERS, "model": RandomForestClassifier(n_estimators=3)}

    np.testing.assert_array_equal(*(evidence_of(PLAIN, **keys).sample.output for _ in range(2)))


def test_a_decision_function_becomes_probabilities_as_good_as_a_logistic_regressions():
    keys = {"target": "sold", "features": NUMBERS}
    table = houses(1500, blanks=False)
    theirs, ours = (evidence_of(table, model=model, **keys) for model in (RidgeClassifier(), "logistic"))

    assert theirs.metrics.cv["brier"] == pytest.approx(ours.metrics.cv["brier"], rel=0.03)
    assert any("no probabilities of its own" in note.message for note in theirs.data.notes if note.warning)


def test_a_fit_that_stops_early_fails_convergence_and_gets_a_remedy():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2))

    result = foldwise.evaluate(PLAIN, target="sold", features=NUMBERS, model=pipeline, folds=2)

    assert result.findings["convergence"].status == "FAIL"
    assert result.findings["convergence"].change == {"params": {"logisticregression__max_iter": 20}}


@pytest.mark.slow
def test_a_pipeline_that_refuses_blanks_and_new_levels_still_has_its_effects():
    columns = make_column_transformer(
        (OneHotEncoder(drop="first"), ["town"]),
        ("passthrough", ["area", "age"]),
        (OneHotEncoder(), make_column_selector(dtype_include="category")),
    )
    keys = {"target": "price", "features": ["area", "age", "town"], "folds": 2}
    theirs = cross_validated(PLAIN, model=make_pipeline(columns, LinearRegression()), **keys).to_dict()
    ours = cross_validated(PLAIN, model="ols", **keys).to_dict()

    for name in keys["features"]:
        assert theirs["effects"][name]["values"][:3] == pytest.approx(ours["effects"][name]["values"][:3])
    assert any("selected no column" in note["message"] for note in theirs["data"]["notes"])


@pytest.mark.parametrize(
    ("model", "is_level"), [(DecisionTreeRegressor(max_depth=5), True), (Ridge(), False)]
)
def test_only_an_estimator_that_stays_level_beyond_its_range_is_said_to(model, is_level, recwarn):
    result = cross_validated(PLAIN, target="price", features=["area"], model=model, folds=2)

    result.predict(pd.DataFrame({"area": [900.0]}))

    assert any("keeps it constant" in str(warning.message) for warning in recwarn) is is_level


@pytest.mark.slow
def test_compare_ranks_it_beside_ours_and_prefers_a_readable_equal():
    keys = {"target": "sold", "features": ["area", "age"], "folds": 2, "params": {"C": 2.0}}

    ranked = foldwise.compare(PLAIN[:120], model="sklearn.linear_model.LogisticRegression", **keys)

    assert ranked.ranking.tuned["sklearn.linear_model.LogisticRegression"] == {"C": 2.0}
    assert ranked.recommended == "logistic"
    folds = [ranked[name].evidence.sample.fold for name in ranked.ranking.index]
    assert (np.array(folds) == folds[0]).all()


def test_it_can_forecast():
    months = pd.date_range("2015-01-01", periods=72, freq="MS")
    noise = np.random.default_rng(0).normal(0, 1, 72)
    table = pd.DataFrame({"month": months, "units": 100 + 20 * np.sin(np.arange(72) * np.pi / 6) + noise})

    result = foldwise.evaluate(table, target="units", time="month", horizon=3, model=Ridge(alpha=100))

    assert result.forecast().prediction.tolist() == pytest.approx([100, 110, 117.3], abs=4)


def a_local_step():
    def doubled(X):
        return 2 * X

    return make_pipeline(FunctionTransformer(doubled), Ridge())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"model": KMeans()}, "neither a classifier nor a regressor"),
        ({"model": "json.JSONDecoder"}, "not a scikit-learn estimator"),
        ({"model": "absent_library.Model"}, "no module 'absent_library'"),
        ({"model": Ridge(), "params": {"alhpa": 1}}, "Did you mean 'alpha'"),
        ({"model": make_pipeline(Ridge()), "params": {"alpha": 1}}, "Did you mean 'ridge__alpha'"),
        (
            {"model": make_pipeline(Ridge()), "params": {"ridge": [Ridge()]}},
            "Give it to the estimator itself",
        ),
        ({"model": Ridge(alpha=-1)}, "failed to fit.*'alpha' parameter"),
        ({"model": Ridge(), "target": "sold"}, "holds text. Use a classifier"),
        ({"model": SVC(decision_function_shape="ovo"), "target": "town"}, "each pair of classes"),
        ({"model": Ridge(), "exposure": "area"}, "`exposure` is for"),
        ({"model": KNeighborsRegressor(), "weight": "area"}, "KNeighborsRegressor takes no sample_weight"),
        ({"model": FrozenEstimator(Ridge().fit([[0], [1]], [0, 1]))}, "may have seen the held-out rows"),
        ({"model": make_pipeline(FunctionTransformer(lambda X: X), Ridge())}, "skops.*holds a lambda"),
        ({"model": make_pipeline(FunctionTransformer(json.dumps), Ridge())}, "skops.*holds json.dumps"),
        ({"model": a_local_step()}, "skops.*doubled is defined inside a function"),
        (
            {"model": make_pipeline(Ridge()), "features": ["town"]},
            r"given a DataFrame of 'town' \(category\)",
        ),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(keys, words):
    with pytest.raises(foldwise.InputError, match=words):
        foldwise.evaluate(PLAIN, **{"target": "price", "features": NUMBERS} | keys)


def test_exports_and_explain_are_refused_by_name(tmp_path):
    result = cross_validated(PLAIN, target="price", features=NUMBERS, model=Ridge(), folds=2)

    for file in ("model.sql", "model.xlsx", "model.csv"):
        with pytest.raises(foldwise.InputError, match=r"sklearn.linear_model.Ridge is your own estimator"):
            result.export(tmp_path / file)
    with pytest.raises(foldwise.InputError, match="adverse reasons instead"):
        result.predict(PLAIN, explain=True)
    assert not list(tmp_path.iterdir())


def test_an_object_is_the_same_experiment_each_time_and_a_plain_one_is_its_import_path():
    def pipeline(alpha):
        return experiment_of(model=make_pipeline(StandardScaler(), Ridge(alpha)))

    assert pipeline(1.0) == pipeline(1.0) != pipeline(2.0)
    by_path = experiment_of(model="sklearn.linear_model.Ridge", params={"alpha": 2.0})
    assert experiment_of(model=Ridge(alpha=2.0)) == by_path


OWN_MODULE = """
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.linear_model import LinearRegression

    class Padded(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            print("fitting")
            self.line_ = LinearRegression().fit(X, y)
            {more}
            return self

        def predict(self, X):
            from shop.margins import MARGIN

            return self.line_.predict(X) + MARGIN
"""


def padded(folder, margin, more=""):
    write(folder / "shop" / "margins.py", f"MARGIN = {margin}")
    write(folder / "shop" / "models.py", OWN_MODULE.format(more=more))
    return foldwise.evaluate(PLAIN, target="price", features=NUMBERS, model="shop.models.Padded", folds=3)


def stored_and_loaded(evidence):
    file = io.BytesIO()
    serialization.save(ready_to_store(evidence), file)
    return serialization.load(Evidence, file)


def test_a_stored_version_scores_and_is_refitted_with_its_own_code_after_an_edit(code_folder, capsys):
    first = padded(code_folder, margin=0)
    scores = first.evidence.model.output(PLAIN)
    document = first.to_dict()
    old = stored_and_loaded(first.evidence)

    new = padded(code_folder, margin=50).evidence

    assert Result(old, first.findings).to_dict() == document
    assert not any(model.predictor.fitted._estimator for model in (old.model, *(f.model for f in old.folds)))
    np.testing.assert_allclose(new.model.output(PLAIN), scores + 50)
    np.testing.assert_array_equal(old.model.output(PLAIN), scores)
    with open_table(new.experiment, PLAIN) as table:
        head_to_head = against(Champion(1, old, first.findings, table), new, table).head_to_head
    assert (head_to_head.method, head_to_head.champion) == (
        "refit",
        pytest.approx(old.metrics.cv["mse"], rel=0.01),
    )
    assert head_to_head.candidate == pytest.approx(head_to_head.champion + 50**2, rel=0.02)
    assert not capsys.readouterr().out


def test_a_champion_that_cannot_be_loaded_is_not_replaced_unseen(code_folder):
    first = padded(code_folder, margin=0)
    own = first.evidence.model.own_estimator
    lacking = {"shop.models": StoredModule("models.py", "import absent_library")}
    fitted = Fitted(file=replace(own.file, modules=lacking, requirements=("absent-library==1.0",)))
    old = replace(first.evidence, model=replace(first.evidence.model, predictor=replace(own, fitted=fitted)))

    with open_table(old.experiment, PLAIN) as table:
        comparison = against(Champion(1, old, first.findings, table), first.evidence, table)
    finding = judge(replace(first.evidence, champion_comparison=comparison)).findings["challenger"]

    assert finding.status == "FAIL"
    assert finding.message.endswith("pip install absent-library==1.0")


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("self.rule_ = lambda x: x", "holds a lambda"),
        ("import threading; self.lock_ = threading.Lock()", "cannot be stored with skops"),
        ("import shop.margins; shop.margins.MARGIN = y.mean()", "gives other predictions"),
    ],
)
def test_a_fit_that_cannot_be_stored_is_refused_before_the_folds(code_folder, capsys, more, words):
    with pytest.raises(foldwise.InputError, match=words):
        padded(code_folder, 0, more)

    assert capsys.readouterr().err.count("fitting") == 1


def test_an_error_shows_the_users_own_line(code_folder):
    with pytest.raises(foldwise.InputError, match=r"ZeroDivisionError.*models.py, line 9: 1 / 0"):
        padded(code_folder, 0, "1 / 0")


def test_a_file_loads_only_the_types_that_were_recorded_and_never_the_systems():
    pipeline = make_pipeline(FunctionTransformer(np.nan_to_num), Ridge())
    file = evidence_of(PLAIN, target="price", features=NUMBERS, model=pipeline).model.own_estimator.file
    content = np.frombuffer(skops.io.dumps(FunctionTransformer(os.getcwd)), np.uint8)
    of_the_system = replace(
        file, content=content, types=tuple(skops.io.get_untrusted_types(data=content.tobytes()))
    )

    assert file.load("It")[0].func is np.nan_to_num
    for other in (replace(file, types=()), of_the_system):
        with pytest.raises(foldwise.InputError, match="Untrusted types"):
            other.load("It")
    with pytest.warns(UserWarning, match="trained with numpy 1.0"):
        replace(file, requirements=("numpy==1.0",)).load("It")
