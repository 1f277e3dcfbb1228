"""Records carry the number of their format, and are upgraded in memory as they load."""

import io
import json
import zipfile
from dataclasses import dataclass

import numpy as np
import pytest
from pydantic import TypeAdapter

import foldwise
from foldwise.core import migrations, serialization
from foldwise.core.forecasting.periods import Calendar
from foldwise.core.migrations.findings import derive_changes, separate_facts
from foldwise.core.migrations.forecasts import generalize_calendars
from foldwise.core.migrations.skill import measure_skill
from foldwise.core.migrations.stored import StoredRecord
from foldwise.core.serialization import Array
from tests.pipeline.homes.make import FEATURES, shops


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


@pytest.mark.parametrize(
    ("remedy", "change"),
    [
        ("--exclude 'a b' --exclude=-c", {"exclude": ["id", "a b", "-c"]}),
        ("--param class_weight=null --cutoff auto", {"params": {"C": 2}, "cutoff": "auto"}),
        (
            "--param 'transform={no: log}'",
            {"params": {"C": 2, "class_weight": "balanced", "transform": {"no": "log"}}},
        ),
        (
            "--model ridge --param alpha=auto --param one_se=true",
            {"model": "ridge", "params": {"alpha": "auto", "one_se": True}},
        ),
        (
            "--query 'SELECT *, x = 1 AS y FROM source' --feature y",
            {"query": "SELECT *, x = 1 AS y FROM source", "features": ["x", "y"]},
        ),
        ("--threshold performance=0.3,0.1", None),
    ],
)
def test_a_remedy_that_was_stored_as_flags_becomes_a_change(remedy, change):
    experiment = {"exclude": ["id"], "features": ["x"], "params": {"C": 2, "class_weight": "balanced"}}
    finding = {"remedy": remedy}
    result = {"evidence": {"model": {"experiment": experiment}}, "findings": {"any": finding}}

    derive_changes(StoredRecord("Result", result))

    assert finding["change"] == change


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "huber", "time": "opened"},
        {"model": "quantile", "params": {"quantile": 0.3, "target_transform": "log"}},
        {"model": "tree", "target": "busy", "params": {"class_weight": "balanced"}},
    ],
)
def test_the_skill_that_an_upgrade_works_out_is_the_one_that_training_measures(keys):
    evidence = foldwise.evaluate(
        shops(1), **{"target": "units", "features": FEATURES, "folds": 3} | keys
    ).evidence
    file = io.BytesIO()
    serialization.save(evidence, file)
    with zipfile.ZipFile(file) as archive:
        document = json.loads(archive.read("record.json"))
        del document["metrics"]["skill"]
        document |= document.pop("data")  # Where the step finds them, in format 1.

        measure_skill(StoredRecord("Evidence", document, archive))

    assert document["metrics"]["skill"] == pytest.approx(evidence.metrics.skill, rel=1e-9)


@pytest.mark.parametrize(
    ("message", "outcome", "crashed"),
    [
        ("It is 0.5. Leaving out age clears this, by 0.1.", "Leaving out age clears this, by 0.1.", False),
        ("The check crashed, which is a fault in foldwise: KeyError: 1", None, True),
        ("Fine.", None, False),
    ],
)
def test_facts_that_only_a_stored_message_told_become_fields(message, outcome, crashed):
    finding = {"message": message}

    separate_facts(StoredRecord("Result", {"findings": {"collinearity": finding}}))

    assert finding == {"message": message, "outcome": outcome, "crashed": crashed}


def test_a_stored_calendar_of_weekdays_numbers_its_periods_as_it_did():
    stored = {"unit": "weekday", "size": 1.0, "start": 0.0, "day": 1, "template": None}
    generalize_calendars(StoredRecord("Evidence", {"backtest": {"inputs": {"calendar": stored}}}))

    calendar = TypeAdapter(Calendar).validate_python(stored)

    numbers = np.arange(-10, 20_000, 7)
    np.testing.assert_array_equal(calendar.moments(numbers), np.busday_offset("1970-01-01", numbers))
    assert (calendar.name, calendar.seasons) == ("weekday", (5, 260, 260.9))


def test_renamed_fields_keep_their_values_wherever_they_lie():
    def column():
        return {"name": "doubt", "doubt": "Set decimal.", "parts": [{"name": "a", "doubt": None}]}

    profile = {"columns": [column()], "tables": [{"columns": [column()], "before_query": [column()]}]}
    comparison = {"duel": {"rows": 9}, "no_duel": None}
    evidence = {"profile": profile, "model": {"inputs": [column()]}, "succession": comparison, "path": 1}
    plan = {"on_trial": ["spend"]}

    migrations.upgrade(StoredRecord("Evidence", evidence), 2, "evidence")
    migrations.upgrade(StoredRecord("Plan", plan), 2, "plan")

    renamed = {
        "name": "doubt",
        "error_if_used": "Set decimal.",
        "parts": [{"name": "a", "error_if_used": None}],
    }
    tables = [{"columns": [renamed], "before_query": [renamed]}]
    assert plan == {"selectable": ["spend"]}
    assert evidence == {
        "data": {"profile": {"columns": [renamed], "tables": tables}},
        "model": {"inputs": [renamed]},
        "fit": {"path": 1},
        "unusual_rows": {},
        "champion_comparison": {"head_to_head": {"rows": 9}, "why_not_compared": None},
    }
