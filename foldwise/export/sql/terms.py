"""A model's terms in SQL, written from their expressions. One that is not known here is refused by name."""

from collections.abc import Iterable, Iterator
from functools import singledispatchmethod

from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.data.missing_codes import SCORED_CODES
from foldwise.core.errors import InputError
from foldwise.core.models.model import Model
from foldwise.core.preprocessing.expressions import (
    BaseExpression,
    DatePart,
    Function,
    HoldsCode,
    IsBlank,
    Lookup,
    Number,
    Product,
    Scaled,
    Sum,
    WordSum,
)
from foldwise.core.preprocessing.terms import Term
from foldwise.export.sql import cells, dates
from foldwise.export.sql.codes import JoinedCategory
from foldwise.export.sql.grids import Grids
from foldwise.export.sql.joins import Stage
from foldwise.export.sql.words import JoinedText
from foldwise.export.sql.writer import Writer, case, minus, number

# Each transform's function, and the values for which it is defined.
TRANSFORMS = {
    "log": ("LN", "> 0"),
    "sqrt": ("SQRT", ">= 0"),
    "sin": ("SIN", "IS NOT NULL"),
    "cos": ("COS", "IS NOT NULL"),
}


class TermWriter:
    """A writer of a model's terms in SQL. One stage of features reads each cell once for all its terms."""

    def __init__(self, sql: Writer, model: Model) -> None:
        self.sql = sql
        self.model = model
        self._columns = {column.name: column for column in model.inputs}
        parts = dict.fromkeys(part for term in model.terms for part in term.expression.walk())
        self._numbers = [part for part in parts if isinstance(part, Number)]
        self._blanks = [part.column for part in parts if isinstance(part, IsBlank)]
        self._missing_codes = [part for part in parts if isinstance(part, HoldsCode)]
        self._date_parts = [part for part in parts if isinstance(part, DatePart)]
        # The levels that some term tells apart. All others are one level.
        self._levels = {
            category.column: dict.fromkeys(category.kept) for category in model.encoding.categories
        }
        for part in parts:
            if isinstance(part, Lookup):
                self._levels[part.column] |= dict.fromkeys(part.levels)
        levels = model.features.levels
        blanks = model.experiment.read.blanks
        self._codes = {
            name: JoinedCategory(sql, self._columns[name], levels[name], blanks)
            for name, told_apart in self._levels.items()
            if len(told_apart) > MOST_LEVELS
        }
        self._texts = {}
        for name in dict.fromkeys(part.column for part in parts if isinstance(part, WordSum)):
            blank_words = cells.blank_words(self._columns[name], levels.get(name, ()), blanks)
            self._texts[name] = JoinedText(sql, self._columns[name], model.features.words[name], blank_words)
        self.grids = Grids(sql)
        # The cache is keyed by name: trees ask for a term thousands of times, and a look-up is slow to hash.
        self._written: dict[str, str] = {}

    def features(self) -> list[tuple[str, str]]:
        """Return the name and the SQL of each filled number, blank flag, date part, level and text."""
        sql = self.sql
        features = [(self._alias_of(part), self._filled(part)) for part in self._numbers]
        for column in self._blanks:
            flag = f"CASE WHEN {self._blank_condition(column)} THEN 1 ELSE 0 END"
            features.append((sql.alias("blank", column), flag))
        for code in self._missing_codes:
            flag = f"CASE WHEN {sql.alias('cell', code.column)} = {number(code.code)} THEN 1 ELSE 0 END"
            features.append((self._expression(code), flag))
        for part in self._date_parts:
            value = dates.date_part(sql, sql.alias("clock", part.column), part.part)
            if part.column in self.model.features.date_ranges:
                value = case([(self._blank_condition(part.column), "-1")], value)
            features.append((self._expression(part), value))
        for column, kept in self._levels.items():
            if column in self._codes:
                continue
            level = cells.as_level(
                sql,
                sql.alias("cell", column),
                self._columns[column],
                self.model.features.levels[column],
                list(kept),
                self.model.experiment.read.blanks,
            )
            features.append((sql.alias("x", column), level))
        features += [code.feature() for code in self._codes.values()]
        features += [text.feature() for text in self._texts.values()]
        return features

    def joins(self, features: str) -> Iterator[Stage]:
        """Yield the stages that the terms written so far need, after the stage named `features`."""
        for code in self._codes.values():
            yield from code.stages()
        for text in self._texts.values():
            yield from text.stages(features)
        yield from self.grids.stages()

    def _alias_of(self, part: Number) -> str:
        """Return the alias of a filled number. Each way of filling one column's blanks gets its own."""
        ways = [other for other in self._numbers if other.column == part.column]
        return self.sql.alias("x" * (ways.index(part) + 1), part.column)

    def _blank_condition(self, column: str) -> str:
        """Return the condition that a number or a date is blank. So is a placeholder date, or a new code."""
        cell = self.sql.alias("cell", column)
        if column in self.model.features.amount_limits:
            return f"({cell} IS NULL OR {self.new_code_condition(column)})"
        if column not in self.model.features.date_ranges:
            return f"{cell} IS NULL"
        earliest, latest = map(number, self.model.features.date_ranges[column])
        return f"({cell} IS NULL OR {cells.as_days(self.sql, cell)} NOT BETWEEN {earliest} AND {latest})"

    def new_code_condition(self, column: str) -> str:
        """Return the condition that a number is a missing-value code which training never saw."""
        cell = self.sql.alias("cell", column)
        lower, upper = self.model.features.amount_limits[column]
        sizes = [size for size in SCORED_CODES if size > min(-lower, upper)] or SCORED_CODES[-1:]
        conditions = [
            f"{cell} NOT BETWEEN {number(lower)} AND {number(upper)}",
            f"ABS({cell}) IN ({', '.join(map(number, sizes))})",
        ]
        known = self.model.features.known_codes(column)
        if known:
            conditions.append(f"{cell} NOT IN ({', '.join(map(number, known))})")
        return " AND ".join(conditions)

    def _filled(self, part: Number) -> str:
        """Return SQL for the number after its transform, with blanks filled.

        It is NULL outside the transform's domain. A value within the tolerance of the fill becomes the fill.
        """
        cell = self.sql.alias("cell", part.column)
        fill = self.sql.cast(number(part.fill), "double") if part.tolerance else number(part.fill)
        value = cells.as_days(self.sql, cell) if self._columns[part.column].kind == "date" else cell
        features = self.model.features
        transform = features.transforms.get(part.column)
        is_blank = self._blank_condition(part.column)
        codes = features.missing_codes.get(part.column)
        if codes:
            is_blank = f"({is_blank} OR {cell} IN ({', '.join(map(number, codes))}))"
        if transform:
            function, domain = TRANSFORMS[transform]
            value = case([(is_blank, fill), (f"{value} {domain}", f"{function}({value})")])
        elif codes or part.column in features.date_ranges or part.column in features.amount_limits:
            value = case([(is_blank, fill)], value)
        else:
            value = f"COALESCE({value}, {fill})"
        if part.tolerance:
            return case([(f"ABS({value} - {fill}) <= {number(part.tolerance)}", fill)], value)
        return value

    def centred(self, term: Term) -> str:
        """Return SQL for the term minus its centre, which keeps the precision of a number far from zero."""
        return minus(self.value(term), term.centre)

    def value(self, term: Term) -> str:
        """Return the term in its own units."""
        try:
            if term.name not in self._written:
                self._written[term.name] = self._expression(term.expression)
            return self._written[term.name]
        except NotImplementedError as error:
            raise InputError(
                f"The term {term.name!r} uses the expression {error}, which cannot be written as SQL. "
                "Score with `foldwise predict`."
            ) from None

    def at_most(self, term: Term, limit: float) -> str:
        """Return the condition that the term, in its own units, is at most the limit."""
        if isinstance(term.expression, Lookup) and term.expression.column not in self._codes:
            lookup = term.expression
            return self.among(lookup, [value for value in (*lookup.values, lookup.default) if value <= limit])
        return f"{self.value(term)} <= {number(limit)}"

    def among(self, lookup: Lookup, values: Iterable[float]) -> str:
        """Return the condition that the look-up gives one of these values."""
        wanted = set(values)
        if lookup.column in self._codes:
            return f"{self.table(lookup)} IN ({', '.join(map(number, sorted(wanted))) or 'NULL'})"
        includes_default = lookup.default in wanted
        pairs = zip(lookup.levels, lookup.values, strict=True)
        exceptions = [level for level, value in pairs if (value in wanted) != includes_default]
        if not exceptions:
            return "1 = 1" if includes_default else "1 = 0"
        operator = "NOT IN" if includes_default else "IN"
        return f"{self.sql.alias('x', lookup.column)} {operator} {self.sql.literals(exceptions)}"

    def table(self, lookup: Lookup) -> str:
        """Return the look-up as a joined column, or as one CASE without the levels that have the default."""
        if lookup.column in self._codes:
            return self._codes[lookup.column].value(lookup)
        pairs = zip(lookup.levels, lookup.values, strict=True)
        branches = [
            (self.sql.literal(level), number(value)) for level, value in pairs if value != lookup.default
        ]
        return case(branches, number(lookup.default), of=self.sql.alias("x", lookup.column))

    @singledispatchmethod
    def _expression(self, expression: BaseExpression) -> str:
        raise NotImplementedError(type(expression).__name__)

    @_expression.register
    def _number(self, expression: Number) -> str:
        return self._alias_of(expression)

    @_expression.register
    def _is_blank(self, expression: IsBlank) -> str:
        return self.sql.alias("blank", expression.column)

    @_expression.register
    def _holds_code(self, expression: HoldsCode) -> str:
        position = self.model.features.missing_codes[expression.column].index(expression.code)
        return self.sql.alias(f"missing{position + 1}", expression.column)

    @_expression.register
    def _lookup(self, expression: Lookup) -> str:
        return self.sql.cast(self.table(expression), "double")

    @_expression.register
    def _date_part(self, expression: DatePart) -> str:
        return self.sql.alias(expression.part.replace(" ", "_"), expression.column)

    @_expression.register
    def _word_sum(self, expression: WordSum) -> str:
        return self._texts[expression.column].value(expression)

    @_expression.register
    def _sum(self, expression: Sum) -> str:
        return f"({' + '.join(map(self._expression, expression.addends))})"

    @_expression.register
    def _scaled(self, expression: Scaled) -> str:
        centred = minus(self._expression(expression.operand), expression.centre)
        if expression.scale == 1:
            return centred
        # Some engines divide whole numbers, such as a flag and 2, without a remainder.
        divisor = self.sql.cast(number(expression.scale), "double")
        return f"({centred} / {divisor})"

    @_expression.register
    def _product(self, expression: Product) -> str:
        return " * ".join(map(self._expression, expression.factors))

    @_expression.register
    def _function(self, expression: Function) -> str:
        return f"{expression.name.upper()}({self._expression(expression.operand)})"
