"""A handful of the real problems, through the code of their benchmark."""

from dataclasses import replace

import pytest

import foldwise
from benchmarks.real import remedies
from benchmarks.real.held_out import HELD_OUT
from benchmarks.real.problems import TEXTBOOK, textbook
from benchmarks.real.verdicts import main, measure
from foldwise.core.finding import Finding, Status
from tests.sweeps import quick_at
from tests.tables import houses

listed = pytest.mark.skipif(not TEXTBOOK.exists(), reason="the list of textbook problems is absent")


def outcome(name):
    return measure(next(problem for problem in textbook() if problem.name == name), apply=True)


@listed
@pytest.mark.parametrize(
    "name", quick_at([2], ["Boston.medv", "Wage.wage", "airquality.Ozone", "Pima.te.type", "Mode.choice"])
)
def test_a_sound_problem_is_not_refused_and_its_remedies_work(name):
    found = outcome(name)

    assert found.verdict != "FAIL"
    assert "NOTHING" not in map(remedies.advice_of, found.fired.values())
    assert [each.faults for each in found.applied] == [[]] * len(found.applied)


@listed
@pytest.mark.slow
def test_the_command_counts_leaks_and_tables_without_signal(capsys):
    main(["--only", "bwght.bwght.leakage", "Smarket.Today", "--remedies"])

    out = capsys.readouterr().out
    assert "leakage names 1 of 1, and FAILs 1" in out and "baseline names 1 of 1, and FAILs 1" in out
    assert "Remedies that clear their finding: 1 of 1" in out


@listed
def test_no_table_is_both_tuned_on_and_held_out():
    assert not {problem.dataset for problem in textbook()} & {problem.dataset for problem in HELD_OUT}


@pytest.mark.parametrize(
    ("change", "flags", "faults"),
    quick_at(
        [2],
        [
            ({"exclude": ["noise", "sold"]}, "--exclude noise --exclude sold", []),
            ({"query": "FROM source WHERE area > 60"}, "--query 'FROM source WHERE area > 60'", []),
            ({"exclude": ["sold", "age"]}, "--exclude age", ["is worse"]),
            ({"folds": 4}, "--folds 5", ["has other flags"]),
        ],
    ),
)
def test_the_benchmark_tells_a_bad_remedy(change, flags, faults):
    table, keys = houses(), {"target": "price", "exclude": ["sold"]}
    finding = Finding(Status.WARN, "", remedy=flags, change=change)
    result = replace(foldwise.evaluate(table, **keys), findings={"convergence": finding})

    (applied,) = remedies.apply_all("houses", table, keys, result)

    assert applied.faults == faults
