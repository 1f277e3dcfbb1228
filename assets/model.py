"""An MLflow run and a registered version, with each check as an asset check."""

import math
from collections.abc import Iterator, Mapping
from textwrap import dedent
from typing import Any

import dagster as dg

from foldwise.assets.launchpad import about_a_trial, config_for
from foldwise.assets.step import key, materialized, picture, run_ids, step
from foldwise.core.checks.rule_sets import check_descriptions
from foldwise.core.experiment import Experiment
from foldwise.core.finding import Finding, Status
from foldwise.core.result import Result
from foldwise.report.commands import yaml_lines
from foldwise.resources.decisions import settle
from foldwise.resources.stores import Stores
from foldwise.resources.tracking.publishing import publish
from foldwise.resources.tracking.versions import Version


def model(experiment: Experiment) -> dg.AssetsDefinition:
    checks = check_descriptions(experiment)
    specs = [
        dg.AssetCheckSpec(name, asset=key(experiment, "model"), description=description, blocking=True)
        for name, description in checks.items()
    ]

    @step(experiment, "model", after=["evaluation"], kinds={"mlflow"}, check_specs=specs)
    def asset(
        context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]
    ) -> Iterator[dg.MaterializeResult]:
        """An MLflow run and a registered version, tagged with the verdict. A failed model is kept too."""
        tracker = foldwise.tracker
        registry = foldwise.registry
        attempt = foldwise.warehouse.attempt(experiment.name, run_ids(context))
        result = attempt.load("evaluation", Result)
        version, plots = publish(attempt, result, context.run.run_id, tracker, registry)
        if version.failed:
            # A blocking check stops the run here, so the step that would record the refusal never starts.
            settle(context, experiment, registry, version)
        remedy_configs = {
            name: config_for(experiment, attempt.request.experiment, finding.change)
            for name, finding in result.findings.items()
            if finding.change
        }
        advice = {name: f"{pad}\n\n{about_a_trial(experiment)}" for name, pad in remedy_configs.items()}
        yield materialized(
            attempt,
            {
                "version": version.number,
                "verdict": version.facts.verdict,
                "model": version.facts.model_in_words,
                version.facts.metric: version.facts.score,
                "MLflow run": dg.MetadataValue.url(tracker.link(version.run_id)),
                **{plot.title: picture(plot) for plot in plots if plot.key},
            },
            check_results=[asset_check(name, result.findings.get(name), advice.get(name)) for name in checks],
        )
        if version.failed:
            raise _refusal(experiment, version, result, remedy_configs)

    return asset


def _refusal(experiment: Experiment, version: Version, result: Result, pads: Mapping[str, str]) -> dg.Failure:
    """Return the Failure for a version that failed its checks, with each finding and what to do next.

    Dagster's own error for a blocking check gives only the check's name. `pads` has, by check, the
    launchpad YAML that tries its remedy.
    """
    failed = {name: each for name, each in result.findings.items() if each.effective_status is Status.FAIL}
    lines = [f"Version {version.number} is registered, but is not put in use."]
    for name, finding in failed.items():
        lines.append(f"{name}: {finding.message}")
        if name in pads:
            lines.append(f"To try the remedy, enter this in the launchpad:\n{dedent(pads[name])}")
    trained = result.evidence.experiment
    waivers = trained.waive | dict.fromkeys(failed, "REASON")
    waiving = dedent(config_for(experiment, trained, {"waive": waivers}))
    lines.append(
        "A waiver mends nothing. To accept a failure that you understand, enter this in the launchpad, "
        f"with your reason in place of REASON:\n{waiving}"
    )
    lines.append(f"To open the launchpad, hold Shift and click Materialize all. {about_a_trial(experiment)}")
    return dg.Failure("\n\n".join(lines), allow_retries=False)


def asset_check(name: str, finding: Finding | None, launchpad: str | None = None) -> dg.AssetCheckResult:
    """Return a finding as a Dagster check result.

    WARN and a waived FAIL are failed checks that let the run go on. SKIP passes, since Dagster has no such
    status. `launchpad` is the Markdown that shows how to try the remedy.
    """
    if finding is None:
        why = "This attempt ran under other rules, which lack this check."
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
