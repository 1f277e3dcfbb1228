"""A model's effects in words."""

import numpy as np

from foldwise.core.evidence.effects import as_dates, is_date, level_names
from foldwise.core.models.effects import Effect, TermAxis
from foldwise.core.models.model import Model
from foldwise.report.formats import number

# Few rows lie further out than this, and a curve is least sure there.
OUTER_SHARE = 0.02
BODY = 0.1  # A sentence sets the tenth percentile against the ninetieth.
NEARLY_MONOTONE = 0.85  # The share of a curve's range that lies between its ends.


def multiplies(model: Model) -> bool:
    return model.family.log_link or bool(model.features.classes)


def scale_in_words(model: Model) -> str:
    features = model.features
    if features.classes:
        return f"Odds of {features.classes[1]}" if len(features.classes) == 2 else "Odds of a class"
    return f"{'Factor on' if multiplies(model) else 'Change in'} {features.target}"


def value_in_words(value: float, model: Model) -> str:
    return f"\u00d7{number(np.exp(value), 3)}" if multiplies(model) else number(value, 3, signed=True)


def knot_names(axis: TermAxis, model: Model) -> list[str]:
    if axis.shape == "levels":
        return level_names(axis, model)
    if is_date(axis, model):
        return as_dates(axis.knots)
    if (axis.knots % 1 == 0).all() and (np.abs(axis.knots) < 1e4).all():  # Such as years.
        return [f"{knot:.0f}" for knot in axis.knots]
    names = ([number(knot, digits) for knot in axis.knots.tolist()] for digits in range(4, 18))
    return next(each for each in names if len(set(each)) == len(each))


def leading_score(effect: Effect) -> int:
    """Beyond two classes, the one that the effect moves most."""
    values = effect.values.reshape(len(effect.values), -1)
    return int(np.average(np.square(values), axis=1, weights=effect.shares).argmax())


def effect_in_words(effect: Effect, model: Model) -> str:
    """Against the average row: at a curve's ends and its turn, or where a table is lowest and highest."""
    score = leading_score(effect)
    values = effect.values[score][(slice(-1),) * len(effect.axes)]
    names = [knot_names(axis, model) for axis in effect.axes]
    places = [int(values.argmin()), int(values.argmax())]
    if effect.shares is not None and effect.axes[0].shape != "levels":
        places = _landmarks(values, effect.shares[:-1])
    parts = []
    for place in dict.fromkeys(places):
        where = " with ".join(
            own[k] for own, k in zip(names, np.unravel_index(place, values.shape), strict=True)
        )
        word = {"levels": "for", "lines": "at", "steps": "from"}[effect.axes[0].shape]
        parts.append(f"{value_in_words(values.flat[place], model)} {word} {where}")
    if effect.shares is not None and effect.axes[0].shape != "levels" and effect.shares[-1] > OUTER_SHARE:
        parts.append(f"{value_in_words(effect.values[score, -1], model)} if blank")
    return (f"{model.features.classes[score]}: " if len(effect.values) > 1 else "") + ", ".join(parts)


def contrast_in_words(effect: Effect, model: Model) -> str:
    """The highest point of a column's effect against its lowest, among those where many rows lie."""
    score, (axis,), shares = leading_score(effect), effect.axes, np.asarray(effect.shares)[:-1]
    values, names = effect.values[score, :-1], knot_names(axis, model)
    if axis.shape == "levels":
        body = np.flatnonzero(shares >= min(OUTER_SHARE, np.sort(shares)[-2:][0]))
    else:
        running = np.cumsum(shares) / (shares.sum() or 1)
        first, last = np.searchsorted(running, [BODY, 1 - BODY]).clip(0, len(values) - 1)
        body = np.arange(first, last + 1) if first < last else np.arange(len(values))
        if shares.any():
            body = body[shares[body] > 0]  # No row lies at the knot beside a code.
    low, high = body[values[body].argmin()], body[values[body].argmax()]
    if not 0 < (gap := values[high] - values[low]) < np.inf:
        return ""
    features, factor = model.features, np.exp(min(gap, 700))
    if classes := features.classes:
        label = classes[score if len(classes) > 2 else 1]
        size = f"{number(factor, 3 if factor < 2 else 2)} times the odds of {label}"
    elif multiplies(model):
        more = f"{number(factor, 2)} times the" if factor >= 2 else f"{number(100 * (factor - 1), 2)}% more"
        size = f"{more} {features.target}"
    else:
        size = f"{number(gap, 3)} more {features.target}"
    return f"{names[high]}, against {names[low]}, goes with {size}"


def _landmarks(values: np.ndarray, shares: np.ndarray) -> list[int]:
    running = np.cumsum(shares) / (shares.sum() or 1)
    first, last = np.searchsorted(running, [OUTER_SHARE, 1 - OUTER_SHARE]).clip(0, len(values) - 1).tolist()
    first, last = (first, last) if first < last else (0, len(values) - 1)
    body = values[first : last + 1]
    if abs(body[-1] - body[0]) >= NEARLY_MONOTONE * np.ptp(body):
        return [first, last]
    return [first, first + int(np.abs(body - (body[0] + body[-1]) / 2).argmax()), last]
