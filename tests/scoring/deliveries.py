"""An untidy table with dates, codes, text and places, and models that have a term of each kind."""

from functools import cache

import numpy as np
import pandas as pd

from foldwise.core.preprocessing.expressions import DatePart, Lookup, Sum, WordSum
from tests.scoring.tables import fitted

N_ROWS = 1_500
N_SCORED = 120
PHRASES = {
    "very late": 2,
    "late": 0.5,
    "a gift": -1,
    "O'Hara's {{x}}": 1,
    "=1+1": 0,
    "cañón": -1,
    "n": 1,
    "очень поздно": 2,
    "οδός": -1,
    "遅れて": 1.5,
    "ล่าช้า": 1,
    "متأخر": -1,
    "देर": 1,
    "늦은 배송": -1,
}
SKUS = [*(f"Box-{k}a" for k in range(100)), *(f"Ящик é{k}" for k in range(20)), *map(str, range(20))]
SKUS += ["01", "0042", "8.50", "1E5", "it's new", "=A1", "12345678901234567890", "12345678901234567891", ""]
# Cells that training never met, each of which goes into a row of its own.
STRANGE_CELLS = {
    "sku": [
        "BOX-7A",
        " box-8a.",
        "IT'S  new",
        "ЯЩИК É3",
        "Ящик e\u03014",
        "42",
        "007",
        "8.5",
        "3.0",
        "Crate",
        "N/A",
        "-",
    ],
    "title": ["THE  BLUE cup 7.", "The blue jug 500", ""],
    "postcode": ["99999", "", "NA", "10003.0", "010004"],
    "note": [
        "",
        "N/A",
        "?!",
        "VERY\tLATE,very\r\nlate",
        "ОЧЕНЬ—ПОЗДНО",
        "ΟΔΌΣ",
        "very|late",
        "late遅れて。",
        "new",
    ],
    "ordered": ["", "2031-02-28T23:59:59-05:00", "2028-02-29 00:00:00+09:00", "1961-12-31T23:30:00Z"],
    "due": ["", "1999-01-01"],
    "lat": ["", "80"],
    "lon": ["", "-170"],
}


def deliveries():
    """Return a table of text to train on, and another to score."""
    random = np.random.default_rng(0)
    days = random.integers(0, 900, N_ROWS)
    hours = random.integers(0, 24 * 60, N_ROWS) / 60
    ordered = pd.Timestamp("2021-01-01") + pd.to_timedelta(days * 24 + hours, "h").round("s")
    wait = random.integers(1, 30, N_ROWS)
    sku = random.integers(0, len(SKUS), N_ROWS)
    postcode = random.integers(0, 130, N_ROWS)
    title = random.integers(0, 110, N_ROWS)
    phrases = random.choice(list(PHRASES), (N_ROWS, 4))
    lat, lon = random.uniform(0, 3, (2, N_ROWS))
    signal = (
        days / 100
        + 2 * np.sin(hours / 24 * 2 * np.pi)
        + 4 * (ordered.day_of_week < 5) * np.cos(hours / 6 * 2 * np.pi)
        + 2 * (ordered.day_of_week == 6)
        + np.cos(ordered.day_of_year / 58)
        + wait / 6
        + random.normal(size=len(SKUS))[sku]
        + random.normal(size=130)[postcode]
        + title % 2 * 2
        + np.sin(title)
        + np.vectorize(PHRASES.get, otypes=[float])(phrases).sum(axis=1)
        + 2 * np.sin(2 * lat) * np.sin(2 * lon)
    ).to_numpy()
    table = pd.DataFrame(
        {
            "row id": [f"r{row:04}" for row in range(N_ROWS)],
            "ordered": ordered.strftime("%Y-%m-%dT%H:%M:%S") + random.choice(["-05:00", "+09:00"], N_ROWS),
            "due": (ordered + pd.to_timedelta(wait, "D")).strftime("%Y-%m-%d"),
            "sku": np.take(SKUS, sku),
            "postcode": (10_000 + postcode).astype(str),
            "title": [f"The {('red', 'blue')[k % 2]} cup {k}" for k in title],
            "note": [" ".join(row) + "." for row in phrases],
            "lat": (40 + lat).round(4).astype(str),
            "lon": (lon - 75).round(4).astype(str),
        }
    )
    for column, blank in ("due", ""), ("postcode", "NA"), ("note", ""):
        table.loc[random.random(N_ROWS) < 0.03, column] = blank
    new = table[:N_SCORED].copy()
    strange = [(column, cell) for column, cells in STRANGE_CELLS.items() for cell in cells]
    for row, (column, cell) in enumerate(strange):
        new.loc[row, column] = cell
    new.loc[len(strange), ["ordered", "due"]] = ""
    delay = signal + random.normal(0, 0.3, N_ROWS)
    return table.assign(delay=delay, band=np.digitize(delay, np.quantile(delay, [0.3, 0.7])) * 10), new


COLUMNS = ["ordered", "due", "sku", "postcode", "note", "title", "lat", "lon"]
QUERY = "SELECT * REPLACE (note || ' late' AS note, lat + 1 AS lat) FROM source WHERE delay > -50"
CASES = {
    "curves": {"model": "additive"},
    "steps": {"model": "additive", "params": {"shape": "steps"}},
    "without text": {
        "model": "additive",
        "features": [column for column in COLUMNS if column not in ("note", "title")],
    },
    "classes after a query": {
        "model": "additive",
        "target": "band",
        "params": {"family": "multinomial"},
        "query": QUERY,
    },
    "boosting": {"model": "boosting", "params": {"max_iter": 40, "learning_rate": 0.3}},
}
IN_EVERY_CASE = {"time of day", "weekday", "time of year", "span", "code sku", "code postcode"}
TERMS = {
    "curves": IN_EVERY_CASE | {"words", "code title", "trend", "surface", "fine pair"},
    "steps": IN_EVERY_CASE | {"words"},
    "without text": IN_EVERY_CASE | {"trend", "surface", "fine pair"},
    "classes after a query": IN_EVERY_CASE | {"words", "surface"},
    "boosting": IN_EVERY_CASE | {"words", "code title"},
}


@cache
def delivery_model(case):
    """Return the case's result, having seen that its scores do depend on the terms that it is there for."""
    keys = {"target": "delay", "features": COLUMNS, "id": "row id", "folds": 2} | CASES[case]
    result = fitted(deliveries()[0], **keys)
    lacking = TERMS[case] - set(kinds_of_term(result.evidence.model))
    assert not lacking, lacking
    return result


def kinds_of_term(model):
    predictor = model.predictor
    effects = [effect for effect in predictor.fitted_effects if effect.spread > 0.01]
    terms = [axis.term for effect in effects for axis in effect.axes]
    terms += [text.terms[0] for text in predictor.word_effects if text.spread > 0.01]
    if forest := getattr(predictor, "forest", None):
        terms = [forest.tested(node) for node in np.flatnonzero(forest.left > 0)]
    for part in (part for term in terms for part in term.expression.walk()):
        match part:
            case DatePart():
                yield part.part
            case Sum() if len(part.columns) == 2:
                yield "span"
            case WordSum():
                yield "words"
            case Lookup() if len(part.levels) > 100:
                yield f"code {part.column}"
    for effect in effects:
        if effect.trend is not None and effect.trend.any():
            yield "trend"
        if len(effect.axes) == 2 and effect.values[0].size > 150:
            yield "surface" if effect.columns in model.features.places else "fine pair"
