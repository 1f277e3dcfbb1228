"""Does one row's error foretell the next one's?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.remedy import Remedy, adding, lagging
from foldwise.core.checks.searches.sampling import sample_note
from foldwise.core.checks.searches.seasonality import calendar_terms
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.wording import flags, listing

CORRELATION = Thresholds(0.2, None, higher_is_better=False)
STANDARD_ERRORS = 3
FEWEST_PAIRS = 12


def independence(evidence: Evidence) -> Finding:
    """Judge whether successive errors are correlated.

    The value is the lag-one autocorrelation of the residuals along `time`, within each group.
    """
    experiment = evidence.experiment
    frame = evidence.sample.frame
    if not evidence.task.has_target:
        return Finding(Status.SKIP, "There is no target, so there are no errors to follow.")
    time = experiment.time
    if not time:
        dates = [column.name for column in evidence.data.profile.columns if column.kind == "date"]
        hint = f" If they have one, give it, as in {flags('--time', dates[:1])}." if dates else ""
        return Finding(Status.SKIP, f"The rows have no order in time.{hint}")
    if evidence.data.profile.by_name[time].distinct == 1:
        return Finding(Status.SKIP, f"All rows have the same {time}, so they have no order.")
    residuals = evidence.sample.outcomes.residuals
    groups = pd.factorize(frame[experiment.group])[0] if experiment.group else np.zeros(len(frame))
    if evidence.entities is not None:  # Their errors are expected to follow each other, and are allowed for.
        groups = np.zeros(len(frame))
    # Rows of one moment have no order, and the table's may be that of the target.
    tie_breakers = np.random.default_rng(experiment.seed).random(len(frame))
    order = np.lexsort((tie_breakers, pd.factorize(frame[time], sort=True)[0], groups))
    errors = (residuals - residuals.mean())[order]
    is_same_group = np.diff(groups[order]) == 0
    n_pairs = int(is_same_group.sum())
    if n_pairs < FEWEST_PAIRS:
        return Finding(Status.SKIP, f"Fewer than {FEWEST_PAIRS} rows follow another along {time}.")
    if errors.std() <= 1e-9 * np.abs(evidence.sample.outcomes.fitted).max():
        return Finding(Status.PASS, "The model fits exactly, so there are no errors to follow.", 0.0)
    products = (errors[1:] * errors[:-1])[is_same_group]
    value = float(products.sum() / (errors @ errors) * (len(errors) - 1) / n_pairs)
    # Two outliers side by side are no serial correlation, so the ranks must show it too.
    ranks = pd.Series(errors).rank().to_numpy() - (len(errors) + 1) / 2
    rank_products = (ranks[1:] * ranks[:-1])[is_same_group]
    z = rank_products.sum() / ranks.var() / np.sqrt(n_pairs)
    scale = CORRELATION.set_by(evidence, "independence")
    status = scale.status(abs(value)) if abs(z) > STANDARD_ERRORS else Status.PASS
    message = f"Successive errors along {time} have a correlation of {value:.2f}"
    if status is Status.PASS:
        return Finding(
            status, f"{message}: within {scale.warn:g}, or within chance.{sample_note(evidence)}", value
        )
    message += f" ({scale}): something that changes slowly is missing from the model.{sample_note(evidence)}"
    return Finding(status, message, value, (time,))


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    columns = calendar_terms(evidence, str(evidence.experiment.time))
    yield from adding(
        evidence, f"adding the trend or season that it lacks ({listing(list(columns))})", columns
    )
    yield from lagging(evidence, 1)


INDEPENDENCE = Check(
    "independence",
    "Errors do not follow each other in time",
    independence,
    better="lower",
    remedies=remedies,
    otherwise="look for a column that carries it, and do not trust the standard errors",
    stepwise=True,
)
