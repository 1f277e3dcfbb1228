"""Do some columns nearly determine each other?"""

import math

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.searches.collinear_sets import dependence
from foldwise.core.checks.searches.remedies import leaving_out
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.preprocessing.moments import WIDEST
from foldwise.core.wording import counted, listing

VIF = Thresholds(10, None, higher_is_better=False)
# With fewer rows than this for each term, unrelated columns have a VIF of 5 and more.
FEWEST_ROWS_PER_TERM = 1.25
MOST_SETS = 3


def collinearity(evidence: Evidence) -> Finding:
    """The value is the largest variance inflation factor of a column."""
    if not evidence.task.has_target:
        return Finding(Status.SKIP, "Without a target, related columns are what the model looks for.")
    if evidence.geometry is None:
        return Finding(
            Status.SKIP, f"VIFs are computed for up to {WIDEST:,} terms, not {evidence.n_terms:,}."
        )
    if evidence.rows_used <= FEWEST_ROWS_PER_TERM * len(evidence.geometry.terms):
        return Finding(Status.SKIP, "With so few rows for each term, any columns would seem to be related.")
    scale = VIF.set_by(evidence, "collinearity")
    found = dependence(evidence.geometry, evidence.rows_used, scale.warn)
    worst = float(max(found.inflation.values(), default=1))
    if not found.sets or (status := scale.status(worst)) is Status.PASS:
        as_one = ", with a category's levels taken as one" * bool(evidence.model.features.levels)
        message = f"No column is redundant: the largest VIF is {worst:.1f}{as_one} ({scale})."
        return Finding(Status.PASS, message, worst)
    clauses = [_clause(members, found.inflation[members[0]]) for members in found.sets[:MOST_SETS]]
    if len(found.sets) > MOST_SETS:
        clauses.append(f"and {counted(len(found.sets) - MOST_SETS, 'more set')}")
    how, remedy = leaving_out(evidence, found.redundant) if found.redundant else ("use --model lasso", None)
    message = (
        f"{'; '.join(clauses)} ({scale}). Predictions are unharmed, but their effects cannot be read one by "
        f"one. To read them, {how}."
    )
    return Finding(
        status, message, worst, tuple(name for members in found.sets for name in members), remedy=remedy
    )


def _clause(members: list[str], inflation: float) -> str:
    subject = (
        f"{listing(members, most=8)} depend{'s on the others' if len(members) == 1 else ' on each other'}"
    )
    if math.isinf(inflation):
        return f"{subject} exactly"
    return f"{subject}, so that {members[0]} has a VIF of {inflation:,.1f}"


COLLINEARITY = Check("collinearity", "No columns nearly determine each other", collinearity, better="lower")
