import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from tests.core.checks.tables import amounts, answers, following, judged

AMOUNTS, ANSWERS = amounts(), answers()
NOISE = np.random.default_rng(7).normal(size=(3, 500))
YES = (ANSWERS.y == "yes").to_numpy()
IRIS = load_iris(as_frame=True).frame.rename(columns={"target": "y"})
Y, SHARE = AMOUNTS.y, 0.5 + NOISE[0] / 10


def leakage(table, **keys):
    return judged(table, **keys).findings["leakage"]


@pytest.mark.parametrize(
    ("table", "leaks"),
    [
        (AMOUNTS, {"copy": Y}),
        (AMOUNTS, {"first": 2 * Y + NOISE[0] / 50, "second": -Y}),
        (AMOUNTS.assign(y=np.exp(Y / 4)), {"logged": Y}),
        (AMOUNTS, {"mostly_filled": Y.where(Y.index % 4 > 0)}),
        (
            AMOUNTS.assign(y=(Y - 68).clip(0)),
            {"of_a_target_that_is_mostly_zero": (Y - 68).clip(0) + NOISE[0] / 100},
        ),
        (AMOUNTS, {"revenue": Y + 1e3 * NOISE[0], "cost": 1e3 * NOISE[0]}),
        (AMOUNTS, {"net": (Y * SHARE).where(Y.index % 9 > 0), "tax": Y * (1 - SHARE)}),
        (AMOUNTS, {"price": Y / np.exp(NOISE[0]), "quantity": np.exp(NOISE[0])}),
        (AMOUNTS, {"large": Y - NOISE[0] - NOISE[1] / 50, "small": NOISE[0], "tiny": NOISE[1] / 50}),
        (ANSWERS, {"flag": YES * 1.0}),
        (ANSWERS, {"refund": YES * np.exp(NOISE[0])}),
        (ANSWERS, {"score": np.abs(NOISE[0]) * np.where(YES, 1, -1)}),
        (ANSWERS, {"closed on": np.where(YES, NOISE[0], np.nan)}),
        (ANSWERS, {"reason": np.where(YES, np.where(NOISE[0] > 0, "price", "moved"), None)}),
        (ANSWERS, {"code": np.where(YES, 2, np.where(NOISE[0] > 0, 1, 3))}),
        (ANSWERS, {"left": YES & (NOISE[0] > 0), "expelled": YES & (NOISE[0] <= 0)}),
        (IRIS.assign(y=IRIS.y.map(dict(enumerate("xyz")))), {"copy": IRIS.y + NOISE[0, :150] / 50}),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_leak_fails_by_name_and_the_remedy_clears_it(table, leaks):
    table = table.assign(**leaks)

    finding = leakage(table)

    assert (finding.status, set(finding.columns)) == ("FAIL", set(leaks)), finding.message
    assert leakage(table, **following(finding.remedy)).status == "PASS"


@pytest.mark.parametrize(
    ("table", "status"),
    [
        (amounts(noise=0), "PASS"),
        (amounts(noise=0.001), "PASS"),
        (amounts(8), "PASS"),
        (AMOUNTS.assign(y=Y + 3 * AMOUNTS.a), "PASS"),
        (AMOUNTS.assign(y=Y + 20 * AMOUNTS.a), "WARN"),
        (AMOUNTS.assign(y=Y + 500 * AMOUNTS.a), "WARN"),
        (AMOUNTS[["a"]].assign(y=2 * AMOUNTS.a + 1), "WARN"),
        (AMOUNTS[["a", "b"]].assign(y=AMOUNTS.a + AMOUNTS.b), "WARN"),
        (pd.concat([AMOUNTS, AMOUNTS.drop(columns="region").sum().to_frame().T]), "PASS"),
        (ANSWERS.assign(y=np.where(ANSWERS.a == ANSWERS.a.max(), "yes", "no")), "PASS"),
        (ANSWERS.assign(closed=np.where(YES & (NOISE[0] > 0), NOISE[1], np.nan)), "WARN"),
        (IRIS.assign(y=IRIS.y == 0), "WARN"),
        (IRIS.assign(y=IRIS.y.map(dict(enumerate("xyz")))), "PASS"),
    ],
)
def test_what_may_be_honest_never_fails(table, status):
    finding = leakage(table)

    assert finding.status == status, finding.message


@pytest.mark.parametrize(
    ("left", "status"), [(0.00099, "FAIL"), (0.00101, "WARN"), (0.049, "WARN"), (0.051, "PASS")]
)
def test_the_limits_are_on_the_share_of_variance_left(left, status):
    noise = NOISE[0] - np.polyval(np.polyfit(Y, NOISE[0], 1), Y)
    copy = Y + noise / noise.std() * Y.std() * np.sqrt(left / (1 - left)) - Y.mean()

    finding = leakage(AMOUNTS.assign(copy=copy))

    assert finding.status == status
    assert status == "PASS" or finding.value == pytest.approx(1 - np.corrcoef(copy, Y)[0, 1] ** 2)


def test_a_leak_is_found_among_more_columns_than_rows_and_noise_is_not():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 600))).add_prefix("x")

    assert leakage(table.assign(y=NOISE[0, :100])).status == "PASS"
    assert leakage(table.assign(y=table.x5 + table.x400 - table.x77)).columns == ("x5", "x77", "x400")


def test_a_listed_feature_is_not_offered_for_exclusion_which_would_be_refused():
    finding = leakage(AMOUNTS.assign(copy=Y), features=["a", "copy"])

    assert (finding.status, finding.remedy, "out of `features`" in finding.message) == ("FAIL", None, True)
