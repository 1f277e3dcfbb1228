"""What drives a model, as tables of text: its terms, rules, segments or components."""

from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from foldwise.core.checks.collinearity import reported_dependence
from foldwise.core.evidence.coefficients import Coefficient
from foldwise.core.evidence.effects import pairs_of
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.models.predictors import Additive, Components, Tree
from foldwise.core.result import Result
from foldwise.core.tasks.classification import predict_classes
from foldwise.core.wording import listing
from foldwise.report.effect_labels import pair_in_words, scale_in_words
from foldwise.report.formats import number, p_value, percent, relativity
from foldwise.report.text_table import TextTable

UNSTABLE_VIF = 10
UNSTABLE = "†"
MOST_TRAITS = 3
ROWS_FOR_SHARES = 2_000


class TwoValues(NamedTuple):
    """The two values of a numeric column that holds no others, and its standard deviation."""

    low: float
    high: float
    deviation: float


def is_unstable(row: Coefficient) -> bool:
    """Return whether the term is so collinear with others that its coefficient is unreliable."""
    return row.vif is not None and row.vif > UNSTABLE_VIF


def term_label(row: Coefficient) -> str:
    """Return the term's name, with its class if it has one, and a dagger if it is unstable."""
    term = row.term if row.label is None else f"{row.term} → {row.label}"
    return term + f" {UNSTABLE}" * is_unstable(row)


def strongest(evidence: Evidence) -> list[Coefficient]:
    """Return every coefficient but the intercept, starting with the one that moves the predictions most.

    A rare level therefore comes late, however large its coefficient. For a number with two values, the
    coefficient is for the step between them, and its name says so, as in `smoker (1 vs 0)`. A number's VIF is
    the one that `collinearity` quotes.
    """
    slopes = [row for row in evidence.fit.coefficients if row.columns]
    if not slopes:
        return []
    encoding = evidence.model.encoding
    rows = evidence.by_case.sampled_rows
    features = encoding.features
    terms = [term.name for term in encoding.terms]
    stride = len(rows) // ROWS_FOR_SHARES + 1
    deviations = encoding.apply(rows[::stride]).std(axis=0)
    spreads = {
        term.name: 1 if term.kind == "number" else deviations[j] for j, term in enumerate(encoding.terms)
    }
    slopes.sort(key=lambda row: -np.nan_to_num(abs(row.standardized) * spreads[row.term]))
    if encoding.basis.degree > 1:
        return slopes
    numbers = encoding.filled(rows)
    two_valued = {
        terms[j]: TwoValues(numbers[:, j].min(), numbers[:, j].max(), encoding.deviation[j])
        for j in features.two_valued
        if encoding.deviation[j]
    }
    # The check's VIF leaves out flags that only repeat others. It is used here so that the report agrees.
    inflation = (
        reported_dependence(evidence).inflation
        if evidence.fit.geometry and evidence.data.rows_used > 2 * len(terms)
        else {}
    )
    slopes = [_with_vif(row, inflation.get(row.term, row.vif)) for row in slopes]
    return [_per_step(row, two_valued[row.term]) if row.term in two_valued else row for row in slopes]


def _with_vif(row: Coefficient, vif: float | None) -> Coefficient:
    """Return the coefficient with this VIF in place of its own, if it has one."""
    return row if row.vif is None or np.isnan(row.vif) else replace(row, vif=vif)


def _per_step(row: Coefficient, values: TwoValues) -> Coefficient:
    """Return the coefficient for the step between a number's two values, and not per standard deviation."""
    deviations = (values.high - values.low) / values.deviation
    effect = row.standardized * deviations
    return replace(
        row,
        term=f"{row.term} ({values.high:.6g} vs {values.low:.6g})",
        standardized=effect,
        by_fold=tuple(each * deviations for each in row.by_fold),
        odds_ratio=None if row.odds_ratio is None else float(np.exp(min(effect, 700))),
    )


def vif_name(evidence: Evidence, shown: Sequence[Coefficient]) -> str:
    """Return what to call the VIFs of these terms: plainly VIF only if they are those of the JSON."""
    as_stored, as_shown = (
        sorted(number(row.vif, 3) for row in rows if row.columns)
        for rows in (evidence.fit.coefficients, shown)
    )
    return "VIF" if as_shown == as_stored else "Adjusted VIF"


def segment_sizes(evidence: Evidence) -> np.ndarray:
    """Return the number of rows in each segment, with shape (n_clusters,)."""
    sizes = np.asarray(evidence.fit.counts)
    return np.pad(sizes, (0, evidence.model.params["n_clusters"] - len(sizes)))


def drivers(result: Result) -> TextTable:
    """Return the table of a model's terms, pairs, rules, segments or components.

    Segments are in the order of their numbers. Otherwise the rows that matter most come first.
    """
    segments = result.interpretation.segments
    if segments:
        sizes = segment_sizes(result.evidence)
        rows = [(str(k), f"{sizes[k]:,}", each.description) for k, each in enumerate(segments)]
        return TextTable(["Segment", "Rows", "Main traits"], rows, text_columns=(0, 2))
    return _drivers(result.evidence.model.predictor, result.evidence)


@singledispatch
def _drivers(predictor: Any, evidence: Evidence) -> TextTable:
    """Return the table for this kind of predictor. By default it lists the strongest coefficients."""
    terms = strongest(evidence)
    features = evidence.model.features
    if features.classes:
        columns = {"Odds ratio per SD or level": [number(row.odds_ratio, 3) for row in terms]}
    elif features.family.takes_exposure:
        columns = {
            "Relativity per SD or level": [relativity(row.standardized) for row in terms],
            "Per unit": [relativity(row.estimate) for row in terms],
        }
    else:
        columns = {
            "Coefficient per SD or level": [number(row.standardized, signed=True) for row in terms],
            "Per unit": [number(row.estimate, signed=True) for row in terms],
        }
    if any(row.p_value is not None for row in terms):
        columns["p-value"] = [p_value(row.p_value) for row in terms]
    return TextTable(
        ["Strongest terms", *columns], list(zip(map(term_label, terms), *columns.values(), strict=True))
    )


@_drivers.register
def _of_additive(predictor: Additive, evidence: Evidence) -> TextTable:
    model = evidence.model
    rows = [(" with ".join(each.names), pair_in_words(each, evidence)) for each in pairs_of(model)]
    scale = "Factor on the odds" if len(model.features.classes) > 2 else scale_in_words(model)
    note = (
        "A pair is an interaction: its effect comes on top of its two columns' own effects. Only "
        "combinations of values that hold many rows are quoted."
    )
    return TextTable(["Pair", scale], rows, text_columns=(0, 1), note=note)


@_drivers.register
def _of_tree(predictor: Tree, evidence: Evidence) -> TextTable:
    model = evidence.model
    rules = predictor.rules(brief=True)
    leaves = sorted(rules, key=lambda leaf: -predictor.rows[leaf])
    if not predictor.has_classes:
        means = [
            (rules[leaf], number(predictor.values[leaf]), f"{predictor.rows[leaf]:,}") for leaf in leaves
        ]
        return TextTable(["Rule", "Predicts", "Rows"], means)
    predicted = predict_classes(predictor.values, model.cutoff)
    rows = [
        (
            rules[leaf],
            model.features.classes[predicted[leaf]],
            percent(predictor.values[leaf, predicted[leaf]]),
            f"{predictor.rows[leaf]:,}",
        )
        for leaf in leaves
    ]
    return TextTable(["Rule", "Predicts", "Probability", "Rows"], rows, text_columns=(0, 1))


@_drivers.register
def _of_components(predictor: Components, evidence: Evidence) -> TextTable:
    terms = evidence.model.encoding.terms
    rows = [
        (
            f"pc{k + 1}",
            percent(predictor.ratios[k]),
            listing([f"{terms[j].name} ({loadings[j]:+.2f})" for j in _largest_indices(loadings)]),
        )
        for k, loadings in enumerate(predictor.loadings)
    ]
    return TextTable(["Component", "Variance", "Largest loadings"], rows, text_columns=(0, 2))


def _largest_indices(values: np.ndarray) -> list[int]:
    """Return the indices of the few values that are largest in size, without any that the largest dwarfs."""
    sizes = np.abs(values)
    order = np.argsort(-sizes, kind="stable")[:MOST_TRAITS]
    return [int(j) for j in order if sizes[j] > max(sizes.max() / 4, 1e-9)]
