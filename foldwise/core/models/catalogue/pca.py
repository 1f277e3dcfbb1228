"""Principal components, by a full SVD of the moments."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foldwise.core.errors import InputError
from foldwise.core.models.predictors import Components
from foldwise.core.models.spec import Count, Fit, ModelSpec, Settings, TuningLoss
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
                f"{min(n, terms):,} components. Use --param n_components={min(n, terms)} or fewer."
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


def _negative_log_likelihoods(design: Design, predictors: Sequence[Components]) -> np.ndarray:
    """Return minus each predictor's mean log-likelihood under probabilistic PCA (Tipping and Bishop, 1999).

    The reconstruction error would not do: it falls with every component, on held-out rows too.
    """
    moments = design.moments
    losses = []
    for predictor in predictors:
        # Directions in which no training row varies, such as the sum of a category's flags, do not count.
        varying = predictor.variances[predictor.variances > 1e-12 * predictor.variances[0]]
        kept, dropped = np.split(varying, [len(predictor.loadings)])
        n_rest = design.p - (len(predictor.variances) - len(varying)) - len(kept)
        rows = np.vstack([moments.X, np.sqrt(design.n) * (moments.mean[:-1] - predictor.mean)])
        along = np.square(rows @ predictor.loadings[: len(kept)].T).sum(axis=0) / design.n
        loss = (along / kept + np.log(2 * np.pi * kept)).sum()
        if n_rest:
            noise = dropped.sum() / n_rest or np.nan
            residual_variance = np.square(rows).sum() / design.n - along.sum()
            loss += residual_variance / noise + n_rest * np.log(2 * np.pi * noise)
        losses.append(loss / 2)
    return np.array(losses)


def _match_signs(new: Components, encoding: Encoding, old: Components, old_encoding: Encoding) -> Components:
    """Return the new components, each with the sign that agrees with the old component of its number."""
    new_terms, old_terms = encoding.shared_terms(old_encoding)
    k = min(len(new.loadings), len(old.loadings))
    signs = np.ones(len(new.loadings))
    agreement = (new.loadings[:k, new_terms] * old.loadings[:k, old_terms]).sum(axis=1)
    signs[:k] = np.where(agreement < 0, -1, 1)
    return replace(new, loadings=new.loadings * signs[:, None])


PCA = ModelSpec(
    name="pca",
    description="A few components that hold most of the variance",
    task=DECOMPOSITION,
    settings=PcaSettings,
    fit=_fit,
    loss=TuningLoss("negative log-likelihood", _negative_log_likelihoods),
    align=_match_signs,
    to_compare={"n_components": "auto"},
    streams=True,
)
