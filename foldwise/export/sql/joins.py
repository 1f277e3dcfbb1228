"""Long look-ups as joins. An engine tries a CASE's branches in turn, but finds a list's row by its hash."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from foldwise.export.sql.writer import Writer, indented, select


class Stage(NamedTuple):
    """Adds columns to the stage before it, `t`, perhaps from one row of another table, `listed`."""

    name: str
    columns: list[tuple[str, str]]  # Each name with its SQL.
    join: str = ""

    def after(self, previous: str) -> str:
        """Return the stage's SELECT."""
        return select([("t.*", "t.*"), *self.columns], f"{previous} AS t{self.join}")


def left_join(query: str, condition: str) -> str:
    return f"\nLEFT JOIN (\n{indented(query)}\n) AS listed ON {condition}"


def constant_table(sql: Writer, columns: Mapping[str, Iterable[str]]) -> str:
    """Return a SELECT of constants, given as each column's name and the SQL of its cells. No rows repeat."""
    rows = list(zip(*columns.values(), strict=True))
    names = list(columns)
    if sql.dialect.name == "bigquery":
        fields = ", ".join(
            f"{name} {_bigquery_type(cell)}" for name, cell in zip(names, rows[0], strict=True)
        )
        return f"SELECT * FROM UNNEST(ARRAY<STRUCT<{fields}>>[\n{_listed(rows)}\n])"
    values = f"(VALUES\n{_listed(rows)}\n)"
    if sql.dialect.name == "sqlite":
        named = select([(name, f"column{place}") for place, name in enumerate(names, 1)], values)
        # Its planner takes a list of over 32,767 rows for an empty one, and would scan it for every row.
        return f"{named}\nGROUP BY {', '.join(names)}"
    return f"SELECT * FROM {values} AS constants ({', '.join(names)})"


def _listed(rows: Sequence[Sequence[str]]) -> str:
    return ",\n".join(f"({', '.join(row)})" for row in rows)


def _bigquery_type(constant: str) -> str:
    return "STRING" if constant.startswith("'") else "FLOAT64"
