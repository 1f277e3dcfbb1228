"""Tries each remedy that a check proposes, and offers only one that works."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from foldwise.core.checks.check import Check, Thresholds, has_limits
from foldwise.core.checks.remedy import Remedy
from foldwise.core.checks.rule_sets import rule_set_for
from foldwise.core.checks.searches.sample_table import on_the_sample
from foldwise.core.checks.searches.sampling import some_rows
from foldwise.core.errors import InputError
from foldwise.core.evaluation import cross_validate
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.losses import row_losses, std_error
from foldwise.core.finding import Finding, Status
from foldwise.core.flags import flags_for
from foldwise.core.monitoring.versions.predictions import comparable_output
from foldwise.core.preprocessing.moments import MOST_TERMS_DIAGNOSED
from foldwise.core.tasks import CLUSTERING
from foldwise.core.tasks.clustering import SILHOUETTE_ROWS
from foldwise.core.wording import listing, metric_name, quoted

# Shares of the held-out loss. A change this small counts as none, however many rows prove it ...
NEGLIGIBLE = 0.005
# ... and a rise this large counts, however noisy: a few wild predictions make their own noise.
MOST_NOISE_ALLOWED = 0.03
MOST_STEPS = 3
WORTHWHILE_SKILL = 0.05  # A change that gains more is offered even to a model that passes.
SKILL_GAIN = Thresholds(WORTHWHILE_SKILL, None, higher_is_better=False)


@dataclass(frozen=True)
class RemedyTrial:
    """The Evidence of a refit under one remedy, and how the held-out loss changed."""

    remedy: Remedy
    evidence: Evidence
    rows: pd.Index  # The positions in the table of the rows that it was fitted on.
    rise: float  # The relative increase in the held-out loss.
    noise: float  # The standard error of `rise`.

    @property
    def is_worse(self) -> bool:
        """Whether the loss rose by more than noise, or could not be compared."""
        return not self.rise <= np.clip(2 * self.noise, NEGLIGIBLE, MOST_NOISE_ALLOWED)

    @property
    def is_better(self) -> bool:
        """Whether the loss fell by more than its standard error, and by more than a negligible share."""
        return self.rise < -max(self.noise, NEGLIGIBLE)

    def meets(self, check: Check) -> bool:
        """Return whether the change in loss is one that the check's `aim` accepts."""
        return {"no worse": not self.is_worse, "better": self.is_better, "honest": True}[check.aim]


class Adviser:
    """Tries the checks' remedies, and adds to each finding one that works.

    A trial refits the Evidence's sample, which for most tables is every row, on the experiment's own folds.
    """

    def __init__(self, evidence: Evidence, findings: Mapping[str, Finding]) -> None:
        self.evidence = evidence
        self._failed = {name for name, finding in findings.items() if finding.status is Status.FAIL}
        self._why_untried = None
        if "leakage" in findings and findings["leakage"].effective_status is Status.FAIL:
            self._why_untried = "until `leakage` is resolved, because the scores cannot be trusted"
        elif evidence.n_terms > MOST_TERMS_DIAGNOSED:
            self._why_untried = (
                f"on a model with over {MOST_TERMS_DIAGNOSED:,} terms, because each would take minutes"
            )
        self._trials: dict[str, RemedyTrial | None] = {}
        self._fits: dict[str, Any] = {}

    def advised(self, check: Check, finding: Finding) -> Finding:
        """Return the finding with its remedy and the score that it gives, or with why it has none.

        A finding that is a fault only if the score can be improved becomes a PASS when no trial does so.
        """
        if check.aim != "honest" and self._why_untried:
            return replace(finding, message=f"{finding.message} No remedy is tried {self._why_untried}.")
        trials = []
        for trial, clears in self._attempts(check, finding, MOST_STEPS):
            objection = self._objection(trial, check) if clears else None
            if clears and not objection:
                return self._with_remedy(trial, finding)
            trials.append((trial, objection))
        if self._needs_a_gain(check):
            helpful = [each for each in trials if each[0].is_better]
            if not helpful:
                words = "No change that was tried improves the score, so no action is needed."
                return replace(finding, status=Status.PASS, message=f"{finding.message} {words}")
            trials = helpful
        return replace(
            finding, message=f"{finding.message} {self._why_no_remedy(check, finding, trials)}".strip()
        )

    def improved(self, check: Check, finding: Finding) -> Finding:
        """Return a passing finding as a WARN, with a remedy, if one of the improvements gains much skill."""
        skill = self.evidence.metrics.skill
        if self._why_untried or has_limits(self.evidence, check.name):
            return finding
        if skill is None or skill > 1 - WORTHWHILE_SKILL:
            return finding
        for trial in filter(None, map(self._tried, check.improvements(self.evidence))):
            gain = -trial.rise * (1 - (self._original[0].metrics.skill or 0))
            if gain <= WORTHWHILE_SKILL or not trial.is_better:
                continue
            objection = self._objection(trial, check)
            if objection:
                words = f"{_sentence(trial)} scores higher, but {objection}."
                return replace(finding, message=f"{finding.message} {words}")
            words = (
                "This model cannot make full use of some columns. A model that uses them fully would add "
                f"{SKILL_GAIN.format(gain)} to the skill ({SKILL_GAIN})."
            )
            warning = replace(finding, status=Status.WARN, message=f"{finding.message} {words}")
            return self._with_remedy(trial, warning)
        return finding

    def _with_remedy(self, trial: RemedyTrial, finding: Finding) -> Finding:
        """Return the finding with the trial as its remedy."""
        change = trial.remedy.change
        outcome = f"{_sentence(trial)} clears this finding, and {self._scores(trial)}."
        remedy = flags_for(self.evidence.experiment, change)
        message = f"{finding.message} {outcome}"
        return replace(finding, message=message, change=change, remedy=remedy, outcome=outcome)

    def _attempts(self, check: Check, finding: Finding, steps: int) -> Iterator[tuple[RemedyTrial, bool]]:
        """Yield each trial, and whether it clears the finding and meets the check's aim.

        For a stepwise check, the best trial that leaves the finding is then combined with further remedies,
        up to `steps` in all.
        """
        unfinished = []
        for trial in filter(None, map(self._tried, check.remedies(self.evidence, finding))):
            after = check.rule(trial.evidence) if trial.meets(check) else None
            yield trial, after is not None and not after.fired
            if after and after.fired:
                unfinished.append((trial, after))
        # A solver that must hold the rows is too slow to be sent down a chain of trials.
        spec = self.evidence.model.spec
        is_quick = spec.streams or spec.iterates or check.aim != "no worse"
        if not (check.stepwise and unfinished and steps > 1 and is_quick):
            return
        first, after = min(unfinished, key=lambda each: each[0].rise)
        could_be_better = False
        for second, clears in Adviser(first.evidence, {})._attempts(check, after, steps - 1):
            could_be_better |= second.is_better
            both = self._tried(_combined(first, second.remedy)) if clears else None
            if both:
                yield both, both.meets(check)
        if self._needs_a_gain(check) and not could_be_better:
            yield first, True

    def _needs_a_gain(self, check: Check) -> bool:
        """Return whether the check's finding stands only if some remedy improves the score."""
        return check.aim == "better" and not has_limits(self.evidence, check.name)

    def _tried(self, remedy: Remedy) -> RemedyTrial | None:
        """Return the remedy's trial, which is run only once for each change.

        Return None for a change that is already made, or under which this table cannot be fitted.
        """
        if _queries_built_columns(remedy, self.evidence):
            return None
        key = repr(remedy.change)
        if key not in self._trials:
            try:
                is_new = self.evidence.experiment.changed(**remedy.change) != self.evidence.experiment
                self._trials[key] = self._against_the_original(remedy) if is_new else None
            except InputError:
                self._trials[key] = None
        trial = self._trials[key]
        return trial and replace(trial, remedy=remedy)

    def _refit(self, remedy: Remedy) -> tuple[Evidence, pd.Index]:
        """Return the sample's Evidence under the remedy, and the positions in the table of its rows."""
        old = self.evidence.experiment
        frame = self.evidence.sample.frame
        if self.evidence.task is CLUSTERING:  # The silhouette would look at no more rows than these.
            frame = frame.iloc[some_rows(self.evidence, SILHOUETTE_ROWS)]
        new = old.changed(**remedy.change)
        frame = remedy.edit(frame) if remedy.edit else frame
        if self.evidence.is_sampled and self.evidence.fit.tuning and new.model == old.model:
            # A sample would tune to other values than the table did, and take several times as long.
            chosen = self.evidence.fit.tuning.chosen
            kept = {key: value for key, value in chosen.items() if new.params.get(key) == old.params.get(key)}
            if self.evidence.model.own_estimator:  # A chosen value may itself be a list, or None.
                kept = {key: [value] for key, value in kept.items()}
            new = new.changed(params=new.params | kept)
        study = on_the_sample(self.evidence, new, frame)
        if not remedy.edit:
            study.share_fits(self._fits)
        refitted = cross_validate(study)
        return refitted, frame.index[refitted.sample.frame.index]

    @cached_property
    def _original(self) -> tuple[Evidence, pd.Index]:
        """The unchanged experiment's Evidence on the rows that the trials get, and their positions."""
        evidence = self.evidence
        if evidence.is_sampled and evidence.task.has_target:
            return self._refit(Remedy("", {}))
        return evidence, evidence.sample.frame.index

    def _against_the_original(self, remedy: Remedy) -> RemedyTrial:
        """Refit under the remedy, and return the RemedyTrial that compares it with the unchanged experiment.

        Both are scored on the rows that both hold out: in their own loss or, if their families differ, in one
        that they can share.
        """
        old, old_rows = self._original
        new, rows = self._refit(remedy)
        if not old.task.has_target:
            metric = old.metrics.judged
            return RemedyTrial(
                remedy, new, rows, old.judged_metrics[metric] - new.judged_metrics[metric], 0.0
            )
        places = old_rows.get_indexer(rows)
        held_out_by_both = (places >= 0) & new.sample.scored & old.sample.scored[places]
        outcomes = old.sample.outcomes[places[held_out_by_both]]
        old_output = old.sample.output[places[held_out_by_both]]
        new_output = comparable_output(old, new.model, new.sample.output[held_out_by_both], new.fit.counts)
        with np.errstate(all="ignore"):
            family = old.model.family
            if family == new.model.family:
                new_output = new_output if old.task.has_classes else family.link(new_output)
                before, after = (outcomes.losses(old.model, each) for each in (old_output, new_output))
            else:
                y, weight, _ = outcomes.targets
                before, after = (
                    row_losses(old.model, y, each, weight) for each in (family.mean(old_output), new_output)
                )
            # Between two nearly perfect fits, a large ratio of losses means nothing.
            unit = max(before.mean(), 1e-9 * np.mean([fold.baseline_loss or 0 for fold in old.folds]))
            noise = std_error(after - before, old.entities_at(places[held_out_by_both]))
            return RemedyTrial(remedy, new, rows, (after - before).mean() / unit, noise / unit)

    def _objection(self, trial: RemedyTrial, cleared: Check) -> str | None:
        """Return a clause if the remedy turns a check to FAIL, or brings a possible leak into use.

        A remedy that aims at an honest score is exempt: that score may fail, and is still the right one.
        """
        if cleared.aim == "honest":
            return None
        unread = self.evidence.data.roles.keys() - self.evidence.model.features.columns
        for name, check in rule_set_for(trial.evidence.experiment).checks.items():
            if check.only_warns and not has_limits(trial.evidence, name):
                continue
            if name in self._failed:
                continue
            finding = check.rule(trial.evidence)
            if finding.status is Status.FAIL:
                return f"makes the check `{name}` FAIL"
            suspects = [column for column in finding.columns if column in unread]
            if name == "leakage" and suspects:
                return f"uses {listing(suspects)}, which may leak the target"
        return None

    def _scores(self, trial: RemedyTrial) -> str:
        """Return a clause on how the trial changes the score."""
        old = self._original[0]
        new = trial.evidence
        metric = trial.remedy.metric or old.metrics.judged
        metric = metric if metric in new.judged_metrics else new.metrics.primary
        words = (
            f"the {metric_name(metric)} {_movement(old.judged_metrics[metric], new.judged_metrics[metric])}"
        )
        if old.task.has_classes and not trial.remedy.metric and old.model.family == new.model.family:
            words += f" (the skill {_movement(old.metrics.skill or 0, new.metrics.skill or 0)})"
        tried_on = old.data.rows_used if old.task.has_target else new.data.rows_used
        is_sampled = self.evidence.is_sampled or (
            old.task is CLUSTERING and old.data.rows_used > SILHOUETTE_ROWS
        )
        return words + (f", on a sample of {tried_on:,} rows" if is_sampled else "")

    def _why_no_remedy(
        self, check: Check, finding: Finding, trials: list[tuple[RemedyTrial, str | None]]
    ) -> str:
        """Return the sentences that say why no remedy is offered, and what to do instead."""
        otherwise = (
            check.fallback_advice(self.evidence) if callable(check.fallback_advice) else check.fallback_advice
        )
        if finding.rows:  # Looking at them is the remedy.
            return ""
        if not trials:
            return f"No setting fixes this. Instead, {otherwise}." if otherwise else ""
        trial, fault = min(trials, key=lambda each: np.nan_to_num(each[0].rise, nan=np.inf))
        if not fault:
            is_costly = trial.is_worse and check.aim != "honest" and self.evidence.task.has_target
            fault = (
                f"raises the held-out loss by {trial.rise:.1%}" if is_costly else "does not clear the finding"
            )
        advice = f" Instead, {otherwise}." if otherwise else ""
        outcome = f"{_sentence(trial)} {fault}, and {self._scores(trial)}."
        if _is_ruined_by_extrapolation(trial):
            outcome += " A log link can give huge predictions for rows with extreme feature values."
        return f"No remedy was found. {outcome}{advice}"


def _is_ruined_by_extrapolation(trial: RemedyTrial) -> bool:
    """Return whether the trial has a log link, and over twice the squared error of predicting the mean."""
    return trial.evidence.model.family.log_link and trial.evidence.metrics.cv.get("r2", 0) < -1


def _queries_built_columns(remedy: Remedy, evidence: Evidence) -> bool:
    """Return whether the remedy's `query` needs rows or features that are only built after the query."""
    query = remedy.change.get("query")
    if query is None:
        return False
    return bool(evidence.experiment.label) or any(
        quoted(name) in query for name in evidence.data.profile.event_features
    )


def _combined(last: RemedyTrial, remedy: Remedy) -> Remedy:
    """Return one remedy that makes the trial's change and then `remedy`, which was proposed after it."""
    first = last.remedy
    second = remedy.edit

    def edit(frame: pd.DataFrame) -> pd.DataFrame:
        frame = (first.edit(frame) if first.edit else frame).loc[last.rows]
        return second(frame) if second else frame

    verb = "leaving out "
    then = remedy.words.removeprefix(verb) if first.words.startswith(verb) else remedy.words
    return Remedy(f"{first.words} and then {then}", first.change | remedy.change, edit, remedy.metric)


def _sentence(trial: RemedyTrial) -> str:
    """Return the remedy's words with a capital letter, to start a sentence."""
    return trial.remedy.words[0].upper() + trial.remedy.words[1:]


def _movement(before: float, after: float) -> str:
    """Return words such as "goes from 0.710 to 0.850", to follow a metric's name."""
    old = f"{before:.3f}"
    new = f"{after:.3f}"
    return f"stays at {old}" if old == new else f"goes from {old} to {new}"
