import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, StratifiedKFold

import foldwise
from foldwise.core.training.fitting import fit_fold
from tests.sweeps import quick_at
from tests.tables import cross_validated, houses, keys_for, study_of


def every_fold(study):
    """The training and scored rows of each fold, and of each inner fold within it."""
    folds = study.plan.folds
    outer = [folds.fold(k + 1) for k in range(len(folds))]
    inner = [(fold, each) for fold in outer for each in folds.within(fold.train)]
    assert all({*each.train, *each.test} <= set(fold.train) for fold, each in inner)
    assert {fold for fold, _ in inner} == set(outer)
    return [
        [np.isin(folds.cells, cells) for cells in fold] for fold in [*outer, *(each for _, each in inner)]
    ]


@pytest.mark.parametrize("k", quick_at([1], [2, 3, 7]))
@pytest.mark.parametrize(("model", "peer"), [("ridge", KFold), ("logistic", StratifiedKFold)])
def test_shuffled_folds_are_those_of_scikit_learn(model, peer, k):
    frame = houses(101)

    folds = every_fold(study_of(frame, **keys_for(model, folds=k, seed=4)))[:k]

    expected = peer(k, shuffle=True, random_state=4).split(frame, frame.sold)
    assert [np.flatnonzero(test).tolist() for _, test in folds] == [test.tolist() for _, test in expected]


@pytest.mark.parametrize("k", [2, 5])
def test_no_group_spans_folds_and_classes_stay_even(k):
    frame = houses(100).assign(
        street=np.arange(100) % 20, sold=np.where(np.arange(100) % 20 < 10, "yes", "no")
    )

    folds = every_fold(study_of(frame, **keys_for("logistic", group="street", folds=k)))

    assert not any(set(frame.street[train]) & set(frame.street[test]) for train, test in folds)
    assert [frame.sold[test].value_counts().tolist() for _, test in folds[:k]] == [[50 // k] * 2] * k


@pytest.mark.parametrize(
    "spelling", [lambda day: day, lambda day: pd.Timestamp("2024") + pd.to_timedelta(day, "D")]
)
def test_no_training_row_is_as_late_as_a_scored_one(spelling):
    frame = houses().assign(day=spelling(np.random.default_rng(0).integers(0, 40, 240)))

    folds = every_fold(study_of(frame, **keys_for("ridge", time="day")))

    assert all(frame.day[train].max() < frame.day[test].min() for train, test in folds)
    assert all(not set(frame.day[test]) & set(frame.day[~test]) for _, test in folds)


def test_group_and_time_together_keep_both_promises_or_say_why_not():
    day = np.arange(240) // 2
    frame = houses().assign(day=day, visit=(day + np.arange(240) % 2) // 2, shop=np.arange(240) % 4)

    folds = every_fold(study_of(frame, **keys_for("ridge", time="day", group="visit")))

    assert all(frame.day[train].max() < frame.day[test].min() for train, test in folds)
    assert not any(set(frame.visit[train]) & set(frame.visit[test]) for train, test in folds)
    with pytest.raises(foldwise.InputError, match="Keep `time` to predict known groups"):
        study_of(frame, **keys_for("ridge", time="day", group="shop"))


@pytest.mark.parametrize(
    ("frame", "keys", "count", "reason"),
    [
        (houses(4), keys_for("ridge"), 4, "only 4 rows"),
        (
            houses().assign(street=np.arange(240) % 3),
            keys_for("ridge", group="street"),
            3,
            "'street' has only 3",
        ),
        (houses().assign(year=np.arange(240) % 4), keys_for("ridge", time="year"), 3, "'year' has only 4"),
        (houses().assign(sold=["yes"] * 3 + ["no"] * 237), keys_for("logistic"), 3, "'yes' has only 3 rows"),
        (houses().assign(sold=["yes"] + ["no"] * 239), keys_for("logistic"), 2, "'yes' has only 1 row"),
    ],
)
def test_a_table_too_small_for_its_folds_gets_fewer_and_is_told_why(frame, keys, count, reason):
    document = cross_validated(frame, **keys).to_dict()

    assert len(document["metrics"]["folds"]) == count
    assert any(reason in note["message"] for note in document["data"]["notes"])


def test_folds_of_one_row_pool_their_predictions():
    frame = houses(12, blanks=False)

    document = cross_validated(frame, target="price", features=["area"], model="ols", folds=12).to_dict()

    left_out = np.divide(document["rows"]["residual"], 1 - np.array(document["rows"]["leverage"]))
    assert document["metrics"]["pooled"] == ["r2"]
    assert document["metrics"]["cv"]["r2"] == pytest.approx(
        1 - np.mean(left_out**2) / frame.price.var(ddof=0)
    )


def test_out_of_fold_predictions_cover_each_used_row_once_and_carry_its_id():
    frame = houses().assign(key=[f"k{i}" for i in range(240)])
    frame.loc[[3, 50], "price"] = np.nan
    study, batches = study_of(frame, **keys_for("ridge", id="key")), []

    folds = [fit_fold(study, k, batches.append) for k in range(1, 6)]

    rows = pd.concat(batches).sort_values("row")
    assert rows.key.tolist() == frame.key.drop([3, 50]).tolist()
    assert rows.actual.tolist() == frame.price.dropna().tolist()
    errors = np.square(rows.actual - rows.prediction).groupby(rows.fold.to_numpy()).mean()
    assert errors.tolist() == pytest.approx([fold.metrics["mse"] for fold in folds])
