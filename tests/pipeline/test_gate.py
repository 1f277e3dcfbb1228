"""The gate through the command, Python and the assets. The checks' own tests have each kind of export."""

import sqlite3
from contextlib import chdir, closing

import numpy as np
import pandas as pd
import pytest

import foldwise
from tests.core.forecasting.series import shops
from tests.pipeline.desk import TRAINING, sales

pytestmark = pytest.mark.slow


def test_a_broken_export_is_refused_by_every_route_until_it_is_waived(used_desk):
    in_cents = sales(2).assign(price=lambda table: 100 * table.price)
    used_desk.experiment(folds=3)

    assert used_desk.train(in_cents).status == 3
    assert not used_desk.materialize(*TRAINING, "champion").success
    with chdir(used_desk.folder):
        assert foldwise.run(in_cents, name="sales", target="units", folds=3).verdict == "FAIL"
    versions = used_desk.registry.versions("sales")
    assert [version.facts.failed_checks for version in versions[3:]] == ["drift"] * 3
    assert used_desk.champion() == 2

    assert used_desk.train(in_cents, "--waive", "drift=prices are in cents now").status == 0
    assert used_desk.champion() == 7
    assert used_desk.train(in_cents).json["checks"]["drift"]["status"] == "PASS"


def test_a_column_that_the_score_source_lacks_or_leaves_blank_is_refused(used_desk):
    def with_margin(table):
        return table.assign(cost=np.random.default_rng(0).normal(5, 1, len(table)))

    def run(**keys):
        score = {"source": "../new.db", "out": "../out.csv"}
        query = "SELECT * EXCLUDE (cost), cost / price AS margin FROM source"
        return used_desk("run", used_desk.experiment(folds=3, query=query, score=score, **keys), "--json")

    def to_be_scored(table):
        with closing(sqlite3.connect(used_desk.folder / "new.db")) as database:
            table.drop(columns="units").to_sql("orders", database, index=False, if_exists="replace")

    used_desk.export(with_margin(sales(4)))
    for table, column in ((sales(5), "cost"), (sales(5).assign(cost=np.nan), "margin")):
        to_be_scored(table)
        ran = run()
        drift = ran.json["checks"]["drift"]
        assert (ran.status, drift["status"], drift["columns"]) == (3, "FAIL", [column])
        assert set(pd.read_csv(used_desk.folder / "out.csv").model_version) == {2}

    assert run(waive={"drift": "the costs come next week"}).json["registry"]["champion"]
    to_be_scored(with_margin(sales(5)))
    assert run().status == 0
    assert set(pd.read_csv(used_desk.folder / "out.csv").model_version) == {7}


def test_a_first_version_must_be_able_to_score_unless_there_is_nothing_to_score_yet(desk):
    desk.export(sales())
    desk.export(sales(1).drop(columns="stock"), "new.csv")
    desk.experiment(folds=3, score={"source": "../new.csv", "out": "../out.csv"})

    assert not desk.materialize(*TRAINING, "champion").success
    assert desk.champion() is None

    (desk.folder / "new.csv").unlink()
    assert desk.materialize(*TRAINING, "champion").success
    assert (
        "could not be used" in desk.registry.result(desk.registry.champion("sales")).findings["drift"].message
    )


def test_a_forecast_is_refused_if_the_future_table_lacks_a_known_column(desk):
    table = shops(count=2, n=50)
    is_past = table.month < "2014-01-01"
    desk.export(table[is_past])
    desk.export(table[~is_past][["month", "shop"]], "plans.csv")
    keys = {"target": "sales", "time": "month", "horizon": 2, "series": ["shop"], "known": ["price"]}
    file = desk.experiment(folds=2, score={"source": "../plans.csv", "out": "../out.csv"}, **keys)

    drift = desk("run", file, "--json").json["checks"]["drift"]

    assert (drift["status"], drift["columns"], desk.champion()) == ("FAIL", ["price"], None)


def test_the_positive_class_stays_when_it_is_no_longer_the_rarer(desk):
    def graded(seed, limit):
        table = sales(seed, noise=4)
        return table.assign(units=np.where(table.units > table.units.quantile(limit), "high", "low"))

    with chdir(desk.folder):
        first = foldwise.run(graded(1, 0.52), name="sales", target="units", folds=3)
        second = foldwise.run(graded(2, 0.48), name="sales", target="units", folds=3)

    assert second.registry["champion"]
    assert first.predict(sales(3)).probability.corr(second.predict(sales(3)).probability) > 0.95
    assert desk("reproduce", "sales", "--json").json["same"]
