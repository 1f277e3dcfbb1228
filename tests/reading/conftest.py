from dataclasses import dataclass

import pandas as pd
import pytest

from foldwise.core.data.roles import assign_roles, resolve_columns
from foldwise.core.experiment import Experiment
from foldwise.core.table import Profile
from foldwise.reading.sources import open_table


@dataclass
class Read:
    """A whole table, as the statistics would receive it."""

    experiment: Experiment
    profile: Profile
    frame: pd.DataFrame

    def __getitem__(self, name):
        return [None if pd.isna(cell) else cell for cell in self.frame[name]]

    def column(self, name):
        return next(column for column in self.profile.columns if column.name == name)

    @property
    def roles(self):
        return assign_roles(resolve_columns(self.experiment, self.profile), self.profile)

    @property
    def notes(self):
        return "\n".join(note.message for note in self.profile.notes)

    @property
    def warnings(self):
        return [note for note in self.profile.notes if note.warning]


@pytest.fixture(scope="session")
def gather():
    def gather(table, experiment=None):
        names = [column.name for column in table.profile.columns]
        return Read(experiment, table.profile, pd.concat(table.batches(names)))

    return gather


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(save, gather):
    """Reads a path, a DataFrame, or a file's content, with these experiment keys."""

    def read(content, **keys):
        frame = content if isinstance(content, pd.DataFrame) else None
        source = "frame" if frame is not None else content
        if isinstance(content, bytes) or (isinstance(content, str) and not {"\n", "\r"}.isdisjoint(content)):
            source = save(content)
        experiment = Experiment.parse({"name": "test", "source": str(source), **keys})
        with open_table(experiment, frame) as table:
            return gather(table, experiment)

    return read


@pytest.fixture
def read_cells(read):
    """Reads these cells as the column `x` of a CSV file, on lines 2 and up."""

    def read_cells(cells, **keys):
        return read(
            "x,other\n" + "".join(f'"{cell}",a\n' for cell in cells),
            read={"header_row": 1} | keys.pop("read", {}),
            **keys,
        )

    return read_cells
