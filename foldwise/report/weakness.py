"""Where a model is weak, in sentences and tables: its blind spots, its weak slice, and the named slices."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation.blind_spots import BlindSpot, BlindSpots
from foldwise.core.interpretation.recall import Recall
from foldwise.core.interpretation.slices import Slice
from foldwise.core.interpretation.weak_slice import WeakSlice
from foldwise.core.result import Result
from foldwise.core.wording import counted, listing, metric_name, told_apart
from foldwise.report.answers import measured_quantity
from foldwise.report.decision_tables import amounts
from foldwise.report.drivers import segment_sizes
from foldwise.report.formats import UNDEFINED, capitalized, number, percent, score
from foldwise.report.text_table import TextTable

OFF_MARK = "*"
FALSE_ALARM_RATE = 0.05


def weakness_in_words(result: Result) -> Iterator[str]:
    """Yield the sentences under "Where it is weak", the most serious first."""
    evidence = result.evidence
    interpretation = result.interpretation
    if interpretation.segments:
        sizes = segment_sizes(evidence)
        yield f"Segment {sizes.argmin()} is the smallest, with {counted(int(sizes.min()), 'row')}."
        comparison = evidence.champion_comparison
        if comparison and comparison.migration:
            moved = percent(comparison.migration.moved)
            yield f"Compared with version {comparison.version}, {moved} of the rows changed segment."
    if not evidence.task.has_target:
        stability = result.findings.get("stability")
        if stability and stability.status != "SKIP":
            parts = "segments" if interpretation.segments else "components"
            yield f"The {parts} {'change' if stability.fired else 'stay much the same'} from fold to fold."
        if not interpretation.segments:
            lost = max(1 - evidence.metrics.train["explained_variance"], 0)
            yield f"The components leave {percent(lost)} of the variance unexplained."
        return
    spots = interpretation.blind_spot_search.found if interpretation.blind_spot_search else ()
    if spots:
        yield _blind_spot(evidence, spots[0])
    search = interpretation.weak_slice_search
    if search and search.weak:
        yield _weak_slice(evidence, search.weak)
    elif search and search.searched and not spots:
        yield (
            f"The model is not significantly worse in any large slice (subgroup) of the rows. "
            f"The search covered {counted(search.searched, 'slice')}."
        )
    elif not spots:
        yield "There are too few held-out rows to search for a weak slice."
    yield from _named_slices(
        evidence,
        {name: interpretation.slices[name] for name in evidence.experiment.slices if interpretation.slices},
    )


def _blind_spot(evidence: Evidence, spot: BlindSpot) -> str:
    """Return the sentence that compares a class's recall in a blind spot with its recall elsewhere."""
    own = spot.recall
    share = percent(own.share) + (" by weight" if evidence.experiment.weight else "")
    return (
        f"Where {spot.rule}, the model finds {own.caught:,} of the {own.positives:,} rows with "
        f"{evidence.experiment.target} = {spot.label}. Recall there is {share}, compared with "
        f"{percent(spot.rest.share)} elsewhere."
    )


def cause_of_misses(evidence: Evidence, spot: BlindSpot) -> str:
    """Return sentences that compare the class's share of the slice with its mean predicted probability."""
    actual, expected = (number(100 * share, 2) for share in (spot.actual, spot.expected))
    text = (
        f"Where {spot.rule}, {actual}% of the rows are {spot.label}, and the mean predicted probability is "
        f"{expected}%."
    )
    if len(evidence.model.features.classes) > 2:
        return f"{text} The model predicts {spot.label} only where that is the likeliest class."
    return (
        f"{text} The model predicts {spot.label} only at a probability of {number(evidence.model.cutoff, 3)} "
        "or more. A lower cutoff would find more of these rows, but would also give more false positives."
    )


def _weak_slice(evidence: Evidence, weak: WeakSlice) -> str:
    """Return the sentence on how the model does worse in the slice: by its bias, or by its errors."""
    own = weak.slice
    rest = weak.rest
    where = f"Where {own.level} ({counted(own.rows, 'row')}, {percent(own.share)} of all)"
    if weak.fault == "bias":
        return f"{where}, {_actual_against_expected(evidence, own)}."
    measure, inside, outside = _error_measure(evidence, own, rest)
    return f"{where}, {measure} is {inside}, compared with {outside} elsewhere."


def _error_measure(evidence: Evidence, own: Slice, rest: Slice) -> tuple[str, str, str]:
    """Return the plainest measure on which a slice is worse: its name, and its value there and elsewhere."""
    model = evidence.model
    both = (own, rest)
    if evidence.task.has_classes:
        is_binary = len(model.features.classes) == 2
        if is_binary and own.metrics["roc_auc"] < rest.metrics["roc_auc"] - 0.02:
            return "the ROC AUC", score(own.metrics["roc_auc"]), score(rest.metrics["roc_auc"])
        inside, outside = (percent(1 - each.metrics["accuracy"]) for each in both)
        if own.metrics["accuracy"] < rest.metrics["accuracy"] and inside != outside:
            return "the error rate", inside, outside
    elif model.family.log_target:
        inside, outside = (percent(each.metrics["mae"] / each.actual) for each in both)
        return "the average error", f"{inside} of the mean {model.features.target}", outside
    elif not model.family.takes_exposure:
        inside, outside = told_apart([each.metrics["mae"] for each in both])
        return "the average error (MAE)", inside, outside
    metric = "brier" if evidence.task.has_classes else "deviance"
    inside, outside = told_apart([each.metrics[metric] for each in both])
    return f"the error ({metric_name(metric)})", inside, outside


def _actual_against_expected(evidence: Evidence, one: Slice) -> str:
    """Return a clause that compares the slice's actual mean with the model's predicted one."""
    features = evidence.model.features
    if len(features.classes) > 2:
        return (
            f"accuracy is {percent(one.actual)}, but the model's mean confidence is {percent(one.expected)}"
        )
    if features.classes:
        actual, expected = told_apart([100 * one.actual, 100 * one.expected], 2)
        return f"{actual}% of the rows are {features.classes[1]}, but the model predicts {expected}%"
    actual, expected = told_apart([one.actual, one.expected])
    return f"{measured_quantity(evidence)} averages {actual}, but the model predicts {expected}"


def _named_slices(evidence: Evidence, by_column: Mapping[str, Sequence[Slice]]) -> Iterator[str]:
    """Yield one sentence on the user's own slices, if any could be tested.

    It names the slice that is furthest off, among those whose bias is significant after a Bonferroni
    correction. If there is none, it says so.
    """
    tested = [
        (name, each) for name, slices in by_column.items() for each in slices if np.isfinite(each.actual_low)
    ]
    off = [(name, each) for name, each in tested if each.off_p_value * len(tested) < FALSE_ALARM_RATE]
    if off:
        name, worst = max(off, key=lambda pair: pair[1].rows * abs(pair[1].actual - pair[1].expected))
        yield f"Where {name} is {worst.level}, {_actual_against_expected(evidence, worst)}."
    elif tested:
        subject = "probabilities" if evidence.task.has_classes else "predictions"
        yield f"The {subject} show no significant bias in any slice of {listing(list(by_column), 3)}."


def slices(evidence: Evidence, heading: str, found: Sequence[Slice]) -> TextTable:
    """Return the table of each slice's score and its actual and expected values, with 95% intervals."""

    def between(low: float, high: float, texts: Sequence[str]) -> str:
        return f" ({texts[0]} to {texts[1]})" if np.isfinite([low, high]).all() else ""

    rows = []
    # MAE is added, since R2 and D2 fall in a slice whose target varies little, however small the errors.
    errors = ["mae"] if evidence.metrics.judged in ("r2", "d2", "d2_pinball") else []
    for each in found:
        actual, expected, *ends = amounts(
            evidence, [each.actual, each.expected, each.actual_low, each.actual_high]
        )
        scores = [score(value) for value in (each.score_low, each.score_high)]
        rows.append(
            (
                each.level,
                f"{each.rows:,}",
                score(each.score) + between(each.score_low, each.score_high, scores),
                *(score(each.metrics[name]) for name in errors),
                actual + between(each.actual_low, each.actual_high, ends),
                expected,
                (f"{each.ratio:.2f}" if each.expected > 0 else UNDEFINED)
                + (f" {OFF_MARK}" if each.is_off else ""),
            )
        )
    note = (
        f"Actual and predicted values: {measured_quantity(evidence)}. Brackets give 95% confidence intervals."
    )
    if any(each.is_off for each in found):
        note += (
            f" {OFF_MARK} The predicted value lies outside the interval of the actual one. That happens "
            "by chance in one slice in twenty."
        )
    judged = capitalized(metric_name(evidence.metrics.judged))
    return TextTable(
        [heading, "Rows", judged, *map(metric_name, errors), "Actual", "Predicted", "Ratio"], rows, note=note
    )


def recall_by_slice(evidence: Evidence, column: str, found: Sequence[Slice]) -> TextTable | None:
    """Return the table of the positive class's recall in each slice, or None unless there are two classes."""
    rows = [(each.level, *_recall_cells(each.recall)) for each in found if each.recall]
    if not rows:
        return None
    positive = evidence.model.features.classes[1]
    note = f"Recall is the share of the held-out {positive} rows that the model predicts as {positive}."
    return TextTable(
        [f"Recall by {column}", "Found", "Recall", "95% interval"], rows, note=note + _recall_note(evidence)
    )


def blind_spots(evidence: Evidence, misses: BlindSpots) -> TextTable:
    """Return the table of the slices in which a class's recall is far below its recall elsewhere."""
    rows = [
        (spot.rule, spot.label, *_recall_cells(spot.recall), f"{spot.rest.share:.1%}")
        for spot in misses.found
    ]
    note = (
        "Recall in these slices is at most half of that in the other rows. The gap is statistically "
        f"significant, allowing for the {counted(misses.searched, 'slice')} searched. They may overlap."
    )
    headings = ["Slice with low recall", "Class", "Found", "Recall", "95% interval", "Recall elsewhere"]
    return TextTable(headings, rows, text_columns=(0, 1), note=note + _recall_note(evidence))


def _recall_cells(recall: Recall) -> tuple[str, str, str]:
    """Return the cells for the rows caught, the recall, and its 95% interval."""
    caught = f"{recall.caught:,} of {recall.positives:,}"
    if not recall.positives:
        return caught, UNDEFINED, UNDEFINED
    return caught, f"{recall.share:.1%}", f"{recall.low:.1%} to {recall.high:.1%}"


def _recall_note(evidence: Evidence) -> str:
    weight = evidence.experiment.weight
    return f" Recall is weighted by {weight}." if weight else ""
