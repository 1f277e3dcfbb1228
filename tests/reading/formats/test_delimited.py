import gzip

import pytest

from foldwise.core.errors import InputError
from foldwise.reading.formats import delimited

CLEAN = "city,price,rooms\nZürich,1200.5,3\nSão Paulo,80.25,2\nZürich,-7,4\nOslo,15,1\n"
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")

TWINS = {
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "UTF-8 with a mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16, big end first": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode("cp1252")),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "sep line": "sep=;\n" + SEMICOLONS,
    "spaces after separators": CLEAN.replace(",", ", "),
    "spaces before quotes": CLEAN.replace(",1200.5", ', "1,200.5"'),
    "quoted decimal commas": CLEAN.replace("1200.5", '"1200,5"').replace("80.25", '"80,25"'),
    "title": "Flats, by city\n\n" + CLEAN,
    "titles with commas over semicolons": "Flats, by city\nMay, 2024\n" + SEMICOLONS,
    "padded title": "Flats,,\n,,\n" + CLEAN,
    "export details": "Report:,Flats\nExported:,2024-05-01\n" + CLEAN,
    "details without colons": "Report,Flats,\nRows,4,\n,,\n" + CLEAN,
    "comments": "# made by hand, in May\n# by us\n" + CLEAN,
    "group names": ",Flat,\n" + CLEAN,
    "repeated group names": "Place,Flat,Flat\n" + CLEAN,
    "units": f"{HEADER}\n,EUR,count\n{BODY}",
    "dashes for units": f"{HEADER}\n,-,-\n{BODY}",
    "empty rows": "\n" + CLEAN.replace("Oslo", "\n,,\n   \nOslo") + "\n\n,,\n",
    "trailing separators": SEMICOLONS.replace("\n", ";;\n"),
    "trailing separators in the rows alone": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "trailing separator in the header alone": f"{HEADER},\n{BODY}",
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "totals": CLEAN + "Total,1288.75,10\n",
    "totals without a label": CLEAN + ",1288.75,10\n",
    "totals under any label": CLEAN + "All cities,1288.75,10\n",
    "totals and notes": CLEAN + "Grand Total,1288.75,\n\nPrices are monthly\nSource: our survey\n",
    "row count": CLEAN + "(4 rows)\n",
    "DOS end of file": CLEAN + "\x1a",
    "code fence": "```csv\n" + CLEAN + "```\n",
    "two exports run together": CLEAN.replace("Oslo", f"{HEADER}\nOslo"),
    "spaces around names": CLEAN.replace(HEADER, " city , price,rooms "),
    "levels in other cases": CLEAN.replace("Zürich,-7", " zürich ,-7"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "no-break space": CLEAN.replace("São ", "São\xa0"),
}


@pytest.mark.parametrize("form", TWINS)
def test_a_file_as_people_save_it_equals_its_clean_twin(read, form):
    clean, twin = read(CLEAN), read(TWINS[form])

    assert twin["price"] == [1200.5, 80.25, -7, 15]
    assert twin.frame.equals(clean.frame)
    assert twin.profile.fingerprint == clean.profile.fingerprint


def test_notes_name_each_line_that_is_not_a_row(read):
    table = read("Flats\n\n" + CLEAN.replace("Oslo", "\nOslo") + "Total,1288.75,10\nSource: us\n")

    assert [note.lines for note in table.profile.notes if note.lines] == [(1,), (7,), (9,), (10,)]
    assert "utf-8 text, with comma" in table.notes


@pytest.mark.parametrize("label", ["{} Total", "Subtotal", "Sub-total {}"])
@pytest.mark.parametrize("foot", ["", "Grand Total,,26\n"])
def test_subtotals_that_sum_the_rows_above_are_set_aside(read, label, foot):
    east = f"East,1,2\nEast,5,3\n{label.format('East')},,5\n"
    west = f"West,2,6\nWest,7,7\nWest,3,8\n{label.format('West')},,21\n"

    table = read(f"region,size,sales\n{east}{west}{foot}")

    assert table["sales"] == [2, 3, 6, 7, 8]
    assert table.warnings[-1].lines == (4, 8)


def test_a_product_called_total_is_not_a_subtotal(read):
    table = read("brand,sales\nA,1\nB,2\nColgate Total,3\nA,4\nB,5\nColgate Total,6\n")

    assert table["sales"] == [1, 2, 3, 4, 5, 6]


def test_a_level_called_total_is_not_a_totals_row(read):
    table = read("sex,n\nM,1\nF,5\nTotal,6\nM,3\nF,4\nTotal,7\n")

    assert table.profile.n_rows == 6
    assert "If such rows sum other rows" in table.warnings[0].message
    assert read("grade,n\nAverage,1\n" + "Good,2\n" * 99 + "Average,3\n").profile.n_rows == 101


def test_years_below_group_names_are_not_a_row(read):
    table = read("Shop,Sales,Sales\nname,2023,2024\na,1,2\nb,3,4\nc,5,7\n")

    assert (table.profile.n_rows, table.warnings[-1].lines) == (3, (2,))


def test_details_that_look_like_rows_are_skipped_with_a_warning(read):
    table = read("Report,Sales\nYear,2024\n\nshop,sold\na,1\nb,5\nc,2\nd,9\n")

    assert (list(table.frame), table.warnings[0].lines) == (["shop", "sold"], (1, 2))


def test_a_sparse_last_row_is_a_row(read):
    assert read(CLEAN + "New York,,\n")["city"][-1] == "New York"


def test_headers_become_tidy_and_distinct(read):
    table = read(',"Body\nmass (g)", é ,x,x,x_2,X\n1,2,3,4,5,6,7\n4,2,3,4,5,6,7\n')

    assert list(table.frame) == ["column_1", "Body mass (g)", "é", "x", "x_3", "x_2", "X"]
    assert table["x_3"] == [5, 5]


@pytest.mark.parametrize("header", ["country,1990,2000,2021", "0,1,2,3", ",2024-01,2024-02,2024-03"])
def test_names_may_be_numbers(read, header):
    first = "7" if header[0] == "0" else "a"
    assert read(f"{header}\n{first},5,1,3\n{first},2,8,4\n").profile.n_rows == 2


def test_a_file_without_a_header_is_refused_until_told(read):
    text = "5.1,3.5,1.4,setosa\n4.9,3.0,1.4,setosa\n4.7,3.2,1.3,setosa\n"

    with pytest.raises(InputError, match=r"line 1: .*header_row=0"):
        read(text)
    assert read(text, read={"header_row": 1}).profile.n_rows == 2
    headless = read(text, read={"header_row": 0})
    assert (headless.profile.n_rows, headless.profile.columns[1].name) == (3, "column_2")


@pytest.mark.parametrize("text", ["x\n1,5\n2,25\n3\n", "x\n1.5\n2.25\n3\n"])
def test_one_column(read, text):
    assert read(text)["x"] == [1.5, 2.25, 3]


def test_other_separators_inside_values_do_not_split_them(read):
    assert read("id,tags,n\n1,a|b,5\n2,c|d,6\n3,a;b,7\n")["tags"] == ["a|b", "c|d", "a;b"]
    assert read("id,tags\n" + "1,a|b|c|d\n" * 90)["tags"][0] == "a|b|c|d"
    assert read("tags,n\n" + "a; b; c; d,1\n" * 90)["tags"][0] == "a; b; c; d"
    assert read("id;sizes\n" + "1;[1,2,3,4,5,6]\n" * 90)["sizes"][0] == "[1,2,3,4,5,6]"
    assert read("Title\na;b\n" + "1,5;2,5\n" * 50)["b"][0] == 2.5
    assert read("Price, EUR;Mass, kg\n1,5;2,5\n3,5;4,5\n")["Mass, kg"] == [2.5, 4.5]


@pytest.mark.parametrize("block", [40, 2**23])
@pytest.mark.parametrize(
    ("line", "message"),
    [("9,a,b", "3 fields"), ("9,a,", "3 fields"), ("9", "1 field,"), ('9,"a', "a quote opens")],
)
def test_a_faulty_line_is_refused_by_its_number_in_the_file(read, monkeypatch, block, line, message):
    monkeypatch.setattr(delimited, "BLOCK", block)
    before = 'Title\nx,note\n1,"two\nlines"\n\n' + "2,b\n" * 300

    for after in ("", '3,c\n4,"d"\n' * 10):
        with pytest.raises(InputError, match=f"line 306: .*{message}"):
            read(f"{before}{line}\n{after}")


@pytest.mark.parametrize("block", [pytest.param(7, marks=pytest.mark.slow), 40, 2**23])
def test_quoted_line_breaks_keep_rows_whole_and_lines_counted(read, monkeypatch, block):
    monkeypatch.setattr(delimited, "BLOCK", block)

    table = read("x,note\n" + '1,"a ""b""\r\n\r\nc"\n2,5" pipe\n' * 150 + "oops,d\n")

    assert table["note"][:-1] == ['a "b"\n\nc', '5" pipe'] * 150
    assert table.warnings[0].lines == (602,)


def test_an_accent_far_into_a_windows_file_is_read(read):
    table = read(("x,city\n" + "1,Oslo\n" * 30_000 + "2,Köln €\n").encode("cp1252"))

    assert table["city"][-1] == "Köln €"


def places(names, encoding):
    return ("x,place\n" + "".join(f"1,{name}\n" for name in names.split() * 3)).encode(encoding)


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        ("Москва Казань Пермь", "cp1251"),
        ("Αθήνα Πάτρα Βόλος", "cp1253"),
        ("Łódź Poznań Gdańsk Wrocław Białystok Częstochowa Toruń Elbląg Płock Wałbrzych", "cp1250"),
        ("東京都 大阪府 北海道 神奈川県 沖縄県", "cp932"),
        ("北京市 上海市 广州市 天津市 重庆市", "gbk"),
        ("서울 부산 대구", "cp949"),
        ("Québec Montréal Genève Orléans Besançon Nîmes Sète Béziers Créteil Angoulême", "mac_roman"),
    ],
)
def test_another_code_page_is_refused_until_it_is_named(read, names, encoding):
    with pytest.raises(InputError, match="--read encoding="):
        read(places(names, encoding))
    assert read(places(names, encoding), read={"encoding": encoding})["place"] == names.split() * 3


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        ("é à", "cp1252"),
        ("a€ a€€ a€€€ a£ m² °C µg", "cp1252"),
        ("Città Perù Forlì Cefalù Cantù", "cp1252"),
        ("Ærø Þórshöfn Muñoz São Curaçao België Jyväskylä MÜNCHEN", "cp1252"),
        ("Köln Łódź", "utf-16-le"),
        ("Köln Łódź", "utf-16-be"),
    ],
)
def test_western_text_and_utf_16_without_its_mark_need_no_setting(read, names, encoding):
    assert read(places(names, encoding))["place"] == names.split() * 3


def test_settings_settle_other_encodings_and_separators(read):
    table = read("miasto:x\nŁódź:1\nŁódź:2\n".encode("cp1250"), read={"encoding": "cp1250", "separator": ":"})

    assert table["miasto"] == ["Łódź", "Łódź"]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (b"", {}, "empty"),
        (b"a,b\n", {}, "no rows"),
        (gzip.compress(CLEAN.encode() * 50)[:-20], {}, "cut short"),
        (b"\x89PNG\0\0\0\x81\x8d", {}, "not .*text"),
        ("a,b\n1,2\n".encode("utf-16-le"), {}, "encoding"),
        ("名,字\n1,2\n3,4\n".encode("utf-16-le"), {}, "encoding"),
        (CLEAN.encode("cp1252"), {"encoding": "utf-8"}, "not utf-8 text"),
        (CLEAN, {"encoding": "klingon"}, "no encoding called"),
        (CLEAN, {"separator": "::"}, "one character"),
        (CLEAN, {"header_row": 99}, "header_row is 99"),
    ],
)
def test_what_cannot_be_read_says_why(read, content, settings, message):
    with pytest.raises(InputError, match=message):
        read(content, read=settings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("cell", ["€ each", "£ each", "°C", "it\u2019s", "Tromsø"])
@pytest.mark.parametrize("n_rows", [1, pytest.param(300, marks=pytest.mark.slow)])
def test_a_table_of_signs_and_no_prose_is_decoded(read, encoding, cell, n_rows):
    assert read(("x,unit\n" + f"1,{cell}\n" * n_rows).encode(encoding))["unit"] == [cell] * n_rows


@pytest.mark.parametrize(
    "header",
    ["<5 years,5 to 9,older", "<DATE>,<OPEN>,<CLOSE>", "<5,5-9,>9", "<LOD count,a,b", "%PDF share,a,b"],
)
def test_a_header_may_start_with_any_sign(read, header):
    assert list(read(f"{header}\n1,5,3\n4,2,9\n7,7,1\n").frame) == header.split(",")


@pytest.mark.parametrize(
    "page",
    [
        "<!DOCTYPE html>\n",
        "<table>\n<tr><td>1,2</td></tr>\n",
        '<?xml version="1.0"?>\n',
        "<rows>\n  <row/>\n",
    ],
)
def test_markup_is_not_taken_for_a_table(read, page):
    with pytest.raises(InputError, match="not a table of text"):
        read(page)
