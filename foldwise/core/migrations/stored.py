"""A stored record as it lies on disk: a JSON document, and the arrays and frames that it names."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from zipfile import ZipFile

import numpy as np
import pandas as pd

Document = dict[str, Any]

# For each kind of record, the paths to the parts that it holds directly. "*" is every item of a list.
# Parts are found by path and not by their keys, since a user's column can have the name of any key.
PARTS: dict[str, dict[str, str]] = {
    "Result": {"evidence": "Evidence"},
    # The profile lies under "data" from format 3 on.
    "Evidence": {"profile": "Profile", "data.profile": "Profile", "model": "Model", "folds.*": "FoldResult"},
    "FoldResult": {"model": "Model"},
    "Model": {
        "experiment": "Experiment",
        "inputs.*": "Column",
        "ids.*": "Column",
        "encoding.features": "Features",
    },
    "Plan": {"experiment": "Experiment", "features": "Features"},
    "Request": {"experiment": "Experiment"},
    "Profile": {"columns.*": "Column", "before_query.*": "Column", "tables.*": "TableSummary"},
    "TableSummary": {"columns.*": "Column", "before_query.*": "Column"},
    "Column": {"parts.*": "Column"},
}


@dataclass
class StoredRecord:
    """A record on its way from disk. A step changes `document` in place, and the file is never written.

    In the document an array or a frame is the name of a member, such as "3.npy".
    """

    kind: str  # The name of the record's class, such as "Result".
    document: Document
    archive: ZipFile | None = None  # None for a record that is JSON alone.
    added: dict[str, np.ndarray | pd.DataFrame] = field(default_factory=dict)

    def each(self, kind: str) -> Iterator[Document]:
        """Yield the document of every part of this kind, such as "Model", wherever it lies in the record.

        The record itself is included if it is of that kind. `PARTS` lists the kinds that can be found.
        """
        return _find(kind, self.kind, self.document)

    def array(self, name: str) -> np.ndarray:
        """Return the array that the document calls `name`."""
        if name in self.added:
            return np.asarray(self.added[name])
        assert self.archive is not None
        with self.archive.open(name) as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def frame(self, name: str) -> pd.DataFrame:
        """Return the frame that the document calls `name`."""
        if name in self.added:
            return pd.DataFrame(self.added[name])
        assert self.archive is not None
        return pd.read_parquet(io.BytesIO(self.archive.read(name)))

    def add(self, member: np.ndarray | pd.DataFrame) -> str:
        """Keep a new array or frame in memory, and return the name to put in the document."""
        name = f"added-{len(self.added)}"
        self.added[name] = member
        return name


def _find(wanted: str, kind: str, document: Document) -> Iterator[Document]:
    """Yield every part of the `wanted` kind within a document of this `kind`, itself included."""
    if kind == wanted:
        yield document
    for path, part_kind in PARTS.get(kind, {}).items():
        for part in _follow(path, document):
            yield from _find(wanted, part_kind, part)


def _follow(path: str, document: Document) -> list[Document]:
    """Return what lies at the end of the path. A key that is absent or null leads nowhere."""
    reached: list[Any] = [document]
    for key in path.split("."):
        if key == "*":
            reached = [item for items in reached for item in items]
        else:
            reached = [parent[key] for parent in reached if parent.get(key) is not None]
    return reached
