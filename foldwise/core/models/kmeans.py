"""k-means: k-means++ starts and Lloyd's steps."""

import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from foldwise.core.design import Design
from foldwise.core.encoding import Encoding
from foldwise.core.errors import InputError
from foldwise.core.models.spec import Count, Fit, Loss, ModelSpec, Settings, one_by_one
from foldwise.core.predictors import Centres
from foldwise.core.tasks import CLUSTERING
from foldwise.core.tasks.clustering import silhouette

# On a larger table the starts compete on a sample of this size, and the winner is finished on all rows.
ROWS_FOR_STARTS = 20_000
SILHOUETTE_ROWS_IN_TUNING = 1_500


class KMeansSettings(Settings):
    n_clusters: Annotated[int, Field(ge=2, le=1_000)] = 3
    n_init: Count = 20
    max_iter: Count = 300

    def require_support(self, n: int, terms: int) -> None:
        if self.n_clusters > n:
            raise InputError(f"n_clusters is {self.n_clusters}, but there are only {n} rows. Lower it.")


def _fit(design: Design, settings: KMeansSettings) -> Fit:
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    X, k = np.ascontiguousarray(design.X), min(settings.n_clusters, design.n)
    sample = X
    if len(X) > max(ROWS_FOR_STARTS, 100 * k):
        sample = X[
            np.random.default_rng(design.seed).choice(len(X), max(ROWS_FOR_STARTS, 100 * k), replace=False)
        ]
    # Threads add their partial sums in whatever order they finish, which would change the last digits.
    # Its warning about fewer distinct rows than clusters is left to the checks, which see an empty cluster.
    with threadpool_limits(1, "openmp"), warnings.catch_warnings(action="ignore"):
        found = KMeans(k, n_init=settings.n_init, max_iter=settings.max_iter, random_state=design.seed).fit(
            sample
        )
        tolerance = 0 if sample is X and len(X) <= 2_000 else 1e-4
        iterations = found.n_iter_
        found = KMeans(k, init=found.cluster_centers_, max_iter=settings.max_iter, tol=tolerance).fit(X)
    largest_first = np.argsort(-np.bincount(found.labels_, minlength=k), kind="stable")
    predictor = Centres(found.cluster_centers_[largest_first])
    if found.n_iter_ >= settings.max_iter and iterations >= settings.max_iter:
        return Fit(predictor, f"The centres still moved after {settings.max_iter:,} steps. Raise `max_iter`.")
    return Fit(predictor)


def _silhouette_loss(design: Design, predictors: Sequence[Centres], _settings: Any) -> np.ndarray:
    scores = [
        silhouette(design.X, each.output(design.X)[:, 1], design.seed, SILHOUETTE_ROWS_IN_TUNING)
        for each in predictors
    ]
    return 1 - np.nan_to_num(scores)


def _keep_numbers(new: Centres, encoding: Encoding, old: Centres, old_encoding: Encoding) -> Centres:
    """Give each segment the number of the earlier segment that it lies nearest to, one to one."""
    from scipy.optimize import linear_sum_assignment

    here, there = encoding.shared_terms(old_encoding)
    k = len(new.centres)
    earlier = encoding.from_units(old_encoding.in_units(old.centres)[:k, there], here)
    # Numbers run from 0 without a gap, so with fewer segments the highest of the old ones fall away.
    costs = np.zeros((k, k))
    costs[: len(earlier)] = np.square(earlier[:, None] - new.centres[:, here]).sum(axis=2)
    return Centres(new.centres[linear_sum_assignment(costs)[1]])


KMEANS = ModelSpec(
    name="kmeans",
    description="Segments of similar rows",
    task=CLUSTERING,
    settings=KMeansSettings,
    fit=one_by_one(_fit),
    loss=Loss("1 - silhouette", _silhouette_loss),
    align=_keep_numbers,
    to_compare={"n_clusters": "auto"},
)
