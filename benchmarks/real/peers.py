"""deepchecks and skore on the real problems, each with the default model for its target."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

import foldwise
from benchmarks.detection import peers
from benchmarks.detection.tables import Case
from benchmarks.real.problems import Problem


def as_case(problem: Problem, most_rows: int) -> Case:
    """The peers are given the target as `y`, in words if it is a class."""
    table = problem.table()
    if len(table) > most_rows:
        table = table[-most_rows:] if "time" in problem.keys else table.sample(most_rows, random_state=0)
    y = table.pop(problem.target)
    if y.nunique() == 2 or not pd.api.types.is_numeric_dtype(y):
        y = "class " + y.astype(str)
    keys = {key: problem.keys[key] for key in ("time", "group") if key in problem.keys}
    return Case(table.rename(columns={"y": "y_"}).assign(y=y), {"target": "y", **keys})


def against_peers(problems: Sequence[Problem], most_rows: int, most_columns: int, cache: Path) -> None:
    """The peers need a target and have no `query`. They take minutes on a large table, hence the limits."""
    problems = [each for each in problems if each.target and "query" not in each.keys]
    problems = [each for each in problems if each.must_fail or each.table().shape[1] <= most_columns]
    cases = [as_case(problem, most_rows) for problem in problems]
    raised = {tool: peers.alarms(tool, cases, cache) for tool in peers.TOOLS}
    findings = [foldwise.evaluate(case.table, **case.keys).findings for case in cases]
    for label, statuses in (("foldwise", ("WARN", "FAIL")), ("foldwise FAIL", ("FAIL",))):
        raised[label] = [[name for name, one in each.items() if one.status in statuses] for each in findings]
    figures: dict[str, dict[str, str]] = {}
    for tool, alarms in raised.items():
        sound = [each for problem, each in zip(problems, alarms, strict=True) if not problem.must_fail]
        figures[tool] = {
            "sound tables with an alarm": f"{sum(map(bool, sound))} of {len(sound)}",
            "alarms a sound table": f"{sum(map(len, sound)) / max(len(sound), 1):.2f}",
        }
        for check in sorted({problem.must_fail for problem in problems if problem.must_fail}):
            hits = [
                check in each or (tool in peers.TOOLS and peers.answers(tool, check, each)) for each in alarms
            ]
            for label, kind in ((f"{check} caught", check), (f"{check} alarms on sound tables", None)):
                own = [hit for problem, hit in zip(problems, hits, strict=True) if problem.must_fail == kind]
                figures[tool][label] = f"{sum(own)} of {len(own)}"
        print(f"{tool}, on sound tables: {dict(Counter(a for each in sound for a in each).most_common())}")
    print(f"\nOn up to {most_rows:,} rows of each table, and sound ones of up to {most_columns} columns:")
    print(pd.DataFrame(figures).to_string())
