"""A change to an experiment, written as flags and appended to its command, gives the changed experiment."""

import random
import shlex

import pytest

from foldwise.cli.request import parse_request
from foldwise.core.experiment import Experiment
from foldwise.core.flags import flags_for
from foldwise.report.commands import command_for, file_for

COLUMNS = [
    *("area", "-minus", "--exclude", "a=b", "a.b", "it's $HOME", 'say "hi"', "größe, m", "01", "null", "yes"),
    *("{x}", "[0]", "a: b", "#", "two\nlines", "back\\slash", "time", "<<", "🏠", "a b", "a  b"),
]
QUERIES = [None, "SELECT DISTINCT * FROM source", "-- it's all\nSELECT *, a || 'x' AS \"b c\" FROM source"]


def some(choose, items, most=3):
    return choose.sample(list(items), choose.randint(0, min(most, len(items))))


def settings(choose):
    values = {
        "std_errors": ["hc3"],
        "alpha": [1e-5, 3, "auto", [0.1, 10]],
        "C": ["inf", [1, "inf"]],
        "standardize": [False, True],
        "learning_rate": ["eta0/(1+t)", "0.1", "on"],
        "transform": [{name: choose.choice(["log", "sqrt"]) for name in some(choose, COLUMNS)}],
    }
    return {name: choose.choice(values[name]) for name in some(choose, values)}


def change_of(experiment, choose):
    features = choose.choice([[], some(choose, COLUMNS, 6), [*experiment.features[1:]]])
    grown = dict.fromkeys([*experiment.exclude, *some(choose, COLUMNS)])
    options = {
        "model": choose.choice([None, "ols", "huber", "pca"]),
        "params": choose.choice([{}, experiment.params]) | settings(choose),
        "features": features,
        "exclude": choose.choice([[*grown], some(choose, COLUMNS)]),
        "id": some(choose, COLUMNS),
        "query": choose.choice(QUERIES),
        **{key: choose.choice([None, *COLUMNS]) for key in ("target", "group", "time")},
        "cutoff": choose.choice([0.5, 0.125, "auto"]),
        "missing": choose.choice(["fill", "drop"]),
        "folds": choose.choice([5, 3]),
        "kinds": {name: choose.choice(["category", "numeric"]) for name in some(choose, COLUMNS)},
        "thresholds": choose.choice([{}, {"outliers": {"warn": 1}}, {"outliers": {"fail": 9}}]),
        "read": choose.choice([{}, {"blanks": ["-9"], "day_first": False}, {"blanks": ["n/a"]}]),
    }
    change = {key: options[key] for key in some(choose, options, 5)}
    changed = experiment.changed(**change)
    return change_of(experiment, choose) if {*changed.features} & {*changed.exclude} else change


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_one_change_after_another_can_be_appended(seed, from_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    choose = random.Random(seed)
    experiment = Experiment(name="t", source=str(tmp_path / "t.csv"))
    for _ in range(6):
        experiment = experiment.changed(**change_of(experiment, choose))
    if from_file:
        (tmp_path / "t.yaml").write_text(file_for(experiment), encoding="utf-8")
    words = ["t.yaml"] if from_file else shlex.split(command_for(experiment))[2:]

    for _ in range(8):
        change = change_of(experiment, choose)
        words += shlex.split(flags_for(experiment, change))
        experiment = experiment.changed(**change)

        assert parse_request(words).experiment().model_dump() == experiment.model_dump()


@pytest.mark.parametrize(
    ("typed", "change", "flags"),
    [
        (
            "--model ols --param std_errors=hc3",
            {"model": "huber", "params": {}},
            "--model huber --unset params.std_errors",
        ),
        ("--feature a --feature b", {"features": ["a"]}, "--exclude b"),
        ("--exclude a", {"exclude": ["a", "b"]}, "--exclude a --exclude b"),
        ("--param alpha=2", {"params": {"alpha": 2, "transform": {"a": "log"}}}, "--param transform.a=log"),
        ("--folds 3", {"folds": 3}, ""),
    ],
)
def test_the_flags_say_no_more_than_they_must(typed, change, flags):
    experiment = parse_request(["t.csv", "--target", "y", *typed.split()]).experiment()

    assert flags_for(experiment, change) == flags


def test_a_default_name_stays_when_the_model_that_gave_it_changes():
    experiment = parse_request(["t.csv", "--model", "pca"]).experiment()
    words = ["t.csv", "--model", "pca", *flags_for(experiment, {"model": "kmeans"}).split()]

    assert parse_request(words).experiment() == experiment.changed(model="kmeans")
