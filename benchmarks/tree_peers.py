"""The peers' side of `benchmarks.business` and `benchmarks.million`, in an environment without foldwise.

python tree_peers.py JOB FILE.parquet TARGET TASK

It prints its answer as JSON. Each job imports its own library before its clock starts.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split

FOLDS = 5
FEWEST_TEXTS, FEWEST_WORDS = 100, 2  # Different values, and words to a value, of a column that is a text.


def mean_loss(y: np.ndarray, predictions: np.ndarray | float, classify: bool) -> float:
    """Return the log-loss of probabilities of the second class, or else the mean squared error."""
    if classify:
        return float(-np.log(np.where(y, predictions, 1 - predictions)).mean())
    return float(np.square(y - predictions).mean())


def predictions_of(model, X: pd.DataFrame, classify: bool) -> np.ndarray:
    return model.predict_proba(X)[:, 1] if classify else model.predict(X)


def folds_of(y: np.ndarray, classify: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the training and held-out rows of the folds that foldwise deals."""
    return list((StratifiedKFold if classify else KFold)(FOLDS, shuffle=True, random_state=0).split(y, y))


def with_date_parts(X: pd.DataFrame) -> pd.DataFrame:
    """Return the table with each date as the numbers that skrub gives LightGBM."""
    for name in X.select_dtypes("datetime"):
        dates = X[name].dt
        parts = {f"{name} {part}": getattr(dates, part) for part in ("year", "month", "day", "hour")}
        parts[f"{name} weekday"] = dates.day_of_week
        parts[f"{name} day of year"] = dates.day_of_year
        parts[name] = (X[name] - X[name].min()).dt.total_seconds()
        X = X.assign(**parts)
    return X


def catboost(X: pd.DataFrame, y: np.ndarray, classify: bool) -> dict[str, float]:
    """Return CatBoost's skill on the last quarter of the rows, at its defaults and on one thread.

    Strings go in as `cat_features`, and those of several words as `text_features`. A text whose values
    repeat goes in as both.
    """
    from catboost import CatBoostClassifier, CatBoostRegressor

    n_train = len(X) * 3 // 4
    X = with_date_parts(X)
    categories = []
    texts = []
    for name in X.select_dtypes("str"):
        X[name] = X[name].fillna("")
        known = X[name][:n_train]
        is_text = known.nunique() > FEWEST_TEXTS and known.str.split().str.len().mean() >= FEWEST_WORDS
        if is_text:
            texts.append(f"{name} as text")
            X[texts[-1]] = X[name]
        if is_text and known.is_unique:
            del X[name]
        else:
            categories.append(name)
    model = (CatBoostClassifier if classify else CatBoostRegressor)(
        cat_features=categories, text_features=texts, thread_count=1, verbose=False, allow_writing_files=False
    )
    started = time.process_time()
    model.fit(X[:n_train], y[:n_train])
    loss = mean_loss(y[n_train:], predictions_of(model, X[n_train:], classify), classify)
    baseline_loss = mean_loss(y[n_train:], y[:n_train].mean(), classify)
    return {"skill": 1 - loss / baseline_loss, "cpu": time.process_time() - started}


def early_stopped(X: pd.DataFrame, y: np.ndarray, classify: bool):
    """Return LightGBM at a rate of 0.05, stopped after 50 rounds without gain on a tenth of the rows."""
    import lightgbm

    X_fit, X_stop, y_fit, y_stop = train_test_split(X, y, test_size=0.1, random_state=0)
    model = (lightgbm.LGBMClassifier if classify else lightgbm.LGBMRegressor)(
        learning_rate=0.05, n_estimators=5_000, n_jobs=0, random_state=0, verbosity=-1
    )
    stopping = lightgbm.early_stopping(50, verbose=False)
    return model.fit(X_fit, y_fit, eval_X=X_stop, eval_y=y_stop, callbacks=[stopping])


def lightgbm_on_skrub(X: pd.DataFrame, y: np.ndarray, classify: bool) -> dict[str, float]:
    """Return the time of five folds of LightGBM on skrub's features, and their mean held-out loss."""
    import lightgbm  # noqa: F401 (no import is timed)
    from skrub import DatetimeEncoder, TableVectorizer

    losses = []
    wall = time.perf_counter()
    cpu = time.process_time()
    for train, test in folds_of(y, classify):
        vectorizer = TableVectorizer(datetime=DatetimeEncoder(add_weekday=True, add_day_of_year=True))
        # As arrays, since LightGBM refuses some of the characters in skrub's column names.
        model = early_stopped(vectorizer.fit_transform(X.iloc[train]).to_numpy(), y[train], classify)
        predictions = predictions_of(model, vectorizer.transform(X.iloc[test]).to_numpy(), classify)
        losses.append(mean_loss(y[test], predictions, classify))
    return {"loss": np.mean(losses), "seconds": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


def lightgbm_fits(X: pd.DataFrame, y: np.ndarray, classify: bool) -> dict[str, float]:
    """Return the time of five folds and a fit to all rows, and the folds' mean held-out loss."""
    import lightgbm  # noqa: F401 (no import is timed)

    folds = folds_of(y, classify)
    losses = []
    wall = time.perf_counter()
    cpu = time.process_time()
    X = with_date_parts(X)
    for train, test in folds:
        model = early_stopped(X.iloc[train], y[train], classify)
        losses.append(mean_loss(y[test], predictions_of(model, X.iloc[test], classify), classify))
    early_stopped(X, y, classify)
    return {"loss": np.mean(losses), "seconds": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


def main(job: str, path: str, target: str, task: str) -> None:
    X = pd.read_parquet(path)
    y = X.pop(target).to_numpy()
    classify = task == "classification"
    if classify:
        y = np.unique(y, return_inverse=True)[1]
    jobs = {each.__name__: each for each in (catboost, lightgbm_on_skrub, lightgbm_fits)}
    print(json.dumps(jobs[job](X, y, classify)))


if __name__ == "__main__":
    main(*sys.argv[1:])
