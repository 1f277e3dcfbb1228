"""The champion's scores for the experiment's `score` source."""

import dagster as dg

from foldwise.assets.step import key, step
from foldwise.core.experiment import Experiment, Scoring
from foldwise.resources.registry import Registry
from foldwise.resources.runs import warn
from foldwise.resources.scorer import mark_file, score, scoring_mark

FAMILIAR = "like_the_training_rows"


def predictions(experiment: Experiment, scoring: Scoring) -> dg.AssetsDefinition:
    familiar = dg.AssetCheckSpec(
        FAMILIAR,
        asset=key(experiment, "predictions"),
        description="The scored rows resemble those that the champion learned from.",
    )

    @step(experiment, "predictions", after=["champion"], kinds={"python"}, check_specs=[familiar])
    def asset(
        context: dg.AssetExecutionContext, registry: dg.ResourceParam[Registry]
    ) -> dg.MaterializeResult:
        """The champion's scores, written whole or not at all."""
        # Held so that a slow scoring by the old champion cannot overwrite that of the new one.
        with registry.store.home.lock(f"scoring-{experiment.name}"):
            version = registry.find(experiment.name, None)
            mark = scoring_mark(registry, version, scoring)
            scored = score(registry, version, scoring)
            mark_file(registry, experiment.name).write_text(mark)
        for warning in scored.warnings:
            warn(context.instance, context.run, warning)
        check = dg.AssetCheckResult(
            check_name=FAMILIAR,
            passed=not scored.warnings,
            severity=dg.AssetCheckSeverity.WARN,
            metadata={"warnings": dg.MetadataValue.json(scored.warnings)},
        )
        return dg.MaterializeResult(
            metadata={
                "dagster/row_count": scored.rows,
                "model_version": version.number,
                "path": dg.MetadataValue.path(scoring.out),
            },
            data_version=dg.DataVersion(mark),
            check_results=[check],
        )

    return asset
