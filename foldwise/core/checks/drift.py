"""Is the table still like the one that the champion was trained on, and can the model score its rows?"""

from dataclasses import replace

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.evidence.champion_comparison import ChampionComparison, Change, MatchCounts, Shift
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.monitoring.distributions.shifts import NOTABLE
from foldwise.core.wording import joined

# A real shift must not block the retraining that cures it, so by default no distance is a FAIL.
DISTANCE = Thresholds(NOTABLE, None, higher_is_better=False)
MOST_CLAUSES = 5


def drift(evidence: Evidence) -> Finding:
    """Judge whether the table is like the champion's, and whether the model can score the `score` source.

    The value is the largest distance between a column's old and new distributions, among those that have
    shifted.
    """
    if evidence.erased_champion is not None:
        finding = Finding(
            Status.WARN,
            f"The files of the champion (version {evidence.erased_champion}) are gone from MLflow, so "
            "neither this table nor this model was compared with it. A broken export or a worse model would "
            "go unnoticed, so check both yourself.",
        )
    elif evidence.champion_comparison is None:
        finding = Finding(Status.SKIP, "There is no champion to compare the table with.")
    else:
        finding = _judge_the_table(evidence, evidence.champion_comparison)
    finding = _with_the_score_source(finding, evidence)
    return _with_the_waiver(finding, evidence)


def _judge_the_table(evidence: Evidence, comparison: ChampionComparison) -> Finding:
    """Return a FAIL for signs of a broken export, a WARN for other differences, and otherwise a PASS.

    A distance beyond the user's own `fail` limit is a FAIL too.
    """
    found = comparison.drift
    if found is None:
        raise RuntimeError(comparison.crashes["drift"])
    champions_table = f"the table that the champion (version {comparison.version}) was trained on"
    distance = max((shift.distance for shift in found.shifts), default=0.0)
    reread = joined([change.text for change in found.reread], MOST_CLAUSES) if found.reread else ""
    note = reread and f" This release of foldwise reads some columns better: {reread}."
    if not found.changes and not found.shifts:
        return Finding(
            Status.PASS,
            f"The columns, their values and the row count are like those of {champions_table}."
            f"{_matches_in_words(evidence, found.match_counts)}{note}",
            distance,
        )
    broken = [change for change in found.changes if change.broken]
    others = [change for change in found.changes if not change.broken]
    # The shift in a column that is broken is the same news again.
    explained = {change.column for change in broken}
    shifts = [shift for shift in found.shifts if shift.column not in explained]
    differences: list[Change | Shift] = [*broken, *others, *shifts]
    clauses = [each.text for each in differences]
    columns = tuple(dict.fromkeys(each.column for each in differences if each.column))
    message = f"This table differs from {champions_table}: {joined(clauses, MOST_CLAUSES)}.{note}"
    if broken:
        message += (
            " That looks like a broken export, so a model trained on it cannot be trusted. No setting fixes "
            "this, so correct the source. If the change is intended, waive `drift` for one run. Later runs "
            "are then compared with this table."
        )
        return Finding(Status.FAIL, message, distance, columns)
    limits = DISTANCE.set_by(evidence, "drift")
    if limits.status(distance) is Status.FAIL:
        message += (
            " On a scale from 0 (alike) to 1 (no overlap), the largest shift of a column is "
            f"{limits.format(distance, '.2f')} ({limits}). No setting fixes this, so check the export."
        )
        return Finding(Status.FAIL, message, distance, columns)
    message += (
        " No remedy is needed if the change is real, since this model has learned from it. If you expected "
        "no change, check the export."
    )
    return Finding(Status.WARN, message, distance, columns)


def _matches_in_words(evidence: Evidence, counts: MatchCounts | None) -> str:
    """Return sentences, after a space, on the rows that both tables hold."""
    if counts is None:
        return ""
    if not counts.matched:
        return " No rows could be matched with that table's, so none was compared one by one."
    sample = "a sample of " if evidence.is_sampled else ""
    sentence = (
        f" Of {sample}{counts.matched + counts.unmatched:,} rows in use, {counts.matched:,} matched that "
        f"table's, which leaves {counts.unmatched:,} new or without a unique match."
    )
    if counts.relabelled is None:
        return sentence
    return f"{sentence} The target has changed in {counts.relabelled:,} of the matched rows."


def _with_the_score_source(finding: Finding, evidence: Evidence) -> Finding:
    """Return the finding as a FAIL if the `score` source cannot supply what the model needs."""
    source = evidence.score_source
    if source is None:
        return finding
    if not source.was_read:
        note = "The `score` source could not be used, so it is not known whether this model can score it."
        return replace(finding, message=f"{finding.message} {note}")
    if not source.faults:
        return finding
    faults = joined([fault.text for fault in source.faults], MOST_CLAUSES)
    message = (
        f"This model cannot score the `score` source: {faults}. "
        "Add those columns there. If a column is not known at scoring time, leave it out with `exclude`. "
        "Then run the experiment again."
    )
    if finding.status is Status.FAIL:
        message = f"{finding.message} {message}"
    named = (fault.column for fault in source.faults if fault.column)
    earlier = finding.columns if finding.status is Status.FAIL else ()
    return Finding(Status.FAIL, message, finding.value, tuple(dict.fromkeys((*earlier, *named))))


def _with_the_waiver(finding: Finding, evidence: Evidence) -> Finding:
    """Return the finding with a warning of a waiver that has outlived the change that it was written for.

    Once a waived table is the champion's, the next one is compared with it and needs no waiver.
    """
    comparison = evidence.champion_comparison
    if comparison is None or "drift" not in evidence.experiment.waive:
        return finding
    if finding.status is not Status.FAIL:
        advice = (
            "`drift` is waived, but this table needs no waiver. While the waiver stays, a broken export "
            "would replace the champion. Remove it from `waive`."
        )
        return replace(finding, status=Status.WARN, message=f"{advice} {finding.message}")
    if "drift" in comparison.waivers_kept:
        advice = (
            f"The waiver that accepts this was already there for version {comparison.version}, so it may "
            "have been written for a different change."
        )
        return replace(finding, message=f"{finding.message} {advice}")
    return finding


DRIFT = Check("drift", "The table is like the champion's, and not a broken export", drift, better="lower")
