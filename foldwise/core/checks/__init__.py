"""The catalogue of checks. Each is a pure function from Evidence to Finding."""

from foldwise.core.checks.baseline import BASELINE
from foldwise.core.checks.calibration import CALIBRATION
from foldwise.core.checks.challenger import CHALLENGER
from foldwise.core.checks.check import Check
from foldwise.core.checks.collinearity import COLLINEARITY
from foldwise.core.checks.conditioning import CONDITIONING
from foldwise.core.checks.convergence import CONVERGENCE
from foldwise.core.checks.data_validation import DATA_VALIDATION
from foldwise.core.checks.distribution import DISTRIBUTION
from foldwise.core.checks.drift import DRIFT
from foldwise.core.checks.duplicates import DUPLICATES
from foldwise.core.checks.equal_variance import EQUAL_VARIANCE
from foldwise.core.checks.generalization import GENERALIZATION
from foldwise.core.checks.independence import INDEPENDENCE
from foldwise.core.checks.influence import INFLUENCE
from foldwise.core.checks.leakage import LEAKAGE
from foldwise.core.checks.linearity import LINEARITY
from foldwise.core.checks.outliers import OUTLIERS
from foldwise.core.checks.performance import PERFORMANCE
from foldwise.core.checks.stability import STABILITY
from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import Experiment
from foldwise.core.tasks.metric_names import LOSSES

CHECKS = {
    check.name: check
    for check in (
        DATA_VALIDATION,
        CONVERGENCE,
        PERFORMANCE,
        GENERALIZATION,
        CONDITIONING,
        DISTRIBUTION,
        OUTLIERS,
        BASELINE,
        LEAKAGE,
        DUPLICATES,
        COLLINEARITY,
        LINEARITY,
        EQUAL_VARIANCE,
        INDEPENDENCE,
        INFLUENCE,
        CALIBRATION,
        STABILITY,
        DRIFT,
        CHALLENGER,
    )
}


def checks_for(rules: str) -> dict[str, Check]:
    return {name: check for name, check in CHECKS.items() if rules == "scaled" or check.classic}


def validate_rules(experiment: Experiment) -> None:
    """Refuse `thresholds` and `waive` that name no check, or limits that cannot be meant."""
    for key, names in (("thresholds", experiment.thresholds), ("waive", experiment.waive)):
        for name in names:
            if name not in CHECKS:
                raise InputError(f"{key}: there is no check called {name!r}. {suggestion(name, CHECKS)}")
    for name, reason in experiment.waive.items():
        if reason == "REASON":
            raise InputError(f"waive: in place of REASON, say why the FAIL of {name} can be accepted.")
    for name, limits in experiment.thresholds.items():
        better = CHECKS[name].better
        if better is None:
            raise InputError(
                f"thresholds: {name} has no limits to set. To accept its FAIL, use --waive {name}=REASON."
            )
        if better == "either":
            better = "lower" if experiment.target else "higher"
        if name == "performance" and (experiment.metric in LOSSES or experiment.horizon):
            better = "lower"
        if limits.warn is None or limits.fail is None:
            continue
        if limits.warn < limits.fail if better == "higher" else limits.warn > limits.fail:
            raise InputError(
                f"thresholds: for {name} {better} values are better, so `warn` ({limits.warn:g}) cannot be "
                f"{'below' if better == 'higher' else 'above'} `fail` ({limits.fail:g}). Swap them."
            )
