"""Tries a candidate on the experiment's `score` source, before it can be put in use."""

from foldwise.core.errors import InputError
from foldwise.core.evidence.champion_comparison import Change, ScoreSource
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import Scoring
from foldwise.core.monitoring.score_source import blank_columns
from foldwise.core.table import Profile
from foldwise.scoring import Scorer


def inspect_score_source(scoring: Scoring, candidate: Evidence, champion: Evidence | None) -> ScoreSource:
    """Return what the source cannot supply to the candidate, when it is read as scoring would read it.

    A source that is not there yet, or that is out of reach, is no fault of the candidate's.
    """
    try:
        profile = _read(scoring, candidate)
    except OSError:
        return ScoreSource(was_read=False)
    except InputError as error:
        if error.missing_columns:
            faults = (Change(name, f"it lacks {name}", broken=True) for name in error.missing_columns)
            return ScoreSource(tuple(faults))
        if champion is None or not _can_read(scoring, champion):
            return ScoreSource(was_read=False)
        text = f"the champion can read it, and this model cannot ({str(error).removesuffix('.')})"
        return ScoreSource((Change(None, text, broken=True),))
    in_use = champion.model.features.to_score if champion else ()
    return ScoreSource(tuple(blank_columns(candidate, profile, in_use)))


def _read(scoring: Scoring, evidence: Evidence) -> Profile:
    # A row that breaks an expectation stops the scoring by any model, so it says nothing about this one.
    with Scorer(evidence, expect={}).open(scoring.source, scoring.read) as table:
        return table.profile


def _can_read(scoring: Scoring, evidence: Evidence) -> bool:
    try:
        _read(scoring, evidence)
    except (InputError, OSError):
        return False
    return True
