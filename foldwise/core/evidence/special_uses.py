"""What a model makes of the columns that are more than a number or a category to it."""

from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.models.model import Model
from foldwise.core.preprocessing.steps.dates import Dates


def special_uses(model: Model) -> dict[str, list[str]]:
    """Return each column's uses, of `elapsed time`, its cycles, `span`, `trend`, `code`, `words`, `place`."""
    features = model.features
    uses: dict[str, list[str]] = {name: [] for name in features.columns}
    if not model.spec.any_column:
        return uses
    found = [(name, "elapsed time") for name in features.dates]
    for term in model.terms:
        if term.step == Dates.name and term.kind == "number":
            found += [(name, term.cycle or "span") for name in term.columns]
    for effect in model.predictor.fitted_effects:
        if effect.trend is not None and effect.trend.any():
            found.append((effect.columns[0], "trend"))
    found += [(name, "code") for name, levels in features.levels.items() if len(levels) > MOST_LEVELS]
    found += [(name, "words") for name in features.words]
    if model.params.get("pairs") != 0:
        found += [(name, "place") for place in features.places for name in place]
    for name, use in dict.fromkeys(found):
        uses[name].append(use)
    return uses
