"""Outcomes that are unfinished or unevenly reported raise no alarm, and hide no reversed effect."""

import numpy as np
import pytest

from tests.core.outcome_worlds import MODELS, customers, draw, finding, reviewed, trained

SOUND, REVERSED = 1.2, -1.2


def week(kind, effect, level=0.0, seed=1):
    """Return 1,000 new rows, their outcomes, flags of those to which something happened, and a lottery."""
    random = np.random.default_rng(seed)
    rows = customers(random, 1_000)
    y = draw(kind, random, rows, effect, level)
    return rows, y, y > (10 if kind == "spend" else 0), random.random(len(rows))


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("share_done", [0, 0.15])
def test_labels_that_still_say_not_yet_are_skipped(kind, share_done):
    rows, y, _, lottery = week(kind, SOUND)

    found = finding(reviewed(trained(kind)[1], rows, y * (lottery < share_done), provisional=True))

    assert found.status == "SKIP"
    assert "not yet" in found.message
    assert "--outcomes" in found.message


@pytest.mark.parametrize("kind", MODELS)
def test_finished_labels_of_the_training_source_are_judged(kind):
    reviews = [reviewed(trained(kind)[1], *week(kind, e)[:2], provisional=True) for e in (SOUND, REVERSED)]

    assert [finding(review).status for review in reviews] == ["PASS", "FAIL"]


def test_a_lower_rate_is_a_fall_once_the_outcomes_are_supplied():
    rows, y, *_ = week("churn", SOUND, level=-1.5)
    reviews = [reviewed(trained("churn")[1], rows, y, provisional=flag) for flag in (True, False)]

    assert [finding(review).status for review in reviews] == ["SKIP", "FAIL"]


def test_counts_that_are_part_of_the_way_to_their_total_are_skipped():
    rows, y, *_ = week("claims", SOUND)
    so_far = np.random.default_rng(0).binomial(y, 0.4)

    assert finding(reviewed(trained("claims")[1], rows, so_far, provisional=True)).status == "SKIP"


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(("effect", "status"), [(SOUND, "SKIP"), (REVERSED, "FAIL")])
def test_all_leavers_and_few_stayers_hide_only_the_rate(kind, effect, status):
    rows, y, happened, lottery = week(kind, effect)

    found = finding(reviewed(trained(kind)[1], rows, y, known=happened | (lottery < 0.08)))

    assert found.status == status
    assert ("fair sample" in found.message) == (status == "SKIP")


@pytest.mark.parametrize("share_known", [0.5, 0.97])
def test_missing_outcomes_do_not_excuse_a_rate_that_they_cannot_explain(share_known):
    rows, y, _, lottery = week("churn", SOUND, level=1.2)

    assert finding(reviewed(trained("churn")[1], rows, y, known=lottery < share_known)).status == "FAIL"


def test_an_unfinished_batch_neither_inherits_a_fall_nor_ends_one():
    reference = trained("churn")[1]
    fallen = reviewed(reference, *week("churn", REVERSED)[:2])
    sound = reviewed(reference, *week("churn", SOUND, seed=2)[:2])
    for seed in range(3, 9):
        rows, y, happened, lottery = week("churn", SOUND, seed=seed)
        unfinished = reviewed(reference, rows, y, known=happened | (lottery < 0.05))

        assert finding(fallen, sound, unfinished).status == "SKIP"
        assert finding(fallen, unfinished).status == "FAIL"
        assert finding(unfinished, sound).status == "PASS"


@pytest.mark.parametrize("kind", ["churn", "plans", "claims", "spend"])
@pytest.mark.parametrize(("effect", "status"), [(SOUND, "PASS"), (REVERSED, "FAIL")])
def test_training_customers_who_stayed_are_judged_though_they_are_the_loyal_ones(kind, effect, status):
    training, reference = trained(kind, hidden=2.0)
    stayed = training[training["y"] <= (10 if kind == "spend" else 0)]
    y = draw(kind, np.random.default_rng(1), stayed, effect)

    assert finding(reviewed(reference, stayed, y, earlier=stayed["y"].to_numpy())).status == status


def test_the_same_outcomes_are_a_fall_for_customers_who_were_not_chosen_by_their_label():
    training, reference = trained("churn", hidden=2.0)
    stayed = training[training["y"] == 0]
    y = draw("churn", np.random.default_rng(1), stayed)

    assert "are lower on average" in finding(reviewed(reference, stayed, y)).message


def test_earlier_labels_that_the_outcomes_do_not_repeat_excuse_no_lost_effect():
    training, reference = trained("churn")
    for seed in range(6):
        random = np.random.default_rng(seed)
        rows = customers(random, len(training))
        y = draw("churn", random, rows.assign(z=0), effect=0, level=0.3)

        assert finding(reviewed(reference, rows, y, earlier=training["y"].to_numpy())).status == "FAIL"


@pytest.mark.parametrize("kind", ["spend", "claims"])
@pytest.mark.parametrize(("effect", "status"), [(SOUND, "PASS"), (REVERSED, "FAIL")])
def test_a_few_wild_outcomes_neither_hide_a_fall_nor_make_one(kind, effect, status):
    rows, y, *_ = week(kind, effect)
    y[:3] = [1_234, 56_789, 4_321]

    found = finding(reviewed(trained(kind)[1], rows, y))

    assert (found.status, "typing errors" in found.message) == (status, True)


def test_many_wild_outcomes_are_a_fall():
    rows, y, *_ = week("spend", SOUND)
    y[:20] *= 100

    assert finding(reviewed(trained("spend")[1], rows, y)).status == "FAIL"


def test_a_wild_weight_hides_no_fall():
    rows, y, *_ = week("weighted", REVERSED)
    rows.loc[0, "w"] = 99_999

    assert finding(reviewed(trained("weighted")[1], rows, y)).status == "FAIL"
