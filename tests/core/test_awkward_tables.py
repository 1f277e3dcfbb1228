"""Random small and degenerate tables: each gives a result that can be stored and served, or an InputError."""

import json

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
        "levels": random.choice(np.array(["a", "b", "c", None]), n),
    }
    features = random.choice(list(columns), random.integers(1, 5), replace=False).tolist()
    noisy = x + random.choice([0, 1]) * random.normal(size=n)
    y = (
        np.digitize(noisy, [0, 1][: random.integers(1, 3)])
        if spec.task.has_classes or seed % 5 == 0
        else noisy
    )
    frame = pd.DataFrame({name: columns[name] for name in features} | {"y": y, "when": np.arange(n) // 2})
    known = [key for key in SETTINGS if key in spec.settings.model_fields and random.random() < 0.3]
    params = {key: SETTINGS[key][random.integers(len(SETTINGS[key]))] for key in known}
    params |= {key: 30 for key in ("max_iter", "max_trials") if key in spec.settings.model_fields}
    keys = {"model": spec.name, "features": features, "params": params, "folds": int(random.choice([2, 3]))}
    keys |= [{}, {}, {"group": "when"}, {"time": "when"}, {"missing": "drop"}][random.integers(5)]
    if spec.task.has_classes and len(set(y)) == 2 and random.random() < 0.3:
        keys["cutoff"] = "auto"
    return frame, keys | {"target": "y" if spec.task.has_target else None}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(144))
def test_nothing_crashes_or_warns_and_the_saved_pipeline_agrees(seed):
    frame, keys = awkward_case(seed)
    try:
        result = foldwise.evaluate(frame, **keys)
    except foldwise.InputError:
        assert len(frame) < 40 or keys.get("missing") or len(keys["features"]) < 3
        return

    json.dumps(result.to_dict(), allow_nan=False)
    assert not [finding.message for finding in result.findings.values() if "crashed" in finding.message]
    typed = result.evidence.sample.frame
    scores, served = result.evidence.model.score(typed), result.model.predict(typed)
    if result.evidence.task.has_classes:  # Equally likely classes would be called by rounding errors.
        scores, served = scores.iloc[:, -1], result.model.predict_proba(typed)[:, -1]
        served = served if result.to_dict()["classes"][-1] == str(max(frame.y)) else 1 - served
    expected = scores.to_numpy(dtype=float).reshape(served.shape)
    np.testing.assert_allclose(served, expected, rtol=1e-6, atol=1e-3 * np.abs(expected).max() + 1e-9)
