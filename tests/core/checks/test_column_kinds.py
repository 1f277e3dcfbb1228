"""The checks on tables with dates, codes, text and places."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from foldwise.core.checks import CHECKS
from foldwise.core.checks.remedy import Remedy
from foldwise.core.checks.searches.repeated_rows import repeats
from foldwise.core.errors import InputError
from foldwise.core.experiment import ReadOptions
from foldwise.core.monitoring.distributions.shifts import compare
from foldwise.core.monitoring.drift.rows import table_drift
from foldwise.core.remedies import Adviser
from foldwise.scoring import Scorer
from tests.core.checks.tables import (
    advised,
    amounts,
    answers,
    judged,
    measured,
    remedied,
    succeeding,
)
from tests.sweeps import quick_at

FILLER = [f"{first}{second}" for first in "bdfgklmnp" for second in ("ara", "elo", "isu", "ota", "une")]
START = pd.Timestamp("2023-01-02")
QUICK = {"model": "additive", "params": {"pairs": 0}}


def notes(n, seed=0, words=FILLER, length=5):
    drawn = np.random.default_rng([seed, 2]).choice(words, (n, length))
    return pd.Series([" ".join(row) for row in drawn])


def dated(level, n=900, days=300):
    """Rows evenly spread over so many days, whose target is shifted by `level` of the day's number."""
    table = amounts(n)
    day = np.arange(n) * days // n
    return table.assign(day=START + pd.to_timedelta(day, "D"), y=table.y + level(day))


def orders(n=1_500, seed=0, first_day=0, days=100):
    """A sound table with a time, a text, a code, a postcode and a place."""
    random = np.random.default_rng(seed)
    hours = random.uniform(0, 24 * days, n)
    item = random.zipf(1.5, n) % 900
    north = random.normal(size=n)
    table = pd.DataFrame(
        {
            "placed": (START + pd.to_timedelta(24 * first_day + hours, "h")).floor("s"),
            "note": notes(n, seed),
            "item_code": [f"I{number}" for number in item],
            "zip": 1_000 + 10 * random.integers(30, size=n),
            "lat": 50 + north,
            "lon": 8 + 0.8 * north + 0.6 * random.normal(size=n),
        }
    )
    signal = (
        np.sin(hours * np.pi / 12) + 2 * table.note.str.contains("bara") + np.sin(item) + np.cos(table.zip)
    )
    return table.assign(y=signal + np.sin(2 * north) + 0.5 * random.normal(size=n))


@cache
def of_orders():
    return measured(orders(), **QUICK)


def finding(check, table, **keys):
    return CHECKS[check].rule(measured(table, **QUICK | keys))


@pytest.mark.slow
def test_nothing_fires_on_a_sound_table_with_every_kind_of_column():
    findings = {name: check.rule(of_orders()) for name, check in CHECKS.items()}

    assert {name: each.message for name, each in findings.items() if each.fired} == {}


@pytest.mark.slow
def test_a_date_that_flatters_shuffled_folds_is_named_with_the_score_in_time_order():
    levels = np.random.default_rng(1).normal(0, 6, 15)
    table = dated(lambda day: levels[day // 20])

    found, after = remedied(table, "time_order", **QUICK)

    assert (found.status, found.columns, found.change) == ("WARN", ("day",), {"time": "day"})
    assert f"to {after.evidence.metrics.cv['r2']:.3f}." in found.message
    assert after.findings["time_order"].status == "PASS"


@pytest.mark.parametrize(
    ("level", "days"),
    quick_at([0], [(lambda day: 8 * (day % 7 > 4), 300), (lambda day: day / 100, 1_500)]),
    ids=["week", "trend"],
)
def test_a_weekly_pattern_or_a_steady_trend_holds_in_time_order(level, days):
    found = finding("time_order", dated(level, days=days))

    assert found.status == "PASS"
    assert abs(found.value) < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("blank", [0.07, 0.4])
def test_a_date_with_blanks_orders_the_rows_that_have_it(blank):
    levels = np.random.default_rng(1).normal(0, 6, 15)
    table = dated(lambda day: levels[day // 20])
    table["day"] = table.day.mask(np.random.default_rng(2).random(len(table)) < blank)

    found, after = remedied(table, "time_order", **QUICK)

    assert (found.status, found.change) == ("WARN", {"time": "day"})
    assert "leaves out the rows without that date" in found.message
    assert f"to {after.evidence.metrics.cv['r2']:.3f}." in found.message
    assert after.evidence.data.rows_used == table.day.count()


def test_a_date_of_birth_does_not_order_the_rows():
    table = dated(lambda day: 9 * np.sin(day / 20)).rename(columns={"day": "date_of_birth"})

    assert finding("time_order", table).status == "SKIP"


@pytest.mark.parametrize(("share", "status"), quick_at([1], [(1.0, "FAIL"), (0.4, "WARN")]))
def test_a_word_that_is_written_after_the_outcome_is_named(share, status):
    table = answers(600, offset=-1)
    is_noted = (table.y == "yes") & (np.random.default_rng(5).random(600) < share)

    found = finding("leakage", table.assign(note=notes(600) + np.where(is_noted, " refunded", "")))

    assert (found.status, found.columns) == (status, ("note",))
    assert "'refunded'" in found.message


@pytest.mark.slow
def test_one_level_of_a_code_that_follows_the_outcome_is_named():
    table = answers(900, offset=-1)
    random = np.random.default_rng(5)
    is_closed = (table.y == "yes") & (random.random(900) < 0.5)

    found = finding(
        "leakage", table.assign(desk_code=np.where(is_closed, 999, random.integers(30, size=900)))
    )

    assert (found.status, found.columns) == ("WARN", ("desk_code",))
    assert "is '999'" in found.message


@pytest.mark.slow
def test_reviews_alone_need_auto_and_their_sentiment_is_no_leak():
    random = np.random.default_rng(0)
    is_good = random.random(800) < 0.6
    sounds_good = is_good ^ (random.random(800) < 0.08)
    word = np.where(
        sounds_good, random.choice([" great", " love"], 800), random.choice([" bad", " slow"], 800)
    )
    table = pd.DataFrame({"review": notes(800) + word, "y": np.where(is_good, "yes", "no")})

    with pytest.raises(InputError, match=r"'review'\. Use --model auto"):
        measured(table)
    assert judged(table, model="auto").headlines == []


def test_a_target_that_is_the_span_between_two_dates_is_a_leak():
    table = dated(lambda day: 0, n=300)
    table["done"] = table.day + pd.to_timedelta(table.y, "D").dt.round("s")

    found = finding("leakage", table)

    assert (found.status, set(found.columns)) == ("FAIL", {"day", "done"})


def test_the_time_column_is_no_leak_when_the_classes_change_over_time():
    table = answers(300).assign(t=np.arange(300) // 2, y=np.where(np.arange(300) < 30, "no", "yes"))

    assert finding("leakage", table, time="t").status == "PASS"


@pytest.mark.parametrize("keys", quick_at([0], [{}, QUICK, {"exclude": ["title"]}]))
def test_rows_with_different_titles_are_no_repeats(keys):
    table = pd.concat([amounts(200)] * 2, ignore_index=True).assign(title=notes(400))

    assert repeats(measured(table, **keys)) is None


@pytest.mark.parametrize("keys", quick_at([0], [{}, {"exclude": ["work_id"]}]))
def test_rows_that_differ_only_in_an_id_are_repeats(keys):
    table = pd.concat([dated(lambda day: 0, n=200)] * 2, ignore_index=True)
    table["work_id"] = [f"W{number}" for number in range(400)]

    evidence = measured(table, **keys)
    found = CHECKS["duplicates"].rule(evidence)
    (remedy,) = CHECKS["duplicates"].remedies(evidence, found)

    assert found.fired and '"day"' in remedy.change["query"]
    assert measured(table, **keys | remedy.change).data.rows_used == 200


@pytest.mark.parametrize(("name", "is_entity"), quick_at([1], [("item_code", False), ("patient_id", True)]))
def test_a_learned_code_is_an_entity_only_if_it_names_someone(name, is_entity):
    table = amounts(900)
    code = np.random.default_rng(3).integers(150, size=900)
    table = table.assign(**{name: [f"C{number}" for number in code]}, y=table.y + 9 * np.sin(code))

    assert finding("duplicates", table).fired == is_entity


@pytest.mark.slow
def test_the_rows_own_share_in_a_rare_levels_effect_is_no_memorising():
    table = amounts(1_200)
    code = np.random.default_rng(3).integers(900, size=1_200)
    table = table.assign(item=[f"C{number}" for number in code], y=table.y + 12 * np.sin(code))

    found = finding("generalization", table)

    assert (found.status, found.value > 0.25) == ("PASS", True)


@pytest.mark.slow
def test_a_linear_model_that_sets_a_useful_date_aside_is_offered_auto():
    found, after = remedied(dated(lambda day: 8 * (day % 7 > 4)), "performance")

    assert (found.status, found.change["model"]) == ("WARN", "auto")
    assert f"to {after.evidence.metrics.cv['r2']:.3f}." in found.message
    assert after.findings["performance"].status == "PASS"


@pytest.mark.slow
def test_auto_is_not_offered_for_a_useless_date_or_a_note_that_leaks():
    table = answers(400)
    leaking = table.assign(note=notes(400) + np.where(table.y == "yes", " refunded", ""))

    assert judged(dated(lambda day: 0, n=300).assign(y=amounts(300, noise=3).y)).headlines == []
    found = advised("performance", leaking)
    assert (found.status, found.message.endswith("but makes the check `leakage` FAIL.")) == ("PASS", True)


def test_auto_is_tried_only_where_a_column_is_set_aside():
    table = dated(lambda day: 0, n=90)

    def tried(**keys):
        return list(CHECKS["performance"].improvements(measured(table, **keys)))

    assert (len(tried()), len(tried(time="day")), len(tried(exclude=["day"]))) == (1, 1, 0)


def test_a_trial_keeps_the_time_column_among_the_inputs():
    evidence = measured(dated(lambda day: day / 20, n=300), time="day", **QUICK)

    trial = Adviser(evidence, {})._tried(Remedy("", {"exclude": ["c"]}))

    assert trial.evidence.model.features.columns == ("a", "b", "day", "region")


def shifted(now):
    evidence = of_orders()
    model = evidence.model
    return compare(evidence.sample.frame, now.astype({"zip": float}), model.features.columns, model.encoding)


@pytest.mark.parametrize(("n", "days"), [(1_500, 100), (400, 0.3), (400, 3), (1_500, 10), (3, 1)])
def test_later_rows_with_the_usual_trickle_of_new_levels_have_not_drifted(n, days):
    assert shifted(orders(n, seed=1, first_day=100, days=days)) == []


LATER = orders(seed=1, first_day=100)


@pytest.mark.parametrize(
    ("column", "values", "words"),
    [
        ("placed", LATER.placed.dt.floor("D"), "time of day that is '00:00 to 00:59' in 100%"),
        (
            "placed",
            LATER.placed - pd.to_timedelta(LATER.placed.dt.day_of_week, "D"),
            "weekday that is 'Monday'",
        ),
        ("note", LATER.note + " urgent", "holds 'urgent' in 100% of the rows, compared with 0% before"),
        ("note", notes(1_500, length=4), "has 4 words on average, compared with 5 before"),
        ("item_code", "new" + LATER.item_code, "has a new level in 100%"),
        ("zip", LATER.zip.where(LATER.index % 2 == 0, 1_000), "is '1000' in 5"),
        ("lat", 100 - LATER.lat, "and lon put"),
    ],
)
def test_drift_watches_each_kind_of_term(column, values, words):
    (shift,) = shifted(LATER.assign(**{column: values}))

    assert shift.column == column
    assert words in shift.text


def test_predict_warns_of_a_flood_of_new_levels_and_not_of_the_usual_trickle():
    def warnings(rows):
        scorer = Scorer(of_orders())
        with scorer.open(rows, ReadOptions()) as table:
            list(scorer.batches(table))
            return " ".join(scorer.warnings(table))

    assert not set(LATER.item_code) <= set(orders().item_code)
    assert warnings(LATER) == ""
    assert "'item_code' holds levels" in warnings(LATER.assign(item_code="new" + LATER.item_code))


@pytest.mark.slow
def test_retraining_on_a_longer_table_passes_and_larger_codes_are_no_change_of_unit():
    longer = pd.concat([orders(), orders(500, seed=1, first_day=100, days=33)], ignore_index=True)
    renumbered = of_orders().sample.frame.assign(zip=lambda frame: 100 * frame.zip)
    candidate = replace(of_orders(), sample=replace(of_orders().sample, frame=renumbered))

    drift = table_drift(of_orders(), measured(longer, **QUICK))

    assert (drift.changes, drift.shifts) == ((), ())
    assert not any(change.broken for change in table_drift(of_orders(), candidate).changes)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"time": "placed"}])
def test_a_model_that_reads_every_column_replaces_a_champion_that_set_them_aside(keys):
    longer = pd.concat([orders(), orders(500, seed=1, first_day=100, days=33)], ignore_index=True)

    findings = succeeding(orders(), longer, before=keys, **keys, **QUICK).findings

    assert [name for name, each in findings.items() if each.status == "FAIL"] == []
    assert findings["challenger"].value < -0.3
