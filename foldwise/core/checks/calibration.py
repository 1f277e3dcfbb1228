"""Do the predicted probabilities match how often things happen?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.remedy import Remedy, penalising, setting
from foldwise.core.checks.searches.binning import bands_of
from foldwise.core.checks.searches.sampling import sample_note
from foldwise.core.evidence.evidence import NEVER_HELD_OUT, Evidence
from foldwise.core.finding import Finding, Status

ERROR = Thresholds(0.05, None, higher_is_better=False)
FALSE_ALARMS = 0.001
MOST_BANDS, ROWS_PER_BAND = 10, 25
ROWS_FOR_A_RATE = 200  # A leaf this large knows its rate to within about 0.03.


@dataclass(frozen=True)
class _Bands:
    sizes: np.ndarray
    predicted: np.ndarray
    observed: np.ndarray

    @property
    def error(self) -> float:
        return float(np.average(np.abs(self.observed - self.predicted), weights=self.sizes))

    @property
    def p(self) -> float:
        """Hosmer and Lemeshow's test. A leaf that says 0% has a variance too, if it is ever wrong."""
        variance = np.max([rate * (1 - rate) for rate in (self.predicted, self.observed)], axis=0)
        statistic = self.sizes @ (np.square(self.observed - self.predicted) / (variance + 0.25 / self.sizes))
        return float(chdtrc(len(self.sizes), statistic))


def calibration(evidence: Evidence) -> Finding:
    """The value is the expected calibration error of the out-of-fold probabilities, for the worst class."""
    if not evidence.task.has_classes:
        return Finding(Status.SKIP, f"{evidence.model.spec.name} gives no probabilities.")
    sample, classes = evidence.sample, evidence.model.features.classes
    scored = sample.fold != NEVER_HELD_OUT
    if scored.sum() < 2 * ROWS_PER_BAND:
        return Finding(
            Status.SKIP, f"Rates can be compared only on {2 * ROWS_PER_BAND} held-out rows or more."
        )
    y, chances = sample.outcomes.y[scored], np.asarray(sample.held_out)[scored]
    judged = {k: _bands(y == k, chances[:, k]) for k in ([1] if len(classes) == 2 else range(len(classes)))}
    proven = [k for k, bands in judged.items() if bands.p < FALSE_ALARMS / len(judged)]
    worst = max(proven or judged, key=lambda k: judged[k].error)
    bands, scale = judged[worst], ERROR.set_by(evidence, "calibration")
    message = f"The probabilities of {classes[worst]!r} are off by {bands.error:.3f} on average"
    if not proven or (status := scale.status(bands.error)) is Status.PASS:
        message += f": within {scale.warn:g}, or within chance.{sample_note(evidence)}"
        return Finding(Status.PASS, message, bands.error)
    band = np.argmax(bands.sizes * np.abs(bands.observed - bands.predicted))
    message += (
        f" ({scale}): where the model says {bands.predicted[band]:.0%}, the rate is "
        f"{bands.observed[band]:.0%}."
    )
    return Finding(status, message + sample_note(evidence), bands.error)


def _bands(happened: np.ndarray, chances: np.ndarray) -> _Bands:
    band = bands_of(chances, min(MOST_BANDS, len(chances) // ROWS_PER_BAND))
    sizes = np.bincount(band)
    kept = sizes > 0
    return _Bands(sizes[kept], *(np.bincount(band, each)[kept] / sizes[kept] for each in (chances, happened)))


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    params = evidence.model.params
    if params.get("class_weight"):  # Weights shift the probabilities on purpose; a cutoff does their job.
        plain = setting(evidence, "dropping the class weights", class_weight=None)
        if len(evidence.model.features.classes) == 2:
            plain = Remedy("a tuned cutoff in place of class weights", plain.change | {"cutoff": "auto"})
        yield plain
    if (leaf := min(evidence.rows_used // 6, ROWS_FOR_A_RATE)) > params.get("min_samples_leaf", leaf):
        yield setting(evidence, f"leaves of at least {leaf} rows", min_samples_leaf=leaf)
    yield from penalising(evidence)


CALIBRATION = Check(
    "calibration",
    "The probabilities match the observed rates",
    calibration,
    better="lower",
    remedies=remedies,
    otherwise="read them as a ranking only, and look for a missing term or a change over time",
)
