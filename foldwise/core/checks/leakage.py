"""Does a feature give the target away, although it will not be known when predicting?"""

import math
from collections.abc import Collection
from dataclasses import replace

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.remedy import leaving_out
from foldwise.core.checks.searches.combinations import Combination, combination
from foldwise.core.checks.searches.marker_words import marker_words
from foldwise.core.checks.searches.outcome_markers import marker_blanks, marker_values, set_after_the_outcome
from foldwise.core.checks.searches.sampling import sample_note
from foldwise.core.checks.searches.shared_trends import SORTED, shared_trend
from foldwise.core.checks.searches.target_leakage import LeakSuspect, single_column_suspects
from foldwise.core.events import UndatedColumn
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.wording import amount, listing, percent, sentences

UNEXPLAINED = Thresholds(0.05, 0.001)  # The share of the target's variance.
MOST_COLUMNS_COMBINED = 5
MOST_CLAUSES = 3
# A column is no copy when the others explain this much of what it leaves.
EXPLAINED_BY_THE_OTHERS = 0.75


def leakage(evidence: Evidence) -> Finding:
    """Judge whether a column, or a few together, give the target away.

    The value is the smallest share of the target's variance that a named column or combination leaves
    unexplained.
    """
    if not evidence.task.has_target:
        return Finding(Status.SKIP, "There is no target, so nothing can leak it.")
    scale = UNEXPLAINED.set_by(evidence, "leakage")
    known_leaks = {column.name: column.leak for column in evidence.data.profile.columns if column.leak}
    if evidence.champion_comparison:
        known_leaks |= evidence.champion_comparison.overwritten
    in_play = _columns_in_use(evidence, known_leaks)
    computed = {name: how for name, how in known_leaks.items() if name in in_play}
    biased_choice = _biased_choice_of_entities(evidence, known_leaks)
    undated = _undated_features(evidence)
    computed |= {each.name: each.leak for each in undated if each.leak and each.is_certain}
    found = _suspects(evidence, scale)
    leaks = [each for each in found if scale.status(each.unexplained) is Status.FAIL and not each.caveat]
    is_certain = bool(leaks or computed or biased_choice)
    named = leaks if is_certain else found
    clauses: dict[tuple[str, ...], str] = {(name,): f"{name} {how}" for name, how in computed.items()}
    if biased_choice:
        clauses[()] = biased_choice  # No column is at fault, so leaving one out is no remedy.
    for each in named:
        clauses.setdefault(each.columns, _suspect_in_words(each, evidence, scale))
    for column in undated:
        if column.leak:
            clauses.setdefault((column.name,), f"{column.name} {column.leak}")
    if not is_certain:
        # When a row happens is always known, and so is what happened before it.
        known = {name for name, role in evidence.data.roles.items() if role.name == "time"}
        known |= evidence.data.profile.dated_features
        for name, clause in (*marker_blanks(evidence), *marker_words(evidence), *marker_values(evidence)):
            if name not in known:
                clauses.setdefault((name,), clause)
        since_the_champion = _new_since_the_champion(evidence, clauses, named)
        if since_the_champion:
            return since_the_champion
        for each_column in evidence.data.profile.columns:
            if each_column.possible_leak and each_column.name in in_play:
                clauses.setdefault((each_column.name,), f"{each_column.name} {each_column.possible_leak}")
    if not clauses:
        message = (
            f"No column, or simple combination of columns, was found to leak {evidence.experiment.target}, "
            "though this check cannot know when a column is filled in, and catches only near-perfect "
            "predictors."
        )
        return Finding(Status.PASS, message + _assumptions(evidence, undated) + sample_note(evidence))
    limits = f" The limits for unexplained variance are: {scale.describe(percent)}." if named else ""
    advice = (
        "This looks like target leakage. The score is too optimistic, unless these values are really known "
        "when a prediction is made."
        if is_certain
        else "This may be target leakage. Check that these values are known when a prediction is made."
    )
    if any(each.leak for each in undated):
        advice += " A column without a date gives past rows its value of today, which reflects later events."
    advice += _assumptions(evidence, [each for each in undated if (each.name,) not in clauses])
    return Finding(
        Status.FAIL if is_certain else Status.WARN,
        f"{sentences(list(clauses.values()), MOST_CLAUSES)}{limits} {advice}{sample_note(evidence)}",
        min((each.unexplained for each in named), default=None),
        tuple(dict.fromkeys(name for columns in clauses for name in columns)),
    )


def _biased_choice_of_entities(evidence: Evidence, known_leaks: dict[str, str]) -> str | None:
    """Return a clause if the label's rows exist only for entities that `query` picks by later events."""
    if evidence.experiment.label is None:
        return None
    ids = [name for name in known_leaks if evidence.data.roles[name].name == "id"]
    return f"Each {ids[0]} {known_leaks[ids[0]]}" if ids else None


def _undated_features(evidence: Evidence) -> list[UndatedColumn]:
    """Return the undated columns that the model or a fold reads, and any that could replace a leak."""
    events = evidence.data.profile.events
    undated = events.undated if events else ()
    in_play = _columns_in_use(evidence, [each.name for each in undated if each.leak])
    return [each for each in undated if each.name in in_play]


def _columns_in_use(evidence: Evidence, leaks: Collection[str]) -> set[str]:
    """Return the columns that the model or a fold reads.

    If one of them is among `leaks`, add the other leaks that feature selection could pick in its place.
    """
    models = [evidence.model, *(fold.model for fold in evidence.folds)]
    read = {column.name for model in models for column in model.inputs}
    return read if read.isdisjoint(leaks) else read | set(leaks).intersection(evidence.selectable)


def _assumptions(evidence: Evidence, undated: list[UndatedColumn]) -> str:
    """Return sentences, with a space before them, on what cannot be tested of these undated columns."""
    if not undated:
        return ""
    names = listing([each.name for each in undated], len(undated))
    return (
        f" Assumed not to change over time: {names}. These columns have no date that says when they were "
        "written. They were tested only for holding later dates, and for summarising later events."
    )


def _new_since_the_champion(
    evidence: Evidence, clauses: dict[tuple[str, ...], str], found: list[LeakSuspect]
) -> Finding | None:
    """Return a FAIL for those of the suspects in `clauses` that the champion did without, if there are any.

    A leak always improves the score, so `challenger` would welcome it, and nobody reads a scheduled run's
    warnings.
    """
    comparison = evidence.champion_comparison
    if comparison is None:
        return None
    added = set(comparison.added)
    suspects = {columns: clause for columns, clause in clauses.items() if added.intersection(columns)}
    # A column that the champion used is as good as new if it has shifted, and only now is a suspect.
    shifted = {shift.column for shift in comparison.drift.shifts} if comparison.drift else set()
    overwritten = {name for name in shifted if (name,) in clauses and name not in comparison.leaks}
    # A count of earlier events can keep one value until an outcome is near, and is known all the same.
    for name, clause in set_after_the_outcome(
        evidence, (added | overwritten) - evidence.data.profile.dated_features
    ):
        suspects.setdefault((name,), clause)
    if not suspects:
        return None
    columns = dict.fromkeys(name for names in suspects for name in names if name in added | overwritten)
    message = (
        f"{sentences(list(suspects.values()), MOST_CLAUSES)} The champion, version {comparison.version}, did "
        f"not rely on this. If {listing(list(columns))} is filled in after the outcome, this model will fail "
        "in use. If it is known when a prediction is made, waive `leakage` for one run, and then remove the "
        f"waiver.{sample_note(evidence)}"
    )
    left = min((each.unexplained for each in found if each.columns in suspects), default=None)
    return Finding(Status.FAIL, message, left, tuple(columns))


def _suspects(evidence: Evidence, scale: Thresholds) -> list[LeakSuspect]:
    """Return the columns, and any combination of columns, that explain nearly all of the target."""
    limit = scale.fail or 0.0
    features = evidence.model.features.columns
    singles = list(
        filter(
            None,
            (_unless_shared_trend(evidence, each) for each in single_column_suspects(evidence, scale.warn)),
        )
    )
    if len(features) == 1:  # A calibration line is meant to be exact, and a leak needs honest company.
        return [
            replace(each, caveat="it is the only feature") for each in singles if each.unexplained < limit
        ]
    copies = [each for each in singles if each.unexplained < limit and not each.caveat]
    if len(copies) == 1 and not evidence.task.has_classes:
        whole = combination(evidence, limit)
        if (
            whole
            and whole.unexplained < (1 - EXPLAINED_BY_THE_OTHERS) * copies[0].unexplained
            and not _is_small_combination(whole, features)
        ):
            caveat = "the other columns explain the rest"
            return [replace(each, caveat=caveat) if each is copies[0] else each for each in singles]
    # Leaving the copies out must clear the finding, so what the other columns add up to counts too.
    parts = combination(evidence, limit, without={name for each in copies for name in each.columns})
    if parts is None or len(parts.columns) == 1:
        return singles
    target = evidence.experiment.target
    how = f"give {target} by the formula {parts.formula}" if parts.formula else f"together determine {target}"
    rest = [name for name in features if all(name not in each.columns for each in copies)]
    if not (_is_small_combination(parts, rest) or parts.formula):
        return singles
    alone = None if _is_small_combination(parts, rest) else "there are no other features"
    together = _unless_shared_trend(evidence, LeakSuspect(parts.columns, parts.unexplained, how, alone))
    return [*singles, together] if together else singles


def _unless_shared_trend(evidence: Evidence, found: LeakSuspect) -> LeakSuspect | None:
    """Return the suspect, or None if its columns only share a trend with the target.

    Where the rows' order leaves that unclear, it is returned with a `caveat`.
    """
    how = None if evidence.task.has_classes else shared_trend(evidence, found.columns)
    if not how:
        return found
    return replace(found, caveat=SORTED) if how == "unclear" else None


def _is_small_combination(parts: Combination, features: tuple[str, ...] | list[str]) -> bool:
    """Return whether the combination leaves some features out, and is either short or a plain formula."""
    return len(parts.columns) < len(features) and (
        len(parts.columns) <= MOST_COLUMNS_COMBINED or parts.formula is not None
    )


def _suspect_in_words(found: LeakSuspect, evidence: Evidence, scale: Thresholds) -> str:
    """Return how the suspect gives the target away and how much it leaves, without the last full stop."""
    is_exact = found.unexplained < 1e-12
    first_decimal = 0 if is_exact else -math.floor(math.log10(100 * found.unexplained))
    share = "none" if is_exact else scale.format(found.unexplained, f".{max(first_decimal + 1, 0)}%")
    words = (
        f"{listing(found.columns, most=12)} {found.how}. That leaves {share} of the target's variance "
        "unexplained"
    )
    if not (evidence.task.has_classes or is_exact):
        words += f", a typical error of {amount(found.unexplained**0.5 * evidence.sample.outcomes.y.std())}"
    return f"{words}. It may be harmless, because {found.caveat}" if found.caveat else words


LEAKAGE = Check(
    "leakage",
    "No feature leaks the target",
    leakage,
    better="higher",
    remedies=lambda evidence, finding: leaving_out(evidence, finding.columns),
    aim="honest",
    fallback_advice="use other columns",
    stepwise=True,
)
