"""The checks on counts, costs and weighted rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from tests.core.checks.tables import checked, judged, remedied, succeeding
from tests.sweeps import quick_at

RANDOM = np.random.default_rng(0)
N = 3_000
X = pd.DataFrame(RANDOM.normal(size=(N, 3)), columns=["a", "b", "c"])
MEAN, YEARS = np.exp(0.3 + 0.6 * X.a - 0.3 * X.b), RANDOM.uniform(0.1, 1, N)
CLAIMS = RANDOM.poisson(YEARS * MEAN**1.5 / 15)
COUNTS, COSTS = X.assign(y=RANDOM.poisson(MEAN)), X.assign(y=100 * MEAN * RANDOM.gamma(1, 1, N))
SPREAD_OUT = X.assign(y=RANDOM.poisson(4 * MEAN * RANDOM.gamma(2, 0.5, N)))


@pytest.mark.parametrize(
    ("table", "keys"),
    quick_at(
        [2, 4],
        [
            (COUNTS, {"model": "poisson"}),
            (COSTS, {"model": "gamma"}),
            (X.assign(y=CLAIMS, years=YEARS), {"model": "poisson", "exposure": "years"}),
            (
                X.assign(y=CLAIMS * RANDOM.uniform(1e3, 2e3, N), years=YEARS),
                {"model": "tweedie", "exposure": "years"},
            ),
            (
                X.assign(y=X.a + RANDOM.normal(size=N) / YEARS**1.5, w=YEARS**3),
                {"model": "ols", "weight": "w"},
            ),
        ],
    ),
)
def test_nothing_fires_where_the_family_is_right(table, keys):
    assert judged(table, **keys).headlines == []


@pytest.mark.parametrize(
    ("table", "family"),
    quick_at(
        [0], [(COUNTS, "poisson"), (COSTS, "gamma"), (COSTS.assign(y=COSTS.y * (COUNTS.y > 0)), "tweedie")]
    ),
)
def test_a_count_or_cost_under_a_gaussian_model_gets_its_family(table, family):
    finding, after = remedied(table, "distribution")
    assert (finding.change["model"], after.findings["distribution"].status) == (family, "PASS")


def test_a_fit_of_the_logarithm_misses_the_total_and_gamma_does_not():
    finding, after = remedied(COSTS, "calibration", params={"target_transform": "log"})
    # The geometric mean of an exponential amount is exp(-Euler's constant) of its mean.
    assert finding.value == pytest.approx(1 - np.exp(-np.euler_gamma), abs=0.03)
    assert (finding.change, after.verdict) == ({"model": "gamma", "params": {}}, "PASS")


def test_overdispersion_is_that_of_statsmodels_and_its_remedy_widens_the_standard_errors():
    quasi = sm.GLM(SPREAD_OUT.y, sm.add_constant(X), sm.families.Poisson()).fit(scale="X2")
    finding, after = remedied(SPREAD_OUT, "equal_variance", model="poisson")

    assert (finding.status, finding.value) == ("WARN", pytest.approx(quasi.scale))
    assert after.to_dict()["coefficients"]["a"]["std_error"] == pytest.approx(quasi.bse["a"], rel=0.05)


@pytest.mark.slow
def test_a_curve_in_the_log_of_a_rate_is_found():
    table = X.assign(years=YEARS, y=RANDOM.poisson(YEARS * MEAN * np.exp(1 - X.c**2 / 2)))
    finding, after = remedied(table, "linearity", model="poisson", exposure="years")
    assert (finding.columns, after.findings["linearity"].status) == (("c",), "PASS")


def test_a_few_wild_counts_stand_apart():
    table = COUNTS.assign(y=COUNTS.y.mask(COUNTS.index.isin([5, 50]), 900))
    finding = checked("outliers", table, model="poisson")
    assert (finding.status, sorted(finding.rows)) == ("FAIL", [6, 51])


def test_a_candidate_is_held_to_the_champion_in_deviance():
    result = succeeding(COUNTS[:1_500], COUNTS[1_500:], {"model": "poisson"}, model="poisson", exclude=["a"])
    finding = result.findings["challenger"]
    assert (finding.status, "deviance" in finding.message) == ("FAIL", True)
