import csv
import os

import numpy as np
import openpyxl
import pandas as pd
import pytest

from foldwise.core.errors import InputError
from foldwise.reading import output
from foldwise.reading.output import write_table

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(1)", "{=1}", "http://example.org"]


@pytest.mark.parametrize("name", ["p.csv", "p.CSV.gz", "p.tsv", "p.parquet", "p.xlsx"])
def test_what_is_written_reads_back(read, tmp_path, name):
    frame = pd.DataFrame(
        {
            "id": ["007", "008", "009"],
            'a "b", c': pd.Series([None, 'x,"y"\nz', "é\t;"], dtype=object),
            "n": [123456789012.0, np.nan, -0.1],
            "day": pd.to_datetime(["2024-01-31 00:00", None, "2024-02-01 12:30"]),
        }
    )

    assert write_table([frame[:1], frame[1:]], tmp_path / "new" / name) == 3
    assert read(tmp_path / "new" / name).frame.equals(read(frame).frame)
    assert os.listdir(tmp_path / "new") == [name]


def test_a_csv_keeps_every_digit_and_whole_numbers_whole(tmp_path):
    write_table([pd.DataFrame({"n": [7.0, 123456789012.0, 0.1 + 0.2], "label": "a"})], tmp_path / "p.csv")

    assert (tmp_path / "p.csv").read_text() == "n,label\n7,a\n123456789012,a\n0.30000000000000004,a\n"


def test_text_stays_text_in_a_workbook(tmp_path):
    write_table([pd.DataFrame({"=name": FORMULAS})], tmp_path / "p.xlsx")

    cells = openpyxl.load_workbook(tmp_path / "p.xlsx").active["A"]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [
        (text, "s", None) for text in ["=name", *FORMULAS]
    ]


def test_a_formula_in_a_csv_gains_an_apostrophe_and_a_number_does_not(tmp_path):
    write_table([pd.DataFrame({"=name": [*FORMULAS[:4], "-1", "+"]})], tmp_path / "p.csv")

    cells = [cell for (cell,) in csv.reader((tmp_path / "p.csv").read_text().splitlines())]
    assert cells == ["'=name", "'=1+1", "'+A1", "'-2+3", "'@SUM(1)", "-1", "+"]


def test_an_input_is_never_overwritten_under_any_name(save, tmp_path):
    source = save("x\n1\n", "in/a.csv")
    (tmp_path / "link.csv").symlink_to(source)

    for out, given in [
        (source, source),
        (tmp_path / "link.csv", source),
        (source, source.parent),
        (source, f"{source.parent}/*.csv"),
    ]:
        with pytest.raises(InputError, match="is an input"):
            write_table([pd.DataFrame({"x": [2]})], out, inputs=["${UNSET_ADDRESS}", given])
    assert source.read_text() == "x\n1\n"


@pytest.mark.parametrize("out", ["in/scores.csv", "in/deeper/scores.csv"])
def test_an_output_may_not_join_the_folder_that_it_was_scored_from(save, tmp_path, out):
    save("x\n1\n", "in/a.csv")

    for source in (tmp_path / "in", tmp_path / "in" / "**" / "*.csv"):
        with pytest.raises(InputError, match="part of the input"):
            write_table([pd.DataFrame({"x": [2]})], tmp_path / out, inputs=[source])
    assert write_table([pd.DataFrame({"x": [2]})], tmp_path / out, inputs=[tmp_path / "in" / "a*.csv"])


@pytest.mark.parametrize("name", ["p.csv", "p.parquet", "p.xlsx"])
def test_a_failure_halfway_leaves_the_old_file(save, tmp_path, name):
    def batches():
        yield pd.DataFrame({"x": [1]})
        raise InputError("halfway")

    path = save("old", name)

    with pytest.raises(InputError, match="halfway"):
        write_table(batches(), path)
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", [name])


def test_what_cannot_be_written_says_why(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "MOST_SHEET_ROWS", 3)
    (tmp_path / "folder.csv").mkdir()

    for name, message in [
        ("p.xlsx", "at most 3 rows"),
        ("p.doc", "must end in"),
        ("folder.csv", "cannot be written"),
    ]:
        with pytest.raises(InputError, match=message):
            write_table([pd.DataFrame({"x": [1, 2, 3]})], tmp_path / name)


@pytest.mark.parametrize("name", ["file/o.csv", "file/deeper/o.xlsx"])
def test_a_file_in_the_place_of_a_folder_is_named(tmp_path, name):
    (tmp_path / "file").write_text("kept")

    with pytest.raises(InputError, match="'file' is a file, not a folder"):
        write_table([pd.DataFrame({"x": [1]})], tmp_path / name)
