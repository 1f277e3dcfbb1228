"""Times all of `evaluate`, and prints Markdown tables."""

import time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import foldwise
from foldwise.core.result import Result


class Timed(NamedTuple):
    result: Result
    seconds: float
    cpu: float


def timed_evaluation(table: pd.DataFrame, **keys: Any) -> Timed:
    """Return the result with its time, which holds typing the table, six fits and every check."""
    wall = time.perf_counter()
    cpu = time.process_time()
    result = foldwise.evaluate(table, **keys)
    return Timed(result, time.perf_counter() - wall, time.process_time() - cpu)


def load_foldwise() -> None:
    """Evaluate a tiny table for each task, so that no late import is timed afterwards."""
    table = pd.DataFrame({"x": np.arange(200.0) ** 2, "y": ["a", "b"] * 100, "z": np.sin(np.arange(200))})
    for target in ("x", "y"):
        foldwise.evaluate(table, target=target, model="auto")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
