"""Runs in a peer's environment: its whole default suite, on a scikit-learn model like ours, for each case."""

import json
import logging
import sys
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, TimeSeriesSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

MODELS = {
    "ridge": Ridge,
    "ols": LinearRegression,
    "lasso": LassoCV,
    "logistic": LogisticRegression,
    "tree": lambda max_depth=3: DecisionTreeClassifier(max_depth=max_depth, random_state=0),
}
# skore's tips on tuning and on reading coefficients come with nearly every model, and are no alarms.
TIPS_THAT_ARE_ALARMS = ("SKD009", "SKD011")


class Problem:
    def __init__(self, folder: Path) -> None:
        table, old = pd.read_csv(folder / "table.csv"), folder / "old.csv"
        keys = json.loads((folder / "keys.json").read_text())
        self.table = table.sort_values(keys["time"], ignore_index=True) if "time" in keys else table
        self.old = pd.read_csv(old) if old.exists() else None
        aside = ("y", *keys.get("exclude", ()), keys.get("time"), keys.get("group"))
        self.features = [name for name in table if name not in aside]
        self.words = [name for name in self.features if not pd.api.types.is_numeric_dtype(table[name])]
        self.classify = not pd.api.types.is_numeric_dtype(table["y"])
        self.keys = keys

    def model(self) -> Pipeline:
        numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
        encode = make_column_transformer(
            (OneHotEncoder(drop="first", handle_unknown="ignore", sparse_output=False), self.words),
            remainder=numbers,
        )
        name = self.keys.get("model", "logistic" if self.classify else "ridge")
        return make_pipeline(encode, MODELS[name](**self.keys.get("params", {})))

    def folds(self) -> list[Any]:
        if "time" in self.keys:
            return list(TimeSeriesSplit(5).split(self.table))
        if "group" in self.keys:
            return list(GroupKFold(5).split(self.table, groups=self.table[self.keys["group"]]))
        dealer = (StratifiedKFold if self.classify else KFold)(5, shuffle=True, random_state=0)
        return list(dealer.split(self.table, self.table["y"]))


def deepchecks(problem: Problem) -> list[str]:
    import deepchecks
    from deepchecks.tabular import Dataset
    from deepchecks.tabular.suites import full_suite

    deepchecks.set_verbosity(logging.ERROR)
    train, test = (problem.table.iloc[rows] for rows in problem.folds()[-1])
    if problem.old is not None:
        train, test = problem.old, problem.table
    # It is told which column is the entity, which foldwise has to find out.
    index = "who" if "who" in train else None
    kind = ("binary" if train["y"].nunique() == 2 else "multiclass") if problem.classify else "regression"
    model = problem.model().fit(train[problem.features], train["y"])
    described = {"features": problem.features, "cat_features": problem.words, "index_name": index}
    datasets = (Dataset(part, label="y", label_type=kind, **described) for part in (train, test))
    results = full_suite().run(*datasets, model=model, with_display=False)
    return sorted({type(result.check).__name__ for result in results.get_not_passed_checks()})


def skore(problem: Problem) -> list[str]:
    import skore

    skore.configuration.show_progress = False
    X, y = problem.table[problem.features], problem.table["y"]
    found = (
        skore.CrossValidationReport(problem.model(), X, y, splitter=problem.folds())
        .checks.summarize()
        .frame()
    )
    fired = (found["section"] == "issue") | (
        (found["section"] == "tip") & found["code"].isin(TIPS_THAT_ARE_ALARMS)
    )
    # SKD009 also speaks when the model is as good as its boosted trees.
    is_praise = found["explanation"].str.contains("on par with or better", na=False)
    return sorted(found["code"][fired & ~is_praise])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run = {"deepchecks": deepchecks, "skore": skore}[sys.argv[1]]
    for folder in map(Path, sys.argv[2:]):
        (folder / "alarms.json").write_text(json.dumps(run(Problem(folder))))
