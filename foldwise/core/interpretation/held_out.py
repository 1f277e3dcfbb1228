"""The sampled rows that a fold scored, with what it predicted for them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.families.family import Targets, weights_of

ROWS_PER_PERIOD = 10
MOST_PERIODS = 100
SEPARATED = 0.98  # The share of each class's rows that must be on its own side, for two to be separated.


@dataclass(frozen=True)
class HeldOut:
    """The sampled rows that have an out-of-fold prediction, with their targets and that output."""

    evidence: Evidence
    places: np.ndarray  # The rows' positions in the Evidence's sample.
    targets: Targets
    output: np.ndarray

    @classmethod
    def of(cls, evidence: Evidence) -> Self | None:
        """Return the held-out rows, or None without a target, for a forecast, or if the model diverged."""
        sample = evidence.sample
        output = sample.held_out
        if output is None or not evidence.experiment.study_kind.fits_source_rows:
            return None
        is_sane = (np.abs(evidence.model.family.mean(output)) < 1e100).reshape(len(output), -1).all(axis=1)
        places = np.flatnonzero(sample.scored & is_sane)
        if len(places) < 2:
            return None
        return cls(evidence, places, sample.outcomes.targets.take(places), output[places])

    @property
    def count(self) -> int:
        return len(self.places)

    def column(self, name: str) -> pd.Series:
        return self.evidence.sample.frame[name].iloc[self.places]

    def separates(self, first: int, second: int) -> bool:
        """Return whether nearly all rows of each of two classes get a higher probability for their own."""
        for own, other in ((first, second), (second, first)):
            probabilities = self.output[self.targets.y == own]
            if not len(probabilities) or np.mean(probabilities[:, own] > probabilities[:, other]) < SEPARATED:
                return False
        return True

    @cached_property
    def weight(self) -> np.ndarray:
        return weights_of(self.targets)

    @cached_property
    def exposure(self) -> np.ndarray:
        return np.ones(self.count) if self.targets.offset is None else np.exp(self.targets.offset)

    @cached_property
    def cutoffs(self) -> np.ndarray:
        return self.evidence.cutoffs[self.places]

    @cached_property
    def actual(self) -> np.ndarray:
        """Each row's outcome as a number, with shape (n_rows,).

        That is the target of a regression, 1 for the positive of two classes, and with more classes 1 where
        the predicted class is right.
        """
        if self.output.ndim == 2 and self.output.shape[1] > 2:
            return (self.targets.y == self.output.argmax(axis=1)).astype(np.float64)
        return self.targets.y.astype(np.float64)

    @cached_property
    def expected(self) -> np.ndarray:
        """The model's expected value of `actual`, with shape (n_rows,)."""
        if self.output.ndim == 1:
            return self.evidence.model.family.mean(self.output)
        return self.output[:, 1] if self.output.shape[1] == 2 else self.output.max(axis=1)

    @cached_property
    def clusters(self) -> np.ndarray | None:
        """A code for each row's entity, group or stretch of time, within which errors may be correlated.

        It is None if the rows are taken to be independent.
        """
        experiment = self.evidence.experiment
        entities = self.evidence.entities_at(self.places)
        if entities is not None:
            return np.unique(entities, return_inverse=True)[1]
        if experiment.group:
            return pd.factorize(self.column(experiment.group), use_na_sentinel=False)[0]
        if experiment.time:
            order = self.column(experiment.time).rank(method="min", na_option="top").to_numpy() - 1
            periods = np.clip(self.count // ROWS_PER_PERIOD, 2, MOST_PERIODS)
            return (order * periods // self.count).astype(np.intp)
        return None
