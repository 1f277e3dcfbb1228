"""Principal components, by a full SVD of the moments."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foldwise.core.errors import InputError
from foldwise.core.models.predictors import Components
from foldwise.core.models.spec import Count, Fit, Loss, ModelSpec, Settings
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.preprocessing.moments import svd
from foldwise.core.tasks import DECOMPOSITION


class PcaSettings(Settings):
    n_components: Count = 2

    def require_support(self, n: int, terms: int) -> None:
        if self.n_components > min(n, terms):
            raise InputError(
                f"n_components is {self.n_components}, but {n:,} rows of {terms:,} terms have at most "
                f"{min(n, terms):,}. Use --param n_components={min(n, terms)} or fewer."
            )


def _fit(design: Design, candidates: Sequence[PcaSettings], _start: Fit | None) -> list[Fit]:
    X = design.moments.X
    # A small fold may span fewer directions than are asked for; rows of zeros supply the rest.
    lacking = max(settings.n_components for settings in candidates) - len(X)
    _, values, loadings = svd(np.vstack([X, np.zeros((max(lacking, 0), design.p))]))
    # A component's sign is arbitrary, so its largest loading is made positive; the first, if two tie.
    largest = np.abs(loadings).round(9).argmax(axis=1)
    loadings *= np.sign(loadings[np.arange(len(loadings)), largest])[:, None]
    mean = design.moments.mean[:-1]
    variances = values**2 / max(design.n - 1, 1)
    # In the order in which they are stored, or a stored model's products would differ in the last digit.
    loadings = np.ascontiguousarray(loadings)
    return [Fit(Components(mean, loadings[: settings.n_components], variances)) for settings in candidates]


def _unlikelihood(design: Design, predictors: Sequence[Components]) -> np.ndarray:
    """Minus the mean log-likelihood under probabilistic PCA (Tipping and Bishop, 1999).

    The reconstruction error would not do: it falls with every component, on held-out rows too.
    """
    moments = design.moments
    losses = []
    for each in predictors:
        # Directions in which no training row varies, such as the sum of a category's flags, do not count.
        varying = each.variances[each.variances > 1e-12 * each.variances[0]]
        kept, dropped = np.split(varying, [len(each.loadings)])
        rest = design.p - (len(each.variances) - len(varying)) - len(kept)
        rows = np.vstack([moments.X, np.sqrt(design.n) * (moments.mean[:-1] - each.mean)])
        along = np.square(rows @ each.loadings[: len(kept)].T).sum(axis=0) / design.n
        loss = (along / kept + np.log(2 * np.pi * kept)).sum()
        if rest:
            noise = dropped.sum() / rest or np.nan
            loss += (np.square(rows).sum() / design.n - along.sum()) / noise + rest * np.log(
                2 * np.pi * noise
            )
        losses.append(loss / 2)
    return np.array(losses)


def _keep_signs(new: Components, encoding: Encoding, old: Components, old_encoding: Encoding) -> Components:
    here, there = encoding.shared_terms(old_encoding)
    k = min(len(new.loadings), len(old.loadings))
    signs = np.ones(len(new.loadings))
    signs[:k] = np.where((new.loadings[:k, here] * old.loadings[:k, there]).sum(axis=1) < 0, -1, 1)
    return replace(new, loadings=new.loadings * signs[:, None])


PCA = ModelSpec(
    name="pca",
    description="A few components that hold most of the variance",
    task=DECOMPOSITION,
    settings=PcaSettings,
    fit=_fit,
    loss=Loss("negative log-likelihood", _unlikelihood),
    align=_keep_signs,
    to_compare={"n_components": "auto"},
    streams=True,
)
