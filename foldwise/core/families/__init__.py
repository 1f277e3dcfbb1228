"""The families: how a model's output relates to its target, and what an error costs."""

from foldwise.core.families.categorical import Categorical
from foldwise.core.families.family import Family
from foldwise.core.families.location import Gaussian, Laplace, Quantile

__all__ = ["Categorical", "Family", "Gaussian", "Laplace", "Quantile"]
