import numpy as np
import pandas as pd
import pytest

import foldwise
from tests.scoring.tables import fitted

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame({"Order id": np.arange(60) * 3, "age": RANDOM.integers(18, 70, 60).astype(float)})
TABLE["note"] = "kept"
TABLE["spend"] = TABLE["age"] + RANDOM.normal(size=60)
EXPECT = {
    "adult": "age >= 18 -- by law",
    "one row an order": 'count(*) OVER (PARTITION BY "Order id") = 1',
    "paid": "spend > 0",
    "kept": "note = 'kept';",
}


@pytest.fixture(scope="module")
def result():
    return fitted(TABLE, target="spend", expect=EXPECT)


def test_each_unmet_condition_names_its_rows_and_a_blank_meets_it():
    broken = TABLE.copy()
    broken.loc[[4, 9, 11], "age"] = [17, 3, np.nan]
    broken.loc[59, "Order id"] = 0
    with pytest.raises(foldwise.InputError, match=r"(?s)'adult'.* rows 5 and 10; 'one row.* rows 1 and 60\."):
        foldwise.evaluate(broken, target="spend", expect=EXPECT)


def test_scoring_tests_the_columns_that_it_has_but_never_the_target(result):
    assert len(result.predict(TABLE[["age"]])) == len(result.predict(TABLE.assign(spend=-1))) == 60
    for broken, name in ((TABLE.assign(age=5), "adult"), (TABLE.assign(note="lost"), "kept")):
        with pytest.raises(foldwise.InputError, match=f"'{name}'.*rows 1, 2, 3, 4, 5 and 55 more"):
            result.predict(broken)


@pytest.mark.parametrize(
    ("condition", "cause"),
    [("age >", "not a SQL condition"), ("agee > 1", "agee"), ("age + 1", "not true or false")],
)
def test_a_condition_that_cannot_be_tested_is_named(condition, cause):
    with pytest.raises(foldwise.InputError, match=f"expect.mine.*{cause}"):
        foldwise.evaluate(TABLE, target="spend", expect={"mine": condition})
