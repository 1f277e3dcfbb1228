"""How the final model fits each row: one pass over the table, of which only the notable rows are kept."""

from dataclasses import dataclass, replace

import numpy as np

from foldwise.core.data.features import RowArrays
from foldwise.core.evidence.outliers import Outliers, ResidualStore, worst_first
from foldwise.core.families.family import Targets
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import Centres, Components
from foldwise.core.serialization import Array
from foldwise.core.training.fitting import Trained, in_sample

ROWS_BETWEEN_SORTS = 20_000


@dataclass(frozen=True)
class Outcomes(RowArrays):
    """The target, the final model's fit and its diagnostics, for each of some rows."""

    rows: Array  # Counted from 1 in the table as read.
    y: Array  # In the target's own units, or a position among the classes.
    fitted: Array  # The predictor's output.
    residuals: Array
    leverage: Array | None = None
    cooks_distance: Array | None = None
    weights: Array | None = None  # Those that a robust model gave the rows.
    prior_weights: Array | None = None  # The experiment's `weight`.
    offsets: Array | None = None  # The logarithm of the exposure, which `fitted` includes.

    @property
    def targets(self) -> Targets:
        return Targets(self.y, self.prior_weights, self.offsets)

    def losses(self, model: Model, output: np.ndarray) -> np.ndarray:
        """Return each row's weighted loss under this output, in the loss that the model was fitted for."""
        return model.family.weighted(model.family.losses(self.y, output), self.y, self.prior_weights)

    @property
    def scaled_residuals(self) -> np.ndarray:
        """The residuals, scaled to equal variance. A row of weight w is taken to have 1 / w of it."""
        if self.prior_weights is None:
            return self.residuals
        return self.residuals * np.sqrt(self.prior_weights / self.prior_weights.mean())

    def most_notable(self) -> "Outcomes":
        """Return the rows with the largest Cook's distance, or else residual, from the largest down."""
        size = np.abs(self.residuals) if self.cooks_distance is None else self.cooks_distance
        return self[worst_first(size, self.rows)]


@dataclass(frozen=True)
class Inspection:
    """What one pass over all training rows shows about the final model."""

    metrics: dict[str, float]
    counts: np.ndarray | None
    sampled: Outcomes
    notable: Outcomes
    classic: Outliers
    robust: Outliers
    apart: Outliers
    total_leverage: float | None


def inspect(trained: Trained, sample: np.ndarray) -> Inspection:
    """Score every training row with the final model, and return its metrics, residuals and outliers.

    `sample` holds the positions in the table of the rows whose outcomes are kept.
    """
    model = trained.model
    design = trained.design
    fit = trained.fit
    task = model.task
    context = model.context
    random = np.random.default_rng(context.seed)
    raw_store = ResidualStore(np.empty(design.n, dtype=np.int32))
    is_plain = task.has_gaussian_residuals and not (model.family.takes_exposure or model.features.weight)
    gaussian_store = raw_store if is_plain else ResidualStore(raw_store.rows)
    tallies = []
    sampled = []
    notable = list[Outcomes]()
    span = slice(0, 0)
    total_leverage = 0.0
    squared_error = 0.0
    for rows, X in model.predictor.batches(design):
        output = rows.shifted(model.predictor.output(X))
        tallies.append(task.tally(context, X, rows, output))
        residuals = task.residuals(context, rows.y, output)
        numbers = trained.study.table.profile.row_numbers(rows.index)
        outcomes = Outcomes(
            numbers, rows.y, output, residuals, prior_weights=rows.weight, offsets=rows.offset
        )

        span = slice(span.stop, span.stop + len(rows))
        raw_store.rows[span] = outcomes.rows
        raw_store.put(span, residuals)
        if task.has_gaussian_residuals and not is_plain:
            gaussian_store.put(span, _comparable_residuals(model, outcomes, random))
        elif not is_plain:
            measured = _without_flags(model, X, residuals)
            gaussian_store.put(span, task.gaussian_residuals(rows.y, output, measured, random))
        if fit.row_weights is not None:
            weights = fit.row_weights[np.searchsorted(design.rows.index, rows.index)]
            outcomes = replace(outcomes, weights=weights)
        if fit.leverage_root is not None:
            leverage, unscaled_distance, pearson = _influence(model, outcomes, X, fit.leverage_root)
            outcomes = replace(outcomes, leverage=leverage, cooks_distance=unscaled_distance)
            total_leverage += float(leverage.sum())
            squared_error += pearson
        sampled.append(outcomes[in_sample(sample, rows.index)[0]])
        notable.append(outcomes)
        if sum(len(each.rows) for each in notable) > ROWS_BETWEEN_SORTS:
            notable = [Outcomes.join(notable).most_notable()]

    together = Outcomes.join(sampled)
    kept = [together[np.argsort(together.rows)], Outcomes.join(notable).most_notable()]
    if fit.leverage_root is not None:
        # Cook's distance is in units of the noise and per term, which are known only now.
        residual_dof = design.n_cases - total_leverage
        if model.family.dispersion:
            noise = model.family.dispersion * design.weight_per_case
        else:
            noise = squared_error / residual_dof if residual_dof > 1e-6 else 0.0
        scale = noise * total_leverage or np.inf
        kept = [replace(part, cooks_distance=np.asarray(part.cooks_distance) / scale) for part in kept]
    # Quantile residuals have a deviation of 1, and a smaller MAD is only the luck of their draw.
    robust, apart = gaussian_store.robust(
        two_sided=task.has_target,
        least_deviation=float(task.has_classes),
        step=_target_step(model, together.y) if is_plain else 0.0,
    )
    return Inspection(
        metrics=task.metrics(context, tallies),
        counts=task.counts(context, tallies),
        sampled=kept[0],
        notable=kept[1],
        classic=raw_store.classic(),
        robust=robust,
        apart=apart,
        total_leverage=None if fit.leverage_root is None else total_leverage,
    )


def _comparable_residuals(model: Model, outcomes: Outcomes, random: np.random.Generator) -> np.ndarray:
    """Return residuals whose variance does not depend on the row's weight, with shape (n_rows,).

    Whole counts are jittered first, so that the gaps between them are not taken for gaps in the tail.
    """
    y = outcomes.y
    residuals = outcomes.residuals
    if model.family.takes_exposure and (y == y.round()).all():
        residuals = model.family.residuals(np.abs(y + random.uniform(-0.5, 0.5, len(y))), outcomes.fitted)
    return residuals if outcomes.prior_weights is None else residuals * np.sqrt(outcomes.prior_weights)


def _target_step(model: Model, y: np.ndarray) -> float:
    """Return the usual distance between neighbouring values of the target, which is 1 for a count."""
    steps = np.diff(np.unique(model.family.response(y)))
    return float(np.quantile(steps, 0.25, method="lower")) if len(steps) > 1 else 0.0


def _without_flags(model: Model, X: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return the residuals of a clustering or a PCA along the numeric terms alone.

    A 0/1 term adds a fixed step, which is never an outlier. Other models' residuals are returned as they are.
    """
    numbers = np.array([term.kind == "number" for term in model.encoding.terms])
    if numbers.all() or not isinstance(model.predictor, Centres | Components):
        return residuals
    return model.predictor.output(X, along=numbers)[:, 0]


def _influence(
    model: Model, outcomes: Outcomes, X: np.ndarray, root: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return each row's leverage and unscaled Cook's distance, and these rows' Pearson statistic.

    `X` has shape (n_rows, n_terms). `root` is the fit's `leverage_root`, whose first row is the intercept's.
    Both arrays have shape (n_rows,). The distances lack a factor that all rows share, which `inspect`
    applies.
    """
    whitened = X @ root[1:]
    whitened += root[0]
    squared_norms = np.einsum("ij,ij->i", whitened, whitened)
    errors, information = model.family.errors_and_information(outcomes.y, outcomes.fitted)
    if outcomes.prior_weights is not None:
        errors = errors * outcomes.prior_weights
        information = information * outcomes.prior_weights
    leverage = np.minimum(squared_norms * information, 1)
    # A row with a term of its own is fitted exactly, and Cook's distance is then undefined: it counts as 0.
    one_less_leverage = np.where(leverage < 1 - 1e-9, 1 - leverage, np.inf)
    pearson = 0.0 if model.task.has_classes else float(errors @ (errors / information))
    return leverage, np.square(errors / one_less_leverage) * squared_norms, pearson
