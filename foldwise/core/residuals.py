"""How the final model fits each row: one pass over the table, of which only the notable rows are kept."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.special import ndtri

from foldwise.core.records import Array
from foldwise.core.training import Trained, in_sample

CLASSIC_CUTOFF = 2.5
MOST_ROWS_NAMED = 200
MOST_ROWS_IN_FULL_PRECISION = 1_000_000
STEP = 500_000


@dataclass(frozen=True)
class Outcomes:
    """The final model on some rows."""

    rows: Array  # Counted from 1 in the table as read.
    y: Array  # In the target's own units, or a position among the classes.
    fitted: Array  # The predictor's output.
    residuals: Array
    leverage: Array | None = None
    cooks_distance: Array | None = None
    weights: Array | None = None  # Those that a robust model gave the rows.

    def __getitem__(self, which: np.ndarray) -> "Outcomes":
        arrays = (getattr(self, field.name) for field in fields(self))
        return Outcomes(*(None if array is None else array[which] for array in arrays))  # type: ignore[arg-type]

    @staticmethod
    def join(parts: Sequence["Outcomes"]) -> "Outcomes":
        columns = ([getattr(part, field.name) for part in parts] for field in fields(Outcomes))
        return Outcomes(*(None if arrays[0] is None else np.concatenate(arrays) for arrays in columns))  # type: ignore[arg-type]

    def most_notable(self) -> "Outcomes":
        """Those with the largest Cook's distance or, without one, the largest residual; the largest first."""
        size = np.abs(self.residuals) if self.cooks_distance is None else self.cooks_distance
        chosen = _largest(size)
        return self[chosen[np.lexsort((self.rows[chosen], -size[chosen]))]]


@dataclass(frozen=True)
class Outliers:
    """The rows, among all that were used, whose standardized residual lies beyond a cut-off."""

    cutoff: float
    count: int
    rows: tuple[int, ...]  # The worst first.
    largest: float  # The largest abs(z) of any row.
    share: float  # Of the squared error, which these rows carry.


@dataclass(frozen=True)
class Inspection:
    metrics: dict[str, float]
    counts: np.ndarray | None
    sampled: Outcomes
    notable: Outcomes
    classic: Outliers
    robust: Outliers
    total_leverage: float | None


def inspect(trained: Trained, sample: np.ndarray) -> Inspection:
    model, design, fit = trained.model, trained.design, trained.fit
    task, context = model.task, model.context
    random = np.random.default_rng(context.seed)
    # One number per row is kept, to find the exact median. Single precision halves that on large tables.
    precision = np.float64 if design.n <= MOST_ROWS_IN_FULL_PRECISION else np.float32
    plain, numbers = np.empty(design.n, dtype=precision), np.empty(design.n, dtype=np.int32)
    gaussian = plain
    tallies, sampled, notable = [], [], list[Outcomes]()
    start, unit, total_leverage, squared_error = 0, 0.0, 0.0, 0.0
    for rows, X in design.batches():
        output = model.predictor.output(X)
        tallies.append(task.tally(context, X, rows.y, output))
        residuals = task.residuals(context, rows.y, output)
        transformed = task.gaussian_residuals(rows.y, output, residuals, random)
        if transformed is not residuals and gaussian is plain:
            gaussian = np.empty_like(plain)
        unit = unit or float(np.abs(residuals).max())
        span = slice(start, start := start + len(rows))
        gaussian[span], numbers[span] = (
            transformed / (unit or 1.0) if gaussian is plain else transformed,
            rows.index + 1,
        )
        plain[span] = residuals / (unit or 1.0)
        outcomes = Outcomes(rows.index + 1, rows.y, output, residuals)
        if fit.row_weights is not None:
            outcomes = replace(
                outcomes, weights=fit.row_weights[np.searchsorted(design.rows.index, rows.index)]
            )
        if fit.leverage_root is not None:
            outcomes = _with_influence(outcomes, X, fit.leverage_root)
            total_leverage += float(np.asarray(outcomes.leverage).sum())
            squared_error += float(residuals @ residuals)
        sampled.append(outcomes[in_sample(sample, rows.index)[0]])
        notable = [Outcomes.join([*notable, outcomes.most_notable()]).most_notable()]

    together = Outcomes.join(sampled)
    kept = [together[np.argsort(together.rows)], notable[0]]
    if fit.leverage_root is not None:
        # Cook's distance is in units of the noise and per term, which are known only now.
        free = design.n - total_leverage
        noise = 1.0 if task.has_classes else squared_error / free if free > 1e-6 else 0.0
        scale = noise * total_leverage or np.inf
        kept = [replace(part, cooks_distance=np.asarray(part.cooks_distance) / scale) for part in kept]
    return Inspection(
        task.metrics(context, tallies),
        task.counts(context, tallies),
        kept[0],
        kept[1],
        _classic(plain, numbers),
        _robust(gaussian, numbers, two_sided=task.has_target),
        None if fit.leverage_root is None else total_leverage,
    )


def _with_influence(outcomes: Outcomes, X: np.ndarray, root: np.ndarray) -> Outcomes:
    whitened = X @ root[1:]
    whitened += root[0]
    variance = outcomes.fitted.prod(axis=1) if outcomes.fitted.ndim == 2 else 1.0
    reach = np.einsum("ij,ij->i", whitened, whitened)
    leverage = np.minimum(reach * variance, 1)
    # A row with a term of its own is fitted exactly, and Cook's distance is then undefined: it counts as 0.
    moved = (
        np.square(outcomes.residuals) * reach / np.where(leverage < 1 - 1e-9, np.square(1 - leverage), np.inf)
    )
    return replace(outcomes, leverage=leverage, cooks_distance=moved)


def _classic(residuals: np.ndarray, numbers: np.ndarray) -> Outliers:
    mean = float(residuals.mean(dtype=np.float64))
    deviation = np.sqrt(_sum_of_squares(residuals, mean) / len(residuals))
    deviation = deviation if deviation > 1e-12 * abs(mean) else 0.0
    return _beyond(residuals, numbers, mean, deviation, CLASSIC_CUTOFF, two_sided=True)


def _robust(residuals: np.ndarray, numbers: np.ndarray, *, two_sided: bool) -> Outliers:
    work = residuals.copy()
    median = float(np.median(work, overwrite_input=True))
    np.abs(np.subtract(work, median, out=work), out=work)
    # When over half the rows fit exactly the MAD is zero, and the mean distance stands in for it.
    deviation = float(np.median(work, overwrite_input=True)) / ndtri(0.75)
    if deviation <= 1e-9 * float(work.mean()):
        deviation = float(work.mean()) * np.sqrt(np.pi / 2)
    deviation = deviation if deviation > 1e-12 * abs(median) else 0.0
    return _beyond(
        residuals, numbers, median, deviation, float(-ndtri(0.005 / len(work))), two_sided=two_sided
    )


def _beyond(
    residuals: np.ndarray,
    numbers: np.ndarray,
    centre: float,
    deviation: float,
    cutoff: float,
    *,
    two_sided: bool,
) -> Outliers:
    """A distance can only be too large, and its error is what lies above the usual distance."""
    if not deviation > 0:
        return Outliers(cutoff, 0, (), 0.0, 0.0)
    zero = 0.0 if two_sided else centre
    count, carried, largest, sizes, rows = 0, 0.0, 0.0, np.zeros(0), numbers[:0]
    for start in range(0, len(residuals), STEP):
        part = residuals[start : start + STEP].astype(np.float64)
        z = np.abs(part - centre) / deviation if two_sided else (part - centre) / deviation
        far = np.flatnonzero(z > cutoff)
        count, carried, largest = (
            count + len(far),
            carried + _sum_of_squares(part[far], zero),
            max(largest, z.max()),
        )
        sizes, rows = np.r_[sizes, z[far]], np.r_[rows, numbers[start + far]]
        sizes, rows = sizes[kept := _largest(sizes)], rows[kept]
    worst_first = rows[np.lexsort((rows, -sizes))].tolist()
    return Outliers(
        cutoff, count, tuple(worst_first), float(largest), carried / _sum_of_squares(residuals, zero)
    )


def _sum_of_squares(values: np.ndarray, about: float) -> float:
    parts = (values[start : start + STEP].astype(np.float64) - about for start in range(0, len(values), STEP))
    return float(sum(part @ part for part in parts))


def _largest(sizes: np.ndarray) -> np.ndarray:
    return (
        np.argpartition(-sizes, MOST_ROWS_NAMED)[:MOST_ROWS_NAMED]
        if len(sizes) > MOST_ROWS_NAMED
        else np.arange(len(sizes))
    )
