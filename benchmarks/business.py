"""Skill on tables with dates, codes, text and places, beside LightGBM and CatBoost.

python -m benchmarks.business [--only NAME ...] [--model MODEL] [--no-catboost]
python -m benchmarks.business --speed [--only NAME ...]

The tables and their list are kept beside the repository. The peers run in an environment that uv makes.
"""

import argparse
import json
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import foldwise
from benchmarks.detection.peers import CACHE
from benchmarks.timing import load_foldwise, row, timed_evaluation
from benchmarks.trees import cached_peer, run_peer

BUSINESS = Path(__file__).resolve().parents[2] / "shared" / "reference" / "business.json"
LEVEL = 0.01  # Skills that are no further apart count as level.


@dataclass(frozen=True)
class Problem:
    name: str
    path: Path
    target: str
    task: str
    lightgbm: float  # Its skill, as listed.


def problems_in(listing: Path) -> list[Problem]:
    """Return the listed problems, whose Parquet files are in a folder named as the list is."""
    return [
        Problem(
            entry["name"],
            listing.with_suffix("") / f"{entry['name']}.parquet",
            entry["target"],
            entry["task"],
            entry["skill"]["lightgbm"],
        )
        for entry in json.loads(listing.read_text(encoding="utf-8"))
    ]


def held_out_skill(problem: Problem, model: str) -> tuple[float, str]:
    """Return the skill on the last quarter of the rows, and the verdict with the model that was fitted."""
    table = pd.read_parquet(problem.path)
    n_train = len(table) * 3 // 4
    result = foldwise.evaluate(table[:n_train], target=problem.target, model=model)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # They name the new levels.
        scores = result.predict(table[n_train:].drop(columns=problem.target))

    y = table[problem.target]
    if problem.task == "classification":
        is_positive = (y.astype(str) == result.evidence.model.features.classes[1]).to_numpy()
        loss, baseline_loss = (
            -np.log(np.where(is_positive[n_train:], probability, 1 - probability)).mean()
            for probability in (scores["probability"], is_positive[:n_train].mean())
        )
    else:
        loss, baseline_loss = (
            np.square(y[n_train:] - prediction).mean()
            for prediction in (scores["prediction"], y[:n_train].mean())
        )
    return 1 - loss / baseline_loss, f"{result.verdict} `{result.evidence.model.spec.name}`"


def compare_skill(problems: Sequence[Problem], model: str, cache: Path | None) -> None:
    """Print each table's skills, and the gaps to each peer. Without a cache, CatBoost is left out."""
    peers = ["LightGBM", "CatBoost"] if cache else ["LightGBM"]
    row("Table", f"`{model}`", *peers, "Verdict")
    row("---", *["---:"] * (1 + len(peers)), "---")
    skills = []
    verdicts: Counter[str] = Counter()
    for problem in problems:
        skill, verdict = held_out_skill(problem, model)
        own = [skill, problem.lightgbm]
        if cache:
            own.append(cached_peer("catboost", problem.path, problem.target, problem.task, cache)["skill"])
        row(f"`{problem.name}`", *(f"{each:.3f}" for each in own), verdict)
        skills.append(own)
        verdicts[verdict.split()[0]] += 1
    counts = ", ".join(f"{count} {status}" for status, count in sorted(verdicts.items()))
    row("Mean", *(f"{mean:.3f}" for mean in np.mean(skills, axis=0)), counts)

    print()
    ours, *theirs = np.transpose(skills)
    for peer, own in zip(peers, theirs, strict=True):
        gaps = ours - own
        lost = [f"{problems[k].name} {gaps[k]:.3f}" for k in np.argsort(gaps) if gaps[k] < -LEVEL]
        print(
            f"Against {peer}: {gaps.mean():+.3f} on average, and level or better on "
            f"{len(gaps) - len(lost)} of {len(gaps)}. Behind on: {', '.join(lost) or 'none'}."
        )


def compare_speed(problems: Sequence[Problem]) -> None:
    """Print the time of all of `evaluate` for `additive`, and of five folds of the LightGBM pipeline."""
    load_foldwise()
    row("Table", "`additive`, seconds", "CPU seconds", "LightGBM on skrub, seconds", "CPU seconds")
    row("---", *["---:"] * 4)
    totals = np.zeros(4)
    for problem in problems:
        ours = timed_evaluation(pd.read_parquet(problem.path), target=problem.target, model="additive")
        peer = run_peer("lightgbm_on_skrub", problem.path, problem.target, problem.task)
        times = [ours.seconds, ours.cpu, peer["seconds"], peer["cpu"]]
        row(f"`{problem.name}`", *(f"{each:.1f}" for each in times))
        totals += times
    row("Total", *(f"{each:.1f}" for each in totals))
    wall_ratio, cpu_ratio = totals[2:] / totals[:2]
    print(f"\nLightGBM takes {wall_ratio:.2f} times as long, and {cpu_ratio:.2f} times the CPU (goal 1).")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tables", type=Path, default=BUSINESS, help="the list of problems")
    parser.add_argument("--only", nargs="+", default=[""], help="tables whose names start so")
    parser.add_argument("--model", default="auto")
    parser.add_argument("--speed", action="store_true", help="time `additive` instead, on whole tables")
    parser.add_argument("--no-catboost", action="store_true")
    parser.add_argument("--cache", type=Path, default=CACHE, help="for CatBoost's skills")
    options = parser.parse_args()
    problems = [each for each in problems_in(options.tables) if each.name.startswith(tuple(options.only))]
    if options.speed:
        compare_speed(problems)
    else:
        compare_skill(problems, options.model, None if options.no_catboost else options.cache)


if __name__ == "__main__":
    main()
