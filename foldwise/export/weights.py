"""The predictors that are sums of the design's terms."""

import numpy as np

from foldwise.core.models.predictors import Centres, Components, Linear, Logit

Weighted = Linear | Logit | Components | Centres


def weights_of(predictor: Weighted) -> np.ndarray:
    """The intercept and then the slopes, in one column or one for each class, segment or component."""
    if isinstance(predictor, Components):
        return np.vstack([-predictor.loadings @ predictor.mean, predictor.loadings.T])
    if isinstance(predictor, Centres):
        # Minus the squared distance, but for a part that all centres share.
        middle = predictor.centres.mean(axis=0)
        centres = predictor.centres - middle
        return np.vstack([-(centres * (centres + 2 * middle)).sum(axis=1), 2 * centres.T])
    weights = predictor.weights
    return weights if weights.shape[1] == 1 else np.column_stack([np.zeros(len(weights)), weights])
