"""An additive model's terms as tables to look a row up in, with digits enough to give its prediction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.core.data.features import SECONDS_PER_DAY
from foldwise.core.evidence.effects import as_dates, is_date
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation.support import node_shares
from foldwise.core.models.effects import Effect, TermAxis, WordEffect
from foldwise.core.models.model import Model
from foldwise.core.preprocessing.expressions import WEEKDAYS, Lookup
from foldwise.report.curves import cycle_name, multiplies
from foldwise.report.drivers import Listing
from foldwise.report.formats import number, percent

MOST_ENTRIES = 1_000
MOST_COLUMNS = 6  # Of values. A wider table is cut into blocks.
DIGITS = 4  # Of the spread of the predictions.
MOST_DECIMALS = 9
LONGEST_WHOLE = 15
BLANK = "(blank)"
OTHER = "(any other)"
EVERY_TEXT = "(every text)"
NO_ROWS = "°"


@dataclass(frozen=True)
class Precision:
    """Every amount is rounded at the same digit, since the amounts are added."""

    exponent: int  # Of that digit's power of ten.

    @classmethod
    def of(cls, model: Model) -> "Precision":
        """Return the precision that suits how far the model's predictions differ."""
        predictor = model.predictor
        spreads = [effect.spread for effect in predictor.fitted_effects]
        spreads += [text.spread for text in predictor.word_effects]
        spread = math.hypot(*spreads)
        if multiplies(model) or not 0 < spread < math.inf:
            return cls(-DIGITS)
        return cls(math.floor(math.log10(spread)) - DIGITS)

    @property
    def unit(self) -> float:
        return 10.0**self.exponent

    def amount(self, value: float, *, signed: bool = True) -> str:
        """Return the value as text. Whole numbers are written out, unless they are very long."""
        sign = "+" * signed
        if abs(value) < 10.0**LONGEST_WHOLE and self.exponent >= -MOST_DECIMALS:
            return f"{value:{sign}z,.{max(-self.exponent, 0)}f}"
        if abs(value) < self.unit:
            return "0"
        return number(value, math.floor(math.log10(abs(value))) - self.exponent + 1, signed=signed)


def score_headings(model: Model) -> list[str]:
    """Return the heading of each score's amounts."""
    classes = model.features.classes
    return [f"Adds to {label}" for label in classes] if len(classes) > 2 else ["Adds"]


def in_blocks(whole: Listing) -> list[Listing]:
    """Return the table in blocks of a few columns, each after the columns of words. The last has the note."""
    lead = len(whole.words)
    count = math.ceil((len(whole.headings) - lead) / (MOST_COLUMNS + 1 - lead))
    blocks = []
    for block, own in enumerate(np.array_split(np.arange(lead, len(whole.headings)), count), 1):
        columns = [*whole.words, *own.tolist()]
        rows = [[row[j] for j in columns] for row in whole.rows]
        note = whole.note if block == count else ""
        blocks.append(Listing([whole.headings[j] for j in columns], rows, whole.words, note))
    return blocks


def of_effect(effect: Effect, evidence: Evidence, precision: Precision) -> list[Listing]:
    """Return the tables of a curve, a category or a pair."""
    model = evidence.model
    values = effect.values_with_fills()
    shares = node_shares(evidence, effect)
    labels = [node_labels(effect, side, model, precision) for side in range(len(effect.axes))]
    if len(effect.axes) == 2 and math.prod(map(len, labels)) <= MOST_ENTRIES:
        return _grids(effect, labels, values, shares, model, precision)

    nodes = list(np.ndindex(*map(len, labels)))
    # What a level with no entry adds is always needed, however few rows it has.
    has_other = len(labels) == 1 and labels[0][-1] == OTHER
    listed = nodes[:-1] if has_other else nodes
    sizes = np.array([shares[node] for node in listed])
    chosen = np.argsort(-sizes, kind="stable")[:MOST_ENTRIES]
    note = _rest_in_words(len(listed), sizes[chosen].sum() / (sizes.sum() or 1) if has_other else None)
    if not has_other:
        chosen = np.sort(chosen)
    rows = [
        [
            *(own[k] for own, k in zip(labels, node, strict=True)),
            *_amounts(values[:, *node], model, precision),
            percent(float(shares[node])),
        ]
        for node in [*(listed[k] for k in chosen), *nodes[len(listed) :]]
    ]
    if note and has_other:
        note += f" {OTHER} is only for a level that is not among those."
    elif note:
        # Without these a reader would draw a line across an entry that is left out.
        for axis, own in zip(effect.axes, labels, strict=True):
            note += f" The entries along {axis.name} are: {'; '.join(own)}."
    headings = [*map(axis_heading, effect.axes), *_amount_headings(model), "Rows"]
    return in_blocks(Listing(headings, rows, tuple(range(len(labels))), note))


def of_words(effect: WordEffect, model: Model, precision: Precision) -> list[Listing]:
    """Return the table of a text's words, from the commonest."""
    words = effect.words
    weights = effect.weights
    rows = [[EVERY_TEXT, *(precision.amount(-term.centre) for term in effect.terms), ""]]
    for j in np.argsort(-effect.rows, kind="stable")[:MOST_ENTRIES]:
        rows.append([words[j], *map(precision.amount, weights[:, j]), f"{effect.rows[j]:,.0f}"])
    headings = [f"Word in {effect.columns[0]}", *score_headings(model), "Rows"]
    return in_blocks(Listing(headings, rows, note=_rest_in_words(len(words))))


def axis_heading(axis: TermAxis) -> str:
    """Return the axis's name, with the word that says how its entries are read."""
    return axis.name + {"lines": ", at", "steps": ", from", "levels": ", is"}[axis.shape]


def node_labels(effect: Effect, side: int, model: Model, precision: Precision) -> list[str]:
    """Return the label of each node that a row can take along one of the effect's axes."""
    axis = effect.axes[side]
    lookup = axis.term.expression
    if isinstance(lookup, Lookup):
        return [*map(level_label, lookup.levels), OTHER]
    if axis.shape == "levels":
        return [*WEEKDAYS, BLANK]
    if is_date(axis, model):
        # A step must start no earlier than its knot. The small amount undoes the error of counting in days.
        seconds = np.ceil(axis.knots * SECONDS_PER_DAY - 1e-3)
        return [*(each.replace("T", " ") for each in as_dates(seconds / SECONDS_PER_DAY)), BLANK]
    rises = np.abs(np.diff(np.moveaxis(effect.values, side + 1, 0)[:-1], axis=0))
    texts = _knots(axis, rises.max(axis=tuple(range(1, rises.ndim))), precision)
    return [*(with_cycle(text, axis) for text in texts), BLANK]


def level_label(level: str) -> str:
    """Return a level as it is listed. One that is spelt like our own labels stands in quotes."""
    return f"“{level}”" if level in (BLANK, OTHER) else level or BLANK


def with_cycle(text: str, axis: TermAxis) -> str:
    """Return a number along the axis, followed by the time or the day that it stands for, if any."""
    return f"{text} ({cycle_name(float(text), axis.term.cycle)})" if axis.term.cycle else text


def plain(value: float) -> str:
    """Return the number in full. One of four digits, which may be a year, has no separator."""
    return (f"{value:,}" if abs(value) >= 10_000 else f"{value}").removesuffix(".0")


def _knots(axis: TermAxis, rises: np.ndarray, precision: Precision) -> list[str]:
    """Return each knot in the fewest digits that move no amount. `rises` are from one knot to the next."""
    if axis.shape == "steps":
        return [plain(knot) for knot in axis.knots.tolist()]
    gaps = np.diff(axis.knots)
    leeway = gaps * precision.unit / np.maximum(2 * rises, 100 * precision.unit)
    leeway = np.minimum(np.r_[leeway, np.inf], np.r_[np.inf, leeway])
    texts = []
    for knot, most in zip(axis.knots.tolist(), leeway.tolist(), strict=True):
        roundings = (float(f"{knot:.{digits}g}") for digits in range(4, 18))
        short = next(each for each in roundings if abs(each - knot) <= most)
        texts.append(plain(knot if knot.is_integer() and abs(knot) < 10.0**LONGEST_WHOLE else short))
    return texts


def _grids(
    pair: Effect,
    labels: Sequence[Sequence[str]],
    values: np.ndarray,
    shares: np.ndarray,
    model: Model,
    precision: Precision,
) -> list[Listing]:
    """Return a pair as a grid for each score, with its longer side running down."""
    down, across = pair.axes
    row_labels, column_labels = labels
    if len(column_labels) > len(row_labels):
        across, down = pair.axes
        column_labels, row_labels = labels
        values = values.transpose(0, 2, 1)
        shares = shares.T
    grids = []
    for heading, own in zip(score_headings(model), values, strict=True):
        rows = [
            [
                label,
                *(
                    precision.amount(own[i, j]) + ("" if shares[i, j] else NO_ROWS)
                    for j in range(len(column_labels))
                ),
            ]
            for i, label in enumerate(row_labels)
        ]
        corner = f"{heading}: {axis_heading(down)} ↓ {axis_heading(across)} →"
        grids += in_blocks(Listing([corner, *column_labels], rows))
    return grids


def _has_factors(model: Model) -> bool:
    return multiplies(model) and len(model.features.classes) <= 2


def _amount_headings(model: Model) -> list[str]:
    return [*score_headings(model), *["Factor"] * _has_factors(model)]


def _amounts(values: np.ndarray, model: Model, precision: Precision) -> list[str]:
    amounts = [precision.amount(value) for value in values]
    if _has_factors(model):
        amounts.append(f"\u00d7{number(np.exp(min(values[0], 700)), 3)}")
    return amounts


def _rest_in_words(count: int, share: float | None = None) -> str:
    if count <= MOST_ENTRIES:
        return ""
    serve = "" if share is None else f", which serve {percent(min(round(share, 9), 1))} of the rows"
    return (
        f"These are the {MOST_ENTRIES:,} commonest of {count:,} entries{serve}. "
        "foldwise export writes them all."
    )
