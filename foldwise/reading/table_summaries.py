"""Summarises a version's further tables: how they were read, and how their rows lie in time."""

from collections.abc import Mapping
from dataclasses import replace

from foldwise.core.data.roles import matching_names
from foldwise.core.events import EventFeatures
from foldwise.core.experiment import Experiment
from foldwise.core.table import Note, Profile, TableSummary
from foldwise.reading.events.checksums import daily_checksums
from foldwise.reading.events.extent import rows_by_day
from foldwise.reading.parsing.typed_table import TypedTable


def with_summaries(profile: Profile, experiment: Experiment, tables: Mapping[str, TypedTable]) -> Profile:
    """Return the profile of the experiment's rows, with each further table's summary and notes."""
    notes = (*table_notes(tables), *profile.notes)
    summaries = [
        _with_checksums(summary, tables[summary.name], profile.events)
        for summary in summaries_of(experiment, tables)
    ]
    return replace(profile, tables=tuple(summaries), notes=notes)


def table_notes(tables: Mapping[str, TypedTable]) -> list[Note]:
    """Return the notes of all the further tables, each starting with its table's name."""
    return [
        Note(f"Table {name}: {note.message}", warning=note.warning)
        for name, table in tables.items()
        for note in table.profile.notes
    ]


def summaries_of(experiment: Experiment, tables: Mapping[str, TypedTable]) -> tuple[TableSummary, ...]:
    return tuple(_summary(name, table, experiment.tables[name].time) for name, table in tables.items())


def _summary(name: str, table: TypedTable, time: str | None) -> TableSummary:
    profile = table.profile
    summary = TableSummary(
        name, profile.origin, profile.fingerprint, profile.n_rows, profile.columns, profile.before_query
    )
    times = matching_names(time, profile.by_name) if time else []
    if not times or profile.by_name[times[0]].missing == profile.n_rows:
        return summary
    rows = rows_by_day(table, times[0])
    return replace(summary, days=tuple(rows.index.tolist()), rows_by_day=tuple(rows.tolist()))


def _with_checksums(summary: TableSummary, table: TypedTable, events: EventFeatures | None) -> TableSummary:
    """Return the summary with checksums of the columns that give features, if the table has a time."""
    if not (events and summary.days):
        return summary
    columns = {recipe.column for recipe in events.recipes if recipe.table == summary.name and recipe.column}
    if not columns:
        return summary
    checksums = daily_checksums(events.table(summary.name), table, sorted(columns), summary.days)
    return replace(summary, checksums=checksums)
