"""What differs between two versions, checked against each version's own predictions."""

import io
import json
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from scipy.special import logit

import foldwise
from foldwise.core import evaluation, serialization
from foldwise.core.diff import diff_versions
from foldwise.core.diff.changed_meanings import pair_to_diff
from foldwise.core.diff.moves import moved_rows
from foldwise.core.diff.same_rows import stored_predictions
from foldwise.core.evidence.version_diff import VersionDiff
from foldwise.core.monitoring.versions.pair import VersionPair
from foldwise.core.result_json.diff import diff_document
from foldwise.report import changed_effects
from foldwise.report.page import render_report
from foldwise.report.plots import draw_plots
from foldwise.report.version_diff import for_terminal, headlines
from foldwise.report.version_names import VersionNames
from foldwise.scoring import Scorer
from tests.core.checks.tables import amounts, answers, blobs, measured, succeeding
from tests.sweeps import slow

VERSION_NAMES = VersionNames("version 1", "version 2", "y")
AMOUNTS = amounts(400)
ANSWERS = answers(600)
IN_THE_NORTH = "(region = 'north')::int"
THOUSANDTHS = "SELECT * REPLACE (a * 1000 AS a) FROM source"


@cache
def plain_model_of_amounts():
    return measured(AMOUNTS, folds=2)


def trained(frame, **keys):
    if frame is AMOUNTS and not keys:
        return plain_model_of_amounts()
    return measured(frame, folds=2, **keys)


def diffed(before, after):
    """The diff as it is stored and read back, once it is known to print and to make strict JSON."""
    file = io.BytesIO()
    serialization.save(diff_versions(pair_to_diff(before, after)), file)
    diff = serialization.load(VersionDiff, file)
    json.dumps(diff_document(diff, {}), allow_nan=False)
    console = Console(file=io.StringIO())
    for part in for_terminal(diff, {}, VERSION_NAMES):
        console.print(part)
    return diff


def predicted(evidence, frame):
    """What `predict` gives for the source's rows."""
    scorer = Scorer(evidence)
    with scorer.open(frame, evidence.experiment.read) as table:
        return pd.concat(scorer.batches(table), ignore_index=True)


def said(diff):
    return " ".join(headlines(diff, VERSION_NAMES))


def is_shown_as(value, text, rel):
    """Return whether a figure such as +3.2, or a factor or the bound on one, is true of the value."""
    figure = float(text.lstrip("<>\u00d7").replace(",", ""))
    if text[0] in "<>":
        return value > figure if text[0] == ">" else value < figure
    return figure == pytest.approx(value, rel=rel)


def test_flips_by_group_are_those_of_the_two_models_predictions():
    table = ANSWERS.assign(w=1 + ANSWERS.index % 3, b=ANSWERS.b.where(ANSWERS.index % 9 > 0))
    before = trained(table, protected="region", weight="w")
    after = trained(table, weight="w", cutoff=0.45)

    diff = diffed(before, after)

    then, now = (predicted(each, table).prediction == "yes" for each in (before, after))
    document = diff_document(diff, {})
    assert (document["columns"]["added"], document["columns"]["removed"]) == (["region"], [])
    assert document["compared"] == {"on": "after", "rows": 600}
    counts = [document["flips"][key] for key in ("rows", "to_positive", "to_negative")]
    assert counts == [(then != now).sum(), (now & ~then).sum(), (then & ~now).sum()] and min(counts) > 0
    for group in diff.moves.groups["region"]:
        own = table.region == group.group
        assert (group.to_positive, group.to_negative) == ((now & ~then)[own].sum(), (then & ~now)[own].sum())
        assert (group.before, group.after) == pytest.approx((then[own].mean(), now[own].mean()))
    pair = VersionPair(before, after)
    assert (
        sorted(moved_rows(pair, stored_predictions(pair)).row) == (np.flatnonzero(then != now) + 1).tolist()
    )
    assert document["settings"]["cutoff"] == {"before": 0.5, "after": 0.45}
    assert "It now learns from region, which is protected." in said(diff)


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        (
            {"protected": "region"},
            {"query": f"SELECT *, {IN_THE_NORTH} AS z FROM source", "exclude": "region"},
            "z",
        ),
        slow(
            {},
            {
                "query": f"SELECT *, {IN_THE_NORTH} AS z FROM source",
                "protected": "region",
                "features": ["a", "z"],
            },
            "z",
        ),
        (
            {"protected": "region"},
            {"query": f"SELECT * REPLACE (b + {IN_THE_NORTH} AS b) FROM source", "exclude": "region"},
            "b",
        ),
    ],
    ids=["no longer protected", "named in features", "redefined"],
)
def test_a_feature_that_the_query_newly_computes_from_a_protected_column_is_named(first, second, name):
    after = trained(ANSWERS, **second)

    diff = diffed(trained(ANSWERS, **first), after)

    assert diff_document(diff, {})["columns"]["from_protected"] == {name: ["region"]}
    assert f"learns from {name}, which the query computes from the protected column region." in said(diff)
    assert name == "b" or name in [change.name for change in diff.effects]
    assert diffed(after, after).columns.from_protected == {}


def test_another_positive_class_or_spelling_is_no_change():
    shouted = ANSWERS.assign(region=ANSWERS.region.str.upper(), y=ANSWERS.y.str.upper())

    diff = diffed(trained(ANSWERS), trained(shouted, positive="NO"))

    assert diff.moves.changed == 0 and diff.moves.movements[0].largest < 1e-6
    assert all(change.size < 1e-5 and not change.is_reversed for change in diff.effects)


@pytest.mark.parametrize(
    ("first", "second", "basis"),
    [
        ({}, {"query": "SELECT * EXCLUDE (c) FROM source"}, "before"),
        ({}, {"query": THOUSANDTHS, "exclude": "c"}, "shared"),
        slow({}, {"query": "SELECT * REPLACE (ln(a) AS a) FROM source ORDER BY b"}, "shared"),
        ({"query": THOUSANDTHS}, {"query": f"{THOUSANDTHS} WHERE b > 0", "exclude": "c"}, "after"),
        ({}, {"model": "sklearn.linear_model.Lasso"}, "after"),
        slow({"model": "sklearn.linear_model.Lasso"}, {}, "before"),
        slow({"model": "sklearn.linear_model.Lasso"}, {"model": "sklearn.linear_model.Ridge"}, "shared"),
    ],
)
def test_a_version_scores_only_rows_that_mean_to_it_what_they_meant_in_training(first, second, basis):
    before, after = trained(AMOUNTS, **first), trained(AMOUNTS, **second)

    diff = diffed(before, after)

    moves = (predicted(after, AMOUNTS).prediction - predicted(before, AMOUNTS).prediction).abs()
    [found] = diff.moves.movements
    assert (diff.moves.basis, diff.moves.rows) == (basis, 400)
    assert (found.mean_absolute, found.largest) == pytest.approx((moves.mean(), moves.max()))
    is_redefined = "query" in second and basis == "shared"
    assert diff.columns.redefined == ("a",) * is_redefined
    assert ("a" in [change.name for change in diff.effects]) != is_redefined


@pytest.mark.parametrize(
    "exported",
    [
        {"a": AMOUNTS.a * 100},
        slow({"a": AMOUNTS.a * 1.8 + 32}),
        slow({"a": -AMOUNTS.a}),
        slow({"a": AMOUNTS.b, "b": AMOUNTS.a}),
        slow({"region": AMOUNTS.region.replace({"north": "N"})}),
    ],
)
def test_a_column_that_is_exported_in_another_unit_or_coding_moves_no_prediction(exported):
    versions = (trained(AMOUNTS), trained(AMOUNTS.assign(**exported)))

    for diff in (diffed(*versions), diffed(*reversed(versions))):
        assert sorted(diff.columns.redefined) == sorted(exported)
        assert (diff.moves.basis, diff.moves.rows) == ("shared", 400)
        assert diff.moves.movements[0].largest < 0.02


@pytest.mark.slow
def test_other_rows_are_not_scored_in_the_wrong_unit():
    later = amounts(400, seed=1)

    assert diffed(trained(AMOUNTS), trained(later)).moves.basis == "after"
    assert diffed(trained(AMOUNTS), trained(later.assign(a=later.a * 100))).moves is None


def test_without_rows_that_both_can_score_it_says_why():
    diff = diffed(trained(AMOUNTS), trained(amounts(400, seed=1), query=THOUSANDTHS))

    assert "flips" not in diff_document(diff, {}) and diff.moves is None
    assert "needs a, which the other defines differently" in said(diff) and "--table" in said(diff)


def test_models_of_different_things_still_show_their_columns_and_settings():
    diff = diffed(trained(AMOUNTS), trained(AMOUNTS, target="a"))

    assert (diff.columns.added, diff.columns.removed, diff.effects) == (("y",), ("a",), ())
    assert "The target changed from y to a." in said(diff) and "--table" not in said(diff)


def test_a_sample_is_called_one():
    table = amounts(20_500)

    assert "a sample of 20,000 of the 20,500 rows" in said(diffed(trained(AMOUNTS), trained(table)))


def test_a_new_top_driver_and_a_reversed_effect_are_named():
    later = AMOUNTS.assign(y=AMOUNTS.y + 5 * AMOUNTS.b)
    keys = {"model": "additive", "params": {"pairs": 0}}

    diff = diffed(trained(AMOUNTS, **keys), trained(later, **keys))

    assert [change.name for change in diff.effects if change.is_reversed] == ["b"]
    assert re.search(
        r"important column changed from a \(\d+%\) to b .* The effect of b has reversed", said(diff)
    )


@pytest.mark.parametrize(
    ("first", "second", "outcome"),
    [
        ({"model": "additive", "params": {"pairs": 0}}, {"model": "ols"}, lambda table: table.y),
        slow({"model": "ridge"}, {"model": "gamma"}, lambda table: table.y),
        (
            {},
            {"params": {"C": 0.01}},
            lambda table: np.where(table.y + 3 * np.sin(table.index) > 62, "yes", "no"),
        ),
        ({}, {"params": {"C": 0.01}}, lambda table: pd.qcut(table.y + 3 * np.sin(table.index), 3, [*"pqr"])),
    ],
)
def test_each_effect_in_the_table_is_what_the_model_predicts(first, second, outcome):
    table = AMOUNTS.assign(y=outcome(AMOUNTS))
    versions = (trained(table, **first), trained(table, **second))

    diff = diffed(*versions)

    assert len(diff.effects) >= 3
    for change, row in zip(diff.effects, changed_effects.table(diff, VERSION_NAMES).rows, strict=True):
        ends = [(change.levels or change.points)[place] for place in change.contrast]
        two_rows = table.iloc[[0, 0]].assign(**{change.name: ends})
        for evidence, curve, shown in zip(versions, (change.before, change.after), row[2:], strict=True):
            scores = evidence.model.score(two_rows)
            if "probability" in scores:
                values = np.exp(logit(scores.probability))
            elif change.classes:
                values = (
                    scores[f"probability_{change.classes[1]}"] / scores[f"probability_{change.classes[0]}"]
                )
            else:
                values = scores.prediction
            start, end = values
            expected = end / start if "\u00d7" in shown else end - start
            rise = np.diff(np.take(curve.values, change.contrast))[0]
            assert (np.exp(rise) if curve.multiplies else rise) == pytest.approx(expected, rel=0.006)
            assert is_shown_as(expected, shown, rel=0.006)


def test_segments_that_only_changed_their_numbers_are_told_from_those_that_moved():
    table = blobs()
    keys = {"model": "kmeans", "params": {"n_clusters": 3}}
    first, second = (pd.concat([table, table[table[name] > 4] + 0.01], ignore_index=True) for name in "ab")
    before, after = trained(first, **keys), trained(second, **keys)

    moves = diffed(before, after).moves

    moved = predicted(before, second).prediction != predicted(after, second).prediction
    assert moves.changed == sum(each.rows for each in moves.switches) == moved.sum() > 0
    assert moves.changed_if_renumbered == 0


def test_components_are_compared_one_by_one():
    before = trained(blobs(), model="pca", params={"n_components": 2})
    after = trained(blobs(seed=1), model="pca", params={"n_components": 3})

    movements = diffed(before, after).moves.movements

    then, now = (predicted(each, blobs(seed=1)) for each in (before, after))
    assert {each.column: each.correlation for each in movements} == pytest.approx(
        {name: then[name].corr(now[name]) for name in ("pc1", "pc2")}
    )


def test_forecasts_are_compared_for_the_periods_that_both_reach():
    months = pd.date_range("2020-01-01", periods=48, freq="MS")
    sales = pd.DataFrame(
        {"month": months, "y": 100 + np.arange(48) + np.random.default_rng(0).normal(size=48)}
    )
    results = [
        foldwise.evaluate(sales[:n], target="y", time="month", horizon=3, folds=2) for n in (44, 45, 48)
    ]

    diff = diffed(results[0].evidence, results[1].evidence)

    then, now = (each.forecast().set_index("month").prediction for each in results[:2])
    assert diff.moves.rows == 2 and not (diff.columns.added or diff.columns.removed)
    assert diff.moves.movements[0].mean_absolute == pytest.approx((now - then).abs().mean())
    assert "no series and period in common" in diffed(results[0].evidence, results[2].evidence).no_moves


def test_challenger_blames_the_kind_of_model_and_the_page_calls_a_refit_one():
    table = AMOUNTS.assign(noise=np.random.default_rng(5).normal(size=400))

    result = succeeding(table, table, {}, model="regression_tree", exclude="noise")

    finding = result.findings["challenger"]
    assert (finding.status, finding.columns) == ("FAIL", ())
    assert "The champion is ridge, and this model is regression_tree." in finding.message
    assert "lacks" not in finding.message
    page = render_report(result, draw_plots(result))
    assert "experiment, refitted</td>" in page and "</a>, it drops noise." in page
    assert "itself was not scored" in page and "This model drops the feature noise." in page
    assert 'id="plot-effect_change_1"' in page and "Could not draw" not in page


def test_a_diff_that_crashes_costs_no_model(monkeypatch):
    monkeypatch.setattr(evaluation, "diff_versions", lambda pair: 1 / 0)

    result = succeeding(AMOUNTS, AMOUNTS)

    assert result.verdict != "FAIL" and "ZeroDivisionError" in render_report(result, [])
