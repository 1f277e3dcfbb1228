"""The outcomes by protected group in the JSON document. Its keys are public: see docs/results.md."""

from dataclasses import asdict
from typing import Any

from foldwise.core.interpretation import Interpretation
from foldwise.core.interpretation.fairness import GroupOutcomes
from foldwise.core.serialization import without_none


def fairness_document(found: Interpretation) -> dict[str, Any]:
    """Return `metrics.fairness`, by column. A model without a target has only proxies."""
    document = {}
    for column, proxies in found.proxies.items():
        outcomes = found.fairness.get(column)
        document[column] = _outcomes(outcomes) if outcomes else {}
        document[column]["proxies"] = [asdict(proxy) for proxy in proxies]
    return document


def _outcomes(outcomes: GroupOutcomes) -> dict[str, Any]:
    groups: list[dict[str, Any]] = [
        {"group": name, "rows": int(rows)} for name, rows in zip(outcomes.groups, outcomes.rows, strict=True)
    ]
    for measure in outcomes.measures:
        lows, highs = measure.by_group.intervals()
        for group, mean, low, high in zip(groups, measure.by_group.means, lows, highs, strict=True):
            entry = group
            if measure.label is not None:
                entry = group.setdefault("by_class", {}).setdefault(measure.label, {})
            entry |= {measure.key: mean, f"{measure.key}_low": low, f"{measure.key}_high": high}
    ratios = {"selection_ratio": outcomes.selection_ratio, "mae_ratio": outcomes.lowest_ratio("mae")}
    return without_none(ratios) | {"groups": groups}
