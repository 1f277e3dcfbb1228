import pytest

from foldwise.core.errors import InputError

TEXT = """zip,"Price (€)",x,X,day,y
01234,"1,200.5",1,5,01/02/2024,a
01234,80,2,6,03/04/2024,b
98765,,4,7,05/06/2024,a
"""


def test_a_query_filters_and_derives_from_typed_columns(read):
    table = read(TEXT, query='SELECT *, "Price (€)" / x AS unit, x::VARCHAR AS code FROM source WHERE x < 4;')

    assert list(table.frame) == ["zip", "Price (€)", "x", "X", "day", "y", "unit", "code"]
    assert (table["zip"], table["unit"], table["code"], table["X"]) == (
        ["01234"] * 2,
        [1200.5, 40],
        ["1", "2"],
        [5, 6],
    )
    assert "2 rows from the source's 3" in table.notes


def test_selecting_everything_changes_nothing(read):
    queried, plain = read(TEXT, query="FROM source").profile, read(TEXT).profile

    assert (queried.fingerprint, queried.columns) == (plain.fingerprint, plain.columns)


def test_a_blank_is_null_and_source_can_be_read_twice(read):
    query = 'SELECT x - (SELECT min(x) FROM source) AS d FROM source WHERE "Price (€)" IS NULL'

    assert read(TEXT, query=query)["d"] == [3]


def test_kinds_apply_before_the_query_or_to_what_it_makes(read):
    table = read(
        TEXT, query="SELECT x, length(zip) AS Size FROM source", kinds={"x": "category", "size": "category"}
    )

    assert (table["x"], table["Size"]) == (["1", "2", "4"], ["5"] * 3)


def test_an_ambiguous_column_matters_once_the_query_computes_with_it(read):
    assert read(TEXT, query="SELECT day, y FROM source").column("day").error_if_used
    with pytest.raises(InputError, match="day_first"):
        read(TEXT, query="SELECT month(day) AS m FROM source")


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT * FROM read_csv('{other}')", "only the table called source"),
        ("SELECT * FROM '{other}'", "only the table called source"),
        ("SELECT * FROM glob('{other}')", "only the table called source"),
        ("COPY source TO '{other}'", "not one SELECT"),
        ("SELECT 1; SELECT 2", "not one SELECT"),
        ("DROP TABLE source", "not one SELECT"),
        ("x > 1", "not one SELECT"),
        ("SELECT price FROM source", r"query failed.*Price \(€\)"),
        ("SELECT y::INTEGER FROM source", "query failed"),
        ("FROM source WHERE x > 9", "leaves none of the 3 rows"),
    ],
)
def test_a_query_is_one_select_over_source_alone(read, save, query, message):
    other = save("a\n1\n", "other.csv")

    with pytest.raises(InputError, match=message):
        read(TEXT, query=query.format(other=other))
    assert other.read_text() == "a\n1\n"
