"""What a version keeps of its further tables: how they were read, and how their rows lie in time."""

from collections.abc import Mapping
from dataclasses import replace

from foldwise.core.experiment import Experiment
from foldwise.core.table import Note, Profile, TableSummary
from foldwise.reading.parsing.typed_table import TypedTable


def with_summaries(profile: Profile, experiment: Experiment, tables: Mapping[str, TypedTable]) -> Profile:
    """Return the profile of the experiment's rows, with each further table's summary and notes."""
    summaries = tuple(summary_of(name, table, experiment.tables[name].time) for name, table in tables.items())
    notes = [
        Note(f"Table {name}: {note.message}", warning=note.warning)
        for name, table in tables.items()
        for note in table.profile.notes
    ]
    return replace(profile, tables=summaries, notes=(*notes, *profile.notes))


def summary_of(name: str, table: TypedTable, time: str | None) -> TableSummary:
    profile = table.profile
    return TableSummary(
        name, profile.origin, profile.fingerprint, profile.n_rows, profile.columns, profile.before_query
    )
