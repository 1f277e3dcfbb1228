"""All of `evaluate` for `additive` on the mixed table, beside the same six fits of early-stopped LightGBM.

python -m benchmarks.million [--rows ROWS] [--no-peer]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.mixed import mixed_table
from benchmarks.timing import load_foldwise, row, timed_evaluation
from benchmarks.trees import run_peer

TARGET = "lapsed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    table = mixed_table(options.rows).drop(columns=["years", "claims", "spend"])

    load_foldwise()
    ours = timed_evaluation(table, target=TARGET, model="additive")
    loss = np.mean([fold.loss for fold in ours.result.evidence.folds])
    row("Model", "Held-out log-loss", "Seconds", "CPU seconds")
    row("---", *["---:"] * 3)
    row("`additive`", f"{loss:.4f}", f"{ours.seconds:.1f}", f"{ours.cpu:.1f}")
    if options.no_peer:
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.parquet")
        table.to_parquet(path)
        peer = run_peer("lightgbm_fits", path, TARGET, "classification")
    row("LightGBM", f"{peer['loss']:.4f}", f"{peer['seconds']:.1f}", f"{peer['cpu']:.1f}")
    wall_ratio = peer["seconds"] / ours.seconds
    cpu_ratio = peer["cpu"] / ours.cpu
    print(f"\nLightGBM takes {wall_ratio:.1f} times as long, and {cpu_ratio:.1f} times the CPU (goal 4).")


if __name__ == "__main__":
    main()
