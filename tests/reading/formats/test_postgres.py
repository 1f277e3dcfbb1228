import math
import os
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from foldwise.core.errors import InputError
from foldwise.core.redaction import Address, public_address
from foldwise.reading.addresses import anchored, source_stem
from tests.postgres import PASSWORD, running_postgres


@pytest.mark.parametrize(
    ("address", "bare", "password"),
    [
        ("postgresql://me:s%40t@db:5432/sales", "postgresql://me@db:5432/sales", "s@t"),
        ("postgresql://me@corp:p@s/s:1@db/sales", "postgresql://me@corp@db/sales", "p@s/s:1"),
        ("postgresql://me:two words@db/sales", "postgresql://me@db/sales", "two words"),
        ("postgres://db/sales?password=secret&user=me", "postgres://db/sales?user=me", "secret"),
        ("postgresql://db:5432/sales?user=me@corp", "postgresql://db:5432/sales?user=me@corp", None),
    ],
)
def test_a_password_is_taken_out_of_an_address(address, bare, password):
    assert Address.parse(address) == Address(bare, {"password": password} if password else {})
    assert public_address(address) == bare
    assert (source_stem(address), anchored(address, "/srv")) == ("sales", address)


def test_an_unset_variable_is_refused(read):
    with pytest.raises(InputError, match="NO_SUCH_ADDRESS is not set"):
        read("${NO_SUCH_ADDRESS}")


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        server.execute("""
            CREATE TABLE "Flats 100%"
                (id bigint PRIMARY KEY, area real, city text, built date, price numeric(9, 3));
            INSERT INTO "Flats 100%" SELECT i, 30 + i * 37 % 90,
                (ARRAY['Köln', 'Oslo'])[1 + i % 2], DATE '2000-01-01' + i,
                (30 + i * 37 % 90) * 2 + i % 2 * 20 + 9 * (sin(i) + sin(i * i))
                FROM generate_series(1, 300) i;
            UPDATE "Flats 100%" SET area = NULL WHERE id = 1;
            CREATE VIEW odd AS SELECT gen_random_uuid() u, '{"a": 1}'::jsonb j, true b,
                'NaN'::numeric n, TIMESTAMPTZ '2024-01-01 01:00+01' t;
        """)
        yield server


@pytest.mark.server
def test_a_table_is_read_in_the_order_of_its_key(read, postgres, monkeypatch):
    monkeypatch.setenv("FLATS", postgres.url(scheme="postgresql+psycopg"))

    table = read("${FLATS}", read={"table": "flats 100%"})

    assert table["id"] == list(range(1, 301))
    assert table.frame.iloc[1].tolist() == [2, 104, "Köln", pd.Timestamp("2000-01-03"), 209.372]
    assert (table.profile.origin, table.column("area").missing) == ("${FLATS}", 1)
    odd = read(postgres.url(), read={"table": "odd"})
    assert (odd["j"], odd["b"], odd["n"], odd["t"]) == (
        ['{"a": 1}'],
        ["True"],
        [None],
        [pd.Timestamp("2024-01-01")],
    )


@pytest.mark.server
def test_a_secret_that_is_not_shown_still_reaches_the_server(read, postgres, monkeypatch):
    url = postgres.create_database("tenants")
    postgres.execute("CREATE VIEW mine AS SELECT current_setting('app.token') AS token", "tenants")
    typed = f"{url}?options=-c%20app.token%3Dt0k"
    monkeypatch.setenv("PGPASSWORD", PASSWORD)

    assert read(typed)["token"] == ["t0k"]
    with pytest.raises(InputError, match="PGOPTIONS is not set"):
        read(public_address(typed))
    monkeypatch.setenv("PGOPTIONS", "-c app.token=a&b")
    assert read(public_address(typed))["token"] == ["a&b"]


@pytest.mark.server
def test_no_failure_shows_the_password(read, postgres, request):
    closed_port = socket.socket()
    request.addfinalizer(closed_port.close)
    closed_port.bind(("127.0.0.1", 0))
    url = postgres.url()
    faults = {
        "name the table": url,
        "password authentication failed": url.replace(PASSWORD, PASSWORD + "%zz@x"),
        "refused": url.replace(str(postgres.port), str(closed_port.getsockname()[1])),
        "invalid URI query parameter": url + "?colour=red",
    }

    for message, address in faults.items():
        with pytest.raises(InputError, match=message) as raised:
            read(address)
        assert PASSWORD not in str(raised.value)


@pytest.mark.server
@pytest.mark.parametrize("typed", [True, False])
def test_a_model_trains_from_postgres_and_the_home_holds_no_password(postgres, tmp_path, typed):
    home = tmp_path / "home"
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("DAGSTER_HOME", "MLFLOW_TRACKING_URI")
    }
    typed_address = f"{postgres.url()}?sslpassword=key-{PASSWORD}&options=-c%20app.token%3D{PASSWORD}"
    command = [Path(sys.executable).with_name("foldwise"), "run", typed_address if typed else "${FLATS}"]
    command += ["--read", "table=Flats 100%", "--target", "price", "--json"]

    run = subprocess.run(
        command,
        cwd=tmp_path,
        env=environment | {"FOLDWISE_HOME": str(home), "FLATS": postgres.url()},
        capture_output=True,
    )

    assert run.returncode == 0, run.stderr.decode()
    assert b'"champion": true' in run.stdout
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert home / "mlflow.db" in files
    assert [path for path in files if PASSWORD.encode() in path.read_bytes() + bytes(path)] == []
    assert PASSWORD.encode() not in run.stdout + run.stderr


@pytest.mark.server
def test_materialized_views_infinite_dates_and_a_servers_own_styles(read, postgres):
    url = postgres.create_database("styled")
    postgres.execute(
        """
        ALTER DATABASE styled SET DateStyle = 'German, DMY';
        ALTER DATABASE styled SET IntervalStyle = 'iso_8601';
        ALTER DATABASE styled SET extra_float_digits = -5;
        CREATE TABLE spans AS SELECT d::date, d::timestamp t, d::timestamptz z, INTERVAL '90 min' i, pi() p
            FROM unnest(ARRAY['2024-02-01', 'infinity', '-infinity']) d;
        CREATE MATERIALIZED VIEW "Kept" AS SELECT * FROM spans;
        """,
        "styled",
    )

    for table in (read(url), read(url, read={"table": "kept"})):
        assert table["d"] == table["t"] == table["z"] == [pd.Timestamp("2024-02-01"), None, None]
        assert (table["i"][0], table["p"][0], table.warnings[0].lines) == (5400, math.pi, (2, 3))


@pytest.fixture(scope="module")
def orders(postgres):
    url = postgres.create_database("orders")
    postgres.execute(
        """
        CREATE TABLE orders AS SELECT i "N", (i % 10 / 10.0)::real r, i / 8.0 price,
            DATE '2024-01-01' + i AS day,
            (ARRAY['EU', 'EU', ' eu', 'US', E'EU\\u00a0', NULL, 'EU', 'Eu.'])[1 + i % 8] region
            FROM generate_series(1, 200) i
        """,
        "orders",
    )
    return url


@pytest.mark.server
@pytest.mark.parametrize(
    ("rest", "on_the_server"),
    [
        ("WHERE n > 150", True),
        ("s WHERE 20.5 >= s.price AND n % 2 = 0", True),
        ("WHERE r <= 0.1 OR n IN (7, 8)", True),
        ("WHERE day BETWEEN '2024-02-01' AND DATE '2024-03-01'", True),
        ("WHERE region = 'EU'", True),
        ("WHERE n > 150 OR region IS NULL", False),
        ("WHERE NOT (n > 150 AND r * 2 > 1)", False),
        ("WHERE n > 150 AND price > (SELECT avg(price) FROM source)", False),
    ],
)
def test_the_server_applies_a_plain_filter_and_the_rows_are_the_same(read, orders, rest, on_the_server):
    query = f"SELECT * FROM source {rest}"

    table = read(orders, query=query)

    pd.testing.assert_frame_equal(table.frame, read(read(orders).frame, query=query).frame)
    assert ("from the source's 200" not in table.notes) == on_the_server
