"""Peak memory and time on a Parquet file, as the table grows tenfold.

python -m benchmarks.memory [MODEL ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COLUMNS, SIZES = 20, (1_000_000, 10_000_000)
MIXED = Path(__file__).resolve().with_name("mixed.py")
WRITE = f"""
import sys, numpy as np, pyarrow as pa, pyarrow.parquet as pq
random, names = np.random.default_rng(0), [*(f"x{{j}}" for j in range({COLUMNS})), "y"]
with pq.ParquetWriter(sys.argv[1], pa.schema(dict.fromkeys(names, pa.float64()))) as writer:
    for _ in range(int(sys.argv[2]) // 250_000):
        X = random.normal(size=({COLUMNS}, 250_000))
        writer.write_table(pa.table([*X, X.sum(axis=0) + random.normal(size=250_000)], names))
"""
# Ridge reads 20 numbers; the others read the mixed table.
CASES = {
    "ridge": [["check", "--target", "y"], ["run", "--target", "y"]],
    "logistic": [["check", "--target", "lapsed", "--exclude=claims", "--exclude=years", "--exclude=spend"]],
    "poisson": [
        ["check", "--target", "claims", "--exposure", "years", "--exclude=lapsed", "--exclude=spend"]
    ],
    "additive": [["check", "--target", "lapsed", "--exclude=claims", "--exclude=years", "--exclude=spend"]],
}


def measure(arguments: list[str], folder: str) -> tuple[float, float, float]:
    """The seconds, the CPU seconds and the peak resident megabytes of one Python process."""
    environment = os.environ | {"FOLDWISE_HOME": str(Path(folder, "home"))}
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), arguments)
    return (
        time.perf_counter() - start,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6,
    )


def main(models: list[str]) -> None:
    print("| Model | Command | 1,000,000 rows | 10,000,000 rows | Memory ratio | Time ratio (goal 12x) |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        for model in models:
            stem, writer = ("numbers", ["-c", WRITE]) if model == "ridge" else ("mixed", [str(MIXED)])
            files = {rows: f"{stem}_{rows}.parquet" for rows in SIZES}
            # Written by another process: a child's peak starts from its parent's size.
            for rows, file in files.items():
                if not Path(folder, file).exists():
                    measure([*writer, file, str(rows)], folder)
            for command, *flags in CASES[model]:
                small, large = (
                    measure(["-m", "foldwise", command, file, "--model", model, *flags], folder)
                    for file in files.values()
                )
                sizes = " | ".join(
                    f"{peak:,.0f} MB, {seconds:.1f} s ({cpu:.1f} CPU)"
                    for seconds, cpu, peak in (small, large)
                )
                ratios = f"{large[2] / small[2]:.2f}x | {large[0] / small[0]:.1f}x"
                print(f"| `{model}` | `{command}` | {sizes} | {ratios} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(CASES))
