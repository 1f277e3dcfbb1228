"""Scores by slice, and the search for a weak one."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import mean_absolute_error, roc_auc_score

import foldwise
from benchmarks.slices import KINDS, named, table
from foldwise.core.interpretation.bands import bands
from tests.core.interpretation.results import unchecked
from tests.tables import houses, keys_for, policies


def test_a_slice_has_the_scores_and_rates_of_its_out_of_fold_rows():
    frame = houses(900).assign(agent=lambda frame: np.where(frame.index % 3, "Kim", "Lee"))
    result = foldwise.evaluate(frame, **keys_for("logistic", slices=["AGENT", "town"], metric="roc_auc"))
    slices = result.to_dict()["metrics"]["slices"]

    assert [each["level"] for each in slices["town"]] == ["Ash", "Birch", "Cedar", "blank"]
    for ours, (level, rows) in zip(slices["agent"], result.out_of_fold.groupby(frame.agent), strict=True):
        sold = rows.actual == "yes"
        assert (ours["level"], ours["rows"]) == (level, len(rows))
        assert ours["score"] == pytest.approx(roc_auc_score(sold, rows.probability))
        assert ours["accuracy"] == pytest.approx((rows.actual == rows.prediction).mean())
        assert (ours["actual"], ours["expected"]) == pytest.approx((sold.mean(), rows.probability.mean()))
        wilson = stats.binomtest(sold.sum(), len(rows)).proportion_ci(method="wilson")
        assert (ours["actual_low"], ours["actual_high"]) == pytest.approx(wilson)


def test_the_interval_of_a_mean_error_is_about_that_of_the_t_test():
    frame = houses(1_500, blanks=False)
    result = foldwise.evaluate(frame, **keys_for("ridge", slices="town", metric="mae"))
    ours, rows = result.to_dict()["metrics"]["slices"]["town"][0], result.out_of_fold[frame.town == "Ash"]

    low, high = stats.ttest_1samp((rows.actual - rows.prediction).abs(), 0).confidence_interval()
    assert ours["score"] == pytest.approx(mean_absolute_error(rows.actual, rows.prediction))
    assert ours["score_high"] - ours["score_low"] == pytest.approx(high - low, rel=0.3)


def test_actual_and_expected_are_weighted_and_per_unit_of_exposure():
    frame = policies()
    keys = {"features": ["age", "power"], "exposure": "years", "weight": "share", "slices": "region"}
    result = foldwise.evaluate(frame, target="claims", model="poisson", **keys)
    south = result.to_dict()["metrics"]["slices"]["region"][2]

    rows, held_out = frame[frame.region == "south"], result.out_of_fold[frame.region == "south"]
    assert south["actual"] == pytest.approx(rows.share @ rows.claims / (rows.share @ rows.years))
    assert south["ratio"] == pytest.approx(rows.share @ rows.claims / (rows.share @ held_out.prediction))
    assert south["expected"] < south["actual_low"]


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (np.arange(1.0, 101), ["1 to 20", "21 to 40", "41 to 60", "61 to 80", "81 to 100"]),
        ([0.0, 1, 1, np.nan], ["0", "1", "blank"]),
        ([0.0] * 80 + [*range(1, 21)], ["0", "1 to 20"]),
        ([1000.001, 1000.002], ["1000.001", "1000.002"]),
        (pd.to_datetime(["2024-01-31", "2024-02-29"]), ["2024-01-31", "2024-02-29"]),
        ([np.nan, np.nan], ["blank"]),
    ],
)
def test_bands_are_named_by_the_values_that_they_hold(values, labels):
    found = bands("x", pd.Series(values))

    assert list(found.labels) == labels
    assert sorted({*found.codes}) == list(range(len(labels)))


def test_a_slice_that_is_no_column_is_refused():
    with pytest.raises(foldwise.InputError, match=r"no column 'twon', named in slices.*town"):
        foldwise.evaluate(houses(), **keys_for("ridge", slices="twon"))


@pytest.mark.parametrize(
    "kind",
    [
        "Gaussian",
        "two classes",
        pytest.param("rare class", marks=pytest.mark.slow),
        pytest.param("three classes", marks=pytest.mark.slow),
        pytest.param("counts", marks=pytest.mark.slow),
    ],
)
def test_a_planted_weak_slice_is_named(kind):
    metrics = unchecked(
        table(kind, 12_000 if kind == "rare class" else 4_000, 0, True), target="y", **KINDS[kind]
    ).to_dict()["metrics"]

    assert "region is west" in metrics["weak_slice"]["rule"]
    assert metrics["weak_slice"]["p_value"] < 0.01
    assert "region" in metrics["slices"]


def test_a_weak_corner_of_two_columns_is_named_with_the_way_that_it_leans():
    frame = table("Gaussian", 4_000, 0, False)
    corner = (frame.region == "west") & (frame.plan == "plus")
    frame["y"] += 2 * corner
    weak = unchecked(frame).to_dict()["metrics"]["weak_slice"]

    assert sorted(weak["rule"].split(" and ")) == ["plan is plus", "region is west"]
    assert (weak["fault"], weak["rows"]) == ("bias", corner.sum())
    assert weak["actual_low"] > weak["expected"]


@pytest.mark.parametrize(
    ("kinds", "tables"),
    [(["Gaussian", "two classes", "counts"], 1), pytest.param(KINDS, 5, marks=pytest.mark.slow)],
)
def test_sound_tables_seldom_get_a_weak_slice(kinds, tables):
    alarms = [rule for kind in kinds for rule in named(kind, 600, tables, False)]

    assert sum(map(bool, alarms)) <= 0.05 * len(alarms)
