"""Decides whether a table may be written. A table that might be an input is treated as one."""

import re
from collections.abc import Collection, Iterable

from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError, suggestion
from foldwise.core.redaction import public_address
from foldwise.reading.destinations.database import Database, TargetTable
from foldwise.reading.destinations.places import Destination, Input


def find_target(database: Database, destination: Destination) -> TargetTable:
    """Return the table that the destination names, as `name` or `schema.name`, ignoring case."""
    schema = database.usual_schema
    name = str(destination.table)
    if "." in name:
        wanted, _, name = name.partition(".")
        schemas = database.schemas()
        found = _matching_name(wanted, schemas)
        if found is None:
            raise InputError(
                f"{destination.origin}: there is no schema {wanted!r}. {suggestion(wanted, schemas)}"
            )
        schema = found
    if not name.strip():
        raise InputError(f"{destination.origin}: the table's name is empty. Give it as NAME or SCHEMA.NAME.")
    view = _matching_name(name, database.views(schema))
    if view:
        raise InputError(f"{destination.origin}: {view!r} is a view. Choose another name for the scores.")
    existing = _matching_name(name, database.tables(schema))
    if existing is None:
        return TargetTable(schema, name)
    return TargetTable(schema, existing, exists=True, is_ours=database.is_ours(schema, existing))


def permitted_target(database: Database, destination: Destination, inputs: Iterable[Input]) -> TargetTable:
    """Return the table to write, or raise if it must be kept.

    An input is always kept. So is a table that foldwise did not write, unless `replace` is set.
    """
    target = find_target(database, destination)
    for each in inputs:
        reason = _reason_to_keep(database, target, each)
        if reason:
            raise InputError(
                f"{destination.origin}: the table {target.name!r} {reason} An input is never replaced. "
                "Choose another name for the scores."
            )
    if target.exists and not (target.is_ours or destination.replace):
        raise InputError(
            f"{destination.origin}: the table {target.name!r} was not written by foldwise, so it is left as "
            "it is. Choose another name, or replace it once by running the command with --replace."
        )
    return target


def _reason_to_keep(database: Database, target: TargetTable, read: Input) -> str | None:
    """Return how the input may depend on the table, as the end of a sentence, or None if it does not."""
    origin = public_address(read.source)
    try:
        usual_schemas = database.schemas_read_by(read.source)
        caveat = ""
    except InputError:
        usual_schemas = [target.schema]
        caveat = " That address cannot be filled in from this environment, so it may be this database."
    if usual_schemas is None:
        return None
    if read.table is None:
        if not _may_be_the_only_table(database, target, usual_schemas):
            return None
        return f"may be the one that is read from {origin}, since that source has no `read.table`.{caveat}"
    if _may_refer_to(read.table, target.schema, target.name, usual_schemas):
        return f"is read from {origin}.{caveat}"
    if target.exists and _is_behind_view(database, target, read.table, usual_schemas):
        return f"is behind the view {read.table!r}, which is read from {origin}.{caveat}"
    return None


def _may_refer_to(wanted: str, schema: str, name: str, usual_schemas: Collection[str]) -> bool:
    """Return whether a source whose `read.table` is `wanted` could be reading this table."""
    spellings = [f"{schema}.{name}", *([name] if schema in usual_schemas else [])]
    return bool(matching_names(wanted, spellings))


def _may_be_the_only_table(database: Database, target: TargetTable, usual_schemas: Collection[str]) -> bool:
    """Return whether a source that names no table could read this one, or a view of it."""
    if not (target.exists and target.schema in usual_schemas):
        return False
    if not target.is_ours:
        return True
    # Reading passes over tables of scores, unless there is nothing else.
    return not any(
        database.views(schema) or not all(database.is_ours(schema, name) for name in database.tables(schema))
        for schema in usual_schemas
    )


def _is_behind_view(
    database: Database, target: TargetTable, wanted: str, usual_schemas: Collection[str]
) -> bool:
    """Return whether `wanted` is a view whose definition names the table, or names a view that does."""
    named_schemas = matching_names(wanted.partition(".")[0], database.schemas())
    views = {
        (schema, name): definition
        for schema in {target.schema, *usual_schemas, *named_schemas}
        for name, definition in database.views(schema).items()
    }
    waiting = [view for view in views if _may_refer_to(wanted, *view, usual_schemas)]
    while waiting:
        definition = views.pop(waiting.pop(), "")
        if _mentions(definition, target.name):
            return True
        waiting += [view for view in views if _mentions(definition, view[1])]
    return False


def _mentions(sql: str, name: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(name)}(?!\w)", sql, re.IGNORECASE) is not None


def _matching_name(wanted: str, names: Collection[str]) -> str | None:
    """Return the name that matches `wanted`, exactly or else ignoring case, or None."""
    if wanted in names:
        return wanted
    return next((name for name in names if name.lower() == wanted.lower()), None)
