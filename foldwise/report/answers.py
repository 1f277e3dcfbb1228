"""What a reader comes to ask, in plain words: how good the model is, what drives it and where it is weak."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from foldwise.core.checks.collinearity import as_reported
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation.slices import Slice
from foldwise.core.interpretation.weak_slice import WeakSlice
from foldwise.core.result import Result
from foldwise.core.wording import apart, counted, listing, metric_name
from foldwise.report.column_effects import column_in_words
from foldwise.report.drivers import drivers, is_unstable, segment_sizes
from foldwise.report.formats import capitalized, number, percent, score

MOST_DRIVERS, MOST_SEGMENTS = 3, 4
LEAST_SHARE = 0.02


def calls_in_words(evidence: Evidence) -> Iterator[str]:
    """What a classifier misses, and what its ROC AUC and its cost mean."""
    cv, features = evidence.metrics.cv, evidence.model.features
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
    if costs := evidence.experiment.costs:
        yield f"Its wrong calls cost {score(cv['cost'])} a row, against {_plainest_cost(evidence)}."
        if evidence.experiment.cutoff != "auto":
            ratio = number(costs.false_negative / costs.false_positive, 3)
            yield f"The cutoff does not allow for a miss costing {ratio} times a false alarm: auto would."


def _plainest_cost(evidence: Evidence) -> str:
    """The cheaper of the two policies that need no model. The baseline calls the commoner class."""
    costs, baseline = evidence.experiment.costs, evidence.metrics.baseline
    assert costs
    rate = baseline["accuracy"] if baseline["recall"] > 0.5 else 1 - baseline["accuracy"]
    cost, rows = min((costs.of(0, rate), "no row"), (costs.of(1 - rate, 0), "every row"))
    return f"{score(cost)} for flagging {rows}"


def overlapping(result: Result) -> list[list[str]]:
    """The sets of columns that `collinearity` names, or whose coefficients or curves blur each other."""
    if result.overlapping_effects:
        return result.overlapping_effects
    evidence, finding = result.evidence, result.findings.get("collinearity")
    blurred = {
        *(finding.columns if finding else ()),
        *(row.term for row in evidence.coefficients if is_unstable(row)),
    }
    if not (blurred & {*evidence.model.features.columns} and evidence.geometry):
        return []
    return [members for members in as_reported(evidence).sets if len(members) > 1 and blurred & {*members}]


def drivers_in_words(result: Result, most: int = MOST_DRIVERS) -> list[str]:
    """A sentence for each of the columns, segments or components that matter most."""
    evidence, found = result.evidence, result.interpretation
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
    sets, told, sentences = overlapping(result), set[str](), []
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
    evidence, extremes = result.evidence, result.interpretation.extremes(name)
    if not extremes or len(classes := evidence.model.features.classes) > 2:
        return ""
    (high, low), means = extremes, list(extremes.values())
    most, least = [*map(percent, means)] if classes else apart(means)
    opening = f"{most} are {classes[1]}" if classes else f"{quantity(evidence)} averages {most}"
    return f": {opening} where {high}, and {least} where {low}"


def weakness_in_words(result: Result) -> Iterator[str]:
    evidence, found = result.evidence, result.interpretation
    if found.segments:
        sizes = segment_sizes(evidence)
        yield f"The smallest segment, {sizes.argmin()}, has {counted(int(sizes.min()), 'row')}."
        if evidence.succession and (migration := evidence.succession.migration):
            yield f"{capitalized(percent(migration.moved))} of the rows change their segment."
    if not evidence.task.has_target:
        if (stability := result.findings.get("stability")) and stability.status != "SKIP":
            parts = "segments" if found.segments else "components"
            yield f"The {parts} {'change' if stability.fired else 'stay much the same'} from fold to fold."
        if not found.segments:
            lost = max(1 - evidence.metrics.train["explained_variance"], 0)
            yield f"It leaves out {percent(lost)} of the variance."
        return
    if found.search and (weak := found.search.weak):
        yield _weak_slice(evidence, weak)
    elif found.search and found.search.searched:
        yield f"Of {found.search.searched:,} slices searched, no large one is worse beyond chance."
    else:
        yield "There are too few held-out rows to search for a weak slice."
    yield from _named_slices(
        evidence, {name: found.slices[name] for name in evidence.experiment.slices if found.slices}
    )


def _weak_slice(evidence: Evidence, weak: WeakSlice) -> str:
    own, rest = weak.slice, weak.rest
    where = f"Where {own.level} ({counted(own.rows, 'row')}, {percent(own.share)})"
    if weak.fault == "bias":
        return f"{where}, {_actual_against_expected(evidence, own)}."
    if evidence.task.has_classes:
        if (
            len(evidence.model.features.classes) == 2
            and own.metrics["roc_auc"] < rest.metrics["roc_auc"] - 0.02
        ):
            ours, theirs = (percent(each.metrics["roc_auc"]) for each in (own, rest))
            return f"{where}, it ranks rows rightly {ours} of the time, against {theirs} elsewhere."
        wrong = [percent(1 - each.metrics["accuracy"]) for each in (own, rest)]
        if own.metrics["accuracy"] < rest.metrics["accuracy"] and wrong[0] != wrong[1]:
            return f"{where}, {wrong[0]} of its calls are wrong, against {wrong[1]} elsewhere."
    elif evidence.model.family.log_target:
        misses = (percent(each.metrics["mae"] / each.actual) for each in (own, rest))
        return "{}, it misses by {} on average, against {} elsewhere.".format(where, *misses)
    elif not evidence.model.family.takes_exposure:
        return "{}, it misses by {} on average, against {} elsewhere.".format(
            where, *apart([own.metrics["mae"], rest.metrics["mae"]])
        )
    metric = "brier" if evidence.task.has_classes else "deviance"
    ours, theirs = apart([own.metrics[metric], rest.metrics[metric]])
    return f"{where}, it errs more: the {metric_name(metric)} is {ours}, against {theirs} elsewhere."


def _actual_against_expected(evidence: Evidence, one: Slice) -> str:
    features = evidence.model.features
    if len(features.classes) > 2:
        return f"it is right {percent(one.actual)} of the time, and expects {percent(one.expected)}"
    if features.classes:
        actual, expected = apart([100 * one.actual, 100 * one.expected], 2)
        return f"{actual}% are {features.classes[1]}, and it expects {expected}%"
    actual, expected = apart([one.actual, one.expected])
    return f"{quantity(evidence)} is {actual} on average, and it expects {expected}"


def _named_slices(evidence: Evidence, by_column: Mapping[str, Sequence[Slice]]) -> Iterator[str]:
    off = [(name, each) for name, slices in by_column.items() for each in slices if each.is_off]
    if off:
        name, worst = max(off, key=lambda pair: pair[1].rows * abs(pair[1].actual - pair[1].expected))
        yield f"Where {name} is {worst.level}, {_actual_against_expected(evidence, worst)}."
    elif any(np.isfinite(each.actual_low) for slices in by_column.values() for each in slices):
        yield f"By {listing(list(by_column), 3)}, actual and expected agree within noise."


def quantity(evidence: Evidence) -> str:
    """What `actual` and `expected` measure."""
    features = evidence.model.features
    if features.classes:
        return f"Share of {features.classes[1]}" if len(features.classes) == 2 else "Share of right calls"
    return f"{features.target} per {features.exposure}" if features.exposure else str(features.target)


def ranking_in_words(result: Result) -> Iterator[str]:
    if (ranking := result.interpretation.ranking) is None:
        return
    features, top = result.evidence.model.features, ranking.tenths[0]
    what = f"the rows of {features.classes[1]}" if features.classes else f"the total of {features.target}"
    yield (
        f"The tenth{f' of {features.exposure}' * bool(features.exposure)} with the highest predictions holds "
        f"{percent(top.gain)} of {what}: a lift of {top.lift:.1f} over picking at random."
    )
    yield f"The Gini coefficient is {score(ranking.gini)}, where 0 is a random order and 1 a perfect one."
    if ranking.ks is not None:
        yield f"KS is {score(ranking.ks)}: the widest gap between the classes' shares that a cutoff flags."
    if cheapest := ranking.least_cost:
        yield (
            f"In hindsight the cheapest cutoff is {number(cheapest.cutoff, 3)}, which flags "
            f"{percent(cheapest.flagged)} of the rows."
        )
