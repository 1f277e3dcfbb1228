"""A model's effects in words."""

import numpy as np

from foldwise.core.evidence.effects import as_dates, is_code, is_date, level_names
from foldwise.core.interpretation.maps import PlaceMap
from foldwise.core.interpretation.words import StrongestWords
from foldwise.core.models.effects import Effect, TermAxis
from foldwise.core.models.model import Model
from foldwise.core.preprocessing.expressions import DAYS_BEFORE_MONTH, Cycle
from foldwise.core.wording import excerpt, listing
from foldwise.report.formats import number

# Few rows lie further out than this, and a curve is least sure there.
OUTER_SHARE = 0.02
BODY = 0.1  # A sentence sets the tenth percentile against the ninetieth.
NEARLY_MONOTONE = 0.85  # The share of a curve's range that lies between its ends.
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
DAYS_PER_YEAR = 365.25
LONGEST_LEVEL = 60
WORDS_NAMED = 3


def multiplies(model: Model) -> bool:
    return model.family.log_link or bool(model.features.classes)


def scale_in_words(model: Model) -> str:
    features = model.features
    if features.classes:
        return f"Odds of {features.classes[1]}" if len(features.classes) == 2 else "Odds of a class"
    return f"{'Factor on' if multiplies(model) else 'Change in'} {features.target}"


def scale_of_score(model: Model, score: int) -> str:
    """Return what one score's values measure. Beyond two classes that names its class."""
    classes = model.features.classes
    return f"Odds of {classes[score]}" if len(classes) > 2 else scale_in_words(model)


def value_in_words(value: float, model: Model) -> str:
    return f"\u00d7{number(np.exp(value), 3)}" if multiplies(model) else number(value, 3, signed=True)


def knot_names(axis: TermAxis, model: Model) -> list[str]:
    if axis.shape == "levels":
        return level_names(axis, model)
    if axis.term.cycle:
        return [cycle_name(knot, axis.term.cycle) for knot in axis.knots.tolist()]
    if is_date(axis, model):
        return as_dates(np.floor(axis.knots) if np.ptp(axis.knots) > len(axis.knots) else axis.knots)
    if (axis.knots % 1 == 0).all() and (np.abs(axis.knots) < 1e4).all():  # Such as years.
        return [f"{knot:.0f}" for knot in axis.knots]
    names = ([number(knot, digits) for knot in axis.knots.tolist()] for digits in range(4, 18))
    return next(each for each in names if len(set(each)) == len(each))


def cycle_name(value: float, cycle: Cycle) -> str:
    """Return a time of day in hours as `09:30`, or a time of year in days as `1 Mar`."""
    if cycle == "time of day":
        return "{:02}:{:02}".format(*divmod(round(60 * value), 60))
    day = round(value) % 366
    month = int(np.searchsorted(DAYS_BEFORE_MONTH, day, side="right")) - 1
    return f"{day - DAYS_BEFORE_MONTH[month] + 1} {MONTHS[month]}"


def leading_score(effect: Effect | PlaceMap) -> int:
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
    if is_code(effect, model):
        body = np.arange(len(values))  # Shrinkage has already allowed for a level's few rows.
    elif axis.term.cycle:
        body = np.flatnonzero(shares > 0)
    elif axis.shape == "levels":
        body = np.flatnonzero(shares >= min(OUTER_SHARE, np.sort(shares)[-2:][0]))
    else:
        running = np.cumsum(shares) / (shares.sum() or 1)
        first, last = np.searchsorted(running, [BODY, 1 - BODY]).clip(0, len(values) - 1)
        body = np.arange(first, last + 1) if first < last else np.arange(len(values))
        if shares.any():
            body = body[shares[body] > 0]  # No row lies at the knot beside a code.
    low, high = body[values[body].argmin()], body[values[body].argmax()]
    highest, lowest = (excerpt(names[k], LONGEST_LEVEL) for k in (high, low))
    if axis.term.is_derived and not axis.term.cycle:
        highest += f" {axis.name}"
    return _contrast(highest, lowest, values[high] - values[low], score, model)


def trend_in_words(effect: Effect, model: Model) -> str:
    """Return how a curve goes on beyond the training rows, or nothing if it stays level."""
    if effect.trend is None or not effect.trend.any():
        return ""
    [axis] = effect.axes
    score = int(np.abs(effect.trend).argmax())
    days, period = (DAYS_PER_YEAR, "a year") if np.ptp(axis.knots) > DAYS_PER_YEAR / 2 else (1, "a day")
    step = days if is_date(axis, model) else 1
    slope = effect.trend[score] * step
    # A factor near 1 would be rounded to 1.
    size = (
        f"{number(100 * np.expm1(slope), 2, signed=True)}%"
        if multiplies(model)
        else number(slope, 3, signed=True)
    )
    classes = model.features.classes
    of_what = f" in the odds of {classes[score if len(classes) > 2 else 1]}" if classes else ""
    per = period if is_date(axis, model) else "a unit"
    return f"after {knot_names(axis, model)[-1]} its trend goes on, at {size} {per}{of_what}"


def words_in_words(found: StrongestWords, model: Model) -> str:
    """Return the words that raise the prediction most, and those that lower it most."""
    classes = model.features.classes
    score = int(np.abs(found.values).max(axis=1).argmax())
    values = found.values[score]
    order = np.argsort(-values, kind="stable")
    least = np.abs(values).max() / 5  # Beside the strongest word, such a one is likely to be noise.
    raising = [f"“{found.words[j]}”" for j in order[:WORDS_NAMED] if values[j] > least]
    lowering = [f"“{found.words[j]}”" for j in order[::-1][:WORDS_NAMED] if values[j] < -least]
    what = f"odds of {classes[score if len(classes) > 2 else 1]}" if classes else model.features.target
    clauses = [
        f"{listing(words)} {'go' if len(words) > 1 else 'goes'} with {way} {what}"
        for words, way in ((raising, "higher"), (lowering, "lower"))
        if words
    ]
    return "; ".join(clauses)


def place_in_words(found: PlaceMap, model: Model) -> str:
    """Return a high cell of the map against a low one. A tenth of the rows lie beyond each."""
    score = leading_score(found)
    order = np.argsort(found.values[score])
    running = np.cumsum(found.shares[order]) / found.shares.sum()
    low, high = order[np.searchsorted(running, [BODY, 1 - BODY])]
    digits = max(int(np.ceil(-np.log10(found.cell_size[0]))), 0)
    highest, lowest = (", ".join(f"{each:.{digits}f}" for each in found.centres[k]) for k in (high, low))
    gap = found.values[score, high] - found.values[score, low]
    return _contrast(f"a place near ({highest})", f"one near ({lowest})", gap, score, model)


def _contrast(highest: str, lowest: str, gap: float, score: int, model: Model) -> str:
    if not 0 < gap < np.inf:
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
    return f"{highest}, against {lowest}, goes with {size}"


def _landmarks(values: np.ndarray, shares: np.ndarray) -> list[int]:
    running = np.cumsum(shares) / (shares.sum() or 1)
    first, last = np.searchsorted(running, [OUTER_SHARE, 1 - OUTER_SHARE]).clip(0, len(values) - 1).tolist()
    first, last = (first, last) if first < last else (0, len(values) - 1)
    body = values[first : last + 1]
    if abs(body[-1] - body[0]) >= NEARLY_MONOTONE * np.ptp(body):
        return [first, last]
    return [first, first + int(np.abs(body - (body[0] + body[-1]) / 2).argmax()), last]
