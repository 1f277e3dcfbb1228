from dataclasses import asdict
from datetime import datetime

from foldwise.cli.loading import MLFLOW, load
from foldwise.cli.terminal import AsJson, Name, emit, emit_json, table


def history(name: Name, as_json: AsJson = False) -> None:
    """List a model's versions, and each decision and failed run."""
    load(*MLFLOW)
    from foldwise.resources.runs import failed_trainings
    from foldwise.resources.tracking.registry import Registry
    from foldwise.resources.tracking.versions import decisions_on, waiting_among

    registry = Registry.here()
    versions = registry.versions(name)
    champion = registry.champion(name)
    failed_runs = failed_trainings(
        registry.home, name, {version.facts.dagster_run_id for version in versions}
    )
    versions = versions if failed_runs else registry.known_versions(name)
    in_use = champion.number if champion else None
    waiting = waiting_among(versions)
    candidate = waiting.number if waiting else None
    decisions = decisions_on(versions)
    if as_json:
        emit_json(
            {
                "name": name,
                "champion": in_use,
                "candidate": candidate,
                "versions": [
                    {"version": v.number, "champion": v.number == in_use, "run_id": v.run_id}
                    | v.facts.model_dump(mode="json")
                    for v in versions
                ],
                "decisions": [asdict(d) | {"time": d.time.isoformat()} for d in decisions],
                "failed_runs": [asdict(run) | {"started": run.started.isoformat()} for run in failed_runs],
            }
        )
        return
    aliases = {"champion": in_use, "candidate": candidate}
    rows = [
        [
            " ".join([str(v.number), *(alias for alias, holder in aliases.items() if holder == v.number)]),
            _local_time(v.facts.started),
            v.facts.fingerprint[:8] + (f" as of {v.facts.as_of}" if v.facts.as_of else ""),
            v.facts.model_in_words,
            v.facts.score_in_words,
            v.facts.verdict,
        ]
        for v in versions
    ]
    emit(table(["Version", "Trained", "Data", "Model", "Score", "Verdict"], rows))
    emit("")
    events = [(d.time, f"{d.version} {d.action.replace('_', ' ')}", d.by or "", d.reason) for d in decisions]
    events += [(run.started, "none: the run failed", "", run.reason) for run in failed_runs]
    rows = [[_local_time(time), *cells] for time, *cells in sorted(events)]
    emit(table(["When", "Version", "By", "Why"], rows))


def _local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"
