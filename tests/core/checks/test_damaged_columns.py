"""Damage to the rows that the champion was trained on, and sound changes to the same rows."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from foldwise.core.checks.challenger import challenger
from foldwise.core.checks.drift import drift
from foldwise.core.monitoring.versions.champion import Champion
from tests.core.checks.retraining import champion_of, retrained
from tests.core.checks.test_gate import cases, without_ids
from tests.core.shop import CUSTOMERS, ORDERS, built, evidence_of

N = 1_000
SPEND = {"target": "spend", "features": ["age", "balance", "plan"]}
CHURN = SPEND | {"target": "churned", "positive": "1"}
FOREST = SPEND | {"model": "sklearn.ensemble.ExtraTreesRegressor", "params": {"n_estimators": 10}}
HALVED = SPEND | {"query": "SELECT * REPLACE (balance / 2 AS balance) FROM source"}
CHANCE = np.random.default_rng(1).random(N)
NOISE = np.random.default_rng(2).normal(size=N)


def with_outcomes(table, seed=3, noise=10):
    random = np.random.default_rng(seed)
    mean = 2 * table.age + 20 * table.balance + 15 * (table.plan == "plus")
    return table.assign(
        spend=(mean + random.normal(0, noise, len(table))).round(1),
        churned=random.binomial(1, expit((mean - 100) / (2 * noise))),
    )


def customers(n=N):
    random = np.random.default_rng(0)
    columns = {
        "customer_id": [f"C{number}" for number in range(n)],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(n) // 4, unit="D"),
        "age": random.integers(18, 80, n).astype(float),
        "balance": random.normal(size=n).round(2),
        "plan": random.choice(["basic", "plus", "max"], n),
        "share": random.uniform(0.5, 2, n).round(1),
    }
    return with_outcomes(pd.DataFrame(columns))


OLD = customers()


def shuffled(name, table=OLD):
    return table.assign(**{name: np.random.default_rng(4).permutation(table[name])})


def overwritten(name, share, value):
    return OLD.assign(**{name: OLD[name].mask(share > CHANCE, value)})


def a_year_on(correlation):
    balance = correlation * OLD.balance + np.sqrt(1 - correlation**2) * NOISE
    return OLD.assign(age=OLD.age + 1, balance=balance.round(2))


def test_a_shuffled_feature_fails_drift_with_the_rows_changed_and_the_accuracy_lost():
    table = shuffled("age")

    candidate = retrained(OLD, table, SPEND)
    finding = drift(candidate)

    assert (finding.status, finding.columns) == ("FAIL", ("age",))
    assert f"in {np.sum(table.age != OLD.age)} of the 1,000 rows" in finding.message
    assert "mending a leak" in finding.message
    skills = re.search(r"from (0\.\d+) to (0\.\d+)", finding.message).groups()
    scores = [each.metrics.cv["r2"] for each in (champion_of(OLD, SPEND).evidence, candidate)]
    assert list(map(float, skills)) == pytest.approx(scores, abs=0.005)


@pytest.mark.slow
def test_a_shuffled_feature_fails_even_where_the_accuracy_lost_is_within_noise():
    small = with_outcomes(OLD.head(150), noise=70)

    finding = drift(retrained(small, shuffled("balance", small), SPEND))

    assert (finding.status, finding.columns) == ("FAIL", ("balance",))
    assert "skill" not in finding.message


@cases(
    {
        "zeros": (overwritten("age", 0.3, 0), SPEND, "age has become 0"),
        "all zeros": (overwritten("age", 1, 0), SPEND, "age has become 0"),
        "blanks": (overwritten("age", 0.3, np.nan), CHURN, "age has become blank"),
        "a default level": (overwritten("plan", 0.5, "basic"), SPEND, "plan has become 'basic'"),
        "a level shuffled": (shuffled("plan"), SPEND, "plan has taken"),
        "a target of zero": (overwritten("spend", 0.1, 0), SPEND, "spend has become 0"),
        "a target one row down": (OLD.assign(spend=np.roll(OLD.spend, 1)), SPEND, "spend has taken"),
        "classes one row down": (OLD.assign(churned=np.roll(OLD.churned, 1)), CHURN, "churned has taken"),
        "other values": (OLD.assign(balance=NOISE), SPEND, "balance has lost its relation"),
        "in a snapshot": (shuffled("age", with_outcomes(a_year_on(0.8), 5)), CHURN, "age has lost"),
        "weights": (shuffled("age"), SPEND | {"weight": "share"}, "age has taken"),
        "before the first fold": (
            OLD.assign(age=OLD.age.mask(OLD.index < 250, 0)),
            SPEND | {"time": "day"},
            "age has become 0 in 250",
        ),
        "beside a changed query": (shuffled("age"), HALVED, "age has taken"),
    },
    quick=["classes one row down"],
)
def test_lost_values_fail_drift(case):
    table, keys, words = case

    finding = drift(retrained(OLD, table, keys, before=keys | {"query": None}))

    assert (finding.status, words in finding.message) == ("FAIL", True), finding.message


@pytest.mark.slow
@pytest.mark.parametrize(
    "table", [shuffled("age"), overwritten("age", 0.3, 0)], ids=["all rows", "some rows"]
)
def test_damaged_rows_are_matched_without_ids(table):
    finding = drift(retrained(without_ids(OLD), without_ids(table), SPEND))

    assert (finding.status, finding.columns[0]) == ("FAIL", "age")
    assert f"in {np.sum(table.age != OLD.age)} of the 1,000 rows" in finding.message


@pytest.mark.slow
def test_rows_beyond_the_champions_sample_are_compared_too():
    old = customers(50_000)

    finding = drift(retrained(old, shuffled("age", old).sample(frac=1, random_state=0), SPEND))

    assert (finding.status, "of the 20,000 rows" in finding.message) == ("FAIL", True), finding.message


@cases(
    {
        "a snapshot": (OLD, with_outcomes(a_year_on(0), 5), SPEND, "PASS"),
        "an overfitted champion": (OLD, with_outcomes(a_year_on(0), 5), FOREST, "PASS"),
        "a harder year": (OLD, with_outcomes(a_year_on(0), 5, noise=25), CHURN, "PASS"),
        "features move on alone": (OLD, a_year_on(0.7), SPEND, "WARN"),
        "labels move one way": (OLD, overwritten("churned", 0.5, 1), CHURN, "WARN"),
        "totals grow": (OLD, OLD.assign(spend=OLD.spend + 100 * (CHANCE < 0.5) * NOISE**2), SPEND, "WARN"),
        "small totals grow most": (
            OLD.assign(spend=OLD.spend / 500 + 0.1),
            OLD.assign(spend=OLD.spend / 500 + 0.1 + (CHANCE < 0.3) * np.ceil(5 * NOISE**2)),
            SPEND,
            "WARN",
        ),
        "a cap": (OLD, OLD.assign(age=OLD.age.clip(upper=60)), SPEND, "WARN"),
        "levels recoded": (OLD, OLD.assign(plan=OLD.plan + " plan"), SPEND, "WARN"),
        "a few values erased": (OLD, overwritten("age", 0.02, np.nan), SPEND, "PASS"),
        "a few labels corrected": (OLD, overwritten("spend", 0.04, shuffled("spend").spend), SPEND, "PASS"),
        "damage is mended": (shuffled("age"), OLD, SPEND, "PASS"),
        "a known leak is mended": (OLD.assign(balance=9 * OLD.churned + NOISE), OLD, CHURN, "WARN"),
    },
    quick=["a snapshot"],
)
def test_sound_changes_to_the_same_rows_do_not_fail(case):
    old, table, keys, status = case

    finding = drift(retrained(old, table, keys))

    assert finding.status == status, finding.message


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.2, 1])
def test_edited_rows_without_ids_are_not_new_to_an_overfitted_champion(share):
    table = OLD.assign(balance=OLD.balance + (share > CHANCE) * NOISE / 1_000)

    finding = challenger(retrained(without_ids(OLD), without_ids(table), FOREST))

    assert (finding.status, "never saw" in finding.message) == ("PASS", False), finding.message


@pytest.mark.slow
def test_a_log_that_rolls_on_passes_and_one_with_shuffled_keys_fails():
    month = pd.Timedelta(days=61)
    earlier = ORDERS[ORDERS["at"] < ORDERS["at"].max() - month]
    rolled = ORDERS[ORDERS["at"] > ORDERS["at"].min() + month]
    champion = Champion(1, evidence_of(built(CUSTOMERS, {"orders": earlier})), {}, None)

    sound, broken = (
        drift(evidence_of(built(CUSTOMERS, {"orders": log}), champion))
        for log in (rolled, shuffled("id", earlier))
    )

    assert sound.status != "FAIL", sound.message
    assert (broken.status, "skill on those has fallen" in broken.message) == ("FAIL", True), broken.message
