"""Is the table still like the one that the champion was trained on?"""

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.evidence.champion_comparison import Change, Shift
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.monitoring.distribution_drift import NOTABLE
from foldwise.core.wording import joined

# A real shift must not block the retraining that cures it, so by default no distance is a FAIL.
DISTANCE = Thresholds(NOTABLE, None, higher_is_better=False)
MOST_CLAUSES = 5


def drift(evidence: Evidence) -> Finding:
    """The value is the largest distance between a column then and now, of those that have shifted."""
    if (succession := evidence.succession) is None:
        return Finding(Status.SKIP, "There is no champion to compare the table with.")
    if (found := succession.drift) is None:
        raise RuntimeError(succession.crashes["drift"])
    against = f"the table of the champion, version {succession.version}"
    distance = max((shift.distance for shift in found.shifts), default=0.0)
    reread = joined([change.text for change in found.reread], MOST_CLAUSES) if found.reread else ""
    note = reread and f" This release reads some columns better: {reread}."
    if not found.changes and not found.shifts:
        return Finding(
            Status.PASS, f"The columns, their values and the row count are like {against}.{note}", distance
        )
    broken = [change for change in found.changes if change.broken]
    others = [change for change in found.changes if not change.broken]
    differences: list[Change | Shift] = [*broken, *others, *found.shifts]
    clauses = [each.text for each in differences]
    columns = tuple(dict.fromkeys(each.column for each in differences if each.column))
    message = f"Against {against}: {joined(clauses, MOST_CLAUSES)}.{note}"
    if broken:
        message += (
            " That looks like a broken export. No setting mends this: mend the source. If the change is "
            "meant, waive `drift` for one run, and later runs are compared with this table."
        )
        return Finding(Status.FAIL, message, distance, columns)
    scale = DISTANCE.set_by(evidence, "drift")
    if scale.status(distance) is Status.FAIL:
        message += f" The distance is {distance:.2f} ({scale}). No setting mends this: look at the export."
        return Finding(Status.FAIL, message, distance, columns)
    message += (
        " No remedy is needed if the world has changed, since this model has learned it. If it has not, "
        "look at the export."
    )
    return Finding(Status.WARN, message, distance, columns)


DRIFT = Check("drift", "The table is like the champion's, and not a broken export", drift, better="lower")
