"""Where a model is weak, in sentences and tables: its blind spots, its weak slice, and the named slices."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation.blind_spots import BlindSpot, BlindSpots
from foldwise.core.interpretation.recall import Recall
from foldwise.core.interpretation.slices import Slice
from foldwise.core.interpretation.weak_slice import WeakSlice
from foldwise.core.result import Result
from foldwise.core.wording import apart, counted, listing, metric_name
from foldwise.report.answers import quantity
from foldwise.report.decision_tables import amounts
from foldwise.report.drivers import segment_sizes
from foldwise.report.formats import UNDEFINED, capitalized, number, percent, score
from foldwise.report.text_table import TextTable

OFF = "*"
FALSE_ALARMS = 0.05


def weakness_in_words(result: Result) -> Iterator[str]:
    """Yield the sentences under "Where it is weak", the most serious first."""
    evidence = result.evidence
    interpretation = result.interpretation
    if interpretation.segments:
        sizes = segment_sizes(evidence)
        yield f"The smallest segment, {sizes.argmin()}, has {counted(int(sizes.min()), 'row')}."
        if evidence.champion_comparison and (migration := evidence.champion_comparison.migration):
            yield f"{capitalized(percent(migration.moved))} of the rows change their segment."
    if not evidence.task.has_target:
        stability = result.findings.get("stability")
        if stability and stability.status != "SKIP":
            parts = "segments" if interpretation.segments else "components"
            yield f"The {parts} {'change' if stability.fired else 'stay much the same'} from fold to fold."
        if not interpretation.segments:
            lost = max(1 - evidence.metrics.train["explained_variance"], 0)
            yield f"It leaves out {percent(lost)} of the variance."
        return
    spots = interpretation.blind_spot_search.found if interpretation.blind_spot_search else ()
    if spots:
        yield _blind_spot(evidence, spots[0])
    search = interpretation.weak_slice_search
    if search and search.weak:
        yield _weak_slice(evidence, search.weak)
    elif search and search.searched and not spots:
        yield f"Of {search.searched:,} slices searched, no large one is worse beyond chance."
    elif not spots:
        yield "There are too few held-out rows to search for a weak slice."
    yield from _named_slices(
        evidence,
        {name: interpretation.slices[name] for name in evidence.experiment.slices if interpretation.slices},
    )


def _blind_spot(evidence: Evidence, spot: BlindSpot) -> str:
    """Return the sentence that compares a class's recall in a blind spot with its recall elsewhere."""
    own = spot.recall
    share = percent(own.share) + " by weight" * bool(evidence.experiment.weight)
    return (
        f"Where {spot.rule}, it catches {own.caught:,} of the {own.positives:,} rows of {spot.label}: "
        f"{share}, against {percent(spot.rest.share)} elsewhere."
    )


def cause_of_misses(evidence: Evidence, spot: BlindSpot) -> str:
    """Return sentences that set the class's share of the slice beside what the model expects there."""
    actual, expected = (number(100 * share, 2) for share in (spot.actual, spot.expected))
    text = f"Where {spot.rule}, {actual}% of the rows are {spot.label}, and it expects {expected}%."
    if len(evidence.model.features.classes) > 2:
        return f"{text} It calls {spot.label} only where that is the likeliest class."
    return (
        f"{text} It calls {spot.label} from a probability of {number(evidence.model.cutoff, 3)}: "
        "a lower cutoff would catch more of them, with more false alarms."
    )


def _weak_slice(evidence: Evidence, weak: WeakSlice) -> str:
    """Return the sentence on how the model does worse in the slice: by its bias, or by its errors."""
    own = weak.slice
    rest = weak.rest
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
    """Return a clause that compares the slice's actual mean with the model's expected one."""
    features = evidence.model.features
    if len(features.classes) > 2:
        return f"it is right {percent(one.actual)} of the time, and expects {percent(one.expected)}"
    if features.classes:
        actual, expected = apart([100 * one.actual, 100 * one.expected], 2)
        return f"{actual}% are {features.classes[1]}, and it expects {expected}%"
    actual, expected = apart([one.actual, one.expected])
    return f"{quantity(evidence)} is {actual} on average, and it expects {expected}"


def _named_slices(evidence: Evidence, by_column: Mapping[str, Sequence[Slice]]) -> Iterator[str]:
    """Yield one sentence on the user's own slices, if any could be tested.

    It names the slice that is furthest off, among those whose bias is significant after a Bonferroni
    correction. If there is none, it says that the model is right on average.
    """
    tested = [
        (name, each) for name, slices in by_column.items() for each in slices if np.isfinite(each.actual_low)
    ]
    off = [(name, each) for name, each in tested if each.off_p_value * len(tested) < FALSE_ALARMS]
    if off:
        name, worst = max(off, key=lambda pair: pair[1].rows * abs(pair[1].actual - pair[1].expected))
        yield f"Where {name} is {worst.level}, {_actual_against_expected(evidence, worst)}."
    elif tested:
        subject = "its probabilities" if evidence.task.has_classes else "its predictions"
        yield f"By {listing(list(by_column), 3)}, {subject} are right on average, within noise."


def slices(evidence: Evidence, heading: str, found: Sequence[Slice]) -> TextTable:
    """Return the table of each slice's score and its actual and expected values, with 95% intervals."""

    def between(low: float, high: float, spelt: Sequence[str]) -> str:
        return f" ({spelt[0]} to {spelt[1]})" if np.isfinite([low, high]).all() else ""

    rows = []
    # MAE is added, since R2 and D2 fall in a slice whose target varies little, however small the errors.
    errors = ["mae"] * (evidence.metrics.judged in ("r2", "d2", "d2_pinball"))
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
                (f"{each.ratio:.2f}" if each.expected > 0 else UNDEFINED) + f" {OFF}" * each.is_off,
            )
        )
    note = f"Actual and expected: {quantity(evidence)}. In brackets are 95% intervals."
    if any(each.is_off for each in found):
        note += f" {OFF} Expected lies outside the interval, as it will for one slice in twenty by chance."
    judged = capitalized(metric_name(evidence.metrics.judged))
    return TextTable(
        [heading, "Rows", judged, *map(metric_name, errors), "Actual", "Expected", "Ratio"], rows, note=note
    )


def recall_by_slice(evidence: Evidence, column: str, found: Sequence[Slice]) -> TextTable | None:
    """Return the table of the positive class's recall in each slice, or None unless there are two classes."""
    rows = [(each.level, *_recall_cells(each.recall)) for each in found if each.recall]
    if not rows:
        return None
    positive = evidence.model.features.classes[1]
    note = f"Recall is the share of the held-out rows of {positive} that the model calls {positive}."
    return TextTable(
        [f"Recall by {column}", "Caught", "Recall", "95% interval"], rows, note=note + _recall_note(evidence)
    )


def blind_spots(evidence: Evidence, misses: BlindSpots) -> TextTable:
    """Return the table of the slices in which a class's recall is far below its recall elsewhere."""
    rows = [
        (spot.rule, spot.label, *_recall_cells(spot.recall), f"{spot.rest.share:.1%}")
        for spot in misses.found
    ]
    note = (
        f"Of {counted(misses.searched, 'slice')} searched, these have at most half the recall of the other "
        "rows, beyond what chance would give among so many. They may overlap."
    )
    headings = ["Where it misses most", "Class", "Caught", "Recall", "95% interval", "Elsewhere"]
    return TextTable(headings, rows, text_columns=(0, 1), note=note + _recall_note(evidence))


def _recall_cells(recall: Recall) -> tuple[str, str, str]:
    """Return the cells for the rows caught, the recall, and its 95% interval."""
    caught = f"{recall.caught:,} of {recall.positives:,}"
    if not recall.positives:
        return caught, UNDEFINED, UNDEFINED
    return caught, f"{recall.share:.1%}", f"{recall.low:.1%} to {recall.high:.1%}"


def _recall_note(evidence: Evidence) -> str:
    weight = evidence.experiment.weight
    return f" Recall counts each row by its {weight}." if weight else ""
