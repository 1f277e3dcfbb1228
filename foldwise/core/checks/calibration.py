"""Do the predicted probabilities match how often things happen, and predicted amounts their total?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.remedy import Remedy, log_link_remedies, regularization_remedies, setting
from foldwise.core.checks.searches.sampling import sample_note
from foldwise.core.data.binning import bands_of
from foldwise.core.data.panels import design_effect
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.losses import std_error
from foldwise.core.families.family import weights_of
from foldwise.core.finding import Finding, Status
from foldwise.core.wording import percent

ERROR = Thresholds(0.05, None, higher_is_better=False)
FALSE_ALARM_RATE = 0.001
STANDARD_ERRORS = 2.5
MOST_BANDS = 10
ROWS_PER_BAND = 25
ROWS_FOR_A_RATE = 200  # A leaf this large knows its rate to within about 0.03.


@dataclass(frozen=True)
class _Bands:
    """The effective size, mean probability and observed rate of each band, with shape (n_bands,)."""

    sizes: np.ndarray
    predicted: np.ndarray
    observed: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error: the mean gap between the two rates, weighted by size."""
        return float(np.average(np.abs(self.observed - self.predicted), weights=self.sizes))

    @property
    def p(self) -> float:
        """The p-value of Hosmer and Lemeshow's test.

        The larger of the two rates' variances is used, so that a band predicted at 0% has one if it is ever
        wrong.
        """
        variance = np.max([rate * (1 - rate) for rate in (self.predicted, self.observed)], axis=0)
        statistic = self.sizes @ (np.square(self.observed - self.predicted) / (variance + 0.25 / self.sizes))
        return float(chdtrc(len(self.sizes), statistic))


def calibration(evidence: Evidence) -> Finding:
    """Judge whether the held-out probabilities match the observed rates, or amounts their total.

    The value is the expected calibration error of the worst class. For an amount it is the share by which the
    held-out predictions miss its total.
    """
    if not evidence.task.has_classes:
        return _calibration_of_total(evidence)
    classes = evidence.model.features.classes
    evidence = evidence.by_case
    sample = evidence.sample
    scored = sample.scored
    if scored.sum() < 2 * ROWS_PER_BAND:
        return Finding(
            Status.SKIP, f"Calibration can be measured only on {2 * ROWS_PER_BAND} held-out rows or more."
        )
    y = sample.outcomes.y[scored]
    probabilities = sample.output[scored]
    weight = weights_of(sample.outcomes[scored].targets)
    entities = evidence.entities_at(scored)
    bands_by_class = {
        k: _bands(y == k, probabilities[:, k], weight, entities)
        for k in ([1] if len(classes) == 2 else range(len(classes)))
    }
    significant = [
        k for k, bands in bands_by_class.items() if bands.p < FALSE_ALARM_RATE / len(bands_by_class)
    ]
    worst = max(significant or bands_by_class, key=lambda k: bands_by_class[k].error)
    bands = bands_by_class[worst]
    scale = ERROR.set_by(evidence, "calibration")
    status = scale.status(bands.error)
    message = (
        f"The predicted probabilities of {classes[worst]!r} differ from the observed rates by "
        f"{scale.format(bands.error)} on average"
    )
    if status is Status.PASS or not significant:
        message += f" ({scale})." if status is Status.PASS else ", which is not statistically significant."
        return Finding(Status.PASS, message + sample_note(evidence), bands.error)
    band = np.argmax(bands.sizes * np.abs(bands.observed - bands.predicted))
    message += (
        f" ({scale}). For example, rows with a predicted probability of about "
        f"{bands.predicted[band]:.0%} have "
        f"an observed rate of {bands.observed[band]:.0%}. So the probabilities cannot be taken at face value."
    )
    return Finding(status, message + sample_note(evidence), bands.error)


def _bands(
    happened: np.ndarray, chances: np.ndarray, weight: np.ndarray, entities: np.ndarray | None
) -> _Bands:
    """Group the rows into bands by one class's probability, and return each band's size and rates.

    All arguments have shape (n_rows,). `happened` flags the rows of the class.
    """
    count = min(MOST_BANDS, len(chances) // ROWS_PER_BAND)
    band = np.unique(bands_of(chances, count), return_inverse=True)[1]
    totals = np.bincount(band, weight)
    rates = (np.bincount(band, each * weight) / totals for each in (chances, happened))
    # Unequal weights make a band worth fewer rows, so these are Kish's effective sizes.
    sizes = np.square(totals) / np.bincount(band, np.square(weight))
    return _Bands(sizes / design_effect(weight * (happened - chances), entities), *rates)


def _calibration_of_total(evidence: Evidence) -> Finding:
    """Judge whether a regression's held-out predictions add up to the real total."""
    model = evidence.model
    sample = evidence.sample
    if not evidence.task.has_target or model.family.quantile or sample.outcomes.y.min() < 0:
        return Finding(
            Status.SKIP, "The model predicts neither probabilities nor amounts that should add up to a total."
        )
    scored = sample.scored
    y = sample.outcomes.y[scored]
    weight = weights_of(sample.outcomes[scored].targets)
    predicted = model.family.mean(sample.output[scored])
    mean_amount = (weight * y).mean() or 1.0
    errors = weight * (predicted - y) / mean_amount
    with np.errstate(invalid="ignore", over="ignore"):
        bias = float(errors.mean())
        noise = max(
            std_error(errors, each) for each in (None, sample.fold[scored], evidence.entities_at(scored))
        )
    scale = ERROR.set_by(evidence, "calibration")
    status = scale.status(abs(bias))
    message = (
        f"The total of the held-out predictions is {scale.format(abs(bias), ',.1%')} "
        f"{'below' if bias < 0 else 'above'} the actual total"
    )
    if status is not Status.PASS and not abs(bias) > STANDARD_ERRORS * noise:
        message += ", which is not statistically significant."
        return Finding(Status.PASS, message + sample_note(evidence), abs(bias))
    message += f" ({scale.describe(lambda limit: f'a difference of {percent(limit)}')})."
    if status is not Status.PASS:
        message += " So sums and averages of the predictions are biased."
        if model.family.log_target:
            message += " A model of the logarithm predicts a typical value, not the mean."
    return Finding(status, message + sample_note(evidence), abs(bias))


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    if not evidence.task.has_classes:
        yield from log_link_remedies(evidence)
        if evidence.model.family.log_target:
            yield setting(evidence, "modelling the target without the logarithm", target_transform=None)
        return
    params = evidence.model.params
    if params.get("class_weight"):  # Weights shift the probabilities on purpose; a cutoff does their job.
        plain = setting(evidence, "dropping the class weights", class_weight=None)
        if len(evidence.model.features.classes) == 2:
            plain = Remedy(
                "replacing the class weights with a tuned cutoff", plain.change | {"cutoff": "auto"}
            )
        yield plain
    leaf = min(evidence.data.rows_used // 6, ROWS_FOR_A_RATE)
    if leaf > (params.get("min_samples_leaf") or leaf):
        yield setting(evidence, f"requiring at least {leaf} rows in each leaf", min_samples_leaf=leaf)
    yield from regularization_remedies(evidence)


CALIBRATION = Check(
    "calibration",
    "Predicted probabilities match the observed rates, and predicted amounts match the total",
    calibration,
    better="lower",
    remedies=remedies,
    fallback_advice=(
        "use the predictions only to rank the rows, and look for a missing term or a change over time"
    ),
)
