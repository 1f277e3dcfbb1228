"""How the user's modules are found, reloaded and counted, and who may name them."""

import sys

import pandas as pd
import pytest

from foldwise.assets.launchpad import as_launched
from foldwise.core.errors import InputError
from foldwise.core.models.predictors.estimator import running
from foldwise.core.user_code.importing import import_object
from foldwise.core.user_code.naming import edited_modules, pinned
from foldwise.core.user_code.objects import function_digest
from foldwise.pipelines.project import Project
from foldwise.reading.experiments import load_experiment
from foldwise.resources.home import Home
from foldwise.resources.lineage import experiment_digest
from tests.own_code import write

RULES = "from shop.limits import LIMIT\n\ndef limit():\n    return LIMIT\n"
EXPLOSIVE = "raise SystemExit('This module was run.')\n"


def experiment_in(code_folder, keys="checks: [rules:limit]"):
    return load_experiment(write(code_folder / "experiments/e.yaml", f"source: t.csv\ntarget: y\n{keys}\n"))


@pytest.fixture
def shop(code_folder):
    write(code_folder / "experiments/rules.py", RULES)
    write(code_folder / "shop/__init__.py", "")
    write(code_folder / "shop/limits.py", "from .numbers import ONE as LIMIT\n")
    write(code_folder / "shop/numbers.py", "ONE = 1\n")
    return experiment_in(code_folder)


def test_an_edit_of_the_same_size_in_the_same_second_is_loaded_and_counts_as_a_change(code_folder, shop):
    project = Project(code_folder, Home(code_folder / "home"))
    trained, stamp = pinned(shop), project.stamp()
    first = import_object("rules:limit", shop.code)
    assert first() == 1
    assert import_object("rules.limit", shop.code) is first
    assert experiment_digest(shop) == experiment_digest(trained)

    write(code_folder / "shop/numbers.py", "ONE = 2\n")

    assert import_object("rules:limit", shop.code)() == 2
    assert experiment_digest(shop) != experiment_digest(trained)
    assert edited_modules(trained) == ["shop.numbers"]
    assert project.stamp() != stamp


def test_a_module_that_a_function_imports_as_it_runs_is_reloaded_too(code_folder):
    write(code_folder / "rules.py", "def limit():\n    import late\n    return late.LIMIT\n")
    for limit in (1, 2, 3):
        write(code_folder / "late.py", f"LIMIT = {limit}\n")
        assert import_object("rules:limit", [str(code_folder)])() == limit


def test_two_experiments_keep_their_own_modules_of_one_name(code_folder):
    for team in "ab":
        write(code_folder / team / "rules.py", f"TEAM = {team!r}\n")

    assert [import_object("rules:TEAM", [str(code_folder / team)]) for team in "aba"] == list("aba")


def test_moving_the_folder_or_changing_line_endings_is_no_change(code_folder, monkeypatch):
    digests = set()
    for place, ending in (("here", "\n"), ("there", "\r\n")):
        write(code_folder / place / "rules.py", f"def limit():{ending}    pass{ending}")
        monkeypatch.chdir(code_folder / place)
        digests.add(experiment_digest(experiment_in(code_folder / place)))

    assert len(digests) == 1


def test_an_experiment_without_code_of_its_own_records_no_folder(code_folder):
    assert experiment_in(code_folder, "").code == ()
    assert experiment_in(code_folder, "model: sklearn.svm.SVR").code == ()


@pytest.mark.parametrize(
    ("path", "source", "said"),
    [
        ("rulez:limit", "", "There is no module 'rulez' in .*, or among the installed packages"),
        ("rules.py:limit", "", "Leave out the .py"),
        ("src/rules:limit", "", "is not an import path"),
        ("rules:limt", "def limit(): ...", "rules.py has no 'limt'. Did you mean 'limit'"),
        ("rules:limit", "x = 1\ndef limit(:\n", r"SyntaxError: .*\(rules.py, line 2: def limit\(:\)"),
        (
            "rules:limit",
            "import nowhere\n",
            r"No module named 'nowhere' \(rules.py, line 1: import nowhere\)",
        ),
        ("rules:limit", EXPLOSIVE, "SystemExit: This module was run"),
        ("statistics:limit", "", "Python or a library has a module called 'statistics'. Rename yours"),
    ],
)
def test_trouble_with_a_path_is_bad_input(code_folder, path, source, said):
    write(code_folder / "rules.py", source)
    write(code_folder / "statistics.py", source)

    with pytest.raises(InputError, match=said):
        import_object(path, [str(code_folder)])


@pytest.mark.parametrize(
    "config",
    [
        {"model": "other.Model"},
        {"model": "rules:limit"},
        {"checks": ["rules:limit", "other:check"]},
        {"params": {"estimator": "other.Model"}},
        {"params": {"steps": [["first", {"other:Model": {"depth": 2}}]]}},
    ],
)
def test_the_launchpad_may_name_no_new_code(code_folder, config):
    write(code_folder / "other.py", EXPLOSIVE)
    experiment = experiment_in(code_folder, "model: mine.Model\nchecks: [rules:limit]")

    with pytest.raises(InputError, match="may not name new code"):
        as_launched(experiment, {"model": experiment.model, "params": {}} | config)
    assert "other" not in sys.modules


def test_the_launchpad_keeps_the_experiments_own_code_and_takes_settings_that_only_look_like_paths(
    code_folder,
):
    experiment = experiment_in(
        code_folder, "model: mine.Model\nparams: {base: sklearn.svm.SVR}\nchecks: [r:limit]"
    )
    params = {"base": "sklearn.svm.SVR", "objective": "reg:squarederror"}

    assert as_launched(experiment, {"model": "mine.Model", "params": params}).params == params
    assert as_launched(experiment, {"model": "ols", "params": experiment.params}).checks == ("r:limit",)
    with pytest.raises(InputError, match="cannot leave out r:limit"):
        as_launched(experiment, {"model": "ols", "params": {}, "checks": []})


@pytest.mark.parametrize("wrap", [pd.Series, pd.Index])
def test_functions_that_hold_long_tables_are_told_apart_by_their_middle(wrap):
    def limited_by(limits):
        return lambda: limits

    digests = {function_digest(limited_by(wrap([*range(2000), k, *range(2000)]))) for k in (1, 1, 2)}

    assert len(digests) == 2


def test_a_function_whose_outer_variable_is_not_assigned_yet_has_a_digest():
    def rule():
        return limit

    unassigned = function_digest(rule)
    limit = 3

    assert function_digest(rule) != unassigned


def test_an_estimators_error_shows_no_secret_in_its_text_or_its_line():
    def connect(password):
        raise OSError("no route to postgresql://ann:hunter2@db/shop")

    with pytest.raises(InputError) as raised, running("Mine", "to fit"):
        connect(password="swordfish")
    with pytest.raises(InputError) as quoted, running("Mine", "to fit"):
        int(password="swordfish")

    assert "no route to postgresql://ann@db/shop" in str(raised.value)
    assert "int(password=***" in str(quoted.value)
    assert "hunter2" not in str(raised.value)
    assert "swordfish" not in str(quoted.value)
