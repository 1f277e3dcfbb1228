"""How well a classifier tells its classes apart, on rows that it never saw."""

from collections.abc import Iterator

import numpy as np

from foldwise.core.evidence.evidence import NEVER_HELD_OUT, Evidence
from foldwise.core.result import Result
from foldwise.core.tasks.classification import counts_by_cutoff, predict_classes
from foldwise.report.formats import number
from foldwise.report.plots import scales
from foldwise.report.plots.canvas import ACCENT, GUIDE, INNER, MAIN, Canvas, Key, Pen, text_width
from foldwise.report.plots.charts import Plane, grid, in_bins

MOST_CLASSES = 7
MOST_IN_THE_MATRIX = 12
MOST_CORNERS = 400
ROWS_PER_BIN = 20
MOST_BINS = 10
Z = 1.96


def roc(result: Result) -> Canvas:
    """Draw the positive class's ROC curve or, beyond two classes, each common class's against the rest."""
    evidence = result.evidence
    canvas = Canvas(
        "ROC curve",
        "Every possible cutoff is a point on the curve. The nearer the top left corner, the better."
        + _one_against_the_rest(evidence),
    )
    curves = list(_curves(evidence))
    canvas.legend([*_legend_keys(evidence, curves), ("Chance", GUIDE, "line")])
    plane = Plane(canvas, scales.shares("False positive rate"), scales.shares("Recall (true positive rate)"))
    plane.line([0, 1], [0, 1], GUIDE)
    for label, true_positives, false_positives in curves:
        plane.line(
            np.r_[0, false_positives / false_positives[-1]],
            np.r_[0, true_positives / true_positives[-1]],
            _pen(evidence, label),
        )
    counts = _weighted_confusion(evidence)
    if len(counts) == 2 and curves:
        false_rate, recall = counts[:, 1] / counts.sum(axis=1)
        plane.dots(false_rate, recall, ACCENT, 9)
    return canvas


def precision_recall(result: Result) -> Canvas:
    """Draw the precision-recall curves of the classes that `roc` draws."""
    evidence = result.evidence
    canvas = Canvas(
        "Precision and recall",
        "Each point is a cutoff. A lower cutoff finds more of the class (recall), but usually fewer of the "
        "rows that it flags are right (precision)." + _one_against_the_rest(evidence),
    )
    curves = list(_curves(evidence))
    counts = _weighted_confusion(evidence)
    chance: list[Key] = [("Chance", GUIDE, "line")] if len(counts) == 2 else []
    canvas.legend([*_legend_keys(evidence, curves), *chance])
    plane = Plane(canvas, scales.shares("Recall (share found)"), scales.shares("Precision (share right)"))
    for label, true_positives, false_positives in curves:
        # Steps, since precision does not change in a straight line between two cutoffs.
        recall = np.repeat(np.r_[0, true_positives / true_positives[-1]], 2)[1:-1]
        precision = np.repeat(true_positives / (true_positives + false_positives), 2)
        plane.line(recall, precision, _pen(evidence, label))
    if chance:
        plane.level(counts[1].sum() / counts.sum())
        if curves and counts[:, 1].any():
            plane.dots(counts[1, 1] / counts[1].sum(), counts[1, 1] / counts[:, 1].sum(), ACCENT, 9)
    return canvas


def calibration(result: Result) -> Canvas:
    """Draw the observed rate against the predicted probability, in bins, with 95% Wilson intervals."""
    y, probabilities, weight = _held_out(result.evidence)
    classes = result.evidence.model.features.classes
    if len(classes) == 2:
        predicted = probabilities[:, 1]
        happened = y == 1
        subject = classes[1]
    else:
        predicted = probabilities.max(axis=1)
        happened = y == probabilities.argmax(axis=1)
        subject = "the likeliest class"
    n_bins = min(max(len(y) // ROWS_PER_BIN, 2), MOST_BINS)
    means, rates, sizes = in_bins(predicted, happened, n_bins, weight)
    # Wilson's interval is used because it keeps a width at rates of 0 and 1.
    middle = (rates * sizes + Z**2 / 2) / (sizes + Z**2)
    half_width = Z * np.sqrt(rates * (1 - rates) * sizes + Z**2 / 4) / (sizes + Z**2)
    canvas = Canvas(
        "Calibration",
        "Each dot is a group of held-out rows with similar predicted probabilities. If the model is well "
        "calibrated, the 95% intervals cross the dashed line.",
    )
    # The probabilities of a rare class would otherwise huddle in a corner.
    top = next(
        top for top in (0.04, 0.2, 0.4, 1.0) if top == 1 or top >= np.r_[means, middle + half_width].max()
    )
    across = scales.shares(f"Predicted probability of {subject}", top)
    plane = Plane(canvas, across, scales.shares("Observed rate", top))
    plane.line([0, top], [0, top], GUIDE)
    for mean, low, high in zip(means, middle - half_width, middle + half_width, strict=True):
        plane.line([mean, mean], [low, high], Pen(width=1.2))
    plane.dots(means, rates, MAIN, 7)
    return canvas


def confusion(result: Result) -> Canvas:
    """Draw the out-of-fold confusion matrix. With many classes, the rarer ones share a row."""
    counts = result.evidence.confusion
    names = list(result.evidence.model.features.classes)
    caption = "Cells count held-out rows, and are shaded by their share of the actual class. "
    caption += "Correct predictions lie on the diagonal."
    if result.evidence.model.features.has_dealt_cases:
        caption += " Each row counts here as the number of its cases."
    elif result.evidence.experiment.weight:
        caption += " Each row counts once here, whatever its weight."
    merged = len(names) > MOST_IN_THE_MATRIX
    if merged:
        kept = _commonest(result.evidence, MOST_IN_THE_MATRIX - 2)
        merging = np.eye(len(names), dtype=int)[kept]
        merging = np.vstack([merging, 1 - merging.sum(axis=0)])
        right = merging[-1] @ counts.diagonal()
        counts = merging @ counts @ merging.T
        counts = np.column_stack([counts, np.r_[np.zeros(len(kept), dtype=int), counts[-1, -1] - right]])
        counts[-1, -2] = right
        names = [*(names[k] for k in kept), f"{len(names) - len(kept)} others"]
        caption += " The rarer classes share a row. The last column counts mix-ups among them."
    headings = names
    if (max(map(text_width, names)) + 8) * (len(names) + 1) > INNER - 12:
        headings = [chr(ord("A") + k) for k in range(len(names))]
        names = [f"{letter}: {name}" for letter, name in zip(headings, names, strict=True)]
    if merged:
        headings = [*headings, "≠"]
    canvas = Canvas("Confusion matrix", caption)
    cells = [[f"{count:,}" for count in row] for row in counts]
    grid(canvas, names, headings, cells, counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
    canvas.footer("Rows: actual class. Columns: predicted class.")
    return canvas


def _held_out(evidence: Evidence) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return the class indices, held-out probabilities and any weights of the sample's held-out rows.

    Their shapes are (n_rows,), (n_rows, n_classes) and (n_rows,).
    """
    sample = evidence.by_case.sample
    scored = sample.fold != NEVER_HELD_OUT
    rows = sample.outcomes[scored]
    return rows.y, np.asarray(sample.held_out)[scored], rows.prior_weights


def _weighted_confusion(evidence: Evidence) -> np.ndarray:
    """Return the confusion matrix, actual by predicted, with the rows weighted as they are in the curves."""
    y, probabilities, weight = _held_out(evidence)
    if weight is None:
        return evidence.confusion
    k = probabilities.shape[1]
    cell_of_row = k * y + predict_classes(probabilities, evidence.model.cutoff)
    return np.bincount(cell_of_row, weight, k * k).reshape(k, k)


def _commonest(evidence: Evidence, most: int) -> list[int]:
    """Return the ascending indices of the `most` commonest classes."""
    class_sizes = np.asarray(evidence.fit.counts).sum(axis=1)
    commonest_first = np.argsort(-class_sizes, kind="stable")
    return sorted(commonest_first[:most].tolist())


def _curves(evidence: Evidence) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each drawn class, with its cumulative true and false positives from the highest cutoff down."""
    y, probabilities, weight = _held_out(evidence)
    classes = evidence.model.features.classes
    for k in [1] if len(classes) == 2 else _commonest(evidence, MOST_CLASSES):
        if 0 < np.count_nonzero(y == k) < len(y):
            _, true_positives, false_positives = counts_by_cutoff(y == k, probabilities[:, k], weight)
            # The points are spaced evenly along the curve, which keeps the steep start of a rare class.
            length = true_positives / true_positives[-1] + false_positives / false_positives[-1]
            corners = np.unique(np.searchsorted(length, np.linspace(0, 2, MOST_CORNERS)))
            yield classes[k], true_positives[corners], false_positives[corners]


def _pen(evidence: Evidence, label: str) -> Pen:
    return Pen.of_class(label, evidence.model.features.classes)


def _legend_keys(evidence: Evidence, curves: list[tuple[str, np.ndarray, np.ndarray]]) -> list[Key]:
    keys: list[Key] = [(label, _pen(evidence, label), "line") for label, *_ in curves]
    if len(evidence.model.features.classes) > 2:
        return keys
    tuned = evidence.experiment.cutoff == "auto"
    return [*keys, ("Tuned cutoff" if tuned else f"Cutoff {number(evidence.model.cutoff)}", ACCENT, "dot")]


def _one_against_the_rest(evidence: Evidence) -> str:
    count = len(evidence.model.features.classes)
    which = "Each class" if count <= MOST_CLASSES else f"Each of the {MOST_CLASSES} commonest classes"
    return f" {which} is compared with all the others." if count > 2 else ""
