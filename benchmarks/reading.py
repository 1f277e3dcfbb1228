"""How fast tables are read, in how much memory, and how quickly each limit refuses.

python -m benchmarks.reading [speed] [memory] [limits]

It exits with 1 if a goal is missed. The memory part writes about 7 GB to the temporary folder.
"""

import json
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import xlsxwriter

from foldwise.core.experiment import Experiment
from foldwise.reading.sources import open_table

# In a process of its own, so that the peak is this work's alone. Linux gives it in kilobytes.
SNAPSHOT_AND_ITERATE = """
import sys
from foldwise.core.experiment import Experiment
from foldwise.reading.snapshots import open_snapshot, write_snapshot
from foldwise.reading.sources import open_table
with open_table(Experiment(name="t", source=sys.argv[1])) as table:
    write_snapshot(table, sys.argv[1] + ".duckdb")
with open_snapshot(sys.argv[1] + ".duckdb") as table:
    assert sum(map(len, table.batches([c.name for c in table.profile.columns]))) == table.profile.n_rows
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
UNDER_A_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30, 2 * 2**30))
from foldwise.cli import main
sys.argv[1:] = ["check", sys.argv[1], "--target", "c0"]
main()
"""


def measurements(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    return pa.table({f"c{column}": rng.normal(100, 30, n_rows).round(4) for column in range(20)})


def best_of_three(work):
    """Seconds on the clock, and of CPU."""
    times = []
    for _ in range(3):
        start = time.perf_counter(), time.process_time()
        work()
        times.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    return np.min(times, axis=0)


def read(source, frame=None):
    with open_table(Experiment(name="t", source=str(source)), frame) as table:
        for _ in table.batches([column.name for column in table.profile.columns]):
            pass


def report(what, value, goal):
    print(f"{what:<72}{value:>8.2f}   at most {goal:<5}{'' if value <= goal else 'MISSED'}")
    return value <= goal


def speed(folder):
    whole, tenth = folder / "whole.csv", folder / "tenth.csv"
    pyarrow.csv.write_csv(measurements(1_000_000), whole)
    pyarrow.csv.write_csv(measurements(100_000), tenth)

    def read_with_duckdb():
        with duckdb.connect(config={"threads": pa.cpu_count()}) as database:
            database.execute("CREATE TABLE t AS FROM read_csv(?)", [str(whole)])

    ours, theirs, small = map(best_of_three, (lambda: read(whole), read_with_duckdb, lambda: read(tenth)))
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200_000, 51)))
    in_memory = best_of_three(lambda: read("frame", frame))
    print(f"Threads: {pa.cpu_count()}. CSV of 1,000,000 x 20: {ours[0]:.2f} s, and DuckDB {theirs[0]:.2f} s.")
    print(f"DataFrame of 200,000 x 51: {in_memory[0]:.3f} s, {in_memory[1]:.3f} s of CPU.")
    yield report("CSV, over DuckDB's read_csv, by the clock", ours[0] / theirs[0], 3)
    yield report("CSV, over DuckDB's read_csv, by CPU", ours[1] / theirs[1], 3)
    yield report("CSV, over a tenth of it, by the clock", ours[0] / small[0], 12)
    yield report("CSV, over a tenth of it, by CPU", ours[1] / small[1], 12)


def memory(folder):
    peaks = []
    for millions in (1, 10):
        path = folder / f"{millions}.parquet"
        with pyarrow.parquet.ParquetWriter(path, measurements(1).schema) as writer:
            for seed in range(millions):
                writer.write_table(measurements(1_000_000, seed))
        start = time.perf_counter()
        peaks.append(int(subprocess.check_output([sys.executable, "-c", SNAPSHOT_AND_ITERATE, path])) / 1024)
        print(f"Parquet of {millions},000,000 x 20: {peaks[-1]:.0f} MB, {time.perf_counter() - start:.1f} s.")
    yield report(
        "Parquet, profiled, snapshotted and iterated: peak over that of a tenth", peaks[1] / peaks[0], 1.5
    )


def limits(folder):
    names = [f"c{column}" for column in range(100_000)]
    texts = {
        "wide.csv": ",".join(names) + "\n" + ("1," * (len(names) - 1) + "1\n") * 500,
        "wide.json": json.dumps([dict.fromkeys(names, 1)] * 20),
        "long-line.csv": "c0\n" + "x" * 10**8,
        "large.yaml": "source: t.csv\n" + "#" * 10**8,
        "aliases.yaml": "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(99)),
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    for name, corner in (("far-cell.xlsx", "XFD1048576"), ("unpacks.xlsx", "A2")):
        with xlsxwriter.Workbook(folder / name) as book:
            book.add_worksheet().write("A1", "c0")
            book.worksheets()[0].write(corner, 1)
    with zipfile.ZipFile(folder / "unpacks.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", bytes(300 * 2**20))
    for name in (*texts, "far-cell.xlsx", "unpacks.xlsx"):
        start = time.perf_counter()
        run = subprocess.run(
            [sys.executable, "-c", UNDER_A_CAP, folder / name], capture_output=True, text=True
        )
        seconds = time.perf_counter() - start
        if run.returncode != 2:
            print(run.stderr)
        yield report(f"Seconds to refuse {name} under a cap of 2 GB", seconds, 10) and run.returncode == 2


if __name__ == "__main__":
    parts = {"speed": speed, "memory": memory, "limits": limits}
    with tempfile.TemporaryDirectory() as scratch:
        met = [goal for name in sys.argv[1:] or parts for goal in parts[name](Path(scratch))]
    sys.exit(not all(met))
