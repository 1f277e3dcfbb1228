"""An additive model in full: its base value, how its parts combine, a worked row, and every term."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.core.data.clocks import UTC
from foldwise.core.data.features import as_dates, factorize
from foldwise.core.evidence.effects import is_date, pairs_of
from foldwise.core.interpretation.typical_row import typical_row
from foldwise.core.models.effects import Effect, TermAxis, WordEffect, coordinates
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import Additive
from foldwise.core.preprocessing.expressions import WEEKDAYS, Cells, Lookup
from foldwise.core.preprocessing.terms import values_of
from foldwise.core.result import Result
from foldwise.core.wording import counted, excerpt, listing
from foldwise.report import lookup_tables
from foldwise.report.effect_labels import LONGEST_LEVEL, multiplies
from foldwise.report.formats import number
from foldwise.report.lookup_tables import BLANK, EVERY_TEXT, NO_ROWS, OTHER, Rounding, in_blocks, plain
from foldwise.report.plots import Plot, plot_of
from foldwise.report.plots.effects import drawing_of
from foldwise.report.text_table import TextTable

MOST_WORKED_TERMS = 12  # The other terms of the worked row are folded away.
MOST_UNFOLDED = 3
MOST_DRAWN = 100


@dataclass(frozen=True)
class TermSection:
    """One term of the model, with its lookup tables and any plot."""

    name: str
    summary: str
    tables: list[TextTable]
    beyond: str = ""  # How its trend goes on after the last entry.
    plot: Plot | None = None


@dataclass(frozen=True)
class WholeModel:
    """The report's section from which a reader can work out an additive model's prediction by hand."""

    contents: str  # Such as `3 curves and 1 pair`.
    base: str
    combining: list[str]
    reading: list[str]  # How to look a row up, for each kind of term that the model has.
    worked: list[TextTable]
    worked_rest: list[TextTable]
    outcome: str  # What the worked row's sum comes to.
    parts: list[TermSection]

    @property
    def is_folded(self) -> bool:
        return len(self.parts) > MOST_UNFOLDED


def whole_model(result: Result) -> WholeModel | None:
    """Return the section, or None unless the model is additive and scores rows of the source."""
    model = result.evidence.model
    predictor = model.predictor
    if not (isinstance(predictor, Additive) and model.experiment.study_kind.fits_source_rows):
        return None
    rounding = Rounding.of(model)
    terms: list[Effect | WordEffect] = [*predictor.effects, *predictor.words]
    terms.sort(key=lambda term: -term.spread)
    row = _WorkedRow(result, predictor, terms, rounding)
    return WholeModel(
        contents=_contents(predictor, model),
        base=_by_score(predictor.intercept, model, rounding),
        combining=list(_how_to_combine(model)),
        reading=list(_how_to_look_up(predictor, model)),
        worked=row.table(),
        worked_rest=row.rest(),
        outcome=row.outcome(),
        parts=[
            _term_section(term, result, rounding, is_drawn=k < MOST_DRAWN) for k, term in enumerate(terms)
        ],
    )


def _term_name(term: Effect | WordEffect) -> str:
    return " with ".join(term.names) if isinstance(term, Effect) else f"{term.columns[0]}: words"


def _contents(predictor: Additive, model: Model) -> str:
    """Return the count of each kind of term, such as `3 curves and 1 pair`."""
    shapes = [effect.axes[0].shape for effect in predictor.effects if len(effect.axes) == 1]
    pairs = len(pairs_of(model))
    counts = {
        "curve": len(shapes) - shapes.count("levels"),
        "level table": shapes.count("levels"),
        "pair": pairs,
        "place": len(predictor.effects) - len(shapes) - pairs,
        "word list": len(predictor.words),
    }
    return listing([counted(count, noun) for noun, count in counts.items() if count]) or "no term"


def _by_score(values: np.ndarray, model: Model, rounding: Rounding) -> str:
    """Return `values`, of shape (n_scores,), as text. Beyond two classes each is named by its class."""
    amounts = [rounding.amount(value, signed=False) for value in values]
    if len(amounts) == 1:
        return amounts[0]
    classes = model.features.classes
    return "; ".join(f"{amount} for {label}" for amount, label in zip(amounts, classes, strict=True))


def _how_to_combine(model: Model) -> Iterator[str]:
    """Yield the sentences that say how the terms' amounts combine into a prediction."""
    features = model.features
    classes = features.classes
    yield "To predict a row, look it up in each table below, and add the amounts to the base value."
    if len(classes) > 2:
        yield "Each class has a sum of its own."
        yield "A class's probability is exp(its sum), divided by the total of exp(sum) over all classes."
        yield "The model predicts the likeliest class."
    elif classes:
        yield f"The probability of {classes[1]} is 1 / (1 + exp(-sum))."
        yield f"The model predicts {classes[1]} when that probability is {number(model.cutoff)} or more."
        yield f"An entry's factor is exp(its amount), and multiplies the odds of {classes[1]}."
    elif model.family.log_link:
        times = f" times {features.exposure}" if features.exposure else ""
        yield f"The prediction of {features.target} is exp(sum){times}."
        yield "An entry's factor is exp(its amount), and multiplies the prediction."
    else:
        yield f"The sum is the prediction of {features.target}."
    if model.experiment.query or model.experiment.tables:
        yield "Use the row's columns as they are after the query and any joins to further tables."


def _how_to_look_up(predictor: Additive, model: Model) -> Iterator[str]:
    """Yield the sentences that say how to look a row up, for each kind of term that the model has."""
    axes = [axis for effect in predictor.effects for axis in effect.axes]
    shapes = {axis.shape for axis in axes}
    cycles = {axis.term.cycle for axis in axes}
    if "lines" in shapes:
        yield (
            "In a table headed “at”, interpolate linearly between the two nearest entries. Beyond the first "
            "or the last entry, use that entry."
        )
    if "steps" in shapes:
        yield (
            "In a table headed “from”, an entry applies from its value up to the next entry's. The first "
            "entry also applies to smaller values."
        )
    if "levels" in shapes:
        yield f"In a table headed “is”, use the row's level, or {OTHER} if that level is not listed."
    yield (
        f"For an empty cell, use {BLANK}"
        + (f", or {OTHER} if that is not listed" if "levels" in shapes else "")
        + "."
    )
    if len(axes) > len(predictor.effects):
        yield (
            "A pair's amount comes on top of its two columns' own amounts. Look up one column down the side, "
            f"and the other across the top. {NO_ROWS} marks an entry that no sampled training row uses."
        )
    for name, zone in model.features.zones.items():
        moved = "any time with a zone" if zone == UTC else "a time in UTC"
        yield f"In training, {name} was in {zone}. Convert {moved} to that zone before you look up its parts."
    if model.features.dates:
        yield "Look up a date with a time zone in UTC, but its parts (such as the weekday) in local time."
    if "time of day" in cycles:
        yield "The time of day counts the hours since midnight."
    if "time of year" in cycles:
        yield "The time of year counts the days since 1 January, as in a leap year."
    if any(axis.term.is_derived and not axis.term.cycle for axis in axes):
        yield "The days from one date to another include fractions, and are blank if either date is."
    if predictor.words:
        yield (
            "Put a text in lower case, and split it at spaces and punctuation. Add up the entries of the "
            "words, and the pairs of neighbouring words, that it holds, each once. Divide by the square root "
            f"of its number of words, and then add {EVERY_TEXT}. In scripts without spaces, such as Chinese, "
            "each character is a word."
        )


def _term_section(
    term: Effect | WordEffect, result: Result, rounding: Rounding, *, is_drawn: bool
) -> TermSection:
    model = result.evidence.model
    summary = f"typically ±{number(term.spread, 2)}" if term.spread >= rounding.unit else "negligible"
    if isinstance(term, WordEffect):
        return TermSection(_term_name(term), summary, lookup_tables.of_words(term, model, rounding))
    tables = lookup_tables.of_effect(term, result.evidence, rounding)
    is_curve = len(term.axes) == 1 and term.axes[0].shape != "levels" and len(term.axes[0].knots) > 2
    plot = plot_of(_term_name(term), drawing_of(term), result) if is_curve and is_drawn else None
    return TermSection(_term_name(term), summary, tables, _trend_note(term, model), plot)


def _trend_note(effect: Effect, model: Model) -> str:
    """Return the sentences on a curve's trend after its last entry, or "" if it has none."""
    if effect.trend is None or not effect.trend.any():
        return ""
    slopes = [number(slope, 6, signed=True) for slope in effect.trend]
    if len(slopes) > 1:
        slopes = [f"{slope} to {label}" for slope, label in zip(slopes, model.features.classes, strict=True)]
    unit = "day" if is_date(effect.axes[0], model) else "unit"
    return f"Beyond the last entry, the trend continues. Each further {unit} adds {'; '.join(slopes)}."


class _WorkedRow:
    """An invented row, with what each term adds for it."""

    def __init__(
        self, result: Result, predictor: Additive, terms: Sequence[Effect | WordEffect], rounding: Rounding
    ) -> None:
        self._model = result.evidence.model
        self._rounding = rounding
        self._frame = typical_row(result.evidence)
        self._values = values_of(Cells(self._model.features, self._model.rows(self._frame)))
        self._base = predictor.intercept
        self._terms = terms
        self._added = np.array([term.of(self._values)[:, 0] for term in terms]).reshape(-1, len(self._base))
        self._sum = self._base + self._added.sum(axis=0)
        self._shown = MOST_WORKED_TERMS if len(terms) > MOST_WORKED_TERMS + 5 else len(terms)

    def table(self) -> list[TextTable]:
        """Return the base, the strongest terms, the total of the others, and the sum."""
        rows = [self._line("Base value", "", self._base, signed=False)]
        rows += map(self._term_line, range(self._shown))
        others = len(self._terms) - self._shown
        if others:
            rows.append(self._line(counted(others, "other term"), "", self._added[self._shown :].sum(axis=0)))
        return self._tables([*rows, self._line("Sum", "", self._sum, signed=False)])

    def rest(self) -> list[TextTable]:
        """Return the tables of the weaker terms, of which `table` gives only the total."""
        rows = [self._term_line(k) for k in range(self._shown, len(self._terms))]
        return self._tables(rows) if rows else []

    def outcome(self) -> str:
        """Return the sentence that turns the sum into the model's own prediction."""
        model = self._model
        features = model.features
        [output] = model.output(self._frame)
        total = self._rounding.amount(self._sum[0], signed=False)
        if len(features.classes) > 2:
            shares = (
                f"{share:.1%} for {label}" for share, label in zip(output, features.classes, strict=True)
            )
            return f"So the probabilities are {'; '.join(shares)}."
        if features.classes:
            negated = self._rounding.amount(-self._sum[0], signed=False)
            return (
                f"So the probability of {features.classes[1]} is 1 / (1 + exp({negated})) = {output[1]:.1%}."
            )
        if not multiplies(model):
            return f"So it predicts {features.target} = {self._rounding.amount(output, signed=False)}."
        prediction = number(float(model.family.mean(output)))
        if not features.exposure:
            return f"So it predicts {features.target} = exp({total}) = {prediction}."
        exposure = plain(float(self._frame[features.exposure].iloc[0]))
        return (
            f"So with {features.exposure} of {exposure} it predicts {features.target} = exp({total}) \u00d7 "
            f"{exposure} = {prediction}."
        )

    def _tables(self, rows: Sequence[Sequence[str]]) -> list[TextTable]:
        headings = ["Term", "This row", *lookup_tables.score_headings(self._model)]
        return in_blocks(TextTable(headings, rows, text_columns=(0, 1)))

    def _line(self, name: str, cells: str, amounts: np.ndarray, *, signed: bool = True) -> list[str]:
        return [name, cells, *(self._rounding.amount(each, signed=signed) for each in amounts)]

    def _term_line(self, k: int) -> list[str]:
        term = self._terms[k]
        if isinstance(term, WordEffect):
            cells = f"“{excerpt(self._level(term.columns[0]), LONGEST_LEVEL)}”"
        else:
            cells = " with ".join(map(self._cell, term.axes))
        return self._line(_term_name(term), cells, self._added[k])

    def _level(self, column: str) -> str:
        return factorize(self._frame[column])[1][0]

    def _cell(self, axis: TermAxis) -> str:
        """Return what the row holds along the axis, as the term's table would list it."""
        if isinstance(axis.term.expression, Lookup):
            return lookup_tables.level_label(self._level(axis.name))
        if self._frame[list(axis.term.columns)].isna().any(axis=None):
            return BLANK
        along = coordinates(axis.term, None, self._values)
        if axis.shape == "levels":
            return WEEKDAYS[int(along[0])]
        if is_date(axis, self._model):
            return as_dates(along)[0].replace("T", " ")
        value = float(along[0]) if axis.term.is_whole_column else round(float(along[0]), 4)
        return lookup_tables.with_cycle(plain(value), axis)
