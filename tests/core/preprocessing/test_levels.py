"""Reference levels, and levels that are too rare to estimate."""

import numpy as np
import pytest

import foldwise
from tests.sweeps import quick_at
from tests.tables import cross_validated, finding_of, houses, keys_for

pytestmark = pytest.mark.filterwarnings("error")


def with_towns(**sizes):
    frame, start = houses(blanks=False), 0
    for town, size in sizes.items():
        frame.loc[start : start + size - 1, "town"] = town
        start += size
    return frame


def towns(result):
    return {
        name[5:-1]: row for name, row in result.to_dict()["coefficients"].items() if name.startswith("town")
    }


@pytest.mark.parametrize(
    ("level", "baseline"), quick_at([1], [("Cedar", "Cedar"), (" birch", "Birch"), ("commonest", "Ash")])
)
def test_a_reference_level_moves_the_baseline_and_no_prediction(level, baseline):
    frame = with_towns(Alder=20)
    plain = cross_validated(frame, **keys_for("ols", folds=2))

    moved = cross_validated(frame, **keys_for("ols", reference={"town": level}, folds=2))

    before = {"Alder": 0.0} | {town: row["estimate"] for town, row in towns(plain).items()}
    expected = {town: value - before[baseline] for town, value in before.items() if town != baseline}
    assert {town: row["estimate"] for town, row in towns(moved).items()} == pytest.approx(expected)
    np.testing.assert_allclose(moved.model.predict(frame), plain.model.predict(frame))


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ({"town": "Ceder"}, "'town' has no level 'Ceder'.*Cedar"),
        ({"area": "1"}, "'area', which is not a category"),
    ],
)
def test_an_unknown_reference_is_refused(reference, message):
    with pytest.raises(foldwise.InputError, match=message):
        foldwise.evaluate(houses(), **keys_for("ols", reference=reference))


def test_rare_levels_share_a_term_with_new_ones_and_never_become_the_baseline():
    frame = with_towns(Alder=3, Elm=3, Fir=2)

    result = cross_validated(frame, **keys_for("ols", params={"min_level_rows": 5}))

    merged = frame.replace(dict.fromkeys(["Alder", "Elm", "Fir"], "other"))
    by_hand = cross_validated(merged, **keys_for("ols"))
    assert list(towns(result)) == ["Birch", "Cedar", "other"]
    assert max(row["vif"] for row in towns(result).values()) < 2
    new = frame.replace("Fir", "Gum")
    for predicted in (result.model.predict(new), result.evidence.model.score(new).prediction):
        np.testing.assert_allclose(predicted, by_hand.model.predict(merged))
    assert "Alder, Elm and Fir. They are pooled as town[other]." in str(result.evidence.data.notes)


@pytest.mark.parametrize("column", quick_at([0], ["town", "age"]))
def test_two_blank_cells_no_longer_separate_a_logistic_model(column):
    frame = houses(blanks=False)
    frame.loc[frame.index[frame.sold == "yes"][:2], column] = np.nan

    plain, pooled = (
        cross_validated(frame, **keys_for("logistic", params={"C": "inf", "min_level_rows": rows}))
        for rows in (None, "auto")
    )

    assert [finding_of(each, "convergence").status for each in (plain, pooled)] == ["FAIL", "PASS"]
    assert [
        note for note in pooled.evidence.data.notes if note.column == column and "to estimate" in note.message
    ]
    np.testing.assert_allclose(
        pooled.model.predict_proba(frame)[:, 1], pooled.evidence.model.score(frame).probability
    )


def test_the_levels_of_a_small_designed_table_are_not_rare():
    assert list(towns(cross_validated(houses(12, blanks=False), **keys_for("gamma")))) == ["Birch", "Cedar"]


def test_folds_with_another_baseline_do_not_count_in_a_terms_spread():
    frame = houses(blanks=False)
    frame["town"] = np.resize(["Ash", "Birch", "Ash", "Birch", "Cedar"], len(frame))
    frame["price"] += 100 * (frame.town == "Birch")

    result = cross_validated(frame, **keys_for("ols", reference={"town": "commonest"}))

    assert len({fold.model.encoding.categories[0].kept[0] for fold in result.evidence.folds}) == 2
    assert towns(result)["Cedar"]["fold_std"] < 10
