"""Files in an S3-compatible store and on a web server, both on loopback."""

import io
import os
import sys
import threading
import uuid
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pandas as pd
import pytest

from foldwise.core.errors import InputError
from foldwise.core.experiment import ReadOptions
from foldwise.core.redaction import public_address
from foldwise.reading.addresses import is_absent, source_stamp, source_stem
from foldwise.reading.destinations import Destination, Input, is_written, write_scores
from foldwise.reading.remote_files import RemoteFiles
from foldwise.reading.scoring import open_scoring_table
from tests.stores import SECRET_KEY, breaking_line, s3_environment

FILES = {
    "year=2023/sales [1].csv": b"id,units\n1,10\n2,20\n",
    "year=2024/sales.csv": b"id,units\n3,30\n",
    "year=2024/.sales.csv": b"id,units\n9,90\n",
    "_SUCCESS": b"",
    "README.txt": b"Sales by year.",
}
SCORES = pd.DataFrame({"id": [1, 2], "prediction": [0.25, 0.5]})


def long_table():
    return pd.DataFrame({"prediction": np.random.default_rng(0).random(30_000)})


@pytest.fixture
def bucket(s3):
    name = f"shop-{uuid.uuid4().hex[:8]}"
    s3.files().mkdir(name)
    s3.files().pipe({f"{name}/sales/{path}": content for path, content in FILES.items()})
    return f"s3://{name}"


@pytest.fixture
def web(tmp_path, monkeypatch):
    """A server of the test's folder, which keeps its `requests`, and gives no time of change under ?live."""

    class Files(SimpleHTTPRequestHandler):
        def send_header(self, name, value):
            if not (name == "Last-Modified" and self.path.endswith("?live")):
                super().send_header(name, value)

        def log_request(self, *arguments):
            server.requests.append((self.command, self.path))

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=tmp_path)) as server:
        server.requests = []
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.server
def test_a_file_a_folder_and_a_pattern_read_as_they_do_on_a_disk(bucket, read, save, tmp_path):
    for path, content in FILES.items():
        save(content, f"sales/{path}")

    for path in ("sales", "sales/", "sales/*/*.csv", "**/sales [?].csv", "sales/year=2023/sales [1].csv"):
        found = read(f"{bucket}/{path}")
        assert found.profile.fingerprint == read(f"{tmp_path}/{path}").profile.fingerprint
        assert found.profile.origin == f"{bucket}/{path}"
    for path in ("sale", "sales/*.parquet"):
        assert is_absent(f"{bucket}/{path}")
        with pytest.raises(InputError, match="there is no such file"):
            read(f"{bucket}/{path}")


@pytest.mark.server
def test_the_stamp_follows_the_stores_own_facts(s3, bucket):
    sources = [f"{bucket}/sales", f"{bucket}/sales/year=2024/sales.csv"]

    def changed_by(path, content):
        before = list(map(source_stamp, sources))
        s3.files().pipe_file(f"{bucket}/sales/{path}", content)
        return [source_stamp(source) != stamp for source, stamp in zip(sources, before, strict=True)]

    assert changed_by("_SUCCESS", b"done") == [False, False]
    assert changed_by("year=2025/sales.csv", b"id,units\n4,40\n") == [True, False]
    assert changed_by("year=2024/sales.csv", b"id,units\n3,31\n") == [True, True]


@pytest.mark.server
def test_a_folder_that_changes_while_it_is_read_is_refused(s3, bucket, read, monkeypatch):
    copy = RemoteFiles._copy

    def copy_during_an_export(*arguments):
        s3.files().pipe_file(f"{bucket}/sales/year=2025/sales.csv", b"id,units\n4,40\n")
        return copy(*arguments)

    monkeypatch.setattr(RemoteFiles, "_copy", copy_during_an_export)
    with pytest.raises(InputError, match="changed while it was read"):
        read(f"{bucket}/sales")


@pytest.mark.server
def test_scores_go_to_an_object_but_never_over_an_input(s3, bucket):
    destination = Destination(f"{bucket}/scores/today.parquet")
    assert not is_written(destination)
    write_scores([SCORES], destination, [Input(f"{bucket}/sales"), Input("${UNSET_ADDRESS}")])
    stored = pd.read_parquet(io.BytesIO(s3.files().cat_file(destination.out)))
    assert stored.equals(SCORES)
    assert is_written(destination)

    out = f"{bucket}/sales/year=2024/sales.csv"
    signed = s3.files().sign(out)
    for source in (out, out.replace("s3:", "s3a:"), f"{bucket}/sales/", f"{bucket}/**/*.csv", signed):
        with pytest.raises(InputError, match="would overwrite the input"):
            write_scores([SCORES], Destination(out), [Input(source)])
    assert s3.files().cat_file(out) == FILES["year=2024/sales.csv"]


@pytest.mark.server
def test_a_connection_that_breaks_gives_no_table_and_leaves_the_old_scores(s3, bucket, read, monkeypatch):
    destination = Destination(f"{bucket}/scores.csv")
    write_scores([long_table()], destination, [])
    old = s3.files().cat_file(destination.out)
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 2)
    attempts = {
        "it cannot be read": lambda: read(destination.out),
        "it cannot be written": lambda: write_scores([long_table() + 1], destination, []),
    }

    for message, attempt in attempts.items():
        with breaking_line(s3.port, after=len(old) // 2) as port:
            for name, value in s3_environment(port).items():
                monkeypatch.setenv(name, value)
            with pytest.raises(InputError, match=f"^{destination.out}: {message}"):
                attempt()

    assert s3.files().cat_file(destination.out) == old


@pytest.mark.server
def test_a_signed_address_is_read_and_no_error_holds_a_credential(s3, bucket, read, monkeypatch):
    signed = s3.files().sign(f"{bucket}/sales/year=2023/sales [1].csv")
    assert read(signed)["units"] == [10, 20]
    assert source_stamp(signed)

    with_login = bucket.replace("//", f"//analyst:{SECRET_KEY}@") + "/sales"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-s3cret")
    for source in (signed.replace("Signature=", "Signature=s3cret"), with_login, f"{bucket}/sales"):
        with pytest.raises(InputError, match="credentials") as raised:
            read(source)
        assert "s3cret" not in str(raised.value)


def test_a_web_address_is_asked_once_as_it_is_spelt(web, read, save, monkeypatch):
    save("id,units\n1,10\n", "my sales.csv")
    signed = f"{web.address}/my sales.csv?sig=s3cret%2F%3D&user=a%40b"

    found = read(signed)

    assert web.requests == [("GET", "/my%20sales.csv?sig=s3cret%2F%3D&user=a%40b")]
    assert found.profile.origin == f"{web.address}/my sales.csv?***"
    assert source_stem(signed) == "my sales"
    with pytest.raises(InputError, match="Put the whole address in an environment variable"):
        read(public_address(signed))
    monkeypatch.setenv("SALES", signed)
    assert read("${SALES}")["units"] == [10]
    with pytest.raises(InputError, match="scores cannot be written to a web address"):
        write_scores([SCORES], Destination(signed), [])


def test_a_web_folder_is_its_pages_links_and_a_stamp_needs_a_time(web, read, save):
    files = [save(f"id,units\n{part},10\n", f"sales/part {part}.csv") for part in (1, 2)]
    assert read(f"{web.address}/sales/")["id"] == read(f"{web.address}/sales/*.csv")["id"] == [1, 2]

    sources = [f"{web.address}/sales/", f"{web.address}/sales/part 1.csv"]
    before = list(map(source_stamp, sources))
    assert list(map(source_stamp, sources)) == before
    os.utime(files[0], (0, 10**9))
    assert not set(map(source_stamp, sources)) & set(before)
    assert source_stamp(f"{sources[1]}?live") is None
    assert is_absent(f"{web.address}/none.csv")


def test_a_download_that_breaks_gives_no_table_and_no_secret(web, read, save):
    save(long_table().to_csv())
    with breaking_line(web.server_port, after=100_000) as port:
        signed = f"http://127.0.0.1:{port}/table.csv?sig=s3cret"
        for attempt in (read, source_stamp):
            with pytest.raises(InputError, match="it cannot be read") as raised:
                attempt(signed)
            assert "s3cret" not in str(raised.value)


def test_rows_to_score_keep_the_encoding_that_was_given(web, read, save):
    file = save("city,n\nŁódź,1\nŁódź,2\n".encode("cp1250"))
    options = {"encoding": "cp1250"}
    city = read(file, read=options).column("city")

    with open_scoring_table(f"{web.address}/table.csv", [city], read=ReadOptions(**options)) as table:
        assert list(next(iter(table.batches(["city"]))).city) == ["Łódź", "Łódź"]
    assert len(web.requests) == 1


def test_other_file_systems_are_read_and_get_a_draft_that_is_renamed(read, tmp_path):
    folder = f"memory://{uuid.uuid4().hex}"
    for rows in (SCORES, SCORES + 1):
        write_scores([rows], Destination(f"{folder}/scores.csv"), [])
    assert read(folder)["id"] == [2, 3]
    assert len(fsspec.filesystem("memory").ls(folder)) == 1

    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("sales.csv", "id,units\n1,10\n")
    assert read(f"zip://*.csv::{(tmp_path / 'all.zip').as_uri()}")["units"] == [10]


def test_a_store_without_its_driver_gets_the_command(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(InputError, match=r"gs:// needs a driver.* install .*gcsfs$"):
        read("gs://shop/sales.csv")
