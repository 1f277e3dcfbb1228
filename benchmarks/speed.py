"""Tuning, the whole audit and k-means, each beside scikit-learn in the same process.

python -m benchmarks.speed
"""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.linear_model import Lasso, LassoCV, LogisticRegression, LogisticRegressionCV, Ridge, RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foldwise
from foldwise.core.experiment import Experiment
from foldwise.core.training.fitting import Trained, train
from foldwise.core.training.study import prepare
from foldwise.reading.sources import open_table

ROWS, COLUMNS = 200_000, 50
LEAST_SECONDS = 4
FOLDS = {"n_splits": 5, "shuffle": True, "random_state": 0}


def timed(work: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The shortest of these runs, or of as many as fit in a few seconds, and what the work returned."""
    seconds: list[float] = []
    while len(seconds) < repeats or sum(seconds) < LEAST_SECONDS:
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            outcome = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), outcome


def line(what: str, ours: float, peer: str, theirs: float, goal: str) -> None:
    print(f"| {what} | {ours:.2f} s | {peer} | {theirs:.2f} s | {theirs / ours:.1f}x | {goal} |", flush=True)


def correlated_table() -> tuple[np.ndarray, np.ndarray]:
    """Columns that share five factors, on unlike scales, and a signal that uses a third of them."""
    random = np.random.default_rng(0)
    X = random.normal(size=(ROWS, COLUMNS)) + random.normal(size=(ROWS, 5)) @ random.normal(
        0, 0.5, (5, COLUMNS)
    )
    signal = X @ (random.normal(size=COLUMNS) * (random.random(COLUMNS) < 0.3))
    return X * random.uniform(0.1, 10, COLUMNS) + random.uniform(-5, 5, COLUMNS), signal / signal.std()


def time_tuning(frame: pd.DataFrame, **keys: Any) -> tuple[float, Trained]:
    """What a grid search does: deal the folds, score every setting on each, and refit the best."""
    experiment = Experiment.parse({"name": "speed", "source": "the DataFrame", "target": "y", **keys})

    def tune() -> Trained:
        study = prepare(table, experiment)
        return train(study, study.plan.folds.everything)

    with open_table(experiment, frame) as table:
        return timed(tune)


def search(estimator: Any, setting: str, values: np.ndarray, folds: Any, scoring: str) -> GridSearchCV:
    pipeline = make_pipeline(StandardScaler(), estimator)
    return GridSearchCV(pipeline, {f"{pipeline.steps[-1][0]}__{setting}": values}, cv=folds, scoring=scoring)


def least_squares() -> None:
    X, signal = correlated_table()
    y = signal + np.random.default_rng(1).normal(0, 0.4, ROWS)
    frame, folds = pd.DataFrame(X).add_prefix("x").assign(y=y), KFold(**FOLDS)
    for_ridge, for_lasso = np.geomspace(1e-3, 1e3, 25), np.geomspace(1e-4, 1, 25)
    for model, alphas, plain, own in (
        ("ridge", for_ridge, Ridge(), RidgeCV(for_ridge)),
        ("lasso", for_lasso, Lasso(), LassoCV(alphas=for_lasso, cv=folds)),
    ):
        keys = {"model": model, "params": {"alpha": alphas}}
        tuning, _ = time_tuning(frame, **keys)
        whole, _ = timed(lambda keys=keys: foldwise.evaluate(frame, target="y", **keys))
        by_path, _ = timed(lambda own=own: make_pipeline(StandardScaler(), own).fit(X, y))
        grid = search(plain, "alpha", alphas, folds, "neg_mean_squared_error")
        by_grid, _ = timed(lambda grid=grid: grid.fit(X, y), repeats=1)
        line(f"{model}: tuning", tuning, "GridSearchCV", by_grid, "100x")
        line(f"{model}: tuning", tuning, type(own).__name__, by_path, "10x")
        line(f"{model}: all of `evaluate`", whole, type(own).__name__, by_path, "2x")


def logistic() -> None:
    X, signal = correlated_table()
    y = (3 * signal > np.random.default_rng(1).logistic(size=ROWS)).astype(int)
    values, folds = np.geomspace(1e-4, 1e4, 10), StratifiedKFold(**FOLDS)
    tuning, trained = time_tuning(pd.DataFrame(X).add_prefix("x").assign(y=y), params={"C": values})
    own = LogisticRegressionCV(Cs=values, cv=folds, scoring="neg_log_loss")
    by_path, _ = timed(lambda: make_pipeline(StandardScaler(), own).fit(X, y))
    by_grid, _ = timed(lambda: search(LogisticRegression(), "C", values, folds, "neg_log_loss").fit(X, y), 1)
    line("logistic: tuning", tuning, "GridSearchCV", by_grid, "4x")
    line("logistic: tuning", tuning, "LogisticRegressionCV", by_path, "1.2x")

    Z, C, ours = StandardScaler().fit_transform(X), trained.model.params["C"], trained.fit.predictor
    peer = LogisticRegression(C=C).fit(Z, y)
    objectives = [
        log_loss(y, probabilities, normalize=False) + np.square(slopes).sum() / (2 * C)
        for probabilities, slopes in ((ours.output(Z), ours.weights[1:]), (peer.predict_proba(Z), peer.coef_))
    ]
    print(f"| logistic: objective | {objectives[0]:.3f} | its L-BFGS | {objectives[1]:.3f} | | no worse |")


def kmeans() -> None:
    X = make_blobs(1_000_000, n_features=10, centers=3, cluster_std=4, random_state=0)[0]
    frame = pd.DataFrame(X).add_prefix("x")
    ours, result = timed(lambda: foldwise.evaluate(frame, model="kmeans"), repeats=2)
    training_sets = [*(rows for rows, _ in KFold(**FOLDS).split(X)), slice(None)]
    for starts in (1, result.to_dict()["params"]["n_init"]):
        peer = make_pipeline(StandardScaler(), KMeans(3, n_init=starts, random_state=0))
        theirs, _ = timed(lambda peer=peer: [peer.fit(X[rows]) for rows in training_sets], repeats=1)
        line(
            "k-means: all of `evaluate`",
            ours,
            f"six KMeans fits, n_init={starts}",
            theirs,
            "0.5x" if starts > 1 else "",
        )
    inertias = result.to_dict()["metrics"]["train"]["inertia"], peer[-1].inertia_
    print(f"| k-means: inertia | {inertias[0]:,.0f} | KMeans | {inertias[1]:,.0f} | | |")


def main() -> None:
    print("| Work | foldwise | Peer | Peer's | Speed-up | Goal |\n| --- | ---: | --- | ---: | ---: | ---: |")
    least_squares()
    logistic()
    kmeans()


if __name__ == "__main__":
    main()
