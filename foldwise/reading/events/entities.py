"""Prepares the table of entities from which `label` builds its rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from foldwise.core.data.column_uses import is_text
from foldwise.core.data.roles import find_column, matching_names, why_an_identifier
from foldwise.core.errors import InputError
from foldwise.core.experiment import CUTOFF_TIME, DATAFRAME, Experiment
from foldwise.core.table import Column, Note, Profile, Table
from foldwise.core.wording import counted, listing
from foldwise.reading.events.columns import table_of, taken_column, taken_rows, whole_column
from foldwise.reading.events.keyed_tables import has_source_of
from foldwise.reading.events.keys import NO_ENTITY, Entities
from foldwise.reading.events.spellings import refuse_two_spellings
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.spool import Spool


def id_column(experiment: Experiment, profile: Profile) -> Column:
    """Return the column that the further tables' keys refer to."""
    column = profile.by_name[find_column(experiment.id[0], profile.by_name, key="id", origin=profile.origin)]
    if column.missing == profile.n_rows:
        raise InputError(f"{profile.origin}: the id {column.name!r} is blank in every row.")
    return column


def entity_table(
    experiment: Experiment, source: TypedTable, tables: Mapping[str, Table], spool: Spool
) -> TypedTable:
    """Return the source with one row for each entity, or raise if it repeats some.

    A source that is itself a table of events gives its distinct ids, in ascending order, and no more.
    """
    profile = source.profile
    name = id_column(experiment, profile).name
    ids = whole_column(source, name)
    entities = Entities(ids)
    has_id = entities.codes != NO_ENTITY
    repeats = int(has_id.sum()) > len(entities)
    event_table = _event_table_among(experiment, profile, tables, repeats)
    if event_table:
        if ids.dtype.kind != "f":
            refuse_two_spellings(entities.texts, name, profile.origin)
        first_rows = ids[has_id].groupby(entities.codes[has_id]).head(1).sort_values().index.to_numpy()
        note = Note(
            f"The source is the event table {event_table!r}, so only the entities' ids are taken from it."
        )
        entity_notes = tuple(each for each in profile.notes if each.column in (None, name))
        like = replace(profile, notes=entity_notes)
        return table_of([taken_column(source, name, first_rows, spool)], len(first_rows), like, [note])
    refuse_repeats(entities, name, profile.origin)
    if has_id.all():
        return source
    note = Note(f"Left out {counted(int((~has_id).sum()), 'row')} with a blank id {name!r}.", warning=True)
    return taken_rows(source, np.flatnonzero(has_id), spool, [note])


def refuse_repeats(entities: Entities, id_name: str, origin: str) -> None:
    """Raise if an entity has more than one row."""
    counts = np.bincount(entities.codes[entities.codes != NO_ENTITY])
    repeated = np.flatnonzero(counts > 1)
    if len(repeated):
        examples = [
            f"{entities.texts[int(code)].as_py()!r:.40} ({counts[code]:,} rows)" for code in repeated[:3]
        ]
        raise InputError(
            f"{origin}: `label` needs one row for each entity, but {id_name!r} repeats: "
            f"{listing(examples, total=len(repeated))}. Keep one row for each with SELECT DISTINCT ON (id) "
            "in `query`. If the rows are changes over time, put them in `tables`."
        )


def _event_table_among(
    experiment: Experiment, source: Profile, tables: Mapping[str, Table], repeats: bool
) -> str | None:
    """Return the name of the dated table whose rows the source holds, if there is one.

    An entity table may be a dated table too, with the sign-up as its one event. So ids must repeat, unless
    the table is the label's.
    """
    for name, further in experiment.tables.items():
        is_label_table = experiment.label is not None and name == experiment.label.table
        if not (further.key and further.time and (repeats or is_label_table)):
            continue
        profile = tables[name].profile
        if has_source_of(experiment, further) and further.source != DATAFRAME:
            is_same = repeats or bool(matching_names(further.time, source.by_name))
        elif repeats:
            is_same = source.by_name.keys() <= {
                each.name for each in (*profile.before_query, *profile.columns)
            }
        else:
            is_same = source.fingerprint == profile.fingerprint
        if is_same:
            return name
    return None


def carried_columns(experiment: Experiment, entities: Profile) -> tuple[list[str], list[Note]]:
    """Return the entity table's columns that are copied to each of an entity's rows, and any note.

    The id is not among them. Nor is a column that never repeats in the entity table, unless the experiment
    names it. Such a column is a further id, but among the rows it would repeat, and so would pass for a
    feature.
    """
    for new_name in (str(experiment.target), CUTOFF_TIME):
        if matching_names(new_name, entities.by_name):
            other_remedy = "" if new_name == CUTOFF_TIME else ", or give the target another name"
            raise InputError(
                f"{entities.origin}: it has a column {new_name!r}, and `label` makes a column of that name. "
                f"Remove the source's column with SELECT * EXCLUDE in `query`{other_remedy}."
            )
    keys = (*experiment.features, *experiment.exclude, *experiment.slices, *experiment.kinds)
    keys += experiment.protected
    keys += tuple(filter(None, (experiment.group, experiment.weight, experiment.exposure)))
    named = {found for key in keys for found in matching_names(key, entities.by_name)}
    others = [column for column in entities.columns if column != id_column(experiment, entities)]
    further_ids = [
        column.name
        for column in others
        if column.name not in named
        and not is_text(column)
        and why_an_identifier(column, entities.n_rows, experiment)
    ]
    carried = [column.name for column in others if column.name not in further_ids]
    if not further_ids:
        return carried, []
    note = Note(f"Left out {listing(list(map(repr, further_ids)))}, which only identify the entities.")
    return carried, [note]
