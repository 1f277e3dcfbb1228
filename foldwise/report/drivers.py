"""What drives a model, as tables of text: its terms, rules, segments or components."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np

from foldwise.core.data.features import Features
from foldwise.core.evidence import effects
from foldwise.core.evidence.coefficients import Coefficient
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.models.explanations import rules
from foldwise.core.models.predictors import Additive, Centres, Components, RegressionTree, Tree
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.tasks.classification import called
from foldwise.core.wording import listing
from foldwise.report.curves import effect_in_words, scale_in_words
from foldwise.report.formats import number, p_value, percent, relativity

UNSTABLE_VIF = 10
UNSTABLE = "†"
MOST_TRAITS = 3
LEAST_TRAIT = 0.25  # In standard deviations from the mean of all rows.
MOST_SENTENCES = 5


@dataclass(frozen=True)
class Listing:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: tuple[int, ...] = (0,)  # The columns that hold words. The others hold numbers.
    note: str = ""


def is_unstable(row: Coefficient) -> bool:
    return row.vif is not None and row.vif > UNSTABLE_VIF


def marked(row: Coefficient) -> str:
    """The term, with its class and the mark of an unstable one."""
    return (row.term if row.label is None else f"{row.term} → {row.label}") + f" {UNSTABLE}" * is_unstable(
        row
    )


def strongest(evidence: Evidence) -> list[Coefficient]:
    """Every coefficient but the intercept, from the largest standardized one."""
    slopes = [row for row in evidence.coefficients if row.columns]
    return sorted(slopes, key=lambda row: -np.nan_to_num(abs(row.standardized)))


def effects_in_words(evidence: Evidence) -> list[str]:
    """The strongest coefficients as sentences. A power or a product cannot change alone, so gives none."""
    encoding = evidence.model.encoding
    if encoding.basis.degree > 1:
        return []
    position = {term.name: j for j, term in enumerate(encoding.terms)}
    return [
        f"{_contrast(encoding, position[row.term])} goes with {_effect(encoding.features, row)}."
        + f" {UNSTABLE} Other terms nearly repeat it, so this is unstable." * is_unstable(row)
        + " That could be chance." * (row.p_value is not None and row.p_value >= 0.05)
        for row in strongest(evidence)[:MOST_SENTENCES]
        if 0 < abs(row.standardized) < np.inf
    ]


def _contrast(encoding: Encoding, j: int) -> str:
    term = encoding.terms[j]
    column = term.columns[0]
    if term.kind == "number":
        return f"A rise of {number(encoding.deviation[j], 3)} in {term.name} (one standard deviation)"
    if term.kind == "blank":
        return f"A blank in {column}"
    category = encoding.categories[list(encoding.features.levels).index(column)]
    return f"{term.name}, against {encoding.features.levels[column][category.kept[0]] or 'blank'},"


def _effect(features: Features, row: Coefficient) -> str:
    if features.classes:
        of = features.classes[1] if row.label is None else f"{row.label} over {features.classes[0]}"
        return f"{number(row.odds_ratio, 3)} times the odds of {of}"
    size = number(abs(row.standardized), 3)
    if features.family.log_link:
        size = f"{number(100 * abs(np.expm1(min(row.standardized, 700))), 3)}%"
    return f"a {'rise' if row.standardized > 0 else 'fall'} of {size} in {features.target}"


def segment_profiles(centres: Centres, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Each centre in the columns' own units, and how far that lies from the mean of all rows.

    The distance is in standard deviations. The centre of a level is the share of rows that have it.
    """
    encoding, sizes = evidence.model.encoding, segment_sizes(centres, evidence)
    own = encoding.in_units(centres.centres)
    mean = np.average(own, axis=0, weights=sizes)
    shares = mean[len(encoding.deviation) :].clip(0, 1)
    deviation = np.r_[encoding.deviation, np.sqrt(shares * (1 - shares))]
    return own, (own - mean) / np.where(deviation > 0, deviation, np.inf)


def segment_sizes(centres: Centres, evidence: Evidence) -> np.ndarray:
    sizes = np.asarray(evidence.counts)
    return np.pad(sizes, (0, len(centres.centres) - len(sizes)))


def centre_in_words(evidence: Evidence, term: int, value: float, digits: int = 4) -> str:
    is_number = evidence.model.encoding.terms[term].kind == "number"
    return number(value, digits) if is_number else percent(abs(round(value, 9)))


def drivers(evidence: Evidence) -> Listing:
    """The rows that matter most come first."""
    return _drivers(evidence.model.predictor, evidence)


@singledispatch
def _drivers(predictor: Any, evidence: Evidence) -> Listing:
    terms, features = strongest(evidence), evidence.model.features
    if features.classes:
        columns = {"Odds ratio per SD or level": [number(row.odds_ratio, 3) for row in terms]}
    elif features.family.takes_exposure:
        columns = {
            "Relativity per SD or level": [relativity(row.standardized) for row in terms],
            "Per unit": [relativity(row.estimate) for row in terms],
        }
    else:
        columns = {
            "Per SD": [number(row.standardized, signed=True) for row in terms],
            "Per unit": [number(row.estimate, signed=True) for row in terms],
        }
    if any(row.p_value is not None for row in terms):
        columns["p"] = [p_value(row.p_value) for row in terms]
    return Listing(
        ["Strongest terms", *columns], list(zip(map(marked, terms), *columns.values(), strict=True))
    )


@_drivers.register
def _of_additive(predictor: Additive, evidence: Evidence) -> Listing:
    model, total = evidence.model, sum(effect.spread for effect in predictor.effects) or 1.0
    rows = [
        (
            " with ".join(each.names(model.features)),
            percent(each.spread / total),
            effect_in_words(each, model),
        )
        for each in effects.strongest(predictor)
    ]
    return Listing(["Strongest effects", "Share", scale_in_words(model)], rows, words=(0, 2))


@_drivers.register
def _of_tree(predictor: Tree, evidence: Evidence) -> Listing:
    model = evidence.model
    calls, texts = called(predictor.probabilities, model.cutoff), rules(predictor, model.encoding)
    rows = [
        (
            texts[leaf],
            model.features.classes[calls[leaf]],
            percent(predictor.probabilities[leaf, calls[leaf]]),
            f"{predictor.rows[leaf]:,}",
        )
        for leaf in sorted(texts, key=lambda leaf: -predictor.rows[leaf])
    ]
    return Listing(["Rule", "Predicts", "Probability", "Rows"], rows, words=(0, 1))


@_drivers.register
def _of_regression_tree(predictor: RegressionTree, evidence: Evidence) -> Listing:
    texts = rules(predictor, evidence.model.encoding)
    rows = [
        (texts[leaf], number(predictor.values[leaf]), f"{predictor.rows[leaf]:,}")
        for leaf in sorted(texts, key=lambda leaf: -predictor.rows[leaf])
    ]
    return Listing(["Rule", "Predicts", "Rows"], rows)


@_drivers.register
def _of_centres(predictor: Centres, evidence: Evidence) -> Listing:
    own, apart = segment_profiles(predictor, evidence)
    terms, rows = evidence.model.encoding.terms, []
    for segment, size in enumerate(segment_sizes(predictor, evidence)):
        traits = [
            f"{'high' if apart[segment, j] > 0 else 'low'} {terms[j].name} "
            f"({centre_in_words(evidence, j, own[segment, j], 3)})"
            for j in _largest(apart[segment])
            if abs(apart[segment, j]) >= LEAST_TRAIT
        ]
        rows.append(
            (str(segment), f"{size:,}", listing(traits) or "nothing: it lies near the mean of all rows")
        )
    return Listing(["Segment", "Rows", "Stands out by"], rows, words=(0, 2))


@_drivers.register
def _of_components(predictor: Components, evidence: Evidence) -> Listing:
    terms = evidence.model.encoding.terms
    rows = [
        (
            f"pc{k + 1}",
            percent(predictor.ratios[k]),
            listing([f"{terms[j].name} ({loadings[j]:+.2f})" for j in _largest(loadings)]),
        )
        for k, loadings in enumerate(predictor.loadings)
    ]
    return Listing(["Component", "Variance", "Largest loadings"], rows, words=(0, 2))


def _largest(values: np.ndarray) -> list[int]:
    """The few largest in size, less any that the first dwarfs."""
    sizes = np.abs(values)
    order = np.argsort(-sizes, kind="stable")[:MOST_TRAITS]
    return [int(j) for j in order if sizes[j] > max(sizes.max() / 4, 1e-9)]
