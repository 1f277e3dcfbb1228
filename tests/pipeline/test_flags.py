import json
import os
import sys
from importlib.metadata import version

import pytest
import typer

from foldwise.cli import app
from foldwise.cli.flags import FLAGS
from foldwise.cli.request import parse_request
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from tests.pipeline.desk import sales

LOADED = """
import atexit, json, sys
atexit.register(lambda: print(json.dumps(sorted({name.partition(".")[0] for name in sys.modules}))))
from foldwise.cli import main
main()
"""


def experiment(source="t.csv", **flags):
    lists = {name: value if isinstance(value, list) else [value] for name, value in flags.items()}
    words = [f"--{name}={value}" for name, values in lists.items() for value in values]
    return parse_request([str(source), *words]).experiment()


@pytest.mark.parametrize(
    ("typed", "params"),
    [
        (["alpha=2"], {"alpha": 2}),
        (["alpha=1e-3"], {"alpha": 0.001}),
        (["C=inf"], {"C": "inf"}),
        (["standardize=false", "fit_intercept=true"], {"standardize": False, "fit_intercept": True}),
        (["alpha=auto"], {"alpha": "auto"}),
        (["degree=[1,2]"], {"degree": [1, 2]}),
        (["alpha = 0.1, 1e2"], {"alpha": [0.1, 100.0]}),
        (["transform={x: log, y: sqrt}"], {"transform": {"x": "log", "y": "sqrt"}}),
        (["transform.x=log", "transform.a.b=sqrt"], {"transform": {"x": "log", "a.b": "sqrt"}}),
        (["learning_rate=eta0/(1+t)"], {"learning_rate": "eta0/(1+t)"}),
    ],
)
def test_a_param_is_read_as_it_is_typed(typed, params):
    assert experiment(param=typed).params == params


def test_nested_flags_become_their_keys():
    made = experiment(
        threshold=["performance=0.4,0.2", "outliers=,9"],
        waive=["outliers=z=3 is normal here"],
        read=["separator=,", "sheet=01", "header_row=3", "day_first=true", "blanks=-999", "blanks=[n/a, -]"],
        kind=["a=b=category"],
    )
    assert made.model_dump(exclude_defaults=True, exclude={"name", "source"}) == {
        "thresholds": {"performance": {"warn": 0.4, "fail": 0.2}, "outliers": {"fail": 9}},
        "waive": {"outliers": "z=3 is normal here"},
        "read": {
            "separator": ",",
            "sheet": "01",
            "header_row": 3,
            "day_first": True,
            "blanks": ("-999", "n/a", "-"),
        },
        "kinds": {"a=b": "category"},
    }


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"param": ["alpha"]}, "KEY=VALUE"),
        ({"param": ["alpha="]}, "give a value"),
        ({"threshold": ["performance=1,2,3"]}, "two limits"),
        ({"threshold": ["performance=high"]}, "number"),
        ({"read": ["sheets=1"]}, "Did you mean 'sheet'"),
        ({"read": ["blanks=-999,-1"]}, r"\[-999,-1\]"),
        ({"unset": "param"}, "Did you mean 'params'"),
        ({"unset": "folds.x"}, "has no entries"),
        ({"feature": "a", "exclude": "A"}, "no feature"),
        ({"folds": "one"}, "integer"),
        ({"name": "../outside"}, "letters, digits"),
    ],
)
def test_a_malformed_flag_is_refused_with_its_remedy(flags, words):
    with pytest.raises(InputError, match=words):
        experiment(**flags)


def test_flags_override_a_file_key_by_key(empty_desk):
    file = empty_desk.folder / empty_desk.experiment(model="ridge", params={"alpha": 3, "degree": 2}, seed=4)

    assert experiment(file, param=["alpha=5"]).params == {"alpha": 5, "degree": 2}
    assert experiment(file, param=["alpha=5"]).seed == 4
    assert experiment(file, model="ols").params == {}
    assert experiment(file, model="ridge").params == {"alpha": 3, "degree": 2}


def test_every_key_has_a_flag_but_those_for_unattended_runs():
    without_flag = set(Experiment.model_fields) - {flag.key for flag in FLAGS.values()}
    assert without_flag == {
        "source",
        "code_digests",
        "schedule",
        "timezone",
        "watch",
        "score",
        "outcomes",
        "expect",
        "webhook",
        "about",
    }


@pytest.mark.parametrize("command", typer.main.get_command(app).commands)
def test_every_command_explains_itself(empty_desk, command):
    assert f"Usage: foldwise {command}" in empty_desk(command, "--help").out


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "pandas", "pydantic", "duckdb", "sklearn", "dagster", "mlflow"}),
        pytest.param(
            ["check", "sales.csv", "--target", "units"],
            {"dagster", "mlflow", "matplotlib"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_command_loads_only_what_it_needs(empty_desk, arguments, unwanted):
    empty_desk.export(sales())
    ran = empty_desk.process(
        *arguments, program=[sys.executable, "-c", LOADED], env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )

    assert (ran.status, ran.err) == (0, "")
    assert not unwanted & set(json.loads(ran.out.splitlines()[-1]))
    assert [file.name for file in empty_desk.folder.iterdir()] == ["sales.csv"]


@pytest.mark.slow
def test_tool_hands_its_arguments_to_the_program(desk):
    ran = desk.process("tool", "dagster", "--version")

    assert (ran.status, ran.out.split()[-1]) == (0, version("dagster"))
