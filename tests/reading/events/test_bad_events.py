import pandas as pd
import pytest

from foldwise.core.errors import InputError
from tests.reading.events.logs import LAPSED, ORDERS, build, customers, order_log, warnings_of

LOG = order_log(n_orders=120)[["customer", "at", "amount"]]
CUSTOMERS = customers()


def with_keys(spell):
    return LOG.assign(customer=LOG["customer"].map(spell))


def with_ids(spell):
    return CUSTOMERS.assign(id=CUSTOMERS["id"].map(spell))


def value(text):
    return {"label": LAPSED | {"value": text}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"orders": with_keys("C{}".format)},
            "matches no 'id'. They are of different types: text and numbers",
        ),
        ({"orders": with_keys(lambda key: key + 500)}, "matches no 'id'. The keys look like '5"),
        ({"orders": with_keys("{:02}".format)}, "holds codes, and the id 'id' holds numbers.*leading zero"),
        ({"source": with_ids("{:02}".format)}, "holds numbers, and the id 'id' holds codes.*leading zero"),
        ({"orders": with_keys(lambda key: None)}, "is blank in every row"),
        ({"source": pd.concat([CUSTOMERS, CUSTOMERS[:1]])}, r"'id' repeats: '27' \(2 rows\)"),
        ({"source": CUSTOMERS.assign(y=1)}, "it has a column 'y', and `label` makes a column of that name"),
        ({"orders": LOG.assign(at=pd.NaT)}, "'at'.* is blank in every row"),
        ({"label": LAPSED | {"within": "1 year"}}, "history is shorter than the label's window of 1 year"),
        (
            {"orders": LOG.assign(at=LOG["at"].dt.normalize()), "label": LAPSED | {"within": "36 hours"}},
            "cannot show which events fall in a span of 36 hours",
        ),
        ({"label": LAPSED | {"every": "1 minute"}}, "The limit is 10,000"),
        ({"label": LAPSED | {"table": "order"}}, "no table 'order'. Did you mean 'orders'"),
        ({"tables": {"orders": ORDERS | {"time": None}}}, "the table 'orders' has no `time`"),
        ({"id": []}, "refers to the experiment's `id`, which is not given"),
        ({"target": None}, "give `target` too"),
        ({"time": "at"}, "have the time 'cutoff_time', and not 'at'"),
        ({"label": None}, "later events would leak"),
        ({"label": None, "tables": {}, "as_of": "2023-05-01"}, "nothing can be cut off"),
        ({"as_of": "2020-01-01"}, "no row is dated before 2020-01-01"),
        (value("amount > 5"), "is not an aggregate"),
        (value("sum(amont)"), "no column 'amont'. Did you mean 'amount'"),
        (value("count(*) = "), "is not one SQL expression"),
        (value("count(*) > (SELECT count(*) FROM events)"), "holds a subquery or a window"),
        (value("sum(amount) > amount"), "cannot be computed from the table 'orders'"),
        (value("count(*) < 0"), "is 'False' for every entity and cutoff"),
    ],
)
def test_bad_input_gets_a_message_that_names_the_cause(changes, message):
    with pytest.raises(InputError, match=message):
        build(**{"source": CUSTOMERS, "orders": LOG, "label": LAPSED} | changes)


@pytest.mark.slow
def test_17_and_17_point_0_are_one_key_as_numbers_and_as_text():
    expected, _ = build(CUSTOMERS, LOG, label=LAPSED)
    with_a_guest = pd.concat([with_keys("{}.0".format), LOG[:1].assign(customer="guest")], ignore_index=True)

    as_floats, _ = build(CUSTOMERS, with_keys(float), label=LAPSED)
    as_text, profile = build(CUSTOMERS, with_a_guest, label=LAPSED)

    pd.testing.assert_frame_equal(as_floats, expected)
    pd.testing.assert_frame_equal(as_text, expected)
    assert "Left out 1 row of 'orders' (out of 121) whose key 'customer' matches no 'id'" in warnings_of(
        profile
    )


@pytest.mark.slow
def test_keys_in_another_case_are_pointed_out_where_case_tells_entities_apart():
    orders = with_keys(lambda key: f"{'c' if key == 3 else 'C'}{key}")

    _, profile = build(with_ids(lambda key: "c1" if key == 27 else f"C{key}"), orders, label=LAPSED)

    assert "such as 'c3', differ from an id only in upper and lower case" in warnings_of(profile)


@pytest.mark.slow
def test_codes_with_leading_zeros_match_numbers_once_they_are_read_as_numbers():
    _, expected = build(CUSTOMERS, LOG, label=LAPSED)

    _, found = build(with_ids("{:03}".format), LOG, label=LAPSED, kinds={"id": "numeric"})

    assert found.fingerprint == expected.fingerprint


@pytest.mark.slow
def test_keys_too_long_for_a_float_stay_apart():
    def long(key):
        return 2**60 + key

    expected, _ = build(CUSTOMERS, LOG, label=LAPSED)
    found, _ = build(with_ids(long), with_keys(long), label=LAPSED)

    pd.testing.assert_frame_equal(found.drop(columns="id"), expected.drop(columns="id"))


def test_tables_whose_times_do_not_suit_the_rows_are_pointed_out():
    source = pd.DataFrame({"id": [1, 2], "t": pd.to_datetime(["2023-11-01 10:00"] * 2), "y": [0, 1]})
    frames = {"orders": LOG.assign(at=LOG["at"].dt.normalize()), "calls": LOG}
    tables = {"orders": ORDERS, "calls": ORDERS | {"time": None}}

    _, profile = build(source, frames=frames, tables=tables, time="t")

    assert any("The table 'orders' has dates without a time of day" in note.message for note in profile.notes)
    assert "long before the newest row's time, 2023-11-01 10:00" in warnings_of(profile)
    assert "The table 'calls' has no `time`, so all its rows count at every time" in warnings_of(profile)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("other_key", "n_ids", "warns"),
    [
        ("shop/C{}".format, 20, True),
        (str, 20, True),
        (lambda key: f"C{key + 50}", 20, False),
        (lambda key: f"C{key + 50}", 40, True),
    ],
    ids=["prefixed", "bare", "other entities", "many entities without events"],
)
def test_a_minority_of_unmatched_keys_warns_unless_the_source_may_be_a_subset(other_key, n_ids, warns):
    keys = [other_key(row % 20 + 1) if row % 3 == 0 else f"C{row % 20 + 1}" for row in range(len(LOG))]
    source = customers(n_ids).assign(id=lambda rows: rows["id"].map("C{}".format))

    _, profile = build(source, LOG.assign(customer=keys), label=LAPSED)

    assert ("Left out 40 rows of 'orders'" in warnings_of(profile)) == warns
