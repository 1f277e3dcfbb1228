"""Stops the exported statement at a table that breaks the experiment's `expect`, as `predict` stops."""

from collections.abc import Iterator, Mapping
from warnings import warn

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.table import SOURCE, Column
from foldwise.export.sql.query import typed_for_query
from foldwise.export.sql.query_text import in_dialect, query_source
from foldwise.export.sql.query_values import NotPortableError
from foldwise.export.sql.writer import Writer, indented, select
from foldwise.reading.sql.expectations import columns_tested
from foldwise.reading.sql.queries import Query


class Expectations:
    """The tests of the `expect` conditions that a statement can make."""

    def __init__(self, sql: Writer, evidence: Evidence, rows: str, cells: Mapping[str, str]) -> None:
        """Write the tests for the stage `rows`. `cells` has the SQL of each of its columns, by name."""
        self._sql = sql
        self._evidence = evidence
        self._rows = rows
        self._cells = cells
        self.stages: list[tuple[str, str]] = []  # The name and the SELECT of each.
        self.conditions: list[str] = []  # Each is true, or ends the statement with an error.
        self.remarks: list[str] = []  # For the statement's comment.
        for name, condition, columns in self._for_scoring():
            self._add(name, condition, columns)

    def _for_scoring(self) -> Iterator[tuple[str, str, list[Column]]]:
        """Yield each expectation that is not about the target, with its condition and its columns."""
        experiment = self._evidence.experiment
        for name, condition in experiment.expect.items():
            columns = columns_tested({name: condition}, self._evidence.data.profile.columns)
            if all(column.name != experiment.target for column in columns):
                yield name, condition.strip().rstrip(";"), columns

    def _add(self, name: str, condition: str, columns: list[Column]) -> None:
        sql = self._sql
        untested = f"It does not test the expectation {name}: {condition}"
        # The table may lack a column that the model does not read, and then `predict` skips the test too.
        if any(column.name not in self._cells for column in columns):
            self.remarks.append(untested)
            return

        # A SELECT needs a column, even if the condition only counts rows.
        columns = columns or list(self._evidence.model.inputs[:1])
        source = query_source(sql, sql.alias("foldwise_expected", name), columns)
        # The condition gets its own lines, so that a comment at its end cannot swallow the rest.
        query = Query.parse(f"SELECT (\n{condition}\n) AS foldwise_met FROM source")
        try:
            written = in_dialect(sql, query, {SOURCE: source}, ["foldwise_met"])
        except NotPortableError as error:
            warn(
                f"The statement does not test the expectation {name!r}, because `{str(error)[:80]}` may mean "
                f"something else in {sql.dialect.title}. Test it in the warehouse.",
                stacklevel=2,
            )
            self.remarks.append(untested)
            return

        typed = []
        for alias, column in source.columns.items():
            cell = self._cells[column.name]
            value = typed_for_query(sql, cell, column, self._evidence, as_integers=written.as_integers)
            typed.append((alias, value))
        self.stages.append((source.stage, select(typed, self._rows)))
        breaches = f"(\n{indented(written.select)}\n) AS t\nWHERE NOT {written.aliases['foldwise_met']}"
        self.conditions.append(sql.unless_any(breaches, f"the expectation {name} does not hold"))
        self.remarks.append(f"It stops if a row breaks the expectation {name}: {condition}")
