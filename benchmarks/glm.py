"""Five folds of logistic and of Poisson regression on a mixed table, beside glum and scikit-learn.

python -m benchmarks.glm [ROWS]

The peers run in an environment that uv makes for them.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn.model_selection  # noqa: F401 (no import is timed)

from benchmarks.mixed import FEATURES, mixed_table
from foldwise.core.experiment import Experiment
from foldwise.core.training.fitting import fit_fold
from foldwise.core.training.study import prepare
from foldwise.reading.sources import open_table

KEYS = {"logistic": {"target": "lapsed"}, "poisson": {"target": "claims", "exposure": "years"}}
PEERS = [
    "uv",
    "run",
    "--quiet",
    "--no-project",
    "--isolated",
    "--with",
    "glum==3.4.1",
    "--with",
    "pyarrow",
    "python",
    "-I",
]


def ours(frame: pd.DataFrame, model: str) -> tuple[list[float], np.ndarray]:
    """Seconds, CPU seconds and the objective; and each row's fold. Encoding and scoring are timed too."""
    keys = {"name": "glm", "source": "the DataFrame", "model": model, "features": FEATURES, **KEYS[model]}
    experiment = Experiment.parse(keys)
    with open_table(experiment, frame) as table:
        wall, cpu = time.perf_counter(), time.process_time()
        study = prepare(table, experiment)
        models = [fit_fold(study, k).model for k in range(1, 6)]
        seconds = [time.perf_counter() - wall, time.process_time() - cpu]
    folds, objective = study.plan.folds.cells, 0.0
    for k, fitted in enumerate(models):
        rows = frame[folds != k]
        scores, y = fitted.score(rows), rows[KEYS[model]["target"]]
        if model == "logistic":
            objective -= np.log(np.where(y, scores.probability, 1 - scores.probability)).sum()
            objective += np.square(fitted.predictor.weights[1:]).sum() / 2
        else:
            objective += (scores.prediction - y * np.log(scores.prediction)).sum()
    return [*seconds, objective], folds


def main(rows: int = 1_000_000) -> None:
    frame = mixed_table(rows)
    print("| Model | Tool | Seconds | CPU seconds | Times ours | In CPU | Objective, less ours |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for model in KEYS:
        own, folds = ours(frame, model)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "table.parquet")
            frame.assign(fold=folds).to_parquet(path)
            script = Path(__file__).with_name("glm_peers.py")
            peers = json.loads(subprocess.check_output([*PEERS, script, path, model]))
        for name, (wall, cpu, objective) in {"foldwise": own, **peers}.items():
            ratios = f"{wall / own[0]:.1f} | {cpu / own[1]:.1f}"
            print(
                f"| {model} | {name} | {wall:.1f} | {cpu:.1f} | {ratios} | {objective - own[2]:.2g} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
