"""The segments that k-means finds, and the components of PCA."""

import numpy as np

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation.segments import segment_traits
from foldwise.core.result import Result
from foldwise.core.wording import told_apart
from foldwise.report.drivers import segment_sizes
from foldwise.report.formats import percent, score
from foldwise.report.plots import scales
from foldwise.report.plots.canvas import BLUE, GREY, GUIDE, INK, MAIN, Canvas, Pen, blend
from foldwise.report.plots.charts import Plane, grid, rows_that_fit, sampling_note, thinned

MOST_ROWS = 1_500
MOST_TERMS = 12
MOST_SEGMENTS = 12
MOST_CELLS = 60
MOST_COMPONENTS = 6
MOST_IN_THE_SCREE = 20


def silhouettes(result: Result) -> Canvas | None:
    """Draw each sampled row's silhouette, grouped by segment."""
    from sklearn.metrics import silhouette_samples

    X, segments = _sampled_segments(result.evidence)
    present = np.unique(segments)
    if not 1 < len(present) < len(X):
        return None
    values = silhouette_samples(X - X.mean(axis=0), segments)
    gap = max(len(X) / 4 / len(present), 1)
    starts = np.cumsum([0, *(np.count_nonzero(segments == k) + gap for k in present)])
    ticks: list[tuple[float, str]] = []
    for k, middle in zip(present, (starts[:-1] + starts[1:] - gap) / 2, strict=True):
        if not ticks or middle + ticks[-1][0] > starts[-1] / 14:
            ticks.append((-middle, str(k)))
    canvas = Canvas(
        "Silhouettes",
        "Each line is a row. Near 1, it clearly belongs to its segment. Below 0, it is closer to another."
        + sampling_note(result.evidence, MOST_ROWS),
    )
    mean = result.evidence.metrics.train["silhouette"]
    canvas.legend([(f"Mean {score(mean)}", GUIDE, "line")])
    plane = Plane(
        canvas, scales.linear("Silhouette", values, 0, 1), scales.Scale("Segment", -starts[-1], gap, ticks)
    )
    for k, start in zip(present, starts, strict=False):
        own = np.sort(values[segments == k])[::-1]
        depths = start + np.repeat(np.arange(len(own) + 1), 2)
        plane.area(np.r_[0, np.repeat(own, 2), 0], -depths, Pen.nth(k).colour)
    plane.upright(mean)
    return canvas


def profiles(result: Result) -> Canvas | None:
    """Draw a grid of each segment's means, for the terms that differ most."""
    evidence = result.evidence
    found = segment_traits(evidence)
    if not found:
        return None
    sizes = segment_sizes(evidence)
    segments = np.sort(np.argsort(-sizes, kind="stable")[:MOST_SEGMENTS])
    labels = [trait.column if trait.level is None else f"{trait.column}[{trait.level}]" for trait in found]
    shown = found[: rows_that_fit(labels, min(MOST_TERMS, MOST_CELLS // len(segments)))]
    canvas = Canvas(
        "Segment profiles",
        "Cells give each segment's mean. Blue is above the mean of all rows, and orange is below it."
        + (f" These {len(shown)} terms differ most." if len(shown) < len(found) else "")
        + (f" These are the {len(segments)} largest segments." if len(segments) < len(sizes) else ""),
    )
    cells = [
        told_apart(trait.means[segments]) if trait.level is None else [*map(percent, trait.means[segments])]
        for trait in shown
    ]
    tones = np.array([trait.distances[segments] for trait in shown]) / 1.6
    grid(canvas, labels[: len(shown)], [str(k) for k in segments], cells, tones)
    canvas.footer("Rows: terms. Columns: segments.")
    return canvas


def segment_map(result: Result) -> Canvas:
    """Draw the rows by segment: on two principal components, or on the terms if there are at most two."""
    from sklearn.utils.extmath import randomized_svd

    evidence = result.evidence
    X, segments = _sampled_segments(evidence)
    if X.shape[1] > 2:
        X = X - X.mean(axis=0)
        left, lengths, _ = randomized_svd(X, 2, random_state=0)
        points = left * lengths
        kept = np.square(lengths) / (np.square(X).sum() or 1.0)
        labels = [f"Component {k} ({percent(share)} of the variance)" for k, share in enumerate(kept, 1)]
        caption = "The rows are plotted on their first two principal components. "
        caption += "Segments that overlap here may still be separate in other directions."
    else:
        points = evidence.model.encoding.in_units(X)
        labels = [term.name for term in evidence.model.encoding.terms]
        caption = "Each row has the colour and shape of its segment."
    if points.shape[1] == 1:
        points = np.column_stack([points, segments])
        labels = [*labels, "Segment"]
    canvas = Canvas("Map of the segments", caption + sampling_note(evidence, MOST_ROWS))
    present = np.unique(segments)
    canvas.legend([(str(k), Pen.nth(k), "dot") for k in present[:MOST_SEGMENTS]])
    across = scales.linear(labels[0], points[:, 0])
    up = scales.linear(labels[1], points[:, 1], whole=X.shape[1] == 1)
    plane = Plane(canvas, across, up, 240)
    for k in present:
        plane.cloud(points[segments == k, 0], points[segments == k, 1], Pen.nth(k), among=len(X) // 2)
    # A token would hide the rows of a small segment.
    for k in np.flatnonzero(np.bincount(segments) >= 10).tolist():
        x, y = np.median(points[segments == k], axis=0)
        plane.token(x, y, str(k), Pen.nth(k))
    return canvas


def scree(result: Result) -> Canvas:
    components = result.evidence.model.components
    kept = len(components.loadings)
    ratios = components.ratios[: max(MOST_IN_THE_SCREE, 2 * kept)]
    canvas = Canvas(
        "Scree plot", "Bars show the variance that each component explains. The line is their running total."
    )
    total = Pen(INK)
    dropped = Pen(blend(GREY, 0.7), shape="square")
    canvas.legend(
        [("Kept", Pen(shape="square"), "dot"), ("Left out", dropped, "dot"), ("Total", total, "line")]
    )
    places = np.arange(len(ratios))
    plane = Plane(
        canvas,
        scales.named("Component", [str(k + 1) for k in places]),
        scales.shares("Share of the variance"),
    )
    for k, ratio in enumerate(ratios):
        plane.column(k, ratio, BLUE if k < kept else dropped.colour)
    plane.line(places, np.cumsum(ratios), total)
    plane.dots(kept - 1, ratios[:kept].sum(), total)
    return canvas


def loadings(result: Result) -> Canvas:
    model = result.evidence.model
    components = model.components
    weights = components.loadings[:MOST_COMPONENTS]
    largest_loadings = np.abs(weights).max(axis=0)
    terms = np.sort(np.argsort(-largest_loadings, kind="stable")[:MOST_TERMS])
    canvas = Canvas(
        "Loadings",
        "A loading is a term's weight in a component. Blue is positive, and orange is negative."
        + (
            f" These {len(terms)} of {weights.shape[1]:,} terms have the largest."
            if len(terms) < weights.shape[1]
            else ""
        )
        + (
            f" These are the first {len(weights)} components."
            if len(weights) < len(components.loadings)
            else ""
        ),
    )
    shown = weights[:, terms].T
    cells = [[f"{weight:+.2f}" for weight in row] for row in shown]
    labels = [model.encoding.terms[j].name for j in terms]
    grid(canvas, labels, [f"pc{k + 1}" for k in range(len(weights))], cells, shown / np.abs(shown).max())
    canvas.footer("Rows: terms. Columns: components.")
    return canvas


def projection(result: Result) -> Canvas:
    """Draw the rows on the first two components, or on the only one against the reconstruction error."""
    evidence = result.evidence
    components = evidence.model.components
    fitted = evidence.sample.outcomes.fitted
    fitted = fitted[thinned(len(fitted), evidence.experiment.seed)]
    labels = [f"pc{k} ({percent(ratio)} of the variance)" for k, ratio in enumerate(components.ratios[:2], 1)]
    label, ys = (labels[1], fitted[:, 2]) if fitted.shape[1] > 2 else ("Reconstruction error", fitted[:, 0])
    canvas = Canvas(
        "Projection",
        "The rows are plotted on the leading components. Rows that lie close together are similar."
        + sampling_note(evidence),
    )
    plane = Plane(canvas, scales.linear(labels[0], fitted[:, 1]), scales.linear(label, ys), 240)
    plane.cloud(fitted[:, 1], ys, MAIN)
    return canvas


def _sampled_segments(evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Return a sample's design matrix, of shape (n_rows, n_terms), and its segments, of shape (n_rows,)."""
    sample = evidence.sample
    shown = thinned(len(sample.frame), evidence.experiment.seed, MOST_ROWS)
    return evidence.model.design(sample.frame.iloc[shown]), sample.outcomes.fitted[shown, 1].astype(int)
