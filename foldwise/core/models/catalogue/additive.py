"""The additive model: a curve for each number, a table for each category, and a few pairs."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from foldwise.core.config import Text
from foldwise.core.data.features import Features
from foldwise.core.data.roles import matching_names
from foldwise.core.errors import InputError
from foldwise.core.models.effects import Shape
from foldwise.core.models.predictors import Additive
from foldwise.core.models.solvers.additive import fit_additive
from foldwise.core.models.solvers.additive.columns import SolverColumns
from foldwise.core.models.solvers.additive.description import describe
from foldwise.core.models.spec import FamilySettings, Fit, ModelSpec, one_by_one
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.preprocessing.steps.step import Basis
from foldwise.core.tasks import REGRESSION


class CurveSettings(FamilySettings):
    """The settings of a model that reads each number in its own units, and can be made monotone in it."""

    monotone: dict[Text, Literal["up", "down"]] = Field(default_factory=dict)

    @property
    def basis(self) -> Basis:
        return replace(super().basis, standardize=False, always_centre=False, date_parts=True)

    def directions(self, features: Features) -> dict[int, int]:
        """Return 1 (rising) or -1 (falling) for each monotone column, by its index among the numbers."""
        if self.monotone and len(features.classes) > 2:
            raise InputError(
                f"`monotone` needs a number or two classes to predict, and {features.target!r} has "
                f"{len(features.classes)} classes. Leave it out."
            )
        return {
            features.numbers.index(name): 1 if direction == "up" else -1
            for given, direction in self.monotone.items()
            for name in matching_names(given, features.numbers)
        }

    def require_monotone_terms(self, encoding: Encoding) -> None:
        """Raise an InputError if a term derived from a monotone column could reverse its direction."""
        monotone_columns = {
            encoding.features.numbers[position] for position in self.directions(encoding.features)
        }
        for term in encoding.terms:
            # A date is held along its elapsed time, and its cycles stay free.
            if term.is_derived and not term.cycle and not monotone_columns.isdisjoint(term.columns):
                raise InputError(
                    f"`monotone` cannot be guaranteed, because the term {term.name!r} is derived from the "
                    "same column and could reverse its direction. Leave `monotone` out."
                )


class AdditiveSettings(CurveSettings):
    pairs: Annotated[int, Field(ge=0, le=100)] = 20
    shape: Shape = "lines"


def _fit(design: Design, settings: AdditiveSettings) -> Fit[Additive]:
    settings.require_monotone_terms(design.encoding)
    columns = SolverColumns(design.by_case())
    problem = columns.problem(settings.shape, settings.pairs, settings.directions(design.encoding.features))
    solution = fit_additive(problem)
    return Fit(
        describe(solution, columns),
        problem=None if solution.converged else "The additive model did not converge. Try --param pairs=0.",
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
    any_column=True,
)
