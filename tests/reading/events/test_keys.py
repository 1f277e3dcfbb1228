"""Keys that are written in another way than the ids, and sources that lack some of the log's entities."""

import numpy as np
import pandas as pd
import pytest

from foldwise.core.errors import InputError
from foldwise.core.experiment import DATAFRAME
from tests.reading.events.logs import DAY, LAPSED, ORDERS, START, build, customers, order_log

pytestmark = pytest.mark.slow

LOG = order_log()[["customer", "at"]]
CODED = LOG.assign(customer=LOG["customer"].map("C{:03}".format))
CUSTOMERS = customers().assign(id=lambda rows: rows["id"].map("C{:03}".format))
COUNT = "orders: number of rows, all time"


def respelt(spell):
    return CODED.assign(customer=CODED["customer"].mask(CODED.index % 3 == 0, CODED["customer"].map(spell)))


@pytest.mark.parametrize("spell", [str.lower, " {} ".format])
def test_case_and_outer_spaces_make_no_difference(spell):
    _, expected = build(CUSTOMERS, CODED, label=LAPSED)

    _, found = build(CUSTOMERS, respelt(spell), label=LAPSED)

    assert found.fingerprint == expected.fingerprint


def test_own_rows_find_their_events_in_either_case():
    source = pd.DataFrame({"id": ["C001", "c001", None], "t": START + 300 * DAY, "y": [0, 1, 0]})

    rows, _ = build(source, CODED, time="t")

    np.testing.assert_array_equal(rows[COUNT], [(LOG["customer"] == 1).sum()] * 2 + [np.nan])


@pytest.mark.parametrize("n_ids", [27, 15])
def test_other_padding_is_refused(n_ids):
    with pytest.raises(InputError, match=r"as 'C\d+' does from 'C0\d+'"):
        build(CUSTOMERS.tail(n_ids), respelt(lambda key: f"C{int(key[1:])}"), label=LAPSED)


def test_a_log_that_gives_the_ids_may_not_write_them_in_two_ways():
    orders = respelt(str.lower).rename(columns={"customer": "id"})
    keys = {"tables": {"orders": ORDERS | {"key": "id"}}, "label": LAPSED}

    rows, _ = build(orders, orders, query="SELECT DISTINCT id FROM source", **keys)

    assert set(rows["id"]) >= {"C001", "c001"}
    with pytest.raises(InputError, match="written in two ways"):
        build(orders, orders, **keys)


@pytest.mark.parametrize(
    ("own", "other"),
    [("Ax{}".format, "AX{}".format), ("1-1{}".format, "11-{}".format)],
    ids=["case tells entities apart", "shop and customer"],
)
def test_the_keys_of_other_entities_are_neither_matched_nor_refused(own, other):
    source = pd.DataFrame({"id": [own(1), own(2)], "t": START + 300 * DAY, "y": [0, 1]})
    orders = pd.concat([LOG.assign(customer=LOG["customer"].map(spell)) for spell in (own, other)])

    rows, _ = build(source, orders, time="t")

    assert rows[COUNT].tolist() == [(LOG["customer"] == key).sum() for key in (1, 2)]


def test_ids_of_three_numbers_are_told_apart_by_their_punctuation():
    shelves = [f"{aisle}-{bay}-1" for aisle in range(1, 20) for bay in range(1, 20)]
    orders = pd.DataFrame({"id": np.resize(shelves, 4 * len(LOG)), "at": np.resize(LOG["at"], 4 * len(LOG))})

    rows, _ = build(orders, orders, tables={"orders": ORDERS | {"key": "id"}}, label=LAPSED)

    assert set(rows["id"]) >= {"11-3-1", "1-13-1"}


def lives():
    """Return 600 customers with the days on which they came and left, and their orders over 500 days."""
    random = np.random.default_rng(0)
    people = pd.DataFrame({"id": range(600), "came": random.uniform(-200, 480, 600)})
    people["left"] = people["came"] + random.exponential(400, 600)
    ids = np.repeat(people["id"].to_numpy(), 30)
    days = random.uniform(0, 500, len(ids))
    orders = pd.DataFrame({"customer": ids, "at": START + pd.to_timedelta(days, "D").floor("s")})
    return people, orders[(days > people["came"].to_numpy()[ids]) & (days < people["left"].to_numpy()[ids])]


@pytest.mark.parametrize(
    ("left_after", "keys"),
    [(500, {}), (300, {}), (500, {"as_of": "2023-08-01"}), (500, {"query": "FROM source WHERE id % 3 = 0"})],
)
def test_a_source_without_the_entities_that_stopped_is_refused(left_after, keys):
    people, orders = lives()

    with pytest.raises(InputError, match="ones that have stopped"):
        build(people[people["left"] > left_after][["id"]], orders, label=LAPSED, **keys)


@pytest.mark.parametrize("subset", ["sample", "cohort", "the other shop closed", "meant"])
def test_a_deliberate_subset_is_not(subset):
    people, orders = lives()
    kept = {"cohort": people["came"] > 150, "meant": people["left"] > 500}.get(subset, people["id"] % 2 == 0)
    source = people[kept][["id"]]
    tables = {"orders": ORDERS, "people": {"source": DATAFRAME}}
    if subset == "the other shop closed":
        orders = orders[(orders["customer"] % 2 == 0) | (orders["at"] < START + 300 * DAY)]
    if subset == "meant":
        tables["orders"] = ORDERS | {"query": "FROM orders WHERE customer IN (SELECT id FROM people)"}

    rows, _ = build(source, frames={"orders": orders, "people": source}, tables=tables, label=LAPSED)

    assert set(rows["id"]) <= set(source["id"])
