"""Finding segments."""

from collections.abc import Sequence

import numpy as np

from foldwise.core.families.family import Observed
from foldwise.core.tasks.task import Context, Task

# The silhouette compares every row with every other.
SILHOUETTE_ROWS = 5_000
Tally = tuple[np.ndarray, np.ndarray]


def silhouette(X: np.ndarray, segments: np.ndarray, seed: int, most_rows: int = SILHOUETTE_ROWS) -> float:
    from sklearn.metrics import silhouette_score

    if len(X) > most_rows:
        chosen = np.random.default_rng(seed).choice(len(X), most_rows, replace=False)
        X, segments = X[chosen], segments[chosen]
    if not 1 < len(np.unique(segments)) < len(X):
        return np.nan
    return float(silhouette_score(X - X.mean(axis=0), segments))


class Clustering(Task):
    name, primary = "clustering", "silhouette"

    def tally(self, context: Context, X: np.ndarray, rows: Observed, output: np.ndarray) -> Tally:
        return X, output

    def counts(self, context: Context, tallies: Sequence[Tally]) -> np.ndarray:
        return np.bincount(np.concatenate([output[:, 1] for _, output in tallies]).astype(np.intp))

    def metrics(self, context: Context, tallies: Sequence[Tally]) -> dict[str, float]:
        from sklearn.metrics import calinski_harabasz_score

        X, output = map(np.concatenate, zip(*tallies, strict=True))
        distances, segments = output[:, 0], output[:, 1].astype(np.intp)
        divided = 1 < np.count_nonzero(np.bincount(segments)) < len(X)
        return {
            "silhouette": silhouette(X, segments, context.seed),
            "inertia": float(distances @ distances),
            "calinski_harabasz": float(calinski_harabasz_score(X, segments)) if divided else np.nan,
        }

    def predictions(self, context: Context, output: np.ndarray) -> dict[str, np.ndarray]:
        return {"prediction": output[:, 1].astype(np.int64)}

    def gaussian_residuals(
        self, y: np.ndarray, output: np.ndarray, residuals: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """A squared distance is about chi-squared, and its cube root about Gaussian (Wilson-Hilferty)."""
        return np.cbrt(np.square(residuals))
