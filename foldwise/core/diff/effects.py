"""Compares each column's effect in two versions, at the same points and centred in the same way."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from foldwise.core.evidence.effects import is_date, level_names, pairs_of
from foldwise.core.evidence.version_diff import Along, Curve, EffectChange
from foldwise.core.families.categorical import Brier
from foldwise.core.interpretation import Interpretation
from foldwise.core.models.effects import Effect, interpolate
from foldwise.core.models.model import Model
from foldwise.core.monitoring.versions.pair import VersionPair

MOST_EFFECTS = 20
MOST_LEVELS = 30
TAIL = 0.05  # A contrast leaves out this share of the rows at each end of a number, where a curve is unsure.
LEAST_SHARE_OF_A_LEVEL = 0.02
REVERSED = -0.5  # The correlation of the two curves over the rows, below which an effect has reversed.
ROUNDING = 1e-9  # A change below this share of an effect's own size is rounding error.


@dataclass(frozen=True)
class _VersionEffect:
    """One version's effect of a column."""

    effect: Effect
    model: Model
    classes: tuple[str, ...]
    is_clear: bool  # Whether the model gains by the column beyond noise.

    @property
    def along(self) -> Along:
        """What the effect's axis holds: levels, a cycle, dates or numbers."""
        [axis] = self.effect.axes
        if axis.shape == "levels":
            return "levels"
        return axis.term.cycle or ("date" if is_date(axis, self.model) else "number")

    @property
    def multiplies(self) -> bool:
        """Whether the effect is on a log scale, and so multiplies the prediction or the odds."""
        return self.model.family.log_link or bool(self.classes)

    @property
    def nodes(self) -> dict[str, int]:
        """The index of each level. Pooled levels are left out, since each version pools its own."""
        [axis] = self.effect.axes
        names = level_names(axis, self.model)
        levels = getattr(axis.term.expression, "levels", names)
        return {name: place for place, name in enumerate(names[: len(levels)])}

    def at(self, points: np.ndarray, levels: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the effect at the levels, or else at the points, and the share of the rows at each.

        The shapes are (n_scores, n_points) and (n_points,).
        """
        [axis] = self.effect.axes
        shares = np.asarray(self.effect.shares)
        if levels:
            nodes = self.nodes
            places = [nodes[level] for level in levels]
            return self.effect.values[:, places], shares[places]
        by_knot = dict(zip(axis.knots.tolist(), shares, strict=False))
        values = interpolate(self.effect.values, axis.place(points))
        return values, np.array([by_knot.get(point, 0.0) for point in points.tolist()])

    def curve(self, values: np.ndarray, classes: tuple[str, ...]) -> np.ndarray:
        """Return the only row of `values` or, for a classifier, the log-odds of classes[1] to classes[0]."""
        if not classes:
            return np.asarray(values[0])
        if len(values) == 1:
            values = np.vstack([np.zeros_like(values), values])
        return np.asarray(values[self.classes.index(classes[1])] - values[self.classes.index(classes[0])])


@np.errstate(all="ignore")
def effect_changes(
    pair: VersionPair, before: Interpretation, after: Interpretation
) -> tuple[EffectChange, ...]:
    """Return the effects that changed, among those that matter to either version beyond noise."""
    old = pair.before.model
    new = pair.after.model
    then = _effects_by_name(before, old, pair.classes_before)
    now = _effects_by_name(after, new, new.features.classes)
    shared_classes = [label for label in new.features.classes if label in pair.classes_before]
    protected_names = {*old.experiment.protected, *new.experiment.protected}
    protected = {*pair.before.features_from(protected_names), *pair.after.features_from(protected_names)}
    changes = []
    for name, side in (then | now).items():
        sides = (then.get(name), now.get(name))
        columns = {*side.effect.columns}
        is_in_both = columns <= {*old.features.columns} & {*new.features.columns}
        if is_in_both and (None in sides or columns & pair.redefined):
            continue
        # A protected column, or a feature computed from one, is shown however little it adds to the score.
        if columns & protected or any(each and each.is_clear for each in sides):
            changes.append(
                _effect_change(name, *sides, shared_classes, new.features.target not in pair.redefined)
            )
    found = [change for change in changes if change]
    found.sort(
        key=lambda change: (not change.is_reversed, bool(change.before and change.after), -(change.size or 0))
    )
    return tuple(found[:MOST_EFFECTS])


def _effects_by_name(
    found: Interpretation, model: Model, classes: tuple[str, ...]
) -> dict[str, _VersionEffect]:
    """Return one version's effects, by name."""
    clear = {each.column for each in found.importance if each.is_clear}
    return {
        name: _VersionEffect(effect, model, classes, bool(clear.intersection(effect.columns)))
        for name, effect in found.effects.items()
    }


def _effect_change(
    name: str,
    before: _VersionEffect | None,
    after: _VersionEffect | None,
    classes: list[str],
    is_same_target: bool,
) -> EffectChange | None:
    """Return how one effect changed, or None if it is the same or cannot be compared.

    A comparison needs the same kind of axis, and at least two points in common.
    """
    sides = [side for side in (before, after) if side]
    along = sides[0].along
    if along != sides[-1].along:
        return None
    points, levels = _common_points(sides)
    if len(points) + len(levels) < 2:
        return None
    values, shares = zip(*(side.at(points, levels) for side in sides), strict=True)
    weights = np.sum(shares, axis=0)
    if not weights.any():
        return None
    weights = weights / weights.sum()

    def curves(two_classes: tuple[str, ...]) -> np.ndarray:
        """Return the centred curves before and after, with shape (2, n_points).

        The curve of a version without the column is flat.
        """
        both = np.zeros((2, len(weights)))
        both[[before is not None, after is not None]] = [
            side.curve(own, two_classes) for side, own in zip(sides, values, strict=True)
        ]
        return np.asarray(both - (both @ weights)[:, None])

    def spread(curve: np.ndarray) -> float:
        """Return the standard deviation of a centred curve over the rows."""
        return float(np.sqrt(np.square(curve) @ weights))

    choices: list[tuple[str, ...]] = [*combinations(classes, 2)] or [()]
    two_classes = max(choices, key=lambda each: spread(np.diff(curves(each), axis=0)[0]))
    then, now = curves(two_classes)
    is_one_scale = sides[0].multiplies == sides[-1].multiplies and (is_same_target or bool(classes))
    change = now - then
    if not is_one_scale:  # Only their shapes can be compared.
        change = now / (spread(now) or 1) - then / (spread(then) or 1)
    if not np.isfinite(change).all() or spread(now - then) <= ROUNDING * max(spread(then), spread(now)):
        return None
    correlation = (then * now) @ weights / (spread(then) * spread(now) or 1)
    is_reversed = len(sides) == 2 and all(side.is_clear for side in sides) and correlation < REVERSED

    ends = _contrast(change, weights, is_ordered=not levels)
    kept = np.arange(len(weights))
    if levels:
        kept = np.union1d(np.argsort(-weights, kind="stable")[: MOST_LEVELS - 2], ends)
    return EffectChange(
        name=name,
        along=along,
        points=tuple(points.tolist()),
        levels=tuple(levels[place] for place in kept) if levels else (),
        before=_curve(before, then[kept]),
        after=_curve(after, now[kept]),
        classes=two_classes,
        contrast=(int(np.searchsorted(kept, ends[0])), int(np.searchsorted(kept, ends[1]))),
        size=spread(change) if is_one_scale else None,
        is_reversed=bool(is_reversed),
    )


def _common_points(sides: list[_VersionEffect]) -> tuple[np.ndarray, list[str]]:
    """Return the knots of either side within the range of both, or else the levels that both have."""
    if sides[0].along == "levels":
        known = sides[0].nodes
        return np.empty(0), [level for level in sides[-1].nodes if level in known]
    axes = [side.effect.axes[0] for side in sides]
    knots = np.unique(np.concatenate([axis.knots for axis in axes])).astype(float)
    low = max(axis.knots[0] for axis in axes)
    # The last step starts at its knot, and runs on from there.
    high = min(np.inf if axis.shape == "steps" else axis.knots[-1] for axis in axes)
    return knots[(low <= knots) & (knots <= high)], []


def _contrast(change: np.ndarray, weights: np.ndarray, *, is_ordered: bool) -> tuple[int, int]:
    """Return the indices, ascending, of the least and the greatest change among points where many rows lie.

    `change` and `weights` have shape (n_points,).
    """
    if is_ordered:
        first, last = np.searchsorted(np.cumsum(weights), [TAIL, 1 - TAIL]).clip(0, len(weights) - 1)
        body = np.arange(first, last + 1)
    else:
        body = np.flatnonzero(weights >= LEAST_SHARE_OF_A_LEVEL)
    if len(body) < 2 or np.ptp(change[body]) <= ROUNDING * np.ptp(change):
        body = np.arange(len(weights))
    order = body[np.argsort(change[body], kind="stable")]
    return int(min(order[0], order[-1])), int(max(order[0], order[-1]))


def _curve(side: _VersionEffect | None, values: np.ndarray) -> Curve | None:
    if side is None:
        return None
    return Curve(
        values=tuple(values.tolist()),
        multiplies=side.multiplies,
        is_stepped=side.effect.axes[0].shape == "steps",
        is_in_a_pair=any(side.effect.names[0] in pair.names for pair in pairs_of(side.model)),
        has_floor=isinstance(side.model.family, Brier),
    )
