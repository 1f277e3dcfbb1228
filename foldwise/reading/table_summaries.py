"""Summarises a version's further tables: how they were read, and how their rows lie in time."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from foldwise.core.data.roles import matching_names
from foldwise.core.events import EventFeatures
from foldwise.core.experiment import Experiment
from foldwise.core.span import moment_text
from foldwise.core.table import Note, Profile, TableSummary
from foldwise.core.wording import listing
from foldwise.reading.events.checksums import daily_checksums
from foldwise.reading.events.copied_rows import suspect_run
from foldwise.reading.events.extent import rows_by_day
from foldwise.reading.parsing.typed_table import TypedTable


def with_summaries(profile: Profile, experiment: Experiment, tables: Mapping[str, TypedTable]) -> Profile:
    """Return the profile of the experiment's rows, with each further table's summary and notes."""
    events = profile.events
    is_source_undated = bool(events and events.entity_columns) if experiment.label else not experiment.time
    uncut = uncut_notes(experiment, experiment.tables, reads_undated_source=is_source_undated)
    notes = (*table_notes(tables), *profile.notes, *uncut)
    summaries = [
        _with_checksums(summary, tables[summary.name], profile.events)
        for summary in summaries_of(experiment, tables)
    ]
    return replace(profile, tables=tuple(summaries), notes=notes)


def uncut_notes(experiment: Experiment, tables: Iterable[str], *, reads_undated_source: bool) -> list[Note]:
    """Return a warning that names those of these tables, and the source, which `as_of` could not cut."""
    names = [f"the table {name!r}" for name in tables if not experiment.tables[name].time]
    if reads_undated_source:
        names.insert(0, "the source")
    if not (experiment.as_of and names):
        return []
    message = (
        f"`as_of` left {listing(names, len(names))} uncut, for lack of a `time`. What comes from there has "
        f"today's values, which may not have been known on {moment_text(experiment.as_of)}."
    )
    return [Note(message, warning=True)]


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
    """Return the summary with what later exports are compared by, if the table has a key and a time."""
    if not (events and summary.days and any(keyed.name == summary.name for keyed in events.tables)):
        return summary
    keyed = events.table(summary.name)
    summary = replace(summary, suspect_run=suspect_run(table, keyed.key, str(keyed.time)))
    columns = {recipe.column for recipe in events.recipes if recipe.table == summary.name and recipe.column}
    if not columns:
        return summary
    # The newest period may hold its totals so far, which a later export rightly overwrites.
    days = summary.days[:-1] if keyed.period else summary.days
    checksums = daily_checksums(keyed, table, sorted(columns), days)
    return replace(summary, checksums=checksums)
