"""Parts that the steps' scikit-learn transformers share. scikit-learn is imported late: it takes seconds."""

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from foldwise.core.data.features import SECONDS_PER_DAY

NOT_A_TIME = float(np.datetime64("NaT").astype(np.int64))


def by_column(function: Callable[..., Any] | None, **keywords: Any) -> Any:
    """A transformer that gives a column for each that it takes, under the same name."""
    from sklearn.preprocessing import FunctionTransformer

    return FunctionTransformer(function, kw_args=keywords or None, feature_names_out="one-to-one")


def as_type(dtype: str) -> Any:
    return by_column(np.asarray, dtype=dtype)


def call(function: Callable[..., Any], **keywords: Any) -> list[Any]:
    """Transformers that call a library's function on their input."""
    from sklearn.preprocessing import FunctionTransformer

    return [FunctionTransformer(function, kw_args=keywords)]


def method(name: str, **keywords: Any) -> list[Any]:
    """Transformers that call a method of their input, such as `str.strip`. skops cannot save it as one."""
    return [*call(operator.attrgetter(name)), *call(operator.call, **keywords)]


def as_one_step(transformers: Sequence[Any]) -> Any:
    """A chain that keeps the columns' names, whatever lies between."""
    from sklearn.pipeline import make_pipeline

    return by_column(make_pipeline(*transformers).transform)


def number_reader(columns: list[str], dates: Collection[str], transforms: Mapping[str, str]) -> Any:
    """Columns as float64: dates in days, and transformed. Once fitted, it needs `restore_reader`."""
    from sklearn.compose import ColumnTransformer
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    if not transforms and not any(name in dates for name in columns):
        return as_type("float64")
    parts = []
    for j, name in enumerate(columns):
        steps = [("float", as_type("float64"))]
        if name in dates:
            blank = [
                *call(pd.DataFrame),
                *method("replace", to_replace=NOT_A_TIME, value=np.nan),
                *call(np.asarray),
            ]
            steps = [
                ("seconds", as_type("datetime64[s]")),
                *steps,
                ("blank", as_one_step(blank)),
                ("days", StandardScaler()),
            ]
        if name in transforms:
            # Outside its domain this gives a complex number, which is refused. NaN would pass for a blank.
            function = getattr(np.emath, transforms[name], None) or getattr(np, transforms[name])
            steps.append((transforms[name], by_column(function)))
        parts.append((f"column_{j}", Pipeline(steps), [name]))
    return ColumnTransformer(parts, verbose_feature_names_out=False)


def restore_reader(reader: Any) -> None:
    for _, column, _ in getattr(reader, "transformers_", []):
        if "days" in column.named_steps:
            restore_scaler(column["days"], np.zeros(1), np.array([SECONDS_PER_DAY]))


def restore_scaler(scaler: Any, centre: np.ndarray, scale: np.ndarray) -> None:
    scaler.mean_, scaler.scale_, scaler.var_ = np.array(centre), np.array(scale), np.square(scale)
