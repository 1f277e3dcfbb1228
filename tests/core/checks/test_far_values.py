"""Rows with a far value that spoil the model for the others, and far values that are real."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from foldwise.core.checks.outliers import scaled
from foldwise.core.checks.searches.gaps import beyond_a_gap
from tests.core.checks.retraining import trained

N = 1_000
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal(50, 10, (N, 3)).round(1), columns=["a", "b", "c"])
NOISE = RANDOM.normal(size=N)
SEGMENT = RANDOM.integers(0, 3, N)
DAYS = RANDOM.integers(30, 366, N).astype(float)
IS_FIRST = np.arange(N) < 10


def outliers(table, **keys):
    return scaled(trained(table, keys))


@pytest.mark.parametrize(("n_rows", "factor"), [(1, 1000), (5, 100), (20, 10), (200, 1000), (20, -10)])
def test_values_in_another_unit_lie_beyond_a_gap(n_rows, factor):
    is_wrong = np.arange(N) < n_rows
    assert np.array_equal(beyond_a_gap(np.where(is_wrong, factor, 1) * TABLE.a.to_numpy()), is_wrong)


def test_long_tails_and_large_populations_leave_no_gap():
    random = np.random.default_rng(0)
    columns = [random.lognormal(0, sigma, n) for sigma in (1, 2, 3) for n in (500, 5_000)]
    columns += [random.pareto(1, N), random.poisson(0.3, N), np.where(SEGMENT, TABLE.a, 10 * TABLE.a)]
    assert not any(beyond_a_gap(column.astype(float)).any() for column in columns)


@pytest.mark.slow
def test_different_far_values_fail_unless_their_targets_show_that_they_are_real():
    far = TABLE.assign(a=TABLE.a.mask(IS_FIRST, 1000 * TABLE.a))

    finding = outliers(far.assign(y=2 * TABLE.a + 5 * NOISE), target="y")
    saturating = outliers(far.assign(y=2 * far.a.clip(upper=90) + 5 * NOISE), target="y")

    assert (finding.status, finding.columns, finding.rows) == ("FAIL", ("a",), tuple(range(1, 11)))
    assert saturating.status == "PASS"


@pytest.mark.slow
def test_far_values_in_several_columns_fail_a_weak_model():
    y = np.random.default_rng(1).random(N) < expit((TABLE.sum(axis=1) - 150) / 20)
    table = TABLE.mask(np.arange(N)[:, None] // 10 == np.arange(3), 65535).assign(y=y)

    finding = outliers(table, target="y")

    assert (finding.status, finding.columns) == ("FAIL", ("a", "b", "c"))


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"model": "kmeans"}, {"model": "pca", "params": {"n_components": 2}}])
def test_a_code_fails_a_model_without_a_target_and_a_real_segment_does_not(keys):
    table = (TABLE / 4).add(30 * np.column_stack([SEGMENT, SEGMENT == 1, SEGMENT == 2]))
    wholesale = table.mul(np.where(IS_FIRST, 100, 1), axis=0)

    assert outliers(table.assign(a=table.a.mask(IS_FIRST, 65535)), **keys).status == "FAIL"
    assert outliers(wholesale, **keys).status != "FAIL"


@pytest.mark.slow
def test_a_far_exposure_fails_unless_its_counts_are_as_large():
    written = np.where(IS_FIRST, 9999, DAYS)
    rate = np.exp(TABLE.a / 30) / 1000
    findings = [
        outliers(
            TABLE.assign(days=written, y=RANDOM.poisson(rate * days)),
            target="y",
            exposure="days",
            model="poisson",
        )
        for days in (DAYS, written)
    ]

    assert [finding.status for finding in findings] == ["FAIL", "PASS"]


@pytest.mark.slow
def test_a_far_weight_fails_unless_it_is_a_precision():
    weight = np.where(IS_FIRST, 9999, DAYS // 100 + 1)
    findings = [
        outliers(TABLE.assign(w=weight, y=TABLE.a + 15 * noise), target="y", weight="w")
        for noise in (NOISE, NOISE / np.sqrt(weight))
    ]

    assert [finding.status for finding in findings] == ["FAIL", "PASS"]
