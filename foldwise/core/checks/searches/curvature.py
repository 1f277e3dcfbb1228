"""Bends and interactions that a linear model has left in its residuals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import comb
from typing import Literal

import numpy as np
from scipy.special import chdtrc, fdtrc, logit

from foldwise.core.checks.searches.sampling import some_rows, working_residuals
from foldwise.core.evidence.evidence import Evidence

ROWS = 5_000
MOST_COLUMNS_PAIRED = 60
SUSPECTS_OF_A_KIND = 4
MOST_CLASSES = 10
MOST_TRENDS = 4
FALSE_ALARM_RATE = 0.01
ROUNDING = 1e-9  # A share of the target's variance that is no trend at all.


@dataclass(frozen=True)
class Trend:
    """A pattern in the residuals: a curve along a column or the prediction, or two columns' product."""

    kind: Literal["column", "product", "fit"]
    columns: tuple[str, ...]
    share: float  # Of the residuals' variance.
    size: float  # Its standard deviation over the rows, on the scale that the model is fitted on.
    degree: int  # The lowest that would take up nearly all of it.
    is_logarithmic: bool = False


@dataclass(frozen=True)
class _WeightedFit:
    """One response of the model as a weighted least-squares problem. Arrays have shape (n_rows,)."""

    fitted: np.ndarray
    residuals: np.ndarray
    weights: np.ndarray  # The square roots.
    floor: float  # A sum of squares that rounding alone could leave.
    # The least variance assumed of a row: penalised fits of easy classes leave small, meaningless residuals.
    least_noise: float = 0.0


@dataclass(frozen=True)
class _Suspect:
    """A column, a pair of columns or the prediction, which is to be tested for a trend."""

    kind: Literal["column", "product", "fit"]
    columns: tuple[str, ...]
    values: tuple[np.ndarray, ...]  # Standardized.
    chance: float  # The p-value that it must beat.
    raw: np.ndarray | None = None

    def curved(self, degree: int) -> list[np.ndarray]:
        """Return the terms to test: the square or the product and, for degree 3, the cube too."""
        product = self.values[0] * self.values[-1]
        return [product] if degree == 2 else [product, product * self.values[0]]


def trends(evidence: Evidence, least: float) -> list[Trend]:
    """Return the trends in the residuals that are beyond chance, the strongest first.

    All columns are screened, and a few suspects are then tested. The search ends with the first trend that
    explains no more than the share `least` of what is left.
    """
    places = some_rows(evidence, ROWS)
    encoding = evidence.model.encoding.plain()
    raw = encoding.filled(evidence.sampled_rows[places])
    names = encoding.features.numbers
    Z = (raw - encoding.mean) / encoding.scaling[1]
    fits = list(_fits(evidence, places))
    count = len(names)
    # The false-alarm rate is split in three: for the columns, their pairs and the prediction.
    chance = FALSE_ALARM_RATE / 3 / len(fits)
    found: list[Trend] = []
    for fit in fits:
        suspects = [
            _Suspect("column", (names[j],), (Z[:, j],), chance / count, raw[:, j])
            for j in _curved_columns(Z, fit)
        ]
        suspects += [
            _Suspect("product", (names[i], names[j]), (Z[:, i], Z[:, j]), chance / comb(count, 2))
            for i, j in _interacting_pairs(Z, fit)
        ]
        spread = fit.fitted.std()
        if spread:
            suspects.append(_Suspect("fit", (), ((fit.fitted - fit.fitted.mean()) / spread,), chance))
        found += _stepwise_trends(suspects, fit, least)
    return sorted(found, key=lambda trend: -trend.share)


def _stepwise_trends(suspects: list[_Suspect], fit: _WeightedFit, least: float) -> Iterator[Trend]:
    """Yield the strongest trend, and then the strongest that is left once it is allowed for, and so on.

    A column that is correlated with a curved one seems curved too, until the first is allowed for.
    """
    known: list[np.ndarray] = []
    remaining = 1.0
    for _ in range(MOST_TRENDS):
        trends = [(_trend(suspect, fit, known), suspect) for suspect in suspects]
        tested = [(trend, suspect) for trend, suspect in trends if trend]
        if not tested:
            return
        # A bend along the prediction names no column, so it must be clearly the stronger.
        best, chosen = max(tested, key=lambda pair: pair[0].share * (1 if pair[0].columns else 0.8))
        yield replace(best, share=best.share * remaining)
        if best.share <= least:
            return
        known += [*chosen.values, *chosen.curved(best.degree)]
        suspects = [each for each in suspects if each is not chosen]
        remaining = remaining * (1 - best.share)


def _fits(evidence: Evidence, places: np.ndarray) -> Iterator[_WeightedFit]:
    """Yield the fit on these sampled rows: one for a regression or two classes, or else one per class.

    Only the MOST_CLASSES largest classes get one.
    """
    outcomes = evidence.sample.outcomes[places]
    if not evidence.task.has_classes:
        # Rounding error is relative to the values, and not to their spread.
        floor = ROUNDING * outcomes.fitted.var() + np.square(1e-12 * np.abs(outcomes.fitted).max())
        fitted, pearson, roots = working_residuals(evidence.model.family, outcomes)
        yield _WeightedFit(fitted, pearson, roots, floor * (roots @ roots))
        return
    sizes = np.asarray(evidence.fit.counts).sum(axis=1)
    probabilities = outcomes.fitted
    if evidence.model.params.get("class_weight"):
        probabilities = probabilities * sizes / (probabilities @ sizes)[:, None]
    for k in [1] if len(sizes) == 2 else np.argsort(-sizes)[:MOST_CLASSES]:
        # Rows that a model is sure of, and wrong about, would otherwise outweigh all the others.
        p = np.clip(probabilities[:, k], 1e-12, 1 - 1e-12)
        weights = np.sqrt(np.maximum(p * (1 - p), 0.01))
        yield _WeightedFit(logit(p), ((outcomes.y == k) - p) / weights, weights, ROUNDING * len(places), 1.0)


def _curved_columns(Z: np.ndarray, fit: _WeightedFit) -> np.ndarray:
    """Return the positions of the columns whose square or cube follows the residuals most.

    `Z` holds the standardized numbers, with shape (n_rows, n_numbers). If they are few, all are returned.
    """
    if Z.shape[1] <= 2 * SUSPECTS_OF_A_KIND:
        return np.arange(Z.shape[1])
    signal = fit.residuals * fit.weights
    n = len(Z)
    signal = signal - signal.mean()
    squares = Z * Z
    cubes = squares * Z
    third, fourth, sixth = (
        np.einsum("ij,ij->j", a, b) / n for a, b in ((squares, Z), (cubes, Z), (cubes, cubes))
    )
    straight = signal @ Z
    scores = (
        np.square(signal @ squares - third * straight) / np.maximum(fourth - third**2 - 1, 0.01),
        np.square(signal @ cubes - fourth * straight) / np.maximum(sixth - fourth**2 - third**2, 0.01),
    )
    return np.unique([np.argsort(-score)[:SUSPECTS_OF_A_KIND] for score in scores])


def _interacting_pairs(Z: np.ndarray, fit: _WeightedFit) -> Iterator[tuple[int, int]]:
    """Yield the few pairs of columns whose product follows the residuals most.

    `Z` holds the standardized numbers, with shape (n_rows, n_numbers).
    """
    paired = np.arange(Z.shape[1])
    if len(paired) > MOST_COLUMNS_PAIRED:  # Columns that matter together mostly matter alone too.
        relevance = np.abs((fit.fitted - fit.fitted.mean()) @ Z)
        paired = np.sort(np.argsort(-relevance)[:MOST_COLUMNS_PAIRED])
    signal = fit.residuals * fit.weights
    first, second = np.triu_indices(len(paired), 1)
    scores = ((Z[:, paired].T * (signal - signal.mean())) @ Z[:, paired])[first, second]
    for best in np.argsort(-np.abs(scores))[:SUSPECTS_OF_A_KIND]:
        yield paired[first[best]], paired[second[best]]


def _trend(suspect: _Suspect, fit: _WeightedFit, known: list[np.ndarray]) -> Trend | None:
    """Return the suspect's trend if it is beyond chance, given the `known` terms, or else None."""
    straight = [*known, *suspect.values]
    if suspect.kind == "product":
        tested = _test_terms(fit, straight, suspect.curved(2), suspect.chance)
        return Trend(suspect.kind, suspect.columns, *tested, 2) if tested else None
    square, cubic = (
        _test_terms(fit, straight, suspect.curved(degree), suspect.chance / 2) for degree in (2, 3)
    )
    best = square if square and not (cubic and cubic[0] > 1.1 * square[0]) else cubic
    if not best:
        return None
    is_logarithmic = False
    if best is cubic and suspect.raw is not None and suspect.raw.min() > 0:
        logged = _test_terms(fit, straight, [np.log(suspect.raw)], suspect.chance)
        is_logarithmic = bool(logged and logged[0] >= 0.98 * best[0])
    return Trend(suspect.kind, suspect.columns, *best, 2 if best is square else 3, is_logarithmic)


def _test_terms(
    fit: _WeightedFit, straight: Sequence[np.ndarray], curved: Sequence[np.ndarray], chance: float
) -> tuple[float, float] | None:
    """Return the share and size of what the curved terms add to the straight ones, if beyond chance.

    Each term has shape (n_rows,), and `chance` is the significance level. The usual F test and a Wald test
    with HC3 errors must agree, so that neither a few outlying rows nor uneven spread passes for a curve.
    """
    n = len(fit.residuals)
    directions: list[np.ndarray] = []
    for place, column in enumerate((np.ones(n), fit.fitted, *straight, *curved)):
        if place == 2 + len(straight):
            n_straight = len(directions)
        direction = column * fit.weights
        length = np.linalg.norm(direction)
        for other in directions:
            direction -= other * (other @ direction)
        remaining = np.linalg.norm(direction)
        if remaining > 1e-7 * length:
            directions.append(direction / remaining)
    basis = np.array(directions)
    n_added = len(directions) - n_straight
    scores = basis @ fit.residuals
    errors = fit.residuals - scores @ basis
    explained = scores[n_straight:] @ scores[n_straight:]
    dof = n - len(basis)
    left = max(errors @ errors, fit.least_noise * n)
    if not n_added or dof < 3 or explained <= fit.floor:
        return None
    if left > 1e-9 * explained:
        f_statistic = explained / n_added / (left / dof)
        if fdtrc(n_added, dof, f_statistic) > chance:
            return None
        leverage = np.einsum("ij,ij->j", basis, basis)
        weighted = basis[n_straight:] * (errors / np.maximum(1 - leverage, 1e-3))
        wald_statistic = scores[n_straight:] @ np.linalg.pinv(weighted @ weighted.T) @ scores[n_straight:]
        if chdtrc(n_added, wald_statistic) > chance:
            return None
    return float(explained / (explained + left)), float(np.sqrt(explained / (fit.weights @ fit.weights)))
