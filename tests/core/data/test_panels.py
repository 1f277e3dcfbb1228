"""Folds with a gap, and standard errors where an entity has many rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import foldwise
from foldwise.core.span import Span
from foldwise.core.training.fitting import train
from tests.sweeps import quick_at
from tests.tables import column, cross_validated, study_of

KEYS = {"id": "shop", "time": "day", "gap": "90 days", "features": ["size", "price"]}


def panel(days, shops=60, seed=0):
    """Each shop on each day. `size` and an unseen effect stay with the shop, and `price` varies freely."""
    random = np.random.default_rng(seed)
    frame = pd.MultiIndex.from_product([range(shops), days], names=["shop", "day"]).to_frame(index=False)
    frame["size"] = random.normal(size=shops)[frame.shop]
    frame["price"] = random.normal(size=len(frame))
    signal = frame["size"] - frame.price + random.normal(size=shops)[frame.shop]
    frame["sales"] = signal + random.normal(size=len(frame))
    frame["sold"] = (frame.sales > 0).astype(int)
    frame["grade"] = pd.cut(frame.sales, [-np.inf, -1, 1, np.inf], labels=list("abc")).astype(str)
    frame["visits"] = random.poisson(np.exp(signal / 2))
    frame["share"] = random.uniform(0.5, 2, len(frame))
    return frame.sample(frac=1, random_state=seed, ignore_index=True)


MONTHS = pd.date_range("2023-01-01", periods=14, freq="MS")


@pytest.mark.parametrize("seed", quick_at([0, 1, 2], range(8)))
def test_every_fold_trains_on_exactly_the_rows_whose_window_has_closed(seed):
    random = np.random.default_rng(seed)
    hours = random.choice(24 * 700, random.integers(12, 80), replace=False)
    frame = panel(pd.Timestamp("2023") + pd.to_timedelta(hours, "h"), shops=6, seed=seed)
    gap = ["1 month", "90 days", "36 hours", "7 months"][seed % 4]
    closes = frame.day + Span.parse(gap).offset

    folds = study_of(frame, target="sales", **KEYS | {"gap": gap, "folds": 2 + seed % 5}).plan.folds

    for k in range(1, len(folds) + 1):
        outer = folds.fold(k)
        trained, scored = (np.isin(folds.cells, cells) for cells in outer)
        assert trained.any()
        assert trained.tolist() == (closes <= frame.day[scored].min()).tolist()
        assert folds.within(outer.train)
        for inner in folds.within(outer.train):
            assert {*inner.train, *inner.test} <= {*outer.train}
            trained, scored = (np.isin(folds.cells, cells) for cells in inner)
            is_earlier = closes[trained].max() <= frame.day[scored].min()
            assert is_earlier or not {*frame.shop[trained]} & {*frame.shop[scored]}


def test_a_label_that_ends_on_a_cutoff_is_trained_on():
    frame = panel(MONTHS[:5])

    document = foldwise.evaluate(frame, target="sales", **KEYS | {"gap": "2 months"}).to_dict()

    assert [(each["n_train"], each["n_test"]) for each in document["metrics"]["folds"]] == [
        (60, 60),
        (120, 60),
        (180, 60),
    ]
    assert document["checks"]["duplicates"]["status"] == "PASS"
    assert "a gap of 2 months" in document["checks"]["time_order"]["message"]


def test_no_fold_trains_on_a_thin_first_cutoff_alone():
    frame = panel(MONTHS[:5]).query("day > '2023-01-01' or shop < 3")

    plan = study_of(frame, target="sales", **KEYS | {"gap": "1 month"}).plan

    assert plan.n_folds == 3
    assert np.isin(plan.folds.cells, plan.folds.fold(1).train).sum() == 63


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"gap": "13 months"}, "history is too short"),
        ({"time": "visits"}, "does not hold dates"),
        ({"time": None}, "needs a time column. Name one with --time"),
    ],
)
def test_a_gap_that_cannot_be_kept_is_refused(keys, cause):
    with pytest.raises(foldwise.InputError, match=cause):
        foldwise.evaluate(panel(MONTHS), target="sales", **KEYS | keys)


@pytest.mark.parametrize(
    ("keys", "peer"),
    [
        ({"target": "sales", "model": "ols"}, lambda f, X: sm.OLS(f.sales, X)),
        ({"target": "sales", "model": "ols", "weight": "share"}, lambda f, X: sm.WLS(f.sales, X, f.share)),
        ({"target": "sold", "params": {"C": "inf"}, "positive": 1}, lambda f, X: sm.Logit(f.sold, X)),
        ({"target": "grade", "params": {"C": "inf"}}, lambda f, X: sm.MNLogit(f.grade, X)),
        (
            {"target": "visits", "model": "poisson", "exposure": "share"},
            lambda f, X: sm.GLM(f.visits, X, sm.families.Poisson(), exposure=f.share),
        ),
    ],
)
def test_standard_errors_are_statsmodels_clustered_by_entity(keys, peer):
    frame = panel(MONTHS)
    study = study_of(frame, **KEYS | keys)

    inference = train(study, study.plan.folds.everything, final=True).fit.inference

    X = sm.add_constant(frame[["size", "price"]])
    expected = peer(frame, X).fit(cov_type="cluster", cov_kwds={"groups": frame.shop}, disp=0).bse
    np.testing.assert_allclose(inference.std_errors.squeeze(), expected, rtol=1e-5)


def test_intervals_have_a_degree_of_freedom_for_each_entity():
    frame = panel(MONTHS, shops=12)

    document = cross_validated(frame, target="sales", model="ols", **KEYS).to_dict()

    model = sm.OLS(frame.sales, sm.add_constant(frame[["size", "price"]]))
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": frame.shop}, use_t=True)
    np.testing.assert_allclose(column(document, "ci_low"), expected.conf_int()[0])
    assert "f_p_value" not in document["statistics"]


def final_fit(frame, **keys):
    study = study_of(frame, **keys)
    return train(study, study.plan.folds.everything).fit


@pytest.mark.slow
def test_the_band_of_a_fixed_traits_curve_is_as_wide_as_its_error():
    keys = KEYS | {"target": "sales", "model": "additive", "params": {"pairs": 0}}

    def mean_squared_z(gap, seed):
        effects = final_fit(panel(MONTHS, shops=200, seed=seed), **keys | {"gap": gap}).predictor.effects
        curve = next(each for each in effects if each.columns == ("size",))
        knots, shares = curve.axes[0].knots, curve.shares[:-1]
        errors = curve.values[0, :-1] - (knots - knots @ shares)
        return np.square(errors / curve.std_errors[0, :-1]) @ shares

    assert np.mean([mean_squared_z("90 days", seed) for seed in range(4)]) < 1.5
    assert np.mean([mean_squared_z(None, seed) for seed in range(4)]) > 3


def test_boosting_does_not_keep_growing_on_overlapping_labels():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(1030, 4)), columns=[*"abc", "next_30_days"])
    frame = noise.rolling(30).sum().dropna().assign(day=pd.date_range("2020-01-01", periods=1001))
    keys = {"target": "next_30_days", "time": "day", "model": "boosting", "params": {"max_iter": 100}}

    with_gap, without = (final_fit(frame, **keys, gap=gap).statistics["rounds"] for gap in ("30 days", None))

    assert with_gap < without / 2
