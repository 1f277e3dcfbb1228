"""What scheduled scoring notices in the table that it is given."""

import os
import time
from functools import cache

import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.core.experiment import ReadOptions, Scoring
from foldwise.core.monitoring.drift.rows_to_score import faults_of_batch
from foldwise.core.monitoring.units.samples import ColumnSamples
from foldwise.reading.addresses import source_stamp
from foldwise.reading.table_sources import TableSources
from foldwise.resources.scheduled_scoring import write_scheduled_scores
from foldwise.resources.tracking.registry import Registry
from foldwise.scoring import Scorer
from tests.pipeline.desk import sales
from tests.scoring.tables import fitted
from tests.sweeps import quick_at
from tests.tables import cross_validated


def accounts(seed, n=400):
    """Return a table in which `spend` has a long tail and `years` is an exposure."""
    rng = np.random.default_rng(seed)
    table = sales(seed, n).assign(spend=rng.lognormal(3, 1.5, n), years=rng.uniform(0.2, 1, n))
    return table.assign(units=rng.poisson(table.years * table.visits))


@pytest.fixture(scope="module")
def evidence():
    keys = {"target": "units", "exposure": "years", "model": "poisson", "folds": 2}
    return foldwise.evaluate(accounts(1), **keys).evidence


@pytest.mark.parametrize(
    ("change", "found"),
    [
        (lambda rows: rows.assign(price=rows.price * 100), ["price has been multiplied by about 100"]),
        (lambda rows: rows.assign(price=rows.price / 1000), ["price has been divided by about 1,000"]),
        (lambda rows: rows.assign(years=rows.years * 10)[:20], ["years has been multiplied by about 10"]),
        (
            lambda rows: rows.nlargest(30, "price").eval("price = 100 * price"),
            ["price has been multiplied by about 140"],
        ),
        (lambda rows: rows, []),
        (lambda rows: rows.assign(price=rows.price * 3), []),
        (lambda rows: rows.nlargest(30, "spend"), []),
        (lambda rows: rows.nsmallest(30, "spend"), []),
        (lambda rows: rows.assign(years=10.0), []),
        (lambda rows: rows.assign(price=np.nan), []),  # The model makes no use of it.
    ],
)
def test_another_unit_is_told_from_growth_and_from_a_special_group(evidence, change, found):
    with Scorer(evidence).open(change(accounts(2)), ReadOptions()) as table:
        assert faults_of_batch(evidence, table) == found


def borrowers(seed, n=600):
    """Return a table in which all columns but `noise` matter, and only `limit` goes with another."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "id": [f"c{seed}-{k}" for k in range(n)],
            "used": (100 * rng.beta(1.2, 2, n)).round(1),
            "income": rng.lognormal(10.7, 0.4, n).round(),
            "balance": rng.lognormal(6, 1.5, n).round(2),
            "days": rng.integers(0, 3_650, n),
            "noise": rng.normal(50, 10, n),
            "sex": rng.choice(["F", "M"], n),
        }
    )
    rows["limit"] = rows.income * rng.lognormal(-2, 0.1, n)
    signal = rows.eval("used - income / 1000 + balance / 200 - days / 50") + 40 * (rows.sex == "M")
    return rows.assign(y=signal + rng.normal(size=n))


@cache
def model_of_borrowers(**keys):
    return cross_validated(borrowers(0), target="y", id="id", folds=2, **keys).evidence


def faulty_columns(rows, **keys):
    evidence = model_of_borrowers(**keys)
    with Scorer(evidence).open(rows, ReadOptions()) as table:
        return [clause.split()[0] for clause in faults_of_batch(evidence, table)]


BROKEN = {
    "fraction": {"used": lambda rows: rows.used / 100},
    "blank": {"used": np.nan},
    "renamed": {"sex": lambda rows: rows.sex.map({"F": "Female", "M": "Male"})},
    "monthly": {"income": lambda rows: (rows.income / 12).round()},
    "cents": {"balance": lambda rows: rows.balance * 100},
    "years": {"days": lambda rows: (rows.days / 365).round(2)},
    "zero": {"income": 0},
}


@pytest.mark.parametrize("fault", quick_at({0, 1, 2}, list(BROKEN)))
@pytest.mark.parametrize("seed", quick_at({0}, [1, 0]), ids=["new ids", "same ids"])
def test_a_broken_column_is_found(fault, seed):
    assert faulty_columns(borrowers(seed).assign(**BROKEN[fault])) == list(BROKEN[fault])


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"model": "additive", "weight": "noise"},
        {"time": "noise"},
        {"model": "sklearn.linear_model.Ridge"},
        {"query": "SELECT *, sqrt(noise) AS root FROM source"},
    ],
)
def test_broken_columns_are_found_under_other_settings(keys):
    assert faulty_columns(borrowers(1), **keys) == []
    for fault in ("fraction", "blank", "renamed"):
        assert faulty_columns(borrowers(1).assign(**BROKEN[fault]), **keys) == list(BROKEN[fault])


@pytest.mark.slow
@pytest.mark.parametrize(
    "columns",
    [
        {"days": 0},
        {"days": lambda rows: rows.days // 12},
        {"used": lambda rows: rows.used * 3},
        {"sex": "X"},
        {"sex": lambda rows: rows.sex.map({"F": "M", "M": "F"})},
    ],
)
def test_what_a_special_group_could_hold_is_a_fault_only_in_the_same_records(columns):
    assert faulty_columns(borrowers(1).assign(**columns)) == []
    assert faulty_columns(borrowers(0).assign(**columns)) == ([] if columns.get("sex") == "X" else [*columns])


@pytest.mark.slow
def test_narrow_batches_and_harmless_faults_are_scored():
    known = borrowers(0)
    for rows in (
        known[:5].assign(used=np.nan),
        known[:60].assign(balance=0),
        known.assign(noise=np.nan),
        known.query("sex == 'F'"),
        borrowers(1, 6_000).nsmallest(200, "balance"),
        borrowers(1, 6_000).nlargest(200, "balance"),
        borrowers(1, 6_000).nsmallest(200, "limit").assign(income=np.nan),
    ):
        assert faulty_columns(rows) == []


@pytest.mark.slow
@pytest.mark.parametrize("is_keyed", [True, False])
def test_an_undated_table_may_lose_only_the_rows_that_are_not_needed(is_keyed):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": [f"c{k}" for k in range(300)], "x": rng.normal(size=300)})
    owners = rng.choice(rows.id, 2_000) if is_keyed else rows.id
    items = pd.DataFrame({"id": owners, "fee": rng.uniform(5, 40, len(owners))})
    y = rows.x + rows.id.map(items.groupby("id").fee.sum()).fillna(0) + rng.normal(size=300)
    keys = {"tables": {"items": {"source": items, "key": "id"}}}
    if not is_keyed:
        keys = {"tables": {"items": {"source": items}}, "query": "FROM source LEFT JOIN items USING (id)"}
    evidence = foldwise.evaluate(rows.assign(y=y), target="y", id="id", folds=2, **keys).evidence

    def score(scored, supplied):
        scorer = Scorer(evidence, tables=TableSources.of(evidence).given({"items": supplied}))
        with scorer.open(scored, ReadOptions()) as table:
            scorer.refuse_broken_export(table)

    score(rows[:50], items[items.id.isin(rows.id[:50])])
    with pytest.raises(foldwise.InputError, match=r"the table items has \d+ rows"):
        score(rows, items[: len(items) // 4])


@pytest.mark.slow
def test_a_source_that_is_cut_short_leaves_the_last_scores_until_they_are_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDWISE_HOME", str(tmp_path / "home"))
    source = tmp_path / "new.csv"
    out = tmp_path / "out.csv"
    trained = foldwise.run(borrowers(0), name="loans", target="y", id="id", folds=2, features=["used", "sex"])

    def n_scored(rows):
        rows.to_csv(source, index=False)
        scoring = Scoring(source=str(source), out=str(out))
        write_scheduled_scores(Registry.here(), trained.evidence.experiment, scoring, only_if_changed=False)
        return len(pd.read_csv(out))

    assert [n_scored(rows) for rows in (borrowers(1), borrowers(1)[-30:], borrowers(2))] == [600, 30, 600]
    with pytest.raises(foldwise.InputError, match="just the first 30 of the 600 rows"):
        n_scored(borrowers(2)[:30])
    assert len(pd.read_csv(out)) == 600
    out.unlink()
    assert n_scored(borrowers(2)[:30]) == 30


def test_a_jump_that_another_column_accounts_for_is_no_unit():
    def customers(seed, tenures):
        rng = np.random.default_rng(seed)
        rows = pd.DataFrame({"tenure": rng.choice(tenures, 200), "fee": rng.lognormal(4, 0.4, 200)})
        return rows.assign(paid=rows.tenure * rows.fee, y=rows.fee + rng.normal(size=200))

    evidence = fitted(customers(0, range(50, 90)), target="y", folds=2).evidence

    def found(rows):
        with Scorer(evidence).open(rows, ReadOptions()) as table:
            return [clause.split()[0] for clause in faults_of_batch(evidence, table)]

    assert found(customers(1, [1])) == []
    assert found(customers(1, range(50, 90)).eval("fee = fee * 100").eval("paid = paid * 100")) == [
        "fee",
        "paid",
    ]


def test_a_known_conversion_needs_its_rounding_or_its_name_to_show_it():
    def parcels(seed):
        rng = np.random.default_rng(seed)
        weight, price, fee = rng.lognormal(3, 0.2, (3, 400))
        rows = pd.DataFrame(
            {"weight": weight, "price": price, "fee": fee.round(1), "temp": rng.normal(12, 6, 400)}
        )
        return rows.assign(y=weight + rng.normal(size=400))

    evidence = fitted(parcels(0), target="y", folds=2).evidence

    def found(formula, rows=400):
        with Scorer(evidence).open(parcels(1).eval(formula).nlargest(rows, "fee"), ReadOptions()) as table:
            return faults_of_batch(evidence, table)

    assert found("weight = 2.20462 * weight") == ["weight has been converted between kilograms and pounds"]
    assert found("temp = 1.8 * temp + 32") == ["temp has been converted between Celsius and Fahrenheit"]
    assert found("fee = 2.20462 * fee", rows=100) == ["fee has been converted between kilograms and pounds"]
    assert found("fee = 2.2 * fee") == []
    assert found("price = 2.20462 * price") == []
    assert found("weight = 2 * weight") == []
    assert found("temp = temp + 20") == []


def test_round_numbers_are_no_trace_of_a_conversion():
    rng = np.random.default_rng(0)
    before = rng.lognormal(12.5, 0.3, 500).round()
    larger = 3.28084 * rng.choice(before, 200)

    assert ColumnSamples("bid", before, larger).conversion_by_rounding().units == "feet and metres"
    assert ColumnSamples("bid", before, 5_000 * (larger / 5_000).round()).conversion_by_rounding() is None


def test_prices_in_cents_leave_the_last_scores_in_place(used_desk):
    used_desk.export(sales(8).assign(price=lambda rows: 100 * rows.price), "new.csv")
    used_desk.experiment(score={"source": "../new.csv", "out": "../out.csv"})
    (used_desk.folder / "out.csv").write_text("last week's")

    failure = used_desk.materialize("predictions").failure_data_for_node("sales__predictions")

    assert "price has been multiplied by about 100" in failure.error.message
    assert (used_desk.folder / "out.csv").read_text() == "last week's"


@pytest.mark.skipif(os.name == "nt", reason="Windows keeps no change time")
def test_a_file_that_is_overwritten_with_the_same_size_and_time_counts_as_changed(tmp_path):
    file = tmp_path / "sales.csv"
    stamps = set()
    for text in ("x\n1\n", "x\n2\n"):
        time.sleep(0.02)  # A file system's clock ticks coarsely.
        file.write_text(text)
        os.utime(file, (1e9, 1e9))
        stamps.add(source_stamp(str(file)))

    assert len(stamps) == 2
