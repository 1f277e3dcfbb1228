"""Finds which further tables each query names, and so the order in which they must be read."""

from collections.abc import Collection
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.wording import listing
from foldwise.reading.sql.join_keys import equated_names
from foldwise.reading.sql.queries import Query
from foldwise.reading.sql.syntax import as_text


def own_query(experiment: Experiment, name: str) -> Query | None:
    """Return a further table's query, in which its own rows are `source` even if it calls them by name."""
    sql = experiment.tables[name].query
    if not sql:
        return None
    try:
        query = Query.parse(sql)
    except InputError as error:
        raise InputError(f"tables.{name}.{error}") from None
    ctes = {entry["key"].lower() for node in query.all_nodes for entry in node.get("map", ())}
    scans = [scan for scan in query.scans if scan["table_name"].lower() == name.lower()]
    if not scans or name.lower() in ctes:
        return query
    for scan in scans:
        scan.update(alias=scan["alias"] or name, table_name="source", qualified_name={"path": ["source"]})
    return Query(as_text(query.tree), query.tree)


def tables_named_by(experiment: Experiment, name: str) -> list[str]:
    """Return the other tables that a further table's own query names."""
    query = own_query(experiment, name)
    return [other for other in query.among(experiment.tables) if other != name] if query else []


def reading_order(
    experiment: Experiment, only: Collection[str] | None = None, finished: Collection[str] = ()
) -> list[str]:
    """Return all tables, or `only` these and all that they need, each after those that its query names.

    The queries of the `finished` tables have run already.
    """
    needs: dict[str, list[str]] = {}
    waiting = [name for name in reversed(experiment.tables) if only is None or name in only]
    while waiting:
        name = waiting.pop()
        if name not in needs:
            needs[name] = [] if name in finished else tables_named_by(experiment, name)
            waiting += needs[name]
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise InputError(
            f"tables: the queries of {listing(sorted(set(error.args[1])))} name each other, so none can be "
            "read first. Let only one of them name the other."
        ) from None


def joined_by(experiment: Experiment, name: str) -> set[str]:
    """Return the names, in lower case, by which other queries may join a further table."""
    queries = [own_query(experiment, other) for other in experiment.tables if other != name]
    queries.append(Query.parse(experiment.query) if experiment.query else None)
    naming = [query for query in queries if query and name in query.among(experiment.tables)]
    return {column for query in naming for column, _ in equated_names(query)}


def all_queries(experiment: Experiment) -> list[Query]:
    """Return the experiment's query, those of its tables and its label's value, less any that has a fault."""
    texts = [experiment.query, *(table.query for table in experiment.tables.values())]
    if experiment.label:
        texts.append(f"SELECT {experiment.label.value}")
    queries = []
    for text in filter(None, texts):
        with suppress(InputError):  # It is reported where that query runs, with the name of its setting.
            queries.append(Query.parse(text))
    return queries
