"""The sentences that the terminal summary and the report both open with."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Status
from foldwise.core.result import Result
from foldwise.core.wording import counted, listing, metric_name, plural
from foldwise.report.formats import capitalized, score, setting

# It has the keys name and version and, once promotion is decided, champion and reason.
RegistryStatus = Mapping[str, Any]

# The last of these that the task has is shown beside the judged metric.
COMPANIONS = ("roc_auc", "rmse", "pinball", "deviance")
WAIVER_HINT = "If you understand a failure and accept it, you can waive it with {}. That does not fix it."


@dataclass(frozen=True)
class HeadlineScore:
    """A metric's value, with its spread over the folds and the baseline's value."""

    metric: str
    value: float
    spread: float  # The standard deviation over folds, or NaN.
    baseline: float | None

    @property
    def label(self) -> str:
        return capitalized(metric_name(self.metric))

    def __str__(self) -> str:
        return score(self.value) + (f" ± {score(self.spread)}" if np.isfinite(self.spread) else "")


def checks_with_status(result: Result, status: Status) -> list[str]:
    """Return the names of the checks that count as this status, once waivers are applied."""
    return [name for name, finding in result.findings.items() if finding.effective_status is status]


def verdict_in_words(result: Result, registry: RegistryStatus | None = None) -> str:
    """Return the sentences that say whether the model can be used."""
    if registry and "rejected_by" in registry:
        return f"Do not use this model: {registry['rejected_by']} rejected it in review."
    failed = checks_with_status(result, Status.FAIL)
    if failed:
        return f"Do not use this model: it fails the {listing(failed)} {plural('check', len(failed))}."
    waived = [name for name, finding in result.findings.items() if finding.waived]
    causes = sum(not headline.finding.waived for headline in result.headlines)
    if not result.headlines:
        return "This model can be used: it passes every check that applies."
    text = (
        "This model can be used" + (f", with the failure of {listing(waived)} waived" if waived else "") + "."
    )
    if causes:
        text += f" {counted(causes, 'finding')} {'needs' if causes == 1 else 'need'} attention."
    return text


def scores(evidence: Evidence) -> list[HeadlineScore]:
    """Return the score that the checks judge and, with a target, any second score that complements it."""
    metrics = evidence.metrics
    if not evidence.task.has_target:
        # Without a target, `performance` judges the model on all rows.
        return [HeadlineScore(metrics.judged, metrics.train[metrics.judged], np.nan, None)]
    companions = [name for name in COMPANIONS if name in metrics.cv][-1:]
    if companions == [metrics.judged]:
        companions = [evidence.usual_metric]
    return [
        HeadlineScore(
            name,
            metrics.cv[name],
            np.nan if name in metrics.pooled else metrics.cv_std[name],
            metrics.baseline[name],
        )
        for name in (metrics.judged, *companions)
    ]


def baseline_in_words(evidence: Evidence) -> str:
    """Return what the baseline predicts, such as a class or "the mean"."""
    classes = evidence.model.features.classes
    if classes:
        # It is read from what the baseline did, since weights can make the rarer class the predicted one.
        if len(classes) == 2:
            return {0.0: classes[0], 1.0: classes[1]}.get(
                evidence.metrics.baseline["recall"], "the commonest class"
            )
        predicted = {int(np.asarray(fold.baseline_output).argmax()) for fold in evidence.folds}
        return classes[predicted.pop()] if len(predicted) == 1 else "the commonest class"
    if evidence.experiment.exposure:
        return "the overall rate"
    quantile = evidence.model.family.quantile
    centre = "mean" if not quantile else "median" if quantile == 0.5 else f"{quantile:g} quantile"
    return f"the weighted {centre}" if evidence.experiment.weight else f"the {centre}"


def selection_in_words(evidence: Evidence) -> str:
    """Return which model `auto` chose and why, or "" if it was not asked to."""
    selection = evidence.model.selection
    return f"auto chose {selection.chosen}: {selection.reason}." if selection else ""


def tuning_in_words(evidence: Evidence) -> str | None:
    """Return sentences on the model and the settings that were chosen automatically, or None."""
    chosen = dict(evidence.fit.tuning.chosen) if evidence.fit.tuning else {}
    if evidence.experiment.cutoff == "auto":
        chosen["cutoff"] = evidence.model.cutoff
    settings = [f"{key} = {setting(value)}" for key, value in chosen.items()]
    sentences = []
    selection = evidence.model.selection
    if selection:
        sentences.append(selection_in_words(evidence))
        others = sum(fold.model.spec.name != selection.chosen for fold in evidence.folds)
        if others:
            sentences.append(
                f"The score includes {counted(others, 'fold')} in which it chose a different model."
            )
    if settings:
        sentences.append(f"Tuning chose {listing(settings)}.")
    return " ".join(sentences) or None


def standing_in_words(registry: RegistryStatus) -> str:
    """Return sentences on whether the registered version is the champion, and why."""
    version = f"Version {registry['version']} of {registry['name']}"
    if "champion" not in registry:
        return f"{version} is registered."
    state = "is the champion." if registry["champion"] else "is registered, but is not the champion."
    return " ".join(filter(None, [version, state, *map(registry.get, ("reason", "refused", "candidate"))]))


def set_aside(evidence: Evidence) -> dict[str, list[str]]:
    """Return the columns that the model may not learn from, grouped by the reason."""
    columns: dict[str, list[str]] = {}
    for name, role in evidence.data.roles.items():
        if role.name in ("id", "ignored") and not role.is_offered:
            columns.setdefault("identifier" if role.name == "id" else str(role.reason), []).append(name)
    return columns
