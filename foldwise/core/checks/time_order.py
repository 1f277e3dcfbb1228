"""Do shuffled folds inflate the score of a model that relies on a date?"""

from collections.abc import Iterator

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.remedy import Remedy
from foldwise.core.checks.searches.later_rows import (
    date_importance,
    has_date,
    ordering_dates,
    skill_drop_in_time_order,
)
from foldwise.core.checks.searches.sampling import sample_note
from foldwise.core.data.panels import gap_of
from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.wording import listing

# The fall in skill. It never FAILs by default, since the model may be meant for dates that it has seen.
SKILL_DROP = Thresholds(0.05, None, higher_is_better=False)


def time_order(evidence: Evidence) -> Finding:
    """Judge whether shuffled folds inflate the score of a model that relies on a date.

    The value is the skill that the latest third of the rows loses when the folds are in time order.
    """
    if not evidence.task.has_target:
        return Finding(
            Status.SKIP, "Without a target there is no held-out score for shuffled folds to inflate."
        )
    time = evidence.experiment.time
    if time:
        if evidence.data.profile.by_name[time].distinct == 1:
            return Finding(Status.SKIP, f"All rows have the same {time}, so they have no order.")
        gap = gap_of(evidence.experiment)
        parted = f", with a gap of {gap} before the held-out rows" if gap else ""
        return Finding(Status.PASS, f"The folds are in time order by {time}{parted}.")
    dates = ordering_dates(evidence)
    if not dates:
        return Finding(Status.SKIP, "The model uses no date by which the rows could be put in time order.")
    scale = SKILL_DROP.set_by(evidence, "time_order")
    reliances = {name: date_importance(evidence, name) for name in dates}
    relied_on = [name for name in dates if reliances[name] > scale.warn]
    relied_on.sort(key=reliances.__getitem__, reverse=True)
    if not relied_on:
        message = (
            f"The model hardly relies on {listing(dates)}: shuffling a date column's values lowers the "
            f"skill (the share of the baseline's loss that the model removes) by at most {scale.warn:g}."
        )
        return Finding(Status.PASS, message)
    finding = _judge_date(evidence, relied_on[0], scale)
    if finding.fired or len(relied_on) == 1 or has_date(evidence, relied_on[0]).all():
        return finding
    # A date that some rows lack, such as a last visit, must not hide the one that orders the rows.
    second = _judge_date(evidence, relied_on[1], scale)
    return second if second.fired else finding


def _judge_date(evidence: Evidence, date: str, scale: Thresholds) -> Finding:
    """Return the finding about the skill that is lost when the folds are in the order of this date."""
    try:
        fall = skill_drop_in_time_order(evidence, date, scale.warn)
    except InputError as error:
        return Finding(
            Status.SKIP, f"The model relies on {date}, but the folds cannot be ordered by it. {error}"
        )

    change = f"falls by {scale.format(fall.size)}" if fall.size >= 0.0005 else "does not fall"
    rows = "the rows" if has_date(evidence, date).all() else "the rows that have that date"
    measured = (
        f"The model relies on {date}. When it is trained only on earlier rows, its skill on the latest third "
        f"of {rows} {change}"
    )
    status = scale.status(fall.size)
    if status is Status.PASS or not fall.beyond_noise:
        limit = scale if status is Status.PASS else "not statistically significant"
        return Finding(Status.PASS, f"{measured} ({limit}).{sample_note(evidence)}", fall.size)
    message = (
        f"{measured} ({scale}). Shuffled folds let it learn from the days around each held-out row. It will "
        f"have no such rows for future dates, so the score is too optimistic.{sample_note(evidence)}"
    )
    return Finding(status, message, fall.size, (date,))


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    for date in finding.columns:
        words = f"putting the folds in time order by {date}"
        if not has_date(evidence, date).all():
            words += ", which leaves out the rows without that date,"
        yield Remedy(words, {"time": date})


TIME_ORDER = Check(
    "time_order",
    "Shuffled folds do not inflate the score of a model that relies on a date",
    time_order,
    better="lower",
    remedies=remedies,
    aim="honest",
    only_warns=True,
    fallback_advice="expect the lower score for future dates",
)
