"""The catalogue of checks. Each is a pure function from Evidence to Finding.

These are the scaled rules, which are the default. `rule_sets` holds the other sets.
"""

from foldwise.core.checks.baseline import BASELINE
from foldwise.core.checks.calibration import CALIBRATION
from foldwise.core.checks.challenger import CHALLENGER
from foldwise.core.checks.collinearity import COLLINEARITY
from foldwise.core.checks.conditioning import CONDITIONING
from foldwise.core.checks.convergence import CONVERGENCE
from foldwise.core.checks.data_validation import DATA_VALIDATION
from foldwise.core.checks.distribution import DISTRIBUTION
from foldwise.core.checks.drift import DRIFT
from foldwise.core.checks.duplicates import DUPLICATES
from foldwise.core.checks.equal_variance import EQUAL_VARIANCE
from foldwise.core.checks.fairness import FAIRNESS
from foldwise.core.checks.generalization import GENERALIZATION
from foldwise.core.checks.independence import INDEPENDENCE
from foldwise.core.checks.influence import INFLUENCE
from foldwise.core.checks.leakage import LEAKAGE
from foldwise.core.checks.linearity import LINEARITY
from foldwise.core.checks.outliers import OUTLIERS
from foldwise.core.checks.performance import PERFORMANCE
from foldwise.core.checks.stability import STABILITY
from foldwise.core.checks.time_order import TIME_ORDER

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
        TIME_ORDER,
        COLLINEARITY,
        LINEARITY,
        EQUAL_VARIANCE,
        INDEPENDENCE,
        INFLUENCE,
        CALIBRATION,
        STABILITY,
        FAIRNESS,
        DRIFT,
        CHALLENGER,
    )
}
