"""The two peers, on the folds that foldwise deals: shuffled with seed 0, and stratified for classes."""

import hashlib
import json
import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import KFold, StratifiedKFold

EBM = "interpret-core==0.7.8"


class Run(NamedTuple):
    skill: float
    seconds: float
    cpu: float


def boosting(table: pd.DataFrame, target: str, classify: bool) -> Run:
    """Five bare fits and their predictions. Making the categories is not timed."""
    X, y = table.drop(columns=target), table[target].to_numpy()
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    y = pd.factorize(y)[0] if classify else y
    losses, started, cpu = np.zeros(2), time.perf_counter(), time.process_time()
    for train, test in (StratifiedKFold if classify else KFold)(5, shuffle=True, random_state=0).split(X, y):
        model = (HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor)(
            learning_rate=0.05,
            max_iter=1000,
            max_leaf_nodes=15,
            early_stopping=True,
            n_iter_no_change=20,
            random_state=0,
        ).fit(X.iloc[train], y[train])
        if classify:
            own = model.predict_proba(X.iloc[test])[np.arange(len(test)), y[test]]
            losses -= np.log([own, np.bincount(y[train])[y[test]] / len(train)]).mean(axis=1)
        else:
            losses += np.square([y[test] - model.predict(X.iloc[test]), y[test] - y[train].mean()]).mean(
                axis=1
            )
    return Run(1 - losses[0] / losses[1], time.perf_counter() - started, time.process_time() - cpu)


def explainable_boosting(table: pd.DataFrame, target: str, classify: bool, cache: Path) -> Run:
    """In an environment of its own, on one core. It takes minutes, so its answers are kept in `cache`."""
    text = table.rename(columns={target: "y"}).to_csv(index=False)
    answer = cache / "ebm-answers" / f"{hashlib.sha256((EBM + text).encode()).hexdigest()[:16]}.json"
    if not answer.exists():
        answer.parent.mkdir(parents=True, exist_ok=True)
        answer.with_suffix(".csv").write_text(text, encoding="utf-8")
        python = cache / "ebm" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        if not python.exists():
            subprocess.run(["uv", "venv", "--quiet", "--python", "3.11", cache / "ebm"], check=True)
        subprocess.run(
            ["uv", "pip", "install", "--quiet", "--python", python, EBM, "pandas", "scikit-learn"], check=True
        )
        script, task = Path(__file__).with_name("run_ebm.py"), "classification" if classify else "regression"
        one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        subprocess.run(
            [python, "-I", script, task, answer.with_suffix(".csv"), answer], check=True, env=one_thread
        )
    totals = {name: sum(folds) for name, folds in json.loads(answer.read_text()).items()}
    return Run(1 - totals["loss"] / totals["baseline"], totals["seconds"], totals["seconds"])
