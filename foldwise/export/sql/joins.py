"""Long look-ups as joins. An engine tries a CASE's branches in turn, but finds a list's row by its hash."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from foldwise.export.sql.writer import Writer, indented, select


class Stage(NamedTuple):
    """A stage that adds columns to the stage before it, `t`, perhaps from a joined table, `listed`."""

    name: str
    columns: list[tuple[str, str]]  # Each name with its SQL.
    join: str = ""

    def after(self, previous: str) -> str:
        """Return the stage's SELECT."""
        return select([("t.*", "t.*"), *self.columns], f"{previous} AS t{self.join}")


def left_join(sql: Writer, query: str, keys: Mapping[str, str]) -> str:
    """Return a join to the one row of the query, if any, whose columns equal the SQL in `keys`."""
    condition = " AND ".join(f"listed.{name} = {value}" for name, value in keys.items())
    return f"\nLEFT JOIN {for_look_ups(sql, query, keys)} AS listed ON {condition}"


def for_look_ups(sql: Writer, query: str, keys: Iterable[str]) -> str:
    """Return the query in brackets, in a form that the engine indexes by these unique columns."""
    if sql.dialect.name == "sqlite":
        # Its planner can take a long list for an empty one, and then scans it for every row.
        query = f"SELECT * FROM (\n{indented(query)}\n) GROUP BY {', '.join(keys)}"
    return f"(\n{indented(query)}\n)"


def constant_table(sql: Writer, columns: Mapping[str, Iterable[str]]) -> str:
    """Return a SELECT of constants, given as each column's name and the SQL of its cells."""
    rows = list(zip(*columns.values(), strict=True))
    names = list(columns)
    if sql.dialect.name == "bigquery":
        fields = ", ".join(
            f"{name} {_bigquery_type(cell)}" for name, cell in zip(names, rows[0], strict=True)
        )
        return f"SELECT * FROM UNNEST(ARRAY<STRUCT<{fields}>>[\n{_listed(rows)}\n])"
    values = f"(VALUES\n{_listed(rows)}\n)"
    if sql.dialect.name == "sqlite":
        return select([(name, f"column{place}") for place, name in enumerate(names, 1)], values)
    return f"SELECT * FROM {values} AS constants ({', '.join(names)})"


def _listed(rows: Sequence[Sequence[str]]) -> str:
    return ",\n".join(f"({', '.join(row)})" for row in rows)


def _bigquery_type(constant: str) -> str:
    return "STRING" if constant.startswith("'") else "FLOAT64"
