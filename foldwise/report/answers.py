"""What a reader comes to ask, in plain words: how good the model is, what drives it and where it is weak."""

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


def calls_in_words(evidence: Evidence) -> Iterator[str]:
    """What a classifier misses, and what its ROC AUC means."""
    cv = evidence.metrics.cv
    features = evidence.model.features
    if len(features.classes) > 2:
        counts = evidence.confusion
        missed = 1 - counts.diagonal() / np.maximum(counts.sum(axis=1), 1) - (counts.sum(axis=1) == 0)
        if missed.max() > 0:
            worst = features.classes[missed.argmax()]
            yield f"It misses {worst} most: {percent(missed.max())} of those rows."
    elif features.classes and np.isfinite(cv["recall"]):
        positive, negative = features.classes[::-1]
        text = f"It misses {percent(1 - cv['recall'])} of the rows where {features.target} is {positive}"
        wrong = f", and {percent(1 - cv['precision'])} of those that it calls {positive} are not."
        yield text + (wrong if evidence.confusion[:, 1].any() else f": it never calls {positive}.")
        if np.isfinite(cv["roc_auc"]):
            yield (
                f"Given one row of {positive} and one of {negative}, it ranks them rightly "
                f"{percent(cv['roc_auc'])} of the time: that is the ROC AUC."
            )


def overlapping(result: Result) -> list[list[str]]:
    """The sets of columns that `collinearity` names, or whose coefficients or curves blur each other."""
    if result.overlapping_effects:
        return result.overlapping_effects
    evidence = result.evidence
    finding = result.findings.get("collinearity")
    blurred = {
        *(finding.columns if finding else ()),
        *(row.term for row in evidence.coefficients if is_unstable(row)),
    }
    if not (blurred & {*evidence.model.features.columns} and evidence.geometry):
        return []
    return [members for members in as_reported(evidence).sets if len(members) > 1 and blurred & {*members}]


def drivers_in_words(result: Result, most: int = MOST_DRIVERS) -> list[str]:
    """A sentence for each of the columns, segments or components that matter most."""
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
    sets = overlapping(result)
    told = set[str]()
    sentences = []
    ranked = [each.column for each in found.importance]
    for name in (each.column for each in found.importance if each.is_clear and each.share >= LEAST_SHARE):
        if name in told:
            continue
        place = found.map_of(name)
        if place:
            told |= {*place.columns}
            contrast = column_in_words(result, name)
            sentences.append(f"{listing(place.columns)}{': ' * bool(contrast)}{contrast}.")
        elif members := next((sorted(each, key=ranked.index) for each in sets if name in each), None):
            told |= {*members}
            together = f"{listing(members, 2)}, which overlap and are read together"
            sentences.append(f"{together}{_observed(result, name)}.")
        else:
            contrast = column_in_words(result, name)
            sentences.append(f"{name}: {contrast}." if contrast else f"{name}.")
    return sentences[:most] or ["No column improves the held-out predictions beyond noise."]


def _observed(result: Result, name: str) -> str:
    """What the rows themselves show, which no overlap can blur."""
    evidence = result.evidence
    extremes = result.interpretation.extremes(name)
    if not extremes or len(classes := evidence.model.features.classes) > 2:
        return ""
    (high, low), means = extremes, list(extremes.values())
    most, least = [*map(percent, means)] if classes else apart(means)
    opening = f"{most} are {classes[1]}" if classes else f"{quantity(evidence)} averages {most}"
    return f": {opening} where {high}, and {least} where {low}"


def quantity(evidence: Evidence) -> str:
    """What `actual` and `expected` measure."""
    features = evidence.model.features
    if features.classes:
        return f"Share of {features.classes[1]}" if len(features.classes) == 2 else "Share of right calls"
    return f"{features.target} per {features.exposure}" if features.exposure else str(features.target)


def ranking_in_words(result: Result) -> Iterator[str]:
    ranking = result.interpretation.ranking
    if ranking is None:
        return
    features = result.evidence.model.features
    top = ranking.tenths[0]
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
