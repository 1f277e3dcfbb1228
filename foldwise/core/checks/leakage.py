"""Was the model handed its own target?"""

from dataclasses import replace

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.searches.combinations import Combination, combination
from foldwise.core.checks.searches.remedies import leaving_out
from foldwise.core.checks.searches.sampling import sample_note
from foldwise.core.checks.searches.target_leakage import Giveaway, giveaways, telling_blanks
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.wording import amount, joined, listing

LEFT = Thresholds(0.05, 0.001)  # The share of the target's variance.
A_FEW = 5
MOST_CLAUSES = 3
# A column is no copy when the others explain this much of what it leaves.
EXPLAINED_BY_THE_OTHERS = 0.75


def leakage(evidence: Evidence) -> Finding:
    """The value is the least share of the target's variance that a named column or combination leaves."""
    if not evidence.task.has_target:
        return Finding(Status.SKIP, "There is no target to give away.")
    scale = LEFT.set_by(evidence, "leakage")
    found = _suspects(evidence, scale)
    leaks = [each for each in found if scale.status(each.left) is Status.FAIL and not each.doubt]
    blanks = {} if leaks else dict(telling_blanks(evidence))
    if not found and not blanks:
        message = f"No column, nor a few together, gives {evidence.experiment.target} away."
        return Finding(Status.PASS, message + sample_note(evidence))
    named = leaks or found
    columns = tuple(dict.fromkeys([*(name for each in named for name in each.columns), *blanks]))
    clauses = [_clause(each, evidence) for each in named]
    clauses += [clause for name, clause in blanks.items() if (name,) not in [each.columns for each in named]]
    how, remedy = leaving_out(evidence, columns)
    limits = f" (WARN under {100 * scale.warn:g}%, FAIL under {100 * (scale.fail or 0):g}%)" * bool(named)
    advice = (
        f"The score is not to be believed: {how}. If all this is truly known when a prediction is made, "
        "use --waive leakage=REASON."
        if leaks
        else f"That is fine if it is known when a prediction is made; if not, {how}."
    )
    return Finding(
        Status.FAIL if leaks else Status.WARN,
        f"{joined(clauses, MOST_CLAUSES)}{limits}. {advice}{sample_note(evidence)}",
        min((each.left for each in named), default=None),
        columns,
        remedy=remedy,
    )


def _suspects(evidence: Evidence, scale: Thresholds) -> list[Giveaway]:
    limit, features = scale.fail or 0.0, evidence.model.features.columns
    singles = giveaways(evidence, scale.warn)
    if len(features) == 1:  # A calibration line is meant to be exact, and a leak needs honest company.
        return [replace(each, doubt="it is the only feature") for each in singles if each.left < limit]
    copies = [each for each in singles if each.left < limit and not each.doubt]
    if len(copies) == 1 and not evidence.task.has_classes:
        whole = combination(evidence, limit)
        if (
            whole
            and whole.left < (1 - EXPLAINED_BY_THE_OTHERS) * copies[0].left
            and not _is_few(whole, features)
        ):
            doubt = "the other columns explain the rest"
            return [replace(each, doubt=doubt) if each is copies[0] else each for each in singles]
    # Leaving the copies out must clear the finding, so what the other columns add up to counts too.
    parts = combination(evidence, limit, without={each.columns[0] for each in copies})
    if parts is None or len(parts.columns) == 1:
        return singles
    target = evidence.experiment.target
    how = f"make up {target} as {parts.formula}" if parts.formula else f"together determine {target}"
    rest = [name for name in features if all(name not in each.columns for each in copies)]
    if _is_few(parts, rest):
        return [*singles, Giveaway(parts.columns, parts.left, how)]
    if parts.formula:
        return [*singles, Giveaway(parts.columns, parts.left, how, "there are no other features")]
    return singles


def _is_few(parts: Combination, features: tuple[str, ...] | list[str]) -> bool:
    return len(parts.columns) < len(features) and (len(parts.columns) <= A_FEW or parts.formula is not None)


def _clause(found: Giveaway, evidence: Evidence) -> str:
    share = "none" if found.left < 1e-12 else f"{100 * found.left:.2g}%"
    clause = f"{listing(found.columns, most=12)} {found.how}, leaving {share} of its variance"
    if not evidence.task.has_classes and found.left >= 1e-12:
        clause += f", an error of about {amount(found.left**0.5 * evidence.sample.outcomes.y.std())}"
    return f"{clause}, though {found.doubt}" if found.doubt else clause


LEAKAGE = Check("leakage", "No column gives the target away", leakage, better="higher")
