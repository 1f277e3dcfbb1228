import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.reading import raw_table
from foldwise.reading.snapshots import open_snapshot, write_snapshot
from foldwise.reading.sources import open_table

NAMES = ['say "hi"; DROP TABLE cells', "x", "X", "rowid", "a.b €"]


@pytest.fixture
def table(monkeypatch):
    monkeypatch.setattr(raw_table, "CELLS_IN_A_BATCH", 5 * 1001)
    rng, n = np.random.default_rng(0), 5000
    columns = [
        rng.choice(np.array(["a", "b\0c", None]), n),
        np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
        np.full(n, np.nan),
        rng.choice([1, 2, 3, -999], n),
        rng.choice(np.array(["2024-01-31T01:02:03.000004", "9999-12-31", "NaT"], "datetime64[us]"), n),
    ]
    with open_table(
        Experiment(name="t", source="frame"), pd.DataFrame(dict(zip(NAMES, columns, strict=True)))
    ) as table:
        yield table


@pytest.mark.parametrize("columns", [NAMES, ["X", "x"], []])
def test_a_snapshot_gives_back_the_same_profile_and_batches(table, tmp_path, columns):
    write_snapshot(table, tmp_path / "it's.duckdb")

    with open_snapshot(tmp_path / "it's.duckdb") as snapshot:
        assert snapshot.profile == table.profile
        passes = list(
            zip(snapshot.batches(columns), snapshot.batches(columns), table.batches(columns), strict=True)
        )
    assert [len(batch) for batch, _, _ in passes] == [1001] * 4 + [996]
    for first, second, original in passes:
        pd.testing.assert_frame_equal(first, original, check_exact=True)
        pd.testing.assert_frame_equal(second, original, check_exact=True)
    assert [path.name for path in tmp_path.iterdir()] == ["it's.duckdb"]


def test_plain_duckdb_reads_a_snapshot_that_is_open_elsewhere(table, tmp_path):
    path = tmp_path / "s.duckdb"
    write_snapshot(table, path)
    script = """
import duckdb, sys
print(*duckdb.connect(sys.argv[1], read_only=True).execute("SELECT count(x) FROM cells").fetchone())
"""

    with open_snapshot(path) as snapshot, open_snapshot(path):
        counted = subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=True).stdout
        assert int(counted) == 5000 - snapshot.profile.columns[1].missing


def test_a_failed_write_leaves_nothing(table, tmp_path):
    class Failing:
        profile = table.profile

        def batches(self, columns):
            yield next(table.batches(columns))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_snapshot(Failing(), tmp_path / "s.duckdb")
    assert not list(tmp_path.iterdir())


def test_a_damaged_snapshot_says_what_to_do(tmp_path):
    (tmp_path / "s.duckdb").write_bytes(b"x" * 20_000)

    with pytest.raises(InputError, match="damaged"), open_snapshot(tmp_path / "s.duckdb"):
        pass
