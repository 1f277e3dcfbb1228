"""A result's findings as asset checks, and the failure of a run whose version is refused."""

import math
from collections.abc import Iterable
from textwrap import dedent
from typing import Any

import dagster as dg

from foldwise.assets.bad_input import PlainFailure
from foldwise.assets.launchpad import config_for, launchpad_notice
from foldwise.core.experiment import Experiment
from foldwise.core.finding import Finding, Status
from foldwise.core.result import Result
from foldwise.report.commands import yaml_lines
from foldwise.resources.tracking.versions import Version


def asset_checks(experiment: Experiment, result: Result, names: Iterable[str]) -> list[dg.AssetCheckResult]:
    """Return the result of each named check, with the launchpad YAML that tries its remedy."""
    notice = launchpad_notice(experiment)
    advice = {name: f"{config}\n\n{notice}" for name, config in _remedy_configs(experiment, result).items()}
    return [asset_check(name, result.findings.get(name), advice.get(name)) for name in names]


def failure_of_checks(experiment: Experiment, version: Version, result: Result) -> dg.Failure:
    """Return the Failure for a version that failed its checks, with each finding and what to do next.

    Dagster's own error for a blocking check gives only the check's name.
    """
    failed = {name: each for name, each in result.findings.items() if each.effective_status is Status.FAIL}
    remedies = _remedy_configs(experiment, result)
    paragraphs = [f"Version {version.number} failed its checks. It is registered, but is not put in use."]
    for name, finding in failed.items():
        paragraphs.append(f"{name}: {finding.message}")
        if name in remedies:
            paragraphs.append(f"To try the remedy, enter this in the launchpad:\n{dedent(remedies[name])}")

    trained = result.evidence.experiment
    waivers = trained.waive | dict.fromkeys(failed, "REASON")
    waiving = dedent(config_for(experiment, trained, {"waive": waivers}))
    paragraphs += [
        "If you understand a failure and accept it, you can waive it. That does not improve the model. "
        f"Enter this in the launchpad, with your reason in place of REASON:\n{waiving}",
        f"To open the launchpad, hold Shift and click Materialize all. {launchpad_notice(experiment)}",
    ]
    return PlainFailure("\n\n".join(paragraphs))


def _remedy_configs(experiment: Experiment, result: Result) -> dict[str, str]:
    """Return, for each check that has a remedy, the launchpad YAML that tries it."""
    return {
        name: config_for(experiment, result.evidence.experiment, finding.change)
        for name, finding in result.findings.items()
        if finding.change
    }


def asset_check(name: str, finding: Finding | None, launchpad: str | None = None) -> dg.AssetCheckResult:
    """Return a finding as a Dagster check result.

    WARN and a waived FAIL are failed checks that let the run go on. SKIP passes, since Dagster has no such
    status. `launchpad` is the Markdown that shows how to try the remedy.
    """
    if finding is None:
        why = "This run used other `rules`, which do not include this check."
        return dg.AssetCheckResult(check_name=name, passed=True, metadata={"status": "SKIP", "finding": why})
    metadata = {
        "status": str(finding.status),
        "finding": finding.message,
        "value": float(finding.value) if finding.value is not None and math.isfinite(finding.value) else None,
        "columns": list(finding.columns) or None,
        "rows": [int(row) for row in finding.rows] or None,
        "change": _as_yaml(finding.change) if finding.change else None,
        "launchpad": dg.MetadataValue.md(launchpad) if launchpad else None,
        "remedy": finding.remedy,
        "waived": finding.waived or None,
    }
    blocks = finding.effective_status is Status.FAIL
    return dg.AssetCheckResult(
        check_name=name,
        passed=finding.status in (Status.PASS, Status.SKIP),
        severity=dg.AssetCheckSeverity.ERROR if blocks else dg.AssetCheckSeverity.WARN,
        # The message is in the metadata, since Dagster would read its column names as Markdown here.
        description=f"{finding.status}, waived" if finding.waived else str(finding.status),
        metadata={label: value for label, value in metadata.items() if value is not None},
    )


def _as_yaml(change: dict[str, Any]) -> dg.MetadataValue:
    """Return the keys to set in the experiment file, as YAML in a Markdown code block.

    The block is indented and not fenced, since a column's name could end a fence.
    """
    return dg.MetadataValue.md("\n".join(f"    {line}" for line in yaml_lines(change)))
