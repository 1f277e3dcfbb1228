import html
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.api import check_table
from foldwise.core.checks import CHECKS
from foldwise.core.evidence.champion_comparison import Migration
from foldwise.core.experiment import Experiment
from foldwise.reading.sources import open_table
from foldwise.report import page as report_page
from foldwise.report.page import render_report
from foldwise.report.plots import (
    OF_EVERY_TASK,
    OF_THE_TASK,
    champion,
    decisions,
    draw_plots,
    effects,
    forecasts,
)
from tests.core.checks.tables import blobs, succeeding

HOSTILE = "<b>x</b> $_$ [a](b)"
STANDING = {"name": "houses", "version": 3, "run_id": "abc123"}


def report(result, **options):
    return render_report(result, draw_plots(result), **options)


def words(page):
    body = page.split("<body>")[1].replace("</li>", " ")
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", body)).split())


@pytest.mark.filterwarnings("error")
def test_every_finding_and_plot_is_there_once_and_every_link_leads_to_one(result):
    plots = draw_plots(result)
    page = render_report(result, plots)
    ids = re.findall(r' id="([^"]+)"', page)

    expected = [f"check-{name}" for name in result.findings] + [f"plot-{p.name}" for p in plots]
    assert sorted(
        each for each in ids if each not in ("champion", "drivers", "model", "slices", "ranking")
    ) == sorted(expected)
    assert {*re.findall(r'(?:href|src)="([^"]*)"', page)} <= {"data:,", *(f"#{each}" for each in ids)}
    assert not re.search(r"\b(None|nan|np\.\w+)\b", words(page))


def test_the_layout_names_only_checks_and_plots_that_exist():
    shown_by = report_page.SHOWN_BY | report_page.ALSO_SHOWN_BY
    named = set().union(*report_page.SECTIONS.values(), *shown_by.values())
    drawn = {*OF_EVERY_TASK, *effects.NAMES, *decisions.SLICES, *champion.NAMES, *forecasts.NAMES, "by_step"}

    assert named <= drawn.union(*OF_THE_TASK.values())
    assert {*shown_by} <= {*CHECKS}


def test_it_opens_with_the_verdict_the_score_and_what_to_do(case):
    result = case("noise")
    text, metrics = words(report(result)), result.evidence.metrics
    order = [
        "Do not use this model",
        f"{metrics.cv['r2']:.3f} baseline {metrics.baseline['r2']:.3f}",
        "What drives it",
        "Where it is weak",
        "What to do next",
        "What needs attention",
        "What drives the predictions",
        "associations, not causes",
        "What was done to the data",
        "How to reproduce it",
    ]

    assert sorted(order, key=text.index) == order


def test_a_finding_stands_beside_its_plot(case):
    exhibits = report(case("outlier")).split('<div class="exhibit">')[1:]

    beside = next(each for each in exhibits if 'id="check-outliers"' in each).split("</article>")[0]

    assert 'id="plot-residuals"' in beside


def test_only_collinear_terms_are_marked_unstable(table):
    twin = table["area"] + np.random.default_rng(5).normal(0, 1, len(table))

    page = report(foldwise.evaluate(table.assign(twin=twin), target="price", model="ols"))

    assert {*re.findall(r'data-label="Term">([^<]*) †', page)} == {"area", "twin"}


def opening(result):
    return words(render_report(result, [])).split("What to do next")[0]


def test_effects_are_put_in_the_columns_own_units(table):
    frame = table.assign(villa=1.0 * (table["kind"] == "villa")).drop(columns="kind")
    result = foldwise.evaluate(frame, target="price", model="ols", params={"target_transform": "log"})
    slopes, page = result.coefficients.estimate, report(result)

    sentence = (
        r"Rows with {0} = (\S+) have a predicted price that is (\S+)% higher, compared with {0} = (\S+)\."
    )
    old, more, new = map(float, re.search(sentence.format("age"), opening(result)).groups())
    assert more == pytest.approx(100 * np.expm1(slopes["age"] * (old - new)), abs=0.06)
    of_a_villa = re.search(sentence.format("villa"), opening(result)).groups()
    assert of_a_villa == ("1", f"{100 * np.expm1(slopes['villa']):.2g}", "0")
    assert re.search(rf">villa \(1 vs 0\)</td><td[^>]*>{slopes['villa']:.4g}<", page)


def test_the_first_screen_says_what_is_missed_and_what_that_costs(case):
    result = case("decided")
    rows, text = result.out_of_fold, opening(result)
    recall = (rows.prediction[rows.actual == "top"] == "top").mean()
    precision = (rows.actual[rows.prediction == "top"] == "top").mean()

    assert f"Recall is {recall:.0%}: of the rows with price = top, the model finds {recall:.0%}." in text
    assert f"Precision is {precision:.0%}: of the rows predicted top, {precision:.0%} are top." in text
    assert "The ROC AUC means" in text and "compared with 0.500 for flagging every row" in text
    assert "0.5, in use" in words(report(result)) and ", lowest cost" in words(report(result))


def test_the_first_screen_names_a_weak_slice_and_only_a_weak_one(case):
    assert re.search(
        r"Where kind is villa \(\d+ rows, \d+% of all\), the average error \(MAE\) is 2\d",
        opening(case("weak slice")),
    )
    assert "not significantly worse in any large slice" in opening(case("ridge"))


def test_columns_that_overlap_are_read_together_and_have_one_vif(table):
    twin = table["area"] + np.random.default_rng(5).normal(0, 2, len(table))
    frame = table.assign(twin=twin.mask(table.index < 1))
    result = foldwise.evaluate(frame, target="price", model="ols")

    together = "area and twin are closely related, so their effects cannot be separated."
    assert f"{together} In the data, price averages" in opening(result)
    quoted = re.search(r"\(VIF\) of ([\d.]+\d)", result.findings["collinearity"].message)[1]
    assert f'data-label="Adjusted VIF">{float(quoted):.3g}<' in report(result)
    assert f"{result.to_dict()['coefficients']['area']['vif']:.3g}" != f"{float(quoted):.3g}"


def test_the_odds_ratio_of_a_number_of_two_values_says_that_it_is_for_the_step(table):
    frame = table.assign(large=(table["area"] > table["area"].median()) * 1)
    frame["dear"] = table["price"] > table["price"].median()
    result = foldwise.evaluate(frame, target="dear", features=["large", "age"])
    stored = result.to_dict()["coefficients"]["large"]

    shown = re.search(
        r'large \(1 vs 0\)</td><td data-label="Odds ratio per SD or level">([\d.]+)', report(result)
    )

    assert float(shown[1]) == pytest.approx(np.exp(stored["estimate"]), rel=5e-3)
    assert stored["odds_ratio"] == pytest.approx(np.exp(stored["estimate"] * frame.large.std(ddof=0)))


def test_a_rare_level_is_no_headline(table):
    frame = table.assign(pool=np.where(table.index < 2, "yes", "no"))
    result = foldwise.evaluate(
        frame.assign(price=frame.price + 90 * (frame.pool == "yes")), target="price", model="ols"
    )

    assert "pool" not in opening(result).split("What drives it")[1].split("Where it is weak")[0]
    assert re.findall(r'data-label="Term">([^<]*)', report(result))[0] == "area"


def test_a_rule_does_not_deny_levels_once_it_names_one():
    random = np.random.default_rng(0)
    town = random.choice(list("abcd"), 400, p=[0.4, 0.3, 0.2, 0.1])
    frame = pd.DataFrame({"town": town, "y": pd.Series(town).map({"a": 9, "b": 5, "c": 1, "d": 0}) + 0.0})

    rules = re.findall(
        r'data-label="Rule">([^<]*)', report(foldwise.evaluate(frame, target="y", model="regression_tree"))
    )

    assert rules[:2] == ["town is a", "town is b"]


def test_segments_are_profiled_and_their_migration_is_shown(case, table):
    result = case("profiled segments")
    prices = table.price.groupby(result.predict(table).prediction).mean()
    comparison = replace(
        case("challenger").evidence.champion_comparison,
        head_to_head=None,
        migration=Migration(((70, 30), (1, 99))),
    )
    moved = replace(result, evidence=replace(result.evidence, champion_comparison=comparison))

    shown = re.search(r'>price</td><td data-label="Segment 0">([\d.]+)', report(result))[1]
    assert float(shown) == pytest.approx(prices[0], abs=0.5)
    assert "16% of the rows changed segment" in opening(moved)
    assert 'data-label="Moved">30 to segment 1<' in report(moved)


def test_the_segments_that_rows_moved_between_are_listed_once():
    table = blobs()
    keys = {"target": None, "model": "kmeans", "folds": 2}
    keys["rules"] = "classic"
    result = succeeding(table, table, keys | {"params": {"n_clusters": 2}}, **keys, params={"n_clusters": 3})

    page = render_report(result, [])

    assert result.evidence.champion_comparison.diff.moves.switches
    assert page.count('class="words">In version') == 1
    assert not re.search(r'<th scope="col" class="words">This model</th>\s*<th[^>]*>Rows<', page)


def test_it_shows_the_change_from_the_champion(case):
    section = words(report(case("challenger"))).split("The change from the champion")[1]

    assert "Version 7" in section and "area has a mean of" in section
    assert "The change from the champion" not in report(case("ridge"))


@pytest.mark.parametrize(
    ("decision", "said", "ending"),
    [
        ({}, "", " --version 3"),
        ({"champion": True, "reason": "It is the first."}, "is the champion. It is the first.", "</pre>"),
        ({"champion": False}, "is not the champion.", " --version 3"),
    ],
)
def test_the_next_command_scores_with_this_version(case, decision, said, ending):
    page = re.sub("</?span[^>]*>", "", report(case("ridge"), registry=STANDING | decision))

    assert f"foldwise predict houses NEW_ROWS.csv --out scores.csv{ending}" in page
    assert said in page and "foldwise reproduce houses --version 3" in page


@pytest.mark.parametrize(
    "name", ["hostile", "hostile tree", pytest.param("hostile segments", marks=pytest.mark.slow), "waived"]
)
def test_markup_in_names_and_reasons_stays_text(case, name):
    page = report(case(name))

    assert HOSTILE in words(page)
    assert not re.search("<b>|<script|\x1b", page)


def test_it_holds_no_secret_and_no_cell_of_a_column_set_aside(table):
    frame = table.assign(email=[f"person{k}@example.com" for k in range(len(table))])
    keys = {"name": "houses", "target": "price", "webhook": "https://hooks.example/SECRET"}
    experiment = Experiment.parse(keys | {"source": "postgresql://ann:SECRET@db.example/shop"})
    with open_table(experiment.changed(source="houses.csv"), frame) as opened:
        page = report(check_table(opened, experiment))

    assert "postgresql://ann@db.example/shop" in page
    assert "SECRET" not in page and "@example.com" not in page


def test_its_size_does_not_grow_with_the_table():
    def size(n):
        x, noise = np.random.default_rng(0).normal(size=(2, n))
        return len(report(foldwise.evaluate(pd.DataFrame({"x": x, "y": 3 * x + noise}), target="y", folds=2)))

    assert size(100_000) < 1.1 * size(5_000) < 300_000


def test_a_notebook_shows_the_report_in_a_frame_of_its_own(case):
    frame = re.fullmatch(r'<iframe [^<>]*srcdoc="([^"<>]*)"[^<>]*></iframe>', case("hostile")._repr_html_())

    assert words(html.unescape(frame[1])) == words(report(case("hostile")))


@pytest.mark.slow
def test_drawing_and_writing_import_nothing_heavy():
    script = "import sys, foldwise.report.page, foldwise.report.terminal; print(*sys.modules)"

    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout

    assert not {"matplotlib", "sklearn", "duckdb", "mlflow", "dagster"} & {*loaded.split()}


def test_relativities_stand_with_their_intervals_on_their_own_scale(case):
    van = case("claims").to_dict()["coefficients"]["kind[van]"]

    text = words(report(case("claims")))

    assert f"{van['relativity']:.4g}{np.exp(van['ci_low']):.4g} to {np.exp(van['ci_high']):.4g}" in text
    assert "multiplies the expected claims per years" in text
