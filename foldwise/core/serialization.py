"""Strict JSON, and frozen dataclasses on disk without pickle: a zip of JSON, arrays and frames."""

import json
import math
import zipfile
from collections.abc import Mapping
from enum import Enum
from functools import cache
from pathlib import Path
from typing import IO, Annotated, Any, TypeVar, cast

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

from foldwise.core.migrations import FORMAT, upgrade
from foldwise.core.migrations.stored import Document, StoredRecord

Record = TypeVar("Record")
DOCUMENT = "record.json"


def _write_member(value: np.ndarray | pd.DataFrame, info: SerializationInfo) -> str:
    """Write an array or a frame into the archive, and return its name there, for the JSON to hold."""
    archive: Any = info.context
    is_frame = isinstance(value, pd.DataFrame)
    name = f"{len(archive.filelist)}.{'parquet' if is_frame else 'npy'}"
    with archive.open(name, "w", force_zip64=True) as member:
        if isinstance(value, pd.DataFrame):
            member.write(value.to_parquet())
        else:
            np.save(member, value, allow_pickle=False)
    return name


def _read_array(name: str, info: ValidationInfo) -> np.ndarray:
    stored: Any = info.context
    return read_only(stored.array(name))


def _read_frame(name: str, info: ValidationInfo) -> pd.DataFrame:
    stored: Any = info.context
    return stored.frame(name)


Array = Annotated[np.ndarray, PlainValidator(_read_array), PlainSerializer(_write_member)]
Frame = Annotated[pd.DataFrame, PlainValidator(_read_frame), PlainSerializer(_write_member)]


def read_only(array: np.ndarray) -> np.ndarray:
    """Make the array read-only and return it. Freezing a dataclass does not protect the arrays in it."""
    array.setflags(write=False)
    return array


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # Only a container can be given a configuration for the plain dataclasses within it.
    return TypeAdapter(tuple[kind], config=ConfigDict(ser_json_inf_nan="constants"))


def save(record: Any, file: Path | IO[bytes]) -> None:
    """Write a dataclass whose fields are JSON values, `Array`, `Frame` or such dataclasses."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(DOCUMENT, to_json(record, archive), zipfile.ZIP_DEFLATED)


def load(kind: type[Record], file: Path | IO[bytes], origin: str | None = None) -> Record:
    """Return the record that `save` wrote, in this or any earlier format.

    `origin` is how a message names the record, where the file's own name would mean nothing to the user.
    """
    with zipfile.ZipFile(file) as archive:
        return from_json(kind, archive.read(DOCUMENT), origin or str(file), archive)


def to_json(record: Any, archive: zipfile.ZipFile | None = None) -> str:
    """Return the record's fields and the number of their format. Its arrays and frames go into `archive`."""
    [fields] = json.loads(_adapter(record.__class__).dump_json((record,), context=archive))
    return dump_document(fields)


def from_json(
    kind: type[Record], text: str | bytes, origin: str, archive: zipfile.ZipFile | None = None
) -> Record:
    """Return the record that `to_json` wrote, in this or any earlier format."""
    stored = load_document(kind.__name__, text, origin, archive)
    adapter = _adapter(cast(Any, kind))
    return adapter.validate_json(json.dumps([stored.document]), context=stored)[0]


def dump_document(document: Document) -> str:
    """Return JSON values as text, with the number of their format."""
    assert "format" not in document, "A record cannot have a field called format."
    return json.dumps({"format": FORMAT} | document)


def load_document(
    kind: str, text: str | bytes, origin: str, archive: zipfile.ZipFile | None = None
) -> StoredRecord:
    """Return what `dump_document` wrote, upgraded to today's format. The steps know it as `kind`."""
    document = json.loads(text)
    # Format 1 has no number, and in an archive it wraps the document in a list.
    if isinstance(document, list):
        [document] = document
    stored_format = document.pop("format", 1)
    stored = StoredRecord(kind, document, archive)
    upgrade(stored, stored_format, origin)
    return stored


def strict(value: Any) -> Any:
    """Return `value` as plain JSON values, with None for a number that is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        return strict(value.tolist())
    if isinstance(value, Mapping):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value.value if isinstance(value, Enum) else value


def without_none(parts: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries whose value is not None."""
    return {key: value for key, value in parts.items() if value is not None}
