"""Are some rows fitted far worse than the rest?"""

import numpy as np

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.searches.remedies import TAKING_LOGS, logged
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.outliers import Outliers
from foldwise.core.finding import Finding, Status
from foldwise.core.tasks import REGRESSION
from foldwise.core.wording import counted, listing

COUNT = Thresholds(0, 2, higher_is_better=False)
MOST_ROWS_FOR_THE_CLASSIC_COUNT = 100
HARMFUL_SHARE = 0.25


def _finding(evidence: Evidence, found: Outliers, status: Status, limits: str) -> Finding:
    cutoff = f"{found.cutoff:.3g} standard deviations"
    if not found.count:
        return Finding(
            status, f"No row's residual lies beyond {cutoff} (the largest is {found.largest:.1f}).", 0.0
        )
    message = (
        f"Residuals lie beyond {cutoff} in {counted(found.count, 'row')}, with {found.share:.0%} of the "
        f"squared error ({limits}): row{'s' * (found.count > 1)} {listing(found.rows, total=found.count)}."
    )
    remedy = None
    if status is not Status.PASS:
        remedy, advice = _remedy(evidence, found, status)
        message += f" Check them for errors{advice}."
    return Finding(status, message, float(found.count), rows=found.rows, remedy=remedy)


def _remedy(evidence: Evidence, found: Outliers, status: Status) -> tuple[str | None, str]:
    """Flags that clear the finding, if any do, and a clause of advice."""
    if evidence.task is not REGRESSION or evidence.model.spec.robust:
        return None, ", and if they are real, use --waive outliers=REASON" * (status is Status.FAIL)
    if (trial := logged(evidence)) and np.abs(trial.residuals).max() < found.cutoff * trial.residuals.std():
        return TAKING_LOGS, f", or use {TAKING_LOGS}"
    return None, ", or use --model huber"


def classic(evidence: Evidence) -> Finding:
    found, scale = evidence.classic_outliers, COUNT.set_by(evidence, "outliers")
    return _finding(evidence, found, scale.status(found.count), str(scale))


def scaled(evidence: Evidence) -> Finding:
    spec = evidence.model.spec
    if spec.least_squares and evidence.rows_used <= MOST_ROWS_FOR_THE_CLASSIC_COUNT:
        return classic(evidence)
    found, scale = evidence.robust_outliers, COUNT.set_by(evidence, "outliers")
    status = scale.status(found.count)
    if spec.robust or found.share <= HARMFUL_SHARE:
        status = status.at_most(Status.WARN)
    limits = (
        "this model withstands them"
        if spec.robust
        else f"FAIL above {scale.fail:g} rows and {HARMFUL_SHARE:.0%}"
    )
    return _finding(evidence, found, status, limits)


OUTLIERS = Check("outliers", "No rows are fitted far worse than the rest", scaled, classic, better="lower")
