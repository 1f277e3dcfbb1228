"""Records carry the number of their format, and are upgraded in memory as they load."""

import io
import json
import zipfile
from dataclasses import dataclass

import numpy as np
import pytest

from foldwise.core import migrations, serialization
from foldwise.core.migrations.stored import StoredRecord
from foldwise.core.serialization import Array


@dataclass(frozen=True)
class Line:
    slopes: Array
    limit: float


def archive_of(document, slopes):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("record.json", json.dumps(document))
        with archive.open("0.npy", "w") as member:
            np.save(member, slopes)
    return file


def double_slopes(record):
    for line in record.each("Line"):
        line["slopes"] = record.add(2 * record.array(line["slopes"]))


def test_steps_upgrade_an_old_record_in_order_and_leave_its_file_alone(monkeypatch):
    monkeypatch.setitem(migrations.STEPS, 2, [double_slopes, double_slopes])
    file = archive_of([{"slopes": "0.npy", "limit": np.inf}], [1.0, 3.0])
    before = file.getvalue()

    line = serialization.load(Line, file)

    assert (line.slopes.tolist(), line.limit) == ([4.0, 12.0], np.inf)
    assert not line.slopes.flags.writeable
    assert file.getvalue() == before


def test_a_record_of_todays_format_takes_no_step(monkeypatch):
    monkeypatch.setitem(migrations.STEPS, migrations.FORMAT, [double_slopes])
    file = io.BytesIO()
    serialization.save(Line(np.array([1.0, 3.0]), 0.1 + 0.2), file)

    line = serialization.load(Line, file)

    assert (line.slopes.tolist(), line.limit) == ([1.0, 3.0], 0.1 + 0.2)


def test_a_record_of_a_newer_format_is_refused_by_name():
    file = archive_of({"format": migrations.FORMAT + 1, "slopes": "0.npy", "limit": 1}, [1.0])

    with pytest.raises(migrations.NewerFormatError, match="sales version 7 was stored by a newer foldwise"):
        serialization.load(Line, file, "sales version 7")


def test_every_model_is_visited_and_a_column_is_not_taken_for_one():
    evidence = {
        "roles": {"model": {"name": "feature"}, "encoding": {}, "predictor": {}},
        "model": {"cutoff": 0.1},
        "folds": [{"model": {"cutoff": 0.2}}, {"model": {"cutoff": 0.3}}],
    }

    models = StoredRecord("Result", {"evidence": evidence}).each("Model")

    assert [model["cutoff"] for model in models] == [0.1, 0.2, 0.3]
