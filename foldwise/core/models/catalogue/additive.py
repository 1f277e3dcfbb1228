"""The additive model: a curve for each number, a table for each category, and a few pairs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from foldwise.core.config import Text
from foldwise.core.data.features import Features, Rows
from foldwise.core.data.roles import fitting_names
from foldwise.core.errors import InputError
from foldwise.core.models.effects import Axis, Shape, TermAxis, coordinates
from foldwise.core.models.predictors import Additive
from foldwise.core.models.solvers.additive import Cases, Problem, fit_additive
from foldwise.core.models.spec import FamilySettings, Fit, ModelSpec, one_by_one
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.preprocessing.expressions import Cells
from foldwise.core.preprocessing.steps.step import Basis
from foldwise.core.preprocessing.terms import matrix_of, values_of
from foldwise.core.tasks import REGRESSION


class CurveSettings(FamilySettings):
    """Of a model that reads each number in its own units, and can be held to rise or fall along it."""

    monotone: dict[Text, Literal["up", "down"]] = Field(default_factory=dict)

    @property
    def basis(self) -> Basis:
        return replace(super().basis, standardize=False, always_centre=False)

    def directions(self, features: Features) -> dict[int, int]:
        """By position among the numbers: 1 to rise, and -1 to fall."""
        if self.monotone and len(features.classes) > 2:
            raise InputError(
                f"`monotone` needs a number or two classes to predict, and {features.target!r} has "
                f"{len(features.classes)} classes. Leave it out."
            )
        return {
            features.numbers.index(name): 1 if direction == "up" else -1
            for given, direction in self.monotone.items()
            for name in fitting_names(given, features.numbers)
        }

    def require_monotone_terms(self, encoding: Encoding) -> None:
        """Refuse to hold a column to one direction while another term could turn it round."""
        held = {encoding.features.numbers[position] for position in self.directions(encoding.features)}
        for term in encoding.terms:
            if term.is_derived and not held.isdisjoint(term.columns):
                raise InputError(
                    f"`monotone` cannot hold, since the term {term.name!r} is made of the same column. "
                    "Leave `monotone` out."
                )


class AdditiveSettings(CurveSettings):
    pairs: Annotated[int, Field(ge=0, le=100)] = 20
    shape: Shape = "lines"


class _SolverColumns:
    """The encoding's terms as the solver takes them: a matrix of numbers, and a matrix of codes."""

    def __init__(self, encoding: Encoding) -> None:
        self._features = encoding.features
        self.categories = [term for term in encoding.coded_terms if term.kind == "category"]
        self.numbers = [term for term in encoding.coded_terms if term.kind == "number"]
        self.blanks = [
            encoding.blank_flags.get(term.columns[0]) if term.is_whole_column else None
            for term in self.numbers
        ]

    def matrices(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' numbers, with NaN for a blank that has a flag, and their categories' codes."""
        cells = Cells(self._features, rows)
        numbers = np.empty((len(rows), len(self.numbers)), order="F")
        for term, blank, column in zip(self.numbers, self.blanks, numbers.T, strict=True):
            column[:] = coordinates(term, blank, values_of(cells))
        return numbers, matrix_of(self.categories, cells).astype(np.intp)

    def described(self, axis: Axis) -> TermAxis:
        if axis.shape == "levels":
            return TermAxis(self.categories[axis.column], axis.shape, axis.knots)
        return TermAxis(self.numbers[axis.column], axis.shape, axis.knots, self.blanks[axis.column])


def _fit(design: Design, settings: AdditiveSettings) -> Fit[Additive]:
    encoding = design.encoding
    settings.require_monotone_terms(encoding)
    columns = _SolverColumns(encoding)

    def read() -> Iterator[Cases]:
        for rows in design.blocks(compact=True):
            weight = design.row_weights(rows)
            yield Cases(
                *columns.matrices(rows),
                rows.y,
                np.ones(len(rows)) if weight is None else weight,
                np.zeros(len(rows)) if rows.offset is None else rows.offset,
            )

    solution = fit_additive(
        Problem(
            read,
            design.n,
            [len(category.kept) + category.pooled for category in encoding.categories],
            [position for position, blank in enumerate(columns.blanks) if blank],
            design.family,
            settings.shape,
            settings.pairs,
            settings.directions(encoding.features),
            design.seed,
            columns.described,
        )
    )
    return Fit(
        Additive(encoding.coded_terms, solution.intercept, solution.effects, bool(encoding.features.classes)),
        problem=None if solution.converged else "The curves did not settle. Try --param pairs=0.",
        statistics={"effective_dof": solution.dof},
    )


ADDITIVE = ModelSpec(
    name="additive",
    description="A curve or table for each column, and a few pairs",
    task=REGRESSION,
    settings=AdditiveSettings,
    fit=one_by_one(_fit),
    iterates=True,
    any_target=True,
)
