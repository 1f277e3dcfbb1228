"""Features from an event log: their time beside Featuretools', and their time and memory as the log grows.

python -m benchmarks.event_features [featuretools | tenfold] [--orders N]
"""

import argparse
import json
import subprocess
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.memory import measure
from benchmarks.timing import row
from foldwise.reading.experiments import load_experiment
from foldwise.reading.sources import open_table

HERE = Path(__file__).resolve().parent
# Featuretools needs pandas 2, and its Woodwork needs pkg_resources.
LIBRARIES = ("featuretools==1.31.0", "pandas==2.2.3", "setuptools==80.9.0", "pyarrow")
PEER = [
    *("uv", "run", "--quiet", "--no-project", "--isolated"),
    *(f"--with={library}" for library in LIBRARIES),
    *("python", "-I", "-W", "ignore", str(HERE / "run_featuretools.py")),
]
BUILD = """
import json, pathlib, time
import foldwise.reading.events.rows
from foldwise.reading.experiments import load_experiment
from foldwise.reading.sources import open_table
start = time.process_time()
with open_table(load_experiment(pathlib.Path("features.yaml"), {})) as table:
    events = table.profile.events
    facts = [time.process_time() - start, table.profile.n_rows, len(events.cutoffs), len(events.recipes)]
pathlib.Path("built.json").write_text(json.dumps(facts))
"""


def write_log(folder: Path, n_orders: int) -> None:
    """Write the log from another process, since a child's peak memory starts from its parent's size."""
    measure([str(HERE / "order_log.py"), str(folder), str(n_orders)], str(folder))


def against_featuretools(n_orders: int) -> None:
    """Print both times from the Parquet files to the features. Ours holds the rows and the labels too."""
    import foldwise.reading.events.rows  # noqa: F401  Neither side's imports are timed.

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_log(folder, n_orders)
        start = time.process_time()
        with open_table(load_experiment(folder / "features.yaml", {})) as table:
            ours = pd.concat(table.batches(list(table.profile.by_name)))
            our_seconds = time.process_time() - start
            recipes = table.profile.events.recipes
        cutoffs = {"instance_id": ours["customer_id"].astype(int), "time": ours["cutoff_time"]}
        pd.DataFrame(cutoffs).to_parquet(folder / "cutoffs.parquet")
        (folder / "recipes.json").write_text(json.dumps(list(map(asdict, recipes))), encoding="utf-8")
        their_seconds = float(subprocess.check_output([*PEER, name]))
        theirs = pd.read_parquet(folder / "peer.parquet")

    # Featuretools leaves a count of distinct values blank where there is no row.
    counts = [recipe.name for recipe in recipes if recipe.statistic in ("days", "distinct")]
    theirs[counts] = theirs[counts].fillna(0)
    equal = np.mean([share_equal(ours[recipe.name], theirs[recipe.name]) for recipe in recipes])
    row("Orders", "Rows", "Features", "foldwise", "Featuretools", "Ratio (goal 30x)", "Equal cells")
    row(*["---:"] * 7)
    times = f"{our_seconds:.2f} s", f"{their_seconds:.1f} s", f"{their_seconds / our_seconds:.0f}x"
    row(f"{n_orders:,}", f"{len(ours):,}", len(recipes), *times, f"{equal:.4%}")


def share_equal(ours: pd.Series, theirs: pd.Series) -> float:
    if ours.dtype.kind != "f":
        return float(np.mean(ours.to_numpy(object) == theirs.to_numpy(object)))
    return float(np.isclose(ours, theirs.to_numpy(float, na_value=np.nan), rtol=1e-9, equal_nan=True).mean())


def tenfold(n_orders: int) -> None:
    """Print the CPU seconds and the peak memory for these orders and for a tenth of them."""
    row("Orders", "Cutoffs", "Rows", "Features", "Building them", "All of `foldwise check`")
    row(*["---:"] * 6)
    seconds = []
    for size in (n_orders // 10, n_orders):
        with tempfile.TemporaryDirectory() as name:
            write_log(Path(name), size)
            _, _, build_peak = measure(["-c", BUILD], name)
            build_cpu, n_rows, n_cutoffs, n_features = json.loads(Path(name, "built.json").read_text())
            _, check_cpu, check_peak = measure(["-m", "foldwise", "check", "lapse.yaml"], name)
        seconds.append(np.array([build_cpu, check_cpu]))
        costs = f"{build_cpu:.1f} s, {build_peak:,.0f} MB", f"{check_cpu:.0f} s, {check_peak:,.0f} MB"
        row(f"{size:,}", n_cutoffs, f"{n_rows:,}", n_features, *costs)
    row("Ratio of times (goal 12)", "", "", "", *(f"{ratio:.1f}" for ratio in seconds[1] / seconds[0]))


def main() -> None:
    parts = {"featuretools": (against_featuretools, 100_000), "tenfold": (tenfold, 10_000_000)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--orders", type=int)
    arguments = parser.parse_args()
    for name in [arguments.part] if arguments.part else parts:
        run, n_orders = parts[name]
        run(arguments.orders or n_orders)
        print()
