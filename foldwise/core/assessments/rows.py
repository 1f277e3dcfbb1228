"""How a model of independent rows is measured."""

from dataclasses import replace

from foldwise.core.assessments.assessment import Assessment, Document, FittedStudy, HeldOutResults
from foldwise.core.checks.searches.naive import naive_forecasts
from foldwise.core.data.amount_limits import with_amount_limits
from foldwise.core.evidence.coverage import conformal
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.metrics import combine
from foldwise.core.models.model import Model


def _measure(fitted: FittedStudy) -> HeldOutResults:
    """Return the model with its conformal intervals and limits, and its metrics combined over the folds."""
    model = replace(
        _with_amount_limits(fitted), conformal=conformal(fitted.model, fitted.cases or fitted.sample)
    )
    metrics = combine(model, fitted.train_metrics, fitted.folds, fitted.sample.outcomes.targets)
    return HeldOutResults(model, metrics)


def _with_amount_limits(fitted: FittedStudy) -> Model:
    """Return the model with the limits beyond which it scores a new missing-value code as a blank."""
    model = fitted.model
    features = with_amount_limits(
        model.features,
        fitted.sample.frame,
        fitted.table.profile,
        model.experiment,
        is_sampled=fitted.is_sampled,
        isolates_codes=model.spec.isolates_values or model.spec.any_column,
    )
    return replace(model, encoding=replace(model.encoding, features=features))


def _document_parts(evidence: Evidence, document: Document) -> Document:
    """Return the metrics with the naive forecasts' scores, if the table is one regular series in `time`."""
    metrics = dict(document["metrics"])
    for rival in naive_forecasts(evidence):
        name = "naive" if rival.lag == 1 else "seasonal_naive"
        metrics[name] = {"lag": rival.lag, "rmse": rival.rmse, "model_rmse": rival.model_rmse}
    return {"metrics": metrics}


ASSESSMENT = Assessment(
    measure=_measure,
    describe_source=lambda evidence, table: evidence,
    document_parts=_document_parts,
)
