"""Terms for a date's cycles and for the spans between dates. The date's own number gives elapsed time."""

from collections.abc import Iterator
from itertools import combinations
from math import comb

import numpy as np

from foldwise.core.data.features import Features
from foldwise.core.preprocessing.expressions import PERIODS, Cells, DatePart, Scaled, Sum
from foldwise.core.preprocessing.steps.step import Basis, Step, TrainingSet
from foldwise.core.preprocessing.terms import Term

# The days that the training rows must span for a cycle to be told from elapsed time.
SHORTEST_SPANS = {"time of day": 1.5, "weekday": 13, "time of year": 540}
# Over fewer days, a rise or a fall may be a season, and so is not extrapolated as a trend.
SHORTEST_TREND = SHORTEST_SPANS["time of year"]
MOST_DATES_WITH_SPANS = 5
ROWS_LOOKED_AT = 2_000


class Dates(Step):
    name = "dates"

    def learn(self, training: TrainingSet) -> Iterator[Term]:
        if not (training.basis.date_parts and training.features.dates):
            return
        yield from self._cycles(training)
        spans = {
            f"days from {first} to {second}": Sum(
                (training.number(second), Scaled(training.number(first), 0, -1))
            )
            for first, second in combinations(self._in_order(training)[:MOST_DATES_WITH_SPANS], 2)
        }
        if spans:
            yield from training.number_terms(self.name, spans)

    def _cycles(self, training: TrainingSet) -> Iterator[Term]:
        """Yield a term for each cycle of each date that the training rows span long enough and vary in."""
        features = training.features
        cells = Cells(features, training.some_rows(ROWS_LOOKED_AT))
        for column in features.dates:
            span = date_span(training.deviation[features.number_positions[column]])
            is_filled = ~np.isnan(cells.numbers(column))
            for part, period in PERIODS.items():
                expression = DatePart(column, part)
                values = expression.evaluate(cells)[is_filled]
                if span < SHORTEST_SPANS[part] or len(np.unique(values)) < 2:
                    continue
                # The first of each month falls on every weekday, and so shows nothing about them.
                if part == "weekday" and not _has_close_days(cells.clock(column)[is_filled]):
                    continue
                yield Term(
                    f"{column}: {part}",
                    "number",
                    self.name,
                    expression,
                    mean=period / 2,
                    deviation=period / 4,
                )

    def _in_order(self, training: TrainingSet) -> list[str]:
        """Return the dates from the earliest on average, so that most spans are positive."""
        features = training.features
        return sorted(features.dates, key=lambda column: training.mean[features.number_positions[column]])

    def most_terms(self, features: Features, basis: Basis) -> int:
        if not basis.date_parts:
            return 0
        return len(PERIODS) * len(features.dates) + comb(min(len(features.dates), MOST_DATES_WITH_SPANS), 2)


def date_span(deviation: float) -> float:
    """Return the days that evenly spread dates with this standard deviation would span."""
    return float(np.sqrt(12) * deviation)


def _has_close_days(days: np.ndarray) -> bool:
    """Return whether two different days among these are less than a week apart."""
    return bool(np.diff(np.unique(np.floor(days))).min(initial=np.inf) < 7)
