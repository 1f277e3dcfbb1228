"""What one column does to the prediction, in a clause, whichever terms the model has made of it."""

from foldwise.core.evidence.effects import is_date
from foldwise.core.result import Result
from foldwise.report.curves import contrast_in_words, place_in_words, trend_in_words, words_in_words


def column_in_words(result: Result, column: str) -> str:
    """Return the clause, or nothing if the effect is not known. A date is told by its strongest part."""
    found = result.interpretation
    model = result.evidence.model
    place = found.map_of(column)
    if place:
        return place_in_words(place, model)
    effects = found.effects_of(column)
    if column in found.words:
        # A whole text's own effect is only what its words leave over, so it is no contrast between texts.
        return words_in_words(found.words[column], model)
    if not effects:
        return ""
    contrast = contrast_in_words(effects[0], model)
    if contrast and column in model.features.dates and is_date(effects[0].axes[0], model):
        contrast = f"over time, {contrast}"
    clauses = [contrast, *(trend_in_words(effect, model) for effect in effects)]
    return "; ".join(filter(None, clauses))
