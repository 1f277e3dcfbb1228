"""Peak memory and time of ridge on a Parquet file, by `check` and by `run`, as the table grows tenfold.

python -m benchmarks.memory
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COLUMNS, SIZES = 20, (1_000_000, 10_000_000)
WRITE = f"""
import sys, numpy as np, pyarrow as pa, pyarrow.parquet as pq
random, names = np.random.default_rng(0), [*(f"x{{j}}" for j in range({COLUMNS})), "y"]
with pq.ParquetWriter(sys.argv[1], pa.schema(dict.fromkeys(names, pa.float64()))) as writer:
    for _ in range(int(sys.argv[2]) // 250_000):
        X = random.normal(size=({COLUMNS}, 250_000))
        writer.write_table(pa.table([*X, X.sum(axis=0) + random.normal(size=250_000)], names))
"""


def measure(arguments: list[str], folder: str) -> tuple[float, float]:
    """The seconds and the peak resident megabytes of one Python process."""
    environment = os.environ | {"FOLDWISE_HOME": str(Path(folder, "home"))}
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), arguments)
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    print("| Command | 1,000,000 rows | 10,000,000 rows | Memory ratio (goal 1.5x) | Time ratio (goal 12x) |")
    print("| --- | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        # Written by another process: a child's peak starts from its parent's size.
        for rows in SIZES:
            measure(["-c", WRITE, f"rows_{rows}.parquet", str(rows)], folder)
        for command in ("check", "run"):
            small, large = (
                measure(["-m", "foldwise", command, f"rows_{rows}.parquet", "--target", "y"], folder)
                for rows in SIZES
            )
            sizes = " | ".join(f"{peak:,.0f} MB, {seconds:.1f} s" for seconds, peak in (small, large))
            print(
                f"| `{command}` | {sizes} | {large[1] / small[1]:.2f}x | {large[0] / small[0]:.1f}x |",
                flush=True,
            )


if __name__ == "__main__":
    main()
