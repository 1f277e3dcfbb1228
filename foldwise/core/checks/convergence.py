"""Did every solver reach its optimum?"""

from foldwise.core.checks.check import Check
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.training.fitting import FoldResult


def convergence(evidence: Evidence) -> Finding:
    """The value is the number of fits that did not converge."""
    fits: list[Evidence | FoldResult] = [evidence, *evidence.folds]
    failed = [fit for fit in fits if fit.problem]
    if not failed:
        return Finding(Status.PASS, f"All {len(fits)} fits converged.", 0.0)
    first = failed[0]
    where = f"In fold {first.k}" if isinstance(first, FoldResult) else "On all rows"
    message = f"{len(failed)} of {len(fits)} fits did not converge. {where}: {first.problem}"
    return Finding(Status.FAIL, message, float(len(failed)), first.culprits)


CONVERGENCE = Check("convergence", "Every fit converged", convergence, convergence)
