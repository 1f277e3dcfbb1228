"""Answers a reader's questions in words: how good the model is, what drives it and how well it ranks."""

from collections.abc import Iterator

import numpy as np

from foldwise.core.checks.collinearity import reported_dependence
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.result import Result
from foldwise.core.wording import listing, told_apart
from foldwise.report.column_effects import column_in_words
from foldwise.report.drivers import drivers, is_unstable, segment_sizes
from foldwise.report.formats import number, percent, score

MOST_DRIVERS = 3
MOST_SEGMENTS = 4
LEAST_SHARE = 0.02


def classification_in_words(evidence: Evidence) -> Iterator[str]:
    """Yield sentences on a classifier's recall and, for two classes, its precision and then its ROC AUC."""
    cv = evidence.metrics.cv
    features = evidence.model.features
    if len(features.classes) > 2:
        counts = evidence.confusion
        sizes = counts.sum(axis=1)
        recalls = np.where(sizes > 0, counts.diagonal() / np.maximum(sizes, 1), 1)
        if recalls.min() < 1:
            worst = f"{features.target} = {features.classes[recalls.argmin()]}"
            yield f"Recall is lowest for {worst}: the model finds {percent(recalls.min())} of those rows."
    elif features.classes and np.isfinite(cv["recall"]):
        negative, positive = features.classes
        recall = percent(cv["recall"])
        text = (
            f"Recall is {recall}: of the rows with {features.target} = {positive}, the model finds {recall}."
        )
        if evidence.confusion[:, 1].any():
            precision = percent(cv["precision"])
            gloss = f"of the rows predicted {positive}, {precision} are {positive}"
            yield f"{text} Precision is {precision}: {gloss}."
        else:
            yield f"{text} It never predicts {positive}."
        if np.isfinite(cv["roc_auc"]):
            yield (
                f"The ROC AUC means that a random {positive} row scores higher than a random {negative} row "
                f"{percent(cv['roc_auc'])} of the time."
            )


def overlapping_sets(result: Result) -> list[list[str]]:
    """Return the sets of columns whose effects cannot be told apart.

    They are the sets whose curves overlap, or else those that hold a column which `collinearity` names or
    whose coefficient is unstable.
    """
    if result.overlapping_effects:
        return result.overlapping_effects
    evidence = result.evidence
    finding = result.findings.get("collinearity")
    collinear = {
        *(finding.columns if finding else ()),
        *(row.term for row in evidence.fit.coefficients if is_unstable(row)),
    }
    if not (collinear & {*evidence.model.features.columns} and evidence.fit.geometry):
        return []
    return [
        members
        for members in reported_dependence(evidence).sets
        if len(members) > 1 and collinear & {*members}
    ]


def drivers_in_words(result: Result, most: int = MOST_DRIVERS) -> list[str]:
    """Return a sentence for each of the columns, segments or components that matter most."""
    evidence = result.evidence
    found = result.interpretation
    if found.segments:
        sizes = segment_sizes(evidence)
        return [
            f"Segment {k} ({percent(sizes[k] / sizes.sum())} of the rows): {found.segments[k].description}."
            for k in sorted(np.argsort(-sizes, kind="stable")[:MOST_SEGMENTS])
        ]
    if not evidence.task.has_target:
        return [
            f"{name} explains {share} of the variance. Its largest loadings are {terms}."
            for name, share, terms in drivers(result).rows[:most]
        ]
    overlaps = overlapping_sets(result)
    described = set[str]()
    sentences = []
    ranked = [each.column for each in found.importance]
    for name in (each.column for each in found.importance if each.is_clear and each.share >= LEAST_SHARE):
        if name in described:
            continue
        place = found.map_of(name)
        related = next((sorted(each, key=ranked.index) for each in overlaps if name in each), [])
        if related and not place:
            described |= {*related}
            opening = f"{listing(related, 2)} are closely related, so their effects cannot be separated."
            sentences.append(f"{opening} {_observed_extremes(result, name)}".strip())
        else:
            described |= {*(place.columns if place else ())}
            sentences.append(column_in_words(result, name) or f"{name} is among the most important columns.")
    return sentences[:most] or ["No column improves the held-out predictions significantly."]


def _observed_extremes(result: Result, name: str) -> str:
    """Return a sentence on where the target is highest and lowest along a column, or "" if there is none.

    It quotes the rows' own means, which collinearity cannot distort.
    """
    evidence = result.evidence
    features = evidence.model.features
    extremes = result.interpretation.extremes(name)
    if not extremes or len(features.classes) > 2:
        return ""
    high, low = extremes
    means = list(extremes.values())
    if features.classes:
        most, least = map(percent, means)
        opening = f"{most} of rows have {features.target} = {features.classes[1]}"
    else:
        most, least = told_apart(means)
        opening = f"{measured_quantity(evidence)} averages {most}"
    return f"In the data, {opening} where {high}, compared with {least} where {low}."


def measured_quantity(evidence: Evidence) -> str:
    """Return the name of what a slice's `actual` and `expected` values measure."""
    features = evidence.model.features
    if features.classes:
        return (
            f"Share of {features.classes[1]}"
            if len(features.classes) == 2
            else "Share of correct predictions"
        )
    return f"{features.target} per {features.exposure}" if features.exposure else str(features.target)


def ranking_in_words(result: Result) -> Iterator[str]:
    """Yield sentences on how well the model ranks rows: its lift, Gini, KS and cheapest cutoff."""
    ranking = result.interpretation.ranking
    if ranking is None:
        return
    features = result.evidence.model.features
    top = ranking.deciles[0]
    total = f"the total {features.target}"
    if features.classes:
        total = f"all rows with {features.target} = {features.classes[1]}"
    yield (
        f"The 10% of {features.exposure or 'rows'} with the highest predictions account for "
        f"{percent(top.gain)} of {total}. That is a lift of {top.lift:.1f} over picking at random."
    )
    yield f"The Gini coefficient is {score(ranking.gini)}, where 0 is a random order and 1 a perfect one."
    if ranking.ks is not None:
        yield (
            f"The Kolmogorov-Smirnov statistic (KS) is {score(ranking.ks)}. It is the largest gap between "
            "recall and the false positive rate at any cutoff."
        )
    cheapest = ranking.least_cost
    if cheapest:
        yield (
            f"On these rows, the cutoff with the lowest cost is {number(cheapest.cutoff, 3)}. It flags "
            f"{percent(cheapest.flagged)} of the rows."
        )
