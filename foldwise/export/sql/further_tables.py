"""The experiment's `tables` as stages of the exported SQL: each is typed, and goes through its own query."""

from collections.abc import Generator, Iterable, Iterator, Sequence

from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.table import SOURCE, Column
from foldwise.export.sql import cells, clocks
from foldwise.export.sql.coded_inputs import Ingredient, unless_codes_are_amounts
from foldwise.export.sql.misread_numbers import unless_numbers_are_misread
from foldwise.export.sql.query import named_columns, refuse_stored_order
from foldwise.export.sql.query_text import QueriedTable, query_source, write_query
from foldwise.export.sql.respelling import Respelling
from foldwise.export.sql.writer import Writer, placeholder, select
from foldwise.reading.sql.filters import FilterRole
from foldwise.reading.sql.join_keys import WORDS
from foldwise.reading.sql.needs import ColumnUse
from foldwise.reading.sql.queries import Query
from foldwise.reading.sql.scoring_query import for_scoring
from foldwise.reading.table_order import joined_by, own_query, reading_order


class FurtherTables:
    """A collector of the columns that later stages read from each table, which writes their stages."""

    def __init__(self, sql: Writer, evidence: Evidence) -> None:
        self._sql = sql
        self._experiment = evidence.experiment
        self._summaries = {summary.name: summary for summary in evidence.data.profile.tables}
        self._wanted: dict[str, set[str]] = {}
        self.expected: dict[str, Sequence[Column]] = {}  # `stages` fills in what each table must hold.

    def column(self, table: str, name: str) -> Column:
        return next(column for column in self._summaries[table].columns if column.name == name)

    def alias(self, name: str) -> str:
        """Return the name of a column in its table's stage."""
        return self._sql.alias("column", name)

    def read(self, table: str, names: Iterable[str]) -> str:
        """Record that these columns of a table are needed, and return the name of the stage that has them."""
        self._wanted.setdefault(table, set()).update(names)
        return self._sql.alias("foldwise_table", table)

    def joined(self, table: str, query: Query, results: Sequence[str]) -> QueriedTable:
        """Return a table with the columns that a query may read of it, to give these results."""
        columns = named_columns(self._summaries[table].columns, query, results)
        stage = self.read(table, (column.name for column in columns))
        return QueriedTable(stage, {self.alias(column.name): column for column in columns})

    def ingredient(self, table: str, column: Column) -> Ingredient | None:
        """Return where a table's column is, or None if no query has asked for it."""
        if column.name not in self._wanted.get(table, ()):
            return None
        return Ingredient(self.read(table, ()), f"t.{self.alias(column.name)}")

    def stages(self) -> list[tuple[str, str]]:
        """Return each stage's name and SELECT, with every table before those whose queries name it."""
        stages: list[tuple[str, str]] = []
        # The order is reversed, because a table's query may need more columns of the tables before it.
        for name in reversed(reading_order(self._experiment)):
            if name in self._wanted:
                stages[:0] = self._stages_of(name)
        return stages

    def _stages_of(self, name: str) -> Iterator[tuple[str, str]]:
        """Yield the name and the SELECT of each stage of one table. The last types its columns."""
        sql = self._sql
        wanted = [column for column in self._summaries[name].columns if column.name in self._wanted[name]]
        blanks = self._experiment.tables[name].read.blanks
        query = own_query(self._experiment, name)
        if query is None:
            self.expected[name] = wanted
            sql.require_distinct(column.name for column in wanted)
            cell_sql = {column.name: f"t.{sql.name(column.name)}" for column in wanted}
            table = unless_numbers_are_misread(sql, placeholder(name), wanted, blanks)
        else:
            table = sql.alias("foldwise_query", name)
            cell_sql = yield from self._query_stages(name, query, wanted, table)
        typed = [(self.alias(each.name), self._typed(name, cell_sql[each.name], each)) for each in wanted]
        last = self.read(name, ())
        stage = sql.alias("foldwise_typed", name)
        respelling = Respelling(sql, stage)
        for column in wanted:
            if self._merges_spellings(name, column):
                respelling.merge(self.alias(column.name), column)
        if respelling:
            yield stage, select(typed, table)
            yield from respelling.stages(last, [alias for alias, _ in typed])
        else:
            yield last, select(typed, table)

    def _query_stages(
        self, name: str, query: Query, wanted: Sequence[Column], stage: str
    ) -> Generator[tuple[str, str], None, dict[str, str]]:
        """Yield the stages of a table's own query, and return the name of each wanted column in the last."""
        sql = self._sql
        source_columns = self._summaries[name].source_columns
        names = [column.name for column in wanted]
        others = {other: summary.columns for other, summary in query.among(self._summaries).items()}
        columns_by_table = {SOURCE: source_columns, **others} if others else {}
        joinable = {table: [column.name for column in columns] for table, columns in columns_by_table.items()}
        present = [column.name for column in source_columns]
        plan = for_scoring(query, names, present, final_filters=FilterRole.SHAPES, joinable=joinable)
        needs = (
            named_columns(source_columns, plan.query, names)
            if plan.column_use == ColumnUse.NAMED
            else list(source_columns)
        )
        source = query_source(sql, sql.alias("foldwise_source", name), needs)
        blanks = self._experiment.tables[name].read.blanks
        try:
            refuse_stored_order(plan)
            sql.require_distinct(column.name for column in needs)
            merged = [column.name for column in needs if self._merges_spellings(name, column)]
            written = write_query(sql, plan, source, wanted, self.joined, blanks, merged)
        except InputError as error:
            raise InputError(f"tables.{name}: {error}") from None

        self.expected[name] = needs
        typed = []
        for alias, column in source.columns.items():
            cell = f"t.{sql.name(column.name)}"
            value = self._typed(name, cell, column)
            if written.as_integers:
                value = cells.as_integer(sql, value, cell, column)
            typed.append((alias, value))
        yield source.stage, select(typed, unless_numbers_are_misread(sql, placeholder(name), needs, blanks))
        yield from written.stages
        results = {written.aliases[column.name]: column for column in wanted}
        unchecked = sql.alias("foldwise_unchecked", name)
        checked = unless_codes_are_amounts(sql, unchecked, results, name, needs, blanks, self.ingredient)
        if checked:
            yield unchecked, written.select
        yield stage, checked or written.select
        return written.aliases

    def _keeps_spellings(self, table: str, column: Column) -> bool:
        """Return whether the column is the table's key, or holds words by which a query joins the table."""
        key = self._experiment.tables[table].key
        if key and matching_names(key, [column.name]):
            return True
        return column.kind in WORDS and column.name.lower() in joined_by(self._experiment, table)

    def _merges_spellings(self, table: str, column: Column) -> bool:
        return column.kind in WORDS and not column.levels and not self._keeps_spellings(table, column)

    def _typed(self, table: str, cell: str, column: Column) -> str:
        keys = self._experiment.tables[table]
        if self._keeps_spellings(table, column):
            return cells.as_key(self._sql, cell, column, keys.read.blanks, keys.kinds)
        value = cells.as_typed(self._sql, cell, column, keys.read.blanks)
        return clocks.unless_zone_has_changed(self._sql, value, cell, column)
