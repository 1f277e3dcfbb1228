"""The manual's worked examples run, and give what it says."""

import re
from pathlib import Path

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


def test_a_credit_scorecard(example):
    found = example("A credit scorecard")
    metrics, letters, document = found["metrics"], found["letters"], found["scorecard"].to_dict()

    assert document["verdict"] != "FAIL"
    assert (metrics["gini"], metrics["ks"]) == pytest.approx((0.68, 0.54), abs=0.015)
    assert document["cutoff"] == pytest.approx(1 / 6, abs=0.04)
    (at_a_half,) = [row["cost"] for row in metrics["cutoffs"] if row["cutoff"] == 0.5]
    assert metrics["cv"]["cost"] / at_a_half == pytest.approx(0.6, abs=0.05)
    assert "Actual and expected by Marital" in found["report"] and "Marital" not in document["importance"]
    assert letters.adverse_1_value[letters.prediction == "bad"].notna().all()


def test_insurance_pricing(example):
    found = example("Insurance pricing")

    assert found["tariff"].importance.index[0] == "Age"
    assert found["relativities"][["Age[<25]", "Group[>2l]"]].tolist() == pytest.approx(
        [1.71, 1.76], abs=0.005
    )
    assert [each["ratio"] for each in found["by_age"]] == pytest.approx([1] * 4, abs=0.1)


def test_house_prices(example):
    found = example("House prices")
    document, offers = found["prices"].to_dict(), found["offers"]

    assert document["metrics"]["cv"]["mae"] < 19_000
    assert {*found["ranked"].index[:2]} == {"Gr_Liv_Area", "Year_Built"}
    assert found["weak"]["fault"] == "bias" and found["weak"]["rule"] in found["report"]
    assert {*found["weak"]["columns"]} - {*found["columns"]}, found["weak"]["rule"]
    assert ((offers.prediction_low < offers.prediction) & (offers.prediction < offers.prediction_high)).all()
    assert document["intervals"]["coverage"] == pytest.approx(0.9, abs=0.02)
