"""The fewest columns of which the target is a sum or a product."""

from collections.abc import Collection
from dataclasses import dataclass
from math import comb

import numpy as np
from scipy.special import betainc

from foldwise.core.checks.searches.sampling import at_most
from foldwise.core.checks.searches.target_leakage import FALSE_ALARMS
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.preprocessing.sufficient_statistics import triangle

# An exact relation shows in few rows, and is then confirmed on all of the sample.
ROWS_SEARCHED = 1_000
MOST_TERMS_IN_A_FULL_SEARCH = 300
STEPS_WHEN_WIDER = 25
FEWEST_COMPLETE_ROWS = 50
EXACT = 1e-14
# A term is needed when the rest leave this much more without it, and its t statistic is this large.
NEEDED_SHARE = 0.05
NEEDED_T = 4.5


@dataclass(frozen=True)
class Combination:
    columns: tuple[str, ...]
    left: float  # The share of the target's variance that they leave.
    formula: str | None  # For parts that simply add up or multiply, such as "a + b - c".


def combination(evidence: Evidence, most_left: float, without: Collection[str] = ()) -> Combination | None:
    """The columns that are needed to leave under this share of the target's variance, if any do."""
    rows = evidence.sampled_rows
    encoding = evidence.model.encoding.plain()
    names = evidence.model.features.numbers
    usable = np.array([set(term.columns).isdisjoint(without) for term in encoding.terms])
    if not usable.any() or len(encoding.features.classes) > 2:
        return None
    flagged = [encoding.features.number_positions[column] for column in encoding.blank_flags]
    # A filled blank would break an exact sum.
    complete = np.flatnonzero(~np.isnan(rows.numbers[:, flagged]).any(axis=1))
    places = complete if len(complete) >= min(FEWEST_COMPLETE_ROWS, len(rows)) else np.arange(len(rows))
    some = rows[at_most(ROWS_SEARCHED, places, evidence)]
    X = encoding.apply(some)
    y = some.y.astype(np.float64)
    terms = _search(X * usable, y, most_left)
    if len(terms):
        every = rows[places]
        X = encoding.apply(every)[:, terms]
        columns = list(encoding.columns_of(terms))
        scales = encoding.scaling[1][terms] if terms.max() < len(names) else None
        return _confirmed(
            X, every.y.astype(np.float64), columns, scales, "+-", most_left, len(encoding.terms)
        )
    positive = (some.numbers > 0).all(axis=0) & usable[: len(names)]
    if y.min() <= 0 or positive.sum() < 2:
        return None
    terms = np.flatnonzero(positive)[_search(np.log(some.numbers[:, positive]), np.log(y), most_left)]
    valid = (rows.numbers[:, terms] > 0).all(axis=1) & (rows.y > 0)
    X = np.log(rows.numbers[:, terms][valid])
    y = np.log(rows.y[valid])
    return _confirmed(X, y, [names[j] for j in terms], np.ones(len(terms)), "*/", most_left, len(names))


def _search(X: np.ndarray, y: np.ndarray, most_left: float) -> np.ndarray:
    """Add the most useful term until none is left, then drop those that turn out to be needless."""
    (n, p), X, y = X.shape, X - X.mean(axis=0), y - y.mean()
    chosen: list[int] = []
    if not y.any():
        return np.array(chosen, dtype=np.intp)
    y = y / np.linalg.norm(y)
    lengths = np.einsum("ij,ij->j", X, X)
    steps = min(p if p <= MOST_TERMS_IN_A_FULL_SEARCH else STEPS_WHEN_WIDER, (n - 1) // 2)
    basis = np.zeros((steps, n))
    spare = lengths.copy()
    residuals = y.copy()
    scores = y @ X
    for step in range(steps):
        gains = np.square(scores) / np.where(spare > 1e-10 * lengths, spare, np.inf)
        if residuals @ residuals < EXACT or not gains.any():
            break
        chosen.append(int(gains.argmax()))
        direction = X[:, chosen[-1]] - (basis[:step] @ X[:, chosen[-1]]) @ basis[:step]
        direction -= (basis[:step] @ direction) @ basis[:step]
        basis[step] = direction / np.linalg.norm(direction)
        loadings = basis[step] @ X
        along = basis[step] @ residuals
        spare -= loadings**2
        scores -= along * loadings
        residuals -= along * basis[step]
    if not chosen or residuals @ residuals > 2 * most_left:
        return np.array([], dtype=np.intp)
    terms = np.array(chosen)
    factor = triangle(np.column_stack([X[:, terms], y]))
    while len(terms) > 1:
        inverse = np.linalg.inv(factor[:-1, :-1])
        left = factor[-1, -1] ** 2
        costs = np.square(inverse @ factor[:-1, -1]) / np.square(inverse).sum(axis=1)
        if costs.min() > max(left * max(NEEDED_SHARE, NEEDED_T**2 / (n - 1 - len(terms))), EXACT):
            break
        terms = np.delete(terms, costs.argmin())
        factor = triangle(np.delete(factor, costs.argmin(), axis=1))
    return np.sort(terms)


def _confirmed(
    X: np.ndarray,
    y: np.ndarray,
    columns: list[str],
    scales: np.ndarray | None,
    signs: str,
    most_left: float,
    candidates: int,
) -> Combination | None:
    (n, k), X, y = X.shape, X - X.mean(axis=0), y - y.mean()
    if not k or not y.any():
        return None
    weights = np.linalg.lstsq(X, y)[0]
    errors = y - X @ weights
    left = float(errors @ errors / (y @ y))
    chance = betainc((n - k - 1) / 2, k / 2, min(left, 1)) * float(min(comb(candidates, k), 10**300))
    # A row of totals holds nearly all the variance, and any column then seems to explain it.
    inner = np.argsort(np.abs(y - np.median(y)))[: n - min(n // 10, 2)]
    if left * (n - 1) / (n - k - 1) >= most_left or chance > FALSE_ALARMS:
        return None
    if errors[inner].var() > 0.05 * y[inner].var() > 0:
        return None
    formula = None
    if scales is not None and np.allclose(np.abs(weights / scales), 1, atol=0.02):
        parts = sorted(zip((weights < 0).tolist(), columns, strict=True), key=lambda part: part[0])
        formula = " ".join(f"{signs[against]} {name}" for against, name in parts).removeprefix(f"{signs[0]} ")
    return Combination(tuple(dict.fromkeys(columns)), left, formula)
