"""How soon `live_performance` sees a change, how often it cries wolf, and how well it estimates a score.

python -m benchmarks.monitoring [--peers]

--peers installs NannyML in an environment of its own, and sets its estimate beside ours.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.detection.peers import CACHE
from benchmarks.monitoring.years import DELAYS, MODELS, WEEKS, World, year
from foldwise.core.families.family import Targets
from foldwise.core.monitoring.reference import ReferencePerformance

# It imports statsmodels without asking for it, and predates pandas 3.
NANNYML = ("nannyml==0.13.1", "statsmodels", "pandas<3")
CHANGE, SIZES, ESTIMATED = 20, (200, 500, 2_000), ("accuracy", "roc_auc")


def steady_years(count: int) -> None:
    alarms = []
    for seed in range(count):
        kind, shifts = list(MODELS)[seed % len(MODELS)], seed % 4 > 1
        world = World(kind, seed, SIZES[seed % len(SIZES)], shift_from=15 if shifts else WEEKS)
        weeks = [look.week for look in year(world) if look.finding.fired]
        if weeks:
            alarms.append(f"{world}: weeks {weeks}")
    print(f"Steady years with any alarm: {len(alarms)} of {count}", *alarms, sep="\n  ")


def changed_years(count: int) -> None:
    print("\n| Table | Batches with outcomes until the alarm | Retrainings | Before | Fallen | At the end |")
    print("| --- | --- | --- | --- | --- | --- |")
    for kind in MODELS:
        delays, retrainings, scores = [], [], []
        for seed in range(count):
            looks = list(year(World(kind, 100 + seed, change_from=CHANGE), retrain=True))
            first = next((look.week for look in looks[CHANGE:] if look.finding.fired), np.inf)
            delays.append(first - CHANGE - min(DELAYS) + 1)
            retrainings.append(looks[-1].version - 1)
            metric = "roc_auc" if MODELS[kind] == "logistic" else looks[-1].reviews[0].metric
            spans = (looks[week].reviews[-3:] for week in (CHANGE, CHANGE + max(DELAYS) + 1, -1))
            scores.append([np.mean([one.metrics[metric] for one in span]) for span in spans])
        means = " | ".join(f"{metric} {score:.3f}" for score in np.mean(scores, axis=0))
        print(f"| {kind} | {delays} | {retrainings} | {means} |")


def estimates(count: int, peers: bool) -> None:
    """Both learn from the same held-out predictions, and are held to the score that the outcomes give."""
    actual, ours = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(count):
            world = World(("churn", "rare")[seed // 2 % 2], 200 + seed, rows=2_000, shift_from=10)
            reference = ReferencePerformance.of(world.train(-1))
            weeks = [world.week(week) for week in range(WEEKS)]
            outputs = [reference.model.output(rows) for rows in weeks]
            for rows, output in zip(weeks, outputs, strict=True):
                actual.append(reference.metrics(Targets((rows["y"] == "yes").to_numpy(dtype=int)), output))
                ours.append(reference.estimate(output) | {f"cv_{k}": v for k, v in reference.scores.items()})
            folder = Path(scratch, f"{seed:03}")
            folder.mkdir()
            _as_scores(reference.output).assign(y=reference.targets.y).to_csv(folder / "reference.csv")
            scored = (_as_scores(output).assign(week=week) for week, output in enumerate(outputs))
            pd.concat(scored).to_csv(folder / "scored.csv")
        found = pd.DataFrame(ours)
        promised = found.filter(like="cv_").rename(columns=lambda name: name.removeprefix("cv_"))
        rivals = {"foldwise": found, "the cross-validated score": promised}
        if peers:
            rivals["NannyML CBPE"] = _nannyml(Path(scratch))
    print(f"\n| Mean absolute error over {len(actual)} batches | {' | '.join(ESTIMATED)} |")
    print("| --- | --- | --- |")
    for name, estimate in rivals.items():
        errors = (estimate - pd.DataFrame(actual))[list(ESTIMATED)].abs().mean()
        print(f"| {name} | {' | '.join(f'{error:.4f}' for error in errors)} |")


def _as_scores(output: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"probability": output[:, 1], "prediction": (output[:, 1] >= 0.5).astype(int)})


def _nannyml(cases: Path) -> pd.DataFrame:
    python = CACHE / "nannyml" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        subprocess.run(["uv", "venv", "--quiet", "--python", "3.11", CACHE / "nannyml"], check=True)
    subprocess.run(["uv", "pip", "install", "--quiet", "--python", python, *NANNYML], check=True)
    # NannyML otherwise reports each call to its makers.
    quiet = os.environ | {"NML_DISABLE_USAGE_LOGGING": "1"}
    script = Path(__file__).with_name("run_nannyml.py")
    subprocess.run([python, "-I", "-W", "ignore", script, cases], check=True, env=quiet)
    return pd.concat(map(pd.read_csv, sorted(cases.glob("*/estimates.csv"))), ignore_index=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", action="store_true")
    peers = parser.parse_args().peers
    steady_years(50)
    changed_years(4)
    estimates(8, peers)
