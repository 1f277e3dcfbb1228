"""The manual's pages on commands and serving run as they are written."""

import re
import shlex
import sys
from contextlib import chdir
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

DOCS = Path(__file__).resolve().parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.S)


def test_the_commands_run_in_order(desk):
    lines = "".join(blocks("commands.md", "sh")).splitlines()
    assert len(lines) > 10
    for line in lines:
        ran = desk(*shlex.split(line)[1:])
        assert ran.status == 0, (line, ran.err)


def test_the_python_example_of_serving_runs(desk):
    desk("init")
    desk("run", "experiments/churn.yaml")
    example = "".join(blocks("serving.md", "python"))
    shown = "len(labels), probabilities.shape, *scores, scores.model_version[0]"

    ran = desk.process(program=[sys.executable, "-c", f"{example}\nprint({shown})"])

    assert ran.out == "200 (200, 2) customer_id prediction probability model_version 1\n", ran.err


def test_the_notebook_example_runs(desk):
    (example,) = blocks("results.md", "python")

    with chdir(desk.folder):
        exec(example, names := {})

    assert (names["scores"].prediction == names["tumours"].target).mean() > 0.95
    assert desk.champion("tumours") == 1
    assert "tumours version 1" in (desk.folder / "tumours.sql").read_text(encoding="utf-8")
