"""Dates, codes, text and places as they are shown, each checked against planted effects or `predict`."""

import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest

from foldwise.report import tables
from foldwise.report.column_effects import column_in_words
from foldwise.report.page import render_report
from foldwise.report.plots import draw_plots
from tests.core.interpretation.results import unchecked

FILLERS = ["box", "lid", "cup", "mat", "rug", "pan", "pot", "jar"]


def orders(n):
    random = np.random.default_rng(0)
    hours = random.integers(0, 24 * 700, n)
    ordered = pd.Timestamp("2022-01-01") + pd.to_timedelta(hours, "h")
    wait = random.integers(1, 30, n)
    sku = random.integers(0, 150, n)
    tone = random.choice(["superb", "awful", "plain"], n)
    lat = random.uniform(50, 52, n)
    lon = random.uniform(4, 7, n)
    y = hours / 24 / 20 + 20 * (ordered.hour == 17) + 30 * ((ordered.hour < 6) & (ordered.day_of_week > 4))
    y += 40 * (sku == 7) + random.normal(0, 5, 150)[sku] + 12 * (tone == "superb") - 12 * (tone == "awful")
    y += 15 * (lat > 51) + wait + random.normal(0, 2, n)
    return pd.DataFrame(
        {
            "ordered": ordered,
            "due": ordered.normalize() + pd.to_timedelta(wait, "D"),
            "sku": [f"S{each}" for each in sku],
            "note": [" ".join([each, *random.choice(FILLERS, 8)]) for each in tone],
            "lat": lat,
            "lon": lon,
            "y": y,
        }
    )


@pytest.fixture(scope="module", params=["additive", pytest.param("boosting", marks=pytest.mark.slow)])
def result(request):
    params = {"max_iter": 80, "learning_rate": 0.15} if request.param == "boosting" else {}
    return unchecked(orders(2_000), target="y", model=request.param, params=params, folds=2)


def predicted(result, **cells):
    """Return the predictions for one training row with some cells changed."""
    rows = orders(1).iloc[[0] * len(next(iter(cells.values())))].assign(**cells)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return result.predict(rows)["prediction"].to_numpy()


def test_the_json_finds_each_planted_effect(result):
    document = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    hours = document["effects"]["ordered: time of day"]
    assert hours["part"] == "time of day"
    assert hours["points"][np.argmax(hours["values"][:24])] == 17
    assert document["effects"]["ordered: weekday"]["points"][0] == "Monday"
    assert document["effects"]["days from ordered to due"]["columns"] == ["due", "ordered"]

    sku = document["effects"]["sku"]
    assert sku["points"][0] == "S7"
    assert sku["rows"][0] == (orders(2_000)["sku"] == "S7").sum()
    assert len(sku["points"]) + sku["left_out"] == 150

    words = document["words"]["note"]
    assert (words["words"][0], words["words"][-1], words["typical_length"]) == ("superb", "awful", 9)
    assert words["rows"][0] == orders(2_000)["note"].str.contains("superb").sum()

    [place] = document["places"]
    is_north = np.array(place["latitudes"]) > 51
    values = np.array(place["values"])
    assert values[is_north].mean() - values[~is_north].mean() == pytest.approx(15, abs=3)
    assert document["data"]["columns"]["note"]["used_as"] == ["words"]


def test_the_page_draws_each_and_says_how_it_is_treated(result):
    plots = draw_plots(result)
    titles = {plot.title for plot in plots}
    assert titles >= {
        "ordered: time of day",
        "days from ordered to due",
        "sku",
        "note: words",
        "lat with lon",
    }
    assert "Could not draw" not in render_report(result, plots)
    treatments = {row[0]: row[3] for row in tables.columns(result.evidence).rows}
    assert treatments["lat"] == "Forms a location together with lon"
    assert "150 levels" in treatments["sku"]


@pytest.mark.parametrize("result", ["additive"], indirect=True)
def test_the_additive_models_figures_are_those_of_its_predictions(result):
    document = result.to_dict()
    words = document["words"]["note"]
    with_word, without = predicted(result, note=["superb" + " unseen" * 8, "unseen " * 9])
    assert with_word - without == pytest.approx(words["values"][0])

    sentence = column_in_words(result, "sku")
    pattern = r"Rows with sku = (\w+) have a predicted y that is (\S+) higher, compared with sku = (\w+)\."
    high, gap, low = re.fullmatch(pattern, sentence).groups()
    assert -np.diff(predicted(result, sku=[high, low]))[0] == pytest.approx(float(gap), rel=0.01)

    # 28 years on, the calendar repeats.
    late = pd.to_datetime(["2024-06-01", "2052-06-01"])
    yearly = np.diff(predicted(result, ordered=late, due=late))[0] / 28
    said = [re.search(r"at (\S+) a year", column_in_words(result, name)) for name in ("ordered", "due")]
    assert sum(float(each[1]) for each in said if each) == pytest.approx(yearly, rel=0.01)
    assert yearly == pytest.approx(365.25 / 20, rel=0.2)

    plots = draw_plots(result)
    assert any("dashed line" in plot.caption for plot in plots)
    heat_map = next(plot for plot in plots if plot.name == "pair_1")
    assert "Saturday" in heat_map.svg
    assert "06:00" in heat_map.svg


def test_a_long_text_is_cut_in_an_adverse_reason(result):
    rows = orders(50).assign(note="awful\n" * 2 + "x" * 5_000)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scores = result.predict(rows, adverse="low", reasons=1)
    values = scores.loc[scores["adverse_1"] == "note", "adverse_1_value"]
    assert set(values) == {"awful awful " + "x" * 107 + "…"}
