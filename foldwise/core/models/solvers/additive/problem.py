"""What the additive solver is given, and what it gives back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from foldwise.core.families import Family
from foldwise.core.models.effects import Shape
from foldwise.core.models.solvers.additive.likelihood import Cases
from foldwise.core.models.solvers.additive.monotone import Directions
from foldwise.core.models.solvers.additive.sparse_blocks import (
    SparseBlock,
)
from foldwise.core.models.solvers.additive.tables import EffectTable


@dataclass(frozen=True)
class AdditiveProblem:
    """The rows to fit, what kind of column each is, and the settings of the fit."""

    read: Callable[[], Iterable[Cases]]  # Returns all the rows, in batches.
    sample: Callable[[float], Cases]  # Returns a seeded sample of about this share of the rows.
    rows: int
    levels: Sequence[int]  # The number of levels of each category.
    blanks: Sequence[int]  # The numbers that are blank in some row.
    family: Family
    shape: Shape
    pairs: int
    monotone: Directions
    seed: int
    is_final: bool = False  # It is the fit on all rows, whose standard errors are reported.
    periods: Mapping[int, float] = field(default_factory=dict)  # The period of each cyclic number, by column.
    # The numbers along which a trend may be extrapolated, each with the shortest span that can show one.
    times: Mapping[int, float] = field(default_factory=dict)
    places: Sequence[tuple[int, int]] = ()  # Each latitude with its longitude, among the numbers.
    # Codes and words, each with the flags of its terms that have enough rows, or None if all have.
    sparse_blocks: Sequence[tuple[SparseBlock, np.ndarray | None]] = ()
    # For each code, by column, a mask of the levels that are not among the commonest, which have dense terms.
    pooled_levels: Mapping[int, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class AdditiveSolution:
    """The fitted additive model. All values are on the scale of the link, with the fit's scaling undone."""

    intercept: np.ndarray  # For each score.
    tables: Sequence[EffectTable]  # They are not yet centred.
    word_weights: np.ndarray  # With shape (n_scores, n_words).
    trends: Mapping[int, np.ndarray]  # For some of the `times`, each score's slope.
    sample: Cases  # The rows that the knots were chosen on.
    dof: float
    converged: bool
    # For each single column, its table under random errors from the joint posterior. `values` has shape
    # (n_draws * n_scores, n_nodes). It is empty unless codes, text or places can overlap with other columns.
    error_draws: Sequence[EffectTable] = ()
