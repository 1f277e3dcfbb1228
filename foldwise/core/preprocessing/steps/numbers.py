"""Numbers: filled with the mean, scaled, raised to powers and scaled again."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from math import comb
from typing import Any, Self

import numpy as np

from foldwise.core.data.features import Features, Rows
from foldwise.core.errors import InputError
from foldwise.core.preprocessing.steps.step import Basis, Reread, Step, Term
from foldwise.core.preprocessing.steps.stock import number_reader, restore_reader, restore_scaler
from foldwise.core.preprocessing.sufficient_statistics import ROWS_FOR_ORIGIN, Summary, Totals
from foldwise.core.table import ROUNDING, SMALLEST_RANGE

Power = tuple[int, ...]  # The numbers multiplied together: (0, 0, 2) is the first squared times the third.


@dataclass(frozen=True)
class Numbers(Step):
    name = "numbers"
    mean: np.ndarray  # Of each number; it also fills the blanks.
    deviation: np.ndarray
    power_mean: np.ndarray | None = None  # Of each power of the scaled numbers; None at degree 1.
    power_deviation: np.ndarray | None = None

    @classmethod
    def learn(cls, features: Features, basis: Basis, totals: Totals, rows: Reread) -> Self:
        mean, deviation = totals.mean[:-1], totals.deviation[:-1]
        # Scaled up to a deviation of 1, rounding errors would pass for a measurement.
        constant = deviation <= ROUNDING * np.abs(mean)
        constant[list(features.only_rounding)] = True
        step = cls(features, basis, mean, np.where(constant, 0.0, deviation))
        return step if basis.degree == 1 else step._with_scaled_powers(rows(), totals.total)

    def _with_scaled_powers(self, blocks: Iterable[Rows], n: float) -> Self:
        origin, sums, squares = np.zeros((3, len(self.powers)))
        with np.errstate(over="ignore", invalid="ignore"):
            for number, rows in enumerate(blocks):
                self.write(rows, powers := np.empty((len(rows), len(sums)), order="F"))
                origin = origin if number else np.median(powers[:ROWS_FOR_ORIGIN], axis=0)
                powers -= origin
                weighted = powers if rows.weight is None else powers * rows.weight[:, None]
                sums += weighted.sum(axis=0)
                squares += np.einsum("ij,ij->j", weighted, powers)
        # In logarithms, since the products themselves may underflow.
        sizes = np.log(np.where(self.deviation > 0, self.deviation / self.scaling[1], 1))
        tiny = np.array([sizes[list(power)].sum() < np.log(SMALLEST_RANGE) for power in self.powers], bool)
        for j in np.flatnonzero(tiny | ~np.isfinite(squares)):
            size = "small" if tiny[j] else "large"
            raise InputError(
                f"The term {list(self.terms())[j].name!r} is too {size} to compute. "
                "Lower `degree`, or leave `standardize` on."
            )
        deviation = np.sqrt(np.maximum(squares / n - (sums / n) ** 2, 0))
        return replace(self, power_mean=origin + sums / n, power_deviation=deviation)

    @staticmethod
    def most_terms(features: Features, basis: Basis) -> int:
        flat = len(features.two_valued)
        free = len(features.numbers) - flat
        return sum(comb(flat, k) * comb(free + basis.degree - k, free) for k in range(basis.degree + 1)) - 1

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """What is taken from each number, and what it is then divided by."""
        return self._scaling(self.mean, self.deviation)

    @cached_property
    def power_scaling(self) -> tuple[np.ndarray, np.ndarray]:
        if self.power_mean is None or self.power_deviation is None:
            return np.zeros(len(self.powers)), np.ones(len(self.powers))
        return self._scaling(self.power_mean, self.power_deviation)

    def _scaling(self, mean: np.ndarray, deviation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        basis = self.basis
        centred = basis.always_centre or (basis.standardize and basis.intercept)
        return mean * centred, np.where(basis.standardize & (deviation > 0), deviation, 1.0)

    @cached_property
    def powers(self) -> tuple[Power, ...]:
        numbers, flat = range(len(self.mean)), set(self.features.two_valued)
        # Built a degree at a time, so that the many repeats of two-valued columns are never visited.
        layers = [list(combinations_with_replacement(numbers, 1))]
        for _ in range(1, self.basis.degree):
            layers.append([(*p, j) for p in layers[-1] for j in numbers[p[-1] + (p[-1] in flat) :]])
        return tuple(power for layer in layers for power in layer)

    def terms(self) -> Iterator[Term]:
        names, transforms = self.features.numbers, self.features.transforms
        labels = [f"{transforms[name]}({name})" if name in transforms else name for name in names]
        yield from (Term(label, (name,), "number") for label, name in zip(labels, names, strict=True))
        for power in self.powers[len(names) :]:
            factors = (labels[j] + (f"^{times}" if times > 1 else "") for j, times in Counter(power).items())
            yield Term("*".join(factors), tuple(dict.fromkeys(names[j] for j in power)), "number")

    def write(self, rows: Rows, out: np.ndarray) -> None:
        count, (centre, scale) = len(self.mean), self.scaling
        numbers = np.subtract(rows.numbers, centre, out=out[:, :count])
        if np.isnan(numbers.min(initial=0)):
            np.copyto(numbers, self.mean - centre, where=np.isnan(numbers))
        for j in self._constant:
            # Made exactly constant, so that no solver can fit what is left of the rounding.
            near = np.abs(rows.numbers[:, j] - self.mean[j]) <= self._rounding(j)
            numbers[near, j] = self.mean[j] - centre[j]
        numbers /= scale
        if len(self.powers) > count:
            position = {power: j for j, power in enumerate(self.powers)}
            for j, power in enumerate(self.powers[count:], count):
                np.multiply(out[:, position[power[:-1]]], out[:, power[-1]], out=out[:, j])
        if self.power_mean is not None:
            out -= self.power_scaling[0]
            out /= self.power_scaling[1]

    def write_summary(self, summary: Summary, out: np.ndarray) -> None:
        """At degree 1 only, since a power is not linear in the summary's columns."""
        ones, numbers, _, blanks, _ = summary.parts(self.features)
        apart, flagged = summary.origin[:-1] - self.mean, list(self.features.with_blanks)
        out[:] = numbers + ones * apart
        out[:, flagged] = numbers[:, flagged] + (ones - blanks) * apart[flagged]
        out[:, self._constant] = 0
        out /= self.scaling[1]

    @cached_property
    def _constant(self) -> np.ndarray:
        return np.flatnonzero(self.deviation == 0)

    def _rounding(self, j: int) -> float:
        """How far a constant number's values may lie from its mean."""
        size = abs(float(self.mean[j]))
        return max(1e-6 * size, 1e-9) if j in self.features.only_rounding else 2**10 * ROUNDING * size

    def transformer(self, dates: Collection[str]) -> tuple[Any, list[str]]:
        from sklearn.compose import ColumnTransformer
        from sklearn.impute import SimpleImputer
        from sklearn.pipeline import Pipeline
        from sklearn.preprocessing import PolynomialFeatures, StandardScaler

        columns, degree = list(self.features.numbers), self.basis.degree
        steps = [
            ("read", number_reader(columns, dates, self.features.transforms)),
            ("fill", SimpleImputer()),
            ("scale", StandardScaler()),
        ]
        if degree > 1:
            steps.append(("powers", PolynomialFeatures(degree, include_bias=False)))
            if self.features.two_valued:
                numbers, wanted = range(len(columns)), set(self.powers)
                every = (p for d in range(1, degree + 1) for p in combinations_with_replacement(numbers, d))
                kept = [j for j, power in enumerate(every) if power in wanted]
                steps.append(("distinct", ColumnTransformer([("kept", "passthrough", kept)])))
            steps.append(("rescale", StandardScaler()))
        return Pipeline(steps), columns

    def restore(self, fitted: Any) -> None:
        restore_reader(fitted["read"])
        fitted["fill"].statistics_ = np.array(self.mean)
        restore_scaler(fitted["scale"], *self.scaling)
        if self.basis.degree > 1:
            restore_scaler(fitted["rescale"], *self.power_scaling)

    def describe(self) -> dict[str, Any]:
        learned = zip(self.features.numbers, self.mean.tolist(), self.deviation.tolist(), strict=True)
        return {
            name: {"fill": mean, "mean": mean, "deviation": deviation} for name, mean, deviation in learned
        }
