"""Do some columns nearly determine each other, so that their separate effects cannot be estimated?"""

import math
from collections.abc import Iterator

import numpy as np

from foldwise.core.checks.check import Check, Thresholds, has_limits
from foldwise.core.checks.remedy import Remedy, leaving_out
from foldwise.core.checks.searches.collinear_sets import Dependence, dependence, shared_levels
from foldwise.core.checks.searches.sampling import response_spread
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.preprocessing.moments import MOST_TERMS_DIAGNOSED
from foldwise.core.wording import counted, listing

VIF = Thresholds(10, None, higher_is_better=False)
# With fewer rows than this for each term, unrelated columns have a VIF of 5 and more.
FEWEST_ROWS_PER_TERM = 1.25
MOST_SETS = 3
# An effect can be read when its standard error is under this share of the target's deviation, or of itself.
OF_THE_TARGET = 0.03
OF_THE_EFFECT = 0.25


def collinearity(evidence: Evidence) -> Finding:
    """Judge whether related columns make their effects too uncertain to read.

    The value is the largest variance inflation factor (VIF) of a column.
    """
    if not evidence.task.has_target:
        return Finding(Status.SKIP, "A model without a target is not harmed by correlated columns.")
    if evidence.fit.geometry is None:
        return Finding(
            Status.SKIP,
            f"Collinearity is measured for up to {MOST_TERMS_DIAGNOSED:,} terms, and this model has "
            f"{evidence.n_terms:,}.",
        )
    if evidence.data.rows_used <= FEWEST_ROWS_PER_TERM * len(evidence.fit.geometry.terms):
        return Finding(
            Status.SKIP, "With so few rows for each term, even unrelated columns would look collinear."
        )
    scale = VIF.set_by(evidence, "collinearity")
    found = dependence(evidence.fit.geometry, evidence.data.rows_used, scale.warn)
    worst = float(max(found.inflation.values(), default=1))
    status = scale.status(worst)
    if not found.sets or status is Status.PASS:
        message = (
            f"No column is redundant. The largest variance inflation factor (VIF) is "
            f"{scale.format(worst, '.1f')} ({scale})."
        )
        message += " A category's levels are counted as one column." if evidence.model.features.levels else ""
        return Finding(Status.PASS, message, worst)
    own, sets = _harmful_sets(evidence, found)
    if not sets:
        why = "Each effect is still estimated precisely enough to interpret"
        if evidence.model.predictor.fitted_effects:
            why = "Predictions are not affected, and the report marks the effects to interpret together"
        elif not evidence.fit.coefficients:
            why = "That does no harm, because this model reports no coefficients"
        elif not own.sets:
            why = "That is only because they have a level in common, whose effect is divided among them"
        return Finding(Status.PASS, f"{_sets_in_words(found, found.sets, scale)} {why}.", worst)
    message = (
        f"{_sets_in_words(own, sets, scale)} Predictions are not affected, but the separate effects of these "
        f"columns cannot be estimated reliably ({scale.describe(lambda limit: f'a VIF of {limit:g}')})."
    )
    return Finding(status, message, worst, tuple(name for members in sets for name in members))


def reported_dependence(evidence: Evidence) -> Dependence:
    """Return the VIFs and sets that the finding quotes, so that a report shows the same ones."""
    assert evidence.fit.geometry
    found = dependence(
        evidence.fit.geometry, evidence.data.rows_used, VIF.set_by(evidence, "collinearity").warn
    )
    own, sets = _harmful_sets(evidence, found) if found.sets else (found, [])
    return own if sets else found


def overlapping_effects(evidence: Evidence) -> list[list[str]]:
    """Return the sets of columns whose effects overlap in an additive model.

    A level that several columns share, such as "No internet" in each of several services, counts once.
    """
    geometry = evidence.fit.geometry
    if not (evidence.model.predictor.fitted_effects and geometry):
        return []
    if evidence.data.rows_used <= FEWEST_ROWS_PER_TERM * len(geometry.terms):
        return []
    limit = VIF.set_by(evidence, "collinearity").warn
    found = dependence(geometry, evidence.data.rows_used, limit, without=shared_levels(geometry))
    # A latitude and its longitude are fitted as one effect, so their own correlation does no harm.
    places = [{*place} for place in evidence.model.features.places]
    return [members for members in found.sets if len(members) > 1 and {*members} not in places]


def _harmful_sets(evidence: Evidence, found: Dependence) -> tuple[Dependence, list[list[str]]]:
    """Return the dependence when a shared level counts once, and those of its sets that blur an effect.

    With the user's own limits every set counts. Otherwise none does for a model without coefficients.
    """
    assert evidence.fit.geometry
    if has_limits(evidence, "collinearity"):
        return found, found.sets
    if not evidence.fit.coefficients:
        return found, []
    repeated = shared_levels(evidence.fit.geometry)
    if repeated:
        found = dependence(evidence.fit.geometry, evidence.data.rows_used, VIF.warn, without=repeated)
    spread, noise = response_spread(evidence)
    effects: dict[str, float] = {}
    for row in evidence.fit.coefficients:
        if row.term in evidence.model.features.numbers:
            effects[row.term] = max(effects.get(row.term, 0.0), abs(row.standardized))

    def is_blurred(name: str) -> bool:
        std_error = noise * math.sqrt(found.inflation[name] / evidence.data.rows_used)
        is_precise = std_error < max(OF_THE_TARGET * spread, OF_THE_EFFECT * effects.get(name, 0.0))
        return found.inflation[name] > VIF.warn and not is_precise

    return found, [members for members in found.sets if any(map(is_blurred, members))]


def _sets_in_words(found: Dependence, sets: list[list[str]], scale: Thresholds) -> str:
    """Return a sentence for each of the first few sets of collinear columns."""
    words = [_set_in_words(members, found.inflation[members[0]], scale) for members in sets[:MOST_SETS]]
    if len(sets) > MOST_SETS:
        words.append(f"The same holds for {counted(len(sets) - MOST_SETS, 'more set')} of columns.")
    return " ".join(words)


def _set_in_words(members: list[str], inflation: float, scale: Thresholds) -> str:
    """Return a sentence on one set of columns. `inflation` is the VIF of its first member."""
    how = "exactly" if math.isinf(inflation) else "almost"
    others = "each other" if len(members) > 1 else "the other columns"
    subject = f"{listing(members, most=8)} can be {how} predicted from {others}"
    if math.isinf(inflation):
        return f"{subject}."
    return (
        f"{subject}: {members[0]} has a variance inflation factor (VIF) of {scale.format(inflation, ',.1f')}."
    )


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    """Yield choices of columns to leave out.

    The first has one column of each set, which may be enough. The second has as many as bring every VIF
    within the limit, and the last has the least useful column of each set.
    """
    if evidence.fit.geometry is None:
        return
    limit = VIF.set_by(evidence, "collinearity").warn
    found, sets = _harmful_sets(evidence, dependence(evidence.fit.geometry, evidence.data.rows_used, limit))
    redundant = [name for name in found.redundant or () if name in finding.columns]
    firsts = [next((name for name in redundant if name in members), None) for members in sets]
    yield from leaving_out(evidence, [name for name in firsts if name])
    yield from leaving_out(evidence, redundant)
    yield from leaving_out(evidence, _least_useful(evidence, found, sets, limit))


def _least_useful(evidence: Evidence, found: Dependence, sets: list[list[str]], limit: float) -> list[str]:
    """Return, for each set, the column with a VIF above `limit` that adds least to the others."""
    size = dict.fromkeys(found.inflation, 0.0)
    for row in evidence.fit.coefficients:
        if row.columns and row.columns[0] in size:
            size[row.columns[0]] += np.square(row.standardized) / found.inflation[row.columns[0]]
    return [
        min((name for name in each if found.inflation[name] > limit), key=size.__getitem__) for each in sets
    ]


COLLINEARITY = Check(
    "collinearity",
    "No columns are so correlated that their effects cannot be separated",
    collinearity,
    better="lower",
    remedies=remedies,
    fallback_advice="interpret the effects of such columns together",
    stepwise=True,
)
