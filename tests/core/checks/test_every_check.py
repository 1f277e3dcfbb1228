"""What holds of every registered check. A new one joins by being registered, and needs a planted defect."""

import json
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from benchmarks.detection import is_found
from benchmarks.detection import judged as judge_case
from benchmarks.detection.defects import DEFECTS, Defect
from benchmarks.detection.tables import SOUND, Case
from foldwise.core import result as verdicts
from foldwise.core.checks import CHECKS
from foldwise.core.checks.root_causes import PRECEDENCE
from foldwise.core.checks.rule_sets import RULE_SETS
from foldwise.core.models.catalogue import MODELS
from tests.core.checks.tables import amounts, answers, blobs, judged, succeeding
from tests.sweeps import quick_at


def _of(name, check, table, **keys):
    return Defect(name, check, ("regression",), (0, 0, 0), lambda *_: Case(table, {"target": "y", **keys}))


TABLE = amounts()
PLANTED = [
    *DEFECTS,
    _of("blanks", "data_validation", TABLE.assign(a=TABLE.a.where(TABLE.index > 400))),
    _of("too few steps", "convergence", TABLE, model="gd", params={"max_iter": 1}),
    _of("much noise", "performance", amounts(noise=25)),
    _of("near twins", "conditioning", TABLE.assign(d=TABLE.a + TABLE.index % 2 / 1e10), model="ols"),
    _of("skewed errors", "distribution", TABLE.assign(y=np.exp(TABLE.y / 12)), model="ols"),
    _of("a group that is underpredicted", "fairness", TABLE, protected="region"),
]
CASES = [pytest.param(each, task, id=f"{each.name}, {task}") for each in PLANTED for task in each.tasks]
STRICT = {"thresholds": {"performance": {"warn": 0.8}}}
BEYOND_REMEDY = (
    *(
        "target unrelated to the features",
        "much noise",
        "blanks",
        "1% of rows far off",
        "1% of targets in another unit",
    ),
    *("errors follow each other in time", "segments that are not there", "components that swap"),
    "a group that is underpredicted",
)
FIRED = ("WARN", "FAIL")


def planted(defect, task):
    return defect.plant(np.random.default_rng(0), 600, task, defect.strengths[0])


@cache
def sound(name):
    return judge_case(SOUND[name](np.random.default_rng(1), 600))


def with_like_groups():
    return judged(TABLE.assign(sex=np.where(TABLE.index % 2, "f", "m")), protected="sex")


# Between them, these tables give every check but `fairness` something to pass.
VARIED = ("regression", "declared time", "retrained, regression", "two classes", "components")


@pytest.mark.parametrize("name", quick_at([list(SOUND).index(name) for name in VARIED], SOUND))
def test_nothing_fires_on_a_sound_table(name):
    assert sound(name).headlines == []


@pytest.mark.parametrize("check", CHECKS)
def test_each_check_passes_some_sound_table_and_has_a_planted_defect(check):
    results = [with_like_groups()] if check == "fairness" else map(sound, VARIED)
    assert any(result.findings[check].status == "PASS" for result in results)
    assert check in {defect.check for defect in PLANTED} & set(PRECEDENCE)


@pytest.mark.parametrize("check", CHECKS)
def test_each_check_finds_one_blatant_defect(check):
    defect = next(each for each in PLANTED if each.check == check)
    case = planted(defect, defect.tasks[0])

    finding = judge_case(case, advise=False).findings[check]

    assert is_found(case, finding), finding.message


@pytest.mark.parametrize(("defect", "task"), CASES)
@pytest.mark.slow
def test_a_blatant_defect_is_found_and_following_the_remedy_clears_it(defect, task):
    case = planted(defect, task)

    finding = judge_case(case).findings[defect.check]

    assert is_found(case, finding), finding.message
    assert all(name in finding.message for name in case.columns)
    assert finding.change or finding.rows or re.search("No (remedy|setting)", finding.message)
    if finding.change:
        after = judge_case(case.under(**finding.change), advise=False).findings[defect.check]
        assert not after.fired, after.message
    # Nothing mends a table that lacks what is sought in it, or that is not the champion's.
    assert finding.change or defect.name in BEYOND_REMEDY or case.old, finding.message


def awkward(table):
    yield table.assign(flat=1.0), {"features": [*table.columns.drop("y", errors="ignore"), "flat"]}
    yield table[:7], {}
    yield table[:60].assign(a=table.a.where(table.index == 3), b=table.b * 1e100, c=table.c * 1e-100), {}
    yield (
        table[:40].assign(t=np.arange(40) // 2, g=np.arange(40) // 4),
        {"time": "t", "group": "g", "folds": 2},
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_constant_columns_and_tiny_folds_give_readable_findings(model):
    task = MODELS[model].task
    table = answers() if task.has_classes else amounts() if task.has_target else blobs()

    for frame, keys in awkward(table[:100]):
        params = {"max_iter": 50} if model == "gd" else {}
        result = succeeding(frame, frame[::-1], model=model, params=params, **{"folds": 3, **keys})

        json.dumps(result.to_dict(), allow_nan=False)
        for name, finding in result.findings.items():
            words = set(finding.message.replace(",", " ").replace(".", " ").split())
            assert finding.message.endswith(".") and not words & {"crashed", "nan", "None"}, (name, finding)


@pytest.mark.parametrize("name", quick_at([0, 8], CHECKS))
def test_a_check_that_crashes_fails_whatever_is_waived_and_the_others_still_run(name, monkeypatch):
    evidence = sound("regression").evidence
    waiving = replace(evidence.model, experiment=evidence.experiment.changed(waive={name: "known"}))
    checks = CHECKS | {name: replace(CHECKS[name], rule=lambda evidence: 1 / 0)}
    monkeypatch.setitem(RULE_SETS, "scaled", replace(RULE_SETS["scaled"], checks=checks))

    result = verdicts.judge(replace(evidence, model=waiving))

    assert (result.verdict, [headline.name for headline in result.headlines]) == ("FAIL", [name])
    assert "ZeroDivisionError" in result.findings[name].message
    assert [check for check, finding in result.findings.items() if finding.crashed] == [name]


def test_the_classic_rules_run_the_seven_alone():
    assert len(judged(TABLE, rules="classic").findings) == 7


@pytest.mark.parametrize(
    ("table", "keys", "leader", "follower"),
    quick_at(
        [0, 2],
        [
            (TABLE.assign(y=amounts(seed=9).y), {}, "baseline", "performance"),
            (TABLE.assign(y=TABLE.y + (TABLE.a - 10) ** 2), STRICT, "linearity", "performance"),
            (
                TABLE.assign(d=TABLE.a + TABLE.index % 2 / 1e10),
                {"model": "ols"},
                "conditioning",
                "collinearity",
            ),
            (
                answers().pipe(lambda t: t.assign(paid=t.a.where(t.y == "yes"))),
                {},
                "leakage",
                "data_validation",
            ),
            (
                pd.DataFrame(np.random.default_rng(0).normal(size=(20, 30))).rename(columns={0: "y"}),
                {},
                "data_validation",
                "performance",
            ),
        ],
    ),
)
def test_one_cause_gives_one_headline(table, keys, leader, follower):
    ((name, _, consequences),) = judged(table, **keys).headlines

    assert (name, follower in consequences) == (leader, True)


def test_a_waived_fail_stands_behind_an_unwaived_one_and_hides_nothing():
    table = amounts(noise=8)
    table = table.assign(d=table.a + table.index % 2 / 1e10)

    result = judged(table, model="ols", waive={"conditioning": "known"}, **STRICT)

    fired = {name for name, finding in result.findings.items() if finding.status in FIRED}
    assert result.headlines[0].name == "performance"
    assert {name for each in result.headlines for name in (each.name, *each.consequences)} == fired
