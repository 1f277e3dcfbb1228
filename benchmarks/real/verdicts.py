"""The verdicts on real problems, and what their remedies do.

python -m benchmarks.real                       the textbook problems that the rules were set on
python -m benchmarks.real --set held-out        others, which are only ever reported
python -m benchmarks.real --remedies            also applies every remedy
python -m benchmarks.real --peers               beside deepchecks and skore
"""

import argparse
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import foldwise
from benchmarks.detection.peers import CACHE
from benchmarks.real import remedies
from benchmarks.real.held_out import HELD_OUT
from benchmarks.real.peers import against_peers
from benchmarks.real.problems import TEXTBOOK, Problem, textbook
from foldwise.core.finding import Finding


@dataclass(frozen=True)
class Outcome:
    problem: Problem
    verdict: str
    fired: dict[str, Finding]
    culprits: set[str]  # The columns that the problem's label blames.
    applied: list[remedies.Applied]

    def with_status(self, status: str) -> list[str]:
        return [name for name, finding in self.fired.items() if finding.status == status]

    @property
    def is_named(self) -> bool:
        """Whether the check that should stop it fires, and for a leak names a column that is to blame."""
        finding = self.fired.get(self.problem.must_fail)
        if finding is None:
            return False
        named = {*finding.columns} - {self.problem.target}
        return self.problem.must_fail != "leakage" or bool(named & (self.culprits or named))


def measure(problem: Problem, apply: bool = False) -> Outcome:
    table = problem.table()
    result = foldwise.evaluate(table, **problem.keys)
    fired = {name: each for name, each in result.findings.items() if each.status in remedies.FIRED}
    applied = list(remedies.apply_all(problem.name, table, problem.keys, result)) if apply else []
    return Outcome(problem, result.verdict, fired, problem.culprits(table), applied)


def show(outcome: Outcome, messages: bool) -> None:
    checks = [f"{name} (FAIL)" for name in outcome.with_status("FAIL")] + outcome.with_status("WARN")
    print(f"{outcome.problem.name:<46}{outcome.verdict}  {', '.join(checks)}", flush=True)
    for name, finding in outcome.fired.items() if messages else ():
        print(f"    {finding.status} {name}: {finding.message} {finding.remedy or ''}")


def summarize(outcomes: Sequence[Outcome]) -> None:
    sound = [each for each in outcomes if not each.problem.must_fail]
    if sound:
        print(f"\n{len(sound)} sound problems: {_tally(each.verdict for each in sound)}")
        for status in ("FAIL", "WARN"):
            names = [name for each in sound for name in each.with_status(status)]
            print(
                f"{status} findings: {len(names)}, or {len(names) / len(sound):.2f} a table. {_tally(names)}"
            )
    for check in sorted({each.problem.must_fail for each in outcomes} - {None}):
        own = [each for each in outcomes if each.problem.must_fail == check]
        named = [each for each in own if each.is_named]
        stopped = sum(check in each.with_status("FAIL") for each in named)
        print(f"\n{check} names {len(named)} of {len(own)}, and FAILs {stopped}")
        for each in own:
            finding = each.fired.get(check)
            found = f"{finding.status} {', '.join(finding.columns)}" if finding else "MISSED"
            print(f"  {each.problem.name}: {found} ({each.problem.why})")
    advice = {
        (each.problem.name, name): remedies.advice_of(one)
        for each in outcomes
        for name, one in each.fired.items()
    }
    print(f"\nWhat the {len(advice)} WARNs and FAILs offer: {_tally(advice.values())}")
    for (problem, check), kind in advice.items():
        if kind == "NOTHING":
            print(f"  {problem}, {check}: no remedy, no rows and no reason")


def _tally(items: Iterable[str]) -> str:
    return ", ".join(f"{item} {count}" for item, count in Counter(items).most_common())


def _with_model(problem: Problem, model: str) -> Problem:
    keys = {key: value for key, value in problem.keys.items() if key != "params"}
    return replace(problem, keys=keys | {"model": model})


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--set", choices=("textbook", "held-out"), default="textbook")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="only problems with one of these in their name"
    )
    parser.add_argument(
        "--model", help="in place of each problem's own. Problems that it cannot fit are skipped"
    )
    parser.add_argument("--messages", action="store_true", help="print each WARN and FAIL")
    parser.add_argument("--remedies", action="store_true", help="apply every remedy")
    parser.add_argument(
        "--peers", action="store_true", help="installs each peer in an environment of its own"
    )
    parser.add_argument("--peer-rows", type=int, default=1_000, help="of each table, for --peers")
    parser.add_argument("--peer-columns", type=int, default=10, help="--peers skips wider sound tables")
    parser.add_argument("--cache", type=Path, default=CACHE, help="where those environments are kept")
    options = parser.parse_args(arguments)
    if options.set == "textbook" and not TEXTBOOK.exists():
        parser.error(f"{TEXTBOOK} is absent. The problems of --set held-out need no list.")
    every = textbook() if options.set == "textbook" else HELD_OUT
    problems = [each for each in every if any(part in each.name for part in options.only)]
    if not problems:
        parser.error("no problem has such a name")
    if options.peers:
        against_peers(problems, options.peer_rows, options.peer_columns, options.cache)
        return
    outcomes = []
    for problem in problems:
        try:
            outcomes.append(
                measure(_with_model(problem, options.model) if options.model else problem, options.remedies)
            )
        except foldwise.InputError as error:
            print(f"{problem.name:<46}skipped: {error}")
        else:
            show(outcomes[-1], options.messages)
    print(f"\nSkipped as bad input: {len(problems) - len(outcomes)} of {len(problems)}")
    summarize(outcomes)
    if options.remedies:
        print()
        remedies.summarize([one for each in outcomes for one in each.applied])
