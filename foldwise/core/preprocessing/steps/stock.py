"""Parts that the steps' scikit-learn transformers share. scikit-learn is imported late: it takes seconds."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from foldwise.core.data.features import SECONDS_PER_DAY

NOT_A_TIME = float(np.datetime64("NaT").astype(np.int64))


def as_type(dtype: str) -> Any:
    from sklearn.preprocessing import FunctionTransformer

    return FunctionTransformer(np.asarray, kw_args={"dtype": dtype})


def number_reader(columns: list[str], dates: Collection[str], transforms: Mapping[str, str]) -> Any:
    """Columns as float64: dates in days, and transformed. Once fitted, it needs `restore_reader`."""
    from sklearn.compose import ColumnTransformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import FunctionTransformer, StandardScaler

    if not transforms and not any(name in dates for name in columns):
        return as_type("float64")
    parts = []
    for j, name in enumerate(columns):
        steps = [("float", as_type("float64"))]
        if name in dates:
            blank = SimpleImputer(
                missing_values=NOT_A_TIME, strategy="constant", fill_value=np.nan, keep_empty_features=True
            )
            steps = [
                ("seconds", as_type("datetime64[s]")),
                *steps,
                ("blank", blank),
                ("days", StandardScaler()),
            ]
        if name in transforms:
            steps.append((transforms[name], FunctionTransformer(getattr(np, transforms[name]))))
        parts.append((f"column_{j}", Pipeline(steps), [name]))
    return ColumnTransformer(parts)


def restore_reader(reader: Any) -> None:
    for _, column, _ in getattr(reader, "transformers_", []):
        if "days" in column.named_steps:
            restore_scaler(column["days"], np.zeros(1), np.array([SECONDS_PER_DAY]))


def restore_scaler(scaler: Any, centre: np.ndarray, scale: np.ndarray) -> None:
    scaler.mean_, scaler.scale_, scaler.var_ = np.array(centre), np.array(scale), np.square(scale)
