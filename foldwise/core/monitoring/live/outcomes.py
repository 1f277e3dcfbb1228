"""Finds what became of each logged prediction, by its id and its period."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.core.data.features import as_numbers, codes_among, factorize
from foldwise.core.data.missing_codes import find_target_codes
from foldwise.core.data.roles import ID_NAMES, matching_names, name_key, named_like_an_id
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.forecasting.coded_cells import count_with_lone_codes
from foldwise.core.models.model import Model
from foldwise.core.monitoring.reference import ReferencePerformance
from foldwise.core.study_kind import FORECAST, ROWS

# ASCII's separator of fields, which no id holds.
SEPARATOR = "\x1f"


@dataclass(frozen=True)
class RowKey:
    """The columns that say whose prediction a row is, and for when."""

    ids: tuple[str, ...]
    time: str | None = None

    @classmethod
    def of(cls, evidence: Evidence) -> "RowKey":
        """Return the key that the model's kind of study gives its predictions."""
        return ROW_KEYS[evidence.experiment.study_kind](evidence)

    @property
    def columns(self) -> list[str]:
        return [*self.ids, *filter(None, [self.time])]

    def spelt(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return each row's `id` and `period` as text, which is the same however a column was typed."""
        blank = pd.Series(np.nan, frame.index, "str")
        ids = period = blank
        if self.ids and {*self.ids} <= {*frame}:
            first, *rest = (_as_text(frame[name]) for name in self.ids)
            ids = first.str.cat(rest, SEPARATOR) if rest else first
        if self.time in frame:
            period = _as_text(frame[self.time])
            # A single series has nothing but its period to be known by.
            ids = ids if self.ids else period
        return pd.DataFrame({"id": ids, "period": period})


def _key_of_rows(evidence: Evidence) -> RowKey:
    """Return the key of a model of plain rows: its declared ids, or else a detected id, or else its group.

    A column that only counts the rows starts again in each export, and so is no id.
    """
    experiment = evidence.experiment
    found = evidence.model.ids
    named = [c.name for c in found if named_like_an_id(c.name) and not _is_row_number_name(c.name)]
    unique = named or [column.name for column in found if not column.counter]
    ids = experiment.id or unique[:1] or filter(None, [experiment.group])
    return RowKey(tuple(name for name in ids if name != experiment.time), experiment.time)


def _key_of_forecasts(evidence: Evidence) -> RowKey:
    return RowKey(evidence.experiment.series, evidence.experiment.time)


ROW_KEYS = {ROWS: _key_of_rows, FORECAST: _key_of_forecasts}


def _is_row_number_name(name: str) -> bool:
    """Return whether the name is that of a row number, and not of an entity's id."""
    key = name_key(name)
    return bool(ID_NAMES.fullmatch(key) and not key.endswith("id")) or key.startswith("row")


def _as_text(column: pd.Series) -> pd.Series:
    codes, spellings = factorize(column)
    if column.dtype.kind == "M":
        spellings = [text.removesuffix(" 00:00:00") for text in spellings]
    return pd.Series(np.array(spellings, dtype=object)[codes], column.index, "str").mask(column.isna())


def hashes(keys: pd.DataFrame) -> np.ndarray:
    """Return a hash of each row's id and one of its id and period, with shape (n_rows, 2).

    Unlike the texts, millions of hashes take little memory.
    """
    ids, periods = (
        pd.util.hash_array(keys[name].fillna("").to_numpy(dtype=object), categorize=name == "period")
        for name in ("id", "period")
    )
    return np.column_stack([ids, ids * np.uint64(1_000_003) ^ periods])


@dataclass(frozen=True)
class Labels:
    """The rows of a table that have both an id and a target."""

    keys: np.ndarray  # Their `hashes`.
    target: pd.Series
    weight: np.ndarray | None
    has_periods: bool
    n_incomplete: int = 0  # A forecast's totals that are left out, because the supplied log lacks a part.

    @classmethod
    def of(cls, frames: Iterable[pd.DataFrame], key: RowKey, model: Model) -> "Labels":
        target = model.features.target
        weight = model.features.weight
        keys = []
        kept = []
        has_periods = False
        for frame in frames:
            spelt = key.spelt(frame)
            has_periods = key.time in frame
            known = (frame[target].notna() & spelt["id"].notna()).to_numpy()
            keys.append(hashes(spelt[known]))
            kept.append(frame.loc[known, [name for name in (target, weight) if name in frame]])
        rows = pd.concat(kept, ignore_index=True)
        weights = as_numbers(rows[weight]) if weight in rows else None
        return cls(np.concatenate(keys), rows[target], weights, has_periods)

    @property
    def fingerprint(self) -> str:
        """A text that depends on the keys and their targets, and not on the order of the rows."""
        rows = pd.DataFrame({"key": self.keys[:, 1], "target": self.target})
        return f"{pd.util.hash_pandas_object(rows, index=False).to_numpy().sum():016x}"

    def confirmed_by(self, other: "Labels") -> "Labels":
        """Return the other's labels for these ids and periods, and count those that it lacks."""
        places = other.places(self.keys, by_period=True)
        found = places[places >= 0]
        target = other.target.iloc[found].reset_index(drop=True)
        return Labels(other.keys[found], target, None, self.has_periods, len(places) - len(found))

    def places(self, wanted: np.ndarray, *, by_period: bool) -> np.ndarray:
        """Return the position of each of these `hashes` among the labels, or -1 if it is absent.

        Of several rows with one key, the last is taken, as a correction of the others.
        """
        index, rows = self._by_period if by_period else self._by_id
        return np.r_[rows, -1][index.get_indexer(wanted[:, int(by_period)])]

    def preceding(self, places: np.ndarray) -> np.ndarray:
        """Return the position of the previous row with the id of each of these rows, or -1 for none."""
        return np.where(places >= 0, self._previous_of_id[places], -1)

    def y(self, places: np.ndarray, model: Model) -> np.ndarray:
        """Return these rows' targets as the model's losses take them, with NaN for an impossible one."""
        return as_outcomes(self.target.iloc[places], model)

    @cached_property
    def _by_id(self) -> tuple[pd.Index, np.ndarray]:
        return _last_of_each(self.keys[:, 0])

    @cached_property
    def _previous_of_id(self) -> np.ndarray:
        positions = pd.Series(np.arange(len(self.keys)))
        return np.r_[positions.groupby(self.keys[:, 0]).shift(fill_value=-1), -1]

    @cached_property
    def _by_period(self) -> tuple[pd.Index, np.ndarray]:
        return _last_of_each(self.keys[:, 1])


def as_outcomes(target: pd.Series, model: Model) -> np.ndarray:
    """Return each target's number or its position among the classes, or NaN if the model cannot have it."""
    family = model.family
    classes = model.features.classes
    if classes:
        y = codes_among(target, pd.Index(classes))
        return np.where(y >= 0, y, np.nan)
    y = pd.to_numeric(target, errors="coerce").to_numpy(dtype=np.float64)
    domain = family.outside_domain(y)
    outside = domain[0] if domain else family.log_target & (y <= 0)
    return np.where(outside, np.nan, y)


def is_missing_code(y: np.ndarray, reference: ReferencePerformance) -> np.ndarray:
    """Return a mask of the outcomes that are a code for a missing value, such as -999.

    A value that the held-out rows have too is no code, since the score to expect includes it.
    """
    model = reference.model
    target = str(model.features.target)
    is_declared = any(matching_names(name, [target]) for name in model.experiment.kinds)
    if reference.has_classes or is_declared or np.isnan(y).all():
        return np.zeros(len(y), dtype=bool)
    held_out = reference.targets.y
    codes = find_target_codes(count_with_lone_codes(np.r_[y, held_out]), target)
    return np.isin(y, [code for code in codes if code not in held_out])


def _last_of_each(keys: np.ndarray) -> tuple[pd.Index, np.ndarray]:
    """Return the distinct keys, and the position of the last row with each."""
    rows = np.flatnonzero(~pd.Index(keys).duplicated(keep="last"))
    return pd.Index(keys[rows]), rows
