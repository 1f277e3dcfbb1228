"""The families: how a model's output relates to its target, and what an error costs."""

from collections.abc import Callable

from foldwise.core.families.categorical import Categorical
from foldwise.core.families.family import Family
from foldwise.core.families.location import Gaussian, Laplace, Quantile
from foldwise.core.families.tweedie import Tweedie

__all__ = ["Categorical", "Family", "Gaussian", "Laplace", "Quantile", "Tweedie"]

# The values of the setting `family`. Each one for a numeric target maps to a constructor that takes `power`.
FOR_NUMBERS: dict[str, Callable[[float], Family]] = {
    "gaussian": lambda _power: Gaussian(),
    "poisson": lambda _power: Tweedie(1.0),
    "gamma": lambda _power: Tweedie(2.0),
    "tweedie": Tweedie,
}
FOR_CLASSES = ("binomial", "multinomial")
