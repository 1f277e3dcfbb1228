"""Chooses a few columns among many that overlap, by forward stepwise regression with score tests.

Each step refits a generalized linear model, and adds the column whose terms most improve it. A test allows
for an entity's repeated rows, so that a column cannot earn its place by telling entities apart.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.core.data.panels import design_effect
from foldwise.core.families import Family

# A column must gain this much chi-squared for each of its terms, as under Akaike's criterion ...
PENALTY_PER_TERM = 2.0
# ... and this much besides, since it is the best of many.
PENALTY_PER_COLUMN = 4.0
LEAST_GAIN = 0.001  # A column must add this share of the gain so far, or it is not worth a reader's time.
# Columns that nearly repeat each other get large effects of opposite signs, which nobody can read.
LARGEST_VIF = 5.0
RIDGE = 1.0  # This penalty, on terms of unit variance, keeps coefficients finite if classes are separable.
NEWTON_STEPS = 3
MOST_HALVINGS = 10
MOST_TRIED = 8  # At each step, at most this many of the leading columns are tried.


@dataclass(frozen=True)
class Response:
    """One target of a family with a single score, such as one class against the rest."""

    family: Family
    y: np.ndarray
    weight: np.ndarray  # Scaled so that a typical row has a curvature near 1.
    offset: np.ndarray  # It includes the best constant.


class _Regression:
    """A generalized linear model of one response, with score tests of the terms that it lacks."""

    def __init__(self, response: Response) -> None:
        self._response = response
        self._coefficients = np.zeros(0)

    def fit(self, X: np.ndarray) -> None:
        """Refit on `X`, with shape (n_terms, n_rows), whose first terms must be those of the last fit."""
        coefficients = np.pad(self._coefficients, (0, len(X) - len(self._coefficients)))
        loss, gradient, curvature = self._at(coefficients, X)
        for _ in range(NEWTON_STEPS):
            hessian = (X * curvature) @ X.T + RIDGE * np.eye(len(X))
            step = np.linalg.solve(hessian, X @ gradient + RIDGE * coefficients)
            for halvings in range(MOST_HALVINGS):
                trial = coefficients - step / 2**halvings
                found = self._at(trial, X)
                if found[0] <= loss:
                    coefficients = trial
                    loss, gradient, curvature = found
                    break
        self._coefficients = coefficients
        self.gradient = gradient
        self._root_curvature = np.sqrt(curvature).astype(np.float32)
        # These rows are orthonormal under the curvature, and span the model's terms.
        whitened = np.linalg.inv(np.linalg.cholesky(hessian)) @ X
        self._span = whitened.astype(np.float32) * self._root_curvature
        self._dispersion = float(gradient @ gradient / curvature.sum()) or 1.0

    @np.errstate(over="ignore", invalid="ignore")
    def _at(self, coefficients: np.ndarray, X: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the penalised loss, and each row's gradient and curvature."""
        response = self._response
        derivatives = response.family.derivatives(
            response.y, (coefficients @ X + response.offset)[None], expected=True
        )
        loss = derivatives.losses @ response.weight + RIDGE * coefficients @ coefficients / 2
        return (
            float(loss),
            derivatives.gradient[0] * response.weight,
            derivatives.curvature(0, 0) * response.weight,
        )

    def score_tests(self, candidates: np.ndarray) -> np.ndarray:
        """Return each column's chi-squared, given their terms with shape (n_columns, n_terms, n_rows)."""
        _, n_terms, n_rows = candidates.shape
        weighted = candidates * self._root_curvature
        explained = (weighted.reshape(-1, n_rows) @ self._span.T).reshape(len(candidates), n_terms, -1)
        information = weighted @ weighted.swapaxes(1, 2) - explained @ explained.swapaxes(1, 2)
        # Single precision leaves an error in proportion to the rows, which must not pass for information.
        ridge = RIDGE + 1e-4 * np.square(self._root_curvature).sum()
        scores = candidates @ self.gradient.astype(np.float32)
        self._steps = np.linalg.solve(information + ridge * np.eye(n_terms), scores[..., None])[..., 0]
        self._explained = explained
        return np.asarray((scores * self._steps).sum(axis=1) / self._dispersion)

    def inflation(self, column: int, terms: np.ndarray, entities: np.ndarray | None) -> float:
        """Return the factor by which outliers and entities' repeated rows inflate a column's last score test.

        `terms` holds the column's terms, with shape (n_terms, n_rows).
        """
        step = self._steps[column]
        added = step @ terms * self._root_curvature - step @ self._explained[column] @ self._span
        contributions = self.gradient * added / np.maximum(self._root_curvature, 1e-6)
        unevenness = contributions @ contributions / (self._dispersion * added @ added or 1.0)
        return max(float(unevenness), 1.0) * design_effect(contributions, entities)


def choose_columns(
    candidates: Mapping[str, np.ndarray],
    fixed: Sequence[np.ndarray],
    responses: Sequence[Response],
    entities: np.ndarray | None,
    most: int,
) -> list[str]:
    """Return up to `most` of the candidates, and at least one, in the order in which they were added.

    Each candidate and each `fixed` column is given as orthonormal terms, with shape (n_terms, n_rows).
    """
    names = list(candidates)
    n_rows = len(responses[0].y)
    sizes = np.array([len(terms) for terms in candidates.values()])
    stacked = np.zeros((len(names), max(sizes.max(), 1), n_rows), dtype=np.float32)
    for place, terms in enumerate(candidates.values()):
        stacked[place, : len(terms)] = terms
    prices = PENALTY_PER_COLUMN + PENALTY_PER_TERM * sizes * len(responses)
    regressions = [_Regression(response) for response in responses]
    in_model = [each for each in fixed if len(each)]
    is_eligible = sizes > 0
    chosen: list[str] = []
    gained = 0.0
    while len(chosen) < most and is_eligible.any():
        X = np.vstack([np.ones((1, n_rows)), *in_model])
        for regression in regressions:
            regression.fit(X)
        chi_squared = np.array([regression.score_tests(stacked) for regression in regressions])
        gains: dict[int, float] = {}
        for place in np.argsort(prices - chi_squared.sum(axis=0), kind="stable").tolist():
            if is_eligible[place]:
                is_eligible[place] = not _is_too_collinear(candidates[names[place]], in_model)
            if is_eligible[place]:
                inflations = [each.inflation(place, stacked[place], entities) for each in regressions]
                # Among columns that are clear of chance, the plain test says which lowers the loss most.
                is_clear = (chi_squared[:, place] / inflations).sum() > prices[place]
                gains[place] = chi_squared[:, place].sum() * is_clear
            if len(gains) == MOST_TRIED or any(gains.values()):
                break
        best = max(gains, key=gains.__getitem__, default=None)
        if best is None or (chosen and gains[best] <= LEAST_GAIN * gained):
            break
        gained += gains[best]
        is_eligible[best] = False
        chosen.append(names[best])
        in_model.append(candidates[names[best]])
    return chosen or names[:1]


def _is_too_collinear(candidate: np.ndarray, in_model: Sequence[np.ndarray]) -> bool:
    """Return whether the candidate would take the VIF of its own or another first term past the limit."""
    lines = np.array([terms[0] for terms in (*in_model, candidate)], dtype=np.float64)
    correlations = lines @ lines.T / lines.shape[1] + 1e-9 * np.eye(len(lines))
    after = np.linalg.inv(correlations).diagonal()
    before = np.append(np.linalg.inv(correlations[:-1, :-1]).diagonal(), 0)
    return bool(((after > LARGEST_VIF) & (before <= LARGEST_VIF)).any())
