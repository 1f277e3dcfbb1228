"""The verdict on a model: every check's Finding about its Evidence."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from foldwise.core.checks.check import Check
from foldwise.core.checks.collinearity import overlapping_effects
from foldwise.core.checks.root_causes import Headline, headlines
from foldwise.core.checks.rule_sets import RuleSet, rule_set_for
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.interpretation import Interpretation
from foldwise.core.remedies import Adviser
from foldwise.core.result_json import as_document
from foldwise.core.threads import threads_for


@dataclass(frozen=True)
class Result:
    """A model's Evidence, and each check's Finding by the check's name."""

    evidence: Evidence
    findings: dict[str, Finding]

    @property
    def verdict(self) -> Status:
        """The worst status; a waived FAIL counts as WARN."""
        statuses = [finding.effective_status for finding in self.findings.values()]
        return max([Status.PASS, *statuses], key=lambda status: status.severity)

    @property
    def headlines(self) -> list[Headline]:
        """One (check, finding, checks that follow from it) for each cause, the gravest first.

        Only findings that are a WARN or a FAIL appear.
        """
        return headlines(self.findings)

    @cached_property
    def interpretation(self) -> Interpretation:
        return Interpretation(self.evidence)

    @cached_property
    def overlapping_effects(self) -> list[list[str]]:
        """The sets of columns whose curves must be read together. Only an additive model has any."""
        return overlapping_effects(self.evidence)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as strict JSON values."""
        return as_document(self.evidence, self.findings, self.verdict, self.interpretation)

    def __repr__(self) -> str:
        experiment = self.evidence.experiment
        return f"<foldwise result of {experiment.name}: {experiment.model_name}, {self.verdict}>"


def judge(evidence: Evidence, *, advise: bool = True) -> Result:
    """Run the experiment's rule set on the Evidence, and return the Result.

    Without `advise`, remedies are tried only where a finding is no fault without one, and no other model
    is tried for one that passes.
    """
    rules = rule_set_for(evidence.experiment)
    with threads_for(evidence.n_terms):
        findings = {name: _run_check(check, rules, evidence) for name, check in rules.checks.items()}
        if not rules.tries_remedies:
            return Result(evidence, findings)
        adviser = Adviser(evidence, findings)
        for name, finding in findings.items():
            check = rules.checks[name]
            is_wanted = advise or check.aim == "better"
            if is_wanted and finding.fired and not finding.crashed:
                findings[name] = _advised(adviser.advised, check, finding)
            elif advise and finding.status is Status.PASS:
                findings[name] = _advised(adviser.improved, check, finding)
    return Result(evidence, findings)


def _advised(advise: Callable[[Check, Finding], Finding], check: Check, finding: Finding) -> Finding:
    """Return what `advise` makes of the finding or, if that crashes, the finding with a note of it."""
    try:
        return advise(check, finding)
    except Exception as error:  # The finding stands, and advice that is lacking must not refuse a model.
        words = f"Trying a remedy crashed, which is a bug in foldwise: {type(error).__name__}: {error}."
        return replace(finding, message=f"{finding.message} {words}")


def _run_check(check: Check, rules: RuleSet, evidence: Evidence) -> Finding:
    """Return the check's finding, with its classic status and any waiver."""
    classic = rules.classic_checks.get(check.name)
    try:
        finding = check.rule(evidence)
        classic_status = classic.rule(evidence).status if classic else Status.SKIP
    except Exception as error:
        # Nothing was judged, so no waiver covers it, and the other checks still have their say.
        message = f"The check crashed, which is a bug in foldwise: {type(error).__name__}: {error}"
        classic_status = Status.FAIL if classic else Status.SKIP
        return Finding(Status.FAIL, message, classic_status=classic_status, crashed=True)
    waived = evidence.experiment.waive.get(check.name) if finding.status is Status.FAIL else None
    return replace(finding, classic_status=classic_status, waived=waived)
