"""Are the residuals autocorrelated, so that one row's error predicts the next one's?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.remedy import Remedy, lag_remedies, new_column_remedies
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
        return Finding(Status.SKIP, "There is no target, so there are no residuals to test.")
    time = experiment.time
    if not time:
        dates = [column.name for column in evidence.data.profile.columns if column.kind == "date"]
        hint = (
            f" If the rows have an order in time, name its column, as in {flags('--time', dates[:1])}."
            if dates
            else ""
        )
        return Finding(Status.SKIP, f"No `time` column is set, so autocorrelation cannot be tested.{hint}")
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
        return Finding(
            Status.SKIP, f"The test needs at least {FEWEST_PAIRS} pairs of consecutive rows by {time}."
        )
    if errors.std() <= 1e-9 * np.abs(evidence.sample.outcomes.fitted).max():
        return Finding(Status.PASS, "The model fits exactly, so there are no residuals to test.", 0.0)
    products = (errors[1:] * errors[:-1])[is_same_group]
    value = float(products.sum() / (errors @ errors) * (len(errors) - 1) / n_pairs)
    # Two outliers side by side are no serial correlation, so the ranks must show it too.
    ranks = pd.Series(errors).rank().to_numpy() - (len(errors) + 1) / 2
    rank_products = (ranks[1:] * ranks[:-1])[is_same_group]
    z = rank_products.sum() / ranks.var() / np.sqrt(n_pairs)
    scale = CORRELATION.set_by(evidence, "independence")
    status = scale.status(abs(value)) if abs(z) > STANDARD_ERRORS else Status.PASS
    shown = ("-" if value < 0 else "") + scale.format(abs(value), ".2f")
    message = f"In the order of {time}, consecutive residuals have an autocorrelation of {shown}"
    if status is Status.PASS:
        why = f"within ±{scale.warn:g}" if abs(value) <= scale.warn else "not statistically significant"
        return Finding(status, f"{message}, which is {why}.{sample_note(evidence)}", value)
    message += (
        f" ({scale}, in either direction). The model is missing a pattern over time, such as a trend or a "
        f"season.{sample_note(evidence)}"
    )
    return Finding(status, message, value, (time,))


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    columns = calendar_terms(evidence, str(evidence.experiment.time))
    yield from new_column_remedies(
        evidence, f"adding terms for the trend or season ({listing(list(columns))})", columns
    )
    yield from lag_remedies(evidence, 1)


INDEPENDENCE = Check(
    "independence",
    "The residuals are not autocorrelated over time",
    independence,
    better="lower",
    remedies=remedies,
    fallback_advice=(
        "look for a column that explains the change over time, and do not rely on the standard errors"
    ),
    stepwise=True,
)
