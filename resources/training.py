"""The steps of a training attempt: planning it, fitting each fold, and judging it against the champion."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from foldwise.core.archiving import ready_to_store
from foldwise.core.data.classes import is_positive_by_rarity
from foldwise.core.evaluation import gather_evidence, with_test_score
from foldwise.core.experiment import Scoring
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.result import Result, judge
from foldwise.core.training.fitting import FoldResult, fit_fold
from foldwise.core.training.plan import Plan
from foldwise.core.training.study import Study
from foldwise.reading.snapshots import SnapshotFile, open_snapshot
from foldwise.reading.table_sources import TableSources
from foldwise.resources.attempts import AttemptFolder, ComparedChampion
from foldwise.resources.score_source import inspect_score_source
from foldwise.resources.stores import Stores
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.versions import Version


def plan_attempt(attempt: AttemptFolder, stores: Stores) -> Study:
    """Plan the attempt's study, store the plan, and return the study."""
    study = stores.warehouse.prepare(attempt)
    positive = _positive_class_to_keep(study.plan, stores.registry)
    if positive is None:
        return study
    return stores.warehouse.prepare(attempt, positive)


def _positive_class_to_keep(plan: Plan, registry: Registry) -> str | None:
    """Return the champion's positive class, if the plan would take the other only for being the rarer now.

    Otherwise `probability` would turn into its complement for everyone who reads the scores.
    """
    features = plan.features
    if not is_positive_by_rarity(features.classes, plan.experiment):
        return None
    champion = registry.champion(plan.experiment.name)
    if champion is None or registry.is_erased(champion):
        return None
    before = registry.result(champion).evidence.model.features
    is_reversed = before.target == features.target and before.classes == features.classes[::-1]
    return before.classes[1] if is_reversed else None


def fit_and_store_fold(attempt: AttemptFolder, study: Study, k: int) -> FoldResult | None:
    """Fit fold k, store it with its predictions, and return it. Return None if the study has fewer folds."""
    if k > study.plan.n_folds:
        return None
    with attempt.prediction_sink(k) as sink:
        fold = fit_fold(study, k, sink)
    attempt.save(f"fold_{k}", fold)
    return fold


def judge_attempt(
    attempt: AttemptFolder,
    stores: Stores,
    scoring: Scoring | None,
    further_checks: Callable[[Result], Result],
) -> Result:
    """Judge the attempt against today's champion, store the Result, and return it.

    `scoring` is the experiment's `score`, since the attempt's own copy of that has no password.
    `further_checks` adds the user's own findings.
    """
    experiment = attempt.request.experiment
    champion = stores.registry.champion(experiment.name)
    if experiment.as_of:
        # Today's champion, and today's rows to score, lie in the future of a replay.
        champion = None
        scoring = None
    result = further_checks(judge_against(attempt, champion, stores, scoring))
    attempt.save("evaluation", result)
    attempt.save("rival", ComparedChampion(champion.number if champion else None))
    return result


def judge_against(
    attempt: AttemptFolder, champion: Version | None, stores: Stores, scoring: Scoring | None = None
) -> Result:
    """Judge the attempt's folds, with the champion to compare against and the table that is to be scored."""
    study = stores.warehouse.study(attempt)
    folds = [attempt.load(f"fold_{k}", FoldResult) for k in range(1, study.plan.n_folds + 1)]
    with _opened_champion(champion, stores) as opened:
        evidence = ready_to_store(with_test_score(gather_evidence(study, folds, opened), study.table))
    if champion and opened is None:
        evidence = replace(evidence, erased_champion=champion.number)
    if scoring and scoring.source:
        snapshots = {
            name: SnapshotFile(stores.home.snapshot(file)) for name, file in attempt.request.tables.items()
        }
        tables = TableSources.of(evidence).given(snapshots)
        score_source = inspect_score_source(
            scoring, evidence, opened.evidence if opened else None, study.table, tables
        )
        evidence = replace(evidence, score_source=score_source)
    return judge(evidence)


@contextmanager
def _opened_champion(champion: Version | None, stores: Stores) -> Iterator[Champion | None]:
    """Yield the champion with its training table, or None if there is no champion to beat."""
    if champion is None or stores.registry.is_erased(champion):
        yield None
        return
    champion_result = stores.registry.result(champion)
    snapshot = stores.home.snapshot(champion.facts.snapshot)
    with open_snapshot(snapshot) if snapshot.exists() else nullcontext() as table:
        yield Champion(champion.number, champion_result.evidence, champion_result.findings, table)
