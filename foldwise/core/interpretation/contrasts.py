"""Two values of a column that a sentence can set against each other, and how the predictions differ."""

import warnings
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np

from foldwise.core.evidence.effects import is_code
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.explanation import ComparedClasses, Contrast
from foldwise.core.families.categorical import Brier
from foldwise.core.interpretation.dependence import background_rows
from foldwise.core.interpretation.support import CommonSupport, node_shares
from foldwise.core.interpretation.swapping import as_scores, is_a_sum_of_columns, outputs, with_column
from foldwise.core.models.effects import Effect, TermAxis, interpolate
from foldwise.core.models.model import Model
from foldwise.core.models.predictors.estimator import EstimatorError
from foldwise.core.preprocessing.expressions import Lookup

COMMON_SHARE = 0.02  # A level or a knot is common if it has this share of the rows.
TAIL_SHARE = 0.1  # A curve is read from the tenth percentile to the ninetieth.
MOST_NODES_TRIED = 10
AVERAGED_ROWS = 500


def contrast_of(evidence: Evidence, effect: Effect, used: Collection[str]) -> Contrast:
    """Return the two common values of a column between which its effect differs most.

    Rows at the two values must be able to agree in each other `used` column. If no two values allow that, the
    contrast has no gap, and names the column that is the obstacle.
    """
    model = evidence.model
    [axis] = effect.axes
    values = with_pairs(evidence, effect)
    body = _common_nodes(effect, model)
    reading = ComparedClasses.of(values[:, body] - values[:, body].mean(axis=1, keepdims=True))
    line = reading.along(values)
    is_column = axis.term.is_whole_column and axis.name not in model.features.dates

    candidates = list(_widest_first(line, body))
    high, low = candidates[0]
    if is_column:
        support = CommonSupport(evidence, axis, used)
        possible = next((nodes for nodes in candidates if not support.obstacle(*nodes)), None)
        if possible is None:
            return Contrast(high, low, reading, np.nan, obstacle=support.obstacle(high, low))
        high, low = possible

    is_additive = bool(model.predictor.fitted_effects)
    is_average = bool(pairs_with(model, axis)) if is_additive else not is_a_sum_of_columns(model)
    found = Contrast(high, low, reading, float(line[high] - line[low]), is_average)
    if is_additive or not (is_average and is_column):
        return found
    try:
        # An estimator's warnings would be about rows that nobody gave it.
        with warnings.catch_warnings(action="ignore"):
            return _measured_contrast(evidence, axis, found)
    except EstimatorError:  # It may also refuse such rows.
        return replace(found, gap=np.nan)


def pairs_with(model: Model, axis: TermAxis) -> list[Effect]:
    """Return the additive model's pairs that run along the same column, or the same part of a date."""
    return [
        each for each in model.predictor.fitted_effects if len(each.axes) == 2 and axis.name in each.names
    ]


def with_pairs(evidence: Evidence, effect: Effect) -> np.ndarray:
    """Return a curve's values with its pairs' added, averaged over the rows: (n_scores, n_nodes)."""
    [axis] = effect.axes
    values = np.array(effect.values)
    for pair in pairs_with(evidence.model, axis):
        side = pair.names.index(axis.name)
        other_shares = node_shares(evidence, pair).sum(axis=side)
        means = np.moveaxis(pair.values, side + 1, 1) @ other_shares
        own = pair.axes[side]
        values[:, :-1] += interpolate(means, own.place(_knots_along(axis, own)))
    return values


def _knots_along(axis: TermAxis, other: TermAxis) -> np.ndarray:
    """Return the axis's knots as another axis of the column counts them. A pair pools a code's levels."""
    ours = axis.term.expression
    theirs = other.term.expression
    if ours == theirs or not (isinstance(ours, Lookup) and isinstance(theirs, Lookup)):
        return np.asarray(axis.knots)
    codes = dict(zip(theirs.levels, theirs.values, strict=True))
    return np.array([codes.get(level, theirs.default) for level in ours.levels], dtype=np.intp)


def _common_nodes(effect: Effect, model: Model) -> np.ndarray:
    """Return the nodes at which many rows lie."""
    [axis] = effect.axes
    shares = np.asarray(effect.shares)[:-1]
    if is_code(effect, model) or not shares.any():
        return np.arange(len(shares))  # Shrinkage has already allowed for a level's few rows.
    if axis.term.cycle:
        return np.flatnonzero(shares > 0)
    if axis.shape != "levels":
        running = np.cumsum(shares) / shares.sum()
        first, last = np.searchsorted(running, [TAIL_SHARE, 1 - TAIL_SHARE]).clip(0, len(shares) - 1)
        if first < last:
            return first + np.flatnonzero(shares[first : last + 1] > 0)  # No row lies beside a code.
    return np.flatnonzero(shares >= min(COMMON_SHARE, np.sort(shares)[-2:][0]))


def _widest_first(line: np.ndarray, body: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield pairs of a higher and a lower node, the widest gap first. The first pair's gap may be 0."""
    highest = int(body[line[body].argmax()])
    lowest = int(body[line[body].argmin()])
    yield highest, lowest
    spread_out = body[np.linspace(0, len(body) - 1, MOST_NODES_TRIED).round().astype(int)]
    nodes = sorted({highest, lowest, *spread_out.tolist()})
    pairs = [(high, low) for high, low in permutations(nodes, 2) if line[high] > line[low]]
    yield from sorted(pairs, key=lambda pair: line[pair[1]] - line[pair[0]])


@np.errstate(all="ignore")
def _measured_contrast(evidence: Evidence, axis: TermAxis, found: Contrast) -> Contrast:
    """Return the contrast as the model predicts it for many more rows than its curve is averaged over."""
    model = evidence.model
    rows = background_rows(evidence, AVERAGED_ROWS)
    column = model.features.columns.index(axis.name)
    high, low = (
        outputs(model, with_column(rows, column, np.full(len(rows), _value_at_node(model, axis, node))))
        for node in (found.high, found.low)
    )
    if isinstance(model.family, Brier):
        label = 1 if found.reading.rival is None else found.reading.score
        above, below = (float(each[:, label].mean()) for each in (high, low))
        return replace(found, gap=above - below, probabilities=(above, below))
    return replace(found, gap=float(found.reading.along(as_scores(high) - as_scores(low)).mean()))


def _value_at_node(model: Model, axis: TermAxis, node: int) -> float:
    """Return the number, or the level's code, that a row holds at this node."""
    features = model.features
    lookup = axis.term.expression
    if isinstance(lookup, Lookup):
        return features.level_codes[axis.name][lookup.levels[node]] if node < len(lookup.levels) else -1
    transform = features.transforms.get(axis.name)
    return float(getattr(np, transform)(axis.knots[node]) if transform else axis.knots[node])
