"""Says where a trained model finds its further tables, which it reads anew each time that it scores."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import pandas as pd

from foldwise.core.errors import InputError, suggestion
from foldwise.core.events import KeyedTable
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.core.span import parse_moment
from foldwise.core.table import SOURCE, Frames, TableSummary
from foldwise.reading.parsing.typed_table import TypedTable


@dataclass(frozen=True)
class TableSources:
    """The paths, addresses or DataFrames from which a trained model reads its further tables."""

    experiment: Experiment
    trained: tuple[TableSummary, ...]  # How each table was read in training.
    frames: Frames = field(default_factory=dict)
    keyed: tuple[KeyedTable, ...] = ()  # What the times of each keyed table stood for in training.

    @classmethod
    def of(cls, evidence: Evidence) -> "TableSources":
        """Return the sources that the model was trained from, which lack any password."""
        profile = evidence.data.profile
        return cls(evidence.experiment, profile.tables, keyed=profile.events.tables if profile.events else ())

    def moved_to(self, current: Experiment | None) -> "TableSources":
        """Return the same tables, with the sources and `read` settings that `current` gives them."""
        if current is None:
            return self
        tables = dict(self.experiment.tables)
        for name in tables.keys() & current.tables.keys():
            now = current.tables[name]
            tables[name] = tables[name].model_copy(update={"source": now.source, "read": now.read})
        moved = self.experiment.model_copy(update={"source": current.source, "tables": tables})
        return replace(self, experiment=moved)

    def given(self, frames: Frames) -> "TableSources":
        """Return a copy that reads these frames instead of the sources of the same names."""
        return replace(self, frames={**self.frames, **frames})

    def as_of(self, moment: datetime | None) -> "TableSources":
        """Return a copy that cuts each dated table at `moment`, or does not cut if that is None."""
        return replace(self, experiment=self.experiment.model_copy(update={"as_of": moment}))

    def replayed(self, given: Any) -> "TableSources":
        """Return the sources as of a date that the user has given. Raise if none of them has dates."""
        try:
            moment = parse_moment(given)
        except ValueError as error:
            raise InputError(f"as_of: {error}.") from None
        if not any(table.time for table in self.experiment.tables.values()):
            raise InputError(
                f"as_of: {self.experiment.name} reads no further table with a `time`, so its scores do not "
                "depend on the date. Leave that out."
            )
        return self.as_of(moment)

    def replaced_by(self, given: Mapping[str, str | pd.DataFrame]) -> "TableSources":
        """Return the sources with these paths and DataFrames in place of those of the same names."""
        experiment = self.experiment
        known = [SOURCE, *experiment.tables]
        for name in given:
            if name not in known:
                raise InputError(
                    f"tables: {experiment.name} has no table {name!r}. {suggestion(name, known)}"
                )
        paths = {name: source for name, source in given.items() if isinstance(source, str)}
        tables = {
            name: table.model_copy(update={"source": paths.get(name, table.source)})
            for name, table in experiment.tables.items()
        }
        moved = experiment.model_copy(
            update={"source": paths.get(SOURCE, experiment.source), "tables": tables}
        )
        frames = {
            name: frame for name, frame in {**self.frames, **given}.items() if not isinstance(frame, str)
        }
        return replace(self, experiment=moved, frames=frames)

    def open(self, only: Collection[str] | None = None) -> AbstractContextManager[dict[str, TypedTable]]:
        """Open all the tables, or `only` these and those that their queries name."""
        if not self.experiment.tables or (only is not None and not only):
            return nullcontext({})
        # DuckDB is slow to import, so only an experiment with further tables loads it.
        from foldwise.reading.further_tables import open_tables

        return open_tables(self.experiment, self.frames, trained=self.trained, keyed=self.keyed, only=only)

    def own_source(self) -> str | pd.DataFrame:
        """Return the experiment's own source, as a table to be scored."""
        given = self.frames.get(SOURCE)
        if given is None and self.experiment.source == DATAFRAME:
            raise InputError("The source was given as a DataFrame, which is not available here.")
        if given is None or isinstance(given, pd.DataFrame):
            return self.experiment.source if given is None else given
        return pd.concat(given.batches(list(given.profile.by_name)))
