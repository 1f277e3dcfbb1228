"""The additive model: a curve for each number, a table for each category, and a few pairs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from foldwise.core.config import Text
from foldwise.core.data.features import Features
from foldwise.core.data.roles import fitting_names
from foldwise.core.errors import InputError
from foldwise.core.models.effects import Shape
from foldwise.core.models.layout import Layout
from foldwise.core.models.predictors import Additive
from foldwise.core.models.solvers.additive import Cases, Problem, fit_additive
from foldwise.core.models.spec import FamilySettings, Fit, ModelSpec, one_by_one
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.steps.step import Basis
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


class AdditiveSettings(CurveSettings):
    pairs: Annotated[int, Field(ge=0, le=100)] = 20
    shape: Shape = "lines"


def _fit(design: Design, settings: AdditiveSettings) -> Fit:
    encoding, layout = design.encoding, Layout.of(design.encoding)

    def read() -> Iterator[Cases]:
        for rows in design.blocks(compact=True):
            weight = design.row_weights(rows)
            yield Cases(
                *layout.columns_of_rows(rows, encoding),
                rows.y,
                np.ones(len(rows)) if weight is None else weight,
                np.zeros(len(rows)) if rows.offset is None else rows.offset,
            )

    solution = fit_additive(
        Problem(
            read,
            design.n,
            layout.levels,
            layout.blanks,
            design.family,
            settings.shape,
            settings.pairs,
            settings.directions(encoding.features),
            design.seed,
        )
    )
    return Fit(
        Additive(layout, solution.intercept, solution.effects, bool(encoding.features.classes)),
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
