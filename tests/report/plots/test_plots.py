import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import r2_score, roc_auc_score

import foldwise
from foldwise.report.plots import DRAWINGS, OF_EVERY_TASK, draw_plots, plot_of, scales
from foldwise.report.plots.canvas import BLUE, INNER, shortened, text_width, wrapped
from tests.evidence import with_fit

SVG = "{http://www.w3.org/2000/svg}"
HOSTILE = "<b>x</b> $_$ [a](b)"
REGRESSION = {"predicted_actual", "residuals", "qq", "scale_location", "coefficients", "folds"}
CLASSIFICATION = {"roc", "precision_recall", "calibration", "confusion", "folds"}
PARTICULAR = {"tuning", "loss", "row_weights", "residuals_in_time", "drift", "tree", "silhouettes", "scree"}


class Drawn:
    """A plot read back as a person would read it: by the labels on its axes."""

    def __init__(self, result, name):
        drawing = DRAWINGS[result.evidence.experiment.study_kind](result)[name]
        self.root = ElementTree.fromstring(plot_of(name, drawing, result).svg)
        self.texts = [text.text for text in self.root.iter(f"{SVG}text")]

    def values(self, pixels, axis):
        anchor, lift = ("middle", 0) if axis == "x" else ("end", 0.35 * float(self.root.get("font-size")))
        ticks = [
            (float(text.get(axis)) - lift, float(text.text.rstrip("%")) / (100 if "%" in text.text else 1))
            for text in self.root.iter(f"{SVG}text")
            if text.get("text-anchor") == anchor and re.fullmatch(r"-?[\d.]+%?", text.text)
        ]
        return np.polyval(np.polyfit(*zip(*ticks, strict=True), 1), pixels)

    def paths(self, *, dots):
        return [
            np.array(re.findall(r"[ML](\S+) ([\d.]+)", path.get("d")), dtype=float)
            for path in self.root.iter(f"{SVG}path")
            if path.get("stroke") == BLUE and ("h0" in path.get("d")) == dots
        ]

    def in_units(self, points):
        return self.values(points[:, 0], "x"), self.values(points[:, 1], "y")

    def assert_has_dots(self, xs, ys, *, in_legend=0):
        """Assert that the blue dots are at these points, to a hundredth of the range of each axis."""
        expected = np.column_stack([xs, ys])
        drawn = np.column_stack(self.in_units(np.vstack(self.paths(dots=True)[in_legend:])))
        distances = np.abs((drawn[:, None] - expected) / np.ptp(expected, axis=0)).max(axis=2)
        assert distances.min(axis=0).max() < 0.01
        assert distances.min(axis=1).max() < 0.01


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_every_plot_is_a_standalone_document_with_its_marks_inside_it(result):
    plots = draw_plots(result)

    assert len({plot.name for plot in plots}) == len({plot.title for plot in plots}) == len(plots)
    assert 2 <= sum(plot.key for plot in plots) <= 4
    assert plots == draw_plots(result)
    for plot in plots:
        root = ElementTree.fromstring(plot.svg)
        assert root.tag == f"{SVG}svg" and plot.caption
        assert not re.search(r'[" ML](nan|inf)\b', plot.svg)
        for path in root.iter(f"{SVG}path"):
            points = np.array(re.findall(r"[ML](\S+) (-?[\d.]+)", path.get("d")), dtype=float)
            assert ((points >= 0) & (points <= [int(root.get("width")), int(root.get("height"))])).all(), (
                plot.name
            )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ols", REGRESSION | {"influence", "vif"}),
        ("lasso", REGRESSION | {"tuning", "path"}),
        ("gd", REGRESSION | {"loss"}),
        ("huber", REGRESSION | {"row_weights"}),
        pytest.param("time", REGRESSION | {"residuals_in_time"}, marks=pytest.mark.slow),
        ("challenger", REGRESSION | {"drift", "coefficient_change", "importance_change", "effect_change_1"}),
        ("logistic", CLASSIFICATION | {"odds_ratios"}),
        ("tree", CLASSIFICATION | {"tree", "importances"}),
        ("kmeans", {"silhouettes", "profiles", "segment_map", "folds"}),
        ("pca", {"scree", "loadings", "projection", "folds"}),
    ],
)
def test_each_model_has_its_own_plots_and_no_other_models(case, name, expected):
    plots = draw_plots(case(name))

    names = {plot.name for plot in plots}
    assert expected <= names
    assert names & PARTICULAR == expected & PARTICULAR
    assert not [plot.title for plot in plots if plot.title.startswith("Could not draw")]


def design(table):
    return sm.add_constant(table[["area", "age"]].assign(villa=1.0 * (table["kind"] == "villa")))


def test_the_residual_plots_show_the_residuals_and_influence_that_statsmodels_finds(case, table):
    fit = sm.OLS(table["price"], design(table)).fit()
    influence = fit.get_influence()
    expected = {
        "residuals": (fit.fittedvalues, fit.resid),
        "influence": (influence.hat_matrix_diag, influence.cooks_distance[0]),
        "scale_location": (fit.fittedvalues, np.sqrt(np.abs(influence.resid_studentized_internal))),
    }

    for name, (xs, ys) in expected.items():
        Drawn(case("ols"), name).assert_has_dots(xs, ys)


def test_the_row_weights_are_those_of_statsmodels_robust_fit(case, table):
    fit = sm.RLM(table["price"], design(table), sm.robust.norms.HuberT()).fit()

    Drawn(case("huber"), "row_weights").assert_has_dots(fit.resid, fit.weights)


def test_the_scores_by_fold_are_those_of_each_folds_rows(case):
    rows = case("ols").out_of_fold
    scores = [r2_score(own.actual, own.prediction) for _, own in rows.groupby("fold")]

    Drawn(case("ols"), "folds").assert_has_dots(np.arange(1, 6), scores, in_legend=1)


def test_predicted_against_actual_shows_the_held_out_predictions_in_the_targets_units(case, table):
    result = case("ols")
    plot = Drawn(result, "predicted_actual")

    predicted, actual = plot.in_units(np.vstack(plot.paths(dots=True)))

    np.testing.assert_allclose(np.sort(actual), np.sort(table["price"]), atol=0.3)
    assert np.mean(np.square(actual - predicted)) == pytest.approx(
        result.evidence.metrics.cv["mse"], rel=0.01
    )


def test_the_area_under_the_drawn_roc_curve_is_scikit_learns(case):
    sample = case("logistic").evidence.sample
    plot = Drawn(case("logistic"), "roc")

    xs, ys = plot.in_units(max(plot.paths(dots=False), key=len))

    assert np.trapezoid(ys, xs) == pytest.approx(
        roc_auc_score(sample.outcomes.y, sample.held_out[:, 1]), abs=2e-3
    )


def test_calibration_draws_wilsons_intervals(case):
    plot = Drawn(case("logistic"), "calibration")

    _, rates = plot.in_units(plot.paths(dots=True)[0])
    drawn = [plot.in_units(line)[1] for line in plot.paths(dots=False)]

    expected = [binomtest(round(20 * rate), 20).proportion_ci(method="wilson") for rate in rates]
    np.testing.assert_allclose(drawn, expected, atol=2e-3)


def test_coefficient_intervals_are_those_of_statsmodels_on_standardized_columns(case, table):

    X = (table[["area", "age"]] - table[["area", "age"]].mean()) / table[["area", "age"]].std(ddof=0)
    X["villa"] = (table["kind"] == "villa").astype(float)
    expected = sm.OLS(table["price"], sm.add_constant(X)).fit().conf_int().loc[["area", "villa", "age"]]
    plot = Drawn(case("ols"), "coefficients")

    _legend, *lines = plot.paths(dots=False)

    np.testing.assert_allclose([plot.values(line[:, 0], "x") for line in lines], expected, atol=0.1)


def test_penalised_coefficients_do_not_claim_confidence_intervals(case):
    assert {"Range over folds"} == {"Range over folds", "95% interval"} & {
        *Drawn(case("ridge"), "coefficients").texts
    }


@pytest.mark.parametrize("name", ["three classes", pytest.param("long classes", marks=pytest.mark.slow)])
def test_the_confusion_matrix_counts_every_row_once(case, name):
    counts = [int(text) for text in Drawn(case(name), "confusion").texts if text.isdigit()]

    assert sum(counts) == case(name).evidence.data.rows_used


@pytest.mark.slow
def test_only_correct_predictions_lie_on_the_diagonal_among_many_classes(case):
    result = case("fifteen classes")
    cells = np.array([int(text) for text in Drawn(result, "confusion").texts if text.isdigit()]).reshape(
        11, 12
    )

    assert (cells.trace(), cells.sum()) == (result.evidence.confusion.trace(), 450)


def test_a_drift_is_drawn_on_an_axis_that_runs_to_1(case):
    assert "1" in Drawn(case("challenger"), "drift").texts


@pytest.mark.slow
def test_the_curve_of_the_number_of_segments_shows_the_silhouette(case):
    result = case("profiled segments")
    plot = Drawn(result, "tuning")

    drawn = plot.in_units(max(plot.paths(dots=False), key=len))[1]

    np.testing.assert_allclose(
        drawn, [each["silhouette"] for each in result.to_dict()["tuning"]["curve"]], atol=2e-3
    )


def test_the_gains_curve_passes_through_each_tenths_gain(case):
    plot = Drawn(case("decided"), "gains")

    drawn = plot.in_units(max(plot.paths(dots=False), key=len))[1]

    np.testing.assert_allclose(
        drawn[1:], [each["gain"] for each in case("decided").to_dict()["metrics"]["lift"]], atol=2e-3
    )


def test_segment_profiles_are_in_the_columns_own_units(case, table):
    means = table["area"].groupby(case("kmeans").model.predict(table)).mean()
    texts = Drawn(case("kmeans"), "profiles").texts

    assert [*map(float, texts[texts.index("area") + 1 :][:3])] == pytest.approx(means.tolist(), abs=0.5)


def test_the_row_that_a_finding_names_is_marked(case):
    assert {"row 42", "Outlying row"} <= {*Drawn(case("outlier"), "residuals").texts}


@pytest.mark.parametrize(
    ("name", "plot"),
    [
        ("hostile", "coefficients"),
        ("hostile tree", "importances"),
        ("hostile tree", "roc"),
        pytest.param("hostile segments", "profiles", marks=pytest.mark.slow),
        ("hostile components", "loadings"),
    ],
)
def test_markup_in_a_name_stays_text(case, name, plot):
    drawn = Drawn(case(name), plot)

    assert any(HOSTILE in text for text in drawn.texts)
    assert {element.tag.removeprefix(SVG) for element in drawn.root.iter()} <= {
        "svg",
        "rect",
        "path",
        "text",
        "title",
    }


def test_a_plot_that_crashes_says_so_and_spares_the_others(case, monkeypatch):
    whole = draw_plots(case("ridge"))
    monkeypatch.setitem(OF_EVERY_TASK, "folds", lambda result: 1 / 0)

    with pytest.warns(RuntimeWarning, match="fault in foldwise: ZeroDivisionError"):
        plots = draw_plots(case("ridge"))

    assert [plot.name for plot in plots if plot not in whole] == ["folds"]
    assert len(plots) == len(whole)


def test_a_vif_that_could_not_be_computed_gets_no_bar(case):
    evidence = case("ols").evidence
    rows = tuple(replace(row, vif=np.nan) if row.term == "age" else row for row in evidence.fit.coefficients)

    texts = Drawn(replace(case("ols"), evidence=with_fit(evidence, coefficients=rows)), "vif").texts

    assert "area" in texts and "age" not in texts


def test_columns_that_are_blank_in_the_same_rows_get_no_infinite_vif(table):
    rows = table[["area", "age", "price"]].astype(float)
    rows.loc[rows.index[:20], ["area", "age"]] = np.nan

    texts = Drawn(foldwise.evaluate(rows, target="price"), "vif").texts

    assert "area" in texts and not any("∞" in text for text in texts)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.floats(), min_size=1, max_size=3), st.sampled_from([scales.linear, scales.logarithmic]))
def test_an_axis_holds_any_values_and_its_ticks_differ(values, kind):
    scale = kind("x", values)

    shares = scale.share([*values, *(value for value, _ in scale.ticks)])

    assert not ((shares < -1e-3) | (shares > 1 + 1e-3)).any()
    assert 2 <= len({label for _, label in scale.ticks}) == len(scale.ticks) <= 8


def test_a_long_name_is_wrapped_whole_and_shortened_in_the_middle():
    name = "start_" + "middle_" * 12 + "end"

    assert "".join(wrapped(name, INNER)) == name
    assert re.fullmatch(r"start_.*….*_end", shortened(name, 150)) and text_width(shortened(name, 150)) <= 150


def test_actual_against_expected_is_in_claims_per_year(case):
    sample, drawn = case("claims").evidence.sample, Drawn(case("claims"), "actual_expected")
    rows = sample.frame.assign(expected=np.exp(sample.held_out))
    totals = rows.groupby(pd.qcut(rows.expected / rows.years, 10))[["expected", "claims", "years"]].sum()

    expected, actual = drawn.in_units(drawn.paths(dots=True)[0])

    assert np.sort(expected) == pytest.approx(totals.expected / totals.years, abs=0.005)
    assert actual[np.argsort(expected)] == pytest.approx(totals.claims / totals.years, abs=0.005)


def test_counts_of_zero_are_drawn(case):
    drawn = Drawn(case("claims"), "predicted_actual")

    _, actual = drawn.in_units(drawn.paths(dots=True)[0])

    assert actual.min() == pytest.approx(0, abs=0.05)


def test_the_roc_curve_weights_the_rows(case):
    sample, drawn = case("weighted classes").evidence.sample, Drawn(case("weighted classes"), "roc")
    weighted = roc_auc_score(sample.outcomes.y, sample.held_out[:, 1], sample_weight=sample.frame.age)

    alarms, hits = drawn.in_units(max(drawn.paths(dots=False), key=len))

    assert np.trapezoid(hits, alarms) == pytest.approx(weighted, abs=0.001)
    assert weighted != pytest.approx(roc_auc_score(sample.outcomes.y, sample.held_out[:, 1]), abs=0.002)
