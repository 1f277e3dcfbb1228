"""`test` leaves the features that a query computes from other rows as scoring computes them."""

import numpy as np
import pandas as pd
import pytest

from foldwise import InputError
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.reading.rebuilding import rebuilt_rows
from foldwise.reading.sources import open_table, open_with_inputs
from tests.sweeps import quick_at

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame({"n": range(300), "household": RNG.integers(0, 70, 300), "y": RNG.normal(size=300)})
PEOPLE["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(PEOPLE.n, "D")
MEMBERS = "SELECT n AS k, y, count(*) OVER (PARTITION BY household) AS f FROM source"


def divided(query, test, **keys):
    """The training rows and the test rows."""
    keys = {"name": "people", "source": DATAFRAME, "target": "y", "query": query, "test": test, **keys}
    with open_table(Experiment.parse(keys), PEOPLE) as table:
        return [pd.concat(rows.batches(["k", "f"])).set_index("k").f for rows in (table, table.test_rows)]


@pytest.mark.parametrize(
    "keys",
    quick_at([0], [{}, {"time": "day", "as_of": "2024-09-01", "query": MEMBERS.replace("y,", "y, day,")}]),
)
def test_a_count_includes_the_rows_that_are_set_apart(keys):
    training, test = divided(**{"query": MEMBERS, "test": "n % 5 = 0"} | keys)

    known = PEOPLE[PEOPLE.day < keys.get("as_of", "2030")]
    members = known.groupby("household").n.transform("size")
    assert training.to_dict() == members[known.n % 5 > 0].to_dict()
    assert test.to_dict() == members[known.n % 5 == 0].to_dict()


@pytest.mark.slow
def test_later_rows_look_back_and_are_not_seen():
    training, test = divided(MEMBERS, "n >= 240")

    assert training.to_dict() == PEOPLE[:240].groupby("household").n.transform("size").to_dict()
    assert test.to_dict() == PEOPLE.groupby("household").n.transform("size")[240:].to_dict()


@pytest.mark.slow
def test_a_union_is_refused_only_if_the_test_rows_change_its_counts():
    with_keys = MEMBERS.replace("y,", "y, n, household,")
    stacked = " UNION ALL ".join(f"{with_keys} WHERE household % 2 = {half}" for half in (0, 1))

    training, _ = divided(stacked, "household % 5 = 0")

    members = PEOPLE.groupby("household").n.transform("size")
    assert training.to_dict() == members[PEOPLE.household % 5 > 0].to_dict()
    with pytest.raises(InputError, match="cannot be traced"):
        divided(stacked, "n % 5 = 0")


@pytest.mark.slow
def test_a_mean_is_that_of_the_training_rows_on_both_sides():
    _, test = divided("SELECT n AS k, y, n - avg(n) OVER () AS f FROM source", "n >= 240")
    np.testing.assert_allclose(test, test.index - 119.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (
            "SELECT n AS k, y, lag(y) OVER (PARTITION BY household ORDER BY n) AS f FROM source",
            "would reach 'f'",
        ),
        (
            "SELECT household AS k, max(y) AS y, count(*) AS f FROM source GROUP BY 1",
            "divides the rows of a group",
        ),
    ],
)
def test_what_no_division_gets_right_is_refused_unless_groups_stay_whole(query, cause):
    with pytest.raises(InputError, match=cause):
        divided(query, "n % 5 = 0")
    assert all(len(rows) for rows in divided(query, "household % 5 = 0"))


@pytest.mark.slow
def test_an_average_of_earlier_targets_leaves_the_test_rows_out():
    window = "PARTITION BY household ORDER BY n ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
    training, _ = divided(f"SELECT n AS k, y, avg(y) OVER ({window}) AS f FROM source", "n % 5 = 0")

    expected = (
        PEOPLE[PEOPLE.n % 5 > 0].groupby("household").y.transform(lambda y: y.expanding().mean().shift())
    )
    np.testing.assert_allclose(training.sort_index(), expected)


@pytest.mark.slow
def test_the_rows_are_rebuilt_from_snapshots_as_they_were_divided():
    query = MEMBERS.replace(" FROM source", ", n - avg(n) OVER () AS g, z FROM source JOIN other USING (n)")
    keys = {"name": "people", "source": DATAFRAME, "target": "y", "query": query, "test": "n % 5 = 0"}
    experiment = Experiment.parse(keys | {"tables": {"other": {"source": DATAFRAME}}})
    frames = {"other": PEOPLE[["n"]].assign(z=PEOPLE.n % 3)}

    with (
        open_with_inputs(experiment, PEOPLE, frames) as opened,
        rebuilt_rows(experiment, opened.inputs) as rows,
    ):
        assert rows.profile.fingerprint == opened.rows.profile.fingerprint
        assert rows.profile.test == opened.rows.profile.test
