"""The saved pipeline's first step: as much of reading as pandas can do, with no code of ours.

It gives each cell the value that `foldwise predict` gives it, or raises.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OrdinalEncoder

from foldwise.core.data import spellings
from foldwise.core.data.features import BLANK
from foldwise.core.models.model import Model
from foldwise.core.preprocessing.steps.levels import OTHER_LABEL
from foldwise.core.preprocessing.steps.stock import as_one_step, call, method
from foldwise.core.table import Column

READING_TYPES = [
    "_operator.call",
    "numpy.lib.scimath.log",
    "numpy.lib.scimath.sqrt",
    "numpy.min",
    "numpy.ravel",
    "numpy.reshape",
    "operator.attrgetter",
    "operator.methodcaller",
    "pandas.Series",
    "pandas.to_datetime",
    "sklearn.pipeline.Pipeline",
    "sklearn.pipeline.Pipeline.transform",
    "sklearn.preprocessing._encoders.OrdinalEncoder",
    "sklearn.preprocessing._encoders.OrdinalEncoder.inverse_transform",
]
NO_LEVEL = 2**30
NOT_A_VALUE = ("", *spellings.BLANKS, *spellings.BLANK_WORDS, *spellings.DASHES)
THOUSANDS = r"^\s*(-?[1-9]\d{0,2})\.(\d{3})\s*$"
YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})\b"


def reader(model: Model) -> ColumnTransformer:
    """From a frame as pandas reads a file to the typed columns."""
    blanks, levels = model.experiment.read.blanks, model.features.levels
    categories = [column for column in model.inputs if column.name in levels]
    dates = [column for column in model.inputs if column.kind == "date"]
    numbers = [column for column in model.inputs if column not in categories and column not in dates]
    parts = [(f"date_{j}", _date(column, blanks), [column]) for j, column in enumerate(dates)]
    if numbers:
        parts.append(("numbers", _numbers(numbers, blanks), numbers))
    if categories:
        parts.append(("levels", _levels(categories, levels, blanks), categories))
    stock = ColumnTransformer(
        [(name, as_one_step(steps), [each.name for each in columns]) for name, steps, columns in parts],
        verbose_feature_names_out=False,
    )
    made_up = pd.DataFrame({column.name: [np.nan] for column in model.inputs})
    return stock.set_output(transform="pandas").fit(made_up)


def _any_of(words: Iterable[str]) -> str:
    return rf"^\s*(?:{'|'.join(map(re.escape, words))})\s*$"


def _numbers(columns: list[Column], blanks: Sequence[str]) -> list[Any]:
    rewritten: dict[str, dict[str, str]] = {column.name: {} for column in columns}
    codes = {}
    for column in columns:
        if own := spellings.own_blanks(column, blanks):
            rewritten[column.name][_any_of(own)] = "nan"
        if numbers := spellings.blank_codes(own):
            codes[column.name] = dict.fromkeys(numbers, np.nan)
        if column.dash_is_zero:
            rewritten[column.name][_any_of(spellings.DASHES)] = "0"
        if column.convention == ",":
            rewritten[column.name][THOUSANDS] = r"\1\2"
    rewritten = {name: rules for name, rules in rewritten.items() if rules}
    return [
        *(method("replace", to_replace=rewritten, regex=True) if rewritten else []),
        *method("replace", to_replace=_any_of(NOT_A_VALUE), value="nan", regex=True),
        *method("mask", cond=methodcaller("isna"), other=np.nan),
        # Unlike NumPy's, this refuses a duration or a date, sooner than count its ticks.
        *method("astype", dtype="float64"),
        *(method("replace", to_replace=codes) if codes else []),
        *method("replace", to_replace=[np.inf, -np.inf], value=np.nan),
    ]


def _as_text() -> list[Any]:
    """Every cell in one Series, row after row, without the differences that nobody can see."""
    return [
        *method("astype", dtype="str"),
        *call(np.ravel),
        *call(pd.Series, dtype="str"),
        *method("fillna", value=BLANK),
        *method("str.replace", pat=spellings.ODD_SPACES, repl=" ", regex=True),
        *method("str.strip", to_strip=spellings.INVISIBLE + " \t\r\n"),
    ]


def _as_table(columns: int) -> list[Any]:
    return [*call(np.asarray, dtype="object"), *call(np.reshape, shape=(-1, columns))]


def _date(column: Column, blanks: Sequence[str]) -> list[Any]:
    """Only the forms that are in no doubt: ISO 8601, and day and month in the order that training had."""
    order = {"day": r"\3-\2-\1", "month": r"\3-\1-\2"}.get(column.convention or "")
    words = [*NOT_A_VALUE, *spellings.own_blanks(column, blanks)]
    return [
        *_as_text(),
        *method("mask", cond=methodcaller("isin", words), other=BLANK),
        *(method("str.replace", pat=YEAR_LAST, repl=order, regex=True) if order else []),
        *call(pd.to_datetime, format="ISO8601", utc=True),
        *method("dt.tz_localize", tz=None),
        *call(np.asarray, dtype="datetime64[s]"),
        *call(np.reshape, shape=(-1, 1)),
    ]


def _keys() -> list[list[Any]]:
    """Ever looser ways to match a level: as it is, but for case and spacing, and as a number."""
    folded = [*method("str.casefold"), *method("str.replace", pat=r"\s+", repl=" ", regex=True)]
    number = [
        *method("replace", to_replace=spellings.TRUTHS),
        *method("str.replace", pat=f"^{spellings.NUMBER_AS_LEVEL.pattern}$", repl=r"\1\2.\3", regex=True),
    ]
    composed, compatible = (method("str.normalize", form=form) for form in ("NFC", "NFKC"))
    return [composed, [*composed, *folded], [*compatible, *folded, *number]]


def _levels(columns: list[Column], trained: dict[str, tuple[str, ...]], blanks: Sequence[str]) -> list[Any]:
    """Each cell as the level that it spells, or OTHER_LABEL."""
    levels = [list(dict.fromkeys([*trained[column.name], BLANK])) for column in columns]
    blank_words = {j: spellings.blank_levels(column, levels[j], blanks) for j, column in enumerate(columns)}
    lookups = []
    for key in reversed(_keys()):
        keys = make_pipeline(*key).transform(pd.Series([each for own in levels for each in own], dtype="str"))
        rest = iter(keys)
        found = [[next(rest) for _ in own] for own in levels]
        lookups.append(make_pipeline(*key, *_as_table(len(columns)), _numbering(map(_unshared, found))))
        # A stricter key is needed only to tell apart the levels that this one confuses, such as 1 and 01.
        if all(len(set(own)) == len(own) for own in found):
            break
    return [
        *_as_text(),
        *_as_table(len(columns)),
        *call(pd.DataFrame, dtype="object"),
        *method("mask", cond=methodcaller("isin", blank_words), other=BLANK),
        *call(np.ravel),
        *call(pd.Series, dtype="str"),
        make_union(*lookups),
        *call(np.reshape, shape=(-1, len(lookups), len(columns))),
        *call(np.min, axis=1),
        *call(_numbering(levels).inverse_transform),
        *call(pd.DataFrame, dtype="object"),
        *method("fillna", value=OTHER_LABEL),
        *call(np.asarray, dtype="object"),
    ]


def _unshared(keys: list[str]) -> list[str]:
    """A key that two levels share stands for neither. No tidied cell starts with a space."""
    counts = Counter(keys)
    return [key if counts[key] == 1 else f" {place}" for place, key in enumerate(keys)]


def _numbering(levels: Iterable[list[str]]) -> OrdinalEncoder:
    known = [np.array(own, dtype=object) for own in levels]
    stock = OrdinalEncoder(categories=known, handle_unknown="use_encoded_value", unknown_value=NO_LEVEL)
    return stock.fit(np.array([[own[0] for own in known]], dtype=object))
