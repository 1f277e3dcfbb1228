"""The model fitted on all rows, and the Evidence that checks and reports read."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import dagster as dg

from foldwise.assets.step import materialized, numbers, run_ids, step
from foldwise.core.evaluation import gather_evidence
from foldwise.core.experiment import Experiment, Scoring
from foldwise.core.monitoring.champion import Champion
from foldwise.core.result import Result, judge
from foldwise.core.training.fitting import FoldResult
from foldwise.reading.snapshots import open_snapshot
from foldwise.resources.attempts import Attempt, Rival
from foldwise.resources.score_source import inspect_score_source
from foldwise.resources.stores import Stores
from foldwise.resources.tracking.registry import Version


def evaluation(experiment: Experiment) -> dg.AssetsDefinition:
    folds = [f"fold_{k}" for k in range(1, experiment.folds + 1)]

    @step(experiment, "evaluation", after=folds, kinds={"scikitlearn"})
    def asset(context: dg.AssetExecutionContext, foldwise: dg.ResourceParam[Stores]) -> dg.MaterializeResult:
        """The model fitted on all rows, and the Evidence: one record of all that checks and reports read."""
        attempt = foldwise.warehouse.attempt(experiment.name, run_ids(context))
        champion = foldwise.registry.champion(experiment.name)
        # The attempt's own copy of the experiment has no password for the `score` source.
        result = evaluate(attempt, champion, foldwise, experiment.score)
        attempt.save("evaluation", result)
        attempt.save("rival", Rival(champion.number if champion else None))
        document = result.to_dict()
        metadata = {"model": document["model"], "params": dg.MetadataValue.json(document["params"])}
        for part in ("cv", "train", "baseline"):
            metadata |= numbers(document["metrics"].get(part, {}), f"{part}_")
        return materialized(attempt, metadata)

    return asset


def evaluate(
    attempt: Attempt, champion: Version | None, stores: Stores, scoring: Scoring | None = None
) -> Result:
    """Judge the attempt's folds, with the champion to compare against and the table that is to be scored."""
    study = stores.warehouse.study(attempt)
    folds = [attempt.load(f"fold_{k}", FoldResult) for k in range(1, study.plan.n_folds + 1)]
    with _opened(champion, stores) as rival:
        evidence = gather_evidence(study, folds, rival)
    if scoring and evidence.experiment.study_kind.offers("predict"):
        found = inspect_score_source(scoring, evidence, rival.evidence if rival else None)
        evidence = replace(evidence, score_source=found)
    return judge(evidence)


@contextmanager
def _opened(champion: Version | None, stores: Stores) -> Iterator[Champion | None]:
    """Yield the champion with its training table, or None if there is no champion to beat."""
    if champion is None or stores.registry.is_erased(champion):
        yield None
        return
    held = stores.registry.result(champion)
    snapshot = stores.home.snapshot(champion.facts.snapshot)
    with open_snapshot(snapshot) if snapshot.exists() else nullcontext() as table:
        yield Champion(champion.number, held.evidence, held.findings, table)
