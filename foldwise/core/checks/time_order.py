"""Do shuffled folds flatter a model that leans on a date?"""

from collections.abc import Iterator

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.remedy import Remedy
from foldwise.core.checks.searches.later_rows import fall_along, ordering_dates, reliance
from foldwise.core.checks.searches.sampling import sample_note
from foldwise.core.data.panels import gap_of
from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.wording import listing

# The fall in skill. It never FAILs by default, since the model may be meant for dates that it has seen.
FALL = Thresholds(0.05, None, higher_is_better=False)


def time_order(evidence: Evidence) -> Finding:
    """Judge whether shuffled folds flatter a model that relies on a date.

    The value is the skill that the latest third of the rows loses when the folds are in time order.
    """
    if not evidence.task.has_target:
        return Finding(Status.SKIP, "The score is not taken on held-out rows, so no fold can flatter it.")
    time = evidence.experiment.time
    if time:
        if evidence.data.profile.by_name[time].distinct == 1:
            return Finding(Status.SKIP, f"All rows have the same {time}, so they have no order.")
        gap = gap_of(evidence.experiment)
        parted = f", with a gap of {gap}" if gap else ""
        return Finding(Status.PASS, f"The folds are in time order, along {time}{parted}.")
    dates = ordering_dates(evidence)
    if not dates:
        return Finding(Status.SKIP, "The model reads no date that could order the rows.")
    scale = FALL.set_by(evidence, "time_order")
    reliances = {name: reliance(evidence, name) for name in dates}
    date = max(dates, key=reliances.__getitem__)
    if reliances[date] <= scale.warn:
        message = f"At most {scale.warn:g} of the model's skill rests on {listing(dates)}."
        return Finding(Status.PASS, message)
    try:
        fall = fall_along(evidence, date, scale.warn)
    except InputError as error:
        return Finding(Status.SKIP, f"The model leans on {date}, but folds cannot follow it. {error}")

    change = f"falls by {fall.size:.3f}" if fall.size >= 0.0005 else "does not fall"
    measured = (
        f"The model leans on {date}. When the latest third of the rows is scored from earlier rows alone, "
        f"its skill {change}"
    )
    status = scale.status(fall.size)
    if status is Status.PASS or not fall.beyond_noise:
        limit = scale if status is Status.PASS else "within noise"
        return Finding(Status.PASS, f"{measured} ({limit}).{sample_note(evidence)}", fall.size)
    message = (
        f"{measured} ({scale}). Shuffled folds let it learn from the days around each row, which it will not "
        f"have for later dates.{sample_note(evidence)}"
    )
    return Finding(status, message, fall.size, (date,))


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    for date in finding.columns:
        yield Remedy(f"putting the folds in time order along {date}", {"time": date})


TIME_ORDER = Check(
    "time_order",
    "Shuffled folds do not flatter a model that leans on a date",
    time_order,
    better="lower",
    remedies=remedies,
    aim="truer",
    only_warns=True,
    otherwise="expect the lower score for later dates",
)
