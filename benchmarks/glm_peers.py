"""The peers' side of `benchmarks.glm`. It runs in an environment of its own, without foldwise.

Only `fit` is timed: each peer is handed its training rows standardized, in the form that suits it.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor
from scipy import sparse
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.preprocessing import OneHotEncoder


def main(path: str, model: str) -> None:
    table, totals = pd.read_parquet(path), {}
    for fold in range(5):
        rows = table[table.fold != fold]
        numbers, levels = rows.filter(regex=r"^x\d"), rows.filter(regex=r"^c\d")
        numbers = (numbers - numbers.mean()) / numbers.std(ddof=0)
        frame = pd.concat([numbers, levels], axis=1)
        X = sparse.hstack([numbers.to_numpy(), OneHotEncoder(drop="first").fit_transform(levels)], "csr")
        if model == "logistic":
            y, offset = rows.lapsed.to_numpy(), 0
            own = GeneralizedLinearRegressor(family="binomial", alpha=1 / len(y), l1_ratio=0, drop_first=True)
            fits = {"glum": (own, frame, y, {})}
            for solver, tol in (("newton-cholesky", 1e-4), ("lbfgs", 1e-6)):
                fits[f"scikit-learn, {solver}"] = (
                    LogisticRegression(solver=solver, tol=tol, max_iter=999),
                    X,
                    y,
                    {},
                )
        else:
            y, years = rows.claims.to_numpy(), rows.years.to_numpy()
            own, offset = (
                GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True),
                np.log(years),
            )
            fits = {"glum": (own, frame, y, {"offset": offset})}
            for solver, tol in (("newton-cholesky", 1e-4), ("lbfgs", 1e-6)):
                stock = PoissonRegressor(alpha=0, solver=solver, tol=tol, max_iter=999)
                fits[f"scikit-learn, {solver}"] = stock, X, y / years, {"sample_weight": years}
        for name, (estimator, inputs, target, options) in fits.items():
            wall, cpu = time.perf_counter(), time.process_time()
            estimator.fit(inputs, target, **options)
            seconds = time.perf_counter() - wall, time.process_time() - cpu
            slopes = estimator.coef_.ravel()
            scores = X @ slopes + estimator.intercept_ + offset
            totals[name] = totals.get(name, 0) + np.array([*seconds, objective(model, y, scores, slopes)])
    print(json.dumps({name: values.tolist() for name, values in totals.items()}))


def objective(model: str, y: np.ndarray, scores: np.ndarray, slopes: np.ndarray) -> float:
    if model == "logistic":
        return float((np.logaddexp(0, scores) - y * scores).sum() + slopes @ slopes / 2)
    return float((np.exp(scores) - y * scores).sum())


if __name__ == "__main__":
    main(*sys.argv[1:])
