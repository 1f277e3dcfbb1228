"""The experiment's `query` as a stage of the exported SQL. It is the scoring query that `predict` runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.table import Column
from foldwise.export.sql import cells, clocks
from foldwise.export.sql.query_text import ReadTable, WrittenQuery, query_source, write_query
from foldwise.export.sql.writer import Writer, case
from foldwise.reading.engine import sql_names
from foldwise.reading.sql.derived import Derivation
from foldwise.reading.sql.join_keys import WORDS
from foldwise.reading.sql.needs import ColumnUse
from foldwise.reading.sql.queries import Query, nodes
from foldwise.reading.sql.scoring_query import ScoringQuery, given_names
from foldwise.reading.sql.stored_groups import with_tested_groups
from foldwise.reading.sql.syntax import columns_by_pattern, lowered

SOURCE = "foldwise_source"


@dataclass(frozen=True)
class QueryStages:
    """The experiment's query as SQL, with what it reads from the source and what it gives the model."""

    needs: list[Column]  # The columns that the user's table must have.
    source: list[tuple[str, str]]  # The alias and the SQL of each, as the query must see it.
    written: WrittenQuery
    remark: str  # For the statement's comment: which of the query's filters apply.
    in_utc: frozenset[str]  # The model's columns of times that the query passes on without their offsets.


def named_columns(columns: Sequence[Column], query: Query, results: Sequence[str]) -> list[Column]:
    """Return those of a table's columns that the query may read to give these results, and at least one."""
    takes_unnamed = any(
        node.get("ref_type") == "NATURAL"
        or node.get("type") in ("DISTINCT_MODIFIER", "SET_OPERATION_NODE")
        or node.get("column_name_alias")
        for node in query.all_nodes
    )
    if columns_by_pattern(query.tree) or (takes_unnamed and _has_star(query)):
        return list(columns)
    # A result x_2 may be the second of two columns named x, so x is needed too.
    names = query.mentioned | lowered(results) | lowered(name.rpartition("_")[0] for name in results)
    for node in query.all_nodes:
        names |= lowered([*node.get("using_columns", ()), *node.get("exclude_list", ())])
        names |= lowered(each["column"] for each in node.get("qualified_exclude_list", ()))
        names |= lowered(each["key"] for each in node.get("replace_list", ()))
        names |= lowered(each["key"]["column"] for each in node.get("rename_list", ()))
    return [column for column in columns if column.name.lower() in names] or list(columns[:1])


def _has_star(query: Query) -> bool:
    return any(node.get("class") == "STAR" or node.get("ref_type") == "NATURAL" for node in query.all_nodes)


def derive(sql: Writer, evidence: Evidence, wanted: Sequence[Column], read_table: ReadTable) -> QueryStages:
    """Return the stages that make the `wanted` columns from the cells of the table `t`."""
    experiment = evidence.experiment
    query = Query.parse(str(experiment.query))
    wanted, warnings = with_tested_groups(wanted, evidence)
    derivation = Derivation(query, wanted, (), experiment.target, filtered=experiment.label is not None)
    known = _known_columns(
        derivation, [each for each in evidence.data.profile.columns if not each.summarises]
    )
    known = {column.name.lower(): column for column in evidence.data.profile.before_query} | known
    plan, needs = _plan(derivation, known)
    refuse_stored_order(plan)
    _refuse_case_clashes(derivation, plan)
    computed = known.keys() & (
        plan.query.computes_with if plan.column_use == ColumnUse.NAMED else known.keys()
    )
    source_table = query_source(sql, SOURCE, needs)
    blanks = experiment.read.blanks
    merged = [
        column.name
        for column in needs
        if column.name.lower() in computed and _merges_spellings(column, evidence)
    ]
    written = write_query(sql, plan, source_table, wanted, read_table, blanks, merged, experiment.target)

    passed_clocks = _passed_clocks(evidence, [column for column in needs if column.name.lower() in computed])
    required = derivation.outcome if derivation.requires_target(plan) else frozenset()
    source = []
    for alias, column in source_table.columns.items():
        cell = f"t.{sql.name(column.name)}"
        passed = passed_clocks.get(column.name)
        if passed:
            cell = clocks.for_the_query(sql, cell, column, passed[0], blanks)
        elif column.name.lower() in computed:
            cell = typed_for_query(sql, cell, column, evidence, as_integers=written.as_integers)
        if column.name.lower() in required:
            cell = _unless_all_blank(sql, cell, column.name)
        source.append((alias, cell))
    in_utc = frozenset(column.name for passed in passed_clocks.values() for column in passed)
    remarks = [_filter_remark(plan), *warnings]
    if any(column.clock_is_read and column.was_moved_to_utc for column in needs):
        remarks.append("It reads hours and days in UTC, so a timestamp without a zone must be in UTC.")
    return QueryStages(needs, source, written, " ".join(remarks), in_utc)


def _merges_spellings(column: Column, evidence: Evidence) -> bool:
    """Return whether `predict` merges the spellings of a source's column, as it has no levels to match."""
    events = evidence.data.profile.events
    is_key = bool(events and column.name == events.entity)
    return column.kind in WORDS and not is_key and not _stored_levels(column, evidence)


def _stored_levels(column: Column, evidence: Evidence) -> Sequence[str]:
    """Return the levels that a source's column had in training, or none if they were too many to store."""
    is_passed = not evidence.data.profile.by_name.get(column.name, column).made_from
    return column.levels or (evidence.model.levels.get(column.name, ()) if is_passed else ())


def _unless_all_blank(sql: Writer, cell: str, target: str) -> str:
    """Return SQL for the target's cell, which stops the statement if no row has a value."""
    words = (
        f"the query chooses or compares rows by {target}, and the table has no value of it. So the features "
        "cannot be computed as in training. Rows affected"
    )
    failure = sql.failure(words, "COUNT(*) OVER ()", "double")
    # The test stands apart from the cell, so that the cell keeps its type.
    test = case([(f"COUNT({cell}) OVER () = 0", failure)], "0")
    return case([(f"{test} = 0", cell)])


def _passed_clocks(evidence: Evidence, computed: Sequence[Column]) -> dict[str, list[Column]]:
    """Return, for each time that the query computes with, the model's columns that read its local time."""
    passed: dict[str, list[Column]] = {}
    for column in clocks.clocked_columns(evidence.model):
        origins = lowered([name for name, _ in column.made_from] or [column.name])
        for source in computed:
            # A time that the query has changed keeps none of its source's offsets.
            is_changed = source.offsets and not column.offsets
            if source.kind == "date" and origins == {source.name.lower()} and not is_changed:
                passed.setdefault(source.name, []).append(column)
    return passed


def _known_columns(derivation: Derivation, results: Sequence[Column]) -> dict[str, Column]:
    """Return the source's columns that training described, by their names in lower case.

    They are the `results` that the query passed on unchanged, and the columns from which it made the others.
    """
    made = dict(derivation.query.definitions)
    passed = [column for column in results if not column.made_from and column.name.lower() not in made]
    parts = [part for column in results for part in column.parts]
    return {column.name.lower(): column for column in (*passed, *parts)}


def _plan(derivation: Derivation, known: Mapping[str, Column]) -> tuple[ScoringQuery, list[Column]]:
    """Return the scoring query and the columns that it reads, without the target if it can do without."""
    made = lowered(column.name for column in derivation.trained if column.made_from)
    undescribed = [name for name in _undescribed_columns(derivation.query, known) if name.lower() not in made]
    if derivation.joinable:
        own = lowered(derivation.joinable["source"])
        undescribed = [name for name in undescribed if name.lower() in own]
    undescribed += derivation.whole_row
    columns = {name.lower(): Column(name, "text", 0, 0) for name in undescribed} | dict(known)
    plan = derivation.plan(columns.keys() - derivation.outcome)
    if plan.column_use == ColumnUse.COMPARED and not derivation.whole_row:
        raise InputError(
            "The query compares whole rows, as DISTINCT * does, and this version does not record their "
            "columns. Train it again, or score with `foldwise predict`."
        )
    # Columns that are taken by their place must stand as they did in training.
    required = lowered(derivation.required(plan)) | plan.reads
    ordered = dict.fromkeys([*(name.lower() for name in derivation.whole_row), *columns])
    # A SELECT needs a column, even if the query only counts rows.
    names = [name for name in ordered if name in required] or list(columns)[:1]
    return derivation.plan(names), [columns[name] for name in names]


def _undescribed_columns(query: Query, known: Mapping[str, Column]) -> list[str]:
    """Return the source's columns that the query names, but that training did not describe.

    If the query defines any columns, those that it computes with are already described, as their `parts`.
    """
    items = [item for node in nodes(query.tree) for item in node.get("select_list", ())]
    references = [item for item in items if not item["alias"]] if query.definitions else nodes(query.tree)
    names = [node["column_names"][-1] for node in references if "column_names" in node]
    names += [name for node in nodes(query.tree) for name in node.get("using_columns", ())]
    others = given_names(query).union(known, dict(query.definitions))
    return [name for name in names if name.lower() not in others]


def refuse_stored_order(plan: ScoringQuery) -> None:
    """Raise if the scoring query keeps a filter that picks rows at random or in their stored order."""
    for kept in plan.kept:
        if kept.arbitrary:
            raise InputError(
                f"The query's `{kept.text}` takes the rows that feed {kept.consumer} at random or as they "
                "are stored, and a database would take others. Choose them by a condition or an ORDER BY "
                "and train again, or score with `foldwise predict`."
            )


def _refuse_case_clashes(derivation: Derivation, plan: ScoringQuery) -> None:
    """Raise if the query reads a column whose name differs from another's only in case."""
    names = derivation.required(plan)
    twins = [name for name, in_sql in zip(names, sql_names(names), strict=True) if name != in_sql]
    if twins:
        raise InputError(
            f"The query reads {twins[0]!r}, and another column's name differs from that only in case. "
            "Rename one of them, and train again."
        )


def typed_for_query(sql: Writer, cell: str, column: Column, evidence: Evidence, *, as_integers: bool) -> str:
    """Return the cell as the query saw it in training. With `as_integers`, whole numbers are BIGINT."""
    blanks = evidence.experiment.read.blanks
    if column.kind == "date":
        utc = cells.as_timestamp(sql, cell, column, blanks)
        return clocks.unless_zone_has_changed(sql, utc, cell, column)
    if column.kind != "numeric":
        return cells.as_word(sql, cell, column, _stored_levels(column, evidence), blanks)
    value = cells.as_number(sql, cell, column, blanks)
    return cells.as_integer(sql, value, cell, column) if as_integers else value


def _filter_remark(plan: ScoringQuery) -> str:
    """Return the sentences for the statement's comment that say which of the query's filters apply."""
    if not plan.kept:
        return "The experiment's query derives its columns, but its filters are left out."
    return (
        f"The experiment's query derives its columns, and applies {plan.kept_in_words} as in training. "
        "A row or group that this leaves out gets no score."
    )
