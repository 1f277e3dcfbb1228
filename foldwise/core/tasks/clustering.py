"""Finding segments."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from foldwise.core.families.family import Observed
from foldwise.core.tasks.task import Context, Task

# The silhouette compares every row with every other.
SILHOUETTE_ROWS = 5_000
ROWS_IN_A_BLOCK = 400
ClusteringTally = tuple[np.ndarray, np.ndarray]


def silhouettes(
    X: np.ndarray, clusterings: Sequence[np.ndarray], seed: int, most_rows: int = SILHOUETTE_ROWS
) -> list[float]:
    """Return the mean silhouette of each clustering, on a random sample of at most `most_rows` rows.

    `X` has shape (n_rows, n_terms), and each clustering holds a label for each row. The distances are
    computed once, where scikit-learn would compute them again for each clustering.
    """
    if len(X) > most_rows:
        chosen = np.random.default_rng(seed).choice(len(X), most_rows, replace=False)
        X = X[chosen]
        clusterings = [segments[chosen] for segments in clusterings]
    members = [segments[:, None] == np.unique(segments) for segments in clusterings]
    totals = _total_distances(X - X.mean(axis=0), np.hstack(members).astype(np.float64))
    ends = np.cumsum([each.shape[1] for each in members])
    return list(map(_silhouette, members, np.split(totals, ends[:-1], axis=1)))


def _total_distances(X: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return the sum of the distances from each row to the members of each cluster.

    `members` holds 0 or 1. It and the result have shape (n_rows, n_clusters).
    """
    totals = np.zeros(members.shape)
    squares = np.einsum("ij,ij->i", X, X)
    blocks = [slice(start, start + ROWS_IN_A_BLOCK) for start in range(0, len(X), ROWS_IN_A_BLOCK)]
    for rows, others in combinations_with_replacement(blocks, 2):
        distances = -2 * X[rows] @ X[others].T
        distances += squares[rows, None]
        distances += squares[others]
        np.sqrt(np.maximum(distances, 0, out=distances), out=distances)
        if rows is others:
            np.fill_diagonal(distances, 0)
        else:
            totals[others] += distances.T @ members[rows]
        totals[rows] += distances @ members[others]
    return totals


def _silhouette(members: np.ndarray, totals: np.ndarray) -> float:
    """Return one clustering's mean silhouette. A row that is alone in its cluster scores 0.

    `members` is a boolean mask and `totals` comes from `_total_distances`. Both are (n_rows, n_clusters).
    """
    if not 1 < members.shape[1] < len(members):
        return np.nan
    sizes = members.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        own = totals[members] / (members @ sizes - 1)
        nearest = np.where(members, np.inf, totals / sizes).min(axis=1)
        return float(np.nan_to_num((nearest - own) / np.maximum(own, nearest)).mean())


class Clustering(Task):
    """The task of finding segments. A row's output is its distance to the nearest centre, and its segment."""

    name = "clustering"
    primary = "silhouette"

    def tally(self, context: Context, X: np.ndarray, rows: Observed, output: np.ndarray) -> ClusteringTally:
        return X, output

    def counts(self, context: Context, tallies: Sequence[ClusteringTally]) -> np.ndarray:
        return np.bincount(np.concatenate([output[:, 1] for _, output in tallies]).astype(np.intp))

    def metrics(self, context: Context, tallies: Sequence[ClusteringTally]) -> dict[str, float]:
        from sklearn.metrics import calinski_harabasz_score

        X, output = map(np.concatenate, zip(*tallies, strict=True))
        distances = output[:, 0]
        segments = output[:, 1].astype(np.intp)
        is_defined = 1 < np.count_nonzero(np.bincount(segments)) < len(X)
        return {
            "silhouette": silhouettes(X, [segments], context.seed)[0],
            "inertia": float(distances @ distances),
            "calinski_harabasz": float(calinski_harabasz_score(X, segments)) if is_defined else np.nan,
        }

    def predictions(self, context: Context, output: np.ndarray) -> dict[str, np.ndarray]:
        return {"prediction": output[:, 1].astype(np.int64)}

    def gaussian_residuals(
        self, y: np.ndarray, output: np.ndarray, residuals: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """Return the cube roots of the squared distances.

        A squared distance is about chi-squared, so its cube root is about Gaussian (Wilson-Hilferty).
        """
        return np.cbrt(np.square(residuals))
