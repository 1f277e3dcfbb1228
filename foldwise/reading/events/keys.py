"""Finds each event's entity by its key, and says why keys do not match."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.core.data.column_uses import NEARLY_ALL
from foldwise.core.errors import InputError
from foldwise.core.events import EventFeatures, KeyedTable
from foldwise.core.table import Column, Note, Table
from foldwise.core.wording import counted, listing
from foldwise.reading.arrays import NUMBER, TEXT, as_mask, as_text, matches
from foldwise.reading.events.columns import as_array
from foldwise.reading.events.spellings import (
    FEWEST_RESPELT,
    MANY_RESPELT,
    has_one_spelling,
    may_ignore_case,
    plainly_spelt,
)
from foldwise.reading.sql.misread_words import Words, refuse_unmatched_keys

NO_ENTITY = -1
MOST_EXAMPLES = 3
PADDED_NUMBER = r"^0\d+$"
# Below this share of a table's rows the keys match poorly, unless nearly all entities find rows even so.
FEW_MATCHES = 0.5
# They do so too if this share of the rows match no id, while this share of the entities find no row.
MANY_UNMATCHED = 0.2
MANY_MISSPELT = 0.01  # This is a share of the table's rows.


class NoMatchingKeyError(InputError):
    """No row of a keyed table belongs to any of the entities, as is normal if they are all new."""


def key_text(keys: pa.Array) -> pa.Array:
    """Return keys as the text by which they are compared, so that 17, 17.0 and "17.0" are all "17"."""
    if keys.type == NUMBER:
        return as_text(keys)
    return pc.replace_substring_regex(as_text(keys), r"^(-?\d+)\.0+$", r"\1")


def _letters_and_digits(texts: pa.Array) -> pa.Array:
    """Return keys as `plainly_spelt` does, but with no sign at all between their letters and digits."""
    return pc.replace_substring_regex(plainly_spelt(texts), r"[^\pL\pN]", "")


class Entities:
    """The distinct ids of some rows, numbered from 0. With `ignores_case`, C1 and c1 are one id."""

    def __init__(self, ids: pd.Series, ignores_case: bool = False) -> None:
        array = as_array(ids)
        self._ignores_case = ignores_case
        self._are_numbers = array.type == NUMBER
        written = array.to_numpy() if self._are_numbers else pd.array(key_text(array), dtype="str")
        codes, distinct = pd.factorize(written)
        if ignores_case and not self._are_numbers:
            merged, _ = pd.factorize(pd.array(self._compared(pa.array(distinct)), dtype="str"))
            codes = np.append(merged, NO_ENTITY)[codes]
            distinct = distinct[np.unique(merged, return_index=True)[1]]
        self.codes: np.ndarray = codes.astype(np.int32)  # Each row's entity. A blank id has NO_ENTITY.
        self._distinct = pd.Index(distinct)

    def __len__(self) -> int:
        return len(self._distinct)

    @cached_property
    def texts(self) -> pa.Array:
        """Return each entity's id as text."""
        return key_text(as_array(self._distinct.to_series()))

    def _compared(self, texts: pa.Array) -> pa.Array:
        return pc.utf8_lower(texts) if self._ignores_case else texts

    @cached_property
    def _by_text(self) -> pd.Index:
        return pd.Index(self._compared(self.texts).to_numpy(zero_copy_only=False), dtype=object)

    @cached_property
    def _in_lower_case(self) -> pd.Index:
        return pd.Index(pc.utf8_lower(self.texts).unique().to_numpy(zero_copy_only=False), dtype=object)

    def in_another_case(self, unmatched: pa.Array) -> list[str]:
        """Return those of these unmatched keys that would match if upper and lower case were the same."""
        if self._are_numbers or unmatched.type != TEXT:
            return []
        lowered = pd.Index(pc.utf8_lower(unmatched).to_numpy(zero_copy_only=False), dtype=object)
        return unmatched.filter(self._in_lower_case.get_indexer(lowered) >= 0).to_pylist()

    @cached_property
    def _plain_spellings(self) -> pd.Index:
        return pd.Index(_letters_and_digits(self.texts).unique().to_numpy(zero_copy_only=False), dtype=object)

    @cached_property
    def _longest(self) -> int:
        return pc.max(pc.utf8_length(self.texts)).as_py() or 0

    @cached_property
    def _has_bare_numbers(self) -> bool:
        return bool(pc.any(pc.utf8_is_digit(self.texts)).as_py())

    def count_misspelt(self, unmatched: pa.Array) -> int:
        """Return how many of these unmatched keys look like ids that are written in another way.

        Such a key equals an id but for case, punctuation and padding. Or it is over one character longer
        than any id, as it is with a prefix. Or it is a bare number, and no id is. The keys of other entities
        would look like the ids.
        """
        counts = unmatched.value_counts()
        texts = key_text(counts.field("values"))
        spellings = pd.Index(_letters_and_digits(texts).to_numpy(zero_copy_only=False), dtype=object)
        is_respelt = self._plain_spellings.get_indexer(spellings) >= 0
        is_too_long = pc.utf8_length(texts).to_numpy() > self._longest + 1
        is_bare = as_mask(pc.utf8_is_digit(texts)) & (not self._has_bare_numbers)
        return int(counts.field("counts").to_numpy()[is_respelt | is_too_long | is_bare].sum())

    def find(self, keys: pd.Series) -> np.ndarray:
        """Return the entity of each key, with NO_ENTITY for a key that is blank or not among the ids."""
        array = as_array(keys)
        if self._are_numbers and array.type == NUMBER:
            return self._distinct.get_indexer(array.to_numpy()).astype(np.int32)
        encoded = array.dictionary_encode(null_encoding="encode")
        texts = pd.Index(
            self._compared(key_text(encoded.dictionary)).to_numpy(zero_copy_only=False), dtype=object
        )
        return self._by_text.get_indexer(texts).astype(np.int32)[encoded.indices.to_numpy()]


def with_key_spelling(
    events: EventFeatures, entities: Entities, tables: Mapping[str, Table], *, are_entities: bool
) -> EventFeatures:
    """Return `events` with the fields that say how keys are compared with the ids, which are text."""
    keys = [_distinct_keys(keyed, tables[keyed.name]) for keyed in events.tables]
    if not may_ignore_case(entities.texts, keys, are_entities=are_entities):
        return events
    return replace(events, ignores_case=True, has_one_spelling=has_one_spelling(entities.texts, keys))


def _distinct_keys(keyed: KeyedTable, table: Table) -> pa.Array:
    parts = [key_text(as_array(batch[keyed.key]).unique()) for batch in table.batches([keyed.key])]
    return pa.chunked_array(parts, TEXT).unique().drop_null()


def _refuse_respelt_keys(entities: Entities, keyed: KeyedTable, table: Table, subject: str) -> None:
    """Raise if many keys equal an id but for padding or punctuation. `subject` starts the message.

    They are counted back from the newest, so that a long history does not hide a recent change.
    """
    keys = _distinct_keys(keyed, table)
    unmatched = keys.filter(entities.find(keys.to_pandas()) == NO_ENTITY)
    spellings = plainly_spelt(entities.texts)
    respelt = unmatched.filter(pc.is_in(plainly_spelt(unmatched), spellings))
    if not len(respelt):
        return
    parts = []
    for batch in table.batches(list(filter(None, [keyed.key, keyed.time]))):
        filled = batch.dropna()
        is_respelt = as_mask(pc.is_in(key_text(as_array(filled[keyed.key])), respelt))
        seconds = filled[keyed.time].to_numpy("datetime64[s]").astype(np.int64) if keyed.time else 0
        rows = pd.DataFrame({"is_respelt": is_respelt, "second": seconds})
        parts.append(rows[is_respelt | (entities.find(filled[keyed.key]) != NO_ENTITY)])
    rows = pd.concat(parts)
    since = rows.groupby("second")["is_respelt"].agg(["size", "sum"])[::-1].cumsum()
    if (since["sum"] >= np.maximum(FEWEST_RESPELT, MANY_RESPELT * since["size"])).any():
        meant = entities.texts.filter(pc.equal(spellings, plainly_spelt(respelt)[0]))[0]
        raise InputError(
            f"{subject} differs from an id only in padding or punctuation in "
            f"{counted(int(rows['is_respelt'].sum()), 'row')}, as {respelt[0].as_py()!r:.40} does from "
            f"{meant.as_py()!r:.40}. Those entities would lose their events. Write the keys as the ids are "
            "written, in the export or in the table's `query`. If they are other entities, leave their rows "
            "out there."
        )


def check_keys(
    entities: Entities, id_column: Column, events: EventFeatures, keyed: KeyedTable, table: Table
) -> list[Note]:
    """Return notes on the table's rows that belong to no entity. Raise if its keys cannot be the ids."""
    key = table.profile.by_name[keyed.key]
    subject = f"{table.profile.origin}: the key {key.name!r} of the table {keyed.name!r}"
    is_mixed = (key.kind == "numeric") != (id_column.kind == "numeric")
    if is_mixed and key.kind == "numeric":
        _refuse_padding(entities.texts, f"{subject} holds numbers, and the id {id_column.name!r} holds codes")
    if key.assumed_encoding or id_column.assumed_encoding:
        key_words = Words.of(table, key)
        id_words = Words("the source", id_column, entities.texts.to_pylist())
        refuse_unmatched_keys(key_words, id_words)
        refuse_unmatched_keys(id_words, key_words)

    has_rows = np.zeros(len(entities), dtype=bool)
    n_matched = 0
    n_misspelt = 0
    unmatched_examples: dict[str, None] = {}
    near_misses: list[str] = []
    for batch in table.batches([key.name]):
        keys = batch[key.name]
        found = entities.find(keys)
        is_matched = found != NO_ENTITY
        has_rows[found[is_matched]] = True
        n_matched += int(is_matched.sum())
        unmatched_rows = as_array(keys[~is_matched].dropna())
        unmatched = unmatched_rows.unique()
        if len(unmatched):
            n_misspelt += entities.count_misspelt(unmatched_rows)
        if is_mixed and id_column.kind == "numeric":
            _refuse_padding(
                key_text(unmatched),
                f"{subject} holds codes, and the id {id_column.name!r} holds numbers",
            )
        near_misses = near_misses or entities.in_another_case(unmatched)
        unmatched_examples |= dict.fromkeys(key_text(unmatched[:MOST_EXAMPLES]).to_pylist())

    examples = listing([f"{text!r:.40}" for text in list(unmatched_examples)[:MOST_EXAMPLES]])
    n_filled = table.profile.n_rows - key.missing
    if not n_filled:
        raise NoMatchingKeyError(
            f"{subject} is blank in every row. Name the column that holds {id_column.name!r}."
        )
    if n_misspelt and events.has_one_spelling:
        _refuse_respelt_keys(entities, keyed, table, subject)
    if not n_matched:
        ids = listing([f"{text!r:.40}" for text in entities.texts[:MOST_EXAMPLES].to_pylist()])
        types = (
            f" They are of different types: {_type_in_words(key)} and {_type_in_words(id_column)}."
            if is_mixed
            else ""
        )
        raise NoMatchingKeyError(
            f"{subject} matches no {id_column.name!r}.{types} The keys look like {examples}, and the ids "
            f"look like {ids}. Name the column that holds the id, or convert it in the table's `query`."
        )

    notes = []
    if key.missing:
        message = f"Left out {counted(key.missing, 'row')} of {keyed.name!r} with a blank key {key.name!r}."
        notes.append(Note(message, warning=True))
    if n_matched < n_filled:
        message = (
            f"Left out {counted(n_filled - n_matched, 'row')} of {keyed.name!r} (out of {n_filled:,}) whose "
            f"key {key.name!r} matches no {id_column.name!r} in the source, such as {examples}."
        )
        if n_matched < FEW_MATCHES * n_filled:
            # The source may be a small part of the entities, whose ids are shorter than the others.
            is_poor_match = has_rows.mean() < NEARLY_ALL
        elif n_misspelt >= MANY_MISSPELT * n_filled:
            is_poor_match = True
            message += (
                f" In {counted(n_misspelt, 'row')}, the key looks like an id that is written another way."
            )
        else:
            is_poor_match = min(1 - n_matched / n_filled, 1 - has_rows.mean()) >= MANY_UNMATCHED
        notes.append(Note(message, warning=bool(is_mixed or is_poor_match)))
    if near_misses:
        message = (
            f"Some keys of {keyed.name!r}, such as {near_misses[0]!r:.40}, differ from an id only in upper "
            "and lower case. They do not match it, since case tells other entities apart. If they are the "
            "same entity, apply upper() to both columns in their `query`."
        )
        notes.append(Note(message, warning=True))
    if not has_rows.all():
        n_without = int((~has_rows).sum())
        notes.append(Note(f"{n_without:,} of the {len(entities):,} entities have no row in {keyed.name!r}."))
    return notes


def _type_in_words(column: Column) -> str:
    return {"numeric": "numbers", "date": "dates"}.get(column.kind, "text")


def _refuse_padding(codes: pa.Array, found: str) -> None:
    """Raise if any code has a leading zero, as 00017 does. `found` is the start of the message.

    Compared with numbers, only the keys that are long enough to have no padding would find their entity.
    """
    padded = codes.filter(matches(codes, PADDED_NUMBER))
    if len(padded):
        raise InputError(
            f"{found}. A code with a leading zero, such as {padded[0].as_py()!r:.40}, does not match a "
            "number. If they are the same entities, give the column of codes the kind numeric in `kinds`."
        )
