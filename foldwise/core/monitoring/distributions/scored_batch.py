"""A sample of the rows to be scored, set beside the rows that the model was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.core.data.clocks import offset_columns
from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.data.features import codes_among
from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.distributions.shifts import sample_to_compare
from foldwise.core.monitoring.versions.event_features import grow_with_time
from foldwise.core.monitoring.versions.matching import (
    MatchedRows,
    are_the_same_records,
    as_labels,
    row_hashes,
)
from foldwise.core.table import Table

# A fault is material if it moves the scores by this share of their standard deviation in training.
MATERIAL = 0.1
MOST_ROWS_SCORED = 2_000


@dataclass(frozen=True)
class ScoredBatch:
    """A sample of a table that is to be scored, and the Evidence of the model that is to score it."""

    evidence: Evidence
    table: Table

    @property
    def trained(self) -> pd.DataFrame:
        return self.evidence.sample.frame

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The sample. A code that is scored as a blank, such as 9999, is blank."""
        profile = self.table.profile
        features = self.evidence.model.features
        names = [*profile.by_name, *offset_columns(profile.columns)]
        rows = sample_to_compare(self.evidence, self.table, names)
        is_code = {name: features.is_new_code(name, rows[name].to_numpy()) for name in features.amount_limits}
        return rows.assign(**{name: rows[name].mask(flags) for name, flags in is_code.items() if flags.any()})

    @cached_property
    def steady(self) -> list[str]:
        """The model's columns, but for those that move on with time."""
        moving = {self.evidence.experiment.time, *grow_with_time(self.evidence.data.profile)}
        return [name for name in self.evidence.model.features.to_score if name not in moving]

    @cached_property
    def amounts(self) -> list[str]:
        """Those of the steady columns that are numbers, with the exposure."""
        levels = self.evidence.model.features.levels
        numeric = [name for name in self.steady if self.trained[name].dtype.kind == "f"]
        return [name for name in numeric if name not in levels and self.rows[name].dtype.kind == "f"]

    @cached_property
    def categories(self) -> list[str]:
        """Those of the steady columns that are categories of a few levels."""
        levels = self.evidence.model.features.levels
        return [name for name in self.steady if 0 < len(levels.get(name, ())) <= MOST_LEVELS]

    @cached_property
    def with_new_levels(self) -> list[str]:
        """The categories in which the rows hold nothing but levels that training never saw."""
        known = self.evidence.model.levels
        held = {name: as_labels(self.rows[name].dropna()) for name in self.categories}
        return [name for name, labels in held.items() if len(labels) and {*labels}.isdisjoint(known[name])]

    @cached_property
    def matched(self) -> MatchedRows:
        """The rows whose ids training had once too, if their columns show that they are the same records."""
        model = self.evidence.model
        ids = [column.name for column in model.ids if column.name in self.rows]
        if not model.experiment.id:  # A column that only counts the rows starts again in each export.
            ids = sorted(ids, key=lambda name: self.evidence.data.profile.by_name[name].counter)[:1]
        # An entity with several training rows has no one value to compare with.
        if not ids or self.evidence.entities is not None:
            return MatchedRows(self.rows[:0], self.rows[:0])
        before, now = (_by_unique_id(frame, ids) for frame in (self.trained, self.rows))
        shared = now.index.intersection(before.index)
        rows = self.rows.loc[now[shared]]
        matched = MatchedRows(self.trained.loc[before[shared]].set_axis(rows.index), rows)
        is_same = are_the_same_records(matched, self.steady)
        return matched if is_same else MatchedRows(self.rows[:0], self.rows[:0])

    def moves_scores(self, repaired: Mapping[str, pd.Series]) -> bool:
        """Return whether the scores would differ materially with these columns, which may cover some rows."""
        columns = pd.DataFrame(repaired)
        columns = columns.iloc[:: len(columns) // MOST_ROWS_SCORED + 1]
        rows = self.rows.loc[columns.index]
        model = self.evidence.model
        try:
            as_given = model.output(rows)
            as_repaired = model.output(rows.assign(**{name: columns[name] for name in repaired}))
        except InputError:
            return False  # Scoring itself names the row that the model cannot take.
        usual = model.output(self.trained.iloc[:: len(self.trained) // MOST_ROWS_SCORED + 1])
        return bool(np.square(as_given - as_repaired).mean() > MATERIAL**2 * usual.var(axis=0).mean())

    def expected_shift(self, values: pd.Series, before: pd.DataFrame, now: pd.DataFrame) -> float:
        """Return how far the mean of a column should have moved, by a regression on the training rows.

        `values` is that column in those rows. It is regressed on the other categories and on some numbers,
        which are `before` in those rows and `now` in these.
        """
        others = [name for name in self.categories if name not in (values.name, *self.with_new_levels)]
        numbers = pd.concat([before, now], ignore_index=True)
        levels = pd.concat([self.trained[others], self.rows[others]], ignore_index=True)
        known = self.evidence.model.features.levels
        codes = (codes_among(levels[name], pd.Index(known[name])) for name in others)
        flags = [pd.get_dummies(each, dtype=float) for each in codes]
        terms = pd.concat([numbers, *flags], axis=1, ignore_index=True)
        has_value = values.notna().to_numpy()
        old_terms = terms[: len(before)][has_value]
        shifts = (terms[len(before) :].mean() - old_terms.mean()).fillna(0).to_numpy()
        centred = (old_terms - old_terms.mean()).fillna(0).to_numpy()
        slopes = np.linalg.lstsq(centred, (values - values.mean())[has_value].to_numpy(), rcond=None)[0]
        return float(shifts @ slopes)


def _by_unique_id(frame: pd.DataFrame, ids: list[str]) -> pd.Series:
    """Return the frame's row labels, indexed by the hash of their ids, where those occur once."""
    spelt = pd.DataFrame({name: as_labels(frame[name]) for name in ids})
    labels = pd.Series(frame.index, row_hashes(spelt))
    return labels[~labels.index.duplicated(keep=False)]
