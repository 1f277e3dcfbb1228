import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dagster as dg
import pytest
from filelock import FileLock

from foldwise.resources.runs import dagster_home
from tests.pipeline.dagster_caches import dagster_caches
from tests.pipeline.desk import Desk, sales

FOLDER_NAME = "Zoë's 100% work"


@pytest.fixture(scope="session", autouse=True)
def _dagster_caches():
    with dagster_caches():
        yield


@pytest.fixture(scope="session")
def shared_desk(tmp_path_factory, worker_id):
    """A function that returns the read-only desk of a name, which `prepare` makes once for all workers."""
    root = tmp_path_factory.getbasetemp()
    if worker_id != "master":
        root = root.parent

    def shared(name, prepare, original=None):
        desk = Desk(root / name / FOLDER_NAME)
        with FileLock(root / f"{name}.lock"):
            if not (root / name / "ready").exists():
                shutil.rmtree(desk.folder, ignore_errors=True)
                if original:
                    shutil.copytree(original.folder, desk.folder)
                desk.folder.mkdir(parents=True, exist_ok=True)
                prepare(desk)
                (root / name / "ready").touch()
        return desk

    return shared


@pytest.fixture(scope="session")
def blank_desk(shared_desk):
    """Read only. Its home has its empty stores already, since creating them takes seconds."""

    def create_stores(desk):
        assert not desk.mlflow.search_registered_models()
        dagster_home(desk.home)

    return shared_desk("blank", create_stores)


@pytest.fixture(scope="session")
def new_desk(tmp_path_factory, blank_desk):
    """A function that returns a copy of a desk, by default of the blank one."""

    def copy(original=blank_desk):
        return Desk(shutil.copytree(original.folder, tmp_path_factory.mktemp("desk") / FOLDER_NAME))

    return copy


@pytest.fixture
def desk(new_desk):
    return new_desk()


@pytest.fixture
def empty_desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture(scope="session")
def three_versions(shared_desk, blank_desk):
    """Read only. `sales` has two sound versions, of which 2 is the champion, and a failed version 3."""

    def train(desk):
        assert [desk.train(table).status for table in (sales(1), sales(2), sales(3, noise=900))] == [0, 0, 3]

    return shared_desk("three_versions", train, blank_desk)


@pytest.fixture
def used_desk(new_desk, three_versions):
    return new_desk(three_versions)


@pytest.fixture(scope="session")
def reading_desk(new_desk, three_versions):
    """A copy of `three_versions` for all the tests that write files beside the home, and nothing in it."""
    return new_desk(three_versions)


@pytest.fixture
def webhook():
    """A server on loopback with an `address`, that keeps the `messages` posted to it.

    `address`/moved/302 redirects there, with that status.
    """

    class Inbox(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if redirect := self.path.partition("/moved/")[2]:
                self.send_response(int(redirect))
                self.send_header("Location", server.address)
            else:
                server.messages.append(message)
                self.send_response(server.status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Inbox) as server:
        server.messages, server.status = [], 200
        server.address = f"http://127.0.0.1:{server.server_port}/hooks/s3cret-t0ken"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def sensor_ticks():
    """Like `schedule_tick`, for so many ticks of a sensor that keeps its cursor from call to call."""
    cursors = {}

    def ticks(desk, name, count):
        defs = desk.definitions()
        with desk.instance() as instance:
            for _ in range(count):
                context = dg.build_sensor_context(instance, cursors.get(name), definitions=defs)
                tick = defs.resolve_sensor_def(name).evaluate_tick(context)
                cursors[name] = tick.cursor
                yield tick.skip_message

    return lambda *arguments: list(ticks(*arguments))
