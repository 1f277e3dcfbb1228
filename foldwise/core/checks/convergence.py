"""Did every solver reach its optimum?"""

from collections.abc import Iterator

from foldwise.core.checks.check import Check
from foldwise.core.checks.remedy import Remedy, argument_of, other_model, setting
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.parts import FinalFit
from foldwise.core.finding import Finding, Status
from foldwise.core.training.fitting import FoldResult
from foldwise.core.wording import listing

SOLVER_SETTINGS = ("learning_rate", "eta0", "max_iter", "residual_threshold", "min_samples", "max_trials")


def convergence(evidence: Evidence) -> Finding:
    """Judge whether the final fit and every fold's converged. The value is the number that did not."""
    fits: list[FinalFit | FoldResult] = [evidence.fit, *evidence.folds]
    failed = [fit for fit in fits if fit.problem]
    if not failed and evidence.model.own_estimator:
        return Finding(Status.PASS, f"None of the {len(fits)} fits gave a convergence warning.", 0.0)
    if not failed:
        return Finding(Status.PASS, f"All {len(fits)} fits converged.", 0.0)
    first = failed[0]
    where = f"In fold {first.k}" if isinstance(first, FoldResult) else "In the final fit"
    message = (
        f"{len(failed)} of {len(fits)} fits did not converge, so the model cannot be trusted. "
        f"{where}: {first.problem}"
    )
    return Finding(Status.FAIL, message, float(len(failed)), first.culprits)


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    if evidence.model.own_estimator:
        key, steps = argument_of(evidence, "max_iter")
        if key and isinstance(steps, int) and steps > 0:
            yield setting(evidence, "allowing ten times as many iterations", **{key: 10 * steps})
        return
    params = evidence.model.params
    given = evidence.experiment.params
    if finding.columns:  # They separate the classes, or the zeros of a count.
        if evidence.model.features.levels.keys() & finding.columns:
            yield setting(evidence, "pooling the rare levels", min_level_rows="auto")
        penalty = {"C": None} if "C" in params else {"alpha": "auto"}
        yield setting(evidence, "adding a penalty", **penalty)
    set_by_hand = [key for key in SOLVER_SETTINGS if key in given]
    if set_by_hand:
        yield setting(evidence, f"restoring the default {listing(set_by_hand)}", **dict.fromkeys(set_by_hand))
    steps = params.get("max_iter")
    if steps:
        yield setting(evidence, "allowing ten times as many iterations", max_iter=10 * steps)
    if evidence.model.spec.least_squares:
        yield other_model(evidence, "switching to ridge, which needs no iterations,", "ridge")


CONVERGENCE = Check(
    "convergence",
    "Every fit converged",
    convergence,
    remedies=remedies,
    fallback_advice="try another model",
)
