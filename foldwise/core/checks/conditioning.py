"""Can the terms be told apart? Limits from Belsley, Kuh and Welsch (1980)."""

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
from foldwise.core.preprocessing.moments import WIDEST
from foldwise.core.wording import listing

SCALE = Thresholds(30, 100, higher_is_better=False, inclusive=False)
HARMLESS_VIF = 50  # A pair with this VIF has a condition number of 14.
DIGITS_HELD = 16
DIGITS_REPORTED = 6


def _against_limits(evidence: Evidence, measured: Conditioning | None) -> Finding:
    if measured is None:
        return Finding(
            Status.SKIP,
            f"The condition number is computed for 1 to {WIDEST:,} terms, and not {evidence.n_terms:,}.",
        )
    scale = SCALE.set_by(evidence, "conditioning")
    status = scale.status(measured.number)
    exact = math.isinf(measured.number)
    message = f"The condition number is {'infinite' if exact else f'{measured.number:,.1f}'} ({scale})"
    if status is Status.PASS:
        return Finding(status, f"{message}.", measured.number)
    message += (
        f": the terms of {listing(measured.columns)} {'exactly' if exact else 'nearly'} repeat each other."
    )
    return Finding(status, message, measured.number, measured.columns)


def classic(evidence: Evidence) -> Finding:
    """Judge the condition number of all terms, powers included, against the limits alone."""
    return _against_limits(evidence, evidence.fit.geometry.after_powers if evidence.fit.geometry else None)


def scaled(evidence: Evidence) -> Finding:
    """Judge the condition number of the terms before powers, by the harm that it does.

    Unless the user sets limits, it is a FAIL only if the coefficients lose digits that are reported.
    """
    found = _against_limits(evidence, evidence.fit.geometry.before_powers if evidence.fit.geometry else None)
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
            Status.FAIL, f"Their coefficients lose about {digits_lost:.0f} of {DIGITS_HELD} digits."
        )
    related = collinearity(evidence)
    if related.fired:
        return concluded(Status.PASS, "No digit is lost; `collinearity` says what it does to the effects.")
    # One column alone is a rare baseline level, and `collinearity` has weighed what it has seen.
    if tolerated or len(found.columns) < 2 or (related.value or 0) > HARMLESS_VIF:
        return concluded(Status.PASS, "That costs no figure of this model a digit.")
    return concluded(Status.WARN, "Their coefficients cannot be read one by one.")


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    if evidence.model.params.get("fit_intercept") is False:
        yield setting(evidence, "fitting an intercept", fit_intercept=None)
    if evidence.fit.geometry:
        yield from leaving_out(
            evidence, dependence(evidence.fit.geometry, evidence.data.rows_used, HARMLESS_VIF).redundant or ()
        )


CONDITIONING = Check(
    "conditioning",
    "No terms repeat each other so nearly that digits are lost",
    scaled,
    better="lower",
    remedies=remedies,
    otherwise="use fewer terms",
)
CLASSIC_CONDITIONING = replace(CONDITIONING, rule=classic)
