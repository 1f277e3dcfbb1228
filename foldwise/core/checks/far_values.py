"""The part of `outliers` that asks whether rows with a far value spoil the model for all the other rows."""

from collections.abc import Sequence

from foldwise.core.checks.searches.far_amounts import FarAmounts, far_amounts, rows_of, without_real_tails
from foldwise.core.checks.searches.outlier_harm import (
    OutlierHarm,
    agreement_on_other_rows,
    harm_to_other_rows,
    refit_without,
)
from foldwise.core.data.features import spelling
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.outliers import MOST_ROWS_NAMED
from foldwise.core.finding import Finding, Status
from foldwise.core.wording import joined, row_list

# A strong model shows harm as a share of its loss, and a weak one as a share of its skill.
HARMFUL_SHARE_OF_LOSS = 0.25
HARMFUL_SHARE_OF_SKILL = 0.1
LEAST_SKILL = 0.005  # A smaller difference counts as none, as in `baseline`.
HARMFUL_FALL_IN_AGREEMENT = 0.2
MOST_CLAUSES = 3
MOST_VALUES_NAMED = 3


def judge_far_values(evidence: Evidence) -> Finding | None:
    """Return a finding if the model is better, or different, without the rows that hold a far value.

    The suspects of all columns are left out together, since each alone may cost little.
    """
    suspects = far_amounts(evidence)
    refits = refit_without(evidence, rows_of(suspects)) if suspects else []
    if not refits:
        return None
    errors = without_real_tails(evidence, suspects, refits[-1].model)
    if not errors:
        return None
    if len(errors) < len(suspects):
        refits = refit_without(evidence, rows_of(errors))

    if not evidence.task.has_target:
        agreement, usual = agreement_on_other_rows(evidence, rows_of(errors), refits)
        if usual - agreement <= HARMFUL_FALL_IN_AGREEMENT:
            return None
        effect = (
            f"On the other rows, this model has an agreement of {agreement:.2f} with models that are trained "
            f"without them, which have {usual:.2f} with each other."
        )
        return _finding(evidence, errors, Status.FAIL, effect)

    harm = harm_to_other_rows(evidence, refits)
    status = _status(harm)
    if status is Status.PASS:
        return None
    effect = (
        f"Training without those rows raises the skill on the others from {harm.skill_before:.3f} to "
        f"{harm.skill_after:.3f}, and lowers their held-out loss by {harm.share:.0%} (FAIL above "
        f"{HARMFUL_SHARE_OF_SKILL:.0%} of the skill or {HARMFUL_SHARE_OF_LOSS:.0%} of the loss)."
    )
    return _finding(evidence, errors, status, effect)


def _status(harm: OutlierHarm) -> Status:
    if not harm.beyond_noise:
        return Status.PASS
    if harm.share > HARMFUL_SHARE_OF_LOSS:
        return Status.FAIL
    lost = harm.skill_after - harm.skill_before
    if min(lost, harm.skill_after) < LEAST_SKILL:
        return Status.PASS
    return Status.FAIL if lost > HARMFUL_SHARE_OF_SKILL * harm.skill_after else Status.WARN


def _finding(evidence: Evidence, errors: Sequence[FarAmounts], status: Status, effect: str) -> Finding:
    """Return the finding that names the far values, their `effect`, and what to do about them."""
    columns = tuple(far.column for far in errors)
    if evidence.task.has_target and set(columns) <= set(evidence.model.features.numbers):
        if_real = "the effect is no straight line, and `additive` can fit it"
    else:
        if_real = "model those rows apart, or waive `outliers`"
    message = (
        f"{joined([_in_words(evidence, far) for far in errors], MOST_CLAUSES)}. {effect} If that is a code "
        f"for a missing value, list it in `blanks`. If it is in another unit, correct it. If it is real, "
        f"{if_real}."
    )
    rows = evidence.sample.outcomes.rows[rows_of(errors)][:MOST_ROWS_NAMED]
    return Finding(status, message, columns=columns, rows=tuple(rows.tolist()))


def _in_words(evidence: Evidence, far: FarAmounts) -> str:
    """Return a clause such as "age is 65535 in rows 3 and 8, far from its other values"."""
    if len(far.values) <= MOST_VALUES_NAMED:
        held = " or ".join(map(spelling, far.values.tolist()))
    else:
        held = f"from {far.values[0]:,.7g} to {far.values[-1]:,.7g}"
    rows = evidence.sample.outcomes.rows[far.rows].tolist()
    where = row_list(rows) if rows else "rows outside the sample"
    return f"{far.column} is {held} in {where}, far from its other values"
