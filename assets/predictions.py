"""The champion's scores for the experiment's `score` source, or its forecast."""

from collections.abc import Iterator

import dagster as dg

from foldwise.assets.displays.scores import SIMILARITY_CHECK, scores_metadata, similarity_result
from foldwise.assets.expectations import expectation_results, expectation_specs, fail_expectations
from foldwise.assets.step import key, step
from foldwise.core.experiment import Experiment, Scoring
from foldwise.reading.sql.expectations import UnmetError
from foldwise.resources.freshness import ONLY_IF_CHANGED
from foldwise.resources.runs import warn
from foldwise.resources.scheduled_scoring import write_scheduled_scores
from foldwise.resources.stores import Stores


def predictions(experiment: Experiment, scoring: Scoring) -> dg.AssetsDefinition:
    similarity = dg.AssetCheckSpec(
        SIMILARITY_CHECK,
        asset=key(experiment, "predictions"),
        description="The scored rows resemble the rows that the champion was trained on.",
    )

    @step(
        experiment,
        "predictions",
        after=["champion"],
        kinds={"python"},
        check_specs=[similarity, *expectation_specs(experiment, "predictions")],
        output_required=False,
    )
    def asset(context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]) -> Iterator:
        """The champion's predictions for the rows to score. They are also logged, for monitoring."""
        only_if_changed = ONLY_IF_CHANGED in context.run.tags
        try:
            written = write_scheduled_scores(
                foldwise.registry, experiment, scoring, only_if_changed=only_if_changed
            )
        except UnmetError as error:
            yield from fail_expectations(experiment, error)
            return
        checks = [similarity_result(written.warnings), *expectation_results(experiment)]
        if written.rows_written is None:
            # Dagster wants each check's result even where nothing is materialized.
            yield from checks
            return
        for warning in written.warnings:
            warn(context.instance, context.run, warning)
        yield dg.MaterializeResult(
            metadata=scores_metadata(foldwise.registry, scoring, written),
            data_version=dg.DataVersion(written.mark),
            check_results=checks,
        )

    return asset
