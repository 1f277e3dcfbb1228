"""How the final model fits each row: one pass over the table, of which only the notable rows are kept."""

from dataclasses import dataclass, replace

import numpy as np

from foldwise.core.data.features import RowArrays
from foldwise.core.evidence.outliers import Ledger, Outliers, worst_first
from foldwise.core.families.family import Targets
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import Centres, Components
from foldwise.core.serialization import Array
from foldwise.core.training.fitting import Trained, in_sample

ROWS_BETWEEN_SORTS = 20_000


@dataclass(frozen=True)
class Outcomes(RowArrays):
    """The final model on some rows."""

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
        """Each row's loss under this output, in the loss that the model was fitted for."""
        return model.family.weighted(model.family.losses(self.y, output), self.y, self.prior_weights)

    @property
    def scaled_residuals(self) -> np.ndarray:
        """A row of weight w is taken to have 1 / w of the variance, so these are alike in spread."""
        if self.prior_weights is None:
            return self.residuals
        return self.residuals * np.sqrt(self.prior_weights / self.prior_weights.mean())

    def most_notable(self) -> "Outcomes":
        """Those with the largest Cook's distance or, without one, the largest residual; the largest first."""
        size = np.abs(self.residuals) if self.cooks_distance is None else self.cooks_distance
        return self[worst_first(size, self.rows)]


@dataclass(frozen=True)
class Inspection:
    metrics: dict[str, float]
    counts: np.ndarray | None
    sampled: Outcomes
    notable: Outcomes
    classic: Outliers
    robust: Outliers
    apart: Outliers
    total_leverage: float | None


def inspect(trained: Trained, sample: np.ndarray) -> Inspection:
    model = trained.model
    design = trained.design
    fit = trained.fit
    task = model.task
    context = model.context
    random = np.random.default_rng(context.seed)
    plain = Ledger(np.empty(design.n, dtype=np.int32))
    is_plain = task.has_gaussian_residuals and not (model.family.takes_exposure or model.features.weight)
    gaussian = plain if is_plain else Ledger(plain.rows)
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
        plain.rows[span] = outcomes.rows
        plain.enter(span, residuals)
        if task.has_gaussian_residuals and not is_plain:
            gaussian.enter(span, _comparable(model, outcomes, random))
        elif not is_plain:
            measured = _without_flags(model, X, residuals)
            gaussian.enter(span, task.gaussian_residuals(rows.y, output, measured, random))
        if fit.row_weights is not None:
            weights = fit.row_weights[np.searchsorted(design.rows.index, rows.index)]
            outcomes = replace(outcomes, weights=weights)
        if fit.leverage_root is not None:
            leverage, pull, pearson = _influence(model, outcomes, X, fit.leverage_root)
            outcomes = replace(outcomes, leverage=leverage, cooks_distance=pull)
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
        free = design.n - total_leverage
        noise = model.family.dispersion or (squared_error / free if free > 1e-6 else 0.0)
        scale = noise * total_leverage or np.inf
        kept = [replace(part, cooks_distance=np.asarray(part.cooks_distance) / scale) for part in kept]
    # Quantile residuals have a deviation of 1, and a smaller MAD is only the luck of their draw.
    robust, apart = gaussian.robust(
        two_sided=task.has_target,
        least_deviation=float(task.has_classes),
        step=_step(model, together.y) if is_plain else 0.0,
    )
    return Inspection(
        metrics=task.metrics(context, tallies),
        counts=task.counts(context, tallies),
        sampled=kept[0],
        notable=kept[1],
        classic=plain.classic(),
        robust=robust,
        apart=apart,
        total_leverage=None if fit.leverage_root is None else total_leverage,
    )


def _comparable(model: Model, outcomes: Outcomes, random: np.random.Generator) -> np.ndarray:
    """Residuals of one spread whatever the weight, and without the gaps that lie between whole counts."""
    y = outcomes.y
    residuals = outcomes.residuals
    if model.family.takes_exposure and (y == y.round()).all():
        residuals = model.family.residuals(np.abs(y + random.uniform(-0.5, 0.5, len(y))), outcomes.fitted)
    return residuals if outcomes.prior_weights is None else residuals * np.sqrt(outcomes.prior_weights)


def _step(model: Model, y: np.ndarray) -> float:
    """The usual distance between neighbouring values of the target: 1 for a count."""
    steps = np.diff(np.unique(model.family.response(y)))
    return float(np.quantile(steps, 0.25, method="lower")) if len(steps) > 1 else 0.0


def _without_flags(model: Model, X: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The residuals along the numeric terms alone: a flag adds a fixed step, which is never an outlier."""
    numbers = np.array([term.kind == "number" for term in model.encoding.terms])
    if numbers.all() or not isinstance(model.predictor, Centres | Components):
        return residuals
    return model.predictor.output(X, along=numbers)[:, 0]


def _influence(
    model: Model, outcomes: Outcomes, X: np.ndarray, root: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each row's leverage, its Cook's distance but for a factor that all share, and Pearson's statistic."""
    whitened = X @ root[1:]
    whitened += root[0]
    reach = np.einsum("ij,ij->i", whitened, whitened)
    errors, information = model.family.errors_and_information(outcomes.y, outcomes.fitted)
    if outcomes.prior_weights is not None:
        errors = errors * outcomes.prior_weights
        information = information * outcomes.prior_weights
    leverage = np.minimum(reach * information, 1)
    # A row with a term of its own is fitted exactly, and Cook's distance is then undefined: it counts as 0.
    room = np.where(leverage < 1 - 1e-9, 1 - leverage, np.inf)
    pearson = 0.0 if model.task.has_classes else float(errors @ (errors / information))
    return leverage, np.square(errors / room) * reach, pearson
