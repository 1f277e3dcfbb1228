"""Do some rows stand apart from all the others in how badly they are fitted, and do they harm the model?"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from foldwise.core.checks.check import Check, Thresholds, has_limits
from foldwise.core.checks.far_values import judge_far_values
from foldwise.core.checks.remedy import Remedy, dropping_blanks, log_target_remedies, other_model
from foldwise.core.checks.searches.extreme_values import extreme_column, row_filter_remedies
from foldwise.core.checks.searches.outlier_harm import harm_to_other_rows, refit_without
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.outliers import Outliers, ResidualStore
from foldwise.core.finding import Finding, Status
from foldwise.core.tasks import REGRESSION
from foldwise.core.wording import counted, listing, percent, row_list

COUNT = Thresholds(0, 2, higher_is_better=False)
MOST_ROWS_FOR_THE_CLASSIC_COUNT = 100
HARMFUL_SHARE = 0.25
HARM = Thresholds(HARMFUL_SHARE, HARMFUL_SHARE, higher_is_better=False)
MOST_HIDDEN_ROWS = 10


def _row_list(found: Outliers) -> str:
    """Return words that list the rows, such as "rows 3, 8 and 12"."""
    return row_list(found.rows, total=found.count)


def _count_finding(found: Outliers, status: Status, limits: str) -> Finding:
    """Return a finding with this status that counts and names the outliers."""
    cutoff = f"{found.cutoff:.3g} standard deviations"
    if not found.count:
        return Finding(
            status,
            f"No row is an outlier. The largest residual is {found.largest:.1f} standard deviations, "
            f"and an outlier is one above {found.cutoff:.3g}.",
            0.0,
        )
    message = (
        f"The residual is larger than {cutoff} in {counted(found.count, 'row')}: {_row_list(found)}. That "
        f"accounts for {HARM.format(found.share, '.0%')} of the squared error ({limits})."
    )
    if status is not Status.PASS:
        message += " Check such rows for data errors."
    return Finding(status, message, float(found.count), rows=found.rows)


def classic(evidence: Evidence) -> Finding:
    """Judge the number of residuals that lie beyond the classic cut-off of 2.5 standard deviations."""
    found = evidence.unusual_rows.classic_outliers
    scale = COUNT.set_by(evidence, "outliers")
    return _count_finding(found, scale.status(found.count), scale.describe("{:g} rows".format))


def _against_limits(evidence: Evidence) -> Finding:
    """Judge the number of outliers: by the classic rule for small least-squares fits, or else robustly."""
    spec = evidence.model.spec
    if spec.least_squares and evidence.data.rows_used <= MOST_ROWS_FOR_THE_CLASSIC_COUNT:
        return classic(evidence)
    found = evidence.unusual_rows.robust_outliers
    scale = COUNT.set_by(evidence, "outliers")
    status = scale.status(found.count)
    if spec.robust or found.share <= HARMFUL_SHARE:
        status = status.at_most(Status.WARN)
    limits = f"FAIL above {scale.fail:g} rows with over {HARMFUL_SHARE:.0%} of it"
    return _count_finding(found, status, "this model is robust to outliers" if spec.robust else limits)


def scaled(evidence: Evidence) -> Finding:
    """Judge whether some rows are fitted far worse than all others, by the final model or when held out.

    The value is the number of rows far out in the tail, though most of them may only be part of a long tail.
    """
    finding = _judge_final_residuals(evidence)
    if finding.status is Status.FAIL or has_limits(evidence, "outliers"):
        return finding
    far = judge_far_values(evidence)
    if far and far.status.severity > finding.status.severity:
        return replace(far, value=finding.value)
    if finding.fired:
        return finding
    apart = _held_out_outliers(evidence)
    if apart is None:
        return finding
    one = apart.count == 1
    message = (
        f"When held out, {_row_list(apart)} {'has' if one else 'have'} a far larger error than any "
        "other row, "
        f"and {apart.share:.0%} of the total squared error. The final model distorts itself to fit "
        f"{'it' if one else 'them'}. Check {'it' if one else 'them'} for data errors."
    )
    return Finding(Status.WARN, message, finding.value, rows=apart.rows)


def _held_out_outliers(evidence: Evidence) -> Outliers | None:
    """Return the rows whose held-out errors stand apart and weigh on the score, if any do.

    A flexible model bends towards a wild row, so its own residuals hide it. For a linear model `influence`
    finds such rows. Folds in time are left out, since the rows after a real change would stand apart.
    """
    model = evidence.model
    is_flexible_mean = evidence.task is REGRESSION and not (evidence.fit.coefficients or model.family.metric)
    if not is_flexible_mean or evidence.experiment.time:
        return None
    sample = evidence.sample
    outcomes = sample.outcomes[sample.scored]
    errors = evidence.task.residuals(model.context, outcomes.y, sample.output[sample.scored])
    store = ResidualStore(outcomes.rows)
    store.put(slice(None), replace(outcomes, residuals=errors).scaled_residuals)
    apart = store.robust(two_sided=True, least_deviation=0.0, step=0.0)[1]
    is_harmful = 0 < apart.count <= MOST_HIDDEN_ROWS and apart.share > HARMFUL_SHARE
    return apart if is_harmful and not _are_the_nonzero_rows(evidence, apart) else None


def _judge_final_residuals(evidence: Evidence) -> Finding:
    """Judge the rows whose residuals stand apart from the tail, by the harm that they do to other rows."""
    counting = _against_limits(evidence)
    apart = evidence.unusual_rows.rows_apart
    if has_limits(evidence, "outliers") or not (counting.value or (apart and apart.count)):
        return counting
    if not apart or not apart.count or _are_the_nonzero_rows(evidence, apart):
        message = "The residuals have a long tail, but no row is an outlier far beyond that tail."
        return Finding(Status.PASS, message, counting.value)
    one = apart.count == 1
    found = extreme_column(evidence, apart.rows)
    column = found[0] if found else None
    message = (
        f"{_row_list(apart).capitalize()} {'has' if one else 'have'} a far larger residual than any other "
        f"row, and {apart.share:.0%} of the total squared error."
    )
    filled = _filled_features(evidence, apart)
    if filled:
        message += f" The cause is a blank in {listing(filled)}, which was imputed with the mean."
        return Finding(Status.WARN, message, counting.value, filled, apart.rows)
    if column:
        message += f" The value of {column} is extreme there."
    status = Status.WARN
    if evidence.task is REGRESSION:
        harm = harm_to_other_rows(evidence, refit_without(evidence, _outlier_mask(evidence, apart)))
        if harm.beyond_noise and harm.share >= 0.01:
            status = Status.FAIL if harm.share > HARMFUL_SHARE else status
            message += (
                f" Training without {'it' if one else 'them'} lowers the held-out loss of the other rows by "
                f"{HARM.format(harm.share, '.0%')} ({HARM.describe(percent)})."
            )
    message += f" Check {'it' if one else 'them'} for data errors."
    return Finding(status, message, counting.value, (column,) if column else (), apart.rows)


def _are_the_nonzero_rows(evidence: Evidence, apart: Outliers) -> bool:
    """Return whether the rows that stand apart are just the non-zero part of a mostly zero target.

    Such rows, like the claims among insurance policies, are what the model is for. Any value that most rows
    share counts as the zero.
    """
    y = evidence.sample.outcomes.y
    share = (y != np.median(y)).mean()
    return bool(
        evidence.task is REGRESSION and share < 0.5 and apart.count > share * evidence.data.rows_used / 4
    )


def _filled_features(evidence: Evidence, apart: Outliers) -> tuple[str, ...]:
    """Return the numeric features that are blank in these rows, but only if every row has such a blank."""
    frame = evidence.sample.frame[_outlier_mask(evidence, apart)]
    with_blanks = [name for name in evidence.model.features.numbers if name in evidence.data.blanks]
    if not len(frame) or not frame[with_blanks].isna().any(axis=1).all():
        return ()
    return tuple(name for name in with_blanks if frame[name].isna().any())


def _outlier_mask(evidence: Evidence, apart: Outliers) -> np.ndarray:
    """Return a boolean mask of the outliers among the sampled rows, with shape (n_sampled,)."""
    outcomes = evidence.sample.outcomes
    flags = np.isin(outcomes.rows, apart.rows)
    if apart.count > len(apart.rows):  # Only the worst are named, so the rest are found by their size.
        distances = np.abs(outcomes.scaled_residuals - np.median(outcomes.scaled_residuals))
        flags[np.argsort(-distances)[: round(apart.count * len(flags) / evidence.data.rows_used)]] = True
    return flags


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    yield from row_filter_remedies(evidence, finding.rows)
    if evidence.unusual_rows.rows_apart and _filled_features(evidence, evidence.unusual_rows.rows_apart):
        yield dropping_blanks()
    if not finding.columns:  # A logarithm would hide a wild value, and not mend it.
        yield from log_target_remedies(evidence)
    if evidence.model.spec.least_squares and has_limits(evidence, "outliers"):
        yield other_model(evidence, "switching to Huber regression", "huber")


OUTLIERS = Check(
    "outliers",
    "No rows have far larger residuals than the rest",
    scaled,
    better="lower",
    remedies=remedies,
    stepwise=True,
)
CLASSIC_OUTLIERS = replace(OUTLIERS, rule=classic)
