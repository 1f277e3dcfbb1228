"""Turns a result into MLflow runs and a registered version."""

from typing import TYPE_CHECKING

from foldwise.core.comparison import Comparison
from foldwise.core.finding import Status
from foldwise.core.result import Result
from foldwise.core.span import moment_text
from foldwise.resources.attempts import AttemptFolder, ComparedChampion
from foldwise.resources.lineage import experiment_digest
from foldwise.resources.tracking.measures import chosen_model, score_of
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.tracker import Tracker
from foldwise.resources.tracking.versions import Version, VersionFacts, is_approval_asked

if TYPE_CHECKING:
    from foldwise.report.plots import Plot


def publish(
    attempt: AttemptFolder, result: Result, dagster_run_id: str, tracker: Tracker, registry: Registry
) -> tuple[Version, list["Plot"]]:
    """Log the attempt in MLflow and register it. Return the version and its plots.

    A step that is retried on another worker registers nothing twice.
    """
    from foldwise.report.page import render_report
    from foldwise.report.plots import draw_plots

    name = attempt.request.experiment.name
    plots = draw_plots(result)
    version = registry.made_by(name, [dagster_run_id])
    if version:
        return version, plots
    client = tracker.store.client
    facts = _facts(attempt, result, dagster_run_id, registry)
    tags = {"dagster_run_id": dagster_run_id, "snapshot": facts.snapshot}
    with tracker.run(name, result, tags) as run_id:
        tracker.log_model(run_id, result, facts.failed_checks)
        client.log_artifact(run_id, str(attempt.file("evaluation")))
        client.log_artifacts(run_id, str(attempt.predictions), attempt.predictions.name)
        # The version is registered only now, when everything that scoring needs is stored.
        version = registry.register(name, run_id, facts)
        tracker.number_model(run_id, version.number)
        registry.label_run(version)
        client.log_text(run_id, render_report(result, plots, registry=version.entry()), "report.html")
        for plot in plots:
            client.log_text(run_id, plot.svg, f"plots/{plot.name}.svg")
    return version, plots


def record_comparison(name: str, comparison: Comparison, tracker: Tracker, **tags: str) -> dict[str, str]:
    """Log each candidate that could be fitted as a run with no version. Return the run ids by name."""
    run_ids = {}
    for candidate in comparison.candidates:
        if candidate.result is not None:
            with tracker.run(name, candidate.result, {"purpose": "comparison", **tags}) as run_id:
                run_ids[candidate.name] = run_id
    return run_ids


def failed_checks(result: Result) -> str:
    """Return the names of the checks that block promotion, separated by commas."""
    findings = result.findings.items()
    return ", ".join(name for name, found in findings if found.effective_status is Status.FAIL)


def _facts(attempt: AttemptFolder, result: Result, dagster_run_id: str, registry: Registry) -> VersionFacts:
    request = attempt.request
    document = result.to_dict()
    is_asked = is_approval_asked(registry.versions(request.experiment.name))
    return VersionFacts(
        verdict=document["verdict"],
        failed_checks=failed_checks(result),
        waived="; ".join(
            f"{name}: {found.waived}" for name, found in result.findings.items() if found.waived
        ),
        model=document["model"],
        metric=document["metrics"]["primary"],
        score=score_of(document),
        fingerprint=document["data"]["fingerprint"],
        content_key=result.evidence.data.profile.content_key,
        snapshot=request.snapshot,
        experiment_digest=experiment_digest(request.experiment),
        started=request.started,
        judged_against=attempt.load("rival", ComparedChampion).version,
        dagster_run_id=dagster_run_id,
        tables=" ".join(f"{name}={file}" for name, file in request.tables.items()),
        as_of=moment_text(request.experiment.as_of) if request.experiment.as_of else "",
        chosen=chosen_model(document) or "",
        promotion=request.experiment.promotion or ("approve" if is_asked else ""),
    )
