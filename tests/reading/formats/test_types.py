"""Every type that DuckDB, Arrow, pandas or a workbook can hold."""

import datetime
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import pyxlsbwriter
import xlwt

from foldwise.core.errors import InputError

DAY = pd.Timestamp("2024-01-31")


def test_every_duckdb_type_has_a_kind_that_suits_it(read):
    numbers = {"tinyint", "smallint", "int", "utinyint", "usmallint", "uint", "uhugeint", "bignum", "float"}
    numbers |= {"double", "dec_4_1", "dec_9_4", "dec_18_6", "dec38_10", "interval"}
    query = "SELECT * EXCLUDE (date_array, timestamp_array, timestamptz_array) FROM test_all_types()"

    table = read("x\n1\n2\n", query=query)

    for column in table.profile.columns:
        is_date = column.name.startswith(("date", "timestamp"))
        expected = ("numeric",) if column.name in numbers else ("date",) if is_date else ("category", "text")
        assert column.kind in expected, column.name
    assert (table["date"], table["timestamp"], table["bit"][1]) == ([None] * 3, [None] * 3, "10101")
    assert table["uhugeint"][1] == 2.0**128
    with pytest.raises(InputError, match=r"out of range|magnitude"):
        read("x\n1\n2\n", query="SELECT date_array FROM test_all_types()")


@pytest.mark.parametrize(
    "interval",
    [
        "b - a",
        "to_months(n)",
        *(
            pytest.param(interval, marks=pytest.mark.slow)
            for interval in ("a - b", "age(b, a)", "to_days(n)", "n * INTERVAL '1.5 seconds'")
        ),
    ],
)
def test_an_interval_is_the_seconds_that_duckdb_counts(read, interval):
    text = "a,b,n\n2020-01-01 10:00,2024-03-05 12:30,-14\n2024-01-01 00:00,,27\n"

    table = read(text, query=f"SELECT {interval} AS span, epoch({interval}) AS seconds FROM source")

    assert table["span"] == table["seconds"]
    assert "read as seconds" in table.notes


@pytest.mark.parametrize("name", ["t.duckdb", "year=2024/t[1].parquet"])
def test_variants_and_geometries_are_read_as_their_values(read, tmp_path, name):
    rows = """
        SELECT n::VARIANT AS n, day::VARIANT AS day, word::VARIANT AS word,
            place::GEOMETRY('OGC:CRS84') AS place, [word::VARIANT] AS words
        FROM (VALUES (1.5, DATE '2024-01-31', 'a', 'POINT (1 2)'), (NULL, NULL, NULL, NULL))
            AS given(n, day, word, place)
    """
    (tmp_path / "year=2024").mkdir()
    with duckdb.connect(tmp_path / "t.duckdb") as database:
        database.execute(f"CREATE TABLE t AS {rows}")
        database.sql("SELECT * REPLACE (words::VARCHAR AS words) FROM t").to_parquet(str(tmp_path / "t.pq"))
    (tmp_path / "t.pq").rename(tmp_path / "year=2024" / "t[1].parquet")

    table = read(tmp_path / name)

    assert table.frame.iloc[0].tolist() == [1.5, DAY, "a", "POINT (1 2)", "[a]"]
    assert table.frame.iloc[1, :4].isna().all()


def test_an_infinite_date_is_a_blank_with_a_warning(read, tmp_path):
    with duckdb.connect(tmp_path / "t.duckdb") as database:
        database.execute("CREATE TABLE t AS SELECT unnest(['2024-01-31', 'infinity', '-infinity'])::DATE d")

    table = read(tmp_path / "t.duckdb")

    assert (table["d"], table.warnings[0].lines) == ([DAY, None, None], (2, 3))


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array([1.5, None], pa.float16()), 1.5),
        (pa.array([Decimal("1.10"), None], pa.decimal32(5, 2)), 1.1),
        (pa.array([Decimal("1.10"), None], pa.decimal256(50, 2)), 1.1),
        (pa.array([DAY.date(), None], pa.date64()), DAY),
        (pa.array([DAY.tz_localize("UTC"), None], pa.timestamp("s", "Asia/Tokyo")), DAY),
        (pa.array([1500, None], pa.duration("ms")), 1.5),
        (pa.array([(0, 1, 10**9), None], pa.month_day_nano_interval()), 86_401),
        (pa.array([datetime.time(5, 3), None], pa.time32("s")), "05:03:00"),
        (pa.array(["a", None], pa.string_view()), "a"),
        (pa.array([b"a", None], pa.binary_view()), "a"),
        (pa.array([2.5, None]).dictionary_encode(), 2.5),
        (pa.RunEndEncodedArray.from_arrays([1, 2], [2.5, None]), 2.5),
        (pa.array([uuid.UUID(int=10).bytes, None], pa.uuid()), str(uuid.UUID(int=10))),
        (pa.array([1, None], pa.bool8()), "True"),
        (pa.array([[1, 2], None], pa.list_view(pa.int8())), "[1, 2]"),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_arrow_types(read, array, expected):
    assert read(pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(array)}))["x"] == [expected, None]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.array([3, None], "UInt8"), 3),
        (pd.array([True, None], "boolean"), "True"),
        (pd.arrays.SparseArray([1.5, np.nan]), 1.5),
        (pd.PeriodIndex(["2024-01-31", None], freq="D"), DAY),
        (pd.Categorical([DAY, None]), DAY),
        (pd.to_timedelta(["90s", None]), 90),
        (pd.Series([pd.Timedelta("90s"), None], dtype=object), 90),
        (pd.Series([DAY, pd.NaT], dtype=object), DAY),
        (pd.Series([np.float32(1.5), pd.NA], dtype=object), 1.5),
        (pd.cut([1, np.nan], [0, 2]), "(0, 2]"),
    ],
)
def test_pandas_types_in_a_frame_and_in_parquet(read, tmp_path, values, expected):
    frame = pd.DataFrame({"x": values})

    assert read(frame)["x"] == [expected, None]
    if isinstance(values, pd.PeriodIndex | pd.TimedeltaIndex):
        frame.to_parquet(tmp_path / "t.parquet")
        assert read(tmp_path / "t.parquet")["x"] == [expected, None]


def write_xls(rows, path):
    book, dated = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd")
    sheet = book.add_sheet("Sales")
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell, *[dated] * isinstance(cell, datetime.date))
    book.save(path)


def write_xlsb(rows, path):
    with pyxlsbwriter.XlsbWriter(str(path)) as book:
        book.add_sheet("Sales")
        book.write_sheet(rows)


def write_xlsx(rows, path, epoch=None):
    book = openpyxl.Workbook()
    book.epoch = epoch or book.epoch
    for row in rows:
        book.active.append(row)
    book.save(path)


@pytest.mark.parametrize(("name", "write"), [("t.xls", write_xls), ("t.xlsb", write_xlsb)])
def test_binary_workbooks_give_what_a_csv_gives(read, tmp_path, name, write):
    rows = [["city", "n", "price", "day", "sold"]]
    rows += [
        [["Köln", "Łódź"][n % 2], n * n, n / 7, datetime.datetime(2024, 1, n), n % 3 == 0]
        for n in range(1, 20)
    ]
    rows[3][2] = None
    write(rows, tmp_path / name)

    text = pd.DataFrame(rows[1:], columns=rows[0]).to_csv(index=False)
    assert read(tmp_path / name).profile.fingerprint == read(text).profile.fingerprint


@pytest.mark.parametrize("epoch", [None, datetime.datetime(1904, 1, 1)])
@pytest.mark.parametrize("last", ["1899-01-01", "2024-01-31"])
def test_dates_before_a_workbooks_first_day(read, tmp_path, epoch, last):
    days = pd.to_datetime(["1850-03-04", "1899-12-29 06:00", "1901-05-06", last], format="ISO8601").tolist()
    write_xlsx([[], [None, "n", "day"], *([None, 1, day] for day in days)], tmp_path / "t.xlsx", epoch)

    assert read(tmp_path / "t.xlsx")["day"] == days


def test_an_xls_file_says_that_it_cannot_give_early_dates(read, tmp_path):
    write_xls(
        [["n", "day"], *([1, datetime.date(year, 3, 4)] for year in (1850, 1950, 1960))], tmp_path / "t.xls"
    )

    assert "before 1900" in read(tmp_path / "t.xls").warnings[0].message
