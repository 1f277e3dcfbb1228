"""Every record that a release stored loads, and says what it said. This needs neither Dagster nor MLflow."""

import json
import warnings
from functools import cache

import pandas as pd
import pytest

from foldwise.core import result, serialization
from foldwise.core.training.fitting import FoldResult
from foldwise.core.training.plan import Plan
from foldwise.reading.snapshots import open_snapshot
from foldwise.resources.attempts import attempts_in
from foldwise.resources.home import Home
from foldwise.results.result import Result
from tests.stored_homes import RELEASES, assert_same_table, differences, said, unpack


class Homes(dict):
    """The folder of each release's home, which is unpacked when a test first asks for it."""

    def __init__(self, tmp_path_factory):
        self.folders = tmp_path_factory

    def __missing__(self, release):
        self[release] = unpack(release, self.folders.mktemp(release))
        return self[release]


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    return Homes(tmp_path_factory)


@cache
def versions_in(folder):
    """Return the result of each stored version, by its name and number."""
    runs = {(call["name"], call["version"]): call["run"] for call in said(folder, "calls")}
    versions = {}
    for (name, number), run in runs.items():
        stored = serialization.load(result.Result, folder / run / "evaluation.zip")
        entry = {"name": name, "version": number}
        versions[name, number] = Result(stored.evidence, stored.findings, registry=entry)
    return versions


@pytest.mark.parametrize(
    "release", ["a37af46", *(pytest.param(each, marks=pytest.mark.slow) for each in ("ae14a67", "f0283de"))]
)
def test_each_version_gives_the_scores_intervals_and_reasons_that_it_gave(homes, release, tmp_path):
    folder = homes[release]
    for key, version in versions_in(folder).items():
        calls = [call for call in said(folder, "calls") if (call["name"], call["version"]) == key]
        # Reading the rows takes most of the time, so all the options are asked for at once.
        options = {option: value for call in calls for option, value in call["options"].items()}
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            if calls[0]["verb"] == "forecast":
                rows = version.forecast(history=folder / "demand.csv", **options)
            else:
                rows = version.predict(folder / "new.csv", **options)

        for call in calls:
            columns = pd.read_csv(folder / call["said"], nrows=0).columns
            rows[columns].to_csv(tmp_path / "now.csv", index=False)
            assert_same_table(tmp_path / "now.csv", folder / call["said"])


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_each_version_gives_the_json_that_it_gave(homes, release):
    folder = homes[release]
    changed = []
    for call in said(folder, "calls"):
        if not call["options"] or call["verb"] == "forecast":
            stored = json.loads((folder / call["run"] / "result.json").read_text(encoding="utf-8"))
            version = versions_in(folder)[call["name"], call["version"]]
            document = version.to_dict()
            if call["name"] in ("rules", "branches", "picked"):
                # The changelog lists this correction, for trees and for folds that picked another model.
                assert stored.pop("importance", {}).keys() <= document["importance"].keys()
                stored["metrics"].pop("permutation", None)
            changed += differences(stored, document, call["name"])

    assert changed == []


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_each_attempt_and_its_snapshot_load(homes, release):
    folder = homes[release]
    attempts = attempts_in(Home(folder / ".foldwise"))

    assert len(attempts) == len({name for name, _ in versions_in(folder)})
    for attempt in attempts:
        evidence = attempt.load("evaluation", result.Result).evidence
        assert attempt.load("standardized", Plan).experiment.name == evidence.experiment.name
        assert attempt.load("fold_1", FoldResult).n_test == evidence.folds[0].n_test
        with open_snapshot(folder / ".foldwise" / "snapshots" / attempt.request.snapshot) as table:
            assert table.profile.fingerprint == evidence.data.profile.fingerprint


@pytest.mark.slow
def test_an_upgrade_finds_the_skill_and_ranges_that_the_next_release_measured(homes):
    """Both homes hold these experiments, on the same rows and folds."""
    early = versions_in(homes["ae14a67"])
    later = versions_in(homes["a37af46"])
    for name in ("sales", "logged", "blunt", "upper", "bent", "odds", "grades", "rules"):
        upgraded = early[name, 1].evidence
        measured = later[name, 1].evidence

        assert upgraded.metrics.skill == pytest.approx(measured.metrics.skill, rel=1e-6), name
        if name != "blunt":  # Its Evidence lacks the rows that it dropped.
            ranges = [[(c.low, c.high) for c in each.model.inputs] for each in (upgraded, measured)]
            assert ranges[0] == ranges[1], name


def test_an_early_version_warns_of_a_row_far_outside_its_training_rows(homes):
    rows = pd.read_csv(homes["ae14a67"] / "new.csv")[2:]

    with pytest.warns(UserWarning, match="price lies far outside the training range of 5.93 to 14.7"):
        versions_in(homes["ae14a67"])["sales", 1].predict(rows)
