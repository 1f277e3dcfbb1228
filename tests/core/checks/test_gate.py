"""Exports that look sound by themselves and must not replace the champion, and sound ones that must."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from foldwise.core.checks.drift import drift
from foldwise.core.checks.leakage import leakage
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.result import judge
from tests.core.checks.retraining import retrained, trained
from tests.core.forecasting.series import shops
from tests.evidence import from_reader
from tests.sweeps import slow

N = 1_000
CHURN = {"target": "churned", "features": ["charge", "tenure", "plan", "calls"]}
SPEND = CHURN | {"target": "spend"}
TIER = CHURN | {"target": "tier"}
CLAIMS = CHURN | {"target": "claims", "exposure": "years"}
WEIGHTED = CHURN | {"weight": "years"}
DATED = CHURN | {"time": "day"}
SEGMENTS = {"model": "kmeans", "features": ["charge", "tenure"], "params": {"n_clusters": 2}}
LINKED_SEGMENTS = SEGMENTS | {"features": ["charge", "spend"]}
COMPONENTS = {"model": "pca", "features": ["charge", "spend", "tenure"], "params": {"n_components": 2}}


def customers(n=N, first=0, use=1.0, effect=0.05):
    """Customers with four targets. `use` scales their charges, and the outcomes really follow.

    `effect` is that of the charge on the log-odds of leaving.
    """
    random = np.random.default_rng([first, n])
    table = pd.DataFrame(
        {
            "customer_id": [f"C{number}" for number in range(first, first + n)],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(first, first + n) // 2, unit="D"),
            "charge": (use * random.lognormal(4, 0.3, n)).round(2),
            "tenure": random.integers(1, 73, n),
            "plan": random.choice(["basic", "plus"], n),
            "calls": random.poisson(1.5, n),
            "years": random.uniform(0.1, 1, n).round(3),
        }
    )
    risk = effect * (table.charge - 57) - 0.03 * (table.tenure - 36) + 0.4 * table.calls - 1
    return table.assign(
        churned=(random.random(n) < expit(risk)).astype(int),
        spend=(3 * table.charge + 0.5 * table.tenure + random.normal(0, 25, n)).round(2),
        tier=pd.cut(risk + random.logistic(size=n) / 2, [-np.inf, -1, 0, np.inf], labels=[*"abc"]).astype(
            str
        ),
        claims=random.poisson(table.years * np.exp(0.5 - 0.02 * table.tenure)),
    )


OLD = customers()
ADDED = customers(150, N)
GROWN = pd.concat([OLD, ADDED], ignore_index=True)
FRESH = customers(N, N)
CHANCE = np.random.default_rng(1).random(N)


def candidate(table, keys, old=OLD, before=None, is_stored=True):
    return retrained(old, table, keys, before, is_stored)


def times(table, factor, *columns):
    return table.assign(**{name: factor * table[name] for name in columns})


def then(rows):
    return pd.concat([OLD, rows], ignore_index=True)


def inverted(table, where=True):
    return table.assign(churned=np.where(where, 1 - table.churned, table.churned))


def shuffled(table):
    return table.sample(frac=1, random_state=0)


def without_ids(table):
    return table.drop(columns="customer_id")


def renumbered(table):
    return table.assign(customer_id=[f"C{number}" for number in range(len(table))])


def cases(table, quick):
    """Parametrize a test by the table's cases. Only those that `quick` names are in the default run."""
    assert {*quick} <= table.keys()
    marked = [pytest.param(case) if name in quick else slow(case) for name, case in table.items()]
    return pytest.mark.parametrize("case", marked, ids=table.keys())


@cases(
    {
        "exposure in days": (times(GROWN, 365, "years"), CLAIMS, "years has been multiplied by about 360,"),
        "other rows' exposure in months": (times(FRESH, 12, "years"), CLAIMS, "years has been multiplied"),
        "exposure in half years": (times(OLD, 2, "years"), CLAIMS, "years has been multiplied by about 2,"),
        "new rows' exposure in weeks": (then(times(ADDED, 52, "years")), CLAIMS, "in 150 new rows"),
        "weights in thousands": (
            times(GROWN, 1e-3, "years"),
            WEIGHTED,
            "years has been divided by about 1,000",
        ),
        "new rows' weights": (then(times(ADDED, 100, "years")), WEIGHTED, "years has been multiplied"),
        "cents": (times(GROWN, 100, "charge"), CHURN, "charge has been multiplied by about 100,"),
        "other rows in cents": (
            times(FRESH, 100, "charge"),
            CHURN,
            "charge has been multiplied by about 100,",
        ),
        "other rows by the year": (
            times(FRESH, 12, "charge"),
            CHURN,
            "charge has been multiplied by about 12",
        ),
        "new rows in cents": (then(times(ADDED[:20], 100, "charge")), CHURN, "100 in 20 new rows"),
        "new rows in hundreds": (then(times(ADDED, 0.01, "charge")), CHURN, "charge has been divided"),
        "cents from midweek": (
            pd.concat([FRESH[:900], times(FRESH[900:], 100, "charge")]),
            CHURN,
            "100 in 100 new rows",
        ),
        "two columns": (times(FRESH, 30, "charge", "tenure"), CHURN, "tenure has been multiplied"),
        "quarters": (times(GROWN, 3, "charge"), CHURN, "charge has been multiplied by about 3,"),
        "pounds": (OLD.assign(charge=(2.20462 * OLD.charge).round()), CHURN, "kilograms and pounds"),
        "Fahrenheit": (OLD.assign(charge=1.8 * OLD.charge + 32), CHURN, "Celsius and Fahrenheit"),
        "no ids": (shuffled(without_ids(times(GROWN, 4, "charge"))), CHURN, "charge has been multiplied"),
        "segments": (times(FRESH, 100, "charge"), SEGMENTS, "charge has been multiplied"),
        "along time": (then(times(ADDED, 100, "charge")), DATED, "charge has been multiplied"),
        "labels": (inverted(GROWN), CHURN, "churned is inverted in 1,000 rows"),
        "labels, a month on": (
            inverted(shuffled(GROWN)).assign(tenure=GROWN.tenure + 1, charge=1.01 * GROWN.charge),
            CHURN,
            "churned is inverted in 1,000 rows",
        ),
        "labels, and every feature has moved": (
            inverted(OLD).assign(
                charge=OLD.charge + FRESH.charge,
                tenure=OLD.tenure + FRESH.tenure,
                plan=FRESH.plan,
                calls=FRESH.calls,
                day=FRESH.day,
            ),
            CHURN,
            "churned is inverted in 1,000 rows",
        ),
        "labels without ids": (shuffled(without_ids(inverted(GROWN))), CHURN, "churned is inverted"),
        "labels, ids restart": (renumbered(inverted(GROWN[300:])), CHURN, "churned is inverted"),
        "other rows' labels": (renumbered(inverted(FRESH)), CHURN, "churned is inverted in 1,000 new rows"),
        "new rows' labels": (shuffled(then(inverted(ADDED))), WEIGHTED, "inverted in 150 new rows"),
        "later rows' labels": (pd.concat([OLD[150:], inverted(ADDED)]), DATED, "inverted in 150 new rows"),
        "other rows' classes rotated": (
            FRESH.assign(tier=FRESH.tier.map({"a": "b", "b": "c", "c": "a"})),
            TIER,
            "once 'a', 'b' and 'c' are swapped back",
        ),
        "a few rows' target in pounds": (
            then(times(ADDED[:30], 2.20462, "spend")),
            SPEND,
            "are rounded as they used to be",
        ),
        "pounds that are rounded again": (
            then(ADDED.assign(tenure=(2.20462 * ADDED.tenure).round(1).mask(CHANCE[:150] < 0.2))),
            DATED,
            "tenure has been converted",
        ),
        "segments by the quarter": (
            then(times(ADDED, 3, "charge")),
            LINKED_SEGMENTS,
            "by about 3 in 150 new rows",
        ),
        "components by the quarter": (
            then(times(ADDED, 3, "charge")),
            COMPONENTS,
            "by about 3 in 150 new rows",
        ),
        "the latest months' labels": (
            shuffled(then(inverted(FRESH, FRESH.day >= "2026-06-01"))),
            DATED,
            "rows whose day is from 2026-0",
        ),
        "one file's labels": (
            then(inverted(FRESH, FRESH.index // 250 == 1)).drop(columns="day"),
            WEIGHTED,
            "churned is inverted in rows 1,2",
        ),
        "one region's labels": (
            then(inverted(FRESH, CHANCE < 0.25).assign(region=np.where(CHANCE < 0.25, None, "north"))).assign(
                region=lambda rows: rows.region.mask(rows.index < N, "north")
            ),
            CHURN,
            "whose region is blank",
        ),
        "one level of the same rows": (inverted(OLD, OLD.calls == 3), CHURN, "rows whose calls is '3'"),
        "two classes in one plan": (
            then(
                FRESH.assign(tier=FRESH.tier.mask(FRESH.calls == 1, FRESH.tier.replace({"a": "c", "c": "a"})))
            ),
            TIER,
            "rows whose calls is '1'",
        ),
        "new rows by the quarter": (then(times(ADDED, 3, "charge")), DATED, "by about 3 in 150 new rows"),
        "a third of the labels": (inverted(OLD, CHANCE < 0.33), CHURN, "churned is inverted between"),
        "labels recoded": (OLD.assign(churned=OLD.churned + 1), CHURN, "opposite meaning"),
        "classes rotated": (
            GROWN.assign(tier=GROWN.tier.map({"a": "b", "b": "c", "c": "a"})),
            TIER,
            "'a' to 'b', 'b' to 'c' and 'c' to 'a'",
        ),
        "two classes of three": (
            GROWN.assign(tier=GROWN.tier.replace({"b": "c", "c": "b"})),
            TIER,
            "'b' to 'c'",
        ),
        "target negated": (times(GROWN, -1, "spend"), SPEND, "spend is inverted"),
        "other rows negated": (times(FRESH, -1, "spend"), SPEND, "spend has the opposite sign"),
        "scale reversed": (OLD.assign(spend=600 - OLD.spend), SPEND, "spend is inverted"),
        "a feature's levels": (
            OLD.assign(plan=OLD.plan.map({"basic": "plus", "plus": "basic"})),
            CHURN,
            "plan is inverted",
        ),
        "the target's logarithm": (GROWN.assign(spend=np.log(GROWN.spend)), SPEND, "spend is on another"),
        "a feature standardized": (OLD.assign(charge=(OLD.charge - 57) / 17), CHURN, "charge is on another"),
        "two columns swapped": (
            GROWN.assign(tenure=GROWN.charge, charge=GROWN.tenure + 1),
            CHURN,
            "tenure holds the values that charge held",
        ),
        "three columns rotated": (
            OLD.assign(tenure=OLD.charge, charge=OLD.calls, calls=OLD.tenure),
            CHURN,
            "calls holds the values that tenure held",
        ),
        "an older file": (OLD[:800], DATED, "day ends at 2025-02-01, and ended at 2025-05-12"),
        "an older file, no time": (OLD[:800], CHURN, "lacks the newest 20% of the champion's rows"),
        "an older file with a typo": (
            OLD[:800].assign(day=OLD.day.where(OLD.index != 5, pd.Timestamp("2042-01-01"))),
            DATED,
            "day ends at 2025-02-01",
        ),
    },
    quick=[
        "exposure in days",
        "cents",
        "new rows in cents",
        "pounds",
        "labels",
        "labels without ids",
        "a third of the labels",
        "new rows' labels",
        "a few rows' target in pounds",
        "the latest months' labels",
        "target negated",
        "the target's logarithm",
        "two columns swapped",
        "an older file",
    ],
)
def test_a_broken_export_fails_drift(case):
    table, keys, words = case

    finding = drift(candidate(table, keys))

    assert (finding.status, words in finding.message) == ("FAIL", True), finding.message


@cases(
    {
        "more rows": (GROWN, CHURN),
        "a sliding window": (GROWN[150:], DATED),
        "an unfinished period dropped": (OLD[:980], DATED),
        "inflation": (times(GROWN, 1.08, "charge", "spend"), SPEND),
        "doubled in the same rows": (times(GROWN, 2, "charge"), CHURN),
        "the same rows cost 2.2 times as much": (times(GROWN, 2.2, "charge"), CHURN),
        "doubled in real use": (customers(N, N, use=2), CHURN),
        "larger customers": (then(customers(150, N, use=10)), SPEND),
        "new customers": (then(ADDED.assign(tenure=1 + ADDED.index % 3, churned=0)), CHURN),
        "new policies": (then(ADDED.assign(years=ADDED.years / 12, claims=ADDED.index % 25 // 24)), CLAIMS),
        "longer policies": (times(FRESH, 3, "years", "claims"), CLAIMS),
        "a year on": (OLD.assign(tenure=OLD.tenure + 12), CHURN),
        "values pass one way, as lags do": (OLD.assign(tenure=OLD.charge, charge=FRESH.charge), CHURN),
        "corrected labels": (inverted(OLD, CHANCE < 0.05), CHURN),
        "many have since left": (OLD.assign(churned=np.where(CHANCE < 0.6, 1, OLD.churned)), CHURN),
        "classes move up": (OLD.assign(tier=OLD.tier.replace({"a": "b", "b": "c"})), TIER),
        "labels drawn afresh": (
            OLD.assign(churned=(expit(0.05 * (OLD.charge - 57) - 0.03 * (OLD.tenure - 36)) > CHANCE) * 1),
            CHURN,
        ),
        "ids restart, effects reverse": (renumbered(customers(N, N, effect=-0.05)), CHURN),
        "most now leave": (FRESH.assign(churned=np.where(CHANCE < 0.6, 1, FRESH.churned)), CHURN),
        "inflation in other rows": (times(FRESH, 1.61, "charge"), CHURN),
        "real use grows as pounds would": (customers(N, N, use=2.20462), SPEND),
        "real use triples": (customers(N, N, use=3), CHURN),
        "rows sorted by the label": (FRESH.sort_values(["churned", "charge"]), CHURN),
        "most have lately left": (
            then(FRESH.assign(churned=np.where((FRESH.index > 700) & (CHANCE < 0.8), 1, FRESH.churned))),
            DATED,
        ),
    },
    quick=[
        "more rows",
        "larger customers",
        "corrected labels",
        "ids restart, effects reverse",
        "inflation in other rows",
    ],
)
def test_a_sound_retraining_fails_nothing(case):
    result = judge(candidate(*case), advise=False)

    assert result.verdict != "FAIL", [each.message for each in result.findings.values() if each.fired]


@cases(
    {
        "a weaker currency": (then(times(ADDED, 1.3, "charge")), SPEND, "charge is divided by 1.3"),
        "a target's currency": (
            then(times(ADDED, 1.2, "spend")),
            SPEND | {"weight": "years"},
            "spend is divided by 1.2",
        ),
        "a feature mirrored": (then(ADDED.assign(tenure=73 - ADDED.tenure)), DATED, "tenure is mirrored"),
        "a target mirrored": (FRESH.assign(spend=380 - FRESH.spend), SPEND, "spend is mirrored"),
        "with blanks": (
            FRESH.assign(tenure=(73 - FRESH.tenure).mask(CHANCE < 0.03)),
            SPEND,
            "tenure is mirrored",
        ),
        "prices restated": (
            times(OLD, 1.08, "spend"),
            SPEND,
            "spend has been multiplied by 1.08 in the rows",
        ),
        "a dearer product": (then(times(ADDED, 3, "charge").assign(plan="gold")), CHURN, "charge is divided"),
        "segments' use triples": (then(customers(150, N, use=3)), SEGMENTS, "charge is divided by"),
        "components' currency": (then(times(ADDED, 1.4, "charge")), COMPONENTS, "charge is divided by 1."),
    },
    quick=["a weaker currency"],
)
def test_what_may_be_a_broken_export_or_a_real_change_warns_of_both(case):
    table, keys, words = case

    finding = drift(candidate(table, keys))

    assert (finding.status, words in finding.message) == ("WARN", True), finding.message
    assert "either it" in finding.message
    assert words.split()[0] in finding.columns


@pytest.mark.slow
def test_an_effect_that_reverses_everywhere_is_not_taken_for_one_inverted_level():
    def votes(seed, sign):
        random = np.random.default_rng(seed)
        is_urban = random.random(2_000) < 0.4
        x = random.normal(is_urban - 0.4)
        z = random.normal(size=2_000)
        y = random.binomial(1, expit(4 * sign * x + 0.25 * z))
        return pd.DataFrame({"x": x, "z": z, "urban": is_urban, "y": y})

    finding = drift(candidate(votes(1, -1), {"target": "y", "positive": "1"}, votes(0, 1)))

    assert finding.status == "WARN", finding.message


@pytest.mark.slow
def test_a_level_in_which_the_champion_was_always_wrong_is_not_inverted():
    old, new = (inverted(table, table.calls == 3) for table in (OLD, FRESH))

    assert drift(candidate(new, CHURN, old)).status == "PASS"


@pytest.mark.parametrize(
    ("name", "factor", "offset", "units"),
    [slow("distance", 1 / 1.60934, 0, "miles and kilometres"), ("heat", 1.8, 32, "Celsius and Fahrenheit")],
)
def test_a_small_conversion_in_other_rows_fails_drift(name, factor, offset, units):
    old, new = (table.assign(**{name: table.charge / 4}) for table in (OLD, FRESH))
    keys = CHURN | {"features": [name, "tenure"]}

    finding = drift(candidate(new.assign(**{name: factor * new[name] + offset}), keys, old))

    assert (finding.status, f"{name} has been converted between {units}" in finding.message) == ("FAIL", True)


@cases(
    {
        "a feature in pounds": ("charge", "load", 2.20462, WEIGHTED, "FAIL"),
        "a feature in inches": ("charge", "load", 1 / 2.54, SPEND, "FAIL"),
        "a target in pounds": ("spend", "weight", 2.20462, SPEND, "FAIL"),
        "segments in pounds": ("charge", "weight", 2.20462, SEGMENTS, "FAIL"),
        "prices rise": ("charge", "price", 2.2, CHURN, "WARN"),
        "visits grow": ("spend", "visits", 2.2, SPEND, "WARN"),
        "segments' use grows": ("charge", "use", 2.2, SEGMENTS, "WARN"),
        "revenue rises": ("spend", "revenue", 3.3, SPEND, "WARN"),
    },
    quick=["a feature in pounds", "prices rise"],
)
@pytest.mark.slow
def test_the_name_tells_a_conversion_of_unrounded_values_from_growth(case):
    column, name, factor, keys, status = case
    old, new = (table.assign(**{name: table[column] + CHANCE / 100}) for table in (OLD, FRESH))
    keys = keys | {"features": [name if each == column else each for each in keys["features"]]}
    if keys.get("target") == column:
        keys["target"] = name

    finding = drift(candidate(times(new, factor, name), keys, old))

    assert finding.status == status, finding.message
    assert (f"{name} has been converted" in finding.message) == (status == "FAIL")


@pytest.mark.slow
def test_columns_that_grow_together_leave_no_weaker_companion_behind():
    def orders(seed):
        random = np.random.default_rng(seed)
        price = random.lognormal(3.2, 0.25, N)
        z, size, noise = random.normal(size=(3, N))
        return pd.DataFrame(
            {"price": price, "z": z, "size": size, "revenue": 100 + 2 * price + 10 * z + 5 * noise}
        )

    keys = {"model": "kmeans", "params": {"n_clusters": 3}}

    finding = drift(candidate(times(orders(1), 3, "price", "revenue"), keys, orders(0)))

    assert (finding.status, "mirrored" in finding.message) == ("WARN", False), finding.message


@pytest.mark.slow
@pytest.mark.parametrize(("n_customers", "is_refused"), [(8, False), (150, True)])
def test_a_few_customers_with_many_rows_each_cannot_show_inverted_labels(n_customers, is_refused):
    def monthly(table):
        rows = table.loc[table.index.repeat(12)]
        return rows.assign(tenure=rows.tenure + np.arange(len(rows)) % 12)

    old = monthly(OLD[:300])
    new = pd.concat([old, monthly(inverted(ADDED[:n_customers]))])

    finding = drift(candidate(new, CHURN | {"group": "customer_id"}, old))

    assert (finding.status == "FAIL") == is_refused, finding.message


@pytest.mark.slow
def test_a_doubled_score_is_not_taken_for_a_temperature():
    old, new = (
        table.assign(charge=100 + 0.7 * (table.charge - 57)).query("charge < 150") for table in (OLD, FRESH)
    )

    assert drift(candidate(times(new, 2, "charge"), CHURN, old)).status == "WARN"


@pytest.mark.slow
@pytest.mark.parametrize(("signs", "status"), [((-1, 1), "WARN"), ((-1, -1), "FAIL")])
@pytest.mark.parametrize("is_category", [False, True])
def test_a_dominant_effect_that_reverses_is_told_from_inverted_labels(signs, status, is_category):
    def votes(seed, main, minor):
        random = np.random.default_rng(seed)
        x, z = random.normal(size=(2, 2_000))
        effect = 1.5 * np.sign(x) if is_category else 4 * x
        y = random.binomial(1, expit(main * effect + 0.25 * minor * z))
        return pd.DataFrame({"x": np.where(x > 0, "town", "country") if is_category else x, "z": z, "y": y})

    keys = {"target": "y", "positive": "1"}

    assert drift(candidate(votes(1, *signs), keys, votes(0, 1, 1))).status == status


@pytest.mark.parametrize("factor", [slow(1), 1.8])
def test_large_amounts_are_not_taken_for_temperatures(factor):
    old = times(OLD, 10_000, "charge")

    assert drift(candidate(times(old, factor, "charge"), CHURN, old)).status != "FAIL"


@pytest.mark.slow
def test_categories_that_have_changed_places_fail_drift():
    old = OLD.assign(earlier_plan=FRESH.plan)
    keys = CHURN | {"features": [*CHURN["features"], "earlier_plan"]}

    finding = drift(candidate(old.assign(plan=old.earlier_plan, earlier_plan=old.plan), keys, old))

    assert (finding.status, "plan holds the values" in finding.message) == ("FAIL", True), finding.message


def test_an_honest_and_strong_new_column_is_welcome():
    noise = np.random.default_rng(2).normal(size=N)
    table = OLD.assign(survey=2.5 * OLD.churned + noise, locked=(OLD.churned == 0) & (CHANCE < 0.4))

    evidence = candidate(table, CHURN | {"features": [*CHURN["features"], "survey", "locked"]}, before=CHURN)

    assert evidence.metrics.cv["roc_auc"] > 0.97
    assert judge(evidence, advise=False).verdict == "WARN"


@pytest.mark.parametrize("is_stored", [slow(True), False])
@pytest.mark.parametrize(
    "keys",
    [{"id": ["shop", "number"]}, slow({"id": "number", "time": "shop"}), slow({"group": "number"})],
    ids=["composite ids", "ids that repeat along time", "groups"],
)
def test_rows_are_matched_by_several_columns(keys, is_stored):
    old = without_ids(OLD).assign(shop=OLD.index // 100, number=OLD.index % 100 + (OLD.index // 500) * 100)
    keys = CHURN | keys
    # With composite ids, no feature stays as it was.
    new = shuffled(inverted(old)).assign(tenure=old.tenure + 1, charge=old.charge + ("id" in keys) / 7)

    finding = drift(candidate(new, keys, old, is_stored=is_stored))

    assert (finding.status, "churned is inverted" in finding.message) == ("FAIL", True), finding.message


@pytest.mark.slow
@pytest.mark.parametrize("is_stored", [True, False])
def test_tables_beyond_the_sample_are_compared_too(is_stored):
    old = customers(60_000)
    added = customers(3_000, 60_000)
    grown = shuffled(pd.concat([old, added]))
    # Without the champion's table, the new rows can be told only by lying far out.
    rescaled = times(added, 12 if is_stored else 100, "charge")
    exports = [grown, inverted(grown), pd.concat([rescaled, old]), old[:50_000]]

    findings = [drift(candidate(table, CHURN, old, is_stored=is_stored)) for table in exports]

    assert [(finding.status, finding.columns[:1]) for finding in findings] == [
        ("PASS", ()),
        ("FAIL", ("churned",)),
        ("FAIL", ("charge",)),
        ("FAIL", ("day",)),
    ]


CENTS = "SELECT * REPLACE (100 * charge AS charge) FROM source"
TAXED = "SELECT * REPLACE (1.2 * charge AS charge) FROM source"
EARLY = "SELECT * FROM source WHERE day < '2024-10-01'"


@cases(
    {
        "a unit that is asked for": (OLD, None, CENTS, "WARN"),
        "a query that undoes the export's": (times(OLD, 0.01, "charge"), None, CENTS, "PASS"),
        "a derived column's source in cents": (times(OLD, 100, "charge"), TAXED, TAXED, "FAIL"),
        "a new query that hides nothing": (times(OLD, 100, "charge"), None, TAXED, "FAIL"),
        "labels inverted on purpose": (
            OLD,
            None,
            "SELECT * REPLACE (1 - churned AS churned) FROM source",
            "WARN",
        ),
        "a logarithm that is asked for": (OLD, None, CENTS.replace("100 * charge", "ln(charge)"), "WARN"),
        "an older slice": (OLD, None, EARLY, "FAIL"),
        "a newer slice": (OLD, None, EARLY.replace("<", ">"), "WARN"),
    },
    quick=["a unit that is asked for"],
)
@pytest.mark.parametrize("keys", [CHURN, slow(DATED)], ids=["no time", "time"])
def test_a_query_excuses_only_what_it_does_itself(case, keys):
    table, before, query, status = case

    finding = drift(candidate(table, keys | {"query": query}, before=keys | {"query": before}))

    assert finding.status == status, finding.message


@pytest.mark.parametrize("written", [slow("%Y"), slow("%Y-%m"), "%Y-Q1"])
def test_a_stale_table_is_found_by_years_and_by_periods(written):
    old = OLD.assign(day=pd.date_range("2015-01-01", "2024-12-31", N).strftime(written))

    assert drift(candidate(old[:700], DATED, old)).status == "FAIL"


YEARS = OLD.assign(day=pd.date_range("2020-01-01", "2024-12-31", N).normalize())
TWO_YEARS = OLD.assign(day=pd.date_range("2023-01-01", "2024-12-31", N).normalize())
UNDATED = OLD.drop(columns="day")
IS_RARE = CHANCE < 0.03


@cases(
    {
        "80 days short": (YEARS, shuffled(YEARS[:956]), DATED, [True]),
        "80 days short, no time": (YEARS, YEARS[:956], CHURN, [True]),
        "two weeks short": (TWO_YEARS, shuffled(TWO_YEARS[:980]), DATED, [False]),
        "the last rows cut off": (UNDATED, UNDATED[:920], CHURN, [False]),
        "a few last rows deleted": (YEARS, YEARS[:995], DATED, []),
        "rows deleted anywhere": (YEARS, YEARS[~IS_RARE], DATED, []),
        "a placeholder corrected": (
            YEARS.assign(day=YEARS.day.mask(IS_RARE, "2026-12-31")),
            YEARS,
            CHURN,
            [],
        ),
        "dates corrected": (
            YEARS.assign(day=YEARS.day.mask(IS_RARE, YEARS.day + pd.Timedelta(days=1_500))),
            YEARS,
            DATED,
            [],
        ),
    },
    quick=["80 days short"],
)
def test_a_table_that_ends_a_little_early_is_found(case):
    old, table, keys, broken = case

    changes = candidate(table, keys, old).champion_comparison.drift.changes

    assert [change.broken for change in changes if "lacks the" in change.text] == broken


WEAK = OLD.assign(churned=(CHANCE < 0.4).astype(int), region=np.resize([*"abcdefgh"], N))
IS_CORRECTED = np.random.default_rng(2).random(N) < 0.08


@cases(
    {
        "the last rows": (inverted(WEAK, WEAK.index >= 940), ["from 2025-04-15 to 2025-05-14"]),
        "a region": (shuffled(inverted(WEAK, WEAK.region == "c")), ["whose region is 'c'"]),
        "one way": (WEAK.assign(churned=WEAK.churned.mask(WEAK.region == "c", 1)), []),
        "corrected rows come last": (pd.concat([WEAK[~IS_CORRECTED], inverted(WEAK)[IS_CORRECTED]]), []),
        "drawn afresh and sorted": (OLD.assign(region=WEAK.region).sort_values(["churned", "charge"]), []),
    },
    quick=["the last rows"],
)
def test_labels_swapped_in_a_part_of_the_same_rows_need_no_model(case):
    table, places = case

    changes = candidate(table, CHURN, WEAK).champion_comparison.drift.changes

    texts = [change.text for change in changes if change.broken]
    assert len(texts) == len(places), texts
    assert all(place in text for place, text in zip(places, texts, strict=True)), texts


def test_a_pass_counts_the_matched_the_new_and_the_relabelled_rows():
    finding = drift(candidate(inverted(GROWN, GROWN.index.isin([3, 400, 700])), CHURN))

    assert finding.status == "PASS"
    assert "Of 1,150 rows in use, 1,000 matched that table's, which leaves 150 new" in finding.message
    assert "changed in 3 of the matched rows" in finding.message


def test_placeholder_dates_neither_hide_nor_feign_a_stale_table():
    old = OLD.assign(day=OLD.day.where(OLD.index % 10 > 0, pd.Timestamp("2200-01-01")))

    assert "lacks the newest" in drift(candidate(old[:800], CHURN, old)).message
    assert drift(candidate(OLD, CHURN, old)).status != "FAIL"


MONTHS = shops(count=2, n=48)
NEW_MONTHS = shops(count=2, n=50).query("month >= '2014-01-01'")
FORECAST = {"target": "sales", "time": "month", "horizon": 2, "series": ["shop"], "known": ["price"]}


@cases(
    {
        "an older slice": (MONTHS, "SELECT * FROM source WHERE month < '2013-06-01'", "FAIL"),
        "an unfinished month dropped": (MONTHS, "SELECT * FROM source WHERE month < '2013-12-01'", "WARN"),
        "prices in cents": (times(MONTHS, 100, "price"), None, "FAIL"),
        "prices doubled": (times(MONTHS, 2, "price"), None, "WARN"),
        "sales in pounds": (times(MONTHS, 2.20462, "sales"), None, "FAIL"),
        "pounds by a query": (MONTHS, "SELECT * REPLACE (sales * 2.20462 AS sales) FROM source", "WARN"),
        "new prices in cents": (pd.concat([MONTHS, times(NEW_MONTHS, 100, "price")]), None, "FAIL"),
        "plans in cents": (
            pd.concat([MONTHS, times(NEW_MONTHS, 100, "price").assign(sales=np.nan)]),
            None,
            "FAIL",
        ),
        "two more months": (pd.concat([MONTHS, NEW_MONTHS]), None, "PASS"),
    },
    quick=["an older slice"],
)
def test_a_forecast_is_refused_for_the_same_exports(case):
    table, query, status = case

    finding = drift(candidate(table, FORECAST | {"query": query}, MONTHS, FORECAST))

    assert finding.status == status, finding.message


LEFT = (OLD.churned == 1) & (CHANCE < 0.6)


@cases(
    {
        "a flag": (np.where(OLD.churned & (CHANCE < 0.97), "yes", "no"), CHURN),
        "a flag on some, with strays": (np.where(LEFT | (OLD.index % 400 == 1), "yes", "no"), CHURN),
        "an amount": (np.where(LEFT, OLD.charge, 0), CHURN),
        "a reason": (np.where(LEFT, OLD.plan, None), CHURN),
        "one class of three": (np.where((OLD.tier == "b") & (CHANCE < 0.8), "yes", "no"), TIER),
        "a claim's cost": (np.where(OLD.claims > 0, 900 * CHANCE, 0), CLAIMS),
        "nearly the target": (OLD.spend + 20 * CHANCE, SPEND),
    },
    quick=["an amount"],
)
def test_a_new_column_that_follows_the_outcome_fails_leakage(case):
    column, before = case
    keys = before | {"features": [*before["features"], "closing"]}
    table = OLD.assign(closing=column)

    finding = leakage(candidate(table, keys, before=before))

    assert (finding.status, finding.columns) == ("FAIL", ("closing",)), finding.message
    assert leakage(candidate(table, keys, old=table)).status != "FAIL"


def test_an_old_column_that_is_now_overwritten_after_the_outcome_fails_leakage():
    table = OLD.assign(calls=np.where(OLD.churned & (CHANCE < 0.95), -1, 0))

    finding = leakage(candidate(table, CHURN))

    assert (finding.status, finding.columns) == ("FAIL", ("calls",)), finding.message


@pytest.mark.parametrize(
    ("old", "before"),
    [
        (OLD, {"exclude": ["calls"]}),
        slow(OLD, {"features": ["charge", "plan"]}),
        slow(OLD.assign(calls=0), {}),
    ],
    ids=["excluded", "not listed", "constant"],
)
def test_a_column_that_was_set_aside_and_is_now_a_feature_warns(old, before):
    columns = ["charge", "plan", "calls", "churned"]
    keys = {"target": "churned"}

    finding = drift(candidate(OLD[columns], keys, old[columns], keys | before))

    assert (finding.status, "calls is now a feature, and was set aside" in finding.message) == ("WARN", True)


def test_a_column_that_is_in_use_only_because_it_is_read_better_warns_and_blocks_nothing():
    table = OLD.assign(closing=np.where(LEFT, OLD.charge, 0))[["charge", "closing", "churned"]]
    # What earlier rules of reading made of the same cells.
    held = trained(table, {"target": "churned", "kinds": {"closing": "text"}})
    held = from_reader(held, 0)

    result = judge(trained(table, {"target": "churned"}, Champion(1, held, {}, None)), advise=False)

    assert (result.verdict, result.findings["drift"].columns) == ("WARN", ("closing",))


@pytest.mark.slow
def test_a_waiver_that_has_outlived_its_cause_is_pointed_out():
    waived = CHURN | {"waive": {"drift": "charges are in cents now"}}
    in_cents = times(OLD, 100, "charge")

    meant = drift(candidate(in_cents, waived, before=CHURN))
    idle = drift(candidate(in_cents, waived, in_cents))
    reused = drift(candidate(inverted(in_cents), waived, in_cents))

    assert (meant.status, "already there" in meant.message) == ("FAIL", False)
    assert (idle.status, "Remove it from `waive`" in idle.message) == ("WARN", True)
    assert (reused.status, "already there for version 1" in reused.message) == ("FAIL", True)
