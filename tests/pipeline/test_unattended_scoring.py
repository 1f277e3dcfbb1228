"""What scheduled scoring notices in the table that it is given."""

import os
import time

import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.core.experiment import ReadOptions
from foldwise.core.monitoring.units.rows_to_score import columns_in_another_unit
from foldwise.core.monitoring.units.samples import ColumnSamples
from foldwise.reading.addresses import source_stamp
from foldwise.scoring import Scorer
from tests.pipeline.desk import sales
from tests.scoring.tables import fitted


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
        (lambda rows: rows.assign(price=np.nan), []),
    ],
)
def test_another_unit_is_told_from_growth_and_from_a_special_group(evidence, change, found):
    with Scorer(evidence).open(change(accounts(2)), ReadOptions()) as table:
        assert list(columns_in_another_unit(evidence, table)) == found


def test_a_jump_that_another_column_accounts_for_is_no_unit():
    def customers(seed, tenures):
        rng = np.random.default_rng(seed)
        rows = pd.DataFrame({"tenure": rng.choice(tenures, 200), "fee": rng.lognormal(4, 0.4, 200)})
        return rows.assign(paid=rows.tenure * rows.fee, y=rows.fee + rng.normal(size=200))

    evidence = fitted(customers(0, range(50, 90)), target="y", folds=2).evidence

    def found(rows):
        with Scorer(evidence).open(rows, ReadOptions()) as table:
            return [clause.split()[0] for clause in columns_in_another_unit(evidence, table)]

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
            return list(columns_in_another_unit(evidence, table))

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
