"""Describes in a clause what one column does to the prediction, whichever terms the model has made of it."""

from foldwise.core.evidence.effects import is_date, pairs_of
from foldwise.core.interpretation.contrasts import pairs_with
from foldwise.core.result import Result
from foldwise.core.wording import listing
from foldwise.report.curves import contrast_in_words, place_in_words, trend_in_words, words_in_words

MOST_PARTNERS = 3


def column_in_words(result: Result, column: str) -> str:
    """Return a clause on the column's effect, or "" if that is not known.

    A date is described by its strongest part.
    """
    interpretation = result.interpretation
    model = result.evidence.model
    place = interpretation.map_of(column)
    if place:
        return place_in_words(place, model)
    effects = interpretation.effects_of(column)
    if column in interpretation.words:
        # A whole text's own effect is only what its words leave unexplained, so the words are described.
        return words_in_words(interpretation.words[column], model)
    if not effects:
        return ""
    [axis] = effects[0].axes
    strongest = interpretation.contrast(axis.name)
    contrast = contrast_in_words(strongest, axis, model)
    if contrast and column in model.features.dates and is_date(axis, model):
        contrast = f"over time, {contrast}"
    partners = [name for pair in pairs_with(model, axis) for name in pair.names if name != axis.name]
    if contrast and partners and not strongest.obstacle:
        contrast += f", depending on {listing(partners, MOST_PARTNERS)}"
    clauses = [contrast, *(trend_in_words(effect, model) for effect in effects)]
    return "; ".join(filter(None, clauses))


def pairing_in_words(result: Result, column: str) -> str:
    """Return the clause for a column that acts together with others, or "" if it is in no pair or place."""
    interpretation = result.interpretation
    place = interpretation.map_of(column)
    if place and any(each.is_clear for each in interpretation.importance if each.column in place.columns):
        return f"one place with {next(name for name in place.columns if name != column)}"
    pairs = [pair for pair in pairs_of(result.evidence.model) if column in pair.columns]
    partners = [axis.name for pair in pairs for axis in pair.axes if axis.name != column]
    if not pairs:
        return ""
    return f"acts in {'a pair' if len(pairs) == 1 else 'pairs'} with {listing(partners, MOST_PARTNERS)}"
