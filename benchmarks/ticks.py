"""What a schedule's tick costs over a large table, beside reading that table.

python -m benchmarks.ticks [ROWS]
"""

import os
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import dagster as dg
import numpy as np
import pandas as pd

from foldwise.pipelines.definitions import definitions
from foldwise.pipelines.project import Project
from foldwise.resources.runs import open_instance
from foldwise.resources.tracking.registry import Registry

EXPERIMENT = "{source: ../large.parquet, target: y, folds: 2, schedule: '@daily'}"


def export(rows: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 2))
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x @ [1, 2] + random.normal(size=rows)})
    table.to_parquet("large.parquet")


def main(rows: int) -> None:
    Path("experiments").mkdir()
    Path("experiments/large.yaml").write_text(EXPERIMENT)
    project = Project.here()
    defs, registry = definitions(project), Registry.here()
    events = {
        "A new table": lambda: export(rows, 0),
        "No change": lambda: None,
        "Saved again, unchanged": lambda: os.utime("large.parquet"),
        "No change since": lambda: None,
        "Other rows": lambda: export(rows, 1),
    }
    print(f"| {rows:,} rows | Tick, CPU seconds | Its run | Versions |\n| --- | --- | --- | --- |")
    with (
        open_instance(project.home) as instance,
        dg.build_schedule_context(instance, repository_def=defs.get_repository_def()) as context,
    ):
        for label, happen in events.items():
            happen()
            start = time.process_time()
            requests = defs.resolve_schedule_def("schedule_large").evaluate_tick(context).run_requests
            ticked = time.process_time()
            for request in requests or ():
                quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
                defs.resolve_job_def("train_large").execute_in_process(quiet, instance, tags=request.tags)
            run = f"{time.process_time() - ticked:.1f}" if requests else "skipped"
            print(
                f"| {label} | {ticked - start:.2f} | {run} | {len(registry.versions('large'))} |", flush=True
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["FOLDWISE_HOME"] = str(Path(folder, "home"))
        main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
