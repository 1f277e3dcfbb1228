"""Reads a request to a saved model. Unlike a table that `predict` reads, it gets one answer for each row.

So a column that the query derives from other rows must come ready-made, and so must a feature of a
keyed table. Any other derived column may.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from foldwise.core.data.roles import matching_names, name_key
from foldwise.core.errors import InputError
from foldwise.core.experiment import ReadOptions
from foldwise.core.models.model import Model
from foldwise.core.table import Column, Table
from foldwise.core.wording import listing
from foldwise.reading.formats.frames import with_index_as_columns
from foldwise.reading.pandas_guesses import refuse_unclear_blanks
from foldwise.reading.parsing.typed_table import TypedTable
from foldwise.reading.scoring import open_scoring_table
from foldwise.reading.sql.sources_of_columns import group_keys, sources_of_columns

SOURCE = "source"
READY_MADE = "ready-made"


def marked_name(name: str) -> str:
    """Return the name under which a request can send a ready-made column, so that it cannot be mistaken."""
    return f"{name} ({READY_MADE})"


def as_frame(request: Any) -> pd.DataFrame:
    """Return a request as a DataFrame. MLflow passes its `inputs` and `instances` on as arrays."""
    if isinstance(request, pd.DataFrame):
        return request
    if isinstance(request, Mapping):
        return pd.DataFrame(
            {name: np.atleast_1d(np.asarray(cells, dtype=object)) for name, cells in request.items()}
        )
    if isinstance(request, list | np.ndarray) and all(isinstance(row, Mapping) for row in request):
        return pd.DataFrame(list(request), dtype=object)
    if hasattr(request, "to_pandas"):
        return request.to_pandas()
    raise InputError("The model takes its columns by name. Send a DataFrame, or records with named fields.")


class RequestReader:
    """Reads the rows of a request into the typed columns that a saved model takes."""

    def __init__(self, model: Model, optional: Sequence[Column]) -> None:
        """Prepare to read requests to `model`. `optional` columns, such as ids, are read only if sent."""
        self._model = model
        self._optional = [column for column in optional if column not in model.inputs]
        experiment = model.experiment
        columns = [*model.inputs, *self._optional]
        # For each derived column, the source's columns that a row needs for it, or None if that takes more.
        self._sources: dict[str, list[str] | None] = {}
        if experiment.query:
            self._sources = sources_of_columns(experiment.query, columns, experiment.target)
        if not model.runs_query:
            self._sources = dict.fromkeys(self._sources)
        self._sources |= dict.fromkeys(column.name for column in columns if column.summarises)
        self._spread_ready_made()

    def _spread_ready_made(self) -> None:
        """Mark a column as ready-made if one of its source columns shares a ready-made column's name."""
        while True:
            taken = [
                column.name for column in self._model.inputs if self._sources.get(column.name, ()) is None
            ]
            underivable = [
                name
                for name, sources in self._sources.items()
                if any(matching_names(source, taken) for source in sources or ())
            ]
            if not underivable:
                return
            self._sources |= dict.fromkeys(underivable)

    @property
    def inputs(self) -> dict[str, str]:
        """Return each column that a request must have, mapped to SOURCE or READY_MADE.

        A SOURCE column is sent as the source holds it. A READY_MADE one must be computed by the caller.
        """
        inputs: dict[str, str] = {}
        for column in self._model.inputs:
            sources = self._sources.get(column.name, [column.name])
            inputs |= {column.name: READY_MADE} if sources is None else dict.fromkeys(sources, SOURCE)
        return inputs

    def takes_for_its_source(self, column: Column) -> bool:
        """Return whether a request's column with this derived column's name is read as a source column."""
        return bool(self._sources.get(column.name) and matching_names(column.name, self._source_names))

    @contextmanager
    def open(self, frame: pd.DataFrame) -> Iterator[Table]:
        """Yield the model's typed columns, with a row for each row of the frame."""
        experiment = self._model.experiment
        frame, marked = self._with_plain_names(with_index_as_columns(frame))
        present = [str(name) for name in frame.columns]
        self._require_ready_made(present)
        unclear = self._unclear_columns(marked)
        self._refuse_source_rows(frame, unclear)
        passed, derived, ready_made = self._sorted_by_origin(present)
        refuse_unclear_blanks(
            frame, [column for column in (*passed, *derived) if column in self._model.inputs]
        )
        # The experiment's settings for reading describe the source's cells, and not what the query makes.
        groups = [
            (frame, passed, experiment.read, None),
            (self._for_query(frame, passed), derived, experiment.read, experiment.query),
            (frame, ready_made, ReadOptions(), None),
        ]
        with ExitStack() as stack:
            tables = [
                stack.enter_context(self._opened(cells, columns, read, query))
                for cells, columns, read, query in groups
                if columns
            ]
            for table in tables:
                self._require_same_rows(table, len(frame))
            table = _side_by_side(tables)
            _refuse_source_values(table, unclear)
            yield table

    def _sorted_by_origin(self, present: Sequence[str]) -> tuple[list[Column], list[Column], list[Column]]:
        """Return the columns that the query passes on, those to derive, and those to take ready-made."""
        passed = []
        derived = []
        ready_made = []
        for column in (*self._model.inputs, *self._optional):
            sources = self._sources.get(column.name)
            is_needed = column in self._model.inputs
            is_sent = bool(matching_names(column.name, present))
            if column.name not in self._sources:
                passed += [column] if is_needed or is_sent else []
            elif sources is not None and all(matching_names(name, present) for name in sources):
                derived.append(column)
            # A sent column that has the name of a source column is taken to be that source column.
            elif (is_sent and not matching_names(column.name, self._source_names)) or (
                sources is None and is_sent
            ):
                ready_made.append(column)
            elif is_needed:
                derived.append(column)  # Reading then names the sources that are missing.
        return passed, derived, ready_made

    def _for_query(self, frame: pd.DataFrame, passed: Sequence[Column]) -> pd.DataFrame:
        """Return the frame without the text that the query only passes on, so that it is not read twice.

        Numbers stay, since one column can show another's decimal mark.
        """
        sources = self._source_names
        unread = [
            column.name
            for column in passed
            if column.kind in ("category", "text") and not matching_names(column.name, sources)
        ]
        return frame.drop(columns=unread, errors="ignore") if sources else frame

    @property
    def _source_names(self) -> list[str]:
        return [name for sources in self._sources.values() for name in sources or ()]

    def _opened(
        self, frame: pd.DataFrame, columns: Sequence[Column], read: ReadOptions, query: str | None
    ) -> Any:
        model = self._model
        return open_scoring_table(
            frame,
            [column for column in columns if column in model.inputs],
            optional=[column for column in columns if column not in model.inputs],
            read=read,
            query=query,
            target=model.experiment.target,
            levels=model.levels,
            kinds=model.experiment.kinds,
        )

    def _require_ready_made(self, present: Sequence[str]) -> None:
        """Raise if the request lacks a column that cannot be computed from a single row."""
        summaries = [column for column in self._model.inputs if column.summarises]
        lacking = [repr(column.name) for column in summaries if not matching_names(column.name, present)]
        if lacking:
            tables = list(dict.fromkeys(str(column.summarises) for column in summaries))
            raise InputError(
                f"The request lacks {listing(lacking)}. A saved model cannot read {listing(tables)}, from "
                "which such features are computed. Send them ready-made, as result.features() gives them, or "
                "score the ids with `foldwise predict` or the exported SQL."
            )
        missing = [
            repr(name)
            for name, origin in self.inputs.items()
            if origin == READY_MADE and not matching_names(name, present)
        ]
        if not missing:
            return
        cause = (
            "the query derives from other rows, as a group or a window does"
            if self._model.runs_query
            else "the query derives. This version's saved model does not run its query"
        )
        raise InputError(
            f"The request lacks {listing(missing)}, which {cause}. Send such columns ready-made, as the "
            "query makes them, or score the whole table with `foldwise predict`."
        )

    def _with_plain_names(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
        """Return the frame with each column such as `x (ready-made)` in the place of `x`, and those names."""
        names = [name for name in frame.columns if isinstance(name, str)]
        marked = {
            sent: name
            for name, sources in self._sources.items()
            if sources is None
            for sent in matching_names(marked_name(name), names)
        }
        replaced = [sent for name in marked.values() for sent in matching_names(name, names)]
        return frame.drop(columns=replaced).rename(columns=marked), list(marked.values())

    def _unclear_columns(self, marked: Sequence[str]) -> list[Column]:
        """Return the ready-made columns that share a source column's name, and were not marked as such."""
        if not self._model.runs_query:
            return []
        return [
            column
            for column in self._model.inputs
            if self._sources.get(column.name, ()) is None
            and column.name not in marked
            and matching_names(column.name, dict(column.made_from))
        ]

    def _refuse_source_rows(self, frame: pd.DataFrame, unclear: Sequence[Column]) -> None:
        """Raise if the request holds a group's separate rows where the model needs the group's totals."""
        if not unclear:
            return
        names = [name for name in frame.columns if isinstance(name, str)]
        keys = [name for key in self._group_keys for name in matching_names(key, names)[:1]]
        if keys and len(keys) == len(self._group_keys) and frame[keys].duplicated().any():
            raise _not_ready_made(f"repeats values of {listing(list(map(repr, keys)))}", unclear)
        # A client that sends a total under a name that the source lacks has evidently run the query.
        n_ready_made = sum(self._sources.get(column.name, ()) is None for column in self._model.inputs)
        details = [repr(name) for name in unclear[0].detail_columns if matching_names(name, names)]
        if details and n_ready_made == len(unclear):
            raise _not_ready_made(f"has {listing(details)}, of which a group has no single value", unclear)

    @cached_property
    def _group_keys(self) -> list[str]:
        return group_keys(self._model.experiment.query) if self._model.experiment.query else []

    def _require_same_rows(self, table: Table, n_rows: int) -> None:
        if table.profile.n_rows != n_rows:
            raise InputError(
                f"The query makes {table.profile.n_rows:,} rows from the request's {n_rows:,}, so the "
                "answers would not line up with the request's rows. Send rows that the query keeps, or use "
                "`foldwise predict`."
            )


def _refuse_source_values(table: Table, unclear: Sequence[Column]) -> None:
    """Raise for a number that fits the source's column, but is far from all that the query made of it."""
    for column in unclear:
        parts = {part.name: part for part in column.parts}
        source = next((parts[name] for name in matching_names(column.name, parts)), column)
        if column.low is None or column.high is None or source.low is None or source.high is None:
            continue
        width = column.high - column.low
        values = pd.concat(table.batches([column.name]))[column.name]
        is_far = ~values.between(column.low - width, column.high + width)
        suspects = values[is_far & values.between(source.low, source.high)]
        if len(suspects):
            raise _not_ready_made(
                f"has {suspects.iloc[0]:g} in {column.name!r}, whose ready-made values ran from "
                f"{column.low:g} to {column.high:g} in training",
                unclear,
            )


def _not_ready_made(sign: str, unclear: Sequence[Column]) -> InputError:
    """Return the error for a request that holds the source's rows. `sign` is the clause that shows it."""
    return InputError(
        f"The request {sign}. So it seems to hold the source's rows. The model needs "
        f"{listing([repr(column.name) for column in unclear])} ready-made, as the query computes them from "
        "several rows. Send those values, or score the whole table with `foldwise predict`. If they are "
        f"ready-made, name the columns {listing([repr(marked_name(column.name)) for column in unclear])}."
    )


def _side_by_side(tables: Sequence[TypedTable]) -> TypedTable:
    """Return one table with the columns and the notes of all these tables, which have the same rows."""
    columns = tuple(column for table in tables for column in table.profile.columns)
    notes = tuple(dict.fromkeys(note for table in tables for note in table.profile.notes))
    chunks = {name: cells for table in tables for name, cells in table.chunks.items()}
    return TypedTable(replace(tables[0].profile, columns=columns, notes=notes), chunks)


def redefined_inputs(old: Model, new: Model) -> list[str]:
    """Return the columns that one saved model takes as the source holds them, and the other ready-made."""
    before = RequestReader(old, optional=()).inputs
    after = RequestReader(new, optional=()).inputs
    origins = {name_key(name): origin for name, origin in before.items()}
    return [name for name, origin in after.items() if origins.get(name_key(name), origin) != origin]
