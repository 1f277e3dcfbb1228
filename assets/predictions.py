"""The champion's scores for the experiment's `score` source, or its forecast."""

from collections.abc import Iterator

import dagster as dg

from foldwise.assets.expectations import expectation_results, expectation_specs, refusal
from foldwise.assets.step import key, step
from foldwise.core.experiment import Experiment, Scoring
from foldwise.reading.sql.expectations import UnmetError
from foldwise.resources.freshness import ONLY_IF_CHANGED
from foldwise.resources.runs import warn
from foldwise.resources.scheduled_scoring import deliver_scores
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
        only_if_changed = ONLY_IF_CHANGED in context.run.tags
        try:
            delivery = deliver_scores(foldwise.registry, experiment, scoring, only_if_changed=only_if_changed)
        except UnmetError as error:
            yield from refusal(experiment, error)
            return
        checks = _checks(experiment, delivery.warnings)
        if delivery.rows_written is None:
            # Dagster wants each check's result even where nothing is materialized.
            yield from checks
            return
        for warning in delivery.warnings:
            warn(context.instance, context.run, warning)
        yield dg.MaterializeResult(
            metadata={
                "dagster/row_count": delivery.rows_written,
                "model_version": delivery.version.number,
                "model_verdict": delivery.version.facts.verdict,
                **({"path": dg.MetadataValue.path(scoring.out)} if scoring.out else {}),
            },
            data_version=dg.DataVersion(delivery.mark),
            check_results=checks,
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
