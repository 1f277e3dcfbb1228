"""A model as one SELECT, whose stages (CTEs) follow `predict`: cells, features, scores, predictions."""

import re
from collections.abc import Iterator, Mapping, Sequence

import sqlglot
from sqlglot import exp

from foldwise.core.errors import InputError, suggestion
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import Tree
from foldwise.core.table import SOURCE, Column
from foldwise.core.tasks import CLUSTERING, DECOMPOSITION
from foldwise.core.tasks.classification import labels, predict_classes
from foldwise.export.sql import cells, clocks
from foldwise.export.sql.coded_inputs import unless_codes_are_amounts
from foldwise.export.sql.dialects import Dialect, find_dialect
from foldwise.export.sql.events import EventStages
from foldwise.export.sql.expectations import Expectations
from foldwise.export.sql.further_tables import FurtherTables
from foldwise.export.sql.misread_numbers import unless_numbers_are_misread
from foldwise.export.sql.query import derive
from foldwise.export.sql.repeated_codes import unless_codes_repeat
from foldwise.export.sql.scores import scores
from foldwise.export.sql.terms import TermWriter
from foldwise.export.sql.writer import LINE_BREAK, Writer, case, indented, number, placeholder, select
from foldwise.report.formats import printable
from foldwise.scoring import Scorer

Columns = list[tuple[str, str]]
JINJA = re.compile(r"\{[{%#]")
END_OF_RAW = re.compile(r"\{%[-+]?\s*endraw")
# No exponent below -LARGEST_EXPONENT is computed, because PostgreSQL raises an error when EXP underflows.
LARGEST_EXPONENT = 700


def as_sql(
    evidence: Evidence, title: str, version: int | None, dialect: str, tables: Mapping[str, str]
) -> str:
    """Return the SQL statement that scores a table with the model.

    `tables` has the warehouse's name for the source and for any further table. `title` opens the statement's
    comment, and `version`, if given, becomes the column `model_version`.
    """
    known_tables = [SOURCE, *evidence.experiment.tables]
    for name in tables:
        if name not in known_tables:
            raise InputError(
                f"{evidence.experiment.name} has no table {name!r}. {suggestion(name, known_tables)}"
            )
    sql = Writer(find_dialect(dialect))
    statement = _Statement(sql, evidence)
    final_select = statement.predictions(version)
    text = "\n".join([*statement.comment(title), f"WITH {', '.join(statement.stages)}", final_select])
    names = {name: sql.name(name) for name in evidence.experiment.tables}
    names |= {name: _table_name(table, sql) for name, table in {SOURCE: "source", **tables}.items()}
    if JINJA.search(text):
        # dbt would run such a name or level as a template. To an engine, these marks are comments.
        if END_OF_RAW.search(text):
            raise InputError("A name or a level holds `{% endraw %}`, which dbt would run. Rename it.")
        text = "-- {% raw %}\n" + text + "\n-- {% endraw %}"
        names = {name: "/* {% endraw %} */ " + table + " /* {% raw %} */" for name, table in names.items()}
    for name, table in names.items():
        text = text.replace(f"FROM {placeholder(name)} ", f"FROM {table} ")
    text = text.replace(LINE_BREAK, "\n") + "\n"
    _refuse_too_long(text, sql.dialect)
    return text


def _refuse_too_long(text: str, dialect: Dialect) -> None:
    size = len(text.encode())
    if dialect.longest_statement and size > dialect.longest_statement:
        raise InputError(
            f"The model takes {size / 1e6:.1f} MB of SQL, and {dialect.title} runs no statement over "
            f"{dialect.longest_statement / 1e6:.0f} MB. Train a smaller model, or use `--model additive`."
        )


def _table_name(table: str, sql: Writer) -> str:
    """Return the table's name in the dialect's spelling. A dbt reference in `{{ }}` is kept as it is."""
    if re.fullmatch(r"\{\{.*\}\}", table.strip()):
        return table.strip()
    try:
        return sqlglot.parse_one(table, sql.dialect.name, into=exp.Table).sql(sql.dialect.name)
    except sqlglot.errors.SqlglotError:
        raise InputError(
            f"{table!r} is not a table's name in {sql.dialect.title}. Quote it as you would in a query."
        ) from None


class _Statement:
    """A builder of the scoring statement, which adds one stage (a CTE) at a time."""

    last: str  # What the next stage reads.
    cell: dict[str, str]  # The SQL of each column in `last`, until the cells are typed.

    def __init__(self, sql: Writer, evidence: Evidence) -> None:
        """Add the stages from the source to the features. `predictions` adds the rest."""
        self.sql = sql
        self.model = evidence.model
        self.stages = list[str]()
        self.blanks = evidence.experiment.read.blanks
        self.carried = Scorer(evidence).carried
        wanted = list({column.name: column for column in (*self.carried, *self.model.inputs)}.values())
        # The date columns whose time of day, weekday or time of year is read, and so needed in local time.
        self.clocked = clocks.clocked_columns(self.model)
        self.tables = FurtherTables(sql, evidence)
        self.remarks: list[str] = []  # Comments for the statement's header.
        self.keys: set[str] = set()  # The columns by which events are found.
        if evidence.data.profile.events:
            events = EventStages(sql, evidence, wanted, self.tables)
            self._read_source(evidence, events.source_columns)
            for name, query in events.stages(self.last, self.cell):
                self.stages.append(self._named(name, query, once=True))
                self.last = name
            self.cell = events.aliases
            self.remarks.append(events.remark)
            self.keys = set(
                filter(None, [evidence.data.profile.events.entity, evidence.data.profile.events.time])
            )
        else:
            self._read_source(evidence, wanted)
        # The further tables come first, but only now is it known which of their columns are read.
        self.stages[:0] = [self._named(name, query, once=True) for name, query in self.tables.stages()]
        self.passed = [(sql.alias("id", each.name), self.cell[each.name]) for each in self.carried]
        expectations = Expectations(sql, evidence, self.last, self.cell)
        self.stages += [self._named(name, query, once=False) for name, query in expectations.stages]
        self.remarks += expectations.remarks
        typed = [*map(self._typed, self.model.inputs), *map(self._clock, self.clocked)]
        self._stage("cells", typed, once=True, conditions=expectations.conditions)
        exposure = self.model.features.exposure
        if exposure:
            self.passed.append((sql.alias("exposure", ""), sql.alias("cell", exposure)))
        self.terms = TermWriter(sql, self.model)
        uncoded = unless_codes_repeat(self.terms, self.model.features, self.last)
        self._stage("features", self.terms.features(), once=True, conditions=uncoded)

    def _read_source(self, evidence: Evidence, wanted: list[Column]) -> None:
        """Add the stages that derive the `wanted` columns from the source, and record the SQL of each."""
        sql = self.sql
        self.expected = wanted
        self.last = unless_numbers_are_misread(sql, placeholder(SOURCE), wanted, self.blanks)
        # The names are qualified, because SQLite reads an unknown quoted name as a string.
        self.cell = {column.name: f"t.{sql.name(column.name)}" for column in wanted}
        self.in_utc = frozenset[str]()
        if evidence.experiment.query:
            derived = derive(sql, evidence, wanted, self.tables.joined)
            self.remarks.append(derived.remark)
            self.in_utc = derived.in_utc
            table = unless_numbers_are_misread(sql, placeholder(SOURCE), derived.needs, self.blanks)
            self._add("source", select(derived.source, table), once=True)
            self.stages += [self._named(name, query, once=True) for name, query in derived.written.stages]
            self._add("query", derived.written.select)
            self.expected = derived.needs
            self.cell = derived.written.aliases
            results = {self.cell[column.name]: column for column in wanted}
            checked = unless_codes_are_amounts(
                sql, self.last, results, SOURCE, derived.needs, self.blanks, self.tables.ingredient
            )
            if checked:
                self._add("checked", checked)
        sql.require_distinct(column.name for column in self.expected)

    def _add(self, name: str, query: str, *, once: bool = False) -> None:
        self.last = f"foldwise_{name}"
        self.stages.append(self._named(self.last, query, once=once))

    def _named(self, name: str, query: str, *, once: bool) -> str:
        """Return the query as a CTE. With `once`, it is materialized in engines that need to be told."""
        kind = "AS MATERIALIZED" if once and self.sql.dialect.materializes else "AS"
        return f"{name} {kind} (\n{indented(query)}\n)"

    def _stage(
        self, name: str, columns: Columns, *, once: bool = False, conditions: Sequence[str] = ()
    ) -> None:
        """Add a stage that gives these columns, and passes on the ids and the exposure."""
        query = select([*self.passed, *columns], self.last)
        if conditions:
            query += f"\nWHERE {' AND '.join(conditions)}"
        self._add(name, query, once=once)
        self.passed = [(alias, alias) for alias, _ in self.passed]

    def _typed(self, column: Column) -> tuple[str, str]:
        """Return the alias and the SQL of an input column, converted to the type that the model reads."""
        sql = self.sql
        cell = self.cell[column.name]
        if column.kind == "numeric":
            value = cells.as_number(sql, cell, column, self.blanks)
        elif column.kind == "date":
            value = cells.as_timestamp(sql, cell, column, self.blanks)
        else:
            value = cell
        if column.name in self.model.features.levels:
            value = cells.as_restored_text(sql, value, column, self.model.levels[column.name], self.blanks)
        elif column.name in self.model.features.words:
            value = sql.as_text(value)
        return sql.alias("cell", column.name), value

    def _clock(self, column: Column) -> tuple[str, str]:
        """Return the alias and the SQL of a date column's local time."""
        cell = self.cell[column.name]
        value = clocks.as_clock(self.sql, cell, column, self.blanks)
        if column.name in self.in_utc:
            value = clocks.in_zone(
                self.sql, cells.as_timestamp(self.sql, cell, column, self.blanks), column.zone
            )
        value = clocks.unless_clock_is_lost(self.sql, value, cell, column, self.last)
        return self.sql.alias("clock", column.name), value

    def predictions(self, version: int | None) -> str:
        """Add the stages that compute the scores, and return the final SELECT."""
        sql = self.sql
        score_expressions = scores(self.model.predictor, self.terms)
        for stage in self.terms.joins(features=self.last):
            self._add(stage.name, stage.after(self.last), once=True)
        names = (
            ["score"]
            if len(score_expressions) == 1
            else [f"score_{k}" for k in range(1, len(score_expressions) + 1)]
        )
        self._stage("scores", list(zip(names, score_expressions, strict=True)), once=True)
        columns = self._outputs(self.model, names)
        if version is not None:
            columns.append(("model_version", str(version)))
        output_names = {name for name, _ in columns}
        ids = [
            (("id_" if each.name in output_names else "") + each.name, sql.alias("id", each.name))
            for each in self.carried
        ]
        if sql.dialect.name == "bigquery":
            sql.require_distinct(name for name, _ in (*ids, *columns))
        return select([(sql.name(name), value) for name, value in (*ids, *columns)], self.last)

    def _outputs(self, model: Model, names: list[str]) -> Columns:
        """Return the name and the SQL of each output column, given the names of the score columns.

        For a classifier, this may add stages that turn the scores into probabilities.
        """
        # Without the cast, PostgreSQL would treat a sum of constants as a decimal.
        doubles = [self.sql.cast(name, "double") for name in names]
        if model.task is DECOMPOSITION:
            return [(f"pc{k}", value) for k, value in enumerate(doubles, 1)]
        if model.task is CLUSTERING:
            return [("prediction", self._best(names, [str(k) for k in range(len(names))]))]
        if not model.features.classes:
            value = f"EXP({doubles[0]})" if model.family.log_link else doubles[0]
            exposed = case([("exposure >= 0", f"exposure * {value}")])
            return [("prediction", exposed if model.features.exposure else value)]
        classes = model.features.classes
        class_literals = [self.sql.literal(label) for label in labels(classes).tolist()]
        headers = ["probability"] if len(classes) == 2 else [f"probability_{label}" for label in classes]
        if isinstance(model.predictor, Tree):
            return list(
                zip(["prediction", *headers], self._by_leaf(model.predictor, class_literals), strict=True)
            )
        if len(classes) == 2:
            limits = [(f"score < -{LARGEST_EXPONENT}", "0"), (f"score > {LARGEST_EXPONENT}", "1")]
            self._stage(
                "probabilities", [("positive_probability", case(limits, f"1 / (1 + EXP(-{doubles[0]}))"))]
            )
            cutoff = number(model.cutoff)
            predicted_class = case(
                [
                    (f"positive_probability >= {cutoff}", class_literals[1]),
                    (f"positive_probability < {cutoff}", class_literals[0]),
                ]
            )
            return [("prediction", predicted_class), ("probability", "positive_probability")]
        greatest = f"{self.sql.dialect.greatest}({', '.join(names)})"
        self._stage("greatest", [*((name, name) for name in names), ("greatest_score", greatest)])
        odds = [f"odds_{k}" for k in range(1, len(names) + 1)]
        exponentials = [
            case([(f"{each} - greatest_score < -{LARGEST_EXPONENT}", "0")], f"EXP({each} - greatest_score)")
            for each in doubles
        ]
        self._stage("odds", list(zip(odds, exponentials, strict=True)), once=True)
        probabilities = [f"{each} / ({' + '.join(odds)})" for each in odds]
        return [("prediction", self._best(odds, class_literals)), *zip(headers, probabilities, strict=True)]

    def _best(self, names: list[str], results: list[str]) -> str:
        """Return SQL for the result that goes with the greatest of the columns `names`.

        The first wins a tie. Where there are several columns, a NULL in any of them gives NULL.
        """
        if len(names) == 1:
            return results[0]
        greatest = f"{self.sql.dialect.greatest}({', '.join(names)}) + 0 * ({' + '.join(names)})"
        return case(zip(names, results, strict=True), of=greatest)

    def _by_leaf(self, tree: Tree, spelt: list[str]) -> Iterator[str]:
        """Yield the SQL of a tree's predicted class, and then of its probabilities, looked up by leaf.

        `spelt` has the SQL literal of each class. Of two classes, only the second gets a probability.
        """
        leaves = [leaf for leaf, _ in tree.forest.leaf_paths()]
        predicted_classes = predict_classes(tree.values, self.model.cutoff)
        yield case(((str(leaf), spelt[predicted_classes[leaf]]) for leaf in leaves), of="score")
        for shares in tree.values.T[len(spelt) == 2 :]:
            yield self.sql.cast(
                case(((str(leaf), number(shares[leaf])) for leaf in leaves), of="score"), "double"
            )

    def comment(self, title: str) -> Iterator[str]:
        """Yield the lines of the opening comment, which says what columns the statement expects."""
        yield f"-- {printable(title)}, for {self.sql.dialect.title}."
        yield "-- It expects these columns. NULL is a blank. A value of the wrong type is an error."
        ids = {column.name for column in self.carried} - {column.name for column in self.model.inputs}
        ids -= self.keys
        for column in self.expected:
            expects = "anything" if column.name in ids else _expectation(column)
            if column.name in self.model.features.words:
                expects = "a text"
            elif column.name in self.keys and column.kind != "date":
                expects = "a key"
            yield f"--   {printable(self.sql.name(column.name))}: {printable(expects)}."
        for name, columns in sorted(self.tables.expected.items()):
            yield f"-- It expects these columns in the table {name}."
            for column in columns:
                yield f"--   {printable(self.sql.name(column.name))}: {printable(_expectation(column))}."
        for column in self.clocked:
            yield f"-- The model reads the local time of {printable(self.sql.name(column.name))}."
            yield f"--   {printable(clocks.clock_remark(column))}"
        if self.model.features.transforms:
            yield "-- A row gets NULL if it is outside the domain of a logarithm or a square root."
        if self.model.features.exposure:
            yield "-- A row gets NULL if its exposure is blank or negative."
        for remark in self.remarks:
            yield f"-- {printable(remark)}"


def _expectation(column: Column) -> str:
    """Return the words that tell the statement's reader what the column must hold."""
    if column.kind == "date":
        return "a date, a timestamp or ISO 8601 text, in UTC unless it has a zone"
    if column.kind != "numeric":
        return "a category, in upper or lower case (new levels are accepted)"
    words = f"a number, in {column.unit}" if column.unit else "a number"
    return f"{words}, with 5% as 0.05" if column.percentages else words
