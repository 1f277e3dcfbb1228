"""The levels of the `known` categories, and which of them the model has learned an effect for."""

from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError
from foldwise.core.forecasting.panel import ForecastInputs, Panel

MOST_LEVELS = 30


def with_levels_found(inputs: ForecastInputs, rows: pd.DataFrame, has_target: pd.Series) -> ForecastInputs:
    """Return the inputs of a training, with the levels and the reference level of each known category.

    The reference is the blank if the history has blanks, or else its commonest level.
    """
    known = dict(inputs.known)
    references: dict[str, str | None] = {}
    for name in (name for name in known if rows[name].dtype.kind != "f"):
        levels = _levels(rows[name])
        _require_few(name, len(levels))
        past = rows[name][has_target]
        past_levels = set(_levels(past))
        references[name] = None if past.hasnans else next(each for each in levels if each in past_levels)
        known[name] = tuple(sorted(set(levels) - {references[name]}))
    return replace(inputs, known=known, references=references)


def with_unlearned_levels(panel: Panel) -> Panel:
    """Return a training's panel, whose inputs now name the levels that no period with a target has."""
    has_target = ~np.isnan(panel.y)
    unlearned = {}
    for name, levels in panel.inputs.categories.items():
        past_codes = np.unique(panel.columns[name][has_target])
        unlearned[name] = tuple(level for code, level in enumerate(levels) if code not in past_codes)
    return replace(panel, inputs=replace(panel.inputs, unlearned=unlearned))


def with_new_levels(inputs: ForecastInputs, rows: pd.DataFrame) -> ForecastInputs:
    """Return a trained model's inputs, with the rows' other levels added as unlearned ones.

    Each gets a regressor, so that its effect on the history is not taken for a change of the series' level.
    """
    known = dict(inputs.known)
    references = dict(inputs.references)
    unlearned = dict(inputs.unlearned)
    for name, levels in inputs.categories.items():
        others = rows[name][~rows[name].astype(str).isin(levels)]
        found = _levels(others)
        if name not in references:
            # A version that did not record its reference has it as the commonest value outside its levels.
            is_level = found and others.value_counts().max() > others.isna().sum()
            references[name] = found[0] if is_level else None
        new = tuple(level for level in found if level != references[name])
        _require_few(name, len(new))
        known[name] = levels + new
        unlearned[name] = unlearned.get(name, ()) + new
    return replace(inputs, known=known, references=references, unlearned=unlearned)


def _levels(column: pd.Series) -> list[str]:
    """Return the column's levels, the commonest first."""
    return list(column.dropna().astype(str).value_counts().index)


def _require_few(name: str, n_levels: int) -> None:
    if n_levels > MOST_LEVELS:
        raise InputError(
            f"The known column {name!r} has {n_levels:,} levels, but at most {MOST_LEVELS} are allowed. "
            "Combine the rare levels with --query."
        )
