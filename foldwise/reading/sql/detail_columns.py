"""Finds the columns by which a saved model can tell the source's rows from the groups that a query makes."""

from foldwise.core.table import Profile
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.sql.queries import Query
from foldwise.reading.sql.sources_of_columns import group_keys
from foldwise.reading.sql.syntax import lowered

ROWS_INSPECTED = 20_000


def detail_columns(query: Query, source: TypedTable, result: Profile) -> tuple[str, ...]:
    """Return the source's columns that vary within a group, and that the query's result does not have.

    A group has no one value of such a column, as a customer has no one order number. The result is empty
    unless the query groups rows and gives a column that it makes the name of a source column.
    """
    names = {name.lower(): name for name in source.profile.by_name}
    if names.keys().isdisjoint(dict(query.definitions)):
        return ()
    keys = [names.get(key, "") for key in group_keys(query.sql)]
    if not keys or not all(keys):
        return ()
    kept = lowered([*result.by_name, *keys])
    dropped = [name for name in names.values() if name.lower() not in kept]
    rows = next(source.batches([*keys, *dropped])).head(ROWS_INSPECTED)
    most_values = rows.groupby(keys, observed=True)[dropped].nunique().max()
    return tuple(name for name in dropped if most_values[name] > 1)
