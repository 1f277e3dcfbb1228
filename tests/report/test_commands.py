import shlex

import pytest

from foldwise.cli.request import parse_request
from foldwise.core.experiment import OPERATING_KEYS, Experiment
from foldwise.reading.experiments import load_experiment
from foldwise.report.commands import call_for, command_for, file_for

EVERY_KEY = {
    "query": "SELECT *, a || 'x' AS \"b c\"\nFROM source",
    "target": "it's $HOME",
    "features": ["-minus", "a=b"],
    "exclude": ["<b>x</b> $_$ [a](b)"],
    "id": ["row id"],
    "group": "patient",
    "time": "01",
    "model": "logistic",
    "params": {"C": [1e-05, "inf"], "degree": "auto", "standardize": False, "transform": {"größe, m": "log"}},
    "positive": "yes",
    "missing": "drop",
    "folds": 3,
    "seed": 7,
    "rules": "classic",
    "thresholds": {"performance": {"warn": 0.4, "fail": 0.2}, "outliers": {"fail": 9}},
    "waive": {"outliers": "known = fine, really"},
    "cutoff": 0.3,
    "read": {"separator": "\t", "header_row": 2, "day_first": False, "blanks": ["-999", "n/a"]},
    "kinds": {"zip=code": "category"},
    "checks": ["json:loads", "json:dumps"],
    "code": ["/my rules"],
    "weight": "w",
    "exposure": "years",
    "reference": {"kind": "01"},
    "metric": "cost",
    "costs": {"false_positive": 1, "false_negative": 2.5},
    "slices": ["a=b"],
    "protected": ["-race, as given"],
    "test": "year >= 2024 AND kind = 'a=b'",
    "horizon": 4,
    "series": ["shop, town"],
    "known": ["-price"],
    "period": "week",
    "holidays": "US",
    "promotion": "approve",
    "gap": "1 month",
    "as_of": "2024-03-31T18:00+02:00",
    "label": {"table": "orders", "value": "count(*) = 0", "within": "90 days", "active": "1 year"},
    "tables": {
        "orders": {
            "source": "/data/year=2024/orders.csv",
            "read": {"header_row": 2, "day_first": True, "blanks": ["-", "?"]},
            "kinds": {"zip=code.x": "category"},
            "query": "FROM source WHERE a = 1",
            "key": "01",
            "time": "on",
        }
    },
}


@pytest.fixture(params=[{"model": "pca"}, EVERY_KEY], ids=["plain", "every key"])
def experiment(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Experiment.parse({"name": "sales", "source": str(tmp_path / "-my sales.csv"), **request.param})


def test_the_fullest_case_has_every_key_that_changes_what_is_learned():
    assert {*EVERY_KEY, *OPERATING_KEYS, "name", "source", "code_digests"} == {*Experiment.model_fields}


def test_the_command_gives_the_same_experiment_again(experiment, tmp_path):
    assert parse_request(shlex.split(command_for(experiment))[2:]).experiment() == experiment
    assert str(tmp_path) not in command_for(experiment)


def test_the_file_gives_the_same_experiment_again(experiment, tmp_path):
    (file := tmp_path / "again.yaml").write_text(file_for(experiment), encoding="utf-8")

    assert load_experiment(file) == experiment


def test_the_call_gives_the_same_experiment_again(experiment):
    class FakePackage:
        def evaluate(self, frame, **keys):
            return Experiment.parse({"source": frame, **keys})

    assert eval(call_for(experiment), {"foldwise": FakePackage(), "frame": experiment.source}) == experiment
