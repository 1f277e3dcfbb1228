"""Are copies of a row, or the rows of one entity, split between training and held-out folds?"""

from collections.abc import Iterator

import numpy as np

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.remedy import Remedy, leaving_out, query_over
from foldwise.core.checks.searches.entities import Entity, entities
from foldwise.core.checks.searches.grouped_cv import ScoreDrop, grouped_score_drop
from foldwise.core.checks.searches.repeated_rows import Repeats, compared_columns, repeats
from foldwise.core.checks.searches.sampling import sample_note
from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.outliers import MOST_ROWS_NAMED
from foldwise.core.experiment import Experiment
from foldwise.core.finding import Finding, Status
from foldwise.core.wording import counted, listing, metric_name, quoted

# The fall in the score. The lower limit is for a column that only might be an entity.
SCORE_DROP = Thresholds(0.02, 0.15, higher_is_better=False)
MOST_ENTITIES_TRIED = 2
FEWEST_ROWS_EACH = 1.9  # An entity that seldom repeats matters only if the score falls.


def duplicates(evidence: Evidence) -> Finding:
    """Judge whether repeated rows, or the rows of one entity, inflate the score by spanning folds.

    The value is how far the score falls when such rows are kept in one fold.
    """
    if not evidence.task.has_target:
        return Finding(Status.SKIP, "Without a target there is no held-out score for duplicates to inflate.")
    scale = SCORE_DROP.set_by(evidence, "duplicates")
    experiment = evidence.experiment
    copies = repeats(evidence)
    found = [_judge_copies(evidence, copies, scale) if copies else None]
    # Whoever declares either has said what the next row will be: a new group, or a later time.
    if not (experiment.group or experiment.time):
        tried = (_judge_entity(evidence, each, scale) for each in entities(evidence)[:MOST_ENTITIES_TRIED])
        found += [next(filter(None, tried), None)]
    fired = [finding for finding in found if finding]
    if not fired:
        return Finding(Status.PASS, _what_was_searched(experiment) + sample_note(evidence))
    # Grouping by an entity keeps its copies together too, so where both are as grave the entity leads.
    return max(reversed(fired), key=lambda finding: finding.status.severity)


def _what_was_searched(experiment: Experiment) -> str:
    """Return the message of a PASS, which says whether entities were searched for."""
    no_copies = "No duplicate rows were found to inflate the score."
    if experiment.group:
        return (
            f"{no_copies} The folds are grouped by {experiment.group}, and no other column was searched "
            "for entities."
        )
    if experiment.time:
        return (
            f"{no_copies} With `time`, no column is searched for entities such as customers, so their rows "
            "may span folds. To score only new entities, set `group`."
        )
    return "No duplicate rows, or rows of one entity such as a customer, were found to inflate the score."


def _measure_drop(evidence: Evidence, groups: np.ndarray, column: str | None = None) -> ScoreDrop | None:
    """Return the fall in the score with these groups kept together, or None if it cannot be measured."""
    try:
        return grouped_score_drop(evidence, groups, column)
    except InputError:  # The sample is too small a part of the table for these settings.
        return None


def _status(drop: ScoreDrop | None, scale: Thresholds) -> Status:
    """Return FAIL for a fall that is beyond both noise and the limit, and otherwise WARN."""
    is_severe = drop and drop.beyond_noise and scale.status(drop.size) is Status.FAIL
    return Status.FAIL if is_severe else Status.WARN


def _drop_in_words(drop: ScoreDrop | None, scale: Thresholds) -> str:
    """Return a sentence, without its full stop, on how the score changes with grouped folds."""
    if drop is None:
        return "The score with such rows kept in one fold could not be measured"
    change = f"falls by {scale.format(drop.size)}" if drop.size >= 0.0005 else "does not fall"
    return (
        f"When such rows are kept in one fold, the {metric_name(drop.metric)} {change}: it goes from "
        f"{drop.before:.3f} to {drop.after:.3f} (FAIL for a fall above {scale.fail:g})"
    )


def _judge_copies(evidence: Evidence, found: Repeats, scale: Thresholds) -> Finding:
    """Return the finding about rows that are copies of rows in other folds."""
    drop = _measure_drop(evidence, found.groups)
    frame = evidence.sample.frame
    rows = tuple(evidence.sample.outcomes.rows[found.copies[:MOST_ROWS_NAMED]].tolist())
    message = (
        f"{counted(len(found.copies), 'row')} ({len(found.copies) / len(frame):.1%}) duplicate a row in "
        f"another fold, apart from any ids: rows {listing(rows, total=len(found.copies))}. So the model is "
        f"scored on rows that it was trained on. {_drop_in_words(drop, scale)}.{sample_note(evidence)} "
        "Check whether they are accidental copies."
    )
    return Finding(_status(drop, scale), message, drop.size if drop else None, rows=rows)


def _judge_entity(evidence: Evidence, entity: Entity, scale: Thresholds) -> Finding | None:
    """Return the finding about an entity, or None if it is doubtful and the score does not fall."""
    drop = _measure_drop(evidence, entity.groups, entity.column)
    is_plain = entity.is_certain and entity.rows_each >= FEWEST_ROWS_EACH
    if not is_plain and not (drop and drop.beyond_noise and drop.size > scale.warn):
        return None
    is_feature = evidence.data.roles[entity.column].name == "feature"
    can_fail = entity.can_be_memorised and (entity.is_certain or not is_feature)
    is_learned = entity.column in evidence.model.features.levels
    learned = f" The model also uses {entity.column} as a feature." if is_learned else ""
    message = (
        f"Rows with the same {entity.column} are similar (intraclass correlation {entity.likeness:.2f}), but "
        f"lie in different folds.{learned} So the score may be too optimistic for a new {entity.column}. "
        f"{_drop_in_words(drop, scale)}."
        f"{sample_note(evidence)}"
    )
    status = _status(drop, scale) if can_fail else Status.WARN
    return Finding(status, message, drop.size if drop else None, (entity.column,))


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    for entity in finding.columns:
        dropped = next(leaving_out(evidence, [entity]), None)
        # A group stops being a feature by itself, unless it is listed as one.
        change = {key: value for key, value in dropped.change.items() if key != "exclude"} if dropped else {}
        yield Remedy(f"keeping each {entity} in one fold", change | {"group": entity})
    if finding.rows:
        compared = compared_columns(evidence)
        on = f" ON ({', '.join(map(quoted, compared))})" if len(compared) < len(evidence.data.roles) else ""
        yield Remedy(
            "removing the duplicates",
            {"query": query_over(evidence, f"DISTINCT{on} *")},
            lambda frame: frame.drop_duplicates(compared),
        )


DUPLICATES = Check(
    "duplicates",
    "No duplicate rows, or rows of one entity, are split between folds",
    duplicates,
    better="lower",
    remedies=remedies,
    aim="honest",
    fallback_advice="set `group` to the column that identifies each row's entity, such as a customer id",
    stepwise=True,
)
