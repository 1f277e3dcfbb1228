"""Makes sure that an estimator can be stored, and scores afterwards as it did before."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.core.data.features import Rows
from foldwise.core.models.estimators.fitting import fit_estimator
from foldwise.core.models.predictors.estimator import EstimatorError, Fitted, OwnEstimator
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.user_code.storage import EstimatorFile, unstorable_error

ROWS = 200


def rehearse(estimator: Any, name: str, design: Design) -> None:
    """Refuse an estimator that cannot be stored. It is fitted on a few rows, to see what it keeps."""
    EstimatorFile.of(estimator, name).require_loadable(name)
    rows = design.rows.evenly_spaced(ROWS)
    try:
        predictor = fit_estimator(estimator, name, design, rows).predictor
        require_same_scores(predictor, design.encoding, rows)
    except EstimatorError:
        return  # It may need more rows. If it fails on all of them too, training will say so.


def require_same_scores(predictor: OwnEstimator, encoding: Encoding, rows: Rows) -> None:
    """Refuse a fitted estimator that scores a few of these rows differently once it is stored and loaded."""
    X = predictor.inputs(encoding, rows.evenly_spaced(ROWS))
    with warnings.catch_warnings(action="ignore"):
        before = predictor.output(X)
        loaded = predictor.file.require_loadable(predictor.name)
        try:
            after = replace(predictor, fitted=Fitted(loaded, predictor.file)).output(X)
        except EstimatorError as error:
            raise unstorable_error(predictor.name, f"loaded again, {error}") from error
    if not np.allclose(after, before, rtol=1e-6, atol=1e-9 * np.abs(before).max()):
        raise unstorable_error(
            predictor.name,
            "loaded again, it gives other predictions. Store all that `fit` learns in its attributes. "
            "Make sure that `predict` draws no random numbers. If you edited its module, reimport it.",
        )
