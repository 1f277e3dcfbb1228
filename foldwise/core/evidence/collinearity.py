"""How nearly the terms depend on each other: condition numbers and variance inflation."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.moments import MOST_TERMS_DIAGNOSED, Moments, svd
from foldwise.core.preprocessing.terms import Term, TermKind
from foldwise.core.serialization import Array
from foldwise.core.training.study import Study


@dataclass(frozen=True)
class Conditioning:
    """The condition number of the scaled terms, and the columns that cause it."""

    number: float  # The largest over the smallest singular value; infinite when rank is lacking.
    columns: tuple[str, ...]  # Those that make up the weakest directions.


@dataclass(frozen=True)
class TermHeading:
    """What is known of a term without its expression."""

    name: str
    columns: tuple[str, ...]
    kind: TermKind
    flags_blanks: bool  # Those of a number, or of a category.
    is_derived: bool = False


@dataclass(frozen=True)
class Geometry:
    """The correlations and condition numbers of the terms, over all rows.

    The first level of each category is dropped, whatever the model does.
    """

    terms: tuple[TermHeading, ...]  # Before powers.
    root: Array  # root.T @ root is their correlation matrix; a constant term has a column of zeros.
    dependent: tuple[str, ...]  # Those terms that are exactly a combination of others.
    before_powers: Conditioning
    after_powers: Conditioning | None  # None when there are too many terms.


def measure(study: Study, design: Design) -> Geometry | None:
    """Return the terms' Geometry, or None if there are no terms, or too many for a square matrix."""
    basis = replace(design.encoding.basis, drop_first=True)
    plain = study.design(design.cells, replace(basis, degree=1))
    if not 0 < plain.p <= MOST_TERMS_DIAGNOSED:
        return None
    full = design if basis.degree > 1 else plain
    terms = plain.encoding.terms
    moments = plain.moments
    centred = replace(moments, intercept=True)
    varies = np.abs(centred.decomposition.directions).sum(axis=0) > 0
    root = centred.X / centred.decomposition.units * varies
    # Columns that are blank in the same rows have identical flags. That is harmless, so only one counts.
    flags = [j for j, term in enumerate(terms) if term.kind == "blank"]
    flag_correlations = root[:, flags].T @ root[:, flags]
    repeats_earlier_flag = np.triu(np.abs(flag_correlations) > 1 - 1e-9, 1).any(axis=0)
    distinct = np.setdiff1d(np.arange(plain.p), np.array(flags, dtype=int)[repeats_earlier_flag])
    return Geometry(
        tuple(
            TermHeading(term.name, term.columns, term.kind, term.flags_blanks, term.is_derived)
            for term in terms
        ),
        root,
        tuple(
            term.name for term, flagged in zip(terms, moments.decomposition.dependent, strict=True) if flagged
        ),
        _conditioning(moments.only(distinct), [terms[j] for j in distinct]),
        _conditioning(full.moments, list(full.encoding.terms)) if full.p <= MOST_TERMS_DIAGNOSED else None,
    )


def _conditioning(moments: Moments, terms: list[Term]) -> Conditioning:
    """Return the condition number of the scaled terms, and the columns in their weakest directions."""
    involved = moments.decomposition.dependent
    number = np.inf
    if not involved.any():
        spread = np.linalg.norm(moments.centred[:, :-1], axis=0)
        units = moments.decomposition.units
        _, singular_values, vectors = svd(moments.X / np.where(spread > 1e-12 * units, spread, units))
        weak = np.abs(vectors[singular_values <= max(singular_values[-1], singular_values[0] / 30)])
        involved = (weak > 0.25 * weak.max(axis=1, keepdims=True)).any(axis=0)
        number = singular_values[0] / singular_values[-1]
    columns = (column for j in np.flatnonzero(involved) for column in terms[j].columns)
    return Conditioning(float(number), tuple(dict.fromkeys(columns)))


def variance_inflation(design: Design) -> np.ndarray | None:
    """Return the variance inflation factor (VIF) of each raw term, with shape (n_terms,).

    It is infinite for a term that the others determine. Return None if there are no terms, or too many.
    """
    if not 0 < design.p <= MOST_TERMS_DIAGNOSED:
        return None
    moments = replace(design.moments, intercept=True)
    to_own_units = design.encoding.to_own_units()
    convert = to_own_units[1:, 1:].toarray()
    raw_terms = linalg.solve_triangular(convert, moments.X.T, trans="T", check_finite=False)
    lengths = np.linalg.norm(raw_terms, axis=1)
    inflation = np.square(np.linalg.norm(convert @ moments.decomposition.whitener, axis=1) * lengths)
    return np.where(moments.estimable(to_own_units)[1:], inflation, np.inf)
