"""Which of a query's columns a single row of the source is enough for."""

from collections.abc import Sequence

from foldwise.core.table import Column
from foldwise.reading.sql.queries import Query
from foldwise.reading.sql.scoring_query import depends_on_other_rows


def sources_of_columns(
    sql: str, columns: Sequence[Column], target: str | None
) -> dict[str, list[str] | None]:
    """Return the source's columns that each derived column is made from, or None if it takes other rows."""
    mixes_rows = depends_on_other_rows(Query.parse(sql))
    return {
        column.name: None if mixes_rows else [name for name, _ in column.made_from if name != target]
        for column in columns
        if column.made_from
    }
