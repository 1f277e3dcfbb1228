"""A reader who has only the page's words and tables gets the model's predictions."""

import re
import warnings
from collections import defaultdict
from functools import cache
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pandas as pd
import pytest

from foldwise.report import lookup_tables
from foldwise.report.page import render_report
from tests.core.interpretation.results import unchecked
from tests.report.test_new_columns import orders
from tests.sweeps import slow


def section_of(result):
    """Return the page's section on the whole model, as a tree of elements."""
    builder = TreeBuilder()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: builder.start(tag, dict(attributes))
    parser.handle_endtag = builder.end
    parser.handle_data = builder.data
    parser.feed(re.search(r'<section id="model">.*?</section>', render_report(result, []), re.DOTALL)[0])
    return builder.close()


def text_of(element):
    return " ".join("".join(element.itertext()).split())


def amount(text):
    return float(text.split(" (")[0].replace(",", "").rstrip("°"))


def cell_of(row, name):
    """Return what the row holds for a term, working out a date's parts as the page says to."""
    if name in row:
        return row[name]
    if span := re.fullmatch(r"days from (\w+) to (\w+)", name):
        return (row[span[2]] - row[span[1]]) / pd.Timedelta(days=1)
    column, part = name.split(": ")
    if pd.isna(moment := row[column]):
        return None
    return {
        "time of day": moment.hour + moment.minute / 60,
        "weekday": moment.day_name(),
        "time of year": moment.replace(year=2000).day_of_year - 1,
    }[part]


def days(moment):
    return pd.Timestamp(moment).timestamp() / 86_400


def entries_for(row, heading, labels):
    """Return the weight of each label that the row draws on."""
    name, how = heading.rsplit(", ", 1)
    cell = cell_of(row, name)
    if pd.isna(cell):
        return {"(blank)" if "(blank)" in labels else "(any other)": 1}
    if how == "is":
        spelt = f"“{cell}”" if cell in ("(blank)", "(any other)") else cell
        return {spelt if spelt in labels else "(any other)": 1}
    read = days if isinstance(cell, pd.Timestamp) else amount
    cell = days(cell) if read is days else cell
    labels = sorted(labels - {"(blank)"}, key=read)
    knots = [read(label) for label in labels]
    if how == "from":
        return {labels[max(np.searchsorted(knots, cell, side="right") - 1, 0)]: 1}
    weights = {
        label: np.interp(cell, knots, own) for label, own in zip(labels, np.eye(len(knots)), strict=True)
    }
    return {label: weight for label, weight in weights.items() if weight}


@cache
def entries_of(term):
    """Return a term's headings, and its amounts by score and then by their labels."""
    found = defaultdict(dict)
    for table in term.iter("table"):
        headings = [text_of(each) for each in table.iter("th")]
        rows = [[text_of(cell) for cell in row] for row in table.find("tbody")]
        if grid := re.fullmatch(r"(Adds.*?): (.+) ↓ (.+) →", headings[0]):
            axes = grid.groups()[1:]
            for label, *cells in rows:
                found[grid[1]] |= {(label, h): amount(c) for h, c in zip(headings[1:], cells, strict=True)}
            continue
        scores = [j for j, heading in enumerate(headings) if heading.startswith("Adds")]
        axes = headings[: scores[0]]
        for j in scores:
            found[headings[j]] |= {tuple(row[: len(axes)]): amount(row[j]) for row in rows}
    return axes, found


def added_by(term, row):
    """Return what one term adds to each score."""
    axes, found = entries_of(term)
    keys = next(iter(found.values()))
    if axes[0].startswith("Word in "):
        words = re.findall(r"\w+", row[axes[0].removeprefix("Word in ")].lower())
        held = {*words, *map(" ".join, zip(words, words[1:], strict=False))}  # noqa: RUF007
        weights = {(word,): len(words) ** -0.5 for word in held if (word,) in keys} | {("(every text)",): 1}
    else:
        weights = {(): 1}
        for side, heading in enumerate(axes):
            own = entries_for(row, heading, {key[side] for key in keys})
            weights = {(*key, label): w * v for key, w in weights.items() for label, v in own.items()}
    added = np.array([sum(w * own[key] for key, w in weights.items()) for own in found.values()])
    if (beyond := term.find(".//p[@class='beyond']")) is not None:
        slopes = [amount(each) for each in re.findall(r" ([-+][\d,.e-]*\d)", text_of(beyond))]
        last = max(days(label) for (label,) in keys if label != "(blank)")
        if not pd.isna(moment := row[axes[0].rsplit(", ", 1)[0]]):
            added += np.multiply(slopes, max(days(moment) - last, 0))
    return added


def by_hand(section, row):
    """Return the prediction, or each class's probability, and the most that rounding could move a sum."""
    rules = text_of(section.find("p"))
    bases = [each.split(" for ")[0] for each in text_of(section.find("p/strong")).split("; ")]
    terms = section.findall(".//details[@class='term']")
    total = np.array([*map(amount, bases)]) + sum(added_by(term, row) for term in terms)
    rounding = (len(terms) + 1) * 10.0 ** -len(bases[0].partition(".")[2])
    if "exp(its sum), divided by the total" in rules:
        return np.exp(total) / np.exp(total).sum(), rounding
    if "1 / (1 + exp(-sum))" in rules:
        return 1 / (1 + np.exp([total[0], -total[0]])), rounding
    if found := re.search(r"is exp\(sum\)(?: times (\w+))?\.", rules):
        return np.exp(total) * (row[found[1]] if found[1] else 1), rounding
    assert "The sum is the prediction" in rules
    return total, rounding


def drivers(n=1_200, seed=0):
    """Blanks, a special value, rare levels, a level spelt like one of our labels, and two pairs."""
    random = np.random.default_rng(seed)
    age = random.uniform(18, 80, n)
    power = random.lognormal(4, 0.4, n).round(1)
    since = np.where(random.random(n) < 0.2, 999, random.integers(0, 30, n))
    fuel = random.choice(["gas", "diesel", "(any other)", "steam", None], n, p=[0.5, 0.3, 0.1, 0.005, 0.095])
    score = (
        np.sin(age / 12)
        + np.log(power / 55) * (1 + (fuel == "gas"))
        + np.where(since == 999, 0.5, -since / 30)
    )
    score += (age - 49) * np.log(power / 55) / 15
    years = random.uniform(0.2, 3, n)
    noisy = score + random.logistic(0, 0.4, n)
    return pd.DataFrame(
        {
            "age": np.where(random.random(n) < 0.05, np.nan, age),
            "power": power,
            "since": since,
            "fuel": fuel,
            "years": years,
            "cost": 5_000 + 900 * noisy,
            "lapsed": np.where(noisy > 0, "yes", "no"),
            "band": pd.qcut(noisy, 3, labels=["low", "mid", "top"]).astype(str),
            "claims": random.poisson(years * np.exp(score / 2)),
        }
    )


COLUMNS = {"features": ["age", "power", "since", "fuel"]}
CASES = {
    "regression": (drivers, COLUMNS | {"target": "cost", "weight": "years"}),
    "steps": (drivers, COLUMNS | {"target": "cost", "params": {"shape": "steps"}}),
    "two classes": (drivers, COLUMNS | {"target": "lapsed"}),
    "three classes": (drivers, COLUMNS | {"target": "band"}),
    "poisson": (
        drivers,
        COLUMNS | {"target": "claims", "exposure": "years", "params": {"family": "poisson"}},
    ),
    "dates, codes, words and places": (lambda: orders(2_000), {"target": "y"}),
}
OF_DRIVERS = ["regression", "two classes", "poisson", slow("steps"), slow("three classes")]


@cache
def evaluated(name):
    make, keys = CASES[name]
    return unchecked(make(), model="additive", folds=2, **keys)


def predicted(result, rows):
    """Return the predictions, or the probabilities, with shape (n_rows, n_scores)."""
    with warnings.catch_warnings(action="ignore"):
        scores = result.predict(rows)
    if result.evidence.model.features.classes:
        return result.model.predict_proba(rows)
    return scores[["prediction"]].to_numpy()


def rows_for(name):
    """Return some ordinary rows, and some with blanks, new levels and values beyond those of training."""
    if CASES[name][0] is drivers:
        rows = drivers(12, seed=1)
        rows.loc[0, ["age", "power", "since", "fuel"]] = [np.nan, np.nan, np.nan, None]
        rows.loc[1, ["age", "power", "since", "fuel"]] = [120, 1, 999, "hydrogen"]
        rows.loc[2:3, "fuel"] = ["steam", "(any other)"]
        return rows
    rows = orders(2_000).head(8)
    rows.loc[0, ["ordered", "due"]] = pd.to_datetime(["2025-02-03 17:30", "2025-02-20 00:00"])
    rows.loc[1, ["sku", "note"]] = ["new", "Superb, superb box lid; unheard"]
    rows.loc[2, "due"] = pd.NaT
    return rows


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*OF_DRIVERS, slow("dates, codes, words and places")])
def test_the_page_alone_gives_the_predictions(name, monkeypatch):
    monkeypatch.setattr(lookup_tables, "MOST_ENTRIES", 10_000)  # A place has more than are listed.
    result = evaluated(name)
    section = section_of(result)
    rows = rows_for(name)

    predictions = predicted(result, rows)
    is_sum = "The sum is the prediction" in text_of(section.find("p"))

    for (_, row), expected in zip(rows.iterrows(), predictions, strict=True):
        found, rounding = by_hand(section, row)
        np.testing.assert_allclose(
            found, expected, rtol=0 if is_sum else rounding, atol=rounding * is_sum, err_msg=str(row)
        )
        assert rounding < 0.005 * (np.ptp(predictions) if is_sum else 1)
    assert any(len(effect.axes) == 2 for effect in result.evidence.model.predictor.effects)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", OF_DRIVERS)
def test_the_worked_row_adds_up_to_what_predict_gives_for_it(name):
    result = evaluated(name)
    section = section_of(result)
    *lines, total = ([text_of(cell) for cell in row] for row in section.find("div/table/tbody"))
    cells = {term: cell for term, cell, *_ in lines}
    row = {key: amount(cells[key]) for key in ("age", "power", "since")} | {"fuel": cells["fuel"], "years": 1}

    [expected] = predicted(result, pd.DataFrame([row]))
    said = re.findall(r"(?:= |are |; )([\d,.]*\d)(%?)(?:\.$| for)", text_of(section.find("div/p[2]")))

    figures = [amount(figure) / (100 if sign else 1) for figure, sign in said]
    assert figures == pytest.approx(expected[-len(figures) :], rel=5e-4, abs=5e-4)
    assert sum(amount(line[2]) for line in lines) == pytest.approx(amount(total[2]), rel=1e-4, abs=1e-3)
    assert not (drivers()[["age", "power"]] == [row["age"], row["power"]]).all(axis=1).any()


@pytest.mark.slow
def test_a_long_table_lists_its_commonest_entries_and_points_to_export(monkeypatch):
    monkeypatch.setattr(lookup_tables, "MOST_ENTRIES", 40)
    terms = section_of(evaluated("dates, codes, words and places")).findall(".//details[@class='term']")
    sku = next(term for term in terms if text_of(term.find("summary/span")) == "sku")
    counts = orders(2_000)["sku"].value_counts()

    *listed, last = (text_of(row[0]) for row in sku.find(".//tbody"))

    assert counts[listed].tolist() == counts.head(40).tolist()
    assert last == "(any other)"
    assert f"40 commonest of 150 entries, which cover {counts.head(40).sum() / 2_000:.0%}" in text_of(sku)
    assert "foldwise export" in text_of(sku)
