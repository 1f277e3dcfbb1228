"""Predictors without a target: the centres of k-means, and principal components."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldwise.core.models.predictors.predictor import Predictor
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.serialization import Array


@dataclass(frozen=True)
class Centres(Predictor):
    """The centres of a k-means model. Each row belongs to the segment of the nearest centre."""

    centres: Array  # With shape (n_segments, n_terms).
    kind: Literal["centres"] = "centres"

    def output(self, X: np.ndarray, along: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return two columns: the distance to the nearest centre `along` these terms, and its number."""
        middle = self.centres.mean(axis=0)
        X = X - middle
        centres = self.centres - middle
        nearest = np.argmin(np.square(centres).sum(axis=1) - 2 * X @ centres.T, axis=1)
        distance = np.linalg.norm((X - centres[nearest])[:, along], axis=1)
        distance[distance < 1e-13 * np.abs(self.centres).max()] = 0
        return np.column_stack([distance, nearest])

    def weights_by_term(self) -> np.ndarray:
        """Return the weights of each segment's score, with shape (1 + n_terms, n_segments).

        A segment's score is minus the squared distance to its centre, without the part that all segments
        share.
        """
        middle = self.centres.mean(axis=0)
        centres = self.centres - middle
        return np.vstack([-(centres * (centres + 2 * middle)).sum(axis=1), 2 * centres.T])

    def variance_by_term(self, sizes: np.ndarray) -> np.ndarray:
        """Return each term's variance between the segments, which have these sizes."""
        centres = self.centres[: len(sizes)]
        return sizes @ np.square(centres - np.average(centres, axis=0, weights=sizes))

    def reasons(self, encoding: Encoding, X: np.ndarray) -> dict[str, np.ndarray]:
        return {"distance": self.output(X)[:, 0]}


@dataclass(frozen=True)
class Components(Predictor):
    """The principal components of the design."""

    mean: Array
    loadings: Array  # With shape (n_components, n_terms).
    variances: Array  # Along every direction, also those that were not kept.
    kind: Literal["components"] = "components"

    @property
    def ratios(self) -> np.ndarray:
        """Each direction's share of the total variance, including the directions that were not kept."""
        return self.variances / (self.variances.sum() or 1.0)

    def output(self, X: np.ndarray, along: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return each row's squared reconstruction error `along` these terms, and then its projection."""
        centred = X - self.mean
        projection = centred @ self.loadings.T
        error = np.square(centred - projection @ self.loadings)[:, along].sum(axis=1)
        error[error < 1e-25 * (self.variances.sum() + self.mean @ self.mean)] = 0
        return np.column_stack([error, projection])

    def weights_by_term(self) -> np.ndarray:
        return np.vstack([-self.loadings @ self.mean, self.loadings.T])

    def variance_by_term(self, sizes: np.ndarray) -> np.ndarray:
        """Return each term's part in the variance that the components keep."""
        return self.variances[: len(self.loadings)] @ np.square(self.loadings)

    def reasons(self, encoding: Encoding, X: np.ndarray) -> dict[str, np.ndarray]:
        return {"reconstruction_error": self.output(X)[:, 0]}
