"""A result as one JSON document. Its keys are public: see docs/results.md."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from functools import singledispatch
from typing import Any

import numpy as np

from foldwise.core.assessments import assessment_of
from foldwise.core.evidence import effects
from foldwise.core.evidence.coverage import coverage
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.special_uses import special_uses
from foldwise.core.finding import Finding, Status
from foldwise.core.interpretation import Interpretation
from foldwise.core.models.predictors import Additive, Centres, Components, OwnEstimator, Tree
from foldwise.core.result_json.fairness import fairness_document
from foldwise.core.result_json.interpretation import among_metrics, by_column
from foldwise.core.serialization import strict, without_none
from foldwise.core.table import TableSummary
from foldwise.core.tasks import CLUSTERING
from foldwise.core.tasks.classification import predict_classes

FORMAT = 1
MOST_ROWS_LISTED = 1_000
NOT_LISTED = ("term", "columns", "label", "by_fold")  # Of a coefficient's fields.


def as_document(
    evidence: Evidence, findings: Mapping[str, Finding], verdict: Status, found: Interpretation
) -> dict[str, Any]:
    """Return the whole result as strict JSON values, without the parts that do not apply."""
    model = evidence.model
    classes = evidence.model.features.classes
    document: dict[str, Any] = {
        "format": FORMAT,
        "experiment": evidence.experiment.name,
        "about": evidence.experiment.about or None,
        "task": evidence.task.name,
        "model": evidence.experiment.model_name,
        "selection": _selection(evidence),
        "params": params_document(model.params),
        "rules": evidence.experiment.rules,
        "classes": list(classes) or None,
        "positive": classes[1] if len(classes) == 2 else None,
        "cutoff": model.cutoff if len(classes) == 2 else None,
        "data": _data(evidence),
        "metrics": metrics_document(evidence) | among_metrics(found) | _review_metrics(evidence, found),
        "intervals": _intervals(evidence),
        "coefficients": _coefficients(evidence) or None,
        "statistics": _statistics(evidence) or None,
        **by_column(found, evidence),
        **_structure(model.predictor, evidence),
        "tuning": _tuning(evidence),
        "path": asdict(evidence.fit.path) if evidence.fit.path else None,
        "loss_curve": _loss_curve(evidence),
        "migration": _migration(evidence),
        "rows": _rows(evidence),
        "checks": {name: finding.to_dict() for name, finding in findings.items()},
        "verdict": verdict,
    }
    for cluster, segment in zip(document.get("clusters", ()), found.segments, strict=True):
        cluster |= asdict(segment)
    document |= assessment_of(evidence.experiment).document_parts(evidence, document)
    return strict(without_none(document))


def params_document(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return a model's settings without the unset and empty ones, and with infinity as "inf"."""
    return {
        key: "inf" if value == math.inf else value
        for key, value in without_none(params).items()
        if value != {}
    }


def _tuned_document(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return tuned settings as `params_document` does, but keep None, which may be a value that was tried."""
    return dict.fromkeys(params) | params_document(params)


def _intervals(evidence: Evidence) -> dict[str, Any] | None:
    covered = coverage(evidence)
    return asdict(covered) if covered else None


def _data(evidence: Evidence) -> dict[str, Any]:
    profile = evidence.data.profile
    columns = {}
    uses = special_uses(evidence.model)
    for column in profile.columns:
        role = evidence.data.roles[column.name]
        facts = {
            "role": role.name,
            "reason": role.reason,
            "kind": column.kind,
            "used_as": uses.get(column.name) or None,
            "missing": column.missing,
            "mean": column.mean,
        }
        columns[column.name] = without_none(facts)
    return {
        "fingerprint": profile.fingerprint,
        "rows_read": profile.rows_read,
        "rows_used": evidence.data.rows_used,
        "terms": evidence.n_terms,
        "columns": columns,
        "notes": [without_none(asdict(note) | {"unmatched": None}) for note in evidence.data.notes],
    } | ({"tables": {table.name: _table(table) for table in profile.tables}} if profile.tables else {})


def _table(table: TableSummary) -> dict[str, Any]:
    return without_none(
        {"fingerprint": table.fingerprint, "rows": table.n_rows, "first": table.first, "last": table.last}
    )


def metrics_document(evidence: Evidence) -> dict[str, Any]:
    """Return the cross-validated and training metrics, with those of each fold."""
    metrics = {key: value for key, value in asdict(evidence.metrics).items() if value or value == 0}
    if "r2_uncentred" in evidence.fit.statistics and not evidence.model.features.family.log_target:
        # As R, statsmodels and NIST give it for least squares through the origin. No check reads it.
        metrics["train"] |= {
            "r2": evidence.fit.statistics["r2_uncentred"],
            "r2_centred": metrics["train"]["r2"],
        }
    if evidence.task.has_classes:
        metrics["confusion"] = evidence.confusion
    return metrics | {
        "folds": [
            {"fold": f.k, "n_train": f.n_train, "n_test": f.n_test, **f.metrics} for f in evidence.folds
        ]
    }


def _review_metrics(evidence: Evidence, found: Interpretation) -> dict[str, Any]:
    """Return the metrics that `test` and `protected` ask for."""
    parts: dict[str, Any] = {"fairness": fairness_document(found) or None}
    test = evidence.test
    if test:
        facts = {"rows": test.rows, "std_error": test.std_error, "notes": list(test.notes) or None}
        parts["test"] = test.metrics | without_none(facts)
    return without_none(parts)


def _coefficients(evidence: Evidence) -> dict[str, Any]:
    """Return the coefficients by term, with a `by_class` entry where each class has its own."""
    table: dict[str, Any] = {}
    for row in evidence.fit.coefficients:
        values = without_none({key: value for key, value in vars(row).items() if key not in NOT_LISTED})
        if row.label is None:
            table[row.term] = values
        else:
            entry = table.setdefault(row.term, without_none({"vif": row.vif, "by_class": {}}))
            entry["by_class"][row.label] = {key: value for key, value in values.items() if key != "vif"}
    return table


def _statistics(evidence: Evidence) -> dict[str, Any]:
    dependent = list(dict.fromkeys(row.term for row in evidence.fit.coefficients if row.vif == math.inf))
    return evidence.fit.statistics | without_none(
        {"dependent_terms": dependent or None, "total_leverage": evidence.unusual_rows.total_leverage}
    )


def _selection(evidence: Evidence) -> dict[str, Any] | None:
    selection = evidence.model.selection
    if selection is None:
        return None
    return asdict(selection) | {"by_fold": [fold.model.spec.name for fold in evidence.folds]}


def _migration(evidence: Evidence) -> dict[str, Any] | None:
    """Return how rows moved between the champion's clusters and this version's, or None."""
    comparison = evidence.champion_comparison
    if not (comparison and comparison.migration):
        return None
    migration = comparison.migration
    return {
        "champion": comparison.version,
        "moved": migration.moved,
        "counts": migration.counts,
    }


def _tuning(evidence: Evidence) -> dict[str, Any] | None:
    tuning = evidence.fit.tuning
    if tuning is None:
        return None
    curve = [
        _tuned_document(point.params)
        | {"train": point.train, "validation": point.validation, "std_error": point.std_error}
        | ({"silhouette": 1 - point.validation} if evidence.task is CLUSTERING else {})
        | ({} if point.admitted else {"admitted": False})
        for point in tuning.curve
    ]
    return {
        "chosen": _tuned_document(tuning.chosen),
        "loss": tuning.loss,
        "curve": curve,
        "by_fold": [
            _tuned_document({key: fold.model.params[key] for key in tuning.chosen}) for fold in evidence.folds
        ],
    }


def _loss_curve(evidence: Evidence) -> list[dict[str, float]] | None:
    curve = evidence.fit.loss_curve
    return (
        None if curve is None else [{"iteration": int(iteration), "loss": loss} for iteration, loss in curve]
    )


def _rows(evidence: Evidence) -> dict[str, Any]:
    """Return the residuals and influence of every row of a small table, or of a large one's most notable."""
    outcomes = (
        evidence.sample.outcomes
        if evidence.data.rows_used <= MOST_ROWS_LISTED
        else evidence.unusual_rows.notable
    )
    columns = {
        "row": outcomes.rows,
        "residual": outcomes.residuals,
        "leverage": outcomes.leverage,
        "cooks_distance": outcomes.cooks_distance,
        "weight": outcomes.weights,
    }
    return without_none(columns)


@singledispatch
def _structure(predictor: Any, evidence: Evidence) -> dict[str, Any]:
    """Return the parts of the document that only this kind of predictor has, such as a tree's rules."""
    return {}


@_structure.register
def _of_estimator(predictor: OwnEstimator, evidence: Evidence) -> dict[str, Any]:
    given_columns = "typed" if evidence.model.features.typed else "encoded"
    return {"estimator": {"description": predictor.description, "columns": given_columns}}


@_structure.register
def _of_additive(predictor: Additive, evidence: Evidence) -> dict[str, Any]:
    model = evidence.model
    return {
        "intercept": effects.by_score(predictor.intercept, model),
        "pairs": [effects.describe(each, model) for each in effects.pairs_of(model)],
    }


@_structure.register
def _of_tree(predictor: Tree, evidence: Evidence) -> dict[str, Any]:
    model = evidence.model
    classes = model.features.classes
    leaves = []
    for leaf, rule in predictor.rules().items():
        entry = {"rule": rule, "prediction": predictor.values[leaf], "rows": predictor.rows[leaf]}
        if classes:
            entry["prediction"] = classes[predict_classes(predictor.values[[leaf]], model.cutoff)[0]]
            entry["probabilities"] = dict(zip(classes, predictor.values[leaf], strict=True))
        leaves.append(entry)
    return {"tree": {"rules": leaves, "importances": _by_term(evidence, predictor.importances)}}


@_structure.register
def _of_centres(predictor: Centres, evidence: Evidence) -> dict[str, Any]:
    encoding = evidence.model.encoding
    sizes = np.asarray(evidence.fit.counts)
    means = np.array([term.mean for term in encoding.terms])
    deviations = np.array([term.deviation or 1.0 for term in encoding.terms])
    clusters = []
    for number, centre in enumerate(encoding.in_units(predictor.centres)):
        standardized = (centre - means) / deviations
        clusters.append(
            {
                "id": number,
                "size": sizes[number] if number < len(sizes) else 0,
                "center": _by_term(evidence, centre),
                "center_standardized": _by_term(evidence, standardized),
            }
        )
    return {"clusters": clusters}


@_structure.register
def _of_components(predictor: Components, evidence: Evidence) -> dict[str, Any]:
    count = len(predictor.loadings)
    components = {
        "explained_variance_ratio": predictor.ratios[:count],
        "explained_variance": predictor.variances[:count],
        "loadings": {f"pc{k}": _by_term(evidence, row) for k, row in enumerate(predictor.loadings, 1)},
        "scree": predictor.ratios,
    }
    return {"components": components}


def _by_term(evidence: Evidence, values: np.ndarray) -> dict[str, float]:
    return dict(zip((term.name for term in evidence.model.encoding.terms), values.tolist(), strict=True))
