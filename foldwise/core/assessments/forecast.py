"""How a forecast is measured: by its backtest, in the target's units."""

from dataclasses import replace

import numpy as np

from foldwise.core.assessments.assessment import Assessment, Document, FittedStudy, HeldOutResults
from foldwise.core.evidence.backtest import measure
from foldwise.core.evidence.evidence import Evidence, backtest_of
from foldwise.core.evidence.outlook import LEVEL
from foldwise.core.forecasting.backtest import Backtest
from foldwise.core.monitoring.units.forecast_breaks import break_beginnings, unit_breaks_of_first_table
from foldwise.core.table import Table


def _measure(fitted: FittedStudy) -> HeldOutResults:
    assert isinstance(fitted.table, Backtest)
    # The model's own intervals would be of its corrections. The backtest gives those of the forecast.
    model = replace(fitted.model, uncertainty=None)
    backtest, metrics = measure(fitted.table, model, fitted.folds)
    panel = fitted.table.panel
    backtest = replace(
        backtest, unit_breaks=unit_breaks_of_first_table(panel), break_beginnings=break_beginnings(panel)
    )
    return HeldOutResults(model, metrics, backtest)


def _describe_source(evidence: Evidence, backtest: Table) -> Evidence:
    """Return the Evidence with the source table's profile, roles, notes and row count."""
    assert isinstance(backtest, Backtest)
    profile = backtest.source.profile
    data = replace(
        evidence.data,
        profile=profile,
        roles=backtest.roles,
        notes=(*profile.notes, *backtest.notes()),
        rows_used=int(np.count_nonzero(~np.isnan(backtest.panel.y))),
    )
    return replace(evidence, data=data)


def _document_parts(evidence: Evidence, document: Document) -> Document:
    """Return the backtest's parts of the JSON document.

    The rows, effects and pairs are removed, since they describe the model's corrections and not the
    series.
    """
    backtest = backtest_of(evidence)
    calendar = backtest.inputs.calendar
    rivals = {name: rival.scores for name, rival in backtest.rivals.items()}
    return {
        "forecast": {
            "horizon": evidence.experiment.horizon,
            "period": calendar.name,
            "season": calendar.season,
            "series": backtest.n_series,
            "origins": backtest.n_origins,
            "last_period": calendar.label(backtest.last),
        },
        "metrics": document["metrics"] | rivals | {"by_step": backtest.by_step},
        "intervals": {"method": "backtest", "level": LEVEL, "coverage": backtest.coverage},
        "rows": None,
        "effects": None,
        "pairs": None,
    }


ASSESSMENT = Assessment(
    measure=_measure,
    describe_source=_describe_source,
    document_parts=_document_parts,
)
