"""Features from event tables as stages of the exported SQL, with the values that `reading.events` gives.

Each row is joined to its entity's earlier events, which every engine can do. Times are whole microseconds
since 1970, so that spans and days need no engine's own arithmetic of dates.
"""

from collections.abc import Iterator, Mapping, Sequence

from foldwise.core.errors import InputError
from foldwise.core.events import KeyedTable, Recipe
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import Label
from foldwise.core.table import Column
from foldwise.core.wording import listing
from foldwise.export.sql import cells
from foldwise.export.sql.end_of_data import DAY, SECOND, day_of, end_of_data, last_moment, seen_at
from foldwise.export.sql.further_tables import FurtherTables
from foldwise.export.sql.lost_events import lost_events, respelt_keys, spelt_events
from foldwise.export.sql.spoilt_events import copied_events, lost_amounts
from foldwise.export.sql.writer import Writer, case, indented, number, select

CUTOFF = "foldwise_cutoff"
ENTITIES = "foldwise_entities"
CANDIDATES = "foldwise_candidates"
FAULT = "foldwise_fault"
ROWS = "foldwise_rows"
AT_THE_LATEST_TIME = ("last", "value")


class EventStages:
    """A writer of the stages that turn the source's rows into rows to score, with their event features."""

    def __init__(
        self, sql: Writer, evidence: Evidence, wanted: Sequence[Column], tables: FurtherTables
    ) -> None:
        assert evidence.data.profile.events
        if not sql.dialect.microseconds:
            sources = listing([keyed.name for keyed in evidence.data.profile.events.tables])
            raise InputError(
                f"The features from {sources} cannot be exported as SQL for {sql.dialect.title}. Export for "
                "another dialect, or score with `foldwise predict`."
            )
        self._sql = sql
        self._evidence = evidence
        self._events = events = evidence.data.profile.events
        self._label = evidence.experiment.label
        self._blanks = evidence.experiment.read.blanks
        self._kinds = evidence.experiment.kinds
        self._tables = tables
        self._described = evidence.data.profile.by_name
        self._id = self._described[events.entity]

        names = {column.name for column in wanted}
        self._recipes = [recipe for recipe in events.recipes if recipe.name in names]
        tables_read = {recipe.table for recipe in self._recipes} | (
            {self._label.table} if self._label else set()
        )
        self._keyed = [keyed for keyed in events.tables if keyed.name in tables_read]
        keys = [self._id, *(tables.column(keyed.name, keyed.key) for keyed in self._keyed)]
        self._keys_are_numbers = all(key.kind == "numeric" for key in keys)

        names.update(filter(None, [events.entity, events.time]))
        names.difference_update(events.by_name, [events.time] if self._label else [])
        # The source, or its query, must give these columns.
        self.source_columns = [column for column in evidence.data.profile.columns if column.name in names]
        # A source that gives nothing but ids may be the table of events itself.
        self._ids_may_repeat = len(self.source_columns) == 1 and not evidence.model.features.weight

    @property
    def aliases(self) -> dict[str, str]:
        """Return the alias of each column in the last stage, by the column's name."""
        names = [column.name for column in self.source_columns]
        names += [str(self._events.time)] if self._label else []
        names += [recipe.name for recipe in self._recipes]
        return {name: self._sql.alias("row", name) for name in names}

    @property
    def remark(self) -> str:
        """Return a sentence for the statement's comment on which rows are scored, and as of when."""
        label = self._label
        if label:
            span = f"in the {label.active} before then" if label.active else "before then"
            end = "the last date"
            if self._events.table(label.table).period:
                end = "the end (or the start, if CURRENT_TIMESTAMP is earlier) of the last period"
            return (
                f"It scores as of {end} in the table {label.table}, ignoring stray dates. It scores "
                f"each entity that has a row in that table {span}."
            )
        if self._events.time:
            return f"A row's features count the events before its {self._events.time}, which cannot be blank."
        return "A row's features count all its entity's rows in the further tables."

    def stages(self, source: str, source_cells: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        """Yield each stage's name and SELECT, given the source and the SQL of its cells."""
        for keyed in self._keyed:
            yield self._name("events", keyed), self._keyed_rows(keyed)
        if self._label:
            keyed = self._events.table(self._label.table)
            yield from end_of_data(self._sql, keyed, self._name("events", keyed), CUTOFF)
        yield from self._rows(source, source_cells)
        faults = list(self._faults())
        for keyed in self._keyed:
            if self._events.has_one_spelling:
                ids = select([("entity", self._key("own_key", self._id))], ENTITIES)
                stage = self._name("spelt", keyed)
                yield stage, spelt_events(self._name("events", keyed), ids)
                faults.append(respelt_keys(self._sql, keyed, stage))
            faults += self._table_faults(keyed)
        yield FAULT, f"SELECT {case(faults)} AS fault"
        yield ROWS, self._rows_or_error()

        columns = {alias: f"t.{alias}" for alias in self.aliases.values()}
        joins = []
        for keyed in self._keyed:
            recipes = [recipe for recipe in self._recipes if recipe.table == keyed.name]
            latest = [recipe for recipe in recipes if recipe.statistic in AT_THE_LATEST_TIME]
            totals = [recipe for recipe in recipes if recipe not in latest]
            if recipes:
                yield self._name("totals", keyed), self._totals(keyed, totals)
            if latest:
                yield self._name("latest", keyed), self._latest(keyed, latest)
            for stage, stage_recipes in (
                (self._name("totals", keyed), totals),
                (self._name("latest", keyed), latest),
            ):
                if stage_recipes:
                    joins.append(
                        f"\nLEFT JOIN {stage} ON {stage}.entity = t.entity AND {stage}.cutoff = t.cutoff"
                    )
                    columns |= {
                        self._alias(recipe): f"{stage}.{self._alias(recipe)}" for recipe in stage_recipes
                    }
        yield "foldwise_summarised", select(columns.items(), f"{ROWS} AS t{''.join(joins)}")

    def _name(self, stage: str, keyed: KeyedTable) -> str:
        return self._sql.alias(f"foldwise_{stage}", keyed.name)

    def _alias(self, recipe: Recipe) -> str:
        return self._sql.alias("row", recipe.name)

    def _field(self, recipe: Recipe) -> str:
        """Return the name, among a table's events, of the column that the recipe reads."""
        return self._sql.alias("level" if recipe.is_category else "number", str(recipe.column))

    def _microseconds(self, timestamp: str) -> str:
        return self._sql.cast(self._sql.dialect.microseconds.format(timestamp), "bigint")

    def _key(self, typed: str, column: Column) -> str:
        """Return a key as it is compared: as a number if every table has numbers, and otherwise as text."""
        if self._keys_are_numbers:
            return typed
        text = self._as_level(typed, column)
        return f"LOWER({text})" if self._events.ignores_case else text

    def _as_level(self, typed: str, column: Column) -> str:
        if column.kind in ("category", "text"):
            return typed
        return cells.as_word(self._sql, typed, Column(column.name, "category", 0, 0), (), ())

    def _keyed_rows(self, keyed: KeyedTable) -> str:
        """Return a SELECT of a table's `entity`, its times and the columns that its recipes read.

        `written` is an event's own time, and `moment` the last at which it may have happened.
        """
        recipes = [recipe for recipe in self._recipes if recipe.table == keyed.name and recipe.column]
        names = filter(None, [keyed.key, keyed.time, *(recipe.column for recipe in recipes)])
        table = self._tables.read(keyed.name, names)

        def cell(name: str | None) -> str:
            return self._tables.alias(str(name))

        columns = {"entity": self._key(cell(keyed.key), self._tables.column(keyed.name, keyed.key))}
        # In a table without times, every row is the latest.
        columns["written"] = self._microseconds(cell(keyed.time)) if keyed.time else "0"
        for recipe in recipes:
            value = cell(recipe.column)
            column = self._tables.column(keyed.name, str(recipe.column))
            if recipe.missing_codes:
                value = case(
                    [(f"{value} IN ({', '.join(map(number, recipe.missing_codes))})", "NULL")], value
                )
            columns[self._field(recipe)] = self._as_level(value, column) if recipe.is_category else value
        events = f"(\n{indented(select(columns.items(), table))}\n) AS e"
        return select([("e.*", "e.*"), ("moment", last_moment(self._sql, keyed, "e.written"))], events)

    def _rows(self, source: str, source_cells: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        """Yield the stages that give the rows to score, with their `entity` and their `cutoff`."""
        sql = self._sql
        time = self._events.time
        passed = [(sql.alias("row", each.name), source_cells[each.name]) for each in self.source_columns]
        own_key = cells.as_key(sql, source_cells[self._id.name], self._id, self._blanks, self._kinds)
        typed = [("own_key", own_key)]
        if time and not self._label:
            timestamp = cells.as_timestamp(sql, source_cells[time], self._described[time], self._blanks)
            typed.append(("own_time", timestamp))
        entities = select([*passed, *typed], source)
        if self._label and self._ids_may_repeat:
            entities = entities.replace("SELECT", "SELECT DISTINCT", 1)
        yield ENTITIES, entities

        entity = self._key("own_key", self._id)
        columns = [*((alias, alias) for alias, _ in passed), ("entity", entity)]
        if self._label:
            columns += [("cutoff", "cutoff"), (sql.alias("row", str(time)), "cutoff_time")]
            rows = select(columns, f"{ENTITIES} CROSS JOIN {CUTOFF}")
            yield CANDIDATES, f"{rows}\nWHERE {entity} IN ({self._active_entities(self._label)})"
        elif time:
            entity_id = f"COALESCE({sql.cast('own_key', 'text')}, '')"
            refusal = sql.failure("the time is blank for the id", entity_id, "bigint")
            cutoff = case([("own_time IS NULL", refusal)], self._microseconds("own_time"))
            yield CANDIDATES, select([*columns, ("cutoff", cutoff)], ENTITIES)
        else:
            yield CANDIDATES, select([*columns, ("cutoff", "0")], ENTITIES)

    def _faults(self) -> Iterator[tuple[str, str]]:
        """Yield the condition and the message of each fault in the tables for which `predict` refuses."""
        sql = self._sql
        entity = self._key("own_key", self._id)

        def without_rows(rows: str, message: str) -> tuple[str, str]:
            return f"NOT EXISTS (SELECT 1 FROM {rows})", sql.literal(message)

        for keyed in self._keyed:
            events = self._name("events", keyed)
            yield without_rows(events, f"the table {keyed.name} has no rows")
            if keyed.time:
                message = f"the time {keyed.time} of the table {keyed.name} is blank in every row"
                yield without_rows(f"{events} WHERE moment IS NOT NULL", message)
        if not self._label:  # The rows may all be those of new entities, so their keys need not match.
            return
        yield without_rows(ENTITIES, "the source has no rows")
        if not self._ids_may_repeat:
            repeated = (
                f"(SELECT entity FROM (SELECT {entity} AS entity FROM {ENTITIES}) AS t "
                "WHERE entity IS NOT NULL GROUP BY entity HAVING COUNT(*) > 1) AS repeated"
            )
            message = sql.literal(f"the source needs one row for each entity, but {self._id.name} repeats: ")
            example = f"(SELECT {sql.cast('MIN(entity)', 'text')} FROM {repeated})"
            yield f"EXISTS (SELECT 1 FROM {repeated})", f"{message} || {example}"
        for keyed in self._keyed:
            matched = f"{self._name('events', keyed)} AS e JOIN {ENTITIES} ON e.entity = {entity}"
            message = (
                f"the key {keyed.key} of the table {keyed.name} matches no {self._id.name} in the source"
            )
            yield without_rows(matched, message)
        span = f" in its last {self._label.active}" if self._label.active else ""
        yield without_rows(CANDIDATES, f"no entity has a row in the table {self._label.table}{span}")

    def _table_faults(self, keyed: KeyedTable) -> Iterator[tuple[str, str]]:
        """Yield the condition and the message of each way in which a table may fall short of training's."""
        events = self._name("events", keyed)
        summary = next(each for each in self._evidence.data.profile.tables if each.name == keyed.name)
        fields = {
            each: self._field(each) for each in self._recipes if each.table == keyed.name and each.column
        }
        yield from lost_events(self._sql, self._evidence, keyed, events, CANDIDATES)
        yield from copied_events(self._sql, summary, events)
        yield from lost_amounts(self._sql, summary, fields, events, CANDIDATES)

    def _rows_or_error(self) -> str:
        """Return a SELECT of the rows to score, which ends the statement with an error if there is a fault.

        The error has a branch of its own, since an engine skips a condition on rows if there are none.
        """
        names = [self._sql.alias("row", column.name) for column in self.source_columns]
        names += ["entity", "cutoff"]
        if self._label:
            names.append(self._sql.alias("row", str(self._events.time)))
        refusal = case([("fault IS NOT NULL", self._sql.failure("cannot score", "fault", "bigint"))])
        rows = select([(name, name) for name in names], CANDIDATES)
        return (
            f"{rows}\nUNION ALL\nSELECT {', '.join(['NULL'] * len(names))} FROM {FAULT}\nWHERE {refusal} = 0"
        )

    def _active_entities(self, label: Label) -> str:
        """Return a SELECT of the entities with an event before the cutoff, within `label.active` if set."""
        keyed = self._events.table(label.table)
        conditions = ["e.moment < c.cutoff"]
        if label.active and label.active.follows_calendar:
            start = self._sql.dialect.months_earlier.format("c.cutoff_time", label.active.months)
            conditions.append(f"e.moment >= {self._microseconds(start)}")
        elif label.active:
            conditions.append(f"e.moment >= c.cutoff - {round(label.active.days * 86_400) * SECOND}")
        events = self._name("events", keyed)
        return f"SELECT e.entity FROM {events} AS e CROSS JOIN {CUTOFF} AS c WHERE {' AND '.join(conditions)}"

    def _totals(self, keyed: KeyedTable, recipes: Sequence[Recipe]) -> str:
        """Return a SELECT of the recipes' aggregates and the latest event's time, by entity and cutoff."""
        columns = [("entity", "t.entity"), ("cutoff", "t.cutoff"), ("latest", "MAX(e.moment)")]
        columns += [(self._alias(recipe), self._statistic(recipe)) for recipe in recipes]
        rows = f"SELECT DISTINCT entity, cutoff, {seen_at(self._sql, keyed, 'cutoff')} AS seen FROM {ROWS}"
        earlier = " AND e.moment < t.seen" if keyed.time else ""
        joined = (
            f"({rows}) AS t\nLEFT JOIN {self._name('events', keyed)} AS e ON e.entity = t.entity{earlier}"
        )
        return f"{select(columns, joined)}\nGROUP BY t.entity, t.cutoff, t.seen"

    def _latest(self, keyed: KeyedTable, recipes: Sequence[Recipe]) -> str:
        """Return a SELECT of the values at each entity's latest time. Among ties, it takes the largest."""
        columns = [("entity", "t.entity"), ("cutoff", "t.cutoff")]
        for recipe in recipes:
            field = f"e.{self._field(recipe)}"
            sortable = self._sql.dialect.by_code_point.format(field) if recipe.is_category else field
            columns.append((self._alias(recipe), f"MAX({sortable})"))
        joined = (
            f"{self._name('totals', keyed)} AS t\n"
            f"JOIN {self._name('events', keyed)} AS e ON e.entity = t.entity AND e.moment = t.latest"
        )
        return f"{select(columns, joined)}\nGROUP BY t.entity, t.cutoff"

    def _statistic(self, recipe: Recipe) -> str:
        """Return the recipe as an aggregate over the events `e` of the row `t`."""
        sql = self._sql
        field = f"e.{self._field(recipe)}" if recipe.column else ""
        in_span = [f"e.moment >= t.seen - {recipe.seconds * SECOND}"] if recipe.seconds else []

        def where(value: str, *conditions: str) -> str:
            every = " AND ".join([*in_span, *conditions])
            return f"CASE WHEN {every} THEN {value} END" if every else value

        def count(value: str, *conditions: str, distinct: bool = False) -> str:
            quantifier = "DISTINCT " if distinct else ""
            return sql.cast(f"COUNT({quantifier}{where(value, *conditions)})", "double")

        scale = number(float(f"1e{recipe.decimals}"))
        units = sql.cast(f"FLOOR({field} * {scale} + 0.5e0)", "double")
        n_rows = count("e.moment")
        match recipe.statistic:
            case "rows":
                return n_rows
            case "days":
                return count(day_of(sql, "e.written"), distinct=True)
            case "distinct":
                return count(field, distinct=True)
            case "days_since_first":
                return f"{sql.cast('t.seen - MIN(e.written)', 'double')} / {DAY}"
            case "days_since_last":
                return f"{sql.cast('t.seen - MAX(e.written)', 'double')} / {DAY}"
            case "sum":
                return f"COALESCE(SUM({where(units)}), 0) / {scale}"
            case "mean":
                return f"SUM({where(units)}) / NULLIF({count(field)}, 0) / {scale}"
            case "share":
                holds_level = f"{field} = {sql.literal(str(recipe.level))}"
                return f"{count('e.moment', holds_level)} / NULLIF({n_rows}, 0)"
            case "blank_share":
                return f"{count('e.moment', f'{field} IS NULL')} / NULLIF({n_rows}, 0)"
        raise InputError(
            f"The feature {recipe.name!r} cannot be written in SQL. Score with `foldwise predict`."
        )
