"""Finds scored rows beyond the training range, where a curve was still moving or its trend runs far."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.core.data.features import as_dates
from foldwise.core.evidence.effects import is_date
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation.dependence import background_rows, curves_of
from foldwise.core.interpretation.swapping import as_scores, outputs, with_column
from foldwise.core.models.effects import Effect, interpolate
from foldwise.core.models.predictors.estimator import EstimatorError
from foldwise.core.preprocessing.expressions import Cells
from foldwise.core.preprocessing.steps.dates import Dates
from foldwise.core.preprocessing.terms import Term
from foldwise.core.wording import counted, row_list, told_apart

# Distances beyond the end, as shares of the training range. Rows between the two count only if they are many.
NEAR = 0.05
FAR = 0.25
FAR_ALONG_TREND = 1.0  # Beyond this share, nothing in the training rows bears a trend out.
LEAST_SHARE_OUTSIDE = 0.01  # As a share of the scored rows.
LAST_ROWS = 0.1  # The share of the training rows over which a curve's last slope is taken.
# A curve is still moving if its last slope is above this share of its mean slope, and the outer half of
# those last rows holds at least this share of their rise.
LEAST_END_SLOPE_RATIO = 0.15
CONTINUING_SLOPE_RATIO = 0.5  # The share of its mean slope at which a curve simply goes on.
STANDARD_ERRORS = 1.5
# The change that the model leaves out, had the curve gone on, in standard deviations of its scores.
LEAST_CHANGE = 0.05
MOST_ROWS_NAMED = 5
ROWS_FOR_SPREAD = 2_000


@dataclass
class _RangeEnd:
    """One end of a number's training range, with the scored rows that lie beyond it."""

    evidence: Evidence
    term: Term
    side: int  # 1 for the upper end, and -1 for the lower.
    trained: np.ndarray  # The sampled rows' values, without blanks.
    value: float
    width: float  # The width of the training range.
    count: int = 0
    first_rows: list[int] = field(default_factory=list)
    furthest: float = 0.0

    @cached_property
    def curve(self) -> Effect | None:
        curves = curves_of(self.evidence, self.term.columns[0])
        return next((each for each in curves if each.names == (self.term.subject,)), None)

    @cached_property
    def trend(self) -> np.ndarray | None:
        """Each score's slope beyond this end, if the model carries one on."""
        if self.side < 0 or self.curve is None or self.curve.trend is None:
            return None
        return self.curve.trend if self.curve.trend.any() else None

    @cached_property
    def slopes(self) -> np.ndarray:
        """Each score's rise for one unit outwards, with shape (n_scores,), or 0 where the curve is level."""
        curve = self.curve
        if curve is None or len(curve.axes[0].knots) < 2:
            return np.zeros(1)
        if self.trend is not None:
            return self.trend
        if self.evidence.model.own_estimator and not self._stays_level():
            return np.zeros(1)
        outwards = self.side * self.trained
        end = outwards.max()
        [axis] = curve.axes
        # A step is level however steep the curve is, so the stretch reaches back into the step before.
        inner = self.side * axis.knots[-2 if self.side > 0 else 1]
        inner = min(inner, outwards[outwards < end].max())
        starts = np.minimum(np.quantile(outwards, [1 - LAST_ROWS, 1 - LAST_ROWS / 2]), inner)
        position = axis.place(self.side * np.append(starts, end))
        values = interpolate(curve.values, position)
        rise = values[:, 2] - values[:, 0]
        outer_rise = values[:, 2] - values[:, 1]
        slopes = rise / (end - starts[0])

        noise = np.nan_to_num(interpolate(np.asarray(curve.std_errors), position)[:, 2])
        mean_slopes = np.ptp(curve.values[:, :-1], axis=1) / self.width
        # Overlapping columns widen the band, so a stretch also counts if it continues a clear whole.
        whole_rise = self.side * (curve.values[:, -2] - curve.values[:, 0])
        continues = slopes * np.sign(whole_rise) > CONTINUING_SLOPE_RATIO * mean_slopes
        continues &= np.abs(whole_rise) > 2 * STANDARD_ERRORS * noise
        is_moving = continues | (np.abs(rise) > STANDARD_ERRORS * noise)
        is_moving &= np.abs(slopes) > LEAST_END_SLOPE_RATIO * mean_slopes
        is_moving &= outer_rise * np.sign(rise) >= LEAST_END_SLOPE_RATIO * np.abs(rise)
        return np.where(is_moving, slopes, 0.0)

    def _stays_level(self) -> bool:
        """Return whether a user's estimator scores alike at this end and far beyond it, as trees do."""
        model = self.evidence.model
        rows = background_rows(self.evidence)
        position = model.features.number_positions[self.term.subject]
        try:
            at_the_end, beyond = (
                outputs(model, with_column(rows, position, np.full(len(rows), value)))
                for value in (self.value, self.value + self.side * self.width)
            )
        except EstimatorError:
            return False
        return bool(np.array_equal(at_the_end, beyond))


class Extrapolation:
    """Collects the rows that lie beyond the training range, from the batches of one table."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._n_rows = 0
        self._ends = list(_ends(evidence))

    def add(self, frame: pd.DataFrame) -> None:
        """Count the rows of the next typed batch that lie beyond an end of a training range."""
        model = self._evidence.model
        if not self._ends:
            return
        # Splitting the texts again would cost as much as scoring them.
        numbers = replace(model.features, levels={}, words={}, target=None)
        cells = Cells(numbers, numbers.rows(frame, np.arange(len(frame))))
        for end in self._ends:
            distance = end.side * (_values(end.term, cells) - end.value)
            is_beyond = distance > NEAR * end.width
            if not is_beyond.any() or not end.slopes.any():
                continue
            if end.trend is not None:
                is_beyond = distance > FAR_ALONG_TREND * end.width
            is_beyond &= distance * np.abs(end.slopes).max() > LEAST_CHANGE * self._spread
            rows = np.flatnonzero(is_beyond)
            end.count += len(rows)
            end.first_rows += (self._n_rows + 1 + rows[: MOST_ROWS_NAMED - len(end.first_rows)]).tolist()
            end.furthest = max(end.furthest, distance[rows].max(initial=0))
        self._n_rows += len(frame)

    def warnings(self) -> Iterator[str]:
        """Yield a warning for each end beyond which many rows lie, or some row lies far."""
        for end in self._ends:
            if end.count and (
                end.count >= LEAST_SHARE_OUTSIDE * self._n_rows or end.furthest >= FAR * end.width
            ):
                yield self._in_words(end)

    @cached_property
    def _spread(self) -> float:
        """The standard deviation of the model's scores over training rows."""
        rows = self._evidence.sampled_rows
        scores = as_scores(outputs(self._evidence.model, rows[:: len(rows) // ROWS_FOR_SPREAD + 1]), 1e-3)
        return float(np.sqrt(scores.var(axis=1).mean()))

    def _in_words(self, end: _RangeEnd) -> str:
        assert end.curve
        model = self._evidence.model
        values = np.array([end.value, end.value + end.side * end.furthest])
        is_a_date = is_date(end.curve.axes[0], model)
        last, furthest = as_dates(np.floor(values)) if is_a_date else told_apart(values.tolist(), 4)
        what = (
            f"The column {end.term.subject!r}" if end.term.is_whole_column else f"The span {end.term.name!r}"
        )
        where = ("after", "before") if is_a_date else ("above", "below")
        moving = "changing" if len(end.slopes) > 1 else "rising" if end.slopes[0] > 0 else "falling"
        rows = row_list(end.first_rows, total=end.count)
        found = (
            f"{what} lies {where[end.side < 0]} its training range in {counted(end.count, 'row')}, as far as "
            f"{furthest}: {rows}."
        )
        if end.trend is not None:
            return (
                f"{found} The model extends its trend from {last} over a longer span than it was trained on. "
                f"Check these values, or train on later rows."
            )
        return (
            f"{found} Its effect was still {moving} at {last}, where the training range ends, but the model "
            "keeps it constant beyond that. Train on a wider range, or treat these scores with care."
        )


def _ends(evidence: Evidence) -> Iterator[_RangeEnd]:
    """Yield both ends of each number and span, if the model is one that stays level beyond them."""
    model = evidence.model
    if not model.task.has_target or model.predictor.weights_by_term() is not None:
        return
    cells = Cells(model.features, evidence.sampled_rows)
    on_maps = {name for place in model.features.places for name in place}
    curves = {each.names[0]: each.axes[0] for each in model.predictor.fitted_effects if len(each.axes) == 1}
    for term in model.terms:
        is_span = term.step == Dates.name and not term.cycle
        if term.kind != "number" or not (term.is_whole_column or is_span) or term.subject in on_maps:
            continue
        values = _values(term, cells)
        values = values[~np.isnan(values)]
        # The sample may lack the table's own extremes.
        known = [*curves[term.subject].knots[[0, -1]]] if term.subject in curves else []
        column = evidence.data.profile.by_name.get(term.subject)
        if evidence.is_sampled and column and column.low is not None and column.high is not None:
            known += [column.low, column.high]
        if len(values) and np.ptp(values):
            low = min([values.min(), *known])
            high = max([values.max(), *known])
            yield _RangeEnd(evidence, term, 1, values, high, high - low)
            yield _RangeEnd(evidence, term, -1, values, low, high - low)


def _values(term: Term, cells: Cells) -> np.ndarray:
    """Return the term in its own units, with NaN where a column of it is blank."""
    is_blank = np.isnan([cells.numbers(column) for column in term.columns]).any(axis=0)
    return np.where(is_blank, np.nan, term.expression.evaluate(cells))
