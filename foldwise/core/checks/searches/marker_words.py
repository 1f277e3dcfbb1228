"""Words of a text, and levels of a code, that occur with one outcome only, as a later note's do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import bdtrc

from foldwise.core.checks.searches.outcome_markers import (
    FEWEST_IN_A_CLASS,
    LEAST_SHARE_MARKED,
    MOST_STRAYS,
    outcomes_of,
    suspect_outcomes,
)
from foldwise.core.data.column_uses import is_code
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.wording import counted, listing

# An outcome may be noted in several ways. Each must then mark this share of it, and together the second.
LEAST_SHARE_EACH = 0.1
LEAST_SHARE_TOGETHER = 0.6
MOST_MARKS = 5
SIGNIFICANCE = 1e-9
LEAST_CLOSENESS = 0.8
# A word is typical of a class if it is this many times commoner there than elsewhere, at this significance.
TIMES_COMMONER = 5
SIGNIFICANCE_OF_A_TYPICAL_WORD = 0.02


@dataclass(frozen=True)
class WordOccurrences:
    """Which rows of the sample hold each word of a text, or each level of a code."""

    column: str
    verb: str  # What stands between the column and a mark in a sentence.
    labels: Sequence[str]
    held: sparse.csr_array  # Ones, with shape (n_rows, n_marks).

    def rows_with(self, mark: int) -> np.ndarray:
        """Return a boolean mask of the rows that hold this word or level."""
        return self.held[:, [mark]].toarray().ravel() > 0

    def named(self, marks: Sequence[int]) -> str:
        """Return words such as "contains 'refund'", to follow the column's name."""
        labels = [repr(self.labels[mark] or "blank") for mark in marks]
        return f"{self.verb} one of {listing(labels)}" if len(labels) > 1 else f"{self.verb} {labels[0]}"


def words_of(evidence: Evidence) -> Iterator[WordOccurrences]:
    """Yield the words of each text."""
    features = evidence.model.features
    flags = evidence.sampled_rows.words
    for name, span in features.word_spans.items():
        assert flags is not None
        yield WordOccurrences(name, "contains", features.words[name], flags[:, span].sign())


def _levels_of_codes(evidence: Evidence) -> Iterator[WordOccurrences]:
    """Yield the levels of each code that is not also read as words."""
    features = evidence.model.features
    for (name, levels), codes in zip(features.levels.items(), evidence.sampled_rows.codes.T, strict=True):
        if is_code(evidence.data.profile.by_name[name]) and name not in features.words:
            places = np.arange(len(codes)), codes
            held = sparse.csr_array((np.ones(len(codes)), places), shape=(len(codes), len(levels)))
            yield WordOccurrences(name, "is", levels, held)


def marker_words(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """Yield each text or code that marks much of an outcome and hardly any other row, and a clause on it.

    "Terrible" is no such word: it is in few of the bad reviews, and in some of the good ones. Among many
    classes a word that names one, such as "shirt", is what a text is read for. So there a word counts only
    if no other class has words of its own.
    """
    outcome, labels = outcomes_of(evidence)
    sizes = np.bincount(outcome, minlength=len(labels))
    for marks in (*words_of(evidence), *_levels_of_codes(evidence)):
        for k in suspect_outcomes(outcome, len(labels)):
            if min(sizes[k], len(outcome) - sizes[k]) < FEWEST_IN_A_CLASS:
                continue
            is_event = outcome == k
            chosen, is_marked = _marks_of(is_event, marks)
            if not chosen:
                continue
            if len(labels) > 2 and _tells_classes_apart(marks.held[~is_event], outcome[~is_event]):
                break
            strays = int(is_marked[~is_event].sum())
            rest = counted(strays, "other row") if strays else "no other row"
            share = f"{is_marked[is_event].mean():.0%} of the rows"
            when = f"{evidence.experiment.target} is {labels[k]}"
            yield marks.column, f"{marks.column} {marks.named(chosen)} in {share} where {when}, and in {rest}"
            break


def _marks_of(is_event: np.ndarray, marks: WordOccurrences) -> tuple[list[int], np.ndarray]:
    """Return the few marks that give these rows away, or none, and a flag for each row that holds one."""
    events = int(is_event.sum())
    others = len(is_event) - events
    own = is_event @ marks.held
    strays = ~is_event @ marks.held
    is_pure = strays <= MOST_STRAYS * own * min(others / events, 1)

    chosen: list[int] = []
    is_marked = np.zeros(len(is_event), dtype=bool)
    for _ in range(MOST_MARKS):
        gains = ((is_event & ~is_marked) @ marks.held) * is_pure
        if gains.max() < LEAST_SHARE_EACH * events:
            break
        chosen.append(int(gains.argmax()))
        is_marked |= marks.rows_with(chosen[-1])

    is_much = chosen and (
        own[chosen[0]] >= LEAST_SHARE_MARKED * events or is_marked[is_event].mean() >= LEAST_SHARE_TOGETHER
    )
    # This is the chance that as many rows, drawn at random, hold at least as many events.
    chance = bdtrc(is_marked[is_event].sum() - 1, is_marked.sum(), events / len(is_event))
    return (chosen if is_much and chance < SIGNIFICANCE else []), is_marked


def _tells_classes_apart(held: sparse.csr_array, classes: np.ndarray) -> bool:
    """Return whether much of any class holds words that are typical of it.

    `held` has shape (n_rows, n_marks), and `classes` has shape (n_rows,).
    """
    totals = held.sum(axis=0).astype(np.intp)
    for k in np.unique(classes):
        is_member = classes == k
        share = is_member.mean()
        own = (is_member @ held).astype(np.intp)
        is_commoner = own * (1 - share) >= TIMES_COMMONER * (totals - own) * share
        is_typical = is_commoner & (bdtrc(own - 1, totals, share) < SIGNIFICANCE_OF_A_TYPICAL_WORD)
        if np.mean(held[is_member] @ is_typical > 0) >= LEAST_SHARE_MARKED:
            return True
    return False


def mapping_words(marks: WordOccurrences, classes: np.ndarray) -> list[int]:
    """Return the position of each class's own word, for the classes that have one.

    Such a word is in nearly all rows of its class, and in few others. `classes` has shape (n_rows,), and
    numbers each row's class from 0.
    """
    n_rows = len(classes)
    members = sparse.csr_array((np.ones(n_rows), (classes, np.arange(n_rows))))
    together = (members @ marks.held).toarray()
    rows_of_class = members.sum(axis=1)[:, None]
    rows_of_word = marks.held.sum(axis=0)
    # Dice's coefficient is 1 for a word that is in every row of a class and in no other.
    closeness = 2 * together / np.maximum(rows_of_class + rows_of_word, 1)
    return list(dict.fromkeys(closeness.argmax(axis=1)[closeness.max(axis=1) > LEAST_CLOSENESS].tolist()))
