"""Lays out an additive model's terms as lookup tables, with enough digits to reproduce a prediction."""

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
from foldwise.report.effect_labels import cycle_name, multiplies
from foldwise.report.formats import factor, number, percent
from foldwise.report.text_table import TextTable

MOST_ENTRIES = 1_000
MOST_COLUMNS = 6  # A table with more columns of values is cut into blocks.
DIGITS = 4  # Amounts are rounded this many digits below the first digit of the predictions' spread.
MOST_DECIMALS = 9
LONGEST_WHOLE = 15
BLANK = "(blank)"
OTHER = "(any other)"
EVERY_TEXT = "(every text)"
NO_ROWS = "°"


@dataclass(frozen=True)
class Rounding:
    """The digit at which amounts are rounded. It is the same for all of them, since they are added up."""

    exponent: int  # Amounts are rounded to multiples of 10 ** exponent.

    @classmethod
    def of(cls, model: Model) -> "Rounding":
        """Return the precision that suits the spread of the model's predictions."""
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
        sign = "+" if signed else ""
        if abs(value) < 10.0**LONGEST_WHOLE and self.exponent >= -MOST_DECIMALS:
            return f"{value:{sign}z,.{max(-self.exponent, 0)}f}"
        if abs(value) < self.unit:
            return "0"
        significant_digits = math.floor(math.log10(abs(value))) - self.exponent + 1
        return number(value, significant_digits, signed=signed)


def score_headings(model: Model) -> list[str]:
    """Return the heading of each score's amounts."""
    classes = model.features.classes
    return [f"Adds to {label}" for label in classes] if len(classes) > 2 else ["Adds"]


def in_blocks(whole: TextTable) -> list[TextTable]:
    """Return the table split into blocks of a few columns.

    Each block repeats the columns of words, and the last block has the note.
    """
    n_word_columns = len(whole.text_columns)
    n_blocks = math.ceil((len(whole.headings) - n_word_columns) / (MOST_COLUMNS + 1 - n_word_columns))
    blocks = []
    for block, value_columns in enumerate(
        np.array_split(np.arange(n_word_columns, len(whole.headings)), n_blocks), 1
    ):
        columns = [*whole.text_columns, *value_columns.tolist()]
        rows = [[row[j] for j in columns] for row in whole.rows]
        note = whole.note if block == n_blocks else ""
        blocks.append(TextTable([whole.headings[j] for j in columns], rows, whole.text_columns, note))
    return blocks


def of_effect(effect: Effect, evidence: Evidence, rounding: Rounding) -> list[TextTable]:
    """Return the tables of a curve, a category or a pair."""
    model = evidence.model
    values = effect.values_with_fills()
    shares = node_shares(evidence, effect)
    labels = [node_labels(effect, side, model, rounding) for side in range(len(effect.axes))]
    if len(effect.axes) == 2 and math.prod(map(len, labels)) <= MOST_ENTRIES:
        return _grids(effect, labels, values, shares, model, rounding)

    nodes = list(np.ndindex(*map(len, labels)))
    # What a level with no entry adds is always needed, however few rows it has.
    has_other = len(labels) == 1 and labels[0][-1] == OTHER
    listed = nodes[:-1] if has_other else nodes
    sizes = np.array([shares[node] for node in listed])
    chosen = np.argsort(-sizes, kind="stable")[:MOST_ENTRIES]
    note = _truncation_note(len(listed), sizes[chosen].sum() / (sizes.sum() or 1) if has_other else None)
    if not has_other:
        chosen = np.sort(chosen)
    rows = [
        [
            *(own[k] for own, k in zip(labels, node, strict=True)),
            *_amounts(values[:, *node], model, rounding),
            percent(float(shares[node])),
        ]
        for node in [*(listed[k] for k in chosen), *nodes[len(listed) :]]
    ]
    if note and has_other:
        note += f" {OTHER} applies only to a level that the full table lacks."
    elif note:
        # Without these a reader would draw a line across an entry that is left out.
        for axis, own in zip(effect.axes, labels, strict=True):
            note += f" The entries along {axis.name} are: {'; '.join(own)}."
    headings = [*map(axis_heading, effect.axes), *_amount_headings(model), "Rows"]
    return in_blocks(TextTable(headings, rows, tuple(range(len(labels))), note))


def of_words(effect: WordEffect, model: Model, rounding: Rounding) -> list[TextTable]:
    """Return the tables of a text's words, the commonest first."""
    words = effect.words
    weights = effect.weights
    rows = [[EVERY_TEXT, *(rounding.amount(-term.centre) for term in effect.terms), ""]]
    for j in np.argsort(-effect.rows, kind="stable")[:MOST_ENTRIES]:
        rows.append([words[j], *map(rounding.amount, weights[:, j]), f"{effect.rows[j]:,.0f}"])
    headings = [f"Word in {effect.columns[0]}", *score_headings(model), "Rows"]
    return in_blocks(TextTable(headings, rows, note=_truncation_note(len(words))))


def axis_heading(axis: TermAxis) -> str:
    """Return the axis's name, with the word that says how its entries are read."""
    return axis.name + {"lines": ", at", "steps": ", from", "levels": ", is"}[axis.shape]


def node_labels(effect: Effect, side: int, model: Model, rounding: Rounding) -> list[str]:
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
    values_by_knot = np.moveaxis(effect.values, side + 1, 0)[:-1]
    rises = np.abs(np.diff(values_by_knot, axis=0))
    texts = _knot_labels(axis, rises.max(axis=tuple(range(1, rises.ndim))), rounding)
    return [*(with_cycle(text, axis) for text in texts), BLANK]


def level_label(level: str) -> str:
    """Return a level's label. A level that is spelt like BLANK or OTHER is put in quotes."""
    return f"“{level}”" if level in (BLANK, OTHER) else level or BLANK


def with_cycle(text: str, axis: TermAxis) -> str:
    """Return a number along the axis, followed by the time or the day that it stands for, if any."""
    return f"{text} ({cycle_name(float(text), axis.term.cycle)})" if axis.term.cycle else text


def plain(value: float) -> str:
    """Return the number in full. One of four digits, which may be a year, has no separator."""
    return (f"{value:,}" if abs(value) >= 10_000 else f"{value}").removesuffix(".0")


def _knot_labels(axis: TermAxis, rises: np.ndarray, rounding: Rounding) -> list[str]:
    """Return each knot as text, in the fewest digits that change no rounded amount.

    `rises` has shape (n_knots - 1,), and holds the effect's largest change from each knot to the next.
    """
    if axis.shape == "steps":
        return [plain(knot) for knot in axis.knots.tolist()]
    gaps = np.diff(axis.knots)
    leeway = gaps * rounding.unit / np.maximum(2 * rises, 100 * rounding.unit)
    leeway = np.minimum(np.r_[leeway, np.inf], np.r_[np.inf, leeway])
    texts = []
    for knot, tolerance in zip(axis.knots.tolist(), leeway.tolist(), strict=True):
        roundings = (float(f"{knot:.{digits}g}") for digits in range(4, 18))
        short = next(each for each in roundings if abs(each - knot) <= tolerance)
        texts.append(plain(knot if knot.is_integer() and abs(knot) < 10.0**LONGEST_WHOLE else short))
    return texts


def _grids(
    pair: Effect,
    labels: Sequence[Sequence[str]],
    values: np.ndarray,
    shares: np.ndarray,
    model: Model,
    rounding: Rounding,
) -> list[TextTable]:
    """Return a pair as a grid for each score, with its longer side running down.

    `values` has shape (n_scores, n_first, n_second) and `shares` has shape (n_first, n_second), where the
    last two are the numbers of `labels` along the pair's axes.
    """
    down, across = pair.axes
    row_labels, column_labels = labels
    if len(column_labels) > len(row_labels):
        across, down = pair.axes
        column_labels, row_labels = labels
        values = values.transpose(0, 2, 1)
        shares = shares.T
    grids = []
    for heading, score_values in zip(score_headings(model), values, strict=True):
        rows = [
            [
                label,
                *(
                    rounding.amount(score_values[i, j]) + ("" if shares[i, j] else NO_ROWS)
                    for j in range(len(column_labels))
                ),
            ]
            for i, label in enumerate(row_labels)
        ]
        corner = f"{heading}: {axis_heading(down)} ↓ {axis_heading(across)} →"
        grids += in_blocks(TextTable([corner, *column_labels], rows))
    return grids


def _has_factors(model: Model) -> bool:
    """Return whether each entry is also shown as a factor, which needs a model with a single score."""
    return multiplies(model) and len(model.features.classes) <= 2


def _amount_headings(model: Model) -> list[str]:
    return [*score_headings(model), *["Factor"] * _has_factors(model)]


def _amounts(values: np.ndarray, model: Model, rounding: Rounding) -> list[str]:
    """Return one entry's cells: its amount for each score, and its factor if the model has factors."""
    amounts = [rounding.amount(value) for value in values]
    if _has_factors(model):
        amounts.append(factor(values[0], is_odds_ratio=bool(model.features.classes)))
    return amounts


def _truncation_note(count: int, share: float | None = None) -> str:
    """Return the note for a table that lists only the commonest of `count` entries, or "" if it lists all."""
    if count <= MOST_ENTRIES:
        return ""
    serve = "" if share is None else f", which cover {percent(min(round(share, 9), 1))} of the rows"
    return (
        f"These are the {MOST_ENTRIES:,} commonest of {count:,} entries{serve}. "
        "foldwise export writes them all."
    )
