"""How often each check finds a planted defect, and how often it fires on a sound table.

    python -m benchmarks.detection                  foldwise, at every strength and size
    python -m benchmarks.detection --peers          beside deepchecks and skore, on blatant defects

The limits were set with `--seeds tuning`. The default seeds are others, and are only ever reported.
"""

import argparse
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.detection import peers
from benchmarks.detection.defects import DEFECTS, Defect
from benchmarks.detection.tables import SOUND, Case, Random
from foldwise.core.evaluation import gather_evidence
from foldwise.core.experiment import Experiment
from foldwise.core.finding import Finding, Status
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.result import Result, judge
from foldwise.core.training.fitting import fit_fold
from foldwise.core.training.study import prepare
from foldwise.reading.sources import open_table

FIRST_SEED = {"tuning": 0, "confirmation": 2_000}
SEEDS_BY_SIZE = {300: 20, 3_000: 8, 100_000: 2}
STRENGTHS = ("blatant", "moderate", "faint")
PEER_ROWS, PEER_SEEDS = 1_000, 2


def judged(case: Case, champion: Champion | None = None, *, advise: bool = True) -> Result:
    experiment = Experiment.parse({"name": "case", "source": "case", **case.keys})
    if case.old and not champion:
        old = judged(case.old, advise=False)
        with open_table(old.evidence.experiment, case.old.table) as table:
            return judged(case, Champion(1, old.evidence, old.findings, table), advise=advise)
    with open_table(experiment, case.table) as table:
        study = prepare(table, experiment)
        folds = [fit_fold(study, k) for k in range(1, study.plan.n_folds + 1)]
        return judge(gather_evidence(study, folds, champion), advise=advise)


def finds(check: str, case: Case) -> bool:
    return is_found(case, judged(case, advise=False).findings[check])


def is_found(case: Case, finding: Finding) -> bool:
    """With the right columns and rows, and no other column."""
    return (
        finding.status in (Status.WARN, Status.FAIL)
        and not finding.message.startswith("The check crashed")
        and (not case.columns or set(case.columns) == set(finding.columns) - {"y"})
        and set(case.rows) <= set(finding.rows)
    )


def generators(name: str, n: int, first: int, count: int) -> Iterator[Random]:
    return (
        np.random.default_rng([seed, n, zlib.crc32(name.encode())]) for seed in range(first, first + count)
    )


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*cells: object) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def detection(defects: Sequence[Defect], first: int, seeds: dict[int, int]) -> None:
    header("Defect", "Check", "Blatant, %", "Moderate, %", "Faint, %", "Blatant and refused, %")
    totals = {n: list[bool]() for n in seeds}
    for defect in defects:
        found, refused = [list[bool]() for _ in STRENGTHS], []
        for task, (n, count), (level, strength) in product(
            defect.tasks, seeds.items(), enumerate(defect.strengths)
        ):
            for random in generators(defect.name, n, first, count):
                case = defect.plant(random, n, task, strength)
                result = judged(case, advise=False)
                found[level].append(is_found(case, result.findings[defect.check]))
                if not level:
                    totals[n].append(found[level][-1])
                    refused.append(result.verdict is Status.FAIL)
        row(
            defect.name.capitalize(),
            f"`{defect.check}`",
            *(f"{100 * np.mean(each):.0f}" for each in (*found, refused)),
        )
    print(
        "\nBlatant defects found:",
        ", ".join(f"{np.mean(each):.1%} at {n:,} rows" for n, each in totals.items()),
    )


def false_alarms(names: Sequence[str], first: int, seeds: dict[int, int]) -> None:
    header("Rows", "Tables", "Findings", "FAIL", "WARN", "Which")
    for n, count in seeds.items():
        statuses: Counter[Status] = Counter()
        fired: Counter[str] = Counter()
        for name in names:
            for random in generators(name, n, first, count):
                for check, finding in judged(SOUND[name](random, n), advise=False).findings.items():
                    statuses[finding.status] += finding.status is not Status.SKIP
                    fired[f"{check} {finding.status} ({name})"] += (
                        finding.status.severity > Status.PASS.severity
                    )
        which = ", ".join(f"{times} {what}" for what, times in (+fired).most_common())
        warned = f"{statuses[Status.WARN] / statuses.total():.1%}"
        row(f"{n:,}", count * len(names), f"{statuses.total():,}", statuses[Status.FAIL], warned, which)


def refusals(first: int, count: int) -> None:
    header("Fresh sample of the champion's process", "Rows", "Candidates", "Refused")
    for name in (name for name in SOUND if name.startswith("retrained")):
        for n in (100, 1_000):
            results = (judged(SOUND[name](random, n)) for random in generators(name, n, first, count))
            refused = sum(
                Status.FAIL in (r.findings["challenger"].status, r.findings["drift"].status) for r in results
            )
            row(name.removeprefix("retrained, "), f"{n:,}", count, refused)


def against_peers(defects: Sequence[Defect], names: Sequence[str], first: int, cache: Path) -> None:
    planted = {
        (defect, task): [
            defect.plant(random, PEER_ROWS, task, defect.strengths[0])
            for random in generators(defect.name, PEER_ROWS, first, PEER_SEEDS)
        ]
        for defect in defects
        for task in defect.tasks
        if task in ("regression", "classification")
    }
    sound = [
        SOUND[name](random, PEER_ROWS) for name in names for random in generators(name, PEER_ROWS, first, 1)
    ]
    sound = [case for case in sound if "target" in case.keys]
    cases = [*(case for each in planted.values() for case in each), *sound]
    alarms = {tool: iter(peers.alarms(tool, cases, cache)) for tool in peers.TOOLS}
    header("Blatant defect", "Task", "foldwise", *peers.TOOLS)
    totals: Counter[str] = Counter()
    for (defect, task), each in planted.items():
        found = {"foldwise": sum(finds(defect.check, case) for case in each)}
        for tool, raised in alarms.items():
            found[tool] = sum(peers.answers(tool, defect.check, next(raised)) for _ in each)
        totals.update(found)
        row(defect.name, task, *found.values())
    row(f"all, of {len(planted) * PEER_SEEDS}", "", *totals.values())
    raised_on_sound = {"foldwise": [[headline.name for headline in judged(case).headlines] for case in sound]}
    raised_on_sound |= {tool: list(raised) for tool, raised in alarms.items()}
    row(
        f"sound tables with any alarm, of {len(sound)}",
        "",
        *(sum(map(bool, each)) for each in raised_on_sound.values()),
    )
    print(f"\nOf {PEER_SEEDS} tables of {PEER_ROWS:,} rows each. The alarms on sound tables:")
    for tool, each in raised_on_sound.items():
        print(f"{tool}: {dict(Counter(alarm for raised in each for alarm in raised).most_common())}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", choices=FIRST_SEED, default="confirmation")
    parser.add_argument(
        "--only", default="", help="only defects, checks and sound tables with this in their name"
    )
    parser.add_argument("--rows", type=int, nargs="+", choices=SEEDS_BY_SIZE, default=list(SEEDS_BY_SIZE))
    parser.add_argument("--parts", nargs="+", choices=("defects", "sound", "refusals"))
    parser.add_argument(
        "--peers", action="store_true", help="installs each peer in an environment of its own"
    )
    parser.add_argument("--cache", type=Path, default=peers.CACHE, help="where those environments are kept")
    options = parser.parse_args(arguments)
    first, seeds = FIRST_SEED[options.seeds], {n: SEEDS_BY_SIZE[n] for n in options.rows}
    defects = [each for each in DEFECTS if options.only in f"{each.name} {each.check}"]
    names, parts = (
        [name for name in SOUND if options.only in name],
        options.parts or ("defects", "sound", "refusals"),
    )
    if options.peers:
        against_peers(defects, names, first, options.cache)
        return
    if defects and "defects" in parts:
        detection(defects, first, seeds)
    if names and "sound" in parts:
        false_alarms(names, first, seeds)
    if options.only in "challenger" and "refusals" in parts:
        refusals(first, 100)
