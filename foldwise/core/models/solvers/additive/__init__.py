"""The additive model's solver: from rows to a curve for each number, a table for each category, and pairs."""

from foldwise.core.models.solvers.additive.fitting import Problem, Solution, fit_additive
from foldwise.core.models.solvers.additive.likelihood import Cases

__all__ = ["Cases", "Problem", "Solution", "fit_additive"]
