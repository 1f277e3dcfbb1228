"""A result's interpretation as parts of its JSON document. Their keys are public: see docs/results.md."""

from dataclasses import asdict
from typing import Any

from foldwise.core.evidence.effects import by_score, describe, describe_code, is_code
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation import Interpretation
from foldwise.core.interpretation.blind_spots import BlindSpot
from foldwise.core.interpretation.maps import PlaceMap
from foldwise.core.interpretation.recall import Recall
from foldwise.core.interpretation.slices import Slice
from foldwise.core.interpretation.words import StrongestWords
from foldwise.core.models.model import Model
from foldwise.core.serialization import without_none


def by_column(found: Interpretation, evidence: Evidence) -> dict[str, Any]:
    """Return the document's top-level parts on importance, effects, feature groups, words and places."""
    model = evidence.model
    effects = {
        name: describe_code(each, model, evidence.data.rows_used)
        if is_code(each, model)
        else describe(each, model)
        for name, each in found.effects.items()
    }
    return {
        "importance": {each.column: each.share for each in found.importance} or None,
        "effects": effects or None,
        "feature_groups": [asdict(each) for each in found.feature_groups] or None,
        "words": {name: _words(each, model) for name, each in found.words.items()} or None,
        "places": [_place(each, model) for each in found.maps] or None,
    }


def _words(found: StrongestWords, model: Model) -> dict[str, Any]:
    return {
        "words": found.words,
        "values": by_score(found.values, model),
        "rows": found.rows,
        "typical_length": found.typical_length,
        "left_out": found.count - len(found.words),
    }


def _place(found: PlaceMap, model: Model) -> dict[str, Any]:
    return {
        "columns": found.columns,
        "cell_size": found.cell_size,
        "latitudes": found.centres[:, 0].round(7),
        "longitudes": found.centres[:, 1].round(7),
        "values": by_score(found.values, model),
        "shares": found.shares,
    }


def among_metrics(found: Interpretation) -> dict[str, Any]:
    """Return the parts that go under `metrics`: permutation importance, slices, blind spots and ranking."""
    parts: dict[str, Any] = {
        "permutation": {
            each.column: {"loss_increase": each.loss_increase, "std_error": each.std_error}
            for each in found.importance
            if each.loss_increase is not None
        },
        "slices": {name: [_slice(each) for each in slices] for name, slices in found.slices.items()},
    }
    search = found.weak_slice_search
    if search:
        parts["slices_searched"] = search.searched
        weak = search.weak
        if weak:
            own = _slice(weak.slice)
            facts = {"rule": own.pop("level"), "columns": weak.columns, "fault": weak.fault}
            parts["weak_slice"] = facts | {"p_value": weak.p_value} | own | {"rest": _slice(weak.rest)}
    misses = found.blind_spot_search
    if misses:
        parts["blind_spots_searched"] = misses.searched
        parts["blind_spots"] = [_blind_spot(each) for each in misses.found]
    ranking = found.ranking
    if ranking:
        parts |= {
            "gini": ranking.gini,
            "ks": ranking.ks,
            "lift": [asdict(each) for each in ranking.deciles],
            "cutoffs": [without_none(asdict(each)) for each in ranking.cutoffs],
            "least_cost": ranking.least_cost and without_none(asdict(ranking.least_cost)),
        }
    return {key: value for key, value in parts.items() if value or value == 0}


def _slice(one: Slice) -> dict[str, Any]:
    fields = asdict(one)
    metrics = fields.pop("metrics")
    del fields["recall"]
    return fields | {"ratio": one.ratio} | metrics | (_recall(one.recall) if one.recall else {})


def _blind_spot(spot: BlindSpot) -> dict[str, Any]:
    return asdict(spot) | _recall(spot.recall) | {"rest": _recall(spot.rest)}


def _recall(recall: Recall) -> dict[str, Any]:
    return {
        "positives": recall.positives,
        "caught": recall.caught,
        "recall": recall.share,
        "recall_low": recall.low,
        "recall_high": recall.high,
    }
