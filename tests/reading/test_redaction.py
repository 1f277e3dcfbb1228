import socket
import traceback

import pytest

from foldwise.core.errors import InputError
from foldwise.core.redaction import public_address, redacted
from foldwise.reading.addresses import anchored, source_stem
from foldwise.reading.experiments import load_experiment

SERVER = "postgresql://me@db/sales"


@pytest.mark.parametrize(
    ("address", "public"),
    [
        (f"{SERVER}?sslpassword=s3&sslmode=require", f"{SERVER}?sslmode=require"),
        (f"{SERVER}?oauth_client_secret=s3&scram_client_key=s3&not_yet_invented=s3", SERVER),
        (f"{SERVER}?SSLPassword=s3&s3&s3=s3", SERVER),
        (f"{SERVER}?sslmode=require;password=s3", SERVER),
        ("postgresql://me:s3@db/sales?sslpassword=s3@s3", SERVER),
        ("postgresql://me:${PW}@db/sales?sslpassword=s3", SERVER + "?password=${PW}"),
        (f"{SERVER}?options=-c%20app.token%3Ds3", SERVER + "?options=${PGOPTIONS}"),
        ("${SERVER}/sales?sslpassword=s3", "${SERVER}/sales"),
        ("postgresql://me:s3/sales", "postgresql://***"),
        ("jdbc:sqlserver://db;user=me;password=s3", "jdbc:sqlserver://***"),
        ("rediss://:s3@queue:6379/0?ssl_password=s3", "rediss://queue:6379/0"),
        ("https://s3@example.org:8443/hooks/s3?sig=s3", "https://example.org:8443"),
        ("https://example.org/data/sales.csv?X-Amz-Signature=s3", "https://example.org/data/sales.csv?***"),
        ("https://me:s3@example.org/sales.csv#s3", "https://***@example.org/sales.csv"),
        ("https://example.org/s/s3Xk29fLq0/sales.csv?dl=1", "https://example.org/s/***/sales.csv?dl=1"),
        ("https://example.org/export?table=${TABLE}&key=s3", "https://example.org"),
        ("gs://KEY:s3/s3+s3@bucket/year=2024/sales.csv", "gs://***@bucket/year=2024/sales.csv"),
        ("gs://KEY:12/s3/s3@bucket/sales.csv", "gs://***@bucket/sales.csv"),
        ("${BUCKET}/year=2024/sales.csv?X-Goog-Signature=s3", "${BUCKET}/year=2024/sales.csv?***"),
        ("simplecache::https://example.org/sales.csv?sig=s3", "simplecache::https://example.org/sales.csv"),
        ("az://files/sales.csv?sv=2024&sig=s3", "az://files/sales.csv?***"),
        ("zip://sales.csv::sftp://me:s3@host:22/all.zip", "zip://sales.csv::sftp://***@host:22/all.zip"),
        ("oracle+cx_oracle://me:s3@db/?service_name=sales", "oracle+cx_oracle://me@db/?service_name=sales"),
        ("mssql+pyodbc:///?odbc_connect=UID%3Dme%3BPWD%3Ds3", "mssql+pyodbc:///"),
        ("host=db password='s3 s3' user=me", "host=db password=*** user=me"),
    ],
)
def test_only_what_is_known_to_be_harmless_is_kept(address, public):
    assert public_address(address) == public
    assert public_address(public) == public
    assert "s3" not in source_stem(address)


@pytest.mark.parametrize(
    "source",
    [
        "postgresql://me:${PW}@a:5432,[::1]:${PORT}/sales?sslpassword=${KEY}&sslkey=/keys/me.key",
        f"{SERVER}?options=-c%20search_path%3Dshop",
        "postgresql:///sales?host=/run/postgresql&${MORE}",
        "/data/token=a/10:30@home.csv",
        "${DATA}/day=1/part?.csv",
        "s3://bucket/day=1/10:30@home/part?.csv",
        "abfs://files@account.example.org/sales/",
        "sftp://me:${PW}@host:22/sales.csv",
        "https://example.org/exports/customers_2024-01-31.csv?${SIGNATURE}",
        "snowflake://me:${PW}@account/shop/public?warehouse=small&role=analyst",
    ],
)
def test_a_source_without_a_secret_is_stored_as_it_is(source):
    assert public_address(source) == source


def test_a_message_loses_the_addresses_and_the_pieces_that_it_quotes():
    assert redacted("POST to (https://example.org/hooks/s3).") == "POST to (https://example.org)."
    assert redacted("bad port 's3'", "redis://me:s3/x@queue") == "bad port '***'"


@pytest.mark.parametrize(
    "source",
    [
        "postgresql://me@127.0.0.1:{port}/sales?sslpassword=s3cret",
        "postgresql://me@127.0.0.1:{port}/sales?sslpassword=a&s3cret",
        "postgresql://me:s3cret@127.0.0.1:{port}/sales%zz",
        "postgresql://me:s3cret${{UNSET_PART}}@127.0.0.1:{port}/sales",
        "postgresql://me:s3cret@[::1/sales",
        "postgresql:/me:s3cret@127.0.0.1/sales",
        "host=127.0.0.1 password=s3cret",
        "mysql://me@127.0.0.1:{port}/sales?token=s3cret",
    ],
)
def test_no_error_of_reading_holds_a_secret(read, tmp_path, source):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        address = source.format(port=closed_port.getsockname()[1])
        with pytest.raises(InputError) as raised:
            read(anchored(address, tmp_path))

    assert "s3cret" not in "".join(traceback.format_exception(raised.value, limit=0))


@pytest.mark.parametrize(
    "line",
    [
        "webhook: [https://example.org/hooks/s3cret]",
        "webhook: {url: example.org/hooks/s3cret}",
        "score: postgresql://me:s3cret-" + "long" * 30 + "@db/sales",
        "score: {out: o.csv, source:https://example.org/s3cret}",
    ],
)
def test_no_error_of_an_experiment_holds_a_secret(save, line):
    with pytest.raises(InputError) as raised:
        load_experiment(save(f"source: t.csv\n{line}\n", "e.yaml"))

    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    "line", ['connect(password="s3")', "Client(url,api_key='s3')", 'get(url, headers={"token": "s3"})']
)
def test_a_quoted_line_of_python_loses_its_secret(line):
    assert redacted(line) == line.replace("'s3'", "***").replace('"s3"', "***")
