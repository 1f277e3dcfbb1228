"""Finds the key and the time of each further table, and checks that they can be used."""

from collections.abc import Iterable, Mapping

from foldwise.core.data.roles import find_column
from foldwise.core.errors import InputError, suggestion
from foldwise.core.events import KeyedTable
from foldwise.core.experiment import Experiment, FurtherTable
from foldwise.core.table import Profile, Table
from foldwise.reading.events.dating import with_dating
from foldwise.reading.parsing.kinds import kind_flag


def keyed_tables(experiment: Experiment, tables: Mapping[str, Table]) -> tuple[KeyedTable, ...]:
    """Return each further table that has a `key`, as `keyed_table` describes it."""
    names = [name for name, further in experiment.tables.items() if further.key is not None]
    return tuple(keyed_table(experiment, name, tables[name]) for name in names)


def keyed_table(experiment: Experiment, name: str, table: Table) -> KeyedTable:
    """Return a table's key and time, spelt as the table spells them, and what its times stand for."""
    further = experiment.tables[name]
    profile = table.profile
    key = find_column(str(further.key), profile.by_name, key=f"tables.{name}.key", origin=profile.origin)
    time = time_column(profile, further.time, f"tables.{name}.time") if further.time else None
    if key == time:
        raise InputError(
            f"{profile.origin}: the column {key!r} is both the key and the time of the table {name!r}. "
            "The key is the column that holds the experiment's `id`."
        )
    is_for_label = experiment.label is not None and experiment.label.table == name
    return with_dating(KeyedTable(name, key, time), table, further.period, is_for_label=is_for_label)


def has_source_of(experiment: Experiment, further: FurtherTable) -> bool:
    """Return whether the further table has the same source as the experiment.

    Any two DataFrames count as the same source.
    """
    is_same_part = further.read.table == experiment.read.table and further.read.sheet == experiment.read.sheet
    return further.source == experiment.source and is_same_part


def time_column(profile: Profile, given: str, key: str) -> str:
    """Return the column that the experiment's `key` names. Raise unless it holds dates or times."""
    column = profile.by_name[find_column(given, profile.by_name, key=key, origin=profile.origin)]
    start = f"{profile.origin}: column {column.name!r}, named in {key},"
    if column.missing == profile.n_rows:
        raise InputError(f"{start} is blank in every row. Name the column that says when each row happened.")
    if column.kind != "date":
        read_as = "numbers" if column.kind == "numeric" else "text"
        raise InputError(
            f"{start} must hold dates or times, and was read as {read_as}. Correct its values, or add "
            f"{kind_flag(column.name, 'date')}. A `query` can also derive a time, as to_timestamp(seconds) "
            "and make_date(year, month, 1) do."
        )
    if column.error_if_used:
        raise InputError(column.error_if_used)
    return column.name


def require_columns(keyed: KeyedTable, table: Table, names: Iterable[str] = ()) -> None:
    """Raise unless the table has its key, its time and these columns, and none is ambiguous to read."""
    profile = table.profile
    columns = profile.by_name
    for name in filter(None, [keyed.key, keyed.time, *names]):
        if name not in columns:
            raise InputError(
                f"{profile.origin}: the table {keyed.name!r} has no column {name!r}, from which features "
                f"are computed. {suggestion(name, columns)}"
            )
        error_if_used = columns[name].error_if_used
        if error_if_used:
            raise InputError(error_if_used)
    if keyed.time:
        time_column(profile, keyed.time, f"tables.{keyed.name}.time")
