import gc
import os
import shutil
import sys
from pathlib import Path

import pytest

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"

# Tests must never reach a developer's own home, tracking server or broker.
for variable in [name for name in os.environ if name.startswith("FOLDWISE_")]:
    del os.environ[variable]
for variable in ("DAGSTER_HOME", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
    os.environ.pop(variable, None)
# The workers have a core each, and so have the commands that they start.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DAGSTER_DISABLE_TELEMETRY": "true"}


@pytest.fixture(scope="session")
def reference():
    """The folder of public tables with published answers, which is not part of the repository."""
    if not REFERENCE.is_dir():
        pytest.skip("the reference tables are absent")
    return REFERENCE


@pytest.fixture
def code_folder(tmp_path, monkeypatch):
    """A working folder for modules of the user's, which leaves none of them behind in the test process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield tmp_path
    for name in set(sys.modules) - before:
        if str(tmp_path) in str(getattr(sys.modules[name], "__dict__", {}).get("__file__")):
            del sys.modules[name]


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium, for tests marked `browser`. CHROMIUM names one that is not on the path."""
    from playwright.sync_api import sync_playwright

    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("Chromium is not installed")
    # The pages under test are on loopback, so no other name needs to resolve.
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=["--disable-quic", offline])
        yield chromium
        chromium.close()


@pytest.fixture(scope="session")
def mariadb():
    from tests.stores import running_mariadb

    with running_mariadb() as server:
        yield server


@pytest.fixture(scope="module")
def s3():
    from tests.stores import running_s3

    with running_s3() as server:
        yield server


def pytest_collection_finish():
    """Keep the garbage collector from walking the imported libraries again and again during the tests."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
