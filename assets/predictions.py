"""The champion's scores for the experiment's `score` source, or its forecast."""

import json
from collections.abc import Iterator

import dagster as dg

from foldwise.assets.expectations import expectation_results, expectation_specs, refusal
from foldwise.assets.step import key, step
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment, Scoring
from foldwise.reading.atomic import replace_text
from foldwise.reading.sql.expectations import UnmetError
from foldwise.resources.freshness import ONLY_IF_CHANGED
from foldwise.resources.runs import warn
from foldwise.resources.scorer import is_scored, mark_file, score_as_scheduled, scoring_mark
from foldwise.resources.stores import Stores

FAMILIAR = "like_the_training_rows"


def predictions(experiment: Experiment, scoring: Scoring) -> dg.AssetsDefinition:
    familiar = dg.AssetCheckSpec(
        FAMILIAR,
        asset=key(experiment, "predictions"),
        description="The scored rows resemble those that the champion learned from.",
    )

    @step(
        experiment,
        "predictions",
        after=["champion"],
        kinds={"python"},
        check_specs=[familiar, *expectation_specs(experiment, "predictions")],
        output_required=False,
    )
    def asset(context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]) -> Iterator:
        """The champion's scores, written whole or not at all, and logged."""
        registry = foldwise.registry
        last = mark_file(registry, experiment.name)
        remarks = last.with_suffix(".warnings")
        # Held so that a slow scoring by the old champion cannot overwrite that of the new one.
        with registry.home.lock(f"scoring-{experiment.name}"):
            version = registry.find(experiment.name, None)
            if version.unaccepted_failure:
                raise InputError(version.unaccepted_failure)
            mark = scoring_mark(registry, version, experiment, scoring)
            may_stop = ONLY_IF_CHANGED in context.run.tags and remarks.exists()
            if may_stop and is_scored(registry, experiment.name, scoring, mark):
                # Dagster wants each check's result even so.
                yield from _checks(experiment, json.loads(remarks.read_text()))
                return
            try:
                scored = score_as_scheduled(registry, version, experiment, scoring)
            except UnmetError as error:
                yield from refusal(experiment, error)
                return
            replace_text(remarks, json.dumps(scored.warnings))
            replace_text(last, mark)
        for warning in scored.warnings:
            warn(context.instance, context.run, warning)
        yield dg.MaterializeResult(
            metadata={
                "dagster/row_count": scored.rows,
                "model_version": version.number,
                "model_verdict": version.facts.verdict,
                **({"path": dg.MetadataValue.path(scoring.out)} if scoring.out else {}),
            },
            data_version=dg.DataVersion(mark),
            check_results=_checks(experiment, scored.warnings),
        )

    return asset


def _checks(experiment: Experiment, warnings: list[str]) -> list[dg.AssetCheckResult]:
    familiar = dg.AssetCheckResult(
        check_name=FAMILIAR,
        passed=not warnings,
        severity=dg.AssetCheckSeverity.WARN,
        metadata={"warnings": dg.MetadataValue.json(warnings)},
    )
    return [familiar, *expectation_results(experiment)]
