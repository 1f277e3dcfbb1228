"""A kind of study and a rule set are each chosen once, and every layer follows the choice."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.core.assessments import ASSESSMENTS
from foldwise.core.checks.check import Check
from foldwise.core.checks.rule_sets import RULE_SETS
from foldwise.core.diff.same_rows import STORED_PREDICTIONS
from foldwise.core.finding import Finding, Status
from foldwise.core.models.catalogue import MODELS
from foldwise.core.monitoring.against_champion import COMPARISON_METHODS
from foldwise.core.monitoring.live.outcomes import ROW_KEYS
from foldwise.core.monitoring.reference import REFERENCES
from foldwise.core.study_kind import STUDY_KINDS
from foldwise.core.training.framing import FRAMINGS
from foldwise.report.page import render_report
from foldwise.report.plots import DRAWINGS
from foldwise.report.presentations import PRESENTATIONS
from foldwise.resources.diffing import TABLE_PREDICTIONS
from foldwise.resources.live.outcome_sources import OUTCOME_ROWS
from foldwise.resources.scheduled_scoring import SCORING_ROUTES

SALES = pd.DataFrame(
    {
        "month": pd.date_range("2020-01-01", periods=48, freq="MS"),
        "sales": 100 + np.arange(48) + np.random.default_rng(0).normal(size=48),
    }
)
FORECAST_KEYS = {"target": "sales", "time": "month", "horizon": 2, "folds": 2}


@pytest.mark.parametrize(
    "table",
    [
        FRAMINGS,
        ASSESSMENTS,
        COMPARISON_METHODS,
        STORED_PREDICTIONS,
        TABLE_PREDICTIONS,
        ROW_KEYS,
        REFERENCES,
        PRESENTATIONS,
        DRAWINGS,
        SCORING_ROUTES,
        OUTCOME_ROWS,
    ],
)
def test_every_layer_knows_every_kind_of_study(table):
    assert set(table) == set(STUDY_KINDS)


def test_a_check_that_only_one_rule_set_has_is_run_waived_and_described(monkeypatch):
    own = Check("capacity", "The forecast fits the warehouse", lambda evidence: Finding(Status.FAIL, "Full."))
    rules = RULE_SETS["forecast"]
    monkeypatch.setitem(RULE_SETS, "forecast", replace(rules, checks={**rules.checks, own.name: own}))

    result = foldwise.evaluate(SALES, waive={"capacity": "We rent more."}, **FORECAST_KEYS)

    assert result.findings["capacity"].waived == "We rent more."
    assert "To pass: the forecast fits the warehouse." in render_report(result, [])
    with pytest.raises(foldwise.InputError, match="no check called 'capacity'"):
        foldwise.evaluate(SALES, target="sales", waive={"capacity": "We rent more."})


def test_a_model_forecasts_alike_under_another_name(monkeypatch):
    monkeypatch.setitem(MODELS, "shrunk", replace(MODELS["ridge"], name="shrunk"))

    ridge = foldwise.evaluate(SALES, model="ridge", **FORECAST_KEYS)
    shrunk = foldwise.evaluate(SALES, model="shrunk", **FORECAST_KEYS)

    pd.testing.assert_frame_equal(shrunk.forecast(), ridge.forecast())
