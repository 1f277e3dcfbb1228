"""The manual's pages on the statistics agree with the code."""

import re
from pathlib import Path

import pytest

import foldwise
from foldwise.core.experiment import Experiment
from foldwise.core.models.catalogue import MODELS
from tests.scoring.test_new_terms import trained_with
from tests.tables import houses, keys_for

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def run_examples(page):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", text(page), re.S):
        exec(example, names)
    return names


def test_the_example_of_a_new_model_works_once_registered(monkeypatch):
    monkeypatch.setitem(MODELS, "nonnegative", run_examples("architecture.md")["NONNEGATIVE"])

    coefficients = foldwise.evaluate(houses(), **keys_for("nonnegative")).to_dict()["coefficients"]

    assert coefficients["age"]["estimate"] == 0
    assert coefficients["area"]["estimate"] == pytest.approx(2, abs=0.2)


def test_the_example_of_a_new_term_works_once_registered():
    result = trained_with(run_examples("architecture.md")["Swell"](), model="ols", missing="drop")

    assert result.coefficients.estimate["sin(phase)*height"] == pytest.approx(5, abs=0.1)


def test_the_example_of_events_finds_that_recent_buyers_lapse_less():
    assert run_examples("events.md")["result"].to_dict()["metrics"]["cv"]["roc_auc"] > 0.6


def test_every_key_model_and_setting_is_documented():
    settings = {name for spec in MODELS.values() for name in (spec.name, *spec.settings.model_fields)}

    assert not [name for name in settings if not re.search(rf"`{name}[`=]", text("models.md"))]
    assert not [key for key in Experiment.model_fields if f"`{key}`" not in text("experiments.md")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                anchor
            )
