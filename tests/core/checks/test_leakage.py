import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

import foldwise
from tests.core.checks.tables import advised, amounts, answers, checked
from tests.sweeps import quick_at

AMOUNTS, ANSWERS = amounts(), answers()
NOISE = np.random.default_rng(7).normal(size=(3, 500))
YES = (ANSWERS.y == "yes").to_numpy()
IRIS = load_iris(as_frame=True).frame.rename(columns={"target": "y"})
Y, SHARE = AMOUNTS.y, 0.5 + NOISE[0] / 10


def leakage(table, **keys):
    return advised("leakage", table, **keys)


@pytest.mark.parametrize(
    ("table", "leaks"),
    quick_at(
        [0, 5, 7, 12, 14, 17],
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
            (AMOUNTS, {"weight": np.exp(NOISE[0]), "lean": np.exp(NOISE[0]) * (1 - Y / 100)}),
            (AMOUNTS, {"rate": NOISE[0], "change": ((Y - 60) / NOISE[0]).where(Y.index % 5 > 0)}),
            (AMOUNTS, {"price": Y / (1 - SHARE), "discount": 100 * SHARE}),
        ],
    ),
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_leak_fails_by_name_and_the_remedy_clears_it(table, leaks):
    table = table.assign(**leaks)

    finding = leakage(table)

    assert (finding.status, set(finding.columns)) == ("FAIL", set(leaks)), finding.message
    assert leakage(table, **finding.change).status == "PASS"


@pytest.mark.parametrize(
    ("table", "status"),
    quick_at(
        [0, 5, 6, 8, 11],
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
    ),
)
def test_what_may_be_honest_never_fails(table, status):
    finding = checked("leakage", table)

    assert finding.status == status, finding.message


@pytest.mark.parametrize(
    ("left", "status"), [(0.00099, "FAIL"), (0.00101, "WARN"), (0.049, "WARN"), (0.051, "PASS")]
)
def test_the_limits_are_on_the_share_of_variance_left(left, status):
    noise = NOISE[0] - np.polyval(np.polyfit(Y, NOISE[0], 1), Y)
    copy = Y + noise / noise.std() * Y.std() * np.sqrt(left / (1 - left)) - Y.mean()

    finding = checked("leakage", AMOUNTS.assign(copy=copy))

    assert finding.status == status
    assert status == "PASS" or finding.value == pytest.approx(1 - np.corrcoef(copy, Y)[0, 1] ** 2)


@pytest.mark.slow
def test_a_leak_is_found_among_more_columns_than_rows_and_noise_is_not():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 600))).add_prefix("x")

    assert leakage(table.assign(y=NOISE[0, :100])).status == "PASS"
    assert leakage(table.assign(y=table.x5 + table.x400 - table.x77)).columns == ("x5", "x77", "x400")


def test_a_listed_feature_is_taken_out_of_the_list():
    finding = leakage(AMOUNTS.assign(copy=Y), features=["a", "copy"])
    assert (finding.status, finding.change) == ("FAIL", {"features": ["a"]})


@pytest.mark.parametrize("leak", [np.exp(NOISE[0]), np.where(NOISE[0] > 0, "gold", "plain")])
def test_values_that_only_one_class_has_warn_though_they_leave_much_of_the_variance(leak):
    table = ANSWERS.assign(card=np.where(YES & (Y.index % 15 > 0), leak, leak.dtype.type(0)))
    finding = leakage(table)
    assert (finding.status, finding.columns, "and in no other" in finding.message) == (
        "WARN",
        ("card",),
        True,
    )


WEEK = np.arange(500)
STEPS = 1 + np.abs(NOISE)
SERIES = {
    "running totals": (STEPS[0].cumsum(), STEPS[1].cumsum()),
    "trends with noise": (2 * WEEK + 3 * NOISE[0], WEEK + NOISE[1]),
    "compound growth": (np.exp(WEEK / 100 + NOISE[0] / 300), np.exp(WEEK / 150 + NOISE[1] / 300)),
}


@pytest.mark.parametrize("name", quick_at([1], SERIES))
def test_series_that_grow_together_are_no_leak_and_a_copy_of_one_still_is(name):
    y, other = SERIES[name]
    table = AMOUNTS.assign(y=y, other=other, week=pd.date_range("2015", periods=500, freq="7D"))
    copy = 3 * y + NOISE[2] * np.diff(y, 2).std() / 10

    assert leakage(table.sample(frac=1, random_state=0), time="week").status == "PASS"
    assert leakage(table).status == "PASS"
    assert leakage(table.drop(columns="week")).status != "FAIL"
    finding = leakage(table.assign(copy=copy), time="week")
    assert (finding.status, finding.columns) == ("FAIL", ("copy",))


def test_a_noisy_copy_fails_in_a_table_sorted_by_its_target():
    assert leakage(AMOUNTS.assign(copy=Y + NOISE[0] / 100).sort_values("y")).status == "FAIL"


def test_a_query_that_averages_the_target_leaks_and_one_over_earlier_rows_does_not():
    table = AMOUNTS.assign(g=Y.index % 200, t=Y.index)
    query = "SELECT * EXCLUDE (g, t), avg(y) OVER (PARTITION BY g {}) AS usual FROM source"
    earlier = "ORDER BY t ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"

    finding = leakage(table, query=query.format(""))
    assert (finding.status, finding.change) == ("FAIL", {"exclude": ["usual"]})
    assert leakage(table, query=query.format(earlier)).status == "PASS"


@pytest.mark.slow
def test_a_strong_interaction_is_no_leak():
    noisy = AMOUNTS.assign(y=(AMOUNTS.a - 10) * (AMOUNTS.b - 10) + NOISE[0] / 4)
    smooth = AMOUNTS.assign(y=3 * NOISE[1] + NOISE[1] * NOISE[2] + NOISE[0] / 20, d=NOISE[1], e=NOISE[2])

    assert [checked("leakage", table).status for table in (noisy, smooth)] == ["PASS", "PASS"]


@pytest.mark.slow
@pytest.mark.parametrize(("others", "status"), [(("", ""), "WARN"), (("upgrade", "renewal"), "PASS")])
def test_a_word_that_marks_one_of_three_classes_warns_unless_the_others_have_words_too(others, status):
    random = np.random.default_rng(0)
    classes = random.choice(3, 600, p=[0.2, 0.35, 0.45])
    own_words = np.where(random.random(600) < 0.7, np.array(["cancelled", *others])[classes], "")
    filler = random.choice(["call", "about", "bill", "price", "slow", "router", "plan", "phone"], (600, 6))
    notes = [" ".join([*words, own]) for words, own in zip(filler, own_words, strict=True)]
    table = pd.DataFrame(
        {"x": random.normal(classes), "note": notes, "y": np.array(["a", "b", "c"])[classes]}
    )

    assert leakage(table, target="y", model="additive").status == status
    advice = foldwise.evaluate(table, target="y", folds=2).findings["performance"]
    assert (advice.change == {"model": "auto", "params": {}}) == (status == "PASS")
