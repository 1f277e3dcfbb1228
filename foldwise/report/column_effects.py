"""Describes in sentences what a column does to the prediction, whichever terms the model has made of it."""

import numpy as np

from foldwise.core.evidence.effects import is_date, pairs_of
from foldwise.core.evidence.explanation import ComparedClasses
from foldwise.core.interpretation.contrasts import TAIL_SHARE, pairs_with
from foldwise.core.interpretation.maps import PlaceMap
from foldwise.core.interpretation.words import StrongestWords
from foldwise.core.models.effects import Effect, TermAxis
from foldwise.core.models.model import Model
from foldwise.core.result import Result
from foldwise.core.wording import excerpt, listing
from foldwise.report.effect_labels import LONGEST_LEVEL, knot_names, multiplies, odds_in_words
from foldwise.report.formats import LARGEST_ODDS_RATIO, capitalized, number, percent

MOST_PARTNERS = 3
WORDS_NAMED = 3
DAYS_PER_YEAR = 365.25


def column_in_words(result: Result, column: str) -> str:
    """Return sentences on the column's effect, or "" if that is not known.

    A date is described by its strongest part.
    """
    interpretation = result.interpretation
    model = result.evidence.model
    place = interpretation.map_of(column)
    if place:
        return _place_in_words(result, place)
    if column in interpretation.words:
        # A whole text's own effect is only what its words leave unexplained, so the words are described.
        return _words_in_words(interpretation.words[column], model)
    effects = interpretation.effects_of(column)
    if not effects:
        return ""
    [axis] = effects[0].axes
    sentences = [_contrast_in_words(result, axis), *(trend_in_words(effect, model) for effect in effects)]
    return " ".join(filter(None, sentences))


def pairing_in_words(result: Result, column: str) -> str:
    """Return a sentence on the columns that this one acts with, or "" if it is in no pair or place."""
    interpretation = result.interpretation
    place = interpretation.map_of(column)
    if place and any(each.is_clear for each in interpretation.importance if each.column in place.columns):
        return location_in_words(place, column)
    pairs = [pair for pair in pairs_of(result.evidence.model) if column in pair.columns]
    if not pairs:
        return ""
    partners = [axis.name for pair in pairs for axis in pair.axes if axis.name != column]
    return f"Interacts with {listing(partners, MOST_PARTNERS)}."


def location_in_words(place: PlaceMap, column: str) -> str:
    """Return the sentence that refers a latitude to its longitude, or a longitude to its latitude."""
    [other] = (name for name in place.columns if name != column)
    return f"Forms a location together with {other}."


def trend_in_words(effect: Effect, model: Model) -> str:
    """Return a sentence on how a curve continues beyond the training rows, or "" if it stays level."""
    if effect.trend is None or not effect.trend.any():
        return ""
    [axis] = effect.axes
    if not is_date(axis, model):
        step, period = 1.0, "a unit"
    elif np.ptp(axis.knots) > DAYS_PER_YEAR / 2:
        step, period = DAYS_PER_YEAR, "a year"
    else:
        step, period = 1.0, "a day"
    classes = ComparedClasses.of(effect.trend[:, None])
    slope = float(classes.along(effect.trend)) * step
    # A percentage is used because a factor near 1 would be rounded to 1.
    percentage = f"{number(100 * np.expm1(slope), 2, signed=True)}%"
    size = percentage if multiplies(model) else number(slope, 3, signed=True)
    last = knot_names(axis, model)[-1]
    return (
        f"After {last}, the model continues the trend at {size} {period} in the {_outcome(classes, model)}."
    )


def _outcome(classes: ComparedClasses, model: Model) -> str:
    """Return the name of what an effect changes, such as `odds of y = yes` or `predicted price`."""
    return odds_in_words(classes, model) if model.features.classes else f"predicted {model.features.target}"


def _contrast_in_words(result: Result, axis: TermAxis) -> str:
    """Return sentences that compare rows at two values of a column, or "" if their predictions are equal."""
    model = result.evidence.model
    contrast = result.interpretation.contrast(axis.name)
    if contrast.obstacle:
        return (
            f"The effect of {axis.name} cannot be separated from that of {contrast.obstacle}, because rows "
            "that differ in one also differ in the other."
        )
    if not 0 < contrast.gap < np.inf:
        return ""
    high = _condition(axis, contrast.high, model)
    low = _condition(axis, contrast.low, model)
    subject = capitalized(("on average, " if contrast.is_average else "") + f"rows with {high}")
    if contrast.probabilities:
        features = model.features
        label = features.classes[1 if contrast.reading.rival is None else contrast.reading.score]
        above, below = map(percent, contrast.probabilities)
        text = (
            f"{subject} have a probability of {above} that {features.target} = {label}, compared with "
            f"{below} for {low}."
        )
    else:
        text = _comparison(result, subject, low, contrast.gap, contrast.reading)
    if is_date(axis, model):
        text += " This is the long-term change, apart from any daily, weekly or yearly pattern."
    partners = [name for pair in pairs_with(model, axis) for name in pair.names if name != axis.name]
    if partners:
        text += f" The size of this effect depends on {listing(partners, MOST_PARTNERS)}."
    return text


def _condition(axis: TermAxis, node: int, model: Model) -> str:
    """Return what the rows at one node hold, such as `age = 30` or `ordered on Monday`."""
    value = excerpt(knot_names(axis, model)[node], LONGEST_LEVEL)
    term = axis.term
    if term.cycle:
        return f"{term.columns[0]} {'at' if term.cycle == 'time of day' else 'on'} {value}"
    return f"{value} {axis.name}" if term.is_derived else f"{axis.name} = {value}"


def _comparison(result: Result, subject: str, reference: str, gap: float, classes: ComparedClasses) -> str:
    """Return sentences on how far the `subject` rows lie above the `reference` rows.

    `gap` is positive, and on the scale of the link.
    """
    model = result.evidence.model
    outcome = _outcome(classes, model)
    factor = np.exp(min(gap, 700))
    remark = ""
    if model.features.classes and factor > LARGEST_ODDS_RATIO:
        size = f"over {LARGEST_ODDS_RATIO:,} times the {outcome}"
        if result.interpretation.separates(classes):
            size = f"far higher {outcome}"
            remark = (
                " The model separates these two classes almost perfectly, so an odds ratio is meaningless."
            )
    elif model.features.classes or (multiplies(model) and factor >= 2):
        # The factor's further digits would be lost in the rounding of the two values.
        rounded = factor if factor < 2 else float(f"{factor:.2g}")
        size = f"{number(rounded, 3)} times the {outcome}"
    elif multiplies(model):
        size = f"a {outcome} that is {number(100 * (factor - 1), 2)}% higher"
    else:
        size = f"a {outcome} that is {number(gap, 3)} higher"
    return f"{subject} have {size}, compared with {reference}.{remark}"


def _words_in_words(strongest: StrongestWords, model: Model) -> str:
    """Return sentences on the words that raise the prediction most, and on those that lower it most."""
    classes = ComparedClasses.of(strongest.values)
    values = classes.along(strongest.values)
    order = np.argsort(-values, kind="stable")
    least = np.abs(values).max() / 5  # A word that is weaker than this is likely to be noise.
    raising = [f"“{strongest.words[j]}”" for j in order[:WORDS_NAMED] if values[j] > least]
    lowering = [f"“{strongest.words[j]}”" for j in order[::-1][:WORDS_NAMED] if values[j] < -least]
    article = "" if model.features.classes else "a "
    return " ".join(
        f"Rows whose {strongest.column} contains {' or '.join(words)} have {article}{direction} "
        f"{_outcome(classes, model)}."
        for words, direction in ((raising, "higher"), (lowering, "lower"))
        if words
    )


def _place_in_words(result: Result, place: PlaceMap) -> str:
    """Return sentences that compare a high cell of the map with a low one, or "" if they are equal.

    A tenth of the rows lie beyond each of the two cells.
    """
    classes = ComparedClasses.of(place.values, place.shares)
    values = classes.along(place.values)
    order = np.argsort(values)
    cumulative_share = np.cumsum(place.shares[order]) / place.shares.sum()
    low, high = order[np.searchsorted(cumulative_share, [TAIL_SHARE, 1 - TAIL_SHARE])]
    gap = values[high] - values[low]
    if not 0 < gap < np.inf:
        return ""
    digits = max(int(np.ceil(-np.log10(place.cell_size[0]))), 0)
    highest, lowest = (", ".join(f"{each:.{digits}f}" for each in place.centres[k]) for k in (high, low))
    subject = f"Rows with ({', '.join(place.columns)}) near ({highest})"
    return _comparison(result, subject, f"rows near ({lowest})", gap, classes)
