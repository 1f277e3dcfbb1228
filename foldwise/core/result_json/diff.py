"""What differs between two versions, as JSON values."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from foldwise.core.data.features import as_dates
from foldwise.core.evidence.version_diff import Curve, EffectChange, Moves, VersionDiff
from foldwise.core.serialization import strict, without_none


def diff_document(diff: VersionDiff, checks: Mapping[str, tuple[str | None, str | None]]) -> dict[str, Any]:
    """Return the diff as strict JSON values. `checks` holds the statuses that changed, before and after."""
    document = {
        "before": asdict(diff.before),
        "after": asdict(diff.after),
        "columns": asdict(diff.columns),
        "settings": {each.key: {"before": each.before, "after": each.after} for each in diff.settings},
        "checks": {name: {"before": before, "after": after} for name, (before, after) in checks.items()},
        "importance": {
            each.column: {
                "before": each.before and each.before.share,
                "after": each.after and each.after.share,
            }
            for each in diff.importance
        },
        "effects": {each.name: _effect(each) for each in diff.effects},
        "no_effects": diff.no_effects,
        "no_moves": diff.no_moves,
    }
    return dict(strict(without_none(document | (_moves(diff.moves) if diff.moves else {}))))


def _effect(change: EffectChange) -> dict[str, Any]:
    def side(curve: Curve | None) -> dict[str, Any] | None:
        return {"values": curve.values, "scale": "log" if curve.multiplies else "units"} if curve else None

    points = as_dates(np.array(change.points)) if change.along == "date" else change.levels or change.points
    return {
        "points": points,
        "before": side(change.before),
        "after": side(change.after),
        "size": change.size,
        "reversed": change.is_reversed,
        **({"class": change.classes[1], "against": change.classes[0]} if change.classes else {}),
    }


def _moves(moves: Moves) -> dict[str, Any]:
    groups = {
        name: [without_none(asdict(group)) for group in groups] for name, groups in moves.groups.items()
    }
    compared = {"on": moves.basis, "rows": moves.rows, "sampled_from": moves.sampled_from}
    described = {
        "rows": moves.changed,
        "rows_if_renumbered": moves.changed_if_renumbered,
        "switches": None if moves.switches is None else [asdict(each) for each in moves.switches],
        "columns": {each.column: without_none(asdict(each) | {"column": None}) for each in moves.movements},
        "groups": groups,
        "furthest": [asdict(each) for each in moves.furthest],
    }
    flips = {"rows": moves.changed, **asdict(moves.flips)} if moves.flips else None
    return {"compared": without_none(compared), "flips": flips, "moves": without_none(described)}
