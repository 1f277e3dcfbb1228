"""Strict JSON, and frozen dataclasses on disk without pickle: a zip of JSON, arrays and frames."""

import io
import math
import zipfile
from collections.abc import Callable, Mapping
from enum import Enum
from functools import cache
from pathlib import Path
from typing import IO, Annotated, Any, TypeVar

import numpy as np
import pandas as pd
from pydantic import (
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    TypeAdapter,
    ValidationInfo,
)

Record = TypeVar("Record")
DOCUMENT = "record.json"


def _write_member(value: np.ndarray | pd.DataFrame, info: SerializationInfo) -> str:
    archive: Any = info.context
    is_frame = isinstance(value, pd.DataFrame)
    name = f"{len(archive.filelist)}.{'parquet' if is_frame else 'npy'}"
    with archive.open(name, "w", force_zip64=True) as member:
        if isinstance(value, pd.DataFrame):
            member.write(value.to_parquet())
        else:
            np.save(member, value, allow_pickle=False)
    return name


def _read_member(name: str, info: ValidationInfo) -> np.ndarray | pd.DataFrame:
    archive: Any = info.context
    if name.endswith(".parquet"):
        return pd.read_parquet(io.BytesIO(archive.read(name)))
    with archive.open(name) as member:
        return read_only(np.lib.format.read_array(member, allow_pickle=False))


Array = Annotated[np.ndarray, PlainValidator(_read_member), PlainSerializer(_write_member)]
Frame = Annotated[pd.DataFrame, PlainValidator(_read_member), PlainSerializer(_write_member)]


def read_only(array: np.ndarray) -> np.ndarray:
    """The same array, locked: freezing a dataclass does not protect the arrays in it."""
    array.setflags(write=False)
    return array


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # Only a container can be given a configuration for the plain dataclasses within it.
    return TypeAdapter(tuple[kind], config=ConfigDict(ser_json_inf_nan="constants"))


def save(record: Any, file: Path | IO[bytes]) -> None:
    """Write a dataclass whose fields are JSON values, `Array`, `Frame` or such dataclasses."""
    with zipfile.ZipFile(file, "w") as archive:
        document = _adapter(record.__class__).dump_json((record,), context=archive)
        archive.writestr(DOCUMENT, document, zipfile.ZIP_DEFLATED)


def load(kind: Callable[..., Record], file: Path | IO[bytes]) -> Record:
    """Read what `save` wrote. A field that was added since takes its default."""
    with zipfile.ZipFile(file) as archive:
        return _adapter(kind).validate_json(archive.read(DOCUMENT), context=archive)[0]


def strict(value: Any) -> Any:
    """Plain JSON values, with null for a number that is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        return strict(value.tolist())
    if isinstance(value, Mapping):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value.value if isinstance(value, Enum) else value


def given(parts: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in parts.items() if value is not None}
