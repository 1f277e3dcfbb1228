"""Runs in the peer's environment: the Explainable Boosting Machine, at its defaults, on five folds."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor
from sklearn.model_selection import KFold, StratifiedKFold


def held_out(table: pd.DataFrame, classify: bool) -> dict[str, list[float]]:
    """Each fold's held-out loss, the baseline's, and the seconds that the fit and its predictions took."""
    X, y = table.drop(columns="y"), table["y"]
    measured: dict[str, list[float]] = {"loss": [], "baseline": [], "seconds": []}
    if classify:
        y = pd.Series(pd.factorize(y)[0])
    for train, test in (StratifiedKFold if classify else KFold)(5, shuffle=True, random_state=0).split(X, y):
        start, actual = time.process_time(), y.iloc[test].to_numpy()
        # One process, so that its processor time is all here. That changes no prediction.
        model = (ExplainableBoostingClassifier if classify else ExplainableBoostingRegressor)(n_jobs=1)
        model.fit(X.iloc[train], y.iloc[train])
        if classify:
            loss = -np.log(model.predict_proba(X.iloc[test])[np.arange(len(test)), actual])
            baseline = -np.log(np.bincount(y.iloc[train])[actual] / len(train))
        else:
            loss = np.square(actual - model.predict(X.iloc[test]))
            baseline = np.square(actual - y.iloc[train].mean())
        measured["loss"].append(float(loss.mean()))
        measured["baseline"].append(float(baseline.mean()))
        measured["seconds"].append(time.process_time() - start)
    return measured


if __name__ == "__main__":
    task, source, out = sys.argv[1:]
    Path(out).write_text(json.dumps(held_out(pd.read_csv(source), task == "classification")))
