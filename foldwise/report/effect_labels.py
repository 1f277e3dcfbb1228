"""Labels for a model's effects: their scale, their values, and the knots and levels at which they lie."""

from decimal import ROUND_CEILING, Context

import numpy as np

from foldwise.core.evidence.effects import as_dates, is_date, level_names
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.explanation import ComparedClasses
from foldwise.core.interpretation.maps import PlaceMap
from foldwise.core.interpretation.support import rows_near
from foldwise.core.models.effects import Effect, TermAxis
from foldwise.core.models.model import Model
from foldwise.core.preprocessing.expressions import DAYS_BEFORE_MONTH, Cycle
from foldwise.report.formats import column_numbers, factor, number

LEAST_SHARE_OF_A_CELL = 0.01  # A pair's estimate is least certain in cells with fewer of the rows.
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
LONGEST_LEVEL = 60


def multiplies(model: Model) -> bool:
    """Return whether the model's effects are shown as factors, as they are for a log link or for odds."""
    return model.family.log_link or bool(model.features.classes)


def scale_in_words(model: Model) -> str:
    """Return the label for an effect's values, such as `Odds ratio for yes` or `Change in price`."""
    features = model.features
    if features.classes:
        is_binary = len(features.classes) == 2
        return f"Odds ratio for {features.classes[1]}" if is_binary else "Factor for each class"
    return f"{'Factor on' if multiplies(model) else 'Change in'} {features.target}"


def scale_of_score(model: Model, score: int) -> str:
    """Return the label for the values of one score. Beyond two classes it names that score's class."""
    classes = model.features.classes
    return f"Factor for {classes[score]}" if len(classes) > 2 else scale_in_words(model)


def value_in_words(value: float, model: Model) -> str:
    """Return a value on the scale of the link as a factor, or else as a signed difference."""
    if not multiplies(model):
        return number(value, 3, signed=True)
    return factor(value, is_odds_ratio=bool(model.features.classes))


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


def odds_in_words(compared: ComparedClasses, model: Model) -> str:
    """Return the name of the odds between the compared classes, such as `odds of y = a rather than c`."""
    classes = model.features.classes
    target = model.features.target
    if compared.rival is None:
        return f"odds of {target} = {classes[1]}"
    return f"odds of {target} = {classes[compared.score]} rather than {classes[compared.rival]}"


def pair_in_words(pair: Effect, evidence: Evidence) -> str:
    """Return sentences on where a pair's effect is lowest and highest, among the cells with many rows."""
    model = evidence.model
    counts = rows_near(evidence, pair)
    second_largest_count = np.sort(counts[:-1, :-1], axis=None)[-2:][0]
    min_rows = min(LEAST_SHARE_OF_A_CELL * counts.sum(), second_largest_count)
    down, across = np.nonzero(counts[:-1, :-1] >= max(min_rows, 1))
    if not len(down):
        return ""
    compared = ComparedClasses.of(pair.values[:, down, across], counts[down, across])
    values = compared.along(pair.values[:, down, across])

    def cell_in_words(k: int) -> str:
        conditions = (
            f"{axis.name} {'≥' if axis.shape == 'steps' else '='} {knot_names(axis, model)[node]}"
            for axis, node in zip(pair.axes, (down[k], across[k]), strict=True)
        )
        return f"{value_in_words(values[k], model)} where {' and '.join(conditions)}"

    sentences = [] if compared.rival is None else [f"Factor on the {odds_in_words(compared, model)}."]
    if values.argmin() != values.argmax():
        sentences.append(f"Lowest: {cell_in_words(int(values.argmin()))}.")
    sentences.append(f"Highest: {cell_in_words(int(values.argmax()))}.")
    return " ".join(sentences)
