import datetime
import json
import sqlite3
import zipfile
from contextlib import closing
from decimal import Decimal
from functools import partial

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest

from foldwise.core.errors import InputError
from foldwise.reading import raw_table, sources, spool
from foldwise.reading.addresses import source_stamp


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "key": np.arange(300) * 7 + 9_007_199_254_740_993,
            "zip": rng.choice(["01234", "98765"], 300),
            "x": np.where(rng.random(300) < 0.1, np.nan, rng.normal(size=300).round(3)),
            "n": rng.integers(-5, 5, 300),
            "city": rng.choice(np.array(["Köln", "Oslo", None]), 300),
            "member": rng.random(300) < 0.5,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, 300), "D"),
        }
    )


def to_sqlite(frame, path):
    with closing(sqlite3.connect(path)) as database:
        frame.astype({"member": str}).to_sql("my table", database, index=False)


def to_duckdb(frame, path):
    with duckdb.connect(path) as database:
        database.from_df(frame).create("rows")


def to_folder(frame, path):
    (path / "year=2024").mkdir(parents=True)
    frame[:100].to_csv(path / "a.csv", index=False, sep=";", decimal=",")
    frame[100:150].iloc[:, ::-1].rename(columns=str.upper).to_csv(path / "b.csv.gz", index=False)
    frame[150:].to_parquet(path / "year=2024" / "c.parquet")
    for name in ("README.txt", "_SUCCESS", ".hidden.csv", "~$a.xlsx"):
        (path / name).write_text("not a table")


WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "d[1].csv": lambda frame, path: frame.to_csv(path, index=False),
    "text.xls": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "t.parquet": lambda frame, path: frame.to_parquet(path, index=False, row_group_size=70),
    "t.xlsx": lambda frame, path: frame.astype({"key": str}).to_excel(
        path, index=False, startrow=2, startcol=1
    ),
    "t.json": lambda frame, path: frame.to_json(path, orient="records", date_format="iso", indent=1),
    "t.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", date_format="iso", lines=True),
    "it's.sqlite": to_sqlite,
    "it's.duckdb": to_duckdb,
    "folder": to_folder,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_table(read, frame, tmp_path, monkeypatch, name):
    expected = read(frame)
    WRITERS[name](frame, tmp_path / name)
    monkeypatch.setattr(raw_table, "CELLS_IN_A_BATCH", 500)
    monkeypatch.setattr(sources, "Spool", partial(spool.Spool, room=0))

    table = read(tmp_path / name)

    pd.testing.assert_frame_equal(table.frame, expected.frame, check_exact=True)
    assert table.profile.columns == expected.profile.columns
    assert table.profile.fingerprint == expected.profile.fingerprint


def test_the_profile_agrees_with_pandas(read, frame):
    table = read(frame)

    assert [c.kind for c in table.profile.columns] == [
        "text",
        "category",
        "numeric",
        "numeric",
        "category",
        "category",
        "date",
    ]
    assert [c.missing for c in table.profile.columns] == frame.isna().sum().tolist()
    assert [c.distinct for c in table.profile.columns] == frame.nunique().clip(
        upper=[300] + [101] * 6
    ).tolist()
    assert table.column("x").mean == pytest.approx(frame.x.mean(), rel=1e-14)
    assert table["key"] == list(map(str, frame.key))


def test_the_fingerprint_follows_names_values_and_order(read, frame):
    changed = [frame, frame[::-1], frame.rename(columns={"x": "y"}), frame.assign(x=np.nextafter(frame.x, 9))]
    changed += [pd.DataFrame({"a": texts}) for texts in (["ab", "c"], ["a", "bc"])]

    assert len({read(table).profile.fingerprint for table in changed}) == len(changed)
    assert read("x,y\n-0.0,NA\n1,2\n").profile.fingerprint == read("x,y\n0,\n1.0,2\n").profile.fingerprint


def test_a_frame_may_hold_any_of_pandas_types(read):
    frame = pd.DataFrame(
        {
            0: pd.array([1, None, 3], "Int64"),
            "mixed": [1.234, "2,5", Decimal("3.5")],
            "coded": pd.Categorical([1, 2, 1]),
            "bins": pd.cut([1, 5, 1], [0, 2, 9]),
            "zoned": pd.to_datetime(["2024-01-01 01:00+01:00"] * 3),
            "month": pd.period_range("2024-01", periods=3, freq="M"),
            "wait": pd.to_timedelta([1, 2, None], "min"),
            "infinite": [np.inf, 1e308, 1e308],
            "lists": [[1], [2], None],
        }
    ).set_axis(pd.Index(list("abc"), name="key"))
    before = frame.copy()

    table = read(frame)

    assert table.frame.iloc[0, :6].tolist() == ["a", 1, 1.234, "1", "(0, 2]", pd.Timestamp("2024-01-01")]
    assert (table["mixed"], table["wait"]) == ([1.234, 2.5, 3.5], [60, 120, None])
    assert (table.column("infinite").missing, table.column("infinite").mean) == (1, 1e308)
    pd.testing.assert_frame_equal(frame, before)


def test_a_frame_over_a_matrix_of_rows_is_read(read):
    matrix = np.random.default_rng(0).normal(size=(50_000, 3))

    np.testing.assert_array_equal(read(pd.DataFrame(matrix, copy=False)).frame, matrix)


def test_a_pattern_reads_files_in_order_and_names_their_lines(read, save, tmp_path):
    save("x,y\n3,a\n4,a\noops,a\n", "[x]/part2.csv")
    save("x,y\n1,a\n2,a\n", "[x]/part1.csv")
    save("z\n1\n", "[x]/other.csv")

    table = read(tmp_path / "[x]" / "part*.csv")

    assert table["x"] == [1, 2, 3, 4, None]
    assert "part2.csv, line 4" in table.warnings[0].message
    with pytest.raises(InputError, match=r"part1.csv: its columns differ .*lacks 'z', adds 'x'"):
        read(tmp_path / "[x]")


def test_a_missing_file_suggests_the_nearest(read, save, tmp_path):
    save("x\n1\n", "churn.csv")

    with pytest.raises(InputError, match=r"no such file. Did you mean 'churn.csv'"):
        read(tmp_path / "chrun.csv")


def test_the_stamp_changes_with_the_files(save, tmp_path):
    stamps = [source_stamp(str(tmp_path))]
    for name, text in (("a.csv", "x\n1\n"), ("a.csv", "x\n12\n"), ("b.csv", "x\n1\n")):
        save(text, name)
        stamps.append(source_stamp(str(tmp_path)))

    assert len(set(stamps)) == 4
    assert source_stamp(str(tmp_path)) == stamps[-1]
    assert source_stamp("postgresql://127.0.0.1/sales") is None


@pytest.fixture
def workbook(tmp_path):
    def workbook(change=lambda book: None, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        change(book)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


def test_the_sheet_is_chosen_by_name_or_by_its_columns(read, workbook):
    path = workbook(Notes=[["Read me"]], Old=[["x", "z"], [1, 2], [3, 4]], New=[["x", "y"], [5, 6], [7, 8]])

    assert read(path, read={"sheet": "old"})["x"] == [1, 3]
    assert read(path, target="y")["x"] == [5, 7]
    with pytest.raises(InputError, match=r"'Old', 'New'. Choose one with --read sheet"):
        read(path, target="x")
    with pytest.raises(InputError, match="Did you mean 'New'"):
        read(path, read={"sheet": "Neww"})


def test_a_sheet_as_people_lay_it_out(read, workbook):
    day = datetime.datetime(2024, 1, 31)
    rows = [["Sales"], [], ["region", "sum", "day"], ["North", 1.234, day], [None, "2,5", "1 Feb 2024"], []]
    rows += [["South", "#N/A", day], ["Total", 3.734]]

    table = read(workbook(lambda book: book["a"].merge_cells("A4:A5"), a=rows))

    assert (table["region"], table["sum"]) == (["North", "North", "South"], [1.234, 2.5, None])
    assert table["day"] == [day, datetime.datetime(2024, 2, 1), day]
    assert [note.lines for note in table.profile.notes if note.lines] == [(1,), (6,), (8,)]


def test_json_records_may_be_wrapped_nested_and_uneven(read, save):
    records = [{"x": 1, "home": {"city": "Oslo"}}] * 150 + [{"late": 2.5}]

    table = read(save(json.dumps({"count": 151, "results": records}), "t.json"))

    assert list(table.frame) == ["x", "home.city", "late"]
    assert table["late"] == [None] * 150 + [2.5]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.json", '[{"x": 1},\n]', "line 2: it is not valid JSON"),
        ("t.jsonl", '{"x": 1}\n\n{"x": 2}\n{"x"', "line 4: it is not valid JSON"),
        ("t.json", '[{"x": 1, "x": 2}]', "'x' twice"),
        ("t.json", "[[1, 2]]", "record 1: .* is not a record"),
        ("t.json", '{"x": {"0": 1}}', "not a list of records"),
        ("t.json", "[" * 100_000, "nested too deeply"),
        ("t.json", '[{"x": "\\ud800"}]', "half a character"),
        ("t.json", "[]", "no rows"),
        ("t.parquet", b"PAR1 and then nothing", "not a whole Parquet file"),
        ("t.xlsx", b"PK\x03\x04 and then nothing", "cannot be read as a workbook"),
        ("t.db", b"SQLite format 3\0" + b"?" * 200, "cannot be read"),
    ],
    ids=range(11),
)
def test_a_broken_file_says_why(read, save, name, content, message):
    with pytest.raises(InputError, match=message):
        read(save(content, name))


def test_a_database_with_several_tables_asks_which(read, tmp_path):
    with duckdb.connect(tmp_path / "t.duckdb") as database:
        database.execute(
            "CREATE TABLE a AS SELECT 1 x; CREATE SCHEMA s; CREATE VIEW s.b AS SELECT 0.1::DECIMAL(9, 3) y"
        )

    with pytest.raises(InputError, match=r"--read table=NAME. Choose from 'a', 's.b'"):
        read(tmp_path / "t.duckdb")
    assert read(tmp_path / "t.duckdb", read={"table": "S.B"})["y"] == [0.1]


def test_more_than_10000_columns_are_refused(read, save):
    names = [f"c{number}" for number in range(10_001)]
    sources = [",".join(names) + "\n" + "1," * 10_000 + "1\n", pd.DataFrame(np.ones((1, 10_001)))]

    for source in (*sources, save(json.dumps([dict.fromkeys(names, 1)]), "t.json")):
        with pytest.raises(InputError, match="10,001 columns, and the limit is 10,000"):
            read(source)


def test_a_workbook_that_unpacks_too_far_is_refused(read, workbook):
    path = workbook(a=[["x"], [1]])
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("big.xml", "w") as part,
    ):
        for _ in range(257):
            part.write(bytes(2**20))

    with pytest.raises(InputError, match="unpacks to 257 MB"):
        read(path)


def test_a_cell_in_the_far_corner_of_a_sheet_is_refused(read, workbook):
    path = workbook(lambda book: book["a"].cell(1_000_000, 16_000, "x"), a=[["x"], [1]])

    with pytest.raises(InputError, match="row 1,000,000"):
        read(path)
