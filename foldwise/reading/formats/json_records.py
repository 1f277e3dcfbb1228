"""Reads JSON records, and JSON Lines, as cells."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import ReadOptions
from foldwise.reading.arrays import from_values
from foldwise.reading.formats.decoding import open_table_text
from foldwise.reading.raw_table import RawTable, check_width

# A single JSON document has to be parsed whole, into some ten times its size. JSON Lines has no limit.
LONGEST_DOCUMENT = 128 * 2**20
RECORDS_AT_ONCE = 10_000


def read_json(path: Path, raw: RawTable, read: ReadOptions) -> None:
    with open_table_text(path, read.encoding, raw) as file:
        try:
            _add_records(_records(file, raw, read), raw)
        except RecursionError:
            raise InputError(
                f"{raw.origin}: it is nested too deeply. Save it as a list of records."
            ) from None
        except UnicodeEncodeError as error:
            raise InputError(
                f"{raw.origin}: {error.object!a:.60} holds half a character (a lone surrogate). "
                "Export it again."
            ) from None


def _records(file: IO[str], raw: RawTable, read: ReadOptions) -> Iterator[tuple[int, Any]]:
    """Return each record with its number: its line in JSON Lines, or its position in a JSON document."""
    lines = enumerate(iter(lambda: file.readline(LONGEST_DOCUMENT + 1), ""), 1)
    filled = ((number, line) for number, line in lines if line.strip())
    head = list(islice(filled, 2))
    if not head:
        raise InputError(f"{raw.origin}: it is empty. Check that the export finished.")
    if len(head) == 2 and all(line.strip()[0] == "{" for _, line in head) and head[0][1].rstrip()[-1] == "}":
        raw.unit = "line"
        return ((number, _parse(line.rstrip(), number, raw.origin)) for number, line in chain(head, filled))
    raw.unit = "record"
    file.seek(0)
    text = file.read(LONGEST_DOCUMENT + 1)
    if len(text) > LONGEST_DOCUMENT:
        raise InputError(
            f"{raw.origin}: a JSON document may be up to {LONGEST_DOCUMENT // 2**20} MB. "
            "Save it as JSON Lines, CSV or Parquet."
        )
    return enumerate(_records_in(_parse(text, 1, raw.origin), raw, read.table), 1)


def _parse(text: str, first_line: int, origin: str) -> Any:
    def record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) < len(pairs):
            keys = [key for key, _ in pairs]
            raise ValueError(f"a record has the key {max(keys, key=keys.count)!r} twice")
        return fields

    try:
        return json.loads(text, object_pairs_hook=record, strict=False)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{origin}, line {first_line + error.lineno - 1}: it is not valid JSON ({error.msg}, at "
            f"{text[error.pos : error.pos + 20]!r}). "
            "JSON allows no comments, no text around it, and no comma after the last item."
        ) from None
    except ValueError as error:
        raise InputError(f"{origin}: {error}. Correct the file.") from None


def _records_in(document: Any, raw: RawTable, key: str | None) -> list[Any]:
    """Return the records: the document itself, or the list that it wraps, as an API's answer does."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = {
        name: value
        for name, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    if key is not None and key not in lists:
        raise InputError(f"{raw.origin}: there is no list of records under {key!r}. {suggestion(key, lists)}")
    if key is None and len(lists) > 1:
        raise InputError(
            f"{raw.origin}: it holds several lists of records: {', '.join(map(repr, lists))}. "
            "Choose one with --read table=KEY."
        )
    if lists:
        key = key or next(iter(lists))
        raw.note(f"Read the records under {key!r}.")
        return lists[key]
    if all(isinstance(value, dict | list) for value in document.values()):
        raise InputError(
            f'{raw.origin}: it is not a list of records, such as [{{"x": 1}}, {{"x": 2}}]. '
            'Save it as one; in pandas, with orient="records".'
        )
    return [document]


def _add_records(records: Iterator[tuple[int, Any]], raw: RawTable) -> None:
    names: dict[str, str] = {}
    block_size = 100  # The first block is small, since the number of columns is not known yet.
    while block := list(islice(records, block_size)):
        for number, record in block:
            if not isinstance(record, dict):
                raise InputError(
                    f"{raw.origin}, {raw.unit} {number}: {record!r:.40} is not a record. "
                    'Write each row as an object, such as {"x": 1}.'
                )
        rows = [_flattened(record) for _, record in block]
        new = [key for key in dict.fromkeys(chain.from_iterable(rows)) if key not in names]
        check_width(len(names) + len(new), raw.origin)
        names |= zip(new, raw.name_columns(new), strict=True)
        arrays = {name: from_values([row.get(key) for row in rows]) for key, name in names.items()}
        raw.add(arrays, [number for number, _ in block])
        block_size = max(RECORDS_AT_ONCE // max(len(names) // 50, 1), 1)


def _flattened(record: dict[str, Any]) -> dict[str, Any]:
    """Return the record with nested objects flattened into keys such as `address.city`."""
    if dict not in map(type, record.values()):
        return record
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if type(value) is dict:
            flat |= {f"{key}.{name}": cell for name, cell in _flattened(value).items()}
        else:
            flat[key] = value
    return flat
