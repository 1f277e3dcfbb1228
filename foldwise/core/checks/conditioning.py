"""Is the design so ill-conditioned that precision is lost? Limits from Belsley, Kuh and Welsch (1980)."""

import math
from collections.abc import Iterator
from dataclasses import replace

from foldwise.core.checks.check import Check, Thresholds, has_limits
from foldwise.core.checks.collinearity import collinearity
from foldwise.core.checks.remedy import Remedy, leaving_out, setting
from foldwise.core.checks.searches.collinear_sets import dependence
from foldwise.core.evidence.collinearity import Conditioning
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.preprocessing.moments import MOST_TERMS_DIAGNOSED
from foldwise.core.wording import listing

SCALE = Thresholds(30, 100, higher_is_better=False, inclusive=False)
HARMLESS_VIF = 50  # A pair with this VIF has a condition number of 14.
DIGITS_HELD = 16
DIGITS_REPORTED = 6


def _against_limits(evidence: Evidence, measured: Conditioning | None, with_limits: bool = True) -> Finding:
    """Judge the condition number by its limits. `with_limits` says whether the message quotes them."""
    if measured is None:
        return Finding(
            Status.SKIP,
            f"The condition number is computed for 1 to {MOST_TERMS_DIAGNOSED:,} terms, and this model has "
            f"{evidence.n_terms:,}.",
        )
    scale = SCALE.set_by(evidence, "conditioning")
    status = scale.status(measured.number)
    exact = math.isinf(measured.number)
    number = "infinite" if exact else scale.format(measured.number, ",.1f")
    message = f"The condition number is {number}"
    # Under the default rules a larger number is judged by its harm, so the limits would only mislead.
    if with_limits:
        message += f" ({scale})"
    elif status is Status.PASS:
        message += f", and any value below {scale.warn:g} is harmless"
    if status is Status.PASS:
        return Finding(status, f"{message}.", measured.number)
    message += (
        f", because the terms of {listing(measured.columns)} are {'exactly' if exact else 'nearly'} "
        "collinear."
    )
    return Finding(status, message, measured.number, measured.columns)


def classic(evidence: Evidence) -> Finding:
    """Judge the condition number of all terms, powers included, against the limits alone."""
    return _against_limits(evidence, evidence.fit.geometry.after_powers if evidence.fit.geometry else None)


def scaled(evidence: Evidence) -> Finding:
    """Judge the condition number of the terms before powers, by the harm that it does.

    Unless the user sets limits, it is a FAIL only if the coefficients lose digits that are reported.
    """
    measured = evidence.fit.geometry.before_powers if evidence.fit.geometry else None
    found = _against_limits(evidence, measured, with_limits=has_limits(evidence, "conditioning"))
    tolerated = evidence.model.settings.tolerates_collinearity
    if not found.fired or found.value is None:
        return found
    if has_limits(evidence, "conditioning"):
        return replace(found, status=found.status.at_most(Status.WARN) if tolerated else found.status)

    def concluded(status: Status, words: str) -> Finding:
        return replace(found, status=status, message=f"{found.message} {words}")

    # An exact dependence costs no digits: it is seen, and its terms are given no tests. Newton's method
    # works on cross-products, which lose twice as many as the rounding of the table itself does.
    digits_lost = math.log10(found.value) * (2 if evidence.task.has_classes else 1)
    if not tolerated and DIGITS_HELD - DIGITS_REPORTED < digits_lost < math.inf:
        return concluded(
            Status.FAIL,
            f"Rounding errors take about {digits_lost:.0f} of the {DIGITS_HELD} significant digits of their "
            "coefficients, so the reported values may be wrong.",
        )
    related = collinearity(evidence)
    if related.fired:
        return concluded(
            Status.PASS, "No reported digit is lost to rounding. See `collinearity` for the coefficients."
        )
    # One column alone is a rare baseline level, and `collinearity` has weighed what it has seen.
    if tolerated or len(found.columns) < 2 or (related.value or 0) > HARMLESS_VIF:
        return concluded(Status.PASS, "No reported digit is lost to rounding.")
    return concluded(Status.WARN, "Their separate coefficients cannot be estimated reliably.")


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    if evidence.model.params.get("fit_intercept") is False:
        yield setting(evidence, "fitting an intercept", fit_intercept=None)
    if evidence.fit.geometry:
        yield from leaving_out(
            evidence, dependence(evidence.fit.geometry, evidence.data.rows_used, HARMLESS_VIF).redundant or ()
        )


CONDITIONING = Check(
    "conditioning",
    "No terms are so collinear that the coefficients lose numerical precision",
    scaled,
    better="lower",
    remedies=remedies,
    fallback_advice="use fewer terms",
)
CLASSIC_CONDITIONING = replace(CONDITIONING, rule=classic)
