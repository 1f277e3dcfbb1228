"""The further checks' values by a second route, and the cases that they must tell apart."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.signal import lfilter
from sklearn.calibration import calibration_curve
from sklearn.metrics import adjusted_rand_score
from statsmodels.stats.outliers_influence import variance_inflation_factor

from foldwise.core.checks import outliers
from foldwise.core.checks.equal_variance import spreads_by_band
from foldwise.core.checks.stability import adjusted_rand
from tests.core.checks.tables import advised, amounts, answers, blobs, checked, judged, measured, remedied
from tests.sweeps import quick_at

TABLE = amounts().drop(columns="region")
NOISE = np.random.default_rng(7).normal(size=(4, 500))


def least_squares(table):
    return sm.OLS(table.y, sm.add_constant(table[["a", "b", "c"]])).fit()


def test_a_model_that_never_finds_the_positive_class_warns_with_fine_accuracy():
    table = answers(2_000, offset=-5)
    table["y"] = table.y.where(table.index % 3 == 0, "no")
    finding, after = remedied(table, "baseline", params={"C": 0.01})
    assert (finding.status, finding.remedy) == ("WARN", "--cutoff auto")
    assert after.findings["baseline"].status == "PASS"


@pytest.mark.parametrize(
    ("table", "keys"),
    quick_at([0, 1], [(amounts(12), {}), (answers(60), {}), (TABLE, {"model": "quantile"})]),
)
def test_a_good_model_beats_the_guess_even_on_few_rows(table, keys):
    assert checked("baseline", table, **keys).status == "PASS"


def test_separate_sets_are_named_apart_and_the_vif_is_that_of_statsmodels():
    table = TABLE.assign(d=TABLE.a + NOISE[0] / 10, e=NOISE[1], f=TABLE.b / 2 + NOISE[1] + NOISE[2] / 5)
    X = sm.add_constant(table.drop(columns="y")).to_numpy()

    finding = checked("collinearity", table)

    assert finding.value == pytest.approx(max(variance_inflation_factor(X, j) for j in range(1, 7)))
    assert (set(finding.columns[:2]), set(finding.columns[2:])) == ({"a", "d"}, {"b", "e", "f"})


def test_levels_of_a_category_powers_and_shared_blanks_are_not_blamed_for_each_other():
    rare_first = np.where(TABLE.index < 3, "A", np.where(NOISE[0] > 0, "B", "C"))
    table = TABLE.assign(kind=rare_first, b=TABLE.b.where(NOISE[1] < 1), c=TABLE.c.where(NOISE[1] < 1))

    assert checked("collinearity", table, params={"degree": 4}).status == "PASS"
    assert set(checked("collinearity", table.assign(same=table.kind)).columns) == {"kind", "same"}


def test_the_share_of_a_curve_is_its_partial_r2():
    table = TABLE.assign(y=TABLE.y + (TABLE.a - 10) ** 2 / 4)[["a", "y"]]
    straight, bent = (np.polyfit(table.a, table.y, degree, full=True)[1][0] for degree in (1, 2))

    finding = advised("linearity", table, model="ols")

    assert (finding.value, finding.columns) == (pytest.approx(1 - bent / straight), ("a",))


@pytest.mark.parametrize(
    ("table", "remedy"),
    quick_at(
        [1],
        [
            (TABLE.assign(y=np.exp(TABLE.y / 8)), "--param target_transform=log"),
            (TABLE.assign(d=np.exp(NOISE[0]), y=TABLE.y + 4 * NOISE[0]), "--param transform.d=log"),
            (TABLE.assign(y=TABLE.y + (TABLE.a - 10) ** 3 / 8), "--param degree=3"),
            (TABLE.assign(y=TABLE.a * TABLE.b + NOISE[0]), "--param degree=2"),
        ],
    ),
)
def test_the_remedy_for_a_trend_suits_its_shape(table, remedy):
    finding, after = remedied(table, "linearity", model="ols")
    assert (finding.remedy, after.findings["linearity"].status) == (remedy, "PASS")


@pytest.mark.parametrize(
    ("table", "keys"),
    quick_at(
        [0, 1],
        [
            (amounts(noise=0), {"params": {"alpha": 300}}),
            (TABLE.assign(y=TABLE.y + 60 * (TABLE.a.rank() == 500)), {}),
            (TABLE.assign(y=TABLE.y + NOISE[0] * np.exp(TABLE.a / 2 - 4)), {}),
            (answers(3_000, offset=-4), {"params": {"class_weight": "balanced"}}),
        ],
    ),
)
def test_shrinkage_an_outlier_uneven_spread_and_class_weights_are_no_trend(table, keys):
    assert advised("linearity", table, **keys).status == "PASS"


@pytest.mark.parametrize(
    "table",
    quick_at(
        [0],
        [
            TABLE.assign(y=TABLE.y + 3 * np.abs(TABLE.a - 10)),
            answers(1_500).pipe(lambda t: t.assign(y=t.y.where(abs(t.c - 10) < 2, "no"))),
        ],
    ),
)
def test_without_tests_to_keep_the_remedy_for_a_bend_is_the_additive_model(table):
    finding, after = remedied(table, "linearity")
    assert (finding.remedy, after.verdict) == ("--model additive", "PASS")


def test_the_test_of_spreads_is_that_of_brown_and_forsythe():
    residuals = NOISE[0] * np.linspace(1, 1.5, 500)

    _, p = spreads_by_band(np.arange(500.0), residuals)

    assert p == pytest.approx(stats.levene(*residuals.reshape(5, -1), center="median").pvalue)


@pytest.mark.parametrize(
    ("table", "remedy", "columns"),
    quick_at(
        [1],
        [
            (TABLE.assign(y=np.exp(TABLE.y / 8)), "--param target_transform=log", ()),
            (
                TABLE.assign(d=NOISE[1], y=TABLE.y + NOISE[0] * np.exp(NOISE[1])),
                "--param std_errors=hc3",
                ("d",),
            ),
        ],
    ),
)
def test_uneven_spread_has_a_remedy(table, remedy, columns):
    finding = advised("equal_variance", table, model="ols")

    assert (finding.status, finding.remedy, finding.columns) == ("WARN", remedy, columns)
    assert checked("equal_variance", table, model="ols", **finding.change).status == "PASS"


def test_serial_correlation_is_that_of_statsmodels_whatever_the_order_of_the_rows():
    table = TABLE.assign(
        y=TABLE.y + lfilter([1], [1, -0.8], NOISE[0]), day=pd.date_range("2024", periods=500)
    )

    finding = checked("independence", table.sample(frac=1, random_state=0), model="ols", time="day")

    assert (finding.status, finding.value) == (
        "WARN",
        pytest.approx(sm.tsa.acf(least_squares(table).resid)[1]),
    )
    assert "--time day" in checked("independence", table).message


def test_rows_of_one_day_that_are_sorted_by_the_target_are_not_correlated():
    table = TABLE.assign(day=TABLE.index // 50, y=TABLE.y + 9 * NOISE[0]).sort_values(["day", "y"])

    assert checked("independence", table, time="day").status == "PASS"


def test_influence_is_that_of_statsmodels_and_says_how_far_the_row_pulls():
    table = TABLE.assign(a=TABLE.a.where(TABLE.index != 41, 60))
    without = least_squares(table.drop(41)).params @ [1, *table.loc[41, ["a", "b", "c"]]]

    finding = checked("influence", table, model="ols")

    assert finding.value == pytest.approx(least_squares(table).get_influence().cooks_distance[0].max())
    assert (finding.rows, finding.columns, f"from {without:.0f} to" in finding.message) == (
        (42,),
        ("a",),
        True,
    )


def test_the_calibration_error_is_that_of_scikit_learn_and_class_weights_are_named_as_its_cause():
    table, keys = answers(1_000, offset=-3), {"params": {"class_weight": "balanced"}}
    result = judged(table, **keys)
    curve = calibration_curve(
        table.y == "yes", result.evidence.sample.held_out[:, 1], n_bins=10, strategy="quantile"
    )

    finding = result.findings["calibration"]

    assert (finding.status, finding.value) == ("WARN", pytest.approx(np.abs(np.subtract(*curve)).mean()))
    assert checked("calibration", table, **keys | finding.change).status == "PASS"


def test_the_adjusted_rand_index_is_that_of_scikit_learn():
    first, second = (NOISE[0] > 0) * 1, np.digitize(NOISE[0] + NOISE[1], [-1, 1])

    assert adjusted_rand(first, second) == pytest.approx(adjusted_rand_score(first, second))


@pytest.mark.slow
def test_too_many_segments_are_unstable_and_letting_foldwise_choose_clears_it():
    keys = {"model": "kmeans", "params": {"n_clusters": 7}}

    finding = advised("stability", blobs(150), **keys)

    assert finding.status == "WARN"
    assert checked("stability", blobs(150), **keys | finding.change).status == "PASS"


def test_a_useless_column_may_change_sign():
    result = judged(TABLE.assign(**{f"n{j}": NOISE[j] for j in range(4)}))

    assert any(min(each.by_fold) < 0 < max(each.by_fold) for each in result.evidence.fit.coefficients)
    assert result.findings["stability"].status == "PASS"


def test_a_small_component_whose_loadings_hold_is_stable():
    random = np.random.default_rng(0)
    mixing = np.linalg.qr(random.normal(size=(3, 3)))[0]
    table = pd.DataFrame(random.normal(size=(50, 3)) * [10, 3, 0.2] @ mixing).add_prefix("x")

    finding = checked("stability", table, model="pca", params={"n_components": 3})

    assert (finding.status, finding.value > 0.99) == ("PASS", True)


@pytest.mark.parametrize("model", quick_at([1], ["kmeans", "pca"]))
def test_levels_make_no_outliers_without_a_target_and_a_wild_number_still_does(model):
    table = blobs(3_000).assign(
        **dict(zip("uv", np.random.default_rng(1).choice([*"wxyz"], (2, 3_000)), strict=True))
    )
    wild = table.assign(c=table.c.mask(table.index == 7, 30))

    assert checked("outliers", table, model=model).status == "PASS"
    assert checked("outliers", wild, model=model).rows == (8,)


@pytest.mark.parametrize("keys", [{}, {"features": ["a", "b", "c"]}, {"features": ["a", "b", "c", "week"]}])
@pytest.mark.slow
def test_a_missed_trend_and_season_lead_the_findings_and_the_query_given_clears_them(keys):
    week = np.arange(len(TABLE))
    table = TABLE.assign(
        week=pd.date_range("2016-01-04", periods=len(week), freq="7D"),
        y=TABLE.y + week / 10 + 8 * np.sin(2 * np.pi * week / 52.18),
    )

    (name, finding, _), *_ = judged(table, time="week", **keys).headlines
    after = judged(table, time="week", **keys | finding.change)

    assert (name, after.findings["independence"].status) == ("independence", "PASS")
    assert after.evidence.metrics.cv["rmse"] == pytest.approx(measured(TABLE).metrics.cv["rmse"], rel=0.15)


@pytest.mark.slow
def test_the_draw_of_quantile_residuals_makes_no_outliers_on_few_rows():
    statuses = [outliers.scaled(measured(answers(30), seed=seed, folds=2)).status for seed in range(60)]

    assert statuses.count("PASS") >= 58 and "FAIL" not in statuses
