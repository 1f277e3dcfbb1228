"""What a reviewer reads on the page: misses, costs, colours, years and remedies."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.cli.request import parse_request
from foldwise.core.evidence.champion_comparison import Migration
from foldwise.core.wording import column_amounts, told_apart
from foldwise.report.costs import costs_in_words
from foldwise.report.decision_tables import migration
from foldwise.report.plots import draw_plots, scales
from foldwise.report.plots.canvas import Pen
from foldwise.report.presentations.rows import score_in_words
from foldwise.report.weakness import weakness_in_words
from tests.core.interpretation.results import unchecked
from tests.core.interpretation.test_blind_spots import customers
from tests.report.test_page import opening, report, words

COSTS = {"target": "left", "costs": {"false_positive": 1, "false_negative": 5}, "metric": "cost"}


@pytest.fixture(scope="module")
def churn():
    return foldwise.evaluate(customers(), **COSTS)


def test_the_first_screen_names_the_blind_spot_and_a_table_gives_recall_by_slice(churn):
    left = customers().query("left == 'yes'").contract.value_counts()
    missed = left["one year"] + left["two years"]

    assert f"contract is not monthly, the model finds 0 of the {missed} rows with left = yes" in opening(
        churn
    )
    assert "not significantly worse" not in opening(churn)
    assert re.search(
        rf"Recall by contract.*two years0 of {left['two years']}0.0%0.0% to ", words(report(churn))
    )


@pytest.mark.slow
def test_one_named_slice_that_is_off_by_chance_among_many_is_no_headline():
    frame = customers().assign(branch=[f"b{k % 30}" for k in range(3_000)])
    keys = {"target": "left", "features": ["contract", "calls"], "slices": "branch", "folds": 2}
    sound = unchecked(frame, **keys)
    frame.loc[frame.branch == "b7", "left"] = "yes"

    assert any(each.is_off for each in sound.interpretation.slices["branch"])
    assert "no significant bias in any slice of branch" in [*weakness_in_words(sound)][-1]
    assert "Where branch is b7, 100%" in [*weakness_in_words(unchecked(frame, **keys))][-1]


def test_a_cutoff_set_by_hand_is_judged_by_what_it_costs(churn):
    rows, text = churn.out_of_fold, " ".join(costs_in_words(churn))
    advised, cost = map(
        float, re.search(r"A cutoff of (\S+) instead of 0.5 would have cost (\S+) per row", text).groups()
    )
    is_flagged, has_left = rows.probability >= advised, rows.actual == "yes"
    followed = foldwise.evaluate(customers(), **COSTS, cutoff=advised)

    assert cost == pytest.approx(((is_flagged & ~has_left) + 5 * (~is_flagged & has_left)).mean(), abs=0.005)
    assert f"The cutoff of {advised} gives about the lowest cost" in opening(followed)
    assert "Set cutoff" not in opening(followed)


@pytest.mark.parametrize("cutoff", [0.5, 0.172])
def test_each_constant_policy_is_named_with_its_own_cost(cutoff):
    frame = customers(1_000)
    rate = (frame.left == "yes").mean()

    text = score_in_words(unchecked(frame, **COSTS, cutoff=cutoff).evidence)

    assert f"{5 * rate:.3f} for always predicting no and {1 - rate:.3f} for always predicting yes." in text


def test_weights_can_make_the_rarer_class_the_baseline():
    frame = customers(600)
    frame["spend"] = np.where(frame.left == "yes", 9.0, 1.0) * frame.spend

    assert "always predicting yes" in score_in_words(unchecked(frame, target="left", weight="spend").evidence)


@pytest.mark.slow
def test_a_class_has_one_colour_in_every_plot_and_a_colour_one_class(case):
    result = case("long classes")
    pairs, plots = set(), set()
    for plot in draw_plots(result):
        for label in result.evidence.model.features.classes:
            # In a legend, a stroke and then its label.
            for colour in re.findall(rf'stroke="(#\w+)"[^>]*/><text [^>]*fill="#515c6b">{label}<', plot.svg):
                pairs.add((label, colour))
                plots.add(plot.name)

    assert {"roc", "effect_1", "odds_ratios"} <= plots
    assert len(pairs) == len(dict(pairs)) == len({colour for _, colour in pairs}) > 7


def test_classes_beyond_the_colours_still_differ_as_lines_and_as_dots():
    pens = [Pen.nth(k) for k in range(36)]

    assert (
        len({(pen.colour, pen.dash) for pen in pens}) == len({(pen.colour, pen.shape) for pen in pens}) == 36
    )


def test_years_take_no_thousands_separator_and_other_numbers_keep_it():
    random = np.random.default_rng(0)
    built = random.integers(1872, 2011, 300)
    frame = pd.DataFrame({"built": built, "price": 90 * built + random.normal(0, 900, 300)})
    result = foldwise.evaluate(frame, target="price", model="ridge", slices="built")

    assert not re.findall(r"(?<![\d,])(?:1,[89]|2,0)\d\d(?![\d,])", words(report(result)))
    assert [text for _, text in scales.linear("sold", 2006, 2010).ticks] == [*map(str, range(2006, 2011))]
    assert told_apart([1952.4, 2003.1]) == column_amounts(1952.4, 2003.1) == ["1952", "2003"]
    assert column_amounts(1952, 12_000) == ["1,952", "12,000"]


def test_a_migration_lists_where_each_segment_went():
    table = migration(3, Migration(((70, 4, 26), (0, 50, 0), (0, 0, 0), (1_200, 0, 0))))

    assert table.rows == [
        ("Segment 0", "100", "70 (70%)", "26 to segment 2; 4 to segment 1"),
        ("Segment 1", "50", "50 (100%)", "none"),
        ("Segment 2", "0", "0", "none"),
        ("Segment 3", "1,200", "0 (0%)", "1,200 to segment 0"),
    ]


@pytest.mark.parametrize("source", ["t.csv --target y", "e.yaml"])
def test_a_remedy_writes_the_report_anew(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("e.yaml").write_text("source: t.csv\ntarget: y\n")
    invocation = parse_request(source.split()).invocation("check", Path("my page.html"))

    assert shlex.split(invocation.command({"folds": 3}))[-4:] == ["--folds", "3", "--report", "my page.html"]
    assert "--report" not in invocation.register  # `run` has no such flag.


@pytest.mark.parametrize("shape", ["levels", "numbers"])
def test_a_pair_of_many_long_levels_fits_a_printed_sheet(shape):
    random = np.random.default_rng(0)
    area, kind = random.integers(12, size=(2, 4_000))
    frame = pd.DataFrame({"area": [f"A neighbourhood with a rather long name, {k}" for k in area]})
    frame["kind"] = [f"Building type {k}" for k in kind] if shape == "levels" else kind * 1.0
    frame["price"] = 1e4 * ((area - 5.5) * (kind - 5.5) + random.normal(size=4_000))
    result = unchecked(frame, target="price", model="additive", folds=2)

    [pair] = [plot for plot in draw_plots(result) if plot.name == "pair_1"]

    assert int(re.search(r'height="(\d+)"', pair.svg)[1]) < 700
