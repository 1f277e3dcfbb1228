"""Makes a query's columns again for a table that is to be scored, or says why that cannot be done."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from foldwise.core.errors import InputError
from foldwise.core.table import SOURCE, Column, Note
from foldwise.reading.engine import sql_names
from foldwise.reading.parsing.kinds import Wanted
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.spool import Spool
from foldwise.reading.sql.execution import run_query
from foldwise.reading.sql.filters import FilterRole
from foldwise.reading.sql.join_keys import matched_to_source
from foldwise.reading.sql.lineage import matches
from foldwise.reading.sql.lookups import guards_of, require_joins_as_trained
from foldwise.reading.sql.needs import ColumnUse
from foldwise.reading.sql.passed_clocks import with_passed_clocks
from foldwise.reading.sql.queries import Query, QueryError, nodes
from foldwise.reading.sql.read_clocks import require_trained_zones
from foldwise.reading.sql.row_order import order_as_source
from foldwise.reading.sql.scans import Joinable, further_columns, reads_source, without_source
from foldwise.reading.sql.scoring_query import (
    ScoringQuery,
    depends_on_other_rows,
    for_scoring,
    made_of,
    target_columns,
    unavailable,
)
from foldwise.reading.sql.source_rows import with_source_rows
from foldwise.reading.sql.syntax import as_text, columns_by_pattern, lowered


@dataclass(frozen=True)
class Derivation:
    """A training query, with the columns that a model takes from it."""

    query: Query
    trained: Sequence[Column]  # The columns of the query's result that the model needs.
    optional: Sequence[Column]  # Such as ids. They are made where the table allows it.
    target: str | None
    # Whether the query's last filters apply too, as they do to the entities of a label.
    filtered: bool = False

    @property
    def outcome(self) -> frozenset[str]:
        """Return the lower-case names under which the target passes through the query."""
        return target_columns(self.query, self.target)

    @property
    def needs_target(self) -> bool | None:
        """Return whether training found that any of the columns needs the target, or None if untested."""
        tested = {column.needs_target for column in self.trained} - {None}
        return any(tested) if tested else None

    @property
    def whole_row(self) -> tuple[str, ...]:
        """Return all the source's columns in training, if the query depends on more than those it names."""
        return next((column.whole_row for column in self.trained if column.whole_row), ())

    @property
    def joinable(self) -> Joinable:
        """Return the columns that the source and the query's further tables had, or {} if it names none."""
        return dict(next((column.joinable for column in (*self.trained, *self.optional)), ()))

    @property
    def source_names(self) -> dict[str, str]:
        """Return the columns that the training source is known to have had, by their lower-case names."""
        derived_names = {name for name, _ in self.query.definitions}
        names = [*self.whole_row]
        for column in (*self.trained, *self.optional):
            names += [name for name, _ in column.made_from]
            if not column.made_from and column.name.lower() not in derived_names:
                names.append(column.name)
        return {name.lower(): name for name in names}

    @property
    def _knows_inputs(self) -> bool:
        """Return whether `source_names` has every column that the query computes with.

        It does if the query made any of the model's columns, since each of those records all the inputs.
        """
        return any(column.made_from for column in (*self.trained, *self.optional))

    def plan(self, present: Collection[str], final_filters: FilterRole = FilterRole.CHOOSES) -> ScoringQuery:
        """Return the scoring query for a table with these columns."""
        final_filters = FilterRole.SHAPES if self.filtered else final_filters
        lost = self._lost(present)
        wanted = [column.name for column in self.trained]
        optional = [column.name for column in self.optional if column.name.lower() not in lost]
        stored = next((column.scoring_query for column in self.trained if column.scoring_query), None)
        query = Query.parse(stored) if stored else self.query

        def plan_for(names: Sequence[str]) -> ScoringQuery:
            return for_scoring(
                query, names, present, self.target, self.needs_target, final_filters, self.joinable
            )

        # An optional column is given up if it needs the table of outcomes, since that join could drop the
        # rows that have no outcome yet.
        outcome_tables = {
            name for name, columns in without_source(self.joinable).items() if self.outcome & lowered(columns)
        }
        avoidable = outcome_tables and outcome_tables.difference(plan_for(wanted).tables)
        if avoidable:
            optional = [name for name in optional if avoidable.isdisjoint(plan_for([*wanted, name]).tables)]
        return plan_for([*wanted, *optional])

    def tables(self) -> tuple[str, ...]:
        """Return the further tables that scoring reads."""
        return self.plan(self.joinable[SOURCE]).tables if self.joinable else ()

    def keeps_rows(self) -> bool:
        """Return whether a result with as many rows as the table has the table's rows, in its order.

        A join to further tables is taken to repeat no row, since running it shows whether it does.
        """
        plan = self.plan(list(self.source_names.values()))
        query = plan.query
        joins = [node for node in nodes(query.tree) if node.get("type") == "JOIN"]
        is_stacked = any(node.get("type") == "SET_OPERATION_NODE" for node in nodes(query.tree))
        if is_stacked or any(not plan.tables or reads_source(join["right"], query) for join in joins):
            return False
        return not (joins or depends_on_other_rows(query)) or order_as_source(query.root)

    def _lost(self, present: Collection[str]) -> set[str]:
        """Return the source's columns that are not present, and all that the query makes of them."""
        absent = self.source_names.keys() - lowered(present)
        if not self._knows_inputs:
            absent |= set(unavailable(self.query, {*present, *further_columns(self.joinable)}).values())
        return set(made_of(self.query, absent))

    def required(self, plan: ScoringQuery) -> list[str]:
        """Return the source's columns that the plan cannot do without."""
        known = self.source_names
        names = [name for key, name in known.items() if key in plan.reads]
        # The query knows X as X_2 only if x is there too, so both are required.
        spellings = zip(self.whole_row, sql_names(self.whole_row), strict=True)
        case_clashes = {
            name.lower()
            for name, in_sql in spellings
            if name != in_sql and plan.reads & lowered([name, in_sql])
        }
        names += [name for name in self.whole_row if name.lower() in case_clashes]
        # A further table's x is named x_1 only if the source's x is there too.
        numbered = lowered(
            column.name.rpartition("_")[0] for column in self.trained if column.name[-1:].isdigit()
        )
        shared = numbered & further_columns(self.joinable)
        names += [name for name in self.joinable.get(SOURCE, ()) if name.lower() in shared]
        if plan.column_use != ColumnUse.NAMED:
            patterns = [star["expr"] for star in columns_by_pattern(plan.query.tree)] or [None]
            spare = self.outcome if self.needs_target is False else ()
            names += [
                name
                for name in self.whole_row
                if name.lower() not in spare and any(matches(name, pattern) for pattern in patterns)
            ]
        return list(dict.fromkeys(names))

    def usable(self, source: TypedTable) -> TypedTable:
        """Return the table without the results of an earlier run, which would shadow the query's own."""
        made = {name for name, _ in self.query.definitions}
        stale = made - (self.source_names.keys() if self._knows_inputs else self.query.computes_with)
        stale |= further_columns(self.joinable) - lowered(self.joinable.get(SOURCE, ()))
        return _with_columns(source, (c for c in source.profile.columns if c.name.lower() not in stale))

    def requires_target(self, plan: ScoringQuery) -> bool:
        """Return whether the plan picks or compares rows by a target that the source must supply."""
        if not self.outcome or self.outcome & further_columns(self.joinable):
            return False
        is_compared = plan.column_use == ColumnUse.COMPARED and self.needs_target is not False
        return is_compared or bool(self.outcome & plan.keyed_by.union(*(kept.columns for kept in plan.kept)))

    def refuse_without_target(self, plan: ScoringQuery, known: Collection[str], origin: str) -> None:
        """Raise if the plan picks or compares rows by the target, which is not among the `known` columns."""
        if not self.requires_target(plan) or self.outcome & lowered(known):
            return
        for kept in plan.kept:
            if kept.columns & self.outcome:
                raise InputError(
                    f"{origin}: the query's `{kept.text}` chooses the rows that feed {kept.consumer}, and "
                    f"the table has no value of {min(kept.columns & self.outcome)!r}. So the features cannot "
                    "be computed as in training. Apply that condition last, in an outer SELECT, and train "
                    "again."
                )
        raise InputError(
            f"{origin}: the query's DISTINCT or GROUP BY tells rows apart by the target, and the table "
            f"has no value of {self.target!r}. So the features cannot be computed as in training. Leave "
            "the target out of that clause, as in DISTINCT ON (id), and train again."
        )

    def run(
        self,
        plan: ScoringQuery,
        source: TypedTable,
        wanted: Mapping[str, Wanted],
        spool: Spool,
        tables: Mapping[str, TypedTable] = {},
    ) -> TypedTable:
        """Return the plan's columns, in the source's order where its rows are the source's."""
        tables = matched_to_source(tables, self.query, source, spool)
        try:
            return self._run(plan, source, wanted, spool, tables)
        except QueryError as error:
            # A filter may be there to guard an expression, as `WHERE area > 0` guards `ln(area)`.
            guarded = self.plan([column.name for column in source.profile.columns], FilterRole.SHAPES)
            if guarded.kept == plan.kept:
                raise
            try:
                return self._run(guarded, source, wanted, spool, tables)
            except InputError:
                raise error from None

    def _run(
        self,
        plan: ScoringQuery,
        source: TypedTable,
        wanted: Mapping[str, Wanted],
        spool: Spool,
        tables: Mapping[str, TypedTable],
    ) -> TypedTable:
        origin = source.profile.origin
        n_rows = source.profile.n_rows
        filled = [column.name for column in source.profile.columns if column.missing < n_rows]
        self.refuse_without_target(plan, filled, origin)
        self._refuse_new_draw(plan, origin)
        inputs = next((column.parts for column in self.trained if column.parts), ())
        computed_with = plan.query.computes_with
        require_trained_zones(source.profile, [each for each in inputs if each.name.lower() in computed_with])
        present = [column.name for column in source.profile.columns]
        if self.whole_row:
            source = self._as_in_training(plan, source)

        query = plan.query
        mixes_rows = depends_on_other_rows(query)
        joins = any(node.get("type") == "JOIN" for node in nodes(query.tree))
        if (mixes_rows or joins) and order_as_source(query.root):
            query = Query(as_text(query.tree), query.tree)
        remedy = (
            f"Its {plan.kept_in_words} must apply as in training."
            if plan.kept
            else "Its join matches none of them."
        )
        order_ties = any(column.ordered_ties for column in (*self.trained, *self.optional))
        run = partial(
            run_query,
            source=source,
            spool=spool,
            wanted=wanted,
            tables=tables,
            scoring=True,
            order_ties=order_ties,
        )
        table = with_source_rows(run(query, if_empty=remedy), query, run)
        require_joins_as_trained(plan.query, source, tables, guards_of(self.trained))
        table = with_passed_clocks(table, query, source, spool, tables)

        dropped = self._lost(present) - lowered(column.name for column in self.trained)
        table = _with_columns(table, (c for c in table.profile.columns if c.name.lower() not in dropped))
        if self.filtered:  # The query ran as in training, so there is no difference to report.
            return table
        note = _row_count_note(plan, n_rows, table.profile.n_rows, mixes_rows)
        return replace(table, profile=replace(table.profile, notes=(*table.profile.notes, note)))

    def _refuse_new_draw(self, plan: ScoringQuery, origin: str) -> None:
        """Raise for a random choice of rows that would not come out as it did in training.

        Draws without a seed share one sequence of numbers, so one repeats only if it is alone in the query.
        """
        unseeded = [kept for kept in plan.kept if not kept.seeded]
        if unseeded and self.query.random_draws > 1:
            raise InputError(
                f"{origin}: the query's `{unseeded[0].text}` draws the rows that feed {unseeded[0].consumer} "
                "at random, and scoring cannot draw them as training did. Choose them by a condition such as "
                "hash(id) % 10 = 0, and train again."
            )

    def _as_in_training(self, plan: ScoringQuery, source: TypedTable) -> TypedTable:
        """Return the table with the training source's columns alone, in their order."""
        exact = source.profile.by_name
        in_any_case = {name.lower(): column for name, column in exact.items() if name not in self.whole_row}
        spare = self.outcome - plan.reads if self.needs_target is False else frozenset()
        names = [name for name in self.whole_row if name.lower() not in spare]
        found = (exact.get(name) or in_any_case.pop(name.lower(), None) for name in names)
        return _with_columns(source, filter(None, found))


def _with_columns(table: TypedTable, columns: Iterable[Column]) -> TypedTable:
    return replace(table, profile=replace(table.profile, columns=tuple(columns)))


def _row_count_note(plan: ScoringQuery, given: int, scored: int, mixes_rows: bool) -> Note:
    """Return what the user is told of the rows that the query has merged, multiplied or left out."""
    sentences = []
    if scored != given:
        sentences.append(f"The query groups, joins or filters rows, so {scored:,} are scored, not {given:,}.")
    elif mixes_rows:
        sentences.append(
            "The query derives values from other rows, so each score depends on the rest of this table."
        )
    if plan.kept:
        sentences.append(
            f"It applies {plan.kept_in_words} as in training. "
            "A row or group that this leaves out gets no score."
        )
    if not sentences:
        return Note(
            "The training query's columns were computed for these rows. Its filters were not applied: "
            "every row is scored."
        )
    return Note(" ".join(sentences), warning=scored != given or mixes_rows)
