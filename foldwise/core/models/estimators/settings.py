"""The `params` of a user's estimator: a few settings of ours, and its own arguments."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict, Field, model_validator

from foldwise.core.families import Family, Gaussian
from foldwise.core.families.categorical import Brier
from foldwise.core.models.spec import Settings
from foldwise.core.preprocessing.steps.step import Basis


class EstimatorSettings(Settings):
    """The settings of a user's estimator. Any key that is not one of ours is an argument for it."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _known_and_given(cls, keys: Any) -> Any:
        """Return the keys without those of our own settings that are None. Refuse all but plain data.

        Other keys are all kept, because only the estimator knows its arguments, and None may be a valid
        value.
        """
        for key, value in keys.items():
            if not _is_plain_data(value):
                raise ValueError(
                    f"{key} is a {type(value).__name__}, and `params` holds only numbers, text and lists of "
                    "them. Give it to the estimator itself"
                )
        return {key: value for key, value in keys.items() if value is not None or key not in cls.model_fields}

    @property
    def arguments(self) -> dict[str, Any]:
        """The settings that are passed on to the estimator."""
        return {key: _as_argument(value) for key, value in (self.model_extra or {}).items()}

    @property
    def basis(self) -> Basis:
        # Numbers that are not scaled are not centred either, so the estimator sees them as they are.
        return Basis(1, self.standardize, drop_first=False, min_level_rows=self.min_level_rows or 1)

    def make_family(self, classes: int) -> Family:
        if not classes:
            return Gaussian()
        # Many estimators can give a probability of 0, whose log-loss is infinite.
        return Brier(classes, balanced=bool(balancing_arguments(self.arguments)))


class PipelineSettings(EstimatorSettings):
    """The settings of a user's estimator that is, or holds, a Pipeline."""

    # It does its own preprocessing, so these shape only the terms that the checks look at.
    standardize: bool = Field(True, exclude=True)


def balancing_arguments(arguments: Mapping[str, Any]) -> dict[str, str]:
    """Return those of an estimator's arguments that make every class count the same."""
    return {
        key: value
        for key, value in arguments.items()
        if key.endswith("class_weight") and isinstance(value, str) and value.startswith("balanced")
    }


def _is_plain_data(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_plain_data, [*value, *value.values()]))
    if isinstance(value, list | tuple):
        return all(map(_is_plain_data, value))
    return value is None or isinstance(value, bool | int | float | str)


def _as_argument(value: Any) -> Any:
    """Return a value from `params` in the form that an estimator takes.

    An experiment spells infinity as text, and has lists where some arguments must be tuples.
    """
    if isinstance(value, list) and not any(isinstance(item, str | list) for item in value):
        return tuple(value)
    return math.inf if value == "inf" else value
