"""Gives what the Huber loss cuts off a heavy tail back to the rows that have such a tail."""

from dataclasses import replace

import numpy as np

from foldwise.core.models.solvers.additive.dense_fit import AdditiveFit
from foldwise.core.models.solvers.additive.losses import Huber


def restore_capped_errors(fit: AdditiveFit, limit: float) -> None:
    """Change the targets of `fit.memory` in place, so that least squares restores the capped errors.

    Their excess is shared among all rows in proportion to the squares of the capped errors, so that no single
    row bends a curve. An outlier among rows of ordinary variance is no part of a tail, so its excess is left
    for the intercept.
    """
    weights = fit.cases.weight
    errors = fit.errors()
    fades = np.divide(fit.memory.cases.weight, weights, out=np.ones_like(errors), where=weights > 0)
    counted = np.clip(errors, -limit, limit) * fades
    if np.array_equal(counted, errors) or not counted.any():
        return
    scores = fit.cases.y - errors
    shares = np.square(counted) / np.average(np.square(counted), weights=weights)
    coefficients = fit.point.coefficients

    # One step of least squares smooths the shares into each row's variance, relative to the average.
    fit.memory.loss = Huber()
    fit.memory.cases = replace(fit.cases, y=scores + shares)
    step = -fit.posterior.solve(fit.memory.at(coefficients).gradient)
    variances = fit.memory.scores(coefficients + step)[0] - scores

    excess = (errors - counted) * (1 - 1 / np.maximum(variances, 1))
    shortfall = np.average(excess, weights=weights)
    fit.memory.cases = replace(fit.cases, y=scores + counted + shortfall * shares)
    fit.point = fit.memory.at(coefficients)
