"""Correct digits of least squares, beside NumPy, statsmodels and scikit-learn.

    python -m benchmarks.digits [FOLDER]

Generated problems are judged against their exact solution. FOLDER adds the certified NIST problems: it
holds their tables and an expected.json, and defaults to ../shared/reference.
"""

import json
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import mpmath
import numpy as np
import pandas as pd

import foldwise

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"
MOST_DIGITS = 15
mpmath.mp.dps = 120


@dataclass(frozen=True)
class Problem:
    X: np.ndarray  # A single column, if it has a degree.
    y: np.ndarray
    degree: int = 1
    intercept: bool = True

    @property
    def keys(self) -> dict[str, Any]:
        features = [f"x{j}" for j in range(self.X.shape[1])]
        params = {"degree": self.degree, "fit_intercept": self.intercept}
        return {"target": "y", "model": "ols", "features": features, "params": params}

    def terms(self, number: Callable[[float], Any] = float) -> list[list[Any]]:
        powers = range(1, self.degree + 1)
        constant = [number(1)] if self.intercept else []
        return [constant + [number(x) ** k for k in powers for x in row] for row in self.X.tolist()]


def _polynomial(low: float, high: float, degree: int, noise: float, intercept: bool = True) -> Problem:
    random = np.random.default_rng(degree)
    x = random.uniform(low, high, 90)
    signal = np.polyval(np.ones(degree + 1), x)
    return Problem(x[:, None], signal + noise * signal.std() * random.normal(size=len(x)), degree, intercept)


def _collinear(condition: float, intercept: bool) -> Problem:
    random = np.random.default_rng(0)
    left, right = np.linalg.qr(random.normal(size=(120, 8)))[0], np.linalg.qr(random.normal(size=(8, 8)))[0]
    X = left * np.geomspace(1, 1 / condition, 8) @ right
    return Problem(X, X.sum(axis=1) + random.normal(size=len(X)), intercept=intercept)


def _far_from_zero(mean: float, intercept: bool) -> Problem:
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 4))
    return Problem(X + mean, X.sum(axis=1) + random.normal(size=len(X)), intercept=intercept)


HARD_PROBLEMS: dict[str, Callable[[], Problem]] = {
    "degree 10, large residuals": partial(_polynomial, -9, -3, 10, 3.0),
    "degree 16, small residuals": partial(_polynomial, 0, 20, 16, 1e-9),
    "degree 6 in calendar years": partial(_polynomial, 1990, 2025, 6, 0.1),
    "degree 10, no intercept": partial(_polynomial, -9, -3, 10, 1.0, intercept=False),
    "condition 1e12, large residuals": partial(_collinear, 1e12, True),
    "condition 1e12, no intercept": partial(_collinear, 1e12, False),
    "mean 1e9 times the spread": partial(_far_from_zero, 1e9, True),
    "mean 1e9, no intercept": partial(_far_from_zero, 1e9, False),
}


def exact_solution(problem: Problem) -> tuple[list[Any], list[Any]]:
    """The coefficients and their standard errors, in 120 digits."""
    X, y = mpmath.matrix(problem.terms(mpmath.mpf)), mpmath.matrix(problem.y.tolist())
    inverse = (X.T * X) ** -1
    estimates = inverse * (X.T * y)
    noise = mpmath.norm(y - X * estimates) ** 2 / (X.rows - X.cols)
    return list(estimates), [mpmath.sqrt(noise * inverse[j, j]) for j in range(X.cols)]


def correct_digits(values: Sequence[float], truths: Sequence[Any]) -> float:
    """The log relative error of the worst value."""
    error = max(
        abs(mpmath.mpf(float(value)) / truth - 1) for value, truth in zip(values, truths, strict=True)
    )
    return float(min(max(-mpmath.log10(error), 0), MOST_DIGITS)) if mpmath.isfinite(error) else 0.0


def _foldwise(problem: Problem) -> tuple[list[float], list[float]]:
    frame = pd.DataFrame(problem.X).add_prefix("x").assign(y=problem.y)
    terms = foldwise.evaluate(frame, **problem.keys).to_dict()["coefficients"].values()
    return [term["estimate"] for term in terms], [term.get("std_error", np.nan) for term in terms]


def _peers(problem: Problem) -> tuple[list[list[np.ndarray]], list[np.ndarray]]:
    """Each peer's coefficients by each of its routes, and statsmodels' standard errors."""
    from sklearn.linear_model import LinearRegression
    from sklearn.preprocessing import StandardScaler
    from statsmodels.api import OLS

    X, y = np.array(problem.terms()), problem.y
    fits = [OLS(y, X).fit()]
    with suppress(np.linalg.LinAlgError):
        fits.append(OLS(y, X).fit(method="qr"))
    terms = X[:, 1:] if problem.intercept else X
    scaler = StandardScaler(with_mean=problem.intercept).fit(terms)
    scaled = LinearRegression(fit_intercept=problem.intercept, tol=1e-16).fit(scaler.transform(terms), y)
    own = scaled.coef_ / scaler.scale_
    own = np.r_[scaled.intercept_ - scaler.mean_ @ own, own] if problem.intercept else own
    by_numpy = [np.linalg.lstsq(X, y, rcond=rcond)[0] for rcond in (None, 1e-30)]
    return [by_numpy, [fit.params for fit in fits], [own]], [fit.bse for fit in fits]


def _cases(folder: Path) -> Iterator[tuple[str, Problem, list[Any], list[Any]]]:
    expected = folder / "expected.json"
    for case in json.loads(expected.read_text())["cases"] if expected.exists() else []:
        if "exact_digits" in case:
            table = pd.read_csv(folder / case["file"]).astype(float)
            problem = Problem(
                table[case["features"]].to_numpy(), table[case["target"]].to_numpy(), **case["params"]
            )
            estimates, std_errors = (
                [mpmath.mpf(fact["value"]) for path, fact in case["expect"].items() if path.endswith(key)]
                for key in ("estimate", "std_error")
            )
            yield f"NIST {case['id'].title()}", problem, estimates, std_errors
    for name, make in HARD_PROBLEMS.items():
        yield name, make(), *exact_solution(make())


def _best(routes: Sequence[Any], truths: Sequence[Any]) -> str:
    return f"{max(correct_digits(values, truths) for values in routes):.1f}"


def main(folder: Path = REFERENCE) -> None:
    print("| Problem | Limit | foldwise | NumPy | statsmodels | scikit-learn | SE: foldwise | statsmodels |")
    print("| --- |" + " ---: |" * 7)
    for name, problem, estimates, std_errors in _cases(folder):
        with warnings.catch_warnings(action="ignore"):
            ours, theirs = _foldwise(problem), _peers(problem)
        cells = [_best(routes, estimates) for routes in ([exact_solution(problem)[0]], [ours[0]], *theirs[0])]
        cells += [_best(routes, std_errors) if std_errors else "" for routes in ([ours[1]], theirs[1])]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:2]))
