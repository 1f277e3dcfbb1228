"""Recall by slice, and the search for a slice in which a class is missed."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import recall_score

import foldwise
from benchmarks.blind_spots import KINDS, found_in
from foldwise.core.interpretation.blind_spots import fisher_log_p
from tests.core.interpretation.results import unchecked


def customers(n=3_000):
    """The logistic model is the true one. Few leave a long contract, so none of those reaches the cutoff."""
    random = np.random.default_rng(0)
    contract = random.choice(["monthly", "one year", "two years"], n, p=[0.5, 0.25, 0.25])
    calls = random.normal(size=n)
    log_odds = np.where(contract == "monthly", 0.6, -2.4) + 0.5 * calls
    left = np.where(log_odds + random.logistic(size=n) > 0, "yes", "no")
    return pd.DataFrame(
        {"contract": contract, "calls": calls, "left": left, "spend": random.uniform(1, 9, n)}
    )


@pytest.mark.parametrize("keys", [{}, {"weight": "spend"}, {"cutoff": "auto"}], ids=str)
def test_a_calibrated_model_is_told_where_it_catches_nothing(keys):
    frame = customers()
    result = foldwise.evaluate(frame, target="left", **keys)
    metrics, rows = result.to_dict()["metrics"], result.out_of_fold
    spot, is_long = metrics["blind_spots"][0], frame.contract != "monthly"
    weight = frame.spend if "weight" in keys else pd.Series(1.0, frame.index)

    def recall(where):
        return recall_score(
            rows.actual[where], rows.prediction[where], pos_label="yes", sample_weight=weight[where]
        )

    assert (spot["rule"], spot["label"]) == ("contract is not monthly", "yes")
    assert (spot["rows"], spot["positives"]) == (is_long.sum(), (frame.left[is_long] == "yes").sum())
    assert (spot["recall"], spot["rest"]["recall"]) == pytest.approx((recall(is_long), recall(~is_long)))
    assert spot["expected"] == pytest.approx(np.average(rows.probability[is_long], weights=weight[is_long]))
    for each in metrics["slices"]["contract"]:
        inside = frame.contract == each["level"]
        assert each["recall"] == pytest.approx(recall(inside))
        assert each["caught"] == ((rows.actual == "yes") & (rows.prediction == "yes"))[inside].sum()
        if "weight" not in keys:
            wilson = stats.binomtest(each["caught"], each["positives"]).proportion_ci(method="wilson")
            assert (each["recall_low"], each["recall_high"]) == pytest.approx(wilson, abs=1e-6)


def test_the_p_value_is_fishers_times_the_slices_searched():
    metrics = unchecked(customers(600), target="left").to_dict()["metrics"]
    spot = metrics["blind_spots"][0]
    counts = [[each["caught"], each["positives"] - each["caught"]] for each in (spot, spot["rest"])]

    exact = stats.fisher_exact(counts, alternative="less").pvalue
    assert spot["p_value"] == pytest.approx(2 * metrics["blind_spots_searched"] * exact, rel=1e-6, abs=0)


@pytest.mark.parametrize("recall", [0.1, 0.5, 0.97])
def test_the_tail_is_the_hypergeometric_one(recall):
    random = np.random.default_rng(0)
    is_caught, inside = random.random(300) < recall, random.random(300) < 0.4

    expected = stats.hypergeom.logcdf(is_caught[inside].sum(), 300, is_caught.sum(), inside.sum())
    assert fisher_log_p(is_caught, inside) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.slow] * (kind != "two classes")) for kind in KINDS]
)
def test_columns_that_have_no_bearing_seldom_give_a_blind_spot(kind):
    alarms = [found_in(kind, 600, seed) for seed in range(20)]

    assert sum(map(bool, alarms)) <= 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_planted_blind_spot_is_named(kind):
    assert found_in(kind, 3_000, 0, planted="one")[0].rule == "region is west"


def test_a_corner_that_neither_column_shows_alone_is_named():
    rule = found_in("two classes", 3_000, 0, planted="two")[0].rule

    assert sorted(rule.split(" and ")) == ["plan is plus", "region is west"]


@pytest.mark.slow
def test_the_churners_on_long_contracts_are_found(reference):
    spots = foldwise.evaluate(str(reference / "telco_churn.csv"), target="Churn").to_dict()["metrics"][
        "blind_spots"
    ]

    assert (spots[0]["rule"], spots[0]["positives"]) == ("Contract is not Month-to-month", 214)
