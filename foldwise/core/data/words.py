"""Short text as flags of words and of pairs of neighbouring words.

The rules use only plain ranges of characters, so that every SQL engine's regular expressions can repeat them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

FEWEST_ROWS = 5  # A word that fewer rows hold may be a name or a number, and never becomes a term.
MOST_WORDS = 100_000  # This counts the pairs too.
BYTES_AT_A_TIME = 2_000_000  # A text's words take some 25 times its memory while they are looked up.

# ASCII's spaces and punctuation, and those of Latin-1, Arabic, Devanagari, typography and East Asia.
SEPARATORS = (
    "\t-\r -/:-@\\[-`{-~\u00a0-\u00bf\u060c\u061b\u061f\u0964\u0965\u2000-\u206f\u3000-\u3004\u3008-\u303f"
    "\uff01-\uff0f\uff1a-\uff20"
)
# Plain spaces are most of the separators, and replacing each by itself would take most of the time.
OTHER_SEPARATORS = SEPARATORS.replace(" -/", "!-/")
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no space between words, so each character counts as one.
UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"


class Tokens(NamedTuple):
    """The words of some texts, end to end."""

    words: pa.Array
    text: np.ndarray  # The text that each word stands in.


def tokens_of(texts: pa.Array) -> Tokens:
    """Return the words of each text, in lower case and in their order."""
    spaced = pc.replace_substring_regex(pc.utf8_lower(texts), f"[{OTHER_SEPARATORS}]+", " ")
    if not pc.all(pc.string_is_ascii(spaced)).as_py():
        spaced = pc.replace_substring_regex(spaced, f"([{UNSPACED_SCRIPTS}])", r" \1 ")
    lists = pc.split_pattern(spaced, " ")
    words = pc.list_flatten(lists)
    is_word = pc.not_equal(words, "")
    return Tokens(words.filter(is_word), pc.list_parent_indices(lists).filter(is_word).to_numpy())


def common_words(column: pd.Series) -> tuple[str, ...]:
    """Return the words that enough rows hold, and then such pairs, each written as "first second"."""
    codes, texts = _distinct_texts(column)
    repeats = np.bincount(codes, minlength=len(texts))
    tokens = tokens_of(texts)
    encoded = pc.dictionary_encode(tokens.words)
    numbers = encoded.indices.to_numpy().astype(np.int64)
    spelt = encoded.dictionary.to_numpy(zero_copy_only=False)

    words, word_rows = _held_by_enough_rows(numbers, tokens.text, repeats)
    keys, text = _pair_keys(np.where(np.isin(numbers, words), numbers, -1), tokens.text, len(spelt))
    pairs, pair_rows = _held_by_enough_rows(keys, text, repeats)

    # No pair has more rows than its words have, so a pair that is kept has its words kept too.
    rows = np.sort(np.concatenate([word_rows, pair_rows]))
    too_few = rows[-MOST_WORDS - 1] if len(rows) > MOST_WORDS else 0
    first, second = np.divmod(pairs[pair_rows > too_few], max(len(spelt), 1))
    return (*sorted(spelt[words[word_rows > too_few]]), *sorted(spelt[first] + " " + spelt[second]))


def is_pair(word: str) -> bool:
    return " " in word


class Vocabulary:
    """Finds some words and pairs, as `common_words` lists them, in texts."""

    def __init__(self, words: Sequence[str]) -> None:
        self._size = len(words)
        singles = {word: position for position, word in enumerate(words) if not is_pair(word)}
        self._singles = pa.array(singles, pa.large_string())
        pairs = (pair.split(" ") for pair in words[len(singles) :])
        self._pairs = pd.Index([singles[first] * len(singles) + singles[second] for first, second in pairs])

    def flags(self, column: pd.Series) -> sparse.csr_array:
        """Return which words each row holds, with shape (n_rows, n_words).

        A flag is 1 over the root of the number of words in the text, so that a long text says no more than
        a short one.
        """
        codes, texts = _distinct_texts(column)
        step = max(len(texts) * BYTES_AT_A_TIME // max(texts.nbytes, 1), 1)
        parts = [self._flags_of(texts[start : start + step]) for start in range(0, max(len(texts), 1), step)]
        return sparse.vstack(parts, format="csr")[codes]

    def _flags_of(self, texts: pa.Array) -> sparse.csr_array:
        tokens = tokens_of(texts)
        numbers = pc.index_in(tokens.words, self._singles).fill_null(-1).to_numpy().astype(np.int64)
        keys, text_of_pair = _pair_keys(numbers, tokens.text, len(self._singles))
        pairs = self._pairs.get_indexer(keys)
        text = np.concatenate([tokens.text[numbers >= 0], text_of_pair[pairs >= 0]])
        word = np.concatenate([numbers[numbers >= 0], len(self._singles) + pairs[pairs >= 0]])
        places = text.astype(np.int32), word.astype(np.int32)
        flags = sparse.csr_array((np.ones(len(word)), places), shape=(len(texts), self._size))
        lengths = np.bincount(tokens.text, minlength=len(texts))
        flags.data = np.repeat(1 / np.sqrt(np.maximum(lengths, 1)), np.diff(flags.indptr))
        return flags


def _distinct_texts(column: pd.Series) -> tuple[np.ndarray, pa.Array]:
    """Return each row's position among the different texts, and those texts. A blank is an empty text."""
    codes, texts = pd.factorize(column.astype("str").fillna(""))
    array = pa.array(texts.array, pa.large_string())
    return codes, array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _pair_keys(numbers: np.ndarray, text: np.ndarray, n_words: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one number for each two neighbouring words, and its text. A word of -1 is in no pair."""
    is_kept = (text[:-1] == text[1:]) & (numbers[:-1] >= 0) & (numbers[1:] >= 0)
    return (numbers[:-1] * n_words + numbers[1:])[is_kept], text[1:][is_kept]


def _held_by_enough_rows(
    keys: np.ndarray, text: np.ndarray, repeats: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys that occur in enough rows, and the number of rows that each occurs in.

    `keys` and `text` have an entry for each occurrence. `repeats` has the number of rows with each text.
    """
    positions, distinct = pd.factorize(keys)
    holds = sparse.csr_array(
        (np.ones(len(keys), bool), (text, positions)), shape=(len(repeats), len(distinct))
    )
    rows = repeats @ holds
    return distinct[rows >= FEWEST_ROWS], rows[rows >= FEWEST_ROWS]
