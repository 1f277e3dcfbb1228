"""The history of live performance as strict JSON. docs/monitoring.md describes it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from foldwise.core.finding import Finding
from foldwise.core.monitoring.live_performance import CHECK, Review, is_recovering


def as_document(
    name: str, champion: int | None, reviews: Sequence[Review], finding: Finding, notes: Sequence[str]
) -> dict[str, Any]:
    check = {"status": str(finding.status), "value": _finite(finding.value), "message": finding.message}
    return {
        "name": name,
        "champion": champion,
        "batches": [_batch(one) for one in reviews],
        "checks": {CHECK: check},
        "recovering": is_recovering(reviews),
        "notes": list(notes),
    }


def _batch(review: Review) -> dict[str, Any]:
    batch, promised = review.batch, None
    if review.metric and review.band:
        score, (low, high) = review.promised[review.metric], review.band
        promised = {"metric": review.metric, **_numbers({"score": score, "low": low, "high": high})}
    return {
        "batch": batch.key,
        "scored_at": batch.scored_at.isoformat(),
        "version": batch.version,
        "rows": batch.rows,
        "matched": review.matched,
        "metrics": _numbers(review.metrics),
        "expected": _numbers(review.estimated or review.promised),
        "expected_from": "probabilities" if review.estimated else promised and "cross_validation",
        "promised": promised,
        "excess_loss": _finite(review.harm),
        "fell": None if review.harm is None else bool(review.fall),
        "drift": list(batch.drift),
        "inputs": {name: _numbers(summary) for name, summary in batch.inputs.items()},
    }


def _numbers(values: Mapping[str, float | None]) -> dict[str, float | None]:
    return {name: _finite(value) for name, value in values.items()}


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
