"""The exported tables, applied as their instructions say."""

import re
from functools import partial
from itertools import pairwise

import numpy as np
import openpyxl
import pandas as pd
import pytest

import foldwise
from tests.scoring.deliveries import N_SCORED, deliveries, delivery_model
from tests.scoring.tables import fitted
from tests.sweeps import quick_at
from tests.tables import houses, keys_for, policies

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def share(entries, cell, suffix):
    """How much each of one column's entries counts for this cell."""
    kind, shares = entries[f"kind{suffix}"], pd.Series(0.0, entries.index)
    if isinstance(cell, list):
        held = [*cell, *map(" ".join, pairwise(cell))]
        return entries.level.isin(held) / np.sqrt(len(cell) or 1)
    if pd.isna(cell):
        return shares + (kind == ("blank" if (kind == "blank").any() else "other"))
    if isinstance(cell, str):
        listed = entries[f"level{suffix}"] == cell
        return shares + (listed if listed.any() else kind == "other")
    is_code = (kind == "code") & (entries.get(f"level{suffix}") == f"{cell:g}")
    if is_code.any():
        return shares + is_code
    if (kind == "per unit").any():
        return shares + cell * (kind == "per unit")
    at = entries[f"at{suffix}"]
    knots = at.dropna().unique()
    if (kind == "from").any():
        shares += at == max([knots[0], *knots[knots <= cell]])
    else:
        shares += at.map({knot: np.interp(cell, knots, knots == knot) for knot in knots}).fillna(0)
    return shares.mask(kind == "trend", (cell - at).clip(lower=0))


def added_up(sheet, values, frame):
    totals = np.full(len(frame), values[0])
    rows = frame.to_dict("records")
    for columns, entries in sheet[1:].groupby([*sheet.filter(like="column")], dropna=False):
        named = [(name, end) for name, end in zip(columns, ("", "_2"), strict=False) if pd.notna(name)]
        for place, row in enumerate(rows):
            shares = np.prod([share(entries, row[name], end) for name, end in named], axis=0)
            totals[place] += shares @ values[entries.index]
    return totals


@pytest.mark.parametrize(
    ("model", "params"),
    quick_at({0, 1}, [("logistic", {}), ("additive", {}), ("additive", {"shape": "steps"})]),
)
def test_a_scorecards_points_add_up_to_the_probability(model, params, tmp_path):
    frame = houses(1500).assign(sold=lambda f: f.sold.mask((f.town == "Ash") & (f.age > 50), "yes"))
    result = fitted(frame, **keys_for(model, params=params) | {"target": "sold", "folds": 2})
    rows = pd.concat(
        [frame[:12], frame[:3].assign(town=["Elm", None, "Ash"], area=[np.nan, 1, 900], age=np.nan)]
    )

    result.export(tmp_path / "card.xlsx")
    result.export(tmp_path / "card.csv", points=1000, odds=3, double=40)

    card, other = (
        pd.read_excel(tmp_path / "card.xlsx", "Scorecard", engine="openpyxl"),
        pd.read_csv(tmp_path / "card.csv"),
    )
    assert ("column_2" in card) == (model == "additive")
    for sheet, (points, odds, double) in (card, (600, 50, 20)), (other, (1000, 3, 40)):
        against = odds * 2 ** ((added_up(sheet, sheet.points, rows) - points) / double)
        np.testing.assert_allclose(1 / (1 + against), result.predict(rows).probability, rtol=1e-9)


@pytest.mark.parametrize(
    ("model", "n"), quick_at({0, 2}, [("poisson", 600), ("poisson", 21_000), ("additive", 3000)])
)
def test_relativities_multiply_to_the_prediction_and_show_each_levels_exposure(model, n, tmp_path):
    frame, params = policies(n), {"family": "poisson"} if model == "additive" else {}
    keys = {"features": ["age", "power", "region"], "reference": {"region": "south"}, "params": params}
    result = fitted(frame, target="claims", exposure="years", model=model, folds=2, **keys)

    result.export(tmp_path / "rates.xlsx")

    sheet = pd.read_excel(tmp_path / "rates.xlsx", "Relativities", engine="openpyxl")
    rates = np.exp(added_up(sheet, np.log(sheet.relativity), frame[:10]))
    np.testing.assert_allclose(rates * frame.years[:10], result.predict(frame[:10]).prediction, rtol=1e-9)
    levels = sheet.dropna(subset=["level", "exposure"]).set_index("level")
    assert levels.relativity["south"] == 1
    assert levels.exposure.to_dict() == pytest.approx(frame.groupby("region").years.sum().to_dict())


def as_the_notes_say(cells):
    """Return the rows with a column for each name that the tables look up."""
    cells = cells.mask(cells.isin(["", "NA"]))
    rows = cells.astype({"lat": float, "lon": float})
    for name in ("ordered", "due"):
        moments = pd.to_datetime(cells[name], utc=True)
        clock = pd.to_datetime(cells[name].str[:19])
        rows[name] = (moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
        rows[f"{name}: time of day"] = clock.dt.hour + clock.dt.minute / 60 + clock.dt.second / 3600
        rows[f"{name}: weekday"] = clock.dt.day_name()
        rows[f"{name}: time of year"] = pd.to_datetime("2024" + cells[name].str[4:10]).dt.day_of_year - 1
    rows["days from ordered to due"] = rows.due - rows.ordered
    for name in ("note", "title"):
        spaced = cells[name].fillna("").str.lower().replace("([遅れてล่าช้])", r" \1 ", regex=True)
        rows[f"{name}: words"] = [re.findall(r"[^ .'{}=+]+", text) for text in spaced]
    return rows


@pytest.mark.slow
@pytest.mark.parametrize(("case", "file"), [("curves", "model.xlsx"), ("steps", "model.csv")])
def test_dates_codes_words_and_surfaces_add_up_to_the_prediction(case, file, tmp_path):
    result = delivery_model(case)
    cells = deliveries()[1][N_SCORED - 12 :].reset_index(drop=True)
    cells.loc[0, ["ordered", "due"]] = "2030-03-01T23:30:00-05:00", "2030-03-09"
    cells.loc[1, ["ordered", "sku", "lat"]] = "", "Crate", ""
    cells.loc[2, ["due", "postcode", "note"]] = "", "99999", "very late very late unheard"

    result.export(tmp_path / file)

    read = pd.read_csv if file.endswith(".csv") else partial(pd.read_excel, engine="openpyxl")
    sheet = read(tmp_path / file, dtype={"level": str, "level_2": str})
    if file.endswith(".csv"):
        sheet = sheet.replace(r"^'=", "=", regex=True)
    by_hand = added_up(sheet, sheet.coefficient, as_the_notes_say(cells))
    np.testing.assert_allclose(by_hand, result.predict(cells).prediction, rtol=1e-9)


def test_powers_are_applied_to_a_filled_blank(tmp_path):
    frame = houses()
    result = fitted(frame, target="price", features=["age"], params={"degree": 2})
    result.export(tmp_path / "model.csv")

    base, slope, blank, square = pd.read_csv(tmp_path / "model.csv").itertuples()

    age = frame.age.fillna(blank.at)
    by_hand = base.coefficient + slope.coefficient * age + square.coefficient * age**2
    np.testing.assert_allclose(
        by_hand + blank.coefficient * frame.age.isna(), result.predict(frame).prediction
    )


@pytest.mark.parametrize("model", ["ols", "tree", "regression_tree", "kmeans", "pca"])
def test_names_stay_text(model, tmp_path):
    frame = houses().replace("Birch", "=1+1").rename(columns={"area": "=SUM(A1)"})
    result = fitted(frame, **keys_for(model, features=["=SUM(A1)", "town"], folds=2))

    result.export(tmp_path / "model.xlsx")
    result.export(tmp_path / "model.csv")

    cells = [
        cell for sheet in openpyxl.load_workbook(tmp_path / "model.xlsx") for row in sheet for cell in row
    ]
    assert {cell.data_type for cell in cells if str(cell.value).startswith("=")} == {"s"}
    assert not re.search(r'(?m)(^|,)"?=', (tmp_path / "model.csv").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def from_a_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    houses(40).to_csv(folder / "houses.csv")
    return fitted(folder / "houses.csv", **keys_for("ols", folds=2)), folder


@pytest.mark.parametrize(
    ("file", "options", "words"),
    [
        ("model.pmml", {}, "must end in .sql"),
        ("houses.csv", {}, "it is an input"),
        ("model.csv", {"dialect": "spark"}, "for a file that ends in .sql"),
        ("model.csv", {"points": 500}, "two classes"),
        ("model.csv", {"odds": 0}, "above 0"),
        ("model.sql", {"dialect": "snowflak"}, "snowflake"),
        ("model.sql", {"table": "a; DROP TABLE b"}, "not a table's name"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_nothing_is_written(file, options, words, from_a_file):
    result, folder = from_a_file

    with pytest.raises(foldwise.InputError, match=words):
        result.export(folder / file, **options)

    assert [each.name for each in folder.iterdir()] == ["houses.csv"]
