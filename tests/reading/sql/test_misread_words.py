"""A literal or a key that finds a word only under another code page shows that the file was misread."""

import pytest

from foldwise.core.errors import InputError

CITIES = "city,y\nPlzeň,1\nBrno,2\nPlzeň,3\nPraha,4\n"
CZECH = CITIES.encode("cp1250")
REFUSAL = r"holds 'Plzeò'.*in cp1250 that value is 'Plzeň'.*read\.encoding"


@pytest.mark.parametrize(
    "condition", ["city = 'Plzeň'", "upper(city) IN ('PLZEŇ', 'BRNO')", "city LIKE '%zeň'"]
)
def test_a_literal_that_only_another_code_page_finds_is_refused(read, condition):
    query = f"FROM source WHERE {condition}"

    with pytest.raises(InputError, match=REFUSAL):
        read(CZECH, query=query)
    assert read(CZECH, query=query, read={"encoding": "cp1250"})["city"].count("Plzeň") == 2


@pytest.mark.parametrize(
    "keys",
    [
        {"expect": {"elsewhere": "city <> 'Plzeň'"}},
        {"expect": {"elsewhere": "town <> 'Plzeň'"}, "query": "SELECT trim(city) AS town, y FROM source"},
        {"test": "city IN ('Plzeň', 'Brno')"},
    ],
)
def test_so_is_one_in_a_condition(read, keys):
    with pytest.raises(InputError, match=REFUSAL):
        read(CZECH, **keys)


@pytest.mark.slow
def test_so_is_one_in_a_label(read, save):
    events = save("id,day,city\n1,2024-01-03,Plzeň\n2,2024-09-12,Brno\n".encode("cp1250"), "events.csv")
    label = {"table": "events", "value": "bool_or(city = 'Plzeň')", "within": "30 days"}
    tables = {"events": {"source": str(events), "key": "id", "time": "day"}}

    with pytest.raises(InputError, match=REFUSAL):
        read("id,size\n1,5\n2,7\n", id="id", target="visits", label=label, tables=tables)


@pytest.mark.parametrize(("own", "other"), [("cp1250", "utf-8"), ("utf-8", "cp1250")])
@pytest.mark.parametrize("is_keyed", [False, True])
def test_a_key_that_only_another_code_page_finds_is_refused(read, save, own, other, is_keyed):
    table = {"source": str(save("city,people\nPlzeň,170\nBrno,380\n".encode(other), "sizes.csv"))}
    if is_keyed:
        keys = {"id": "city", "tables": {"sizes": table | {"key": "city"}}}
    else:
        keys = {"query": "FROM source LEFT JOIN sizes USING (city)", "tables": {"sizes": table}}

    with pytest.raises(InputError, match=REFUSAL):
        read(CITIES.encode(own), **keys)


def test_sound_queries_are_not_refused(read):
    french = "city,y\nCéret,1\nNîmes,2\nCéret,3\n".encode("cp1252")
    corrected = "SELECT replace(city, 'ò', 'ň') = 'Plzeň' AS found FROM source"

    assert len(read(french, query="FROM source WHERE city NOT LIKE '%ère%' AND city <> 'Sète'").frame) == 3
    assert len(read(CZECH, query="FROM source WHERE city <> 'Plzeň'", read={"encoding": "cp1252"}).frame) == 4
    assert len(read("word,y\nkäik,1\n".encode("cp1252"), query="FROM source WHERE word <> 'kõik'").frame) == 1
    assert read(CZECH, query=corrected).column("found").distinct == 2


def test_the_result_says_when_windows_1252_was_assumed(read, save):
    records = save('[{"city": "Köln"}, {"city": "Bonn"}]'.encode("cp1252"), "cities.json")

    for table in (read(records), read(CZECH), read(CZECH, query="SELECT y FROM source")):
        assert "Windows-1252 was assumed" in table.notes
    for table in (read(CITIES), read("city,y\nBrno,1\nPraha,2\n"), read(CZECH, read={"encoding": "cp1252"})):
        assert "assumed" not in table.notes
