"""Describes a model's effects in words."""

from decimal import ROUND_CEILING, Context

import numpy as np

from foldwise.core.evidence.effects import as_dates, is_date, level_names
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.explanation import ComparedClasses, Contrast
from foldwise.core.interpretation.contrasts import BODY
from foldwise.core.interpretation.maps import PlaceMap
from foldwise.core.interpretation.support import rows_near
from foldwise.core.interpretation.words import StrongestWords
from foldwise.core.models.effects import Effect, TermAxis
from foldwise.core.models.model import Model
from foldwise.core.preprocessing.expressions import DAYS_BEFORE_MONTH, Cycle
from foldwise.core.wording import excerpt, listing
from foldwise.report.formats import column_numbers, number, percent

LEAST_SHARE_OF_A_CELL = 0.01  # A pair's estimate is least certain in cells with fewer of the rows.
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
DAYS_PER_YEAR = 365.25
LONGEST_LEVEL = 60
WORDS_NAMED = 3


def multiplies(model: Model) -> bool:
    """Return whether the model's effects are shown as factors, as they are for a log link or for odds."""
    return model.family.log_link or bool(model.features.classes)


def scale_in_words(model: Model) -> str:
    """Return the label for an effect's values, such as `Odds of yes` or `Change in price`."""
    features = model.features
    if features.classes:
        return f"Odds of {features.classes[1]}" if len(features.classes) == 2 else "Weight of a class"
    return f"{'Factor on' if multiplies(model) else 'Change in'} {features.target}"


def scale_of_score(model: Model, score: int) -> str:
    """Return the label for the values of one score. Beyond two classes it names that score's class."""
    classes = model.features.classes
    return f"Weight of {classes[score]}" if len(classes) > 2 else scale_in_words(model)


def value_in_words(value: float, model: Model) -> str:
    """Return a value on the scale of the link as a factor, or else as a signed difference."""
    return f"\u00d7{number(np.exp(value), 3)}" if multiplies(model) else number(value, 3, signed=True)


def knot_names(axis: TermAxis, model: Model) -> list[str]:
    """Return a label for each of the axis's levels or knots. Numbers get enough digits to tell them apart."""
    if axis.shape == "levels":
        return level_names(axis, model)
    if axis.term.cycle:
        return [cycle_name(knot, axis.term.cycle) for knot in axis.knots.tolist()]
    if is_date(axis, model):
        whole = np.ceil if axis.shape == "steps" else np.floor
        return as_dates(whole(axis.knots) if np.ptp(axis.knots) > len(axis.knots) else axis.knots)
    if (axis.knots % 1 == 0).all() and (np.abs(axis.knots) < 1e4).all():  # Such as years.
        return [f"{knot:.0f}" for knot in axis.knots]
    names = (column_numbers(_knots_to_print(axis, digits), digits) for digits in range(4, 18))
    return next(each for each in names if len(set(each)) == len(each))


def _knots_to_print(axis: TermAxis, digits: int) -> list[float]:
    """Return the knots to print. A step's knot is rounded up, since a number below it is on another step."""
    if axis.shape != "steps":
        return list(axis.knots.tolist())
    upwards = Context(digits, ROUND_CEILING)
    return [float(upwards.create_decimal(repr(knot))) for knot in axis.knots.tolist()]


def cycle_name(value: float, cycle: Cycle) -> str:
    """Return a time of day in hours as `09:30`, or a time of year in days as `1 Mar`."""
    if cycle == "time of day":
        return "{:02}:{:02}".format(*divmod(round(60 * value), 60))
    day = round(value) % 366
    month = int(np.searchsorted(DAYS_BEFORE_MONTH, day, side="right")) - 1
    return f"{day - DAYS_BEFORE_MONTH[month] + 1} {MONTHS[month]}"


def leading_score(effect: Effect | PlaceMap) -> int:
    """Return the index of the score that the effect moves most. Up to two classes there is only one."""
    values = effect.values.reshape(len(effect.values), -1)
    mean_squares = np.average(np.square(values), axis=1, weights=effect.shares)
    return int(mean_squares.argmax())


def odds_in_words(reading: ComparedClasses, model: Model) -> str:
    """Return the name of the odds that a ComparedClasses refers to, such as `odds of a rather than c`."""
    classes = model.features.classes
    if reading.rival is None:
        return f"odds of {classes[1]}"
    return f"odds of {classes[reading.score]} rather than {classes[reading.rival]}"


def pair_in_words(pair: Effect, evidence: Evidence) -> str:
    """Return a clause on where a pair's effect is lowest and highest, among the cells with many rows."""
    model = evidence.model
    counts = rows_near(evidence, pair)
    second_largest_count = np.sort(counts[:-1, :-1], axis=None)[-2:][0]
    min_rows = min(LEAST_SHARE_OF_A_CELL * counts.sum(), second_largest_count)
    down, across = np.nonzero(counts[:-1, :-1] >= max(min_rows, 1))
    if not len(down):
        return ""
    reading = ComparedClasses.of(pair.values[:, down, across], counts[down, across])
    values = reading.along(pair.values[:, down, across])
    first, second = (knot_names(axis, model) for axis in pair.axes)
    preposition = {"levels": "for", "lines": "at", "steps": "from"}[pair.axes[0].shape]
    cells = [
        f"{value_in_words(values[k], model)} {preposition} {first[down[k]]} with {second[across[k]]}"
        for k in dict.fromkeys([values.argmin(), values.argmax()])
    ]
    return ("" if reading.rival is None else f"{odds_in_words(reading, model)}: ") + ", ".join(cells)


def contrast_in_words(found: Contrast, axis: TermAxis, model: Model) -> str:
    """Return the clause that sets one value of a column against another, or "" if they do not differ."""
    if found.obstacle:
        return f"it is tied to {found.obstacle}, so no rows differ in it alone"
    names = knot_names(axis, model)
    highest, lowest = (excerpt(names[k], LONGEST_LEVEL) for k in (found.high, found.low))
    if axis.term.is_derived and not axis.term.cycle:
        highest += f" {axis.name}"
    if found.probabilities and found.gap > 0:
        label = model.features.classes[1 if found.reading.rival is None else found.reading.score]
        above, below = map(percent, found.probabilities)
        clause = f"{highest}, against {lowest}, goes with a probability of {label} of {above} against {below}"
    else:
        clause = _contrast_clause(highest, lowest, found.gap, found.reading, model)
    return clause and clause + " on average" * found.is_average


def trend_in_words(effect: Effect, model: Model) -> str:
    """Return a clause on how a curve continues beyond the training rows, or "" if it stays level."""
    if effect.trend is None or not effect.trend.any():
        return ""
    [axis] = effect.axes
    reading = ComparedClasses.of(effect.trend[:, None])
    days, period = (DAYS_PER_YEAR, "a year") if np.ptp(axis.knots) > DAYS_PER_YEAR / 2 else (1, "a day")
    step = days if is_date(axis, model) else 1
    slope = float(reading.along(effect.trend)) * step
    # A factor near 1 would be rounded to 1.
    size = (
        f"{number(100 * np.expm1(slope), 2, signed=True)}%"
        if multiplies(model)
        else number(slope, 3, signed=True)
    )
    of_what = f" in the {odds_in_words(reading, model)}" if model.features.classes else ""
    per = period if is_date(axis, model) else "a unit"
    return f"after {knot_names(axis, model)[-1]} its trend goes on, at {size} {per}{of_what}"


def words_in_words(found: StrongestWords, model: Model) -> str:
    """Return a clause that names the words that raise the prediction most, and those that lower it most."""
    reading = ComparedClasses.of(found.values)
    values = reading.along(found.values)
    order = np.argsort(-values, kind="stable")
    least = np.abs(values).max() / 5  # A word that is weaker than this is likely to be noise.
    raising = [f"“{found.words[j]}”" for j in order[:WORDS_NAMED] if values[j] > least]
    lowering = [f"“{found.words[j]}”" for j in order[::-1][:WORDS_NAMED] if values[j] < -least]
    what = odds_in_words(reading, model) if model.features.classes else model.features.target
    clauses = [
        f"{listing(words)} {'go' if len(words) > 1 else 'goes'} with {way} {what}"
        for words, way in ((raising, "higher"), (lowering, "lower"))
        if words
    ]
    return "; ".join(clauses)


def place_in_words(found: PlaceMap, model: Model) -> str:
    """Return a clause that compares a high cell of the map with a low one.

    A tenth of the rows lie beyond each of the two cells.
    """
    reading = ComparedClasses.of(found.values, found.shares)
    values = reading.along(found.values)
    order = np.argsort(values)
    cumulative_share = np.cumsum(found.shares[order]) / found.shares.sum()
    low, high = order[np.searchsorted(cumulative_share, [BODY, 1 - BODY])]
    digits = max(int(np.ceil(-np.log10(found.cell_size[0]))), 0)
    highest, lowest = (", ".join(f"{each:.{digits}f}" for each in found.centres[k]) for k in (high, low))
    gap = values[high] - values[low]
    return _contrast_clause(f"a place near ({highest})", f"one near ({lowest})", gap, reading, model)


def _contrast_clause(highest: str, lowest: str, gap: float, reading: ComparedClasses, model: Model) -> str:
    """Return the clause for two values whose effects differ by `gap`, on the scale of the link.

    It is empty unless the gap is positive and finite.
    """
    if not 0 < gap < np.inf:
        return ""
    features = model.features
    factor = np.exp(min(gap, 700))
    if factor >= 100:  # Its further digits would be lost in the rounding of the two values.
        factor = float(f"{factor:.2g}")
    if features.classes:
        size = f"{number(factor, 3 if factor < 2 else 2)} times the {odds_in_words(reading, model)}"
    elif multiplies(model):
        more = f"{number(factor, 2)} times the" if factor >= 2 else f"{number(100 * (factor - 1), 2)}% more"
        size = f"{more} {features.target}"
    else:
        size = f"{number(gap, 3)} more {features.target}"
    return f"{highest}, against {lowest}, goes with {size}"
