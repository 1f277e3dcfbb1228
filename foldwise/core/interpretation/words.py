"""The words of each text that move the prediction most."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from foldwise.core.evidence.effects import strongest
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation.dependence import averaged, background_rows
from foldwise.core.interpretation.swapping import outputs
from foldwise.core.preprocessing.expressions import Cells, WordSum

MOST_WORDS = 50


@dataclass(frozen=True)
class StrongestWords:
    """The words of one text column that move the prediction most, with their effects."""

    column: str
    words: tuple[str, ...]  # Single words, and pairs of them.
    # What each adds to a text of the typical length, on the scale of the link: (n_scores, n_words).
    values: np.ndarray
    rows: np.ndarray  # How many training rows hold each.
    typical_length: int  # The median number of words in a text.
    count: int  # The number of words and pairs that the model reads in all.


def strongest_words(evidence: Evidence) -> dict[str, StrongestWords]:
    """Return the strongest words of each text that the model reads."""
    found = {}
    for column in evidence.model.features.words:
        parts = (part for term in evidence.model.terms for part in term.expression.walk())
        sums = [part for part in parts if isinstance(part, WordSum) and part.column == column]
        if any(any(each.weights) for each in sums):
            found[column] = _of_one_text(evidence, column, sums)
    return found


def _of_one_text(evidence: Evidence, column: str, sums: list[WordSum]) -> StrongestWords:
    model = evidence.model
    weights = np.array([each.weights for each in sums])
    chosen = strongest(weights, MOST_WORDS)
    words = tuple(sums[0].words[j] for j in chosen)
    flags = Cells(model.features, evidence.sampled_rows).words(column)
    # A flag is 1 over the root of its text's length.
    sizes = flags.data[flags.indptr[:-1][np.diff(flags.indptr) > 0]]
    length = round(float(np.median(sizes**-2))) if len(sizes) else 1

    fitted = next((each for each in model.predictor.word_effects if each.columns == (column,)), None)
    if fitted:
        values = weights[:, chosen] / np.sqrt(length)
        rows = np.asarray(fitted.rows)[chosen]
    else:
        positions = np.array([model.features.word_positions[column][word] for word in words])
        values = _partial_dependence(evidence, model.features.word_spans[column].start + positions, length)
        rows = (flags[:, positions] > 0).mean(axis=0) * evidence.data.rows_used
    return StrongestWords(column, words, values, np.rint(rows).astype(int), length, weights.shape[1])


def _partial_dependence(evidence: Evidence, positions: np.ndarray, length: int) -> np.ndarray:
    """Return the mean rise in each score when a text gains each of these words: (n_scores, n_words)."""
    background = background_rows(evidence)
    rows = background[np.tile(np.arange(len(background)), len(positions))]
    assert rows.words is not None
    places = np.arange(len(rows)), positions.repeat(len(background))
    is_own_word = sparse.csr_array((np.ones(len(rows)), places), shape=rows.words.shape)
    without = rows.words - rows.words * is_own_word
    before, after = (
        averaged(evidence.model, outputs(evidence.model, replace(rows, words=words)), len(positions))
        for words in (without, without + is_own_word / np.sqrt(length))
    )
    return np.asarray(after - before)
