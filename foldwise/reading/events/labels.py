"""Computes a label's cutoffs, the entities that are active at each, and their targets."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.core.errors import InputError
from foldwise.core.events import MICROSECONDS_PER_DAY, EventFeatures, KeyedTable
from foldwise.core.experiment import CUTOFF_TIME, Label
from foldwise.core.span import Span, moment_text
from foldwise.core.table import SOURCE, Column, Table
from foldwise.core.wording import counted, quoted
from foldwise.reading.arrays import NUMBER, TEXT, as_mask, blanked, from_arrow
from foldwise.reading.engine import as_source, is_integer, sql_names
from foldwise.reading.events.extent import TableExtent
from foldwise.reading.events.keyed_tables import require_columns
from foldwise.reading.events.keys import Entities
from foldwise.reading.events.label_value import LabelValue
from foldwise.reading.events.parts import Cutoffs, event_times, query_by_entity, with_nulls
from foldwise.reading.parsing.typed_table import as_frame
from foldwise.reading.sql.coded_inputs import code_error, results_following
from foldwise.reading.sql.misread_words import refuse_misread_words
from foldwise.reading.sql.queries import Query

MOST_CUTOFFS = 10_000
MOST_ROWS = 50_000_000
CELLS_IN_A_BLOCK = 2**26  # A block has one cell for each pair of a cutoff and an entity.
LABEL_WIDTH = 12  # About how many numbers the join holds for an event, beside its columns.
LONGEST_MONTH = 1.05  # This is a multiple of the average month, with some room to spare.


def cutoff_times(label: Label, keyed: KeyedTable, extent: TableExtent, origin: str) -> list[pd.Timestamp]:
    """Return the cutoffs that have events before them and whose windows have closed, ascending."""
    every = label.every or label.within
    _require_whole_periods(keyed, "within", label.within, origin)
    _require_whole_periods(keyed, "every", every, origin)
    newest = extent.closed_until(label.within) - label.within.offset
    covers = (
        f"{origin}: the table {label.table!r} runs from {moment_text(extent.first)} to "
        f"{moment_text(extent.last)}"
    )
    if newest <= extent.first:
        raise InputError(
            f"{covers}. That history is shorter than the label's window of {label.within} plus some time "
            "for the features, so no label can be computed. Shorten `within`, or give a longer history."
        )
    n_steps = (newest - extent.first) / pd.Timedelta(days=1) / every.days
    if n_steps > MOST_CUTOFFS:
        raise InputError(
            f"{covers}, which makes {counted(int(n_steps), 'cutoff')} that lie {every} apart. The limit is "
            f"{MOST_CUTOFFS:,}. Lengthen the label's `every`."
        )
    # Each is counted from the newest, so that a short month does not move the day of all before it.
    times = (newest - (every * steps).offset for steps in range(int(n_steps) + 2))
    return sorted(time for time in times if time > extent.first)


def _require_whole_periods(keyed: KeyedTable, key: str, span: Span, origin: str) -> None:
    """Raise if the label's span `key` would put a cutoff, or a window's end, inside a day or a period."""
    if keyed.resolution is None or span.is_multiple_of(keyed.resolution):
        return
    if keyed.period:
        found = f"has a row for each period of {keyed.period}"
        remedy = f"as a multiple of {keyed.period}"
    else:
        found = "has dates without a time of day"
        remedy = "in whole days, or export the times"
    raise InputError(
        f"{origin}: the table {keyed.name!r} {found}, so it cannot show which events fall in a span of "
        f"{span}. Give `{key}` {remedy}. If its times are exact, set tables.{keyed.name}.period to instant."
    )


def active_entities(
    label: Label, events: EventFeatures, tables: Mapping[str, Table], ids: pd.Series, at: datetime
) -> np.ndarray:
    """Return for each id whether it has a row of the label's table in the `active` span before `at`."""
    entities = Entities(ids, events.ignores_case)
    _, active = active_at(label, events.table(label.table), tables[label.table], entities, [pd.Timestamp(at)])
    return np.isin(entities.codes, active)


def active_at(
    label: Label, keyed: KeyedTable, table: Table, entities: Entities, times: Sequence[pd.Timestamp]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cutoff and the entity of each active pair, as two arrays of shape (n_rows,).

    A cutoff is a position among `times`, which ascend, and an entity is its number in `entities`. The rows
    are ordered by cutoff and then by entity.
    """
    require_columns(keyed, table)
    ends = np.array(times, "datetime64[us]")
    starts = np.array([time - label.active.offset for time in times], ends.dtype) if label.active else None
    block_size = CELLS_IN_A_BLOCK // (len(times) + 1)
    cutoffs = [np.empty(0, np.int32)]
    codes = [np.empty(0, np.int32)]
    for start in range(0, len(entities), block_size):
        block = range(start, min(start + block_size, len(entities)))
        is_active = _active_flags(keyed, table, entities, block, starts, ends)
        if len(times) > 1 and sum(map(len, codes)) + np.count_nonzero(is_active) > MOST_ROWS:
            raise InputError(
                f"label: {counted(len(times), 'cutoff')} and {len(entities):,} entities make more than "
                f"{MOST_ROWS:,} rows. Lengthen `every`, shorten `active`, or filter the entities in `query`."
            )
        places, positions = np.nonzero(is_active)
        cutoffs.append(places.astype(np.int32))
        codes.append((start + positions).astype(np.int32))
    order = np.argsort(np.concatenate(cutoffs), kind="stable")
    return np.concatenate(cutoffs)[order], np.concatenate(codes)[order]


def _active_flags(
    keyed: KeyedTable,
    table: Table,
    entities: Entities,
    block: range,
    starts: np.ndarray | None,
    ends: np.ndarray,
) -> np.ndarray:
    """Return whether each entity of the block has an event in each span, with shape (n_spans, len(block)).

    Both `starts` and `ends` ascend, so an event lies in a run of spans: from `first`, up to `stop`.
    """
    n_spans = len(ends)
    furthest_stop = np.zeros((n_spans + 1, len(block)), dtype=np.min_scalar_type(n_spans))
    for batch in table.batches([keyed.key, str(keyed.time)]):
        codes = entities.find(batch[keyed.key])
        moments = event_times(keyed, batch)
        is_usable = (codes >= block.start) & (codes < block.stop) & ~np.isnat(moments)
        moments = moments[is_usable]
        first = ends.searchsorted(moments, "right")
        stop = np.full(len(moments), n_spans) if starts is None else starts.searchsorted(moments, "right")
        entity_positions = codes[is_usable] - block.start
        np.maximum.at(furthest_stop, (first, entity_positions), stop.astype(furthest_stop.dtype))
    np.maximum.accumulate(furthest_stop, axis=0, out=furthest_stop)
    return furthest_stop[:-1] > np.arange(n_spans)[:, None]


def compute_labels(
    label: Label, events: EventFeatures, tables: Mapping[str, Table], ids: pd.Series, times: pd.Series
) -> pd.Series:
    """Return the label of each id over the window that starts at its time, with the index of `ids`.

    The caller makes sure that the windows have closed. A condition gives "True" or "False".
    """
    cutoffs = Cutoffs.of(ids, times, events)
    values = label_column(label, events.table(label.table), tables[label.table], cutoffs)
    return as_frame({"label": values}, 0, len(ids))["label"].set_axis(ids.index)


def label_column(label: Label, keyed: KeyedTable, table: Table, cutoffs: Cutoffs) -> pa.Array:
    """Return the label of each row, as numbers with NaN for a blank, as text, or as dates."""
    described = table.profile.columns
    in_sql = dict(zip(described, sql_names([column.name for column in described]), strict=True))
    require_columns(keyed, table)
    time = in_sql[table.profile.by_name[str(keyed.time)]]
    visible = {name: column for column, name in in_sql.items() if name.lower() != CUTOFF_TIME or name == time}
    value = LabelValue.parse(label.value, time, [*visible, CUTOFF_TIME])
    used = {name: column for name, column in visible.items() if name.lower() in value.names or name == time}
    used_names = [column.name for column in used.values()]
    require_columns(keyed, table, used_names)
    refuse_misread_words(Query.parse(f"SELECT {value.sql} AS label"), [table], "label.value")
    _refuse_codes_as_amounts(value, keyed, table, used.values())

    fields = {f"column_{place}": name for place, name in enumerate(used)}
    columns = {field: partial(_in_sql_type, used[name]) for field, name in fields.items()}
    # No column's name holds a tab, so the user's names cannot collide with these.
    row = quoted("\trow")
    cutoff = quoted("\tcutoff" if time.lower() == CUTOFF_TIME else CUTOFF_TIME)
    # A window touches two periods at most. Joining on them spares pairing each cutoff with all of history.
    period = math.ceil(label.within.days * LONGEST_MONTH * MICROSECONDS_PER_DAY)
    sql = f"""
        SELECT {row}, {value.sql} FROM (
            SELECT cutoffs.row AS {row}, cutoffs.moment AS {cutoff},
                {", ".join(f"{field} AS {quoted(name)}" for field, name in fields.items())}
            FROM (SELECT *, epoch_us(moment) // {period} + unnest([0, 1]) AS period FROM cutoffs) AS cutoffs
            LEFT JOIN events ON events.entity = cutoffs.entity
                AND epoch_us(events.moment) // {period} = cutoffs.period
                AND events.moment >= cutoffs.moment AND events.moment < cutoffs.moment + {label.within.sql}
        ) AS {quoted(keyed.name)} GROUP BY {row}, {cutoff}
    """
    try:
        [values] = query_by_entity(
            sql,
            cutoffs,
            keyed,
            table,
            columns,
            used_names,
            width=LABEL_WIDTH + len(columns),
            finish=_as_target,
        )
    except (duckdb.Error, OverflowError) as error:
        cause = " ".join(str(error).partition("\n\nLINE")[0].split())
        raise InputError(
            f"label.value: {label.value!r:.200} cannot be computed from the table {keyed.name!r}. "
            f"{cause:.400}"
        ) from None
    return values.fill_null(np.nan) if values.type == NUMBER else values


def _refuse_codes_as_amounts(
    value: LabelValue, keyed: KeyedTable, table: Table, used: Iterable[Column]
) -> None:
    """Raise if the label computes with a missing-value code in one of the `used` columns."""
    codes = [(column, code) for column in used if column.kind == "numeric" for code in column.missing_codes]
    if not codes:
        return
    rows = f"source AS {quoted(keyed.name)} GROUP BY {quoted(keyed.key)}"
    query = Query.parse(f"SELECT {value.sql} AS label FROM {rows}")
    with as_source(table) as database:
        for column, code in codes:
            if results_following(database, query, ["label"], SOURCE, column, code):
                raise InputError(code_error("label.value", "label", keyed.name, column, code))


def _in_sql_type(column: Column, batch: pd.DataFrame) -> pa.Array:
    """Return whole numbers as integers, as a `query` has them, and true and false as booleans."""
    values = with_nulls(batch[column.name])
    if column.levels and {level.lower() for level in column.levels} <= {"true", "false"}:
        return pc.equal(pc.utf8_lower(values), "true")
    return values.cast(pa.int64(), safe=False) if column.kind == "numeric" and is_integer(column) else values


def _as_target(values: pa.ChunkedArray) -> pa.Array:
    """Return a label's values in a table's types. A null condition is false, and infinity is blank."""
    if pa.types.is_boolean(values.type):
        values = values.fill_null(False)
    elif pa.types.is_integer(values.type) or pa.types.is_decimal(values.type):
        # An amount stays a number however long it is, and so has one type in every part.
        values = values.cast(TEXT).cast(NUMBER)
    array = from_arrow(values)
    return blanked(array, ~as_mask(pc.is_finite(array))) if array.type == NUMBER else array
