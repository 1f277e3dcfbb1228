"""Random small and degenerate tables: each gives a result that is served, or a refusal with a true cause."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.core.models.catalogue import MODELS

SETTINGS = {
    "standardize": [False],
    "fit_intercept": [False],
    "degree": [2, [1, 2]],
    "alpha": [0, 1e-8, 1e6, "auto"],
    "C": ["inf", [0.1, "inf"], "auto"],
    "class_weight": ["balanced"],
    "l1_ratio": [0, 1],
    "batch_size": [1, 4],
    "std_errors": ["hc3"],
    "quantile": [0.9],
    "max_depth": [[1, 5]],
    "n_clusters": [2, "auto"],
    "n_components": [1, "auto"],
    "min_level_rows": [2, "auto"],
}


def awkward_case(seed):
    random = np.random.default_rng(seed)
    n, spec = int(random.choice([2, 3, 5, 8, 13, 40])), list(MODELS.values())[seed % len(MODELS)]
    x = random.normal(size=n)
    columns = {
        "plain": x,
        "twin": 2 * x,
        "constant": np.full(n, 0.1),
        "one spike": np.eye(n)[0] * 1e6,
        "tiny": random.normal(size=n) * 1e-40,
        "far": 1e12 + random.integers(0, 3, n),
        "nearly all blank": np.where(np.arange(n) == 1, 7.0, np.nan),
        "flag": random.integers(0, 2, n),
        "rare level": np.where(np.arange(n) == 0, "rare", "usual"),
        "code": random.choice([10, 20, 30], n),
        "levels": random.choice(np.array(["a", "b", "c", None]), n),
    }
    features = random.choice(list(columns), random.integers(1, 5), replace=False).tolist()
    noisy = x + random.choice([0, 1]) * random.normal(size=n)
    y = (
        np.digitize(noisy, [0, 1][: random.integers(1, 3)])
        if spec.task.has_classes or seed % 5 == 0
        else noisy
    )
    if spec.settings().make_family(0).takes_exposure:
        y = np.exp(y) if spec.name == "gamma" else np.maximum(y, 0)
    frame = pd.DataFrame({name: columns[name] for name in features} | {"y": y, "when": np.arange(n) // 2})
    known = [key for key in SETTINGS if key in spec.settings.model_fields and random.random() < 0.3]
    if spec.any_target and not len(set(y)) == 2 < n:  # A number has no classes to weigh.
        known = [key for key in known if key != "class_weight"]
    params = {key: SETTINGS[key][random.integers(len(SETTINGS[key]))] for key in known}
    if "std_errors" in params:
        params["std_errors"] = spec.robust_errors
    params |= {key: 30 for key in ("max_iter", "max_trials") if key in spec.settings.model_fields}
    keys = {"model": spec.name, "features": features, "params": params, "folds": int(random.choice([2, 3]))}
    keys |= {"kinds": {"code": "category"}} if "code" in features else {}
    keys |= [{}, {}, {"group": "when"}, {"time": "when"}, {"missing": "drop"}][random.integers(5)]
    if spec.task.has_classes and len(set(y)) == 2 and random.random() < 0.3:
        keys["cutoff"] = "auto"
    if spec.task.has_target and random.random() < 0.3:
        frame["size"] = random.lognormal(0, 2, n)
        keys["exposure" if spec.name in ("poisson", "tweedie") else "weight"] = "size"
    return frame, keys | {"target": "y" if spec.task.has_target else None}


def causes(frame, keys):
    """The words of each refusal that this table has earned."""
    used = frame.dropna() if keys.get("missing") else frame
    features, periods = used[keys["features"]].astype(keys.get("kinds", {})), used.when.nunique()
    numbers, levels = features.select_dtypes("number"), features.select_dtypes(exclude="number")
    terms = numbers.shape[1] + numbers.isna().any().sum() + levels.nunique(dropna=False).sum()
    sizes = [levels[name].value_counts(dropna=False).to_numpy() for name in levels]
    counts, spec = used.y.value_counts(), MODELS[keys["model"]]
    earned = {
        "a model needs 2 or more": len(used) < 2,
        "has a single (value|class)": spec.task.has_target and len(counts) == 1,
        "(class|different values)": spec.task.has_classes and len(used) and counts.max() < 2,
        "folds need at least": periods < 2 * ("group" in keys) + 3 * ("time" in keys),
        "never vary": numbers.empty and all(len(each) == 1 for each in sizes),
        "No level has enough rows": numbers.empty and all((each >= 2).sum() < 2 for each in sizes),
        "n_clusters is": spec.name == "kmeans" and len(used) < 3,
        "n_components is": spec.name == "pca" and terms < 2,
        "apply only to two": "cutoff" in keys and len(counts) != 2,
    }
    return [words for words, holds in earned.items() if holds]


SEEDS = [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 6)) for seed in range(12 * len(MODELS))]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_crashes_or_warns_and_the_saved_pipeline_agrees(seed):
    frame, keys = awkward_case(seed)
    try:
        result = foldwise.evaluate(frame, **keys)
    except foldwise.InputError as error:
        assert any(re.search(words, str(error)) for words in causes(frame, keys)), error
        return

    json.dumps(result.to_dict(), allow_nan=False)
    assert not [finding.message for finding in result.findings.values() if "crashed" in finding.message]
    # The pipeline gets the rows as the user has them, with whole numbers and None.
    typed = result.evidence.sample.frame
    given = frame.iloc[typed.index, ::-1].drop(columns="y")
    scores, served = result.evidence.model.score(typed), result.model.predict(given)
    if result.evidence.task.has_classes:  # Equally likely classes would be called by rounding errors.
        scores, served = scores.iloc[:, -1], result.model.predict_proba(given)[:, -1]
        served = served if result.to_dict()["classes"][-1] == str(max(frame.y)) else 1 - served
    expected = scores.to_numpy(dtype=float).reshape(served.shape)
    np.testing.assert_allclose(served, expected, rtol=1e-6, atol=1e-3 * np.abs(expected).max() + 1e-9)
