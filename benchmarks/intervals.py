"""How often 90% prediction intervals hold the target, on rows that neither fitted nor sized them.

python -m benchmarks.intervals [MODEL ...]
"""

import sys

import numpy as np

import foldwise
from benchmarks.real.problems import textbook
from foldwise.core.experiment import Experiment
from foldwise.reading.sources import open_table

LEVEL, SHARE_SET_ASIDE = 0.9, 0.3


def covered(problem, model: str) -> np.ndarray:
    """A flag for each row that was set aside before foldwise saw the table."""
    table = problem.table()
    aside = np.random.default_rng(0).random(len(table)) < SHARE_SET_ASIDE
    fitted = foldwise.evaluate(table[~aside], **problem.keys, model=model).evidence.model
    kinds = {column.name: column.kind for column in fitted.inputs}
    reading = Experiment.parse({"name": "aside", "source": "aside", "kinds": kinds, **problem.keys})
    with open_table(reading, table[aside]) as typed:
        scores = [fitted.score(batch, interval=LEVEL) for batch in typed.batches(list(kinds))]
    low, high = np.concatenate([each[["prediction_low", "prediction_high"]] for each in scores]).T
    y = table[problem.target].to_numpy()[aside]
    return (low <= y) & (y <= high)


def main(models: list[str]) -> None:
    problems = [each for each in textbook() if each.skill and each.table()[each.target].dtype.kind in "if"]
    problems = [each for each in problems if each.table()[each.target].nunique() > 2]
    for model in models:
        print(f"\n| {model} | Rows | Covered | Standard errors from 90% |\n| --- | ---: | ---: | ---: |")
        rates, distances = [], []
        for problem in problems:
            inside = covered(problem, model)
            rates.append(inside.mean())
            distances.append((inside.mean() - LEVEL) / np.sqrt(LEVEL * (1 - LEVEL) / len(inside)))
            print(
                f"| {problem.name} | {len(inside):,} | {rates[-1]:.1%} | {distances[-1]:+.1f} |", flush=True
            )
        print(f"| Mean of {len(rates)}, and the worst | | {np.mean(rates):.1%} | {min(distances):+.1f} |")


if __name__ == "__main__":
    main(sys.argv[1:] or ["ridge", "additive"])
