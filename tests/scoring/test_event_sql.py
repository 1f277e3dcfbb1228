"""The exported SQL computes features and joins from the warehouse's tables, and gives predict's scores."""

from functools import cache, partial
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import sqlglot

from foldwise import InputError
from foldwise.core.events import KeyedTable, Statistic
from foldwise.export.sql.dialects import find_dialect
from foldwise.export.sql.end_of_data import end_of_data
from foldwise.export.sql.writer import Writer
from foldwise.reading.events.extent import extent_of
from tests.scoring.engines import ENGINES, assert_same_scores, exported, in_duckdb
from tests.scoring.shop import SPEND, applications, full_model, further_tables, own_rows_model, shop, trained
from tests.sweeps import quick_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(params=[*quick_at({0}, ENGINES), pytest.param("postgres", marks=pytest.mark.server)])
def engine(request):
    """A dialect, and what runs a statement over some tables in a zone that is not UTC."""
    dialect = request.param
    return dialect, partial(ENGINES.get(dialect) or request.getfixturevalue(dialect), zone="Asia/Tokyo")


def in_order(scores):
    """Return the scores by id and time, with times as text, as SQLite gives them."""
    times = scores.iloc[:, 1].map(lambda time: str(pd.Timestamp(time)))
    return scores.assign(**{times.name: times}).sort_values(list(scores))


def test_the_model_of_these_tests_reads_every_statistic():
    evidence = full_model().evidence
    recipes = [
        each for each in evidence.data.profile.events.recipes if each.name in evidence.model.features.columns
    ]

    assert {recipe.statistic for recipe in recipes} == set(get_args(Statistic))


@cache
def tables_and_scores(dates_only):
    tables = dict(shop())
    if dates_only:
        tables["orders"] = tables["orders"].assign(ordered_at=tables["orders"].ordered_at.dt.normalize())
    return tables, full_model().predict(tables=tables)


@pytest.mark.parametrize("dates_only", quick_at({0}, [False, True]))
def test_the_active_entities_get_the_same_scores(engine, dates_only, tmp_path):
    dialect, run = engine
    tables, expected = tables_and_scores(dates_only)

    found = run(exported(full_model(), tmp_path, dialect), tables)

    assert_same_scores(in_order(found), in_order(expected))


@pytest.mark.slow
def test_rows_with_their_own_times_get_the_same_scores_and_a_blank_time_is_an_error(engine, tmp_path):
    dialect, run = engine
    result, rows = own_rows_model(), applications().drop(columns="spend")
    sql = exported(result, tmp_path, dialect, table={"source": "applications", "orders": "sales"})

    found = run(sql, {"applications": rows, "sales": shop()["orders"]})

    assert_same_scores(in_order(found), in_order(result.predict(rows)))
    with pytest.raises(Exception, match="the time is blank"):
        run(sql, {"applications": rows.assign(applied_at=rows.applied_at.shift()), "sales": shop()["orders"]})


def faulty_tables():
    """Return, by the words that name the fault, tables for which there is nothing right to score."""
    source, orders, tickets = (shop()[name] for name in ("source", "orders", "tickets"))
    long_gone = orders["ordered_at"].where(orders["customer_id"] > 1, pd.Timestamp("2024-12-31"))
    return {
        "customer_id repeats": {"source": pd.concat([source, source[source.age < 70][:1]])},
        "table orders matches no customer_id": {
            "orders": orders.assign(customer_id=orders.customer_id + 500)
        },
        "table tickets matches no customer_id": {"tickets": tickets.assign(customer="guest")},
        "table tickets has no rows": {"tickets": tickets[:0]},
        "opened of the table tickets is blank": {"tickets": tickets.assign(opened="")},
        "no entity has a row in the table orders": {
            "orders": orders.assign(ordered_at=long_gone),
            "source": source[1:],
        },
    }


@pytest.mark.parametrize("fault", quick_at({1}, list(faulty_tables())))
def test_the_statement_stops_where_predict_refuses(engine, fault, tmp_path):
    dialect, run = engine
    tables = shop() | faulty_tables()[fault]

    with pytest.raises(InputError):
        full_model().predict(tables=tables)
    with pytest.raises(Exception, match=rf"cannot score: [\w ,]*{fault}"):
        run(exported(full_model(), tmp_path, dialect), tables)


@pytest.mark.slow
def test_own_rows_are_not_scored_without_their_events_if_keys_have_become_codes():
    orders = shop()["orders"]
    coded = orders.assign(customer_id=orders.customer_id.map("{:05}".format))

    with pytest.raises(InputError, match="leading zero"):
        own_rows_model().predict(applications(), tables={"orders": coded})


@pytest.mark.slow
@pytest.mark.parametrize("code", ["{:05}", "9007199254740{:03}993"])
def test_the_statement_does_not_read_codes_as_the_numbers_that_training_had_for_keys(engine, code, tmp_path):
    dialect, run = engine
    sql = exported(own_rows_model(), tmp_path, dialect)
    tables = shop() | {"source": applications()}

    for name in ("source", "orders"):
        coded = tables[name].assign(customer_id=tables[name].customer_id.astype(int).map(code.format))
        with pytest.raises(Exception, match="the key customer_id held numbers in training"):
            run(sql, tables | {name: coded})


@pytest.mark.slow
def test_the_statement_stops_if_a_table_has_lost_its_events(engine, tmp_path):
    dialect, run = engine
    sql = exported(own_rows_model(), tmp_path, dialect)
    rows, orders = applications().drop(columns="spend"), shop()["orders"]
    day = rows.applied_at.median()
    other_keys = orders.assign(customer_id=orders.customer_id + 500)
    stray = orders[-1:].assign(ordered_at=pd.Timestamp("2204-01-01"))
    stopped = pd.concat([orders[orders.ordered_at < day], stray])

    with pytest.raises(Exception, match="no row has any event in the table orders"):
        run(sql, {"source": rows, "orders": other_keys})
    with pytest.raises(Exception, match=r"the table orders ends over \d+ days before"):
        run(sql, {"source": rows, "orders": stopped})
    later_rows = rows.assign(applied_at=pd.Timestamp("2024-12-31"))
    with pytest.raises(Exception, match=r"the table orders ends over \d+ days before"):
        run(sql, {"source": later_rows, "orders": orders})
    # A label's table that is cut at a past date replays that date, and the scores say so.
    replayed = run(exported(full_model(), tmp_path, dialect), shop() | {"orders": stopped})
    assert pd.to_datetime(replayed.cutoff_time).max() <= day + pd.Timedelta(days=1)
    # A few new entities are normal, and old rows need no newer events.
    assert len(run(sql, {"source": rows[:19], "orders": other_keys})) == 19
    old_rows = rows[rows.applied_at < day]
    assert len(run(sql, {"source": old_rows, "orders": stopped})) == len(old_rows)


@pytest.mark.slow
def test_copied_rows_and_lost_amounts_stop_predict_and_the_statement(engine, tmp_path):
    dialect, run = engine
    orders = shop()["orders"]
    newest = orders[orders.ordered_at.between("2024-06-01", "2024-08-01")]
    blanks = newest.assign(ordered_at=newest.ordered_at + pd.Timedelta(days=60), amount=np.nan)
    copied = {"source": applications(), "orders": pd.concat([orders, newest])}
    blanked = shop() | {"orders": pd.concat([orders, blanks])}

    with pytest.raises(InputError, match="more than once"):
        own_rows_model().predict(applications(), tables=copied)
    with pytest.raises(Exception, match="more than once, unlike in training"):
        run(exported(own_rows_model(), tmp_path, dialect), copied)
    with pytest.raises(InputError, match="far more blanks than usual"):
        full_model().predict(tables=blanked)
    with pytest.raises(Exception, match="is blank far more often in the newest rows"):
        run(exported(full_model(), tmp_path, dialect), blanked)


@cache
def model_of_plain_dates():
    orders = shop()["orders"].assign(ordered_at=shop()["orders"].ordered_at.dt.normalize())
    rows = orders.iloc[::7, :].assign(applied_at=lambda rows: rows.ordered_at + pd.Timedelta(hours=9))
    rows = rows[["customer_id", "applied_at", "amount"]].rename(columns={"amount": "spend"}).dropna()
    features = ["orders: days since the last", "orders: number of rows, last 30 days", "orders: last amount"]
    tables = {"orders": {"source": orders, "key": "customer_id", "time": "ordered_at"}}
    return trained(rows, tables=tables, time="applied_at", features=features), rows, orders


@pytest.mark.slow
def test_events_with_plain_dates_count_from_the_next_day_in_sql_too(engine, tmp_path):
    dialect, run = engine
    result, rows, orders = model_of_plain_dates()

    found = run(exported(result, tmp_path, dialect), {"source": rows, "orders": orders})

    assert_same_scores(in_order(found), in_order(result.predict(rows)))


def totals_by(step, zone=None, end="2024-07-01"):
    """Return a total for each of 30 customers and 14 periods, dated by the period's start."""
    starts = pd.date_range(end=end, periods=14, freq=step, normalize=True).tz_localize(zone)
    totals = pd.DataFrame({"customer_id": np.tile(np.arange(1, 31), 14), "ordered_at": starts.repeat(30)})
    return totals.assign(amount=np.random.default_rng(0).gamma(2, totals.customer_id).round(2))


def partly_dates():
    orders = shop()["orders"][5:]
    return orders.assign(ordered_at=orders.ordered_at + pd.to_timedelta(orders.ordered_at.dt.hour * 7, "s"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("orders", "within", "as_of"),
    [
        (totals_by("MS"), "1 month", "2024-08-01"),
        (totals_by(pd.DateOffset(months=1), end="2024-07-15"), "1 month", "2024-08-01"),
        (totals_by("QS-FEB", "Europe/Berlin"), "3 months", "2024-08-01"),
        (totals_by("W-MON"), "14 days", "2024-07-08"),
        (totals_by("YS", end="2200-01-01"), "1 year", "2200-01-01"),
        (partly_dates(), "60 days", None),
    ],
    ids=["months", "mid-month", "quarters", "weeks", "a year that has not ended", "dates among times"],
)
def test_periods_and_dates_among_times_get_the_same_scores(engine, orders, within, as_of, tmp_path):
    dialect, run = engine
    tables = {"orders": {"source": orders, "key": "customer_id", "time": "ordered_at"}}
    features = ["orders: days since the last", "orders: last amount", "orders: days with a row, all time"]
    label = SPEND | {"within": within, "active": "3 years"}
    result = trained(orders, tables=tables, label=label, features=features)
    expected = result.predict()

    found = run(exported(result, tmp_path, dialect, table="orders"), {"orders": orders})

    assert as_of is None or (expected.cutoff_time == as_of).all()
    assert_same_scores(in_order(found), in_order(expected))


@pytest.mark.slow
def test_rows_on_any_day_see_whole_months_in_sql_too(engine, tmp_path):
    dialect, run = engine
    totals = totals_by("MS", "America/New_York")
    times = pd.date_range("2024-01-29", periods=210, freq="4h")
    rows = pd.DataFrame({"customer_id": np.arange(210) % 30 + 1, "applied_at": times, "spend": range(210)})
    features = ["orders: days since the first", "orders: total amount, last 28 days"]
    tables = {"orders": {"source": totals, "key": "customer_id", "time": "ordered_at"}}
    result = trained(rows, tables=tables, time="applied_at", features=features)

    found = run(exported(result, tmp_path, dialect), {"source": rows, "orders": totals})

    assert_same_scores(in_order(found), in_order(result.predict(rows)))


@cache
def tree_of_lapsing():
    label = SPEND | {"value": "count(*) = 0", "active": "100 days"}
    features = ["orders: days since the last", "orders: mean amount, all time"]
    keys = {"model": "tree", "params": {"max_depth": 4}, "features": features}
    keys["query"] = "SELECT customer_id FROM source WHERE amount > 60"
    return trained(shop()["orders"], tables=further_tables("orders"), label=label, **keys)


@cache
def joining(query):
    tables = {name: {"source": shop()[name]} for name in ("regions", "plans")}
    return trained(shop()["source"], tables=tables, query=query, target="age")


@pytest.mark.slow
def test_a_tree_on_the_event_table_alone_gets_the_same_scores(engine, tmp_path):
    dialect, run = engine
    result, orders = tree_of_lapsing(), shop()["orders"]

    found = run(exported(result, tmp_path, dialect, table="orders"), {"orders": orders})

    assert_same_scores(in_order(found), in_order(result.predict()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM source s LEFT JOIN regions r ON s.region = r.region",
        "SELECT s.* EXCLUDE (region), wealth FROM source s JOIN regions USING (region)",
        "SELECT source.*, n FROM source LEFT JOIN (SELECT customer_id, count(*) AS n FROM plans GROUP BY 1) "
        "USING (customer_id)",
    ],
)
def test_joins_without_events_get_the_same_scores(engine, query, tmp_path):
    dialect, run = engine
    result = joining(query)
    rows = shop()["source"].drop(columns="age")

    found = run(exported(result, tmp_path, dialect), shop() | {"source": rows})

    assert_same_scores(found.sort_values("customer_id"), result.predict(rows))


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["bigquery", "snowflake"])
def test_the_other_dialects_parse(dialect, tmp_path):
    statement = sqlglot.parse_one(exported(full_model(), tmp_path, dialect), dialect)

    assert {table.name.lower() for table in statement.find_all(sqlglot.exp.Table)} >= shop().keys()


def test_spark_is_refused_the_features_by_name(tmp_path):
    with pytest.raises(InputError, match="features from orders cannot be exported as SQL for Spark"):
        exported(own_rows_model(), tmp_path, "spark")


@pytest.mark.slow
def test_a_join_that_only_duckdb_has_is_refused_elsewhere_by_name(tmp_path):
    query = "SELECT o.* FROM source o SEMI JOIN products USING (product_id)"
    tables = further_tables("orders", "products", query=query)
    result = trained(shop()["source"], tables=tables, label=SPEND, features=["orders: days since the last"])

    assert_same_scores(in_order(in_duckdb(exported(result, tmp_path), shop())), in_order(result.predict()))
    with pytest.raises(InputError, match=r"tables\.orders: The query uses `SEMI JOIN`"):
        exported(result, tmp_path, "postgres")


@pytest.mark.slow
def test_the_data_end_where_predict_finds_it_whatever_strays_and_outages_there_are():
    keyed = KeyedTable("events", "id", "time")
    stages = end_of_data(Writer(find_dialect("duckdb")), keyed, "source", "cutoff")
    sql = f"WITH {', '.join(f'{name} AS ({query})' for name, query in stages)} SELECT cutoff_time FROM cutoff"
    rng = np.random.default_rng(0)
    n_with_strays = 0
    for _ in range(40):
        last_days = (
            60 + rng.choice([3, 12, 40, 400]) + rng.integers(0, rng.integers(1, 4), rng.integers(1, 40))
        )
        days = np.r_[rng.integers(0, 60, rng.choice([20, 400, 2000])), last_days[: rng.choice([1, 3, 15])]]
        days = np.r_[days, 60 + rng.integers(0, rng.choice([5, 20, 60]), rng.choice([0, 0, 12, 60]))]
        times = pd.Series(pd.to_datetime(np.r_[days, -9000 + rng.choice([0, 0.5])], unit="D")).dt.as_unit(
            "us"
        )
        table = SimpleNamespace(batches=lambda names, times=times: [times.to_frame("time")])
        extent = extent_of(table, keyed)
        n_with_strays += bool(extent.n_late_strays)

        events = pd.DataFrame({"written": times, "moment": times}).astype("int64")
        assert in_duckdb(sql, events).cutoff_time[0] == extent.scoring_time
    assert 5 < n_with_strays < 35


def with_codes(name):
    return shop()[name].assign(customer_id=shop()[name].customer_id.map("C{:03}".format))


@cache
def model_of_codes():
    tables = {"orders": further_tables("orders")["orders"] | {"source": with_codes("orders")}}
    features = ["age", "orders: number of rows, last 60 days"]
    return trained(with_codes("source"), tables=tables, label=SPEND, features=features)


def respelt_lately(spell):
    """Return the tables of `model_of_codes`, with the keys of the last weeks written in another way."""
    orders = with_codes("orders")
    keys = orders.customer_id.mask(orders.ordered_at > "2024-07-20", orders.customer_id.map(spell))
    return {"source": with_codes("source"), "orders": orders.assign(customer_id=keys)}


@pytest.mark.slow
def test_keys_in_another_case_keep_their_events(engine, tmp_path):
    dialect, run = engine
    result = model_of_codes()
    tables = respelt_lately(str.lower)

    found = run(exported(result, tmp_path, dialect), tables)

    assert_same_scores(in_order(found), in_order(result.predict()))
    pd.testing.assert_frame_equal(result.predict(tables=tables), result.predict())


@pytest.mark.slow
@pytest.mark.parametrize("written", ["C{}", "c-{:03}"])
def test_keys_with_other_padding_or_punctuation_stop_scoring(engine, written, tmp_path):
    dialect, run = engine
    tables = respelt_lately(lambda key: written.format(int(key[1:])))

    with pytest.raises(InputError, match="only in padding or punctuation"):
        model_of_codes().predict(tables=tables)
    with pytest.raises(Exception, match="only in padding or punctuation"):
        run(exported(model_of_codes(), tmp_path, dialect), tables)
