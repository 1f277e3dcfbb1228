"""A real MariaDB and a real S3-compatible server on loopback, and a line to them that breaks."""

import getpass
import os
import select
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.postgres import PASSWORD, USER, free_port

SECRET_KEY = "dummy/s3cret+key"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@dataclass(frozen=True)
class MariaDB:
    port: int

    def url(self, database=""):
        return f"mysql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def connect(self):
        import pymysql

        return pymysql.connect(host="127.0.0.1", port=self.port, user=USER, password=PASSWORD)

    def create_database(self, name):
        """Make an empty database, and return its address."""
        with self.connect() as connection:
            connection.cursor().execute(f"CREATE DATABASE `{name}`")
        return self.url(name)


@contextmanager
def running_mariadb():
    """Start a new server with unhelpful defaults (Latin-1, MyISAM, lax, not in UTC), and remove it after."""
    program = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("MariaDB is not installed")
    with tempfile.TemporaryDirectory(prefix="foldwise-mariadb-") as folder:
        shared = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        shared += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0"]
        subprocess.run(["mariadb-install-db", *shared, "--skip-test-db"], check=True, **QUIET)
        Path(folder, "login.sql").write_text(f"GRANT ALL ON *.* TO {USER} IDENTIFIED BY '{PASSWORD}';\n")
        server = MariaDB(free_port())
        options = [f"--port={server.port}", "--bind-address=127.0.0.1", "--skip-name-resolve"]
        options += [f"--socket={folder}/socket", f"--init-file={folder}/login.sql"]
        options += ["--character-set-server=latin1", "--default-storage-engine=MyISAM"]
        options += ["--sql-mode=", "--default-time-zone=+05:00"]
        with _running([program, *shared, *options], lambda: server.connect().close()):
            yield server


def s3_environment(port):
    """Return the variables that point the S3 libraries at this port of loopback, and at nothing else."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
        "no_proxy": "127.0.0.1",
    }


@dataclass(frozen=True)
class S3:
    port: int

    def files(self):
        from s3fs import S3FileSystem

        endpoint = f"http://127.0.0.1:{self.port}"
        return S3FileSystem(key=USER, secret=SECRET_KEY, endpoint_url=endpoint, use_listings_cache=False)


@contextmanager
def running_s3():
    """Start a new MinIO, with the environment pointing at it, and remove it afterwards."""
    if not shutil.which("minio"):
        pytest.skip("MinIO is not installed")
    server = S3(free_port())
    settings = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": SECRET_KEY}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}

    def answer():
        build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{server.port}/minio/health/cluster").close()

    with tempfile.TemporaryDirectory(prefix="foldwise-s3-") as folder, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in s3_environment(server.port).items():
            patch.setenv(name, value)
        command = ["minio", "server", "--address", f"127.0.0.1:{server.port}", f"{folder}/data"]
        with _running(command, answer, env=os.environ | settings | {"HOME": folder}):
            yield server


@contextmanager
def _running(command, answer, **options):
    """Run a server, from when `answer` no longer raises."""
    with subprocess.Popen(command, **QUIET, **options) as process:
        try:
            deadline = time.monotonic() + 120
            while True:
                with suppress(Exception):
                    answer()
                    break
                assert process.poll() is None and time.monotonic() < deadline, f"{command[0]} did not start"
                time.sleep(0.2)
            yield
        finally:
            process.kill()


@contextmanager
def breaking_line(port, *, after):
    """Yield a port that leads to `port`, until `after` bytes have passed. From then on it hangs up."""
    passed = 0

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            nonlocal passed
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                other_end = {server: self.request, self.request: server}
                while passed < after:
                    sender = select.select(list(other_end), [], [])[0][0]
                    if not (data := sender.recv(4096)):
                        return
                    passed += len(data)
                    other_end[sender].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield relay.server_address[1]
        finally:
            relay.shutdown()
    assert passed >= after, "the line never broke"
