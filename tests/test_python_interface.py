"""What the Python calls take, and what their results give."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import foldwise
from tests.scoring.tables import fitted
from tests.tables import houses, keys_for


@pytest.fixture(scope="module")
def frame():
    return houses().assign(house_id=np.arange(240) * 7 + 500).set_axis([f"h{n}" for n in range(240)])


@pytest.fixture(scope="module")
def result(frame):
    return foldwise.evaluate(frame, **keys_for("ols", id="house_id"))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_polars_and_arrow_tables_give_what_pandas_gives(convert):
    frame = houses().assign(
        built=pd.date_range("2001", periods=240, freq="37h"),
        garden=np.arange(240) % 3 == 0,
        town=lambda frame: frame.town.astype("category"),
    )
    ours, theirs = (foldwise.evaluate(table, target="price") for table in (frame, convert(frame)))

    assert theirs.to_dict() == ours.to_dict()
    pd.testing.assert_frame_equal(theirs.predict(convert(frame)), ours.predict(frame))


@pytest.mark.parametrize(
    ("source", "words"),
    [(pl.LazyFrame({"x": [1]}), "collect"), (pl.Series([1]), "Series"), (np.ones((9, 2)), "ndarray")],
)
def test_what_is_no_table_is_refused(source, words):
    with pytest.raises(foldwise.InputError, match=words):
        foldwise.evaluate(source, target="x")


def test_predict_reads_untidy_cells_and_keeps_the_index(frame, result):
    untidy = frame.assign(area=frame.area.map("${!r}".format), town=frame.town.str.upper() + " ")

    scores = result.predict(untidy[::-1])

    assert list(scores) == ["house_id", "prediction"]
    np.testing.assert_allclose(scores.prediction[frame.index], result.model.predict(frame))


def test_predict_warns_of_a_new_level(frame, result):
    with pytest.warns(UserWarning, match="never saw, in 1 of the rows: 'Elm'"):
        result.predict(frame[:1].assign(town="Elm"))


def test_the_frames_hold_what_the_json_holds(result):
    document = result.to_dict()

    assert result.coefficients.p_value.to_dict() == {
        term: values["p_value"] for term, values in document["coefficients"].items()
    }
    assert result.checks.status.to_dict() == {
        name: check["status"] for name, check in document["checks"].items()
    }


def test_coefficients_are_by_class_or_empty(frame):
    by_class = fitted(frame, target="town", features=["area"]).coefficients

    assert list(by_class.loc["area"].index) == ["Birch", "Cedar"]
    assert fitted(frame, **keys_for("tree")).coefficients.empty


@pytest.mark.parametrize("n", [240, 21_000])
@pytest.mark.slow
def test_out_of_fold_rows_keep_their_ids_and_give_each_folds_score(n):
    frame = houses(n).assign(house_id=np.arange(n) * 7 + 500).set_axis(np.arange(n)[::-1])
    frame.loc[5, "price"] = np.nan
    result = foldwise.evaluate(frame, **keys_for("ridge", id="house_id"))
    used = frame.dropna(subset="price")
    frame["price"] = 0

    rows = result.out_of_fold

    assert rows.house_id.to_dict() == used.house_id.to_dict()
    assert rows.actual.to_dict() == used.price.to_dict()
    errors = (rows.actual - rows.prediction).abs().groupby(rows.fold).mean()
    np.testing.assert_allclose(errors, [fold["mae"] for fold in result.to_dict()["metrics"]["folds"]])


def test_a_result_prints_its_score_and_verdict_and_saves_its_report(result, tmp_path):
    score = f"{result.to_dict()['metrics']['cv']['r2']:.3f}"

    result.save_report(tmp_path / "report.html")

    for text in (repr(pickle.loads(pickle.dumps(result))), str(result)):
        assert score in text and result.verdict in text
    assert score in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(foldwise.InputError, match=r"\.html"):
        result.save_report(tmp_path / "houses.csv")


def test_a_comparison_gives_each_models_result(frame):
    comparison = foldwise.compare(frame, target="sold", features=["area", "age"], folds=3)

    assert comparison.recommended == comparison.to_dict()["recommended"] == "logistic"
    assert comparison.ranking.verdict["tree"] == comparison["tree"].verdict
    assert len(comparison["tree"].out_of_fold) == len(frame)
    assert "logistic" in repr(comparison)
