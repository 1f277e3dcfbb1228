"""Answers a reader's questions in words: how good the model is, what drives it and how well it ranks."""

from collections.abc import Iterator

import numpy as np

from foldwise.core.checks.collinearity import as_reported
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.result import Result
from foldwise.core.wording import apart, listing
from foldwise.report.column_effects import column_in_words
from foldwise.report.drivers import drivers, is_unstable, segment_sizes
from foldwise.report.formats import number, percent, score

MOST_DRIVERS = 3
MOST_SEGMENTS = 4
LEAST_SHARE = 0.02


def classification_in_words(evidence: Evidence) -> Iterator[str]:
    """Yield sentences on what a classifier misses and, for two classes, its precision and ROC AUC."""
    cv = evidence.metrics.cv
    features = evidence.model.features
    if len(features.classes) > 2:
        counts = evidence.confusion
        recalls = counts.diagonal() / np.maximum(counts.sum(axis=1), 1)
        has_no_rows = counts.sum(axis=1) == 0
        miss_rates = 1 - recalls - has_no_rows
        if miss_rates.max() > 0:
            worst = features.classes[miss_rates.argmax()]
            yield f"It misses {worst} most: {percent(miss_rates.max())} of those rows."
    elif features.classes and np.isfinite(cv["recall"]):
        positive, negative = features.classes[::-1]
        text = f"It misses {percent(1 - cv['recall'])} of the rows where {features.target} is {positive}"
        precision_clause = f", and {percent(1 - cv['precision'])} of those that it calls {positive} are not."
        yield text + (precision_clause if evidence.confusion[:, 1].any() else f": it never calls {positive}.")
        if np.isfinite(cv["roc_auc"]):
            yield (
                f"Given one row of {positive} and one of {negative}, it ranks them rightly "
                f"{percent(cv['roc_auc'])} of the time: that is the ROC AUC."
            )


def overlapping(result: Result) -> list[list[str]]:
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
    return [members for members in as_reported(evidence).sets if len(members) > 1 and collinear & {*members}]


def drivers_in_words(result: Result, most: int = MOST_DRIVERS) -> list[str]:
    """Return a sentence for each of the columns, segments or components that matter most."""
    evidence = result.evidence
    found = result.interpretation
    if found.segments:
        sizes = segment_sizes(evidence)
        return [
            f"Segment {k}, {percent(sizes[k] / sizes.sum())} of the rows: {found.segments[k].description}."
            for k in sorted(np.argsort(-sizes, kind="stable")[:MOST_SEGMENTS])
        ]
    if not evidence.task.has_target:
        return [
            f"{name}, {share} of the variance: {terms}." for name, share, terms in drivers(result).rows[:most]
        ]
    overlapping_sets = overlapping(result)
    described = set[str]()
    sentences = []
    ranked = [each.column for each in found.importance]
    for name in (each.column for each in found.importance if each.is_clear and each.share >= LEAST_SHARE):
        if name in described:
            continue
        place = found.map_of(name)
        if place:
            described |= {*place.columns}
            contrast = column_in_words(result, name)
            sentences.append(f"{listing(place.columns)}{': ' * bool(contrast)}{contrast}.")
        elif members := next(
            (sorted(each, key=ranked.index) for each in overlapping_sets if name in each), None
        ):
            described |= {*members}
            together = f"{listing(members, 2)}, which overlap and are read together"
            sentences.append(f"{together}{_observed_extremes(result, name)}.")
        else:
            contrast = column_in_words(result, name)
            sentences.append(f"{name}: {contrast}." if contrast else f"{name}.")
    return sentences[:most] or ["No column improves the held-out predictions beyond noise."]


def _observed_extremes(result: Result, name: str) -> str:
    """Return a clause on where the target is highest and lowest along a column, or "" if there is none.

    It quotes the rows' own means, which overlap between columns cannot distort.
    """
    evidence = result.evidence
    extremes = result.interpretation.extremes(name)
    if not extremes or len(classes := evidence.model.features.classes) > 2:
        return ""
    (high, low), means = extremes, list(extremes.values())
    most, least = [*map(percent, means)] if classes else apart(means)
    opening = f"{most} are {classes[1]}" if classes else f"{quantity(evidence)} averages {most}"
    return f": {opening} where {high}, and {least} where {low}"


def quantity(evidence: Evidence) -> str:
    """Return the name of what a slice's `actual` and `expected` values measure."""
    features = evidence.model.features
    if features.classes:
        return f"Share of {features.classes[1]}" if len(features.classes) == 2 else "Share of right calls"
    return f"{features.target} per {features.exposure}" if features.exposure else str(features.target)


def ranking_in_words(result: Result) -> Iterator[str]:
    """Yield sentences on how well the model ranks rows: its lift, Gini, KS and cheapest cutoff."""
    ranking = result.interpretation.ranking
    if ranking is None:
        return
    features = result.evidence.model.features
    top = ranking.deciles[0]
    what = f"the rows of {features.classes[1]}" if features.classes else f"the total of {features.target}"
    yield (
        f"The tenth{f' of {features.exposure}' * bool(features.exposure)} with the highest predictions holds "
        f"{percent(top.gain)} of {what}: a lift of {top.lift:.1f} over picking at random."
    )
    yield f"The Gini coefficient is {score(ranking.gini)}, where 0 is a random order and 1 a perfect one."
    if ranking.ks is not None:
        yield f"KS is {score(ranking.ks)}: the widest gap between the classes' shares that a cutoff flags."
    cheapest = ranking.least_cost
    if cheapest:
        yield (
            f"In hindsight the cheapest cutoff is {number(cheapest.cutoff, 3)}, which flags "
            f"{percent(cheapest.flagged)} of the rows."
        )
