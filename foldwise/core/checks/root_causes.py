"""One cause gives one headline: which findings lead, and which only follow from another."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from foldwise.core.finding import Finding, Status


class Headline(NamedTuple):
    """A finding that leads, with the checks whose findings follow from it."""

    name: str
    finding: Finding
    consequences: tuple[str, ...]  # The other checks that fired for the same cause.


# What makes every other number untrue comes first, then what makes the model useless, then the rest.
PRECEDENCE = (
    "drift",
    "leakage",
    "data_validation",
    "duplicates",
    "time_order",
    "convergence",
    "independence",
    "baseline",
    "challenger",
    "fairness",
    "generalization",
    "linearity",
    "performance",
    "outliers",
    "influence",
    "collinearity",
    "conditioning",
    "equal_variance",
    "calibration",
    "distribution",
    "stability",
)


# These only warn, yet a pattern that makes up most of the residuals is why the checks listed fail.
DOMINANT = 0.5
MAY_FAIL_OTHERS = {
    "linearity": ("performance", "outliers"),
    "independence": ("baseline", "generalization", "performance"),
}


# Errors in a few rows are a broken table, and come before any score that they spoil.
ROW_CHECKS = ("outliers", "influence")


def _explains_the_poor_score(rows: Finding, findings: Mapping[str, Finding]) -> bool:
    """Return whether a finding about outlying rows is grave enough to lead the findings on the score."""
    if rows.effective_status is Status.FAIL:  # Unless they are only the ends of a missed curve.
        curve = findings.get("linearity")
        return not (curve and curve.fired and _if_dominant(curve, rows))
    score = findings["performance"]
    return score.effective_status is Status.FAIL and _same_rows(rows, score)


def _always(cause: Finding, effect: Finding) -> bool:
    return True


def _if_failed(cause: Finding, effect: Finding) -> bool:
    return cause.status is Status.FAIL


def _if_dominant(cause: Finding, effect: Finding) -> bool:
    """Return whether the cause's value, a share of the residuals or their correlation, reaches DOMINANT."""
    return (cause.value or 0) >= DOMINANT


def _same_columns(cause: Finding, effect: Finding) -> bool:
    """Return whether the two findings name a column in common."""
    return bool({*cause.columns} & {*effect.columns})


def _same_rows(cause: Finding, effect: Finding) -> bool:
    """Return whether the effect names rows, and the cause names at least half of them."""
    return 2 * len({*cause.rows} & {*effect.rows}) >= len(effect.rows) > 0


def _if_failed_on_the_columns(cause: Finding, effect: Finding) -> bool:
    return _if_failed(cause, effect) and _same_columns(cause, effect)


def _of_residuals(cause: Finding, effect: Finding) -> bool:
    """Return whether a `distribution` finding is about residuals. One about classes names the target."""
    return not effect.columns


def _if_failed_of_residuals(cause: Finding, effect: Finding) -> bool:
    return _if_failed(cause, effect) and _of_residuals(cause, effect)


FIT_CHECKS = ("outliers", "influence", "linearity", "equal_variance", "calibration")
REDUNDANCY = ("collinearity", "conditioning", "stability")
SCORES = ("baseline", "challenger", "generalization", "performance")
# For each cause, the findings that it can bring about, and what shows that it did.
EFFECTS: dict[str, dict[str, Callable[[Finding, Finding], bool]]] = {
    "drift": {**dict.fromkeys(SCORES, _if_failed), "data_validation": _same_columns},
    "leakage": {
        **dict.fromkeys(FIT_CHECKS, _if_failed),
        **dict.fromkeys(("convergence", *REDUNDANCY), _if_failed_on_the_columns),
        "data_validation": _same_columns,
        "distribution": _if_failed_of_residuals,
    },
    "data_validation": {
        **dict.fromkeys(("convergence", *SCORES, *REDUNDANCY, *FIT_CHECKS), _if_failed),
        "distribution": _if_failed_of_residuals,
    },
    "duplicates": {"leakage": _same_columns},
    "convergence": {
        **dict.fromkeys((*SCORES, *FIT_CHECKS, "stability"), _always),
        "distribution": _of_residuals,
    },
    "independence": {
        **dict.fromkeys((*MAY_FAIL_OTHERS["independence"], "equal_variance"), _if_dominant),
        "linearity": _same_columns,
    },
    "baseline": {
        **dict.fromkeys((*SCORES[1:], "calibration", "stability"), _if_failed),
        "distribution": _same_columns,
    },
    "generalization": dict.fromkeys(("performance", "calibration", "stability"), _always),
    "linearity": {
        **dict.fromkeys(FIT_CHECKS, _always),
        "performance": _if_dominant,
        "distribution": _of_residuals,
    },
    "outliers": {
        **dict.fromkeys((*SCORES, "linearity", "equal_variance", "stability"), _if_failed),
        "performance": lambda cause, effect: _if_failed(cause, effect) or _same_rows(cause, effect),
        "influence": _same_rows,
        "distribution": _of_residuals,
    },
    "influence": dict.fromkeys(("performance", "outliers"), _same_rows),
    "performance": {"baseline": _if_failed, "generalization": _if_failed},
    "collinearity": dict.fromkeys(REDUNDANCY, _same_columns),
    "conditioning": dict.fromkeys(REDUNDANCY, _same_columns),
    "equal_variance": {"distribution": _of_residuals},
}


def headlines(findings: Mapping[str, Finding]) -> list[Headline]:
    """Return a Headline for each cause among the findings that fired, with unwaived FAILs first.

    Only a dominant pattern, or a few rows that ruin the score, can have graver findings listed under it.
    """

    def urgency(name: str) -> tuple[int, int]:
        place = PRECEDENCE.index(name) if name in PRECEDENCE else len(PRECEDENCE)
        if name in ROW_CHECKS and _explains_the_poor_score(findings[name], findings):
            return -Status.FAIL.severity, PRECEDENCE.index("convergence")
        caused = [name]
        if name in MAY_FAIL_OTHERS and _if_dominant(findings[name], findings[name]):
            caused += MAY_FAIL_OTHERS[name]
        return -max(findings[each].effective_status.severity for each in caused), place

    fired = [name for name, finding in findings.items() if finding.fired]
    leaders: dict[str, list[str]] = {}
    for name in sorted(fired, key=urgency):
        explaining = (
            leader
            for leader, followers in leaders.items()
            for cause in (leader, *followers)
            if name in EFFECTS.get(cause, {}) and EFFECTS[cause][name](findings[cause], findings[name])
        )
        leader = next(explaining, None)
        if leader:
            leaders[leader].append(name)
        else:
            leaders[name] = []
    return [Headline(name, findings[name], tuple(followers)) for name, followers in leaders.items()]
