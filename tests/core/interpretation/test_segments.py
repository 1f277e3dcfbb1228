"""Segments: their descriptions, profiles, number and migration."""

import numpy as np
import pandas as pd
import pytest

from tests.core.checks.tables import succeeding
from tests.core.interpretation.results import unchecked


def customers(n=600, seed=0):
    random = np.random.default_rng(seed)
    online = random.random(n) < 0.7
    frame = pd.DataFrame(
        {"internet": np.where(online, "yes", "no"), "spend": random.normal(40 + 30 * online, 9)}
    )
    for service in ("backup", "security", "television"):
        frame[service] = np.where(online, random.choice(["yes", "no"], n), "no internet")
    return frame.assign(left=1.0 * (random.random(n) < 0.1 + 0.3 * online), plan=random.choice(["a", "b"], n))


def test_segments_are_profiled_by_the_columns_that_were_kept_out():
    frame = customers()
    result = unchecked(frame, model="kmeans", exclude=["left", "plan"], folds=2)
    groups = frame.groupby(result.predict(frame).prediction)

    for cluster, (_, rows) in zip(result.to_dict()["clusters"], groups, strict=True):
        assert cluster["profile"]["left"] == pytest.approx(rows.left.mean())
        assert cluster["profile"]["plan"] == pytest.approx(rows.plan.value_counts(normalize=True).to_dict())


def test_one_fact_fills_one_slot():
    result = unchecked(customers(), model="kmeans", exclude=["left", "plan"], folds=2)

    (offline,) = [each for each in result.to_dict()["clusters"] if each["center"]["internet[no]"] > 0.9]
    assert offline["description"].count("internet") == 1
    assert "low spend" in offline["description"]


@pytest.mark.parametrize("count", [4, 9])
def test_no_two_segments_share_a_description(count):
    frame = pd.DataFrame({"x": 1_000 + np.random.default_rng(0).normal(0, 0.01, 500)})
    result = unchecked(frame, model="kmeans", params={"n_clusters": count}, folds=2)

    assert len({each["description"] for each in result.to_dict()["clusters"]}) == count


@pytest.mark.parametrize(
    ("params", "tried", "chosen"),
    [
        ({"max_clusters": 5}, [2, 3, 4, 5], 4),
        ({"min_clusters": 5, "max_clusters": 6}, [5, 6], 5),
        ({"max_clusters": 5, "min_cluster_size": 0.1}, [2, 3, 4, 5], 3),
        ({"max_clusters": 5, "min_cluster_size": 40}, [2, 3, 4, 5], 3),
    ],
)
def test_auto_keeps_to_its_range_and_smallest_size(params, tried, chosen):
    centres = np.repeat([[0, 0], [10, 0], [0, 10], [14, 6]], [100, 100, 100, 20], axis=0)
    frame = pd.DataFrame(centres + np.random.default_rng(0).normal(0, 0.6, centres.shape), columns=["a", "b"])
    keys = {"model": "kmeans", "params": {"n_clusters": "auto", **params}, "folds": 2}
    tuning = unchecked(frame, **keys).to_dict()["tuning"]

    assert [point["n_clusters"] for point in tuning["curve"]] == tried
    assert tuning["chosen"]["n_clusters"] == chosen
    assert all(point["silhouette"] == pytest.approx(1 - point["validation"]) for point in tuning["curve"])


@pytest.mark.parametrize(("count", "status"), [(2, "PASS"), (4, "WARN")])
def test_a_retraining_that_moves_many_rows_warns_and_counts_them(count, status):
    frame = customers()[["internet", "spend"]]
    keys = {"target": None, "model": "kmeans", "folds": 2}
    before = keys | {"params": {"n_clusters": 2}}
    result = succeeding(frame, frame, before, **keys, params={"n_clusters": count})
    migration = result.to_dict()["migration"]

    then = unchecked(frame, **before).predict(frame).prediction
    now = result.evidence.model.score(frame).prediction
    assert migration["counts"] == pd.crosstab(then, now).to_numpy().tolist()
    assert migration["moved"] == pytest.approx((then != now).mean()) == result.findings["challenger"].value
    assert result.findings["challenger"].status == status
