"""How each kind of study is shown, in the terminal and in the report."""

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.study_kind import FORECAST, ROWS
from foldwise.report.presentations import forecast, rows
from foldwise.report.presentations.presentation import Presentation

PRESENTATIONS = {ROWS: rows.PRESENTATION, FORECAST: forecast.PRESENTATION}


def presentation_of(evidence: Evidence) -> Presentation:
    return PRESENTATIONS[evidence.experiment.study_kind]
