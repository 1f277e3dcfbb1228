"""Queries that put later events into earlier rows, and their sound counterparts."""

import pytest

from foldwise.core.checks.leakage import leakage
from foldwise.core.errors import InputError
from tests.core.shop import CUSTOMERS, DATED, ORDERS, built, evidence_of
from tests.reading.events.logs import warnings_of
from tests.sweeps import quick_at

BY_CUSTOMER = 'OVER (PARTITION BY id ORDER BY "at")'
MONTHLY = "SELECT id, date_trunc('month', \"at\") {} AS month, sum(amount) AS spend FROM source GROUP BY ALL"
TEN_DAYS = MONTHLY.replace("date_trunc('month'", "time_bucket(INTERVAL 10 day").format("")
EVERY_FEATURE = {None, "spend"}


def leaks(table):
    """Return the columns that are marked. A feature stands for the column that it summarises."""
    recipes = table.profile.events.by_name
    marked = (column.name for column in table.profile.columns if column.leak)
    return {recipes[name].column if name in recipes else name for name in marked}


def with_second_table(query, time="at", rows=ORDERS):
    tables = {"orders": DATED, "other": DATED | {"query": query, "time": time}}
    frames = {"orders": ORDERS[["id", "at"]], "other": rows}
    return built(CUSTOMERS[["id"]], frames, tables=tables)


@pytest.mark.slow
def test_windows_over_later_rows_are_marked_and_those_over_earlier_ones_are_not():
    query = f"""
        SELECT id, "at", date_diff('day', "at", lead("at") {BY_CUSTOMER}) AS wait,
            count(*) OVER (PARTITION BY id) AS lifetime,
            if(max(amount) OVER (PARTITION BY id) > 60, 'big', 'small') AS tier,
            date_diff('day', lag("at") {BY_CUSTOMER}, "at") AS waited, sum(amount) {BY_CUSTOMER} AS so_far,
            amount / avg(amount) OVER () AS scaled
        FROM source WHERE amount < (SELECT quantile_cont(amount, 0.99) FROM source)
    """
    assert leaks(with_second_table(query)) == {"wait", "lifetime", "tier"}


@pytest.mark.parametrize(
    ("query", "time", "expected"),
    quick_at(
        {0},
        [
            (TEN_DAYS, "month", EVERY_FEATURE),
            (MONTHLY.replace("'month'", "'week'").format("+ INTERVAL 1 day"), "month", set()),
            (MONTHLY.format(""), "month", set()),
            (MONTHLY.format("+ INTERVAL 1 month"), "month", set()),
            ('SELECT id, max("at") AS t, sum(amount) AS spend FROM source GROUP BY id', "t", EVERY_FEATURE),
            ('SELECT id, min("at") AS t, sum(amount) AS spend FROM source GROUP BY id', "t", {"spend"}),
        ],
    ),
    ids=[
        "ten days by their start",
        "weeks by a Tuesday",
        "months by their start",
        "months by their end",
        "by the last order",
        "by the first",
    ],
)
def test_a_sum_must_be_dated_after_what_it_sums(query, time, expected):
    assert leaks(with_second_table(query, time)) == expected


@pytest.mark.slow
def test_a_time_in_seconds_is_cut_too():
    rows = ORDERS.assign(at=ORDERS["at"].astype("datetime64[s]").astype("int64"))
    query = f'SELECT id, to_timestamp("at") AS t, lead("at") {BY_CUSTOMER} - "at" AS wait FROM source'

    assert leaks(with_second_table(query, "t", rows)) == {"wait"}


WAITS = "SELECT id, {0} AS t, lead(amount) {1} AS next, lag(amount) {1} AS previous FROM source"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("time", "columns"),
    [
        (
            "strptime(stamp, 'day %j of %Y, %H%M%S')",
            {"stamp": ORDERS["at"].dt.strftime("day %j of %Y, %H%M%S")},
        ),
        ("day + to_hours(hour)", {"day": ORDERS["at"].dt.normalize(), "hour": ORDERS["at"].dt.hour}),
        (
            "make_date(y, m, d)",
            {"y": ORDERS["at"].dt.year, "m": ORDERS["at"].dt.month, "d": ORDERS["at"].dt.day},
        ),
    ],
    ids=["text", "a day and an hour", "three numbers"],
)
def test_a_time_that_is_made_from_text_or_from_several_columns_is_cut_too(time, columns):
    rows = ORDERS.drop(columns="at").assign(**columns)
    query = WAITS.format(time, f"OVER (PARTITION BY id ORDER BY {time}, amount)")

    assert leaks(with_second_table(query, "t", rows)) == {"next"}


NUMBERED = ORDERS.sample(frac=1, random_state=0).assign(number=range(len(ORDERS)))
LINES = "SELECT id, t, lead(amount) {0} AS next, lag(amount) {0} AS previous FROM {1}"
BY_TIME = "OVER (PARTITION BY id ORDER BY t)"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (LINES.format(BY_TIME, "source JOIN headers USING (number)"), {"next"}),
        (
            "WITH lines AS (FROM source), dated AS (SELECT l.*, h.t FROM headers h, lines l "
            f"WHERE h.number + 0 = l.number) {LINES.format(BY_TIME, 'dated')}",
            {"next"},
        ),
        (
            "SELECT id, max(t) + INTERVAL 1 day AS t, sum(amount) AS spend "
            "FROM source LEFT JOIN headers USING (number) GROUP BY id, t::DATE",
            set(),
        ),
    ],
    ids=["a join", "a join in a CTE", "a day's total"],
)
def test_a_time_that_comes_from_a_join_is_cut_too(query, expected):
    tables = {"orders": DATED, "headers": {"source": "frame"}, "other": DATED | {"query": query, "time": "t"}}
    frames = {
        "orders": ORDERS[["id", "at"]],
        "headers": NUMBERED[["number", "at"]].rename(columns={"at": "t"}),
        "other": NUMBERED[["id", "number", "amount"]],
    }

    assert leaks(built(CUSTOMERS[["id"]], frames, tables=tables)) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "drawing",
    [
        "FROM (SELECT *, random() AS noise FROM ({})) WHERE noise < 0.8",
        "{} USING SAMPLE 80% (bernoulli)",
        "{} USING SAMPLE 80% (bernoulli, 7)",
        "{} ORDER BY random() LIMIT 3000",
        "SELECT *, ntile(5) OVER (ORDER BY r) AS part FROM (SELECT *, random() AS r FROM ({}))",
    ],
)
def test_a_random_draw_neither_hides_a_look_ahead_nor_passes_for_one(drawing):
    query = drawing.format(WAITS.format('"at"', BY_CUSTOMER))

    assert leaks(with_second_table(query, "t")) == {"next"}


@pytest.mark.slow
def test_leakage_names_every_feature_of_such_a_column_and_passes_without_them():
    query = 'SELECT id, "at", ln(count(*) OVER (PARTITION BY id)) AS lifetime FROM source'
    tables = {"orders": DATED | {"query": query}}
    table = built(tables=tables)

    finding = leakage(evidence_of(table, tables=tables))

    assert finding.status == "FAIL"
    assert set(finding.columns) == {name for name in table.profile.by_name if "lifetime" in name}
    assert leakage(evidence_of(table, tables=tables, exclude=finding.columns)).status == "PASS"


SUMMARY = """
    SELECT id, count(*) FILTER (amount > 40) AS large, stddev(amount) AS spread, min("at") AS joined
    FROM {} GROUP BY id
"""


@pytest.mark.slow
def test_the_sources_query_may_not_summarise_a_whole_log():
    joined = built(
        query=f"FROM source LEFT JOIN ({SUMMARY.format('orders')}) USING (id) WHERE random() < 0.9"
    )

    assert leaks(joined) == leaks(built(ORDERS, query=SUMMARY.format("source"))) == {"large", "spread"}


SECONDS = ORDERS["at"].astype("datetime64[s]").astype("int64")
DAYS = ORDERS["at"].dt.strftime("%Y%m%d").astype(int)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stamps", "keys"),
    [
        (SECONDS, {"query": "SELECT id, to_timestamp(stamp) AS t FROM source WHERE stamp > 1.68e9"}),
        (SECONDS.map("at {}".format), {"query": "SELECT id, to_timestamp(stamp[4:]::INT) AS t FROM source"}),
        (DAYS, {"query": "SELECT id, stamp AS t FROM source", "kinds": {"t": "date"}}),
        (DAYS, {"time": "stamp", "kinds": {"stamp": "date"}}),
    ],
    ids=["seconds", "text", "a renamed number", "a number"],
)
def test_a_source_that_is_the_log_is_cut_by_the_time_that_its_table_makes(stamps, keys):
    log = ORDERS[["id", "amount"]].assign(stamp=stamps)
    query = "SELECT id, stddev(amount) AS spread, arg_min(amount, stamp) AS first FROM source GROUP BY id"
    tables = {"orders": DATED | {"time": "t"} | keys}

    assert leaks(built(log, {"orders": log}, query=query, tables=tables)) == {"spread"}


@pytest.mark.slow
def test_own_rows_may_summarise_earlier_events_and_take_their_target_from_later_ones():
    query = """
        SELECT id, cutoff_time, count(*) FILTER ("at" >= cutoff_time) = 0 AS lapsed,
            count(*) FILTER ("at" < cutoff_time) AS earlier,
            count(*) FILTER ("at" < cutoff_time + INTERVAL 60 days) AS too_late,
            count(*) FILTER ("at"::DATE = cutoff_time) AS same_day
        FROM source JOIN orders USING (id) GROUP BY ALL
    """
    rows = built(CUSTOMERS[["id"]], {"orders": ORDERS[["id", "at"]]}).frame[["id", "cutoff_time"]]

    assert "too_late" in (found := leaks(built(rows, query=query, label=None, time="cutoff_time")))
    assert not found & {"earlier", "same_day", "lapsed"}


@pytest.mark.slow
def test_entities_that_are_chosen_by_later_events_fail():
    query = "FROM source WHERE id IN (SELECT id FROM orders GROUP BY id HAVING count(*) > 5)"

    finding = leakage(evidence_of(built(query=query), query=query))

    assert finding.status == "FAIL"
    assert "would have kept other entities" in finding.message


def test_a_fault_in_the_sources_query_is_not_laid_to_a_table():
    with pytest.raises(InputError, match=r"^query: "):
        built(CUSTOMERS, query="FROM source JOIN")


def test_a_log_with_a_month_missing_gets_a_warning():
    holed = ORDERS[ORDERS["at"].dt.strftime("%Y-%m") != "2023-10"]

    assert "no rows from 2023-10-01 to 2023-10-31" in warnings_of(
        built(CUSTOMERS[["id"]], {"orders": holed[["id", "at"]]}).profile
    )
