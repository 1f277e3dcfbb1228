"""Two versions, and which columns, classes and rows they have in common."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.core.data.features import as_numbers
from foldwise.core.data.roles import name_key
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.models.model import Model
from foldwise.core.monitoring.versions.matching import FEWEST_MATCHES, row_hashes
from foldwise.core.table import Column
from foldwise.core.wording import listing

# This is a share of the rows that two samples of one table would have in common. Fewer may be coincidences.
LEAST_SHARE_MATCHED = 0.5
CELL_SETTINGS = ("decimal", "day_first", "blanks", "first_year")


class IncomparableError(Exception):
    """Raised when two models cannot be compared. Its message says why."""


@dataclass(frozen=True)
class VersionPair:
    """The Evidence of two versions that are being compared."""

    before: Evidence
    after: Evidence
    recoded: frozenset[str] = frozenset()  # The columns known to be exported in another unit or coding.

    @cached_property
    def why_incomparable(self) -> str | None:
        """Why the two do not predict the same thing, or None if they do."""
        old = self.before.experiment
        new = self.after.experiment
        if old.study_kind is not new.study_kind:
            return "Only one of the two is a forecast."
        if self.before.task is not self.after.task:
            return f"The task changed from {self.before.task.name} to {self.after.task.name}."
        if name_key(old.target or "") != name_key(new.target or ""):
            return f"The target changed from {old.target} to {new.target}."
        keys = old.differing(new, ("series", "period"))
        if keys:
            return f"The two differ in `{keys[0]}`."
        classes = self.before.model.features.classes
        if classes and len({*self.classes_before} & {*self.after.model.features.classes}) < 2:
            new_classes = self.after.model.features.classes
            return f"The classes changed from {listing(classes)} to {listing(new_classes)}."
        return None

    @cached_property
    def classes_before(self) -> tuple[str, ...]:
        """The first version's classes in its own order, as the second spells them."""
        known = self.after.model.features.classes
        spelt = {name_key(label): label for label in known}
        classes = self.before.model.features.classes
        return tuple(label if label in known else spelt.get(name_key(label), label) for label in classes)

    @cached_property
    def shared(self) -> list[str]:
        """The columns that both tables hold, both as numbers, as dates or as words."""
        forms = {column.name: broad_kind(column) for column in self.before.data.profile.columns}
        return [
            each.name for each in self.after.data.profile.columns if forms.get(each.name) == broad_kind(each)
        ]

    @cached_property
    def redefined(self) -> set[str]:
        """The shared columns that the versions derive, read or are given differently.

        A column is left out if it has the same values in the rows that both samples hold.
        """
        if not self.possibly_redefined or self.shared_rows is None:
            return self.possibly_redefined
        places_before, places_after = self.shared_rows
        before = self.before.sample.frame.iloc[places_before]
        after = self.after.sample.frame.iloc[places_after]
        return {name for name in self.possibly_redefined if not _are_alike(before[name], after[name])}

    @cached_property
    def shared_rows(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The places in each sample of the rows that both hold, or None if the tables hold other rows.

        Two rows are the same if they agree in every column that both versions take as it comes.
        """
        versions = (self.before, self.after)
        names = [name for name in self.shared if name not in self.possibly_redefined]
        has_source_rows = all(each.experiment.study_kind.fits_source_rows for each in versions)
        if not (names and has_source_rows):
            return None
        tables = {(each.data.profile.fingerprint, each.experiment.test) for each in versions}
        if len(tables) == 1:
            # In one table a position names a row, even among duplicates.
            keys = [each.sample.frame.index.to_series() for each in versions]
        else:
            keys = [pd.Series(row_hashes(each.sample.frame[names])) for each in versions]
        before, after = (each.reset_index(drop=True).drop_duplicates(keep=False) for each in keys)
        found = pd.Index(before).get_indexer(after)
        is_found = found >= 0
        n_pairs = len(self.before.sample.frame) * len(self.after.sample.frame)
        expected = n_pairs / max(self.before.data.rows_used, self.after.data.rows_used)
        if is_found.sum() < max(LEAST_SHARE_MATCHED * expected, FEWEST_MATCHES):
            return None
        return before.index.to_numpy()[found[is_found]], after.index.to_numpy()[is_found]

    @cached_property
    def possibly_redefined(self) -> set[str]:
        """The shared columns whose name may stand for something else in each version."""
        old = self.before.experiment
        new = self.after.experiment
        tables = [{name: table.definition for name, table in each.tables.items()} for each in (old, new)]
        is_made_otherwise = old.query != new.query or tables[0] != tables[1]
        is_read_otherwise = any(getattr(old.read, key) != getattr(new.read, key) for key in CELL_SETTINGS)
        columns_before = self.before.data.profile.by_name
        columns_after = self.after.data.profile.by_name
        possibly_redefined = set(self.recoded)
        for name in self.shared:
            both = (columns_before[name], columns_after[name])
            if is_made_otherwise and any(column.made_from or column.summarises for column in both):
                possibly_redefined.add(name)
            if is_read_otherwise and _how_parsed(both[0]) != _how_parsed(both[1]):
                possibly_redefined.add(name)
        return possibly_redefined


def require_the_same_target(old: Model, new: Model) -> None:
    """Raise IncomparableError unless both models predict the same target in the same sense."""
    if not (old.task.has_target and new.task.has_target):
        raise IncomparableError("Without a target, neither model's accuracy can be measured.")
    if old.features.target != new.features.target:
        raise IncomparableError(
            f"It predicts {old.features.target}, and this model predicts {new.features.target}."
        )
    labels = [model.experiment.label for model in (old, new)]
    if len({(label.table, label.value, label.within) for label in labels if label}) > 1:
        raise IncomparableError(
            "It predicts something else: its label has another `table`, `value` or `within`."
        )
    if old.task is not new.task:
        raise IncomparableError(f"Its task is {old.task.name}, and this model's is {new.task.name}.")
    if old.task.has_classes and len({*old.features.classes} & {*new.features.classes}) < 2:
        raise IncomparableError(f"It knows other classes: {listing(old.features.classes)}.")
    if (old.family.quantile or 0.5) != (new.family.quantile or 0.5):
        raise IncomparableError("The two predict different quantiles of the target.")


def broad_kind(column: Column) -> str:
    """Return the column's kind, counting text as a category."""
    return "category" if column.kind == "text" else column.kind


def _how_parsed(column: Column) -> tuple[object, ...]:
    """Return what describes how the column's cells were parsed."""
    return (column.convention, column.first_year, column.blank_words, column.missing)


def _are_alike(before: pd.Series, after: pd.Series) -> bool:
    if before.dtype.kind == "f":
        return bool(np.allclose(as_numbers(before), as_numbers(after), rtol=1e-12, atol=0, equal_nan=True))
    return np.array_equal(row_hashes(before.to_frame()), row_hashes(after.to_frame()))
