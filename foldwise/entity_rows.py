"""Builds the rows that a model of event tables scores: entities, each with its features as of a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import Label, ReadOptions
from foldwise.core.monitoring.drift.further_tables import allowed_silence, newest_training_row
from foldwise.core.span import moment_text
from foldwise.core.table import Column, Note, Table
from foldwise.core.wording import counted, listing
from foldwise.reading.arrays import DATE
from foldwise.reading.events.blank_days import refuse_lost_amounts
from foldwise.reading.events.columns import (
    new_column,
    table_of,
    taken_column,
    taken_rows,
    whole_column,
    with_columns,
    with_notes,
)
from foldwise.reading.events.entities import refuse_repeats
from foldwise.reading.events.extent import extent_of
from foldwise.reading.events.features import feature_columns
from foldwise.reading.events.keyed_tables import require_columns, time_column
from foldwise.reading.events.keys import NO_ENTITY, Entities, NoMatchingKeyError, check_keys
from foldwise.reading.events.labels import active_entities
from foldwise.reading.events.parts import Cutoffs
from foldwise.reading.events.time_notes import (
    dated_table_notes,
    late_row_notes,
    recent_outage_notes,
    zone_notes,
)
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.scoring import open_for_model, open_scoring_table
from foldwise.reading.spool import Spool
from foldwise.reading.sql.derived import Derivation
from foldwise.reading.sql.queries import Query
from foldwise.reading.table_sources import TableSources


class EntityRows:
    """A builder of the table that one model scores. It computes only the features that are read."""

    def __init__(
        self,
        evidence: Evidence,
        optional: Sequence[Column],
        sources: TableSources,
        inspect_tables: Callable[[Mapping[str, TypedTable]], None],
    ) -> None:
        """Work out which columns must be read from the source, and which features computed.

        `optional` are the columns beside the model's inputs that scoring uses if they are available. A row
        without a time of its own is scored as of the time at which `sources` are cut or, with a label, as of
        the end of the data. `inspect_tables` is called with the further tables once they are read.
        """
        assert evidence.data.profile.events
        self._events = evidence.data.profile.events
        self._evidence = evidence
        self._model = evidence.model
        self._experiment = evidence.experiment
        self._known_notes = evidence.data.profile.notes
        self._sources = sources
        self._as_of = sources.experiment.as_of
        self._inspect_tables = inspect_tables

        inputs = self._model.inputs
        weight = self._model.features.weight
        if weight and self._experiment.label:  # It is logged, for when the label's window has closed.
            optional = [*optional, evidence.data.profile.by_name[weight]]
        others = list(dict.fromkeys(column for column in optional if column not in inputs))
        names = {column.name for column in (*inputs, *others)}
        self._recipes = [recipe for recipe in self._events.recipes if recipe.name in names]
        self._id = evidence.data.profile.by_name[self._events.entity]
        self._time = evidence.data.profile.by_name[self._events.time] if self._events.time else None
        keys_and_features = {self._events.entity, self._events.time, *self._events.by_name}
        # The remaining columns come from the source, and describe the entity or the row.
        self._needed = [column for column in inputs if column.name not in keys_and_features]
        self._optional = [column for column in others if column.name not in keys_and_features]

    @contextmanager
    def open(self, rows: str | pd.DataFrame | None, read: ReadOptions) -> Iterator[Table]:
        """Yield a table of `rows` with every column that the model reads.

        If `rows` is None, the table holds every active entity.
        """
        label = self._experiment.label
        with Spool() as spool, ExitStack() as stack:
            tables = stack.enter_context(self._sources.open(self._table_names()))
            if rows is None:
                assert label
                table = self._active_entities(label, tables, spool)
            elif label:
                table = self._described_entities(rows, read, tables, spool, stack)
            else:
                table = stack.enter_context(self._through_query(rows, read, tables))
                self._require_id(table)
            if self._time:
                table = self._with_times(table, self._time.name, tables, spool)
                newest = whole_column(table, self._time.name).max()
                if self._as_of and newest > self._as_of:
                    # Cut at `as_of`, the tables would make a later row's entity look inactive since then.
                    tables = stack.enter_context(self._sources.as_of(newest).open(self._table_names()))
            if rows is not None:
                table = with_notes(table, self._key_notes(table, tables))
            self._inspect_tables(tables)
            yield self._with_features(table, tables, spool)

    def _table_names(self) -> set[str]:
        """Return the names of the further tables that scoring reads."""
        experiment = self._experiment
        names = {recipe.table for recipe in self._recipes}
        if experiment.label:
            names.add(experiment.label.table)
        if experiment.query:
            derivation = Derivation(
                Query.parse(experiment.query),
                self._needed,
                self._optional_through_query,
                experiment.target,
                filtered=experiment.label is not None,
            )
            names.update(derivation.tables())
        return names

    @property
    def _optional_through_query(self) -> list[Column]:
        """The columns that are read through the query if they can be: the id, any own time, and the rest."""
        own_time = [self._time] if self._time and not self._experiment.label else []
        return [self._id, *own_time, *self._optional]

    def _through_query(
        self,
        source: str | pd.DataFrame,
        read: ReadOptions,
        tables: Mapping[str, TypedTable],
        *,
        filtered: bool = False,
    ) -> AbstractContextManager[TypedTable]:
        """Open a table like the training source, with the columns that the experiment's query makes of it."""
        return open_for_model(
            self._model,
            source,
            self._needed,
            optional=self._optional_through_query,
            read=read,
            tables=tables,
            filtered=filtered,
        )

    @contextmanager
    def _entity_table(
        self, tables: Mapping[str, TypedTable], spool: Spool, *, filtered: bool
    ) -> Iterator[TypedTable]:
        """Yield the source as it is now, with one row for each entity."""
        source = self._sources.own_source()
        with self._through_query(source, self._sources.experiment.read, tables, filtered=filtered) as table:
            self._require_id(table)
            ids = whole_column(table, self._id.name)
            # A source that gives nothing but ids may be the table of events itself.
            if len(table.profile.columns) > 1:
                refuse_repeats(self._entities(ids), self._id.name, table.profile.origin)
            entities = Entities(ids)
            codes, first_rows = np.unique(entities.codes, return_index=True)
            has_one_row_per_entity = len(entities) == table.profile.n_rows
            yield (
                table if has_one_row_per_entity else taken_rows(table, first_rows[codes != NO_ENTITY], spool)
            )

    def _entities(self, ids: pd.Series) -> Entities:
        """Return the entities of these ids, which match keys as those of training did."""
        return Entities(ids, self._events.ignores_case)

    def _active_entities(self, label: Label, tables: Mapping[str, TypedTable], spool: Spool) -> TypedTable:
        """Return the entities that the query keeps and that are active, as training chose its rows."""
        moment = self._as_of or self._end_of_data(label, tables)
        with self._entity_table(tables, spool, filtered=True) as table:
            ids = whole_column(table, self._id.name)
            entities = self._entities(ids)
            id_column = table.profile.by_name[self._id.name]
            notes = []
            for keyed in self._events.tables:
                if keyed.name in tables:
                    require_columns(keyed, tables[keyed.name])
                    notes += check_keys(entities, id_column, self._events, keyed, tables[keyed.name])
            is_active = active_entities(label, self._events, tables, ids, moment)
            if not is_active.any():
                span = f"in the {label.active} before" if label.active else "before"
                raise InputError(
                    f"No entity has a row of {label.table!r} {span} {moment_text(moment)}, so there is "
                    "nobody to score. Check the date, and that the table is up to date."
                )
            return self._at(moment, taken_rows(table, np.flatnonzero(is_active), spool, notes), spool)

    def _described_entities(
        self,
        rows: str | pd.DataFrame,
        read: ReadOptions,
        tables: Mapping[str, TypedTable],
        spool: Spool,
        stack: ExitStack,
    ) -> TypedTable:
        """Return the given ids and times, with the entities' other columns.

        Those are the rows' own if the rows hold them all. Otherwise they are looked up in the source.
        """
        assert self._time
        keys = [replace(self._id, made_from=(), parts=()), self._time]
        underived = [column for column in self._needed if not column.made_from]
        ignored = [column.name for column in underived]
        open_rows = partial(open_scoring_table, rows, read=read, kinds=self._experiment.kinds, tables=tables)
        try:
            table = stack.enter_context(
                open_rows(underived, optional=[*keys, *self._optional], levels=self._model.levels)
            )
        except InputError as error:
            if not error.missing_columns:
                raise
            ignored = [name for name in ignored if name not in error.missing_columns]
            table = stack.enter_context(open_rows([], optional=keys))
        self._require_id(table)
        present = table.profile.by_name
        is_complete = all(column in underived and column.name in present for column in self._needed)
        wanted = self._optional if is_complete else [*self._needed, *self._optional]
        lacking = [column.name for column in wanted if not (is_complete and column.name in present)]
        if not lacking:
            return table

        table = self._looked_up(table, lacking, tables, spool)
        if ignored and not is_complete:
            message = (
                f"The given values of {listing(list(map(repr, ignored)))} were not used. The rows lack "
                "other columns that the model needs, so every column was looked up in the source. To use "
                "your own values, give all of the model's columns."
            )
            return with_notes(table, [Note(message, warning=True)])
        return table

    def _looked_up(
        self, rows: TypedTable, names: Sequence[str], tables: Mapping[str, TypedTable], spool: Spool
    ) -> TypedTable:
        """Return the rows with these columns of the entity table, in place of any of their own."""
        ids = whole_column(rows, self._id.name)
        n_rows = rows.profile.n_rows
        kept_names = [column.name for column in rows.profile.columns if column.name not in names]
        columns = [taken_column(rows, name, np.arange(n_rows), spool) for name in kept_names]
        with self._entity_table(tables, spool, filtered=False) as source:
            positions = self._entities(whole_column(source, self._id.name)).find(ids)
            found = [name for name in names if name in source.profile.by_name]
            columns += [taken_column(source, name, positions, spool) for name in found]
        notes = [note for note in source.profile.notes if note.column in found]
        unknown_ids = Entities(ids[positions == NO_ENTITY]).texts
        needed = [repr(column.name) for column in self._needed if column.name in names]
        if len(unknown_ids) and needed:
            examples = listing(
                [f"{text!r:.40}" for text in unknown_ids[:3].to_pylist()], total=len(unknown_ids)
            )
            message = (
                f"{source.profile.origin} has no row for {examples}. They were scored with a blank for "
                f"{listing(needed)}."
            )
            notes.append(Note(message, warning=True))
        return table_of(columns, n_rows, rows.profile, notes)

    def _require_id(self, table: Table) -> None:
        if self._id.name not in table.profile.by_name:
            raise InputError(
                f"{table.profile.origin}: the model needs the column {self._id.name!r}, to join each "
                "row to the experiment's other tables. Add it, or rename the column that holds it.",
                missing_columns=[self._id.name],
            )

    def _with_times(
        self, table: TypedTable, time: str, tables: Mapping[str, TypedTable], spool: Spool
    ) -> TypedTable:
        """Return the rows with a time for each: their own, else `as_of`, else the end of the label's data."""
        if time in table.profile.by_name:
            _require_times(table, time)
            return table
        if self._as_of:
            moment = self._as_of
        elif self._experiment.label:
            moment = self._end_of_data(self._experiment.label, tables)
        else:
            raise InputError(
                f"{table.profile.origin}: the model needs the column {time!r}, since it computes each row's "
                "features as of that time. Add it, or give all rows one time with --as-of.",
                missing_columns=[time],
            )
        if whole_column(table, self._id.name).dropna().duplicated().any():
            message = (
                f"Some values of {self._id.name!r} repeat, and the rows have no column {time!r}. All rows "
                f"are therefore scored as of {moment_text(moment)}. If a column holds each row's time, "
                f"rename it to {time!r}."
            )
            table = with_notes(table, [Note(message, warning=True)])
        return self._at(moment, table, spool)

    def _end_of_data(self, label: Label, tables: Mapping[str, TypedTable]) -> datetime:
        """Return the time to score as of when none is given, which is where the label's table ends."""
        keyed = self._events.table(label.table)
        require_columns(keyed, tables[label.table])
        extent = extent_of(tables[label.table], keyed)
        if keyed.period and extent.scoring_time > datetime.now(UTC).replace(tzinfo=None):
            # The newest period has not ended, so its rows hold only its totals so far.
            return extent.scoring_time - keyed.period.offset
        return extent.scoring_time

    def _at(self, moment: datetime, table: TypedTable, spool: Spool) -> TypedTable:
        """Return the table with this time in every row."""
        times = pa.array(np.full(table.profile.n_rows, moment, "datetime64[us]"), DATE)
        return with_columns(table, [new_column(str(self._events.time), times, spool)])

    def _key_notes(self, table: Table, tables: Mapping[str, TypedTable]) -> list[Note]:
        """Return warnings about ids that are blank, or that match none of the further tables.

        A few new entities are normal, and give no warning.
        """
        id_column = table.profile.by_name[self._id.name]
        notes = []
        if id_column.missing:
            message = (
                f"{self._id.name!r} is blank in {counted(id_column.missing, 'row')}. No events can be found "
                "for those rows, so their features are blank."
            )
            notes.append(Note(message, warning=True))
        entities = self._entities(whole_column(table, self._id.name))
        opened_tables = [keyed for keyed in self._events.tables if keyed.name in tables]
        mismatches = []
        for keyed in opened_tables:
            require_columns(keyed, tables[keyed.name])
            try:
                check_keys(entities, id_column, self._events, keyed, tables[keyed.name])
            except NoMatchingKeyError as error:
                mismatches.append(str(error))
        if mismatches and len(mismatches) == len(opened_tables):
            notes.append(
                Note(f"The rows were scored as if they had no events. {mismatches[0]}", warning=True)
            )
        return notes

    def _with_features(self, table: TypedTable, tables: Mapping[str, TypedTable], spool: Spool) -> TypedTable:
        """Return the table with each row's features from the further tables, and notes on their dates."""
        time = self._events.time
        times = whole_column(table, time) if time else None
        cutoffs = Cutoffs.of(whole_column(table, self._id.name), times, self._events)
        features = feature_columns(self._events.tables, self._recipes, tables, cutoffs)
        table = with_columns(table, [new_column(name, values, spool) for name, values in features])

        notes: list[Note] = []
        time_columns = (
            {"the rows": table.profile.by_name[time]} if time and not self._experiment.label else {}
        )
        for keyed in self._events.tables:
            if keyed.time and keyed.name in tables and times is not None:
                extent = extent_of(tables[keyed.name], keyed)
                is_declared = self._experiment.tables[keyed.name].period is not None
                notes += dated_table_notes(
                    keyed, tables[keyed.name], extent, times.drop_duplicates(), is_declared=is_declared
                )
                notes += late_row_notes(keyed, extent, times, allowed_silence(self._evidence, keyed.name))
                notes += recent_outage_notes(keyed, extent, times)
                since = newest_training_row(self._evidence) or 0
                refuse_lost_amounts(keyed, tables[keyed.name], self._recipes, times.drop_duplicates(), since)
                time_columns[repr(keyed.name)] = tables[keyed.name].profile.by_name[keyed.time]
        notes += zone_notes(time_columns)
        # Notes that training already gave about the same tables are not repeated.
        return with_notes(table, [note for note in notes if note not in self._known_notes])


def _require_times(table: Table, time: str) -> None:
    """Raise InputError unless every row has a usable time in the column `time`."""
    n_blank = table.profile.by_name[time].missing
    if n_blank:
        raise InputError(
            f"{table.profile.origin}: {time!r} is blank in {counted(n_blank, 'row')}. Features are computed "
            "as of each row's time, so give every row one."
        )
    time_column(table.profile, time, "time")
