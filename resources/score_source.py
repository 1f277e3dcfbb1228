"""Tries a candidate on the experiment's `score` source, before it can be put in use."""

from foldwise.core.errors import InputError
from foldwise.core.evidence.champion_comparison import Change, ScoreSource
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import Scoring
from foldwise.core.forecasting.backtest import Backtest
from foldwise.core.monitoring.drift.score_source import blank_columns
from foldwise.core.table import Profile, Table
from foldwise.forecasts import forecast
from foldwise.reading.table_sources import TableSources
from foldwise.scoring import Scorer


def inspect_score_source(
    scoring: Scoring, candidate: Evidence, champion: Evidence | None, fitted_to: Table, tables: TableSources
) -> ScoreSource:
    """Return what the source cannot supply to the candidate, when it is read as scoring would read it.

    `fitted_to` is the study's table, and `tables` are those that it was made of. A source that is not there
    yet, or that is out of reach, is no fault of the candidate's.
    """
    try:
        profile = _try_source(scoring, candidate, fitted_to, tables)
    except OSError:
        return ScoreSource(was_read=False)
    except InputError as error:
        if error.missing_columns:
            faults = (Change(name, f"it lacks {name}", broken=True) for name in error.missing_columns)
            return ScoreSource(tuple(faults))
        if champion is None or not _can_use_source(scoring, champion, fitted_to, tables):
            return ScoreSource(was_read=False)
        text = f"the champion can use it, and this model cannot ({str(error).removesuffix('.')})"
        return ScoreSource((Change(None, text, broken=True),))
    if profile is None:
        return ScoreSource()
    in_use = champion.model.features.to_score if champion else ()
    return ScoreSource(tuple(blank_columns(candidate, profile, in_use)))


def _try_source(
    scoring: Scoring, evidence: Evidence, fitted_to: Table, tables: TableSources
) -> Profile | None:
    """Read the source as scoring would, and return the profile of its rows.

    A forecast is made instead, and gives None: it raises an error of its own if a planned value is blank.
    """
    if isinstance(fitted_to, Backtest):
        evidence.experiment.study_kind.require("forecast", evidence.experiment.name)
        forecast(evidence, fitted_to.source, future=scoring.source, read=scoring.read, tables=tables)
        return None
    # A row that breaks an expectation stops the scoring by any model, so it says nothing about this one.
    with Scorer(evidence, expect={}, tables=tables).open(scoring.source, scoring.read) as table:
        return table.profile


def _can_use_source(scoring: Scoring, evidence: Evidence, fitted_to: Table, tables: TableSources) -> bool:
    try:
        _try_source(scoring, evidence, fitted_to, TableSources.of(evidence).given(tables.frames))
    except (InputError, OSError):
        return False
    return True
