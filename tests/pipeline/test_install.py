"""Installed outside the checkout, foldwise needs nothing from it."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.pipeline.desk import Desk

pytestmark = pytest.mark.install

CHECKOUT = Path(__file__).resolve().parents[2]


def call(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as a repository of its own, with links as plain files, as Git on Windows has them."""
    if not shutil.which("uv"):
        pytest.skip("uv is not installed")
    folder = tmp_path_factory.mktemp("repository")
    for name in call("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT).split("\0")[:-1]:
        original, copy = CHECKOUT / name, folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if original.is_symlink():
            copy.write_text(str(original.readlink()))
        elif original.exists():
            shutil.copy(original, copy)
    call("git", "init", "-q", cwd=folder)
    call("git", "add", ".", cwd=folder)
    call(
        "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "Copy", cwd=folder
    )
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call("uv", "build", "-q", "--out-dir", folder, cwd=repository)
    return next(folder.glob("*.whl"))


def test_the_wheel_adds_one_top_level_name_and_leaves_out_no_file(wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    listed = call("git", "ls-files", "-co", "--exclude-standard", cwd=CHECKOUT).splitlines()
    own = {name for name in listed if name.startswith("foldwise/") and (CHECKOUT / name).is_file()}
    moved = {
        f"foldwise/{name}"
        for name in listed
        if name.split("/")[0] in ("assets", "examples", "pipelines", "resources")
    }
    assert packed == own | moved


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_init_and_run_work_in_a_new_environment(repository, wheel, tmp_path, route):
    locked = tmp_path / "locked.txt"
    call("uv", "export", "-q", "--frozen", "--no-hashes", "--no-emit-project", "-o", locked, cwd=repository)
    call("uv", "venv", "-q", "env", cwd=tmp_path)
    package = wheel if route == "wheel" else f"git+{repository.as_uri()}"
    call("uv", "pip", "install", "-q", "--python", "env", "--constraints", locked, package, cwd=tmp_path)
    program = [tmp_path / "env" / "bin" / "foldwise"]

    assert Desk(tmp_path).process("init", "work", program=program).status == 0
    ran = Desk(tmp_path / "work").process("run", "experiments/churn.yaml", "--json", program=program)

    assert (ran.status, ran.err, ran.json["registry"]["champion"]) == (0, "", True)
    assert (tmp_path / "work" / "scores" / "churn.csv").exists()
