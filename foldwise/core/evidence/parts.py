"""The parts of the Evidence that describe the training data, the final fit and the unusual rows."""

from dataclasses import dataclass
from typing import Any

from foldwise.core.data.roles import Role
from foldwise.core.evidence.coefficients import Coefficient, CoefficientPath
from foldwise.core.evidence.collinearity import Geometry
from foldwise.core.evidence.outliers import Outliers
from foldwise.core.evidence.residuals import Outcomes
from foldwise.core.serialization import Array
from foldwise.core.table import Note, Profile
from foldwise.core.training.tuning import Tuning


@dataclass(frozen=True)
class DataSummary:
    """The training table, and the use that was made of its rows and columns.

    For a forecast it describes the source table, and not the rows of the backtest.
    """

    profile: Profile
    roles: dict[str, Role]
    notes: tuple[Note, ...]  # All that was decided, from reading the source to assigning the folds.
    rows_used: int
    blanks: dict[str, int]  # The number of blanks in the used rows, for each feature that has any.
    # The exposure of all used rows, by the levels of each feature. It is kept for a model with
    # relativities, if the sample does not hold every row.
    level_exposures: dict[str, tuple[float, ...]] | None = None


@dataclass(frozen=True)
class FinalFit:
    """What is known about the fit on all rows, apart from the model itself."""

    problem: str | None  # Why the fit did not converge, or None if it did.
    culprits: tuple[str, ...]  # The columns that caused the problem.
    counts: Array | None  # The confusion matrix on the training rows, or the size of each cluster.
    coefficients: tuple[Coefficient, ...]
    statistics: dict[str, Any]  # Figures that are particular to the model, such as AIC.
    geometry: Geometry | None  # VIFs and condition numbers. None if the table is too wide for them.
    tuning: Tuning | None
    path: CoefficientPath | None  # The coefficients as the penalty varies.
    loss_curve: Array | None  # Shape (n_points, 2): the pass over the rows, and the loss after it.
    weight_per_case: float = 1.0  # The weight that counts as one observation, where the dispersion is fixed.
    design_effect: float | None = None  # As in `Inference`.


@dataclass(frozen=True)
class UnusualRows:
    """The outliers and the influential rows, found among all used rows and not only in the sample."""

    notable: Outcomes  # The rows with the largest Cook's distance or residual.
    total_leverage: float | None
    classic_outliers: Outliers  # Judged by the mean and the standard deviation of the residuals.
    robust_outliers: Outliers  # Judged by measures of centre and spread that outliers cannot inflate.
    rows_apart: Outliers | None = None  # The robust outliers that a gap separates from the other rows.
