"""`drift` and `challenger`."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from foldwise.core import serialization
from foldwise.core.checks.challenger import challenger
from foldwise.core.checks.drift import drift
from foldwise.core.monitoring.against_champion import COMPARISON_METHODS, ComparisonMethods
from foldwise.core.monitoring.distributions.shifts import compare, shifts
from foldwise.core.monitoring.drift.rows import table_drift
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.result import Result
from foldwise.core.study_kind import ROWS
from foldwise.reading.sources import open_table
from tests.core.checks.retraining import champion_of, retrained
from tests.core.checks.tables import amounts, answers, blobs, judged, measured, succeeding
from tests.evidence import from_reader
from tests.sweeps import slow

OLD = amounts(seed=1)
NEW = amounts(seed=2)


def candidate(old, new, before=None, **keys):
    """The Evidence of `new`, when the champion was trained on `old` with the keys `before`."""
    target = {} if keys.get("model") == "pca" else {"target": "y"}
    return retrained(old, new, target | keys, None if before is None else target | before)


def test_without_a_champion_both_are_skipped():
    evidence = measured(OLD)

    assert (drift(evidence).status, challenger(evidence).status) == ("SKIP", "SKIP")


@pytest.mark.parametrize(
    ("export", "keys", "status", "column"),
    [
        (NEW, {}, "PASS", None),
        slow(pd.concat([OLD, NEW]), {}, "PASS", None),
        slow(NEW[:450], {}, "PASS", None),
        slow(NEW[:449], {}, "WARN", None),
        (NEW[:250], {}, "WARN", None),
        (NEW[:249], {}, "FAIL", None),
        slow(NEW.assign(y=NEW.y.where(NEW.index < 200)), {}, "FAIL", "y"),
        slow(NEW, {"query": "SELECT * FROM source LIMIT 100"}, "WARN", None),
        (NEW.assign(a=NEW.a + 2, y=NEW.y + 4), {}, "WARN", "a"),
        slow(NEW.assign(b=NEW.b.where(NEW.index % 4 > 0)), {}, "WARN", "b"),
        (NEW.assign(b=NEW.b.where(NEW.index % 4 == 0)), {}, "FAIL", "b"),
        slow(NEW.assign(region=None), {}, "FAIL", "region"),
        (NEW.assign(region=NEW.region.where(NEW.index > 2, "south")), {}, "WARN", "region"),
        (NEW.drop(columns="c"), {}, "FAIL", "c"),
        slow(NEW.rename(columns={"c": "d"}), {}, "FAIL", "c"),
        (NEW, {"exclude": "c"}, "PASS", None),
        slow(NEW.drop(columns="c"), {"features": ["a", "b", "region"]}, "PASS", None),
        (NEW.assign(c=np.where(NEW.c > 10, "high", "low")), {}, "FAIL", "c"),
        slow(NEW.assign(c=NEW.c.round()), {"kinds": {"c": "category"}}, "WARN", "c"),
        slow(NEW.assign(c=0.0), {}, "WARN", "c"),
        slow(NEW.assign(d=OLD.a), {}, "WARN", "d"),
    ],
)
def test_drift_fails_only_a_broken_export_and_names_the_column(export, keys, status, column):
    finding = drift(candidate(OLD, export, {}, **keys))

    assert finding.status == status, finding.message
    assert column is None or (column in finding.columns and column in finding.message)


@pytest.mark.slow
def test_a_column_that_was_always_sparse_has_not_broken():
    old, new = (
        OLD.assign(c=OLD.c.where(OLD.index % 100 < 52)),
        NEW.assign(c=NEW.c.where(NEW.index % 100 < 48)),
    )

    assert drift(candidate(old, new)).status == "PASS"


def test_the_distance_is_that_of_kolmogorov_and_smirnov():
    (shift,) = compare(OLD, NEW.assign(a=NEW.a + 1), ["a", "b", "region"], measured(OLD).model.encoding)

    assert (shift.column, shift.distance) == ("a", pytest.approx(stats.ks_2samp(OLD.a, NEW.a + 1).statistic))


def test_rows_to_be_scored_are_told_apart_only_when_they_differ():
    evidence = measured(OLD)

    def sentences(frame):
        with open_table(evidence.experiment, frame) as table:
            return shifts(evidence, table)

    assert sentences(NEW) == sentences(NEW[:1]) == sentences(amounts(30_000, seed=3)) == []
    assert ["b has a mean" in text for text in sentences(NEW.assign(b=NEW.b * 100))] == [True]
    assert ["'west' in 100%" in text for text in sentences(NEW.assign(region="west"))] == [True]
    (far,) = sentences(NEW.assign(a=NEW.a.where(NEW.index != 6, 900)))
    assert far.startswith("a lies far outside") and "1 row (number 7), for example at 900" in far
    for value, words in (-900, "far outside"), (-999, "holds the missing-value code -999"):
        (sentence,) = sentences(NEW.assign(c=NEW.c.where(NEW.index > 15, value)))
        assert words in sentence


@pytest.mark.parametrize("make", [amounts, slow(answers)])
@pytest.mark.parametrize("method", ["new rows", "refit", "old table"])
def test_a_candidate_that_passes_alone_but_lost_a_useful_feature_fails(make, method):
    old, new = make(2_000, seed=1), make(2_000, seed=1 if method == "refit" else 2)
    keys = {"query": "SELECT * EXCLUDE (c) FROM source"} if method == "old table" else {"exclude": "c"}

    result = succeeding(old, new, {}, **keys)

    assert [name for name, finding in result.findings.items() if finding.status == "FAIL"] == ["challenger"]
    assert (
        result.findings["challenger"].columns,
        result.evidence.champion_comparison.head_to_head.method,
    ) == (("c",), method)


def test_the_champion_is_scored_on_just_the_rows_that_it_never_saw():
    evidence = candidate(OLD, pd.concat([NEW[:120], OLD]))

    head_to_head = evidence.champion_comparison.head_to_head
    errors = NEW.y[:120] - measured(OLD).model.score(NEW[:120]).prediction
    assert (head_to_head.method, head_to_head.rows, head_to_head.champion) == (
        "new rows",
        120,
        pytest.approx(np.mean(errors**2)),
    )
    assert head_to_head.candidate == pytest.approx(
        np.mean((NEW.y[:120] - evidence.sample.held_out[:120]) ** 2)
    )


def replacing(expression):
    return {"query": f"SELECT * REPLACE ({expression}) FROM source"}


@pytest.mark.parametrize(
    ("export", "expression", "method", "status"),
    [
        (OLD, "sin(50 * c) AS c", "own tables", "FAIL"),
        slow(pd.concat([OLD, NEW]), "sin(50 * c) AS c", "own tables", "FAIL"),
        slow(pd.concat([OLD, NEW]), "100 * c AS c", "own tables", "PASS"),
        (NEW, "100 * c AS c", None, "SKIP"),
        slow(NEW, "1 * c AS c", "new rows", "PASS"),
        slow(NEW, "100 * y AS y", "refit", "PASS"),
    ],
)
def test_the_champion_is_not_scored_on_a_column_that_the_query_has_redefined(
    export, expression, method, status
):
    evidence = candidate(OLD, export, {}, **replacing(expression))

    finding = challenger(evidence)
    scores = evidence.champion_comparison.head_to_head
    assert (scores and scores.method, finding.status) == (method, status)
    if method == "own tables":
        assert scores.champion == pytest.approx(
            np.mean((OLD.y - measured(OLD, folds=2).sample.held_out) ** 2)
        )
        assert finding.columns == ("c",) * (status == "FAIL")


@pytest.mark.parametrize(("folds", "widening"), [(2, np.sqrt(1.6)), slow(5, 1)])
def test_the_noise_allows_for_the_folds_own_fits(folds, widening):
    champion = champion_of(OLD, {"target": "y", "folds": folds}).evidence
    evidence = candidate(OLD, NEW, folds=folds)
    rows = evidence.sample.frame

    differences = (rows.y - evidence.sample.output) ** 2 - (rows.y - champion.model.output(rows)) ** 2
    between_folds = stats.sem(differences.groupby(evidence.sample.fold).mean())

    gaps = (rows.y - evidence.sample.output) ** 2 - (rows.y - evidence.model.output(rows)) ** 2
    of_the_fit = min(stats.sem(gaps) / 2, 0.01 * evidence.champion_comparison.head_to_head.champion)

    expected = widening * np.hypot(max(stats.sem(differences), between_folds), of_the_fit)
    assert evidence.champion_comparison.head_to_head.std_error == pytest.approx(expected)


def test_a_known_customer_is_not_a_new_row_however_its_columns_changed():
    old = OLD.assign(customer_id=[f"C{row}" for row in OLD.index])

    assert candidate(old, old.assign(a=old.a + 0.01)).champion_comparison.head_to_head.method == "refit"


@pytest.mark.parametrize(("make", "keys"), [(amounts, {}), (answers, {}), (answers, {"model": "tree"})])
@pytest.mark.slow
def test_fresh_samples_of_one_process_are_not_refused(make, keys):
    champion = judged(make(300, seed=100), **keys)
    held = Champion(1, champion.evidence, champion.findings, None)

    results = [judged(make(300, seed=seed), held, **keys) for seed in range(17)]

    assert {result.evidence.champion_comparison.head_to_head.method for result in results} == {"new rows"}
    assert {result.findings["challenger"].status for result in results} == {"PASS"}


def test_a_real_change_in_the_world_does_not_freeze_the_champion():
    assert succeeding(OLD, NEW.assign(a=NEW.a + 5, y=NEW.y - 4 * NEW.a)).verdict == "WARN"


def test_along_time_the_champion_gains_nothing_from_knowing_more_of_the_past():
    table = amounts(1_200).assign(day=np.arange(1_200) // 4)
    table["y"] += table.day / 40

    assert challenger(candidate(table[:1_100], table, time="day", folds=5)).status == "PASS"


@pytest.mark.parametrize("seed", [slow(1), 2])
def test_weighting_the_classes_is_not_taken_for_getting_worse(seed):
    old, new = answers(3_000, seed=1, offset=-4), answers(3_000, seed=seed, offset=-4)
    weighted = {"params": {"class_weight": "balanced"}}

    for before, keys in (({}, weighted), (weighted, {})):
        finding = challenger(candidate(old, new, before, **keys))
        assert (finding.status, abs(finding.value) < 0.05) == ("PASS", True)


@pytest.mark.parametrize(
    ("old", "new", "before", "keys", "why"),
    [
        slow(blobs(), blobs(seed=1), {"model": "pca"}, {"model": "pca"}, "Without a target"),
        (OLD, NEW, {}, {"target": "a"}, "It predicts y"),
        slow(OLD, answers(), {}, {}, "Its task is regression"),
        (OLD, NEW.rename(columns={"c": "d"}), {}, {}, "It needs c"),
    ],
)
def test_models_that_cannot_be_compared_are_skipped_with_the_reason(old, new, before, keys, why):
    finding = challenger(candidate(old, new, before, **keys))

    assert (finding.status, why in finding.message) == ("SKIP", True)


def test_a_crash_while_measuring_is_a_fail_that_no_waiver_covers_and_survives_storing(monkeypatch):
    crashing = ComparisonMethods(drift=lambda *arguments: [][0], head_to_head=lambda *arguments: 1 / 0)
    monkeypatch.setitem(COMPARISON_METHODS, ROWS, crashing)
    stored = io.BytesIO()

    serialization.save(succeeding(OLD, NEW, waive={"drift": "known", "challenger": "known"}), stored)

    result = serialization.load(Result, stored)
    for name, error in (("drift", "IndexError"), ("challenger", "ZeroDivisionError")):
        finding = result.findings[name]
        assert (finding.effective_status, error in finding.message) == ("FAIL", True)


@pytest.mark.parametrize(
    ("export", "words"),
    [
        (NEW.assign(y=100 * NEW.y), "multiplied by about 100,"),
        slow(OLD.assign(y=OLD.y / 1_000), "divided by about 1,000,"),
        slow(NEW.assign(y=12 * NEW.y), "multiplied by about 12,"),
        slow(NEW.assign(y=100 * NEW.y, a=100 * NEW.a, b=100 * NEW.b), "multiplied by about 100,"),
        slow(pd.concat([OLD, NEW[:20].assign(y=100 * NEW.y[:20])]), "multiplied by about 100 in 20 new rows"),
    ],
)
def test_a_target_in_another_unit_fails(export, words):
    finding = drift(candidate(OLD, export))

    assert (finding.status, finding.columns[0]) == ("FAIL", "y")
    assert words in finding.message and "No setting fixes" in finding.message


@pytest.mark.slow
def test_a_skewed_target_with_zeros_and_losses_shows_its_unit_too():
    old, new = (each.assign(y=np.sinh((each.y - 60) / 3).round()) for each in (OLD, NEW))

    assert drift(candidate(old, new)).status == "PASS"
    assert drift(candidate(old, new.assign(y=100 * new.y))).status == "FAIL"


@pytest.mark.parametrize(
    ("export", "keys"),
    [
        slow(OLD.assign(y=1.08 * OLD.y), {}),
        (NEW.assign(y=3 * NEW.y), {}),
        slow(NEW.assign(y=NEW.y + 1_000), {}),
        slow(NEW.assign(a=2 * NEW.a), {}),
        slow(NEW, {"query": "SELECT * REPLACE (100 * y AS y) FROM source"}),
    ],
    ids=["inflation", "tripled", "a surcharge", "a feature doubled", "asked for"],
)
def test_a_real_shift_only_warns(export, keys):
    finding = drift(candidate(OLD, export, {}, **keys))

    assert (finding.status, "No remedy is needed" in finding.message) == ("WARN", True)


@pytest.mark.slow
def test_larger_customers_are_no_change_of_unit():
    old, new = (
        each.assign(a=k * each.a, y=k * (5 * each.a + each.b / 9)) for each, k in ((OLD, 1), (NEW, 10))
    )

    assert drift(candidate(old, new)).status == "WARN"


def test_steady_growth_is_no_change_of_unit():
    table = amounts(600).assign(day=np.arange(600))
    table["y"] *= 1.01**table.day

    assert drift(candidate(table[:450], table, time="day")).status == "WARN"


def test_a_shift_can_be_made_to_fail():
    evidence = candidate(OLD, NEW.assign(y=3 * NEW.y), {}, thresholds={"drift": {"fail": 0.9}})

    assert drift(evidence).status == "FAIL"


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("{} A-B", "{}", "WARN"),
        slow("{}", "0{}", "WARN"),
        slow("size {}", "{}", "FAIL"),
        slow("{}", "size {}", "FAIL"),
    ],
)
def test_cells_that_are_only_read_as_another_kind_are_no_broken_export(old, new, status):
    old, new = (
        each.assign(c=each.c.round().astype(int).map(form.format)) for each, form in ((OLD, old), (NEW, new))
    )

    finding = drift(candidate(old, new))

    assert (finding.status, "c holds" in finding.message) == (status, True)


@pytest.mark.parametrize(("column", "status"), [slow("c", "WARN"), ("y", "FAIL")])
def test_another_unit_is_named(column, status):
    old, same, other = (
        each.assign(**{column: each[column].round(2).map(form.format)})
        for each, form in ((OLD, "{} kg"), (NEW, "{} KG"), (NEW, "{} lb"))
    )

    assert drift(candidate(old, same)).status == "PASS"
    finding = drift(candidate(old, other))
    assert (finding.status, f"{column} is in 'lb', and was in 'kg'" in finding.message) == (status, True)


def test_a_column_that_is_now_read_better_is_a_note():
    table = OLD.assign(
        line=np.delete(np.arange(len(OLD) + 1), 50),
        engine=OLD.c.round().map("{:g} CC".format),
        code=np.resize(["007.1", "250.0", "250.00"], len(OLD)),
    )
    new = measured(table)
    # What the first rules of reading made of the same cells.
    old = measured(table, kinds={"line": "numeric", "engine": "category", "code": "numeric"})
    old = from_reader(old, 1)

    found = table_drift(old, new)

    assert (found.changes, found.shifts) == ((), ())
    assert [change.text for change in found.reread] == [
        "line is now set aside (a row counter)",
        "engine is now read as numbers",
        "code is now read as categories",
    ]


def test_categories_that_become_free_text_under_newer_rules_of_reading_are_a_mild_change():
    old, new = measured(OLD), measured(OLD, kinds={"region": "text"})
    old = from_reader(old, 1)

    (change,) = table_drift(old, new).changes

    assert (change.text, change.broken) == ("region holds free text, and held categories", False)


WEST = {"query": "SELECT *, region = 'west' AS is_west FROM source"}


@pytest.mark.parametrize(
    ("export", "before", "keys", "status"),
    [
        (NEW, {}, {}, "PASS"),
        slow(OLD, {"model": "additive"}, {"model": "additive"}, "PASS"),
        slow(OLD, WEST, WEST, "PASS"),
        slow(OLD, WEST, {}, "PASS"),
        (OLD, {}, {"exclude": ["a"]}, "FAIL"),
        slow(OLD.drop(columns="a"), {}, {}, "FAIL"),
    ],
)
def test_the_champion_is_refitted_without_what_is_now_protected(export, before, keys, status):
    finding = challenger(candidate(OLD, export, before, protected=["region"], **keys))

    assert finding.status == status
    assert "which `protected` rules out" in finding.message
    assert finding.columns == ("a",) * (status == "FAIL")


@pytest.mark.parametrize(
    ("rows", "test", "status"), [(500, "day >= '2020-12-01'", "WARN"), slow(400, "region = 'west'", "FAIL")]
)
def test_rows_that_a_new_test_sets_apart_are_not_an_export_that_ends_early(rows, test, status):
    dated = OLD.assign(day=pd.date_range("2020-01-01", periods=len(OLD)))
    keys = {"time": "day", "folds": 2}
    finding = drift(candidate(dated, dated[:rows], keys, test=test, **keys))

    assert (finding.status, "lacks the newest" in finding.message) == (status, status == "FAIL")
