"""The history of live performance as strict JSON. docs/monitoring.md describes it."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from foldwise.core.finding import Finding
from foldwise.core.monitoring.live.performance import CHECK, is_recovering
from foldwise.core.monitoring.live.review import Review
from foldwise.core.serialization import strict


def as_document(
    name: str, champion: int | None, reviews: Sequence[Review], finding: Finding, notes: Sequence[str]
) -> dict[str, Any]:
    """Return a model's batches and its `live_performance` finding as a dict that is strict JSON."""
    check = {"status": finding.status, "value": finding.value, "message": finding.message}
    document = {
        "name": name,
        "champion": champion,
        "batches": [_batch(one) for one in reviews],
        "checks": {CHECK: check},
        "recovering": is_recovering(reviews),
        "notes": notes,
    }
    return strict(document)


def _batch(review: Review) -> dict[str, Any]:
    batch = review.batch
    promised = None
    if review.metric and review.band:
        score = review.cross_validated[review.metric]
        low, high = review.band
        promised = {"metric": review.metric, "score": score, "low": low, "high": high}
    return {
        "batch": batch.key,
        "scored_at": batch.scored_at.isoformat(),
        "as_of": batch.as_of and batch.as_of.isoformat(),
        "closes_at": batch.closes_at and batch.closes_at.isoformat(),
        "version": batch.version,
        "rows": batch.rows,
        "matched": review.matched,
        "metrics": review.metrics,
        "periods": review.span and asdict(review.span),
        "expected": review.estimated or review.cross_validated,
        "expected_from": "probabilities" if review.estimated else promised and "cross_validation",
        "promised": promised,
        "excess_loss": review.excess_loss,
        "fell": None if review.excess_loss is None else bool(review.fall),
        "unsettled": review.unsettled,
        "drift": batch.drift,
        "inputs": batch.inputs,
    }
