"""Faults that only the rows added since the champion have, and real changes that look like them."""

import numpy as np
import pandas as pd
import pytest

from foldwise.core.checks.drift import drift
from tests.core.checks.retraining import retrained
from tests.core.checks.test_damaged_columns import CHURN, SPEND, customers, with_outcomes

pytestmark = pytest.mark.slow

OLD = customers(1_400)[:1_000]
NEW = customers(1_400)[1_000:]
FILTERED = SPEND | {"query": "SELECT * FROM source WHERE share < 1.95", "weight": "share", "time": "day"}


def drift_with(added, keys):
    return drift(retrained(OLD, pd.concat([OLD, added]), keys, is_stored=False))


@pytest.mark.parametrize(
    ("columns", "keys", "words"),
    [
        ({"age": 0.0}, SPEND, "age has become 0 in 400 of 400 new rows"),
        ({"age": 50.0}, CHURN, "age has become 50"),
        ({"age": np.nan}, FILTERED, "age has become blank"),
        ({"age": NEW.age.mask(NEW.index >= 1_200, 0)}, SPEND, "age has become 0 in 200 of 400"),
        ({"spend": 0.0}, SPEND, "spend has become 0"),
        ({"age": NEW.balance, "balance": NEW.age}, SPEND, "age holds the values of balance"),
        ({"age": np.log(NEW.age)}, SPEND, "age is on another scale"),
        ({"spend": np.roll(NEW.spend, 1)}, FILTERED, "spend holds the value of the row above"),
        ({"churned": np.roll(NEW.churned, -1)}, CHURN, "churned holds the value of the row below"),
    ],
)
def test_a_column_that_is_damaged_in_the_new_rows_fails(columns, keys, words):
    finding = drift_with(NEW.assign(**columns), keys)

    assert finding.status == "FAIL"
    assert words in finding.message


@pytest.mark.parametrize(
    ("added", "keys"),
    [
        (with_outcomes(NEW.assign(age=30.0)).eval("spend = 1.3 * spend + 20"), SPEND),
        (with_outcomes(NEW.assign(plan="max")).eval("spend = 1.3 * spend"), SPEND),
        (NEW.eval("spend = spend - 2 * age + 100"), SPEND),
        (NEW.assign(churned=0), CHURN),
    ],
    ids=["one cohort after inflation", "one plan after inflation", "an effect has gone", "none has left yet"],
)
def test_a_real_change_in_the_new_rows_does_not_fail(added, keys):
    assert drift_with(added, keys).status != "FAIL"
