"""The rows that `test` sets apart are scored once, and reach nothing else."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score

import foldwise
from foldwise.core.experiment import Experiment
from foldwise.core.table import test_rows_of as rows_set_apart
from foldwise.reading.snapshots import open_snapshot, write_snapshot
from foldwise.reading.sources import open_table

LATER = "year >= 2023"
KEYS = {"target": "y", "exclude": ["year"], "test": LATER}


def sales(n=300):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "year": random.integers(2019, 2025, n),
            "x": random.normal(size=n).round(3),
            "shop": random.choice(["North", "South"], n),
            "w": random.uniform(1, 3, n).round(2),
        }
    )
    table["y"] = (2 * table.x + (table.shop == "North") + random.normal(size=n)).round(3)
    table.loc[::17, "x"] = np.nan
    return table


def spoilt(table):
    """Return the table with test rows that would change the kinds, levels, spellings and fills."""
    table = table.astype({"x": object})
    later = table.index[table.year >= 2023]
    table.loc[later, "x"] = 1e6
    table.loc[later[:30], "x"] = [f"word {k}" for k in range(30)]
    table.loc[later, "shop"] = "NORTH"
    table.loc[later[:9], "shop"] = "East"
    table.loc[later, "w"] *= np.where(table.w[later] > 1.1, 7, 1)
    table.loc[later, "y"] *= -50
    table.loc[later[-3:], "y"] = np.nan
    return table


def without_test_score(result):
    document = result.to_dict()
    del document["metrics"]["test"]
    return document


@pytest.mark.parametrize(
    "keys",
    [
        {"weight": "w", "params": {"alpha": "auto"}, "protected": "shop"},
        {"query": "SELECT *, w - avg(w) OVER () AS centred FROM source"},
        pytest.param(
            {
                "query": "SELECT *, year - 2000 AS yy, w - avg(w) OVER () AS centred FROM source "
                "WHERE w > 1.1",
                "test": "yy >= 23",
            },
            marks=pytest.mark.slow,
        ),
        pytest.param({"time": "year", "folds": 3}, marks=pytest.mark.slow),
    ],
)
def test_changing_the_test_rows_changes_only_their_score(keys, tmp_path):
    results = []
    for table in (sales(), spoilt(sales())):
        table.to_csv(tmp_path / "sales.csv", index=False)
        results.append(foldwise.evaluate(tmp_path / "sales.csv", **KEYS | keys))
    assert without_test_score(results[0]) == without_test_score(results[1])
    assert results[0].evidence.test.metrics["r2"] > 0.5 > results[1].evidence.test.metrics["r2"]


def test_the_model_is_that_of_the_other_rows_and_the_score_that_of_predict():
    table = sales().set_axis(range(1_000, 1_300))
    earlier, later = table[table.year < 2023], table[table.year >= 2023]
    table.loc[earlier.index[-1], "y"] = 500
    result = foldwise.evaluate(table, **KEYS, weight="w")
    alone = foldwise.evaluate(table[table.year < 2023], target="y", exclude="year", weight="w")
    document = result.to_dict()

    assert document["coefficients"] == alone.to_dict()["coefficients"]
    assert document["data"]["fingerprint"] == alone.to_dict()["data"]["fingerprint"]
    assert (document["data"]["rows_read"], document["data"]["rows_used"]) == (300, len(earlier))
    expected = r2_score(later.y, result.predict(later).prediction, sample_weight=later.w)
    assert document["metrics"]["test"]["r2"] == pytest.approx(expected)
    # Rows are numbered as in the source.
    assert result.out_of_fold.index.equals(earlier.index)
    assert result.findings["outliers"].rows[0] == earlier.index[-1] - 999


def test_rows_of_an_unknown_class_are_left_out_and_another_spelling_is_read():
    table = sales()
    table["y"] = np.where(table.y > 0.5, "yes", "no")
    later = table[table.year >= 2023]
    table.loc[later.index, "y"] = ["maybe", *later.y[1:].str.upper()]
    result = foldwise.evaluate(table, **KEYS)
    test = result.to_dict()["metrics"]["test"]
    assert test["rows"] == len(later) - 1
    assert test["roc_auc"] == pytest.approx(roc_auc_score(later.y[1:], result.predict(later[1:]).probability))


def test_rows_that_cannot_be_scored_do_not_stop_the_model():
    table = sales()
    table["w"] = table.w.where(table.year < 2023, -1)
    result = foldwise.evaluate(table, **KEYS, params={"transform": {"w": "log"}})
    assert "There is no test score" in str(result)
    assert result.verdict != "FAIL"


@pytest.mark.slow
def test_a_comparison_does_not_score_them():
    ranked = foldwise.compare(sales(120)[["year", "x", "y"]], **KEYS, rules="classic", folds=2)
    assert ranked["ridge"].evidence.test is None
    assert ranked["ridge"].evidence.data.rows_used == (sales(120).year < 2023).sum()


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("year > 3000", "no row"),
        ("year > 0", "every row"),
        ("year", "not true or false"),
        ("yaer > 1", "yaer"),
        ("random() < 0.2", "uses random numbers"),
        ("year >", "not a SQL condition"),
    ],
)
def test_a_bad_condition_is_refused(condition, cause):
    with pytest.raises(foldwise.InputError, match=cause):
        foldwise.evaluate(sales(), target="y", test=condition)


def test_a_condition_may_name_what_the_query_makes_and_a_snapshot_keeps_both_parts(tmp_path):
    query = "SELECT DISTINCT *, year - 2000 AS yy FROM source"
    experiment = Experiment(name="sales", source="frame", target="y", query=query, test="yy >= 23")
    with open_table(experiment, sales()) as table:
        write_snapshot(table, tmp_path / "rows.duckdb")
    with open_snapshot(tmp_path / "rows.duckdb") as table:
        years = [{*pd.concat(part.batches(["yy"])).yy} for part in (table, rows_set_apart(table))]
    assert years == [{19, 20, 21, 22}, {23, 24}]


def test_own_rows_get_their_features_from_a_keyed_table():
    table = sales().assign(customer=range(300))
    visits = pd.DataFrame({"customer": np.repeat(range(300), 2), "spent": np.repeat(table.y.to_numpy(), 2)})
    visits["spent"] += np.random.default_rng(1).normal(size=600)
    tables = {"visits": {"source": visits, "key": "customer"}}
    result = foldwise.evaluate(table, **KEYS, id="customer", tables=tables, rules="classic")
    later = table[table.year >= 2023]
    assert {*result.evidence.model.features.columns} & {*result.evidence.data.profile.event_features}
    assert result.evidence.test.metrics["r2"] == pytest.approx(
        r2_score(later.y, result.predict(later).prediction)
    )


@pytest.mark.slow
def test_events_of_the_test_period_choose_no_feature_and_label_no_training_row():
    random = np.random.default_rng(0)
    n = 4_000
    orders = pd.DataFrame(
        {
            "customer": (150 * random.random(n) ** 2).astype(int),
            "at": pd.Timestamp("2023-01-01") + pd.to_timedelta(np.sort(random.integers(0, 540, n)), "D"),
            "amount": random.gamma(2, 20, n).round(2),
            "channel": random.choice(["web", "shop"], n),
            "coupon": "none given",
        }
    )
    changed = orders.copy()
    is_later = changed["at"] >= "2024-03-27"
    changed.loc[is_later, ["channel", "coupon"]] = ["app", "spring"]
    changed.loc[is_later, "customer"] = 149 - changed.customer[is_later]
    results = [
        foldwise.evaluate(
            pd.DataFrame({"customer": range(150)}),
            id="customer",
            target="lapsed",
            tables={"orders": {"source": table, "key": "customer", "time": "at"}},
            label={"table": "orders", "value": "count(*) = 0", "within": "60 days", "every": "30 days"},
            test="cutoff_time >= '2024-03-20'",
            folds=2,
        )
        for table in (orders, changed)
    ]
    first, second = map(without_test_score, results)
    assert results[0].evidence.data.profile.test.n_within_gap > 0
    assert results[0].evidence.test.metrics != results[1].evidence.test.metrics
    for document in (first, second):
        del document["data"]["tables"], document["data"]["rows_read"]
    assert first == second
