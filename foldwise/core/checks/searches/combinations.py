"""The fewest columns of which the target is a sum or a product."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from math import comb

import numpy as np
from scipy.special import betainc

from foldwise.core.checks.searches.column_pairs import best_pair
from foldwise.core.checks.searches.sampling import at_most
from foldwise.core.checks.searches.target_leakage import FALSE_ALARM_RATE
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.preprocessing.sufficient_statistics import r_factor

# An exact relation shows in few rows, and is then confirmed on all of the sample.
ROWS_SEARCHED = 1_000
MOST_TERMS_IN_A_FULL_SEARCH = 300
STEPS_WHEN_WIDER = 25
FEWEST_COMPLETE_ROWS = 50
EXACT = 1e-14
# A term is needed when the rest leave this much more without it, and its t statistic is this large.
NEEDED_SHARE = 0.05
NEEDED_T = 4.5
PAIR_SHARE = 0.1  # A product or ratio must leave under this share of what either of its columns leaves.


@dataclass(frozen=True)
class Combination:
    """Columns whose weighted sum, product of powers or ratio nearly equals the target."""

    columns: tuple[str, ...]
    unexplained: float  # The share of the target's variance that they leave.
    formula: str | None  # For parts that simply add up or multiply, such as "a + b - c".


def combination(
    evidence: Evidence, most_unexplained: float, without: Collection[str] = ()
) -> Combination | None:
    """Return the columns that together leave under `most_unexplained` of the target's variance, or None.

    The columns in `without` are not used, and a target with more than two classes is not searched.
    """
    found = _sum_or_powers(evidence, most_unexplained, without)
    if found and (found.formula or len(found.columns) <= 2):
        return found
    # A sum of many columns may only approximate what two of them give exactly.
    return _product_or_ratio(evidence, most_unexplained, without) or found


def _product_or_ratio(
    evidence: Evidence, most_unexplained: float, without: Collection[str]
) -> Combination | None:
    """Return two columns, a and b, if a numeric target is a straight line in a * b or a / b, or else None.

    The line may also add or subtract a itself, as in price * (1 - discount).
    """
    rows = evidence.sampled_rows
    names = evidence.model.features.numbers
    usable = [j for j, name in enumerate(names) if name not in without]
    if evidence.task.has_classes or not 2 <= len(usable) <= MOST_TERMS_IN_A_FULL_SEARCH:
        return None
    searched_rows = rows[at_most(ROWS_SEARCHED, np.arange(len(rows)), evidence)]
    pair = best_pair(searched_rows.numbers[:, usable], searched_rows.y.astype(np.float64))
    if pair is None:
        return None
    positions = [usable[pair.first], usable[pair.second]]
    a, b = (names[j] for j in positions)
    X = pair.terms(rows.numbers[:, positions].astype(np.float64))
    valid = np.isfinite(X).all(axis=1)
    X = X[valid]
    y = rows.y[valid].astype(np.float64)
    left_by_one = 1 - np.square(np.corrcoef(X[:, :2].T, y)[-1, :2]).max()
    limit = min(most_unexplained, PAIR_SHARE * left_by_one)
    both = f"{a} {'/' if pair.is_ratio else '*'} {b}"
    for terms in ({both: X[:, 2]}, {a: X[:, 0], both: X[:, 2]}):
        chosen = np.column_stack(list(terms.values()))
        found = _confirmed(chosen, y, [a, b], None, "", limit, 2 * len(usable) ** 2)
        if not found:
            continue
        slopes = np.linalg.lstsq(chosen - chosen.mean(axis=0), y - y.mean())[0]
        # With any other weight on a, the line is a smooth surface that honest columns can follow too.
        if np.allclose(np.abs(slopes[:-1]), 1, atol=0.02):
            return replace(found, formula=_line_in_words(list(terms), slopes, chosen, y))
    return None


def _line_in_words(names: list[str], slopes: np.ndarray, X: np.ndarray, y: np.ndarray) -> str:
    """Return the line of y on the named columns of `X`, such as "100 - 100 * lean / weight"."""
    intercept = y.mean() - X.mean(axis=0) @ slopes
    parts = [f"{slope:.3g} * {name}" for slope, name in zip(slopes, names, strict=True)]
    parts = [re.sub(r"^(-?)1 \* ", r"\1", part) for part in parts]
    if abs(intercept) > 0.05 * y.std():  # A smaller one comes from the columns' rounding.
        parts.insert(0, f"{intercept:.3g}")
    return " + ".join(parts).replace(" + -", " - ")


def _sum_or_powers(
    evidence: Evidence, most_unexplained: float, without: Collection[str]
) -> Combination | None:
    """Return the columns whose weighted sum gives the target, or else whose product of powers does."""
    rows = evidence.sampled_rows
    encoding = evidence.model.encoding.plain()
    names = evidence.model.features.numbers
    usable = np.array([set(term.columns).isdisjoint(without) for term in encoding.terms])
    if not usable.any() or len(encoding.features.classes) > 2:
        return None
    flagged = [names.index(term.columns[0]) for term in encoding.terms if term.kind == "blank"]
    # A filled blank would break an exact sum.
    complete = np.flatnonzero(~np.isnan(rows.numbers[:, flagged]).any(axis=1))
    places = complete if len(complete) >= min(FEWEST_COMPLETE_ROWS, len(rows)) else np.arange(len(rows))
    searched_rows = rows[at_most(ROWS_SEARCHED, places, evidence)]
    X = encoding.apply(searched_rows)
    y = searched_rows.y.astype(np.float64)
    terms = _stepwise_terms(X * usable, y, most_unexplained)
    if len(terms):
        all_rows = rows[places]
        X = encoding.apply(all_rows)[:, terms]
        columns = list(encoding.columns_of(terms))
        scales = encoding.scaling[1][terms] if terms.max() < len(names) else None
        return _confirmed(
            X, all_rows.y.astype(np.float64), columns, scales, "+-", most_unexplained, len(encoding.terms)
        )
    positive = (searched_rows.numbers > 0).all(axis=0) & usable[: len(names)]
    if y.min() <= 0 or positive.sum() < 2:
        return None
    terms = np.flatnonzero(positive)[
        _stepwise_terms(np.log(searched_rows.numbers[:, positive]), np.log(y), most_unexplained)
    ]
    valid = (rows.numbers[:, terms] > 0).all(axis=1) & (rows.y > 0)
    X = np.log(rows.numbers[:, terms][valid])
    y = np.log(rows.y[valid])
    return _confirmed(
        X, y, [names[j] for j in terms], np.ones(len(terms)), "*/", most_unexplained, len(names)
    )


def _stepwise_terms(X: np.ndarray, y: np.ndarray, most_unexplained: float) -> np.ndarray:
    """Return the positions of the terms that stepwise regression picks, or none if they fit too poorly.

    It adds the most useful term until none is left, and then drops those that turn out to be needless. `X`
    has shape (n_rows, n_terms), and `y` has shape (n_rows,).
    """
    n, p = X.shape
    X = X - X.mean(axis=0)
    y = y - y.mean()
    chosen: list[int] = []
    if not y.any():
        return np.array(chosen, dtype=np.intp)
    y = y / np.linalg.norm(y)
    squared_norms = np.einsum("ij,ij->j", X, X)
    steps = min(p if p <= MOST_TERMS_IN_A_FULL_SEARCH else STEPS_WHEN_WIDER, (n - 1) // 2)
    basis = np.zeros((steps, n))
    unexplained_norms = squared_norms.copy()
    residuals = y.copy()
    scores = y @ X
    for step in range(steps):
        gains = np.square(scores) / np.where(
            unexplained_norms > 1e-10 * squared_norms, unexplained_norms, np.inf
        )
        if residuals @ residuals < EXACT or not gains.any():
            break
        chosen.append(int(gains.argmax()))
        direction = X[:, chosen[-1]] - (basis[:step] @ X[:, chosen[-1]]) @ basis[:step]
        direction -= (basis[:step] @ direction) @ basis[:step]
        basis[step] = direction / np.linalg.norm(direction)
        loadings = basis[step] @ X
        along = basis[step] @ residuals
        unexplained_norms -= loadings**2
        scores -= along * loadings
        residuals -= along * basis[step]
    if not chosen or residuals @ residuals > 2 * most_unexplained:
        return np.array([], dtype=np.intp)
    terms = np.array(chosen)
    factor = r_factor(np.column_stack([X[:, terms], y]))
    while len(terms) > 1:
        inverse = np.linalg.inv(factor[:-1, :-1])
        left = factor[-1, -1] ** 2
        costs_of_dropping = np.square(inverse @ factor[:-1, -1]) / np.square(inverse).sum(axis=1)
        if costs_of_dropping.min() > max(left * max(NEEDED_SHARE, NEEDED_T**2 / (n - 1 - len(terms))), EXACT):
            break
        terms = np.delete(terms, costs_of_dropping.argmin())
        factor = r_factor(np.delete(factor, costs_of_dropping.argmin(), axis=1))
    return np.sort(terms)


def _confirmed(
    X: np.ndarray,
    y: np.ndarray,
    columns: list[str],
    scales: np.ndarray | None,
    signs: str,
    most_unexplained: float,
    candidates: int,
) -> Combination | None:
    """Return the Combination if these terms fit the target well enough and beyond chance, or else None.

    `X` has shape (n_rows, n_chosen), and its terms were picked from `candidates` terms. If each weight
    divided by its entry in `scales` is about 1 or -1, a formula is written with the two operators in `signs`.
    """
    n, k = X.shape
    X = X - X.mean(axis=0)
    y = y - y.mean()
    if not k or not y.any():
        return None
    weights = np.linalg.lstsq(X, y)[0]
    errors = y - X @ weights
    left = float(errors @ errors / (y @ y))
    uncorrected_p = betainc((n - k - 1) / 2, k / 2, min(left, 1))
    n_subsets = float(min(comb(candidates, k), 10**300))
    p_value = uncorrected_p * n_subsets
    # A row of totals holds nearly all the variance, and any column then seems to explain it.
    central_rows = np.argsort(np.abs(y - np.median(y)))[: n - min(n // 10, 2)]
    if left * (n - 1) / (n - k - 1) >= most_unexplained or p_value > FALSE_ALARM_RATE:
        return None
    if errors[central_rows].var() > 0.05 * y[central_rows].var() > 0:
        return None
    formula = None
    if scales is not None and np.allclose(np.abs(weights / scales), 1, atol=0.02):
        parts = sorted(zip((weights < 0).tolist(), columns, strict=True), key=lambda part: part[0])
        formula = " ".join(f"{signs[is_negative]} {name}" for is_negative, name in parts).removeprefix(
            f"{signs[0]} "
        )
    return Combination(tuple(dict.fromkeys(columns)), left, formula)
