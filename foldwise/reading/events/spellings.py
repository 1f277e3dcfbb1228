"""Finds whether the way that a key is written tells entities apart, or may vary for one entity."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from foldwise.core.errors import InputError

DIGITS = "0123456789"
PUNCTUATION = " #./:_-"
# Keys that are written in another way are refused from this share on, if there are at least so many.
MANY_RESPELT = 0.01
FEWEST_RESPELT = 10
PAIRS_EXPECTED = 5  # Where so many are expected, there are none by chance less than once in 100 times.


def plainly_spelt(texts: pa.Array) -> pa.Array:
    """Return keys in lower case, without punctuation or padding, so that C-007 and c7 are both c-7.

    The number at the end stays apart from the rest, since 1-23 and 12-3 are different keys.
    """
    lowered = pc.utf8_lower(texts)
    head = pc.replace_substring_regex(pc.utf8_rtrim(lowered, DIGITS), f"[{PUNCTUATION}]", "")
    number = pc.replace_substring_regex(lowered, r"(?s)^(.*[^0-9])?0*", "", max_replacements=1)
    return pc.binary_join_element_wise(head, number, pa.scalar("-", head.type))


def may_ignore_case(ids: pa.Array, keys: Sequence[pa.Array], *, are_entities: bool) -> bool:
    """Return whether keys that differ only in case are one entity, given distinct ids and each table's keys.

    `are_entities` says that each of the ids is known to be an entity of its own.
    """
    lowered_ids = pc.utf8_lower(ids)
    mixes_cases = _mixes_cases(ids)
    if _repeats(lowered_ids):
        return not (are_entities or mixes_cases or any(_repeats(pc.utf8_lower(each)) for each in keys))
    # A sample of ids such as aX and ax may hold no such pair, but then the other entities' keys do.
    return not (mixes_cases and any(_others_repeat(pc.utf8_lower(each), lowered_ids) for each in keys))


def has_one_spelling(ids: pa.Array, keys: Sequence[pa.Array]) -> bool:
    """Return whether padding and punctuation tell no two entities apart, among the ids or the other keys."""
    spellings = plainly_spelt(pc.utf8_lower(ids).unique())
    others = (plainly_spelt(pc.utf8_lower(each).unique()) for each in keys)
    return not (
        _has_loose_parts(ids)
        or _repeats(spellings)
        or any(_others_repeat(each, spellings) for each in others)
    )


def refuse_two_spellings(ids: pa.Array, id_name: str, origin: str) -> None:
    """Raise if many of the distinct ids of a log are written in two ways, which would split an entity."""
    spellings = plainly_spelt(ids)
    counts = spellings.value_counts()
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if (
        len(repeated) < max(FEWEST_RESPELT, MANY_RESPELT * len(counts))
        or _mixes_cases(ids)
        or _has_loose_parts(ids)
    ):
        return
    first, second = ids.filter(pc.equal(spellings, repeated[0]))[:2].to_pylist()
    raise InputError(
        f"{origin}: {len(repeated):,} values of {id_name!r} are written in two ways, such as {first!r:.40} "
        f"and {second!r:.40}. Each entity's events would be split between them. Write them alike in `query` "
        "and in the table's `query`, as upper() does for case. If they are different entities, list them "
        "with SELECT DISTINCT in `query`."
    )


def _has_loose_parts(ids: pa.Array) -> bool:
    """Return whether the ids hold several numbers of varying width, which punctuation alone keeps apart.

    So 11-3-3 and 1-13-3 are two shelves.
    """
    heads = pc.utf8_rtrim(ids, DIGITS)
    parted = heads.filter(pc.match_substring_regex(heads, f"[0-9][{PUNCTUATION}]+[0-9]"))
    shapes = pc.replace_substring_regex(parted, f"[^{PUNCTUATION}]", "0")
    return len(pc.utf8_rtrim(shapes, "0").unique()) > 1


def _repeats(texts: pa.Array) -> bool:
    return len(texts.unique()) < len(texts)


def _others_repeat(texts: pa.Array, ids: pa.Array) -> bool:
    """Return whether the texts that are no id repeat, so rarely that the ids may lack repeats by chance."""
    others = texts.filter(pc.invert(pc.is_in(texts, ids)))
    n_distinct = len(others.unique())
    n_repeats = len(others) - n_distinct
    # The number of pairs grows with the square of the number of keys.
    return n_repeats > 0 and n_repeats * (len(ids) / n_distinct) ** 2 < PAIRS_EXPECTED


def _mixes_cases(ids: pa.Array) -> bool:
    """Return whether some id holds both upper and lower case letters."""
    is_mixed = pc.and_(pc.not_equal(ids, pc.utf8_lower(ids)), pc.not_equal(ids, pc.utf8_upper(ids)))
    return bool(pc.any(is_mixed).as_py())
