"""The published answers: NIST, the textbooks and R."""

import json
import math
from decimal import Decimal
from functools import reduce

import pytest

import foldwise
from tests.conftest import REFERENCE
from tests.sweeps import quick_at

EXPECTED = REFERENCE / "expected.json"
CASES = json.loads(EXPECTED.read_text())["cases"] if EXPECTED.exists() else []
KEYS = ("model", "target", "features", "params", "positive", "missing")


def look_up(document, path):
    return reduce(
        lambda part, key: part[int(key) if isinstance(part, list) else key], path.split("."), document
    )


def correct_digits(value, certified):
    error = abs(Decimal(value) / Decimal(certified) - 1)
    return min(-math.log10(error), 15) if error else 15


LARGE = ("default_logistic", "telco_churn", "winequality_red", "penguins_raw")
QUICK = [place for place, case in enumerate(CASES) if case["id"] not in LARGE]


@pytest.mark.parametrize("case", quick_at(QUICK, CASES), ids=lambda case: case["id"])
def test_the_published_answer_is_reproduced(case, reference):
    document = foldwise.evaluate(reference / case["file"], **{key: case.get(key) for key in KEYS}).to_dict()

    assert document["data"]["rows_used"] == case["rows_used"]
    assert not [check for check in document["checks"].values() if "crashed" in check["message"]]
    for path, expected in case["expect"].items():
        value = look_up(document, path)
        if "equals" in expected:
            assert value == expected["equals"], path
        elif expected.get("certified"):
            wanted = case["exact_digits"] - 0.5 if path.endswith("estimate") else 10
            assert correct_digits(value, expected["value"]) >= wanted, path
        else:
            assert value == pytest.approx(expected["value"], abs=expected["abs_tol"]), path


def test_the_loadings_of_the_arrests_are_those_of_prcomp(reference):
    loadings = foldwise.evaluate(reference / "usarrests.csv", model="pca").to_dict()["components"]["loadings"]

    assert list(loadings["pc1"].values()) == pytest.approx(
        [0.5358995, 0.5831836, 0.2781909, 0.5434321], abs=5e-8
    )
    assert list(loadings["pc2"].values()) == pytest.approx(
        [-0.4181809, -0.1879856, 0.8728062, 0.1673186], abs=5e-8
    )


@pytest.mark.parametrize("seed", quick_at([0], range(5)))
def test_the_iris_clusters_have_the_published_sizes_whatever_the_seed(seed, reference):
    keys = {"model": "kmeans", "exclude": "species", "params": {"standardize": False}, "seed": seed}

    clusters = foldwise.evaluate(reference / "iris.csv", **keys).to_dict()["clusters"]

    assert [cluster["size"] for cluster in clusters] == [62, 50, 38]


@pytest.mark.slow
def test_churn_is_predicted_as_well_as_a_logistic_model_can(reference):
    document = foldwise.evaluate(reference / "telco_churn.csv", target="Churn").to_dict()

    assert document["metrics"]["cv"]["roc_auc"] == pytest.approx(0.845, abs=0.003)
    assert document["verdict"] == "WARN"
