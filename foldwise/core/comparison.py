"""Every model that fits the task, on the same folds, and the simplest that is as good as the best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtr

from foldwise.core.data.features import OutsideDomainError
from foldwise.core.data.roles import resolve_columns
from foldwise.core.errors import InputError
from foldwise.core.evaluation import Progress, cross_validate
from foldwise.core.experiment import Experiment
from foldwise.core.families import FOR_CLASSES, FOR_NUMBERS, Family
from foldwise.core.finding import Status
from foldwise.core.models.catalogue import MODELS, spec_of
from foldwise.core.models.spec import FamilySettings, ModelSpec
from foldwise.core.result import Result, judge
from foldwise.core.result_json import FORMAT, metrics_document, params_document
from foldwise.core.serialization import strict
from foldwise.core.table import Table
from foldwise.core.tasks import CLASSIFICATION, REGRESSION
from foldwise.core.tasks.metric_names import LOSSES, oriented
from foldwise.core.training.model_choice import choose_model, is_label
from foldwise.core.training.study import prepare
from foldwise.core.validation import validate

SIGNIFICANCE = 0.05
# With many rows any difference is significant. One this small is not worth a less simple model.
NEGLIGIBLE = 0.001


@dataclass(frozen=True)
class Candidate:
    """One model in a comparison, with its result or with the error that stopped it."""

    name: str
    experiment: Experiment  # What trains it.
    result: Result | None = None
    error: str | None = None
    score: float = np.nan
    spread: float = np.nan  # The standard deviation over folds.
    p_value: float | None = None  # Of its difference from the best.
    differs: bool = False  # From the best, beyond noise.

    @property
    def is_sound(self) -> bool:
        """Whether it was trained, and its verdict is no FAIL."""
        return self.result is not None and self.result.verdict is not Status.FAIL


@dataclass(frozen=True)
class Comparison:
    """The candidates ranked by one metric, and the simplest sound one that is as good as the best."""

    metric: str
    candidates: tuple[Candidate, ...]  # The best first.
    recommended: Candidate | None

    def to_dict(self) -> dict[str, Any]:
        """Return the ranking and the recommendation as strict JSON values."""
        ranking = [
            {
                "model": each.name,
                "tuned": each.experiment.params,
                **({"error": each.error} if each.result is None else _outcome(each, each.result)),
            }
            for each in self.candidates
        ]
        recommended = self.recommended.name if self.recommended else None
        return strict(
            {"format": FORMAT, "metric": self.metric, "candidates": ranking, "recommended": recommended}
        )


def _outcome(candidate: Candidate, result: Result) -> dict[str, Any]:
    """Return the part of a trained candidate's JSON that holds its scores and its verdict."""
    return {
        "params": params_document(result.evidence.model.params),
        "score": candidate.score,
        "spread": candidate.spread,
        "p_value": candidate.p_value,
        "differs_from_best": candidate.differs,
        "verdict": result.verdict,
        "failed_checks": [
            name for name, finding in result.findings.items() if finding.effective_status is Status.FAIL
        ],
        "metrics": metrics_document(result.evidence),
    }


def candidate_experiments(experiment: Experiment, table: Table) -> list[Experiment]:
    """Return one experiment for each model of the task, with those of the `params` that it knows."""
    experiment.study_kind.require("compare", experiment.name)
    if experiment.model and spec_of(experiment).is_estimator:
        validate(experiment)
        has_classes = spec_of(experiment).task.has_classes
        # Its `params` are its own. It stands last, so that any of ours that is as good is preferred.
        ours = experiment.changed(model="logistic" if has_classes else "ridge", params={})
        return [*candidate_experiments(ours, table), experiment]
    plain = experiment.changed(params={})
    family = experiment.params.get("family")
    if experiment.model and spec_of(experiment).any_target:
        plain = plain.changed(params={"family": family})
    validate(plain)
    FamilySettings.parse({"family": family}, "Settings")
    chosen, chosen_spec = choose_model(resolve_columns(plain, table.profile), table.profile)
    target = table.profile.by_name[chosen.target] if chosen.target else None
    if not chosen_spec.any_target and _family_of(chosen_spec).takes_exposure:
        family = family or _family_of(chosen_spec).name
    task = chosen_spec.task if family is None else CLASSIFICATION if family in FOR_CLASSES else REGRESSION
    specs = [
        spec
        for spec in MODELS.values()
        if spec.for_target(task.has_classes).task is task and not spec.candidates
    ]
    if family in FOR_NUMBERS and family != "gaussian":
        # Deviances of different families cannot be compared.
        specs = [spec for spec in specs if spec.any_target or _family_of(spec).name == family]
    elif experiment.params.get("target_transform"):
        specs = [spec for spec in specs if not _family_of(spec).takes_exposure]
    for key in experiment.params:
        if key != "family" and not any(key in spec.settings.model_fields for spec in specs):
            validate(experiment.changed(model=specs[0].name, params={key: experiment.params[key]}))
    if family is None and target and task.has_classes != is_label(target):
        family = "multinomial" if task.has_classes else "gaussian"
    experiments = [
        experiment.changed(model=spec.name, params=_params(spec, experiment, family)) for spec in specs
    ]
    for each in experiments:
        validate(each)
    return experiments


def _family_of(spec: ModelSpec) -> Family:
    return spec.settings().make_family(0)


def _params(spec: ModelSpec, experiment: Experiment, family: str | None) -> dict[str, Any]:
    """Return the model's settings for a comparison, overridden by the given ones that it knows."""
    given = experiment.params | ({"family": family} if family else {})
    if given.get("std_errors") in ("hc3", "HC3", "sandwich"):
        given["std_errors"] = spec.robust_errors
    return spec.to_compare | {key: value for key, value in given.items() if key in spec.settings.model_fields}


def compare(
    table: Table,
    experiment: Experiment,
    progress: Progress | None = None,
    further_checks: Callable[[Result], Result] = lambda result: result,
) -> Comparison:
    """Return the ranked candidates. `further_checks` adds the user's own findings to each one's result."""
    experiments = candidate_experiments(experiment, table)
    candidates = []
    refusals = []
    for number, each in enumerate(experiments):
        name = each.model_name
        if progress:
            progress(f"Training {name}", number, len(experiments))
        try:
            judged = judge(cross_validate(prepare(table, each)), advise=False)
            candidates.append(Candidate(name, each, further_checks(judged)))
        except Exception as error:  # One model's failure must not stop the rest.
            refusals.append(error)
            if isinstance(error, OutsideDomainError):
                continue  # Such as gamma for a target with zeros: it does not fit the task.
            text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            candidates.append(Candidate(name, each, error=text))
    if len(refusals) == len(experiments):
        raise refusals[0]
    return rank(candidates)


def rank(candidates: Sequence[Candidate]) -> Comparison:
    """Return the candidates in the order of their scores, with a recommendation.

    `candidates` must be ordered from the simplest, and at least one must have a result.
    """
    metric = next(each.result for each in candidates if each.result).evidence.metrics.judged
    scored = [_with_score(each, metric) for each in candidates]
    order = sorted(
        range(len(scored)), key=lambda i: -np.nan_to_num(oriented(metric, scored[i].score), nan=-np.inf)
    )
    sound = [scored[i] for i in order if scored[i].is_sound]
    # A model that fails its checks may owe its score to that fault, so the bar is the best sound one.
    as_good = [
        each.name for each in scored if each.is_sound and not _tested_against(each, sound[0], metric).differs
    ]
    ranked = tuple(_tested_against(scored[i], scored[order[0]], metric) for i in order)
    return Comparison(metric, ranked, next((each for each in ranked if each.name in as_good[:1]), None))


def _with_score(candidate: Candidate, metric: str) -> Candidate:
    """Return the candidate with its cross-validated score and that score's spread over folds."""
    if candidate.result is None:
        return candidate
    metrics = candidate.result.evidence.metrics
    return replace(candidate, score=metrics.cv[metric], spread=metrics.cv_std[metric])


def _tested_against(candidate: Candidate, best: Candidate, metric: str) -> Candidate:
    """Return the candidate with the p-value of its gap to `best`, and whether that gap counts.

    The test is a paired t test over folds, corrected for their shared training rows (Nadeau and Bengio,
    2003).
    """
    if candidate is best or candidate.result is None or best.result is None:
        return candidate
    pairs = list(zip(best.result.evidence.folds, candidate.result.evidence.folds, strict=True))
    gaps = np.array(
        [
            oriented(metric, best_fold.metrics[metric] - own_fold.metrics[metric])
            for best_fold, own_fold in pairs
        ]
    )
    gaps = gaps[np.isfinite(gaps)]
    if len(gaps) < 2:
        return candidate
    overlap = np.mean([fold.n_test / fold.n_train for fold, _ in pairs])
    std_error = np.sqrt(gaps.var(ddof=1) * (1 / len(gaps) + overlap))
    p_value = (
        float(2 * stdtr(len(gaps) - 1, -abs(gaps.mean()) / std_error)) if std_error else float(not gaps.any())
    )
    # An erratic model's own spread would hide any gap, so one far outside the best's range differs too.
    is_clear = p_value < SIGNIFICANCE or gaps.mean() > 2 * best.spread
    least = NEGLIGIBLE * (best.score if metric in LOSSES else 1)
    return replace(candidate, p_value=p_value, differs=bool(is_clear and gaps.mean() > least))
