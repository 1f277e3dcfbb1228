"""The rule sets: which checks judge a model, and by which rule each does."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from foldwise.core.checks import CHECKS, forecasts
from foldwise.core.checks.check import Check
from foldwise.core.checks.conditioning import CLASSIC_CONDITIONING
from foldwise.core.checks.convergence import CONVERGENCE
from foldwise.core.checks.data_validation import CLASSIC_DATA_VALIDATION
from foldwise.core.checks.distribution import CLASSIC_DISTRIBUTION
from foldwise.core.checks.fairness import FAIRNESS
from foldwise.core.checks.generalization import CLASSIC_GENERALIZATION
from foldwise.core.checks.outliers import CLASSIC_OUTLIERS
from foldwise.core.checks.own import own_checks, shown_path, validate_own_checks
from foldwise.core.checks.performance import CLASSIC_PERFORMANCE
from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import Experiment


@dataclass(frozen=True)
class RuleSet:
    """The checks that judge a model, by name, in the order in which they are shown."""

    checks: Mapping[str, Check]
    # The checks whose status each finding of the same name also reports, as its `classic_status`.
    classic_checks: Mapping[str, Check] = field(default_factory=dict)
    # Whether a finding's remedies are tried. A trial refits a sample of the rows, as if independent.
    tries_remedies: bool = True


def _by_name(checks: Iterable[Check]) -> dict[str, Check]:
    return {check.name: check for check in checks}


CLASSIC_CHECKS = _by_name(
    [
        CLASSIC_DATA_VALIDATION,
        CONVERGENCE,
        CLASSIC_PERFORMANCE,
        CLASSIC_GENERALIZATION,
        CLASSIC_CONDITIONING,
        CLASSIC_DISTRIBUTION,
        CLASSIC_OUTLIERS,
    ]
)
# A forecast lists the checks that do not apply to it too, so that a reader sees why they did not run.
FORECAST_CHECKS = _by_name([*map(forecasts.skipped, CHECKS.values()), *forecasts.CHECKS])

RULE_SETS = {
    "scaled": RuleSet(CHECKS, CLASSIC_CHECKS),
    "classic": RuleSet(CLASSIC_CHECKS, CLASSIC_CHECKS),
    "forecast": RuleSet(FORECAST_CHECKS, tries_remedies=False),
}


def rule_set_for(experiment: Experiment) -> RuleSet:
    """Return the rule set of the experiment's kind of study, or else the one that its `rules` names.

    Naming a protected column asks for `fairness`, whatever the rules.
    """
    rules = RULE_SETS[experiment.study_kind.rules or experiment.rules]
    if experiment.protected and FAIRNESS.name not in rules.checks:
        return replace(rules, checks={**rules.checks, FAIRNESS.name: FAIRNESS})
    return rules


def check_descriptions(experiment: Experiment) -> dict[str, str]:
    """Return a description of each check that judges the experiment, the user's own last, by name."""
    built_in = {name: check.description for name, check in rule_set_for(experiment).checks.items()}
    own = {name: f"Your own check, `{shown_path(path)}`" for name, path in own_checks(experiment).items()}
    return built_in | own


def validate_rules(experiment: Experiment) -> None:
    """Refuse `thresholds` and `waive` that name no check, or limits that cannot be meant."""
    # An experiment may keep its limits for the further checks while it is run under the classic rules.
    checks = {**CHECKS, **rule_set_for(experiment).checks}
    validate_own_checks(experiment, checks)
    own = own_checks(experiment)
    for key, names in (("thresholds", experiment.thresholds), ("waive", experiment.waive)):
        for name in names:
            if name not in checks and name not in own:
                nearest = suggestion(name, [*own, *checks])
                raise InputError(f"{key}: there is no check called {name!r}. {nearest}")
    for name, reason in experiment.waive.items():
        if reason == "REASON":
            raise InputError(f"waive: replace REASON with your reason for accepting the FAIL of {name}.")
    for name in experiment.thresholds:
        if name in own:
            raise InputError(f"thresholds: {name} is a check of your own. Set its limits in its function.")
        _validate_limits(checks[name], experiment)


def _validate_limits(check: Check, experiment: Experiment) -> None:
    """Refuse `thresholds` for a check that has no limits, or whose `warn` and `fail` are reversed."""
    name = check.name
    better = check.better(experiment) if callable(check.better) else check.better
    if better is None:
        raise InputError(
            f"thresholds: {name} has no limits to set. To accept its FAIL, use --waive {name}=REASON."
        )
    limits = experiment.thresholds[name]
    if limits.warn is None or limits.fail is None:
        return
    is_reversed = limits.warn < limits.fail if better == "higher" else limits.warn > limits.fail
    if is_reversed:
        raise InputError(
            f"thresholds: for {name} {better} values are better, so `warn` ({limits.warn:g}) cannot be "
            f"{'below' if better == 'higher' else 'above'} `fail` ({limits.fail:g}). Swap them."
        )
