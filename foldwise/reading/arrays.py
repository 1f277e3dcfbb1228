"""Brings any column to one of three Arrow types: text, float64 with NaN for a blank, or a timestamp."""

import datetime
import json
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
NUMBER = pa.float64()
DATE = pa.timestamp("us")
FIRST_MOMENT, LAST_MOMENT = np.array(["0001-01-01", "9999-12-31T23:59:59.999999"], "datetime64[us]")

# From 16 digits on, a whole number is an identifier: float64 would soon round its last digits away.
SMALLEST_LONG_INTEGER = 10**15
COULD_BE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the cells that contain a match of the regular expression. A blank has none."""
    return as_mask(pc.match_substring_regex(text, simplified_pattern(pattern, text)))


def simplified_pattern(pattern: str, text: pa.Array) -> str:
    r"""Return a pattern that finds the same in this text, and is quicker to compile if the text is ASCII.

    Arrow compiles a pattern at every call, and each `\pL` (any letter) takes milliseconds. The pattern must
    have every `\pL` and `\PL` inside square brackets.
    """
    if r"\pl" in pattern.lower() and text_bytes(text).isascii():
        return pattern.replace(r"\pL", "[:alpha:]").replace(r"\PL", "[:^alpha:]")
    return pattern


def among(text: pa.Array, words: Sequence[str]) -> np.ndarray:
    """Return a mask of the cells that equal one of the words."""
    return as_mask(pc.is_in(text, pa.array(words, TEXT)))


def as_mask(flags: pa.Array) -> np.ndarray:
    """Return Arrow booleans as a NumPy mask, with False for null."""
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def blanked(array: pa.Array, mask: np.ndarray) -> pa.Array:
    """Return the array with null wherever `mask` is true."""
    return pc.if_else(mask, pa.scalar(None, array.type), array) if mask.any() else array


def is_null(array: pa.Array) -> np.ndarray:
    """Return a mask of the cells that are null or NaN."""
    return as_mask(array.is_null(nan_is_null=True))


def text_bytes(text: pa.Array) -> bytes:
    """Return the bytes of all the cells joined together, for searches that can ignore where a cell ends."""
    _, offsets, data = text.buffers()
    first, last = np.frombuffer(offsets, np.int64)[[text.offset, text.offset + len(text)]]
    return data[first:last].to_pybytes() if last > first else b""


def as_text(array: pa.Array) -> pa.Array:
    """Return numbers and dates as a person would type them: 7 rather than 7.0, and no time at midnight."""
    if array.type == NUMBER:
        values = array.to_numpy()
        whole = (values == np.floor(values)) & (np.abs(values) < 2**63)
        digits = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(TEXT)
        return blanked(pc.if_else(whole, digits, array.cast(TEXT)), np.isnan(values))
    if array.type == DATE:
        return pc.replace_substring_regex(array.cast(TEXT), r"( 00:00:00)?\.000000$", "")
    return array


def from_arrow(array: pa.Array) -> pa.Array:
    """Return any Arrow array as TEXT, NUMBER or DATE.

    Booleans become text, and durations become seconds. Integers become text if any has 16 digits or more.
    """
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    kind = array.type
    if pa.types.is_dictionary(kind):
        if pa.types.is_string_view(kind.value_type):  # Arrow cannot decode these, which Polars makes.
            return array.dictionary.cast(TEXT).take(array.indices)
        return from_arrow(array.dictionary_decode())
    if getattr(kind, "extension_name", None) == "pandas.period":
        return from_arrow(pa.array(array.to_pandas().dt.to_timestamp()))
    if pa.types.is_run_end_encoded(kind):
        return from_arrow(pc.run_end_decode(array))
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return array.cast(TEXT)
    if pa.types.is_boolean(kind):
        return pc.if_else(array, "True", "False").cast(TEXT)
    if kind == pa.date32():
        # An infinite date would wrap round to an ordinary one. These limits are far outside any calendar.
        days = pc.min_element_wise(array.cast(pa.int32()), pa.scalar(10**7, pa.int32()), skip_nulls=False)
        array = pc.max_element_wise(days, pa.scalar(-(10**7), pa.int32()), skip_nulls=False).cast(kind)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return array.cast(DATE, safe=False)
    if pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0):
        numbers = array.cast(NUMBER, safe=False)
        largest = pc.max(pc.abs(numbers)).as_py() or 0
        return array.cast(TEXT) if largest >= SMALLEST_LONG_INTEGER else _with_nan(numbers)
    if pa.types.is_decimal(kind):
        # Arrow's direct cast is not correctly rounded.
        return _with_nan(array.cast(TEXT).cast(NUMBER))
    if pa.types.is_duration(kind):
        return pa.array(array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    if pa.types.is_interval(kind):
        return pa.array(
            [np.nan if each is None else interval_seconds(*each) for each in array.to_pylist()], NUMBER
        )
    if pa.types.is_floating(kind) or pa.types.is_null(kind):
        return _with_nan(array.cast(NUMBER))
    return from_values(array.to_pylist())


def is_duration(kind: pa.DataType) -> bool:
    return bool(pa.types.is_duration(kind) or pa.types.is_interval(kind))


def interval_seconds(months: int, days: int, nanoseconds: int) -> float:
    """Return an interval in seconds, as SQL's `epoch` does: a month is 30 days, and a year 365.25."""
    years = int(months / 12)
    return (years * 365.25 + (months - 12 * years) * 30 + days) * 86_400 + nanoseconds / 1e9


def from_values(values: Sequence[Any]) -> pa.Array:
    """Return Python values of any mix of types as one array of TEXT, NUMBER or DATE."""
    types = set(map(type, values)) - {type(None)}
    if types == {str}:
        return pa.array(values, TEXT)
    if types <= {int, float, Decimal}:
        numbers = np.array(values, dtype=object)
        if types == {float} or not any(_is_long(value) for value in values):
            return pa.array(numbers.astype(float))
    # As text, each time keeps its own zone.
    is_naive = types == {datetime.datetime} and not any(value and value.tzinfo for value in values)
    if is_naive or types == {datetime.date} or all(issubclass(each, datetime.timedelta) for each in types):
        return from_arrow(pa.array(values))
    return pa.array([None if value is None else value_as_text(value) for value in values], TEXT)


def value_as_text(value: Any) -> str:
    """Return one value as text that reads back as the same value."""
    if isinstance(value, float | np.floating | Decimal):
        text = str(value).removesuffix(".0")
        # A stored 1.234 must not pass for a thousand where the text around it has decimal commas.
        return text + "0" if COULD_BE_THOUSANDS.fullmatch(text) else text
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)


def _is_long(value: Any) -> bool:
    """Return whether the value is an integer of 16 digits or more."""
    whole = isinstance(value, int) or (isinstance(value, Decimal) and value.as_tuple().exponent == 0)
    return whole and abs(value) >= SMALLEST_LONG_INTEGER


def _with_nan(numbers: pa.Array) -> pa.Array:
    return numbers.fill_null(np.nan) if numbers.null_count else numbers
