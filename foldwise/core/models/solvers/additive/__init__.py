"""The additive model's solver: from rows to a curve for each number, a table for each category, and pairs."""

from foldwise.core.models.solvers.additive.fitting import fit_additive
from foldwise.core.models.solvers.additive.likelihood import Cases
from foldwise.core.models.solvers.additive.problem import AdditiveProblem, AdditiveSolution

__all__ = ["AdditiveProblem", "AdditiveSolution", "Cases", "fit_additive"]
