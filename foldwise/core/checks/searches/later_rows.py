"""How much worse a model does on rows that come after all that it was trained on."""

from dataclasses import dataclass, replace

import numpy as np

from foldwise.core.checks.searches.sample_table import on_the_sample
from foldwise.core.checks.searches.sampling import at_most, mean_baseline_loss, with_shuffled
from foldwise.core.data.column_uses import words_of_name
from foldwise.core.data.placeholder_dates import is_placeholder_time
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.losses import std_error
from foldwise.core.experiment import Experiment
from foldwise.core.monitoring.versions.predictions import comparable_output
from foldwise.core.training.fitting import fit_fold
from foldwise.core.training.refitting import held_out, recipe

# The last two of five folds along time train on 4/6 and 5/6 of the rows, about as many as shuffled folds do.
# The earlier ones would score lower for their few rows alone.
FOLDS = 5
ROWS_SWAPPED = 2_000
RUNS = 20  # Errors follow each other in time, so noise is measured between this many runs of rows.
STANDARD_ERRORS = 2
BIRTH_WORDS = frozenset({"birth", "birthdate", "birthday", "born", "dob", "geburtsdatum"})


@dataclass(frozen=True)
class SkillDrop:
    """The skill that is lost when the folds are in time order."""

    size: float  # The rise in the held-out loss, as a share of the baseline's loss.
    beyond_noise: bool


def ordering_dates(evidence: Evidence) -> list[str]:
    """Return the model's dates that could say when a row happened. A birth or a mostly blank one cannot."""
    return [
        name
        for name in evidence.model.features.numbers
        if evidence.data.profile.by_name[name].kind == "date"
        and has_date(evidence, name).mean() > 0.5
        and BIRTH_WORDS.isdisjoint(words_of_name(name))
    ]


def has_date(evidence: Evidence, date: str) -> np.ndarray:
    """Return a mask, with shape (n_sampled,), of the rows whose date is neither blank nor a placeholder."""
    times = evidence.sample.frame[date]
    return np.asarray(times.notna().to_numpy() & ~is_placeholder_time(times))


def date_importance(evidence: Evidence, date: str) -> float:
    """Return the skill that the model loses on its own dated rows when their dates are shuffled."""
    places = at_most(ROWS_SWAPPED, np.flatnonzero(has_date(evidence, date)), evidence)
    frame = evidence.sample.frame.iloc[places]
    outcomes = evidence.sample.outcomes[places]
    swapped = with_shuffled([date], frame, evidence)
    before = outcomes.losses(evidence.model, outcomes.fitted)
    after = outcomes.losses(evidence.model, evidence.model.output(swapped))
    return float((after - before).mean() / mean_baseline_loss(evidence))


def skill_drop_in_time_order(evidence: Evidence, date: str, matters_from: float) -> SkillDrop:
    """Return the skill that the latest third of the dated rows loses when trained only on earlier ones."""
    shuffled = recipe(evidence.model, evidence.experiment.changed(folds=FOLDS))
    dated = np.flatnonzero(has_date(evidence, date))
    in_order = _losses_in_last_folds(evidence, shuffled.changed(time=date), dated)
    as_scored = evidence.sample.outcomes.losses(evidence.model, evidence.sample.output)
    fall = _mean_rise(evidence, date, in_order - as_scored)
    if len(dated) < evidence.data.rows_used and fall.size > matters_from:
        # The table's own folds had more rows to learn from, which may be all of the difference.
        return _mean_rise(evidence, date, in_order - _losses_in_last_folds(evidence, shuffled, dated))
    return fall


def _losses_in_last_folds(evidence: Evidence, experiment: Experiment, places: np.ndarray) -> np.ndarray:
    """Return each sampled row's loss in the last folds of this experiment, and NaN for the other rows.

    The experiment is given only the rows at these places in the sample.
    """
    sample = evidence.sample
    study = on_the_sample(evidence, experiment, sample.frame.iloc[places])
    study.plan = replace(study.plan, sample=np.arange(len(places)))
    last = study.plan.n_folds
    folds = [fit_fold(study, last - 1), fit_fold(study, last)]
    output = held_out(folds, len(places))
    if evidence.task.has_classes:
        output = comparable_output(evidence, folds[0].model, output, folds[0].counts)
    scored = np.concatenate([fold.places for fold in folds])
    losses = np.full(len(sample.frame), np.nan)
    losses[places[scored]] = sample.outcomes[places[scored]].losses(evidence.model, output[scored])
    return losses


def _mean_rise(evidence: Evidence, date: str, rises: np.ndarray) -> SkillDrop:
    """Return the mean of the rows' rises in loss, as a share of the baseline's loss.

    `rises` has shape (n_sampled,), with NaN where a row was not scored both ways.
    """
    along_time = rises[np.argsort(evidence.sample.frame[date].to_numpy(), kind="stable")]
    along_time = along_time[~np.isnan(along_time)] / mean_baseline_loss(evidence)
    runs = np.arange(len(along_time)) * RUNS // len(along_time)
    size = float(along_time.mean())
    return SkillDrop(size, size > STANDARD_ERRORS * std_error(along_time, runs))
