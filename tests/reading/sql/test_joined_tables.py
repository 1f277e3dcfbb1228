"""A `query` that joins further tables, when it trains and when it scores."""

import warnings

import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.api.inputs import split_frames
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.reading.further_tables import open_tables
from foldwise.reading.sources import open_table
from tests.scoring.tables import fitted
from tests.sweeps import quick_at

RNG = np.random.default_rng(0)
REGIONS = pd.DataFrame({"region": list("abcdefgh"), "size": RNG.normal(5, 2, 8).round(2)})
SHOPS = pd.DataFrame(
    {
        "shop_id": range(100, 220),
        "region": RNG.choice(REGIONS.region, 120),
        "x": RNG.normal(size=120).round(2),
    }
)
FLAT = SHOPS.merge(REGIONS, how="left")
FLAT["y"] = (FLAT["x"] + FLAT["size"] + RNG.normal(0, 0.3, 120)).round(2)
OUTCOMES = FLAT[["shop_id", "y"]].head(100)
KEYS = {"target": "y", "model": "ols", "id": "shop_id", "features": ["x", "size"], "folds": 2}


def keys_of(**tables):
    """Each table is a DataFrame, or all its keys."""
    return {name: keys if isinstance(keys, dict) else {"source": keys} for name, keys in tables.items()}


def experiment_of(tables, **keys):
    keys, frames = split_frames({"tables": keys_of(**tables), **keys})
    return Experiment.parse({"name": "shops", "source": DATAFRAME, **keys}), frames


def joined(source, query, target=None, **tables):
    """The rows, their profile and the warnings."""
    experiment, frames = experiment_of(tables, query=query, target=target)
    with open_table(experiment, source, frames) as table:
        rows = pd.concat(table.batches(list(table.profile.by_name)))
        return rows, table.profile, " ".join(note.message for note in table.profile.notes if note.warning)


def scored(result, rows):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return result.predict(rows), " ".join(str(each.message) for each in caught)


@pytest.fixture(scope="module")
def by_hand():
    """The same model, of a table that pandas has joined."""
    return fitted(FLAT.head(100), **KEYS)


@pytest.mark.parametrize(
    "query",
    quick_at(
        {0, 2},
        [
            "FROM source JOIN regions USING (region) JOIN outcomes USING (shop_id)",
            "FROM source NATURAL JOIN regions LEFT JOIN outcomes USING (shop_id) WHERE y IS NOT NULL",
            "SELECT s.*, r.size, o.y FROM source s JOIN outcomes o ON o.shop_id = s.shop_id "
            "LEFT JOIN regions r ON r.region = s.region WHERE o.y > -99 AND s.shop_id < 200",
            "SELECT o.shop_id, x, size, y FROM outcomes o JOIN source s ON s.shop_id = o.shop_id "
            "JOIN regions USING (region) ORDER BY 1",
            "SELECT o.*, x, size FROM source JOIN outcomes o USING (shop_id) JOIN regions USING (region)",
            "WITH known AS (FROM outcomes WHERE y < 99) "
            "SELECT * FROM known JOIN source USING (shop_id) JOIN Regions USING (region) ORDER BY shop_id",
            "SELECT s.*, (SELECT size FROM regions r WHERE r.region = s.region) AS size, "
            "o.* EXCLUDE (shop_id) FROM source s JOIN outcomes o USING (shop_id)",
        ],
    ),
)
def test_rows_without_an_outcome_are_scored_as_a_table_joined_by_hand_would_be(query, by_hand):
    tables = keys_of(regions=REGIONS, outcomes=OUTCOMES)
    result = foldwise.evaluate(SHOPS, query=query, tables=tables, **KEYS)
    new = SHOPS.tail(30).iloc[::-1]

    # A column of the same name in the new rows does not take the place of the joined one.
    scores, said = scored(result, new.assign(size=0.0))

    assert result.to_dict()["metrics"]["cv"] == pytest.approx(by_hand.to_dict()["metrics"]["cv"])
    assert result.checks.status["leakage"] != "FAIL"
    pd.testing.assert_frame_equal(scores, scored(by_hand, FLAT.loc[new.index])[0])
    assert "query" not in said


def test_scoring_warns_of_rows_without_a_match_if_training_had_none():
    query = "FROM source LEFT JOIN regions USING (region)"
    result = fitted(FLAT.drop(columns="size"), query=query, tables=keys_of(regions=REGIONS), **KEYS)

    assert "no match for 1 of 120 rows" in scored(result, SHOPS.assign(region=["z", *SHOPS.region[1:]]))[1]


@pytest.mark.slow
def test_scoring_warns_if_far_more_rows_lack_a_match_than_in_training():
    def unknown(rows, n):
        return rows.assign(region=rows.region.mask(rows.index < n, "z"))

    query = "FROM source LEFT JOIN regions USING (region)"
    result = fitted(
        unknown(FLAT.drop(columns="size"), 2), query=query, tables=keys_of(regions=REGIONS), **KEYS
    )

    assert "no match" not in scored(result, unknown(SHOPS, 5))[1]
    assert "that was so for only 2 of 120" in scored(result, unknown(SHOPS, 30))[1]


@pytest.mark.slow
def test_each_of_several_joins_with_commas_is_counted_on_its_own_keys():
    source = pd.DataFrame({"k": [1, 2, 3, 4]})
    a = pd.DataFrame({"ak": [1, 2, 3], "j": [5, 6, 7]})
    b = pd.DataFrame({"bj": [5, 6]})

    said = joined(source, "FROM source, a, b WHERE j = bj AND k = ak", a=a, b=b)[2]

    assert "to a finds no match for 1 of 4 rows, with keys such as 4" in said
    assert "to b finds no match for 1 of 3 rows, with keys such as 7" in said
    assert joined(source, "FROM source, (SELECT avg(bj) AS m FROM b) WHERE 2 * k > m", b=b)[2] == ""


@pytest.mark.slow
def test_a_filter_that_picks_a_rows_partner_applies_when_scoring_too(by_hand):
    history = pd.concat([REGIONS.assign(size=0.5, year=2020), REGIONS.assign(year=2024)])
    query = "FROM source JOIN regions USING (region) JOIN outcomes USING (shop_id) WHERE year = 2024"
    result = foldwise.evaluate(SHOPS, query=query, tables=keys_of(regions=history, outcomes=OUTCOMES), **KEYS)

    scores, said = scored(result, SHOPS)

    assert scores.prediction.tolist() == pytest.approx(by_hand.predict(FLAT).prediction.tolist())
    assert "several matches" not in said + str(result)


def test_scoring_reads_the_table_anew_as_training_did_and_says_what_its_join_does(tmp_path):
    file = tmp_path / "regions.csv"
    REGIONS.to_csv(file, index=False, sep=";", decimal=",")
    query = "FROM source JOIN regions USING (region)"
    result = fitted(FLAT.drop(columns="size"), query=query, tables=keys_of(regions=file), **KEYS)
    file.write_text("Region;Size\na;1,500\nb;2,500\nb;2,500\n")
    new = pd.DataFrame({"region": ["A", "b", "c"], "x": 0.0}, index=[7, 8, 9])

    scores, said = scored(result, new)

    estimates = result.coefficients.estimate
    sizes = np.array([1.5, 2.5, 2.5])
    assert scores.prediction.tolist() == pytest.approx(estimates["intercept"] + estimates["size"] * sizes)
    assert scores.index.tolist() == [7, 8, 8]
    assert "no match for 1 of 3 rows, with keys such as 'c'" in said
    assert "several matches for 1 of 3 rows, with keys such as 'b'" in said
    assert "the table regions has 3 rows, and had 8" in said


def test_the_saved_model_takes_a_joined_column_ready_made_even_if_the_source_has_its_name(by_hand):
    source = FLAT.head(100).assign(size=1.0)
    query = "SELECT shop_id, x, r.size, y FROM source JOIN regions r USING (region)"
    result = fitted(source, query=query, tables=keys_of(regions=REGIONS), **KEYS)

    assert result.evidence.data.profile.by_name["size"].made_from
    assert result.model.predict(FLAT) == pytest.approx(by_hand.model.predict(FLAT))
    assert scored(result, SHOPS)[0].prediction.tolist() == pytest.approx(by_hand.model.predict(FLAT))
    with pytest.raises(foldwise.InputError, match="lacks 'size'"):
        result.model.predict(SHOPS)


def test_a_join_that_loses_and_repeats_as_many_rows_is_pointed_out():
    source = pd.DataFrame({"k": [1, 2, 3, 4]})
    other = pd.DataFrame({"k": [1, 2, 2, 3], "v": [5, 6, 7, 8]})

    for query in (
        "FROM source JOIN other USING (k)",
        "FROM other o JOIN source s ON s.k = o.k",
        "FROM source s, other o WHERE s.k = o.k AND v > 0",
    ):
        rows, _, said = joined(source, query, other=other)

        assert len(rows) == len(source)
        assert "no match for 1 of 4 rows, with keys such as 4. They are left out" in said
        assert "several matches for 1 of 4 rows, with keys such as 2. That adds 1 row" in said


def test_a_join_that_is_grouped_is_pointed_out_only_where_a_second_one_inflates_its_sums():
    source = pd.DataFrame({"k": [1, 2]})
    many = pd.DataFrame({"k": [1, 1, 2], "v": [5, 6, 7]})
    query = "SELECT k, sum(a.v) AS total FROM source JOIN a USING (k) {} GROUP BY k"

    assert joined(source, query.format(""), a=many)[2] == ""
    assert (
        "sums and counts are inflated" in joined(source, query.format("JOIN b USING (k)"), a=many, b=many)[2]
    )


def test_a_join_that_cannot_be_counted_alone_still_runs():
    query = "WITH RECURSIVE up AS (FROM source UNION ALL SELECT o.v FROM up JOIN o USING (k)) FROM up"

    assert joined(pd.DataFrame({"k": [1]}), query, o=pd.DataFrame({"k": [1], "v": [7]}))[0].k.tolist() == [
        1,
        7,
    ]


def test_keys_that_match_nothing_are_named():
    source, other = pd.DataFrame({"k": ["x1", "x2"]}), pd.DataFrame({"k": ["y1", "y2"], "v": [1, 2]})

    assert "Every joined column is blank" in joined(source, "FROM source LEFT JOIN o USING (k)", o=other)[2]
    with pytest.raises(foldwise.InputError, match="no match for 2 of 2 rows, with keys such as 'x1'"):
        joined(source, "FROM source JOIN o USING (k)", o=other)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["North", "South", "North"], ["north", "south"]),
        (["aB", "Ab", "aB"], ["aB", "Ab"]),
        ([17.0, 18.0, 17.0], ["17", "18", "A19"]),
        (["17", "18", "17", "A19", "B20", "C21"], [17.0, 18.0]),
        ([7, 8, 7], ["007", "008"]),
        (["007", "008", "007"], [7, 8]),
    ],
)
def test_equal_keys_match_however_each_table_is_typed(ours, theirs):
    other = pd.DataFrame({"k": theirs, "v": range(len(theirs))})

    rows, _, _ = joined(pd.DataFrame({"k": ours}), "FROM source JOIN o USING (k)", o=other)

    assert rows.v.tolist() == [0, 1, 0]


def test_the_rows_keep_the_sources_order_whatever_that_of_the_other_table():
    query = "SELECT * FROM (FROM source LEFT JOIN regions USING (region))"

    rows, profile, _ = joined(SHOPS, query, regions=REGIONS.head(5))

    assert list(rows) == ["shop_id", "region", "x", "size"]
    assert rows.shop_id.tolist() == SHOPS.shop_id.tolist()
    assert joined(SHOPS, query, regions=REGIONS.head(5).iloc[::-1])[1].fingerprint == profile.fingerprint


def test_a_column_that_is_computed_from_a_joined_target_is_a_leak_and_its_neighbours_are_not():
    query = "SELECT *, y * 2 AS twice FROM source JOIN o USING (shop_id) JOIN regions USING (region)"

    _, profile, _ = joined(SHOPS, query, target="y", o=OUTCOMES, regions=REGIONS)

    assert [column.name for column in profile.columns if column.leak] == ["twice"]


def test_a_tables_own_query_joins_others_and_none_sees_past_as_of():
    lines = pd.DataFrame(
        {"product": ["p", "q", "p"], "n": [1, 2, 4], "day": ["2024-01-01", "2024-01-02", "2024-01-03"]}
    )
    tables = {
        "totals": {"source": pd.DataFrame({"a": [1]}), "query": "SELECT sum(paid) AS paid FROM lines"},
        "lines": {
            "source": lines,
            "time": "day",
            "query": "SELECT day, n * price AS paid, sum(n) OVER () AS sold "
            "FROM lines JOIN prices USING (product)",
        },
        "prices": pd.DataFrame({"product": ["p", "q"], "price": [10, 100]}),
    }

    with open_tables(*experiment_of(tables, as_of="2024-01-03")) as opened:
        assert next(opened["lines"].batches(["paid", "sold"])).to_numpy().tolist() == [[10, 3], [200, 3]]
        assert next(opened["totals"].batches(["paid"])).paid.tolist() == [210]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"a": {"source": "gone.csv"}}, r"tables\.a: .*gone\.csv: there is no such file"),
        (
            {"a": {"source": REGIONS, "time": "sizes"}},
            "no column 'sizes', named in its `time` setting. Did you mean",
        ),
        ({"a": {"source": REGIONS, "time": "size"}}, r"must hold dates.* --table a\.kinds\.size=date"),
        ({"a": {"source": REGIONS, "query": "DROP TABLE b"}}, r"tables\.a\.query: .* is not one SELECT"),
        ({"a": {"source": REGIONS, "query": "FROM 'a.csv'"}}, "and no file"),
        ({"Source": REGIONS}, "already names the experiment's own table"),
        (
            {"a": {"source": REGIONS, "query": "FROM b"}, "b": {"source": REGIONS, "query": "FROM a"}},
            "the queries of a and b name each other",
        ),
        (
            {"a": {"source": pd.DataFrame({"day": ["01/02/2024", "03/05/2023"]}), "time": "day"}},
            r"--table a\.read\.day_first=",
        ),
    ],
)
def test_a_fault_in_a_table_names_it_and_its_own_setting(tables, message):
    with pytest.raises(foldwise.InputError, match=message):
        joined(SHOPS, None, **tables)
