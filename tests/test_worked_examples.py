"""The manual's worked examples run, and give what it says."""

import re
import shlex
from html import unescape
from pathlib import Path

import pandas as pd
import pytest

PAGE = (Path(__file__).resolve().parents[1] / "docs" / "examples.md").read_text(encoding="utf-8")


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(heading):
        exec(re.search(rf"## {heading}\n.*?```python\n(.*?)```", PAGE, re.S)[1], names := {})
        (report,) = tmp_path.glob("*.html")
        return names | {"report": report.read_text(encoding="utf-8")}

    return run


@pytest.mark.slow
def test_a_credit_scorecard(example):
    found = example("A credit scorecard")
    metrics, letters, document = found["metrics"], found["letters"], found["scorecard"].to_dict()

    assert document["verdict"] != "FAIL"
    assert (metrics["gini"], metrics["ks"]) == pytest.approx((0.68, 0.54), abs=0.015)
    assert document["cutoff"] == pytest.approx(1 / 6, abs=0.04)
    (at_a_half,) = [row["cost"] for row in metrics["cutoffs"] if row["cutoff"] == 0.5]
    assert metrics["cv"]["cost"] / at_a_half == pytest.approx(0.6, abs=0.05)
    assert "Actual and predicted by Marital" in found["report"] and "Marital" not in document["importance"]
    assert letters.adverse_1_value[letters.prediction == "bad"].notna().all()


def test_insurance_pricing(example):
    found = example("Insurance pricing")

    assert found["tariff"].importance.index[0] == "Age"
    assert found["relativities"][["Age[<25]", "Group[>2l]"]].tolist() == pytest.approx(
        [1.71, 1.76], abs=0.005
    )
    assert [each["ratio"] for each in found["by_age"]] == pytest.approx([1] * 4, abs=0.1)


@pytest.mark.slow
def test_house_prices(example):
    found = example("House prices")
    document, offers = found["prices"].to_dict(), found["offers"]

    assert document["metrics"]["cv"]["mae"] < 19_000
    assert {*found["ranked"].index[:2]} == {"Gr_Liv_Area", "Year_Built"}
    assert found["weak"]["fault"] == "bias" and found["weak"]["rule"] in found["report"]
    assert {*found["weak"]["columns"]} - {*found["columns"]}, found["weak"]["rule"]
    assert ((offers.prediction_low < offers.prediction) & (offers.prediction < offers.prediction_high)).all()
    assert document["intervals"]["coverage"] == pytest.approx(0.9, abs=0.02)


@pytest.mark.slow
def test_signing_off_a_mortgage_model(tmp_path, monkeypatch):
    from tests.pipeline.desk import Desk

    monkeypatch.chdir(tmp_path)
    desk = Desk(tmp_path)
    code, commands = re.search(r"## Signing off.*?```python\n(.*?)```.*?```sh\n(.*?)```", PAGE, re.S).groups()
    exec(code, {})
    runs = [desk(*shlex.split(line)[1:], "--json") for line in commands.splitlines()]

    assert [ran.status for ran in runs] == [0] * 6
    first, _, second, diff, _, _ = (ran.json for ran in runs)
    assert second["registry"]["waiting"] and desk.champion("mortgages") == 1
    assert second["metrics"]["cv"]["roc_auc"] > first["metrics"]["cv"]["roc_auc"]
    assert diff["columns"]["added"] == ["afam"] and diff["flips"]["rows"] == 79
    flips = {
        each["group"]: (each["to_positive"], each["to_negative"]) for each in diff["moves"]["groups"]["afam"]
    }
    assert flips == {"no": (42, 1), "yes": (0, 36)}
    assert pd.read_csv("changed.csv").afam.value_counts().to_dict() == {"no": 43, "yes": 36}
    assert second["coefficients"]["afam[yes]"]["odds_ratio"] == pytest.approx(0.5, abs=0.02)

    assert [each["checks"]["fairness"]["status"] for each in (first, second)] == ["WARN", "WARN"]
    ratios = [diff[side]["selection_ratios"]["afam"] for side in ("before", "after")]
    assert ratios == pytest.approx([0.71, 0.59], abs=0.005)
    groups = second["metrics"]["fairness"]["afam"]["groups"]
    assert [each["selection_rate"] for each in groups] == pytest.approx([0.91, 0.54], abs=0.005)
    assert [each["false_negative_rate"] for each in groups] == pytest.approx([0.05, 0.35], abs=0.005)
    page = unescape(Path("mortgages.html").read_text(encoding="utf-8"))
    assert "This model adds the feature afam." in page and "a selection ratio of 0.59" in page
    assert "Where afam is yes, 36 of 339 decisions differ: all changed to approved = no." in page
