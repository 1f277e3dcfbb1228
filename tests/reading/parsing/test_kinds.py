from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from foldwise.core.errors import InputError

NUMBERS = [
    (["1,234.5", "12", "1,000"], [1234.5, 12, 1000]),
    (["1.234,5", "12", "1.000"], [1234.5, 12, 1000]),
    (["1\u202f234,5", "1 000", "1'000"], [1234.5, 1000, 1000]),
    (["1,234,567", "1,234"], [1234567, 1234]),
    (["12,34,567", "1,234"], [1234567, 1234]),
    (["0,125", "1,234"], [0.125, 1.234]),
    (["$1,234", "-$5", "$-6", "$ 7"], [1234, -5, -6, 7]),
    (["12,50 €", "EUR 3", "-4 EUR"], [12.5, 3, -4]),
    (["12.3%", "-0.7 %", "0"], [0.123, -0.007, 0]),
    (["(1,200.50)", "$(3)", "($4)", "5"], [-1200.5, -3, -4, 5]),
    (["\u22125", "7-", "+3", "\uff11\uff12"], [-5, -7, 3, 12]),
    (["1.5E+03", "1e-3", ".5", "5."], [1500, 0.001, 0.5, 5]),
    (["1,5E+03", "-2,5e-1"], [1500, -0.25]),
    (["$5", "-", "$ -"], [5, 0, 0]),
    (["(5)", "\u2013", "6"], [-5, 0, 6]),
    (["5", "-", "6"], [5, None, 6]),
    (["1", " ", "NA", "?", "n/a", "NULL", "None", "#N/A", "#DIV/0!", "nan", "."], [1, *[None] * 10]),
    (["1.5", "inf", "1e999", "2", "3", "4"], [1.5, None, None, 2, 3, 4]),
]


@pytest.mark.parametrize(("cells", "expected"), NUMBERS)
def test_numbers_as_people_write_them(read_cells, cells, expected):
    table = read_cells(cells)

    assert table["x"] == expected
    assert (table.column("x").kind, table.column("x").error_if_used) == ("numeric", None)


@pytest.mark.parametrize("mark", ".,")
def test_text_becomes_the_nearest_float(read_cells, mark):
    digits = np.random.default_rng(0).integers(1, 2**62, (500, 2))
    cells = [f"{whole % 10_000}.{part}{whole}" for whole, part in digits] + ["9007199254740993.0000000001"]

    assert read_cells([cell.replace(".", mark) for cell in cells])["x"] == [float(Fraction(c)) for c in cells]


def test_a_fraction_after_40000_whole_numbers_is_kept(read):
    assert read("x,y\n" + "1,2\n" * 40_000 + "0.4,1.7\n").frame.iloc[-1].tolist() == [0.4, 1.7]


def test_a_lone_thousands_comma_is_an_error_only_when_used(read):
    text = 'x,y,z\n"1,234",1,5\n987,2,3\n"2,500",4,9\n'

    with pytest.raises(InputError, match=r"line 2: '1,234' in column 'x'.*decimal"):
        _ = read(text, target="y").roles
    assert read(text, target="y", exclude="x").roles["z"].name == "feature"
    assert read(text, read={"decimal": "."})["x"] == [1234, 987, 2500]
    assert read(text, read={"decimal": ","})["x"] == [1.234, 987, 2.5]


def test_another_column_settles_the_decimal_mark(read):
    assert read("x;y\n1.234;0,5\n2.500;2\n")["x"] == [1234, 2500]
    assert read("x;y\n1.234;0.5\n2.500;2\n")["x"] == [1.234, 2.5]
    assert read('x,y\n"1,234",0.5\n"2,500",2\n')["x"] == [1234, 2500]
    assert read("x;y\n1.234;1\n2.500;2\n").column("x").error_if_used
    assert read("x\ty\n1.234\t1\n987\t2\n").column("x").error_if_used
    assert read("x\ty\tz\n1.234\t0,5\t0.5\n2.500\t2\t2\n").column("x").error_if_used
    assert read("x;y;code\n1.234;0,5;008.45\n2.500;2;250.0\n")["x"] == [1234, 2500]
    assert read("x,y\n1.234,1\n2.500,2\n").column("x").error_if_used is None


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["1.234", "987", "2.500", "650"], "thousands separator"),
        (["1.234 €", "987 €", "650 €"], "thousands separator"),
        (["1.234", "0", "2.500", "-999", "7"], None),
        (["1.234", "987", "650", "2.5"], None),
        (["5%", "7", "8%"], "7 would mean 700%"),
        (["5%", "0.07", "0", "1"], None),
        (["90%", "1.2"], None),
        (["2024-07-01 10:00 CST", "2024-07-01 10:00 JST"], "China"),
        (["2024-07-01 10:00 IST", "2024-01-01 10:00 GMT"], "Ireland"),
        (["2024-07-01 10:00 AST", "2024-07-01 10:00+04:00"], "Arabia"),
        (["2024-07-01 10:00 IDT", "2024-01-01 10:00 IST"], "unknown zone IDT"),
        (["2024-07-01 10:00 ICT", "2024-07-01 10:00Z"], "unknown zone ICT"),
        (["2024-01-01 10:00 CST", "2024-01-01 10:00 EST", "2024-01-01 10:00 JST"], None),
        (["2024-07-01 10:00 IST", "2024-07-01 10:00 UTC"], None),
        (["2024-07-01 10:00 ICT"], None),
    ],
)
def test_cells_that_contradict_the_usual_reading_are_an_error_when_used(read_cells, cells, cause):
    error = read_cells(cells).column("x").error_if_used

    assert cause in error if cause else error is None


@pytest.mark.parametrize("cells", [["5%", "7", "8%"], ["$5", "€7"], ["1.5", "2,5"]])
def test_mixed_conventions_are_pointed_out(read_cells, cells):
    assert read_cells(cells).warnings


def test_mixed_currencies_are_refused_when_used(read_cells):
    with pytest.raises(InputError, match=r"mixes the currencies \$, €"):
        _ = read_cells(["$5", "€7"]).roles

    assert read_cells(["$5", "€7"], exclude=["x"]).roles["x"].name == "ignored"
    assert read_cells(["$5", "€7"], kinds={"x": "numeric"}).roles["x"].name == "feature"
    assert read_cells(["5 €", "EUR 7"]).roles["x"].name == "feature"


def test_stray_words_among_numbers_are_blanked_by_line(read_cells):
    table = read_cells([*range(30), "ask Ann", 31, "approx 5"])

    assert (table.column("x").kind, table.column("x").missing) == ("numeric", 2)
    assert table.warnings[0].lines == (32, 34)
    assert "'ask Ann'" in table.warnings[0].message


def test_a_scale_with_an_open_top_step_is_a_category_and_says_so(read_cells):
    table = read_cells([0, 1, 2] * 40 + ["3+"] * 3)

    assert table.column("x").distinct == 4
    assert table.warnings[0].lines == (122, 123, 124)


def test_a_dash_beside_a_plus_is_a_level(read_cells):
    assert read_cells(["+", "-", "+"])["x"] == ["+", "-", "+"]


def test_a_code_for_missing_is_pointed_out_and_blanks_settles_it(read_cells):
    cells = [21, 35, "-999", 64, "-999.0", 40]

    assert "blanks=-999" in read_cells(cells).warnings[0].message
    settled = read_cells(cells, read={"blanks": -999})
    assert (settled["x"], settled.warnings) == ([21, 35, None, 64, None, 40], [])
    assert not read_cells([21, 35, 99, 64, 80]).warnings
    assert not read_cells([-1, 0, 1, 0, 1]).warnings


def test_a_spreadsheets_days_are_pointed_out(read_cells):
    assert "--kind x=date" in read_cells(range(45_000, 45_300, 7)).warnings[0].message


def test_levels_take_their_commonest_spelling(read_cells):
    assert read_cells(["yes", " Yes", "Yes ", "NO", "NO", "no"])["x"] == ["Yes"] * 3 + ["NO"] * 3
    assert read_cells(["EU", "EU", "EU.", "\uff25\uff35", "US"])["x"] == ["EU"] * 4 + ["US"]


def test_identifiers_that_differ_in_case_stay_apart(read_cells):
    cells = [f"{letter}{number}" for letter in "aA" for number in range(20)]

    assert read_cells(cells)["x"] == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["01234", "98765", "01234"],
        ["12345678901234567891", "12345678901234567892"],
        ["yes", "no", "yes"],
        ["1.2.10", "1.2.11"],
    ],
)
def test_codes_and_words_stay_as_written(read_cells, cells):
    assert read_cells(cells)["x"] == cells


def test_kinds_override_what_the_cells_suggest(read_cells):
    assert read_cells(["7", "7.0", "1.10"], kinds={"X": "category"})["x"] == ["7", "7", "1.10"]
    assert read_cells(["007", "010"], kinds={"x": "numeric"})["x"] == [7, 10]
    assert read_cells(["20240131", "45322"], kinds={"x": "date"})["x"] == [pd.Timestamp("2024-01-31")] * 2
    with pytest.raises(InputError, match="must hold numbers, but holds 'red'"):
        read_cells(["red", "blue"], kinds={"x": "numeric"})
    with pytest.raises(InputError, match=r"no column 'othr', named in kinds. Did you mean 'other'"):
        read_cells([1, 2], kinds={"othr": "text"})


@pytest.mark.parametrize(
    "spelling",
    [
        *(
            "%Y-%m-%d",
            "%Y/%m/%d",
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%d.%m.%Y",
            "%d.%m.%y",
            "%m-%d-%y",
            "%d %b %Y",
            "%d-%b-%y",
        ),
        *("%B %d, %Y", "%a, %d %b %Y %H:%M:%S GMT", "%Y-%m-%dT%H:%M:%S.%fZ", "%m/%d/%Y %I:%M %p", "%d%b%Y"),
    ],
)
def test_dates_in_their_common_spellings(read_cells, spelling):
    moments = pd.to_datetime(["2024-01-31 00:05:06.5", "2023-02-01 12:30:00.0", "1999-12-09 23:59:59.0"])
    cells = list(moments.strftime(spelling))

    table = read_cells(cells)

    assert table["x"] == list(pd.to_datetime(cells, format=spelling))
    assert table.column("x").error_if_used is None


def test_times_with_a_zone_are_in_utc(read_cells):
    assert read_cells(["2024-01-01T00:30:00+05:30"])["x"] == [pd.Timestamp("2023-12-31 19:00")]


@pytest.mark.parametrize(
    ("cell", "in_utc", "warns"),
    [
        ("2024-07-01 10:00:00 EDT", "2024-07-01 14:00", False),
        ("07/31/2024 10:00 PM PST", "2024-08-01 06:00", False),
        ("31.07.2024 10:00 (CEST)", "2024-07-31 08:00", False),
        ("Mon Jul 01 10:00:00 EDT 2024", "2024-07-01 14:00", False),
        ("20240701T100000", "2024-07-01 10:00", False),
        ("20240701T100000-0400", "2024-07-01 14:00", False),
        ("2024-07-01 10:00 Europe/Paris", "2024-07-01 08:00", False),
        ("2024-01-01 10:00 ET", "2024-01-01 15:00", False),
        ("2024-07-01T10:00:00+02:00[Europe/Paris]", "2024-07-01 08:00", False),
        ("2024-07-01 10:00 GMT+2", "2024-07-01 08:00", False),
        ("2024-07-01 10:00 IST", "2024-07-01 04:30", True),
        ("2024-07-01 10:00 XYT", "2024-07-01 10:00", True),
    ],
)
def test_times_in_a_named_zone_are_in_utc(read_cells, cell, in_utc, warns):
    table = read_cells([cell])

    assert (table["x"], bool(table.warnings)) == ([pd.Timestamp(in_utc)], warns)


@pytest.mark.parametrize(
    "cells",
    [
        ["007.1", "008.45", "250.0", "250.00", "250"],
        ["038", "250.01", "428", "250.0"],
        ["01.11", "01.12", "10.10", "47.91"],
        ["008,45", "250,0", "250,00"],
        ["008.45", "250.0", "250.00", "414.01"] * 10 + ["V57.1"],
    ],
)
def test_leading_zeros_mark_a_code_with_decimals_too(read_cells, cells):
    table = read_cells(cells * 3)

    assert (table["x"], "holds codes" in table.notes) == (cells * 3, True)


def test_amounts_are_not_taken_for_codes(read_cells):
    amounts = np.random.default_rng(0).uniform(1, 900, 60).round(2).tolist()

    prices = read_cells(["12.5", "12.50", "0.5", "0.50", "7"])
    assert (prices["x"], prices.warnings) == ([12.5, 12.5, 0.5, 0.5, 7], [])
    for cells in ([f"{each:07.2f}" for each in amounts], [f"0{amounts[0]}", *amounts[1:]]):
        table = read_cells(cells)
        assert (table["x"], "--kind x=category" in table.warnings[0].message) == (amounts, True)


def test_day_and_month_are_never_guessed(read_cells):
    cells = ["01/02/2024", "03/04/2024"]

    assert read_cells(cells).roles["x"].name == "ignored"
    with pytest.raises(InputError, match=r"line 2: '01/02/2024'.*day_first"):
        _ = read_cells(cells, time="x").roles
    assert read_cells(cells, read={"day_first": True})["x"][0] == pd.Timestamp("2024-02-01")
    assert read_cells(cells, read={"day_first": False})["x"][0] == pd.Timestamp("2024-01-02")
    assert "both" in read_cells([*cells, "13/01/2024", "01/13/2024"]).column("x").error_if_used


def test_an_impossible_date_is_blanked_by_line(read_cells):
    table = read_cells(["2024-02-28"] * 5 + ["2024-02-30"])

    assert (table["x"][-1], table.warnings[0].lines) == (None, (7,))
