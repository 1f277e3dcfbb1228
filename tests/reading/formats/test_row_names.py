"""Tables as R's write.table saves them, with a header that is one field short."""

import pytest

from foldwise.core.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        '"light","room"\n"1",0.5,"a b"\n"2",NA,"c"\n"3",7,"c"\n',
        '"light" "room"\n"1" 0.5 "a b"\n"2" NA "c"\n"3" 7 "c"\n',
        '"light";"room"\r\n"12";0,5;"a b"\r\n"4";NA;"c"\r\n"9";7;"c"\r\n',
        "light\troom\nMazda RX4\t0.5\ta b\nValiant\tNA\tc\nFiat 128\t7\tc\n",
        "light,room\n1,0.5,a b\n2,NA,c\n3,7,c\n",
    ],
    ids=["commas", "defaults", "semicolons", "named rows", "unquoted"],
)
def test_each_column_keeps_its_name_and_the_row_names_are_an_id(read, text):
    table = read(text)

    assert (table["light"], table["room"]) == ([0.5, None, 7], ["a b", "c", "c"])
    assert table.roles["column_1"].name == "id"
    assert "row name" in table.notes


def test_one_row_or_a_blank_last_column_shifts_nothing(read):
    assert read('"light","co2"\n"7",0.5,3\n')["light"] == [0.5]
    assert read('"light","co2","y"\n"1",0.5,3,\n"2",0.7,4,\n')["light"] == [0.5, 0.7]


def test_unquoted_row_numbers_before_decimals_are_no_halves_of_numbers(read):
    assert read("light,co2\n1,0.5,3.5\n2,0.7,4.5\n")["light"] == [0.5, 0.7]


@pytest.mark.parametrize("end", ["", ","])
def test_a_header_that_a_spreadsheet_has_padded_is_refused(read, end):
    with pytest.raises(InputError, match="move each name one column to the right"):
        read(f"light,co2,\n1,0.5,3{end}\n2,0.7,4{end}\n3,0.2,5{end}\n")


def test_a_spare_separator_is_no_row_name(read):
    assert read('"id","x"\n"1",0.5,\n"2",0.7,\n')["x"] == [0.5, 0.7]
    assert read("week,x\n1,0.5,\n2,0.7,\n")["x"] == [0.5, 0.7]


@pytest.mark.parametrize(
    "text",
    [
        "week,price\n1,2,50\n2,3,75\n3,4,10\n",
        "name,city\nAnn,Paris, France\nBob,Rome, Italy\n",
        "id;x\n1;a;7\n2;a;8\n3;b;9\n",
        "a;x\n1;2;7\n1;3;8\n3;4;9\n",
    ],
    ids=["decimal commas", "commas in text", "last name missing", "first field repeats"],
)
def test_a_spare_field_with_another_explanation_is_refused(read, text):
    with pytest.raises(InputError, match=r"line 2: it has 3 fields.*row names"):
        read(text)
