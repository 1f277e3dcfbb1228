"""What a catalogue entry is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, TypeVar

import numpy as np
from pydantic import Field

from foldwise.core.config import Keys, Text
from foldwise.core.data.features import Features, Transform
from foldwise.core.errors import InputError
from foldwise.core.families import FOR_CLASSES, FOR_NUMBERS, Categorical, Family, Gaussian
from foldwise.core.models.predictors import Predictor, StoredPredictor
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.preprocessing.steps.step import Basis, LevelRows
from foldwise.core.serialization import Array
from foldwise.core.tasks import CLASSIFICATION
from foldwise.core.tasks.task import Task

P = TypeVar("P", bound=Predictor)
Count = Annotated[int, Field(ge=1, lt=2**31)]
Penalty = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
TweediePower = Annotated[float, Field(ge=1, le=2)]


class Settings(Keys):
    """One value for each of a model's `params`."""

    standardize: bool = True
    one_se: bool = False
    min_level_rows: LevelRows | None = None

    @property
    def basis(self) -> Basis:
        """How the columns are encoded as terms under these settings."""
        return Basis(
            1, self.standardize, drop_first=False, always_centre=True, min_level_rows=self.min_level_rows or 1
        )

    @property
    def tolerates_collinearity(self) -> bool:
        """Whether the model can be fitted sensibly when some terms determine others."""
        return True

    @property
    def has_prior_weights(self) -> bool:
        """Whether the user asks for the standard errors of prior weights, whatever the weights look like."""
        return False

    def make_family(self, classes: int) -> Family:
        """Return the family for a target with this many classes. `classes` is 0 for a numeric target."""
        return Gaussian()

    def auto_values(self, key: str, usual: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the values that `auto` tries for `key`: `usual`, unless other settings limit them."""
        return usual

    def admits(self, predictor: Any, design: Design, all_rows: int) -> bool:
        """Return whether tuning may choose these settings, given their fit on a part of the rows."""
        return True

    def require_support(self, n: int, terms: int) -> None:
        """Raise an InputError if a table of this size cannot be fitted with these settings."""


class FamilySettings(Settings):
    """The settings of a model that can have any family. If none is named, the target decides the task."""

    family: Literal[*FOR_NUMBERS, *FOR_CLASSES] | None = None  # type: ignore[valid-type]
    power: TweediePower | None = None
    class_weight: Literal["balanced"] | None = None
    min_level_rows: LevelRows | None = "auto"

    @property
    def wants_classes(self) -> bool | None:
        """Whether the named family is one for classes, or None if no family is named."""
        return None if self.family is None else self.family in FOR_CLASSES

    def make_family(self, classes: int) -> Family:
        if self.power is not None and self.family != "tweedie":
            raise InputError("`power` is a setting of the tweedie family. Add --param family=tweedie.")
        if classes > 2 and self.family == "binomial":
            raise InputError(f"The binomial family is for 2 classes, not {classes}. Leave `family` out.")
        if classes:
            return Categorical(classes, bool(self.class_weight))
        if self.class_weight:
            raise InputError("`class_weight` is for classes, and this target is a number. Leave it out.")
        return FOR_NUMBERS[self.family or "gaussian"](self.power or 1.5)


class LinearSettings(Settings):
    """The settings that the linear and generalized linear models share."""

    fit_intercept: bool = True
    degree: Annotated[int, Field(ge=1, le=50)] = 1
    transform: dict[Text, Transform] = Field(default_factory=dict)

    @property
    def basis(self) -> Basis:
        return Basis(
            self.degree, self.standardize, self.fit_intercept, min_level_rows=self.min_level_rows or 1
        )

    @property
    def penalised(self) -> bool:
        return False

    @property
    def tolerates_collinearity(self) -> bool:
        return self.penalised


class LikelihoodSettings(LinearSettings):
    """The settings that logistic, Poisson, gamma and Tweedie regression share."""

    std_errors: Literal["classic", "sandwich"] | None = None  # None leaves it to the kind of weights.

    @property
    def has_prior_weights(self) -> bool:
        # A penalised model reports no errors, and this setting must not change its penalty.
        return self.std_errors == "classic" and not self.penalised


class RegressionSettings(LinearSettings):
    """The settings of a linear model of a number, which may be fitted to the target's logarithm."""

    target_transform: Literal["log"] | None = None

    def make_family(self, classes: int) -> Family:
        return Gaussian(self.target_transform == "log")


class PenalisedSettings(RegressionSettings):
    """The settings of a linear regression with a penalty of strength `alpha`."""

    alpha: Penalty = 1.0

    @property
    def penalised(self) -> bool:
        return self.alpha > 0


@dataclass(frozen=True)
class Inference:
    """The coefficients of the unscaled terms, and their standard errors.

    Both arrays have 1 + n_terms rows, the intercept's first. They have one column or, beyond two classes, a
    column for each class against the first.
    """

    estimates: Array
    std_errors: Array  # NaN for a term that the table cannot tell from others.
    dof: float  # Infinite where the test is a z test.
    noise: float | None = None  # The standard deviation that prediction intervals add.
    clusters: int | None = None  # How many the standard errors rest on, if they are cluster-robust.
    # With weights that may be a survey's: the upper quartile of the sandwich variances over these.
    design_effect: float | None = None


@dataclass(frozen=True)
class Fit(Generic[P]):
    """A fitted predictor, and what its solver reports about the fit."""

    predictor: P
    problem: str | None = None  # Why the solver did not converge, and what to do about it.
    culprits: tuple[str, ...] = ()  # The columns that the problem names.
    statistics: dict[str, Any] = field(default_factory=dict)
    # W such that a row's leverage is |[1, x] W|^2, times its weight and its information.
    leverage_root: Array | None = None
    inference: Inference | None = None
    row_weights: Array | None = None  # In the order of the design's rows.
    loss_curve: Array | None = None
    notes: tuple[str, ...] = ()  # What the user should look at, such as an estimator's own warnings.
    cutoff: float | None = None  # It is set if a user's estimator has a decision threshold of its own.


@dataclass(frozen=True)
class TuningLoss:
    """What tuning minimises for a model without a target, and so without a family."""

    name: str
    measure: Callable[[Design, Sequence[Any]], np.ndarray]  # One value for each predictor.


# Candidates that share a design come together, from the simplest, so that a path can be followed.
# The last argument is a fit of the first candidate on similar rows, to start from.
Solver = Callable[[Design, Sequence[Any], Fit | None], list[Fit]]


def one_by_one(fit: Callable[[Design, Any], Fit]) -> Solver:
    """Return a Solver that calls `fit` for each candidate separately, without a warm start."""
    return lambda design, candidates, _start: [fit(design, settings) for settings in candidates]


@dataclass(frozen=True)
class ModelSpec:
    """A catalogue entry: a model's task, settings and solver, and what it is able to do."""

    name: str
    description: str
    task: Task
    settings: type[Settings]
    fit: Solver
    loss: TuningLoss | None = None
    # Adds what only the model on all rows reports, such as inference.
    finish: Callable[[Design, Any, Fit], Fit] | None = None
    # Matches cluster numbers or component signs to the champion's. Each predictor comes with its Encoding.
    align: Callable[[Any, Encoding, Any, Encoding], StoredPredictor] | None = None
    defaults: dict[str, Any] = field(default_factory=dict)  # The defaults of the settings that are tuned.
    to_compare: dict[str, Any] = field(default_factory=dict)  # What `compare` tunes besides.
    # Its default params in a forecast of this horizon, whose terms are already on one scale.
    to_forecast: Callable[[int], dict[str, Any]] | None = None
    path: str | None = None  # The penalty along which coefficients are traced.
    robust_errors: str | None = None  # The value of `std_errors` that assumes nothing of the variance.
    streams: bool = False  # It needs the moments alone, never the rows in memory.
    iterates: bool = False  # It passes over the rows several times, a block at a time.
    any_target: bool = False  # Its settings are FamilySettings, and `task` is what it has for a number.
    any_column: bool = False  # It learns from dates, codes, text and places too.
    # For a model that only picks among others, this returns their names and params, the simplest first.
    candidates: Callable[[Any, Features, int], dict[str, dict[str, Any]]] | None = None
    least_squares: bool = False
    robust: bool = False  # Outlying rows do it little harm.
    isolates_values: bool = False  # Its splits can set any value apart, such as a missing-value code.
    is_estimator: bool = False  # It is the user's own, so its settings and its workings are not known.
    typed_columns: bool = False  # It is given a DataFrame, dates and text too, and not our terms.
    # Raises an InputError, before any fold is trained, if a fit of this design could not be stored.
    rehearse: Callable[[Design, Any], None] | None = None

    @property
    def takes_dates_and_text(self) -> bool:
        return self.any_column or self.typed_columns

    def for_target(self, has_classes: bool) -> "ModelSpec":
        """Return this entry, as a classification if the target has classes and the model takes any target."""
        return self._for_classes if self.any_target and has_classes else self

    @cached_property
    def _for_classes(self) -> "ModelSpec":
        return replace(self, task=CLASSIFICATION)
