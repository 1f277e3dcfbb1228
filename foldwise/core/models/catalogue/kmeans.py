"""k-means: k-means++ starts and Lloyd's steps."""

import warnings
from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from foldwise.core.errors import InputError
from foldwise.core.models.predictors import Centres
from foldwise.core.models.spec import Count, Fit, ModelSpec, Positive, Settings, TuningLoss
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.tasks import CLUSTERING
from foldwise.core.tasks.clustering import silhouettes

# On a larger table the starts compete on a sample of this size, and the winner is finished on all rows.
ROWS_FOR_STARTS = 10_000
# A point on the tuning curve is worth less care than a model that is kept.
STARTS_IN_TUNING = 3
ROWS_IN_TUNING = 1_000
MOST_TRIED = 100


class KMeansSettings(Settings):
    n_clusters: Annotated[int, Field(ge=2, le=1_000)] = 3
    n_init: Count = 20
    max_iter: Count = 300
    # What tuning may choose. A size under 1 is a share of the rows.
    min_clusters: Annotated[int, Field(ge=2, le=MOST_TRIED)] | None = None
    max_clusters: Annotated[int, Field(ge=2, le=MOST_TRIED)] | None = None
    min_cluster_size: Positive | None = None

    @model_validator(mode="after")
    def _range_is_in_order(self) -> Self:
        if self.min_clusters and self.max_clusters and self.min_clusters > self.max_clusters:
            raise ValueError("min_clusters is above max_clusters. Swap them")
        return self

    def auto_values(self, key: str, usual: tuple[Any, ...]) -> tuple[Any, ...]:
        low = self.min_clusters or usual[0]
        return tuple(range(low, (self.max_clusters or max(usual[-1], low)) + 1))

    def admits(self, predictor: Centres, design: Design, all_rows: int) -> bool:
        least = self.min_cluster_size
        if least is None:
            return True
        segments = predictor.output(design.X)[:, 1].astype(np.intp)
        sizes = np.bincount(segments, minlength=self.n_clusters)
        return bool(sizes.min() / design.n >= (least if least < 1 else least / all_rows))

    def require_support(self, n: int, terms: int) -> None:
        if self.n_clusters > n:
            raise InputError(f"n_clusters is {self.n_clusters}, but there are only {n} rows. Lower it.")


def _fit(design: Design, candidates: Sequence[KMeansSettings], _start: Fit | None) -> list[Fit]:
    import sklearn.cluster  # noqa: F401 (its thread pool must be loaded before it can be limited)
    from threadpoolctl import threadpool_limits

    X = np.ascontiguousarray(design.X)
    # Threads add their partial sums in whatever order they finish, which would change the last digits.
    # The warning about fewer distinct rows than clusters is left to the checks, which see an empty cluster.
    with threadpool_limits(1, "openmp"), warnings.catch_warnings(action="ignore"):
        if len(candidates) == 1:
            return [_fit_in_full(X, candidates[0], design.seed)]
        starts = [(settings, min(settings.n_init, STARTS_IN_TUNING)) for settings in candidates]
        return [Fit(Centres(_best_start(X, *each, ROWS_IN_TUNING, design.seed))) for each in starts]


def _best_start(
    X: np.ndarray, settings: KMeansSettings, starts: int, most_rows: int, seed: int
) -> np.ndarray:
    """Return the centres of the best of `starts` runs on a sample, with shape (n_clusters, n_terms)."""
    from sklearn.cluster import KMeans

    k = min(settings.n_clusters, len(X))
    size = max(most_rows, 100 * k)
    if len(X) > size:
        X = X[np.random.default_rng(seed).choice(len(X), size, replace=False)]
    return KMeans(k, n_init=starts, max_iter=settings.max_iter, random_state=seed).fit(X).cluster_centers_


def _fit_in_full(X: np.ndarray, settings: KMeansSettings, seed: int) -> Fit:
    """Return the fit on all rows from the best start, with its segments numbered from the largest."""
    from sklearn.cluster import KMeans

    start = _best_start(X, settings, settings.n_init, ROWS_FOR_STARTS, seed)
    tolerance = 0 if len(X) <= ROWS_FOR_STARTS else 1e-4
    kmeans = KMeans(len(start), init=start, max_iter=settings.max_iter + 1, tol=tolerance).fit(X)
    largest_first = np.argsort(-np.bincount(kmeans.labels_, minlength=len(start)), kind="stable")
    predictor = Centres(kmeans.cluster_centers_[largest_first])
    if kmeans.n_iter_ > settings.max_iter:
        return Fit(predictor, f"k-means did not converge in {settings.max_iter:,} steps. Raise `max_iter`.")
    return Fit(predictor)


def _silhouette_loss(design: Design, predictors: Sequence[Centres]) -> np.ndarray:
    """Return 1 minus the mean silhouette of each predictor, on a sample of the design's rows."""
    clusterings = [each.output(design.X)[:, 1] for each in predictors]
    return 1 - np.nan_to_num(silhouettes(design.X, clusterings, design.seed, ROWS_IN_TUNING))


def _match_segment_numbers(new: Centres, encoding: Encoding, old: Centres, old_encoding: Encoding) -> Centres:
    """Return the new centres, reordered so that each has the number of the old segment it best matches.

    The match is one to one, and has the least total squared distance.
    """
    from scipy.optimize import linear_sum_assignment

    new_terms, old_terms = encoding.shared_terms(old_encoding)
    k = len(new.centres)
    old_centres = encoding.from_units(old_encoding.in_units(old.centres)[:k, old_terms], new_terms)
    # Numbers run from 0 without a gap, so with fewer segments the highest of the old ones fall away.
    costs = np.zeros((k, k))
    costs[: len(old_centres)] = np.square(old_centres[:, None] - new.centres[:, new_terms]).sum(axis=2)
    return Centres(new.centres[linear_sum_assignment(costs)[1]])


KMEANS = ModelSpec(
    name="kmeans",
    description="Segments of similar rows",
    task=CLUSTERING,
    settings=KMeansSettings,
    fit=_fit,
    loss=TuningLoss("1 - silhouette", _silhouette_loss),
    align=_match_segment_numbers,
    to_compare={"n_clusters": "auto"},
)
