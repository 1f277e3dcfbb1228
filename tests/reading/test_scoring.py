import pandas as pd
import pytest

from foldwise.core.errors import InputError
from foldwise.core.experiment import ReadOptions
from foldwise.core.table import Column
from foldwise.reading.scoring import open_scoring_table

TRAINING = """id,zip,plan,fee,size,y
1,01234,Basic,$5.50,2,1
2,98765,None,$7,NA,0
5,01234,NA,-,4,1
7,98765,Basic,$9,8,
"""


@pytest.fixture
def score(read, save, gather):
    """Reads a table for a model that was trained on TRAINING with these features and keys."""

    def score(content, features, **keys):
        training = read(keys.pop("training", TRAINING), **keys)
        trained = [training.column(name) for name in features]
        levels = {c.name: sorted(set(training[c.name]) - {None}) for c in trained if c.kind == "category"}
        path = save(content, "new.csv") if isinstance(content, str | bytes) else content
        ids = [column for column in training.profile.columns if column.name == "id"]
        experiment = training.experiment
        with open_scoring_table(
            str(path), trained, optional=ids, read=experiment.read, query=experiment.query, levels=levels
        ) as table:
            return gather(table)

    return score


def test_columns_take_their_trained_kinds_names_and_spellings(score, tmp_path):
    pd.DataFrame({"extra": 0, "PLAN": [" basic", "Gold"], "zip": [1234.0, None]}).to_parquet(
        tmp_path / "new.parquet"
    )

    table = score(tmp_path / "new.parquet", ["zip", "plan"])

    assert list(table.frame) == ["zip", "plan"]
    assert (table["zip"], table["plan"]) == (["01234", None], ["Basic", "Gold"])


def test_a_skipped_line_between_rows_is_a_warning(score):
    assert [note.lines for note in score("size,id\n1,1\n,\n2,2\n", ["size"]).warnings] == [(3,)]
    assert not score("size,id\n1,1\n2,2\n\n", ["size"]).warnings


def test_a_unicode_file_needs_no_encoding_whatever_the_training_file_did(score):
    training = "city,y\nŁódź,1\nŁódź,2\n".encode("cp1250")

    assert score("city,y\nŁódź,1\n", ["city"], training=training, read={"encoding": "cp1250"})["city"] == [
        "Łódź"
    ]


@pytest.mark.parametrize(
    ("trained_in", "scored_in", "level"),
    [("utf-8", "cp1250", "Plzeň"), ("cp1250", "utf-8", "Plzeò"), ("utf-8", "iso8859_2", "Plzeň")],
)
def test_a_level_is_found_though_one_file_does_not_show_its_code_page(score, trained_in, scored_in, level):
    training = "city,y\nPlzeň,1\nPlzeň,2\nBrno,3\n".encode(trained_in)

    table = score("city,y\nPlzeň,1\nKolín,1\n".encode(scored_in), ["city"], training=training)

    assert table["city"] == [level, "Kolín"]
    assert "--read encoding=" in table.warnings[0].message


def test_the_size_of_trainings_values_rules_out_a_decimal_mark(score):
    thousands = "x;z\n1.200;0,5\n35.000;2\n"
    decimals = "x;z\n1,25;0,5\n3,5;2\n"

    assert score("x,z\n2.345,1\n", ["x"], training=thousands)["x"] == [2345]
    assert score("x,z\n2.345,1\n", ["x"], training=decimals)["x"] == [2.345]
    assert score("x,z\n2.345,0.5\n", ["x"], training=decimals, read={"decimal": ","})["x"] == [2.345]
    assert score("x;z\n2,345;1\n", ["x"], training=decimals)["x"] == [2.345]
    with pytest.raises(InputError, match="decimal"):
        score("x;z\n2,345;1\n", ["x"], training="x,z\n1.25,1\n3.5,2\n")


def test_one_column_shows_that_the_export_has_changed_its_order_of_day_and_month(score):
    training = "a,b\n31/01/2024,30/01/2024\n"

    assert score("a,b\n03/31/2024,03/04/2024\n", ["a", "b"], training=training)["b"][0].month == 3
    assert score("a,b\n31/03/2024,03/04/2024\n", ["a", "b"], training=training)["b"][0].month == 4


def test_a_short_file_is_read_as_the_training_file_was(score):
    table = score("plan,fee,size\nNA,-,\nNone,-,None\n", ["plan", "fee", "size"])

    assert (table["plan"], table["fee"], table["size"]) == ([None, "None"], [0, 0], [None, None])


def test_truth_values_in_another_spelling_are_the_trained_ones(score):
    assert score("a,y\nTRUE,1\n0,2\n", ["a"], training="a,y\nYes,1\nNo,2\nNo,2\n")["a"] == ["Yes", "No"]


def test_an_id_is_never_blanked(score):
    assert score("id,size\n1,2\n2,2\n3,2\nA4,2\n", ["size"])["id"] == ["1", "2", "3", "A4"]


def test_the_training_files_settings_give_way_to_the_scoring_files_own_form(score):
    settings = {"separator": ";", "header_row": 2, "decimal": ","}

    table = score("x,z\n1.234,1\n0.5,2\n", ["x", "z"], training="Title\nx;z\n1,5;2\n2,5;3\n", read=settings)

    assert table["x"] == [1.234, 0.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sizes,plan\n1,a\n", "needs the column 'size'.*Did you mean 'sizes'"),
        ("size,plan\nbig,a\n", "line 2: column 'size' must hold numbers"),
        ('size,plan\n"1,234",a\n', "decimal"),
    ],
)
def test_a_table_that_cannot_be_scored_says_why(score, content, message):
    with pytest.raises(InputError, match=message):
        score(content, ["size"])


@pytest.mark.parametrize(
    "query",
    [
        "SELECT *, fee * size AS cost FROM source WHERE y IS NOT NULL ORDER BY fee DESC LIMIT 3",
        "SELECT DISTINCT id, fee * size AS cost, y = 1 AS y FROM source WHERE size > 1",
        "SELECT * EXCLUDE (zip) REPLACE (1 - y AS y), fee * size AS cost FROM source",
        "WITH t AS (SELECT id, y, fee AS f, size FROM source s WHERE s.y >= 0) "
        "SELECT id, y + 1 AS z, f * size AS cost FROM t",
    ],
)
def test_the_query_derives_its_columns_again_and_drops_no_row(score, query):
    table = score("id,Fee,size,cost\n9,2,1,0\n9,2,1,0\n3,4,5,0\n", ["cost"], query=query)

    assert (table["id"], table["cost"]) == ([9, 9, 3], [2, 2, 20])


def test_the_querys_inputs_keep_their_trained_kinds(score):
    assert score("zip,id\n98765,1\n", ["area"], query="SELECT zip[:2] AS area FROM source")["area"] == ["98"]


def test_a_missing_input_of_a_derived_feature_is_named(score):
    with pytest.raises(InputError, match="needs the column 'size'"):
        score("fee,id\n1,2\n", ["cost"], query="SELECT fee * coalesce(size, 1) AS cost FROM source")


def test_a_query_that_groups_keeps_its_filter_and_warns(score):
    query = "SELECT zip, max(y) AS y, sum(size) AS total FROM source WHERE size > 1 GROUP BY 1 ORDER BY 1"

    table = score("zip,size\n01234,1\n01234,2\n01234,3\n", ["total"], query=query)

    assert table["total"] == [5]
    assert "1 are scored, not 3" in table.warnings[0].message


def test_a_value_made_from_other_rows_is_pointed_out(score):
    query = "SELECT size / (SELECT min(size) FROM source s WHERE s.size <= source.size) AS share FROM source"

    table = score("size,id\n2,1\n8,2\n", ["share"], query=query)

    assert table["share"] == [1, 4]
    assert "other rows" in table.warnings[0].message


GERMAN = "fee;day;rate;y\n1.200,5;25.03.2024;5,0 %;1\n7,25;01.04.2024;2,5 %;0\n"


def test_what_a_short_file_leaves_open_is_read_as_in_training_with_a_warning(score):
    table = score("fee;day\n2.500;01/02/2025\n", ["fee", "day"], training=GERMAN)

    assert (table["fee"], pd.Timestamp(table["day"][0])) == ([2500], pd.Timestamp("2025-02-01"))
    assert [note.column for note in table.profile.notes if note.warning] == ["fee", "day"]
    assert score("fee,x\n2.500,1\n", ["fee"], training=GERMAN)["fee"] == [2.5]


def test_percentages_that_have_lost_their_sign_are_refused(score):
    for cell in ("5%", "0.05"):
        assert score(f"rate,x\n{cell},1\n", ["rate"], training=GERMAN)["rate"] == [0.05]
    with pytest.raises(InputError, match="500%"):
        score("rate,x\n5,1\n", ["rate"], training=GERMAN)


@pytest.mark.parametrize(
    ("feature", "query"),
    [
        ("fee", None),
        pytest.param("fee", "SELECT * FROM source", marks=pytest.mark.slow),
        ("twice", "SELECT 2 * fee AS twice FROM source"),
    ],
)
def test_amounts_in_another_currency_than_in_training_are_refused(score, feature, query):
    for cell in ("0", "USD 0"):
        assert score(f"fee,x\n{cell},1\n", [feature], query=query)[feature] == [0]
    with pytest.raises(InputError, match=r"amounts in €, but the model learned from amounts in \$"):
        score("fee,x\n€5,1\n", [feature], query=query)


@pytest.mark.parametrize(
    "query",
    [None, pytest.param("SELECT * FROM source", marks=pytest.mark.slow), "SELECT w * 1 AS w, y FROM source"],
)
def test_a_unit_is_the_trained_one_or_none(score, query):
    keys = {"training": "w,y\n1 kg,1\n2 kg,5\n3 kg,2\n", "query": query}

    table = score("w,z\n4 KG,a\n5,b\n6 lb,c\n", ["w"], **keys)

    assert (table["w"], "'6 lb'" in table.warnings[0].message) == ([4, 5, None], True)
    with pytest.raises(InputError, match="must hold numbers in 'kg', but holds '6 lb'"):
        score("w,z\n6 lb,a\n", ["w"], **keys)


def test_a_level_that_a_query_uses_stays_one_whatever_is_blank_among_numbers(score):
    query = "SELECT *, plan IS NULL AS unknown FROM source"
    keys = {"training": "plan,n\nNone,1\nGold,2\n,3\n", "query": query}

    assert score("plan,n\nNone,None\n,2\n", ["unknown"], **keys)["unknown"] == ["False", "True"]


def test_a_model_that_took_an_interval_or_a_unit_for_levels_still_finds_them(save, gather):
    trained = [Column("span", "category", 0, 2, made_from=(("n", "numeric"),)), Column("w", "category", 0, 3)]
    spans = [f"MonthDayNano(months=0, days={days}, nanoseconds=0)" for days in (1, 2)]
    levels = {"span": spans, "w": ["1 kg", "2 kg", "3 kg"]}
    path, query = save("n,w\n2,3 kg\n1,1 kg\n1,2 kg\n"), "SELECT w, to_days(n) AS span FROM source"

    with open_scoring_table(str(path), trained, read=ReadOptions(), query=query, levels=levels) as table:
        read = gather(table)

    assert (read["span"], read["w"]) == ([spans[1], spans[0], spans[0]], ["3 kg", "1 kg", "2 kg"])
