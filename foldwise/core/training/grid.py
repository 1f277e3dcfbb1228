"""An experiment's `params` as the candidates that tuning chooses among."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from foldwise.core.data.features import Features
from foldwise.core.errors import InputError
from foldwise.core.models.estimators.specs import TUNED_BY_AUTO
from foldwise.core.models.spec import ModelSpec, Settings
from foldwise.core.preprocessing.encoding import count_terms
from foldwise.core.preprocessing.steps.step import Basis
from foldwise.core.serialization import without_none

MOST_CANDIDATES = 2_000
MOST_TERMS_FOR_AUTO_DEGREE = 300
# These define the problem or the report, so scores under different values cannot be compared.
NEVER_TUNED = (
    "transform",
    "target_transform",
    "quantile",
    "class_weight",
    "one_se",
    "std_errors",
    "family",
    "power",
)
NEVER_TUNED_IN_ESTIMATORS = ("class_weight", "one_se")


@dataclass(frozen=True)
class TunableSetting:
    """A setting that can be `auto`."""

    values: tuple[Any, ...]
    simpler: int  # 1 if a larger value makes a simpler model, -1 if a smaller one does.
    is_penalty: bool = False  # Its range is widened and then refined.


PENALTIES = tuple(10 ** (half / 2) for half in range(-6, 7))
AXES = {
    "degree": TunableSetting(tuple(range(1, 11)), -1),
    "max_depth": TunableSetting(tuple(range(1, 11)), -1),
    "n_clusters": TunableSetting(tuple(range(2, 11)), -1),
    "n_components": TunableSetting(tuple(range(1, 51)), -1),
    "alpha": TunableSetting(PENALTIES, 1, is_penalty=True),
    "C": TunableSetting(PENALTIES, -1, is_penalty=True),
    "l1_ratio": TunableSetting((0.1, 0.5, 0.7, 0.9, 0.95, 1.0), 1),
}


@dataclass(frozen=True)
class ParameterGrid:
    """A model's fixed settings, and the values to try for each setting that is tuned."""

    first: Settings  # Holds every setting that is not tuned.
    choices: dict[str, tuple[Any, ...]]
    auto: tuple[str, ...]
    # The tuned settings whose size says how simple the model is. An estimator's lists may hold anything.
    ordered: tuple[str, ...]

    @classmethod
    def parse(cls, spec: ModelSpec, params: Mapping[str, Any]) -> "ParameterGrid":
        """Return the grid of these params, in which a list or `auto` marks a setting to tune."""
        where = f"Settings of {spec.name}"
        params = spec.defaults | without_none(params)
        axes = TUNED_BY_AUTO if spec.is_estimator else AXES
        auto = tuple(key for key, value in params.items() if value == "auto" and key in axes)
        listed = {key: value for key, value in params.items() if isinstance(value, list)}
        listed |= {key: list(AXES[key].values) for key in auto}
        for key, values in listed.items():
            is_argument = spec.is_estimator and len(values) == 1
            if not values or (_is_never_tuned(key, spec) and not is_argument) or spec.candidates:
                raise InputError(
                    f"{where}: {key} {'cannot be tuned' if values else 'is an empty list'}. Give one value."
                )
        count = prod(map(len, listed.values()))
        if count > MOST_CANDIDATES:
            raise InputError(
                f"{where}: the lists make {count:,} candidates, and the limit is {MOST_CANDIDATES:,}."
            )
        fixed = params | {key: values[0] for key, values in listed.items()}
        bounds = spec.settings.parse(fixed, where)
        listed |= {key: list(bounds.auto_values(key, AXES[key].values)) for key in auto}
        first = spec.settings.parse(fixed | {key: listed[key][0] for key in auto}, where)
        choices = {
            key: _distinct([dict(spec.settings.parse(fixed | {key: v}, where))[key] for v in values])
            for key, values in listed.items()
            # A list of one is how an estimator is given a list, or None, as its argument.
            if len(values) > 1 or not spec.is_estimator
        }
        ordered = tuple(key for key in AXES if key in (auto if spec.is_estimator else choices))
        return cls(first, choices, auto, ordered)

    def candidates(self, features: Features, n: int) -> list[Settings]:
        """Return every combination of values. `auto` stops at what n rows of these features can support."""
        terms = count_terms(features, self.first.model_copy(update={"degree": 1}).basis)
        supported: dict[str, Callable[[int], bool]] = {
            "degree": lambda degree: (
                count_terms(features, Basis(degree)) < min(n / 2, MOST_TERMS_FOR_AUTO_DEGREE)
            ),
            "n_clusters": lambda clusters: clusters <= n / 4,
            "n_components": lambda components: components < min(terms, n / 2),
        }
        choices = {
            key: (values[0], *filter(supported[key], values[1:]))
            if key in self.auto and key in supported
            else values
            for key, values in self.choices.items()
        }
        return [
            self.first.model_copy(update=dict(zip(choices, values, strict=True)))
            for values in product(*choices.values())
        ]

    def widest_basis(self, features: Features, n: int) -> Basis:
        """Return the basis of the candidate with the highest polynomial degree."""
        return max(
            (settings.basis for settings in self.candidates(features, n)), key=lambda basis: basis.degree
        )

    def complexity(self, settings: Settings) -> tuple[float, ...]:
        """Return a sort key that puts the simplest candidate first.

        A setting whose values have no order of simplicity keeps the order of its list.
        """
        known = [-AXES[key].simpler * getattr(settings, key) for key in self.ordered]
        own = dict(settings)
        others = [values.index(own[key]) for key, values in self.choices.items() if key not in self.ordered]
        return (*known, *others)


def _is_never_tuned(key: str, spec: ModelSpec) -> bool:
    return key.rpartition("__")[2] in (NEVER_TUNED_IN_ESTIMATORS if spec.is_estimator else NEVER_TUNED)


def _distinct(values: list[Any]) -> tuple[Any, ...]:
    """Return each value once.

    Values are compared by `repr`, since they need not be hashable, and 1 (a count of features) must differ
    from 1.0 (a share of them).
    """
    return tuple({repr(value): value for value in values}.values())
