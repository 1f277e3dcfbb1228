"""How each kind of study is measured."""

from foldwise.core.assessments import forecast, rows
from foldwise.core.assessments.assessment import Assessment
from foldwise.core.experiment import Experiment
from foldwise.core.study_kind import FORECAST, ROWS

ASSESSMENTS = {ROWS: rows.ASSESSMENT, FORECAST: forecast.ASSESSMENT}


def assessment_of(experiment: Experiment) -> Assessment:
    return ASSESSMENTS[experiment.study_kind]
