"""A repeated value that stands apart gets its own effect in the additive model."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from foldwise.core.models.solvers.additive.special_values import find_special_values
from foldwise.core.training.fitting import train
from tests.core.models.test_additive import fitted
from tests.sweeps import quick_at
from tests.tables import study_of

pytestmark = pytest.mark.filterwarnings("error")


def applicants(special, rows=5_000):
    """Risk that falls with `months`. `special` maps a value to its share of the rows and its log-odds."""
    random = np.random.default_rng(0)
    months = random.integers(0, 80, rows).astype(float)
    draw = random.random(rows)
    ends = np.cumsum([share for share, _ in special.values()])
    months = np.select([draw < end for end in ends], list(special), months)
    odds = np.select([months == value for value in special], [each for _, each in special.values()], np.nan)
    odds = np.where(np.isnan(odds), 0.5 - months / 30, odds)
    months[-100:] = np.nan
    bad = np.where(random.random(rows) < expit(odds), "yes", "no")
    return pd.DataFrame({"months": months, "income": random.normal(size=rows), "bad": bad})


def risk(model, months):
    return model.output(pd.DataFrame({"months": np.asarray(months, dtype=float), "income": 0.0}))[:, 1]


CODES = {
    "negative": {-9: (0.03, 1), -8: (0.03, -2.5), -7: (0.34, -2)},
    "nines": {998: (0.03, -3), 999: (0.03, 1.5)},
    "next to 0": {-2: (0.015, 2.5), -1: (0.015, -3)},
    "both ends": {-999: (0.03, -3), 99: (0.03, 1.5)},
}
AMOUNTS = {
    "spike at 0": {0: (0.06, -2.5)},
    "spike within": {36: (0.05, 2)},
    "far": {500: (0.02, 2), 600: (0.02, -2)},
}


@pytest.mark.parametrize(
    ("shape", "name"), quick_at([0, 5, 8, 11], product(["lines", "steps"], CODES | AMOUNTS))
)
def test_each_special_value_gets_its_own_rate_and_its_neighbours_keep_theirs(name, shape):
    special = (CODES | AMOUNTS)[name]
    frame = applicants(special)
    observed = (frame.bad == "yes").groupby(frame.months).mean()[list(special)]
    others = np.array([1, 20, 35, 37, 78])

    model = fitted(frame, target="bad", params={"shape": shape}).model

    np.testing.assert_allclose(risk(model, list(special)), observed, atol=0.04)
    np.testing.assert_allclose(risk(model, others), expit(0.5 - others / 30), atol=0.07)


@pytest.mark.parametrize(("shape", "name"), quick_at([3, 4], product(["lines", "steps"], CODES)))
def test_monotone_holds_for_the_amounts_and_leaves_the_codes_free(name, shape):
    frame = applicants(CODES[name])
    observed = (frame.bad == "yes").groupby(frame.months).mean()[list(CODES[name])]

    model = fitted(frame, target="bad", params={"shape": shape, "monotone": {"months": "down"}}).model

    np.testing.assert_allclose(risk(model, observed.index), observed, atol=0.04)
    # The sweep goes past the greatest amount, where it must not drift towards a code.
    assert np.diff(risk(model, np.linspace(0, 95, 400))).max() < 1e-14


@pytest.mark.parametrize("name", quick_at([0], AMOUNTS))
def test_monotone_still_holds_at_a_special_value_that_is_an_amount(name):
    model = fitted(applicants(AMOUNTS[name]), target="bad", params={"monotone": {"months": "down"}}).model
    assert np.diff(risk(model, np.arange(0, 700, 0.5))).max() < 1e-14


def test_a_code_in_a_pair_is_not_taken_for_the_nearest_amount():
    random = np.random.default_rng(0)
    months = np.where(random.random(3_000) < 0.2, 999, random.uniform(0, 80, 3_000))
    income = random.uniform(-1, 1, 3_000)
    slope = np.where(months == 999, -1, months / 40)
    frame = pd.DataFrame({"months": months, "income": income, "y": slope * income})

    model = fitted(frame.assign(y=frame.y + random.normal(0, 0.2, 3_000)), target="y").model

    output = model.output(pd.DataFrame({"months": [79.0, 999.0], "income": 0.8}))
    np.testing.assert_allclose(output, [0.8 * 79 / 40, -0.8], atol=0.15)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([1, 2, 3, 4, 5, 98, 99], [98, 99]),
        ([-999, *range(-20, 30)], [-999]),
        ([*range(100)], []),
        ([*range(-3, 30)], []),
        ([9, 19, 29, 49, 59, 99, 999], []),
        ([0, 1, 2, 3, 4, 1_000], []),
    ],
    ids=["survey", "temperatures", "percentages", "signed", "prices", "doses"],
)
def test_only_what_looks_typed_and_stands_apart_is_a_code(values, codes):
    column = np.repeat(np.array(values, dtype=float), 40)
    noise = np.random.default_rng(0).normal(size=(1, len(column)))
    assert find_special_values(column, column, noise, "lines", only_codes=False).codes.tolist() == codes


def test_a_blank_is_not_scored_at_a_mean_that_a_code_has_pulled_away():
    random = np.random.default_rng(0)
    months = np.where(random.random(1_000) < 0.2, 999, random.integers(0, 60, 1_000))
    table = pd.DataFrame(
        {"months": months, "y": np.where(months == 999, 30, months) + random.normal(size=1_000)}
    )
    study = study_of(table, target="y", model="additive")

    model = train(study, study.plan.folds.everything).model

    assert model.output(pd.DataFrame({"months": [np.nan]}))[0] == pytest.approx(table.y.mean(), abs=0.1)
