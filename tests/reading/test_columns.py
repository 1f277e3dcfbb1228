import json

import numpy as np
import pandas as pd
import pytest

from foldwise.core.data.roles import named_like_an_id, resolve_columns
from foldwise.core.errors import InputError

N = 120


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(N)
    return pd.DataFrame(
        {
            "n": np.arange(N) + 1,
            "orderNo": shuffled * 3,
            "token": [f"t{number}" for number in shuffled],
            "email": [f"p{number % 30}@example.org" for number in shuffled],
            "remark": [f"said {number % 100} things" for number in shuffled],
            "resent": [f"t{number % 118}" for number in shuffled],
            "same": 1.0,
            "empty": np.nan,
            "day": pd.date_range("2024-01-01", periods=N),
            "year": np.arange(N) + 1900,
            "income": shuffled * 17 + 20_000,
            "patient": [f"p{number // 2}" for number in shuffled],
            "answer": rng.choice(["Neither agree nor disagree at all", "I agree with all of it", "No"], N),
            "ticked": rng.choice(np.array(["x", None]), N),
            " Churn ": rng.choice(["Yes", "No"], N),
        }
    )


def test_each_column_gets_its_role_and_each_one_set_aside_a_reason(read, frame):
    table = read(frame, target="churn")

    assert {name: role.reason or role.name for name, role in table.roles.items()} == {
        "n": "a row counter",
        "orderNo": "named like an id, and never repeats",
        "token": "text that never repeats",
        "email": "e-mail addresses",
        "remark": "free text",
        "resent": "nearly every row has a value of its own",
        "same": "constant",
        "empty": "every cell is blank",
        "day": "a date: give it as --time, or list it with the other features",
        **dict.fromkeys(["year", "income", "patient", "answer", "ticked"], "feature"),
        "Churn": "target",
    }
    assert [name for name, role in table.roles.items() if role.name == "id"] == ["n", "orderNo", "token"]
    assert table.column("patient").kind == "category"


def test_a_listed_feature_is_never_set_aside_and_ids_still_come_along(read, frame):
    roles = read(frame, features=["N", "remark", "day"], time="day", group="patient").roles

    assert [name for name, role in roles.items() if role.name == "feature"] == ["n", "remark", "day"]
    assert (roles["token"].name, roles["patient"].name) == ("id", "group")
    assert roles["income"].reason == "not listed in features"


def test_a_counter_is_a_feature_when_it_is_the_only_one_or_the_table_is_tiny(read, frame):
    assert read(frame[["n", "token", "income"]], target="income").roles["n"].name == "feature"
    assert read(frame[:10], target="income").roles["n"].name == "feature"


def test_names_that_are_like_an_id():
    like = ["id", "customerID", "ID_client", "order no.", "Invoice #", "Unnamed: 0", "userid"]
    unlike = ["paid", "number of rooms", "humid", "casino", "price index", "Valid"]

    assert list(filter(named_like_an_id, like + unlike)) == like


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"target": "chrun"}, "no column 'chrun', named in target. Did you mean 'Churn'"),
        ({"target": "churn", "features": ["Churn"]}, "both target and features"),
        ({"features": ["n"], "exclude": ["N"]}, "both features and exclude"),
        ({"target": "aB"}, "could be 'ab' or 'AB'"),
    ],
)
def test_names_that_fit_no_column_or_contradict_are_refused(read, frame, keys, message):
    table = read(frame.assign(ab=1, AB=2), **keys)

    with pytest.raises(InputError, match=message):
        resolve_columns(table.experiment, table.profile)


@pytest.mark.parametrize("case", ["telco_churn", "winequality_red", "penguins_raw"])
def test_untidy_public_tables_are_read_as_pandas_reads_them_with_care(read, reference, case):
    cases = json.loads((reference / "expected.json").read_text())["cases"]
    case = next(each for each in cases if each["id"] == case)
    table = read(reference / case["file"], target=case["target"])
    found = {"data.rows_read": table.profile.n_rows}
    for column in table.profile.columns:
        facts = vars(column) | {"role": table.roles[column.name].name}
        found |= {f"data.columns.{column.name}.{key}": value for key, value in facts.items()}

    for path, expected in case["expect"].items():
        assert found[path] == (
            expected["equals"]
            if "equals" in expected
            else pytest.approx(expected["value"], abs=expected["abs_tol"])
        )


@pytest.mark.parametrize(
    ("values", "role"),
    [
        (np.delete(np.arange(N + 1), 50), "id"),
        (np.r_[5001:5061, 9001:9061], "id"),
        (np.delete(np.arange(150), np.s_[2::5]), "id"),
        (np.delete(np.arange(N + 1), 50)[::-1], "id"),
        (np.where(np.arange(N) == 7, np.nan, np.arange(N)), "id"),
        (np.r_[1:61, 60:120], "id"),
        (np.tile(np.arange(40), 3), "feature"),
        (np.arange(N) // 2, "feature"),
        (np.arange(N) * 4 // 5, "feature"),
        (np.delete(np.arange(N + 1), 50) + 1900, "feature"),
    ],
)
def test_a_counter_may_have_gaps(read, frame, values, role):
    assert read(frame[["income", "year"]].assign(line=values)).roles["line"].name == role


PRICE = np.random.default_rng(0).uniform(1, 900, N).round(2)
NOISE = np.random.default_rng(1).normal(size=N)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (PRICE * 0.19 / PRICE, "varies only by rounding error"),
        (PRICE * -1.19e30 / PRICE, "varies only by rounding error"),
        (PRICE + 0.19 - PRICE, "varies only by rounding error"),
        (PRICE * 1.19 - PRICE * 0.19 - PRICE, "varies only by rounding error"),
        (np.float32(PRICE) * np.float32(0.19) / np.float32(PRICE), "varies only by rounding error"),
        (np.sin(PRICE) ** 2 + np.cos(PRICE) ** 2, "varies only by rounding error"),
        (1.7e9 + NOISE / 1000, None),
        (1e12 + NOISE.round(1) / 10, None),
        (52.520008 + NOISE.round() * 1e-6, None),
        (NOISE.round() * 1e-12, None),
    ],
)
def test_a_column_that_varies_by_rounding_alone_is_set_aside(read, frame, values, reason):
    assert read(frame[["income", "year"]].assign(rate=values)).roles["rate"].reason == reason
