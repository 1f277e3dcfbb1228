"""Do single rows move the fit?"""

from dataclasses import replace

import numpy as np

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.searches.extreme_values import extreme_column, row_filter_remedies
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.residuals import Outcomes
from foldwise.core.finding import Finding, Status
from foldwise.core.wording import amount, row_list

COOKS_DISTANCE = Thresholds(0.5, None, higher_is_better=False)
FEWEST_SPARE_ROWS = 5


def influence(evidence: Evidence) -> Finding:
    """Judge whether single rows move the fit. The value is the largest Cook's distance of any row."""
    notable = evidence.unusual_rows.notable
    model = evidence.model
    if (
        notable.cooks_distance is None
        or notable.leverage is None
        or evidence.unusual_rows.total_leverage is None
    ):
        return Finding(Status.SKIP, f"Cook's distance is not defined for this {model.spec.name} model.")
    if evidence.n_cases < evidence.unusual_rows.total_leverage + FEWEST_SPARE_ROWS:
        return Finding(Status.SKIP, "With barely more rows than terms, every row is influential.")
    if np.abs(notable.residuals).max() <= 1e-9 * np.abs(evidence.sample.outcomes.fitted).max():
        return Finding(Status.PASS, "The model fits exactly, so no row is influential.", 0.0)
    if model.features.has_dealt_cases:
        notable = _of_single_cases(notable if evidence.is_sampled else evidence.sample.outcomes)
    # Poisson's distances take the dispersion as 1, and would all be too large where it is more.
    overdispersion = max(1, evidence.fit.statistics.get("dispersion", 1)) if model.family.dispersion else 1
    distances = np.asarray(notable.cooks_distance) / overdispersion
    scale = COOKS_DISTANCE.set_by(evidence, "influence")
    largest = float(distances[0])
    status = scale.status(largest)
    if status is Status.PASS:
        message = (
            "No single row has much influence on the fit. The largest Cook's distance is "
            f"{scale.format(largest, '.2g')} ({scale})."
        )
        return Finding(status, message, largest)
    rows = notable.rows[distances > scale.warn]
    leverage = np.asarray(notable.leverage)[0]
    mean_leverage = evidence.unusual_rows.total_leverage / evidence.n_cases
    message = (
        f"The fit depends heavily on {row_list(rows.tolist())}. Row "
        f"{rows[0]} has a Cook's distance of {scale.format(largest, ',.2f')} ({scale}), and "
        f"{leverage / mean_leverage:,.1f} times the mean leverage."
    )
    if not (evidence.task.has_classes or model.family.takes_exposure):
        fitted_without_row = notable.fitted[0] - notable.residuals[0] * leverage / (1 - leverage)
        with_row, without_row = model.family.mean(np.array([notable.fitted[0], fitted_without_row]))
        message += f" Including it moves its own prediction from {amount(without_row)} to {amount(with_row)}."
    named = tuple(rows.tolist())
    found = extreme_column(evidence, named)
    columns = found[:1] if found else ()
    if columns:
        message += f" The value of {columns[0]} is extreme there."
    message += f" Check {'these rows' if len(rows) > 1 else 'this row'} for data errors."
    return Finding(status, message, largest, columns, named)


def _of_single_cases(rows: Outcomes) -> Outcomes:
    """Return a frequency table's most notable rows, with the leverage and Cook's distance of one case."""
    counts = np.asarray(rows.prior_weights)
    of_row = np.asarray(rows.leverage)
    of_case = of_row / counts
    shrinkage = (1 - of_row) / np.maximum(counts - of_row, 1e-9)
    return replace(rows, leverage=of_case, cooks_distance=rows.cooks_distance * shrinkage**2).most_notable()


INFLUENCE = Check(
    "influence",
    "No single row has a large influence on the fit",
    influence,
    better="lower",
    remedies=lambda evidence, finding: row_filter_remedies(evidence, finding.rows),
)
