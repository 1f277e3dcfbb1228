"""What a check is made of, and how a measured value meets its limits."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from foldwise.core.checks.remedy import Remedy
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import Experiment, Limits
from foldwise.core.finding import Finding, Status

Rule = Callable[[Evidence], Finding]
Direction = Literal["higher", "lower"]
MOST_DIGITS = 15


@dataclass(frozen=True)
class Check:
    """A rule that judges the Evidence, and what may be done about its finding.

    Another rule set takes the same check with `replace(check, rule=...)`.
    """

    name: str
    description: str
    rule: Rule
    # Which values are the better ones, for a check that takes `thresholds`.
    better: Direction | Callable[[Experiment], Direction] | None = None
    # What may clear its finding, the plainest first. Each is tried before it is offered.
    remedies: Callable[[Evidence, Finding], Iterable[Remedy]] = lambda evidence, finding: ()
    # What a remedy must do to the held-out loss. With "better", the finding passes unless a remedy lowers
    # the loss. With "honest", the loss may rise, because the remedy removes what inflated the score.
    aim: Literal["no worse", "better", "honest"] = "no worse"
    stepwise: bool = False  # One remedy may uncover the need for another, and the two then go together.
    # What to do when no remedy works, as a clause.
    fallback_advice: str | Callable[[Evidence], str] = ""
    # What is tried even when it passes. A change that gains much skill makes the finding a WARN.
    improvements: Callable[[Evidence], Iterable[Remedy]] = lambda evidence: ()
    only_warns: bool = False  # Without a threshold it cannot FAIL, so another check's trial need not run it.


def has_limits(evidence: Evidence, check: str) -> bool:
    """Return whether the user has set `thresholds` for this check.

    A user's threshold judges the check's value as it stands, whether or not the finding does any harm.
    """
    return evidence.experiment.thresholds.get(check, Limits()) != Limits()


@dataclass(frozen=True)
class Thresholds:
    """The limits that turn a check's value into a status.

    A value that meets `warn` is a PASS, one that meets only `fail` is a WARN, and any other is a FAIL.
    Without `fail`, the worst status is WARN.
    """

    warn: float
    fail: float | None
    higher_is_better: bool = True
    inclusive: bool = True  # Whether a value on a limit takes the better status.

    def set_by(self, evidence: Evidence, check: str) -> "Thresholds":
        """Return these limits, overridden by the experiment's `thresholds` for the check.

        If a limit that is given alone would cross the other, the other moves to the same value.
        """
        limits = evidence.experiment.thresholds.get(check, Limits())
        stricter, looser = (max, min) if self.higher_is_better else (min, max)
        warn = self.warn if limits.warn is None else limits.warn
        fail = self.fail if limits.fail is None else limits.fail
        if fail is not None and limits.warn is None:
            warn = stricter(warn, fail)
        elif fail is not None:
            fail = looser(warn, fail)
        return replace(self, warn=warn, fail=fail)

    def status(self, value: float) -> Status:
        """Return the status of a value. NaN meets no limit."""

        def meets(limit: float) -> bool:
            # A mean of folds that each score 0.8 need not be 0.8 to the last bit.
            if abs(value - limit) <= 1e-13 * abs(limit):
                return self.inclusive
            return value > limit if self.higher_is_better else value < limit

        if meets(self.warn):
            return Status.PASS
        return Status.WARN if self.fail is None or meets(self.fail) else Status.FAIL

    def format(self, value: float, spec: str = ".3f") -> str:
        """Return the value as text, with more digits than `spec` has if rounding would change its status.

        So 0.7996 is not written as 0.80 beside a limit of 0.8. `spec` is like ".2f", ",.1f", ".2g" or ".0%".
        """
        separator, precision = spec[:-1].split(".")
        for digits in range(int(precision), MOST_DIGITS + 1):
            text = f"{value:z{separator}.{digits}{spec[-1]}}"
            rounded = float(text.replace(",", "").replace("%", "e-2")) if math.isfinite(value) else value
            if self.status(rounded) is self.status(value):
                break
        return text

    def describe(self, write: Callable[[float], str] = "{:.12g}".format) -> str:
        """Return words such as "WARN below 0.8, FAIL below 0.6". `write` turns a limit into text."""
        side = "below" if self.higher_is_better else "above"
        limits = {} if self.warn == self.fail else {Status.WARN: self.warn}
        if self.fail is not None:
            limits[Status.FAIL] = self.fail
        return ", ".join(
            f"{status} {side} {write(limit)}" if self.inclusive else f"{status} at {write(limit)} or {side}"
            for status, limit in limits.items()
        )

    def __str__(self) -> str:
        return self.describe()
