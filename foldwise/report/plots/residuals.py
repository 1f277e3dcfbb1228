"""How the model fits each row."""

import numpy as np
from scipy.special import ndtri

from foldwise.core.data.features import as_numbers
from foldwise.core.evidence.evidence import NEVER_HELD_OUT, Evidence
from foldwise.core.evidence.residuals import Outcomes
from foldwise.core.result import Result
from foldwise.core.tasks import CLUSTERING
from foldwise.report.formats import percent
from foldwise.report.plots import scales
from foldwise.report.plots.canvas import ACCENT, GUIDE, INK, Canvas, Key, Pen
from foldwise.report.plots.charts import Plane, in_bins, sampling_note, thinned

TREND = Pen(INK)
TREND_KEY: Key = ("Local mean", TREND, "line")
MOST_ROWS_LABELLED = 4
ROWS_PER_BIN = 15
MOST_BINS = 12
ROWS_PER_BAND = 10
MOST_BANDS = 10


def predicted_against_actual(result: Result) -> Canvas:
    evidence = result.evidence
    sample = evidence.sample
    features = evidence.model.features
    scored = np.flatnonzero(sample.fold != NEVER_HELD_OUT)
    shown = scored[thinned(len(scored), evidence.experiment.seed)]
    predicted = features.family.mean(np.asarray(sample.held_out)[shown])
    actual = sample.outcomes.y[shown]
    canvas = Canvas(
        "Predicted against actual",
        "Each row is predicted by a model that was not trained on it. The nearer the dashed line, the better."
        + sampling_note(evidence),
    )
    # A logarithmic axis has no place for a count of zero.
    scale = scales.logarithmic if features.family.log_link and actual.min() > 0 else scales.linear
    across, up = (scale(f"{word} {features.target}", predicted, actual) for word in ("Predicted", "Actual"))
    plane = Plane(canvas, across, up)
    plane.cloud(predicted, actual)
    plane.line(across.ends, up.ends, GUIDE)
    return canvas


def actual_against_expected(result: Result) -> Canvas | None:
    """Draw the actual against the expected rate, in bands of held-out rows.

    It is for counts, costs and weighted rows, where a single row says little and totals say much.
    """
    evidence = result.evidence
    family = evidence.model.family
    sample = evidence.sample
    experiment = evidence.experiment
    if not (family.takes_exposure or experiment.weight) or family.quantile:
        return None
    expected, actual = _rates_by_band(evidence)
    if len(expected) < 2:
        return None
    what = str(experiment.target) + (f" per {experiment.exposure}" if experiment.exposure else "")
    canvas = Canvas(
        "Actual against expected",
        f"The held-out rows are split into {len(expected)} groups by their prediction. A dot on the dashed "
        "line means that the group's actual total equals its predicted total."
        + sampling_note(evidence, len(sample.fold)),
    )
    across, up = (scales.linear(f"{word} {what}", expected, actual) for word in ("Expected", "Actual"))
    plane = Plane(canvas, across, up)
    plane.line(across.ends, up.ends, GUIDE)
    plane.dots(expected, actual)
    return canvas


def _rates_by_band(evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Return the expected and the actual total per unit of exposure, in bands of the predicted rate.

    Both have shape (n_bands,).
    """
    sample = evidence.sample
    predicted = evidence.model.family.mean(np.asarray(sample.held_out))
    scored = (sample.fold != NEVER_HELD_OUT) & np.isfinite(predicted)
    if not scored.any():
        return predicted[:0], predicted[:0]
    y, weight, offset = sample.outcomes[scored].targets
    predicted = predicted[scored]
    weight = np.ones(len(y)) if weight is None else weight
    exposure = np.ones(len(y)) if offset is None else np.exp(offset)
    count = int(np.clip(len(y) // ROWS_PER_BAND, 1, MOST_BANDS))
    return in_bins(predicted / exposure, y / exposure, count, weight * exposure)[:2]


def residuals_against_fit(result: Result) -> Canvas:
    evidence = result.evidence
    sample = evidence.sample.outcomes
    quantile = evidence.model.family.quantile
    caption = "The residuals of a good model form a flat band around zero, with no curve."
    if quantile:
        caption = f"At every fitted value, {percent(quantile)} of the rows should lie below zero."
    of_deviance = evidence.model.family.takes_exposure
    if of_deviance:
        caption = "The residuals of a good model form a flat band. "
        caption += "For small counts, it is normal that they form stripes and mostly lie below zero."
    canvas = Canvas("Residuals against fitted values", caption + sampling_note(evidence, notable=True))
    rows, faulty = _rows_to_draw(result, "outliers")
    has_trend = _has_trend(sample) and not quantile and not of_deviance
    residuals = _weighted_residuals(rows, sample)
    label = "Deviance residual" if of_deviance else "Residual (actual minus fitted)"
    canvas.legend(_legend_keys(faulty, "Outlying row", has_trend))
    plane = Plane(
        canvas,
        scales.linear(f"Fitted {_response(evidence)}", rows.fitted),
        scales.linear(label if sample.prior_weights is None else "Weighted residual", residuals, 0),
    )
    _scatter(plane, rows, faulty, rows.fitted, residuals)
    plane.level(0)
    if has_trend:
        plane.line(*_local_means(sample.fitted, sample.scaled_residuals), TREND)
    return canvas


def quantiles(result: Result) -> Canvas:
    """Draw the normal Q-Q plot of the standardized residuals."""
    residuals = np.sort(_standardized(result.evidence.sample.outcomes))
    n = len(residuals)
    expected = ndtri((np.arange(n) + 0.625) / (n + 0.25))
    # The points are spaced evenly along the axis, which keeps every row in the tails.
    shown = np.unique(np.searchsorted(expected, np.linspace(expected[0], expected[-1], 500)))
    caption = "If the residuals are normally distributed, they follow the dashed line, even at its ends."
    if result.evidence.model.family.takes_exposure:
        caption += (
            " These are deviance residuals, which need not be normal when there are small counts or zeros."
        )
    canvas = Canvas("Q-Q plot of the residuals", caption)
    middle = np.median(residuals)
    interquartile_range = np.ptp(np.quantile(residuals, [0.25, 0.75]))
    slope = interquartile_range / (2 * ndtri(0.75))
    ends = expected[[0, -1]]
    plane = Plane(
        canvas,
        scales.linear("Normal quantile", expected),
        scales.linear("Standardized residual", residuals, middle + slope * ends),
    )
    plane.cloud(expected[shown], residuals[shown])
    plane.line(ends, middle + slope * ends, GUIDE)
    return canvas


def scale_location(result: Result) -> Canvas:
    """Draw the square root of each absolute standardized residual against its fitted value."""
    evidence = result.evidence
    sample = evidence.sample.outcomes
    sizes = np.sqrt(np.abs(_standardized(sample)))
    shown = thinned(len(sizes), evidence.experiment.seed)
    canvas = Canvas(
        "Scale-location plot",
        "If the errors have a constant variance, the points form a flat band." + sampling_note(evidence),
    )
    canvas.legend([TREND_KEY] * _has_trend(sample))
    plane = Plane(
        canvas,
        scales.linear(f"Fitted {_response(evidence)}", sample.fitted),
        scales.linear("√|standardized residual|", sizes, 0),
    )
    plane.cloud(sample.fitted[shown], sizes[shown])
    plane.line(*_local_means(sample.fitted, sizes), TREND)
    return canvas


def influence(result: Result) -> Canvas | None:
    """Draw Cook's distance against leverage, or return None for a model without them."""
    rows, faulty = _rows_to_draw(result, "influence")
    if rows.leverage is None or rows.cooks_distance is None:
        return None
    canvas = Canvas(
        "Leverage and Cook's distance",
        "Rows to the right have unusual features. Rows at the top influence the fit most, and are numbered."
        + sampling_note(result.evidence, notable=True),
    )
    canvas.legend(_legend_keys(faulty, "Influential row"))
    plane = Plane(
        canvas,
        scales.linear("Leverage", rows.leverage, 0),
        scales.linear("Cook's distance", rows.cooks_distance, 0),
    )
    _scatter(plane, rows, faulty, rows.leverage, rows.cooks_distance, always_label=True)
    return canvas


def row_weights(result: Result) -> Canvas | None:
    """Draw the weight that a robust model gives each row against its residual."""
    rows, faulty = _rows_to_draw(result, "outliers")
    if rows.weights is None:
        return None
    canvas = Canvas(
        "Weight given to each row",
        "A robust model gives less weight to rows that it fits badly."
        + sampling_note(result.evidence, notable=True),
    )
    canvas.legend(_legend_keys(faulty, "Outlying row"))
    plane = Plane(canvas, scales.linear("Residual", rows.residuals), scales.shares("Weight"))
    _scatter(plane, rows, faulty, rows.residuals, rows.weights)
    return canvas


def residuals_in_time(result: Result) -> Canvas | None:
    evidence = result.evidence
    time = evidence.experiment.time
    if time is None:
        return None
    column = evidence.sample.frame[time]
    residuals = evidence.sample.outcomes.residuals
    if column.dtype.kind not in "Mf":
        return None
    moments = as_numbers(column)
    shown = thinned(len(column), evidence.experiment.seed)
    canvas = Canvas(
        "Residuals over time",
        "Waves or a drift mean that the model misses a pattern over time." + sampling_note(evidence),
    )
    canvas.legend([TREND_KEY] * _has_trend(evidence.sample.outcomes))
    across = scales.days(time, moments) if column.dtype.kind == "M" else scales.linear(time, moments)
    plane = Plane(canvas, across, scales.linear("Residual", residuals, 0))
    plane.cloud(moments[shown], residuals[shown])
    plane.level(0)
    plane.line(*_local_means(moments, residuals, 3 * MOST_BINS), TREND)
    return canvas


def misfit_by_row(result: Result) -> Canvas:
    """Draw each row's distance to its centre, or its reconstruction error, for a model without a target."""
    rows, faulty = _rows_to_draw(result, "outliers")
    misfit = "Distance to its centre" if result.evidence.task is CLUSTERING else "Reconstruction error"
    canvas = Canvas(
        f"{misfit}, by row",
        "Rows far above the rest are possible outliers." + sampling_note(result.evidence, notable=True),
    )
    canvas.legend(_legend_keys(faulty, "Outlying row"))
    plane = Plane(
        canvas, scales.linear("Row", rows.rows, whole=True), scales.linear(misfit, rows.residuals, 0)
    )
    _scatter(plane, rows, faulty, rows.rows, rows.residuals)
    return canvas


def _response(evidence: Evidence) -> str:
    """Return the target's name on the scale of the link."""
    features = evidence.model.features
    return f"log({features.target})" if features.family.log_link else str(features.target)


def _weighted_residuals(rows: Outcomes, every: Outcomes) -> np.ndarray:
    """Return the residuals of `rows`, weighted in the same way as those of the whole sample, `every`."""
    if rows.prior_weights is None or every.prior_weights is None:
        return rows.residuals
    return rows.residuals * np.sqrt(rows.prior_weights / every.prior_weights.mean())


def _standardized(rows: Outcomes) -> np.ndarray:
    """Return the residuals scaled to a standard deviation of 1, with shape (n_rows,).

    A row with high leverage pulls the fit towards itself. This is corrected for where leverage is known.
    """
    residuals = rows.scaled_residuals / (np.abs(rows.residuals).max() or 1.0)
    if rows.leverage is not None:
        residuals = residuals / np.sqrt(np.maximum(1 - rows.leverage, 1e-9))
    return residuals / (residuals.std() or 1.0)


def _rows_to_draw(result: Result, check: str) -> tuple[Outcomes, np.ndarray]:
    """Return the rows to draw, and a boolean mask of those that the check names.

    They are a random sample, the most notable rows, and the rows that the check names.
    """
    evidence = result.evidence
    sample = evidence.sample.outcomes
    finding = result.findings.get(check)
    named = finding.rows if finding else ()
    known = Outcomes.join([sample, evidence.unusual_rows.notable])
    chosen = sample.rows[thinned(len(sample.rows), evidence.experiment.seed)]
    wanted = np.r_[chosen, evidence.unusual_rows.notable.rows[:MOST_ROWS_LABELLED], named]
    positions = np.intersect1d(known.rows, wanted, return_indices=True)[1]
    rows = known[positions]
    return rows, np.isin(rows.rows, named)


def _legend_keys(faulty: np.ndarray, fault: str, has_trend: bool = False) -> list[Key]:
    keys: list[Key] = [TREND_KEY] if has_trend else []
    if faulty.any():
        keys.append((fault, ACCENT, "dot"))
    return keys


def _scatter(
    plane: Plane,
    rows: Outcomes,
    faulty: np.ndarray,
    xs: np.ndarray,
    ys: np.ndarray,
    always_label: bool = False,
) -> None:
    """Draw the rows, mark those that are `faulty`, and number the most extreme of them.

    With `always_label`, rows that are not faulty can be numbered too.
    """
    plane.cloud(xs[~faulty], ys[~faulty])
    plane.dots(xs[faulty], ys[faulty], ACCENT, 7 if faulty.sum() < 30 else 4.5)
    candidates = np.flatnonzero(faulty | (always_label & (ys > 0)))
    labelled = candidates[np.argsort(-np.abs(ys[candidates]), kind="stable")][:MOST_ROWS_LABELLED]
    plain = labelled[~faulty[labelled]]
    plane.dots(xs[plain], ys[plain], size=6)
    bold = np.r_[plain, np.flatnonzero(faulty)]
    plane.keep_clear(xs[bold], ys[bold])
    for k in labelled:
        plane.label(xs[k], ys[k], f"row {rows.rows[k]}")


def _has_trend(rows: Outcomes) -> bool:
    """Return whether there are enough rows for a line of local means."""
    return len(rows.rows) >= 3 * ROWS_PER_BIN


def _local_means(xs: np.ndarray, ys: np.ndarray, most: int = MOST_BINS) -> tuple[np.ndarray, np.ndarray]:
    """Return the means of `xs` and `ys` in up to `most` bins of `xs`. With too few rows both are empty."""
    count = min(len(xs) // ROWS_PER_BIN, most)
    if count < 3:
        return xs[:0], ys[:0]
    return in_bins(xs, ys, count)[:2]
