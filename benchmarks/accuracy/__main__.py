"""Skill and time on the sound textbook problems. foldwise's time holds reading, six fits and every check.

python -m benchmarks.accuracy [--models additive auto default] [--only NAME ...] [--ebm]
"""

import argparse
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import foldwise
from benchmarks.accuracy.peers import Run, boosting, explainable_boosting
from benchmarks.detection.peers import CACHE
from benchmarks.real.problems import Problem, textbook
from foldwise.core.result import Result

# Small tables, four of each task, chosen before either model was run on them.
BESIDE_EBM = (
    *("Auto.mpg", "Boston.medv", "wage2.wage", "CASchools.read"),
    *("Pima.te.type", "SwissLabor.participation", "OJ.Purchase", "TitanicSurvival.survived"),
)


def ours(table: pd.DataFrame, problem: Problem, model: str) -> tuple[Run, Result]:
    started, cpu = time.perf_counter(), time.process_time()
    result = foldwise.evaluate(table, **problem.keys, model=None if model == "default" else model)
    skill = float(result.evidence.metrics.skill or 0)
    return Run(skill, time.perf_counter() - started, time.process_time() - cpu), result


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def measure(problems: Sequence[Problem], models: Sequence[str], ebm: Path | None) -> None:
    peer = "EBM" if ebm else "boosting"
    runs: dict[str, list[Run]] = {name: [] for name in (*models, peer)}
    verdicts: dict[str, Counter[str]] = {model: Counter() for model in models}
    row("Problem", "Rows", *runs)
    row("---", *["---:"] * (len(runs) + 1))
    for problem in problems:
        table, cells = problem.table(), []
        for model in models:
            run, result = ours(table, problem, model)
            runs[model].append(run)
            verdicts[model][result.verdict] += 1
            picked = f" {result.evidence.model.spec.name}" if model == "auto" else ""
            cells.append(f"{run.skill:.3f}, {run.seconds:.2f} s, {result.verdict}{picked}")
        task = (table, str(problem.target), result.evidence.task.has_classes)
        run = explainable_boosting(*task, ebm) if ebm else boosting(*task)
        runs[peer].append(run)
        row(problem.name, f"{len(table):,}", *cells, f"{run.skill:.3f}, {run.seconds:.2f} s")

    skills = {name: np.array([run.skill for run in own]) for name, own in runs.items()}
    print()
    row("Model", "Mean skill", "Seconds", "CPU seconds", "Verdicts")
    row("---", "---:", "---:", "---:", "---")
    for name, own in runs.items():
        _, seconds, cpu = np.sum(own, axis=0)
        counts = ", ".join(f"{count} {status}" for status, count in sorted(verdicts.get(name, {}).items()))
        row(name, f"{skills[name].mean():.4f}", f"{seconds:.1f}", f"{cpu:.1f}", counts)
    for name in problems[0].skill:
        row(f"{name}, as listed", f"{np.mean([each.skill[name] for each in problems]):.4f}", "", "", "")
    print()
    for model, rival in [*((model, peer) for model in models if model != "default"), ("auto", "default")]:
        if model in skills and rival in skills:
            gaps = skills[model] - skills[rival]
            lost = [f"{problems[k].name} {gaps[k]:.3f}" for k in np.argsort(gaps) if gaps[k] <= -0.0005]
            print(f"{model} is under {rival} on {len(lost)} of {len(gaps)}: {', '.join(lost) or 'none'}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="+", help="by default additive and, without --ebm, auto and default"
    )
    parser.add_argument("--only", nargs="+", default=[""], help="problems whose names start so")
    parser.add_argument("--ebm", action="store_true", help="beside InterpretML, on eight problems")
    parser.add_argument("--cache", type=Path, default=CACHE, help="for its environment and its answers")
    options = parser.parse_args()
    problems = [
        each for each in textbook() if not each.must_fail and each.name.startswith(tuple(options.only))
    ]
    problems = [each for each in problems if each.name in BESIDE_EBM or not options.ebm]
    models = options.models or (["additive"] if options.ebm else ["additive", "auto", "default"])
    # Neither side pays for its imports.
    for classify, target in ((False, "x"), (True, "y")):
        table = pd.DataFrame({"x": np.arange(200.0) ** 2, "y": ["a", "b"] * 100, "z": np.sin(np.arange(200))})
        foldwise.evaluate(table, target=target, model="auto")
        boosting(table, target, classify)
    measure(problems, models, options.cache if options.ebm else None)


main()
