"""A binary file that was cut short or had bytes changed is read or refused, and never crashes the reader."""

import io
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from foldwise import InputError
from foldwise.core.experiment import Experiment
from foldwise.reading.sources import open_table

FRAME = pd.DataFrame(
    {"size": np.arange(30) / 4, "kind": list("abc") * 10, "day": pd.date_range("2024", periods=30)}
)


def damaged(data, random):
    data = bytearray(data)
    for place in random.integers(len(data), size=3):
        data[place] = random.integers(256)
    return bytes(data if random.random() < 0.8 else data[: random.integers(len(data))])


def damaged_within(data, random):
    """A sound zip archive, one of whose members is damaged."""
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out, "w") as new:
        victim = random.choice(old.namelist())
        for name in old.namelist():
            new.writestr(name, damaged(old.read(name), random) if name == victim else old.read(name))
    return out.getvalue()


@pytest.mark.parametrize(
    ("ending", "damage"), [("parquet", damaged), ("xlsx", damaged), ("xlsx", damaged_within)]
)
@pytest.mark.parametrize("tries", [15, pytest.param(300, marks=pytest.mark.slow)])
def test_a_damaged_file_is_read_or_refused(tmp_path, ending, damage, tries):
    path, random, read = tmp_path / f"table.{ending}", np.random.default_rng(0), 0
    (FRAME.to_parquet if ending == "parquet" else FRAME.to_excel)(path, index=False)
    sound = path.read_bytes()

    for _ in range(tries):
        path.write_bytes(damage(sound, random))
        with suppress(InputError), open_table(Experiment(name="damaged", source=str(path))) as table:
            list(table.batches([column.name for column in table.profile.columns]))
            read += 1

    assert read < tries * 14 / 15
