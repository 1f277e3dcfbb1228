"""A result's interpretation as parts of its JSON document. Their keys are public: see docs/results.md."""

from dataclasses import asdict
from typing import Any

from foldwise.core.evidence.effects import describe
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation import Interpretation
from foldwise.core.interpretation.slices import Slice
from foldwise.core.serialization import given


def by_column(found: Interpretation, evidence: Evidence) -> dict[str, Any]:
    return {
        "importance": {each.column: each.share for each in found.importance} or None,
        "effects": {name: describe(effect, evidence.model) for name, effect in found.effects.items()} or None,
    }


def among_metrics(found: Interpretation) -> dict[str, Any]:
    parts: dict[str, Any] = {
        "permutation": {
            each.column: {"loss_increase": each.loss_increase, "std_error": each.std_error}
            for each in found.importance
            if each.loss_increase is not None
        },
        "slices": {name: [_slice(each) for each in slices] for name, slices in found.slices.items()},
    }
    if search := found.search:
        parts["slices_searched"] = search.searched
        if weak := search.weak:
            own = _slice(weak.slice)
            facts = {"rule": own.pop("level"), "columns": weak.columns, "fault": weak.fault}
            parts["weak_slice"] = facts | {"p_value": weak.p_value} | own | {"rest": _slice(weak.rest)}
    if ranking := found.ranking:
        parts |= {
            "gini": ranking.gini,
            "ks": ranking.ks,
            "lift": [asdict(each) for each in ranking.tenths],
            "cutoffs": [given(asdict(each)) for each in ranking.cutoffs],
            "least_cost": ranking.least_cost and given(asdict(ranking.least_cost)),
        }
    return {key: value for key, value in parts.items() if value or value == 0}


def _slice(one: Slice) -> dict[str, Any]:
    fields = asdict(one)
    metrics = fields.pop("metrics")
    return fields | {"ratio": one.ratio} | metrics
