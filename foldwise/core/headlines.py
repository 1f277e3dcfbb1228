"""One cause gives one headline: which findings lead, and which only follow from another."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from foldwise.core.finding import Finding, Status


class Headline(NamedTuple):
    name: str
    finding: Finding
    consequences: tuple[str, ...]  # The other checks that fired for the same cause.


# What makes every other number untrue comes first, then what makes the model useless, then the rest.
PRECEDENCE = (
    "drift",
    "leakage",
    "data_validation",
    "duplicates",
    "convergence",
    "baseline",
    "challenger",
    "generalization",
    "performance",
    "linearity",
    "outliers",
    "influence",
    "collinearity",
    "conditioning",
    "independence",
    "equal_variance",
    "calibration",
    "distribution",
    "stability",
)


def _always(cause: Finding, effect: Finding) -> bool:
    return True


def _if_failed(cause: Finding, effect: Finding) -> bool:
    return cause.status is Status.FAIL


def _same_columns(cause: Finding, effect: Finding) -> bool:
    return bool({*cause.columns} & {*effect.columns})


def _same_rows(cause: Finding, effect: Finding) -> bool:
    return 2 * len({*cause.rows} & {*effect.rows}) >= len(effect.rows) > 0


RESIDUALS = ("outliers", "influence", "linearity", "equal_variance", "distribution")
REDUNDANCY = ("collinearity", "conditioning", "stability")
SCORES = ("baseline", "challenger", "generalization", "performance")
# For each cause, the findings that it can bring about, and what shows that it did.
EFFECTS: dict[str, dict[str, Callable[[Finding, Finding], bool]]] = {
    "drift": {**dict.fromkeys(SCORES, _if_failed), "data_validation": _same_columns},
    "leakage": {
        **dict.fromkeys((*RESIDUALS[:-1], "calibration"), _if_failed),
        **dict.fromkeys(("data_validation", "convergence", *REDUNDANCY), _same_columns),
    },
    "data_validation": dict.fromkeys(("convergence", *SCORES, *REDUNDANCY, *RESIDUALS[:-1]), _if_failed),
    "convergence": dict.fromkeys((*SCORES, *RESIDUALS[:-1], "calibration", "stability"), _always),
    "baseline": dict.fromkeys((*SCORES[1:], "calibration", "stability"), _always),
    "generalization": {"performance": _always, "calibration": _always, "stability": _always},
    "linearity": dict.fromkeys((*RESIDUALS, "performance", "calibration"), _always),
    "outliers": {"influence": _same_rows, **dict.fromkeys(("performance", "equal_variance"), _if_failed)},
    "collinearity": dict.fromkeys(REDUNDANCY[1:], _same_columns),
    "conditioning": dict.fromkeys(("collinearity", "stability"), _same_columns),
}
# Unbalanced classes name the target. Residuals that are not Gaussian name nothing, and follow from these.
for _cause in ("leakage", "data_validation", "convergence", "linearity", "outliers", "equal_variance"):
    EFFECTS.setdefault(_cause, {})["distribution"] = lambda cause, effect: (
        not effect.columns and (cause.status is Status.FAIL or not cause.columns or cause.rows != ())
    )


def headlines(findings: Mapping[str, Finding]) -> list[Headline]:
    """Unwaived FAILs come first. A finding is only ever folded under one that is at least as grave."""

    def urgency(name: str) -> tuple[int, int]:
        place = PRECEDENCE.index(name) if name in PRECEDENCE else len(PRECEDENCE)
        return -findings[name].effective_status.severity, place

    fired = [name for name, finding in findings.items() if finding.status in (Status.WARN, Status.FAIL)]
    leaders: dict[str, list[str]] = {}
    for name in sorted(fired, key=urgency):
        explaining = (
            leader
            for leader, followers in leaders.items()
            for cause in (leader, *followers)
            if name in EFFECTS.get(cause, {}) and EFFECTS[cause][name](findings[cause], findings[name])
        )
        if leader := next(explaining, None):
            leaders[leader].append(name)
        else:
            leaders[name] = []
    return [Headline(name, findings[name], tuple(followers)) for name, followers in leaders.items()]
