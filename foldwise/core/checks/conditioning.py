"""Can the terms be told apart? Limits from Belsley, Kuh and Welsch (1980)."""

import math

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.searches.collinear_sets import dependence
from foldwise.core.checks.searches.remedies import leaving_out
from foldwise.core.evidence.collinearity import Conditioning
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.preprocessing.moments import WIDEST
from foldwise.core.wording import listing

SCALE = Thresholds(30, 100, higher_is_better=False, inclusive=False)
HARMLESS_VIF = 50  # A pair with this VIF has a condition number of 14.


def _judge(evidence: Evidence, measured: Conditioning | None, tolerated: bool) -> Finding:
    if measured is None:
        return Finding(
            Status.SKIP,
            f"The condition number is computed for 1 to {WIDEST:,} terms, and not {evidence.n_terms:,}.",
        )
    scale = SCALE.set_by(evidence, "conditioning")
    status, exact = scale.status(measured.number), math.isinf(measured.number)
    message = f"The condition number is {'infinite' if exact else f'{measured.number:,.1f}'} ({scale})"
    if status is Status.PASS:
        return Finding(status, f"{message}.", measured.number)
    message += (
        f": the terms of {listing(measured.columns)} {'exactly' if exact else 'nearly'} repeat each other."
    )
    if tolerated:
        message += " That does this model's predictions no harm, but do not read their effects one by one."
        return Finding(Status.WARN, message, measured.number, measured.columns)
    redundant = (
        dependence(evidence.geometry, evidence.rows_used, HARMLESS_VIF).redundant
        if evidence.geometry
        else None
    )
    how, remedy = leaving_out(evidence, redundant) if redundant else ("use fewer terms", None)
    message += f" To tell them apart, {how}, or use a penalised model."
    return Finding(status, message, measured.number, measured.columns, remedy=remedy)


def scaled(evidence: Evidence) -> Finding:
    measured = evidence.geometry.before_powers if evidence.geometry else None
    return _judge(evidence, measured, evidence.model.settings.tolerates_collinearity)


def classic(evidence: Evidence) -> Finding:
    return _judge(evidence, evidence.geometry.after_powers if evidence.geometry else None, tolerated=False)


CONDITIONING = Check("conditioning", "No terms nearly repeat each other", scaled, classic, better="lower")
