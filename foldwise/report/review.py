"""The sentences and tables on the protected groups and the test rows, for a reviewer."""

import math
from collections.abc import Iterator, Sequence

from foldwise.core.checks.fairness import proxies_in_words
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation.fairness import GroupOutcomes, Measure
from foldwise.core.result import Result
from foldwise.core.wording import counted, listing, metric_name
from foldwise.report.formats import UNDEFINED, capitalized, number, score
from foldwise.report.text_table import TextTable

CALIBRATION = ("actual_rate", "mean_probability", "calibration_gap")
SIGNED = ("calibration_gap", "mean_error")


def group_tables(outcomes: GroupOutcomes) -> list[TextTable]:
    """Return a table of the decisions and errors in each group and, for two classes, one of calibration."""
    calibration = [each for each in outcomes.measures if each.key in CALIBRATION]
    if len(calibration) < len(CALIBRATION):
        return [_group_table(outcomes, outcomes.measures)]
    decisions = [each for each in outcomes.measures if each.key not in CALIBRATION]
    return [_group_table(outcomes, decisions), _group_table(outcomes, calibration)]


def _group_table(outcomes: GroupOutcomes, measures: Sequence[Measure]) -> TextTable:
    columns = [outcomes.groups, [f"{rows:,}" for rows in outcomes.rows], *map(_cells, measures)]
    headings = [outcomes.column, "Rows", *(capitalized(measure.words) for measure in measures)]
    return TextTable(headings, list(zip(*columns, strict=True)))


def _cells(measure: Measure) -> list[str]:
    """Return each group's figure with its interval, such as `39.1% (33.9% to 44.5%)`."""
    is_signed = measure.key in SIGNED

    def as_text(value: float) -> str:
        if measure.by_group.are_shares or measure.key in CALIBRATION:
            return f"{value:+.1%}" if is_signed else f"{value:.1%}"
        return number(value, 3, signed=is_signed)

    cells = []
    for mean, low, high in zip(measure.by_group.means, *measure.by_group.intervals(), strict=True):
        interval = f" ({as_text(low)} to {as_text(high)})" if math.isfinite(low) else ""
        cells.append(as_text(mean) + interval if math.isfinite(mean) else UNDEFINED)
    return cells


def column_in_words(result: Result, column: str) -> Iterator[str]:
    """Yield sentences on a protected column: its groups' selection ratios, its use, and its proxies."""
    outcomes = result.interpretation.fairness.get(column)
    classes = result.evidence.model.features.classes
    if outcomes and len(classes) == 2 and len(outcomes.groups) > 1:
        # Either class may be the good outcome, and the two ratios can be far apart.
        shares = outcomes.measures[0].by_group.means
        for label, rates in ((classes[1], shares), (classes[0], 1 - shares)):
            if rates.max() > 0:
                lowest = f"{column} = {outcomes.groups[rates.argmin()]}"
                highest = f"{column} = {outcomes.groups[rates.argmax()]}"
                yield (
                    f"The share of rows predicted {label} ranges from {rates.min():.1%} ({lowest}) "
                    f"to {rates.max():.1%} ({highest}), a selection ratio of "
                    f"{rates.min() / rates.max():.2f}."
                )
    features = result.evidence.features_from([column])
    if column in features:
        yield f"The model learns from {column}."
    elif features:
        yield f"The model learns from {listing(features)}, which the query computes from {column}."
    else:
        yield f"The model does not use {column}."
    proxies = result.interpretation.proxies[column]
    if proxies:
        yield proxies_in_words(column, proxies)
    else:
        yield "No single feature is a proxy for it, though several together might reveal it."


def test_in_words(evidence: Evidence) -> str | None:
    """Return sentences on the judged score on the test rows, with their notes, or None without `test`."""
    test = evidence.test
    if test is None:
        return None
    if not test.rows:
        return " ".join(["There is no test score.", *test.notes])
    metric = evidence.metrics.judged
    has_noise = test.std_error is not None and math.isfinite(test.std_error)
    noise = f" (standard error {score(test.std_error)})" if has_noise else ""
    text = (
        f"{capitalized(metric_name(metric))} is {score(test.metrics.get(metric))}{noise} on the "
        f"{counted(test.rows, 'test row')}, compared with {score(evidence.metrics.cv.get(metric))} in "
        "cross-validation."
    )
    return " ".join([text, *test.notes])


def test_table(evidence: Evidence) -> TextTable:
    """Return the table of each metric on the test rows, beside its cross-validated value."""
    assert evidence.test
    rows = [
        (capitalized(metric_name(name)), score(value), score(evidence.metrics.cv.get(name)))
        for name, value in evidence.test.metrics.items()
    ]
    return TextTable(["Metric", "Test rows", "Cross-validation"], rows)
