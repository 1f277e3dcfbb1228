"""A model as tables that can be applied by hand, each with its instructions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.data.clocks import UTC
from foldwise.core.data.features import Features, as_dates, spelling
from foldwise.core.data.missing_codes import SCORED_CODES
from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.exposures import level_exposures
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import Tree
from foldwise.core.preprocessing.steps.dates import Dates
from foldwise.core.tasks import CLUSTERING, DECOMPOSITION
from foldwise.core.tasks.classification import predict_classes
from foldwise.export.entries import Entry, EntryKey, entries, level_place

KINDS = {
    "base": "Every row takes this.",
    "level": "For a cell that holds this level, in any case or spacing.",
    "blank": "For a blank cell, in place of the column's other entries.",
    "code": "For a cell that holds the missing-value code in `level`, in place of the column's other "
    "entries.",
    "other": "For a level that is not listed. Also for a blank, if the column has no entry for blanks.",
    "per unit": "Multiply it by the term's value or, for a relativity, raise it to that power.",
    "fill": "For a blank cell or, if `level` has a missing-value code, for a cell that holds it. Also put "
    "`at` in the cell's place in every term.",
    "knot": "For the number `at`. Between two knots interpolate, and beyond them take the nearest. "
    "Interpolate a relativity's logarithm.",
    "from": "For the numbers from `at` up to the next entry's. The first also takes those below it.",
    "trend": "For a number above `at`, as well as the column's last entry. Multiply it by the number minus "
    "`at` or, for a relativity, raise it to that power.",
    "word": "For a text that holds this word, or these two in a row, however often. Divide it by the square "
    "root of the number of words in the text or, for a relativity, raise it to 1 over that root.",
}
CYCLES = {
    "time of day": "The hours since midnight, so that 09:30 is 9.5.",
    "weekday": "The day of the week.",
    "time of year": "The days since 1 January, counted as in a leap year, so that 1 March is always 60.",
}
WORDS = (
    "Put the text in lower case, and split it at spaces and punctuation. In Chinese, Japanese, Thai, Lao, "
    "Khmer and Burmese each character is a word. A word that is not listed adds nothing, but counts in the "
    "number of words."
)


@dataclass(frozen=True)
class ScorecardScale:
    """The scale of a scorecard.

    A row scores `points` when the odds against the positive class are `odds` to 1. Each doubling of those
    odds adds `double` points.
    """

    points: float = 600
    odds: float = 50
    double: float = 20

    def __post_init__(self) -> None:
        if not (math.isfinite(self.points) and 0 < self.odds < math.inf and 0 < self.double < math.inf):
            raise InputError("A scorecard's points must be finite. `odds` and `double` must be above 0.")

    @classmethod
    def asked(cls, points: float | None, odds: float | None, double: float | None) -> "ScorecardScale | None":
        """Return a scale with the given settings and defaults for the rest, or None if none is given."""
        given = {"points": points, "odds": odds, "double": double}
        settings = {name: value for name, value in given.items() if value is not None}
        return cls(**settings) if settings else None


@dataclass(frozen=True)
class Sheet:
    """One exported table. `how` tells the reader how to apply its rows."""

    name: str
    how: str
    rows: pd.DataFrame


def sheets(evidence: Evidence, scale: ScorecardScale) -> list[Sheet]:
    """Return the model's tables, with the easiest to apply first.

    A tree has only its rules. Any other model has coefficients, after a scorecard if it has two classes or
    after relativities if it has a log link.
    """
    model = evidence.model
    if isinstance(model.predictor, Tree):
        return [_rule_sheet(model.predictor, model)]
    model_entries = entries(model)
    places = _place_columns(model_entries)
    effects = np.array([each.effects for each in model_entries])
    model_sheets = [_coefficient_sheet(model, places, effects)]
    if model.family.log_link:
        rows = places.assign(relativity=np.exp(effects[:, 0]), exposure=_exposures(evidence, model_entries))
        how = f"Multiply the row's entries{_exposure_phrase(model, ', and its ')}. That is the prediction."
        model_sheets.insert(0, Sheet("Relativities", how, rows))
    if len(model.features.classes) == 2:
        model_sheets.insert(0, _scorecard_sheet(model, scale, places, effects[:, 0]))
    return model_sheets


def notes(model: Model, made: list[Sheet]) -> Iterator[tuple[str, str]]:
    """Yield a heading and an explanation for each thing that a reader needs to apply the sheets."""
    yield from ((sheet.name, sheet.how) for sheet in made)
    rows = made[0].rows
    used_kinds = {*rows.get("kind", ()), *rows.get("kind_2", ())}
    yield from ((f"Kind: {kind}", words) for kind, words in KINDS.items() if kind in used_kinds)
    if "column_2" in rows:
        yield (
            "Pairs",
            "An entry with a second column is looked up by both. Each column's own entry applies too.",
        )
    if any(column.kind == "date" for column in model.inputs):
        yield "Dates", "A date counts as the days since 1 January 1970 in UTC, with the fraction of a day."
    for name, limits in model.features.date_ranges.items():
        earliest, latest = as_dates(np.array(limits))
        yield f"Placeholders in {name}", f"A date before {earliest} or after {latest} counts as a blank."
    for cycle, meaning in CYCLES.items():
        if any(term.cycle == cycle for term in model.terms):
            yield cycle.capitalize(), f"{meaning} Read it from the local time, as it was written."
    for column in model.inputs:
        if column.name in model.features.dates and column.zone:
            moved = "any time with a zone" if column.zone == UTC else "a time in UTC"
            yield f"Clock of {column.name}", f"Training was in {column.zone}. First move {moved} there."
    if any(term.step == Dates.name and term.is_derived and not term.cycle for term in model.terms):
        yield "Days from, to", "The second date minus the first, in days. It is blank if either is."
    for category in model.encoding.categories:
        if category.fitted_as is not None:
            rare = ", ".join(level or "blank" for level in category.rare)
            commonest = category.fitted_as or "blank"
            yield f"Rare levels of {category.column}", f"These count as the commonest, {commonest}: {rare}."
    if "word" in used_kinds:
        yield "Words", WORDS
    if model.experiment.query:
        yield "Query", f"The columns are those that this query gives: {model.experiment.query}"
    yield from _new_code_notes(model.features)


def _new_code_notes(features: Features) -> Iterator[tuple[str, str]]:
    """Yield the rule by which a code that training never saw counts as a blank, and each column's limits."""
    if features.amount_limits:
        codes = ", ".join(map(spelling, SCORED_CODES))
        yield "Missing-value codes", f"Outside a column's limits, these are blanks with either sign: {codes}."
    for name, (lower, upper) in features.amount_limits.items():
        known = ", ".join(map(spelling, features.known_codes(name)))
        exception = f". These are no blanks: {known}" if known else ""
        yield f"Limits of {name}", f"{spelling(lower)} to {spelling(upper)}{exception}"


def _place_columns(found: list[Entry]) -> pd.DataFrame:
    """Return a row for each entry that says where it applies. A second column's fields end in `_2`."""
    names = [*EntryKey._fields, *(f"{name}_2" for name in EntryKey._fields)]
    rows = pd.DataFrame([dict(zip(names, sum(each.places, ()), strict=False)) for each in found])
    return rows.dropna(axis=1, how="all")


def _exposure_phrase(model: Model, lead: str) -> str:
    """Return `lead` followed by the exposure column's name, or "" if the model has no exposure."""
    return f"{lead}{model.features.exposure}" if model.features.exposure else ""


def _coefficient_sheet(model: Model, places: pd.DataFrame, effects: np.ndarray) -> Sheet:
    """Return the sheet of coefficients. `effects` has shape (n_entries, n_scores)."""
    classes = model.features.classes
    n_scores = effects.shape[1]
    names = ["coefficient"]
    meaning = "The sum is the prediction."
    if model.task is DECOMPOSITION:
        names = [f"pc{k + 1}" for k in range(n_scores)]
        meaning = "Each sum is that component."
    elif model.task is CLUSTERING:
        names = [f"segment_{k}" for k in range(n_scores)]
        meaning = "The row belongs to the segment with the greatest sum."
    elif len(classes) > 2:
        names = [f"coefficient_{label}" for label in classes]
        meaning = "A class's probability is exp(its sum), divided by the total of that over the classes."
    elif classes:
        meaning = f"The probability of {classes[1]} is 1 / (1 + exp(-sum))."
    elif model.family.log_link:
        meaning = f"The prediction is exp(sum){_exposure_phrase(model, ', times ')}."
    return Sheet(
        "Coefficients",
        f"Add up the row's entries. {meaning}",
        places.join(pd.DataFrame(effects, columns=names)),
    )


def _scorecard_sheet(
    model: Model, scale: ScorecardScale, places: pd.DataFrame, log_odds: np.ndarray
) -> Sheet:
    """Return the sheet of points. `log_odds` has shape (n_entries,), with the base first."""
    factor = scale.double / math.log(2)
    offset = scale.points - factor * math.log(scale.odds)
    points = 0.0 - factor * log_odds
    positive = model.features.classes[1]
    points[0] += offset
    cutoff = offset + factor * math.log((1 - model.cutoff) / model.cutoff)
    how = (
        f"Add up the row's points. More points make {positive} less likely: its probability is "
        f"1 / (1 + {scale.odds:g} * 2^((points - {scale.points:g}) / {scale.double:g})). "
        f"A row is predicted {positive} at {cutoff:.2f} points or fewer."
    )
    return Sheet("Scorecard", how, places.assign(points=points))


def _exposures(evidence: Evidence, found: list[Entry]) -> list[float | None]:
    """Return the total training exposure of each entry for a category's level, and None for any other."""
    features = evidence.model.features
    totals = dict[EntryKey, float]()
    sizes = (
        (evidence.data.level_exposures or {})
        if evidence.is_sampled
        else level_exposures(features, [evidence.sampled_rows])
    )
    listed = {each.places[0] for each in found}
    for name in features.levels if sizes else ():
        totals[EntryKey(name, "other")] = 0.0
        for level, size in zip(features.levels[name], sizes[name], strict=True):
            place = (
                level_place(name, level) if level_place(name, level) in listed else EntryKey(name, "other")
            )
            totals[place] = totals.get(place, 0.0) + size
    return [totals.get(each.places[0]) if len(each.places) == 1 else None for each in found]


def _rule_sheet(tree: Tree, model: Model) -> Sheet:
    """Return the sheet with one rule for each leaf of the tree."""
    rules_by_leaf = tree.rules()
    classes = model.features.classes
    leaves = list(rules_by_leaf)
    rows = pd.DataFrame({"rule": rules_by_leaf.values(), "rows": tree.rows[leaves]})
    if tree.has_classes:
        shares = tree.values[leaves]
        rows["prediction"] = np.array(classes)[predict_classes(shares, model.cutoff)]
        rows[[f"probability_{label}" for label in classes]] = shares
    else:
        rows["prediction"] = tree.values[leaves]
    means = zip(model.features.numbers, model.encoding.mean, strict=True)
    fills = ", ".join(f"{name} {mean:.6g}" for name, mean in means)
    how = "Each row meets exactly one rule. The thresholds in the rules are rounded."
    if fills:
        how += f" A blank number counts as: {fills}."
    return Sheet("Rules", how, rows)
