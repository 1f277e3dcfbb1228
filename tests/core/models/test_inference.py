"""Standard errors, tests and intervals, against statsmodels and against simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.stats.outliers_influence import variance_inflation_factor

import foldwise
from foldwise.core.evaluation import gather_evidence
from foldwise.core.evidence.coefficients import tabulate
from foldwise.core.training.fitting import fit_fold, train
from tests.sweeps import quick_at
from tests.tables import column, cross_validated, finding_of, houses, numbers, study_of

FRAME = houses(blanks=False)
DESIGN = sm.add_constant(pd.get_dummies(FRAME[["area", "age", "town"]], drop_first=True).astype(float))
KEYS = {"features": ["area", "age", "town"], "folds": 2}


def assert_same_table(document, peer):
    ours = [
        column(document, key)
        for key in ("estimate", "std_error", "statistic", "p_value", "ci_low", "ci_high")
    ]
    np.testing.assert_allclose(
        ours, [peer.params, peer.bse, peer.tvalues, peer.pvalues, *np.array(peer.conf_int()).T], rtol=1e-7
    )


@pytest.mark.parametrize("intercept", quick_at([0], [True, False]))
@pytest.mark.parametrize("errors", ["classic", "hc3"])
def test_ols_reports_what_statsmodels_does(errors, intercept):
    params = {"std_errors": errors, "fit_intercept": intercept}

    document = foldwise.evaluate(FRAME, target="price", model="ols", params=params, **KEYS).to_dict()

    peer = sm.OLS(FRAME.price, DESIGN.iloc[:, 1 - intercept :]).fit(
        cov_type="HC3" if errors == "hc3" else "nonrobust", use_t=True
    )
    assert_same_table(document, peer)
    expected = {
        "adjusted_r2": peer.rsquared_adj,
        "f_statistic": peer.fvalue,
        "log_likelihood": peer.llf,
        "aic": peer.aic,
        "bic": peer.bic,
        "noise_variance_ml": peer.ssr / peer.nobs,
        "noise_variance_unbiased": peer.scale,
    }
    assert {name: document["statistics"][name] for name in expected} == pytest.approx(expected, rel=1e-9)
    assert document["metrics"]["train"]["r2"] == pytest.approx(peer.rsquared, rel=1e-12)
    gap = 1 - peer.ssr / peer.centered_tss - document["metrics"]["cv"]["r2"]
    assert document["checks"]["generalization"]["value"] == pytest.approx(abs(gap))
    np.testing.assert_allclose(document["rows"]["leverage"], peer.get_influence().hat_matrix_diag)
    np.testing.assert_allclose(document["rows"]["cooks_distance"], peer.get_influence().cooks_distance[0])


def test_unpenalised_logistic_reports_what_statsmodels_does():
    document = cross_validated(FRAME, target="sold", params={"C": float("inf")}, **KEYS).to_dict()

    peer = sm.GLM(FRAME.sold == "yes", DESIGN, sm.families.Binomial()).fit(tol=1e-14)
    assert_same_table(document, peer)
    assert document["params"]["C"] == "inf"
    assert [document["statistics"][key] for key in ("log_likelihood", "aic", "bic")] == pytest.approx(
        [peer.llf, peer.aic, peer.bic_llf]
    )
    np.testing.assert_allclose(document["rows"]["leverage"], peer.get_influence().hat_matrix_diag, rtol=1e-6)
    per_deviation = peer.params["area"] * FRAME.area.std(ddof=0)
    assert document["coefficients"]["area"]["odds_ratio"] == pytest.approx(np.exp(per_deviation))
    assert document["coefficients"]["town[Birch]"]["odds_ratio"] == pytest.approx(
        np.exp(peer.params["town_Birch"])
    )


def test_three_classes_are_each_set_against_the_first():
    document = cross_validated(
        FRAME, target="town", features=["area", "age"], params={"C": "inf"}, folds=2
    ).to_dict()

    peer = sm.MNLogit(FRAME.town, DESIGN[["const", "area", "age"]]).fit(disp=False)
    for key, expected in (("estimate", peer.params), ("std_error", peer.bse)):
        ours = [
            [term["by_class"][town][key] for town in ("Birch", "Cedar")]
            for term in document["coefficients"].values()
        ]
        np.testing.assert_allclose(ours, expected, rtol=1e-6)


@pytest.mark.parametrize("model", quick_at([0, 3], ["ridge", "lasso", "elastic_net", "huber", "gd"]))
def test_other_linear_models_give_vifs_and_the_spread_over_folds_but_no_p_values(model):
    result = cross_validated(FRAME, target="price", model=model, **KEYS | {"folds": 3})

    document = result.to_dict()
    np.testing.assert_allclose(
        column(document, "vif")[1:], [variance_inflation_factor(DESIGN, j) for j in range(1, 5)]
    )
    assert np.isnan(column(document, "p_value")).all()
    slopes = [
        fold.model.predictor.slopes[0] / fold.model.encoding.deviation[0] for fold in result.evidence.folds
    ]
    assert document["coefficients"]["area"]["fold_std"] == pytest.approx(np.std(slopes, ddof=1))


def test_powers_and_transforms_are_named_and_given_in_own_units():
    frame = FRAME.assign(new=(FRAME.age < 20).astype(float))
    params = {"degree": 2, "transform": {"AREA": "log"}, "target_transform": "log"}

    result = cross_validated(
        frame, target="price", model="ols", features=["area", "new"], params=params, folds=2
    )

    area, document = np.log(frame.area), result.to_dict()
    design = sm.add_constant(np.column_stack([area, frame.new, area**2, area * frame.new]))
    peer = sm.OLS(np.log(frame.price), design).fit()
    assert list(document["coefficients"]) == ["intercept", "log(area)", "new", "log(area)^2", "log(area)*new"]
    assert_same_table(document, peer)
    np.testing.assert_allclose(
        column(document, "vif")[1:], [variance_inflation_factor(design, j) for j in range(1, 5)]
    )
    np.testing.assert_allclose(result.model.predict(frame), np.exp(peer.fittedvalues))
    scores = result.evidence.model.score(frame, interval=0.9)
    expected = np.exp(peer.get_prediction().conf_int(obs=True, alpha=0.1))
    np.testing.assert_allclose(scores[["prediction_low", "prediction_high"]], expected)


@pytest.mark.parametrize("standardize", [True, False])
def test_when_rank_is_lacking_the_shortest_solution_is_given_and_the_dependent_terms_named(standardize):
    random = np.random.default_rng(0)
    X = (random.normal(size=(50, 3)) * [1, 30, 1] + 1000).round(2)
    X = np.column_stack([X, (X[:, 0] + X[:, 1]).round(2)])
    y = X @ [1, 2, 3, 0] + random.normal(size=50)

    document = cross_validated(
        numbers(X, y), target="y", model="ols", params={"standardize": standardize}, folds=2
    ).to_dict()

    scale = X.std(axis=0) if standardize else 1
    shortest = np.linalg.pinv((X - X.mean(axis=0)) / scale, rcond=1e-9) @ y / scale
    np.testing.assert_allclose(column(document, "estimate")[1:], shortest, rtol=1e-8)
    assert document["statistics"]["dependent_terms"] == ["x0", "x1", "x3"]
    reduced = sm.OLS(y, sm.add_constant(X[:, :3])).fit().bse
    np.testing.assert_allclose(
        column(document, "std_error"), [reduced[0], np.nan, np.nan, reduced[3], np.nan], rtol=1e-7
    )
    assert document["statistics"]["total_leverage"] == pytest.approx(4)


def test_repeated_flags_are_seen_as_dependent_in_a_large_table():
    random = np.random.default_rng(0)
    kind = random.choice(["a", "b", "c"], 200_000)
    frame = pd.DataFrame(
        {"kind": kind, "same": np.where(kind == "c", "yes", "no"), "y": random.normal(size=len(kind))}
    )

    document = cross_validated(frame, target="y", model="ols", rules="classic", folds=2).to_dict()

    assert document["statistics"]["dependent_terms"] == ["kind[c]", "same[yes]"]


@pytest.mark.parametrize("extent", quick_at([1], ["all rows", "one level"]))
def test_perfect_separation_is_named(extent):
    frame = FRAME.assign(tell=np.where(FRAME.sold == "yes", 1, -1) * FRAME.area)
    if extent == "one level":
        frame["tell"] = np.where((FRAME.sold == "yes") & (FRAME.index % 4 == 0), "signed", "open")

    result = cross_validated(
        frame, target="sold", features=["age", "noise", "tell"], params={"C": "inf"}, folds=2
    )

    finding = finding_of(result, "convergence")
    assert (finding.status, finding.columns) == ("FAIL", ("tell",))
    assert "Perfect separation" in finding.message
    assert np.isfinite(column(result.to_dict(), "estimate")).all()


@pytest.mark.slow
def test_95_percent_intervals_cover_94_to_96_percent_of_the_time():
    random, truth = np.random.default_rng(0), np.arange(13.0)
    confidence, prediction = [], []
    for _ in range(500):
        X = random.normal(size=(70, 12))
        frame = numbers(X, truth[0] + X @ truth[1:] + random.normal(size=70))
        study = study_of(frame[:30], target="y", model="ols", folds=2)
        evidence = gather_evidence(study, [fit_fold(study, 1), fit_fold(study, 2)])
        confidence += [
            row.ci_low <= value <= row.ci_high
            for row, value in zip(evidence.fit.coefficients, truth, strict=True)
        ]
        scores = evidence.model.score(frame[30:], interval=0.95)
        prediction += list(frame.y[30:].between(scores.prediction_low, scores.prediction_high))

    assert 0.94 <= np.mean(confidence) <= 0.96
    assert 0.94 <= np.mean(prediction) <= 0.96


@pytest.mark.slow
def test_95_percent_intervals_of_logistic_cover_94_to_96_percent_of_the_time():
    random, truth, covered = np.random.default_rng(0), np.linspace(-0.5, 0.5, 11), []
    for _ in range(400):
        X = random.normal(size=(1000, 10))
        study = study_of(
            numbers(X, truth[0] + X @ truth[1:] > random.logistic(size=1000)), target="y", params={"C": "inf"}
        )
        table = tabulate(train(study, study.plan.folds.everything, final=True), [])
        covered += [row.ci_low <= value <= row.ci_high for row, value in zip(table, truth, strict=True)]

    assert 0.94 <= np.mean(covered) <= 0.96


def test_dependent_terms_of_very_different_sizes_are_still_fitted():
    X = np.array([[-1.3e-40, 1e6, 0], [1.1e-40, 0, 0], [1.2e-40, 0, 1]])

    result = cross_validated(
        numbers(X, [0, 2, 0.5]), target="y", model="ols", params={"standardize": False, "degree": 2}
    )

    np.testing.assert_allclose(result.to_dict()["rows"]["residual"], 0, atol=1e-9)
